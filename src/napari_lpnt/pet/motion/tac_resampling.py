"""Extraction of motion-corrected time-activity curves (TACs), with one interpolation a frame."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from napari_lpnt.imaging.resample import fill_missing_voxels
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.pet.motion.correction import Motion
from napari_lpnt.pet.motion.estimation import transform_indices
from napari_lpnt.work import run_threaded

_SPLINE_MARGIN_VOXELS = 8


def extract_corrected_tacs(
    scan: Scan, motion: Motion, mask: np.ndarray, threads: int | None = None
) -> np.ndarray:
    """Extract the TACs of `mask` in the baseline pose.

    The spline is quintic: lower orders attenuate the striatum in the resampled frames only, which
    mimics a release.

    Parameters
    ----------
    scan : Scan
        Dynamic scan.
    motion : Motion
        Applied only if `motion.is_corrected`.
    mask : ndarray of bool, of shape `scan.grid.shape`
        Voxels in the baseline pose.
    threads : int, optional
        Thread count; all available CPUs by default.

    Returns
    -------
    ndarray of shape (voxel_count, frame_count)
        NaN where a voxel left the field of view, except in `motion.excluded_frames`.
    """
    tacs = scan.get_tacs(mask, threads)
    if not motion.is_corrected or not len(tacs):
        return tacs
    frame_indices = np.flatnonzero((motion.transforms != np.eye(4)).any(axis=(1, 2)))
    _resample_frames(scan, motion, np.argwhere(mask), frame_indices, tacs, threads)
    return tacs


def extract_registered_tacs(
    scan: Scan, motion: Motion, indices: np.ndarray, affine: np.ndarray, threads: int | None = None
) -> np.ndarray:
    """Extract TACs at the voxels of another grid, with one interpolation of each frame.

    Parameters
    ----------
    scan, motion, threads
        As in `extract_corrected_tacs`.
    indices : int ndarray of shape (voxel_count, 3)
    affine : ndarray of shape (4, 4)
        Maps `indices` to world coordinates in the baseline pose of `scan`.

    Returns
    -------
    ndarray of shape (voxel_count, frame_count)
        NaN outside the field of view, except in `motion.excluded_frames`.
    """
    transforms = motion.transforms if motion.is_corrected else np.eye(4)[None]
    transforms = transforms @ affine @ np.linalg.inv(scan.grid.affine)
    transforms = np.broadcast_to(transforms, motion.transforms.shape)
    is_moved = ~np.isclose(transforms, np.eye(4), rtol=0, atol=1e-6).all(axis=(1, 2))
    tacs = np.full((len(indices), scan.frame_count), np.nan, np.float32)
    is_inside = (indices < scan.grid.shape).all(axis=1)
    tacs[is_inside] = np.where(is_moved, np.nan, scan.data[tuple(indices[is_inside].T)])
    motion = replace(motion, transforms=transforms)
    _resample_frames(scan, motion, indices, np.flatnonzero(is_moved), tacs, threads)
    return tacs


def _resample_frames(
    scan: Scan,
    motion: Motion,
    indices: np.ndarray,
    frame_indices: np.ndarray,
    tacs: np.ndarray,
    threads: int | None,
) -> None:
    """Overwrite the columns `frame_indices` of `tacs` with the values at the moved `indices`."""
    shape = np.array(scan.grid.shape)[:, None]

    def resample_frame(frame_index: int) -> None:
        coordinates = transform_indices(scan.grid, motion.transforms[frame_index], indices)
        is_invalid = ((coordinates < -0.5) | (coordinates > shape - 0.5)).any(axis=0)
        coordinates = np.clip(coordinates, 0, shape - 1)
        start = np.maximum(coordinates.min(axis=1).astype(int) - _SPLINE_MARGIN_VOXELS, 0)
        stop = coordinates.max(axis=1).astype(int) + _SPLINE_MARGIN_VOXELS + 2
        block = scan.data[..., frame_index][tuple(map(slice, start, stop, strict=True))]
        coordinates -= start[:, None]
        is_missing = ~np.isfinite(block)
        if is_missing.all():
            return
        if is_missing.any():
            is_invalid |= is_missing[tuple(np.rint(coordinates).astype(int))]
            block = fill_missing_voxels(block)
        tacs[:, frame_index] = ndimage.map_coordinates(block, coordinates, order=5, mode="mirror")
        if frame_index not in motion.excluded_frames:
            tacs[is_invalid, frame_index] = np.nan

    run_threaded(resample_frame, frame_indices.tolist(), threads)
