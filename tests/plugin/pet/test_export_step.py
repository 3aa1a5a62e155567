import errno
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from napari.layers import Layer

from napari_lpnt.errors import InputError
from napari_lpnt.imaging import coregistration
from napari_lpnt.imaging.resample import resample_volume
from napari_lpnt.io.images.nifti import write_nifti, write_scan
from napari_lpnt.io.pet.settings_file import read_settings
from napari_lpnt.plugin.layers.conversion import get_layer_volume
from napari_lpnt.plugin.pet.input_loader import build_scan_session
from napari_lpnt.plugin.writers import write_labels


@pytest.fixture(autouse=True)
def disable_report(monkeypatch):
    """The report takes seconds to write, and test_real_window.py covers it."""
    monkeypatch.setattr("napari_lpnt.report.pet.write_scan_report", lambda *_: None)


def read_significant_mask(output_directory):
    (path,) = output_directory.glob("*_desc-significant_mask.nii.gz")
    return nib.load(path).get_fdata() > 0


def test_export_is_reproduced_by_cli_and_reloaded(fitted_driver, study, tmp_path, run_lpnt):
    driver, step = fitted_driver, fitted_driver.dock.significance_step
    output_directory, rerun_directory = tmp_path / "out", tmp_path / "rerun"
    driver.enter_text(step.p_eff_spin, "7.25")
    expected_mask = driver.get_layer_data("clusters") > 0
    driver.export_results(output_directory)
    assert np.array_equal(read_significant_mask(output_directory), expected_mask)
    mask_options = [
        f"--{role}={output_directory}/sub-01_desc-{role}_mask.nii.gz"
        for role in ("target", "reference")
    ]
    result = run_lpnt(
        "fit", study.scan_path, *mask_options, "--settings", output_directory, "-o", rerun_directory
    )
    assert result.exit_code == 0, result.stderr
    assert np.array_equal(read_significant_mask(rerun_directory), expected_mask)

    driver.viewer.layers.clear()
    driver.viewer.open(output_directory, plugin="napari-lpnt")
    driver.wait_until_idle()
    assert step.p_eff_spin.value() == 7.25
    assert np.array_equal(driver.get_layer_data("clusters") > 0, expected_mask)
    assert np.array_equal(driver.session.masks["reference"], study.reference)
    assert not driver.fit_hint
    driver.enter_text(step.size_spin, "500")
    assert not driver.get_layer_data("clusters").any()


def test_load_results_modified_scan_is_not_displayed(driver, study, tmp_path, monkeypatch):
    # Other tests have recorded an unmodified copy of the scan.
    monkeypatch.setenv("LPNT_STATE_DIR", str(tmp_path / "state"))
    scan_path = shutil.copytree(study.directory, tmp_path / "study") / study.scan_path.name
    driver.prepare_fit(study, scan_path)
    driver.run_fit()
    driver.export_results(tmp_path / "out")
    nib.save(nib.Nifti1Image(study.scan.data[::-1], study.scan.grid.affine), scan_path)
    driver.open_results(tmp_path / "out")
    assert "has changed" in driver.dock.regions_step.prerequisite_label.text()
    assert driver.find_layer("mean_image") is None
    driver.enter_text(driver.dock.significance_step.p_eff_spin, "9")
    assert driver.get_layer_data("clusters")[study.active].any()


def test_load_results_on_other_machine_finds_runs_and_restores_view(
    driver, study, tmp_path, monkeypatch
):
    directory, step = tmp_path / "data", driver.dock.scan_step
    directory.mkdir()
    paths = [directory / f"run-{number}_pet.nii" for number in (1, 2)]
    for path, frames in zip(paths, (slice(0, 18), slice(18, None)), strict=True):
        scan = study.scan
        write_scan(path, replace(scan, data=scan.data[..., frames], frames=scan.frames[frames]))
    write_nifti(directory / "T1.nii", np.float32(study.target), study.scan.grid)
    driver.select_entry(step.open_menu, "Runs", paths[1:], paths[:1], None)
    assert np.array_equal(driver.session.scan.data, study.scan.data)
    driver.prepare_inputs(study)
    driver.select_entry(driver.dock.regions_step.underlay_menu, "Already", directory / "T1.nii")
    driver.run_fit()
    driver.select_entry(driver.dock.significance_step.map_menu, "Occupancy")
    driver.find_layer("occupancy").contrast_limits = (5, 30)
    expected = driver.get_layer_data("occupancy").copy()
    driver.export_results(tmp_path / "out")
    assert not any(str(tmp_path) in path.read_text() for path in tmp_path.glob("out/*.json"))

    monkeypatch.setenv("LPNT_STATE_DIR", str(tmp_path / "state"))
    driver.viewer.layers.clear()
    driver.open_results(tmp_path / "out")
    assert driver.session.missing_scan_message
    driver.click_button(step.search_button, tmp_path)
    assert np.array_equal(driver.session.scan.data, study.scan.data)
    assert [layer.name for layer in driver.viewer.layers if layer.visible] == [
        "T1",
        "Occupancy (%)",
    ]
    assert driver.find_layer("occupancy").contrast_limits == [5, 30]
    np.testing.assert_array_equal(driver.get_layer_data("occupancy"), expected)
    assert not driver.fit_hint


