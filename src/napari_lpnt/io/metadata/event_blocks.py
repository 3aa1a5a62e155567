"""Grouping of the rows of an events file into the events of an analysis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from napari_lpnt.errors import InputError
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.events import ONSET_TOLERANCE_MIN, Event, find_challenge_candidates
from napari_lpnt.io.tables.table import normalize_name
from napari_lpnt.pet.event_timing import MAX_EVENT_COUNT

ALL_TRIAL_TYPES = "all"
# A row or group that lasts less than this is a brief event, and not a block.
_MIN_BLOCK_MIN = 2.0
# The tracer cannot show a shorter pause.
_MIN_PAUSE_MIN = 5.0
_MAX_NAME_LENGTH = 40


def select_trial_types(events: Sequence[Event], trial_types: Sequence[str]) -> list[Event]:
    """Return the `events` of the given types, ignoring case and punctuation; all if none is given.

    Raises
    ------
    InputError
        If no event has one of the `trial_types`. The message lists those that occur.
    """
    requested = {normalize_name(name): name for name in trial_types}
    if not requested or set(requested) == {ALL_TRIAL_TYPES}:
        return list(events)
    available = {normalize_name(event.trial_type): event.trial_type for event in events}
    for key, name in requested.items():
        if key not in available:
            names = [each[:_MAX_NAME_LENGTH] for each in available.values() if each][:20]
            raise InputError(
                f"No event has the trial_type '{name}'. Apart from rest, the types are: "
                f"{', '.join(names) or 'none'}."
            )
    return [event for event in events if normalize_name(event.trial_type) in requested]


def group_blocks(events: Sequence[Event]) -> list[Event]:
    """Merge the trials of one task, and the rows of one type that no long pause separates.

    Parameters
    ----------
    events : sequence of Event
        Sorted by onset.

    Returns
    -------
    list of Event
        With a duration of 0 for a brief event. Blocks of different types may overlap.
    """
    groups: list[Event] = []
    for is_block, grouped_rows in groupby(events, key=_is_block):
        rows = list(grouped_rows)
        groups += rows if is_block else _merge_trials(rows)
    blocks: list[Event] = []
    for group in groups:
        if blocks and _is_continuation(blocks[-1], group):
            blocks[-1] = _merge_events([blocks[-1], group])
        else:
            blocks.append(group)
    return [
        Event(
            round(block.onset_min, 6),
            round(block.duration_min or 0.0, 6) * _is_block(block),
            block.trial_type[:_MAX_NAME_LENGTH],
        )
        for block in blocks
    ]


def has_repeated_blocks(acquisition: Acquisition) -> bool:
    """Return whether the events of a scan repeat one named condition, and include any dose."""
    types = {normalize_name(event.trial_type) for event in acquisition.events}
    blocks, dose_min = group_blocks(acquisition.events), acquisition.dose_time_min or 0
    if len(types) != 1 or "" in types or not 1 < len(blocks) <= MAX_EVENT_COUNT:
        return False
    return dose_min <= 0 or any(abs(b.onset_min - dose_min) <= ONSET_TOLERANCE_MIN for b in blocks)


def _is_block(event: Event) -> bool:
    return (event.duration_min or 0) >= _MIN_BLOCK_MIN


def _get_end(event: Event) -> float:
    return event.onset_min + max(event.duration_min or 0, 0)


def _is_continuation(block: Event, event: Event) -> bool:
    """Return whether `event` is a brief one inside `block`, or soon repeats its type."""
    pause_min = event.onset_min - _get_end(block)
    if normalize_name(block.trial_type) == normalize_name(event.trial_type):
        # Two blocks that overlap are a mistake in the file, which the settings report.
        is_overlap = pause_min < -0.1 and _is_block(block) and _is_block(event)
        return pause_min < _MIN_PAUSE_MIN and not is_overlap
    return pause_min < 0 and not _is_block(event)


def _merge_events(events: Sequence[Event]) -> Event:
    names = dict.fromkeys(event.trial_type for event in events if event.trial_type)
    duration_min = max(map(_get_end, events)) - events[0].onset_min
    return replace(events[0], duration_min=duration_min, trial_type="+".join(names))


def _merge_trials(trials: list[Event]) -> list[Event]:
    """Merge short rows, except across a long pause or a change of task."""
    task_onsets = {event.onset_min for event in find_challenge_candidates(trials)}
    starts = [
        index
        for index, (previous, trial) in enumerate(pairwise(trials), 1)
        if trial.onset_min - _get_end(previous) >= _MIN_PAUSE_MIN
        or (trial.onset_min in task_onsets and trial.onset_min > previous.onset_min)
    ]
    return [_merge_events(trials[start:stop]) for start, stop in pairwise([0, *starts, None])]
