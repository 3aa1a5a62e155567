"""Step 4: the thresholds, their false-positive rates, and the significant clusters."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QSlider

from napari_lpnt.pet.analysis.events import format_event
from napari_lpnt.pet.settings import SETTING_INFO, Settings
from napari_lpnt.plugin.pet.display import MAP_NAMES
from napari_lpnt.plugin.pet.session import PetSession, count_findings
from napari_lpnt.plugin.pet.thresholds import (
    convert_to_voxel_rate,
    find_equivalent_size,
    has_adjustable_voxel_rate,
)
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import (
    UnitSpinBox,
    ValueComboBox,
    WrappedLabel,
    create_checkbox,
    create_menu_button,
    create_row,
)
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.pet.tables import (
    CLUSTER_SUMMARY_COLUMNS,
    REGION_SUMMARY_COLUMNS,
    format_result_table,
)
from napari_lpnt.plugin.widgets.table import TableView

if TYPE_CHECKING:
    from napari_lpnt.workflows.pet.pipeline import ThresholdedFit

_TEST_CHOICES = {
    "calibrated": "scan",
    "calib., typed": "scan_typed",
    "paper, ideal": "ideal",
    "paper, typed": "typed",
}
_SIZE_TOOLTIP = "The minimum cluster size, in voxels."


class SignificanceStep(Step):
    """Controls for the settings that apply without a refit, and a summary of the result."""

    map_requested = Signal(object)
    event_selected = Signal(int)
    calibration_requested = Signal()
    power_requested = Signal()

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        super().__init__("4  Significance")
        self._dock, self._workspace = dock, workspace
        self._displayed_fit: object = None
        self._displayed_result: object = None
        self._equivalent_size = (1, True)
        self.p_eff_spin = UnitSpinBox(
            3.05,
            100,
            "The effective number of parameters (no unit). Higher is stricter.\n"
            "The calibrated test is made equally strict, and keeps its pooling.",
            decimals=2,
            step=0.25,
        )
        self.p_eff_combo = ValueComboBox(
            _TEST_CHOICES,
            "Calibrated: the default test, which pools neighbours and allows for misfit.\n"
            "Paper: Liu and Morris's test of unpooled fits, with an ideal or a typed p_eff.",
        )
        metric_info = SETTING_INFO["metric"]
        self.metric_combo = ValueComboBox(
            {label: metric for metric, label in metric_info.choices.items()},
            metric_info.description,
        )
        self.size_slider = QSlider(Qt.Orientation.Horizontal)
        self.size_slider.setToolTip(_SIZE_TOOLTIP)
        self.size_spin = UnitSpinBox(1, 1_000_000, _SIZE_TOOLTIP, decimals=0)
        self.auto_checkbox = create_checkbox(
            "auto",
            "Let the replicates set it, for a 5% chance of any false cluster in the scan.\n"
            "The calibrated test then thresholds cluster mass. The displayed size gives the\n"
            "same clusters or, after ≈, the nearest that any size gives.",
        )
        self.event_combo = ValueComboBox(
            {}, "The event whose clusters, maps and tables are displayed, with its findings."
        )
        self.event_combo.activated.connect(self.event_selected)
        self.false_positive_label = WrappedLabel()
        self.summary_label = WrappedLabel()
        self.summary_label.setStyleSheet("font-weight: bold;")
        self.notes_label = WrappedLabel()
        self.notes_label.setStyleSheet("font-style: italic;")
        self.table = TableView("Click a row to go to it and plot its mean curve.")
        map_entries = {
            name: (f"Add a layer: {name}.", partial(self.map_requested.emit, role))
            for role, name in MAP_NAMES.items()
        }
        self.map_menu = create_menu_button(
            "Add map",
            "Add a map as a layer. Maps of the release cover only the significant clusters.",
            map_entries,
        )
        diagnostic_entries = {
            "What could this scan detect?": (
                "Simulate releases in the scan's own replicates, and plot the detection rate.",
                self.power_requested.emit,
            ),
            "Ideal calibration": (
                "The paper's calibration for these frames, against the library's size.",
                self.calibration_requested.emit,
            ),
        }
        self.diagnostics_menu = create_menu_button(
            "Check", "Sensitivity, and the paper's calibration.", diagnostic_entries
        )
        size_controls = (self.size_slider, self.size_spin, self.auto_checkbox)
        self._size_row = create_row("Cluster voxels", *size_controls, stretches=[1, 1, 0])
        self.p_eff_spin.setFixedWidth(92)
        self.p_eff_combo.setMinimumWidth(112)
        self.metric_combo.setFixedWidth(88)
        self.size_slider.setMinimumWidth(60)
        self.size_spin.setFixedWidth(98)
        self.add_widgets(create_row("p_eff", self.p_eff_spin, self.p_eff_combo, self.metric_combo))
        self.add_widgets(self._size_row, self.false_positive_label, self.event_combo)
        self.add_widgets(self.summary_label, self.table)
        self.add_widgets(self.notes_label, create_row(self.map_menu, self.diagnostics_menu))

        connect, update = dock.connect_signal, workspace.update_settings
        connect(self.metric_combo.activated, lambda: update(metric=self.metric_combo.get_value()))
        connect(self.p_eff_spin.valueChanged, self._set_p_eff)
        connect(self.p_eff_combo.activated, self._select_test)
        connect(self.size_slider.valueChanged, lambda: update(min_cluster=self.size_slider.value()))
        connect(self.size_spin.valueChanged, lambda: self._set_min_cluster(is_auto=False))
        connect(
            self.auto_checkbox.clicked,
            lambda: self._set_min_cluster(self.auto_checkbox.isChecked()),
        )

    def _set_p_eff(self) -> None:
        """Apply the typed p_eff to the selected test."""
        session, p_eff = self._workspace.active_session, self.p_eff_spin.value()
        analysis, message = session.get_displayed_fit()[0].analysis, ""
        if session.settings.p_eff == "scan" and analysis and has_adjustable_voxel_rate(analysis):
            voxel_rate, is_clipped = convert_to_voxel_rate(analysis, session.settings.metric, p_eff)
            self._workspace.update_settings(voxel_rate=voxel_rate)
            if is_clipped:
                message = (
                    f"The calibrated test ends at {voxel_rate:.1%} of null voxels. "
                    f"For a p_eff of {p_eff:g}, choose 'paper, typed'."
                )
        else:
            if session.settings.p_eff == "scan":
                message = (
                    "Results of 0.1.0 are calibrated at one threshold, so this is now the paper's "
                    "unpooled test. Fit again to adjust the calibrated test."
                )
            self._workspace.update_settings(p_eff=p_eff)
        self._dock.status.show_message(message)

    def _select_test(self) -> None:
        session, choice = self._workspace.active_session, self.p_eff_combo.get_value()
        if choice == "scan_typed":
            session.settings = session.settings.changed(p_eff="scan")
            self._set_p_eff()
        else:
            p_eff = self.p_eff_spin.value() if choice == "typed" else choice
            self._workspace.update_settings(p_eff=p_eff, voxel_rate=None)
            self._dock.status.show_message("")

    def _set_min_cluster(self, is_auto: bool) -> None:
        min_cluster = "auto" if is_auto else round(self.size_spin.value())
        self._workspace.update_settings(min_cluster=min_cluster)

    def refresh(self, session: PetSession | None) -> None:
        self.set_prerequisite(None if session and session.thresholded_fit else "Fit first.")
        if not (session and session.fit_result and session.thresholded_fit):
            return
        settings, (fit, thresholded) = session.settings, session.get_displayed_fit()
        result, region_table = thresholded.threshold_result, thresholded.region_table
        is_new_result, self._displayed_fit = thresholded is not self._displayed_fit, thresholded
        for widget in (self._size_row, self.map_menu):
            widget.setVisible(result is not None)
        self.diagnostics_menu.menu().actions()[0].setEnabled(result is not None)
        self.metric_combo.set_value(settings.metric)
        is_adjustable = bool(fit.analysis and has_adjustable_voxel_rate(fit.analysis))
        choices = {k: v for k, v in _TEST_CHOICES.items() if is_adjustable or v != "scan_typed"}
        self.p_eff_combo.set_options(choices, _get_test_choice(settings, is_adjustable))
        # A curve's calibrated test compares its p-value with `rate`, so it has no p_eff to edit.
        for control in (self.p_eff_spin, self.metric_combo):
            control.setEnabled(result is not None or settings.p_eff != "scan")
        self.auto_checkbox.setChecked(settings.min_cluster == "auto")
        if (design := fit.design) and is_new_result:
            with QSignalBlocker(self.p_eff_spin):
                self.p_eff_spin.setRange(
                    design.restricted_parameter_count + 0.05, design.fitted_frame_count - 1.05
                )
        if not isinstance(settings.p_eff, str):
            self.p_eff_spin.set_number_silently(settings.p_eff)
        # The p_eff of an outdated result would undo the edit that is being applied.
        elif design and thresholded.has_same_thresholds(settings):
            p_eff = result.p_eff if result else float(np.nanmedian(region_table["p_eff"]))
            self.p_eff_spin.set_number_silently(p_eff)
        if fit.analysis and result:
            if result is not self._displayed_result:
                self._displayed_result = result
                self._equivalent_size = find_equivalent_size(fit.analysis, result)
            min_cluster, is_exact = self._equivalent_size
            is_auto = settings.min_cluster == "auto"
            self._show_min_cluster(min_cluster if is_auto else int(settings.min_cluster))
            self.size_spin.setPrefix("≈" if is_auto and not is_exact else "")
        test_name = "" if thresholded.settings.p_eff == "scan" else "The paper's unpooled test. "
        self.false_positive_label.setText(
            test_name + result.false_positive_summary if result else ""
        )
        noun = "cluster" if result else "significant curve"
        labels = {
            f"{format_event(thresholded.settings, index)}: {_format_count(count, noun)}": index
            for index, count in enumerate(map(count_findings, session.thresholded_fit.events))
        }
        self.event_combo.set_options(labels, session.event_index)
        self.event_combo.setVisible(len(labels) > 1)
        self.summary_label.setText(_summarize_event(thresholded))
        self.notes_label.setText(" ".join(note.message for note in thresholded.notes))
        if is_new_result:
            table = thresholded.cluster_table if result else region_table
            column_names = CLUSTER_SUMMARY_COLUMNS if result else REGION_SUMMARY_COLUMNS
            self.table.set_rows(*format_result_table(table, column_names))
            if result:
                # A fixed height prevents the controls from moving when the row count changes.
                self.table.setFixedHeight(68)
            else:
                self.table.fit_height(max_row_count=7)

    def _show_min_cluster(self, voxel_count: int) -> None:
        self.size_spin.set_number_silently(voxel_count)
        with QSignalBlocker(self.size_slider):
            if not self.size_slider.isSliderDown():
                self.size_slider.setRange(1, 100 * (1 + int(1.25 * voxel_count) // 100))
            self.size_slider.setValue(voxel_count)


def _get_test_choice(settings: Settings, is_adjustable: bool) -> str:
    """Return the value of `_TEST_CHOICES` that describes `settings`."""
    if settings.p_eff == "scan" and settings.voxel_rate and is_adjustable:
        return "scan_typed"
    return settings.p_eff if isinstance(settings.p_eff, str) else "typed"


def _format_count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' if count > 1 else ''}"


def _summarize_event(thresholded: ThresholdedFit) -> str:
    if result := thresholded.threshold_result:
        return result.summary
    curve_count = len(thresholded.region_table["region"])
    return f"{count_findings(thresholded)} of {curve_count} curves are significant, uncorrected."
