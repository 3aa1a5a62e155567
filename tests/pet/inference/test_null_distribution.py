import numpy as np
import pytest
from pet_cases import (
    ACTIVE,
    BOLUS,
    QUICK,
    REFERENCE,
    STRONG,
    TARGET,
    compute_results,
    simulate_block_scan,
)
from scipy import ndimage

from napari_lpnt.imaging.voxel_mask import VoxelMask
from napari_lpnt.pet.analysis.power import estimate_power
from napari_lpnt.pet.analysis.thresholding import compute_map_values, threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.inference.null_distribution import _find_max_clusters
from napari_lpnt.simulate.response import Release


@pytest.fixture(scope="module")
def release_analysis():
    return analyse_voxels(simulate_block_scan(), TARGET, REFERENCE, QUICK)


@pytest.mark.parametrize("changes", [{}, {"hypr_fwhm": 5, "weights": "uniform"}])
def test_calibrate_null_without_release_gives_nominal_rates(changes):
    settings = QUICK.changed(replicates=39, **changes)
    scans = [
        simulate_block_scan(None, 0.15, seed, null_curve=BOLUS.simulate_ntpet())
        for seed in range(30)
    ]
    analyses = [analyse_voxels(scan, TARGET, REFERENCE, settings, threads=1) for scan in scans]
    assert 0.02 < np.mean([a.calibration.test.p_value <= 0.05 for a in analyses]) < 0.08
    assert sum(threshold_analysis(analysis).cluster_count > 0 for analysis in analyses) <= 4

    # The reported false-positive rate of a numeric p_eff matches the observed rate.
    fixed_results = [
        threshold_analysis(a, settings.changed(p_eff=6, min_cluster=1)) for a in analyses
    ]
    observed_rate = np.mean([result.labels > 0 for result in fixed_results])
    assert observed_rate == pytest.approx(
        np.mean([result.voxel_rate for result in fixed_results]), rel=0.3
    )


def test_threshold_analysis_localizes_release(release_analysis):
    result = threshold_analysis(release_analysis)
    significant_mask = release_analysis.to_volume(result.labels).data > 0
    assert significant_mask[ACTIVE].all()
    assert significant_mask[8:].sum() == 0
    assert result.p_values.tolist() == [0.01]


def test_calibrate_null_depends_on_seed_not_thread_count(release_analysis):
    def get_p_values(threads, **changes):
        settings = QUICK.changed(**changes)
        return analyse_voxels(
            simulate_block_scan(), TARGET, REFERENCE, settings, threads=threads
        ).calibration.test.p_value

    np.testing.assert_array_equal(get_p_values(1), get_p_values(3))
    assert not np.array_equal(get_p_values(1), get_p_values(1, seed=1))


@pytest.mark.parametrize("metric", ["aicc", "bic"])
def test_threshold_analysis_numeric_p_eff_thresholds_unpooled_map(release_analysis, metric):
    result = threshold_analysis(
        release_analysis, QUICK.changed(metric=metric, p_eff=5.5, min_cluster=3)
    )
    values = compute_map_values(release_analysis, result)[{"aicc": "dAICc", "bic": "dBIC"}[metric]]
    labels = ndimage.label(release_analysis.to_volume(values).data < 0)[0]
    expected = (labels > 0) & (np.bincount(labels.ravel()) >= 3)[labels]
    np.testing.assert_array_equal(release_analysis.to_volume(result.labels).data > 0, expected)


def test_analyse_voxels_pooling_leaves_kinetic_maps_unchanged(release_analysis):
    unpooled = analyse_voxels(simulate_block_scan(), TARGET, REFERENCE, QUICK.changed(pool_fwhm=0))
    np.testing.assert_array_equal(release_analysis.fit.gamma, unpooled.fit.gamma)


def test_threshold_analysis_noiseless_null_has_no_clusters():
    assert (
        threshold_analysis(
            analyse_voxels(simulate_block_scan(None, noise=0), TARGET, REFERENCE, QUICK)
        ).cluster_count
        == 0
    )


