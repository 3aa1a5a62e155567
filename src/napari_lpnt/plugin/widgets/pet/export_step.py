"""Step 5: export the results or the settings."""

from pathlib import Path

from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX, write_settings
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.view_state import capture_view_state
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import create_button, create_row, set_highlighted
from napari_lpnt.plugin.widgets.dialogs import (
    confirm_action,
    open_in_browser,
    prompt_directory,
    prompt_save_path,
)
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.work import Progress


class PetExportStep(Step):
    """Controls that write the results and open the exported report."""

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self.export_button = create_button(
            "Export…",
            "Write the maps, masks, tables, settings and a report into a folder.\n"
            "Opening that folder restores the analysis.",
        )
        self.settings_button = create_button(
            "Save settings…", "Write the settings for lpnt batch or lpnt fit."
        )
        self.report_button = create_button("Report", "Show the exported report in the web browser.")
        buttons = create_row(self.export_button, self.settings_button, self.report_button)
        super().__init__("5  Export", buttons)
        dock.connect_signal(self.export_button.clicked, self._export_results)
        dock.connect_signal(self.settings_button.clicked, self._save_settings)
        dock.connect_signal(self.report_button.clicked, self._open_report)

    def refresh(self, session: PetSession | None) -> None:
        self.set_prerequisite(None if session and session.thresholded_fit else "Fit first.")
        self.export_button.setEnabled(not self._dock.jobs.is_running("export"))
        is_exported = bool(session and session.exported_result is session.get_result_key())
        is_stale = bool(session and session.list_changed_inputs())
        self.report_button.setVisible(bool(is_exported and session and session.report_path))
        set_highlighted(self.export_button, not (is_exported or is_stale))

    def _export_results(self) -> None:
        from napari_lpnt.plugin.pet.exporting import export_fit, get_output_stem
        from napari_lpnt.workflows.pet.pipeline import threshold_fit
        from napari_lpnt.workflows.pet.scan import REPORT_SUFFIX

        session = self._workspace.active_session
        fit, thresholded, settings = session.fit_result, session.thresholded_fit, session.settings
        assert fit and thresholded
        self._workspace.sync_masks()
        if changed_inputs := " and ".join(session.list_changed_inputs()):
            prompt = f"The {changed_inputs} changed after this fit. Export the fit as it was made?"
            if not confirm_action(self, prompt):
                return
        if (output_directory := prompt_directory(self, "Choose a folder for the results")) is None:
            return
        stem, result_key = get_output_stem(fit), session.get_result_key()
        overwrite = (output_directory / (stem + RECORD_SUFFIX)).exists()
        prompt = f"{output_directory} already has results of {stem}. Replace them?"
        if overwrite and not confirm_action(self, prompt):
            return

        view = capture_view_state(self._workspace.find_layer, session)
        paths = self._list_input_paths()

        def write_outputs(progress: Progress) -> None:
            is_current = thresholded.has_same_thresholds(settings)
            current = thresholded if is_current else threshold_fit(fit, settings)
            has_scan = not session.missing_scan_message
            export_fit(fit, current, output_directory, overwrite, has_scan, view, paths, progress)

        def on_success(_: None) -> None:
            report_path = output_directory / (stem + REPORT_SUFFIX)
            session.report_path = report_path if session.is_image else None
            session.exported_result = result_key
            self._dock.status.show_message(f"Exported to {output_directory}.")
            self._workspace.changed.emit()

        self._dock.jobs.start_job(write_outputs, on_success, "Exporting", key="export")

    def _save_settings(self) -> None:
        path = prompt_save_path(self, "Save the settings", "settings.json", "Settings (*.json)")
        if path:
            settings = self._workspace.active_session.settings
            write_settings(path, settings, overwrite=True, input_paths=self._list_input_paths())
            message = f"Saved {path.name}. Pass it to lpnt batch with --settings."
            self._dock.status.show_message(message)

    def _open_report(self) -> None:
        if report_path := self._workspace.active_session.report_path:
            open_in_browser(report_path)

    def _list_input_paths(self) -> list[Path]:
        return [
            path for each in self._workspace.list_sessions() for path in each.list_input_paths()
        ]
