from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from cohorts import save_table
from dat_scans import TRUE_NORMALIZATION, measure_patient, simulate_patient, train_voxel_model
from dicom_files import make_nm_volume, save_datasets
from qtpy.QtCore import Qt

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.image_pyramid import RegistrationError
from napari_lpnt.imaging.spaces import MNI_1MM, build_affine
from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.io.spect.model_file import write_model
from napari_lpnt.io.spect.scan_results import write_label_image
from napari_lpnt.io.tables.table import read_table
from napari_lpnt.plugin.layers.conversion import build_scan_layer, to_viewer
from napari_lpnt.plugin.layers.state import LayerRole, add_layer
from napari_lpnt.plugin.spect.display import build_result_layers
from napari_lpnt.plugin.widgets.cohort.dock import CohortDock
from napari_lpnt.plugin.widgets.spect.dock import SpectDock
from napari_lpnt.plugin.widgets.spect.transform_panel import TransformPanel
from napari_lpnt.spect import custom_regions, region_alignment, registered_scan


@pytest.fixture
def dock(viewer, qtbot):
    dock = SpectDock(viewer)
    qtbot.addWidget(dock)
    return dock


@pytest.fixture
def measured_dock(dock, wait_until_idle, monkeypatch):
    """A dock with one measured scan. For speed, registration returns the true normalization."""
    monkeypatch.setattr(
        registered_scan,
        "register_scan",
        lambda scan, *_: registered_scan.RegisteredScan.from_normalization(
            scan, TRUE_NORMALIZATION
        ),
    )
    add_layer(dock.viewer, build_scan_layer(simulate_patient(), "first"))
    dock.regions_step.register_button.click()
    wait_until_idle(dock)
    return dock


def read_cell(dock, region, heading):
    row = next(row for row in dock.ratios_step.table.get_row_texts() if row["SBR"] == region)
    return float(row[heading].replace("−", "-"))


def get_displayed_note_codes(dock):
    notes = dock.workspace.session.evaluation.measured.measurement.notes
    return {note.code for note in notes if note.message in dock.ratios_step.notes_label.text()}


def sample_layer(layer, point):
    return layer.data[tuple(np.rint(layer.world_to_data(to_viewer(point, MNI_1MM))).astype(int))]


def select_part(dock, part, side=None):
    panel = dock.regions_step.transform_panel
    panel.part_combo.set_value(part)
    panel.side_combo.set_value(side)
    return panel


def paint_right_caudate(dock):
    layer = dock.workspace.layers.find_layer(LayerRole.REGIONS)
    layer.brush_size = 9
    layer.paint(layer.world_to_data(to_viewer(np.array([14, 40, 10]), MNI_1MM)), 2)
    return layer


def test_spect_dock_real_window_opens_scores_and_exports(
    window, qtbot, wait_until_idle, queue_answers, tmp_path, find_missing_tooltips
):
    dock = SpectDock(window)
    window.window.add_dock_widget(dock)
    write_scan(tmp_path / "dat.nii.gz", simulate_patient())
    write_model(tmp_path / "model", train_voxel_model())
    queue_answers(tmp_path / "dat.nii.gz", tmp_path / "model", tmp_path / "out")
    for button in (
        dock.scan_step.open_button,
        dock.regions_step.register_button,
        dock.score_step.open_button,
        dock.export_step.export_button,
    ):
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
        wait_until_idle(dock)
    assert not dock.status.is_error
    assert dock.score_step.headline_label.text().startswith("Abnormal")
    [exported] = read_table(tmp_path / "out" / "dat_sbr.tsv").parse_floats("putamen_left")
    assert read_cell(dock, "Putamen", "L") == round(exported, 2)
    assert exported == pytest.approx(measure_patient().ratios.putamen_left, abs=0.05)
    assert (tmp_path / "out" / "dat_space-MNI_meas-contribution_mimap.nii.gz").exists()
    assert (tmp_path / "out" / "dat_report.pdf").read_bytes().startswith(b"%PDF")
    assert dock.scroll_area.horizontalScrollBar().maximum() == 0
    assert not find_missing_tooltips(dock)
    first = dock.workspace.session
    add_layer(window, build_scan_layer(simulate_patient(), "second"))
    qtbot.wait(100)
    dock.workspace.activate_session(first)
    wait_until_idle(dock)
    window.theme, window.dims.ndisplay = "light", 3
    select_part(dock, "striatum", "left").translate_buttons["A"].click()
    wait_until_idle(dock)
    assert "regions_translated" in get_displayed_note_codes(dock)


