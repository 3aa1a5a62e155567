from functools import partial

import numpy as np
import pytest

from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.pet.tacs import write_curves
from napari_lpnt.pet.settings import Settings
from napari_lpnt.plugin.layers.conversion import find_voxel_index, from_display, to_viewer
from napari_lpnt.plugin.widgets.pet import plan_dialog
from napari_lpnt.plugin.widgets.pet.dock import PetDock
from napari_lpnt.workflows.pet.scan import fit_scan


def test_fit_default_settings_matches_fit_scan(fitted_driver, study):
    driver, step = fitted_driver, fitted_driver.dock.significance_step
    settings = Settings(challenge=40, replicates=99)
    assert driver.session.settings == settings
    expected = fit_scan(study.scan_path, study.target, study.reference, settings)
    clusters = driver.get_layer_data("clusters")
    assert np.array_equal(clusters > 0, expected.significant.data)
    assert clusters[study.active].all()
    assert not driver.find_layer("clusters").editable
    driver.select_entry(step.map_menu, "γ")
    expected_gamma = np.where(clusters > 0, expected.map("gamma").data, np.nan)
    np.testing.assert_array_equal(driver.get_layer_data("gamma"), expected_gamma)
    assert step.table.get_row_texts()[0]["Side"] == "left"
    assert step.false_positive_label.text() == expected.threshold_result.false_positive_summary


def test_threshold_change_updates_clusters_without_refit(fitted_driver):
    driver, step = fitted_driver, fitted_driver.dock.significance_step
    fit = driver.session.fit_result
    driver.select_entry(step.map_menu, "ΔAICc")
    driver.select_entry(step.p_eff_combo, "paper, typed")
    step.size_slider.setValue(1)
    voxel_counts, summaries = [], set()
    for p_eff in ("4", "9.5"):
        driver.enter_text(step.p_eff_spin, p_eff)
        significant_mask = driver.get_layer_data("clusters") > 0
        voxel_counts.append(significant_mask.sum())
        summaries.add(step.false_positive_label.text())
        assert np.array_equal(significant_mask, driver.get_layer_data("dAICc") < 0)
    assert voxel_counts[0] > voxel_counts[1] > 0
    assert len(summaries) == 2
    assert all("unpooled" in summary for summary in summaries)
    assert (step.p_eff_combo.get_value(), step.auto_checkbox.isChecked()) == ("typed", False)
    driver.enter_text(step.p_eff_spin, "4")
    driver.select_entry(step.metric_combo, "BIC")
    assert np.count_nonzero(driver.get_layer_data("clusters")) < voxel_counts[0]
    driver.enter_text(step.size_spin, "500")
    assert step.summary_label.text() == "No significant cluster."
    assert not driver.get_layer_data("clusters").any()
    assert driver.session.fit_result is fit
    assert not driver.fit_hint


def test_calibrated_test_small_edits_keep_mask(fitted_driver):
    driver, step = fitted_driver, fitted_driver.dock.significance_step
    initial_mask, p_eff = driver.get_layer_data("clusters") > 0, round(step.p_eff_spin.value(), 2)
    driver.click_button(step.auto_checkbox)
    assert driver.session.settings.min_cluster == step.size_spin.value()
    assert np.array_equal(driver.get_layer_data("clusters") > 0, initial_mask)
    driver.enter_text(step.p_eff_spin, f"{p_eff - 0.02:.2f}")
    assert driver.session.settings.p_eff == "scan"
    assert driver.session.settings.voxel_rate == pytest.approx(0.0505, abs=0.0005)
    assert step.p_eff_spin.value() == pytest.approx(p_eff - 0.02)
    assert np.count_nonzero((driver.get_layer_data("clusters") > 0) != initial_mask) <= 1
    driver.enter_text(step.p_eff_spin, "30")
    assert (driver.session.settings.p_eff, driver.session.settings.voxel_rate) == ("scan", 0.001)
    assert step.p_eff_spin.value() < 30
    driver.select_entry(step.p_eff_combo, "calibrated")
    assert np.array_equal(driver.get_layer_data("clusters") > 0, initial_mask)


def test_inspector_row_click_and_hover_plot_curves(fitted_driver, study):
    driver, viewer, grid = fitted_driver, fitted_driver.viewer, study.scan.grid
    page = driver.dock.plots.get_page("Fit")
    viewer.dims.set_point((1, 2, 3), (-99, -99, -99))
    driver.dock.significance_step.table.row_selected.emit(0)
    assert study.active[find_voxel_index(viewer.dims.point, grid)]
    expected_tac = study.scan.data[driver.get_layer_data("clusters") == 1].mean(axis=0)
    np.testing.assert_allclose(page.curve.data, expected_tac, rtol=1e-5)

    viewer.cursor.position = (0, *to_viewer(grid.to_world([9, 7, 2]), grid))
    np.testing.assert_allclose(page.curve.data, study.scan.data[9, 7, 2])
    assert page.caption.text().endswith("no significant release")
    viewer.cursor.position = (0, *to_viewer(grid.to_world([0, 0, 0]), grid))
    assert page.caption.text().startswith("Cluster 1")
    assert "γ" in page.caption.text()

    regions = driver.dock.plots.get_page("Regions")
    assert [regions.get_row_texts()[1][key] for key in ("Region", "Occupancy %")] == [
        "right target",
        "–",
    ]
    regions.row_selected.emit(1)
    voxel = find_voxel_index(viewer.dims.point, grid)
    assert study.target[voxel] and grid.to_world(np.array(voxel))[0] > 0
    assert page.caption.text().endswith("no significant release")


