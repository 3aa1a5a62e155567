"""The follow-up of one subject, from scans to tables and a report."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_lpnt.errors import InputError
from napari_lpnt.io.images.identifiers import read_identifiers
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.output_guard import OutputGuard, ResultKind
from napari_lpnt.io.spect.follow_up_results import TABLE_NAMES, write_follow_up_tables
from napari_lpnt.spect.cohort import MAX_AGE_YEARS, normalize_subject_id
from napari_lpnt.spect.follow_up import FollowUp, Visit, compute_follow_up
from napari_lpnt.spect.measurement import Reference
from napari_lpnt.work import Progress, ignore_progress
from napari_lpnt.workflows.spect.measurement import measure_scans
from napari_lpnt.workflows.spect.scoring import Scorer

REPORT_NAME = "follow_up.html"
OUTPUT_NAMES = (*TABLE_NAMES, REPORT_NAME)


def follow_up_scans(
    paths: Sequence[Path],
    scorer: Scorer | None = None,
    ages: Sequence[float] = (),
    *,
    reference: Reference = "occipital",
    orientation: str | None = None,
    protocol: str | None = None,
    is_same_subject: bool = False,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> FollowUp:
    """Measure the scans of one subject, and fit the annual change of each SBR.

    Parameters
    ----------
    paths : sequence of Path
        In any order.
    scorer : Scorer, optional
        Adds z-scores, verdicts and the model's calibrations. Its reference replaces `reference`.
    ages : sequence of float
        In years, one per path. Unless all are whole numbers, they also replace the headers' dates.
    reference, orientation
        As in `measure_scan`.
    protocol : str, optional
        Asserts that all scans have this protocol.
    is_same_subject : bool
        Accept scans whose PatientIDs differ.
    threads : int, optional
    progress : Progress

    Returns
    -------
    FollowUp
    """
    if len(paths) < 2 or len(ages) not in (0, len(paths)):
        raise InputError(
            f"A follow-up needs two or more scans, and one age for each or none; there are "
            f"{len(paths)} scans and {len(ages)} ages."
        )
    if not all(0 < age <= MAX_AGE_YEARS for age in ages):
        raise InputError(f"The ages {list(ages)} must be in years, up to {MAX_AGE_YEARS}.")
    if not is_same_subject:
        _validate_one_person(paths)
    reference = scorer.reference if scorer else reference
    results = measure_scans(paths, reference, orientation, None, threads, progress)
    has_exact_ages, visits = any(age % 1 for age in ages), []
    for index, result in enumerate(results):
        try:
            if (measurement := result.measurement) is None:
                raise InputError(result.error_message)
            age = ages[index] if ages else measurement.age
            assessment = None
            if scorer:
                visit_scorer = replace(scorer, protocol=protocol or scorer.protocol)
                assessment = visit_scorer.assess_scan(measurement, age)
        except InputError as error:
            raise InputError(f"{result.path}: {error}") from error
        date = None if has_exact_ages else read_scan_date(result.path, orientation)
        visits.append(Visit(measurement, age, date, assessment, result.path, bool(ages)))
    return compute_follow_up(visits, is_same_protocol=protocol is not None)


def read_patient_id(path: Path, series: str | None = None) -> str | None:
    """Return the normalized PatientID of `series` in `path`, or None if the header has none."""
    patient_id = read_identifiers(path, series).patient_id
    return normalize_subject_id(patient_id) if patient_id else None


def _validate_one_person(paths: Sequence[Path]) -> None:
    if len(set(filter(None, map(read_patient_id, paths)))) > 1:
        raise InputError(
            "The scans have different PatientIDs. Check that they are of one person, and confirm "
            "it if they are (--same-subject)."
        )


def read_scan_date(path: Path, orientation: str | None = None) -> datetime.date | None:
    """Return the date on which the scan at `path` was acquired, if its header or sidecar has it."""
    acquired_at = inspect_scan(path, ScanOptions(orientation=orientation)).acquisition.acquired_at
    return acquired_at.date() if acquired_at else None


def save_follow_up(
    follow_up: FollowUp,
    output_directory: Path,
    overwrite: bool = False,
    scorer: Scorer | None = None,
) -> Path:
    """Write `OUTPUT_NAMES`, with the description of any `scorer`, and return the report's path."""
    from napari_lpnt.report.follow_up import write_follow_up_report

    inputs = [
        *(visit.source for visit in follow_up.visits),
        *(scorer.input_paths if scorer else ()),
    ]
    guard = OutputGuard(ResultKind.DAT_FOLLOW_UP, inputs, overwrite)
    with guard.write_directory(output_directory) as staging_directory:
        write_follow_up_tables(staging_directory, follow_up)
        description = scorer.model.description if scorer else ()
        write_follow_up_report(staging_directory / REPORT_NAME, follow_up, description)
    return output_directory / REPORT_NAME
