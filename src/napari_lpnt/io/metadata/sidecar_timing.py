"""Frame, injection, dose and decay reference times of a PET-BIDS sidecar."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.reference_times import infer_start_times
from napari_lpnt.io.metadata.sidecar_fields import Fields, parse_optional_times, parse_times
from napari_lpnt.io.metadata.time_units import (
    SECONDS_PER_DAY,
    parse_clock_time,
    wrap_time_difference,
)
from napari_lpnt.io.tables.table import normalize_name
from napari_lpnt.notes import Note

# A dose within this interval of the injection is the tracer.
_TRACER_DOSE_TOLERANCE_S = 60


def add_sidecar_timing(acquisition: Acquisition, fields: Fields, path: Path | None) -> Acquisition:
    """Add the times of a sidecar, relative to the injection.

    Parameters
    ----------
    acquisition : Acquisition
        Metadata without times.
    fields, path
        Results of `merge_sidecars`.

    Returns
    -------
    Acquisition
        Invalid frame times are recorded in `timing_error`, not raised.
    """
    notes: list[Note] = []
    try:
        frame_times_s = _parse_frame_times(fields, acquisition.isotope, notes) if path else None
        time_zero_s = _parse_time_zero(fields, frame_times_s[0][0] if frame_times_s else 0)
        header_injection_s = _parse_injection_time(fields, time_zero_s, notes)
    except InputError as error:
        return replace(acquisition, timing_error=f"{path}: {error}") if path else acquisition
    injection_s = header_injection_s or 0
    acquisition = replace(acquisition, injection_time_min=injection_s / 60)
    if (decay_times_s := parse_optional_times(fields, "ImageDecayCorrectionTime")) is not None:
        decay_times_min = ((decay_times_s - injection_s) / 60).tolist()
        acquisition = replace(
            acquisition,
            decay_time_min=decay_times_min[0],
            frame_decay_times_min=tuple(decay_times_min),
        )
    if header_injection_s is not None:
        acquisition = replace(acquisition, time_origin="injection")
    if path is None or frame_times_s is None:
        return replace(acquisition, timing_notes=tuple(notes))
    start_s, duration_s = frame_times_s
    if header_injection_s is None:
        message = (
            "The sidecar has no InjectionStart, so its time zero is taken as the injection. If "
            "that is incorrect, set the injection offset (--injection-offset)."
        )
        notes.append(Note("injection_time_assumed", "warning", message))
    notes += _check_scan_start(fields, start_s, duration_s)
    first_start_s = float(start_s[0])
    return replace(
        acquisition,
        time_origin=acquisition.time_origin or "scan_start",
        start_clock_s=None
        if time_zero_s is None
        else (time_zero_s + first_start_s) % SECONDS_PER_DAY,
        suggested_challenge=_parse_dose_time(fields, injection_s),
    ).replace_frames(path, start_s - injection_s, duration_s, *dict.fromkeys(notes))


def _parse_frame_times(
    fields: Fields, isotope: str | None, notes: list[Note]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return start times after TimeZero and durations, in seconds, or None if one is missing."""
    start_s = duration_s = None
    if "frametimesstart" in fields:
        start_s = _unwrap_start_times(parse_times(fields, "FrameTimesStart", notes), notes)
    if "frameduration" in fields:
        duration_s = parse_times(fields, "FrameDuration", notes)
    elif start_s is not None and "frametimesend" in fields:
        end_s = parse_times(fields, "FrameTimesEnd", notes)
        duration_s = end_s - start_s if end_s.size == start_s.size else None
    # dcm2niix has no start times for a series whose frames share one AcquisitionTime.
    if duration_s is not None and duration_s.size > 1 and (start_s is None or not np.ptp(start_s)):
        reference_s = parse_optional_times(fields, "FrameReferenceTime")
        if reference_s is not None and reference_s.size == duration_s.size and duration_s.all():
            start_s = infer_start_times(reference_s, duration_s, isotope, 0)
            if start_s is not None:
                message = "The frame start times are from FrameReferenceTime."
                notes.append(Note("frame_reference_time_used", "info", message))
    if start_s is None or duration_s is None:
        name = "FrameTimesStart" if start_s is None else "FrameDuration"
        message = f"The sidecar has no {name}, so it does not define the frame times."
        notes.append(Note("incomplete_sidecar_timing", "warning", message))
        return None
    return start_s, _repair_durations(start_s, duration_s, notes)


