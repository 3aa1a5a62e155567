"""The tab widget below the canvas. Its pages are created on first use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QSize, Qt, QTimer, Signal
from qtpy.QtWidgets import QDockWidget, QTabWidget, QWidget

from napari_lpnt.plugin.layers.canvas import fit_visible_layers
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.pet.curve_plots import FitPlots, MeanTacPlot
from napari_lpnt.plugin.widgets.pet.diagnostic_plots import (
    IdealCalibrationPlot,
    LibraryPlot,
    MotionPlot,
    OccupancyPlot,
    PowerPlot,
)
from napari_lpnt.plugin.widgets.table import TableView

_HEIGHT_PX, _ENLARGED_HEIGHT_PX = 235, 480
# Rows that set the widths of the columns. The automatic striatum has 11.
_MEASURED_ROW_COUNT = 16
_PAGE_FACTORIES: dict[str, Callable[[Dock], QWidget]] = {
    "Curves": MeanTacPlot,
    "Fit": FitPlots,
    "Occupancy": OccupancyPlot,
    "Clusters": lambda _: TableView("Click a cluster to go to it."),
    "Regions": lambda _: TableView("Click a region to go to it and plot its fit."),
    "Contrast": lambda _: TableView("The difference between two events in each region."),
    "ΔBP": lambda _: TableView("The fall in binding potential from the rest scan to this one."),
    "Motion": MotionPlot,
    "Library": LibraryPlot,
    "Ideal": IdealCalibrationPlot,
    "Detection": PowerPlot,
}


class PlotTabs(QTabWidget):
    """Plot and table pages, addressed by their tab titles."""

    page_created = Signal(str)

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self._dock = dock
        self._pages: dict[str, Any] = {}
        self._height_px, self._is_resize_pending = _HEIGHT_PX, True
        self.setStyleSheet("QTabBar::tab { padding: 2px 8px; min-width: 0; }")
        # Docking shrinks the canvas asynchronously, after which the zoom must be reset.
        self._zoom_timer = QTimer(self, singleShot=True, interval=50)
        dock.connect_signal(self._zoom_timer.timeout, lambda: fit_visible_layers(dock.viewer))

    def sizeHint(self) -> QSize:
        return QSize(600, self._height_px)

    def set_enlarged(self, is_enlarged: bool) -> None:
        """Take most of the canvas's height, for a table of curves, which has no layers."""
        height_px = _ENLARGED_HEIGHT_PX if is_enlarged else _HEIGHT_PX
        self._is_resize_pending |= height_px != self._height_px
        self._height_px = height_px

    def create_page(self, name: str) -> None:
        """Create the page `name` with a hidden tab, unless it exists."""
        if name not in self._pages:
            page = self._pages[name] = _PAGE_FACTORIES[name](self._dock)
            if isinstance(page, TableView):
                page.horizontalHeader().setResizeContentsPrecision(_MEASURED_ROW_COUNT)
            ordered_names = [title for title in _PAGE_FACTORIES if title in self._pages]
            self.setTabVisible(self.insertTab(ordered_names.index(name), page, name), False)
            self.page_created.emit(name)

    def get_page(self, name: str) -> Any:
        """Return the page `name`, creating it if necessary, and make its tab visible."""
        self.create_page(name)
        self._set_tab_visible(name, True)
        return self._pages[name]

    def _set_tab_visible(self, name: str, is_visible: bool) -> None:
        # Qt repaints the current page even if the visibility is unchanged.
        if is_visible != self.is_tab_visible(name):
            self.setTabVisible(self.indexOf(self._pages[name]), is_visible)

    def is_tab_visible(self, name: str) -> bool:
        return name in self._pages and self.isTabVisible(self.indexOf(self._pages[name]))

    def hide_tabs(self, *names: str) -> None:
        """Hide the tabs `names`, or all tabs if none is given."""
        for name in self._pages.keys() & (names or _PAGE_FACTORIES):
            self._set_tab_visible(name, False)
        self.update_visibility()

    def activate_tab(self, name: str) -> Any:
        """Select and return the page `name`, docking this widget if it is not in the window."""
        page = self.get_page(name)
        self.setCurrentWidget(page)
        window = getattr(self._dock.viewer, "window", None)
        if window is not None and self.parent() is None:
            self._add_to_window(window)
        self.update_visibility()
        return page

    def _add_to_window(self, window: Any) -> None:
        """Dock below the canvas only, so that the side docks keep the full window height."""
        dock_widget = window.add_dock_widget(self, name="lp-ntPET plots", area="bottom")
        main_window, areas = dock_widget.parent(), Qt.DockWidgetArea
        main_window.setCorner(Qt.Corner.BottomLeftCorner, areas.LeftDockWidgetArea)
        main_window.setCorner(Qt.Corner.BottomRightCorner, areas.RightDockWidgetArea)
        self.show()

    def update_visibility(self) -> None:
        """Show this widget only while the dock is in view and a tab is visible."""
        if isinstance(dock_widget := self.parent(), QDockWidget):
            has_tab = any(map(self.is_tab_visible, self._pages))
            dock_widget.setVisible(self._dock.is_in_view and has_tab)
            if self._is_resize_pending and not dock_widget.isHidden():
                self._is_resize_pending = False
                main_window: Any = dock_widget.parent()
                main_window.resizeDocks([dock_widget], [self._height_px], Qt.Orientation.Vertical)
                self._zoom_timer.start()

    def remove_from_window(self) -> None:
        # When the window closes, napari or Qt may already have removed this widget.
        with suppress(LookupError, RuntimeError, AttributeError):
            if self.parent() is not None:
                self._dock.viewer.window.remove_dock_widget(self)
