"""Step 1: open a reconstructed scan, and set its orientation if the file has none."""

from collections.abc import Hashable
from functools import partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from napari.layers import Image
from qtpy.QtCore import QSignalBlocker

from napari_lpnt.errors import InputError
from napari_lpnt.io.core.paths import IMAGE_SUFFIXES
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.plugin.layers.conversion import build_scan_layer
from napari_lpnt.plugin.layers.state import (
    LayerData,
    add_layer,
    get_layer_session,
    get_layer_state,
)
from napari_lpnt.plugin.preload import import_napari_dependencies
from napari_lpnt.plugin.spect.session import SpectSession
from napari_lpnt.plugin.spect.workspace import SpectWorkspace
from napari_lpnt.plugin.widgets.controls import (
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_menu_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import IMAGE_FILTER, prompt_directory, prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.opening import open_with_prompts
from napari_lpnt.plugin.widgets.spect.regions_step import confirm_discard_painting
from napari_lpnt.plugin.widgets.view import OrientationComboBox
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.io.spect.stored_measurement import StoredMeasurement
    from napari_lpnt.spect.regions import SbrRegions
    from napari_lpnt.spect.registered_scan import RegisteredScan

type _RestoredScan = tuple[StoredMeasurement, LayerData, RegisteredScan, SbrRegions]
_RESULTS_FILTER = "DaT results (*_sbr.json)"


class SpectScanStep(Step):
    def __init__(self, dock: Dock, workspace: SpectWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._inspected_layer_ids: set[Hashable] = set()
        self.open_button = create_button(
            "Open scan…",
            "Open a reconstructed DaT scan: DICOM, NIfTI or Analyze.",
            dock.create_slot(
                lambda: self.open_path(prompt_open_path(self, "Open a scan", IMAGE_FILTER))
            ),
        )
        entries = {
            "DICOM folder…": (
                "A directory with one reconstruction, or several to select from.",
                dock.create_slot(
                    lambda: self.open_path(prompt_directory(self, "Open a DICOM directory"))
                ),
            ),
            "Results…": (
                "Reopen an export from its *_sbr.json, with the regions as they were placed.",
                dock.create_slot(
                    lambda: self.open_results(
                        prompt_open_path(self, "Open results", _RESULTS_FILTER)
                    )
                ),
            ),
            "Simulated sample": ("A simulated patient, worse on the left.", self.open_sample),
        }
        other_button = create_menu_button(
            "Open other", "A directory, results or a sample.", entries
        )
        self.session_combo = ValueComboBox({}, "The active scan. Each keeps its regions and age.")
        self.summary_label = WrappedLabel()
        self.orientation_combo = OrientationComboBox()
        self._orientation_row = create_row("Array axes run", self.orientation_combo)
        super().__init__("1  Scan", create_row(self.open_button, other_button), self.session_combo)
        self.add_widgets(self.summary_label, self._orientation_row)

        dock.connect_signal(
            self.session_combo.activated,
            lambda: workspace.activate_session(self.session_combo.get_value()),
        )
        dock.connect_signal(self.orientation_combo.orientation_changed, self._apply_orientation)

    def open_path(
        self, path: Path | None, series: str | None = None, replaced_layer: Image | None = None
    ) -> None:
        """Read `series` of `path` in the background, and add it instead of `replaced_layer`."""
        if path is None:
            return
        if path.name.endswith("_sbr.json"):
            self.open_results(path)
            return

        def read_scan(options: ScanOptions, progress: Progress) -> tuple[LayerData, ScanOptions]:
            from napari_lpnt.io.images.loader import inspect_scan, open_scan

            if not path.is_dir() and (frame_count := inspect_scan(path, options).frame_count) > 1:
                raise InputError(
                    f"{path.name} has {frame_count} frames. Open one reconstructed volume."
                )
            return build_scan_layer(open_scan(path, options, progress=progress)), options

        def on_success(result: tuple[LayerData, ScanOptions]) -> None:
            viewer, (layer_data, options) = self._dock.viewer, result
            if replaced_layer is not None and replaced_layer in viewer.layers:
                viewer.layers.remove(replaced_layer)
            if session := get_layer_session(add_layer(viewer, layer_data)):
                session.options = options
                self.refresh_controls(session)

        orientation = self.orientation_combo.get_value()
        options = ScanOptions(orientation=orientation, series=series, ignore_timing=True)
        open_with_prompts(self._dock, read_scan, on_success, options)

    def open_results(self, path: Path | None) -> None:
        """Restore the export whose record is `path`. If its scan has moved, use the active one."""
        if path is None:
            return
        active = self._workspace.session

        def restore_scan(progress: Progress) -> _RestoredScan:
            from napari_lpnt.io.images.loader import open_scan
            from napari_lpnt.io.spect.stored_measurement import StoredMeasurement

            saved = StoredMeasurement.read_file(path)
            if scan_path := saved.find_scan():
                options = ScanOptions(orientation=saved.record["orientation"], ignore_timing=True)
                scan = open_scan(scan_path, options, progress=progress)
            elif active:
                scan = active.scan
            else:
                raise InputError(
                    f"The scan of {path.name} was not found. Open it first, and then the results."
                )
            import_napari_dependencies()
            return saved, build_scan_layer(scan), *saved.restore_regions(scan)

        def on_success(result: _RestoredScan) -> None:
            saved, layer_data, registered, regions = result
            options = ScanOptions(orientation=saved.record.get("orientation"), ignore_timing=True)
            if active and registered.scan is active.scan:
                options = active.options
                if not active.has_edited_regions and active in self._workspace.sessions:
                    self._workspace.remove_session(active)
            session = get_layer_session(add_layer(self._dock.viewer, layer_data))
            session.options, session.age = options, saved.record.get("age")
            session.sex = saved.record.get("sex") or session.sex
            self._workspace.reset_alignment(registered, regions)
            session.initial_registered = registered.remove_manual_transform()

        self._dock.jobs.start_job(restore_scan, on_success, "Opening", key="open")

    def open_sample(self) -> None:
        """Simulate a patient's scan in the background and add it."""

        def simulate_layer(_: Progress) -> LayerData:
            from napari_lpnt.workflows.spect.sample_data import simulate_sample_scan

            return build_scan_layer(simulate_sample_scan(), "simulated DaT scan")

        on_success = partial(add_layer, self._dock.viewer)
        self._dock.jobs.start_job(simulate_layer, on_success, "Simulating", key="open")

    def detect_new_scans(self) -> None:
        """Create sessions for new 3D images. Reread those whose reader dropped the geometry."""
        for layer in list(self._dock.viewer.layers):
            is_new = layer.unique_id not in self._inspected_layer_ids
            if is_new and isinstance(layer, Image) and layer.ndim == 3:
                self._inspected_layer_ids.add(layer.unique_id)
                if get_layer_state(layer):
                    self._workspace.add_session(layer)
                elif (source := layer.source.path or "").lower().endswith(IMAGE_SUFFIXES):
                    self.open_path(Path(source), replaced_layer=layer)

    def refresh_controls(self, session: SpectSession | None) -> None:
        sessions = self._workspace.sessions
        options = {f"{number}. {entry.name}": entry for number, entry in enumerate(sessions, 1)}
        self.session_combo.set_options(options, session)
        self.session_combo.setVisible(len(sessions) > 1)
        set_highlighted(self.open_button, session is None)
        needs_orientation = session is not None and session.scan.grid.geometry != "file"
        self._orientation_row.setVisible(needs_orientation)
        self.summary_label.setText(
            _describe_scan(session) if session and len(sessions) == 1 else ""
        )
        protocol = session.scan.protocol if session else None
        self.summary_label.setToolTip(f"<qt>Protocol: {escape(protocol or 'not recorded')}</qt>")
        if session and needs_orientation and not self._dock.jobs.is_running("open"):
            with QSignalBlocker(self.orientation_combo):
                self.orientation_combo.set_value(session.options.orientation)

    def _apply_orientation(self) -> None:
        """Reread the scan with the selected orientation, and remove its results immediately."""
        session = self._workspace.session
        if session is None or session.scan.grid.geometry == "file":
            return
        if confirm_discard_painting(self, self._workspace):
            self.open_path(session.scan.source, session.options.series)
            self._workspace.remove_session(session)
        else:
            self.refresh_controls(session)


def _describe_scan(session: SpectSession) -> str:
    shape = "×".join(map(str, session.scan.grid.shape))
    return f"{session.name}: {shape}"
