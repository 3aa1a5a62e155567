import shutil
import threading

import pytest
from cohorts import make_table_columns, save_table
from qtpy.QtCore import Qt
from qtpy.QtGui import QAction

from napari_lpnt.io.spect.cohort_table import read_cohort_table
from napari_lpnt.io.spect.model_file import read_model
from napari_lpnt.plugin.widgets.cohort.dock import CohortDock
from napari_lpnt.spect.methods import SBR_NAMES
from napari_lpnt.workflows.spect import training
from napari_lpnt.workflows.spect.sample_data import write_spect_cohort


@pytest.fixture(scope="module")
def simulated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("simulated")
    write_spect_cohort(directory, subject_count=2)
    return directory


@pytest.fixture
def scan_table(simulated_directory, tmp_path):
    """A table of two scans and a missing entry."""
    shutil.copytree(simulated_directory / "scans", tmp_path / "scans")
    paths = [*sorted((tmp_path / "scans").glob("*.nii.gz")), "gone.nii"]
    return save_table(tmp_path / "scans.csv", {"subject": ["a", "b", "c"], "scan": paths})


@pytest.fixture
def ratio_table(tmp_path):
    return save_table(tmp_path / "ratios.csv", make_table_columns(24))


@pytest.fixture
def dock(viewer, qtbot):
    dock = CohortDock(viewer)
    qtbot.addWidget(dock)
    return dock


@pytest.fixture
def click_button(dock, queue_answers, wait_until_idle):
    def click_and_wait(button, *answers):
        assert button.isEnabled()
        queue_answers(*answers)
        button.trigger() if isinstance(button, QAction) else button.click()
        wait_until_idle(dock)

    return click_and_wait


@pytest.fixture
def training_event(monkeypatch):
    """An event that blocks training until it is set."""
    training_event, load = threading.Event(), training.load_cohort
    monkeypatch.setattr(
        training, "load_cohort", lambda *args: training_event.wait(30) and load(*args)
    )
    yield training_event
    training_event.set()


def test_cohort_dock_empty_shows_prerequisites_and_tooltips(dock, find_missing_tooltips):
    assert all(
        "Open a cohort" in step.prerequisite_label.text()
        for step in (dock.review_step, dock.train_step, dock.compare_step)
    )
    assert find_missing_tooltips(dock) == []
    dock.resize(380, 700)
    dock.show()
    assert dock.review_step.height() < 80


def test_train_and_compare_with_joined_table(dock, click_button, tmp_path):
    columns = make_table_columns(24)
    ages = save_table(
        tmp_path / "ages.csv", {"subject": columns["subject"], "age": columns.pop("age")}
    )
    click_button(dock.source_step.open_button, save_table(tmp_path / "ratios.csv", columns))
    assert "12 normal, 12 abnormal. Join a table of ages" in dock.source_step.summary_label.text()
    assert "no scans" in dock.review_step.prerequisite_label.text()
    click_button(dock.train_step.run_button, tmp_path / "model")
    assert dock.status.is_error and "gives no ages" in dock.status.get_message()

    click_button(dock.source_step.join_button, ages)
    dock.train_step.method_combo.set_value("SQ15")
    click_button(dock.train_step.run_button, tmp_path / "model")
    dock.compare_step.methods_edit.setText("SQ1, sq 9")
    click_button(dock.compare_step.run_button, tmp_path / "out")

    assert (
        read_model(tmp_path / "model.lpnt-model").validation_summary
        in dock.train_step.summary_label.text()
    )
    assert {row["Method"] for row in dock.compare_step.table.get_row_texts()} == {"SQ1", "SQ9"}
    mtime_ns = (tmp_path / "out" / "comparison.tsv").stat().st_mtime_ns
    click_button(dock.compare_step.run_button, tmp_path / "out", False)
    assert (tmp_path / "out" / "comparison.tsv").stat().st_mtime_ns == mtime_ns
    assert not dock.train_step.stale_label.text()
    dock.source_step.reference_combo.set_value("cerebellum")
    assert (
        "changed" in dock.train_step.stale_label.text()
        and "changed" in dock.compare_step.stale_label.text()
    )


def test_train_names_outlying_control_and_includes_it_once_accepted(dock, click_button, tmp_path):
    columns, model_path = make_table_columns(48), tmp_path / "normals.lpnt-model"
    for name in ("caudate_left", "caudate_right", "putamen_left", "putamen_right"):
        columns[name][4] *= 0.2
    click_button(dock.source_step.open_button, save_table(tmp_path / "ratios.csv", columns))
    click_button(dock.train_step.run_button, model_path)
    outliers = dock.train_step.outlier_list.list_widget
    assert outliers.count() == 1 and "005" in outliers.item(0).text()
    assert read_model(model_path).control_scan_count == 23
    outliers.item(0).setCheckState(Qt.CheckState.Checked)
    assert dock.train_step.stale_label.text()
    click_button(dock.train_step.run_button, model_path)
    assert read_model(model_path).control_scan_count == 24
    assert outliers.item(0).checkState() == Qt.CheckState.Checked