def test_add_map_movie_is_lazy_and_follows_clusters(fitted_driver, study):
    for name in ("γ", "Dopamine movie"):
        fitted_driver.select_entry(fitted_driver.dock.significance_step.map_menu, name)
    movie = fitted_driver.find_layer("movie").data
    assert not isinstance(movie, np.ndarray)
    responses = from_display(np.asarray(movie), study.scan.grid)[study.active]
    assert not responses[:, study.scan.frames.end < 34].any()
    expected_peak = 0.08 / (0.42 / 4)
    assert np.median(responses.max(axis=1)) == pytest.approx(expected_peak, rel=0.25)
    clusters = fitted_driver.get_layer_data("clusters")
    assert np.array_equal(np.isfinite(from_display(movie[25], study.scan.grid)), clusters > 0)
    fitted_driver.enter_text(fitted_driver.dock.significance_step.size_spin, "500")
    assert np.isnan(movie[25]).all()
    assert np.isnan(fitted_driver.get_layer_data("gamma")).all()


def test_diagnostics_and_intervals_are_displayed(fitted_driver, create_driver):
    driver, dock = fitted_driver, fitted_driver.dock
    step, plots = dock.significance_step, dock.plots
    driver.click_button(dock.fit_step.settings_section.toggleButton())
    driver.click_button(dock.fit_step.library_button)
    driver.enter_setting("onsets", "35:50:3")
    driver.enter_setting("rises", "3:48:3")
    assert plots.get_page("Library").caption.text().startswith("288 responses")
    driver.select_entry(step.diagnostics_menu, "Ideal")
    assert "Ideal p_eff" in plots.get_page("Ideal").caption.text()
    driver.select_entry(step.diagnostics_menu, "What could")
    assert plots.get_page("Detection").caption.text().startswith("In 100 voxels")

    create_driver(dock, compute_intervals=True)
    step.size_slider.setValue(20)
    driver.wait_until_idle()
    assert not plots.is_tab_visible("Detection")
    assert " to " in step.table.get_row_texts()[0]["Occupancy %"]
    estimate, low, high = plots.get_page("Occupancy").occupancy
    assert estimate[0] == 0 < low.max() < estimate.max() < high.max()
    assert " to " in plots.get_page("Regions").get_row_texts()[0]["Occupancy %"]


def test_preset_paper_then_calibrated_restores_settings(fitted_driver):
    driver, preset_combo = fitted_driver, fitted_driver.dock.fit_step.preset_combo
    initial_settings = driver.session.settings
    driver.select_entry(preset_combo, "paper")
    assert driver.session.settings == initial_settings.as_in_paper()
    assert driver.session.fit_result.inputs.settings == initial_settings.as_in_paper()
    assert 5.5 < driver.dock.significance_step.p_eff_spin.value() < 6.6
    driver.select_entry(preset_combo, "Calibrated")
    assert driver.session.settings == initial_settings


def test_settings_form_entered_values_are_used_by_fit(driver, study):
    driver.prepare_fit(study)
    entries = {"exclude_frames": "20, 21", "t_star": "3", "k2_reference": "0.42", "hypr_fwhm": "5"}
    for name, text in (entries | {"weights": ", ".join(["2"] * 37)}).items():
        driver.enter_setting(name, text)
    driver.run_fit()
    analysis = driver.session.fit_result.analysis
    assert (analysis.design.fitted_frame_count, analysis.settings.hypr_fwhm) == (32, 5)
    np.testing.assert_allclose(analysis.fit.k2 / analysis.fit.r1, 0.42)


def test_fit_invalid_input_reports_error_and_keeps_result(fitted_driver, study):
    driver, challenge_edit = fitted_driver, fitted_driver.dock.fit_step.challenge.edit
    fit, expected_clusters = driver.session.fit_result, driver.get_layer_data("clusters").copy()

    def assert_fit_fails(expected_text):
        driver.run_fit()
        assert driver.dock.status.is_error
        assert expected_text in driver.status_message

    driver.enter_setting("alphas", "one")
    assert_fit_fails("alphas")
    driver.enter_setting("alphas", "1")
    driver.enter_text(challenge_edit, "200")
    assert_fit_fails("outside the scan")
    driver.enter_text(challenge_edit, "40")
    driver.set_mask("reference", study.active, merge=True)
    assert_fit_fails("overlap")
    driver.enter_setting("exclude_frames", "2:33:1")
    assert_fit_fails("too few frames")
    assert driver.session.fit_result is fit
    assert np.array_equal(driver.get_layer_data("clusters"), expected_clusters)


