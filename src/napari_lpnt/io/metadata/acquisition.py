"""Acquisition metadata from an image header, sidecar or timing file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.isotopes import HALF_LIFE_MIN, parse_isotope
from napari_lpnt.imaging.volume import TimeOrigin
from napari_lpnt.io.core.exceptions import TimingError
from napari_lpnt.io.metadata.events import Event
from napari_lpnt.notes import Note

type Sex = Literal["F", "M"]

_SEXES: dict[str, Sex] = {"f": "F", "female": "F", "m": "M", "male": "M"}
_LONG_FRAME_MIN = 240
_LONG_GAP_MIN = 3
_LATE_START_MIN = 2
_ACTIVITY_UNIT = re.compile(r"([kmnuµμ]?)(bq|ci)/?(ml|cc|cm3)", re.IGNORECASE)
_UNIT_PREFIXES = {"Mbq": "M", "mbq": "M", "µci": "u", "μci": "u"}


@dataclass(frozen=True)
class Acquisition:
    """Metadata of a scan. Attributes that the source does not specify are None.

    Attributes
    ----------
    frames, isotope, decay_corrected, units, suggested_challenge, age, protocol, simulated
        As in `Scan`.
    tracer, decay_time_min, time_origin, start_clock_s, run_starts, sex, radionuclide
        As in `Scan`.
    protocol_details : mapping of str to str
        As in `Scan`.
    acquired_at : datetime or None
        Local date and time of the acquisition. It identifies the patient: do not store it.
    decay_factors, frame_decay_times_min : tuple of float
        Decay correction that the header reports for each frame, as a factor or a reference time.
    events_path : Path or None
        BIDS events file.
    events : tuple of Event
        Events of `events_path` that are not rest. Set by `apply_scan_options`.
    dose_time_min : float or None
        The sidecar's drug dose, in minutes after injection. Set by `apply_scan_options`.
    challenge_error : str or None
        Reason that the files define no single challenge time, although they list events.
    timing_error : str or None
        Reason that the source's frame times are invalid. Raised unless the user overrides them.
    timing_notes : tuple of Note
        Notes about `frames`, which are discarded when `frames` is replaced.
    injection_time_min : float
        Injection time on the source's time axis, in minutes.
    other_notes : tuple of Note
        Notes that are independent of `frames`.
    """

    frames: Frames | None = None
    timing_error: str | None = None
    timing_notes: tuple[Note, ...] = ()
    injection_time_min: float = 0
    isotope: str | None = None
    decay_corrected: bool | None = None
    units: str | None = None
    suggested_challenge: float | None = None
    age: float | None = None
    protocol: str | None = None
    simulated: bool = False
    other_notes: tuple[Note, ...] = ()
    tracer: str | None = None
    decay_time_min: float | None = None
    time_origin: TimeOrigin | None = None
    start_clock_s: float | None = None
    run_starts: tuple[int, ...] = ()
    sex: Sex | None = None
    radionuclide: str | None = None
    protocol_details: Mapping[str, str] = field(default_factory=dict)
    acquired_at: datetime | None = field(default=None, repr=False)
    decay_factors: tuple[float, ...] = ()
    frame_decay_times_min: tuple[float, ...] = ()
    events_path: Path | None = None
    events: tuple[Event, ...] = ()
    dose_time_min: float | None = None
    challenge_error: str | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        """All notes, including warnings about implausible frame times."""
        warnings = () if self.frames is None else _check_frame_plausibility(self.frames)
        return self.other_notes + self.timing_notes + warnings

    def get_activity_fields(self) -> dict[str, Any]:
        """Return the keyword arguments that `Scan` and `TacTable` have in common."""
        return {
            "isotope": self.isotope,
            "tracer": self.tracer,
            "units": self.units,
            "decay_corrected": self.decay_corrected,
            "decay_time_min": None if self.decay_corrected is False else self.decay_time_min,
            "time_origin": self.time_origin if self.frames else None,
            "start_clock_s": self.start_clock_s,
            "run_starts": self.run_starts,
            "notes": self.notes,
        }

    def append_notes(self, *notes: Note) -> Acquisition:
        """Return a copy with `notes` appended to `other_notes`."""
        return replace(self, other_notes=self.other_notes + notes)

    def replace_frames(
        self, path: Path, start_s: np.ndarray, duration_s: np.ndarray, *notes: Note
    ) -> Acquisition:
        """Return a copy with new frames or, if they are invalid, with a `timing_error`.

        Parameters
        ----------
        path : Path
            File to name in `timing_error`.
        start_s, duration_s : ndarray of shape (frame_count,)
            Start times after injection and durations, in seconds.
        *notes : Note
            New `timing_notes`.
        """
        end_s = start_s + duration_s
        overlap_s = end_s[:-1] - start_s[1:]
        # Headers round start times to seconds, but store durations in milliseconds.
        is_rounding = (overlap_s > 0) & (overlap_s <= np.minimum(1 + 1e-6, duration_s[:-1] / 10))
        if (overlap_s[is_rounding] > 0.01).any():
            message = (
                "Frames that overlapped by at most 1 s were trimmed to the next frame's start."
            )
            notes += (Note("frame_overlap_trimmed", "info", message),)
        end_s[:-1][is_rounding] = start_s[1:][is_rounding]
        try:
            frames = Frames(start_s / 60, end_s / 60)
        except InputError as error:
            return replace(self, frames=None, timing_error=f"{path}: {error}")
        return replace(self, frames=frames, timing_error=None, timing_notes=notes)

    def require_frames(self, path: Path) -> Frames:
        """Return `frames`, or raise a `TimingError` that names `path` if it is None."""
        if self.frames is None:
            raise TimingError(
                self.timing_error
                or f"{path} has no frame timing. Provide a timing file, or a schedule such as "
                "10x60, 27x180 (--timing)."
            )
        return self.frames


def _check_frame_plausibility(frames: Frames) -> tuple[Note, ...]:
    notes = []
    if (max_duration_min := frames.duration.max()) > _LONG_FRAME_MIN:
        message = f"The longest frame lasts {max_duration_min / 60:.0f} hours. Check the time unit."
        notes.append(Note("long_frame", "warning", message))
    gaps_min = frames.start[1:] - frames.end[:-1]
    if (gaps_min > _LONG_GAP_MIN).any():
        message = (
            f"The longest gap between frames is {gaps_min.max():.1f} min, after frame "
            f"{gaps_min.argmax() + 1}."
        )
        notes.append(Note("frame_gap", "info", message))
    if len(frames) > 1 and frames.start[0] > _LATE_START_MIN:
        message = (
            f"The first frame starts {frames.start[0]:.1f} min after the injection. If that is "
            "incorrect, set the injection offset (--injection-offset)."
        )
        notes.append(Note("late_first_frame", "warning", message))
    return tuple(notes)


def identify_isotope(name: object, half_life_s: object = None) -> str | None:
    """Identify an isotope from unvalidated header values.

    Parameters
    ----------
    name : object
        Isotope name, in any spelling that `parse_isotope` accepts.
    half_life_s : object
        Half-life in seconds, matched within 1.5% if `name` is not recognized.

    Returns
    -------
    str or None
        A key of `HALF_LIFE_MIN`, or None if neither value matches.
    """
    with suppress(InputError):
        return parse_isotope(str(name))
    if isinstance(half_life_s, int | float):
        for isotope, half_life_min in HALF_LIFE_MIN.items():
            if 0.985 * half_life_min * 60 < half_life_s < 1.015 * half_life_min * 60:
                return isotope
    return None


def identify_radionuclide(name: object) -> str | None:
    """Return the symbol for `name`, as "Tc99m", including nuclides that PET does not use."""
    text = re.sub(r"[\W_]", "", str(name).lower())
    is_technetium = "99" in text and ("tc" in text or "technetium" in text)
    return "Tc99m" if is_technetium else identify_isotope(name)


def parse_sex(value: object) -> Sex | None:
    """Convert a header `value` such as "F" or "male". Any other value gives None."""
    return _SEXES.get(str(value).strip().lower())


def normalize_unit(text: object) -> str | None:
    """Normalize activity units: BQML and Bq/cc give Bq/mL. Placeholders in `text` give None."""
    if not isinstance(text, str) or text.strip().lower() in ("", "n/a", "none", "unknown", "."):
        return None
    if unit := _ACTIVITY_UNIT.fullmatch(text.strip()):
        prefix = _UNIT_PREFIXES.get(unit[1] + unit[2].lower(), unit[1].lower())
        return f"{prefix}{unit[2].capitalize()}/mL"
    return text.strip()
