"""Detection of controls that would distort the normal limits, such as mislabelled patients."""

from dataclasses import dataclass

import numpy as np

from napari_lpnt.spect.folds import MIN_SUBJECT_COUNT

_FEATURE_LABELS = (
    *("left caudate SBR", "right caudate SBR", "left putamen SBR", "right putamen SBR"),
    *("left putamen/caudate", "right putamen/caudate", "caudate asymmetry", "putamen asymmetry"),
)
# Disease lowers the SBRs and putamen/caudate, so their lower tails have the stricter limit.
_HAS_STRICT_LOWER_TAIL = np.array([True] * 6 + [False] * 2)
# One-sided error rates per cohort and feature, which are divided by the control count.
_STRICT_ERROR_RATE, _LENIENT_ERROR_RATE = 0.02, 0.001
# A smaller deviation is immaterial, however uniform the controls are. SBRs are relative to their
# median, and the other features are logarithms of quotients.
_MIN_DEVIATIONS = np.array([0.15] * 4 + [0.2] * 4)
_MAX_OUTLIER_FRACTION = 0.25


@dataclass(frozen=True)
class ControlOutlier:
    """The row at `index`, whose most deviant `feature` has `z` against the other controls."""

    index: int
    feature: str
    z: float


def find_control_outliers(
    rows: np.ndarray, is_abnormal: np.ndarray, protocols: np.ndarray
) -> list[ControlOutlier]:
    """Test the controls of each protocol by a generalized extreme studentized deviate procedure.

    The most deviant control is removed repeatedly, up to a quarter of them. The outliers are all
    those removed up to the last significant one, so that several outliers cannot mask each other.

    Parameters
    ----------
    rows : ndarray of shape (scan_count, at least 5)
        Age in years, followed by `SBR_NAMES`.
    is_abnormal : bool ndarray of shape (scan_count,)
    protocols : ndarray of shape (scan_count,)
        Protocol name or index of each scan.

    Returns
    -------
    list of ControlOutlier
        At least `MIN_SUBJECT_COUNT` controls of each tested protocol remain.
    """
    outliers = []
    for protocol in np.unique(protocols[~is_abnormal]):
        indices = np.flatnonzero(~is_abnormal & (protocols == protocol))
        for index, feature_index, z_score in _find_outlying_rows(rows[indices]):
            feature = _FEATURE_LABELS[feature_index]
            outliers.append(ControlOutlier(int(indices[index]), feature, z_score))
    return sorted(outliers, key=lambda outlier: outlier.index)


def _find_outlying_rows(rows: np.ndarray) -> list[tuple[int, int, float]]:
    """Return the row index, feature index and z-score of each outlier among one protocol's rows."""
    from scipy.special import stdtrit

    count = len(rows)
    max_count = min(int(_MAX_OUTLIER_FRACTION * count), count - MIN_SUBJECT_COUNT)
    features = _compute_features(rows[:, 1:5])
    design = np.column_stack([np.ones(count), rows[:, 0] - rows[:, 0].mean()])

    def compute_severity(is_kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each t statistic over its critical value, and its z-score, by leaving it out."""
        inverse = np.linalg.pinv(design[is_kept].T @ design[is_kept])
        residuals = features - design @ (inverse @ (design[is_kept].T @ features[is_kept]))
        leverage = np.einsum("ij,jk,ik->i", design, inverse, design)[:, None]
        kept = is_kept[:, None]
        variance_factor = np.where(kept, 1 / np.maximum(1 - leverage, 1e-9), 1 + leverage)
        deviations = np.where(kept, residuals * variance_factor, residuals)
        dof = is_kept.sum() - 2 - kept
        squares = (residuals[is_kept] ** 2).sum(axis=0) - kept * residuals * deviations
        z_scores = deviations / np.sqrt(np.maximum(squares, 1e-12) / dof)
        strict_limit, lenient_limit = -stdtrit(
            is_kept.sum() - 3, np.array([_STRICT_ERROR_RATE, _LENIENT_ERROR_RATE]) / count
        )
        limits = np.where(_HAS_STRICT_LOWER_TAIL & (deviations < 0), strict_limit, lenient_limit)
        severity = np.abs(z_scores) / np.sqrt(variance_factor) / limits
        return severity * (np.abs(deviations) > _MIN_DEVIATIONS), z_scores

    is_kept, is_inlier = np.ones(count, bool), np.ones(count, bool)
    for _ in range(max_count):
        severity = compute_severity(is_kept)[0].max(axis=1) * is_kept
        if not severity.any():
            break
        is_kept[severity.argmax()] = False
        if severity.max() > 1:
            is_inlier = is_kept.copy()
    if is_inlier.all():
        return []
    severity, z_scores = compute_severity(is_inlier)
    return [
        (index, feature_index, float(z_scores[index, feature_index]))
        for index, feature_index in enumerate(severity.argmax(axis=1).tolist())
        if not is_inlier[index] and severity[index, feature_index] > 1
    ]


def _compute_features(sbrs: np.ndarray) -> np.ndarray:
    """Return the (row_count, 8) features that `_FEATURE_LABELS` names."""
    relative = sbrs / np.maximum(np.median(sbrs, axis=0), 1e-3)
    # Logarithms remove the variation between subjects, which scales all four SBRs together.
    logs = np.log(np.maximum(relative, 0.05))
    return np.column_stack([relative, logs[:, 2:] - logs[:, :2], logs[:, 1::2] - logs[:, 0::2]])
