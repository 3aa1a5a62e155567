"""Slices of the maps of a PET group analysis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from napari_lpnt.imaging.volume import Volume
from napari_lpnt.pet.group.results import GroupAnalysis, GroupContrast
from napari_lpnt.report.page import create_figure
from napari_lpnt.report.planes import MAP_COLORMAP, SliceView


class _MapRow(NamedTuple):
    """One row of three slices through `center_mask`. The arrays have shape (voxel_count,)."""

    title: str
    values: np.ndarray
    center_mask: np.ndarray
    outline_mask: np.ndarray | None = None


def plot_probabilities(analysis: GroupAnalysis, template: Volume | None) -> Figure:
    """Plot each summary's activation probability, in slices through the overall maximum."""
    maxima = np.nan_to_num([summary.means["active"] for summary in analysis.summaries]).max(axis=0)
    center_mask = maxima >= 0.7 * maxima.max()
    rows = [
        _MapRow(
            f"{summary.name} (n = {len(summary.subjects)})", summary.means["active"], center_mask
        )
        for summary in analysis.summaries
    ]
    return _plot_map_rows(analysis, template, rows, "Probability of activation", MAP_COLORMAP, 0, 1)


def plot_contrast_maps(
    analysis: GroupAnalysis, contrasts: Sequence[GroupContrast], template: Volume | None
) -> Figure:
    """Plot the r maps of correlations, or else t maps, through their heaviest cluster."""
    rows, is_correlation = [], contrasts[0].is_correlation
    for contrast in contrasts:
        test = contrast.test
        values = test.fit.r if is_correlation else test.fit.t
        center_mask = test.cluster_labels == 1 if test.cluster_masses.size else np.isfinite(values)
        rows.append(_MapRow(contrast.name, values, center_mask, test.significant))
    limit = max(1.0, np.percentile(np.nan_to_num(np.abs([row.values for row in rows])), 99.5))
    label = "r" if is_correlation else "t"
    return _plot_map_rows(analysis, template, rows, label, "RdBu_r", -limit, limit)


def _plot_map_rows(
    analysis: GroupAnalysis,
    template: Volume | None,
    rows: list[_MapRow],
    label: str,
    cmap: str | Colormap,
    vmin: float,
    vmax: float,
) -> Figure:
    """Plot axial, coronal and sagittal slices of each row over `template`."""
    figure = create_figure(9.5, 0.3 + 2.5 * len(rows))
    mask = analysis.to_volume(np.ones(len(analysis.flat_indices), bool)).data
    underlay = template.data if template else np.zeros(analysis.grid.shape)
    subfigures = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for subfigure, row in zip(subfigures, rows, strict=True):
        subfigure.suptitle(row.title, parse_math=False, fontsize=11)
        panels, data = subfigure.subplots(1, 3), analysis.to_volume(row.values).data
        for axes, axis in zip(panels, (2, 1, 0), strict=True):
            view = SliceView(analysis.grid, axis, analysis.to_volume(row.center_mask).data)
            view.draw_image(axes, underlay, cmap="gray", vmin=0, vmax=1.5)
            image = view.draw_map(axes, data, cmap=cmap, vmin=vmin, vmax=vmax)
            if row.outline_mask is not None:
                view.draw_outlines(axes, {"black": analysis.to_volume(row.outline_mask).data})
            view.crop_and_label(axes, mask, 16)
        subfigure.colorbar(image, ax=panels, label=label, ticks=MaxNLocator(5))
    return figure
