"""Validation of a scan and its masks, and extraction of their time-activity curves (TACs)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.harmonization import align_time_origin, harmonize_activity
from napari_lpnt.imaging.volume import Scan, TacTable, Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.model.design_builder import compute_decay_correction, select_usable_frames
from napari_lpnt.pet.model.library_builder import build_library
from napari_lpnt.pet.motion.correction import Motion
from napari_lpnt.pet.motion.tac_resampling import extract_corrected_tacs
from napari_lpnt.pet.preprocessing.activity_steps import compute_step_corrections
from napari_lpnt.pet.preprocessing.decay_state import (
    check_double_correction,
    compute_head_curve,
    infer_reference_decay_correction,
)
from napari_lpnt.pet.preprocessing.injection_time import check_injection_time
from napari_lpnt.pet.preprocessing.mask_alignment import check_mask_alignment
from napari_lpnt.pet.preprocessing.reference_ratios import check_voxel_ratios
from napari_lpnt.pet.preprocessing.table_checks import check_reference_values
from napari_lpnt.pet.settings import Settings

_MAX_MIDLINE_DISPLACEMENT_MM = 2.0


@dataclass(frozen=True, eq=False)
class ValidatedInputs:
    """A dynamic scan with a boolean `target` mask, and a `reference` mask or single curve."""

    scan: Scan
    frames: Frames
    target: np.ndarray
    reference: np.ndarray | TacTable


@dataclass(frozen=True, eq=False)
class ExtractedTacs:
    """Motion- and decay-corrected curves in all frames of a scan.

    Attributes
    ----------
    valid_mask : bool ndarray with the shape of the grid
        The target voxels whose curves are finite and not constant.
    voxel_tacs : ndarray of shape (voxel_count, frame_count)
        Their curves, in the order of `numpy.nonzero`.
    target_mean, reference_mean : ndarray of shape (frame_count,)
        NaN in excluded frames.
    notes : tuple of Note
    """

    valid_mask: np.ndarray
    voxel_tacs: np.ndarray
    target_mean: np.ndarray
    reference_mean: np.ndarray
    notes: tuple[Note, ...]


def require_dynamic_frames(scan: Scan) -> Frames:
    """Return ``scan.frames``, or raise InputError if the scan is 3D or has no frame timing."""
    if scan.frame_count == 1:
        raise InputError("This is a 3D image. lp-ntPET needs a dynamic (4D) scan.")
    if scan.frames is None:
        raise InputError(
            "The scan has no frame timing. Put its PET-BIDS sidecar in the same directory, or give "
            "a timing file or a schedule such as 10x60, 27x180 (--timing)."
        )
    return scan.frames


def validate_inputs(
    scan: Scan, target: np.ndarray, reference: np.ndarray | TacTable, settings: Settings
) -> ValidatedInputs:
    """Check the timing and masks, and convert a reference curve to the scale of the scan.

    Parameters
    ----------
    scan : Scan
    target : ndarray with the shape of the grid
        Positive inside the mask.
    reference : ndarray with the shape of the grid, or TacTable
        A mask that does not overlap `target`, or one curve with the frames of `scan`.
    settings : Settings

    Returns
    -------
    ValidatedInputs
    """
    frames = require_dynamic_frames(scan)
    compute_decay_correction(scan, frames)
    frame_indices = select_usable_frames(frames, np.ones(len(frames), bool), settings)
    build_library(settings, frames[frame_indices])
    target = _validate_mask(target, scan, "target")
    if isinstance(reference, TacTable):
        return ValidatedInputs(scan, frames, target, harmonize_reference(reference, scan, frames))
    reference = _validate_mask(reference, scan, "reference")
    if overlap_count := int((target & reference).sum()):
        raise InputError(
            f"The target and reference masks overlap in {overlap_count} voxels. "
            "Erase those from one mask."
        )
    return ValidatedInputs(scan, frames, target, reference)


def estimate_midline(scan: Scan, motion: Motion | None = None) -> float:
    """Return the world x (mm) of the midsagittal plane, or NaN if the orientation is unknown.

    Outside MNI space it is the centre of the head, which can be far from the scanner's x = 0.
    If `motion` is corrected, only the frames near the baseline pose are used.
    """
    grid = scan.grid
    if not grid.has_known_orientation:
        return np.nan
    if grid.has_mni_code:
        return 0.0
    stride = 1 if np.prod(grid.shape) < 200_000 else 2
    indices = np.arange(scan.frame_count)
    if motion and motion.is_corrected:
        indices = indices[motion.displacement_mm < _MAX_MIDLINE_DISPLACEMENT_MM]
    samples = scan.data[::stride, ::stride, ::stride, indices[:: max(len(indices) // 8, 1)]]
    image = np.nan_to_num(samples).mean(axis=-1)
    positive = image[image > 0]
    head_mask = image > 0.25 * np.percentile(positive, 90) if positive.size else image == 0
    x_mm = grid.to_world(np.argwhere(head_mask) * stride)[:, 0]
    return float(np.percentile(x_mm, [5, 95]).mean()) if x_mm.size else np.nan


def extract_tacs(
    inputs: ValidatedInputs,
    motion: Motion,
    settings: Settings,
    threads: int | None,
    labels: Volume | None = None,
) -> ExtractedTacs:
    """Extract the target and reference curves, excluding empty frames and invalid voxels.

    Parameters
    ----------
    inputs : ValidatedInputs
    motion : Motion
        The transforms to apply, and the frames to exclude with ``settings.exclude_frames``.
    settings : Settings
    threads : int or None
    labels : Volume, optional
        Named regions on the grid of the scan, for `check_mask_alignment`.

    Returns
    -------
    ExtractedTacs
    """
    scan, frames, reference = inputs.scan, inputs.frames, inputs.reference
    decay_correction = compute_decay_correction(scan, frames).astype(np.float32)

    def extract_mask_tacs(mask: np.ndarray) -> np.ndarray:
        tacs = extract_corrected_tacs(scan, motion, mask, threads)
        tacs *= decay_correction
        return tacs

    target_tacs = extract_mask_tacs(inputs.target)
    if isinstance(reference, TacTable):
        reference_tacs = reference.values * decay_correction
    else:
        reference_tacs = extract_mask_tacs(reference)

    is_excluded, notes = find_empty_frames(frames, target_tacs, reference_tacs)
    is_excluded[[*motion.excluded_frames, *(n - 1 for n in settings.exclude_frames)]] = True

    is_valid, target_mean = compute_valid_mean(target_tacs, is_excluded, "target")
    is_reference_valid, reference_mean = compute_valid_mean(
        reference_tacs, is_excluded, "reference"
    )
    target_factors, reference_factors, step_notes = _compute_step_factors(
        inputs, target_mean, reference_mean
    )
    if step_notes:
        target_tacs *= target_factors.astype(np.float32)
        target_mean *= target_factors
        reference_mean *= reference_factors
        notes += step_notes
    if not scan.decay_corrected:
        check_double_correction(frames, reference_mean)
    check_voxel_ratios(frames, target_tacs[:: 1 + len(target_tacs) // 5000], reference_mean)
    check_injection_time(frames, target_mean, reference_mean)
    notes += check_mask_alignment(
        scan, motion, inputs.target, settings.allow_displaced_mask, labels
    )
    if invalid_count := (~is_reference_valid).sum():
        message = f"Reference voxels excluded as NaN or flat: {invalid_count}."
        notes.append(Note("reference_voxels_excluded", "warning", message))
    valid_mask = inputs.target.copy()
    valid_mask[valid_mask] = is_valid
    voxel_tacs = target_tacs if is_valid.all() else target_tacs[is_valid]
    return ExtractedTacs(valid_mask, voxel_tacs, target_mean, reference_mean, tuple(notes))


def find_empty_frames(
    frames: Frames, target_tacs: np.ndarray, reference_tacs: np.ndarray
) -> tuple[np.ndarray, list[Note]]:
    """Return a mask of the frames without values in the (n, frame_count) curves, and notes."""

    def find_frames(tacs: np.ndarray, predicate: Callable) -> np.ndarray:
        # A sample of the curves usually has a match in every frame.
        has_match = predicate(tacs[:: 1 + len(tacs) // 256]).any(axis=0)
        has_match[~has_match] = predicate(tacs[:, ~has_match]).any(axis=0)
        return has_match

    is_excluded = ~(
        find_frames(target_tacs, np.isfinite) & find_frames(reference_tacs, np.isfinite)
    )
    if is_excluded.all():
        raise InputError("The scan has no values inside the target or the reference mask.")
    # An all-zero frame after tracer arrival is a failed reconstruction.
    has_counts = find_frames(target_tacs, np.bool_) | find_frames(reference_tacs, np.bool_)
    is_excluded |= ~has_counts & np.maximum.accumulate(has_counts) & (frames.start > 2)
    notes = [
        Note("empty_frame", "warning", f"Frame {index + 1} has no values and was excluded.")
        for index in np.flatnonzero(is_excluded)
    ]
    return is_excluded, notes


def _validate_mask(mask: np.ndarray, scan: Scan, role: str) -> np.ndarray:
    if mask.shape != scan.grid.shape:
        raise InputError(
            f"The {role} mask has the shape {mask.shape}, but the scan's is {scan.grid.shape}."
        )
    mask = np.ascontiguousarray(mask > 0)
    if not mask.any():
        raise InputError(f"The {role} mask is empty. Paint it, or choose another.")
    return mask


def harmonize_reference(reference: TacTable, scan: Scan, frames: Frames) -> TacTable:
    """Return a table of one `reference` curve on the time axis and the scale of `scan`."""
    if len(reference.names) != 1:
        raise InputError(f"Choose one reference curve from: {', '.join(reference.names)}.")
    check_reference_values(reference, 0)
    reference = align_time_origin(reference, frames)
    if reference.decay_corrected is None:
        is_corrected = infer_reference_decay_correction(reference, scan)
        reference = replace(reference, decay_corrected=is_corrected)
    return harmonize_activity(reference, scan)


def _compute_step_factors(
    inputs: ValidatedInputs, target_mean: np.ndarray, reference_mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[Note, ...]]:
    """Return the (frame_count,) step corrections of the target and of the reference, and notes."""
    scan, frames = inputs.scan, inputs.frames

    def compute_factors(*curves: np.ndarray) -> tuple[np.ndarray, tuple[Note, ...]]:
        return compute_step_corrections(frames, np.array(curves), scan.isotope, scan.run_starts)

    if not isinstance(inputs.reference, TacTable):
        factors, notes = compute_factors(target_mean, reference_mean)
        return factors, factors, notes
    # A table may have been repaired already, so it is no evidence about the image.
    head_mean = compute_head_curve(scan) * compute_decay_correction(scan, frames)
    target_factors, notes = compute_factors(target_mean, head_mean)
    if not notes:
        return target_factors, target_factors, ()
    return target_factors, compute_factors(reference_mean)[0], notes


def compute_valid_mean(
    tacs: np.ndarray, is_excluded: np.ndarray, role: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the curves that are finite and vary in the included frames, and its mean."""
    if is_excluded.all():
        raise InputError("There are too few frames: all of them are excluded.")
    included = tacs[:, ~is_excluded] if is_excluded.any() else tacs
    with np.errstate(invalid="ignore"):
        totals = included @ np.ones(included.shape[1], included.dtype)
    is_valid = included[:, -1] != included[:, 0]
    is_valid[~is_valid] = (included[~is_valid] != included[~is_valid, :1]).any(axis=1)
    is_valid &= np.isfinite(totals)
    if not is_valid.any():
        raise InputError(f"Every {role} voxel is NaN or flat. Check that it lies inside the brain.")
    mean = np.full(is_excluded.size, np.nan)
    mean[~is_excluded] = (included if is_valid.all() else included[is_valid]).mean(0, dtype=float)
    return is_valid, mean
