"""The size of release that a fitted scan could detect."""

from dataclasses import dataclass, replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.pet.analysis.thresholding import ThresholdResult, threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import calibrate_analysis
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.inference.curve_test import run_curve_test
from napari_lpnt.pet.inference.null_model import REFERENCE_NOISE, NullModel
from napari_lpnt.pet.inference.spatial_regression import MEAN_RATE_FRACTION
from napari_lpnt.pet.model.basis_library import BasisLibrary
from napari_lpnt.pet.model.fit import compute_release_efflux, fit_curves, solve_model
from napari_lpnt.work import Progress, ignore_progress

# Only voxels this close to the release are replicated.
_MARGIN_VOXELS = 5
# A release that is less of the target than this forms a cluster before it shows in the mean curve.
_MIN_MEAN_FRACTION = 0.15
_TRIALS_PER_MEAN_CURVE = 5
_NORMAL_MAD, _MIN_SD_RATIO = 0.6745, 0.8


@dataclass(frozen=True, eq=False)
class PowerCurve:
    """Detection probability against effect size.

    Attributes
    ----------
    occupancy : ndarray of shape (level_count,)
        Peak occupancy of the injected release, in percent.
    power : ndarray of shape (level_count,)
        Fraction of the trials in which it was detected.
    trial_count, voxel_count : int
        Trials per level, and voxels with the release.
    """

    occupancy: np.ndarray
    power: np.ndarray
    trial_count: int
    voxel_count: int

    @property
    def summary(self) -> str:
        where = f"In {self.voxel_count} voxels, this scan"
        if self.power.max() < 0.8:
            return (
                f"{where} would often miss even a release of {self.occupancy[-1]:.0f}% occupancy."
            )
        needed = np.interp(0.8, np.maximum.accumulate(self.power), self.occupancy)
        return f"{where} would find a release of {needed:.0f}% peak occupancy 4 times in 5."


