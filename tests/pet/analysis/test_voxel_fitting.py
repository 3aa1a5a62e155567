import re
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
    compute_results,
    simulate_block_scan,
)

from napari_lpnt.errors import CancelledError, InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.isotopes import compute_decay_factors
from napari_lpnt.pet.analysis.cluster_table import build_cluster_table
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels

SCAN = simulate_block_scan()
FIXED_THRESHOLDS = QUICK.changed(p_eff=7, min_cluster=5, t_star=1)


def fit_gamma(scan=SCAN, reference=REFERENCE, **changes):
    return analyse_voxels(scan, TARGET, reference, FIXED_THRESHOLDS.changed(**changes)).fit.gamma


def test_analyse_voxels_invalid_voxels_are_nan_counted_and_not_significant():
    data = SCAN.data.copy()
    data[2, 2, 1, 20], data[3, 2, 1], data[2, 3, 1] = np.nan, 5, BOLUS.simulate_reference()
    data[0, 8, 0] = np.nan
    analysis = analyse_voxels(replace(SCAN, data=data), TARGET, REFERENCE, QUICK)
    assert analysis.unfitted_voxel_count == 3
    assert analysis.notes[0].code == "reference_voxels_excluded"
    assert analysis.notes[0].message.endswith(": 1.")
    for index in ((2, 2, 1), (3, 2, 1), (2, 3, 1)):
        assert np.isnan(analysis.to_volume(analysis.fit.gamma).data[index])
        assert analysis.to_volume(threshold_analysis(analysis).labels).data[index] == 0


@pytest.mark.parametrize("value", [np.nan, 0])
def test_analyse_voxels_empty_frame_equals_excluded_frame(value):
    data = SCAN.data.copy()
    data[..., 14] = value
    np.testing.assert_array_equal(
        fit_gamma(replace(SCAN, data=data)), fit_gamma(exclude_frames=[15])
    )


def test_analyse_voxels_excluded_frames_are_interpolated_in_integrals():
    noiseless = simulate_block_scan(None, noise=0)
    analysis = analyse_voxels(
        noiseless, TARGET, REFERENCE, FIXED_THRESHOLDS.changed(exclude_frames="13,14")
    )
    np.testing.assert_allclose(analysis.measures["BPND_mrtm"], 3, rtol=0.005)


def test_analyse_voxels_applies_decay_correction():
    decayed = (SCAN.data / compute_decay_factors(FRAMES, "C11")).astype(np.float32)
    corrected = fit_gamma(replace(SCAN, data=decayed, decay_corrected=False))
    np.testing.assert_allclose(corrected, fit_gamma(), atol=1e-5)


def test_analyse_voxels_converts_reference_units():
    curve = replace(build_tac_table(), values=1000 * build_tac_table().values, units="Bq/mL")
    analysis = analyse_voxels(simulate_block_scan(None, noise=0), TARGET, curve, FIXED_THRESHOLDS)
    np.testing.assert_allclose(analysis.fit.r1, 1, rtol=0.02)


def test_analyse_voxels_smooth_reference_reduces_error():
    expected = BOLUS.simulate_reference()
    noisy_reference = expected * np.random.default_rng(0).normal(1, 0.05, (1, 37))
    settings = FIXED_THRESHOLDS.changed(smooth_reference=True)
    smoothed = analyse_voxels(
        SCAN, TARGET, replace(build_tac_table(), values=noisy_reference), settings
    ).design.reference
    assert np.linalg.norm((smoothed - expected)[3:]) < 0.7 * np.linalg.norm(
        (noisy_reference[0] - expected)[3:]
    )


def test_analyse_voxels_hypr_reduces_noise_and_preserves_auc():
    analysis = analyse_voxels(
        simulate_block_scan(None), TARGET, REFERENCE, FIXED_THRESHOLDS.changed(hypr_fwhm=6)
    )
    errors = [
        np.std(curves - BOLUS.simulate_srtm())
        for curves in (analysis.denoised_tacs, analysis.voxel_tacs)
    ]
    assert errors[0] < 0.5 * errors[1]
    totals = [curves @ FRAMES.duration for curves in (analysis.denoised_tacs, analysis.voxel_tacs)]
    np.testing.assert_allclose(*totals, rtol=1e-5)


def test_compute_movie_frame_peaks_with_release():
    analysis = analyse_voxels(simulate_block_scan(noise=0), TARGET, REFERENCE, FIXED_THRESHOLDS)
    movie = [analysis.compute_movie_frame(frame).data[2, 2, 1] for frame in range(37)]
    assert FRAMES.start[np.argmax(movie)] < 54 < FRAMES.end[np.argmax(movie)]
    assert max(movie) == pytest.approx(0.06 / 0.105, rel=0.03)