def test_result_layers_show_deficit_on_patient_left(measured_dock, wait_until_idle):
    measured_dock.score_step.set_model(train_voxel_model())
    for role in (LayerRole.Z_MAP, LayerRole.CONTRIBUTION, LayerRole.SLAB):
        measured_dock.export_step.show_layer(role)
    wait_until_idle(measured_dock)
    layers, left, right = measured_dock.viewer.layers, np.array([-26, 4, 2]), np.array([26, 4, 2])
    assert (sample_layer(layers["regions"], left), sample_layer(layers["regions"], right)) == (3, 4)
    for name in ("SBR", "slab", "z map"):
        assert sample_layer(layers[name], left) < sample_layer(layers[name], right) - 1
    assert sample_layer(layers["contribution"], left) > sample_layer(layers["contribution"], right)
    assert f"{read_cell(measured_dock, 'Caudate', 'L'):.2f}" in layers["values"].text.values[1]
    outlines = layers["z by region"]
    left_color, right_color = (outlines.get_color(sample_layer(outlines, p)) for p in (left, right))
    assert outlines.contour and left_color[3] == 1 and right_color[3] == 0
    assert not layers["SBR"].visible
    assert "P(abnormal)" in str(layers["score"].text.values)


def test_normal_scan_has_no_outline_layer(measured_dock, wait_until_idle):
    measured_dock.score_step.set_model(train_voxel_model())
    wait_until_idle(measured_dock)
    evaluation = measured_dock.workspace.session.evaluation
    assessment = evaluation.measured.assessment
    scores = {name: replace(score, z=0) for name, score in assessment.normative_scores.items()}
    measured = replace(evaluation.measured, assessment=replace(assessment, normative_scores=scores))
    [inputs], roles = measured_dock.workspace.get_inputs(), [LayerRole.Z_OUTLINES]
    assert build_result_layers(inputs, evaluation, roles)
    assert not build_result_layers(inputs, replace(evaluation, measured=measured), roles)


def test_ratios_follow_paint_and_undo(measured_dock, qtbot):
    before = read_cell(measured_dock, "Caudate", "R")
    layer = paint_right_caudate(measured_dock)
    qtbot.waitUntil(lambda: read_cell(measured_dock, "Caudate", "R") < before, timeout=30_000)
    assert "regions_repainted" in get_displayed_note_codes(measured_dock)
    layer.undo()
    qtbot.waitUntil(lambda: read_cell(measured_dock, "Caudate", "R") == before, timeout=30_000)


def test_undo_after_translation_keeps_regions(measured_dock, wait_until_idle):
    layer = paint_right_caudate(measured_dock)
    layer.mode = "paint"
    select_part(measured_dock, "striatum", "right").translate_buttons["A"].click()
    wait_until_idle(measured_dock)
    moved = layer.data.copy()
    layer.undo()
    assert np.array_equal(layer.data, moved) and layer.mode == "paint"


def test_spect_dock_reopened_keeps_painting_and_model(measured_dock, wait_until_idle, qtbot):
    measured_dock.score_step.set_model(train_voxel_model())
    wait_until_idle(measured_dock)
    before, layers = read_cell(measured_dock, "Caudate", "R"), list(measured_dock.viewer.layers)
    measured_dock.close()
    paint_right_caudate(measured_dock)
    reopened = SpectDock(measured_dock.viewer)
    qtbot.addWidget(reopened)
    wait_until_idle(reopened)
    assert read_cell(reopened, "Caudate", "R") < before
    assert reopened.score_step.headline_label.text().startswith("Abnormal")
    assert list(reopened.viewer.layers) == layers


