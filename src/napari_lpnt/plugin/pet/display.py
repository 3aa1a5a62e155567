"""Builders of napari layer data for a dynamic scan and its results.

Each builder tags its layer with the session and a role, which `LayerRegistry` looks up.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.plugin.layers.conversion import (
    build_image_layer,
    build_labels_layer,
    build_layer_options,
    build_scan_color_bar,
    build_scan_layer,
    from_display,
    get_display_grid,
    to_display,
)
from napari_lpnt.plugin.layers.maps import Limits, Palette, build_map_options
from napari_lpnt.plugin.layers.state import LayerData, LayerRole
from napari_lpnt.plugin.pet.lazy_frames import LazyFrames
from napari_lpnt.plugin.pet.session import PetSession

if TYPE_CHECKING:
    from napari_lpnt.pet.analysis.voxelwise import Analysis

MASK_COLOURS: dict[str, str] = {LayerRole.TARGET: "#e69f00", LayerRole.REFERENCE: "#3fa0dc"}
# Layer names of the optional maps. A parametric map's role value is its name in output files.
MAP_NAMES = {
    LayerRole.GAMMA: "γ (1/min)",
    LayerRole.OCCUPANCY: "Occupancy (%)",
    LayerRole.ONSET: "Onset (min)",
    LayerRole.PEAK_TIME: "Peak time (min)",
    LayerRole.ALPHA: "α",
    LayerRole.BPND: "BPND",
    LayerRole.R1: "R1",
    LayerRole.K2: "k2 (1/min)",
    LayerRole.K2A: "k2a (1/min)",
    LayerRole.P_VALUE: "p-value (uncorrected)",
    LayerRole.F: "F",
    LayerRole.DELTA_AICC: "ΔAICc",
    LayerRole.DELTA_BIC: "ΔBIC",
    LayerRole.EDGE: "On the library's edge",
    LayerRole.MOVIE: "Dopamine movie",
}
# Quantity, unit and palette of each map's colour bar.
_MAP_STYLES: dict[LayerRole, tuple[str, str, Palette]] = {
    LayerRole.GAMMA: ("γ", "1/min", "positive"),
    LayerRole.OCCUPANCY: ("Occupancy", "%", "positive"),
    LayerRole.ONSET: ("Onset", "min", "range"),
    LayerRole.PEAK_TIME: ("Peak time", "min", "range"),
    LayerRole.ALPHA: ("α", "", "range"),
    LayerRole.BPND: ("BPND", "", "range"),
    LayerRole.R1: ("R1", "", "range"),
    LayerRole.K2: ("k2", "1/min", "range"),
    LayerRole.K2A: ("k2a", "1/min", "range"),
    LayerRole.P_VALUE: ("Uncorrected p", "", "p_value"),
    LayerRole.F: ("F", "", "positive"),
    LayerRole.DELTA_AICC: ("ΔAICc", "", "negative"),
    LayerRole.DELTA_BIC: ("ΔBIC", "", "negative"),
    LayerRole.EDGE: ("On the library's edge", "", "positive"),
    LayerRole.MOVIE: ("γh(t)/k2a", "", "positive"),
}
# Maps that depend on p_eff.
METRIC_ROLES = (LayerRole.F, LayerRole.DELTA_AICC, LayerRole.DELTA_BIC)
# Maps that describe a release. They are NaN outside the significant clusters, because the search
# of the library gives pure noise a large magnitude too.
MASKED_ROLES = (
    *(LayerRole.GAMMA, LayerRole.OCCUPANCY, LayerRole.ONSET, LayerRole.PEAK_TIME),
    *(LayerRole.ALPHA, LayerRole.EDGE, LayerRole.MOVIE),
)
OVERLAID_SCAN_STYLE = {"colormap": "magma", "opacity": 0.5}
_CLUSTER_COLOURS = ("#00e5a0", "#ff6ec7", "#5ad2ff", "#f0e442", "#ffffff", "#b48cff")


def _build_options(session: PetSession, role: LayerRole, **options: Any) -> dict[str, Any]:
    return {"dock": "pet", "session": session, "role": role} | options


def build_scan_layers(session: PetSession, mean_image: Volume | None = None) -> list[LayerData]:
    """Build the hidden 4D frames layer and, above it, the mean image layer.

    Parameters
    ----------
    session : PetSession
    mean_image : Volume, optional
        Computed from the scan by default.

    Returns
    -------
    list of LayerData
    """
    mean_image = mean_image or session.scan.compute_mean_image()
    options = _build_options(
        session, LayerRole.MEAN_IMAGE, color_bar=build_scan_color_bar(session.scan)
    )
    return [build_frames_layer(session), build_image_layer(mean_image, "Summed", **options)]


def build_frames_layer(session: PetSession) -> LayerData:
    """Build the hidden 4D layer of the session's scan."""
    options = _build_options(session, LayerRole.SCAN, visible=False)
    return build_scan_layer(session.scan, session.name, **options)


def build_placeholder_layer(session: PetSession, analysis: Analysis) -> LayerData:
    """Build a layer of the target's mean activity, for results whose scan is unavailable."""
    mean_image = analysis.to_volume(analysis.voxel_tacs.mean(axis=1))
    return build_image_layer(mean_image, session.name, **_build_options(session, LayerRole.SCAN))


