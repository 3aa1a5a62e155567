from dataclasses import replace

import nibabel
import numpy as np
import pytest
from event_cases import EXPERIMENT, build_table, simulate_curve, simulate_scan
from pet_studies import QUICK, TARGET, write_block_scan

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.io.pet.scan_results import read_results, summarize_results
from napari_lpnt.io.pet.settings_file import read_settings
from napari_lpnt.io.tables.table import read_table
from napari_lpnt.pet.analysis.amplitude import estimate_amplitudes
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.settings import Settings
from napari_lpnt.workflows.pet.events import apply_events_file, apply_response_file
from napari_lpnt.workflows.pet.scan import fit_scan
from napari_lpnt.workflows.pet.tacs import fit_curves

TIMES = EXPERIMENT.times


@pytest.fixture(scope="module")
def fitted():
    scan, masks = simulate_scan()
    settings = Settings(challenge="30,60", contrast="2-1", replicates=199, motion="off")
    return fit_scan(scan, masks["target"], masks["reference"], settings, threads=1), masks


def write_events(directory, rows):
    path = directory / "events.tsv"
    lines = ["onset\tduration\ttrial_type", *("\t".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines))
    return path


def test_fit_scan_finds_each_event_only_where_present(fitted):
    results, masks = fitted
    first, second = (view.significant.data for view in results.events)
    assert first[masks["both"]].mean() > 0.7 and first[masks["second"]].mean() < 0.05
    assert second[masks["both"]].mean() > 0.7 and second[masks["second"]].mean() > 0.7
    np.testing.assert_array_equal(results.significant.data, first | second)
    assert results.clusters["event"] == [1, 2, 2]
    assert results.clusters["p_corrected"] == pytest.approx([2 / 200] * 3)
    assert [event["clusters"] for event in summarize_results(results)["events"]] == [1, 2]
    assert np.median(results.map("occupancy", 2).data[masks["both"]]) == pytest.approx(35, abs=8)
    with pytest.raises(InputError, match="needs an event"):
        results.map("gamma")
    amplitudes = estimate_amplitudes(results.analysis)[:, masks["second"][masks["target"]]]
    assert abs(amplitudes[0].mean()) < amplitudes[1].mean() / 3


def test_save_writes_and_reopens_each_event(fitted, tmp_path):
    results, _ = fitted
    results.save(tmp_path, report=False)

    def load_map(name):
        return nibabel.load(tmp_path / f"scan_model-lpntPET_{name}.nii.gz").get_fdata()

    np.testing.assert_array_equal(load_map("desc-significant_mask"), results.significant.data)
    stored = read_results(tmp_path)
    assert stored.settings == results.settings
    for number, view in enumerate(stored.analysis.events, 1):
        mask = load_map(f"event-{number}_desc-significant_mask") > 0
        labels = view.to_volume(threshold_analysis(view).labels).data
        np.testing.assert_array_equal(labels > 0, mask)
        expected = np.where(mask, load_map(f"event-{number}_meas-gamma_mimap"), np.nan)
        masked = load_map(f"event-{number}_desc-masked_meas-gamma_mimap")
        np.testing.assert_array_equal(masked, expected)
    assert number == 2
    assert len(read_table(tmp_path / "scan_model-lpntPET_contrast.tsv")) == 3


def test_fit_curves_contrast_contains_true_difference():
    curves = {"equal": simulate_curve(30, 30), "first": simulate_curve(30, 0)}
    settings = Settings(challenge=(30, 60), contrast=(2, 1))
    results = fit_curves(build_table(**curves), "reference", settings)
    assert results.table["event"] == [1, 1, 2, 2]
    assert results.table["significant"] == [True, True, True, False]
    table = results.contrasts
    assert table["significant"] == [False, True]
    assert table["occupancy_difference_low"][0] < 0 < table["occupancy_difference_high"][0]
    assert table["occupancy_difference"] == pytest.approx([0, -30], abs=8)


def test_fit_curves_events_file_fits_blocks(tmp_path):
    blocks = [(start < TIMES) & (start + 12 > TIMES) for start in (30, 60)]
    table = build_table(blocks=simulate_curve(30, 20, blocks))
    path = write_events(tmp_path, [(0, 1800, "rest"), (1800, 720, "win"), (3600, 720, "loss")])
    results = fit_curves(table, "reference", Settings(), events=path)
    assert results.table["occupancy"] == pytest.approx([30, 20], abs=3)
    assert results.table["tP"] == pytest.approx([42, 72], abs=1.6)
    results.save(tmp_path / "out")
    assert read_settings(tmp_path / "out").event_names == ("win", "loss")


