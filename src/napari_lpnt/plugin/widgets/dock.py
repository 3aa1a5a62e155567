"""Base widgets of every dock: numbered steps above a status line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import QEvent, QSize, Qt, Signal
from qtpy.QtGui import QCloseEvent
from qtpy.QtWidgets import (
    QDockWidget,
    QFrame,
    QLabel,
    QProgressBar,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_lpnt.plugin.jobs import JobRunner, get_error_message
from napari_lpnt.plugin.layers.canvas import fit_visible_layers, preload_overlays
from napari_lpnt.plugin.layers.registry import LayerRegistry
from napari_lpnt.plugin.layers.state import DockName
from napari_lpnt.plugin.preload import (
    disable_gc_for_modules,
    install_unit_registry,
    preload_modules,
)
from napari_lpnt.plugin.widgets.controls import (
    WrappedLabel,
    create_button,
    create_column,
    create_row,
)
from napari_lpnt.plugin.widgets.views.linked import install_linked_views

type _Connections = list[tuple[Any, Callable[..., object]]]
_MIN_WIDTH_PX = 370


class Step(QWidget):
    """A titled group of controls, replaced by a prerequisite message while it cannot run."""

    def __init__(self, title: str, *widgets: QWidget) -> None:
        super().__init__()
        self.heading = heading = QLabel(title)
        heading.setTextFormat(Qt.TextFormat.PlainText)
        heading.setMinimumWidth(1)
        heading.setStyleSheet("font-weight: bold; border-bottom: 1px solid rgba(128,128,128,110);")
        self.prerequisite_label = WrappedLabel()
        self.prerequisite_label.setStyleSheet("font-style: italic;")
        self.body = create_column(*widgets)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for widget in (heading, self.prerequisite_label, self.body):
            layout.addWidget(widget)

    def add_widgets(self, *widgets: QWidget) -> None:
        """Append `widgets` to the body."""
        layout = self.body.layout()
        assert layout is not None
        for widget in widgets:
            layout.addWidget(widget)

    def set_prerequisite(self, message: str | None) -> None:
        """Show `message` instead of the controls, or restore the controls if it is None."""
        self.prerequisite_label.setText(message or "")
        self.body.setEnabled(not message)
        self.body.setVisible(not message)


class StatusLine(QWidget):
    """The latest message, and a progress bar with a Cancel button while `jobs` is busy."""

    def __init__(self, jobs: JobRunner) -> None:
        super().__init__()
        self._jobs = jobs
        self.is_error = False
        self._message_label, self._stage_label = WrappedLabel(), WrappedLabel()
        self._progress_bar = QProgressBar()
        self._progress_bar.setTextVisible(False)
        self.cancel_button = create_button(
            "Cancel", "Stop the job. Masks and previous results are kept.", self._cancel_jobs
        )
        self._progress_panel = create_column(
            self._stage_label, create_row(self._progress_bar, self.cancel_button, stretches=[4])
        )
        self._progress_panel.hide()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 0, 6, 2)
        layout.addWidget(self._message_label)
        layout.addWidget(self._progress_panel)
        jobs.busy_changed.connect(self._on_busy_changed)
        jobs.progress_changed.connect(self._show_progress)
        jobs.failed.connect(self.show_error)

    def get_message(self) -> str:
        return self._message_label.text()

    def show_message(self, message: str) -> None:
        self._set_message(message, is_error=False)

    def show_error(self, message: str) -> None:
        self._set_message(message, is_error=True)

    def _set_message(self, message: str, is_error: bool) -> None:
        self.is_error = is_error
        # A translucent background is legible in both themes.
        rgb = "220, 70, 60" if is_error else "70, 140, 220"
        self._message_label.setStyleSheet(f"background: rgba({rgb}, 70); padding: 4px;")
        self._message_label.setText(message)

    def _cancel_jobs(self) -> None:
        self._jobs.cancel_jobs()
        self.show_message("Cancelled.")

    def _on_busy_changed(self, is_busy: bool) -> None:
        self._progress_panel.setVisible(is_busy)
        if is_busy:
            self.show_message("")

    def _show_progress(self, fraction: float, stage: str) -> None:
        self._stage_label.setText(f"{stage}…")
        self._progress_bar.setRange(0, 100 if fraction else 0)
        self._progress_bar.setValue(round(100 * fraction))


class Dock(QWidget):
    """A dock with a job runner, a status line, and event connections that end when it closes.

    Parameters
    ----------
    napari_viewer : ViewerModel
        Viewer, or napari's proxy of it.
    name : {"pet", "spect", "cohort"}
        Owner recorded in the dock's layers.
    *module_names : str
        Modules, relative to `napari_lpnt`, to import in the background.

    Attributes
    ----------
    is_in_view : bool
        False while the dock is hidden or behind another tab. `view_changed` reports changes.
    """

    view_changed = Signal()

    def __init__(self, napari_viewer: ViewerModel, name: DockName, *module_names: str) -> None:
        super().__init__()
        # napari's proxy wraps objects from every module named napari*, including this package.
        self.viewer: ViewerModel = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.registry: LayerRegistry[Any] = LayerRegistry(self.viewer, name)
        self.is_in_view = True
        self.jobs = JobRunner(self)
        self.status = StatusLine(self.jobs)
        connections: _Connections = []
        self._connections = connections
        self.destroyed.connect(lambda: _disconnect_events(connections))

        page = QWidget()
        self._step_layout = QVBoxLayout(page)
        self._step_layout.setContentsMargins(6, 2, 6, 2)
        self._step_layout.setSpacing(4)
        self._step_layout.addStretch()
        self.scroll_area = QScrollArea()
        self.scroll_area.setWidget(page)
        self.scroll_area.setWidgetResizable(True)
        self.scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        self.scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(self.scroll_area, 1)
        layout.addWidget(self.status)
        self.setMinimumWidth(_MIN_WIDTH_PX)
        install_linked_views(self.viewer)
        self.connect_signal(self.jobs.result_delivered, self._activate_layers)
        self.connect_signal(self.view_changed, self._activate_layers)
        self.jobs.start_job(
            lambda _: preload_modules(module_names), self._on_preloaded, key="load", quiet=True
        )

    def _activate_layers(self) -> None:
        if self.registry.activate_dock_layers(self.is_in_view):
            fit_visible_layers(self.viewer)

    def _on_preloaded(self, _: None) -> Iterator[None]:
        install_unit_registry()
        if self.jobs.is_empty and not self.viewer.layers:
            disable_gc_for_modules()
            if hasattr(self.viewer, "window"):
                yield from preload_overlays(self.viewer)

    @property
    def is_idle(self) -> bool:
        """Whether no job or display update is pending."""
        return self.jobs.is_idle

    def sizeHint(self) -> QSize:
        return QSize(_MIN_WIDTH_PX + 10, 700)

    def add_steps(self, *steps: QWidget) -> None:
        """Append `steps` to the scroll area."""
        for step in steps:
            self._step_layout.insertWidget(self._step_layout.count() - 1, step)

    def create_slot(self, callback: Callable[[], object]) -> Callable[..., None]:
        """Wrap `callback` in a slot that ignores its arguments and reports errors."""

        def run_callback(*_: object) -> None:
            with self.report_errors():
                callback()

        return run_callback

    def connect_signal(self, signal: Any, callback: Callable[[], object]) -> None:
        """Connect a Qt `signal` of one of the dock's widgets to `create_slot(callback)`."""
        signal.connect(self.create_slot(callback))

    def connect_event(self, event: Any, callback: Callable[[], object]) -> None:
        """Connect a napari `event` to `create_slot(callback)` until the dock closes."""
        self.connect_event_handler(event, self.create_slot(callback))

    def connect_event_handler(self, event: Any, handler: Callable[..., object]) -> None:
        """Connect a napari `event` to `handler`, which receives it, until the dock closes."""
        event.connect(handler)
        self._connections.append((event, handler))

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Catch an exception in the block and show it in the status line."""
        try:
            yield
        except Exception as error:
            self.status.show_error(get_error_message(error))

    def disconnect_viewer(self) -> None:
        """Cancel all jobs and disconnect all napari events. Layers remain. Idempotent."""
        self.jobs.cancel_jobs()
        _disconnect_events(self._connections)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.disconnect_viewer()
        super().closeEvent(event)

    def changeEvent(self, event: QEvent) -> None:
        # napari closes a dock by setting the parent of its widget to None.
        if event.type() == QEvent.Type.ParentChange:
            if isinstance(parent := self.parent(), QDockWidget):
                parent.visibilityChanged.connect(self._set_in_view)
            elif parent is None:
                self.disconnect_viewer()
        super().changeEvent(event)

    def _set_in_view(self, is_in_view: bool) -> None:
        self.is_in_view = is_in_view
        self.view_changed.emit()


def _disconnect_events(connections: _Connections) -> None:
    while connections:
        event, slot = connections.pop()
        event.disconnect(slot)
