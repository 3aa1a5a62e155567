"""The menu that opens or removes the rest scan of the active session."""

from pathlib import Path

from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.plugin.pet.input_loader import open_session_rest
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import create_menu_button
from napari_lpnt.plugin.widgets.dialogs import (
    IMAGE_FILTER,
    TABLE_FILTER,
    prompt_directory,
    prompt_open_path,
    prompt_open_paths,
)
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.opening import open_with_prompts
from napari_lpnt.work import Progress
from napari_lpnt.workflows.pet.inputs import RestInput
from napari_lpnt.workflows.pet.rest_input import REST_REFERENCE_ROLE


class RestControls:
    """The `menu` that sets `PetSession.rest`."""

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        entries = {
            "Open…": (
                "The rest scan, its runs, or its table of curves.",
                dock.create_slot(self._open_files),
            ),
            "Folder of DICOM or frames…": (
                "A DICOM series, or a folder with one 3D image for each frame.",
                dock.create_slot(self._open_directory),
            ),
            "Remove": ("Fit without a rest scan.", dock.create_slot(self._remove_rest)),
        }
        tooltip = "A scan of the same person with no challenge. It informs the test, and adds ΔBP."
        self.menu = create_menu_button("Rest scan", tooltip, entries)

    def refresh(self, session: PetSession) -> None:
        """Hide the entries that do not apply, and reopen a rest scan whose options changed."""
        _, directory_action, remove_action = self.menu.menu().actions()
        directory_action.setVisible(session.is_image)
        remove_action.setVisible(session.rest is not None)
        rest, previous = session.rest, session.rest_task_options
        if not (rest and previous):
            return
        # A rest scan inherits the timing, isotope and decay state that are entered for the task.
        edited_names = [name for name, value in previous if value != getattr(session.options, name)]
        if not edited_names:
            return
        paths = {role: source.path for role, source in rest.sources.items()}
        reference_path = paths.pop(REST_REFERENCE_ROLE, None)
        reset_fields = {name: getattr(ScanOptions(), name) for name in edited_names}
        options = rest.sources["rest"].options.replace_fields(**reset_fields)
        # If the job fails or is cancelled, no fit may use the outdated values.
        session.rest = None
        self._load_rest(list(paths.values()), reference_path, options)

    def _open_files(self) -> None:
        name_filter = IMAGE_FILTER if self._workspace.active_session.is_image else TABLE_FILTER
        if paths := prompt_open_paths(self._dock, "Open the rest scan", name_filter):
            self._prompt_reference(paths)

    def _open_directory(self) -> None:
        if directory := prompt_directory(self._dock, "Open the rest scan's DICOM files or frames"):
            self._prompt_reference([directory])

    def _remove_rest(self) -> None:
        self._workspace.active_session.rest = None
        self._workspace.changed.emit()

    def _prompt_reference(self, paths: list[Path]) -> None:
        """Prompt for a reference curve if the task scan has one, and then load `paths`."""
        session, reference_path = self._workspace.active_session, None
        if session.is_image and session.reference_curve:
            title = "Open the rest scan's reference curve"
            if (reference_path := prompt_open_path(self._dock, title, TABLE_FILTER)) is None:
                return
        self._load_rest(paths, reference_path, ScanOptions())

    def _load_rest(
        self, paths: list[Path], reference_path: Path | None, options: ScanOptions
    ) -> None:
        session = self._workspace.active_session
        data, task_options = session.data, session.options

        def read_rest(options: ScanOptions, progress: Progress) -> RestInput:
            return open_session_rest(paths, data, task_options, options, reference_path, progress)

        def set_rest(rest: RestInput) -> None:
            session.rest, session.rest_task_options = rest, task_options
            self._dock.status.show_message(" ".join(note.message for note in rest.data.notes))
            self._workspace.changed.emit()

        open_with_prompts(self._dock, read_rest, set_rest, options, "Opening the rest scan")
