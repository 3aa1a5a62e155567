from itertools import combinations

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage, stats

from napari_lpnt.errors import InputError
from napari_lpnt.pet.group.cluster_mass import find_clusters, find_forward_neighbours
from napari_lpnt.pet.group.linear_model import build_linear_model, compute_t_statistics
from napari_lpnt.pet.group.permutation import run_permutation_test, sample_permutations

SHAPE = (7, 6, 5)
INDICES = np.argwhere(np.ones(SHAPE))


def run_test(values, regressor=None, covariates=None, count=999, **options):
    covariates = np.empty((len(values), 0)) if covariates is None else covariates
    model = build_linear_model(regressor, covariates)
    return run_permutation_test(values, model, sample_permutations(model, count, 0), **options)


def simulate_maps(subject_count, seed):
    noise = np.random.default_rng(seed).normal(size=(subject_count, *SHAPE))
    maps = ndimage.gaussian_filter(noise, (0, 1, 1, 1), mode="wrap")
    return (maps / maps.std()).reshape(subject_count, -1)


def compute_cluster_masses(t, threshold):
    """Return the mass of each cluster of one map, by scipy's labelling."""
    masses = []
    for excess in (t.reshape(SHAPE) - threshold, -t.reshape(SHAPE) - threshold):
        labels, count = ndimage.label(excess > 0)
        masses += [excess[labels == label].sum() for label in range(1, count + 1)]
    return sorted(masses, reverse=True)


def test_find_clusters_in_irregular_mask_matches_scipy():
    t = 2 * simulate_maps(6, 0)
    t[3] = 0
    rows = np.random.default_rng(0).permutation(len(INDICES))[:170]
    t[:, np.setdiff1d(np.arange(len(INDICES)), rows)] = 0
    neighbours = find_forward_neighbours(INDICES[rows])
    clusters = find_clusters(t[:, rows], np.full(len(rows), 0.5), neighbours)
    for index, values in enumerate(t):
        masses = clusters.masses[np.unique(clusters.labels[clusters.map_indices == index])]
        assert sorted(masses, reverse=True) == pytest.approx(compute_cluster_masses(values, 0.5))
    assert not find_clusters(0 * t[:, rows], np.ones(len(rows)), neighbours).masses.size


def test_run_permutation_test_paired_matches_exhaustive_sign_flips():
    values = simulate_maps(7, 1) + 1.5 * (INDICES[:, 0] < 2) - 1.2 * (INDICES[:, 0] == 4)
    test = run_test(values, indices=INDICES, cluster_p=0.01)
    signs = 1 - 2 * np.indices((2,) * 7).reshape(7, -1).T
    null_t = stats.ttest_1samp(signs[..., None] * values, 0, axis=1).statistic
    assert test.fit.t == pytest.approx(null_t[0])
    is_exceeded = np.abs(null_t).max(axis=1)[:, None] >= np.abs(null_t[0]) - 1e-9
    assert test.max_t_p_value == pytest.approx(is_exceeded.mean(axis=0))

    masses = [compute_cluster_masses(t, stats.t.isf(0.005, 6)) for t in null_t]
    max_masses = np.array([max(row, default=0) for row in masses])
    assert test.cluster_masses == pytest.approx(masses[0])
    assert len(masses[0]) > 1
    for label, mass in enumerate(masses[0], 1):
        expected = (max_masses >= mass - 1e-9).mean()
        assert test.cluster_p_value[test.cluster_labels == label] == pytest.approx(expected)
    assert (test.cluster_p_value[test.cluster_labels == 0] == 1).all()
    assert test.cluster_p_value.min() == 2 / 2**7


def test_run_permutation_test_two_sample_matches_exhaustive_relabelling():
    is_first = np.array([0, 1, 1, 0, 0, 1, 0, 1], bool)
    values = np.random.default_rng(2).normal(size=(8, 3)) + np.outer(is_first, [3, 1.5, 0])
    null_t = [
        stats.ttest_ind(values[list(rows)], np.delete(values, rows, 0)).statistic
        for rows in combinations(range(8), 4)
    ]
    t = stats.ttest_ind(values[is_first], values[~is_first]).statistic
    expected = (np.abs(null_t).max(axis=1)[:, None] >= np.abs(t) - 1e-9).mean(axis=0)
    assert run_test(values, is_first).max_t_p_value == pytest.approx(expected)


