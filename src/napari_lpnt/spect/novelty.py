"""Detection of scans that are unlike every training scan, for which a probability is undefined."""

from functools import lru_cache

import numpy as np

from napari_lpnt.spect.decision import compute_squared_distances

# The distance limit, as a multiple of this percentile of the training scans' own distances.
_LIMIT_FACTOR, _LIMIT_PERCENTILE = 2.5, 90
# In SDs. It keeps the limit from vanishing as the training set becomes dense.
_MIN_LIMIT = 3.0
_MAX_REFERENCE_COUNT = 300


def is_novel(train_sbrs: np.ndarray, sbrs: np.ndarray) -> bool:
    """Test the Mahalanobis distance from a scan to its nearest training scan.

    Parameters
    ----------
    train_sbrs : ndarray of shape (train_count, 4)
        `SBR_NAMES` of the controls and patients. Their mirror images count as training scans.
    sbrs : ndarray of shape (4,)

    Returns
    -------
    bool
    """
    points, whitening, limit = _fit_distance_limit(train_sbrs.astype(float).tobytes())
    return bool(np.linalg.norm(points - sbrs @ whitening, axis=1).min() > limit)


@lru_cache(maxsize=16)
def _fit_distance_limit(sbr_bytes: bytes) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the whitened training scans, the whitening matrix and the distance limit."""
    unique_sbrs = np.unique(np.frombuffer(sbr_bytes).reshape(-1, 4), axis=0)
    points = np.vstack([unique_sbrs, unique_sbrs[:, [1, 0, 3, 2]]])
    variances, axes = np.linalg.eigh(np.cov(points.T))
    whitening = axes / np.sqrt(np.maximum(variances, 1e-4 * variances.max() + 1e-12))
    points = points @ whitening
    count = len(unique_sbrs)
    indices = np.arange(0, count, count // _MAX_REFERENCE_COUNT + 1)
    distances = compute_squared_distances(points[indices], points)
    for offset in (0, count):
        distances[np.arange(len(indices)), indices + offset] = np.inf
    typical = np.sqrt(np.percentile(distances.min(axis=1).clip(0), _LIMIT_PERCENTILE))
    return points, whitening, max(_LIMIT_FACTOR * float(typical), _MIN_LIMIT)
