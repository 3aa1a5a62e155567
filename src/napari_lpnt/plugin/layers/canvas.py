"""Slice plane, camera, and text overlays for orientation and frame time. Independent of Qt."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Literal

import numpy as np
from napari.components import ViewerModel
from napari.components.overlays import TextOverlay
from napari.layers import Image

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.plugin.layers.conversion import AXIS_DIRECTIONS, find_voxel_index, to_viewer
from napari_lpnt.plugin.layers.state import get_layer_grid, get_layer_scan

type Plane = Literal["axial", "coronal", "sagittal"]
PLANES: dict[Plane, tuple[int, int, int]] = {
    "axial": (0, 1, 2),
    "coronal": (1, 0, 2),
    "sagittal": (2, 0, 1),
}
# Legible on a black image and on the white canvas of the light theme.
OVERLAY_COLOR = "#d99a00"
_EDGE_POSITIONS = (("top_center", "bottom_center"), ("middle_left", "middle_right"))
_CAPTION_POSITION = "bottom_left"
_POSITIONS = (*_EDGE_POSITIONS[0], *_EDGE_POSITIONS[1], _CAPTION_POSITION)
# The characters of the side markers and the caption, in groups that are drawn together.
_GLYPH_GROUPS = ("A", "PLR", "SIFra", "me o", "f:.–", "in012", "34567", "89")


def show_plane(viewer: ViewerModel, plane: Plane) -> None:
    """Switch `viewer` to 2D slices in `plane`, if it has at least three dimensions."""
    offset = viewer.dims.ndim - 3
    if offset >= 0:
        viewer.dims.ndisplay = 2
        viewer.dims.order = (*range(offset), *(offset + axis for axis in PLANES[plane]))
        fit_visible_layers(viewer)


def get_current_plane(viewer: ViewerModel) -> Plane | None:
    """Return the displayed plane, or None for a 3D or transposed view."""
    order = tuple(axis - viewer.dims.ndim + 3 for axis in viewer.dims.order[-3:])
    planes = [plane for plane, axes in PLANES.items() if axes == order]
    return planes[0] if planes and viewer.dims.ndisplay == 2 else None


def move_to_point(viewer: ViewerModel, point: np.ndarray, grid: Grid) -> None:
    """Move all views to `point`, of shape (3,) in RAS mm, of a layer on `grid`."""
    set_crosshair(viewer, to_viewer(point, grid), grid)


def move_to_region(viewer: ViewerModel, mask: np.ndarray, grid: Grid) -> None:
    """Move all views to the voxel of a region that is nearest to its centroid.

    Parameters
    ----------
    viewer : ViewerModel
    mask : ndarray of bool, shape (x, y, z)
        The region. If it is empty, the views do not move.
    grid : Grid
        Grid of `mask`.
    """
    points = grid.to_world(np.argwhere(mask))
    if len(points):
        distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
        move_to_point(viewer, points[distances.argmin()], grid)


def set_crosshair(viewer: ViewerModel, position: np.ndarray, grid: Grid) -> None:
    """Move all views to a voxel, and pan the canvas if the voxel is out of view.

    Parameters
    ----------
    viewer : ViewerModel
    position : ndarray of shape (3,)
        Viewer coordinates, in mm.
    grid : Grid
        Grid of the voxel.
    """
    dims = viewer.dims
    axes, (starts, _, steps) = range(dims.ndim - 3, dims.ndim), np.array(dims.range[-3:]).T
    # Each slider that moves would round its coordinate to a step and slice all layers again.
    dims.set_point(axes, (starts + steps * np.rint((position - starts) / steps)).tolist())
    if find_voxel_index(dims.point, grid) != find_voxel_index(tuple(position), grid):
        # The steps are those of another layer's grid. No slider moves now, so none rounds.
        dims.set_point(axes, position.tolist())
    if dims.ndisplay == 2:
        pixel = get_crosshair_pixel(viewer)
        if (pixel < 0).any() or (pixel > viewer.canvas.size).any():
            viewer.scene.camera.center = (0, *(dims.point[axis] for axis in dims.displayed))


def get_crosshair_pixel(viewer: ViewerModel) -> np.ndarray:
    """Return the (row, column) of `viewer.dims.point` on a 2D canvas, in logical pixels."""
    camera = viewer.scene.camera
    offset = np.take(viewer.dims.point, viewer.dims.displayed) - camera.center[-2:]
    signs = [1 if str(direction) in ("down", "right") else -1 for direction in camera.orientation2d]
    return np.divide(viewer.canvas.size, 2) + offset * signs * camera.zoom


def get_displayed_grid(viewer: ViewerModel) -> Grid | None:
    """Return the grid of the topmost visible image; None if another reader opened that image."""
    layers = [layer for layer in viewer.layers if layer.visible]
    layers = [layer for layer in layers if isinstance(layer, Image)] or layers
    return get_layer_grid(layers[-1]) if layers else None


def ensure_grid_in_view(viewer: ViewerModel, grid: Grid) -> None:
    """Move the slices to the centre of `grid` if they are outside it."""
    if viewer.dims.ndim >= 3 and find_voxel_index(viewer.dims.point, grid) is None:
        move_to_point(viewer, grid.to_world(np.array(grid.shape) // 2), grid)
        fit_visible_layers(viewer)


def fit_visible_layers(viewer: ViewerModel) -> None:
    """Zoom to the grids of the visible layers, ignoring the hidden layers of other scans."""
    grids = [get_layer_grid(layer) for layer in viewer.layers if layer.visible]
    layers = [
        layer for layer in viewer.layers if any(get_layer_grid(layer) is grid for grid in grids)
    ]
    # napari cannot fit to layers that all have fewer dimensions than the viewer.
    has_all_axes = any(layer.ndim == viewer.dims.ndim for layer in layers)
    viewer.fit_to_view(layers=layers if has_all_axes else None)


def install_overlays(viewer: ViewerModel) -> None:
    """Add self-updating orientation labels and a frame caption to `viewer`. Idempotent."""
    overlays = viewer.canvas.overlays
    if f"lpnt_{_CAPTION_POSITION}" in overlays:
        return
    for position in _POSITIONS:
        font_size = 7 if position == _CAPTION_POSITION else 12
        overlays[f"lpnt_{position}"] = TextOverlay(
            position=position, font_size=font_size, color=OVERLAY_COLOR, box=False
        )
    update = partial(_update_overlays, viewer)
    dims, layers = viewer.dims.events, viewer.layers.events
    for event in (dims.order, dims.ndisplay, dims.point, viewer.scene.camera.events.orientation):
        event.connect(update)
    for event in (layers.inserted, layers.removed, layers.moved):
        event.connect(update)
    layers.connect(lambda event: update() if event.type in ("visible", "metadata") else None)
    update()


def preload_overlays(viewer: ViewerModel) -> Iterator[None]:
    """Draw the overlays invisibly while `viewer` is empty, one before each yield.

    vispy takes about 90 ms to build each overlay and 7 ms for each new glyph, which would double
    the pause when the first image appears.
    """
    for position, text in zip(cycle(_POSITIONS), _GLYPH_GROUPS, strict=False):
        if viewer.layers:
            return
        overlay = viewer.canvas.overlays[f"lpnt_{position}"]
        overlay.opacity, overlay.text, overlay.visible = 0, text, True
        try:
            yield
        finally:
            overlay.opacity = 1
            _update_overlays(viewer)


def get_overlay_texts(viewer: ViewerModel) -> dict[str, str]:
    """Return the text of each visible overlay, keyed by canvas position."""
    overlays = {position: viewer.canvas.overlays[f"lpnt_{position}"] for position in _POSITIONS}
    return {position: overlay.text for position, overlay in overlays.items() if overlay.visible}


def _update_overlays(viewer: ViewerModel, *_: object) -> None:
    # An image from another reader is not reoriented and gets no labels.
    grid = get_displayed_grid(viewer)
    texts = _get_orientation_labels(viewer, grid) if grid else {}
    warning = "Orientation unknown" if grid and not grid.has_known_orientation else ""
    texts[_CAPTION_POSITION] = "   ".join(filter(None, [_format_frame_time(viewer), warning]))
    for position in _POSITIONS:
        overlay = viewer.canvas.overlays[f"lpnt_{position}"]
        overlay.text = texts.get(position, "")
        overlay.visible = bool(overlay.text)


def get_axis_letters(grid: Grid, axis: int) -> tuple[str, str]:
    """Return the side markers of the low and the high end of a layer's spatial `axis`."""
    return AXIS_DIRECTIONS[axis] if grid.has_known_orientation else ("?", "?")


