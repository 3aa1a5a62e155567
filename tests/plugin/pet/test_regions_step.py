import nibabel as nib
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QInputDialog

from napari_lpnt.imaging import coregistration
from napari_lpnt.imaging.resample import resample_volume
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.pet.tacs import write_curves
from napari_lpnt.plugin.layers.conversion import get_layer_volume, to_display, to_viewer
from napari_lpnt.plugin.widgets.pet.label_picker import LabelPicker


@pytest.fixture
def driver(driver, study):
    driver.open_scan(study.scan_path)
    return driver


def write_on_other_grid(data, study, path):
    """Write `data` with half the voxel size and a reversed x axis."""
    upsampled = data.repeat(2, 0).repeat(2, 1).repeat(2, 2)[::-1]
    to_coarse = nib.affines.from_matvec(np.diag([-0.5, 0.5, 0.5]), [len(data) - 0.75, -0.25, -0.25])
    nib.save(nib.Nifti1Image(upsampled, study.scan.grid.affine @ to_coarse), path)
    return path


def test_paint_and_undo_update_size_and_mean_curve(driver, study):
    tools = driver.dock.regions_step.mask_tools["target"]
    driver.click_button(tools.paint_button)
    layer = driver.find_layer("target")
    assert (layer.ndim, layer.mode) == (3, "paint")
    layer.paint((2, 4, 7), 1)
    driver.wait_until_idle()
    mask = driver.get_layer_data("target") > 0
    voxel_count = mask.sum()
    assert tools.size_label.text() == f"Target: {voxel_count} voxels, {voxel_count * 0.036:.1f} mL"
    tac = driver.dock.plots.get_page("Curves").tacs["target"]
    np.testing.assert_allclose(tac, study.scan.data[mask].mean(axis=0), rtol=1e-5)
    layer.undo()
    driver.wait_until_idle()
    assert tools.size_label.text() == "Target: none yet"
    assert not driver.dock.plots.is_tab_visible("Curves")


def test_grow_mask_seed_in_target_selects_target(driver, study):
    grid = study.scan.grid
    driver.select_mask_action("target", "Grow")
    driver.dock.regions_step.grow_mask(to_viewer(grid.to_world([7, 8, 2]), grid))
    assert np.array_equal(driver.session.masks["target"], study.target)


def test_import_mask_atlas_on_other_grid_is_undoable(driver, study, tmp_path, monkeypatch):
    def check_release_label(picker):
        picker.search_edit.setText("release")
        for index in range(picker.region_list.count()):
            if not (item := picker.region_list.item(index)).isHidden():
                item.setCheckState(Qt.CheckState.Checked)
        return True

    monkeypatch.setattr(LabelPicker, "exec", check_release_label)
    atlas = (7 * study.active + 3 * study.reference).astype(np.int16)
    path = write_on_other_grid(atlas, study, tmp_path / "atlas_dseg.nii")
    (tmp_path / "atlas_dseg.tsv").write_text("index\tname\n3\tcerebellum\n7\tRelease\n")
    driver.import_mask("target", study.directory / "target.nii.gz")
    driver.import_mask("target", path)
    assert np.array_equal(driver.session.masks["target"], study.active)
    assert driver.session.regions.find_dominant_region(np.argwhere(study.active)) == "Release"
    driver.find_layer("target").undo()
    driver.wait_until_idle()
    assert np.array_equal(driver.session.masks["target"], study.target)


def test_import_mask_probability_map_prompts_for_threshold(driver, study, tmp_path, monkeypatch):
    monkeypatch.setattr(QInputDialog, "getDouble", lambda *_: (0.6, True))
    probabilities = (0.4 * study.target + 0.4 * study.active).astype(np.float32)
    driver.import_mask("target", write_on_other_grid(probabilities, study, tmp_path / "p.nii"))
    assert np.array_equal(driver.session.masks["target"], study.active)


