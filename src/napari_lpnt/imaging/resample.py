"""Resampling between grids."""

from functools import partial

import numpy as np
import scipy

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Volume


def resample_volume(
    volume: Volume,
    grid: Grid,
    order: int = 0,
    transform: np.ndarray | None = None,
    fill_value: float = 0,
) -> np.ndarray:
    """Interpolate `volume` at the voxel centres of `grid`.

    Parameters
    ----------
    volume : Volume
        Source image.
    grid : Grid
        Target grid.
    order : {0, 1}
        0 is nearest-neighbour and preserves the dtype; 1 is linear and returns float32.
    transform : ndarray of shape (4, 4), optional
        Maps the world coordinates of `grid` to those of `volume`.
    fill_value : float
        Value beyond the outer faces of the source's edge voxels.

    Returns
    -------
    ndarray of shape `grid.shape`
        May be `volume.data` itself if the grids are equivalent.
    """
    data = volume.data if order == 0 else volume.data.astype(np.float32, copy=False)
    if transform is None and volume.grid.is_equivalent(grid):
        return data
    matrix = _compute_index_matrix(volume.grid, grid, transform)
    interpolate = partial(scipy.ndimage.affine_transform, matrix=matrix, output_shape=grid.shape)
    if order == 0:
        return interpolate(data, order=0, mode="grid-constant", cval=fill_value)
    # Interpolating towards fill_value would bias the edge voxels, so fill in a second pass.
    values = interpolate(data, order=order, mode="nearest")
    values[~interpolate(np.ones(data.shape, bool), order=0, mode="grid-constant")] = fill_value
    return values


@np.errstate(invalid="ignore")
def sum_blocks(data: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the float32 sums of 3D `data` over blocks of shape `factors`, partial ones too."""
    # Whole planes are added first, which leaves little data for the strided additions.
    for axis in np.argsort(data.strides)[::-1]:
        planes, factor = np.moveaxis(data, axis, 0), factors[axis]
        sums = planes[::factor].astype(np.float32)
        for offset in range(1, factor):
            sums[: len(planes[offset::factor])] += planes[offset::factor]
        data = np.moveaxis(sums, 0, axis)
    return data


def find_head_voxels(mean_image: np.ndarray) -> np.ndarray:
    """Return a mask of the head and a margin, for `resample_frame`."""
    smoothed = scipy.ndimage.uniform_filter(np.nan_to_num(mean_image, posinf=0, neginf=0), 5)
    return smoothed > 0.05 * np.quantile(smoothed, 0.99)


def resample_frame(
    frame: Volume, grid: Grid, is_head: np.ndarray, transform: np.ndarray | None = None
) -> np.ndarray:
    """Interpolate one frame of a dynamic scan by quintic splines.

    A lower order blurs the resampled frames more than the others, which mimics a release.

    Parameters
    ----------
    frame : Volume
    grid, transform
        As in `resample_volume`.
    is_head : ndarray of bool, of shape `frame.grid.shape`
        Elsewhere the nearest voxel is used, for speed.

    Returns
    -------
    ndarray of shape `grid.shape`
        NaN outside the field of view of `frame`.
    """
    values = resample_volume(frame, grid, 0, transform, np.nan)
    if values is frame.data:
        return values
    is_used = resample_volume(Volume(is_head, frame.grid), grid, 0, transform) & np.isfinite(values)
    if is_used.any():
        matrix = _compute_index_matrix(frame.grid, grid, transform)
        coordinates = matrix[:3, :3] @ np.nonzero(is_used) + matrix[:3, 3:]
        coordinates = np.clip(coordinates, 0, np.array(frame.grid.shape)[:, None] - 1)
        values[is_used] = scipy.ndimage.map_coordinates(
            fill_missing_voxels(frame.data), coordinates, order=5, mode="mirror"
        )
    return values


def fill_missing_voxels(image: np.ndarray) -> np.ndarray:
    """Replace non-finite voxels by the nearest finite one, so that a spline cannot spread them."""
    is_missing = ~np.isfinite(image)
    if not is_missing.any():
        return image
    indices = scipy.ndimage.distance_transform_edt(
        is_missing, return_distances=False, return_indices=True
    )
    return image[tuple(indices)]


def _compute_index_matrix(source: Grid, target: Grid, transform: np.ndarray | None) -> np.ndarray:
    """Return the affine from the voxel indices of `target` to those of `source`."""
    to_world = target.affine if transform is None else transform @ target.affine
    return np.linalg.inv(source.affine) @ to_world