def _get_orientation_labels(viewer: ViewerModel, grid: Grid) -> dict[str, str]:
    labels: dict[str, str] = {}
    if viewer.dims.ndisplay == 3:
        return labels
    for positions, axis, screen_direction in zip(
        _EDGE_POSITIONS, viewer.dims.displayed, viewer.scene.camera.orientation2d, strict=True
    ):
        spatial_axis = axis - viewer.dims.ndim + 3
        if spatial_axis >= 0:
            letters = get_axis_letters(grid, spatial_axis)
            step = 1 if str(screen_direction) in ("down", "right") else -1
            labels.update(zip(positions, letters[::step], strict=True))
    return labels


def _format_frame_time(viewer: ViewerModel) -> str:
    """Describe the displayed frame of the topmost visible 4D layer."""
    scans = [get_layer_scan(layer) for layer in viewer.layers if layer.ndim == 4 and layer.visible]
    scan = scans[-1] if scans else None
    if scan is None or viewer.dims.ndim < 4:
        return ""
    index = int(np.clip(round(viewer.dims.point[-4]), 1, scan.frame_count)) - 1
    text = f"Frame {index + 1} of {scan.frame_count}"
    if scan.frames is not None:
        text += f": {scan.frames.start[index]:.4g}–{scan.frames.end[index]:.4g} min"
    return text