@pytest.mark.parametrize("covariate_count", [0, 1])
def test_run_permutation_test_small_noisy_group_keeps_false_positive_rate(covariate_count):
    is_first, study_count = np.arange(24) < 6, 80
    findings = []
    for seed in range(study_count):
        values = simulate_maps(24, seed) * np.where(is_first, 2, 1)[:, None]
        covariates = np.random.default_rng([1, seed]).normal(size=(24, covariate_count))
        findings.append(
            run_test(values, is_first, covariates, 99, indices=INDICES).significant.any()
        )
    assert sum(findings) <= stats.binom.ppf(0.99, study_count, 0.05)


@pytest.mark.filterwarnings("ignore:::nilearn", "ignore::UserWarning")
def test_run_permutation_test_correlation_with_covariate_matches_nilearn():
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    score, age = np.random.default_rng(3).normal(size=(2, 16))
    values = simulate_maps(16, 3) + np.outer(score, INDICES[:, 0] < 2) * 0.5 + age[:, None]
    test = run_test(values, score, age[:, None], indices=INDICES, cluster_p=0.01)
    masker = NiftiMasker(nib.Nifti1Image(np.ones(SHAPE, np.uint8), np.eye(4))).fit()
    expected = permuted_ols(
        score[:, None], values, age[:, None], n_perm=199, random_state=0, masker=masker,
        threshold=0.01,
    )  # fmt: skip
    assert test.fit.t == pytest.approx(expected["t"][0])
    for actual, key in ((test.cluster_p_value, "mass"), (test.max_t_p_value, "t")):
        in_cluster = test.cluster_labels > 0
        p_values = 10 ** -expected[f"logp_max_{key}"][0]
        assert actual[in_cluster] == pytest.approx(p_values[in_cluster], abs=0.1)


def test_compute_t_statistics_with_missing_subjects_matches_subset_fits():
    rng = np.random.default_rng(4)
    model = build_linear_model(rng.normal(size=12), rng.normal(50, 9, (12, 2)))
    values = np.where(rng.random((12, 9)) < 0.2, np.nan, rng.normal(size=(12, 9)))
    residuals, presence = model.remove_nuisance(values), np.isfinite(values)
    matrices = model.matrix[sample_permutations(model, 3, 0).rows]
    actual = compute_t_statistics(matrices, residuals, presence.astype(float))
    assert actual[0] == pytest.approx(model.fit_columns(values).t)
    for matrix, t in zip(matrices, actual, strict=True):
        for column, rows in enumerate(presence.T):
            coefficients, sse, *_ = np.linalg.lstsq(matrix[rows], residuals[rows, column])
            variance = sse[0] / (rows.sum() - 4) * np.linalg.inv(matrix[rows].T @ matrix[rows])
            assert t[column] == pytest.approx(coefficients[-1] / np.sqrt(variance[-1, -1]))


def test_run_permutation_test_two_sample_omits_missing_subjects():
    is_first = np.arange(14) < 6
    values = np.random.default_rng(2).normal(5, 1, (14, 5)) + 6 * is_first[:, None]
    values[[0, 7, 8], 1] = values[:4, 2] = values[:, 3] = np.nan
    values[:, 4] = 7
    test = run_test(values, is_first)
    expected = stats.ttest_ind(values[is_first, :2], values[~is_first, :2], nan_policy="omit")
    assert test.fit.t[:2] == pytest.approx(expected.statistic)
    assert test.fit.subject_counts.tolist() == [14, 11, 10, 0, 14]
    assert (test.max_t_p_value[:2] < 0.01).all()
    assert np.isnan(test.max_t_p_value[2:]).all()


def test_run_permutation_test_with_confounding_covariate_removes_effect():
    rng, is_first = np.random.default_rng(3), np.arange(20) < 10
    age = rng.normal(40, 5, 20) + 15 * is_first
    values = 0.5 * age[:, None] + rng.normal(size=(20, 5))
    assert run_test(values, is_first).max_t_p_value.max() < 0.05
    adjusted = run_test(values, is_first, age[:, None])
    assert adjusted.max_t_p_value.min() > 0.05
    expected = np.linalg.lstsq(np.c_[is_first, np.ones(20), age], values)[0][0]
    assert adjusted.fit.effect == pytest.approx(expected)
    with pytest.raises(InputError, match="covariates are collinear"):
        run_test(values, is_first, 1.0 * is_first[:, None])
