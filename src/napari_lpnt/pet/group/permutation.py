"""Two-sided permutation tests, corrected by the maximum t and by the maximum cluster mass.

The residuals on the nuisance regressors are exchanged (Freedman and Lane), by sign flips or
by permutation. nilearn's `permuted_ols` is the reference in the tests. It is not used here because
it accepts no missing values and labels one volume per permutation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, permutations, product
from math import comb, factorial

import numpy as np
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from napari_lpnt.pet.group.cluster_mass import find_clusters, find_forward_neighbours
from napari_lpnt.pet.group.linear_model import LinearFit, LinearModel, compute_t_statistics
from napari_lpnt.pet.group.options import GroupOptions
from napari_lpnt.work import Progress, ignore_progress, map_threaded

SIGNIFICANCE_LEVEL = 0.05
_CHUNK_ELEMENT_COUNT = 100_000
_CHUNK_LENGTH_RANGE = (8, 1000)


@dataclass(frozen=True, eq=False)
class Permutations:
    """The rearrangements of a design. The first is the identity.

    Attributes
    ----------
    rows : ndarray of int, shape (permutation_count, subject_count)
        Signs if `uses_sign_flips` holds for the model, and otherwise subject indices.
    is_exhaustive : bool
        Whether `rows` has every distinct rearrangement, which makes the p-values exact.
    min_p_value : float
        The smallest attainable two-sided p-value.
    """

    rows: np.ndarray
    is_exhaustive: bool
    min_p_value: float


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """Results per voxel or region. Floats are NaN where `fit` is.

    Attributes
    ----------
    fit : LinearFit
    max_t_p_value : ndarray of shape (column_count,)
        Corrected over the columns by the maximum |t|.
    cluster_labels : ndarray of int, shape (column_count,)
        From 1, by decreasing mass, whether significant or not; 0 outside the clusters.
    cluster_masses : ndarray of shape (cluster_count,)
    cluster_p_value : ndarray of shape (column_count,)
        That of the voxel's cluster, corrected by the maximum mass; 1 outside the clusters.
    """

    fit: LinearFit
    max_t_p_value: np.ndarray
    cluster_labels: np.ndarray
    cluster_masses: np.ndarray
    cluster_p_value: np.ndarray

    @property
    def significant(self) -> np.ndarray:
        """Mask of the significant clusters."""
        return self.cluster_p_value <= SIGNIFICANCE_LEVEL

    @property
    def significant_labels(self) -> np.ndarray:
        return self.cluster_labels * self.significant


def uses_sign_flips(model: LinearModel) -> bool:
    """Return whether `model` is paired, or compares two samples of different sizes.

    Permutation gives such samples the same variance, so its p-values are far too small if the
    smaller sample is noisier. Sign flips preserve the variance of each subject.
    """
    regressor = model.regressor
    if regressor is None:
        return True
    return bool(regressor.dtype == bool and 2 * regressor.sum() != regressor.size)


def sample_permutations(model: LinearModel, count: int, seed: int) -> Permutations:
    """Enumerate the rearrangements of `model` or, if there are more, draw `count` at random."""
    subject_count, regressor_count = model.matrix.shape
    rng, identity = np.random.default_rng(seed), np.arange(subject_count, dtype=np.int32)
    if model.regressor is None or uses_sign_flips(model):
        # Flipping every sign leaves |t| unchanged, so the first sign is fixed.
        total = 2 ** (subject_count - 1)
        if total <= count + 1:
            signs = [(1, *row) for row in product((1, -1), repeat=subject_count - 1)]
            return Permutations(np.array(signs, np.int8), True, 1 / total)
        random_signs = 1 - 2 * rng.integers(2, size=(count + 1, subject_count), dtype=np.int8)
        random_signs[0] = 1
        return Permutations(random_signs, False, 1 / (count + 1))

    is_first = model.regressor == model.regressor.max()
    first_count, tie_count = int(is_first.sum()), 1
    is_two_sample = regressor_count == 2 and len(np.unique(model.regressor)) == 2
    if is_two_sample:
        # Exchanging two samples of equal size leaves |t| unchanged.
        total, tie_count = comb(subject_count, first_count), 1 + (2 * first_count == subject_count)
    else:
        total = factorial(subject_count)
    if total > count + 1:
        rows = rng.permuted(np.tile(identity, (count + 1, 1)), axis=1)
        rows[0] = identity
        return Permutations(rows, False, max(tie_count / total, 1 / (count + 1)))
    if not is_two_sample:
        return Permutations(np.array(list(permutations(identity))), True, 1 / total)
    # The rows of one sample are equal, so any one of them represents it.
    rows = np.full((total, subject_count), is_first.argmin())
    members = np.array(list(combinations(np.argsort(~is_first, kind="stable"), first_count)))
    np.put_along_axis(rows, members, is_first.argmax(), axis=1)
    return Permutations(rows, True, tie_count / total)


def run_permutation_test(
    values: np.ndarray,
    model: LinearModel,
    rearrangements: Permutations,
    indices: np.ndarray | None = None,
    cluster_p: float = GroupOptions.cluster_p,
    progress: Progress = ignore_progress,
) -> PermutationTest:
    """Test the last regressor of `model` in each column of `values`.

    Parameters
    ----------
    values : ndarray of shape (subject_count, column_count)
        NaN where missing. Each column is fitted to the subjects that it has, in every permutation.
    model : LinearModel
    rearrangements : Permutations
    indices : ndarray of int, shape (column_count, 3), optional
        Voxel indices of the columns. If omitted, as for regions, no clusters are formed.
    cluster_p : float
        Two-sided uncorrected p-value below which voxels form clusters.
    progress : Progress

    Returns
    -------
    PermutationTest
    """
    with threadpool_limits(1, user_api="blas"):
        fit = model.fit_columns(values)
        is_tested, is_complete = np.isfinite(fit.t), fit.subject_counts == len(values)
        max_t_p_value, cluster_p_value = np.tile(np.where(is_tested, 1.0, np.nan), (2, 1))
        labels, masses = np.zeros(values.shape[1], np.int32), np.zeros(0)
        if not is_tested.any():
            return PermutationTest(fit, max_t_p_value, labels, masses, cluster_p_value)
        blocks = [np.flatnonzero(is_tested & mask) for mask in (is_complete, ~is_complete)]
        compute_t = _prepare_t_statistics(model, *(values[:, block] for block in blocks))
        columns = np.concatenate(blocks)
        dof = fit.dof[columns]
        thresholds = _convert_t(-stdtrit(dof, cluster_p / 2), dof, model.dof)
        neighbours = None if indices is None else find_forward_neighbours(indices[columns])

        def compute_maxima(rows: np.ndarray) -> np.ndarray:
            t, max_masses = compute_t(rows), np.zeros(len(rows))
            if neighbours is not None:
                clusters = find_clusters(t, thresholds, neighbours)
                np.maximum.at(max_masses, clusters.map_indices, clusters.masses[clusters.labels])
            return np.array([np.abs(t).max(axis=1), max_masses])

        rows, maxima = rearrangements.rows, []
        length = np.clip(_CHUNK_ELEMENT_COUNT // len(columns), *_CHUNK_LENGTH_RANGE)
        chunks = np.split(rows, range(length, len(rows), length))
        for chunk_maxima in map_threaded(compute_maxima, chunks):
            maxima.append(chunk_maxima)
            progress(len(maxima) / len(chunks), "Permuting")
        null_max_t, null_max_masses = np.hstack(maxima)
        observed_t = compute_t(rows[:1])

    def compute_p_values(null_values: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        # The tolerance counts the identity, and its ties, despite rounding error.
        ranks = np.searchsorted(np.sort(null_values), statistics * (1 - 1e-6))
        return np.maximum((len(rows) - ranks) / len(rows), rearrangements.min_p_value)

    max_t_p_value[columns] = compute_p_values(null_max_t, np.abs(observed_t[0]))
    if neighbours is not None:
        clusters = find_clusters(observed_t, thresholds, neighbours)
        order, voxels = np.argsort(-clusters.masses), columns[clusters.voxel_indices]
        labels[voxels], masses = np.argsort(order)[clusters.labels] + 1, clusters.masses[order]
        cluster_p_value[voxels] = compute_p_values(null_max_masses, masses)[labels[voxels] - 1]
    return PermutationTest(fit, max_t_p_value, labels, masses, cluster_p_value)


def _prepare_t_statistics(
    model: LinearModel, complete_values: np.ndarray, incomplete_values: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows of `Permutations` to the t of both blocks, side by side."""
    complete, incomplete = map(model.remove_nuisance, (complete_values, incomplete_values))
    presence = np.isfinite(incomplete_values).astype(float)
    dof = presence.sum(axis=0) - model.matrix.shape[1]

    def compute_t(rows: np.ndarray) -> np.ndarray:
        matrices = rows[..., None] * model.matrix if uses_sign_flips(model) else model.matrix[rows]
        # Columns without missing subjects share one Gram matrix per permutation.
        complete_t = compute_t_statistics(matrices, complete, np.ones((len(complete), 1)))
        incomplete_t = compute_t_statistics(matrices, incomplete, presence)
        return np.hstack([complete_t, _convert_t(incomplete_t, dof, model.dof)])

    return compute_t


def _convert_t(t: np.ndarray, dof: np.ndarray, target_dof: int) -> np.ndarray:
    """Return the t that has about the same p-value with `target_dof` as `t` has with `dof`.

    Otherwise the heavy tails of the voxels with few subjects would dominate every maximum. The
    approximation is z² = (dof − ½)·ln(1 + t²/dof); any monotonic one leaves the test exact.
    """
    exponent = (dof - 0.5) / (target_dof - 0.5)
    return np.copysign(np.sqrt(target_dof * np.expm1(exponent * np.log1p(t**2 / dof))), t)