def test_canvas_shows_only_active_dock_layers(measured_dock, wait_until_idle, qtbot, tmp_path):
    def list_visible_names():
        return [layer.name for layer in measured_dock.viewer.layers if layer.visible]

    spect_names, cohort = list_visible_names(), CohortDock(measured_dock.viewer)
    qtbot.addWidget(cohort)
    write_scan(tmp_path / "other.nii", simulate_patient())
    cohort.source_step.open_table(
        save_table(tmp_path / "t.csv", {"subject": ["a"], "scan": ["other.nii"]})
    )
    wait_until_idle(cohort)
    cohort.review_step.next_button.click()
    wait_until_idle(cohort)
    assert list_visible_names() == ["Review a scan", "Review a regions"]
    assert cohort.review_step.label_buttons["normal"].isEnabled()
    measured_dock.view_changed.emit()
    assert list_visible_names() == spect_names
    assert not cohort.review_step.label_buttons["normal"].isEnabled()


def test_painting_survives_deletion_registration_and_second_scan(
    measured_dock, wait_until_idle, queue_answers
):
    layer = paint_right_caudate(measured_dock)
    layer.name, painted = "mine", layer.data.copy()
    measured_dock.viewer.layers.remove(layer)
    measured_dock.regions_step.register_button.click()
    wait_until_idle(measured_dock)
    assert np.array_equal(measured_dock.viewer.layers["regions"].data, painted)
    first = measured_dock.workspace.session

    add_layer(
        measured_dock.viewer, build_scan_layer(replace(simulate_patient(), age=None), "second")
    )
    assert measured_dock.ratios_step.table.get_row_texts() == []
    assert [layer.name for layer in measured_dock.viewer.layers if layer.visible] == ["second"]
    assert np.isnan(measured_dock.viewer.layers["SBR"].data).all()
    assert measured_dock.workspace.scoring.age is None

    measured_dock.workspace.activate_session(first)
    wait_until_idle(measured_dock)
    queue_answers(False)
    measured_dock.regions_step.reset_button.click()
    wait_until_idle(measured_dock)
    assert np.array_equal(measured_dock.viewer.layers["regions"].data, painted)
    queue_answers(True)
    measured_dock.regions_step.reset_button.click()
    wait_until_idle(measured_dock)
    assert "regions_repainted" not in get_displayed_note_codes(measured_dock)


@pytest.mark.parametrize("interruption", ["second scan", "cancel", "close"])
def test_registration_interrupted_adds_no_result(dock, wait_until_idle, qtbot, interruption):
    add_layer(dock.viewer, build_scan_layer(simulate_patient(), "first"))
    dock.regions_step.register_button.click()
    dock.regions_step.register_button.click()
    {
        "second scan": lambda: add_layer(
            dock.viewer, build_scan_layer(simulate_patient(), "second")
        ),
        "cancel": dock.status.cancel_button.click,
        "close": dock.close,
    }[interruption]()
    wait_until_idle(dock)
    assert "regions" not in dock.viewer.layers
    assert all(session.registered is None for session in dock.workspace.sessions)


def test_registration_refused_is_rescued_by_hand_and_recorded(
    measured_dock, wait_until_idle, monkeypatch, queue_answers, tmp_path
):
    def refuse_scan(*_):
        raise InputError("This is not a head.")

    def estimate_displaced(scan, error_message, _):
        registered = registered_scan.RegisteredScan.from_normalization(scan, TRUE_NORMALIZATION)
        displaced = region_alignment.transform_head(registered, (0, -10, 0))
        return replace(displaced, registration_error=error_message, manual_transform=None)

    dock, step = measured_dock, measured_dock.regions_step
    expected = read_cell(dock, "Caudate", "R")
    monkeypatch.setattr(registered_scan, "register_scan", refuse_scan)
    monkeypatch.setattr(region_alignment, "estimate_alignment", estimate_displaced)
    dock.score_step.set_model(train_voxel_model())
    step.register_button.click()
    wait_until_idle(dock)
    assert "not a head" in dock.status.get_message() and step.adjust_section.isExpanded()
    assert dock.ratios_step.table.get_row_texts() == []
    assert not dock.export_step.export_button.isEnabled()

    step.transform_panel.step_combo.set_value(10)
    step.transform_panel.translate_buttons["A"].click()
    wait_until_idle(dock)
    assert not step.accept_button.isHidden() and not dock.score_step.headline_label.text()
    queue_answers(tmp_path)
    for button in (step.accept_button, dock.export_step.export_button):
        button.click()
        wait_until_idle(dock)
    assert read_cell(dock, "Caudate", "R") == expected and step.accept_button.isHidden()
    assert dock.score_step.headline_label.text().startswith("Abnormal")
    assert read_table(tmp_path / "scan_sbr.tsv").get_strings("placement") == ["accepted"]

    rows = dock.ratios_step.table.get_row_texts()
    dock.scan_step.open_path(tmp_path / "scan_sbr.json")
    wait_until_idle(dock)
    assert dock.workspace.session is dock.workspace.sessions[1]
    assert dock.ratios_step.table.get_row_texts() == rows and step.accept_button.isHidden()

    step.transform_panel.scale_buttons[1].click()
    wait_until_idle(dock)
    assert dock.ratios_step.table.get_row_texts() == [] and not step.accept_button.isHidden()