@pytest.mark.parametrize(
    ("header", "times", "challenge"),
    [
        ("time,h", (0, 40, 45, 55, 60, 70), None),
        ("time (s),h", (0, 2400, 2700, 3300, 3600, 4200), 40),
        ("time_s,h", (0, 0, 300, 900, 1200, 1800), 40),
    ],
)
def test_fit_curves_response_file_recovers_occupancy(tmp_path, header, times, challenge):
    values, path = (0, 0, 8, 2, 6, 0), tmp_path / "h.csv"
    path.write_text("\n".join([header, *map("{},{}".format, times, values, strict=True)]))
    response = np.interp(TIMES, (0, 40, 45, 55, 60, 70), values) / 8
    table = build_table(region=simulate_curve(30, 0, [response, 0]))
    results = fit_curves(table, "reference", Settings(challenge=challenge), response_file=path)
    assert results.settings.challenge == 40 and results.table["significant"] == [True]
    assert results.table["occupancy"] == pytest.approx([30], abs=2)
    assert (results.table["tD"], results.table["tP"]) == ([40], [45])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,h\n0,0\n5,-1", "must not be negative"),
        ("time,h\n0,0\n5,0", "0 throughout"),
        ("time,h\n5,0\n0,1", "must increase"),
        ("time,h\n0,0\n3000,1", "If they are seconds"),
        ("time,h\n20,0\n25,1", "near neither"),
        ("h\n0\n1", "needs a time column"),
    ],
)
def test_apply_response_file_rejects_invalid_table(tmp_path, text, message):
    (path := tmp_path / "h.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        apply_response_file(Settings(challenge=40), path)


def test_apply_events_file_groups_trials_and_selects_types(tmp_path):
    trials = [(1800 + 30 * index, 30, ("cue", "win")[index % 2]) for index in range(20)]
    path = write_events(tmp_path, [*trials, (3600, "n/a", "drug")])
    settings = apply_events_file(Settings(), path, EXPERIMENT.frames)
    assert (settings.challenge, settings.durations) == ((30, 60), (10, 0))
    assert settings.event_names == ("cue+win", "drug")
    selected = apply_events_file(settings, path, EXPERIMENT.frames, ["Drug"])
    assert (selected.challenge, selected.durations) == (60, None)
    with pytest.raises(InputError, match="cue, win, drug"):
        apply_events_file(settings, path, EXPERIMENT.frames, ["loss"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1800, 1200, "win"), (2400, 600, "loss")], "overlap"),
        ([(1800, 1200, "win"), (2400, 600, "win")], "overlap"),
        ([(30, 10, "win"), (60, 10, "win")], "read as seconds"),
        ([(0, 600, "rest")], "no event"),
    ],
)
def test_apply_events_file_rejects_impossible_design(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        apply_events_file(Settings(), write_events(tmp_path, rows), EXPERIMENT.frames)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"challenge": "30,32"}, "overlap"),
        ({"challenge": "40,5"}, "decimals with a point"),
        ({"challenge": "30,60", "durations": "1,2,3"}, "durations has 3 values"),
        ({"challenge": "30,60", "contrast": "3-1"}, "names event 3"),
        ({"challenge": "10,20,30,40,50,60,70"}, "limit is 6"),
        ({"challenge": "30,120"}, "outside the scan"),
        ({"challenge": "30,60"}, "in a gap"),
        ({"challenge": 60}, "in a gap"),
    ],
)
def test_fit_curves_rejects_impossible_design(settings, message):
    table = build_table(region=simulate_curve())
    is_recorded = abs(table.frames.mid - 60) > 7
    frames = Frames(table.frames.start[is_recorded], table.frames.end[is_recorded])
    table = replace(table, frames=frames, values=table.values[:, is_recorded])
    with pytest.raises(InputError, match=message):
        fit_curves(table, "reference", Settings(**settings))


def test_settings_single_challenge_is_float_and_resets_event_fields():
    settings = Settings(challenge="30, 60", durations="10, 5", contrast="2-1", onsets="29, 61")
    assert settings.changed(challenge=[40], onsets=None) == Settings(challenge=40.0)
    assert settings.shift_to_challenge((35, 70)).onsets == (34, 71)


def test_fit_scan_lists_recorded_challenges_only_until_one_is_given(tmp_path):
    arguments = write_block_scan(tmp_path / "sub-1_pet.nii", challenge=40), TARGET, ~TARGET
    with pytest.raises(InputError, match=r"--challenge.*give 40 min"):
        fit_scan(*arguments, Settings(**QUICK))
    (tmp_path / "sub-1_events.tsv").write_text("onset\tduration\n3600\t60\n")
    with pytest.raises(InputError, match=r"2 possible challenge times: 40 min.*60 min"):
        fit_scan(*arguments, Settings(**QUICK))
    notes = fit_scan(*arguments, Settings(challenge=40, **QUICK)).notes
    assert "multiple_challenges" not in [note.code for note in notes]
