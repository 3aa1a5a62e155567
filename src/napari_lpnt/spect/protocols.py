"""Tell protocols apart by their sampling, and test whether their controls can be pooled."""

import numpy as np

# A protocol effect must exceed both: it is then significant, and large enough to affect a z-score.
_MIN_T_STATISTIC = 3.0
_MIN_EFFECT_SIZE = 0.5
_MAX_VOXEL_SIZE_RATIO = 1.1
# About four times the SD of the resolution that is measured in scans of one protocol.
_MAX_RESOLUTION_DIFFERENCE_MM = 2.5


def describe_sampling_difference(first: np.ndarray, second: np.ndarray) -> str:
    """Return a clause on how two (voxel size, resolution) pairs in mm differ, or "". NaN agrees."""
    if abs(np.log(first[0] / second[0])) > np.log(_MAX_VOXEL_SIZE_RATIO):
        return f"the voxel size is {first[0]:.1f} mm against {second[0]:.1f} mm"
    if abs(first[1] - second[1]) > _MAX_RESOLUTION_DIFFERENCE_MM:
        return f"the measured resolution is {first[1]:.1f} mm against {second[1]:.1f} mm"
    return ""


def compute_finite_median(values: np.ndarray) -> np.ndarray:
    """Return the median of the finite items of each column of `values`; NaN if there are none."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def split_protocols(
    names: np.ndarray, sampling_mm: np.ndarray, is_abnormal: np.ndarray
) -> np.ndarray:
    """Divide the scans of one protocol name if they differ in voxel size or resolution.

    Parameters
    ----------
    names : str ndarray of shape (scan_count,)
    sampling_mm : ndarray of shape (scan_count, 2)
        Voxel size and measured resolution; NaN if unknown.
    is_abnormal : bool ndarray of shape (scan_count,)
        Only controls define the groups of resolution, which is imprecise at low uptake.

    Returns
    -------
    str ndarray of shape (scan_count,)
        `names`, with a suffix such as " (3.9 mm voxels)" where a protocol was divided.
    """
    voxel_mm, resolution_mm = sampling_mm.T
    control_resolution_mm = np.where(is_abnormal, np.nan, resolution_mm)
    criteria = [
        (np.log(voxel_mm), np.log(voxel_mm), np.log(_MAX_VOXEL_SIZE_RATIO), np.exp, "voxels"),
        (resolution_mm, control_resolution_mm, _MAX_RESOLUTION_DIFFERENCE_MM, np.abs, "resolution"),
    ]
    labels = names.astype(object)
    for values, defining_values, tolerance, convert_to_mm, quantity in criteria:
        for mask in [labels == label for label in np.unique(labels)]:
            clusters = _cluster_values(
                defining_values[mask & np.isfinite(defining_values)], tolerance
            )
            if len(clusters) > 1:
                centers = np.array([np.median(cluster) for cluster in clusters])
                # A scan without a value joins the largest cluster.
                filled = np.nan_to_num(values[mask], nan=np.median(max(clusters, key=len)))
                nearest = convert_to_mm(centers[np.abs(filled[:, None] - centers).argmin(axis=1)])
                labels[mask] = [
                    f"{label or 'unstated'} ({size:.1f} mm {quantity})"
                    for label, size in zip(labels[mask], nearest, strict=True)
                ]
    return labels.astype(str)


def _cluster_values(values: np.ndarray, tolerance: float) -> list[np.ndarray]:
    """Bisect `values` by Otsu's criterion for as long as the medians differ by over `tolerance`."""
    values = np.sort(values)
    if len(values) < 2:
        return [values]
    counts = np.arange(1, len(values))
    between_variance = np.cumsum(values - values.mean())[:-1] ** 2 / (counts * counts[::-1])
    low, high = np.split(values, [between_variance.argmax() + 1])
    if np.median(high) - np.median(low) <= tolerance:
        return [values]
    return _cluster_values(low, tolerance) + _cluster_values(high, tolerance)


def select_compatible_protocols(
    rows: np.ndarray, is_abnormal: np.ndarray, protocols: np.ndarray, protocol: object
) -> np.ndarray:
    """Select the scans of `protocol` and of every protocol whose controls do not differ from it.

    The mean of the controls' four SBRs is regressed on age, with a common slope and one intercept
    per protocol. A protocol without controls is compatible with all others.

    Parameters
    ----------
    rows : ndarray of shape (scan_count, at least 5)
        Age in years, followed by `SBR_NAMES`.
    is_abnormal : bool ndarray of shape (scan_count,)
    protocols : ndarray of shape (scan_count,)
        Protocol name or index of each scan.
    protocol : str or int

    Returns
    -------
    bool ndarray of shape (scan_count,)
    """
    controls = rows[~is_abnormal]
    names, indices = np.unique(protocols[~is_abnormal], return_inverse=True)
    residual_dof = len(controls) - len(names) - 1
    if len(names) < 2 or protocol not in names or residual_dof < 2:
        return np.ones(len(rows), bool)
    design = np.column_stack([np.eye(len(names))[indices], controls[:, 0] - controls[:, 0].mean()])
    mean_sbr, pseudoinverse = controls[:, 1:5].mean(axis=1), np.linalg.pinv(design)
    residuals = mean_sbr - design @ (pseudoinverse @ mean_sbr)
    residual_sd = np.linalg.norm(residuals) / np.sqrt(residual_dof)
    contrasts = pseudoinverse[:-1] - pseudoinverse[:-1][names == protocol]
    unit_errors = np.linalg.norm(contrasts, axis=1)
    thresholds = residual_sd * np.maximum(_MIN_T_STATISTIC * unit_errors, _MIN_EFFECT_SIZE)
    return ~np.isin(protocols, names[np.abs(contrasts @ mean_sbr) > thresholds])


def has_protocol_effect(rows: np.ndarray, is_abnormal: np.ndarray, protocols: np.ndarray) -> bool:
    """Return whether any two protocols are incompatible; see `select_compatible_protocols`."""
    return not all(
        select_compatible_protocols(rows, is_abnormal, protocols, protocol).all()
        for protocol in np.unique(protocols)
    )