def test_tac_table_is_fitted_exported_and_reloaded(
    driver, create_driver, study, tmp_path, monkeypatch
):
    masks = {
        "inactive": study.target & ~study.active,
        "active": study.active,
        "cer": study.reference,
    }
    means = [study.scan.data[mask].mean(axis=0) for mask in masks.values()]
    table = TacTable((*masks, "flat"), np.array([*means, np.ones(37)]), study.scan.frames)
    write_curves(tmp_path / "tacs.tsv", table)
    dock = driver.dock
    driver.select_entry(dock.scan_step.open_menu, "Table", tmp_path / "tacs.tsv")
    driver.select_entry(dock.scan_step.timing_panel.isotope_combo, "C11")
    driver.select_entry(dock.regions_step.reference_combo, "cer")
    driver.enter_text(dock.fit_step.challenge.edit, "40")
    driver.run_fit()
    rows = dock.plots.get_page("Regions").get_row_texts()
    assert [row["Significant"] for row in rows[1:]] == ["yes", "no"]
    assert float(rows[0]["MRTM BPND"]) == pytest.approx(3, rel=0.03)
    dock.significance_step.table.row_selected.emit(1)
    np.testing.assert_allclose(dock.plots.get_page("Fit").curve.data, means[1], rtol=1e-5)

    first_session = driver.session
    driver.export_results(tmp_path / "out")
    monkeypatch.setenv("LPNT_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "moved").mkdir()
    for path in tmp_path.glob("tacs.*"):
        path.move_into(tmp_path / "moved")
    driver.open_results(tmp_path / "out", tmp_path)
    reloaded_session = driver.session
    assert reloaded_session is not first_session
    assert dock.plots.get_page("Regions").get_row_texts() == rows

    dock.close()
    driver = create_driver(PetDock(driver.viewer))
    driver.wait_until_idle()
    assert driver.session is reloaded_session
    assert driver.dock.plots.get_page("Regions").get_row_texts() == rows


def test_two_events_have_separate_clusters_and_contrast(driver, study, tmp_path):
    dock, step = driver.dock, driver.dock.significance_step
    driver.prepare_fit(study)
    rows = ("onset\tduration\ttrial_type", "1200\t0\tcue", "2400\t0\treward")
    (tmp_path / "events.tsv").write_text("\n".join(rows))
    driver.select_entry(dock.fit_step.challenge.menu, "From an events", tmp_path / "events.tsv", 0)
    assert dock.fit_step.challenge.edit.text() == "20, 40"
    assert "reward" in driver.fit_hint
    driver.enter_setting("contrast", "2-1")
    driver.run_fit()
    assert step.event_combo.currentText() == "Event 2 (reward, 40 min): 1 cluster"
    assert driver.get_layer_data("clusters")[study.active].mean() > 0.9
    assert dock.plots.get_page("Contrast").get_row_texts()[2]["Significant"] == "yes"
    driver.select_entry(step.map_menu, "γ")
    driver.select_entry(step.event_combo, "Event 1")
    assert not driver.get_layer_data("clusters").any()
    assert np.isnan(driver.get_layer_data("gamma")).all()
    assert dock.plots.get_page("Occupancy").occupancy is None
    driver.enter_text(dock.fit_step.challenge.edit, "40, 42 min")
    assert "overlap" in driver.status_message
    driver.enter_text(dock.fit_step.challenge.edit, "40")
    assert (driver.session.settings.challenge, driver.session.settings.contrast) == (40, None)


def test_plan_dialog_without_scan_reports_power(driver, wait_until_idle, tmp_path, monkeypatch):
    driver.select_entry(driver.dock.scan_step.open_menu, "Plan")
    dialog = driver.dock.plan_dialog
    small_options = partial(plan_dialog.PlanOptions, scans=4, target_voxels=200)
    monkeypatch.setattr(plan_dialog, "PlanOptions", small_options)
    monkeypatch.setattr("napari_lpnt.report.planning.write_plan_report", lambda *_: None)
    dialog.edits["occupancy"].setText("200")
    dialog.run_button.click()
    wait_until_idle(dialog.jobs)
    assert "occupancy cannot be 200" in dialog.status.get_message()
    dialog.edits["occupancy"].setText("2, 60")
    dialog.run_button.click()
    wait_until_idle(dialog.jobs)
    assert dialog.plan.power[0] < 0.3 < 0.9 < dialog.plan.power[1]
    driver.click_button(dialog.save_button, tmp_path)
    wait_until_idle(dialog.jobs)
    assert (tmp_path / "plan.tsv").is_file()


def test_controls_have_tooltips(fitted_driver, find_missing_tooltips):
    fitted_driver.dock.plots.get_page("Detection")
    assert not find_missing_tooltips(fitted_driver.dock)
    assert not find_missing_tooltips(fitted_driver.dock.plots)
