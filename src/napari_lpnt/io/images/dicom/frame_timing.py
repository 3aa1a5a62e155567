"""Frame times of a DICOM PET series, relative to the injection."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_lpnt.imaging.isotopes import HALF_LIFE_MIN
from napari_lpnt.io.images.dicom.date_parsing import (
    parse_datetime,
    parse_time_of_day,
    parse_utc_offset,
)
from napari_lpnt.io.images.dicom.headers import get_first_item
from napari_lpnt.io.images.dicom.slices import DicomSlice
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.reference_times import infer_start_times
from napari_lpnt.io.metadata.time_units import SECONDS_PER_DAY, wrap_time_difference
from napari_lpnt.notes import Note

# The injection may follow the start of the scan by at most this interval.
_MAX_INJECTION_LAG_S = 4 * 3600
# Slices whose times differ by more than this fraction of the frame are from other bed positions.
_MAX_SLICE_DELAY_FRACTION = 0.5


def add_frame_timing(
    acquisition: Acquisition, path: Path, frames: list[list[DicomSlice]], dataset: Any
) -> Acquisition:
    """Derive the frame times and the decay reference from the acquisition times of the slices.

    Parameters
    ----------
    acquisition : Acquisition
        Metadata without frames.
    path : Path
        File or directory to name in `timing_error`.
    frames : list of list of DicomSlice
        Slices of each frame, in temporal order.
    dataset : pydicom.Dataset
        Header of one file of the series.

    Returns
    -------
    Acquisition
        Has no frames if any slice lacks a time or a duration.
    """
    if all(frame[0].decay_factor for frame in frames):
        factors = tuple(frame[0].decay_factor or 1 for frame in frames)
        acquisition = replace(acquisition, decay_factors=factors)
    if any(item.time_of_day_s is None or not item.duration_s for frame in frames for item in frame):
        return acquisition
    first_slice = min(
        frames[0], key=lambda item: _get_offset(item.time_of_day_s, frames[0][0].time_of_day_s)
    )
    origin_s = first_slice.time_of_day_s or 0
    # Arrays of shape (frame_count, slice_count), in seconds after the first slice.
    slice_start_s = np.array([[_get_offset(s.time_of_day_s, origin_s) for s in f] for f in frames])
    slice_duration_s = np.array([[item.duration_s for item in frame] for frame in frames])
    reference_s = np.array([[item.reference_time_s for item in frame] for frame in frames], float)
    start_s, duration_s = slice_start_s.min(axis=1), np.median(slice_duration_s, axis=1)
    has_one_time = len(frames) > 1 and not np.ptp(slice_start_s, axis=0).any()
    slice_delay_s = np.ptp(reference_s if has_one_time else slice_start_s, axis=1)
    is_multibed = slice_delay_s > _MAX_SLICE_DELAY_FRACTION * duration_s + 1
    if len(frames) == 1 and is_multibed[0]:
        duration_s = (slice_start_s + slice_duration_s).max(axis=1) - start_s
    elif is_multibed.any():
        message = (
            f"{path} has several bed positions: the slices of frame {is_multibed.argmax() + 1} "
            f"start up to {slice_delay_s[is_multibed.argmax()]:g} s apart. Export only the bed "
            "position of the head, or provide its timing (--timing)."
        )
        return replace(acquisition, timing_error=message)
    series_start_s = _get_series_start(dataset, first_slice)
    notes = []
    if has_one_time:
        # FrameReferenceTime is relative to SeriesTime, but some vendors use AcquisitionTime.
        for offset_s in (series_start_s, 0):
            times_s = reference_s[:, 0] + offset_s
            inferred_s = infer_start_times(times_s, duration_s, acquisition.isotope, 0)
            if inferred_s is not None or times_s[0] >= duration_s[0] / 2:
                break
        if inferred_s is None:
            message = (
                f"{path} has the same AcquisitionTime for every frame, and FrameReferenceTime does "
                "not determine their start times. Provide the timing (--timing)."
            )
            return replace(acquisition, timing_error=message)
        start_s = inferred_s
        message = "All frames have one AcquisitionTime, so start times are from FrameReferenceTime."
        notes.append(Note("frame_reference_time_used", "info", message))
    tracer = get_first_item(dataset, "RadiopharmaceuticalInformationSequence")
    delay_s = _compute_scan_delay(first_slice, tracer, dataset, acquisition.isotope, notes)
    decay_time_s = _get_decay_time(dataset, first_slice, series_start_s, delay_s)
    return replace(
        acquisition,
        time_origin="scan_start" if delay_s is None else "injection",
        start_clock_s=float(origin_s + start_s[0]) % SECONDS_PER_DAY,
        decay_time_min=None if decay_time_s is None else (decay_time_s + (delay_s or 0)) / 60,
    ).replace_frames(path, start_s + (delay_s or 0), duration_s, *notes)


def _get_offset(time_of_day_s: float | None, origin_s: float | None) -> float:
    return wrap_time_difference((time_of_day_s or 0) - (origin_s or 0))


def _get_zone_shift(value: Any, dataset: Any, first_slice: DicomSlice) -> float:
    """Return the seconds to add to the DT or TM `value` to express it in the slices' time zone."""
    utc_offset_s = parse_utc_offset(value)
    if utc_offset_s is None:
        utc_offset_s = parse_utc_offset(dataset.get("TimezoneOffsetFromUTC"))
    if utc_offset_s is None or first_slice.utc_offset_s is None:
        return 0
    return first_slice.utc_offset_s - utc_offset_s


