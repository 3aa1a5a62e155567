"""Plots for the report of one PET scan. A response is drawn only where the test found one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.pet.analysis.results import Results
from napari_lpnt.pet.analysis.time_courses import TimeCourse
from napari_lpnt.pet.motion.correction import CORRECTION_THRESHOLD_MM, Motion
from napari_lpnt.pet.settings import Settings
from napari_lpnt.report.fixed_layout import BLUE as BLUE
from napari_lpnt.report.fixed_layout import GREEN, ORANGE, create_panels, draw_legend, set_title
from napari_lpnt.report.fixed_layout import GREY as GREY
from napari_lpnt.report.labels import select_activity_scale

TIME_LABEL = "Time after injection (min)"
_SERIES_COLORS = (ORANGE, BLUE, GREEN, "#8a3c9a")
MAX_SERIES_COUNT = len(_SERIES_COLORS)
_STYLES: dict[str, dict[str, Any]] = {
    "measured": {"color": "black", "marker": "o", "markersize": 3, "linestyle": "none"},
    "reference": {"color": GREY, "linewidth": 1},
    "MRTM (no release)": {"color": BLUE},
    "lp-ntPET": {"color": ORANGE},
    "implied baseline (γ = 0)": {"color": ORANGE, "linestyle": ":"},
    "challenge": {"color": GREY, "linestyle": "--", "linewidth": 0.8},
}


def plot_curves(results: Results, courses: dict[str, TimeCourse]) -> Figure:
    """Plot mean curves with the models' forward solutions, and their difference from baseline.

    Parameters
    ----------
    results : Results
    courses : dict of TimeCourse
        The curve of each panel, by title. One that is not significant has only the MRTM fit.
    """
    design = results.analysis.design
    max_value = max(design.reference.max(), *(each.curve.data.max() for each in courses.values()))
    scale, units = select_activity_scale(max_value, results.analysis.units)
    figure, panels = create_panels(4.2, len(courses), (2.2, 1))
    labels = {"challenge"} if results.settings.challenges else set()
    for (title, course), (tac_axes, difference_axes) in zip(courses.items(), panels.T, strict=True):
        curve = course.curve
        series = {"measured": curve.data, "MRTM (no release)": curve.mrtm}
        if course.is_significant:
            series |= {"lp-ntPET": curve.full, "implied baseline (γ = 0)": curve.baseline}
        baseline = curve.baseline if course.is_significant else curve.mrtm
        tac_axes.plot(design.frames.mid, design.reference / scale, **_STYLES["reference"])
        for label, values in series.items():
            tac_axes.plot(curve.times, values / scale, **_STYLES[label])
            difference_axes.plot(curve.times, (values - baseline) / scale, **_STYLES[label])
        labels |= {"reference", *series}
        set_title(tac_axes, title)
        tac_axes.set_xticks([])
        # A forward solution can diverge, and must not set the scale.
        tac_axes.set_ylim(0, 1.08 * max_value / scale)
        difference_axes.set_xlabel(TIME_LABEL)
        difference_axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        for axes in (tac_axes, difference_axes):
            set_time_axis(axes, design.frames, results.settings)
    share_y_axis(panels[0], f"Activity ({units})")
    share_y_axis(panels[1], f"Minus baseline\n({units})")
    draw_legend(figure, {label: style for label, style in _STYLES.items() if label in labels})
    return figure


def plot_time_courses(results: Results, groups: dict[str, dict[str, TimeCourse]]) -> Figure:
    """Plot occupancy against time, with pointwise 95% intervals.

    Parameters
    ----------
    results : Results
    groups : dict of dict of TimeCourse
        For each panel's title, at most `MAX_SERIES_COUNT` courses by label.
    """
    frames = results.analysis.frames
    times = np.linspace(frames.start[0], frames.end[-1], 120)
    figure, (panels,) = create_panels(3, len(groups))
    for axes, (title, courses) in zip(panels, groups.items(), strict=True):
        for index, (label, course) in enumerate(courses.items()):
            (estimate, low, high), color = course.compute_occupancy(times), _SERIES_COLORS[index]
            axes.fill_between(times, low, high, color=color, alpha=0.18, linewidth=0)
            axes.plot(times, estimate, color=color)
            style: dict[str, Any] = {"color": color, "fontsize": 8, "parse_math": False}
            axes.text(0.02, 0.94 - 0.08 * index, label, transform=axes.transAxes, **style)
        set_title(axes, title)
        axes.set_xlabel(TIME_LABEL)
        set_time_axis(axes, frames, results.settings)
    share_y_axis(panels, "Occupancy (%)")
    legend: dict[str, dict[str, Any]] = {"estimate": {"color": GREY}}
    if any(course.posterior for courses in groups.values() for course in courses.values()):
        legend["95% interval"] = {"color": GREY, "alpha": 0.25, "linewidth": 7}
    draw_legend(figure, legend | get_challenge_legend(results.settings))
    return figure


def plot_motion(motion: Motion, frames: Frames, settings: Settings) -> Figure:
    """Plot the displacement of the target in each frame, with the challenges marked."""
    figure, ((axes,),) = create_panels(2.2)
    edges = np.column_stack([frames.start, frames.end]).ravel()
    legend: dict[str, dict[str, Any]] = {}
    if motion.is_measured:
        legend["target"] = {"color": BLUE}
        legend["tolerance"] = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}
        axes.plot(edges, np.repeat(motion.displacement_mm, 2), **legend["target"])
        axes.axhline(CORRECTION_THRESHOLD_MM, **legend["tolerance"])
    if (petprep_mm := motion.petprep_displacement_mm) is not None:
        legend["by PETPrep"] = {"color": GREEN}
        axes.plot(edges, np.repeat(petprep_mm, 2), **legend["by PETPrep"])
    for index in motion.excluded_frames:
        legend["excluded frame"] = {"color": ORANGE, "alpha": 0.3, "linewidth": 7}
        axes.axvspan(frames.start[index], frames.end[index], color=ORANGE, alpha=0.3)
    set_time_axis(axes, frames, settings)
    y_max = max(axes.get_ylim()[1], 2)
    axes.set(xlabel=TIME_LABEL, ylabel="Displacement (mm)", ylim=(-0.04 * y_max, y_max))
    draw_legend(figure, legend | get_challenge_legend(settings))
    return figure


def plot_calibration(results: Results) -> Figure:
    """Plot each event's null distribution of the largest cluster, which needs a calibration.

    For one event and a typed or ideal p_eff, also plot the false-positive rate against p_eff.
    """
    views = results.events
    has_rate_panel = len(views) == 1 and results.settings.p_eff != "scan"
    figure, (panels,) = create_panels(2.4, len(views) + has_rate_panel, spacing=0.22)
    legend: dict[str, dict[str, Any]] = {
        "no-release replicates": {"color": GREY, "linewidth": 7},
        "threshold": {"color": "black", "linestyle": "--", "linewidth": 1},
    }
    marker_style: dict[str, Any] = {"color": ORANGE, "marker": "^", "linestyle": "none"}
    for index, (axes, view) in enumerate(zip(panels, views, strict=False)):
        null_maxima, threshold, observed = _get_cluster_statistics(view)
        # A logarithmic axis shows both a strong release and the null distribution.
        max_exponent = np.log10(1.3 * max(null_maxima.max(), threshold, *observed, 10))
        exponents = np.log10(np.maximum(null_maxima, 1))
        axes.stairs(*np.histogram(exponents, 40, (0, max_exponent)), fill=True, color=GREY)
        axes.axvline(np.log10(max(threshold, 1)), **legend["threshold"])
        if len(observed):
            legend["this scan's clusters"] = marker_style
            axes.plot(
                np.log10(np.maximum(observed, 1)), 0 * observed, **marker_style, clip_on=False
            )
        factors = (1, 3) if max_exponent < 2.5 else (1,)
        ticks = [factor * 10**power for power in range(int(max_exponent) + 1) for factor in factors]
        axes.set_xticks(np.log10(ticks), [f"{tick:,}" if tick > 1 else "≤ 1" for tick in ticks])
        unit = "mass" if view.threshold_result.uses_cluster_mass else "voxels"
        axes.set(xlabel=f"Largest cluster ({unit})", xlim=(0, max_exponent))
        set_title(axes, f"Event {index + 1}" if len(views) > 1 else "")
    panels[0].set_ylabel("Replicates")
    if has_rate_panel:
        legend["p_eff in use"] = {"color": ORANGE, "marker": "o", "linestyle": "none"}
        _plot_voxel_rates(panels[1], results, legend["p_eff in use"])
    draw_legend(figure, legend)
    return figure


def _get_cluster_statistics(view: Results) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the largest mass or size of each replicate, its threshold, and those of the scan."""
    result, calibration = view.threshold_result, view.analysis.calibration
    assert calibration
    _, sizes, masses = calibration.test.interpolate_null(result.voxel_rate)
    if result.uses_cluster_mass:
        return masses, result.cluster_threshold.min_mass, result.masses
    if not result.cluster_threshold.is_pooled:
        threshold = float(result.cluster_threshold.threshold)
        sizes = calibration.false_positive_rates.interpolate_cluster_sizes(threshold)
    return sizes, result.min_cluster, np.bincount(result.labels)[1:]