def test_rest_scan_is_compared_exported_and_reloaded(driver, study, tmp_path):
    rest_tac = study.scan.data[study.target & ~study.active].mean(axis=0)
    reference_tac = study.scan.data[~study.target].mean(axis=0)
    rest_data = np.where(study.target[..., None], rest_tac, reference_tac)
    rest_data *= np.random.default_rng(1).normal(2, 0.08, rest_data.shape)
    write_scan(tmp_path / "rest.nii", replace(study.scan, data=rest_data))
    dock = driver.dock
    driver.prepare_fit(study)
    driver.select_entry(dock.fit_step.rest.menu, "Open", [study.scan_path])
    assert "task scan itself" in driver.status_message
    driver.select_entry(dock.fit_step.rest.menu, "Open", [tmp_path / "rest.nii"])
    driver.run_fit()
    rows = dock.plots.get_page("ΔBP").get_row_texts()
    right_change, left_change = (float(row["ΔBPND %"]) for row in rows[1:])
    assert abs(right_change) < 2 < left_change
    plotted_values = dock.plots.get_page("Fit").rest_points.getData()[1]
    np.testing.assert_allclose(plotted_values[-20:], rest_tac[-20:], rtol=0.03)

    driver.export_results(tmp_path / "out")
    driver.open_results(tmp_path / "out")
    assert driver.fit_hint == "Rest scan: rest.nii."
    assert dock.plots.get_page("ΔBP").get_row_texts() == rows
    driver.select_entry(dock.fit_step.rest.menu, "Remove")
    assert "rest scan changed" in driver.fit_hint


def test_load_results_of_0_1_0_p_eff_edit_announces_paper_test(driver, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "stored" / "0.1.0.zip", tmp_path)
    state_path = min(tmp_path.rglob("*_state.npz"))
    driver.open_results(state_path.with_name(state_path.name.replace("state.npz", "settings.json")))
    assert driver.session.settings.p_eff == "scan"
    driver.enter_text(driver.dock.significance_step.p_eff_spin, "7")
    assert driver.session.settings.p_eff == 7
    assert "unpooled" in driver.status_message


def test_export_scan_without_file_writes_scan(driver, study, tmp_path):
    list(driver.dock.scan_step.show_loaded_data(build_scan_session(study.scan)))
    driver.session.settings = driver.session.settings.changed(challenge=40, replicates=19)
    driver.set_mask("target", study.target)
    driver.set_mask("reference", study.reference)
    driver.run_fit()
    driver.export_results(tmp_path / "out")
    driver.open_results((tmp_path / "out").rename(tmp_path / "new"))
    assert np.array_equal(driver.session.scan.data, study.scan.data)
    assert driver.session.scan.source.parent.name == "new"


def test_export_existing_or_stale_results_requires_confirmation(fitted_driver, study, tmp_path):
    driver = fitted_driver
    driver.export_results(tmp_path)
    driver.enter_text(driver.dock.significance_step.size_spin, "500")
    driver.export_results(tmp_path, False)
    assert read_significant_mask(tmp_path).any()
    driver.set_mask("target", study.active)
    driver.export_results(True, tmp_path, True)
    assert "target changed" in driver.queue_answers.prompts[-3]
    assert not read_significant_mask(tmp_path).any()


