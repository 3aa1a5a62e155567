import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from napari_lpnt.plugin.layers.canvas import get_overlay_texts


@pytest.fixture
def untimed_path(study, tmp_path):
    """The scan without its sidecar."""
    return shutil.copy(study.scan_path, tmp_path / "untimed.nii.gz")


@pytest.fixture
def unoriented_path(study, tmp_path):
    """The scan without a qform or sform."""
    image = nib.Nifti1Image(study.scan.data, None)
    image.header.set_zooms((3, 3, 4, 1))
    nib.save(image, tmp_path / "unoriented.nii")
    shutil.copy(study.directory / "sub-01_pet.json", tmp_path / "unoriented.json")
    return tmp_path / "unoriented.nii"


def get_note_codes(session):
    return [note.code for note in session.data.notes]


def test_steps_missing_input_show_prerequisite(driver, study):
    dock = driver.dock
    assert dock.regions_step.prerequisite_label.text() == "Open a scan first."
    driver.open_scan(study.scan_path)
    assert driver.fit_hint == "Find or paint the target and the reference."
    assert dock.significance_step.prerequisite_label.text() == "Fit first."
    for role in ("target", "reference"):
        driver.import_mask(role, study.directory / f"{role}.nii.gz")
    driver.run_fit()
    assert driver.status_message == driver.fit_hint == "Enter the challenge time."


def test_timing_panel_missing_sidecar_requests_each_field(driver, untimed_path):
    driver.open_scan(untimed_path)
    panel = driver.dock.scan_step.timing_panel
    assert panel.isExpanded()
    assert "frame times" in driver.fit_hint
    driver.enter_text(panel.schedule_edit, "10x60, 26x180")
    assert "36 frames, but untimed has 37" in driver.status_message
    driver.enter_text(panel.schedule_edit, "10x60, 27x180")
    assert driver.session.scan.frames.end[-1] == 91
    assert "decay-corrected" in driver.fit_hint
    driver.select_entry(panel.decay_combo, "Not corrected")
    assert "isotope" in driver.fit_hint
    driver.select_entry(panel.isotope_combo, "F18")
    assert (driver.session.scan.isotope, driver.session.scan.decay_corrected) == ("F18", False)
    assert not panel.isExpanded()


def test_timing_file_ambiguous_unit_prompts_for_unit(driver, untimed_path, tmp_path):
    rows = [f"{3 * index},{3 * index + 3}" for index in range(37)]
    (tmp_path / "times.csv").write_text("\n".join(["start,end", *rows]))
    driver.open_scan(untimed_path)
    driver.click_button(driver.dock.scan_step.timing_panel.file_button, tmp_path / "times.csv", 1)
    assert "unit" in driver.queue_answers.prompts[-1]
    assert driver.session.scan.frames.end[-1] == 111


def test_open_scan_invalid_sidecar_opens_without_timing(driver, untimed_path, tmp_path):
    sidecar = {"FrameTimesStart": [0, 60], "FrameDuration": [60, 60]}
    (tmp_path / "untimed.json").write_text(json.dumps(sidecar))
    driver.open_scan(untimed_path)
    assert driver.session.scan.frames is None
    assert "timing_unusable" in get_note_codes(driver.session)
    assert "37" in driver.status_message


def test_timing_panel_table_and_injection_edits_update_frames(driver, study):
    driver.prepare_fit(study)
    panel = driver.dock.scan_step.timing_panel
    panel.table.native.item(0, 1).setText("90")
    driver.run_fit()
    assert "Frame 2 overlaps" in driver.status_message
    panel.table.native.item(1, 0).setText("90")
    assert driver.session.scan.frames.start[1] == 1.5
    driver.enter_text(panel.injection_spin, "0.5")
    assert driver.session.scan.frames.start[:2].tolist() == [-0.5, 1]
    driver.click_button(driver.dock.scan_step.mean_image_button)
    driver.viewer.dims.set_current_step(0, 1)
    assert get_overlay_texts(driver.viewer)["bottom_left"] == "Frame 2 of 37: 1–1.5 min"


def test_orientation_selected_sets_side_and_applies_to_next_scan(driver, study, unoriented_path):
    driver.prepare_fit(study, unoriented_path)
    driver.run_fit()
    table = driver.dock.significance_step.table
    assert get_overlay_texts(driver.viewer)["middle_left"] == "?"
    assert table.get_row_texts()[0]["Side"] == "unknown"
    assert "unknown_orientation" in get_note_codes(driver.session)

    driver.select_entry(driver.dock.scan_step.orientation_combo, "LAS")
    assert driver.find_layer("clusters") is None
    assert "unknown_orientation" not in get_note_codes(driver.session)
    driver.select_entry(driver.dock.scan_step.orientation_combo, "RAS")
    assert np.array_equal(driver.get_layer_data("target"), study.target)
    driver.run_fit()
    assert table.get_row_texts()[0]["Side"] == "left"
    driver.open_scan(unoriented_path)
    assert nib.aff2axcodes(driver.session.scan.grid.affine) == ("R", "A", "S")


def test_open_directory_multiple_scans_prompts_for_series(driver, study, tmp_path):
    for name in ("rest", "task"):
        shutil.copy(study.scan_path, tmp_path / f"{name}.nii.gz")
    driver.select_entry(driver.dock.scan_step.open_menu, "Folder", tmp_path, 1)
    assert "several series" in driver.queue_answers.prompts[-1]
    assert "task" in driver.session.options.series


def test_reload_external_layers_other_reader_restores_geometry(driver, study):
    from napari.layers._source import layer_source

    with layer_source(path=str(study.scan_path), reader_plugin="napari"):
        external_layer = driver.viewer.add_image(study.scan.data.T)
    driver.wait_until_idle()
    assert external_layer not in driver.viewer.layers
    assert driver.session.scan.grid.is_equivalent(study.scan.grid)


def test_open_scan_invalid_file_reports_error_and_keeps_state(fitted_driver, study, tmp_path):
    driver, truncated_path = fitted_driver, tmp_path / "partial.nii.gz"
    truncated_path.write_bytes(study.scan_path.read_bytes()[:5000])
    session, layers = driver.session, list(driver.viewer.layers)
    cases = {truncated_path: "partial.nii.gz", study.directory / "target.nii.gz": "is a 3D image"}
    for path, expected_text in cases.items():
        driver.open_scan(path)
        assert driver.dock.status.is_error
        assert expected_text in driver.status_message
    assert driver.session is session
    assert list(driver.viewer.layers) == layers
