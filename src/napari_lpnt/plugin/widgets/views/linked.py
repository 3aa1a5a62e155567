"""Linked orthogonal views: napari's canvas, and a panel with the two other planes.

All three display one `ViewerModel`, and `viewer.dims.point` is the crosshair. The panel is drawn
with QPainter: two more OpenGL canvases would add, redraw and delete every layer three times.
"""

from collections.abc import Iterator
from typing import Any

import napari
import numpy as np
from napari.components import ViewerModel
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QSizePolicy, QVBoxLayout, QWidget

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.plugin.layers.canvas import (
    PLANES,
    fit_visible_layers,
    get_displayed_grid,
    install_overlays,
    set_crosshair,
)
from napari_lpnt.plugin.layers.color_bars import list_color_bars
from napari_lpnt.plugin.layers.conversion import from_viewer
from napari_lpnt.plugin.layers.slices import LayerSampler, list_samplers
from napari_lpnt.plugin.layers.state import get_layer_state
from napari_lpnt.plugin.widgets.controls import create_button, create_checkbox
from napari_lpnt.plugin.widgets.group_tables import install_group_tables
from napari_lpnt.plugin.widgets.views.canvas_overlay import CanvasOverlay
from napari_lpnt.plugin.widgets.views.frame_counter import update_frame_counter
from napari_lpnt.plugin.widgets.views.side_view import SideView

_DRAG_THRESHOLD_PX = 4
_COLLAPSE_BUTTON_WIDTH_PX = 11
# Stretch factors of napari's canvas and of the panel.
_STRETCHES = (2, 1)
_LAYER_EVENT_TYPES = frozenset(
    {"inserted", "removed", "moved", "reordered", "visible", "metadata"}
    | {"data", "set_data", "labels_update", "scale", "translate", "affine"}
    | {"colormap", "contrast_limits", "gamma", "opacity", "blending", "interpolation2d", "contour"}
)


class LinkedViews(QWidget):
    """The panel beside napari's canvas. It is hidden while no layer belongs to this plugin.

    Parameters
    ----------
    viewer : ViewerModel
    canvas : QWidget
        napari's OpenGL widget.
    sliders : QtDims
        napari's dimension sliders.

    Attributes
    ----------
    side_views : list of two SideView
    overlay : CanvasOverlay
    """

    _update_requested = Signal()

    def __init__(self, viewer: ViewerModel, canvas: QWidget, sliders: Any) -> None:
        super().__init__()
        self._viewer, self._sliders = viewer, sliders
        self.overlay = CanvasOverlay(viewer, canvas)
        self.side_views = [SideView(viewer), SideView(viewer)]
        self.position_label = QLabel()
        self.position_label.setToolTip("World coordinates of the crosshair: x, y and z (RAS).")
        self.crosshair_checkbox = create_checkbox("", "Show the crosshair.", checked=True)
        self.collapse_button = create_button("", "Hide or show the side views.", self._toggle_views)
        self._build_layout()

        # napari emits many events per edit. One update follows them. A queued call precedes the
        # repaint, whereas a timer would follow it and cause a second one.
        self._is_update_pending = False
        self._update_requested.connect(self._update_views, Qt.ConnectionType.QueuedConnection)
        self.crosshair_checkbox.toggled.connect(self._schedule_update)
        dims, camera = viewer.dims.events, viewer.scene.camera.events
        events = (dims.point, dims.order, dims.ndisplay, camera.zoom, viewer.events.theme)
        connections: list[tuple[Any, Any]] = [(event, self._schedule_update) for event in events]
        connections += [
            (viewer.canvas.events.size, self._schedule_update),
            (viewer.layers.events, self._on_layer_event),
        ]
        for event, slot in connections:
            event.connect(slot)
        self.destroyed.connect(lambda: [event.disconnect(slot) for event, slot in connections])
        viewer.mouse_drag_callbacks.append(move_crosshair_on_click)
        self.hide()
        self._schedule_update()

    def _build_layout(self) -> None:
        footer = QHBoxLayout()
        footer.addWidget(self.crosshair_checkbox)
        footer.addWidget(self.position_label, 1)
        self._column = QWidget()
        # The contents must not widen the panel, or the window.
        self._column.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        column = QVBoxLayout(self._column)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(3)
        for view in self.side_views:
            column.addWidget(view, 1)
        column.addLayout(footer)
        self.collapse_button.setText("›")
        self.collapse_button.setStyleSheet("padding: 0; min-width: 0;")
        self.collapse_button.setFixedSize(_COLLAPSE_BUTTON_WIDTH_PX, 44)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 2)
        layout.setSpacing(1)
        layout.addWidget(self.collapse_button, alignment=Qt.AlignmentFlag.AlignVCenter)
        layout.addWidget(self._column, 1)

    def _on_layer_event(self, event: Any) -> None:
        if event.type in _LAYER_EVENT_TYPES:
            for view in self.side_views:
                view.invalidate_layer(event.sources[0])
            self._schedule_update()

    def _schedule_update(self, *_: object) -> None:
        if not self._is_update_pending:
            self._is_update_pending = True
            self._update_requested.emit()

    def _toggle_views(self) -> None:
        is_expanded = self._column.isHidden()
        self._column.setVisible(is_expanded)
        self.collapse_button.setText("›" if is_expanded else "‹")
        self._resize_canvas()
        self._schedule_update()

    def _resize_canvas(self) -> None:
        """Divide the width between the canvas and this panel, and zoom to the canvas's new size."""
        layout: Any = self.parent().layout()  # type: ignore[union-attr]
        layout.setStretch(0, _STRETCHES[0])
        layout.setStretchFactor(self, 0 if self._column.isHidden() else _STRETCHES[1])
        layout.activate()
        if self._viewer.layers:
            fit_visible_layers(self._viewer)

    def _update_views(self) -> None:
        viewer, self._is_update_pending = self._viewer, False
        has_layers = viewer.dims.ndim >= 3 and any(map(get_layer_state, viewer.layers))
        if has_layers == self.isHidden():
            self.setVisible(has_layers)
            self._resize_canvas()
        update_frame_counter(viewer, self._sliders.slider_widgets)
        grid = get_displayed_grid(viewer) if has_layers else None
        samplers = list_samplers(viewer) if has_layers else []
        color_bars = list_color_bars(samplers, viewer.dims.point)
        # The planes of an image from another reader are unknown.
        samplers = samplers if grid else []
        show_crosshair = self.crosshair_checkbox.isChecked() and not self._column.isHidden()
        self.overlay.set_contents(color_bars, show_crosshair and bool(samplers))
        self.position_label.setText(_format_position(viewer, grid))

        main_axis = max(viewer.dims.order[-3] - viewer.dims.ndim + 3, 0) if has_layers else 0
        planes = [plane for plane, axes in PLANES.items() if axes[0] != main_axis]
        for view, plane in zip(self.side_views, planes, strict=True):
            view.set_contents(plane, samplers, grid, show_crosshair)
            if samplers:
                view.set_region(*_compute_region(viewer, samplers))