def test_export_disk_full_reports_error_and_writes_nothing(fitted_driver, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("napari_lpnt.report.pet.write_scan_report", raise_disk_full)
    fitted_driver.export_results(tmp_path)
    assert "is full" in fitted_driver.status_message
    assert not list(tmp_path.iterdir())
    assert fitted_driver.get_layer_data("clusters").any()


def test_save_settings_round_trips(fitted_driver, tmp_path):
    driver, dock, path = fitted_driver, fitted_driver.dock, tmp_path / "settings.json"
    driver.enter_setting("pool_fwhm", "4.5")
    expected = driver.session.settings
    driver.click_button(dock.export_step.settings_button, path)
    assert read_settings(path) == expected
    driver.enter_setting("pool_fwhm", "0")
    dock.fit_step.settings_section.expand()
    driver.click_button(dock.fit_step.load_button, path)
    assert driver.session.settings == expected


def test_outputs_never_replace_inputs(fitted_driver, study, tmp_path):
    driver, output_directory = fitted_driver, tmp_path / "out"
    driver.export_results(output_directory)
    for path in [*output_directory.glob("*.*sv"), *output_directory.glob("*_settings.json")]:
        assert study.directory.name not in path.read_text(encoding="utf-8")

    def import_layer_copy(path):
        (layer,) = driver.viewer.open(path, plugin="napari-lpnt")
        # Like "Convert to Labels", this makes a layer that has no `source`.
        driver.viewer.add_layer(Layer.create(*layer.as_layer_data_tuple()))
        driver.select_mask_action("reference", "From a layer", 0)

    for suffix, import_mask in (
        ("desc-target_mask", partial(driver.import_mask, "reference")),
        ("desc-reference_mask", partial(driver.import_mask, "reference")),
        ("model-lpntPET_desc-significant_mask", import_layer_copy),
    ):
        driver.session.imported_paths.clear()
        path = output_directory / f"sub-01_{suffix}.nii.gz"
        write_nifti(path, study.reference, study.scan.grid)
        expected = path.read_bytes()
        import_mask(path)
        driver.export_results(output_directory, True)
        assert f"sub-01_{suffix}." in driver.status_message
        assert "is an input" in driver.status_message
        with pytest.raises(InputError, match="is an input"):
            write_labels(str(path), *driver.find_layer("target").as_layer_data_tuple()[:2])
        assert path.read_bytes() == expected

    driver.click_button(
        driver.dock.export_step.settings_button, study.directory / "sub-01_pet.json"
    )
    assert "sub-01_pet.json is an input" in driver.status_message


def test_load_results_of_fit_with_anatomical_restores_mri_and_report(
    driver, study, tmp_path, run_lpnt, monkeypatch
):
    # The MRI has half the voxel size, and its world coordinates exceed the scan's by 6 mm in y.
    transform = nib.affines.from_matvec(np.eye(3), [0, 6, 0])
    registration = coregistration.Coregistration(transform, 6, 1)
    monkeypatch.setattr(coregistration, "register_anatomical", lambda *_, **__: registration)
    to_coarse = nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    for name, mask in (("T1", study.active), ("target", study.target)):
        data = np.kron(mask, np.ones((2, 2, 2), np.uint8))
        affine = transform @ study.scan.grid.affine @ to_coarse
        nib.save(nib.Nifti1Image(data, affine), tmp_path / f"{name}.nii")
    result = run_lpnt(
        *("fit", study.scan_path, "--anatomical", tmp_path / "T1.nii", "--challenge", "40"),
        *("--target", tmp_path / "target.nii", "--reference", study.directory / "reference.nii.gz"),
        *("--replicates", "99", "-o", tmp_path / "cli"),
    )
    assert result.exit_code == 0, result.stderr
    (tmp_path / "cli" / "sub-01_model-lpntPET_report.html").touch()
    driver.open_results(tmp_path / "cli")
    assert driver.dock.export_step.report_button.isVisibleTo(driver.dock)
    driver.select_entry(driver.dock.significance_step.map_menu, "Occupancy")
    driver.export_results(tmp_path / "out")
    driver.viewer.layers.clear()
    driver.open_results(tmp_path / "out")
    underlay = get_layer_volume(driver.find_layer("underlay"))
    np.testing.assert_allclose(underlay.grid.voxel_size, study.scan.grid.voxel_size / 2)
    assert np.array_equal(resample_volume(underlay, study.scan.grid, order=1) > 0.5, study.active)
    visible_names = [layer.name for layer in driver.viewer.layers if layer.visible]
    assert visible_names == ["T1", "Occupancy (%)"]
    assert driver.viewer.layers.selection.active is driver.find_layer("occupancy")


def test_load_results_of_batch_prompts_for_scan(driver, study, tmp_path):
    driver.open_results(study.directory)
    assert "has no results" in driver.status_message
    shutil.unpack_archive(Path(__file__).parents[2] / "stored" / "0.1.0.zip", tmp_path)
    shutil.copytree(tmp_path / "batch" / "sub-01", tmp_path / "batch" / "sub-02")
    for path in tmp_path.glob("batch/sub-02/pet/*"):
        path.rename(path.with_name(path.name.replace("sub-01", "sub-02")))
    driver.open_results(tmp_path / "batch", 1)
    assert driver.session.name == "sub-02_task-smoke"
