"""Frame timing from timing files and sidecars, and overrides from `ScanOptions`."""

from dataclasses import replace
from pathlib import Path

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.io.core.exceptions import TimingError
from napari_lpnt.io.core.paths import find_inherited_files, get_sibling_path
from napari_lpnt.io.core.text_files import read_text
from napari_lpnt.io.metadata.acquisition import Acquisition, identify_isotope
from napari_lpnt.io.metadata.bids_sidecar import read_sidecars
from napari_lpnt.io.metadata.bids_sources import find_source_scans, find_source_sidecars
from napari_lpnt.io.metadata.events import (
    ONSET_TOLERANCE_MIN,
    Event,
    find_challenge_candidates,
    read_events,
)
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.metadata.timing_tables import read_timing_table, split_rows
from napari_lpnt.io.tables.number_parsing import is_number
from napari_lpnt.io.tables.sheet_reader import SheetRow
from napari_lpnt.io.tables.table import TABLE_SUFFIXES, Table
from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE, Note
from napari_lpnt.pet.tracers import TRACER_NAMES, identify_tracer, infer_isotope, is_tracer_named

SIDECAR_SUFFIXES = (".json", ".sif", ".acqtimes")
TIMING_SUFFIXES = (*SIDECAR_SUFFIXES, ".tac", ".dft", *TABLE_SUFFIXES)
_MAX_LISTED_CANDIDATES = 10


def open_timing(path: Path, time_unit: str | None = None) -> Acquisition:
    """Read a timing file that must define valid frames.

    Parameters
    ----------
    path : Path
        Sidecar, SIF, PMOD .acqtimes file or timing table.
    time_unit : {"s", "min"}, optional
        Unit of a table's times, if its header specifies none.

    Returns
    -------
    Acquisition
        `frames` is never None: missing or invalid times raise `TimingError`.
    """
    acquisition = read_timing(Path(path), time_unit)
    acquisition.require_frames(path)
    return acquisition


def read_timing(path: Path, time_unit: str | None = None) -> Acquisition:
    """Read a timing file as `open_timing` does, but allow `frames` to be None."""
    try:
        match path.suffix.lower():
            case ".json":
                paths = find_inherited_files(path, ".json") if path.is_file() else [path]
                return read_sidecars(paths, find_source_sidecars(path))
            case ".sif" | ".acqtimes":
                return _read_frame_list(path)
        return read_timing_table(path, time_unit).acquisition
    except TimingError:
        raise
    except InputError as error:
        raise TimingError(str(error)) from None


def _read_frame_list(path: Path) -> Acquisition:
    """Read SIF or .acqtimes: a header with the frame count, then start and end times in seconds."""
    rows = split_rows(read_text(path))
    rows = [SheetRow(row.number, tuple(" ".join(row.cells).split())) for row in rows]
    if len(rows) < 2:
        raise InputError(f"{path} lists no frames.")
    header = rows[0].cells
    # SIF header fields: date, time, frame count, column count, version, study, isotope.
    frame_count = next(
        filter(is_number, header[2:] if path.suffix.lower() == ".sif" else header), ""
    )
    if not frame_count.isdecimal() or frame_count.lstrip("0") != str(len(rows) - 1):
        raise InputError(
            f"{path} lists {len(rows) - 1} frames, which differs from the frame count in its "
            "header. It may be truncated: copy it again."
        )
    table = Table(path, ("start", "end"), rows[1:], delimiter=None)
    start_s, end_s = table.parse_floats("start"), table.parse_floats("end")
    acquisition = Acquisition(isotope=identify_isotope(header[-1]))
    return acquisition.replace_frames(path, start_s, end_s - start_s)


def find_sidecar_files(image_path: Path) -> list[Path]:
    """Return the inherited JSON sidecars of `image_path`, then any sibling .sif or .acqtimes."""
    siblings = [get_sibling_path(image_path, suffix) for suffix in (".sif", ".acqtimes")]
    return find_inherited_files(image_path, ".json") + list(filter(Path.is_file, siblings))[:1]


