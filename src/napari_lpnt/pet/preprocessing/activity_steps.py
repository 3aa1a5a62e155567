"""Detection and repair of steps that all regions share, which no tracer kinetics can produce.

Isolated damaged frames, small steps and steps that differ between regions are left to the release
test.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.isotopes import get_decay_constant
from napari_lpnt.imaging.runs import find_run_starts
from napari_lpnt.notes import Note

# Before these times, the first pass of the tracer is as abrupt as a step.
_MIN_DURATION_CHANGE_TIME_MIN = 1.9
_MIN_STEP_TIME_MIN = 4.9
_FAST_CLEARANCE_END_MIN = 14.9
_MAX_LATE_CLEARANCE_PER_MIN = 0.025
_NEIGHBOUR_COUNT = 3
_MANY_FRAME_COUNT = 50
# All of these are natural logarithms of ratios.
_MIN_DURATION_CHANGE = np.log(1.3)
_MIN_DECAY_STEP_AT_RUN_START = np.log(1.1)
_MIN_DECAY_STEP = np.log(1.2)
_MAX_UNEXPLAINED_STEP = np.log(1.3)
_MAX_EARLY_STEP = np.log(1.5)
_MATCH_TOLERANCE = 0.1
_UNIT_RATIOS = (37.0, 1e3, 37e3, 1e6)


@dataclass(frozen=True)
class _Step:
    """A discontinuity of the logarithms of the curves, between one frame and the previous one.

    Attributes
    ----------
    sizes : ndarray of shape (curve_count,)
        Change beyond the local trend.
    uncertainties : ndarray of shape (curve_count,)
        Half the difference between the changes that the trends before and after predict.
    is_persistent : bool
        Whether the following frames keep the new level.
    slopes_before, slopes_after : ndarray of shape (curve_count,)
        In 1/min.
    noise_sds : ndarray of shape (curve_count,)
        Scatter of the surrounding frames.
    """

    sizes: np.ndarray
    uncertainties: np.ndarray
    is_persistent: bool
    slopes_before: np.ndarray
    slopes_after: np.ndarray
    noise_sds: np.ndarray

    @property
    def is_common(self) -> bool:
        """Whether all curves have the same step."""
        return bool(np.ptp(self.sizes) < _MATCH_TOLERANCE + self.uncertainties.sum())

    @property
    def noise_limits(self) -> np.ndarray:
        """The largest steps that noise makes."""
        return 8 * self.noise_sds

    def is_larger_than(self, size: float) -> bool:
        """Return whether every curve has a step of more than `size`, in one direction."""
        signed_sizes = self.sizes * np.sign(self.sizes[0])
        return bool((signed_sizes > np.maximum(size + self.uncertainties, self.noise_limits)).all())

    def has_size(self, size: float) -> bool:
        """Return whether every curve is consistent with a step of `size`."""
        return bool((np.abs(self.sizes - size) < _MATCH_TOLERANCE + self.uncertainties).all())


def compute_step_corrections(
    frames: Frames, curves: np.ndarray, isotope: str | None, run_starts: Sequence[int] = ()
) -> tuple[np.ndarray, tuple[Note, ...]]:
    """Find the factors that remove steps with exactly one explanation.

    The explanations are counts per frame in place of a concentration, a run that is
    decay-corrected to its own start, and a run in another unit of activity.

    Parameters
    ----------
    frames : Frames
    curves : ndarray of shape (curve_count, frame_count)
        Decay-corrected mean curves of large regions; NaN in excluded frames.
    isotope : str or None
    run_starts : sequence of int
        Zero-based first frames of the later runs that have a header of their own. Gaps are found
        from `frames`.

    Returns
    -------
    factors : ndarray of shape (frame_count,)
    notes : tuple of Note
        One for each repair, and for each large step that differs between the curves.

    Raises
    ------
    InputError
        If a large step has no explanation or several.
    """
    factors, notes = np.ones(len(frames)), []
    indices = np.flatnonzero((np.isfinite(curves) & (curves > 0)).all(axis=0) & (frames.mid > 0))
    if len(indices) < 2 * _NEIGHBOUR_COUNT:
        return factors, ()
    valid_frames = frames[indices]
    if _is_proportional_to_duration(valid_frames, np.log(curves[:, indices])):
        factors = 1 / (60 * frames.duration)
        message = (
            "The values change in proportion to the frame duration, so they are counts per frame. "
            "They were divided by the duration in seconds."
        )
        notes.append(Note("counts_divided_by_duration", "warning", message))

    all_run_starts, decay_time_min = find_run_starts(frames, run_starts), 0.0
    log_curves = np.log(curves[:, indices] * factors[indices])
    for row in range(2, len(indices) - 1):
        if valid_frames.start[row] < _MIN_STEP_TIME_MIN:
            continue
        step = _measure_step(valid_frames, log_curves, row)
        if not step.is_persistent:
            continue
        starts = [start for start in all_run_starts if indices[row - 1] < start <= indices[row]]
        index = starts[-1] if starts else int(indices[row])
        repairs = _list_unit_repairs(step)
        is_early = not starts and frames.start[index] < _FAST_CLEARANCE_END_MIN
        max_size = _MAX_EARLY_STEP if is_early else _MAX_UNEXPLAINED_STEP
        location = f"frame {index + 1} ({frames.start[index]:g} min)"
        decay_constant = get_decay_constant(isotope) if isotope and not is_early else 0
        log_decay = decay_constant * (frames.start[index] - decay_time_min)
        if _is_decay_step(step, log_decay, bool(starts)):
            if _may_be_uncorrected(step, decay_constant, index in run_starts):
                raise InputError(
                    f"The activity of all regions falls at {location} by the decay of {isotope} "
                    "since the previous run began. The later frames are either decay-corrected to "
                    "their own start or not corrected at all. Give each run as its own file, with "
                    "ImageDecayCorrected in its sidecar, or list the reference time of each frame "
                    "in ImageDecayCorrectionTime."
                )
            cause = "are decay-corrected to their own start"
            repairs.append(("run_decay_rescaled", cause, float(np.exp(log_decay))))
        if len(repairs) == 1:
            code, cause, factor = repairs[0]
            factors[index:] *= factor
            log_curves[:, row:] += np.log(factor)
            if code == "run_decay_rescaled":
                decay_time_min = frames.start[index]
            message = f"The frames from {location} on {cause}, and were multiplied by {factor:.4g}."
            notes.append(Note(code, "warning", message))
        elif repairs or (step.is_common and step.is_larger_than(max_size)):
            raise InputError(
                f"The activity of all regions changes by a factor of "
                f"{np.exp(step.sizes.mean()):.3g} at {location}, which no tracer does. Give all "
                "frames one unit, calibration and decay correction, check the frame times, or "
                "exclude the affected frames (--exclude-frames)."
            )
        elif step.is_larger_than(max_size):
            message = (
                f"The activity changes abruptly at {location}, by factors of "
                f"{' and '.join(f'{ratio:.2g}' for ratio in np.exp(step.sizes))} in different "
                "regions. Check the frame times, the reconstruction and the head position, or "
                "exclude the later frames (--exclude-frames)."
            )
            notes.append(Note("activity_step", "warning", message))
    return factors, tuple(notes)


def _measure_step(frames: Frames, log_curves: np.ndarray, row: int) -> _Step:
    """Measure the step into frame `row`, which needs two frames before it and one after it."""
    before = slice(max(row - _NEIGHBOUR_COUNT - 1, 0), row)
    after = slice(row, row + _NEIGHBOUR_COUNT + 1)
    # Uptake and clearance are closer to straight lines against log time than against time.
    log_time = np.log(frames.mid)
    slope_before, slope_after = (
        np.median(np.diff(log_curves[:, side]) / np.diff(log_time[side]), axis=1)
        for side in (before, after)
    )
    if row == len(frames) - 2:
        slope_after = slope_before  # One difference cannot tell a trend from a damaged frame.
    detrended = log_curves - np.outer((slope_before + slope_after) / 2, log_time)
    sizes = detrended[:, row] - detrended[:, row - 1]
    # The frames on each side must agree with their neighbour at the step, unlike a damaged frame.
    outer_sizes = np.array(
        [
            detrended[:, row + 1] - detrended[:, row - 1],
            detrended[:, row] - detrended[:, row - 2],
            np.median(detrended[:, after], axis=1) - np.median(detrended[:, before], axis=1),
        ]
    )
    if len(frames) > _MANY_FRAME_COUNT:
        # The local slopes of short frames are noisy enough to make a step by themselves.
        nearby = slice(max(row - 12, 0), row + 12)
        slope = np.median(np.diff(log_curves[:, nearby]) / np.diff(log_time[nearby]), axis=1)
        levelled = log_curves - np.outer(slope, log_time)
        outer_sizes[2] = np.median(levelled[:, after], axis=1) - np.median(
            levelled[:, before], axis=1
        )
    is_kept = (outer_sizes * np.sign(sizes) > 0.6 * np.abs(sizes)).all(axis=0)
    uncertainties = np.abs(slope_after - slope_before) / 2 * (log_time[row] - log_time[row - 1])
    is_significant = np.abs(sizes) > uncertainties
    curvatures = np.diff(log_curves[:, max(row - 24, 0) : row + 24], 2)
    return _Step(
        sizes,
        uncertainties,
        bool(is_significant.any() and is_kept[is_significant].all()),
        slope_before / frames.mid[before].mean(),
        slope_after / frames.mid[after].mean(),
        0.6 * np.median(np.abs(curvatures), axis=1),
    )


def _is_proportional_to_duration(frames: Frames, log_curves: np.ndarray) -> bool:
    """Return whether division by the durations removes the steps at their changes."""
    log_duration = np.log(frames.duration)
    rows = [
        row
        for row in range(2, len(frames) - 1)
        if abs(log_duration[row] - log_duration[row - 1]) > _MIN_DURATION_CHANGE
        and frames.start[row] >= _MIN_DURATION_CHANGE_TIME_MIN
    ]
    if not rows:
        return False
    stored, divided = (
        np.abs([_measure_step(frames, values, row).sizes for row in rows]).sum(axis=0)
        for values in (log_curves, log_curves - log_duration)
    )
    is_persistent = any(_measure_step(frames, log_curves, row).is_persistent for row in rows)
    return is_persistent and bool((divided < 0.4 * stored).all())


def _list_unit_repairs(step: _Step) -> list[tuple[str, str, float]]:
    """Return the (note code, cause, factor) of each change of unit that matches `step`."""
    factors = (*_UNIT_RATIOS, *(1 / ratio for ratio in _UNIT_RATIOS))
    return [
        ("run_unit_rescaled", "are in another unit", factor)
        for factor in factors
        if step.has_size(-np.log(factor))
    ]


def _is_decay_step(step: _Step, log_decay: float, is_run_start: bool) -> bool:
    """Return whether `step` is a fall by the factor exp(`log_decay`)."""
    return bool(
        log_decay >= (_MIN_DECAY_STEP_AT_RUN_START if is_run_start else _MIN_DECAY_STEP)
        and step.has_size(-log_decay)
        # Across a gap, a release can hide the step in the target, but not in the reference.
        and step.sizes[step.uncertainties.argmin()] < -0.7 * log_decay
        and (log_decay > step.noise_limits / 2).any()
    )


def _may_be_uncorrected(step: _Step, decay_constant: float, has_header: bool) -> bool:
    """Return whether the run after a decay `step` may have no decay correction at all.

    Such a run has the same step as one that is corrected to its own start, but then declines faster
    by `decay_constant`. Clearance can be as fast as the decay of F18, so for that isotope only the
    run's own header excludes it.
    """
    # A release steepens only some curves.
    if (step.slopes_after - step.slopes_before).max() < -max(0.6 * decay_constant, 0.005):
        return True
    if decay_constant > _MAX_LATE_CLEARANCE_PER_MIN:
        return bool(step.slopes_after.max() < -0.9 * decay_constant)
    return not has_header
