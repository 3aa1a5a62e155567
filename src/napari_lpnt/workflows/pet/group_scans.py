"""Find the fitted scans of a study, and reduce each to what a group analysis needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.spaces import MNI_2MM, SpatialNormalization
from napari_lpnt.io.core.paths import is_hidden
from napari_lpnt.io.output_guard import ResultKind, find_result_kind
from napari_lpnt.io.pet import bids_layout as bids
from napari_lpnt.io.pet.batch_manifest import (
    BATCH_MANIFEST_NAME,
    ManifestEntry,
    read_batch_manifest,
)
from napari_lpnt.io.pet.scan_results import read_results
from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.amplitude import estimate_amplitudes, estimate_time_course
from napari_lpnt.pet.analysis.regional import get_region_masks
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import calibrate_analysis
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.group.scan_summary import (
    ScanSummary,
    TimeCourses,
    compute_finite_mean,
    normalize_maps,
)
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions, build_region_labels
from napari_lpnt.pet.tracers import identify_tracer
from napari_lpnt.work import Progress, map_threaded


@dataclass(frozen=True, eq=False)
class LoadedScan:
    """A scan's summary on `MNI_2MM` or, if it has no spatial normalization, on its native grid."""

    summary: ScanSummary
    grid: Grid
    target_bytes: bytes
    is_simulated: bool
    tracer: str | None
    frames: Frames


def list_fitted_scans(source: Path) -> tuple[list[ManifestEntry], list[Note]]:
    """Return the fitted scans in the manifest of `source` or, without one, in its subtree."""
    if (source / BATCH_MANIFEST_NAME).is_file():
        entries = read_batch_manifest(source)
        if entries is None:
            raise InputError(f"The batch in {source} has not finished. Run it again to resume it.")
    else:
        paths = sorted(
            path
            for path in source.rglob(f"*{RECORD_SUFFIX}")
            if not is_hidden(path, source) and find_result_kind(path) != ResultKind.PET_CURVES
        )
        names = [path.name.removesuffix(RECORD_SUFFIX) for path in paths]
        if len(set(names)) < len(names):
            raise InputError(
                f"Several results in {source} have the same file name, so their subjects are "
                "ambiguous. Fit the scans with lpnt batch."
            )
        entries = [
            ManifestEntry(
                name,
                path.parent.relative_to(source).as_posix(),
                bids.parse_entities(name).get("sub", name),
                condition,
                is_mni=bids.is_mni_space(bids.parse_entities(name)),
            )
            for path, name, condition in zip(
                paths, names, bids.infer_conditions(names), strict=True
            )
        ]
    if not (fitted := [entry for entry in entries if entry.is_fitted]):
        raise InputError(f"{source} has no fitted scans. Give the output directory of lpnt batch.")
    failed = [entry.name for entry in entries if not entry.is_fitted]
    message = f"Excluded scans that failed in the batch: {', '.join(failed)}."
    return fitted, [Note("scans_failed", "warning", message)] if failed else []


def get_record_path(source: Path, entry: ManifestEntry) -> Path:
    """Return the path of the results record of `entry`, a scan in the directory `source`."""
    return source / entry.directory / (entry.name + RECORD_SUFFIX)


def load_scans(
    source: Path,
    entries: Sequence[ManifestEntry],
    standard_space: bool,
    allow_misfit: bool,
    progress: Progress,
) -> tuple[dict[str, LoadedScan], list[Note]]:
    """Read the testable scans that share one space.

    Parameters
    ----------
    source : Path
        The directory that `entries` were listed from.
    entries : sequence of ManifestEntry
    standard_space : bool
        Whether the scans are in MNI space already.
    allow_misfit : bool
        See `estimate_amplitudes`.
    progress : Progress

    Returns
    -------
    scans : dict of str to LoadedScan
        By name.
    notes : list of Note
        The excluded scans.
    """
    scans: dict[str, LoadedScan] = {}
    notes: list[Note] = []
    loaded_scans = map_threaded(
        lambda entry: _load_scan(source, entry, standard_space, allow_misfit), entries
    )
    for index, (entry, scan) in enumerate(zip(entries, loaded_scans, strict=True), 1):
        progress(index / len(entries), "Reading scans")
        if scan:
            scans[entry.name] = scan
        else:
            message = f"Excluded {entry.name}, which is untestable."
            notes.append(Note("scan_untestable", "warning", message))
    scans, space_notes = _select_common_space(scans)
    names_by_count = {scan.summary.event_count: name for name, scan in scans.items()}
    if len(names_by_count) > 1:
        counts = ", ".join(f"{name} has {count}" for count, name in names_by_count.items())
        raise InputError(
            f"The scans have different numbers of events: {counts}. Fit them with the same events, "
            "or list the scans of one design (--design)."
        )
    return scans, notes + space_notes


def summarize_scan(
    analysis: Analysis,
    is_active: np.ndarray,
    normalization: SpatialNormalization,
    grid: Grid,
    allow_misfit: bool,
) -> ScanSummary:
    """Compute a scan's maps on the group's grid, its regional means and its time courses.

    With several events, γ and occupancy are means over them, and each has its own amplitude.

    Parameters
    ----------
    analysis : Analysis
    is_active : ndarray of bool, shape (voxel_count,)
        The voxels of the scan's significant clusters.
    normalization : SpatialNormalization
        The transform between the scan's space and the space of `grid`.
    grid : Grid
    allow_misfit : bool
        See `estimate_amplitudes`.
    """
    # Occupancy is a ratio: unclipped, one voxel with near-zero binding would dominate a mean.
    gamma, occupancy = (
        np.mean([view.measures[name] for view in analysis.events], axis=0)
        for name in ("gamma", "occupancy")
    )
    amplitudes = estimate_amplitudes(analysis, allow_misfit)
    values = np.vstack([is_active, gamma, np.clip(occupancy, -100, 100), amplitudes])
    maps = normalize_maps([analysis.to_volume(row) for row in values], normalization, grid)
    masks = get_region_masks(analysis)
    means = {name: compute_finite_mean(values[:, mask].T) for name, mask in masks.items()}
    curves = {name: estimate_time_course(analysis, mask) for name, mask in masks.items()}
    time_min, frames = next(iter(curves.values()))[0], analysis.design.frames
    is_used = (frames.end >= time_min[0]) & (frames.start <= time_min[-1])
    challenge_min = np.min(analysis.settings.challenge or analysis.design.library.onset)
    time_courses = TimeCourses(
        time_min - challenge_min,
        np.array([frames.start, frames.end])[:, is_used] - challenge_min,
        {name: deviation for name, (_, deviation) in curves.items()},
    )
    return ScanSummary(*maps, means, time_courses)


def _load_scan(
    source: Path, entry: ManifestEntry, standard_space: bool, allow_misfit: bool
) -> LoadedScan | None:
    """Read, threshold and summarize the results of `entry`. Return None if it is untestable."""
    stored = read_results(get_record_path(source, entry))
    analysis, identity = stored.analysis, SpatialNormalization()
    if analysis.rest and analysis.calibration:
        # Every condition gets the same test. A rest scan would raise the power of the task scan
        # alone, and make its clusters depend on the noise of the scan that it is compared with.
        analysis = calibrate_analysis(replace(analysis, rest=None), threads=1)
    result = threshold_analysis(analysis, stored.settings)
    if result.lack_of_fit_message:
        return None
    if not analysis.grid.has_known_orientation:
        raise InputError(
            f"{entry.name} has an unknown left-right orientation, which a group map requires. "
            "Fit it again with --orientation."
        )
    normalization = analysis.regions.normalization if analysis.regions else None
    if standard_space or (normalization is None and (entry.is_mni or analysis.grid.has_mni_code)):
        normalization = identity
        if analysis.regions is None:
            regions = AtlasRegions(build_region_labels(analysis.grid, identity), identity)
            analysis = replace(analysis, regions=regions)
    grid = MNI_2MM if normalization else analysis.grid
    later_results = [threshold_analysis(view, stored.settings) for view in analysis.events[1:]]
    is_active = np.any([each.labels for each in (result, *later_results)], axis=0)
    summary = summarize_scan(analysis, is_active, normalization or identity, grid, allow_misfit)
    preset, target_bytes = (
        identify_tracer(analysis.tracer),
        np.flatnonzero(analysis.target).tobytes(),
    )
    tracer = preset.name if preset else analysis.tracer
    return LoadedScan(summary, grid, target_bytes, analysis.simulated, tracer, analysis.frames)


def _select_common_space(
    scans: dict[str, LoadedScan],
) -> tuple[dict[str, LoadedScan], list[Note]]:
    """Return the scans in standard space or, if none is, all scans if their masks are equal."""
    if not scans:
        raise InputError("Every scan is untestable, so there are no maps to combine.")
    if normalized := {name: scan for name, scan in scans.items() if scan.grid is MNI_2MM}:
        excluded = [name for name in scans if name not in normalized]
        message = (
            f"Excluded scans that are not registered to standard space: {', '.join(excluded)}."
        )
        return normalized, [Note("scans_not_registered", "warning", message)] if excluded else []
    first_name, first = next(iter(scans.items()))
    for name, scan in scans.items():
        if not scan.grid.is_equivalent(first.grid) or scan.target_bytes != first.target_bytes:
            raise InputError(
                f"The scans were not registered to standard space, and {name} has another grid or "
                f"mask than {first_name}. If they are in MNI space already, pass "
                "--standard-space; otherwise fit them with auto masks or per-subject masks."
            )
    message = "The scans have the same grid and target mask, so the maps are on that grid."
    return scans, [Note("native_grid_used", "info", message)]
