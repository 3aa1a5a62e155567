"""Step 4: assessment of the scan with a normal database or a classifier."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pyqtgraph import TextItem
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem

from napari_lpnt.plugin.spect.session import ScanEvaluation, SpectSession
from napari_lpnt.plugin.spect.workspace import SpectWorkspace
from napari_lpnt.plugin.widgets.controls import (
    CollapsibleSection,
    UnitSpinBox,
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_checkbox,
    create_row,
)
from napari_lpnt.plugin.widgets.dialogs import confirm_action, prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.plot import BLUE, GREY, ORANGE, ThemedPlot
from napari_lpnt.plugin.widgets.spect.quality_label import set_severity_style
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.spect.assessment import Assessment
    from napari_lpnt.spect.model import DatModel

CALIBRATION_FILTER = "Calibrations (*.json);;All files (*)"
_MODEL_FILTER = "Models (*.lpnt-model);;All files (*)"


class ScoreStep(Step):
    """Emits `reference_required` with the reference region of a newly opened model."""

    reference_required = Signal(str)

    def __init__(self, dock: Dock, workspace: SpectWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._plotted_region = "putamen"
        self.open_button = create_button(
            "Open model…",
            "A normal database or classifier, from the DaT cohort dock or lpnt train.",
        )
        self.age_spin = UnitSpinBox(
            0, 120, "The patient's age at the scan, in years.", unit="y", none_text="not given"
        )
        self.protocol_combo = ValueComboBox(
            {}, "The scan's camera and protocol, if the file does not name them as the model does."
        )
        self.sex_combo = ValueComboBox(
            {"Sex?": None, "Female": "F", "Male": "M"}, "This model's limits depend on sex."
        )
        self.follow_up_checkbox = create_checkbox(
            "Follow-up with this person's other scans",
            "Plot the registered scans that have this patient ID against age,\n"
            "on one colour scale, and give the change in percent a year.",
        )
        self.headline_label, self.notes_label = WrappedLabel(), WrappedLabel()
        self.classification_label, self.follow_up_label = WrappedLabel(), WrappedLabel()
        self.age_plot = ThemedPlot(
            dock,
            "",
            "SBR",
            "The controls against age in years, their mean ± 2 SD, and this scan.",
        )
        self.age_plot.setFixedHeight(96)
        # The dock has no room for an axis title, so the ticks carry the unit.
        self.age_plot.getAxis("bottom").tickStrings = lambda ages, *_: [f"{x:g} y" for x in ages]
        self.rule_list = QListWidget()
        self.rule_list.setToolTip("Select the rules to apply.")
        self.rule_list.setFixedHeight(130)
        self.calibration_edit = QLineEdit()
        self.calibration_edit.setPlaceholderText("slope,intercept")
        self.calibration_edit.setToolTip(
            "For a model of other regions, software or protocol:\n"
            "its SBR = slope × this SBR + intercept, as in 1.1,-0.2.\n"
            "Or the path of the camera's calibration.json."
        )
        self.calibration_button = create_button(
            "File…", "Select the calibration.json of this camera, made from phantom scans."
        )
        self.model_label = WrappedLabel()
        self._protocol_row = create_row("Protocol", self.protocol_combo)
        self.rules_section = CollapsibleSection(
            "Rules and calibration",
            "Each method's result, more rules, a calibration, and the model's training data.",
            self.classification_label,
            self.rule_list,
            create_row(
                "Calibration", self.calibration_edit, self.calibration_button, stretches=[3]
            ),
            self.model_label,
        )
        model_row = create_row(self.open_button, "Age", self.age_spin, self.sex_combo)
        super().__init__("4  Score", model_row, self._protocol_row, self.headline_label)
        self.add_widgets(self.notes_label, self.follow_up_checkbox, self.follow_up_label)
        self.add_widgets(self.age_plot, self.rules_section)

        dock.connect_signal(self.open_button.clicked, self._open_model)
        dock.connect_signal(self.age_spin.valueChanged, self._apply_subject_data)
        dock.connect_signal(self.protocol_combo.activated, self._apply_subject_data)
        dock.connect_signal(self.sex_combo.activated, self._apply_subject_data)
        dock.connect_signal(self.calibration_button.clicked, self._open_calibration)
        dock.connect_signal(self.follow_up_checkbox.clicked, self._toggle_follow_up)
        dock.connect_signal(self.rule_list.itemChanged, self._apply_checked_rules)
        dock.connect_signal(
            self.calibration_edit.editingFinished,
            lambda: workspace.update_scoring(calibration=self.calibration_edit.text().strip()),
        )

    def set_model(self, model: DatModel, path: Path | None = None) -> None:
        """Score with `model`, read from `path`, and reset the rules and the calibration."""
        self._workspace.update_scoring(model=model, model_path=path, rules=(), calibration="")
        self.populate_rules(model)
        self.reference_required.emit(model.domain.reference)

    def populate_rules(self, model: DatModel) -> None:
        """List the rules and the description of `model`."""
        from napari_lpnt.spect.methods import METHODS

        self.rule_list.clear()
        for name in model.rule_names:
            item = QListWidgetItem(f"{name}: {METHODS[name].description}")
            item.setToolTip(item.text())
            item.setData(Qt.ItemDataRole.UserRole, name)
            is_checked = name in self._workspace.scoring.rules
            item.setCheckState(Qt.CheckState.Checked if is_checked else Qt.CheckState.Unchecked)
            self.rule_list.addItem(item)
        self.rule_list.setVisible(bool(model.rule_names))
        self.model_label.setText(" ".join(model.description))

    def plot_region(self, region: str) -> None:
        """Plot the ratios of `region` against age."""
        self._plotted_region = region
        self.refresh_controls(self._workspace.session)

    def refresh_controls(self, session: SpectSession | None) -> None:
        measured, scoring = session and session.evaluation.displayed_scan, self._workspace.scoring
        self.set_prerequisite(None if measured else "Requires the ratios.")
        if not (session and measured):
            self.headline_label.setText("")
            return
        error_message, assessment = session.evaluation.error_message, measured.assessment
        protocols = list(filter(None, scoring.model.domain.protocols)) if scoring.model else []
        default_label = "As in the header" if session.scan.protocol else "Not stated"
        self.protocol_combo.set_options(
            {default_label: None} | {name: name for name in protocols}, session.protocol
        )
        is_protocol_uncertain = not session.scan.protocol or session.protocol or error_message
        self._protocol_row.setVisible(bool(protocols and is_protocol_uncertain))
        self.age_spin.set_number_silently(session.age)
        self.calibration_edit.setText(scoring.calibration)
        self.rules_section.setVisible(scoring.model is not None)
        self.sex_combo.set_value(session.sex)
        self.sex_combo.setVisible(bool(scoring.model and scoring.model.has_sex_term))
        self._show_assessment(assessment, error_message)
        self._show_follow_up(session.evaluation)
        self._draw_age_plot(session.evaluation)

    def _show_assessment(self, assessment: Assessment | None, error_message: str | None) -> None:
        from napari_lpnt.report.spect_table import get_severity

        headline, *method_lines = assessment.summary_lines if assessment else [""]
        self.headline_label.setText(headline)
        self.classification_label.setText("\n".join(method_lines))
        if assessment:
            set_severity_style(self.headline_label, get_severity(assessment.verdict), is_bold=True)
        notes = assessment.notes if assessment else ["Open a model to compare with controls."]
        self.notes_label.setText(error_message or "\n".join(map(str, notes)))

    def _show_follow_up(self, evaluation: ScanEvaluation) -> None:
        from napari_lpnt.report.spect_table import format_annual_change

        has_other_scans = len(self._workspace.list_registered_sessions()) > 1
        self.follow_up_checkbox.setVisible(has_other_scans or self._workspace.has_follow_up)
        self.follow_up_checkbox.setChecked(self._workspace.has_follow_up)
        follow_up = evaluation.follow_up
        lines = []
        if follow_up:
            lines = [
                format_annual_change(follow_up, self._plotted_region),
                *map(str, follow_up.notes),
            ]
        self.follow_up_label.setText(evaluation.follow_up_error or " ".join(lines))
        set_severity_style(
            self.follow_up_label, "abnormal" if evaluation.follow_up_error else "none"
        )

    def _open_model(self) -> None:
        if (path := prompt_open_path(self, "Open a model", _MODEL_FILTER)) is None:
            return

        def load_model(_: Progress) -> DatModel:
            from napari_lpnt.io.spect.model_file import read_model

            return read_model(path)

        self._dock.jobs.start_job(
            load_model, partial(self.set_model, path=path), "Reading the model", key="model"
        )

    def _toggle_follow_up(self) -> None:
        workspace, active = self._workspace, self._workspace.session
        if not (active and self.follow_up_checkbox.isChecked()):
            self._dock.jobs.cancel_jobs("follow-up")
            workspace.set_follow_up([])
            return
        sessions = workspace.list_registered_sessions()

        def read_patient_ids(_: Progress) -> dict[SpectSession, str | None]:
            from napari_lpnt.workflows.spect.follow_up import read_patient_id

            return {
                s: read_patient_id(s.scan.source, s.options.series) if s.scan.source else None
                for s in sessions
            }

        def on_success(patient_ids: dict[SpectSession, str | None]) -> None:
            patient_id = patient_ids[active]
            visits = [s for s in sessions if patient_id and patient_ids[s] == patient_id]
            if len(visits) < 2:
                names = ", ".join(session.name for session in sessions)
                question = f"No patient ID links these scans: {names}. Are all of one person?"
                visits = sessions if confirm_action(self, question) else []
            workspace.set_follow_up(visits)

        self._dock.jobs.start_job(read_patient_ids, on_success, key="follow-up", quiet=True)

    def _open_calibration(self) -> None:
        if path := prompt_open_path(self, "Open a camera calibration", CALIBRATION_FILTER):
            self._workspace.update_scoring(calibration=str(path))

    def _apply_subject_data(self) -> None:
        if session := self._workspace.session:
            session.age = self.age_spin.get_number()
            session.protocol = self.protocol_combo.get_value()
            session.sex = self.sex_combo.get_value()
            self._workspace.update_results()

    def _apply_checked_rules(self) -> None:
        rules = tuple(
            item.data(Qt.ItemDataRole.UserRole)
            for item in map(self.rule_list.item, range(self.rule_list.count()))
            if item.checkState() == Qt.CheckState.Checked
        )
        self._workspace.update_scoring(rules=rules)

    def _draw_age_plot(self, evaluation: ScanEvaluation) -> None:
        from napari_lpnt.report.spect_table import DISPLAY_SIDES, ROW_LABELS

        plot, follow_up = self.age_plot, evaluation.follow_up
        assessment = evaluation.measured.assessment if evaluation.measured else None
        plot.clear()
        plot.set_axis_labels("", ROW_LABELS[self._plotted_region].replace(" putamen", ""))
        for side, colour in zip(DISPLAY_SIDES, (BLUE, ORANGE), strict=True):
            name = f"{self._plotted_region}_{side}"
            if assessment and name in assessment.normative_scores:
                data = assessment.compute_age_plot(name, follow_up)
                plot.add_points(data.control_ages, data.control_values, GREY, size=3)
                plot.add_line(data.ages, data.expected, colour, width=1)
                for limit in (data.lower, data.upper):
                    plot.add_line(data.ages, limit, colour, dashed=True, width=1)
                ages, values = data.visit_ages, data.visit_values
                plot.add_points(np.array([data.age]), np.array([data.value]), colour, size=10)
            elif follow_up and np.isfinite(follow_up.ages).all():
                ages, values = follow_up.ages, follow_up.get_values(name)
            else:
                continue
            plot.add_line(ages, values, colour)
            plot.add_points(ages, values, colour, size=6)
            end_index, anchor = (0, 1.2) if side == "right" else (-1, -0.2)
            label = TextItem(side[0].upper(), colour, anchor=(anchor, 0.5))
            label.setPos(ages[end_index], values[end_index])
            plot.addItem(label)
        plot.setVisible(bool(plot.plotItem.items))
