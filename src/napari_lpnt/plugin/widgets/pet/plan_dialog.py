"""A dialog that plots the power of a study that has not been scanned yet."""

from html import escape
from itertools import cycle, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QDialog, QFormLayout, QHBoxLayout, QLineEdit, QVBoxLayout

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.pet.planning.options import PlanOptions
from napari_lpnt.pet.settings import format_setting
from napari_lpnt.pet.tracers import TRACERS, identify_tracer
from napari_lpnt.plugin.jobs import JobRunner
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.widgets.controls import (
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import confirm_action, prompt_directory
from napari_lpnt.plugin.widgets.dock import Dock, StatusLine
from napari_lpnt.plugin.widgets.plot import BLUE, GREEN, GREY, ORANGE, PINK, RED, ThemedPlot
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.pet.planning.study_plan import StudyPlan

# Initial text of each field of `PlanOptions` in the form. An empty field has its default.
_INITIAL_TEXTS = {
    "timing": "10x60, 27x180",
    "challenge": "40",
    "kbol": "bolus",
    **{
        name: format_setting(PlanOptions.model_fields[name].default)
        for name in ("noise", "occupancy", "voxels", "subjects")
    },
    "target_voxels": "",
}


class PlanDialog(QDialog):
    """Modeless form for the main options of `lpnt plan`, with its power curves."""

    def __init__(self, dock: Dock, session: PetSession | None) -> None:
        super().__init__(dock)
        self.setWindowTitle("Plan a study")
        self.resize(860, 420)
        self.plan: StudyPlan | None = None
        self.jobs = JobRunner(self)
        self.status = StatusLine(self.jobs)
        self.tracer_combo = ValueComboBox(
            {tracer.name: tracer.name for tracer in TRACERS}, "Sets the simulated kinetics."
        )
        form = QFormLayout()
        form.addRow("Tracer", self.tracer_combo)
        self.edits = {name: QLineEdit(text) for name, text in _INITIAL_TEXTS.items()}
        for name, edit in self.edits.items():
            field = PlanOptions.model_fields[name]
            edit.setToolTip(field.description or "")
            edit.setMinimumWidth(150)
            form.addRow(field.title or name, edit)
        self.edits["subjects"].setPlaceholderText("one scan")
        self.edits["target_voxels"].setPlaceholderText("the tracer's target")
        self.edits["timing"].setToolTip("Count x seconds. Separate alternatives with a semicolon.")
        self.run_button = create_button(
            "Simulate",
            "Simulate scans of each design, and test them as a fit would.",
            self._start_simulation,
        )
        self.save_button = create_button("Save…", "Write a report and a table.", self._save_plan)
        self.save_button.setEnabled(False)
        set_highlighted(self.run_button, True)
        form.addRow(WrappedLabel("To compare designs, type several values: 30, 40."))
        form.addRow(create_row(self.run_button, self.save_button))
        self._plot = ThemedPlot(dock, "Peak occupancy (%)", "Power (%)", "Detection rate, in %.")
        self._plot.legend.setOffset((-4, -4))
        self.summary_label = WrappedLabel()
        columns, results, layout = QHBoxLayout(), QVBoxLayout(), QVBoxLayout(self)
        results.addWidget(self._plot, 1)
        results.addWidget(self.summary_label)
        columns.addLayout(form, 2)
        columns.addLayout(results, 3)
        layout.addLayout(columns, 1)
        layout.addWidget(self.status)
        self.finished.connect(lambda _: self.jobs.cancel_jobs())
        if session:
            self._copy_design(session)

    def _copy_design(self, session: PetSession) -> None:
        if tracer := identify_tracer(session.get_fit_inputs().tracer_name):
            self.tracer_combo.set_value(tracer.name)
        if (frames := session.data.frames) and (schedule := _format_schedule(frames)):
            self.edits["timing"].setText(schedule)
            if challenge := session.settings.first_challenge:
                self.edits["challenge"].setText(f"{challenge:.4g}")

    def _start_simulation(self) -> None:
        values: dict[str, Any] = {name: edit.text().strip() for name, edit in self.edits.items()}
        values["timing"] = [text for text in values["timing"].split(";") if text.strip()]
        values = {name: value for name, value in values.items() if value}
        tracer = self.tracer_combo.get_value()

        def simulate_designs(progress: Progress) -> StudyPlan:
            from napari_lpnt.workflows.pet.planning import plan_study

            return plan_study(PlanOptions(tracer=tracer, **values), progress=progress)

        self.jobs.start_job(simulate_designs, self._show_plan, "Simulating")

    def _show_plan(self, plan: StudyPlan) -> None:
        self.plan = plan
        self._plot.clear()
        self._plot.set_axis_labels(plan.axis_label, "Power (%)")
        for curve, colour in zip(plan.curves, cycle((GREEN, ORANGE, BLUE, PINK, RED, GREY))):
            x, power = np.asarray(curve.x), 100 * np.asarray(curve.power)
            self._plot.add_line(x, power, colour, curve.label if len(plan.curves) > 1 else None)
            self._plot.add_points(x, power, colour)
        self._plot.add_reference_line(80, vertical=False)
        self._plot.setYRange(0, 100)
        self.summary_label.setText(plan.summary)
        self.summary_label.setToolTip(f"<p>{escape(plan.assumptions)}</p>")
        self.status.show_message(" ".join(note.message for note in plan.notes))
        self.save_button.setEnabled(True)

    def _save_plan(self) -> None:
        from napari_lpnt.workflows.pet.planning import write_plan

        plan, directory = self.plan, prompt_directory(self, "Choose a directory for the plan")
        if plan is None or directory is None:
            return
        overwrite = (directory / "plan.json").exists()
        if not overwrite or confirm_action(self, f"{directory} already has a plan. Replace it?"):
            self.jobs.start_job(
                lambda _: write_plan(plan, directory, overwrite),
                lambda path: self.status.show_message(f"Saved {path}."),
                "Saving",
            )


def _format_schedule(frames: Frames) -> str | None:
    """Return `frames` as in "10x60, 27x180", or None unless they are contiguous from time 0."""
    if not np.allclose(frames.start, np.r_[0, frames.end[:-1]], atol=0.02):
        return None
    groups = groupby(np.rint(frames.duration * 60).astype(int).tolist())
    return ", ".join(f"{len(list(group))}x{duration_s}" for duration_s, group in groups)
