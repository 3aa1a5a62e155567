from dataclasses import replace

import numpy as np
import pytest

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.spaces import build_affine
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.pet.motion.correction import (
    compute_corrected_mean,
    measure_motion,
)
from napari_lpnt.pet.motion.tac_resampling import extract_corrected_tacs
from napari_lpnt.simulate.brain import simulate_brain_scan
from napari_lpnt.simulate.kinetics import PAPER_FRAMES
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.simulate.response import Release

SMALL_MOVEMENT = build_affine((1, -1, 0.5), (1, 0.5, -1))
LARGE_MOVEMENT = build_affine((-3, 1, 2), (-3, 4, 3))
SMALL_MOVEMENT_FRAMES, TRANSITION_FRAME, LARGE_MOVEMENT_FRAMES = slice(14, 20), 20, slice(21, None)


def add_scan_noise(scan):
    return replace(scan, data=add_noise(scan.data, scan.frames, 0.1, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def stationary():
    return simulate_brain_scan(Release(0.15), noise=0, voxel_mm=4)


@pytest.fixture(scope="module")
def moving():
    movements = [(22, SMALL_MOVEMENT), (41.5, LARGE_MOVEMENT)]
    return simulate_brain_scan(Release(0.15), noise=0, voxel_mm=4, movements=movements)


@pytest.fixture(scope="module")
def motion(moving):
    scan = add_scan_noise(moving.scan)
    return measure_motion(scan, striatum=moving.target, challenge=22, threads=2)


def test_measure_motion_strong_release_without_motion_preserves_tacs(stationary):
    scan, mask = add_scan_noise(stationary.scan), stationary.target
    motion = measure_motion(scan, challenge=40)
    assert (motion.status, motion.excluded_frames) == ("still", ())
    assert [note.code for note in motion.notes] == ["motion_below_threshold"]
    assert np.array_equal(extract_corrected_tacs(scan, motion, mask), scan.get_tacs(mask))


def test_measure_motion_recovers_striatal_displacement(moving, motion):
    points = moving.scan.grid.to_world(np.argwhere(moving.target))
    points = np.c_[points, np.ones(len(points))].T
    for frames, expected in (
        (slice(5, 14), np.eye(4)),
        (SMALL_MOVEMENT_FRAMES, SMALL_MOVEMENT),
        (LARGE_MOVEMENT_FRAMES, LARGE_MOVEMENT),
    ):
        errors_mm = np.linalg.norm((motion.transforms[frames] - expected) @ points, axis=1)
        assert errors_mm.mean(axis=1).max() < 0.3
        expected_mm = np.linalg.norm((expected - np.eye(4)) @ points, axis=0).mean()
        assert motion.displacement_mm[frames] == pytest.approx(expected_mm, abs=0.3)
    assert motion.is_corrected


def test_measure_motion_intraframe_motion_excludes_and_reports_frame(motion):
    assert motion.excluded_frames == (TRANSITION_FRAME,)
    assert [note.code for note in motion.notes] == ["motion_corrected", "motion_intraframe"]
    assert "Frame 21 (40–43 min)" in motion.notes[-1].message


def test_corrected_tacs_and_mean_match_stationary_scan(stationary, moving, motion):
    original_data, mask = moving.scan.data.copy(), stationary.target
    expected = stationary.scan.get_tacs(mask)[:, LARGE_MOVEMENT_FRAMES]
    uncorrected_error, corrected_error = (
        np.abs(tacs[:, LARGE_MOVEMENT_FRAMES] / expected - 1).mean()
        for tacs in (moving.scan.get_tacs(mask), extract_corrected_tacs(moving.scan, motion, mask))
    )
    assert corrected_error < 0.02 < 0.2 < uncorrected_error
    corrected_mean = compute_corrected_mean(moving.scan, motion).data[mask]
    assert np.corrcoef(corrected_mean, stationary.scan.compute_mean_image().data[mask])[0, 1] > 0.99
    assert np.array_equal(moving.scan.data, original_data)


def test_extract_corrected_tacs_outside_image_or_at_nan_returns_nan(moving, motion):
    data = moving.scan.data.copy()
    data[20, 20, 20] = np.nan
    mask = np.zeros(data.shape[:3], bool)
    mask[17:24, 17:24, 17:] = True
    tacs = extract_corrected_tacs(replace(moving.scan, data=data), motion, mask)
    is_missing = np.zeros_like(mask)
    is_missing[mask] = np.isnan(tacs[:, -1])
    assert is_missing[17:24, 17:24, -1].all()
    assert 1 <= is_missing[..., :30].sum() <= 2


def test_measure_motion_measure_mode_on_one_thread_preserves_transforms_and_tacs(moving, motion):
    scan, mask = add_scan_noise(moving.scan), moving.target
    actual = measure_motion(scan, "measure", striatum=mask, challenge=22, threads=1)
    assert (actual.status, actual.excluded_frames) == ("measured", ())
    assert (actual.notes[0].code, actual.notes[0].severity) == ("motion_uncorrected", "warning")
    assert np.array_equal(actual.transforms, motion.transforms)
    assert np.array_equal(extract_corrected_tacs(scan, actual, mask), scan.get_tacs(mask))


def test_measure_motion_permuted_axes_returns_world_transform():
    scan = simulate_brain_scan(False, voxel_mm=5, noise=0.05, movements=[(40, SMALL_MOVEMENT)]).scan
    last_x = scan.grid.shape[0] - 1
    permutation = np.array([[0, -1, 0, last_x], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    data = scan.data[::-1].transpose(2, 0, 1, 3)
    scan = replace(scan, data=data, grid=Grid(data.shape[:3], scan.grid.affine @ permutation))
    transform = measure_motion(scan, challenge=40).transforms[-1]
    assert transform[:3, 3] == pytest.approx(SMALL_MOVEMENT[:3, 3], abs=0.25)
    assert transform[:3, :3] == pytest.approx(SMALL_MOVEMENT[:3, :3], abs=0.005)


@pytest.mark.parametrize("corruption", ["zeros", "nan", "permuted"])
def test_measure_motion_corrupted_frame_is_excluded_without_correction(stationary, corruption):
    scan = add_scan_noise(stationary.scan)
    permuted_frame = np.random.default_rng(0).permuted(scan.data[..., 24])
    scan.data[..., 24] = {"zeros": 0, "nan": np.nan, "permuted": permuted_frame}[corruption]
    motion = measure_motion(scan, challenge=40)
    assert (motion.status, motion.excluded_frames) == ("still", (24,))
    assert motion.notes[-1].code == "motion_outlier_frame"


@pytest.mark.parametrize(
    ("shape", "scale"), [((50, 50, 4), 1), ((8, 8, 8), 1), ((32,) * 3, 1), ((32,) * 3, 0)]
)
def test_measure_motion_small_or_featureless_image_is_unmeasurable(shape, scale):
    data = scale * np.random.default_rng(0).normal(10, 1, (*shape, 37)).astype(np.float32)
    motion = measure_motion(Scan(data, Grid(shape, np.diag([4.0, 4, 4, 1])), PAPER_FRAMES))
    assert motion.status == "unmeasurable"
    assert motion.notes[0].code == "motion_unmeasurable"