def test_import_mask_empty_file_keeps_current_mask(driver, study, tmp_path):
    driver.set_mask("target", study.target)
    empty_mask = np.zeros(study.target.shape, np.uint8)
    driver.import_mask("target", write_on_other_grid(empty_mask, study, tmp_path / "zeros.nii"))
    assert "empty" in driver.status_message
    assert np.array_equal(driver.session.masks["target"], study.target)


def test_import_layer_napari_4d_labels_sets_mask(driver, study):
    scan = driver.find_layer("scan")
    labels = np.zeros(scan.data.shape, np.uint8)
    labels[20] = to_display(study.active, study.scan.grid)
    driver.viewer.add_labels(labels, scale=scan.scale, translate=scan.translate, units=scan.units)
    driver.select_mask_action("target", "From a layer", 0)
    assert np.array_equal(driver.session.masks["target"], study.active)


def test_add_underlay_other_grid_keeps_resolution_below_scan(driver, study, tmp_path):
    path = write_on_other_grid(100 * study.active.astype(np.int16), study, tmp_path / "T1.nii")
    driver.select_entry(driver.dock.regions_step.underlay_menu, "Already", path)
    bottom_layer = driver.viewer.layers[0]
    assert bottom_layer.name == "T1"
    underlay = get_layer_volume(bottom_layer)
    assert not underlay.grid.is_equivalent(study.scan.grid)
    resampled = resample_volume(underlay, study.scan.grid, order=1)
    np.testing.assert_allclose(resampled, 100 * study.active, atol=1e-3)
    assert driver.find_layer("mean_image").opacity < 1


def test_import_mask_after_mri_registration_moves_with_mri(driver, study, tmp_path, monkeypatch):
    # The MRI's world coordinates exceed the scan's by 6 mm in y.
    transform = nib.affines.from_matvec(np.eye(3), [0, 6, 0])
    registration = coregistration.Coregistration(transform, 6, 1)
    monkeypatch.setattr(coregistration, "register_anatomical", lambda *_: registration)
    for name, data in (("T1", np.float32(study.target)), ("mask", np.uint8(study.active))):
        nib.save(
            nib.Nifti1Image(data, transform @ study.scan.grid.affine), tmp_path / f"{name}.nii"
        )
    driver.select_entry(driver.dock.regions_step.underlay_menu, "Register", tmp_path / "T1.nii")
    driver.import_mask("target", tmp_path / "mask.nii")
    driver.import_mask("reference", study.directory / "reference.nii.gz")
    assert np.array_equal(driver.session.masks["target"], study.active)
    assert np.array_equal(driver.session.masks["reference"], study.reference)


def test_find_regions_tracer_without_preset_is_refused(driver):
    step = driver.dock.regions_step
    driver.dock.workspace.update_acquisition(tracer="UCB-J")
    assert step.tracer_combo.currentText() == "UCB-J"
    driver.click_button(step.find_button)
    assert "no preset" in driver.status_message
    driver.select_entry(step.tracer_combo, "carfentanil")
    assert driver.session.get_fit_inputs().resolved_settings.ideal_bp == 1


def test_fit_reference_curve_matches_reference_mask(fitted_driver, study, tmp_path):
    driver = fitted_driver
    expected_bp = driver.session.fit_result.analysis.measures["BPND"]
    means = [study.scan.data[mask].mean(axis=0) for mask in (study.target, study.reference)]
    write_curves(tmp_path / "tacs.tsv", TacTable(("a", "cer"), np.array(means), study.scan.frames))
    driver.select_mask_action("reference", "Curve from a file", tmp_path / "tacs.tsv", 1)
    size_label = driver.dock.regions_step.mask_tools["reference"].size_label
    assert size_label.text() == "Reference: the curve cer"
    driver.run_fit()
    fit = driver.session.fit_result
    assert fit.inputs.reference.names == ("cer",)
    np.testing.assert_allclose(fit.analysis.measures["BPND"], expected_bp, rtol=1e-3)


def test_find_regions_registration_failure_keeps_masks(driver, study):
    driver.set_mask("target", study.target)
    driver.click_button(driver.dock.regions_step.find_button)
    assert driver.dock.status.is_error
    assert np.array_equal(driver.session.masks["target"], study.target)
