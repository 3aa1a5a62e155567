"""Step 1: open a scan, choose the view, and complete its orientation and timing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari.layers import Image, Layer
from qtpy.QtCore import Signal

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.core.paths import IMAGE_SUFFIXES
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.pet.settings import LIVE_SETTINGS
from napari_lpnt.plugin.layers.canvas import ensure_grid_in_view, fit_visible_layers
from napari_lpnt.plugin.layers.state import LayerRole, get_layer_grid
from napari_lpnt.plugin.pet.display import build_frames_layer
from napari_lpnt.plugin.pet.input_loader import LoadedData, MissingInputError, load_runs
from napari_lpnt.plugin.pet.path_dispatch import is_results_path, load_path
from napari_lpnt.plugin.pet.sample_sessions import simulate_brain_sample
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import (
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_menu_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import (
    IMAGE_FILTER,
    TABLE_FILTER,
    prompt_directory,
    prompt_open_path,
    prompt_open_paths,
)
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.opening import open_with_prompts
from napari_lpnt.plugin.widgets.pet.timing import TimingPanel
from napari_lpnt.plugin.widgets.view import OrientationComboBox


class PetScanStep(Step):
    """Controls that open data and select the active session."""

    plan_requested = Signal()

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._frame_position = 1.0
        self._reloaded_layer_ids: set[object] = set()
        self.open_button = create_button(
            "Open scan…",
            "Open a dynamic PET: NIfTI, Analyze, DICOM or ECAT.",
            dock.create_slot(
                lambda: self.open_path(prompt_open_path(self, "Open a scan", IMAGE_FILTER))
            ),
        )
        entries = {
            "Folder of DICOM or frames…": (
                "A DICOM series, or a folder with one 3D image for each frame.",
                lambda: self.open_path(prompt_directory(self, "Open DICOM files or frames")),
            ),
            "Runs of one injection…": (
                "A scan that was acquired in parts. They are joined, with their gap, and aligned.",
                dock.create_slot(self._open_runs),
            ),
            "Table of curves…": (
                "Regional time-activity curves: TSV, CSV, xlsx, PMOD .tac or Turku .dft.",
                lambda: self.open_path(prompt_open_path(self, "Open a table", TABLE_FILTER)),
            ),
            "Results folder…": (
                "Restore an export or one scan of a batch, or show a group's maps.",
                dock.create_slot(self._open_results),
            ),
            "Simulated sample": (
                "A simulated raclopride scan with a release in the left putamen.",
                self._open_sample,
            ),
            "Plan a study…": (
                "Compare the power of challenge times, schedules and sample sizes.",
                lambda: self.plan_requested.emit(),
            ),
        }
        self.open_menu = create_menu_button(
            "Open other", "Folders, curves, results or a sample.", entries
        )
        self.session_combo = ValueComboBox({}, "The active scan. Other scans' layers are hidden.")
        self.search_button = create_button(
            "Locate the missing files…",
            "Search a directory, and those inside it, for the inputs of these results.",
            dock.create_slot(self._search_for_inputs),
        )
        self.summary_label = WrappedLabel()
        self.mean_image_button = create_button(
            "Summed", "Show the sum over time, to draw on, or single frames."
        )
        self.mean_image_button.setCheckable(True)
        self.orientation_combo = OrientationComboBox()
        self.timing_panel = TimingPanel(dock, workspace)
        self._summary_row = create_row(self.summary_label, self.mean_image_button, stretches=[3])
        self._orientation_row = create_row("Array axes run", self.orientation_combo)
        super().__init__("1  Scan", create_row(self.open_button, self.open_menu))
        self.add_widgets(self.session_combo, self.search_button, self._summary_row)
        self.add_widgets(self._orientation_row, self.timing_panel)

        dock.connect_signal(
            self.session_combo.activated,
            lambda: workspace.activate_session(self.session_combo.get_value()),
        )
        dock.connect_signal(
            self.mean_image_button.clicked,
            lambda: self._set_mean_image_visible(self.mean_image_button.isChecked()),
        )
        dock.connect_signal(self.orientation_combo.orientation_changed, self._apply_orientation)
        dock.connect_event(dock.viewer.dims.events.point, self._on_point_changed)

    def open_path(
        self,
        path: Path | None,
        replaced_layers: Sequence[Layer] = (),
        search_directories: Sequence[Path] = (),
    ) -> None:
        """Load `path` in a worker, unless it is None, and then remove `replaced_layers`."""
        if path is None:
            return

        def prompt_search(error: BaseException) -> bool:
            if not isinstance(error, MissingInputError) or search_directories:
                return False
            if directory := prompt_directory(self, f"{error} Choose a directory to search"):
                self.open_path(path, replaced_layers, [directory])
            return directory is not None

        read = partial(load_path, path, search_directories=search_directories)
        on_success = partial(self.show_loaded_data, replaced_layers=replaced_layers)
        open_with_prompts(self._dock, read, on_success, self._get_options(), on_error=prompt_search)

    def _get_options(self) -> ScanOptions:
        return ScanOptions(orientation=self.orientation_combo.get_value())

    def _open_results(self) -> None:
        directory = prompt_directory(self, "Open a folder of results")
        if directory and not is_results_path(directory):
            raise InputError(
                f"{directory} has no results. Choose the output directory of an export, or of "
                "lpnt fit, fit-curves, batch or group."
            )
        self.open_path(directory)

    def _open_runs(self) -> None:
        """Prompt for all runs at once or, because they may be in several directories, singly."""
        paths = selection = prompt_open_paths(self, "Open the runs of one injection", IMAGE_FILTER)
        while len(selection) == 1:
            title = f"Open run {len(paths) + 1}, or cancel if there is no other"
            selection = prompt_open_paths(self, title, IMAGE_FILTER)
            paths = paths + selection
        if paths:
            read = partial(load_runs, paths)
            open_with_prompts(self._dock, read, self.show_loaded_data, self._get_options())

    def _search_for_inputs(self) -> None:
        """Reload the active results with a directory to search, and keep their thresholds."""
        session, workspace = self._workspace.active_session, self._workspace
        directory = prompt_directory(self, "Choose a directory to search")
        if not (directory and (record_path := session.incomplete_record_path)):
            return

        def replace_session(loaded: LoadedData) -> Iterator[None]:
            assert loaded.session
            thresholds = {name: getattr(session.settings, name) for name in LIVE_SETTINGS}
            loaded.session.settings = loaded.session.settings.changed(**thresholds)
            layers = workspace.registry.list_layers(session=session)
            yield from self.show_loaded_data(loaded, layers)
            if loaded.session.incomplete_record_path:
                self._dock.status.show_error(f"{directory} does not contain every input unchanged.")

        read = partial(load_path, record_path, search_directories=[directory])
        open_with_prompts(self._dock, read, replace_session, self._get_options(), "Searching")

    def _open_sample(self) -> None:
        self._dock.jobs.start_job(
            lambda _: simulate_brain_sample(), self.show_loaded_data, "Simulating", key="open"
        )

    def reload_external_layers(self) -> None:
        """Reload, once each, 4D layers from other readers, which discard geometry and timing."""
        for layer in self._dock.viewer.layers:
            is_external = isinstance(layer, Image) and layer.ndim > 3 and not get_layer_grid(layer)
            source_path = layer.source.path or ""
            if (
                is_external
                and source_path.lower().endswith(IMAGE_SUFFIXES)
                and layer.unique_id not in self._reloaded_layer_ids
                and not self._dock.jobs.is_running("open")
            ):
                self._reloaded_layer_ids.add(layer.unique_id)
                self.open_path(Path(source_path), [layer])

    def show_loaded_data(
        self, loaded: LoadedData, replaced_layers: Sequence[Layer] = ()
    ) -> Iterator[None]:
        """Replace `replaced_layers` by `loaded`, yielding to the event loop after each layer."""
        viewer = self._dock.viewer
        for layer in replaced_layers:
            if layer in viewer.layers:
                viewer.layers.remove(layer)
        yield from self._workspace.add_loaded_data(loaded)
        fit_visible_layers(viewer)

    def refresh(self, session: PetSession | None) -> None:
        sessions = self._workspace.list_sessions()
        choices: dict[str, PetSession | None] = {} if session else {"Go back to a scan…": None}
        choices |= {f"{number}. {entry.name}": entry for number, entry in enumerate(sessions, 1)}
        self.session_combo.set_options(choices, session)
        self.session_combo.setVisible(len(choices) > 1)
        self.summary_label.setText(_format_summary(session) if session else "")
        heading_suffix = f": {session.name}" if len(sessions) == 1 and session else ""
        self.heading.setText(f"1  Scan{heading_suffix}")
        self.search_button.setVisible(bool(session and session.incomplete_record_path))
        set_highlighted(self.open_button, session is None)
        scan = session.scan if session and session.is_image else None
        self.mean_image_button.setVisible(scan is not None)
        self._orientation_row.setVisible(scan is not None and scan.grid.geometry != "file")
        self.timing_panel.setVisible(session is not None)
        mean_layer = self._workspace.find_layer(LayerRole.MEAN_IMAGE)
        self.mean_image_button.setEnabled(mean_layer is not None)
        self.mean_image_button.setChecked(mean_layer is not None and mean_layer.visible)
        if session:
            self.summary_label.setToolTip("\n".join(note.message for note in session.data.notes))
            self.timing_panel.refresh(session)

    def on_session_changed(self, session: PetSession | None) -> None:
        """Display the scan's orientation option or, if it has none, apply the selected one."""
        self._frame_position = self._get_frame_position()
        if session and session.is_image:
            ensure_grid_in_view(self._dock.viewer, session.scan.grid)
            if session.scan.grid.geometry != "file" and session.options.orientation:
                self.orientation_combo.set_value(session.options.orientation.upper())
            self._apply_orientation()

    def _apply_orientation(self) -> None:
        session, axis_codes = self._workspace.session, self.orientation_combo.get_value()
        if session is None or not session.is_image or session.scan.grid.geometry == "file":
            return
        if axis_codes == (session.options.orientation and session.options.orientation.upper()):
            return
        scan = session.scan
        messages = ["The orientation changed, so fit again."] if session.fit_result else []
        messages += ["Open the rest scan again, in this orientation."] if session.rest else []
        if axis_codes:
            grid = scan.grid.apply_orientation(axis_codes)
        else:
            grid = replace(scan.grid, geometry="unknown")
        notes = tuple(note for note in scan.notes if note.code != "unknown_orientation")
        session.options = session.options.replace_fields(orientation=axis_codes)
        self._workspace.reorient_scan(replace(scan, grid=grid, notes=notes))
        self._dock.status.show_message(" ".join(messages))

    def _set_mean_image_visible(self, visible: bool) -> None:
        """Show either the mean image or the frames, recreating a deleted frames layer."""
        workspace = self._workspace
        if not visible and workspace.find_layer(LayerRole.SCAN) is None:
            workspace.update_bottom_layer(build_frames_layer(workspace.active_session))
        for role, is_visible in ((LayerRole.MEAN_IMAGE, visible), (LayerRole.SCAN, not visible)):
            if (layer := workspace.find_layer(role)) is not None:
                layer.visible = is_visible
        self.mean_image_button.setChecked(visible)

    def _get_frame_position(self) -> float:
        point = self._dock.viewer.dims.point
        return point[-4] if len(point) > 3 else 1.0

    def _on_point_changed(self) -> None:
        """Switch to the frames when the user moves the time slider, unless the movie is visible."""
        previous_position, self._frame_position = self._frame_position, self._get_frame_position()
        dims, movie = self._dock.viewer.dims, self._workspace.find_layer(LayerRole.MOVIE)
        has_moved = previous_position != self._frame_position and dims.last_used == dims.ndim - 4
        if has_moved and self.mean_image_button.isChecked() and not (movie and movie.visible):
            self._set_mean_image_visible(False)


def _format_summary(session: PetSession) -> str:
    data = session.data
    if isinstance(data, TacTable):
        size = f"{len(data.names)} curves"
    else:
        size = "×".join(map(str, data.grid.shape))
    span = f", {data.frames.start[0]:.3g}–{data.frames.end[-1]:.3g} min" if data.frames else ""
    isotope = f", {data.isotope}" if data.isotope else ""
    runs = f" in {len(data.run_starts) + 1} runs" if data.run_starts else ""
    return f"{size}, {session.frame_count} frames{runs}{span}{isotope}"
