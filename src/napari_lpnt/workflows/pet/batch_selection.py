"""Reduction of the images of a BIDS dataset to one job for each injection."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_lpnt.errors import USER_ERRORS
from napari_lpnt.imaging.runs import has_same_injection
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet import bids_layout as bids
from napari_lpnt.io.pet.tacs import CURVE_SUFFIXES
from napari_lpnt.notes import Note
from napari_lpnt.workflows.pet.batch_sources import BatchJob

# Images that agree in these entities are reconstructions or resamplings of the same counts.
_SCAN_ENTITIES = ("sub", "ses", "task", "trc", "acq", "run")
# Each resampling blurs the image, so the scanner's space ("") comes first.
_SPACE_RANKS = {"": 0, "pet": 0, "petref": 0, "t1w": 1, "anat": 1}


def select_versions(jobs: list[BatchJob], has_rec_filter: bool = False) -> list[BatchJob]:
    """Keep one of the inspected `jobs` for each scan, because versions are not repeats.

    A scan without attenuation correction fails, unless a filter on `rec` has selected it.
    """
    versions_by_scan = defaultdict(list)
    for job in jobs:
        entities = bids.parse_entities(job.name)
        versions_by_scan[tuple(map(entities.get, _SCAN_ENTITIES))].append(job)
    selected_jobs = map(_select_version, versions_by_scan.values())
    return [_check_attenuation_correction(job, has_rec_filter) for job in selected_jobs]


def _select_version(versions: list[BatchJob]) -> BatchJob:
    if len(versions) == 1:
        return versions[0]
    job = min(versions, key=_rank_version)
    other_names = ", ".join(other.scan_path.name for other in versions if other is not job)
    # Masks are resampled by their affines, so one from another space would be misplaced.
    same_masks = [other for other in versions if _list_mask_images(other) == _list_mask_images(job)]
    has_several_spaces = len({_get_space(other.scan_path) for other in same_masks}) > 1
    if has_several_spaces and _list_mask_images(job) and not _count_matching_masks(job):
        message = (
            f"The masks could be in the space of {job.scan_path.name} or of {other_names}. "
            "Select one, as in --filter space=T1w."
        )
        return replace(job, error_message=job.error_message or message)
    message = f"Selected {job.scan_path.name}, not {other_names}. --filter selects another version."
    return replace(job, notes=(*job.notes, Note("version_selected", "info", message)))


def _rank_version(job: BatchJob) -> tuple[bool, bool, int, bool, int]:
    """Return a sort key that is lowest for the version that suits kinetic modelling best."""
    entities = bids.parse_file_entities(job.scan_path)
    is_static = "stat" in entities.get("rec", "").lower() or (
        job.grid is not None and job.image_bytes == 4 * np.prod(job.grid.shape)
    )
    return (
        bool(is_static),
        _lacks_attenuation_correction(job),
        -_count_matching_masks(job),
        "pvc" in entities,
        _SPACE_RANKS.get(_get_space(job.scan_path), 2),
    )


def _lacks_attenuation_correction(job: BatchJob) -> bool:
    return bids.parse_entities(job.name).get("rec", "").lower().startswith(("nac", "noac"))


def _check_attenuation_correction(job: BatchJob, is_requested: bool) -> BatchJob:
    if not _lacks_attenuation_correction(job):
        return job
    message = "The rec- entity states no attenuation correction, which biases R1 and binding."
    if not is_requested:
        label = bids.parse_entities(job.name)["rec"]
        message += f" Add the corrected image or, to fit this one, give --filter rec={label}."
        return replace(job, error_message=job.error_message or message)
    return replace(job, notes=(*job.notes, Note("attenuation_uncorrected", "warning", message)))


def _get_space(path: Path) -> str:
    """Return the lowercase space label. By BIDS, an unlabelled image in anat/ is in T1w space."""
    default = "T1w" if path.parent.name == "anat" else ""
    return bids.parse_file_entities(path).get("space", default).lower()


def _list_mask_images(job: BatchJob) -> list[Path]:
    paths = (mask.path for mask in job.mask_files.values())
    return [path for path in paths if path.suffix.lower() not in CURVE_SUFFIXES]


def _count_matching_masks(job: BatchJob) -> int:
    """Count the masks that name the space of the scan or, naming none, have its grid."""

    def is_match(mask_path: Path) -> bool:
        if space := _get_space(mask_path):
            return space == _get_space(job.scan_path)
        try:
            grid = inspect_scan(mask_path, ScanOptions(ignore_timing=True)).grid
        except USER_ERRORS:
            return False
        return job.grid is not None and job.grid.is_equivalent(grid)

    return sum(map(is_match, _list_mask_images(job)))


def join_runs(jobs: list[BatchJob]) -> list[BatchJob]:
    """Merge the inspected `jobs` that are run- files of one injection.

    Runs that each start at their own injection stay separate scans.
    """
    runs_by_name = defaultdict(list)
    for job in jobs:
        runs_by_name[bids.remove_entity(job.name, "run")].append(job)
    joined = []
    for name, runs in runs_by_name.items():
        injections: list[list[BatchJob]] = []
        for run in runs:
            if injections and all(_is_same_injection(run, other) for other in injections[-1]):
                injections[-1].append(run)
            else:
                injections.append([run])
        joined += [
            _merge_runs(parts, name if len(injections) == 1 else None) for parts in injections
        ]
    return joined


def _is_same_injection(first: BatchJob, second: BatchJob) -> bool:
    if first.frames is None or second.frames is None:
        return False
    return has_same_injection(first.frames, second.frames)


def _merge_runs(runs: list[BatchJob], name: str | None) -> BatchJob:
    """Return one job for the `runs` of an injection, named `name` or else after the first run."""
    if len(runs) == 1:
        return runs[0]
    first, *later_runs = sorted(runs, key=lambda run: run.frames.start[0] if run.frames else 0)
    challenges = sorted({round(r.recorded_challenge, 6) for r in runs if r.recorded_challenge})
    challenge_error = next(filter(None, (run.challenge_error for run in runs)), None)
    if len(challenges) > 1:
        times = ", ".join(f"{challenge:g}" for challenge in challenges)
        challenge_error = f"The runs give several challenge times: {times} min. Give --challenge."
    names = ", ".join(run.scan_path.name for run in (first, *later_runs))
    note = Note("runs_joined", "info", f"Joined the runs of one injection: {names}.")
    return replace(
        first,
        name=name or first.name,
        later_run_paths=tuple(run.scan_path for run in later_runs),
        # The runs and their joined copy are in memory together.
        image_bytes=2 * sum(run.image_bytes for run in runs),
        recorded_challenge=challenges[0] if challenges and not challenge_error else None,
        challenge_error=challenge_error,
        events=tuple(sorted({e for run in runs for e in run.events}, key=lambda e: e.onset_min)),
        trial_types=() if len(challenges) > 1 else max(run.trial_types for run in runs),
        notes=(*first.notes, note),
    )
