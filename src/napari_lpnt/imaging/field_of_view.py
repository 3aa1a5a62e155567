"""Detection of voxels outside the measured field of view, which are represented by NaN."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from napari_lpnt.imaging.resample import sum_blocks
from napari_lpnt.imaging.smoothing import smooth_gaussian
from napari_lpnt.imaging.spaces import SpatialNormalization, sample_volume
from napari_lpnt.imaging.volume import Volume

# A planar boundary of this area indicates truncation; the boundary of a brain mask is curved.
_MIN_TRUNCATION_AREA_MM2 = 5500
_CANDIDATE_FACET_COUNT = 12
_INTERPOLATION_FWHM_MM = 6.0


def mask_padding(image: Volume) -> Volume:
    """Set to NaN the zero padding beyond any plane at which the head is truncated.

    Parameters
    ----------
    image : Volume
        Head image. Reorientation may have padded it along planes at any angle.

    Returns
    -------
    Volume
        Other zeros are preserved: they are air, and define the outline of the head.
    """
    data = _zero_non_finite(image.data)
    is_nonzero = data != 0
    if is_nonzero.all():
        return image
    grid, spacing_mm = image.grid, image.grid.voxel_size.max()
    x, y = np.nonzero(is_nonzero.any(axis=2))
    min_z = is_nonzero.argmax(axis=2)
    max_z = grid.shape[2] - 1 - is_nonzero[..., ::-1].argmax(axis=2)
    column_ends = np.r_[np.c_[x, y, min_z[x, y]], np.c_[x, y, max_z[x, y]]]
    try:
        hull = ConvexHull(grid.to_world(column_ends))
    except QhullError:
        return image  # The nonzero voxels are coplanar.
    first, second, third = hull.points[hull.simplices.T]
    facet_areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    planes = hull.equations[np.argsort(facet_areas)[-_CANDIDATE_FACET_COUNT:]]
    head_points = grid.to_world(np.argwhere(data > _compute_upper_mean(data, data.mean()) / 3))

    data = image.data
    for plane in np.unique(planes.round(6), axis=0):
        depth = -(head_points @ plane[:3] + plane[3]) / spacing_mm
        area_mm2 = ((depth > 0.5) & (depth <= 1.5)).sum() * 1000 * grid.voxel_ml / spacing_mm
        intersects_grid = (grid.get_corners() @ plane[:3] + plane[3]).max() > spacing_mm / 2
        if area_mm2 > _MIN_TRUNCATION_AREA_MM2 and intersects_grid:
            *slopes, offset = plane @ grid.affine
            distance = sum(
                slope * index
                for slope, index in zip(slopes, np.indices(grid.shape, sparse=True), strict=True)
            )
            # Also mask the partial-volume voxels next to the plane.
            data = np.where(distance + offset > -0.6 * spacing_mm, np.nan, data)
    return replace(image, data=data)


def downsample_smoothed(image: Volume, fwhm_mm: float) -> Volume:
    """Block-average `image` and smooth it by normalized Gaussian convolution.

    Parameters
    ----------
    image : Volume
        Non-finite voxels are treated as missing.
    fwhm_mm : float
        Kernel width. The output voxel spacing is about half of it.

    Returns
    -------
    Volume
        float32, with NaN where missing voxels have at least half of the kernel weight.
    """
    factors = np.maximum(fwhm_mm / 2 / image.grid.voxel_size + 0.01, 1).astype(int)
    factors = np.minimum(factors, image.grid.shape)
    is_finite, voxel_size = np.isfinite(image.data), image.grid.voxel_size * factors

    def smooth_blocks(data: np.ndarray) -> np.ndarray:
        sums = np.ascontiguousarray(sum_blocks(data, factors))
        return smooth_gaussian(sums, voxel_size, fwhm_mm)

    sums = smooth_blocks(_zero_non_finite(image.data))
    if is_finite.all():
        # The weights are then separable.
        axes = np.ix_(*map(np.arange, is_finite.shape))
        x, y, z = (smooth_blocks(np.ones_like(axis)) for axis in axes)
        weights = x * y * z
    else:
        weights = smooth_blocks(is_finite)
    is_measured = weights > factors.prod() / 2
    data = np.divide(sums, weights, out=np.full_like(sums, np.nan), where=is_measured)
    return Volume(data, image.grid.build_subgrid(data.shape, (factors - 1) / 2, factors))


def _zero_non_finite(data: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(data)
    return data if is_finite.all() else np.where(is_finite, data, 0)


def _compute_upper_mean(data: np.ndarray, threshold: float) -> float:
    """Return the mean of the values that are at least `threshold`."""
    values = data.ravel("K")
    return float(values[values >= threshold].mean())


def _open_mask(mask: np.ndarray) -> np.ndarray:
    """Return the morphological opening by a 3×3×3 cube, faster than SciPy's filters."""
    for operation in (np.logical_and, np.logical_or):
        for axis in range(3):
            source, mask = np.moveaxis(mask, axis, 0), mask.copy("K")
            planes = np.moveaxis(mask, axis, 0)
            operation(planes[1:], source[:-1], out=planes[1:])
            operation(planes[:-1], source[1:], out=planes[:-1])
    return mask


