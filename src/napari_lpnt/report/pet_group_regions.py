"""Regional plots of a PET group analysis: subjects, time courses and correlations."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_lpnt.pet.group.options import MEASURE_LABELS
from napari_lpnt.pet.group.results import GroupAnalysis, GroupContrast
from napari_lpnt.pet.group.time_courses import compute_mean_interval
from napari_lpnt.report.labels import argsort_right_first
from napari_lpnt.report.page import create_figure, format_number
from napari_lpnt.report.pet_figures import BLUE, GREY

MAX_PANEL_COUNT = 12
_COLUMN_COUNT = 4
_CELL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_PLOTTED_BASELINE_MIN = 20


def select_plotted_regions(analysis: GroupAnalysis) -> list[int]:
    """Return the indices of all regions or, if too many, the first and those of largest |t|."""
    t_by_test = [contrast.region_test.fit.t for contrast in analysis.contrasts]
    priorities = np.nan_to_num(np.abs([np.zeros(len(analysis.regions)), *t_by_test])).max(axis=0)
    priorities[:1] = np.inf
    selected = np.argsort(-priorities, kind="stable")[:MAX_PANEL_COUNT]
    return [index for index in argsort_right_first(analysis.regions) if index in selected]


def plot_subjects(analysis: GroupAnalysis, regions: Sequence[int], event_index: int) -> Figure:
    """Plot each subject in each cell, with the cell's mean and 95% interval, in `regions`."""
    figure, panels = _create_panels(analysis, regions, _format_measure(analysis))
    summaries = analysis.summaries
    subjects = sorted({subject for summary in summaries for subject in summary.subjects})
    offsets = dict(zip(subjects, np.linspace(-0.14, 0.06, len(subjects)), strict=True))
    for axes, region in zip(panels, regions, strict=True):
        points_by_subject = defaultdict(list)
        for index, summary in enumerate(summaries):
            values, colour = summary.region_values[:, event_index, region], _get_colour(index)
            x = [index + offsets[subject] for subject in summary.subjects]
            for subject, *point in zip(summary.subjects, x, values, strict=True):
                points_by_subject[subject].append(point)
            axes.plot(x, values, "o", color=colour, markersize=4, mec="none", alpha=0.8, zorder=3)
            mean, half_width, _ = compute_mean_interval(values)
            axes.errorbar(index + 0.24, mean, half_width, fmt="s", color=colour, markersize=4)
        # NaN separates the subjects' lines, so that one artist draws them all.
        lines = [point for row in points_by_subject.values() for point in (*row, [np.nan] * 2)]
        axes.plot(*np.transpose(lines), color=GREY, linewidth=0.5, alpha=0.6)
        names = [f"{cell.group}\n{cell.condition}".strip() or "all" for cell in summaries]
        rotation = 90 * (sum(max(map(len, name.split("\n"))) + 1 for name in names) > 30)
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=rotation)
        axes.set_xlim(-0.5, len(names) - 0.5)
    return figure


def plot_time_courses(analysis: GroupAnalysis, regions: Sequence[int]) -> Figure:
    """Plot each cell's mean deviation from baseline, with its 95% interval, in `regions`."""
    figure, panels = _create_panels(analysis, regions, "Deviation from baseline (%)")
    cells = [(summary.group, summary.condition) for summary in analysis.summaries]
    panels_by_name = {analysis.regions[i]: axes for i, axes in zip(regions, panels, strict=True)}
    lines = {}
    for course in analysis.time_courses:
        if axes := panels_by_name.get(course.region):
            index = cells.index((course.group, course.condition))
            # The first frames have little activity, so their relative noise would set the scale.
            is_plotted = course.time_min >= -_PLOTTED_BASELINE_MIN
            time_min, mean, half_width = (
                values[is_plotted] for values in (course.time_min, course.mean, course.half_width)
            )
            colour = _get_colour(index)
            (lines[index],) = axes.plot(time_min, mean, color=colour, linewidth=1.3)
            low, high = mean - half_width, mean + half_width
            axes.fill_between(time_min, low, high, color=colour, alpha=0.2, linewidth=0)
    for axes in panels:
        axes.axvline(0, color=GREY, linewidth=0.6, linestyle=":")
    figure.supxlabel(f"Minutes after the {'first ' * (len(analysis.events) > 1)}challenge", size=10)
    names = [analysis.summaries[index].name for index in lines]
    legend = figure.legend(
        lines.values(), names, loc="outside upper center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_correlation(
    analysis: GroupAnalysis, contrast: GroupContrast, regions: Sequence[int]
) -> Figure:
    """Plot each subject against the correlated variable, both adjusted for the covariates."""
    model, fit = contrast.model, contrast.region_test.fit
    suffix = ", adjusted" * (model.matrix.shape[1] > 2)
    figure, panels = _create_panels(analysis, regions, _format_measure(analysis) + suffix, False)
    for axes, region in zip(panels, regions, strict=True):
        if np.isnan(fit.t[region]):
            continue
        values = contrast.region_values[:, region]
        is_present = np.isfinite(values)
        points = np.where(is_present[:, None], np.c_[model.regressor, values], np.nan)
        x, y = (model.remove_nuisance(points) + np.nanmean(points, axis=0))[is_present].T
        axes.plot(x, y, "o", color=BLUE, markersize=4, mec="none", alpha=0.8)
        limits = np.array([x.min(), x.max()])
        axes.plot(limits, y.mean() + fit.effect[region] * (limits - x.mean()), color=GREY)
        p_value = _format_p_value(contrast.region_test.max_t_p_value[region])
        axes.title.set_text(f"{axes.get_title()}\nr = {format_number(fit.r[region])}, p {p_value}")
    figure.supxlabel(contrast.first + suffix, size=10, parse_math=False)
    return figure


def _format_p_value(p_value: float) -> str:
    """Return a relation such as "= 0.012" or "< 0.001"."""
    return "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"


def _create_panels(
    analysis: GroupAnalysis, regions: Sequence[int], y_label: str, share_y: bool = True
) -> tuple[Figure, list[Axes]]:
    """Create one titled panel per region."""
    column_count, row_count = min(len(regions), _COLUMN_COUNT), ceil(len(regions) / _COLUMN_COUNT)
    figure = create_figure(1.9 + 1.9 * column_count, 0.8 + 1.9 * row_count)
    panels: list[Axes] = []
    for index, region in enumerate(regions):
        sharey = panels[0] if panels and share_y else None
        axes = figure.add_subplot(row_count, column_count, index + 1, sharey=sharey)
        axes.set_title(analysis.regions[region], fontsize=9, parse_math=False, y=1)
        axes.tick_params(labelsize=8, labelleft=index % column_count == 0 or not share_y)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.spines[["top", "right"]].set_visible(False)
        if share_y:
            axes.axhline(0, color=GREY, linewidth=0.6, linestyle=":")
        panels.append(axes)
    figure.supylabel(y_label, size=10)
    return figure, panels


def _format_measure(analysis: GroupAnalysis) -> str:
    return "{} ({})".format(*MEASURE_LABELS[analysis.options.measure])


def _get_colour(cell_index: int) -> str:
    return _CELL_COLOURS[cell_index % len(_CELL_COLOURS)]
