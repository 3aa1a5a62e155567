"""The archives of scripts/archive_release.py must open, and reproduce their release's results."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from napari_lpnt import open_scan, read_settings
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.batch_manifest import read_batch_manifest
from napari_lpnt.io.pet.completion_record import read_completion_record
from napari_lpnt.io.pet.group_results import read_group_maps
from napari_lpnt.io.pet.scan_results import read_results
from napari_lpnt.io.spect.calibration_file import read_calibration
from napari_lpnt.io.spect.stored_measurement import StoredMeasurement
from napari_lpnt.pet.analysis.thresholding import compute_map_values, threshold_analysis
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.pet.results_loader import load_results
from napari_lpnt.plugin.pet.view_state import read_view_state
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.work import ignore_progress

RELEASES = ["0.2.0"]
TASK_PREFIX = "batch/sub-01/pet/sub-01_task-smoke_model-lpntPET"


@pytest.fixture(scope="module", params=RELEASES)
def directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name("stored") / f"{request.param}.zip", directory)
    return directory


@pytest.mark.parametrize(
    ("prefix", "event_entities"),
    [(TASK_PREFIX, [""]), ("events/events_model-lpntPET", ["_event-1", "_event-2"])],
)
def test_read_results_reproduces_maps_of_each_event(directory, prefix, event_entities):
    stored = read_results(directory / f"{prefix}_settings.json")
    assert (stored.analysis.rest is not None) == (prefix == TASK_PREFIX)
    for view, entity in zip(stored.analysis.events, event_entities, strict=True):
        result = threshold_analysis(view, stored.settings)
        maps = compute_map_values(view, result)
        assert result.cluster_count == 1
        for suffix, values in {
            "desc-clusters_dseg": result.labels,
            **{f"meas-{name}_mimap": maps[name] for name in ("gamma", "occupancy", "pvalue")},
        }.items():
            expected = nib.load(directory / f"{prefix}{entity}_{suffix}.nii.gz").get_fdata()
            np.testing.assert_allclose(view.to_volume(values).data, expected, rtol=1e-4)


def test_read_settings_and_view_state_restore_values(directory):
    settings = read_settings(directory / "settings.json")
    assert (settings.challenge, settings.replicates) == (40, 39)
    assert read_settings(directory / "events").challenge == (30, 60)
    view = read_view_state(directory / "events/events_model-lpntPET_view.json")
    assert (view.map_limits, view.event_index) == ({LayerRole.GAMMA: (0, 0.05)}, 1)


def test_load_results_of_curves_matches_exported_table(directory):
    session = load_results(directory / "curves", ScanOptions(), ignore_progress).session
    expected = pd.read_csv(directory / "curves/curves_model-lpntPET_kinpar.tsv", sep="\t")
    for name in ("BPND", "gamma"):
        np.testing.assert_allclose(session.thresholded_fit.region_table[name], expected[name], 1e-4)


def test_read_batch_and_group_restore_values(directory):
    assert len(read_batch_manifest(directory / "batch")) == 12
    assert read_completion_record(directory / f"{TASK_PREFIX}_batch.json").file_sizes
    maps = {item.name: item.volume.data for item in read_group_maps(directory / "group")}
    assert (maps["smoke: n"].max(), maps["smoke vs rest: significant"][6, 1, 1]) == (6, 1)


def test_stored_measurement_reproduces_ratios(directory):
    (path,) = directory.glob("sbr/**/*_sbr.json")
    placement = StoredMeasurement.read_file(path).restore_regions(
        open_scan(directory / "spect.nii.gz")
    )
    expected = json.loads(path.read_text())["ratios"]["putamen_left"]
    assert measure_ratios(*placement).ratios.putamen_left == pytest.approx(expected, abs=0.005)


def test_read_calibration_restores_slope(directory):
    lines = read_calibration(directory / "phantom/calibration.json").lines
    assert [line.slope for line in lines.values()] == pytest.approx([2, 2])


def test_score_with_stored_model_matches_stored_scores(directory, run_lpnt, tmp_path):
    ratios, model = directory / "ratios.tsv", directory / "ML13.lpnt-model"
    assert run_lpnt("score", ratios, "--model", model, "-o", tmp_path / "scores.tsv").exit_code == 0
    expected, actual = (
        pd.read_csv(each / "scores.tsv", sep="\t") for each in (directory, tmp_path)
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-6)
