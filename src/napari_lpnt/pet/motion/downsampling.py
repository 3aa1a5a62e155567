"""Downsampled, smoothed frames for motion estimation."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.resample import sum_blocks
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.pet.motion.repositioning import find_head_positions
from napari_lpnt.pet.motion.rigid_search import find_head_mask
from napari_lpnt.work import Progress

_VOXEL_SIZE_MM = 4.0
_SMOOTHING_SIGMA_MM = 2.0
_MIN_EXTENT_MM = (50, 100, 100)
_MIN_AXIS_LENGTH = 12
_MIN_HEAD_VOLUME_ML = 300
# Split-half correlation of the image gradients: 0 for noise, and above 0.8 for a head.
_MIN_EDGE_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class DownsampledFrames:
    """The frames of a scan at about 4 mm spacing, cropped to the head.

    Attributes
    ----------
    images : ndarray of shape (frame_count, x, y, z)
        Each frame is scaled to a mean of 1 in `head_mask`, or is all zero.
    grid : Grid
        Geometry of the frames.
    head_mask : ndarray of bool, of shape (x, y, z)
        Voxels of the head, in its first position.
    finite_mask : ndarray of bool, of shape (x, y, z)
        Voxels that are finite in every frame, ignoring frames with over 10% extra missing voxels.
    initial_transforms : ndarray of shape (frame_count, 4, 4)
        Map world coordinates of `head_mask` to those of each frame. They are the identity until
        the head is repositioned.
    """

    images: np.ndarray
    grid: Grid
    head_mask: np.ndarray
    finite_mask: np.ndarray
    initial_transforms: np.ndarray


def downsample_frames(scan: Scan, progress: Progress) -> DownsampledFrames | None:
    """Downsample, smooth, normalize and crop the frames of `scan`; None if it contains no head."""
    extent_mm = np.sort(scan.grid.voxel_size * scan.grid.shape)
    if (extent_mm < _MIN_EXTENT_MM).any() or min(scan.grid.shape) < _MIN_AXIS_LENGTH:
        return None
    images, grid = compute_block_sums(scan, progress)
    is_finite = np.isfinite(images)
    images[~is_finite] = 0
    # Zero the incomplete frames, so that they do not reduce finite_mask for the others.
    finite_counts = is_finite.sum(axis=(1, 2, 3))
    is_complete = finite_counts >= 0.9 * np.median(finite_counts)
    images[~is_complete] = 0
    finite_mask = is_finite[is_complete].all(axis=0)
    for image in images:
        ndimage.gaussian_filter(image, _SMOOTHING_SIGMA_MM / grid.voxel_size, output=image)

    head_mask = find_head_mask(images.mean(axis=0), grid)
    if head_mask.sum() * grid.voxel_ml < _MIN_HEAD_VOLUME_ML:
        return None
    means = images[:, head_mask].mean(axis=1)
    # Counts per frame, or a run in another unit, may make a few frames dominate.
    is_active = means > 0.2 * np.median(means)
    if not _has_reproducible_edges(images, head_mask, means, np.flatnonzero(is_active)):
        return None

    transforms = find_head_positions(scan, images, finite_mask, grid)
    change_indices = np.flatnonzero(np.diff(transforms, axis=0).any(axis=(1, 2))) + 1
    head_masks = [head_mask]
    if change_indices.size:
        segments = [slice(*bounds) for bounds in pairwise([0, *change_indices, len(images)])]
        head_masks = [find_head_mask(images[segment].mean(axis=0), grid) for segment in segments]
        for segment, mask in zip(segments, head_masks, strict=True):
            means[segment] = images[segment][:, mask].sum(axis=1) / max(mask.sum(), 1)
    images *= np.divide(1, means, out=np.zeros_like(means), where=means > 0)[:, None, None, None]

    margin = np.ceil(20 / grid.voxel_size).astype(int)
    indices = np.argwhere(np.any(head_masks, axis=0))
    start = np.maximum(indices.min(axis=0) - margin, 0)
    box = tuple(map(slice, start, indices.max(axis=0) + margin + 1, strict=True))
    images = np.ascontiguousarray(images[:, *box])
    grid = grid.build_subgrid(images.shape[1:], start)
    return DownsampledFrames(images, grid, head_masks[0][box], finite_mask[box], transforms)


def compute_block_sums(scan: Scan, progress: Progress) -> tuple[np.ndarray, Grid]:
    """Return (frame_count, x, y, z) sums over blocks of about `_VOXEL_SIZE_MM`, and their grid."""
    factors = np.maximum(np.round(_VOXEL_SIZE_MM / scan.grid.voxel_size), 1).astype(int)
    nx, ny, nz = (np.array(scan.grid.shape) // factors).tolist()
    blocks = scan.data[tuple(map(slice, factors * (nx, ny, nz)))]
    sums = np.empty((nx, ny, nz, scan.frame_count), np.float32, "F")
    for index in range(scan.frame_count):
        progress(index / scan.frame_count, "Measuring motion")
        sums[..., index] = sum_blocks(blocks[..., index], factors)
    grid = scan.grid.build_subgrid((nx, ny, nz), (factors - 1) / 2, factors)
    return np.moveaxis(sums, 3, 0), grid


def _has_reproducible_edges(
    images: np.ndarray, mask: np.ndarray, means: np.ndarray, indices: np.ndarray
) -> bool:
    """Return whether the gradients of alternate frames of `indices` correlate along every axis."""
    indices = indices[means[indices] > 0]
    if indices.size < 2:
        return False
    gradients = [
        np.gradient(sum(images[index] / means[index] for index in indices[half::2]))
        for half in (0, 1)
    ]
    for even_gradient, odd_gradient in zip(*gradients, strict=True):
        even, odd = even_gradient[mask].astype(float), odd_gradient[mask].astype(float)
        if even @ odd <= _MIN_EDGE_CORRELATION * np.linalg.norm(even) * np.linalg.norm(odd) + 1e-6:
            return False
    return True