def test_train_applies_phantom_calibration_and_sex_term(dock, click_button, tmp_path):
    columns, step = make_table_columns(48) | {"sex": ["F", "F", "M", "M"] * 12}, dock.source_step
    phantoms = dict.fromkeys(SBR_NAMES, (0.5, 1.5, 3.5)) | {"filling_ratio": [2, 4, 8]}
    click_button(step.open_button, save_table(tmp_path / "ratios.csv", columns))
    calibrate_action = step.calibration_panel.menu_button.menu().actions()[0]
    click_button(calibrate_action, save_table(tmp_path / "phantoms.csv", phantoms), tmp_path / "a")
    step.sex_checkbox.click()
    click_button(dock.train_step.run_button, tmp_path / "normals.lpnt-model")
    model = read_model(tmp_path / "normals.lpnt-model")
    assert model.has_sex_term and (tmp_path / "a" / "calibration.png").is_file()
    assert model.training_set.rows[:, 1].max() == pytest.approx(2 * max(columns["caudate_left"]))


def test_find_scans_restores_moved_archive(dock, click_button, scan_table, tmp_path):
    step = dock.source_step
    click_button(step.archive_button, tmp_path / "scans", tmp_path / "results" / "a" / "b")
    assert step.search_button.isHidden()
    (tmp_path / "scans").rename(tmp_path / "moved")
    click_button(step.open_button, step.table.path)
    assert not step.search_button.isHidden()
    click_button(step.search_button, tmp_path / "moved")
    assert step.search_button.isHidden() and all(entry.scan_path for entry in step.table.entries)


def test_review_table_fills_available_height(dock, click_button, scan_table, qtbot):
    click_button(dock.source_step.open_button, scan_table)
    dock.resize(380, 700)
    dock.show()
    qtbot.waitUntil(lambda: dock.review_step.table.height() > 350)
    assert dock.scroll_area.verticalScrollBar().maximum() == 0
    dock.review_step.next_button.click()
    assert dock.status.cancel_button.isVisible() is False, "A progress bar moves the buttons."


def test_review_archive_saves_labels_in_generated_table(dock, click_button, scan_table, tmp_path):
    click_button(dock.source_step.archive_button, tmp_path / "scans", tmp_path / "out")
    assert (
        "Measured 2 of 2" in dock.status.get_message()
        and not dock.review_step.label_buttons["normal"].isEnabled()
    )
    click_button(dock.review_step.next_button)
    first = dock.viewer.layers[0].data.copy()
    click_button(dock.review_step.label_buttons["normal"])
    assert len(dock.viewer.layers) == 2 and (dock.viewer.layers[0].data != first).any()
    click_button(dock.review_step.label_buttons["abnormal"])

    entries = read_cohort_table(tmp_path / "out" / "cohort.tsv").entries
    assert [(entry.diagnosis, entry.is_accepted) for entry in entries] == [
        ("normal", True),
        ("abnormal", True),
    ]
    assert entries[1].subject in dock.viewer.layers[0].name


def test_review_accepts_only_displayed_scan(
    dock, click_button, wait_until_idle, scan_table, tmp_path
):
    label_buttons, layers, original = (
        dock.review_step.label_buttons,
        dock.viewer.layers,
        scan_table.read_bytes(),
    )
    click_button(dock.source_step.open_button, scan_table)
    dock.review_step.next_button.click()
    assert not label_buttons["normal"].isEnabled()
    dock.review_step.next_button.click()
    wait_until_idle(dock)
    assert layers[0].name == "Review b scan"
    layers[0].name = "renamed"
    layers.pop(1)
    assert not label_buttons["normal"].isEnabled()

    dock.viewer.dims.ndisplay = 3
    click_button(dock.review_step.previous_button)
    assert [layer.name for layer in layers] == ["Review a scan", "Review a regions"]
    click_button(label_buttons["abnormal"], None)
    assert dock.review_step.row_index == 0
    dock.review_step.show_scan(2)
    wait_until_idle(dock)
    assert "failed" in dock.review_step.caption_label.text() and not any(
        layer.visible for layer in layers
    )
    assert not label_buttons["accepted"].isEnabled()
    assert [row["QC"] for row in dock.review_step.table.get_row_texts()] == ["pass", "pass", "fail"]
    click_button(label_buttons["excluded"], tmp_path / "reviewed.tsv")

    assert [
        entry.is_accepted for entry in read_cohort_table(tmp_path / "reviewed.tsv").entries
    ] == [
        None,
        None,
        False,
    ]
    assert scan_table.read_bytes() == original


def test_open_table_invalid_shows_error_and_keeps_previous(
    dock, click_button, ratio_table, tmp_path
):
    click_button(dock.source_step.open_button, ratio_table)
    click_button(dock.source_step.open_button, save_table(tmp_path / "bad.csv", {"height": [1]}))
    assert dock.status.is_error and "neither" in dock.status.get_message()
    assert dock.source_step.table.path == ratio_table
    dock.compare_step.methods_edit.setText("ML99")
    click_button(dock.compare_step.run_button)
    assert "no method 'ML99'" in dock.status.get_message()


@pytest.mark.parametrize("interruption", ["cancel", "close", "another table"])
def test_training_interrupted_writes_nothing(
    dock, click_button, queue_answers, training_event, ratio_table, tmp_path, interruption
):
    click_button(dock.source_step.open_button, ratio_table)
    queue_answers(tmp_path / "model")
    dock.train_step.run_button.click()
    assert not dock.train_step.run_button.isEnabled()
    if interruption == "another table":
        click_button(dock.source_step.open_button, True, ratio_table)
    else:
        dock.status.cancel_button.click() if interruption == "cancel" else dock.close()
    training_event.set()
    dock.jobs._pool.shutdown()
    assert not list(tmp_path.glob("model*")) and dock.train_step.results_panel.isHidden()
    assert dock.train_step.run_button.isEnabled()
