"""Normal limits for one scan, and the scan's deviations from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.spect.cohort import Sex
from napari_lpnt.spect.folds import MIN_SUBJECT_COUNT
from napari_lpnt.spect.model import VALUE_NAMES
from napari_lpnt.spect.normals import AgeRegression, adjust_to_sex, fit_age_regression

LIMIT_Z = 2.0
# The standard error of a limit at 2 SD is √(3/n) SD, which is 0.3 SD with about 30 controls.
BORDERLINE_HALF_WIDTH = 0.3
_ABNORMAL_Z = -LIMIT_Z - BORDERLINE_HALF_WIDTH
# The probability that a healthy subject's z is below `_ABNORMAL_Z`, with 30 controls.
_FALSE_ABNORMAL_PROBABILITY = 0.016


@dataclass(frozen=True)
class NormativeScore:
    """A value's deviation from its age-expected value.

    Attributes
    ----------
    value, expected, z : float
    percent : float
        Deviation in percent of `expected`; NaN for asymmetries.
    lower, upper : float
        The normal range, `expected` ± `LIMIT_Z` residual standard errors.
    abnormal_z : float
        The z below which the value is low rather than borderline; see `compute_abnormal_z`.
    """

    value: float
    expected: float
    z: float
    percent: float
    lower: float = np.nan
    upper: float = np.nan
    abnormal_z: float = _ABNORMAL_Z

    @property
    def status(self) -> Literal["low", "borderline", "normal", "high"]:
        """The position in the normal range. "borderline" is near the lower limit."""
        if self.abnormal_z <= self.z <= BORDERLINE_HALF_WIDTH - LIMIT_Z:
            return "borderline"
        return "low" if self.z < -LIMIT_Z else "high" if self.z > LIMIT_Z else "normal"


@dataclass(frozen=True, eq=False)
class AgePlotData:
    """Data for a plot of one ratio against age in years.

    Attributes
    ----------
    control_ages, control_values : ndarray of shape (control_count,)
        Empty for a published database. With a sex term, values are adjusted to the scan's sex.
    ages, expected, lower, upper : ndarray of shape (2,)
        End points of the regression line and of the normal range.
    age, value : float
        The assessed scan.
    visit_ages, visit_values : ndarray of shape (visit_count,)
        All visits of a follow-up in time order, or else the assessed scan.
    """

    control_ages: np.ndarray
    control_values: np.ndarray
    ages: np.ndarray
    expected: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    age: float
    value: float
    visit_ages: np.ndarray
    visit_values: np.ndarray


def adjust_training_rows(
    rows: np.ndarray, is_abnormal: np.ndarray, is_male: np.ndarray, sex: Sex
) -> np.ndarray:
    """Return `adjust_to_sex` of the rows, or raise `InputError` if no control has `sex`."""
    if not (is_male[~is_abnormal] == (sex == "M")).any():
        raise InputError(f"No control of this scan's protocol has the sex {sex}. Add some.")
    return adjust_to_sex(rows, is_abnormal, is_male, sex == "M")


def select_finite_values(rows: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the ages and values of the `rows` (age, then `VALUE_NAMES`) with a finite `name`."""
    values = rows[:, 1 + VALUE_NAMES.index(name)]
    return rows[np.isfinite(values), 0], values[np.isfinite(values)]


def fit_control_regressions(control_rows: np.ndarray, used_dof: int) -> dict[str, AgeRegression]:
    """Fit each of `VALUE_NAMES` that enough `control_rows` have; see `fit_age_regression`."""
    columns = {name: select_finite_values(control_rows, name) for name in VALUE_NAMES}
    return {
        name: fit_age_regression(ages, values[:, None], used_dof)
        for name, (ages, values) in columns.items()
        if len(ages) >= MIN_SUBJECT_COUNT - 1
    }


def compute_abnormal_z(control_ages: np.ndarray, age: float, used_dof: int = 0) -> float:
    """Return the z below which an SBR is abnormal, from the prediction interval at `age` years.

    It is lower with few controls or far from their ages, so that neither makes more healthy
    subjects abnormal. `used_dof` is as in `fit_age_regression`.
    """
    count, variance = len(control_ages), control_ages.var()
    age_leverage = (age - control_ages.mean()) ** 2 / variance if variance else 0
    t_quantile = _estimate_t_quantile(_FALSE_ABNORMAL_PROBABILITY, max(count - 2 - used_dof, 1))
    return min(_ABNORMAL_Z, float(t_quantile * np.sqrt(1 + (1 + used_dof + age_leverage) / count)))


def _estimate_t_quantile(probability: float, dof: int) -> float:
    """Return the Cornish-Fisher expansion of Student's t, because scoring does not import SciPy."""
    z = NormalDist().inv_cdf(probability)
    return (
        z
        + (z**3 + z) / (4 * dof)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * dof**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * dof**3)
    )


def compute_normative_scores(
    regressions: Mapping[str, AgeRegression],
    age: float,
    values: Mapping[str, float],
    abnormal_z: float = _ABNORMAL_Z,
) -> dict[str, NormativeScore]:
    """Score each finite item of `values` that has one of `regressions`, at `age` years."""
    scores = {}
    for name, value in values.items():
        if np.isfinite(value) and (regression := regressions.get(name)):
            expected = float(regression.predict_mean(age)[0])
            z_score = float(regression.compute_z_scores(age, np.array(value))[0])
            has_percent = expected > 0 and "asymmetry" not in name
            percent = 100 * (value / expected - 1) if has_percent else np.nan
            half_width = LIMIT_Z * float(regression.residual_sd[0])
            limits = expected - half_width, expected + half_width
            scores[name] = NormativeScore(value, expected, z_score, percent, *limits, abnormal_z)
    return scores
