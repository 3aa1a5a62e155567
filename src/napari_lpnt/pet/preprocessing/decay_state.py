"""Evidence from the values about their decay correction."""

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.harmonization import format_source
from napari_lpnt.imaging.isotopes import compute_decay_factors, get_decay_constant
from napari_lpnt.imaging.volume import Scan, TacTable

# Values with no stated isotope are compared with the faster decay of the two usual ones.
DEFAULT_ISOTOPE = "C11"
_HEAD_SAMPLE_COUNT = 40_000
_MIN_SLOPE_FRAME_COUNT = 4
# The first pass of the tracer is over by then, and clearance is slower than the decay of C11.
_CLEARANCE_START_MIN = 10.0
_MIN_LATE_END_MIN = 30.0
# Range of the slope of log(reference / whole head) for reversible tracers, in 1/min.
_REFERENCE_DRIFT_RANGE = (-0.02, 0.006)


def compute_head_curve(scan: Scan) -> np.ndarray:
    """Return the (frame_count,) mean of a regular sample of all voxels. NaN counts as 0."""
    stride = max(round((np.prod(scan.grid.shape) / _HEAD_SAMPLE_COUNT) ** (1 / 3)), 1)
    samples = np.nan_to_num(scan.data[::stride, ::stride, ::stride], posinf=0, neginf=0)
    return samples.mean(axis=(0, 1, 2), dtype=float)


def has_uncorrected_decline(data: Scan | TacTable) -> bool:
    """Return whether the last third of `data` declines as fast as its isotope decays.

    Uncorrected values always do, once uptake has ended. Corrected values do if clearance is fast.
    """
    frames = data.frames
    if frames is None or frames.end[-1] < _MIN_LATE_END_MIN:
        return False
    curves = data.values if isinstance(data, TacTable) else compute_head_curve(data)[None]
    is_late = _select_late_frames(frames)
    slopes = np.array([_fit_log_slope(frames.mid[is_late], tac[is_late]) for tac in curves])
    slopes = slopes[np.isfinite(slopes)]
    # At equilibrium under an infusion, uncorrected values decline at the decay constant ± noise.
    max_slope = -0.9 * get_decay_constant(data.isotope or DEFAULT_ISOTOPE)
    return bool(slopes.size and np.quantile(slopes, 0.75) < max_slope)


def infer_reference_decay_correction(reference: TacTable, scan: Scan) -> bool | None:
    """Determine whether a reference curve is decay-corrected, from its ratio to the whole head.

    Parameters
    ----------
    reference : TacTable
        One curve with the frames of `scan`, whose file does not state its decay correction.
    scan : Scan

    Raises
    ------
    InputError
        If `scan` is uncorrected and the isotope decays too slowly to distinguish the two states.
    """
    frames, isotope = reference.frames, scan.isotope or reference.isotope
    if isotope is None or scan.decay_corrected is None:
        return scan.decay_corrected
    head = compute_head_curve(scan)
    if not scan.decay_corrected:
        head *= compute_decay_factors(frames, isotope)
    is_used = (frames.start >= _CLEARANCE_START_MIN) & (head > 0)
    drift = _fit_log_slope(frames.mid[is_used], reference.values[0, is_used] / head[is_used])
    decay_constant = get_decay_constant(isotope)
    if np.isfinite(drift) and decay_constant > np.ptp(_REFERENCE_DRIFT_RANGE):
        return bool(drift > np.mean(_REFERENCE_DRIFT_RANGE) - decay_constant / 2)
    if scan.decay_corrected:
        return True
    raise InputError(
        f"The scan is not decay-corrected, and {format_source(reference)} does not state whether "
        "it is. Set ImageDecayCorrected in a JSON sidecar of that table, or use a reference mask."
    )


def check_double_correction(frames: Frames, reference: np.ndarray) -> None:
    """Raise InputError if a `reference` curve that was corrected here rises exponentially.

    Parameters
    ----------
    frames : Frames
    reference : ndarray of shape (frame_count,)
        After decay correction. NaN is ignored.
    """
    is_late = _select_late_frames(frames)
    slope = _fit_log_slope(frames.mid[is_late], reference[is_late])
    # The fastest possible rise, under a constant infusion, is linear: a log slope of 1 / t.
    if frames.end[-1] >= _MIN_LATE_END_MIN and slope > 1.2 / frames.mid[is_late].mean():
        raise InputError(
            f"After decay correction, the late reference curve rises by {slope:.1%} a minute, so "
            "the values were already corrected although they are stated not to be. Give "
            "--decay-corrected, or correct the isotope."
        )


def _select_late_frames(frames: Frames) -> np.ndarray:
    is_late = frames.mid > frames.end[-1] * 2 / 3
    is_late[-_MIN_SLOPE_FRAME_COUNT:] = True
    return is_late


def _fit_log_slope(time_min: np.ndarray, values: np.ndarray) -> float:
    """Return the Theil–Sen slope of log(`values`) in 1/min; NaN if too few are positive."""
    is_valid = np.isfinite(values) & (values > 0)
    if is_valid.sum() < _MIN_SLOPE_FRAME_COUNT:
        return np.nan
    time_min, log_values = time_min[is_valid], np.log(values[is_valid])
    first, second = np.triu_indices(len(time_min), 1)
    rises = log_values[second] - log_values[first]
    return float(np.median(rises / (time_min[second] - time_min[first])))