def _parse_time_zero(fields: Fields, first_start_s: float) -> float | None:
    """Return seconds after midnight. dcm2niix writes the times of the series, but no TimeZero."""
    for key, offset_s in (("timezero", 0), ("seriestime", 0), ("acquisitiontime", first_start_s)):
        if (time_of_day_s := parse_clock_time(str(fields.get(key)))) is not None:
            return time_of_day_s - offset_s
    return None


def _parse_injection_time(
    fields: Fields, time_zero_s: float | None, notes: list[Note]
) -> float | None:
    """Return seconds after TimeZero, or None if the sidecar does not state the injection time."""
    if "injectionstart" in fields:
        return float(parse_times(fields, "InjectionStart", notes)[0])
    # dcm2niix omits InjectionStart, but this decay reference is the injection.
    if fields.get("decaycorrection") == "ADMIN" and "imagedecaycorrectiontime" in fields:
        return float(parse_times(fields, "ImageDecayCorrectionTime", notes)[0])
    time_of_day_s = parse_clock_time(str(fields.get("radiopharmaceuticalstarttime")))
    if time_of_day_s is None or time_zero_s is None:
        return None
    return wrap_time_difference(time_of_day_s - time_zero_s)


def _check_scan_start(fields: Fields, start_s: np.ndarray, duration_s: np.ndarray) -> list[Note]:
    if (scan_start_s := parse_optional_times(fields, "ScanStart")) is None:
        return []
    delay_s = scan_start_s[0] - start_s[0]
    first_gap_s = start_s[1:2] - start_s[0] - duration_s[0]
    if delay_s < 1 or np.isclose(delay_s, first_gap_s, atol=0.5).any():
        return []
    message = (
        f"ScanStart is {delay_s:g} s after the first FrameTimesStart, so the frame times "
        "may be too early by that offset. If so, set the injection offset (--injection-offset)."
    )
    return [Note("scan_start_mismatch", "warning", message)]


def _parse_dose_time(fields: Fields, injection_s: float) -> float | None:
    """Return minutes after injection. PET2BIDS writes an ECAT file's tracer as a pharmaceutical."""
    dose_s = parse_optional_times(fields, "PharmaceuticalDoseTime")
    if dose_s is None or abs(dose_s[0] - injection_s) < _TRACER_DOSE_TOLERANCE_S:
        return None
    # Unlabelled tracer is a displacement challenge, and its dose has an amount.
    drug, tracer = (str(fields.get(key, "")) for key in ("pharmaceuticalname", "tracername"))
    is_tracer = drug and normalize_name(drug) == normalize_name(tracer)
    if is_tracer and not fields.get("pharmaceuticaldoseamount"):
        return None
    return float(dose_s[0] - injection_s) / 60


def _unwrap_start_times(start_s: np.ndarray, notes: list[Note]) -> np.ndarray:
    """Restore negative start times that a converter wrote modulo 24 hours."""
    is_last_hour = (start_s > SECONDS_PER_DAY - 3600) & (start_s < SECONDS_PER_DAY)
    is_wrapped = np.logical_and.accumulate(is_last_hour)
    if not is_wrapped.any() or is_wrapped.all() or start_s[is_wrapped.sum()] > 3600:
        return start_s
    message = (
        f"The first FrameTimesStart, {start_s[0]:g} s, is wrapped modulo 24 hours and was read as "
        f"{start_s[0] - SECONDS_PER_DAY:g} s."
    )
    notes.append(Note("frame_start_unwrapped", "info", message))
    return start_s - SECONDS_PER_DAY * is_wrapped


def _repair_durations(start_s: np.ndarray, duration_s: np.ndarray, notes: list[Note]) -> np.ndarray:
    """Broadcast a scalar FrameDuration, or convert one that contains end times."""
    if duration_s.size == 1 < start_s.size:
        message = f"FrameDuration is a scalar, so every frame lasts {duration_s[0]:g} s."
        notes.append(Note("scalar_frame_duration", "info", message))
        return np.repeat(duration_s, start_s.size)
    if duration_s.size != start_s.size:
        raise InputError(
            f"FrameTimesStart has {start_s.size} values and FrameDuration has {duration_s.size}. "
            "Provide one of each for every frame."
        )
    has_overlap = ((start_s + duration_s)[:-1] > start_s[1:] + 1).any()
    if has_overlap and np.allclose(duration_s[:-1], start_s[1:], atol=0.01):
        message = "FrameDuration contains frame end times, which were converted to durations."
        notes.append(Note("frame_duration_as_end_time", "info", message))
        return duration_s - start_s
    return duration_s
