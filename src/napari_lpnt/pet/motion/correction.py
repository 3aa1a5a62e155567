"""Measurement of head motion, and the motion-corrected mean image."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.motion.baseline_pose import (
    sample_striatal_points,
    select_baseline_frame,
    select_mask_position,
)
from napari_lpnt.pet.motion.change_points import (
    detect_intraframe_motion,
    detect_outlier_frames,
    fit_piecewise_constant_poses,
)
from napari_lpnt.pet.motion.downsampling import downsample_frames
from napari_lpnt.pet.motion.estimation import (
    build_pose_matrices,
    estimate_head_poses,
)
from napari_lpnt.work import Progress, ignore_progress, scale_progress

# A scan is corrected if the striatal displacement of any frame is at least this.
CORRECTION_THRESHOLD_MM = 0.5
_BOLUS_END_MIN = 5.0
_MIN_POST_BOLUS_FRAME_COUNT = 5


@dataclass(frozen=True, eq=False)
class Motion:
    """Measured head motion and its correction status.

    Attributes
    ----------
    status : {"off", "unmeasurable", "still", "measured", "corrected"}
        "still" is motion below `CORRECTION_THRESHOLD_MM`; "measured" is larger but uncorrected.
    transforms : ndarray of shape (frame_count, 4, 4)
        Map world coordinates in the baseline pose to those in each frame, in mm.
    displacement_mm : ndarray of shape (frame_count,)
        Mean displacement over the striatum; NaN if not measured.
    excluded_frames : tuple of int
        Zero-based indices of the frames to exclude from the fit.
    notes : tuple of Note
        Summary of the motion, and one warning per unusable frame.
    petprep_displacement_mm : ndarray of shape (frame_count,), optional
        Displacement that PETPrep corrected during preprocessing.
    """

    status: Literal["off", "unmeasurable", "still", "measured", "corrected"]
    transforms: np.ndarray
    displacement_mm: np.ndarray
    excluded_frames: tuple[int, ...] = ()
    notes: tuple[Note, ...] = ()
    petprep_displacement_mm: np.ndarray | None = None

    @property
    def is_corrected(self) -> bool:
        return self.status == "corrected"

    @property
    def is_measured(self) -> bool:
        return self.status not in ("off", "unmeasurable")


def measure_motion(
    scan: Scan,
    mode: Literal["auto", "measure", "off"] = "auto",
    *,
    striatum: np.ndarray | None = None,
    challenge: float | None = None,
    petprep_displacement_mm: np.ndarray | None = None,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> Motion:
    """Estimate the rigid head motion of each frame.

    Parameters
    ----------
    scan : Scan
        Dynamic scan with frame timing.
    mode : {"auto", "measure", "off"}
        "auto" marks the scan for correction and excludes unusable frames; "measure" only reports.
        The runs of `scan.run_starts` are aligned with each other in every mode.
    striatum : ndarray of bool, of shape `scan.grid.shape`, optional
        Mask over which displacement is averaged; by default the 20 mL of highest activity.
    challenge : float, optional
        Challenge time, in minutes. The baseline pose is the duration-weighted medoid before it.
    petprep_displacement_mm : ndarray of shape (frame_count,), optional
        Copied to the result.
    threads : int, optional
        Thread count; all available CPUs by default.
    progress : Progress
        Progress callback.

    Returns
    -------
    Motion
    """
    frames, notes = scan.frames, []
    if petprep_displacement_mm is not None:
        message = f"PETPrep measured head motion of up to {np.max(petprep_displacement_mm):.1f} mm."
        notes.append(Note("motion_petprep", "info", message))
    unmeasured_motion = Motion(
        "off",
        np.tile(np.eye(4), (scan.frame_count, 1, 1)),
        np.full(scan.frame_count, np.nan),
        notes=tuple(notes),
        petprep_displacement_mm=petprep_displacement_mm,
    )
    if mode == "off" and not scan.run_starts:
        return unmeasured_motion
    if frames is None:
        raise InputError("The scan has no frame times. Specify them before measuring motion.")

    is_post_bolus = frames.start >= _BOLUS_END_MIN - 1e-6
    estimates = None
    # One BLAS thread makes the summation order independent of the machine.
    with threadpool_limits(1, user_api="blas"):
        downsampled = downsample_frames(scan, scale_progress(progress, 0, 0.2))
        if downsampled and is_post_bolus.sum() >= _MIN_POST_BOLUS_FRAME_COUNT:
            estimates = estimate_head_poses(
                downsampled, is_post_bolus, threads, scale_progress(progress, 0.2, 1)
            )
    if downsampled is None or estimates is None:
        if downsampled and (downsampled.initial_transforms != np.eye(4)).any():
            raise InputError(
                "The head was repositioned, and too little of it is in the image in every "
                "position to align the frames. Fit the first run alone."
            )
        if mode == "off":
            return unmeasured_motion
        message = (
            "The image is too small or featureless to register, so motion was not measured "
            "and the scan is fitted without correction."
        )
        notes.append(Note("motion_unmeasurable", "warning", message))
        return replace(unmeasured_motion, status="unmeasurable", notes=tuple(notes))

    is_outlier = detect_outlier_frames(estimates, frames, is_post_bolus)
    poses = fit_piecewise_constant_poses(estimates, is_post_bolus, is_outlier)
    is_blurred = detect_intraframe_motion(estimates, poses, is_post_bolus) & ~is_outlier
    is_unusable = is_outlier | is_blurred
    poses = fit_piecewise_constant_poses(estimates, is_post_bolus, is_unusable)
    is_candidate = select_mask_position(downsampled, is_post_bolus, scan.grid, striatum)
    is_candidate &= ~is_unusable
    if (is_candidate & is_post_bolus).any():
        is_candidate &= is_post_bolus
    baseline_index = select_baseline_frame(poses, frames, is_candidate, challenge)
    if mode != "auto" and scan.run_starts:
        run_poses = _hold_run_poses(poses, scan.run_starts, baseline_index)
    else:
        run_poses = None
    poses[is_blurred] = estimates.poses[is_blurred]
    transforms = _build_relative_transforms(poses, baseline_index, estimates.centre)

    points = sample_striatal_points(scan, downsampled, is_post_bolus, striatum)
    if run_poses is not None:
        run_transforms = _build_relative_transforms(run_poses, baseline_index, estimates.centre)
        run_mm = np.linalg.norm(_compute_displacements(points, run_transforms), axis=2).mean(axis=1)
        if run_mm.max() >= CORRECTION_THRESHOLD_MM:
            message = (
                f"The runs were {run_mm.max():.1f} mm apart and were aligned. Motion within each "
                "run was not corrected."
            )
            notes.append(Note("runs_aligned", "info", message))
            return Motion(
                "corrected", run_transforms, run_mm, (), tuple(notes), petprep_displacement_mm
            )
    if mode == "off":
        return unmeasured_motion
    vectors_mm = _compute_displacements(points, transforms)
    displacement_mm = np.linalg.norm(vectors_mm, axis=2).mean(axis=1)
    max_mm, is_auto = displacement_mm.max(), mode == "auto"
    challenge_mm = _compute_challenge_displacement(vectors_mm, frames, challenge)
    notes.append(_build_summary_note(max_mm, challenge_mm, is_auto))
    action = "excluded" if is_auto else "retained, because motion is only measured"
    for code, cause, is_affected in (
        ("motion_outlier_frame", "no match to the head", is_outlier),
        ("motion_intraframe", "movement within the frame", is_blurred),
    ):
        for index in np.flatnonzero(is_affected):
            message = (
                f"Frame {index + 1} ({frames.start[index]:g}–{frames.end[index]:g} min) cannot be "
                f"corrected ({cause}) and is {action}."
            )
            notes.append(Note(code, "warning", message))
    return Motion(
        "still" if max_mm < CORRECTION_THRESHOLD_MM else "corrected" if is_auto else "measured",
        transforms,
        displacement_mm,
        tuple(np.flatnonzero(is_unusable).tolist()) if is_auto else (),
        tuple(notes),
        petprep_displacement_mm,
    )


def _build_relative_transforms(
    poses: np.ndarray, baseline_index: int, centre: np.ndarray
) -> np.ndarray:
    """Convert (frame_count, 6) `poses` to transforms from the pose of frame `baseline_index`."""
    matrices = build_pose_matrices(poses, centre)
    transforms = matrices @ np.linalg.inv(matrices[baseline_index])
    transforms[(poses == poses[baseline_index]).all(axis=1)] = np.eye(4)
    return transforms


def _hold_run_poses(
    poses: np.ndarray, run_starts: tuple[int, ...], baseline_index: int
) -> np.ndarray:
    """Give each run its median pose, except that the run of `baseline_index` gets that frame's."""
    run_poses = poses.copy()
    for indices in np.split(np.arange(len(poses)), run_starts):
        is_baseline_run = baseline_index in indices
        run_poses[indices] = (
            poses[baseline_index] if is_baseline_run else np.median(poses[indices], axis=0)
        )
    return run_poses