def test_threshold_analysis_small_change_of_voxel_rate_changes_mask_little(release_analysis):
    default = threshold_analysis(release_analysis)
    results = [
        threshold_analysis(release_analysis, QUICK.changed(voxel_rate=rate))
        for rate in (0.2, 0.052, 0.048, 0.001)
    ]
    sizes = [np.count_nonzero(result.labels) for result in results]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] > sizes[-1]
    assert sizes[1:3] == pytest.approx([np.count_nonzero(default.labels)] * 2, rel=0.05)
    assert results[1].p_eff < default.p_eff < results[2].p_eff < default.p_eff + 0.1


@pytest.mark.parametrize("connectivity", [6, 26])
def test_find_max_clusters_matches_scipy(connectivity):
    rng = np.random.default_rng(0)
    mask, images = rng.random((9, 8, 7)) < 0.8, rng.standard_normal((4, 9, 8, 7), np.float32)
    thresholds = np.array([0.3, 1.5, 9], np.float32)
    neighbours = VoxelMask(np.argwhere(mask), np.ones(3), connectivity).neighbour_rows
    sizes, masses = _find_max_clusters(images[:, mask].copy(), thresholds, neighbours)
    structure = ndimage.generate_binary_structure(3, 1 if connectivity == 6 else 3)
    for level, replicate in np.ndindex(sizes.shape):
        excess = images[replicate] - thresholds[level]
        labels = ndimage.label(mask & (excess > 0), structure)[0].ravel()
        assert sizes[level, replicate] == np.bincount(labels)[1:].max(initial=0)
        expected_mass = np.bincount(labels, excess.ravel())[1:].max(initial=0)
        assert masses[level, replicate] == pytest.approx(expected_mass, rel=1e-5)


def test_threshold_analysis_finds_release_that_fills_the_mask():
    scan = simulate_block_scan(None, null_curve=BOLUS.simulate_srtm(release=STRONG))
    result = threshold_analysis(analyse_voxels(scan, TARGET, REFERENCE, QUICK))
    assert np.mean(result.labels > 0) > 0.95


@pytest.mark.parametrize(("noise", "pool_fwhm"), [(0.01, 0), (0.04, 0), (0.03, 5), (0.1, 5)])
@pytest.mark.parametrize("seed", [0, 1])
def test_threshold_analysis_local_release_does_not_spread(noise, pool_fwhm, seed):
    scan = simulate_block_scan(noise=noise, seed=seed, fwhm=0)
    analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK.changed(pool_fwhm=pool_fwhm))
    is_significant = analysis.to_volume(threshold_analysis(analysis).labels).data > 0
    assert is_significant[ACTIVE].all()
    assert is_significant[7:].sum() < 10


@pytest.mark.parametrize("voxel_count", [1, 2, 12])
def test_threshold_analysis_finds_release_in_tiny_mask(voxel_count):
    target = ACTIVE & (np.cumsum(ACTIVE).reshape(ACTIVE.shape) <= voxel_count)
    analysis = analyse_voxels(simulate_block_scan(noise=0.02), target, REFERENCE, QUICK)
    assert threshold_analysis(analysis).labels.all()


def test_threshold_analysis_either_sign_finds_a_fall():
    scan = simulate_block_scan(Release(-0.04, onset=40, peak=54, alpha=2))
    for sign, expected in (("positive", False), ("either", True)):
        analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK.changed(sign=sign))
        significant = analysis.to_volume(threshold_analysis(analysis).labels).data[ACTIVE] > 0
        assert (significant == expected).all()


def test_estimate_power_increases_with_occupancy(release_analysis):
    curve = estimate_power(
        release_analysis, threshold_analysis(release_analysis), 30, (0, 60), trial_count=20
    )
    assert curve.power[0] <= 0.15
    assert curve.power[1] == 1


def test_compute_results_interval_covers_mean_occupancy(release_analysis):
    results = compute_results(release_analysis)
    significant_mask = results.significant.data
    expected = 100 * (1 - (0.42 / 0.165 - 1) / 3) * ACTIVE[significant_mask].mean()
    low, high = (results.clusters[f"occupancy_{end}"][0] for end in ("low", "high"))
    assert low < expected < high < low + 20
