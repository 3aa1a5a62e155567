"""A study in a common space: mean maps, contrasts and correlations, by voxel and by region."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.voxel_mask import VoxelMask
from napari_lpnt.notes import Note
from napari_lpnt.pet.group.contrasts import (
    ContrastSpec,
    DesignRow,
    Observation,
    plan_contrasts,
    plan_correlations,
)
from napari_lpnt.pet.group.linear_model import build_linear_model
from napari_lpnt.pet.group.options import GroupOptions
from napari_lpnt.pet.group.permutation import (
    SIGNIFICANCE_LEVEL,
    run_permutation_test,
    sample_permutations,
)
from napari_lpnt.pet.group.results import GroupAnalysis, GroupContrast, GroupSummary
from napari_lpnt.pet.group.scan_summary import SCAN_MEASURES, ScanSummary, compute_finite_mean
from napari_lpnt.pet.group.time_courses import average_time_courses
from napari_lpnt.work import Progress, ignore_progress, scale_progress


def analyse_group(
    design_rows: Sequence[DesignRow],
    scans: Sequence[ScanSummary],
    grid: Grid,
    options: GroupOptions,
    progress: Progress = ignore_progress,
) -> GroupAnalysis:
    """Average each group and condition, and run the tests that the design supports.

    No map is tested against zero: the model's misfit is similar in all subjects, so the mean is
    not zero under the null hypothesis.

    Parameters
    ----------
    design_rows : sequence of DesignRow
    scans : sequence of ScanSummary
        One per design row, on `grid`, with equal numbers of events.
    grid : Grid
    options : GroupOptions
    progress : Progress

    Returns
    -------
    GroupAnalysis
    """
    flat_indices = np.unique(np.concatenate([scan.flat_indices for scan in scans]))
    if not flat_indices.size:
        raise InputError("No scan's target mask overlaps the standard space. Check the masks.")
    indices = np.column_stack(np.unravel_index(flat_indices, grid.shape))
    voxel_mask = VoxelMask(indices, grid.voxel_size)
    regions = tuple(dict.fromkeys(name for scan in scans for name in scan.region_values))
    observations = _build_observations(design_rows, scans, flat_indices, regions)
    event_count = scans[0].event_count
    events = tuple(range(1, event_count + 1)) if event_count > 1 else (None,)
    tested_rows = _select_tested_rows(options.measure, event_count)
    sorted_rows = sorted(design_rows, key=lambda row: (row.group, not row.is_rest))
    summaries = tuple(
        _summarize_cell(
            [row for row in observations if (row.group, row.condition) == cell], tested_rows
        )
        for cell in dict.fromkeys((row.group, row.condition) for row in sorted_rows)
    )

    observations = [
        replace(row, values=row.values[tested_rows], region_values=row.region_values[tested_rows])
        for row in observations
    ]
    specs, notes = _plan_tests(design_rows, observations)
    contrasts: list[GroupContrast] = []
    for spec in specs:
        for event in events:
            bounds = np.array([len(contrasts), len(contrasts) + 1]) / (len(specs) * event_count)
            test_progress = scale_progress(progress, *bounds)
            contrasts.append(_test_contrast(spec, event, voxel_mask, options, test_progress))
        if contrasts[-1].permutations.min_p_value > SIGNIFICANCE_LEVEL:
            message = (
                f"{contrasts[-1].title}: with {len(spec.observations)} subjects no permutation "
                f"test can reach p = {SIGNIFICANCE_LEVEL}."
            )
            notes.append(Note("significance_unattainable", "warning", message))
    time_courses = average_time_courses(design_rows, [scan.time_courses for scan in scans])
    return GroupAnalysis(
        options=options,
        grid=grid,
        flat_indices=flat_indices,
        regions=regions,
        events=events,
        summaries=summaries,
        contrasts=tuple(contrasts),
        time_courses=time_courses,
        notes=tuple(notes),
    )


def _select_tested_rows(measure: str, event_count: int) -> slice:
    """Return the rows of `ScanSummary.values` that have `measure`, one per event."""
    if measure == "amplitude":
        return slice(len(SCAN_MEASURES), None)
    if event_count > 1:
        raise InputError(
            f"measure is '{measure}', but the scans have {event_count} events, which only "
            "'amplitude' separates. Use --measure amplitude."
        )
    return slice(SCAN_MEASURES.index(measure), SCAN_MEASURES.index(measure) + 1)


def _build_observations(
    design_rows: Sequence[DesignRow],
    scans: Sequence[ScanSummary],
    flat_indices: np.ndarray,
    regions: Sequence[str],
) -> list[Observation]:
    """Return one observation per subject and condition, averaging repeated scans."""
    repeats = defaultdict(list)
    groups: dict[str, str] = {}
    for row, scan in zip(design_rows, scans, strict=True):
        if groups.setdefault(row.subject, row.group) != row.group:
            raise InputError(
                f"Subject {row.subject} is in more than one group ('{groups[row.subject]}' and "
                f"'{row.group}'). Give each subject one group, and use the condition for "
                "within-subject factors."
            )
        repeats[row.subject, row.condition].append((row, scan))

    def build_arrays(row: DesignRow, scan: ScanSummary) -> tuple[np.ndarray, ...]:
        values = np.full((len(scan.values), flat_indices.size), np.nan, np.float32)
        values[:, np.searchsorted(flat_indices, scan.flat_indices)] = scan.values
        region_values = np.full((len(scan.values), len(regions)), np.nan)
        for index, name in enumerate(regions):
            region_values[:, index] = scan.region_values.get(name, np.nan)
        variables = (np.array([*v.values()], float) for v in (row.covariates, row.correlates))
        return values, region_values, *variables

    observations = []
    for subject, condition in sorted(repeats):
        arrays = zip(*(build_arrays(*pair) for pair in repeats[subject, condition]), strict=True)
        values, region_values, covariates, correlates = (
            compute_finite_mean(np.array(repeated)) for repeated in arrays
        )
        observations.append(
            Observation(
                subject, condition, groups[subject], values, region_values, covariates, correlates
            )
        )
    return observations


def _summarize_cell(rows: list[Observation], tested_rows: slice) -> GroupSummary:
    values = np.array([row.values for row in rows])
    means = compute_finite_mean(values)
    return GroupSummary(
        rows[0].group,
        rows[0].condition,
        tuple(row.subject for row in rows),
        np.isfinite(values[:, 0]).sum(axis=0, dtype=np.int32),
        dict(zip(SCAN_MEASURES, means, strict=False)),
        means[len(SCAN_MEASURES) :],
        np.array([row.region_values[tested_rows] for row in rows]),
    )


def _plan_tests(
    design_rows: Sequence[DesignRow], observations: list[Observation]
) -> tuple[list[ContrastSpec], list[Note]]:
    rest_conditions = {row.condition for row in design_rows if row.is_rest}
    specs, notes = plan_contrasts(observations, rest_conditions)
    if names := list(design_rows[0].correlates):
        correlations, correlation_notes = plan_correlations(observations, rest_conditions, names)
        specs, notes = specs + correlations, notes + correlation_notes
    if not specs and not notes:
        message = (
            "There is one group in one condition, so nothing is tested: a mean map differs from "
            "zero even with no release. Add rest scans, a second group or a variable (--correlate)."
        )
        notes.append(Note("no_contrasts", "warning", message))
    return specs, notes


def _test_contrast(
    spec: ContrastSpec,
    event: int | None,
    voxel_mask: VoxelMask,
    options: GroupOptions,
    progress: Progress,
) -> GroupContrast:
    rows, event_index = spec.observations, (event or 1) - 1
    model = build_linear_model(spec.regressor, np.array([row.covariates for row in rows]))
    permutations = sample_permutations(model, options.permutations, options.seed)
    values = np.array([row.values[event_index] for row in rows])
    values = _smooth_within_masks(values, voxel_mask, options.fwhm)
    test = run_permutation_test(
        values, model, permutations, voxel_mask.indices, options.cluster_p, progress
    )
    region_values = np.array([row.region_values[event_index] for row in rows])
    region_test = run_permutation_test(region_values, model, permutations)
    labels = spec.first, spec.second, spec.within, spec.design
    return GroupContrast(*labels, event, model, permutations, test, region_test, region_values)


def _smooth_within_masks(values: np.ndarray, voxel_mask: VoxelMask, fwhm: float) -> np.ndarray:
    """Smooth each row of (subject_count, voxel_count) `values` within its finite voxels."""
    is_present = np.isfinite(values)
    total = voxel_mask.smooth_values(np.where(is_present, values, 0).T, fwhm).T
    weight = voxel_mask.smooth_values(is_present.T.astype(values.dtype), fwhm).T
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=is_present)