def read_image_sidecars(image_path: Path, sidecar_paths: list[Path]) -> Acquisition:
    """Read the metadata of an image from its sidecars and its BIDS events file.

    Parameters
    ----------
    image_path : Path
        Image file, or directory of frames.
    sidecar_paths : list of Path
        JSON, .sif and .acqtimes files. Frame times in JSON take precedence.

    Returns
    -------
    Acquisition
        Invalid frame times are recorded in `timing_error`, because not every use of an image
        needs timing. Invalid JSON raises `InputError`.
    """
    json_paths = [path for path in sidecar_paths if path.suffix.lower() == ".json"]
    acquisition = read_sidecars(json_paths, find_source_sidecars(image_path))
    for path in sidecar_paths:
        if path.suffix.lower() != ".json" and acquisition.frames is None:
            note = Note("timing_file_used", "info", f"The frame times are from {path.name}.")
            try:
                acquisition = _replace_timing(acquisition, read_timing(path)).append_notes(note)
            except InputError as error:
                acquisition = replace(acquisition, timing_error=str(error))
    return replace(acquisition, events_path=find_events_file(image_path))


def find_events_file(image_path: Path) -> Path | None:
    """Return the BIDS events file of `image_path` or, failing that, of its source scan."""
    scan_paths = (*find_source_scans(image_path), image_path)
    files = [file for path in scan_paths for file in find_inherited_files(path, ".tsv", "events")]
    return files[-1] if files else None


def _replace_timing(acquisition: Acquisition, timing: Acquisition) -> Acquisition:
    """Use the frames of `timing`. Other times keep their offsets from the first frame."""
    old, new = acquisition.frames, timing.frames
    offset_min = float(new.start[0] - old.start[0]) if old and new else 0
    challenge, decay_time_min = (
        None if time_min is None else time_min + offset_min
        for time_min in (acquisition.suggested_challenge, acquisition.decay_time_min)
    )
    return replace(
        acquisition,
        frames=new,
        timing_error=timing.timing_error,
        timing_notes=timing.timing_notes,
        time_origin=timing.time_origin,
        suggested_challenge=_coalesce(timing.suggested_challenge, challenge),
        start_clock_s=_coalesce(acquisition.start_clock_s, timing.start_clock_s),
        isotope=acquisition.isotope or timing.isotope,
        tracer=acquisition.tracer or timing.tracer,
        decay_corrected=_coalesce(acquisition.decay_corrected, timing.decay_corrected),
        decay_time_min=_coalesce(decay_time_min, timing.decay_time_min),
        decay_factors=acquisition.decay_factors or timing.decay_factors,
    )


def _coalesce[T](value: T | None, default: T | None) -> T | None:
    return default if value is None else value


def _resolve_challenge(acquisition: Acquisition) -> Acquisition:
    """Read the events, and suggest a challenge if they and the dose time give one candidate."""
    frames, dose_min = acquisition.frames, acquisition.suggested_challenge
    acquisition = replace(acquisition, suggested_challenge=None, dose_time_min=dose_min)
    if frames is None:
        return acquisition
    if acquisition.events_path:
        try:
            events = read_events(acquisition.events_path, float(frames.start[0]))
        except InputError as error:
            note = Note("events_unreadable", "warning", str(error))
            return replace(acquisition, challenge_error=str(error)).append_notes(note)
        acquisition = replace(acquisition, events=events)
    candidates = find_challenge_candidates(
        [event for event in acquisition.events if event.onset_min >= frames.start[0]]
    )
    if dose_min is not None and dose_min > 0:
        candidates = [c for c in candidates if abs(c.onset_min - dose_min) > ONSET_TOLERANCE_MIN]
        candidates.insert(0, Event(dose_min, None, "PharmaceuticalDoseTime"))
    candidates = [event for event in candidates if 0 < event.onset_min < frames.end[-1]]
    if len(candidates) <= 1:
        return replace(
            acquisition, suggested_challenge=next((c.onset_min for c in candidates), None)
        )
    listing = ", ".join(
        f"{event.onset_min:g} min ({event.trial_type[:40] or 'no trial_type'})"
        for event in candidates[:_MAX_LISTED_CANDIDATES]
    )
    message = (
        f"The scan's files give {len(candidates)} possible challenge times: {listing}. Specify the "
        "challenge (--challenge), or the events to fit (--trial-types, with their names or 'all')."
    )
    note = Note(MULTIPLE_CHALLENGES_CODE, "info", message)
    return replace(acquisition, challenge_error=message).append_notes(note)