def _compute_region(viewer: ViewerModel, samplers: list[LayerSampler]) -> tuple[np.ndarray, float]:
    """Return the (2, 3) bounds of the layers, and the canvas's zoom relative to fitting them."""
    corners = np.concatenate([sampler.bounds for sampler in samplers])
    bounds = np.array([corners.min(axis=0), corners.max(axis=0)])
    axes = [axis - viewer.dims.ndim + 3 for axis in viewer.dims.displayed]
    if len(axes) != 2 or min(axes) < 0:
        return bounds, 1.0
    size_px = (bounds[1] - bounds[0])[axes] * viewer.scene.camera.zoom
    return bounds, max(1.0, float((size_px / np.maximum(viewer.canvas.size, 1)).max()))


def _format_position(viewer: ViewerModel, grid: Grid | None) -> str:
    if grid is None or grid.geometry != "file":
        return "Crosshair"
    x, y, z = from_viewer(viewer.dims.point[-3:], grid)
    return f"x {x:z.0f}  y {y:z.0f}  z {z:z.0f} mm".replace("-", "−")


def move_crosshair_on_click(viewer: ViewerModel, event: Any) -> Iterator[None]:
    """napari mouse callback: move the crosshair to a left click that neither pans nor paints."""
    press_position = np.array(event.pos)
    is_editing = getattr(viewer.layers.selection.active, "mode", "pan_zoom") != "pan_zoom"
    if is_editing or event.button != 1 or event.modifiers:
        return
    yield
    while event.type == "mouse_move":
        yield
    is_click = np.abs(event.pos - press_position).max() < _DRAG_THRESHOLD_PX
    if is_click and viewer.dims.ndisplay == 2 and (grid := get_displayed_grid(viewer)):
        set_crosshair(viewer, np.array(event.position[-3:]), grid)


def install_linked_views(viewer: ViewerModel) -> LinkedViews | None:
    """Add the text overlays and, in a real window, the linked views to `viewer`. Idempotent.

    Returns
    -------
    LinkedViews or None
        None for a viewer model without a window.
    """
    install_overlays(viewer)
    if (window := getattr(viewer, "window", None)) is None:
        return None
    install_group_tables(viewer, window)
    # napari has no public API for a widget beside the canvas. A dock widget would share the
    # column of the plugin's dock, which needs the full height of a 768-pixel screen.
    qt_viewer = window._qt_viewer
    central_widget = qt_viewer.parentWidget()
    if (views := central_widget.findChild(LinkedViews)) is None:
        views = LinkedViews(viewer, qt_viewer.canvas.native, qt_viewer.dims)
        central_widget.layout().setSpacing(1)
        central_widget.layout().addWidget(views)
    return views


def install_current_viewer_views() -> None:
    """Call `install_linked_views` for readers and sample commands, which receive no viewer."""
    if viewer := napari.current_viewer():
        install_linked_views(getattr(viewer, "__wrapped__", viewer))