def _get_series_start(dataset: Any, first_slice: DicomSlice) -> float:
    """Return SeriesTime in seconds after the first slice, or 0 if reprocessing has replaced it."""
    if (time_of_day_s := parse_time_of_day(dataset.get("SeriesTime"))) is None:
        return 0
    time_of_day_s += _get_zone_shift(None, dataset, first_slice)
    offset_s = _get_offset(time_of_day_s, first_slice.time_of_day_s)
    return offset_s if -_MAX_INJECTION_LAG_S < offset_s < 0 else 0


def _get_decay_time(
    dataset: Any, first_slice: DicomSlice, series_start_s: float, delay_s: float | None
) -> float | None:
    """Return the decay reference in seconds after the first slice."""
    timestamp = dataset.get("DecayCorrectionDateTime")
    if (time_of_day_s := parse_datetime(timestamp)[1]) is not None:
        time_of_day_s += _get_zone_shift(timestamp, dataset, first_slice)
        return _get_offset(time_of_day_s, first_slice.time_of_day_s)
    if dataset.get("DecayCorrection") == "ADMIN":
        return None if delay_s is None else -delay_s
    return series_start_s if dataset.get("DecayCorrection") == "START" else None


def _compute_scan_delay(
    first_slice: DicomSlice, tracer: Any, dataset: Any, isotope: str | None, notes: list[Note]
) -> float | None:
    """Return the seconds from the injection to the first slice, or None if that is unknown."""
    timestamp = tracer.get("RadiopharmaceuticalStartDateTime")
    injection_date, injection_s = parse_datetime(timestamp)
    local_injection_s = parse_time_of_day(tracer.get("RadiopharmaceuticalStartTime"))
    # Without the scan's UTC offset, only a time without an offset is known to be comparable.
    is_other_zone = first_slice.utc_offset_s is None and parse_utc_offset(timestamp) is not None
    if injection_s is None or (is_other_zone and local_injection_s is not None):
        timestamp, injection_date, injection_s = None, None, local_injection_s
    if injection_s is None or first_slice.time_of_day_s is None:
        message = (
            "The header has no injection time, so the first frame's start is taken as the "
            "injection. If that is incorrect, set the injection offset (--injection-offset)."
        )
        notes.append(Note("injection_time_assumed", "warning", message))
        return None
    injection_s += _get_zone_shift(timestamp, dataset, first_slice)
    delay_s = first_slice.time_of_day_s - injection_s
    if injection_date is not None and first_slice.acquisition_date is not None:
        dated_delay_s = delay_s + (first_slice.acquisition_date - injection_date).total_seconds()
        half_life_s = 60 * HALF_LIFE_MIN.get(isotope or "", 0)
        max_delay_s = max(SECONDS_PER_DAY - _MAX_INJECTION_LAG_S, 5 * half_life_s)
        if -_MAX_INJECTION_LAG_S < dated_delay_s < max_delay_s:
            return dated_delay_s
        message = "The injection date differs from the scan date, so only the time of day was used."
        notes.append(Note("injection_date_ignored", "info", message))
    return (delay_s + _MAX_INJECTION_LAG_S) % SECONDS_PER_DAY - _MAX_INJECTION_LAG_S