def _compute_displacements(points: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return the (frame_count, n, 3) displacements of (n, 4) homogeneous `points`, in mm."""
    return points @ (transforms - np.eye(4))[:, :3].transpose(0, 2, 1)


def _compute_challenge_displacement(
    vectors_mm: np.ndarray, frames: Frames, challenge: float | None
) -> float:
    """Return the largest displacement from 5 minutes before `challenge` to 10 after, in mm."""
    if challenge is None:
        return 0.0
    window = vectors_mm[(frames.end > challenge - 5) & (frames.start < challenge + 10)]
    return float(np.linalg.norm(window - window[:1], axis=2).mean(axis=1).max(initial=0))


def _build_summary_note(max_mm: float, challenge_mm: float, is_auto: bool) -> Note:
    if max_mm < CORRECTION_THRESHOLD_MM:
        message = f"The striatum moved less than {CORRECTION_THRESHOLD_MM} mm"
        return Note("motion_below_threshold", "info", f"{message}, so no frame was resampled.")
    message = f"The striatum moved up to {max_mm:.1f} mm"
    if challenge_mm >= CORRECTION_THRESHOLD_MM:
        message += f" ({challenge_mm:.1f} mm around the challenge)"
    if is_auto:
        return Note("motion_corrected", "info", f"{message}, and the frames were realigned.")
    message += ". This was not corrected, and can cause false detections of release."
    return Note("motion_uncorrected", "warning", message)


def compute_corrected_mean(scan: Scan, motion: Motion) -> Volume:
    """Compute the duration-weighted mean image in the baseline pose.

    Parameters
    ----------
    scan : Scan
        Dynamic scan.
    motion : Motion
        If `motion.is_corrected`, its transforms are applied and its excluded frames omitted.

    Returns
    -------
    Volume
        Linearly interpolated image, for registration and display.
    """
    if not motion.is_corrected or scan.frames is None:
        return scan.compute_mean_image()
    weights = scan.frames.duration.astype(np.float32)
    weights[list(motion.excluded_frames)] = 0
    weights /= weights.sum()
    transforms, transform_ids = np.unique(motion.transforms, axis=0, return_inverse=True)
    mean_image = np.zeros(scan.grid.shape, np.float32)
    for transform_id, transform in enumerate(transforms):
        segment_sum = scan.sum_frames(weights * (transform_ids.ravel() == transform_id))
        if not np.array_equal(transform, np.eye(4)):
            matrix = np.linalg.inv(scan.grid.affine) @ transform @ scan.grid.affine
            segment_sum = ndimage.affine_transform(segment_sum, matrix, order=1, mode="nearest")
        mean_image += segment_sum
    return Volume(mean_image, scan.grid)
