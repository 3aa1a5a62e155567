"""Generate methods paragraphs from the settings and results of an analysis."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from itertools import groupby

import numpy as np

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.pet.analysis.events import format_event
from napari_lpnt.pet.analysis.results import Results
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.model.basis_library import BasisLibrary
from napari_lpnt.pet.motion.correction import CORRECTION_THRESHOLD_MM, Motion
from napari_lpnt.pet.settings import METRIC_NAMES, SETTING_INFO, Settings, format_setting
from napari_lpnt.pet.tracers import identify_tracer
from napari_lpnt.report.labels import SUPERSCRIPTS

_SOFTWARE = f"napari-lpnt {version('napari-lpnt')}"
# The paragraphs cite these by number.
REFERENCES = (
    f"The napari-lpnt developers. {_SOFTWARE} (software). The release test and its intervals are "
    "specified in its docs/methods.md.",
    "Liu and Morris. Model Comparison Metrics Require Adaptive Correction if Parameters are "
    "Discretized: Proof-of-Concept Applied to Transient Signals in Dynamic PET.",
)
_METRIC_TEXT = METRIC_NAMES | {"f": "the F test"}
_RESPONSE_TEXT = {"gamma": "gamma variates", "exponential": "exponentials"}
_RESPONSE_TEXT["both"] = " and ".join(_RESPONSE_TEXT.values())
_MOTION_TEXT = {
    "auto": (
        "Head motion was measured by rigid registration of each frame. Where the target moved "
        f"{CORRECTION_THRESHOLD_MM} mm or more the frames were realigned, and frames that could "
        "not be corrected were excluded."
    ),
    "measure": "Head motion was measured by rigid registration of each frame, but not corrected.",
    "off": "Head motion was not measured or corrected in this analysis.",
}
_ATLAS_TEXT = "placed by affine registration of the mean image to a template in ICBM152 space"
_NULL_TEXT = (
    "Its null hypothesis was the simplified reference tissue model, with allowance for further "
    "time-invariant tissue phases, drift, noise in the reference curve and correlated noise, and "
    "its likelihood ratio was averaged over the library."
)
_REST_TEXT = (
    "The rest scan's kinetics, relative to its own reference curve, predicted the task scan's "
    "curves in the score test, with an allowance for test–retest change. Magnitudes and their "
    "intervals were estimated from the task scan alone. ΔBPND is the fall in MRTM's binding "
    "potential from the rest scan to the task scan."
)
_SCREENING_TEXT = "Mean curves were screened for damaged frames and for steps in scale"
_MAX_FRAME_GROUP_COUNT, _MAX_REGION_NAME_COUNT = 8, 6


def describe_scan_methods(results: Results) -> str:
    """Return the methods paragraph for one scan, which cites `REFERENCES`."""
    analysis, settings, views = results.analysis, results.settings, results.events
    design = analysis.design
    tracer = _format_tracer(analysis.tracer, analysis.isotope)
    statements = [
        f"A {'simulated ' * analysis.simulated}dynamic {tracer}PET scan of "
        f"{_describe_frames(analysis.frames)} was analysed with {_SOFTWARE} [1].",
        "" if tracer else "The tracer was not recorded.",
        _describe_motion(analysis.motion),
        *_describe_regions(analysis),
        *_describe_model(settings),
    ]
    for index, view in enumerate(views):
        library = _describe_library(view.analysis.design.library)
        if len(views) > 1 or any(settings.event_durations):
            statements.append(f"{format_event(settings, index)} had {library}.")
        else:
            if settings.challenges:
                statements.append(f"The challenge was at {settings.first_challenge:g} min.")
            statements.append(f"The library had {library}.")
    statements += [
        f"Fits used {design.fitted_frame_count} of the {len(analysis.frames)} frames"
        + (f", those after t* = {design.t_star:g} min." if design.t_star else "."),
        _describe_screening(analysis),
        *_describe_test(settings, len(views)),
        _describe_rest_scan(analysis),
    ]
    results_by_event = [view.threshold_result for view in views]
    if settings.p_eff == "ideal":
        p_effs = ", ".join(f"{result.p_eff:.2f}" for result in results_by_event)
        statements.append(f"The calibration gave p_eff = {p_effs}.")
    if settings.p_eff != "scan" and settings.min_cluster == "auto":
        sizes = ", ".join(str(result.min_cluster) for result in results_by_event)
        assert analysis.calibration
        count = analysis.calibration.false_positive_rates.max_cluster_sizes.shape[1]
        statements.append(f"From {count} replicates, the cluster threshold was {sizes} voxels.")
    statements += _describe_estimates(settings, analysis.calibration is not None)
    return " ".join(filter(None, statements))


def describe_study_methods(
    settings: Settings,
    summary_rows: list[dict],
    automatic_mask_count: int,
    has_paired_rest_scans: bool,
) -> str:
    """Return the methods paragraph for a batch.

    Parameters
    ----------
    settings : Settings
    summary_rows : list of dict
        The rows of summary.tsv for the scans that were fitted.
    automatic_mask_count : int
        Number of those scans that had an automatic mask.
    has_paired_rest_scans : bool
        Whether rest scans inherited settings from their task scans.
    """
    scan_count = len(summary_rows)
    if not scan_count:
        return "No scan was fitted."

    def format_column(name: str) -> str:
        return _format_range(np.array([row[name] for row in summary_rows], float))

    automatic = "each" if automatic_mask_count == scan_count else automatic_mask_count
    unmeasured_count = sum(row["motion"] == "unmeasurable" for row in summary_rows)
    rest_count = sum(bool(row.get("rest_scan")) for row in summary_rows)
    tracers = _join_distinct(_format_tracer(row.get("tracer"), None) for row in summary_rows)
    challenges = [np.ravel(Settings(challenge=row["challenge"]).challenges) for row in summary_rows]
    event_count = max(map(len, challenges))
    challenge_text = ""
    if event_count and all(len(times) == event_count for times in challenges):
        ranges = " and ".join(map(_format_range, np.transpose(challenges)))
        challenge_text = f"The challenge{'s were' if event_count > 1 else ' was'} at {ranges} min."
    has_variates = not (settings.response_curves or any(settings.durations or ()))
    family = f" ({_RESPONSE_TEXT[settings.response]})" if has_variates else ""
    statements = [
        f"{scan_count} dynamic {tracers}PET scan{'s were' if scan_count > 1 else ' was'} analysed "
        f"with {_SOFTWARE} [1].",
        _MOTION_TEXT[settings.motion if unmeasured_count < scan_count else "off"],
        f"In {unmeasured_count} of the scans, motion could not be measured."
        if 0 < unmeasured_count < scan_count
        else "",
        f"In {automatic} of them, regions were {_ATLAS_TEXT}." if automatic_mask_count else "",
        *_describe_model(settings),
        challenge_text,
        f"Libraries had {format_column('bases')} responses{family}.",
        f"Fits used {format_column('frames')} frames, from t* = {format_column('t_star')} min.",
        "" if settings.is_paper_test else f"{_SCREENING_TEXT}.",
        "Each rest scan used the challenge time, library and t* of its paired task scan."
        if has_paired_rest_scans
        else "",
        *_describe_test(settings, event_count),
        f"{rest_count} of the scans had a rest scan of the same person. {_REST_TEXT}"
        if rest_count
        else "",
        *_describe_estimates(settings, settings.p_eff == "scan" or settings.min_cluster == "auto"),
    ]
    return " ".join(filter(None, statements))


def describe_scans(tracers: Iterable[str], schedules: Sequence[Frames], simulated: bool) -> str:
    """Return a phrase with the number of scans, their tracers and their frame `schedules`."""
    names = _join_distinct(_format_tracer(name, None) for name in tracers)
    frames, *others = dict.fromkeys(map(_describe_frames, schedules))
    if others:
        counts, ends_min = np.transpose([(len(each), each.end[-1]) for each in schedules])
        frames = (
            f"{_format_range(counts)} frames (to {_format_range(ends_min)} min after injection)"
        )
    noun = f"{'simulated ' * simulated}dynamic {names}PET scan{'s' * (len(schedules) > 1)}"
    return f"{len(schedules)} {noun} of {frames}"


def format_settings(settings: Settings) -> dict[str, str]:
    """Return each setting as text, by name. One that is unset has the meaning of its default."""
    return {
        name: format_setting(value) or SETTING_INFO[name].default_text or "none"
        for name, value in settings
    }


def _format_tracer(name: str | None, isotope: str | None) -> str:
    """Return "[¹¹C]raclopride " or the like, with a trailing space, or "" if nothing is known."""
    if preset := identify_tracer(name):
        name, isotope = preset.name, isotope or preset.isotope
    if not name or not isotope or "[" in name:
        return f"{name} " if name else ""
    element = isotope.rstrip("0123456789m")
    return f"[{isotope.removeprefix(element).translate(SUPERSCRIPTS)}{element}]{name} "


def _join_distinct(names: Iterable[str]) -> str:
    return "and ".join(dict.fromkeys(filter(None, names)))


def _describe_frames(frames: Frames) -> str:
    durations_s = np.round(60 * frames.duration, 1)
    groups = [f"{len(list(run))} × {duration:g} s" for duration, run in groupby(durations_s)]
    if len(groups) > _MAX_FRAME_GROUP_COUNT:
        groups = [f"{_format_range(durations_s)} s each"]
    is_gap = frames.start[1:] - frames.end[:-1] > 0.5
    gaps = " and ".join(
        f"from {start:.4g} to {end:.4g} min"
        for start, end in zip(frames.end[:-1][is_gap], frames.start[1:][is_gap], strict=True)
    )
    return (
        f"{len(frames)} frames ({', '.join(groups)}; {frames.start[0]:.4g} to {frames.end[-1]:.4g} "
        f"min after injection{f', with no data {gaps}' if gaps else ''})"
    )


def _merge_names(names: list[str], *prefixes: str) -> list[str]:
    """Replace the names that occur with each of `prefixes` by one name with no prefix."""
    merged = []
    for name in names:
        stem = next((name.removeprefix(each) for each in prefixes if name.startswith(each)), name)
        merged.append(stem if all(prefix + stem in names for prefix in prefixes) else name)
    return list(dict.fromkeys(merged))


def _describe_regions(analysis: Analysis) -> list[str]:
    regions = analysis.regions

    def describe_mask(mask: np.ndarray) -> str:
        size = f"{mask.sum()} voxels, {mask.sum() * analysis.grid.voxel_ml:.1f} mL"
        if regions is None:
            return f"a mask ({size})"
        labels = np.unique(regions.labels.data[mask])
        if 0 in labels or np.isin(regions.labels.data, labels).sum() != mask.sum():
            return f"a mask ({size})"
        names = [regions.labels.label_names.get(label, f"label {label}") for label in labels]
        names = _merge_names(names, "left ", "right ")
        names = _merge_names(names, "precommissural ", "postcommissural ")
        if len(names) > _MAX_REGION_NAME_COUNT:
            return f"{len(labels)} atlas regions ({size})"
        listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
        return f"the {listed} ({size})"

    reference = "a supplied curve"
    if isinstance(analysis.reference, np.ndarray):
        reference = describe_mask(analysis.reference)
    is_custom = regions is not None and regions.is_custom
    normalization = regions.normalization if regions and not is_custom else None
    is_registered = normalization and not np.array_equal(normalization.affine, np.eye(4))
    has_anatomical = any(note.code == "anatomical_registered" for note in analysis.notes)
    return [
        f"The target was {describe_mask(analysis.target)}, and the reference {reference}.",
        f"Anatomical regions were {_ATLAS_TEXT}." if is_registered else "",
        "Regions were the labels of a supplied atlas." if is_custom else "",
        "The masks were transferred from an anatomical image by rigid registration to the scan."
        if has_anatomical
        else "",
    ]


def _describe_model(settings: Settings) -> list[str]:
    weighting = {
        "noise": "weighted for frame duration, decay and activity",
        "uniform": "unweighted",
    }.get(str(settings.weights), "with supplied frame weights")
    sign = "γ ≥ 0" if settings.sign == "positive" else "γ of either sign"
    hypr_fwhm = settings.hypr_fwhm
    return [
        f"Frames were denoised by HYPR-LR ({hypr_fwhm:g} mm FWHM)." if hypr_fwhm else "",
        "The reference curve was smoothed." if settings.smooth_reference else "",
        "Each voxel was fitted with MRTM and with lp-ntPET, as formulated in [2], by least "
        f"squares, {weighting}, with {sign}.",
        f"k2′ was fixed at {settings.k2_reference:g}/min." if settings.k2_reference else "",
    ]


def _describe_rest_scan(analysis: Analysis) -> str:
    if analysis.rest is None:
        return ""
    return (
        f"A rest scan of the same person, with {_describe_frames(analysis.rest.design.frames)}, "
        f"was aligned with the task scan. {_REST_TEXT}"
    )


def _describe_screening(analysis: Analysis) -> str:
    if analysis.settings.is_paper_test:
        return ""
    damaged_count = sum(note.code == "damaged_frame" for note in analysis.notes)
    step_times = tuple(round(step.time_min, 1) for step in analysis.design.discontinuities)
    findings = []
    if damaged_count:
        frames = f"{damaged_count} frames were" if damaged_count > 1 else "1 frame was"
        findings.append(f"{frames} excluded")
    if step_times:
        findings.append(f"the test allowed a change of scale at {format_setting(step_times)} min")
    return f"{_SCREENING_TEXT}: {', and '.join(findings) or 'the whole target had none'}."


def _describe_test(settings: Settings, event_count: int) -> list[str]:
    rate = f"{100 * settings.rate:g}%"
    replicates = (
        "no-release replicates, which were random rotations of the scan's own noise images "
        f"(seed {settings.seed})"
    )
    if settings.p_eff == "scan":
        voxel_rate = settings.voxel_rate or settings.rate
        pooling = f", smoothed within the mask by {settings.pool_fwhm:g} mm FWHM,"
        statements = [
            f"Each voxel's curve{pooling if settings.pool_fwhm else ''} was tested for a release "
            "by a generalized least-squares score test [1].",
            _NULL_TEXT,
            "Misfit that voxels shared was first removed by spatial regression, where the mask "
            "was large enough.",
            f"Voxels formed clusters at an uncorrected p ≤ {voxel_rate:g} against "
            f"{settings.replicates} {replicates}.",
        ]
    else:
        p_eff = (
            f"calibrated for {rate} false positives on ideal simulated curves"
            if settings.p_eff == "ideal"
            else f"of {settings.p_eff:g}"
        )
        statements = [
            f"The models were compared by {_METRIC_TEXT[settings.metric]}, with an effective "
            f"number of parameters {p_eff} [2]."
        ]
    if settings.min_cluster != "auto":
        criterion = f"had at least {settings.min_cluster} voxels"
    elif settings.p_eff == "scan":
        criterion = f"had a mass with a family-wise corrected p ≤ {settings.rate:g}"
    else:
        criterion = f"had a size with a family-wise corrected p ≤ {settings.rate:g} in {replicates}"
    statements.append(
        f"Clusters ({settings.connectivity}-connected) were kept if they {criterion}."
    )
    if event_count > 1:
        correction = ", with Bonferroni correction over events" * (settings.min_cluster == "auto")
        statements.append(f"Each event was tested with the others in the model{correction}.")
    return statements


def _describe_estimates(settings: Settings, has_cluster_intervals: bool) -> list[str]:
    test = "Regional mean curves were tested individually, with no correction over regions."
    if settings.p_eff != "scan":
        test += " Their p-values are those of a generalized least-squares score test [1]."
    selection = (
        "those of clusters allow for the selection of their voxels"
        if has_cluster_intervals
        else "clusters have none"
    )
    return [
        test,
        "Magnitudes are lp-ntPET fits of mean curves.",
        "Intervals are 95% posterior intervals under the score test's error model, over k2a, the "
        f"response and γ; {selection}.",
    ]


def _describe_motion(motion: Motion) -> str:
    prefix = "" if motion.petprep_displacement_mm is None else "PETPrep had measured head motion. "
    if motion.status == "off":
        return prefix + _MOTION_TEXT["off"]
    if not motion.is_measured:
        return f"{prefix}The image was too small or featureless for head motion to be measured."
    max_displacement_mm = motion.displacement_mm.max()
    extent = {
        "still": f"less than {CORRECTION_THRESHOLD_MM} mm, so no frame was resampled",
        "measured": f"up to {max_displacement_mm:.1f} mm, which was not corrected",
        "corrected": f"up to {max_displacement_mm:.1f} mm, and the frames were realigned",
    }[motion.status]
    numbers = ", ".join(str(index + 1) for index in motion.excluded_frames)
    excluded = f" Frames that could not be corrected were excluded ({numbers})." if numbers else ""
    return f"{prefix}By rigid registration of each frame, the target moved {extent}.{excluded}"


def _describe_library(library: BasisLibrary) -> str:
    rise_times = library.peak - library.onset
    is_gamma, families = rise_times > 0, []
    if library.shape == "supplied":
        families.append("a supplied h(t)")
    elif library.shape == "block":
        families.append(
            f"blocks of {_format_range(rise_times)} min that rise and decay with time constants of "
            f"{_format_range(1 / library.alpha)} min"
        )
    else:
        if is_gamma.any():
            alphas = ", ".join(f"{alpha:g}" for alpha in np.unique(library.alpha[is_gamma]))
            rises = _format_range(rise_times[is_gamma])
            families.append(f"gamma variates with rise times of {rises} min and α of {alphas}")
        if not is_gamma.all():
            time_constants = _format_range(1 / library.alpha[~is_gamma])
            families.append(f"exponentials with time constants of {time_constants} min")
    responses = f"{len(library)} responses with onsets" if len(library) > 1 else "1 response"
    return f"{responses} at {_format_range(library.onset)} min: {'; and '.join(families)}"


def _format_range(values: np.ndarray) -> str:
    low, high = values.min(), values.max()
    return f"{low:.5g}" if np.isclose(low, high) else f"{low:.5g}–{high:.5g}"