def test_transform_of_caudate_leaves_putamen_and_reset_restores(measured_dock, wait_until_idle):
    before = measured_dock.ratios_step.table.get_row_texts()
    panel = select_part(measured_dock, "caudate", "right")
    panel.step_combo.set_value(3)
    panel.translate_buttons["S"].click()
    wait_until_idle(measured_dock)
    caudate, putamen, *_ = measured_dock.ratios_step.table.get_row_texts()
    assert caudate["R"] != before[0]["R"] and caudate["L"] == before[0]["L"]
    assert putamen == before[1]
    select_part(measured_dock, None).rotate_buttons["axial", 1].click()
    measured_dock.regions_step.reset_button.click()
    wait_until_idle(measured_dock)
    assert measured_dock.ratios_step.table.get_row_texts() == before


@pytest.mark.parametrize(
    ("plane", "screen_axes"), [("axial", [2, 1]), ("coronal", [2, 0]), ("sagittal", [1, 0])]
)
def test_rotate_button_is_clockwise_on_screen(qtbot, plane, screen_axes):
    panel, requests = TransformPanel(), []
    qtbot.addWidget(panel)
    panel.transform_requested.connect(requests.append)
    panel.rotate_buttons[plane, 1].click()
    point = np.full(3, 20.0)
    rotated = build_affine(requests[0].rotation_degrees)[:3, :3] @ point
    origin, *points = to_viewer(np.array([np.zeros(3), point, rotated]), MNI_1MM)[:, screen_axes]
    # With y pointing down, a clockwise rotation has a positive determinant.
    assert np.linalg.det(np.array(points) - origin) > 0


def test_table_click_moves_views_to_region_on_that_side(measured_dock):
    table, regions = measured_dock.ratios_step.table, measured_dock.viewer.layers["regions"]
    assert list(table.get_row_texts()[0])[1:3] == ["R", "L"]
    for row_index, column_index, expected_label in ((0, 1, 2), (3, 2, 5), (2, 0, 3)):
        table.clicked.emit(table.model().index(row_index, column_index))
        index = np.rint(regions.world_to_data(measured_dock.viewer.dims.point)).astype(int)
        assert regions.data[tuple(index)] == expected_label
        captions = measured_dock.viewer.layers["values"]
        assert captions.data_to_world(captions.data[0])[0] == measured_dock.viewer.dims.point[0]


def test_failed_quality_check_is_displayed_without_verdict(measured_dock, wait_until_idle):
    assert "passed" in measured_dock.ratios_step.heading.text()
    measured_dock.score_step.set_model(train_voxel_model())
    scan = simulate_patient()
    points = TRUE_NORMALIZATION.to_standard(scan.grid.get_world_coordinates())
    is_striatum = np.linalg.norm(points - (0, 4, 3), axis=-1) < 45
    data = scan.data * np.where(is_striatum, 8, 1)[..., None].astype(np.float32)
    add_layer(measured_dock.viewer, build_scan_layer(replace(scan, data=data), "second"))
    measured_dock.regions_step.register_button.click()
    wait_until_idle(measured_dock)
    assert "failed" in measured_dock.ratios_step.quality_label.text()
    assert measured_dock.score_step.headline_label.text().startswith("No verdict")
    assert "z L" not in measured_dock.ratios_step.table.get_row_texts()[0]
    layer = measured_dock.viewer.layers["SBR"]
    assert layer.contrast_limits[1] >= sample_layer(layer, np.array([26, 4, 2])) > 4


