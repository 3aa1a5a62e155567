"""The tables of a group analysis: clusters, regions, subjects and time courses."""

from typing import Any

import numpy as np
from scipy.special import nctdtrinc, ndtri, stdtrit

from napari_lpnt.columns import rows_to_columns
from napari_lpnt.imaging.spaces import SpatialNormalization
from napari_lpnt.pet.group.permutation import SIGNIFICANCE_LEVEL
from napari_lpnt.pet.group.results import GroupAnalysis, GroupContrast
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions, build_region_labels

_CLUSTER_COLUMNS = (
    *("comparison", "cluster", "higher", "voxels", "volume_ml", "region"),
    *("peak_x", "peak_y", "peak_z", "t", "p_corrected", "difference", "n"),
    *("mass", "p_peak", "r"),
)
_REGION_COLUMNS = (
    *("comparison", "region", "n", "effect", "effect_low", "effect_high"),
    *("effect_size", "effect_size_low", "effect_size_high", "effect_size_type"),
    *("t", "dof", "p_uncorrected", "p_corrected", "significant"),
)
_SUBJECT_COLUMNS = ("subject", "group", "condition", "region")
_TIME_COURSE_COLUMNS = (
    *("region", "group", "condition", "minutes_after_challenge"),
    *("deviation_percent", "deviation_percent_low", "deviation_percent_high", "n"),
)


def build_group_cluster_table(analysis: GroupAnalysis, is_standard_space: bool) -> dict[str, list]:
    """Tabulate each significant cluster, with the values at its voxel of smallest p.

    Parameters
    ----------
    analysis : GroupAnalysis
    is_standard_space : bool
        Whether `analysis.grid` is in MNI space. If False, the "region" column is None.

    Returns
    -------
    dict of list
        Columns by name. Within a contrast, the cluster of greatest mass comes first.
    """
    grid, identity = analysis.grid, SpatialNormalization()
    atlas = None
    if is_standard_space:
        atlas = AtlasRegions(build_region_labels(grid, identity), identity)
    rows = []
    for contrast in analysis.contrasts:
        test, fit, t = contrast.test, contrast.test.fit, contrast.test.fit.t
        for label in range(1, test.significant_labels.max() + 1):
            voxels = np.flatnonzero(test.cluster_labels == label)
            peak_index = voxels[fit.p_value[voxels].argmin()]
            higher = contrast.first if t[peak_index] > 0 else contrast.second
            peak_maps = (t, test.cluster_p_value, fit.effect, fit.subject_counts)
            values = (
                contrast.name,
                label,
                None if contrast.is_correlation else higher,
                len(voxels),
                len(voxels) * grid.voxel_ml,
                atlas.find_dominant_region(analysis.indices[voxels]) if atlas else None,
                *grid.to_world(analysis.indices[peak_index]).tolist(),
                *(peak_map[peak_index].item() for peak_map in peak_maps),
                test.cluster_masses[label - 1].item(),
                test.max_t_p_value[peak_index].item(),
                fit.r[peak_index].item() if contrast.is_correlation else None,
            )
            rows.append(dict(zip(_CLUSTER_COLUMNS, values, strict=True), event=contrast.event))
    return _to_columns(analysis, rows, _CLUSTER_COLUMNS)


def build_group_region_table(analysis: GroupAnalysis) -> dict[str, list]:
    """Tabulate each contrast in each region, with 95% intervals. Untested regions have NaN."""
    rows = []
    for contrast in analysis.contrasts:
        fit, p_values = contrast.region_test.fit, contrast.region_test.max_t_p_value
        half_width = stdtrit(fit.dof, 0.975) * fit.standard_error
        size_type, *sizes = _estimate_effect_sizes(contrast)
        columns = (
            np.full(len(analysis.regions), contrast.name),
            np.array(analysis.regions),
            *(fit.subject_counts, fit.effect, fit.effect - half_width, fit.effect + half_width),
            *(*sizes, np.full(len(analysis.regions), size_type)),
            *(fit.t, fit.dof, fit.p_value),
            *(p_values, p_values <= SIGNIFICANCE_LEVEL),
        )
        rows += [
            dict(zip(_REGION_COLUMNS, values, strict=True), event=contrast.event)
            for values in zip(*(column.tolist() for column in columns), strict=True)
        ]
    return _to_columns(analysis, rows, _REGION_COLUMNS)


def build_group_subject_table(analysis: GroupAnalysis) -> dict[str, list]:
    """Tabulate the tested measure of each subject, condition, event and region."""
    names, rows = (*_SUBJECT_COLUMNS, analysis.options.measure), []
    for summary in analysis.summaries:
        for index in np.argwhere(np.isfinite(summary.region_values)):
            subject, region = summary.subjects[index[0]], analysis.regions[index[2]]
            value = summary.region_values[*index].item()
            values = (subject, summary.group, summary.condition, region, value)
            rows.append(dict(zip(names, values, strict=True), event=analysis.events[index[1]]))
    return _to_columns(analysis, rows, names)


def build_group_time_course_table(analysis: GroupAnalysis) -> dict[str, list]:
    """Tabulate the mean time courses, with pointwise 95% intervals."""
    rows = []
    for course in analysis.time_courses:
        labels = course.region, course.group, course.condition
        interval = course.mean - course.half_width, course.mean + course.half_width
        columns = course.time_min, course.mean, *interval, course.subject_counts
        rows += [
            dict(zip(_TIME_COURSE_COLUMNS, labels + values, strict=True))
            for values in zip(*(column.tolist() for column in columns), strict=True)
        ]
    return rows_to_columns(rows, _TIME_COURSE_COLUMNS)


def _estimate_effect_sizes(
    contrast: GroupContrast,
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """Return the type of effect size, and its regional estimates and 95% limits."""
    fit = contrast.region_test.fit
    if contrast.is_correlation:
        fisher_z, half_width = (
            np.arcsinh(fit.t / np.sqrt(fit.dof)),
            ndtri(0.975) / np.sqrt(fit.dof - 1),
        )
        return "r", fit.r, np.tanh(fisher_z - half_width), np.tanh(fisher_z + half_width)
    # Cohen's d is a multiple of t, so its limits are those of the noncentrality parameter.
    scale = fit.standard_error / fit.residual_sd
    low, high = (scale * nctdtrinc(fit.dof, level, fit.t) for level in (0.975, 0.025))
    return "dz" if contrast.model.regressor is None else "d", scale * fit.t, low, high


def _to_columns(
    analysis: GroupAnalysis, rows: list[dict[str, Any]], names: tuple[str, ...]
) -> dict[str, list]:
    """Transpose `rows`, with a final "event" column only if the scans have several events."""
    return rows_to_columns(rows, (*names, "event") if len(analysis.events) > 1 else names)
