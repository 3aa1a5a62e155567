"""Plot the regional curves of a task scan over those of its rest scan."""

from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_lpnt.pet.analysis.delta_bp import collect_rest_comparisons
from napari_lpnt.pet.analysis.regional import RegionFits
from napari_lpnt.pet.settings import Settings
from napari_lpnt.report.fixed_layout import (
    BLUE,
    GREY,
    ORANGE,
    create_panels,
    draw_legend,
    set_title,
)
from napari_lpnt.report.labels import select_activity_scale, sort_names_right_first
from napari_lpnt.report.pet_figures import (
    TIME_LABEL,
    get_challenge_legend,
    set_time_axis,
    share_y_axis,
)

_MAX_PANEL_COUNT = 3
_STYLES: dict[str, dict[str, Any]] = {
    "task scan": {"color": ORANGE, "marker": "o", "markersize": 3, "linewidth": 1},
    "rest scan, scaled by its reference": {
        "color": BLUE,
        "marker": "s",
        "markersize": 2.5,
        "linewidth": 1,
    },
}


def plot_rest_overlay(
    region_fits: RegionFits, settings: Settings, units: str | None = None
) -> Figure | None:
    """Plot the first three regions' curves in both scans, and their difference.

    Parameters
    ----------
    region_fits : list of RegionFit or UnfittedRegion
    settings : Settings
    units : str, optional
        Of the task scan.

    Returns
    -------
    Figure or None
        None if no region has a rest curve.
    """
    comparisons = islice(collect_rest_comparisons(region_fits).items(), _MAX_PANEL_COUNT)
    regions = dict(comparisons)
    regions = {name: regions[name] for name in sort_names_right_first(regions)}
    if not regions:
        return None
    max_value = max(max(fit.curve.data.max(), rest.values.max()) for fit, rest in regions.values())
    scale, units = select_activity_scale(max_value, units)
    figure, panels = create_panels(4.2, len(regions), (2.2, 1))
    task_style, rest_style = _STYLES.values()
    for (name, (fit, rest)), (tac_axes, difference_axes) in zip(
        regions.items(), panels.T, strict=True
    ):
        times, values = fit.curve.times, fit.curve.data
        tac_axes.plot(rest.times, rest.values / scale, **rest_style)
        tac_axes.plot(times, values / scale, **task_style)
        tac_axes.set_ylim(0, 1.08 * max_value / scale)
        tac_axes.set_xticks([])
        set_title(tac_axes, name)
        # The rest curve is interpolated linearly, which fails on the steep rise after the bolus.
        is_compared = times > min(5, times[-1] / 10)
        differences = values - np.interp(times, rest.times, rest.values, np.nan, np.nan)
        difference_axes.axhline(0, color=GREY, linewidth=0.5)
        difference_axes.plot(times[is_compared], differences[is_compared] / scale, **task_style)
        difference_axes.set_xlabel(TIME_LABEL)
        difference_axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        for axes in (tac_axes, difference_axes):
            set_time_axis(axes, fit.design.frames, settings)
    share_y_axis(panels[0], f"Activity ({units})")
    share_y_axis(panels[1], f"Task − rest\n({units})")
    draw_legend(figure, _STYLES | get_challenge_legend(settings))
    return figure
