"""Settings from an events file or a response file. This module does not import numba."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.metadata.event_blocks import group_blocks, select_trial_types
from napari_lpnt.io.metadata.events import ONSET_TOLERANCE_MIN, Event, read_events
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.response_file import read_response_curves
from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE
from napari_lpnt.pet.settings import Settings

# A response that starts this soon after its time 0 is timed from its event, not the injection.
_MAX_DELAY_MIN = 10.0


def apply_events(
    settings: Settings, events: Sequence[Event], frames: Frames, trial_types: Sequence[str] = ()
) -> Settings:
    """Return `settings` with the challenge times, durations and names of `events`.

    Parameters
    ----------
    settings : Settings
    events : sequence of Event
        The rows of an events file, sorted by onset. Those that end before `frames` are ignored.
    frames : Frames
    trial_types : sequence of str
        The types to fit. Empty, or "all", for every type.

    Returns
    -------
    Settings
    """
    start_min = max(frames.start[0], 0)
    selected = select_trial_types(events, trial_types)
    blocks = group_blocks([e for e in selected if e.onset_min + (e.duration_min or 0) > start_min])
    if not blocks:
        raise InputError("There is no event after the start of the scan, apart from rest.")
    durations = [block.duration_min for block in blocks]
    names = [block.trial_type for block in blocks]
    onsets = tuple(block.onset_min for block in blocks)
    shifted = settings.changed(durations=None, event_names=None).shift_to_challenge(onsets)
    return shifted.changed(
        durations=durations if any(durations) else None,
        event_names=names if any(names) else None,
        contrast=settings.contrast,
    )


def apply_events_file(
    settings: Settings, path: Path, frames: Frames, trial_types: Sequence[str] = ()
) -> Settings:
    """Run `apply_events` on a BIDS events file, whose times are seconds from the first frame."""
    events = read_events(path, float(frames.start[0]))
    try:
        settings = apply_events(settings, events, frames, trial_types)
    except InputError as error:
        raise InputError(f"{path}: {error} Its times are read as seconds.") from None
    if settings.challenges[0] <= frames.start[0] + 2:
        raise InputError(
            f"{path}: the first event is at {settings.challenges[0]:g} min, which leaves no "
            "baseline. Times are read as seconds; if they are minutes, name the columns "
            "'onset (min)' and 'duration (min)'. --trial-types selects among the events."
        )
    return settings


def apply_response_file(settings: Settings, path: Path) -> Settings:
    """Return `settings` with the h(t) of a table, as `response_curves`.

    The times of a curve that starts in its first minutes count from each challenge. Those of any
    other curve count from the injection, and set the challenge time if `settings` have none.
    """
    curves = read_response_curves(path)
    starts = [float(curve[max(int(np.argmax(curve[:, 1] > 0)) - 1, 0), 0]) for curve in curves]
    challenges = settings.challenges
    if challenges and len(curves) not in (1, len(challenges)):
        raise InputError(
            f"{path} has {len(curves)} columns of h, expected 1 or one for each challenge time "
            f"({len(challenges)})."
        )
    if not challenges and min(starts) > _MAX_DELAY_MIN:
        challenges = tuple(starts)
    for curve, start, challenge in zip(curves, starts, challenges, strict=False):
        if abs(start - challenge) < min(abs(start), _MAX_DELAY_MIN):
            curve[:, 0] -= challenge
        elif abs(start) > _MAX_DELAY_MIN:
            raise InputError(
                f"{path}: h starts at {start:g} min, which is near neither 0 nor the challenge at "
                f"{challenge:g} min. Give its times from the challenge, or from the injection."
            )
    points = [curve.tolist() for curve in curves]
    return settings.changed(challenge=challenges or None, response_curves=points)


def resolve_events(
    settings: Settings,
    data: Scan | TacTable,
    options: ScanOptions,
    events_path: Path | str | None,
    trial_types: Sequence[str] | str,
    response_path: Path | str | None,
) -> Settings:
    """Apply the event arguments of `fit_scan` or `fit_curves` to `settings`.

    Without `events_path`, any `trial_types` select from the events file of the scan itself.
    """
    trial_types = parse_trial_types(trial_types)
    if data.frames and events_path:
        settings = apply_events_file(settings, Path(events_path), data.frames, trial_types)
    elif data.frames and trial_types:
        events: list[Event] = []
        if isinstance(data, Scan) and data.source:
            for path in (data.source, *data.later_run_sources):
                events += inspect_scan(path, options).acquisition.events
        if not events:
            raise InputError("--trial-types needs an events file. Give it with --events.")
        events.sort(key=lambda event: event.onset_min)
        settings = apply_events(settings, events, data.frames, trial_types)
    if response_path:
        settings = apply_response_file(settings, Path(response_path))
    if isinstance(data, Scan) and not (settings.challenges or settings.onsets):
        raise InputError(_format_missing_challenge(data))
    return settings


def _format_missing_challenge(scan: Scan) -> str:
    """Return the error for a fit with no challenge time, with any times in the scan's files."""
    candidates = [note.message for note in scan.notes if note.code == MULTIPLE_CHALLENGES_CODE]
    remedy = "Give it in minutes after injection (--challenge)."
    if scan.suggested_challenge:
        remedy += f" The scan's sidecar or events give {scan.suggested_challenge:g} min."
    return f"The challenge time is not set. {candidates[0] if candidates else remedy}"


def find_challenge_conflict(
    challenge: float | tuple[float, ...],
    recorded_min: float | None,
    tolerance_min: float = ONSET_TOLERANCE_MIN,
) -> str | None:
    """Return a message if no time of `challenge` is near the one that a scan's files record."""
    times = np.atleast_1d(challenge)
    if not recorded_min or np.abs(times - recorded_min).min() <= tolerance_min:
        return None
    return (
        f"The settings have the challenge at {', '.join(f'{time:g}' for time in times)} min, but "
        f"the scan's sidecar or events give {recorded_min:g} min."
    )


def parse_trial_types(trial_types: Sequence[str] | str) -> tuple[str, ...]:
    """Return the names in a sequence or in comma-separated text, without blank ones."""
    names = trial_types.split(",") if isinstance(trial_types, str) else trial_types
    return tuple(filter(None, map(str.strip, names)))
