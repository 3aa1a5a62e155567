"""Step 5: optional layers, and export of the tables, images and report."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from qtpy.QtGui import QAction

from napari_lpnt.errors import InputError
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.spect.session import LAYER_NAMES, SpectSession
from napari_lpnt.plugin.spect.workspace import SpectWorkspace
from napari_lpnt.plugin.widgets.controls import (
    create_button,
    create_menu_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import confirm_action, open_in_browser, prompt_directory
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.work import Progress

_LAYER_TOOLTIPS = {
    LayerRole.REGISTERED_SCAN: "The counts of the scan, in MNI space.",
    LayerRole.SBR: "Each voxel over the reference mean, minus 1, from −1 to at least 4.",
    LayerRole.SLAB: "The mean SBR of the 16 mm of axial slices through the striatum.",
    LayerRole.REGIONS: "The editable regions.",
    LayerRole.VALUES: "Each region's SBR and z-score, in the axial plane of the striatum.",
    LayerRole.Z_OUTLINES: "Outlines of the borderline and abnormal regions. Red is low.",
    LayerRole.Z_MAP: "Each voxel in standard deviations from the controls at this age. Red is low.",
    LayerRole.CONTRIBUTION: "Each voxel's contribution to the score. Red is toward abnormal.",
    LayerRole.SCORE: "The verdict, the classifier's score and its probability.",
}


class SpectExportStep(Step):
    def __init__(self, dock: Dock, workspace: SpectWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._exported_session: SpectSession | None = None
        self._report_path = Path()
        entries = {
            LAYER_NAMES[role]: (tooltip, dock.create_slot(partial(self.show_layer, role)))
            for role, tooltip in _LAYER_TOOLTIPS.items()
        }
        self.layers_button = create_menu_button(
            "Show", "Add a layer. Some require a model trained on images.", entries
        )
        self.export_button = create_button(
            "Export…", "Write the tables, NIfTI images and a one-page report as PDF and HTML."
        )
        self.report_button = create_menu_button(
            "Report",
            "Open the exported report, or choose what the next one contains.",
            {
                "Open the PDF": (
                    "Open the exported report.",
                    lambda: open_in_browser(self._report_path),
                ),
                "Name the patient": (
                    "Print the patient's name, ID and birth date, the study date, the accession\n"
                    "number and the institution on the report. Requires a DICOM scan.",
                    workspace.changed.emit,
                ),
                "Also write as DICOM": (
                    "Write the PDF as a DICOM file in the scan's study, to send to the PACS.\n"
                    "Its header identifies the patient. Requires a DICOM scan.",
                    workspace.changed.emit,
                ),
            },
        )
        self.open_action, self.identifiers_action, self.dicom_action = (
            self.report_button.menu().actions()
        )
        self.identifiers_action.setCheckable(True)
        self.dicom_action.setCheckable(True)
        buttons = create_row(self.layers_button, self.report_button, self.export_button)
        super().__init__("5  Export", buttons)
        dock.connect_signal(self.export_button.clicked, self._export_results)

    def refresh_controls(self, session: SpectSession | None) -> None:
        measured = session and session.evaluation.displayed_scan
        self.set_prerequisite(None if measured else "Requires the ratios.")
        is_exported = session is not None and session is self._exported_session
        self.open_action.setEnabled(is_exported)
        options = {"named": self.identifiers_action, "DICOM": self.dicom_action}
        for action in options.values():
            action.setEnabled(bool(session and session.is_dicom))
        # The options persist between scans, so the button always shows them.
        selected = [text for text, action in options.items() if _is_selected(action)]
        self.report_button.setText(f"Report: {', '.join(selected)}" if selected else "Report")
        set_highlighted(self.export_button, not is_exported)
        assessment = measured.assessment if measured else None
        is_available = {
            LayerRole.Z_OUTLINES: bool(
                assessment
                and any(s.status != "normal" for s in assessment.normative_scores.values())
            ),
            LayerRole.Z_MAP: bool(assessment and assessment.z_map),
            LayerRole.CONTRIBUTION: bool(assessment and assessment.contribution_map),
            LayerRole.SCORE: bool(assessment and assessment.score is not None),
        }
        for role, action in zip(_LAYER_TOOLTIPS, self.layers_button.menu().actions(), strict=True):
            action.setEnabled(is_available.get(role, True))

    def show_layer(self, role: LayerRole) -> None:
        self._workspace.show_layer(role)

    def _export_results(self) -> None:
        from napari_lpnt.io.spect.scan_results import REPORT_SUFFIX, get_export_stem
        from napari_lpnt.workflows.spect.reporting import PDF_REPORT_SUFFIX, ReportOptions

        session, inputs = self._workspace.session, self._workspace.get_inputs()
        assert session and inputs
        output_directory = prompt_directory(self, "Select a directory for the results")
        if output_directory is None:
            return
        stem = get_export_stem(session.scan)
        overwrite = (output_directory / (stem + REPORT_SUFFIX)).exists()
        question = f"{output_directory} already has results named {stem}. Replace them?"
        if overwrite and not confirm_action(self, question):
            return
        options = ReportOptions(
            _is_selected(self.identifiers_action),
            _is_selected(self.dicom_action),
            session.options.series,
        )
        input_paths = [inputs[0].scoring.model_path, session.regions_path]

        def write_results(_: Progress) -> None:
            from napari_lpnt.plugin.spect.evaluation import evaluate_visits
            from napari_lpnt.workflows.spect.measurement import save_measured_scan

            evaluation = evaluate_visits(inputs)
            if (measured := evaluation.displayed_scan) is None:
                raise InputError(evaluation.error_message or "Accept the placement first.")
            report_options = replace(options, follow_up=evaluation.follow_up)
            save_measured_scan(
                measured, output_directory, overwrite, report_options, input_paths=input_paths
            )

        def on_success(_: None) -> None:
            self._exported_session = session
            self._report_path = output_directory / (stem + PDF_REPORT_SUFFIX)
            self._dock.status.show_message(f"Exported {session.name} to {output_directory}.")
            self._workspace.changed.emit()

        self._dock.jobs.start_job(write_results, on_success, "Exporting", key="export")


def _is_selected(action: QAction) -> bool:
    return action.isEnabled() and action.isChecked()