def _plot_voxel_rates(axes: Axes, results: Results, marker_style: dict[str, Any]) -> None:
    analysis, result = results.analysis, results.threshold_result
    assert analysis.calibration
    rates = analysis.calibration.false_positive_rates
    is_plotted = rates.voxel_rates < 0.6
    comparison, metric = analysis.design.comparison, results.settings.metric
    p_effs = [comparison.solve_p_eff(metric, value) for value in rates.thresholds[is_plotted]]
    axes.plot(p_effs, 100 * rates.voxel_rates[is_plotted], color=BLUE)
    axes.plot(result.p_eff, 100 * result.voxel_rate, **marker_style)
    axes.set(xlabel="p_eff", ylabel="Null voxels marked (%)", ylim=(0, None))


def set_time_axis(axes: Axes, frames: Frames, settings: Settings) -> None:
    """Set the limits to the scan, mark each challenge, and shade each block."""
    axes.set_xlim(0, frames.end[-1])
    for challenge in settings.challenges:
        axes.axvline(challenge, **_STYLES["challenge"])
    for challenge, duration in zip(settings.challenges, settings.event_durations, strict=False):
        axes.axvspan(challenge, challenge + duration, color=GREY, alpha=0.1, linewidth=0)


def get_challenge_legend(settings: Settings) -> dict[str, dict[str, Any]]:
    return {"challenge": _STYLES["challenge"]} if settings.challenges else {}


def share_y_axis(panels: Sequence[Axes], label: str) -> None:
    """Give a row of panels the same limits, with ticks and `label` on the first."""
    limits = np.array([axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set_ylim(limits.min(), limits.max())
    for axes in panels[1:]:
        axes.set_yticks([])
    panels[0].set_ylabel(label)
