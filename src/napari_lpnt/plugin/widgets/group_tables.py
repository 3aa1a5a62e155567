"""The tables of group results, docked below the canvas while their layers are open."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QTabWidget

from napari_lpnt.plugin.layers.canvas import fit_visible_layers, move_to_point
from napari_lpnt.plugin.layers.state import (
    LayerRole,
    get_layer_state,
    get_layer_tables,
    require_layer_state,
)
from napari_lpnt.plugin.layers.visibility import set_visible
from napari_lpnt.plugin.widgets.table import TableView
from napari_lpnt.report.labels import argsort_right_first

GROUP_TABLES_TITLE = "Group results"
_HEIGHT_PX = 190
_UPDATE_DELAY_MS = 50
# For each table, the heading and tooltip of each displayed column.
_COLUMNS = {
    "clusters": {
        "comparison": ("Comparison", "The contrast or the correlated variable."),
        "region": ("Region", "The atlas region that has most of the cluster."),
        "voxels": ("Voxels", "Size of the cluster."),
        "p_corrected": ("Corrected p", "Permutation p-value, corrected over the map."),
        "higher": ("Higher", "The condition or group with the greater value."),
        "t": ("Peak t", "t statistic at the peak."),
        "r": ("Peak r", "Partial correlation at the peak."),
        **{f"peak_{axis}": (axis, "World coordinate of the peak, in mm.") for axis in "xyz"},
    },
    "regions": {
        "comparison": ("Comparison", "The contrast or the correlated variable."),
        "region": ("Region", "Averaged in each subject's own scan."),
        "n": ("n", "Number of subjects."),
        "p_corrected": ("Corrected p", "Permutation p-value, corrected over the regions."),
        "effect": ("Effect", "The difference or the slope, with its 95% interval."),
        "effect_size": ("Effect size", "Cohen's d or dz, or the partial r, with its 95% interval."),
        "effect_size_type": ("Type", "The type of the effect size."),
    },
}
_installed: WeakSet[ViewerModel] = WeakSet()


class GroupTables(QTabWidget):
    """The clusters and regions of the open group results. A click displays the row's map."""

    def __init__(self, viewer: ViewerModel, window: Any) -> None:
        super().__init__()
        self._viewer, self._window = viewer, window
        self._layers: list[Layer] = []
        self._rows: dict[str, list[tuple[Layer, Mapping[str, Any]]]] = {}
        self.setStyleSheet("QTabBar::tab { padding: 2px 8px; min-width: 0; }")
        self.tables = {
            "clusters": TableView("Click a cluster to go to its peak."),
            "regions": TableView("Click a row to show the map of its comparison."),
        }
        for name, table in self.tables.items():
            table.horizontalHeader().setResizeContentsPrecision(100)
            self.addTab(table, name.title())
            table.row_selected.connect(partial(self._show_row, name))
        # Results arrive as many layers, whose events are coalesced into one update.
        self._update_timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MS)
        self._update_timer.timeout.connect(self._update_tables)
        self._zoom_timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MS)
        self._zoom_timer.timeout.connect(self._fit_view)

        self._dock_widget = window.add_dock_widget(self, name=GROUP_TABLES_TITLE, area="bottom")
        main_window, areas = self._dock_widget.parent(), Qt.DockWidgetArea
        main_window.setCorner(Qt.Corner.BottomLeftCorner, areas.LeftDockWidgetArea)
        main_window.setCorner(Qt.Corner.BottomRightCorner, areas.RightDockWidgetArea)
        main_window.resizeDocks([self._dock_widget], [_HEIGHT_PX], Qt.Orientation.Vertical)

    def schedule_update(self) -> None:
        self._update_timer.start()

    def _update_tables(self) -> None:
        # A duplicated layer shares the tables of its original.
        layers_by_tables: dict[int, Layer] = {}
        for layer in filter(get_layer_tables, self._viewer.layers):
            layers_by_tables.setdefault(id(get_layer_tables(layer)), layer)
        layers = list(layers_by_tables.values())[::-1]
        new_layers = [layer for layer in layers if layer not in self._layers]
        self._layers = layers
        if not layers:
            self._window.remove_dock_widget(self)
            self._rows = {}
            return
        for name, columns in _COLUMNS.items():
            rows = self._rows[name] = [
                (layer, row) for layer in layers for row in _list_rows(layer, name)
            ]
            keys = [
                key for key in columns if any(_format_cell(row, key) is not None for _, row in rows)
            ]
            cells = [[_format_cell(row, key) for key in keys] for _, row in rows]
            self.tables[name].set_rows(dict(columns[key] for key in keys or columns), cells)
        if new_layers:
            has_regions_only = self._rows["regions"] and not self._rows["clusters"]
            self.setCurrentWidget(self.tables["regions" if has_regions_only else "clusters"])
            self._dock_widget.show()
            self._zoom_timer.start()

    def _fit_view(self) -> None:
        """Zoom to the canvas, which docking has resized, and go to the first visible cluster."""
        fit_visible_layers(self._viewer)
        for index, (layer, _) in enumerate(self._rows.get("clusters", ())):
            if layer.visible:
                self._show_row("clusters", index)
                return

    def _show_row(self, name: str, row_index: int) -> None:
        layer, row = self._rows[name][row_index]
        for other in self._viewer.layers:
            state = get_layer_state(other)
            # Of the group's images, only the template has no colour bar.
            if state and state.role == LayerRole.GROUP_MAP and state.color_bar:
                set_visible(other, other is layer)
        if name == "clusters":
            peak = np.array([row.get(f"peak_{axis}", np.nan) for axis in "xyz"])
            if np.isfinite(peak).all():
                move_to_point(self._viewer, peak, require_layer_state(layer).grid)


def install_group_tables(viewer: ViewerModel, window: Any) -> None:
    """Dock `GroupTables` in `window` whenever a layer of `viewer` has tables. Idempotent."""
    if viewer in _installed:
        return

    def on_layers_changed(event: Any) -> None:
        if not get_layer_tables(event.value):
            return
        widget = window.dock_widgets.get(GROUP_TABLES_TITLE)
        if widget is None and event.type == "inserted":
            widget = GroupTables(viewer, window)
        if widget is not None:
            widget.schedule_update()

    _installed.add(viewer)
    viewer.layers.events.inserted.connect(on_layers_changed)
    viewer.layers.events.removed.connect(on_layers_changed)


def _list_rows(layer: Layer, table_name: str) -> list[Mapping[str, Any]]:
    rows = list(get_layer_tables(layer).get(table_name, ()))
    if table_name != "regions":
        return rows
    return [rows[index] for index in argsort_right_first([row.get("region", "") for row in rows])]


def _format_cell(row: Mapping[str, Any], key: str) -> object:
    """Return an estimate with its interval, a whole number as int, or None for a missing value."""
    value = row.get(key)
    if not isinstance(value, float):
        return value or None
    if np.isnan(value):
        return None
    low, high = (row.get(f"{key}_{limit}", np.nan) for limit in ("low", "high"))
    if np.isfinite(low):
        return f"{value:.3g} ({low:.3g} to {high:.3g})"
    return int(value) if value.is_integer() else value
