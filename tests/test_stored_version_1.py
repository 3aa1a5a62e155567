"""Files that a release wrote from simulated data must open and reproduce that release's results."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pet_cases import compute_results

from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.analysis_state import read_analysis_state, write_analysis_state
from napari_lpnt.io.pet.batch_manifest import read_batch_manifest
from napari_lpnt.io.pet.group_results import read_group_maps
from napari_lpnt.io.pet.scan_results import read_results
from napari_lpnt.io.pet.settings_file import read_settings
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.amplitude import estimate_amplitudes
from napari_lpnt.pet.analysis.cluster_table import build_cluster_table
from napari_lpnt.pet.analysis.thresholding import MAPS, compute_map_values, threshold_analysis
from napari_lpnt.plugin.pet.results_loader import load_results
from napari_lpnt.work import ignore_progress

ARCHIVE_DIRECTORY = Path(__file__).with_name("stored")
RELEASES = ["0.1.0"]
# Directories of "<release>-pet.zip". Each also has the output of that release's thresholding for
# other settings: expected_thresholds.json lists them, and expected_masks.npz has the masks.
PET_CASES = ["automatic_regions", "reference_curve", "shared_k2_prime"]


@pytest.fixture(scope="module", params=RELEASES)
def release_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for suffix in ("", "-pet"):
        shutil.unpack_archive(ARCHIVE_DIRECTORY / f"{request.param}{suffix}.zip", directory)
    return directory


def read_tsv(directory, pattern):
    (path,) = directory.glob(pattern)
    return pd.read_csv(path, sep="\t")


def read_image(directory, suffix):
    (path,) = directory.glob(f"*{suffix}.nii.gz")
    return nib.load(path).get_fdata()


def assert_matches_exported_files(directory):
    stored = read_results(directory)
    analysis = stored.analysis
    result = threshold_analysis(analysis, stored.settings)
    maps = compute_map_values(analysis, result)
    assert maps.keys() == MAPS.keys()
    for name, values in maps.items():
        expected = read_image(directory, f"_meas-{name}_mimap")
        np.testing.assert_allclose(analysis.to_volume(values).data, expected, rtol=1e-4)
    expected_mask = read_image(directory, "_desc-significant_mask")
    np.testing.assert_array_equal(analysis.to_volume(result.labels > 0).data, expected_mask)

    clusters = pd.DataFrame(build_cluster_table(analysis, result))
    expected = read_tsv(directory, "*_clusters.tsv")
    assert result.cluster_count == len(expected) == 1
    assert list(clusters) == list(expected)
    # The confidence intervals are NaN here, because they need a simulation.
    clusters = clusters.dropna(axis=1)
    pd.testing.assert_frame_equal(clusters, expected[list(clusters)], check_dtype=False, rtol=1e-4)


def test_read_settings_restores_values(release_directory):
    settings = read_settings(release_directory / "settings.json")
    assert (settings.challenge, settings.replicates) == (40, 39)
    assert read_settings(release_directory / "curves") == settings


def test_read_results_of_batch_matches_exported_files(release_directory):
    (entry,) = read_batch_manifest(release_directory / "batch")
    assert_matches_exported_files(release_directory / "batch" / entry.directory)


@pytest.mark.parametrize("case", PET_CASES)
def test_read_results_matches_exported_files(release_directory, case):
    assert_matches_exported_files(release_directory / case)


@pytest.mark.parametrize("case", PET_CASES)
def test_threshold_analysis_with_other_settings_matches_release(release_directory, case):
    directory = release_directory / case
    stored = read_results(directory)
    with np.load(directory / "expected_masks.npz") as expected_masks:
        for expected in json.loads((directory / "expected_thresholds.json").read_text()):
            settings = stored.settings.changed(**expected["settings"])
            result = threshold_analysis(stored.analysis, settings)
            mask = stored.analysis.to_volume(result.labels > 0).data
            np.testing.assert_array_equal(mask, expected_masks[expected["mask"]])
            assert result.voxel_rate == pytest.approx(expected["voxel_rate"])
            assert result.scan_rate == pytest.approx(expected["scan_rate"])


def test_read_results_restores_atlas_regions_and_motion(release_directory):
    directory = release_directory / "automatic_regions"
    analysis = read_results(directory).analysis
    labels = analysis.regions.labels
    np.testing.assert_array_equal(labels.data, read_image(directory, "_desc-regions_dseg"))
    names = read_tsv(directory, "*_desc-regions_dseg.tsv")
    assert labels.label_names == dict(zip(names["index"], names["name"], strict=True))
    expected_mm = read_tsv(directory, "*_motion.tsv")["displacement_mm"]
    np.testing.assert_allclose(analysis.motion.displacement_mm, expected_mm, rtol=1e-4)


def test_read_results_restores_reference_curve(release_directory):
    analysis = read_results(release_directory / "reference_curve").analysis
    reference = analysis.reference
    assert (reference.names, reference.units) == (("cerebellum",), "Bq/mL")
    assert reference.source == Path("reference_tacs.tsv")
    values_kbq = reference.values[0, analysis.design.frame_indices] / 1000
    np.testing.assert_allclose(analysis.design.reference, values_kbq)


@pytest.mark.parametrize("case", PET_CASES)
def test_read_results_supports_intervals_and_amplitudes(release_directory, case):
    stored = read_results(release_directory / case)
    results = compute_results(stored.analysis, stored.settings)
    assert np.all(np.less(results.clusters["gamma_low"], results.clusters["gamma_high"]))
    assert estimate_amplitudes(stored.analysis)[0, results.threshold_result.labels > 0].mean() > 0


def test_read_results_converts_string_notes(release_directory):
    analysis = read_results(release_directory / "reference_curve").analysis
    assert analysis.notes == (
        Note("legacy", "warning", "Frame 15 has no values and was left out."),
    )
    analysis = read_results(release_directory / "automatic_regions").analysis
    assert [note.code for note in analysis.motion.notes] == ["legacy"]


@pytest.mark.parametrize("case", PET_CASES)
def test_write_analysis_state_of_migrated_result_keeps_its_mask(release_directory, case, tmp_path):
    (stored_path,) = (release_directory / case).glob("*_state.npz")
    analysis, output_path = read_analysis_state(stored_path), tmp_path / "state.npz"
    write_analysis_state(output_path, analysis)
    rewritten = read_analysis_state(output_path)
    assert rewritten.notes == analysis.notes
    np.testing.assert_array_equal(
        threshold_analysis(rewritten).labels, threshold_analysis(analysis).labels
    )


def test_load_results_of_curves_matches_exported_table(release_directory):
    directory = release_directory / "curves"
    session = load_results(directory, ScanOptions(), ignore_progress).session
    expected = read_tsv(directory, "*_kinpar.tsv")["BPND"]
    np.testing.assert_allclose(session.thresholded_fit.region_table["BPND"], expected, rtol=1e-4)


def test_read_group_maps_restores_values(release_directory):
    maps = {item.name: item.volume.data for item in read_group_maps(release_directory / "group")}
    assert maps["smoke: n"].max() == 6
    assert maps["smoke: probability"][6, 1, 1] == 1


def test_score_with_stored_model_matches_stored_scores(release_directory, run_lpnt, tmp_path):
    ratios, model = release_directory / "ratios.tsv", release_directory / "ML13.lpnt-model"
    assert run_lpnt("score", ratios, "--model", model, "-o", tmp_path / "scores.tsv").exit_code == 0
    expected = read_tsv(release_directory, "scores.tsv").select_dtypes("number")
    actual = read_tsv(tmp_path, "scores.tsv")[expected.columns]
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)