def test_follow_up_plots_declared_scans_only(measured_dock, wait_until_idle, queue_answers):
    dock, step = measured_dock, measured_dock.score_step
    step.set_model(train_voxel_model())
    assert step.follow_up_checkbox.isHidden()
    first = read_cell(dock, "Putamen", "R")
    add_layer(dock.viewer, build_scan_layer(replace(simulate_patient(1.2, 4), age=68.5), "later"))
    queue_answers(True)
    for button in (dock.regions_step.register_button, step.follow_up_checkbox):
        button.click()
        wait_until_idle(dock)
    second, follow_up = read_cell(dock, "Putamen", "R"), dock.workspace.session.evaluation.follow_up
    percent = follow_up.changes["putamen_right"].percent_per_year
    assert percent == pytest.approx(100 * (second / first - 1) / 2.5, abs=0.3)
    assert f"R −{-percent:.1f}%" in step.follow_up_label.text()
    assert any(list(item.xData) == [66, 68.5] for item in step.age_plot.listDataItems())

    add_layer(dock.viewer, build_scan_layer(replace(simulate_patient(), age=50.0), "other"))
    dock.regions_step.register_button.click()
    wait_until_idle(dock)
    assert not step.follow_up_checkbox.isChecked() and not step.follow_up_label.text()


def test_follow_up_omits_scans_of_other_patient_ids(measured_dock, wait_until_idle, tmp_path):
    dock = measured_dock
    for name, patient_id in {"a": "H1", "b": "H2", "c": "H1"}.items():
        dataset = make_nm_volume(np.ones((4, 4, 3)), PatientID=patient_id)
        source = save_datasets(tmp_path / name, [dataset]) / "0.dcm"
        add_layer(dock.viewer, build_scan_layer(replace(simulate_patient(), source=source), name))
        dock.workspace.session.registered = measure_patient().registered
    for button in (dock.regions_step.register_button, dock.score_step.follow_up_checkbox):
        button.click()
        wait_until_idle(dock)
    assert [s.name for s in dock.workspace.session.dock_state.follow_up_sessions] == ["a", "c"]


def test_assessment_error_shows_cause_and_clears_score(measured_dock, wait_until_idle):
    measured_dock.score_step.set_model(train_voxel_model())
    wait_until_idle(measured_dock)
    assert read_cell(measured_dock, "Putamen", "z L") < -2
    measured_dock.regions_step.reference_combo.set_value("cerebellum")
    measured_dock.regions_step.reference_combo.activated.emit(1)
    wait_until_idle(measured_dock)
    assert "linear calibration" in measured_dock.score_step.notes_label.text()
    assert not measured_dock.score_step.headline_label.text()
    assert "z L" not in measured_dock.ratios_step.table.get_row_texts()[0]
    assert not len(measured_dock.viewer.layers["score"].data)

    measured_dock.score_step.calibration_edit.setText("1,0")
    measured_dock.score_step.calibration_edit.editingFinished.emit()
    measured_dock.score_step.rule_list.item(0).setCheckState(Qt.CheckState.Checked)
    wait_until_idle(measured_dock)
    assert "SQ1 alone" in measured_dock.score_step.classification_label.text()
    measured_dock.score_step.age_spin.set_number(None)
    wait_until_idle(measured_dock)
    assert measured_dock.score_step.notes_label.text().endswith("Give it in years, 0 to 120.")


def test_registration_unknown_orientation_requires_axis_codes(dock, wait_until_idle, tmp_path):
    nib.save(
        nib.AnalyzeImage(simulate_patient().data[..., 0], np.diag([3.9, 3.9, 3.9, 1])),
        tmp_path / "a.hdr",
    )
    dock.scan_step.open_path(tmp_path / "a.hdr")
    wait_until_idle(dock)
    assert not dock.regions_step.register_button.isEnabled()
    dock.scan_step.orientation_combo.set_value("LPS")
    wait_until_idle(dock)
    assert dock.scan_step.orientation_combo.get_value() == "LPS"
    dock.regions_step.register_button.click()
    wait_until_idle(dock)
    assert read_cell(dock, "Putamen", "L") < read_cell(dock, "Putamen", "R")
    assert "orientation_specified" in get_displayed_note_codes(dock)
    assert "LPS" in dock.ratios_step.notes_label.text()
    dock.scan_step.orientation_combo.set_value("RPS")
    assert dock.ratios_step.table.get_row_texts() == []
    wait_until_idle(dock)
    assert [session.options.orientation for session in dock.workspace.sessions] == ["RPS"]


