"""`lpnt batch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_lpnt.cli.console import (
    AsJson,
    OutputDirectory,
    StandardSpaceOption,
    Threads,
    print_json,
    print_stderr,
    show_progress,
)
from napari_lpnt.cli.pet_options import (
    IMAGE_OPTIONS,
    VOXELWISE_SETTINGS,
    AnatomicalOption,
    EventsOption,
    Labels,
    OptionValues,
    ResponseFileOption,
    Threshold,
    TrialTypesOption,
    build_settings,
    check_event_options,
    parse_mask_option,
    register_command,
)
from napari_lpnt.columns import columns_to_rows
from napari_lpnt.errors import InputError

if TYPE_CHECKING:
    from napari_lpnt.workflows.pet.batch_job import JobResult

app = typer.Typer()

_MASK_HELP = "auto, or a mask for every scan; {sub} and {ses} in its path are substituted."
MaskOption = Annotated[str | None, typer.Option(metavar="MASK", help=_MASK_HELP)]


@register_command(app, VOXELWISE_SETTINGS, IMAGE_OPTIONS)
def batch(
    settings_overrides: OptionValues,
    scan_options: OptionValues,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="BIDS_DIR_OR_TABLE", help="A PET-BIDS dataset, or a table of scans."
        ),
    ],
    output: OutputDirectory,
    target: MaskOption = None,
    reference: MaskOption = None,
    target_labels: Labels = "",
    reference_labels: Labels = "",
    target_threshold: Threshold = None,
    reference_threshold: Threshold = None,
    events: EventsOption = None,
    trial_types: TrialTypesOption = "",
    response_file: ResponseFileOption = None,
    anatomical: AnatomicalOption = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            metavar="KEY=LABEL",
            help="Only scans with this BIDS entity, as in space=T1w or sub=01,02. May be repeated.",
        ),
    ] = None,
    standard_space: StandardSpaceOption = False,
    own_challenge: Annotated[
        bool,
        typer.Option(
            "--own-challenge", help="Take each scan's challenge from its sidecar or events."
        ),
    ] = False,
    rest: Annotated[
        bool, typer.Option(help="Test each task scan against its subject's rest scan.")
    ] = True,
    report: Annotated[bool, typer.Option(help="Write a report for each scan.")] = True,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask cluster.")
    ] = None,
    threads: Threads = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Fit every scan again, replacing any earlier batch.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fit every scan of a study. Run it again to resume, or to add new scans."""
    from napari_lpnt.io.metadata.scan_options import ScanOptions
    from napari_lpnt.workflows.pet.batch import run_batch

    if (target_labels and not target) or (reference_labels and not reference):
        raise InputError(
            "--target-labels requires --target, and --reference-labels requires --reference."
        )
    check_event_options(settings_overrides, events, trial_types)
    settings = build_settings(settings_overrides)
    if settings.exclude_frames:
        frames = ", ".join(map(str, settings.exclude_frames))
        print_stderr(f"The settings exclude these frames from every scan: {frames}.")
    with show_progress() as progress:
        result = run_batch(
            source,
            output,
            settings,
            target=parse_mask_option(target, target_labels, target_threshold),
            reference=parse_mask_option(reference, reference_labels, reference_threshold),
            anatomical=anatomical,
            events=events,
            trial_types=trial_types,
            response_file=response_file,
            options=ScanOptions().replace_fields(**scan_options),
            filters=_parse_filters(filters or []),
            standard_space=standard_space,
            own_challenge=own_challenge or (False if "challenge" in settings_overrides else None),
            use_rest=rest,
            report=report,
            scheduler=scheduler,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
            on_job_done=lambda job_result: print_stderr(_format_job_result(job_result)),
        )
    for note in result.notes:
        print_stderr(note)
    scan_count, failure_count = len(result.job_results), len(result.failures)
    if as_json:
        print_json(columns_to_rows(result.summary))
    else:
        fitted_count = scan_count - failure_count
        print(f"{fitted_count} of {scan_count} scans are fitted. See {output / 'report.html'}")
    if failure_count:
        failed_names = ", ".join(result.failures)
        raise InputError(f"{failure_count} of {scan_count} scans failed: {failed_names}.")


def _parse_filters(values: list[str]) -> dict[str, list[str]]:
    """Return the labels by key, from values such as "sub=01,02" or "space=T1w,rec=acdyn"."""
    filters: dict[str, list[str]] = {}
    for value in values:
        key = ""
        for token in value.split(","):
            new_key, separator, label = token.rpartition("=")
            if not (key := new_key.strip() if separator else key):
                raise InputError(f"--filter {value} is not KEY=LABEL, as in space=T1w.")
            filters.setdefault(key, []).append(label)
    return filters


def _format_job_result(result: JobResult) -> str:
    """Return the status line of one scan."""
    if result.error_message:
        return f"{result.job.name}: FAILED. {result.error_message}"
    count = result.metrics["clusters"]
    status = f"{count} cluster{'s' * (count != 1)}" if result.metrics["testable"] else "untestable"
    suffix = " (up to date)" if result.is_cached else ""
    return " ".join([f"{result.job.name}: {status}{suffix}.", *map(str, result.notes)])
