"""Creation of a session and its layers from a scan or a TAC table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.core.exceptions import AmbiguousTimeUnitError, TimingError
from napari_lpnt.io.core.paths import get_image_stem
from napari_lpnt.io.images.loader import inspect_scan, open_scan
from napari_lpnt.io.metadata.event_blocks import has_repeated_blocks
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.tacs import open_curves
from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE, Note
from napari_lpnt.plugin.layers.state import LayerData
from napari_lpnt.plugin.pet.display import build_scan_layers
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.work import Progress, ignore_progress
from napari_lpnt.workflows.pet.inputs import RestInput, infer_decay_correction
from napari_lpnt.workflows.pet.rest_input import open_rest
from napari_lpnt.workflows.pet.runs import open_runs


class MissingInputError(InputError):
    """An input of stored results was not found. A directory to search may resolve it."""


@dataclass(frozen=True, eq=False)
class LoadedData:
    """Output of a loader.

    Attributes
    ----------
    session : PetSession or None
        None if the layers cannot be fitted, as for group maps.
    layers : list of LayerData
        Bottom layer first. Empty for a TAC table.
    """

    session: PetSession | None
    layers: list[LayerData]


def read_scan_for_display(path: Path, options: ScanOptions, progress: Progress) -> Scan:
    """Read a scan, dropping invalid timing so that the user can enter it in the dock.

    Parameters
    ----------
    path : Path
        Image file or series directory.
    options : ScanOptions
    progress : Progress

    Returns
    -------
    Scan
        If the timing is invalid, `frames` is None and a "timing_unusable" note gives the cause.
    """
    try:
        return open_scan(path, options, progress=progress)
    except AmbiguousTimeUnitError:
        raise
    except TimingError as error:
        scan = open_scan(path, options, progress=progress, ignore_timing=True)
        return replace(scan, notes=(Note("timing_unusable", "warning", str(error)), *scan.notes))


def load_runs(paths: Sequence[Path], options: ScanOptions, progress: Progress) -> LoadedData:
    """Create a session from the runs of one injection, given in any order."""

    def get_start_times(path: Path) -> tuple[float, float]:
        acquisition = inspect_scan(path, options).acquisition
        return round(acquisition.require_frames(path).start[0]), acquisition.start_clock_s or 0

    # Edited frame times are stored in time order, and are reapplied in the order of the files.
    scan = open_runs(sorted(paths, key=get_start_times), options, progress=progress)
    return build_scan_session(scan, options)


def build_scan_session(
    scan: Scan, options: ScanOptions | None = None, name: str = ""
) -> LoadedData:
    """Create the session and the image layers of a dynamic scan.

    Parameters
    ----------
    scan : Scan
        Must have more than one frame.
    options : ScanOptions, optional
        The options with which `scan` was read.
    name : str, optional
        Display name. Defaults to the stem of `scan.source`.

    Returns
    -------
    LoadedData
    """
    name = name or (get_image_stem(scan.source) if scan.source else "Scan")
    if scan.frame_count == 1:
        raise InputError(f"{name} is a 3D image. lp-ntPET requires a dynamic (4D) scan.")
    session = PetSession(name, scan, options or ScanOptions())
    has_several_events = any(note.code == MULTIPLE_CHALLENGES_CODE for note in scan.notes)
    if has_several_events and scan.source and not scan.later_run_sources:
        acquisition = inspect_scan(scan.source, session.options).acquisition
        if has_repeated_blocks(acquisition):
            session.recorded_events = acquisition.events
    return LoadedData(session, build_scan_layers(session))


def load_tac_session(path: Path, options: ScanOptions) -> PetSession:
    """Create a session from the TAC table at `path`, read with `options`."""
    tacs = infer_decay_correction(open_curves(path, options), options)
    return PetSession(path.stem, _remove_decay_note(tacs), options)


def open_session_rest(
    paths: Sequence[Path],
    task: Scan | TacTable,
    task_options: ScanOptions,
    rest_options: ScanOptions,
    reference_path: Path | None,
    progress: Progress = ignore_progress,
) -> RestInput:
    """Call `open_rest`, and omit the note of a decay correction that the Timing panel sets."""
    rest = open_rest(paths, task, task_options, rest_options, reference_path, progress=progress)
    if rest.data.decay_corrected != task.decay_corrected:
        return rest
    return replace(rest, data=_remove_decay_note(rest.data))


def _remove_decay_note[T: Scan | TacTable](data: T) -> T:
    """Remove the note of an assumed decay correction, which the Timing panel displays."""
    notes = tuple(note for note in data.notes if note.code != "decay_correction_assumed")
    return replace(data, notes=notes)