def select_challenge(acquisition: Acquisition) -> float | None:
    """Return the challenge time that the files of a scan define.

    Parameters
    ----------
    acquisition : Acquisition
        Result of `apply_scan_options`.

    Returns
    -------
    float or None
        Minutes after injection, or None if there is no candidate.

    Raises
    ------
    InputError
        If there are several candidates, or the events file is invalid.
    """
    if acquisition.challenge_error:
        raise InputError(acquisition.challenge_error)
    return acquisition.suggested_challenge


def apply_scan_options(
    options: ScanOptions, acquisition: Acquisition, path: Path, frame_count: int | None
) -> Acquisition:
    """Override the metadata of a file with the user's options, and validate the timing.

    Parameters
    ----------
    options : ScanOptions
        Overrides.
    acquisition : Acquisition
        Metadata read from `path`.
    path : Path
        File to name in errors.
    frame_count : int or None
        Number of frames in the data, or None to skip that check.

    Returns
    -------
    Acquisition
        Has no `timing_error`: it is raised as `TimingError`, or is a note for a static image.
    """
    if isinstance(options.timing, Frames):
        acquisition = _replace_timing(acquisition, Acquisition(options.timing))
    elif options.timing is not None:
        acquisition = _replace_timing(acquisition, open_timing(options.timing, options.time_unit))
    elif options.ignore_timing:
        acquisition = _replace_timing(acquisition, Acquisition())
    timing_error, frames = acquisition.timing_error, acquisition.frames
    if frames is not None and frame_count not in (None, len(frames)):
        source = options.timing if isinstance(options.timing, Path) else "the timing"
        count_text = "one frame (a 3D image)" if frame_count == 1 else f"{frame_count} frames"
        timing_error = (
            f"{path} has {count_text} but {source} has {len(frames)}. "
            "Provide the timing of this scan (--timing)."
        )
    if timing_error and frame_count == 1 and options.timing is None:
        note = Note("timing_ignored", "warning", timing_error)
        acquisition = _replace_timing(acquisition, Acquisition()).append_notes(note)
    elif timing_error:
        raise TimingError(timing_error)
    elif frames is not None and options.injection_offset is not None:
        shifted_frames = frames.shift_times(-options.injection_offset - frames.start[0])
        timing = Acquisition(shifted_frames, time_origin="injection")
        acquisition = _replace_timing(acquisition, timing)
    acquisition = _resolve_challenge(acquisition)
    if options.decay_corrected is not None:
        acquisition = replace(acquisition, decay_corrected=options.decay_corrected)
    if options.tracer:
        acquisition = _replace_tracer(acquisition, options.tracer)
    isotope = options.isotope or acquisition.isotope
    if not isotope and not acquisition.radionuclide:
        isotope = infer_isotope(acquisition.tracer)
    return replace(acquisition, isotope=isotope)


def _replace_tracer(acquisition: Acquisition, name: str) -> Acquisition:
    """Set the tracer that the user named, and warn if it has no preset or the file differs."""
    tracer = identify_tracer(name)
    if tracer is None:
        message = (
            f"The tracer '{name}' has no preset, so it has no automatic regions or kinetics of its "
            f"own. The presets are {TRACER_NAMES}."
        )
        acquisition = acquisition.append_notes(Note("tracer_without_preset", "warning", message))
    elif is_tracer_named(acquisition.tracer) and identify_tracer(acquisition.tracer) != tracer:
        message = f"The file names the tracer '{acquisition.tracer}', but --tracer is {name}."
        acquisition = acquisition.append_notes(Note("tracer_overridden", "warning", message))
    return replace(acquisition, tracer=name)
