"""Fitting every scan of a study into a BIDS derivatives directory with one summary table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_lpnt.columns import rows_to_columns
from napari_lpnt.io.core.paths import get_output_stem
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.batch_manifest import (
    ManifestEntry,
    write_batch_manifest,
)
from napari_lpnt.io.pet.bids_derivatives import write_dataset_files
from napari_lpnt.io.pet.bids_layout import EntityFilters
from napari_lpnt.io.tables.table import write_table
from napari_lpnt.notes import Note
from napari_lpnt.pet.settings import Settings
from napari_lpnt.work import Progress, ignore_progress
from napari_lpnt.workflows.pet.batch_executors import run_locally, run_on_cluster
from napari_lpnt.workflows.pet.batch_job import BatchConfig, JobResult
from napari_lpnt.workflows.pet.batch_output import BatchOutput, encode_arguments
from napari_lpnt.workflows.pet.batch_plan import plan_batch
from napari_lpnt.workflows.pet.batch_sources import MASK_ROLES, MaskSpec
from napari_lpnt.workflows.pet.events import apply_response_file, parse_trial_types
from napari_lpnt.workflows.pet.masks import AUTO, MaskFile, parse_mask_source
from napari_lpnt.workflows.pet.scan import REPORT_SUFFIX


@dataclass(frozen=True)
class BatchResult:
    """The results of a batch.

    Attributes
    ----------
    job_results : tuple of JobResult
    summary : dict of list
        The columns of summary.tsv, by name.
    notes : tuple of Note
        About earlier results that are not part of this batch.
    """

    job_results: tuple[JobResult, ...]
    summary: dict[str, list]
    notes: tuple[Note, ...] = ()

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each failed scan, by scan name."""
        return {r.job.name: r.error_message for r in self.job_results if r.error_message}


def run_batch(
    source: Path | str,
    folder: Path | str,
    settings: Settings,
    *,
    target: MaskSpec | Path | None = None,
    reference: MaskSpec | Path | None = None,
    anatomical: Path | str | None = None,
    events: Path | str | None = None,
    trial_types: Sequence[str] | str = (),
    response_file: Path | str | None = None,
    options: ScanOptions | None = None,
    filters: EntityFilters | None = None,
    standard_space: bool = False,
    own_challenge: bool | None = None,
    use_rest: bool = True,
    report: bool = True,
    scheduler: str | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress = ignore_progress,
    on_job_done: Callable[[JobResult], None] = lambda result: None,
) -> BatchResult:
    """Fit the scans of a study, skipping those whose results are up to date.

    Parameters
    ----------
    source : path
        A PET-BIDS dataset, or a table of scans.
    folder : path
        The output directory.
    settings : Settings
    target, reference : path, MaskFile or "auto", optional
        The mask of every scan for which a table names none. Entities such as {sub} in the path
        are substituted. Default: the dataset's mask, or else "auto".
    anatomical : path, optional
        The MRI that is registered to each scan with the mask files. Entities are substituted.
    events : path, optional
        A BIDS events file for every scan, which replaces the challenge times of `settings`.
    trial_types : sequence of str, optional
        The trial types to fit, or "all". Without `events`, from each scan's own events file.
    response_file : path, optional
        A table of h(t), which replaces the library.
    options : ScanOptions, optional
    filters : mapping, optional
        Fit only the scans with these BIDS entities, such as {"space": "T1w", "sub": ["01", "02"]}.
    standard_space : bool
        Whether the scans are in MNI space, so that registration is skipped.
    own_challenge : bool, optional
        True takes each scan's challenge time from its sidecar or events, and False from
        `settings`. By default, a scan fails if the two differ by more than 2 minutes.
    use_rest : bool
        Test each task scan against its subject's rest scan, if the batch has one.
    report : bool
        Write an HTML report for each scan.
    scheduler : str, optional
        Address of a Dask scheduler whose workers share this file system.
    overwrite : bool
        Fit every scan again, even if `folder` has the results of other settings or another study.
    threads : int, optional
    progress : Progress
    on_job_done : callable
        Called with the result of each scan, in order of completion.

    Returns
    -------
    BatchResult
        A scan that fails is listed in `failures` and raises no exception.
    """
    source, output_directory = Path(source), Path(folder).absolute()
    options = options or ScanOptions()
    masks = {
        role: mask if isinstance(mask, MaskFile) or mask == AUTO else parse_mask_source(mask)
        for role, mask in zip(MASK_ROLES, (target, reference), strict=True)
        if mask is not None
    }
    events, trial_types = Path(events) if events else None, parse_trial_types(trial_types)
    if response_file:
        settings = apply_response_file(settings, Path(response_file))
    challenge = None if own_challenge else settings.challenge
    anatomical = Path(anatomical) if anatomical else None
    plan = plan_batch(
        source,
        output_directory,
        challenge,
        masks,
        options,
        standard_space,
        filters,
        anatomical,
        events,
        trial_types,
        use_rest,
        override_challenge=own_challenge is False,
    )
    arguments = encode_arguments(masks, options, standard_space, bool(own_challenge), anatomical)
    arguments |= {
        "events": events and events.name,
        "trial_types": trial_types,
        "use_rest": use_rest,
    }
    shared_paths = [Path(path) for path in (events, response_file) if path]
    output = BatchOutput(output_directory, source, plan, overwrite, shared_paths)
    output.check(settings, arguments)

    def prepare_output_directory() -> None:
        write_batch_manifest(output_directory, settings, None, arguments)
        output.prepare()

    config = BatchConfig(settings, output_directory, overwrite, report)
    if scheduler:
        completed = run_on_cluster(
            scheduler, plan.job_groups, config, prepare_output_directory, threads, progress
        )
    else:
        prepare_output_directory()
        completed = run_locally(plan.job_groups, config, threads, progress)
    results = []
    for result in completed:
        results.append(result)
        on_job_done(result)
    job_indices = {job.name: index for index, job in enumerate(plan.jobs)}
    results.sort(key=lambda result: job_indices[result.job.name])

    rows = [_build_summary_row(result, report) for result in results]
    # The longest row defines the column order, because failed scans have no metrics.
    column_names = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    failed_names = {result.job.name for result in results if result.error_message}
    notes = output.remove_stale_results(failed_names, keep_unselected=bool(filters))
    batch = BatchResult(tuple(results), rows_to_columns(rows, column_names), notes)
    _write_study_files(output, batch, settings)
    entries = [_build_manifest_entry(result) for result in results]
    write_batch_manifest(output_directory, settings, entries, arguments)
    return batch


