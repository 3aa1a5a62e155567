from dataclasses import replace

import numpy as np
import pytest
from pet_cases import (
    ACTIVE,
    BOLUS,
    FRAMES,
    QUICK,
    REFERENCE,
    TARGET,
    build_tac_table,
    simulate_block_scan,
    simulate_noisy_curves,
)

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.pet.analysis.regional import analyse_curves
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.simulate.response import Release

NULL_SCAN = simulate_block_scan(None, noise=0.05)
NULL_CURVE = simulate_noisy_curves(BOLUS.simulate_ntpet(), 1, 0.02, seed=1)[0]


def get_excluded_frames(design):
    return sorted(set(range(len(FRAMES))) - set(design.frame_indices))


@pytest.mark.parametrize("value", [0, -999])
def test_analyse_curves_placeholder_cell_is_named_and_excluded(value):
    indices = range(20, 37)
    curves = {f"r{i}": np.where(np.arange(37) == i, value, NULL_CURVE) for i in indices}
    fits = analyse_curves(build_tac_table(**curves), "cerebellum", QUICK)
    for index, fit in zip(indices, fits, strict=True):
        assert get_excluded_frames(fit.design) == [index]
        assert [note.code for note in fit.notes] == ["damaged_frame"]
        assert f"Frame {index + 1} " in fit.notes[0].message
        assert fit.p_value > 0.05


@pytest.mark.parametrize("index", [6, 15, 21, 24, 36])
@pytest.mark.parametrize(
    ("mask", "factor"), [(TARGET | REFERENCE, 0.5), (REFERENCE, 2), (TARGET, 0.8)]
)
def test_analyse_voxels_scaled_frame_is_excluded(index, mask, factor):
    data = NULL_SCAN.data.copy()
    data[mask, index] *= factor
    analysis = analyse_voxels(replace(NULL_SCAN, data=data), TARGET, REFERENCE, QUICK)
    assert get_excluded_frames(analysis.design) == [index]
    assert [note.code for note in analysis.notes] == ["damaged_frame"]
    assert threshold_analysis(analysis).cluster_count == 0


@pytest.mark.parametrize("indices", [(14, 15), (21, 22), (20, 28)])
def test_analyse_voxels_swapped_frames_are_excluded(indices):
    data = NULL_SCAN.data.copy()
    data[..., indices] = data[..., indices[::-1]]
    analysis = analyse_voxels(replace(NULL_SCAN, data=data), TARGET, REFERENCE, QUICK)
    assert get_excluded_frames(analysis.design) == list(indices)
    assert threshold_analysis(analysis).cluster_count == 0


@pytest.mark.parametrize("index", [16, 20, 23])
def test_analyse_voxels_dropped_frame_with_shortened_timing_is_named(index):
    scan = replace(NULL_SCAN, data=np.delete(NULL_SCAN.data, index, -1), frames=FRAMES[:-1])
    analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK)
    assert [note.code for note in analysis.notes] == ["curve_step"]
    assert f"frame {index + 1} " in analysis.notes[0].message
    assert threshold_analysis(analysis).cluster_count == 0


@pytest.mark.parametrize("release", [Release(0.25, 40, 41, 1), Release(0.15, 41, 41, 0.05)])
@pytest.mark.parametrize("noise", [0.002, 0.02])
def test_analyse_curves_sharp_release_is_not_an_artifact(release, noise):
    curve = simulate_noisy_curves(BOLUS.simulate_srtm(release=release), 1, noise)[0]
    (fit,) = analyse_curves(build_tac_table(sharp=curve), "cerebellum", QUICK.changed(rises=None))
    assert fit.notes == ()
    assert fit.p_value == 0.01


@pytest.mark.parametrize("release", [None, Release(0.02, 92, 105, 1)])
def test_analyse_voxels_segments_have_their_own_scale(release):
    frames = Frames.from_schedule("10x60, 20x180, 1x1200, 18x300")
    frames = frames[np.flatnonzero(frames.duration < 20)]
    experiment = Experiment(frames, reference_k1=0.17, reference_k2=0.21)
    clean = np.zeros((*TARGET.shape, len(frames)))
    clean[TARGET] = null_curve = experiment.simulate_srtm(1.1, 0.24, 18)
    if release:
        clean[ACTIVE] = experiment.simulate_srtm(1.1, 0.24, 18, release)
    data = add_noise(clean, frames, 0.02, np.random.default_rng(0), 1, null_curve, "F18")
    data[REFERENCE] = experiment.simulate_reference()
    data[..., frames.start >= 90] *= 0.98
    scan = Scan(data, NULL_SCAN.grid, frames, "F18", True)
    analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK.changed(challenge=90, rises=None))
    peaks = analysis.design.library.peak
    assert not ((peaks > 70) & (peaks < 90)).any()
    significant = analysis.to_volume(threshold_analysis(analysis).labels).data > 0
    assert significant[ACTIVE].all() if release else not significant.any()


def test_analyse_voxels_many_frames_are_merged_and_screened():
    experiment = Experiment(Frames.from_schedule("270x20"))
    clean = np.zeros((*TARGET.shape, 270))
    clean[TARGET], clean[ACTIVE] = (
        experiment.simulate_srtm(),
        experiment.simulate_srtm(release=Release(0.06)),
    )
    data = add_noise(clean, experiment.frames, 0.15, np.random.default_rng(0), 1, clean[0, 0, 0])
    data[REFERENCE] = experiment.simulate_reference()
    data[TARGET, 200] *= 0.1
    analysis = analyse_voxels(
        replace(NULL_SCAN, data=data, frames=experiment.frames), TARGET, REFERENCE, QUICK
    )
    assert len(analysis.scan_model.frames) <= 80
    assert 200 not in analysis.design.frame_indices
    assert (analysis.to_volume(threshold_analysis(analysis).labels).data[ACTIVE] > 0).all()
