"""Concatenation of the runs in which one injection was scanned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.harmonization import format_source, harmonize_activity
from napari_lpnt.imaging.resample import find_head_voxels, resample_frame
from napari_lpnt.imaging.runs import concatenate_frames, get_run_frames, order_runs
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.motion.downsampling import compute_block_sums
from napari_lpnt.pet.motion.rigid_search import MIN_MATCH_CORRELATION, register_rigidly
from napari_lpnt.pet.preprocessing.decay_state import compute_head_curve
from napari_lpnt.work import Progress, ignore_progress, map_threaded, scale_progress

_AVERAGED_FRAME_COUNT = 3
_MIN_REGISTRATION_VOLUME_ML = 1000
_MIN_CONTINUATION_FRACTION = 0.5
_MAX_FIRST_PASS_END_MIN = 5.0
# Notes that are true of one run, but not of the joined scan.
_RUN_NOTE_CODES = {"late_first_frame"}


def join_runs(
    runs: Sequence[Scan], threads: int | None = None, progress: Progress = ignore_progress
) -> Scan:
    """Join runs of one injection into one scan, with the gaps between them.

    A run on the grid of the earliest is not resampled here: `measure_motion` aligns it, so that it
    is interpolated once. A run on another grid is registered and resampled.

    Parameters
    ----------
    runs : sequence of Scan
        With frame timing, in any order.
    threads : int, optional
        Thread count; all available CPUs by default.
    progress : Progress

    Returns
    -------
    Scan
        With the grid, unit, decay state and time axis of the earliest run, and with `run_starts`.
        Voxels outside the field of view of a run are NaN in its frames.

    Raises
    ------
    InputError
        If the runs overlap in time, are of different injections or tracers, or cannot be aligned.
    """
    first, *later_runs = order_runs(runs)
    first = replace(first, isotope=next((run.isotope for run in runs if run.isotope), None))
    joined, notes = [first], list(first.notes)
    for index, run in enumerate(later_runs):
        _check_continuation(run)
        notes += [note for note in run.notes if note.code not in _RUN_NOTE_CODES]
        run = harmonize_activity(run, first)
        if not run.grid.is_equivalent(first.grid):
            fractions = index / len(later_runs), (index + 1) / len(later_runs)
            notes += _check_voxel_size(run, first.grid)
            run = _resample_run(run, joined[-1], threads, scale_progress(progress, *fractions))
        joined.append(run)

    offsets = np.cumsum([0, *(run.frame_count for run in joined)]).tolist()
    run_starts = [
        offset + start
        for offset, run in zip(offsets, joined, strict=False)
        for start in (0, *run.run_starts)
    ]
    intervals = ", ".join(
        f"{frames.start[0]:g}–{frames.end[-1]:g}" for frames in map(get_run_frames, joined)
    )
    notes.append(Note("runs_joined", "info", f"{len(joined)} runs were joined: {intervals} min."))
    challenges = {round(run.suggested_challenge, 2) for run in joined if run.suggested_challenge}
    return replace(
        first,
        data=np.concatenate([run.data for run in joined], axis=3),
        frames=concatenate_frames(joined),
        run_starts=tuple(run_starts[1:]),
        suggested_challenge=challenges.pop() if len(challenges) == 1 else None,
        notes=tuple(dict.fromkeys(notes)),
    )


def _check_continuation(run: Scan) -> None:
    """Raise InputError if a later run starts with the uptake of a new injection."""
    frames, head = get_run_frames(run), compute_head_curve(run)
    if frames.start[0] < _MAX_FIRST_PASS_END_MIN or len(frames) < 3:
        return
    # Counts per frame rise with the duration, but not per unit of time.
    rates = head / frames.duration
    is_rising = head[0] < _MIN_CONTINUATION_FRACTION * np.median(head[1:6]) and head[0] < head[1]
    if is_rising and rates[0] < rates[1:6].max() * 0.9 and head[1] < 0.9 * head[2:6].max():
        raise InputError(
            f"The activity in {format_source(run)} rises from "
            f"{max(head[0], 0) / head.max():.0%} of its peak, so that run starts with another "
            "injection. Fit separate injections separately."
        )


def _check_voxel_size(run: Scan, grid: Grid) -> list[Note]:
    if np.allclose(np.sort(run.grid.voxel_size), np.sort(grid.voxel_size), rtol=0.1):
        return []
    message = (
        "The runs have different voxel sizes. If their resolutions differ too, the curves of small "
        "regions step between the runs. The release test allows for that, but BP_ND may be biased."
    )
    return [Note("run_voxel_sizes_differ", "warning", message)]


def _resample_run(run: Scan, previous: Scan, threads: int | None, progress: Progress) -> Scan:
    """Return `run` on the grid of `previous`, in the position in which `previous` ends."""
    grid = previous.grid
    if not (grid.has_known_orientation and run.grid.has_known_orientation):
        raise InputError(
            "The runs have different grids, and their files do not define left and right. "
            "Specify the orientation (--orientation)."
        )
    progress(0, "Registering runs")
    transform = _register_run(run, previous)
    is_head = find_head_voxels(run.compute_mean_image().data)
    data = np.empty((*grid.shape, run.frame_count), np.float32, order="F")

    def store_frame(index: int) -> None:
        frame = Volume(run.data[..., index], run.grid)
        data[..., index] = resample_frame(frame, grid, is_head, transform)

    for count, _ in enumerate(map_threaded(store_frame, range(run.frame_count), threads), 1):
        progress(count / run.frame_count, "Resampling a run")
    return replace(run, data=data, grid=grid)


def _register_run(run: Scan, previous: Scan) -> np.ndarray:
    """Return the world transform from the end of `previous` to the start of `run`."""
    if min(np.prod(scan.grid.shape) * scan.grid.voxel_ml for scan in (run, previous)) < (
        _MIN_REGISTRATION_VOLUME_ML
    ):
        return np.eye(4)

    def compute_median(scan: Scan, frame_slice: slice) -> Volume:
        part = Scan(scan.data[..., frame_slice], scan.grid)
        images, grid = compute_block_sums(part, ignore_progress)
        return Volume(np.median(images, axis=0), grid)

    match = register_rigidly(
        compute_median(previous, slice(-_AVERAGED_FRAME_COUNT, None)),
        compute_median(run, slice(_AVERAGED_FRAME_COUNT)),
    )
    if match.correlation < MIN_MATCH_CORRELATION:
        raise InputError(
            f"The run that starts at {get_run_frames(run).start[0]:g} min does not match the "
            f"previous run in any position (correlation {match.correlation:.2f}, expected at least "
            f"{MIN_MATCH_CORRELATION}). Check that both show the same head."
        )
    return match.transform
