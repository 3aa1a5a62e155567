import numpy as np
import pytest

from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.response import Release


def list_hidden_settings(driver):
    forms = driver.dock.fit_step.forms
    return {name for form in forms for name, w in form.widgets.items() if w.native.isHidden()}


def write_tac_table(path, frames, **curves):
    columns = np.column_stack([frames.start * 60, frames.end * 60, *curves.values()])
    np.savetxt(
        path,
        columns,
        delimiter="\t",
        comments="",
        header="\t".join(["frame_start", "frame_end", *curves]),
    )
    return path


@pytest.mark.parametrize(("second_type", "expected_text"), [("win", "30, 60"), ("loss", "")])
def test_open_scan_with_events_file_uses_blocks_of_one_task(
    driver, study, tmp_path, second_type, expected_text
):
    write_scan(tmp_path / "sub-01_pet.nii", study.scan)
    rows = ("onset\tduration\ttrial_type", "1800\t600\twin", f"3600\t300\t{second_type}")
    (tmp_path / "sub-01_events.tsv").write_text("\n".join(rows))
    driver.open_scan(tmp_path / "sub-01_pet.nii")
    controls = driver.dock.fit_step.challenge
    assert controls.edit.text() == expected_text
    assert ("possible challenge times" in driver.status_message) == (not expected_text)

    driver.enter_text(controls.edit, "40")
    assert list_hidden_settings(driver) == {"contrast", "decays"}
    driver.select_entry(controls.menu, "From the scan's", *([] if expected_text else [0]))
    settings = driver.session.settings
    assert (settings.challenges, settings.durations) == ((30, 60), (10, 5))
    assert list_hidden_settings(driver) == {"response", "rises", "alphas", "decays"}


def test_table_with_response_file_and_rest_table_follows_timing_edits(driver, tmp_path):
    experiment, dock = Experiment(), driver.dock
    frames, rng = experiment.frames, np.random.default_rng(0)
    for name, height in (("task", 0.05), ("rest", 0.0)):
        release = Release(height, 40, 50, 1.0)
        curves = [experiment.simulate_srtm(1, 0.42, 3, release), experiment.simulate_reference()]
        putamen, cerebellum = 1000 * np.array(curves) * rng.normal(1, 0.003, (2, len(frames)))
        write_tac_table(tmp_path / f"{name}.tsv", frames, putamen=putamen, cerebellum=cerebellum)
    times = np.arange(52.0)
    response = np.column_stack([times, times / 10 * np.exp(1 - times / 10)])
    np.savetxt(tmp_path / "h.csv", response, delimiter=",", header="time (min),h", comments="")

    driver.select_entry(dock.scan_step.open_menu, "Table", tmp_path / "task.tsv")
    driver.select_entry(dock.scan_step.timing_panel.isotope_combo, "C11")
    driver.select_entry(dock.regions_step.reference_combo, "cerebellum")
    driver.select_entry(dock.fit_step.challenge.menu, "Response", tmp_path / "h.csv")
    driver.enter_text(dock.fit_step.challenge.edit, "40")
    driver.select_entry(dock.fit_step.rest.menu, "Open", [tmp_path / "rest.tsv"])
    assert not driver.status_message
    driver.run_fit()
    assert len(driver.session.fit_result.design.library) == 1
    table = driver.session.thresholded_fit.region_table
    assert table["gamma"][0] == pytest.approx(0.05, rel=0.1)
    (row,) = dock.plots.get_page("ΔBP").get_row_texts()
    assert float(row["Rest BPND"]) == pytest.approx(3, rel=0.02)
    curves_page = dock.plots.get_page("Curves")
    assert curves_page.getAxis("left").scale == 0.001
    assert [label.text for _, label in curves_page.legend.items] == ["putamen", "Reference"]

    driver.select_entry(dock.scan_step.timing_panel.decay_combo, "Not corrected")
    assert driver.session.rest.data.decay_corrected is False
    driver.enter_text(dock.scan_step.timing_panel.injection_spin, "1")
    assert driver.session.rest.data.frames.start[0] == driver.session.data.frames.start[0] == -1
