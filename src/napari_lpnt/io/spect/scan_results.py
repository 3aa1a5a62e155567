"""The stored tables, images and record of measured DaT scans."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nibabel import aff2axcodes

from napari_lpnt.columns import rows_to_columns
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.io.core.paths import get_output_stem
from napari_lpnt.io.core.stored_schema import encode_attributes
from napari_lpnt.io.core.versioned_json import write_record
from napari_lpnt.io.images.labels import write_label_names
from napari_lpnt.io.images.nifti import write_nifti
from napari_lpnt.io.spect.scan_references import ScanReference
from napari_lpnt.io.spect.schemas import (
    ACQUISITION_SCHEMA,
    NORMATIVE_SCORE_SCHEMA,
    PROVENANCE_SCHEMA,
    QUALITY_CHECK_SCHEMA,
    SOUTHAMPTON_SCHEMA,
    encode_ratios,
    get_ratio_key,
)
from napari_lpnt.io.tables.table import write_table
from napari_lpnt.spect.exported_regions import build_export_volume
from napari_lpnt.spect.measured import MeasuredScan
from napari_lpnt.spect.measurement import Measurement, Ratios

SBR_TABLE_NAME = "sbr.tsv"
REPORT_SUFFIX = "_report.html"
_OPTIONAL_SUFFIXES = (
    f"_{SBR_TABLE_NAME}",
    "_deviations.tsv",
    "_verdicts.tsv",
    "_report.dcm",
    "_space-MNI_meas-z_mimap.nii.gz",
    "_space-MNI_meas-contribution_mimap.nii.gz",
)
RECORD_SUFFIX = "_sbr.json"
RECORD_FORMAT, RECORD_VERSION = "DaT measurement", 2


def get_export_stem(scan: Scan) -> str:
    """Return the prefix of the names of the result files of `scan`."""
    return get_output_stem(scan.source) if scan.source else "scan"


def list_optional_files(output_directory: Path, stem: str) -> list[Path]:
    """Return the result files of the scan `stem` that only some runs write. They may not exist."""
    return [output_directory / (stem + suffix) for suffix in _OPTIONAL_SUFFIXES]


def encode_quality_columns(measurement: Measurement | None) -> dict[str, object]:
    """Return the Southampton SBRs, quality check, placement and resolution by column name.

    Parameters
    ----------
    measurement : Measurement or None
        None if the measurement failed. "qc" is then "fail", and the other values are missing.
    """
    if measurement is None:
        missing = dict.fromkeys(("qc_reasons", *ACQUISITION_SCHEMA))
        return {**dict.fromkeys(SOUTHAMPTON_SCHEMA), "qc": "fail", **missing}
    return {
        **encode_attributes(measurement.southampton, SOUTHAMPTON_SCHEMA),
        **measurement.quality.to_columns(),
        **encode_attributes(measurement, ACQUISITION_SCHEMA),
    }


def build_sbr_row(
    scan_columns: Mapping[str, object],
    measurement: Measurement | None,
    error_message: str | None = None,
) -> dict[str, object]:
    """Build one row of sbr.tsv.

    Parameters
    ----------
    scan_columns : mapping
        The "scan" cell, which is the first, and any others that identify the scan.
    measurement : Measurement or None
        None if the measurement failed. The row then has missing values.
    error_message : str, optional
        The value of the "failure" column.

    Returns
    -------
    dict
    """
    provenance = dict.fromkeys(PROVENANCE_SCHEMA)
    if measurement:
        provenance = encode_attributes(measurement.provenance, PROVENANCE_SCHEMA)
    return {
        "scan": scan_columns["scan"],
        **encode_ratios(measurement.ratios if measurement else Ratios(*[np.nan] * 4)),
        "age": measurement and measurement.age,
        **provenance,
        "fingerprint": measurement and measurement.fingerprint,
        "failure": error_message,
        "notes": measurement and " ".join(note.message for note in measurement.notes),
        **encode_quality_columns(measurement),
        "sex": measurement and measurement.sex,
        **scan_columns,
    }


def write_label_image(path: Path, labels: Volume, is_simulated: bool) -> None:
    """Write `labels` to the NIfTI file `path`, and their names to a sibling TSV file."""
    write_nifti(path, labels.data, labels.grid, is_simulated)
    write_label_names(path, labels.label_names)


def write_measured_scan(output_directory: Path, stem: str, measured: MeasuredScan) -> None:
    """Write a scan's images and record and, if it was assessed, its deviations and verdicts.

    Parameters
    ----------
    output_directory : Path
    stem : str
        The prefix of every file name.
    measured : MeasuredScan
    """
    registered, regions, measurement = measured.registered, measured.regions, measured.measurement
    normalization, is_simulated = registered.normalization, registered.scan.simulated
    images = {f"meas-{name}_mimap": image for name, image in measured.compute_maps().items()}
    for name, image in (images | {"desc-registered_spect": registered.mni_image}).items():
        path = output_directory / f"{stem}_space-MNI_{name}.nii.gz"
        write_nifti(path, image.data, image.grid, is_simulated)
    standard_labels = build_export_volume(regions)
    native_labels = normalization.resample_to_scan(standard_labels, registered.scan.grid)
    for name, labels in {"space-MNI_dseg": standard_labels, "dseg": native_labels}.items():
        write_label_image(output_directory / f"{stem}_{name}.nii.gz", labels, is_simulated)

    assessment = measured.assessment
    quality = assessment.quality if assessment else measurement.quality
    grid = registered.scan.grid
    record = {
        **ScanReference(path=registered.scan.source).to_columns(),
        "orientation": "".join(aff2axcodes(grid.affine)) if grid.geometry == "stated" else None,
        **encode_attributes(measurement.provenance, PROVENANCE_SCHEMA),
        "age": measured.age,
        "sex": measurement.sex,
        "ratios": encode_ratios(measured.ratios),
        **encode_quality_columns(measurement),
        **quality.to_columns(),
        "qc_checks": [encode_attributes(check, QUALITY_CHECK_SCHEMA) for check in quality.checks],
        "reference_mean": measurement.reference_mean,
        "mni_to_scan": normalization.affine.tolist(),
        "striatal_shifts_mm": normalization.striatal_offsets_mm.tolist(),
        "nudges_mm": regions.manual_offsets_mm.tolist(),
        "manual_transforms": _encode_manual_transforms(measured),
        "repainted": regions.is_repainted,
        "labels_on_scan_grid": regions.is_from_scan_grid,
        "registration_error": registered.registration_error,
        "phantom": registered.is_phantom,
        "notes": [note.message for note in measurement.notes],
    }
    if assessment:
        record |= {
            "verdict": assessment.verdict,
            "headline": assessment.headline,
            "compared_with": measured.model_description,
            "score": assessment.score,
            "probability": assessment.probability,
            "flags": [note.message for note in assessment.notes],
        }
    if assessment and assessment.normative_scores:
        score_rows = [
            {"ratio": get_ratio_key(name), **encode_attributes(score, NORMATIVE_SCORE_SCHEMA)}
            for name, score in assessment.normative_scores.items()
        ]
        write_table(output_directory / f"{stem}_deviations.tsv", rows_to_columns(score_rows))
    if assessment and assessment.classifications:
        class_rows = [
            {
                "method": classification.method.name,
                "description": classification.method.description,
                "verdict": "abnormal" if classification.is_abnormal else "normal",
                "score": classification.score,
            }
            for classification in assessment.classifications
        ]
        write_table(output_directory / f"{stem}_verdicts.tsv", rows_to_columns(class_rows))
    write_record(output_directory / (stem + RECORD_SUFFIX), RECORD_FORMAT, RECORD_VERSION, record)


def _encode_manual_transforms(measured: MeasuredScan) -> dict[str, list]:
    """Return the MNI-space affine of each manually moved structure, such as "caudate_left"."""
    transforms = {
        "_".join(filter(None, structure)): transform
        for structure, transform in measured.regions.transforms.items()
    }
    if head_transform := measured.registered.manual_transform:
        transforms["head"] = head_transform
    return {name: transform.affine.tolist() for name, transform in transforms.items()}
