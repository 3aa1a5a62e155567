"""Steps 3 and 4: training of a model, and comparison of methods."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLineEdit, QWidget

from napari_lpnt.notes import Note
from napari_lpnt.plugin.widgets.cohort.outliers import OutlierList
from napari_lpnt.plugin.widgets.cohort.source import SourceStep
from napari_lpnt.plugin.widgets.controls import (
    CollapsibleSection,
    UnitSpinBox,
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_column,
    create_row,
)
from napari_lpnt.plugin.widgets.dialogs import (
    confirm_action,
    open_in_browser,
    prompt_directory,
    prompt_save_path,
)
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.table import TableView
from napari_lpnt.spect.methods import METHODS, parse_method_names
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.spect.comparison import MethodComparison
    from napari_lpnt.spect.model import DatModel

_BUTTON_WIDTH_PX = 92
# Time for the layout to resize before a new result is scrolled into view.
_SCROLL_DELAY_MS = 50
_COLUMNS = {
    "Method": "The paper's number. The report describes each.",
    "Accuracy": "Fraction correct: mean ± SD over test folds.",
    "Sens.": "Fraction of patients classified as abnormal.",
    "Spec.": "Fraction of controls classified as normal.",
    "AUC": "Area under the ROC curve, 0 to 1.",
}


class _CohortJobStep(Step):
    """A step that runs one job on the cohort, and marks its result stale if the cohort changes."""

    def __init__(self, title: str, dock: Dock, source: SourceStep, job_key: str) -> None:
        super().__init__(title)
        self._dock, self._source, self._job_key = dock, source, job_key
        self._is_stale = False
        self.stale_label = WrappedLabel()
        self.stale_label.setStyleSheet("background: rgba(230, 160, 0, 80); padding: 2px;")
        self._scroll_timer = QTimer(self, singleShot=True, interval=_SCROLL_DELAY_MS)
        self._scroll_timer.timeout.connect(
            lambda: dock.scroll_area.ensureWidgetVisible(self.results_panel)
        )
        self.set_prerequisite("Open a cohort table.")

    def _build_layout(self, controls: QWidget, *result_widgets: QWidget) -> None:
        self._controls = controls
        self.results_panel = create_column(self.stale_label, *result_widgets)
        self.add_widgets(controls, self.results_panel)
        self.results_panel.hide()
        self._dock.connect_signal(self._source.opened, self._on_cohort_opened)
        self._dock.connect_signal(self._source.changed, self._on_cohort_changed)
        self._dock.connect_signal(self._dock.jobs.progress_changed, self._update_controls)
        self._dock.connect_signal(self._dock.jobs.busy_changed, self._update_controls)

    def _update_controls(self) -> None:
        self._controls.setEnabled(not self._dock.jobs.is_running(self._job_key))

    def _on_cohort_opened(self) -> None:
        self.set_prerequisite(None)
        self.results_panel.hide()

    def _on_cohort_changed(self) -> None:
        self._is_stale = True
        self.stale_label.setText("The cohort has changed since this was run.")

    def _start_job[ResultT](
        self, task: Callable[[Progress], ResultT], show_result: Callable[[ResultT], None]
    ) -> None:
        self._is_stale = False

        def on_success(result: ResultT) -> None:
            if not self._is_stale:
                self.stale_label.setText("")
            show_result(result)
            self.results_panel.show()
            self._scroll_timer.start()

        self._dock.jobs.start_job(task, on_success, "Reading the cohort", key=self._job_key)


class TrainStep(_CohortJobStep):
    def __init__(self, dock: Dock, source: SourceStep) -> None:
        super().__init__("3  Train", dock, source, "train")
        self.method_combo = ValueComboBox(
            {},
            "A normal database requires only controls, and gives z-scores and rule results.\n"
            "A rule (SQ) or classifier (ML) adds its classification; each includes a database.",
        )
        self.method_combo.view().setMinimumWidth(520)
        self.run_button = create_button(
            "Train…",
            "Train, cross-validate, and save a model file for the DaT SPECT dock.",
            dock.create_slot(self._train_model),
        )
        self.run_button.setFixedWidth(_BUTTON_WIDTH_PX)
        self.summary_label, self.details_label = WrappedLabel(), WrappedLabel()
        details = CollapsibleSection(
            "Details",
            "Excluded rows, the training data, and results by protocol.",
            self.details_label,
        )
        controls = create_row(self.method_combo, self.run_button)
        self.outlier_list = OutlierList()
        self.outlier_list.accepted_changed.connect(source.accept_outliers)
        self._build_layout(controls, self.summary_label, self.outlier_list, details)

    def _on_cohort_opened(self) -> None:
        super()._on_cohort_opened()
        has_scans = bool(self._source.table and self._source.table.has_scans)
        options = {"Normal database": None} | {
            f"{method.name}: {method.description}": method.name
            for method in METHODS.values()
            if has_scans or not method.needs_images
        }
        self.method_combo.set_options(options, self.method_combo.get_value())

    def _train_model(self) -> None:
        from napari_lpnt.io.spect.model_file import MODEL_SUFFIX, write_model
        from napari_lpnt.spect.cohort import OutlierNote

        files, method = self._source.get_files(), self.method_combo.get_value()
        default_name = f"{method or 'normals'}{MODEL_SUFFIX}"
        path = prompt_save_path(self, "Save the model", default_name, f"Models (*{MODEL_SUFFIX})")
        if path is None:
            return

        def run_training(progress: Progress) -> tuple[DatModel, tuple[Note, ...]]:
            from napari_lpnt.workflows.spect.training import train_from_table

            model, notes = train_from_table(files, method, progress=progress)
            progress(1, "Saving")
            write_model(path, model, overwrite=True, inputs=files.list_inputs())
            return model, notes

        def show_model(result: tuple[DatModel, tuple[Note, ...]]) -> None:
            model, notes = result
            outliers = [note for note in notes if isinstance(note, OutlierNote)]
            self.outlier_list.set_outliers(outliers, self._source.accepted_outliers)
            summary = [model.validation_summary, *map(str, model.notes)]
            row_notes = [note for note in notes if note not in outliers]
            if any(note.code == "rows_excluded" for note in row_notes):
                summary.append("Some rows were left out: see Details.")
            elif row_notes:
                summary.append("Details has notes on the rows.")
            self.summary_label.setText(" ".join(summary))
            description = (line for line in model.description if line not in summary)
            details = [*map(str, row_notes), *description, *model.protocol_summaries]
            self.details_label.setText("\n".join(details))
            self._dock.status.show_message(f"Saved {path}. Use Open model… in the DaT SPECT dock.")

        self._start_job(run_training, show_model)


class CompareStep(_CohortJobStep):
    def __init__(self, dock: Dock, source: SourceStep) -> None:
        super().__init__("4  Compare", dock, source, "compare")
        self._report_path = Path()
        self.methods_edit = QLineEdit()
        self.methods_edit.setPlaceholderText("All methods")
        self.methods_edit.setToolTip(
            "Rules SQ1 to SQ18 and classifiers ML1 to ML13, as in SQ1, ML12.\n"
            "If empty, all methods that the table supports are compared."
        )
        tooltip = "Repeats of the 10-fold cross-validation. The paper uses 10."
        self.repeats_spin = UnitSpinBox(1, 100, tooltip, unit="×", decimals=0)
        self.repeats_spin.setValue(10)
        self.run_button = create_button(
            "Compare…",
            "Cross-validate the methods on the same folds, and write tables and a report.\n"
            "After an interruption, select the same directory to resume.",
            dock.create_slot(self._compare_methods),
        )
        self.table = TableView("Cross-validated results, in descending order of accuracy.")
        self.notes_label = WrappedLabel()
        self.report_button = create_button(
            "Open report",
            "Open the figures and statistical tests in the browser.",
            lambda: open_in_browser(self._report_path),
        )
        controls = create_row(self.methods_edit, self.repeats_spin, self.run_button)
        self.run_button.setFixedWidth(_BUTTON_WIDTH_PX)
        self.repeats_spin.setFixedWidth(_BUTTON_WIDTH_PX)
        self._build_layout(controls, self.table, self.notes_label, self.report_button)

    def _compare_methods(self) -> None:
        files, repeats = self._source.get_files(), int(self.repeats_spin.value())
        methods = parse_method_names(self.methods_edit.text())
        output_directory = prompt_directory(self, "Select a directory for the comparison")
        if output_directory is None:
            return
        report_path = output_directory / "report.html"
        overwrite = report_path.exists() or (output_directory / "comparison.tsv").exists()
        if overwrite and not confirm_action(self, f"Replace the results in {output_directory}?"):
            return

        def run_comparison(progress: Progress) -> MethodComparison:
            from napari_lpnt.workflows.spect.comparison import compare_methods

            return compare_methods(
                files, output_directory, methods, repeats, overwrite=overwrite, progress=progress
            )

        def show_comparison(comparison: MethodComparison) -> None:
            rows = [
                (
                    result["method"],
                    f"{result['accuracy']:.2f} ± {result['accuracy_sd']:.2f}",
                    *(f"{result[name]:.2f}" for name in ("sensitivity", "specificity", "auc")),
                )
                for result in sorted(comparison.summary, key=lambda result: -result["accuracy"])
            ]
            self.table.set_rows(_COLUMNS, rows)
            self.table.fit_height(4)
            self.notes_label.setText(" ".join(note.message for note in comparison.notes))
            self._report_path = report_path
            self._dock.status.show_message(f"The comparison is in {output_directory}.")

        self._start_job(run_comparison, show_comparison)
