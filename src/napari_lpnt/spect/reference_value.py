"""The mean of a reference region, with any lesion in it excluded."""

from dataclasses import dataclass

import numpy as np

from napari_lpnt.spect.background import BackgroundModel

# An exclusion that changes the mean by less than this fraction is not applied.
_MIN_CORRECTION = 0.025
# Above this, one side is used alone if it agrees better with the rest of the brain than both do.
MAX_REFERENCE_ASYMMETRY = 0.12
_MIN_SIDE_FRACTION = 0.15
_MIN_USABLE_FRACTION = 0.05


@dataclass(frozen=True)
class ReferenceValue:
    """The value by which striatal counts are divided.

    Attributes
    ----------
    mean : float
        Estimate of the lesion-free mean, in the units of the scan.
    uncorrected_mean : float
        Mean of the whole region.
    excluded_fraction : float
        Fraction of the region that is in a lesion, and does not contribute to `mean`.
    asymmetry : float
        Right − left as a fraction of their mean, in the whole region; NaN if it is one-sided.
    relative_level : float
        `mean` / the value that the rest of the brain predicts; NaN if it was not compared.
    """

    mean: float
    uncorrected_mean: float
    excluded_fraction: float = 0.0
    asymmetry: float = np.nan
    relative_level: float = np.nan


def estimate_reference_value(
    points: np.ndarray, values: np.ndarray, model: BackgroundModel | None
) -> ReferenceValue:
    """Average a reference region, and replace any lesion in it by the template's uptake.

    Parameters
    ----------
    points : ndarray of shape (point_count, 3)
        Standard coordinates, in mm.
    values : ndarray of shape (point_count,)
        Finite values of the scan at `points`.
    model : BackgroundModel or None
        None disables the correction, for a scan whose anatomy is not registered.

    Returns
    -------
    ReferenceValue
        Its `mean` is the plain mean if there is no lesion.
    """
    mean = float(values.mean(dtype=float))
    is_right = points[:, 0] > 0
    asymmetry = _compute_asymmetry(values, is_right)
    if model is None or np.isnan(model.noise) or mean <= 0:
        return ReferenceValue(mean, mean, asymmetry=asymmetry)
    expected = model.sample_array(model.expected, points)
    is_usable = ~model.sample_array(model.is_lesion, points)

    def compute_level(mask: np.ndarray) -> float:
        return float(values[mask].sum(dtype=float) / expected[mask].sum(dtype=float))

    # Partial loss over a whole side is below the contrast at which the model finds a lesion.
    relative_values = (values / expected.clip(1e-3 * mean))[is_usable]
    if abs(_compute_asymmetry(relative_values, is_right[is_usable])) > MAX_REFERENCE_ASYMMETRY:
        # Noise can raise one side and lower the other, and then both together agree best.
        candidates = (is_usable, is_usable & is_right, is_usable & ~is_right)
        is_usable = min(candidates, key=lambda mask: abs(compute_level(mask) - 1))
    expected_mean, usable_fraction = float(expected.mean()), float(is_usable.mean())
    if usable_fraction < _MIN_USABLE_FRACTION:
        return ReferenceValue(mean, mean, 1.0, asymmetry, mean / expected_mean)
    level = compute_level(is_usable)
    if abs(level * expected_mean / mean - 1) < _MIN_CORRECTION and usable_fraction > 0.5:
        return ReferenceValue(mean, mean, 0.0, asymmetry, mean / expected_mean)
    return ReferenceValue(level * expected_mean, mean, 1 - usable_fraction, asymmetry, level)


def _compute_asymmetry(values: np.ndarray, is_right: np.ndarray) -> float:
    if not len(values) or not _MIN_SIDE_FRACTION < is_right.mean() < 1 - _MIN_SIDE_FRACTION:
        return np.nan
    left, right = values[~is_right].mean(), values[is_right].mean()
    return float(2 * (right - left) / (right + left)) if right + left > 0 else np.nan