def estimate_power(
    analysis: Analysis,
    result: ThresholdResult,
    voxel_count: int = 100,
    occupancy: tuple[float, ...] = (0, 5, 10, 15, 20, 30, 40, 60),
    rise_min: float = 9.0,
    trial_count: int = 100,
    progress: Progress = ignore_progress,
    *,
    alpha: float = 1.0,
    delay_min: float = 0.0,
) -> PowerCurve:
    """Estimate the power to detect a release at the challenge, in a sphere inside the target.

    Parameters
    ----------
    analysis : Analysis
    result : ThresholdResult
        Provides the thresholds. If they are the paper's, the default test is assessed instead.
    voxel_count : int
        Size of the sphere.
    occupancy : tuple of float
        Peak occupancies, in percent.
    rise_min : float
        Time from onset to peak, in minutes. A block or a supplied h(t) keeps its shape.
    trial_count : int
        Trials per occupancy.
    progress : callable
    alpha, delay_min : float
        The release's sharpness, and the time from the challenge to its onset in minutes.

    Returns
    -------
    PowerCurve
    """
    if result.lack_of_fit_message:
        raise InputError(result.lack_of_fit_message)
    if analysis.calibration is None or np.ndim(analysis.calibration.test.threshold_offsets):
        analysis = calibrate_analysis(analysis)
    result = threshold_analysis(analysis, result.settings.changed(p_eff="scan"))
    design, voxel_mask = analysis.design, analysis.voxel_mask
    if not 1 <= voxel_count <= len(analysis.voxel_tacs):
        raise InputError(f"The release must cover between 1 and {len(analysis.voxel_tacs)} voxels.")
    distance = np.linalg.norm(
        (voxel_mask.indices - voxel_mask.find_innermost_voxel()) * voxel_mask.voxel_size, axis=1
    )
    signal_mask = np.zeros(distance.size, bool)
    signal_mask[np.argsort(distance, kind="stable")[:voxel_count]] = True
    mean_tac = analysis.voxel_tacs[signal_mask].mean(axis=0, dtype=float)
    parameters = fit_curves(design, analysis.mean_tac[None]).mrtm_parameters[0]
    _, k2, k2a = parameters
    if not k2 > k2a > 0:
        raise InputError("The target shows no specific binding, so there is nothing to displace.")

    field, onset = analysis.score_field, design.challenge or design.library.onset.min()
    onset += delay_min
    library = BasisLibrary(*np.array([[onset], [onset + rise_min], [alpha]]))
    response = library.compute_frame_means(design.frames)[0]
    if design.library.shape != "variate":
        response = design.responses.mean(axis=0)
    baseline = solve_model(design, analysis.mean_tac, parameters)
    relative_level = mean_tac @ analysis.mean_tac / (analysis.mean_tac @ analysis.mean_tac)
    pattern = voxel_mask.smooth_values(signal_mask[:, None] * 1.0, field.pooled_noise.fwhm_mm)[:, 0]
    pattern *= relative_level
    # The mean of all voxels is removed before the test, and takes part of the release with it,
    # unless the mask is too small for that and the null curve is the model's.
    mean_fraction = (field.levels @ pattern) / (field.levels @ field.levels)
    mean_fraction *= not np.array_equal(field.null_curve, field.model.level)
    patterns = np.array([pattern - mean_fraction * field.levels, field.levels])
    is_near = distance <= distance[signal_mask].max() + _MARGIN_VOXELS * voxel_mask.voxel_size.max()
    near_mask, rng = voxel_mask[is_near], np.random.default_rng([analysis.settings.seed, 3])
    matrices = field.pooled_noise.sample_mixing_matrices(trial_count, field.scores.shape[1], rng)
    # The noise images allow for misfit, so the scores of a scan with little misfit vary less.
    score_sd = np.median(np.abs(field.scores)) / _NORMAL_MAD
    matrices *= np.clip(score_sd / max(field.pooled_noise.images.std(), 1), _MIN_SD_RATIO, 1)
    images = np.vstack([field.pooled_noise.images, patterns / field.pooled_noise.sd])[:, is_near]
    mean_count = max(trial_count // _TRIALS_PER_MEAN_CURVE, 1) * (
        mean_fraction > _MIN_MEAN_FRACTION
    )
    mean_curves = _sample_null_curves(field.model, mean_count, rng)

    power: list[float] = []
    for efflux in compute_release_efflux(k2, k2a, np.array(occupancy, float)):
        progress(len(power) / len(occupancy), "Simulating releases")
        effect = solve_model(design, analysis.mean_tac, parameters, efflux * response) - baseline
        effect = analysis.scan_model.merge_frames(effect)[field.model.frame_indices]
        scores = np.tile(effect @ field.filters, (trial_count, 1))
        restored = [
            _fit_mean_release(field.model, curve + mean_fraction * effect, analysis.settings.rate)
            for curve in mean_curves
        ]
        # The trials share the mean curves cyclically. With none, np.resize fills in zeros.
        restored_scores = np.resize([curve @ field.filters for curve in restored], scores.shape)
        with_signal = np.dstack([matrices, scores, restored_scores])
        detection_count = 0
        for statistic in field.statistic.evaluate_replicates(images, with_signal):
            labels, _, is_significant = result.cluster_threshold.label_clusters(
                near_mask, statistic
            )
            detection_count += np.r_[False, is_significant][labels[signal_mask[is_near]]].any()
        power.append(detection_count / trial_count)
    return PowerCurve(np.array(occupancy, float), np.array(power), trial_count, voxel_count)


def _sample_null_curves(model: NullModel, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, row_count) fitted curves with new noise, their own and the reference's."""
    covariance = np.diag(model.noise_sd**2) + model.components[REFERENCE_NOISE]
    return rng.multivariate_normal(model.level, covariance, count, method="cholesky")


def _fit_mean_release(model: NullModel, curve: np.ndarray, rate: float) -> np.ndarray:
    """Return the release that the test restores to all voxels if their mean is `curve`, or 0."""
    test = run_curve_test(replace(model, values=curve))
    return (test.p_value <= rate * MEAN_RATE_FRACTION) * test.fit_release()
