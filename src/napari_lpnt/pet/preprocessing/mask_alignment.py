"""Detection of a target mask that has the shape of the high uptake but is displaced from it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import scipy

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.resample import sum_blocks
from napari_lpnt.imaging.smoothing import smooth_gaussian
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.motion.correction import Motion

_MAX_OFFSET_MM = 22.0
_MIN_OFFSET_MM = 5.0
_IMAGE_FWHM_MM, _MASK_FWHM_MM = 4.0, 7.0
# The mask is compared with the image up to this distance outside it.
_SURROUND_MM = 6.0
_BINDING_START_MIN = 15.0
# Smaller voxels are merged up to this size.
_MAX_MERGED_VOXEL_MM = 2.1
_MAX_FRAME_DISPLACEMENT_MM = 2.0
# Smaller masks fit anywhere in the striatum. Larger ones are not of a deep nucleus.
_MASK_VOLUME_RANGE_ML = (3.0, 80.0)
_MIN_IMAGE_VOLUME_ML = 1000.0
# Correlation after the translation. One nucleus can resemble its neighbour, so an error needs more
# for a mask of one part than for a mask of both sides, which no translation matches by chance.
_MIN_CORRELATION, _MIN_UNILATERAL_ERROR_CORRELATION = 0.65, 0.78
_MIN_CORRELATION_GAIN = 0.2
# A subdivision of a nucleus, in its correct position, exceeds this correlation.
_MAX_ERROR_CORRELATION = 0.55
# No translation gives a subdivision or a neighbouring region this correlation.
_MIN_OUTLINE_CORRELATION = 0.82
_MIN_WARNING_UPTAKE_RATIO, _MIN_ERROR_UPTAKE_RATIO = 1.05, 1.1
_MIN_PART_FRACTION = 0.25
# Ratio of the longest to the shortest axis. A sphere may be beside the uptake on purpose.
_MIN_ELONGATION = 1.5
_STRIATAL_NAME = re.compile(r"caud|put|striat|accumb|^label \d", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class MaskOffset:
    """The translation at which a mask best matches the image.

    Attributes
    ----------
    translation_mm : ndarray of shape (3,)
        In world coordinates.
    correlation, aligned_correlation : float
        Of the smoothed mask with the image in and around it, before and after the translation.
    uptake_ratio : float
        Mean of the image in the mask after the translation, divided by that before it.
    """

    translation_mm: np.ndarray
    correlation: float
    aligned_correlation: float
    uptake_ratio: float


def check_mask_alignment(
    scan: Scan,
    motion: Motion,
    target: np.ndarray,
    allow_displaced_mask: bool = False,
    labels: Volume | None = None,
) -> tuple[Note, ...]:
    """Compare `target` with the uptake in the frames that are in the baseline pose.

    Parameters
    ----------
    scan : Scan
    motion : Motion
    target : ndarray of bool, of shape `scan.grid.shape`
    allow_displaced_mask : bool
        Return a warning in place of the error.
    labels : Volume, optional
        Named regions on the grid of `scan`. A target that they name as a region outside the
        striatum, such as the insula, is expected to have less uptake than its neighbour.

    Returns
    -------
    tuple of Note
        A warning if the mask may be displaced, or may be of an adjacent region with less binding.

    Raises
    ------
    InputError
        If the mask outlines the uptake, but only after a translation.
    """
    grid, frames = scan.grid, scan.frames
    min_ml, max_ml = _MASK_VOLUME_RANGE_ML
    is_head = np.prod(grid.shape) * grid.voxel_ml >= _MIN_IMAGE_VOLUME_ML
    if frames is None or not is_head or not min_ml <= target.sum() * grid.voxel_ml <= max_ml:
        return ()
    is_used = (frames.start >= _BINDING_START_MIN) & ~(
        motion.displacement_mm > _MAX_FRAME_DISPLACEMENT_MM
    )
    if not is_used.any():
        return ()
    points = grid.to_world(np.argwhere(target))
    box = grid.get_bounding_box(points, _MAX_OFFSET_MM + _SURROUND_MM)
    box_grid = grid.build_subgrid(target[box].shape, [axis.start for axis in box])
    image = replace(scan, data=scan.data[box], grid=box_grid).sum_frames(frames.duration * is_used)
    factors = np.maximum(_MAX_MERGED_VOXEL_MM / grid.voxel_size, 1).astype(int)
    counts, sums, mask_counts = (
        sum_blocks(values, factors) for values in (np.ones(image.shape, bool), image, target[box])
    )
    merged_grid = box_grid.build_subgrid(counts.shape, (factors - 1) / 2, factors)
    if not (mask := mask_counts >= counts / 2).any():
        return ()
    offset = measure_mask_offset(Volume(sums / counts, merged_grid), mask)
    if not (
        np.linalg.norm(offset.translation_mm) >= _MIN_OFFSET_MM
        and offset.aligned_correlation >= _MIN_CORRELATION
        and offset.aligned_correlation >= offset.correlation + _MIN_CORRELATION_GAIN
        and offset.uptake_ratio >= _MIN_WARNING_UPTAKE_RATIO
    ):
        return ()
    finding = (
        f"The target mask would match the image, and contain {offset.uptake_ratio - 1:.0%} more "
        f"activity, if it were moved {_format_translation(offset.translation_mm, grid)}."
    )
    variances = np.linalg.eigvalsh(np.cov(points.T))
    part_sizes = np.bincount(scipy.ndimage.label(target[box], np.ones((3, 3, 3)))[0].ravel())[1:]
    has_several_parts = part_sizes.max() <= (1 - _MIN_PART_FRACTION) * part_sizes.sum()
    is_certain = (
        variances[-1] > _MIN_ELONGATION**2 * variances[0]
        and (
            offset.correlation <= _MAX_ERROR_CORRELATION
            or offset.aligned_correlation >= _MIN_OUTLINE_CORRELATION
        )
        and offset.uptake_ratio >= _MIN_ERROR_UPTAKE_RATIO
        and (has_several_parts or offset.aligned_correlation >= _MIN_UNILATERAL_ERROR_CORRELATION)
    )
    if is_certain and not allow_displaced_mask:
        raise InputError(
            f"The target misses the uptake. {finding} Register the masks to this scan "
            "(--anatomical T1), or use the automatic regions (--target auto --reference auto). "
            "If the mask is where you intend, give --allow-displaced-mask."
        )
    if not is_certain and labels is not None and _is_named_extrastriatal(target, labels):
        return ()
    message = (
        f"{finding} If it is meant to outline that uptake, register the masks to this scan "
        "(--anatomical T1)."
    )
    return (Note("target_mask_displaced", "warning", message),)


def _is_named_extrastriatal(target: np.ndarray, labels: Volume) -> bool:
    """Return whether every voxel of `target` has a label whose name is not a striatal one."""
    names = [labels.label_names.get(value) for value in np.unique(labels.data[target]).tolist()]
    return all(name and not _STRIATAL_NAME.search(name) for name in names)


def measure_mask_offset(image: Volume, mask: np.ndarray) -> MaskOffset:
    """Find the translation of `mask` that maximizes its normalized cross-correlation with `image`.

    The correlation is local, so a caudate matches although the putamen beside it is brighter.
    """
    grid = image.grid
    values = smooth_gaussian(image.data, grid.voxel_size, _IMAGE_FWHM_MM).astype(float)
    values /= np.abs(values).max() or 1
    is_in_window = scipy.ndimage.distance_transform_edt(~mask, grid.voxel_size) <= _SURROUND_MM
    template = smooth_gaussian(mask.astype(np.float32), grid.voxel_size, _MASK_FWHM_MM)
    template = (template - template[is_in_window].mean()) * is_in_window

    # Not scipy.signal.correlate, whose import takes 0.5 s. The padding prevents wrap-around.
    fft_shape = [scipy.fft.next_fast_len(size + size // 2, real=True) for size in mask.shape]
    value_spectrum, square_spectrum, window_spectrum, template_spectrum, mask_spectrum = (
        scipy.fft.rfftn(array.astype(float), fft_shape)
        for array in (values, values**2, is_in_window, template, mask)
    )
    shift_indices = np.ix_(*(np.arange(size) - size // 2 for size in mask.shape))

    def correlate(data_spectrum: np.ndarray, kernel_spectrum: np.ndarray) -> np.ndarray:
        return scipy.fft.irfftn(data_spectrum * kernel_spectrum.conj(), fft_shape)[shift_indices]

    sums = correlate(value_spectrum, window_spectrum)
    square_sums = correlate(square_spectrum, window_spectrum)
    variations = np.maximum(square_sums - sums**2 / is_in_window.sum(), 1e-6)
    correlations = correlate(value_spectrum, template_spectrum)
    correlations /= np.sqrt(variations * (template**2).sum() + 1e-12)
    centre_index = tuple(np.array(mask.shape) // 2)
    shifts = np.moveaxis(np.indices(mask.shape), 0, -1) - centre_index
    translations_mm = shifts @ grid.affine[:3, :3].T
    is_in_range = np.linalg.norm(translations_mm, axis=-1) <= _MAX_OFFSET_MM
    best_index = np.unravel_index(np.where(is_in_range, correlations, -1).argmax(), mask.shape)
    uptakes = correlate(value_spectrum, mask_spectrum)
    return MaskOffset(
        translations_mm[best_index],
        float(correlations[centre_index]),
        float(correlations[best_index]),
        float(uptakes[best_index] / max(uptakes[centre_index], 1e-6)),
    )


def _format_translation(translation_mm: np.ndarray, grid: Grid) -> str:
    if not grid.has_known_orientation:
        return f"{np.linalg.norm(translation_mm):.0f} mm"
    directions = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
    return ", ".join(
        f"{abs(value):.0f} mm {names[int(value > 0)]}"
        for value, names in zip(translation_mm, directions, strict=True)
        if abs(value) >= 1
    )
