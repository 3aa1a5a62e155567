"""Loading a cohort from its table, and training a model on it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.io.spect.calibration_file import read_calibration
from napari_lpnt.io.spect.cohort_table import CohortEntry, CohortTable
from napari_lpnt.notes import Note
from napari_lpnt.spect.calibration import PhantomCalibration
from napari_lpnt.spect.cohort import (
    OUTLIER_REMEDY,
    Cohort,
    CohortSample,
    OutlierNote,
    build_ratio_row,
    get_scan_quality,
)
from napari_lpnt.spect.methods import get_method
from napari_lpnt.spect.model import DatModel
from napari_lpnt.work import Progress, ignore_progress, scale_progress
from napari_lpnt.workflows.spect.samples import CohortFiles, RowError, SampleOrError, load_samples

type ImageRequirement = Literal["required", "optional", "unused"]

_MAX_LISTED_NAMES = 8
# Allows for a table whose SBRs were rounded to two decimals.
_SBR_TOLERANCE = 0.006


def train_from_table(
    files: CohortFiles,
    method: str | None = None,
    *,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> tuple[DatModel, tuple[Note, ...]]:
    """Load a cohort and train a model on it.

    Parameters
    ----------
    files : CohortFiles
    method : str, optional
        A name such as "SQ1" or "ML12". Default: build a normal database.
    seed : int
        Seed of the cross-validation folds.
    threads : int, optional
    progress : Progress

    Returns
    -------
    model : DatModel
    notes : tuple of Note
        The cohort's notes, with an `OutlierNote` for each outlying control. They contain subject
        IDs, so they are not stored in the model.
    """
    from napari_lpnt.spect.training import train_model

    selected = get_method(method) if method else None
    images: ImageRequirement = "required" if selected and selected.needs_images else "optional"
    cohort = load_cohort(files, images, threads, scale_progress(progress, 0, 0.5))
    model = train_model(
        cohort, selected, seed, threads, scale_progress(progress, 0.5, 1), _read_calibrations(files)
    )
    return model, (*cohort.notes, *cohort.outlier_notes)


def load_cohort(
    files: CohortFiles,
    images: ImageRequirement,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> Cohort:
    """Load the rows that have a diagnosis, an age and a measurement that passes its quality check.

    Parameters
    ----------
    files : CohortFiles
    images : {"required", "optional", "unused"}
        Whether to measure the scans of a table that also has SBR columns. With "optional", the
        measurements are used only if they reproduce the table's SBRs.
    threads : int, optional
    progress : Progress

    Returns
    -------
    Cohort
        Its notes list the excluded rows.
    """
    table, calibrations = files.read_table(), _read_calibrations(files)
    if not any(entry.diagnosis for entry in table.entries):
        raise InputError(
            f"{table.path} gives no diagnoses. Fill in a 'diagnosis' column, label the scans in "
            "the DaT cohort dock, or join a table that has them (--join)."
        )
    entries, excluded_by_reason = [], defaultdict(list)
    for entry in table.entries:
        if entry.diagnosis == "excluded" or entry.is_accepted is False:
            excluded_by_reason["Marked as excluded."].append(entry.label)
        elif entry.diagnosis is None:
            excluded_by_reason["No diagnosis."].append(entry.label)
        else:
            entries.append(entry)
    results, notes = _select_samples(table, entries, files, images, threads, progress)
    samples, subjects_by_note = [], defaultdict(list)
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, RowError):
            excluded_by_reason[result.message].append(entry.label)
            continue
        quality = get_scan_quality(result)
        failed_codes = {check.code for check in quality.checks if check.status == "fail"}
        # Only the user can tell whether a control's implausible SBRs are a typing error.
        is_outlier = failed_codes == {"plausible_range"} and not result.is_abnormal
        if is_outlier and not result.is_outlier_accepted:
            text = f"The control {entry.label} is excluded. {quality.reasons} {OUTLIER_REMEDY}"
            finding = "implausible SBRs"
            notes.append(OutlierNote("control_outlier", "warning", text, result.subject, finding))
        elif failed_codes and not is_outlier:
            excluded_by_reason[f"Failed the quality check. {quality.reasons}"].append(entry.label)
        elif not np.isfinite(build_ratio_row(result.age, result.ratios)).all():
            excluded_by_reason["Not all four ratios are given."].append(entry.label)
        elif files.has_sex_term and not result.sex:
            excluded_by_reason["No sex."].append(entry.label)
        else:
            sample = replace(result, quality=quality)
            samples.append(_calibrate_sample(sample, calibrations) if calibrations else sample)
            warnings = [Note("quality_warning", "warning", quality.reasons)] * bool(
                quality.problems
            )
            for note in (*result.notes, *warnings):
                subjects_by_note[note].append(result.subject)
    for reason, labels in excluded_by_reason.items():
        message = f"Left out {_format_names(labels)} of {table.path.name}: {reason}"
        notes.append(Note("rows_excluded", "warning", message))
    for note, subjects in subjects_by_note.items():
        notes.append(replace(note, message=f"{_format_names(subjects)}: {note.message}"))
    return Cohort(tuple(samples), tuple(notes), files.has_sex_term)


def _calibrate_sample(
    sample: CohortSample, calibrations: Sequence[PhantomCalibration]
) -> CohortSample:
    """Apply the one calibration that matches the table's or else the header's protocol."""
    protocol = sample.provenance.protocol
    matches = [item for item in calibrations if item.is_applicable(protocol)]
    if not matches and sample.header_protocol:
        matches = [item for item in calibrations if item.is_applicable(sample.header_protocol)]
    if len(matches) != 1:
        raise InputError(
            f"The protocol '{protocol or 'unstated'}' has {len(matches)} phantom calibrations; "
            "expected 1. Give --calibration once for each protocol, or name the protocol alike in "
            "the tables of the cohort and of the phantoms."
        )
    return matches[0].transform_scan(sample)


def _read_calibrations(files: CohortFiles) -> tuple[PhantomCalibration, ...]:
    return tuple(map(read_calibration, files.calibration_paths))


def _select_samples(
    table: CohortTable,
    entries: Sequence[CohortEntry],
    files: CohortFiles,
    images: ImageRequirement,
    threads: int | None,
    progress: Progress,
) -> tuple[list[SampleOrError], list[Note]]:
    """Choose between the table's SBRs and measured ones, with a note if the two differ."""
    has_new_reference = files.reference not in (None, table.reference)
    if has_new_reference and not table.has_scans:
        raise InputError(
            f"{table.path} has no scans to measure with --reference {files.reference}."
        )
    must_measure = images == "required" or has_new_reference
    tabulated = load_samples(table, entries, files, False, threads, progress)
    if not table.has_ratios or not (must_measure or (images == "optional" and table.reference)):
        return tabulated, []
    measured = load_samples(table, entries, files, True, threads, progress)
    if has_new_reference or all(map(_is_reproduced, tabulated, measured, strict=True)):
        return measured, []
    if must_measure:
        message = "The scans were measured, and the table's SBR columns were not used."
        return measured, [Note("table_ratios_ignored", "warning", message)]
    message = "Only the table's ratios were used, because its scans are missing or give other SBRs."
    # A table from release 0.1.0 records no quality check, but the scans that reproduce it have one.
    checked = [
        replace(row, quality=scan.quality)
        if isinstance(row, CohortSample)
        and isinstance(scan, CohortSample)
        and _is_reproduced(row, scan)
        and not row.quality.checks
        else row
        for row, scan in zip(tabulated, measured, strict=True)
    ]
    return checked, [Note("scans_ignored", "warning", message)]


def _is_reproduced(tabulated: SampleOrError, measured: SampleOrError) -> bool:
    """Return whether `measured` can replace `tabulated` without changing or losing its SBRs."""
    if isinstance(tabulated, RowError) or isinstance(measured, RowError):
        return isinstance(tabulated, RowError)
    expected, actual = (build_ratio_row(0, sample.ratios) for sample in (tabulated, measured))
    return np.allclose(expected, actual, atol=_SBR_TOLERANCE)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix
