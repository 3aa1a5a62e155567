"""Validation of a plan's designs, and the estimation of their power."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.voxel_mask import VoxelMask
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.amplitude import estimate_amplitudes
from napari_lpnt.pet.analysis.power import estimate_power
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.model.design_builder import build_design
from napari_lpnt.pet.planning.group_power import GroupSimulator, build_group_simulator
from napari_lpnt.pet.planning.options import BOLUS, MAX_TARGET_VOXEL_COUNT, PlanOptions
from napari_lpnt.pet.planning.scan_simulation import ScanDesign
from napari_lpnt.pet.planning.study_plan import StudyPlan, format_factors
from napari_lpnt.pet.tracers import require_tracer
from napari_lpnt.work import Progress, ignore_progress, map_threaded, scale_progress

MAX_DESIGN_COUNT = 1000
MAX_SCAN_DURATION_MIN = 600
MAX_SCAN_VALUE_COUNT = 20_000_000
MAX_STUDY_VALUE_COUNT = 5_000_000
_TRIALS_PER_SCAN = 50
# The automatic targets that include the cortex have 850 to 1,000 mL. One such scan takes seconds.
_CORTICAL_TARGET_ML, _CORTICAL_SCAN_COUNT = 900, 4
_MIN_SUBJECT_COUNTS = {"paired": 6, "two-sample": 4}


def compute_plan(
    options: PlanOptions, schedules: Mapping[str, Frames], progress: Progress = ignore_progress
) -> StudyPlan:
    """Estimate the power of every combination of the values in `options`.

    Parameters
    ----------
    options : PlanOptions
    schedules : mapping of str to Frames
        The frames of each of ``options.timing``, by label.
    progress : callable

    Returns
    -------
    StudyPlan

    Raises
    ------
    InputError
        Before any simulation, if a design could not be fitted or exceeds a size limit.
    """
    options = apply_preset_target(options)
    _check_size(options, schedules)
    designs = list(_build_designs(options, schedules))
    simulator = None
    if options.subjects:
        indices = np.argwhere(designs[0][1].select_sphere(options.target_voxels))
        simulator = build_group_simulator(
            options, VoxelMask(indices, np.full(3, options.voxel_size))
        )
    rows, examples = [], dict[str, ScanDesign]()
    for index, (factors, design) in enumerate(designs):
        examples.setdefault(format_factors({n: factors[n] for n in ("timing", "kbol")}), design)
        step_progress = scale_progress(progress, index / len(designs), (index + 1) / len(designs))
        with threadpool_limits(1, "blas"):
            rows += [factors | row for row in _estimate_rows(design, simulator, step_progress)]
    return StudyPlan(options, examples, tuple(rows), tuple(_list_notes(designs)))


def apply_preset_target(options: PlanOptions) -> PlanOptions:
    """Return `options` with the size of a whole-brain preset's target, unless they give a size."""
    specified_names, tracer = options.model_fields_set, require_tracer(options.tracer)
    if "target_voxels" in specified_names or "striatum" in tracer.target_labels:
        return options
    voxel_count = round(1000 * _CORTICAL_TARGET_ML / options.voxel_size**3)
    scan_count = options.scans if "scans" in specified_names else _CORTICAL_SCAN_COUNT
    return options.model_copy(
        update={"target_voxels": min(voxel_count, MAX_TARGET_VOXEL_COUNT), "scans": scan_count}
    )


def _check_size(options: PlanOptions, schedules: Mapping[str, Frames]) -> None:
    factors = (options.kbol, options.noise, options.challenge, options.voxels, options.occupancy)
    count = prod(map(len, factors)) * len(schedules) * max(len(options.subjects), 1)
    if count > MAX_DESIGN_COUNT:
        raise InputError(
            f"The lists combine to {count} designs, and the limit is {MAX_DESIGN_COUNT}. "
            "Give fewer values."
        )
    for label, frames in schedules.items():
        if not 0 < frames.end[-1] <= MAX_SCAN_DURATION_MIN:
            raise InputError(
                f"The timing {label} ends {frames.end[-1]:g} min after injection; expected 0 to "
                f"{MAX_SCAN_DURATION_MIN} min. Check the unit of its times."
            )
    for name, count, limit in (
        ("frames", max(map(len, schedules.values())), MAX_SCAN_VALUE_COUNT),
        ("subjects", max(options.subjects, default=0), MAX_STUDY_VALUE_COUNT),
    ):
        if count * options.target_voxels > limit:
            raise InputError(
                f"{options.target_voxels} target voxels times {count} {name} is over the limit of "
                f"{limit:,}. Use a smaller target, or fewer and larger voxels."
            )


def _build_designs(
    options: PlanOptions, schedules: Mapping[str, Frames]
) -> Iterator[tuple[dict[str, Any], ScanDesign]]:
    """Yield the factors of each design that needs scans of its own, and that design."""
    first_noise = None
    for label, kbol, challenge in product(schedules, options.kbol, options.challenge):
        factors = {"timing": label, "kbol": None if kbol == BOLUS else kbol}
        design = ScanDesign(options, schedules[label], kbol, challenge, noise_level=0.0)
        try:
            _check_design(design)
        except InputError as error:
            raise InputError(f"With the timing {label}: {error}") from None
        relative_noise = design.compute_relative_noise()
        first_noise = first_noise or relative_noise
        for noise in options.noise:
            scaled = replace(design, noise_level=noise / 100 * relative_noise / first_noise)
            yield factors | {"noise": noise, "challenge": challenge}, scaled


def _check_design(design: ScanDesign) -> None:
    """Raise the InputError that a fit would raise, or one for a release that is never scanned."""
    curves = design.simulate_target_curve(), design.experiment.simulate_reference()
    build_design(design.frames, *curves, design.tracer.isotope, design.settings)
    onset, end_min = design.challenge + design.options.delay, design.frames.end[-1]
    if onset >= end_min:
        raise InputError(
            f"The release begins at {onset:g} min, but the scan ends at {end_min:g} min. "
            "Use an earlier challenge or a shorter delay."
        )


def _estimate_rows(
    design: ScanDesign, simulator: GroupSimulator | None, progress: Progress
) -> Iterator[dict[str, Any]]:
    """Yield a row for each size of release, occupancy and sample size."""
    options = design.options
    scan_fraction = 0.2 if simulator else 1.0
    scan_powers, null_amplitudes = _estimate_scan_power(
        design, scale_progress(progress, 0, scan_fraction)
    )
    releases = list(product(options.voxels, options.occupancy))
    bounds = np.linspace(scan_fraction, 1, len(releases) * len(options.subjects) + 1)
    step = 0
    for (voxel_count, occupancy), powers in zip(releases, scan_powers.T, strict=True):
        row = {
            "voxels": voxel_count,
            "occupancy": occupancy,
            "subjects": None,
            "design_noise": round(100 * design.noise_level, 2),
            **_round_power(powers.mean(), powers.std(ddof=1) / np.sqrt(len(powers))),
            "scan_power": round(float(powers.mean()), 3),
        }
        if simulator is None:
            yield row
            continue
        signal_mask = design.select_sphere(voxel_count)[design.select_sphere(options.target_voxels)]
        # The first null scan has the same noise, which cancels in the difference.
        analysis = design.analyse_simulated_scan(0, occupancy, voxel_count)
        change = estimate_amplitudes(analysis, options.group_design != "paired")[0]
        effect = signal_mask * (change - null_amplitudes[0])[signal_mask].mean()
        for count in options.subjects:
            step_progress, step = scale_progress(progress, *bounds[step : step + 2]), step + 1
            power = simulator.estimate_power(
                null_amplitudes, effect, signal_mask, count, step_progress
            )
            yield row | {"subjects": count} | _round_power(*power)


def _estimate_scan_power(
    design: ScanDesign, progress: Progress
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the (scan_count, release_count) power of each null scan, and any amplitude maps."""
    options = design.options

    def assess_scan(index: int) -> tuple[np.ndarray, list[np.ndarray]]:
        analysis = design.analyse_simulated_scan(index)
        curves = [
            estimate_power(
                analysis,
                threshold_analysis(analysis),
                voxel_count,
                options.occupancy,
                options.rise,
                _TRIALS_PER_SCAN,
                alpha=options.alpha,
                delay_min=options.delay,
            )
            for voxel_count in options.voxels
        ]
        allow_misfit = options.group_design != "paired"
        maps = [estimate_amplitudes(analysis, allow_misfit)[0]] if options.subjects else []
        return np.concatenate([curve.power for curve in curves]), maps

    powers, amplitudes = [], []
    progress(0, "Simulating scans")
    for power, maps in map_threaded(assess_scan, range(options.scans)):
        powers.append(power)
        amplitudes += maps
        progress(len(powers) / options.scans, "Simulating scans")
    return np.array(powers), amplitudes


def _round_power(power: float, standard_error: float) -> dict[str, float]:
    return {"power": round(float(power), 3), "power_se": round(float(standard_error), 3)}


def _list_notes(designs: list[tuple[dict[str, Any], ScanDesign]]) -> Iterator[Note]:
    options = designs[0][1].options
    if any(d.challenge + options.delay + options.rise > d.frames.end[-1] for _, d in designs):
        message = "In some designs the release peaks after the scan, so its peak is not observed."
        yield Note("peak_after_scan", "warning", message)
    if 0 < max(options.occupancy) < 1:
        message = "The occupancy is in percent: 20 means 20%, and the values given are below 1%."
        yield Note("occupancy_below_one_percent", "warning", message)
    min_count = _MIN_SUBJECT_COUNTS[options.group_design]
    if min(options.subjects, default=min_count) < min_count:
        message = (
            f"With fewer than {min_count} subjects no {options.group_design} permutation test can "
            "be significant, so the power is 0."
        )
        yield Note("significance_unattainable", "warning", message)
