"""Planning a batch: which scans are fitted, with which challenge times, and in which pairs."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from napari_lpnt.errors import USER_ERRORS, InputError
from napari_lpnt.io.core.redaction import format_stored_error
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.metadata.event_blocks import ALL_TRIAL_TYPES, has_repeated_blocks
from napari_lpnt.io.metadata.events import is_rest_condition, read_events
from napari_lpnt.io.metadata.frame_timing import select_challenge
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet import bids_layout as bids
from napari_lpnt.notes import Note
from napari_lpnt.workflows.pet.batch_selection import join_runs, select_versions
from napari_lpnt.workflows.pet.batch_sources import MASK_ROLES, BatchJob, MaskSpec, list_jobs
from napari_lpnt.workflows.pet.events import find_challenge_conflict

_CHALLENGE_TOLERANCE_MIN = 0.5
# In order of priority when a rest scan is paired with one of several task scans.
_PAIRING_ENTITIES = ("space", "ses", "rec", "acq", "run")

# A scan, followed by the rest scans that inherit its challenge time, library and t*.
type JobGroup = list[BatchJob]


@dataclass(frozen=True)
class BatchPlan:
    """The `job_groups` of a batch, and the `source_paths` of all images, selected or not."""

    job_groups: list[JobGroup]
    source_paths: list[Path]

    @property
    def jobs(self) -> list[BatchJob]:
        return [job for jobs in self.job_groups for job in jobs]


def plan_batch(
    source: Path,
    output_directory: Path,
    challenge: float | tuple[float, ...] | None,
    masks: dict[str, MaskSpec],
    options: ScanOptions,
    standard_space: bool,
    filters: bids.EntityFilters | None = None,
    anatomical: Path | None = None,
    events_path: Path | None = None,
    trial_types: tuple[str, ...] = (),
    use_rest: bool = True,
    override_challenge: bool = False,
) -> BatchPlan:
    """List the jobs of a batch, reading only headers and sidecars.

    Parameters
    ----------
    source : Path
        A PET-BIDS dataset, or a table of scans.
    output_directory : Path
        Excluded from the search for masks.
    challenge : float, tuple of float, or None
        Default challenge times in minutes. If None, each scan's sidecar or events are used.
    masks : dict of str to MaskSpec
        Default masks, by role.
    options : ScanOptions
    standard_space : bool
        Whether every scan is in MNI space.
    filters : mapping, optional
        As in `select_by_entities`.
    anatomical : Path, optional
        Default MRI, in whose space the mask files are.
    events_path : Path, optional
        The events file of every scan, in place of its own.
    trial_types : tuple of str
        The types of event to fit. With these or `events_path`, `challenge` is not used.
    use_rest : bool
        Whether to test each task scan against its subject's rest scan.
    override_challenge : bool
        Whether to use `challenge` for a scan whose files give another time. Otherwise it fails.

    Returns
    -------
    BatchPlan
    """
    jobs = list_jobs(source, output_directory, masks, options, anatomical)
    source_paths = [job.scan_path for job in jobs]
    if filters:
        entities = [_get_filter_entities(job) for job in jobs]
        jobs = [jobs[index] for index in bids.select_by_entities(entities, filters)]
    jobs = [_inspect_job(job) for job in jobs]
    if source.is_dir():
        jobs = join_runs(select_versions(jobs, "rec" in (filters or {})))
    targets = {job.masks.get("target") for job in jobs}
    has_common_target = len(targets) == 1 and len({job.subject for job in jobs}) > 1
    jobs = [_assign_space(job, has_common_target, standard_space) for job in jobs]
    if events_path or trial_types:
        jobs = [_assign_events(job, events_path, trial_types) for job in jobs]
    else:
        jobs = [_assign_challenge(job, challenge, override_challenge) for job in jobs]
    if use_rest:
        jobs = _assign_rest_scans(jobs)
    return BatchPlan(_pair_rest_scans(jobs), source_paths)


def _get_filter_entities(job: BatchJob) -> bids.Entities:
    """Return the entities of the image's file name, and those that a table's row gives it."""
    return bids.parse_file_entities(job.scan_path) | bids.parse_entities(job.name)


def _inspect_job(job: BatchJob) -> BatchJob:
    """Return `job` with the grid, frames, size and challenge time from its headers and events."""
    if job.error_message:
        return job
    try:
        image = inspect_scan(job.scan_path, job.options)
    except USER_ERRORS as error:
        return replace(job, error_message=format_stored_error(error, *job.input_paths))
    image_bytes = 4 * math.prod(image.grid.shape) * image.frame_count
    job = replace(job, grid=image.grid, frames=image.acquisition.frames, image_bytes=image_bytes)
    job = replace(job, events=image.acquisition.events)
    if has_repeated_blocks(image.acquisition):
        job = replace(job, trial_types=(ALL_TRIAL_TYPES,))
    try:
        recorded = select_challenge(image.acquisition)
    except InputError as error:
        return replace(job, challenge_error=format_stored_error(error, *job.input_paths))
    # A dose at or before the injection is a pretreatment, not a challenge.
    return replace(job, recorded_challenge=recorded) if recorded and recorded > 0 else job


def _assign_events(
    job: BatchJob, events_path: Path | None, trial_types: tuple[str, ...]
) -> BatchJob:
    """Return `job` with the events to fit, unless its row gives a challenge time."""
    if job.error_message or job.challenge is not None:
        return replace(job, trial_types=())
    if events_path and job.frames:
        job = replace(job, events=read_events(events_path, float(job.frames.start[0])))
    return replace(job, trial_types=trial_types or (ALL_TRIAL_TYPES,), challenge_source="files")


def _assign_space(job: BatchJob, has_common_target: bool, standard_space: bool) -> BatchJob:
    """Return `job` with `is_mni` and `is_aligned` set."""
    if job.grid is None:
        return job
    has_mask_files = len(job.mask_files) == len(MASK_ROLES) and not job.anatomical_path
    claims_mni = job.grid.has_mni_code or bids.is_mni_space(bids.parse_file_entities(job.scan_path))
    is_mni = standard_space or (claims_mni and has_mask_files)
    return replace(job, is_mni=is_mni, is_aligned=is_mni or (has_common_target and has_mask_files))


def _assign_challenge(
    job: BatchJob, challenge: float | tuple[float, ...] | None, override_challenge: bool
) -> BatchJob:
    """Return `job` with the challenge time of its row, or else `challenge`, or else its files."""
    if job.trial_types and job.challenge is None and challenge is None:
        return replace(job, challenge_source="files")
    job, recorded = replace(job, trial_types=()), job.recorded_challenge
    if job.error_message or job.challenge is not None:
        return job
    if challenge is None:
        return replace(job, challenge=recorded, challenge_source="files") if recorded else job
    if not override_challenge and (conflict := find_challenge_conflict(challenge, recorded)):
        message = (
            f"{conflict} Give --own-challenge (own_challenge=True) to use the scan's time, or "
            "--challenge (own_challenge=False) to override it."
        )
        # Not `error_message`: a rest scan still takes the time of its task scan.
        return replace(job, challenge_error=message)
    if conflict := find_challenge_conflict(challenge, recorded, _CHALLENGE_TOLERANCE_MIN):
        message = f"{conflict} The settings were used; --own-challenge uses the scan's time."
        job = replace(job, notes=(*job.notes, Note("challenge_mismatch", "warning", message)))
    return replace(job, challenge=challenge, challenge_source="settings")


def _assign_rest_scans(jobs: list[BatchJob]) -> list[BatchJob]:
    """Give each task scan the most similar readable rest scan, which several may share."""
    rest_jobs = [job for job in jobs if is_rest_condition(job.condition) and not job.error_message]

    def assign_rest_scan(job: BatchJob) -> BatchJob:
        if is_rest_condition(job.condition) or not (rest := _find_similar_job(job, rest_jobs)):
            return job
        return replace(job, rest_job=rest, image_bytes=job.image_bytes + rest.image_bytes)

    return list(map(assign_rest_scan, jobs))


def _pair_rest_scans(jobs: list[BatchJob]) -> list[JobGroup]:
    """Group each rest scan with the most similar task scan."""
    job_groups = {job.name: [job] for job in jobs}
    task_jobs = [job for job in jobs if not is_rest_condition(job.condition)]
    for job in jobs:
        if is_rest_condition(job.condition) and (task := _find_similar_job(job, task_jobs)):
            job_groups[task.name] += job_groups.pop(job.name)
    return list(job_groups.values())


def _find_similar_job(job: BatchJob, candidates: list[BatchJob]) -> BatchJob | None:
    """Return the candidate of the same subject and tracer that shares most entities with `job`."""
    entities = bids.parse_entities(job.name)

    def compare_entities(
        candidate: BatchJob, keys: tuple[str, ...] = _PAIRING_ENTITIES
    ) -> list[bool]:
        candidate_entities = bids.parse_entities(candidate.name)
        return [candidate_entities.get(key) == entities.get(key) for key in keys]

    matches = [
        candidate
        for candidate in candidates
        if candidate.subject == job.subject and all(compare_entities(candidate, ("trc",)))
    ]
    return max(matches, key=compare_entities, default=None)