def mask_unmeasured_voxels(image: Volume) -> Volume:
    """Set the voxels outside the field of view to NaN, and interpolate across enclosed masks.

    Parameters
    ----------
    image : Volume
        Infinite values, NaN and 3×3×3 blocks of zeros (padding or masking, not low counts) are
        unmeasured.

    Returns
    -------
    Volume
        Unmeasured voxels that `find_enclosed_voxels` selects, such as masked ventricles, have the
        weighted mean of their neighbours if they are within a few voxels of one. The rest are NaN.
    """
    is_enclosed, data = find_enclosed_voxels(image), image.data
    data = np.where(_open_mask(data == 0) | is_enclosed | np.isinf(data), np.nan, data)
    if is_enclosed.any():
        box = image.grid.get_bounding_box(image.grid.to_world(np.argwhere(is_enclosed)), 10)
        is_finite = np.isfinite(data[box])
        fwhm_mm = max(_INTERPOLATION_FWHM_MM, 1.5 * image.grid.voxel_size.max())
        sums, weights = (
            smooth_gaussian(channel.astype(np.float32), image.grid.voxel_size, fwhm_mm)
            for channel in (np.where(is_finite, data[box], 0), is_finite)
        )
        np.divide(sums, weights, out=data[box], where=is_enclosed[box] & (weights > 1e-3))
    return replace(image, data=data)


def find_enclosed_voxels(image: Volume) -> np.ndarray:
    """Find the zero or non-finite voxels that have uptake on both sides along every array axis.

    Returns
    -------
    bool ndarray of shape `image.grid.shape`
    """
    values = _zero_non_finite(image.data)
    is_enclosed = values == 0
    if not is_enclosed.any() or values.max() <= 0:
        return np.zeros_like(is_enclosed)
    has_uptake = values > _compute_upper_mean(values, values.clip(0).mean()) / 2
    for axis in range(3):
        is_candidate, uptake = np.moveaxis(is_enclosed, axis, -1), np.moveaxis(has_uptake, axis, -1)
        # Few lines have both a candidate and uptake.
        is_crossed = is_candidate.any(axis=-1) & uptake.any(axis=-1)
        is_candidate[~is_crossed] = False
        lines, indices = uptake[is_crossed], np.arange(uptake.shape[-1])
        first, last = lines.argmax(axis=1), indices[-1] - lines[:, ::-1].argmax(axis=1)
        is_candidate[is_crossed] &= (indices >= first[:, None]) & (indices <= last[:, None])
    return is_enclosed


def compute_coverage(
    image: Volume, normalization: SpatialNormalization, points: np.ndarray
) -> float:
    """Return the fraction of the (n, 3) standard-space `points` at which `image` is finite."""
    return float(np.isfinite(sample_volume(image, normalization.to_scan(points), np.nan)).mean())
