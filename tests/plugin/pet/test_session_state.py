"""Consistency of the session when layers, scans or settings change during or after a fit."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.plugin.layers.conversion import get_layer_volume
from napari_lpnt.plugin.widgets.pet.dock import PetDock
from napari_lpnt.workflows.pet import pipeline


@pytest.fixture
def paused_driver(driver, study, monkeypatch):
    """A driver whose fit is blocked in its worker until `resume_fit()` is called."""
    resume_event, fit_inputs, fit_calls = threading.Event(), pipeline.fit_inputs, []

    def fit_after_resume(*args, **kwargs):
        fit_calls.append(args)
        resume_event.wait(30)
        return fit_inputs(*args, **kwargs)

    def resume_fit():
        resume_event.set()
        driver.wait_until_idle()

    monkeypatch.setattr(pipeline, "fit_inputs", fit_after_resume)
    driver.prepare_fit(study)
    driver.run_fit(wait=False)
    driver.resume_fit, driver.fit_calls = resume_fit, fit_calls
    yield driver
    resume_event.set()


def get_masks(viewer):
    return [get_layer_volume(viewer.layers[name]).data > 0 for name in ("Target", "Reference")]


def test_fit_second_click_starts_no_job(paused_driver):
    driver = paused_driver
    driver.dock.fit_step.fit_button.click()
    driver.resume_fit()
    assert len(driver.fit_calls) == 1
    driver.run_fit()
    assert [layer.name for layer in driver.viewer.layers].count("Clusters") == 1
    assert len(driver.viewer.layers) == 5


def test_fit_layers_renamed_and_3d_view_completes(paused_driver, study):
    driver = paused_driver
    for index, layer in enumerate(driver.viewer.layers):
        layer.name = f"Layer {index}"
    driver.viewer.dims.ndisplay = 3
    driver.resume_fit()
    assert driver.get_layer_data("clusters")[study.active].all()
    assert not driver.fit_hint


def test_fit_mask_deleted_is_restorable(paused_driver, study):
    driver = paused_driver
    driver.viewer.layers.remove("Target")
    driver.resume_fit()
    assert "target changed" in driver.fit_hint
    driver.select_mask_action("target", "Bring back")
    assert np.array_equal(get_masks(driver.viewer), [study.target, study.reference])
    assert not driver.fit_hint


def test_fit_mask_painted_is_stale_until_undo(paused_driver, study):
    driver = paused_driver
    driver.find_layer("target").paint((0, 0, 0), 1)
    driver.resume_fit()
    assert np.array_equal(driver.session.fit_result.analysis.target, study.target)
    assert "out of date" in driver.fit_hint
    driver.find_layer("target").undo()
    driver.wait_until_idle()
    assert not driver.fit_hint


def test_session_frames_layer_deleted_keeps_scan_and_fit(fitted_driver, study):
    driver, dock = fitted_driver, fitted_driver.dock
    driver.viewer.layers.remove(driver.find_layer("scan"))
    driver.wait_until_idle()
    assert dock.export_step.export_button.isVisibleTo(dock)
    driver.click_button(dock.scan_step.mean_image_button)
    assert driver.find_layer("scan").visible
    assert np.array_equal(driver.get_layer_data("scan"), study.scan.data)


def test_inherit_settings_explicit_onsets_shift_with_challenge(driver, study, tmp_path):
    driver.prepare_fit(study)
    driver.enter_setting("onsets", "35,41")
    write_scan(tmp_path / "late.nii", replace(study.scan, suggested_challenge=65))
    driver.open_scan(tmp_path / "late.nii")
    assert driver.session.settings.onsets == (60, 66)
    driver.open_scan(study.scan_path)
    assert driver.session.settings.onsets is None


def test_fit_scan_deleted_keeps_masks(paused_driver, study):
    driver = paused_driver
    for role in ("scan", "mean_image"):
        driver.viewer.layers.remove(driver.find_layer(role))
    driver.resume_fit()
    assert driver.session is None
    assert "Clusters" not in driver.viewer.layers
    assert np.array_equal(get_masks(driver.viewer), [study.target, study.reference])


def test_fit_other_scan_opened_discards_result(paused_driver, study):
    driver = paused_driver
    driver.open_scan(study.scan_path)
    driver.resume_fit()
    assert driver.session.fit_result is None
    assert "Clusters" not in driver.viewer.layers


def test_fit_cancelled_can_be_restarted(paused_driver, study):
    driver = paused_driver
    driver.click_button(driver.dock.status.cancel_button)
    driver.resume_fit()
    assert driver.session.fit_result is None
    driver.run_fit()
    assert driver.get_layer_data("clusters")[study.active].all()


def test_dock_closed_during_fit_recovers_session_on_reopen(paused_driver, study, create_driver):
    paused_driver.dock.close()
    paused_driver.resume_fit()
    assert "Clusters" not in paused_driver.viewer.layers
    driver = create_driver(PetDock(paused_driver.viewer))
    driver.wait_until_idle()
    driver.run_fit()
    assert driver.get_layer_data("clusters")[study.active].all()


def test_activate_session_two_scans_keep_separate_state(fitted_driver, study):
    driver, dock = fitted_driver, fitted_driver.dock
    first_session, layers = driver.session, list(driver.viewer.layers)
    visibility = [layer.visible for layer in layers]
    driver.open_scan(study.scan_path)
    assert not any(layer.visible for layer in layers)
    assert dock.significance_step.prerequisite_label.text() == "Fit first."
    assert not dock.plots.is_tab_visible("Fit")
    assert driver.session.masks["target"] is None
    assert (driver.session.settings.replicates, driver.session.settings.challenge) == (99, None)

    driver.select_entry(dock.scan_step.session_combo, "1. ")
    assert driver.session is first_session
    assert [layer.visible for layer in layers] == visibility
    assert dock.significance_step.table.get_row_texts()[0]["Side"] == "left"


def test_threshold_change_recreates_deleted_clusters_layer(fitted_driver):
    fitted_driver.viewer.layers.remove("Clusters")
    fitted_driver.dock.significance_step.size_slider.setValue(3)
    fitted_driver.wait_until_idle()
    assert fitted_driver.viewer.layers["Clusters"].data.any()


def test_fit_transformed_mask_is_rejected(driver, study):
    driver.prepare_fit(study)
    translation = np.eye(4)
    translation[2, 3] = 6
    driver.find_layer("target").affine = translation
    driver.run_fit()
    assert "transform tool" in driver.status_message
    assert driver.session.fit_result is None