def _get_public_name(path: Path) -> str:
    """Return the name under which an input appears in results: never a directory's."""
    return get_output_stem(path) if path.is_dir() else path.name


def _build_summary_row(result: JobResult, has_report: bool) -> dict[str, Any]:
    """Return the row of summary.tsv for `result`."""
    job, metrics = result.job, dict(result.metrics)
    status = "failed" if result.error_message else "ok" if metrics.pop("testable") else "untestable"
    report_path = (job.directory / job.name).as_posix() + REPORT_SUFFIX
    return {
        "scan": job.name,
        "subject": job.subject,
        "condition": job.condition,
        "group": job.group,
        "status": status,
        "message": result.error_message or " ".join(note.message for note in result.notes),
        "challenge": None,
        "challenge_from": result.task_scan_name or job.challenge_source,
        "rest_scan": job.rest_job.name
        if metrics.pop("rest_scan", False) and job.rest_job
        else None,
        **dict.fromkeys(job.masks, AUTO),
        **{role: _get_public_name(mask.path) for role, mask in job.mask_files.items()},
        "report": report_path if has_report and status != "failed" else None,
        **metrics,
    }


def _write_study_files(output: BatchOutput, batch: BatchResult, settings: Settings) -> None:
    """Write the summary, the files of a BIDS dataset, and the report."""
    from napari_lpnt.report.pet_batch import write_batch_report

    with output.guard.write_directory(output.directory) as staging_directory:
        write_table(staging_directory / "summary.tsv", batch.summary)
        write_dataset_files(staging_directory, "lp-ntPET results", output.list_ignored_patterns())
        write_batch_report(staging_directory / "report.html", batch.summary, settings)


def _build_manifest_entry(result: JobResult) -> ManifestEntry:
    job = result.job
    return ManifestEntry(
        name=job.name,
        directory=job.directory.as_posix(),
        subject=job.subject,
        condition=job.condition,
        group=job.group,
        file_name=_get_public_name(job.scan_path),
        is_mni=job.is_mni,
        is_fitted=not result.error_message,
    )