@pytest.mark.parametrize(("step", "side"), [(2.5, "left"), (-2.5, "right")])
def test_build_cluster_table_side_is_relative_to_head_midline(step, side):
    affine = np.diag([step, 2.5, 2.5, 1])
    affine[0, 3] = 100
    analysis = analyse_voxels(
        replace(SCAN, grid=replace(SCAN.grid, affine=affine)), TARGET, REFERENCE, QUICK
    )
    clusters = build_cluster_table(analysis, threshold_analysis(analysis))
    assert clusters["side"] == [side]
    peak = tuple(clusters[f"peak_{axis}"][0] for axis in "ijk")
    assert ACTIVE[peak]
    assert clusters["peak_x"] == [100 + step * peak[0]]


def test_build_cluster_table_unknown_orientation_has_no_side():
    scan = replace(SCAN, grid=replace(SCAN.grid, geometry="unknown"))
    analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK)
    clusters = build_cluster_table(analysis, threshold_analysis(analysis))
    assert clusters["side"] == ["unknown"]
    assert np.isnan(clusters["peak_x"][0])


def test_analyse_voxels_cancellation_stops_calibration():
    def cancel_calibration(fraction, stage):
        if stage == "Calibrating":
            raise CancelledError

    with pytest.raises(CancelledError):
        analyse_voxels(SCAN, TARGET, REFERENCE, QUICK, progress=cancel_calibration)


LATE_TRACER = np.concatenate([0 * SCAN.data[..., :4], SCAN.data[..., :-4]], axis=-1)
MISSED_START = replace(
    SCAN, data=SCAN.data[..., 6:], frames=Frames(FRAMES.start[:-6], FRAMES.end[:-6])
)


@pytest.mark.parametrize(
    ("scan", "target", "changes", "message"),
    [
        (replace(SCAN, frames=None), TARGET, {}, "no frame timing"),
        (replace(SCAN, frames=None, data=SCAN.data[..., :1]), TARGET, {}, "3D image"),
        (replace(SCAN, isotope=None), TARGET, {}, "need the isotope"),
        (replace(SCAN, decay_corrected=None), TARGET, {}, "whether it is decay-corrected"),
        (replace(SCAN, frames=FRAMES.shift_times(20)), TARGET, {}, "starts 20 min after"),
        (replace(SCAN, frames=FRAMES.shift_times(-4)), TARGET, {}, "already in the brain"),
        (replace(SCAN, data=LATE_TRACER), TARGET, {}, "No tracer reaches the brain until 4"),
        (MISSED_START, TARGET, {}, "already holds the full uptake"),
        (SCAN, TARGET & False, {}, "target mask is empty"),
        (SCAN, TARGET | REFERENCE, {}, "overlap in 96 voxels"),
        (SCAN, ~(TARGET | REFERENCE), {}, "NaN or flat"),
        (SCAN, TARGET, {"challenge": 95}, "outside the scan"),
        (SCAN, TARGET, {"exclude_frames": "2:30:1"}, "too few frames"),
        (SCAN, TARGET, {"exclude_frames": "40"}, "there are 37"),
        (SCAN, TARGET, {"t_star": 70}, "too few frames"),
        (SCAN, TARGET, {"weights": (1, 2)}, "2 weights for 37"),
    ],
)
def test_analyse_voxels_invalid_input_raises(scan, target, changes, message):
    with pytest.raises(InputError, match=message):
        analyse_voxels(scan, target, REFERENCE, FIXED_THRESHOLDS.changed(**changes))


def test_analyse_voxels_swapped_masks_raise():
    with pytest.raises(InputError, match="swapped"):
        analyse_voxels(simulate_block_scan(), REFERENCE, TARGET, QUICK)


@pytest.mark.parametrize(("challenge", "side"), [(0.67, "before"), (88, "after")])
def test_analyse_voxels_challenge_near_scan_boundary_raises(challenge, side):
    with pytest.raises(InputError, match=f"too few frames {side}"):
        analyse_voxels(simulate_block_scan(), TARGET, REFERENCE, QUICK.changed(challenge=challenge))


def test_notes_warn_if_onsets_miss_release():
    late = analyse_voxels(simulate_block_scan(), TARGET, REFERENCE, QUICK.changed(onsets="70,75"))
    assert late.notes[-1].code == "onsets_miss_challenge"
    mistimed = compute_results(
        analyse_voxels(simulate_block_scan(), TARGET, REFERENCE, QUICK.changed(challenge=52))
    )
    assert mistimed.notes[-1].code == "onset_outside_library"
    onset = float(re.search(r"near (\d+) min", mistimed.notes[-1].message)[1])
    assert onset == pytest.approx(40, abs=3)


def test_notes_do_not_question_a_correct_challenge_time():
    for seed in range(5):
        analysis = analyse_voxels(
            simulate_block_scan(noise=0.15, seed=seed), TARGET, REFERENCE, QUICK
        )
        assert compute_results(analysis).notes == ()