def build_mask_layer(session: PetSession, role: LayerRole, mask: np.ndarray) -> LayerData:
    """Build the target or reference layer from a boolean `mask` on the scan grid."""
    colormap = ["transparent", MASK_COLOURS[role]]
    options = _build_options(session, role, colormap=colormap, opacity=0.4)
    return build_labels_layer(Volume(mask, session.scan.grid), role.title(), **options)


def build_mask_layers(session: PetSession) -> list[LayerData]:
    """Build a layer for each non-empty mask of the session."""
    return [
        build_mask_layer(session, LayerRole(role), mask)
        for role, mask in session.masks.items()
        if mask is not None
    ]


def build_truth_layer(session: PetSession, release_mask: np.ndarray) -> LayerData:
    """Build the hidden ground-truth layer from a boolean `release_mask` on the scan grid."""
    colormap = ["transparent", "white"]
    options = _build_options(session, LayerRole.TRUTH, colormap=colormap, visible=False)
    return build_labels_layer(Volume(release_mask, session.scan.grid), "True release", **options)


def build_clusters_layer(session: PetSession) -> LayerData:
    """Build the layer of the significant clusters of a fitted scan."""
    analysis, result = session.get_voxel_result()
    grid = analysis.grid
    # uint16 holds the labels of any threshold, and wider types make napari compile a kernel.
    data = np.zeros(get_display_grid(grid).shape, np.uint16)
    from_display(data, grid)[*analysis.voxel_mask.indices.T] = result.labels
    colormap = ["transparent", *_CLUSTER_COLOURS]
    options = _build_options(session, LayerRole.CLUSTERS, colormap=colormap, opacity=0.85)
    return data, build_layer_options(grid, "Clusters", **options), "labels"


def compute_displayed_values(session: PetSession, role: LayerRole) -> np.ndarray:
    """Return the (voxel_count,) values of the map with `role`; for the movie, its peak values."""
    from napari_lpnt.pet.analysis.thresholding import compute_map_values

    analysis, result = session.get_voxel_result()
    if role == LayerRole.MOVIE:
        events = _list_event_masks(session)
        peaks = [np.where(mask, view.fit.gamma / view.fit.k2a, np.nan) for view, mask in events]
        return np.fmax.reduce(peaks)
    if role in analysis.measures:
        values = analysis.measures[role]
    elif role in (maps := compute_map_values(analysis, result)):
        values = maps[role]
    else:
        raise InputError(
            f"The map '{MAP_NAMES[role]}' requires a calibration on the scan, which this fit "
            "lacks. Fit again."
        )
    return np.where(result.labels > 0, values, np.nan) if role in MASKED_ROLES else values


def build_map_layer(
    session: PetSession, role: LayerRole, limits: Limits | None = None, **options: Any
) -> LayerData:
    """Build the layer of a parametric map, or the 4D layer of the movie.

    Parameters
    ----------
    session : PetSession
        A fitted scan.
    role : LayerRole
        A key of `MAP_NAMES`.
    limits : tuple of (float, float), optional
        Contrast limits. By default they suit the displayed values.
    **options
        Passed to napari.

    Returns
    -------
    LayerData
    """
    analysis, values = session.get_voxel_result()[0], compute_displayed_values(session, role)
    quantity, unit, palette = _MAP_STYLES[role]
    # An unconstrained fit also yields negative magnitudes, which "positive" would hide.
    if palette == "positive" and role in MASKED_ROLES and (analysis.fit.gamma < 0).any():
        palette = "diverging"
    options |= build_map_options(values, quantity, unit, palette=palette, limits=limits)
    grid, name, options = analysis.grid, MAP_NAMES[role], _build_options(session, role, **options)
    if role != LayerRole.MOVIE:
        return build_image_layer(analysis.to_volume(values), name, **options)
    shape = (len(analysis.frames), *get_display_grid(grid).shape)
    data = LazyFrames(build_movie_source(session), shape)
    return data, build_layer_options(grid, name, ndim=4, scan=session.scan, **options), "image"


def build_movie_source(session: PetSession) -> Callable[[int], np.ndarray]:
    """Return a function from a frame index to γh(t)/k2a, summed over the significant events."""
    events = _list_event_masks(session)
    analysis, is_displayed = events[0][0], np.any([mask for _, mask in events], axis=0)
    indices = analysis.voxel_mask.indices.T

    def compute_frame(frame_index: int) -> np.ndarray:
        values = sum(
            np.where(mask, view.compute_movie_frame(frame_index).data[*indices], 0)
            for view, mask in events
        )
        volume = analysis.to_volume(np.where(is_displayed, values, np.nan))
        return to_display(volume.data, analysis.grid)

    return compute_frame


def _list_event_masks(session: PetSession) -> list[tuple[Analysis, np.ndarray]]:
    """Return each event's analysis, and the (voxel_count,) mask of its significant voxels."""
    assert session.fit_result and session.thresholded_fit
    return [
        (fit.analysis, thresholded.threshold_result.labels > 0)
        for fit, thresholded in zip(
            session.fit_result.events, session.thresholded_fit.events, strict=True
        )
        if fit.analysis and thresholded.threshold_result
    ]