def test_export_confirms_overwrite_and_regions_reload(
    measured_dock, wait_until_idle, queue_answers, tmp_path
):
    queue_answers(tmp_path, tmp_path, False, tmp_path / "scan_space-MNI_dseg.nii.gz")
    for button in (
        measured_dock.export_step.export_button,
        measured_dock.export_step.export_button,
        measured_dock.regions_step.load_button,
    ):
        button.click()
        wait_until_idle(measured_dock)
    assert "Replace them?" in queue_answers.prompts[2]
    assert measured_dock.workspace.session.regions_path and not measured_dock.status.is_error
    assert read_cell(measured_dock, "Putamen", "L") == round(
        measure_patient().ratios.putamen_left, 2
    )


def test_export_names_patient_only_on_request(
    measured_dock, wait_until_idle, queue_answers, tmp_path
):
    dock, step = measured_dock, measured_dock.export_step
    assert not step.dicom_action.isEnabled()
    source = make_nm_volume(np.ones((4, 4, 3)), PatientID="H4471")
    scan = replace(simulate_patient(), source=save_datasets(tmp_path / "in", [source]) / "0.dcm")
    add_layer(dock.viewer, build_scan_layer(scan))
    dock.regions_step.register_button.click()
    wait_until_idle(dock)
    step.identifiers_action.trigger()
    step.dicom_action.trigger()
    assert step.report_button.text() == "Report: named, DICOM"
    queue_answers(tmp_path / "out")
    step.export_button.click()
    wait_until_idle(dock)
    paths = (tmp_path / "out").iterdir()
    identified = {path.name for path in paths if b"H4471" in path.read_bytes()}
    assert identified == {"0_report.html", "0_report.dcm"}


def test_labels_on_scan_grid_are_measured_without_registration(
    dock, wait_until_idle, queue_answers, monkeypatch, tmp_path
):
    def refuse_scan(*_):
        raise RegistrationError("This is not a head.")

    monkeypatch.setattr(custom_regions, "register_scan", refuse_scan)
    scan = simulate_patient()
    labels = TRUE_NORMALIZATION.resample_to_scan(measure_patient().regions.volume, scan.grid)
    write_label_image(tmp_path / "labels.nii.gz", labels, True)
    add_layer(dock.viewer, build_scan_layer(scan))
    queue_answers(tmp_path / "labels.nii.gz")
    dock.regions_step.load_button.click()
    wait_until_idle(dock)
    expected = measure_patient().ratios.putamen_right
    assert read_cell(dock, "Putamen", "R") == pytest.approx(expected, rel=0.08)
    assert dock.workspace.session.evaluation.measured.measurement.alignment == "labels"


def test_result_layer_deleted_stays_absent_until_requested(measured_dock, wait_until_idle):
    layers = measured_dock.viewer.layers
    names = [layer.name for layer in layers]
    layers.remove("SBR")
    measured_dock.workspace.update_results()
    wait_until_idle(measured_dock)
    assert "SBR" not in layers
    measured_dock.export_step.show_layer(LayerRole.SBR)
    wait_until_idle(measured_dock)
    assert [layer.name for layer in layers] == names


def test_spect_dock_reopened_keeps_edited_session_without_layers(
    measured_dock, wait_until_idle, qtbot
):
    viewer = measured_dock.viewer
    paint_right_caudate(measured_dock)
    viewer.layers.remove("first")
    add_layer(viewer, build_scan_layer(simulate_patient(), "second"))
    measured_dock.close()
    reopened = SpectDock(viewer)
    qtbot.addWidget(reopened)
    wait_until_idle(reopened)
    first, second = reopened.workspace.sessions
    assert first.regions.is_repainted
    assert reopened.workspace.session is second
