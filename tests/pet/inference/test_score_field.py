"""The default test on phantoms that share no code or assumption with it."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.pet.analysis.amplitude import estimate_amplitudes, estimate_time_course
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.settings import Settings
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.simulate.response import Release

PHANTOM = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "tissue_phantom.py"))
TARGET = PHANTOM["TARGET"]
CONDITION = PHANTOM["Condition"](noise=0.08, reference_k3=0.012, heterogeneity=0.3)


def analyse_phantom(seed, release=None):
    image, reference, _ = PHANTOM["simulate_scan"](CONDITION, seed, release)
    frames = Frames(CONDITION.edges_min[:-1], CONDITION.edges_min[1:])
    scan = Scan(image, Grid(TARGET.shape, np.diag([2.0, 2, 2, 1])), frames, "C11", True)
    table = TacTable(("reference",), reference[None], frames, "C11", True)
    return analyse_voxels(scan, TARGET, table, Settings(challenge=40, motion="off", replicates=99))


def test_compute_score_field_mixed_tissue_and_slow_reference_give_nominal_rates():
    analyses = [analyse_phantom(seed) for seed in range(16)]
    assert 0.02 < np.mean([each.calibration.test.p_value <= 0.05 for each in analyses]) < 0.07
    assert sum(threshold_analysis(each).cluster_count > 0 for each in analyses) <= 2


def test_compute_score_field_release_in_mixed_tissue_is_found():
    analysis, is_active = analyse_phantom(0, (0.5, 41, 9, 1)), PHANTOM["ACTIVE"][TARGET]
    is_significant = threshold_analysis(analysis).labels > 0
    assert is_significant[is_active].mean() > 0.6 > 0.15 > is_significant[~is_active].mean()

    (amplitudes,) = estimate_amplitudes(analysis)
    assert amplitudes[is_active].mean() - amplitudes[~is_active].mean() == pytest.approx(
        0.3, abs=0.15
    )
    times, deviations = estimate_time_course(analysis, is_active)
    assert (
        deviations[(times > 50) & (times < 75)].mean()
        < -0.08
        < -0.04
        < deviations[(times > 5) & (times < 35)].min()
    )


def test_compute_stratified_field_high_binding_minority_is_tested_on_its_own_kinetics():
    experiment, grid = Experiment(), Grid((16, 16, 10), np.diag([3.0, 3, 3, 1]))
    is_striatal, is_active = np.zeros((2, *grid.shape), bool)
    is_striatal[2:8, 2:10, 2:8], is_active[2:5, 2:6, 2:6] = True, True
    clean = np.tile(experiment.simulate_srtm(bp=0.7), (*grid.shape, 1))
    clean[is_striatal] = experiment.simulate_srtm(bp=20)
    clean[is_active] = experiment.simulate_srtm(bp=20, release=Release(0.015))
    data = add_noise(clean, experiment.frames, 0.05, np.random.default_rng(0), 1)
    reference = TacTable(
        ("reference",), experiment.simulate_reference()[None], experiment.frames, "C11", True
    )
    settings = Settings(challenge=40, motion="off", replicates=99)
    scan = Scan(data, grid, experiment.frames, "C11", True)
    analysis = analyse_voxels(scan, np.ones(grid.shape, bool), reference, settings)
    is_significant = analysis.to_volume(threshold_analysis(analysis).labels).data > 0
    assert is_significant[is_active].all()
    assert is_significant[:, 8:].sum() < 10
