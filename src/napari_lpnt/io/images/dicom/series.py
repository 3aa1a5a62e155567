"""Grouping of DICOM files into series."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.io.core.size_limits import (
    MAX_AXIS_LENGTH,
    check_image_size,
    translate_parse_errors,
)
from napari_lpnt.io.images.dicom.frame_timing import add_frame_timing
from napari_lpnt.io.images.dicom.headers import FORMAT_NAME, DicomHeader, read_header
from napari_lpnt.io.images.dicom.metadata import parse_metadata, remove_identifiers
from napari_lpnt.io.images.dicom.pixels import check_pixel_data
from napari_lpnt.io.images.dicom.slices import calibrate_counts, extract_slices, is_nm_volume
from napari_lpnt.io.images.dicom.stack import SliceStack, stack_slices
from napari_lpnt.io.images.series import Series, SeriesKind, StoredImage
from napari_lpnt.notes import Note
from napari_lpnt.work import Progress

_NM_KINDS: dict[str, SeriesKind] = {
    "RECON TOMO": "volume",
    "TOMO": "projections",
    "GATED TOMO": "projections",
    **dict.fromkeys(("STATIC", "DYNAMIC", "GATED", "WHOLE BODY", "RECON GATED TOMO"), "other"),
}
_KIND_ERRORS = {
    "projections": "contains raw projections, not a reconstructed volume. Provide the "
    "reconstruction.",
    "other": "is not a reconstructed volume: it is a single slice, or a planar, gated or colour "
    "image. Provide the complete reconstructed series.",
}
_TRANSMISSION_ERROR = "is a transmission scan or attenuation map. Provide the emission image."
_MIN_CACHED_FILE_COUNT = 200
_series_cache: dict[Any, list[Series]] = {}


def find_series(paths: list[Path], progress: Progress) -> list[Series]:
    """Group files into DICOM series.

    The last result for a long list is cached until a file changes, because one job repeats the
    call after prompting for an option and when it computes checksums.

    Parameters
    ----------
    paths : list of Path
        Candidate files. Those that are not DICOM images are skipped.
    progress : callable
        Progress callback.

    Returns
    -------
    list of Series
        `inspect` raises `InputError` for a series that a corrupt file may belong to.
    """
    if len(paths) < _MIN_CACHED_FILE_COUNT:
        return _group_files(paths, progress)
    stats = ((path, path.stat()) for path in paths if path.is_file())
    cache_key = tuple((path, stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats)
    if (all_series := _series_cache.get(cache_key)) is None:
        all_series = _group_files(paths, progress)
        _series_cache.clear()
        _series_cache[cache_key] = all_series
    return list(all_series)


def _group_files(paths: list[Path], progress: Progress) -> list[Series]:
    groups: dict[Any, dict[Any, DicomHeader]] = defaultdict(dict)
    errors: dict[Path, InputError] = {}
    value_cache: dict[Any, Any] = {}
    for index, path in enumerate(paths):
        if index % 16 == 0:
            progress(index / len(paths), "Reading DICOM headers")
        try:
            with translate_parse_errors(path, FORMAT_NAME):
                if path.is_file() and (header := read_header(path, value_cache)):
                    groups[_get_group_key(header)].setdefault(_get_instance_key(header), header)
        except InputError as error:
            errors[path] = error
    all_series = []
    for group in groups.values():
        headers = list(group.values())
        try:
            with translate_parse_errors(headers[0].path, FORMAT_NAME):
                all_series.append(_build_series(headers))
        except InputError as error:
            errors[headers[0].path] = error
    # A corrupt file could belong to any multi-file series in its directory: invalidate them all.
    for path, file_error in errors.items():
        raise_error = partial(_raise_error, file_error)
        affected = [s for s in all_series if len(s.files) > 1 and path.parent == s.files[0].parent]
        all_series = [replace(s, inspect=raise_error) if s in affected else s for s in all_series]
        if not affected:
            all_series.append(Series(path.name, path, (path,), "a damaged file", raise_error))
    return all_series


def find_containing_series(
    path: Path, list_candidates: Callable[[], list[Path]], progress: Progress
) -> Series | None:
    """Find the series that a file belongs to.

    Parameters
    ----------
    path : Path
        Any file.
    list_candidates : callable
        Returns the files near `path`. Not called for a self-contained NM volume.
    progress : callable
        Progress callback.

    Returns
    -------
    Series or None
        None if `path` is not a DICOM image.
    """
    with translate_parse_errors(path, FORMAT_NAME):
        header = read_header(path, {})
        if header is None:
            return None
        if is_nm_volume(header):
            return _build_series([header])
    siblings = [file for file in list_candidates() if file.parent == path.parent and file != path]
    all_series = find_series([path, *siblings], progress)
    return next((series for series in all_series if path in series.files), None)


def _raise_error(error: InputError) -> NoReturn:
    raise error


def _get_group_key(header: DicomHeader) -> tuple[Any, ...]:
    """Return a key common to the slices of one image. Stored series keys contain its digest."""
    fields = header.fields
    orientation = tuple(round(float(x), 1) + 0.0 for x in fields.get("ImageOrientationPatient", ()))
    volume_uid = fields.get("SOPInstanceUID", header.path.name) if is_nm_volume(header) else None
    series_uid = fields.get("SeriesInstanceUID", header.path.absolute().parent)
    return series_uid, fields["Rows"], fields["Columns"], orientation, volume_uid


def _get_instance_key(header: DicomHeader) -> tuple[Any, ...]:
    """Return a key that identifies duplicates. Some anonymizers give all files the same UID."""
    keywords = ("ImagePositionPatient", "InstanceNumber", "AcquisitionTime", "FrameReferenceTime")
    return header.fields.get("SOPInstanceUID", header.path), *map(header.fields.get, keywords)


def _compute_digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _classify_series(dataset: Any, image_count: int) -> SeriesKind:
    image_type = [str(value) for value in dataset.get("ImageType") or ()]
    if image_count == 1 or dataset.get("SamplesPerPixel", 1) != 1:
        return "other"
    if "PALETTE" in str(dataset.get("PhotometricInterpretation")) and dataset.Modality != "NM":
        return "other"
    if dataset.get("Modality") in ("NM", "ST"):
        # Workstations export SPECT slices with a nonstandard ImageType, but with positions.
        default: SeriesKind = "volume" if dataset.get("ImagePositionPatient") else "other"
        return next((_NM_KINDS[value] for value in image_type if value in _NM_KINDS), default)
    series_type = str(dataset.get("SeriesType"))
    return "other" if "GATED" in series_type or "REPROJECTION" in series_type else "volume"


def _is_transmission(dataset: Any) -> bool:
    is_attenuation_map = dataset.get("Units") == "1CM"
    sources = (*(dataset.get("ImageType") or ()), dataset.get("CountsSource"))
    return is_attenuation_map or "TRANSMISSION" in sources


def _build_series(headers: list[DicomHeader]) -> Series:
    dataset = headers[0].read_dataset()
    acquisition = parse_metadata(dataset)
    image_count = sum(header.frame_count for header in headers)
    kind = _classify_series(dataset, image_count)
    error_message = _KIND_ERRORS.get(kind)
    if _is_transmission(dataset):
        kind, error_message = "other", _TRANSMISSION_ERROR
    modality = str(dataset.get("Modality") or "")
    description = remove_identifiers(str(dataset.get("SeriesDescription") or ""), dataset)
    study_uid = str(dataset.get("StudyInstanceUID") or "")
    patient = [str(dataset.get(keyword) or "") for keyword in ("PatientID", "PatientBirthDate")]
    path = Path(os.path.commonpath([header.path for header in headers]))
    group_digest = _compute_digest(str(_get_group_key(headers[0])), 8)
    return Series(
        key=f"{dataset.get('SeriesNumber') or 0}:{group_digest}",
        path=path,
        files=tuple(header.path for header in headers),
        label=f"{modality} {description}".strip() + f", {image_count} images",
        inspect=partial(_inspect_series, path, headers, error_message),
        modality=modality,
        kind=kind,
        study_hash=_compute_digest(study_uid, 12) if study_uid else None,
        patient_hash=_compute_digest(repr(patient), 12) if patient[0] else None,
        age=acquisition.age,
        protocol=acquisition.protocol,
        sex=acquisition.sex,
        protocol_details=acquisition.protocol_details,
        tracer=acquisition.tracer,
        radionuclide=acquisition.radionuclide,
        acquired_at=acquisition.acquired_at,
    )


def _inspect_series(
    path: Path, headers: list[DicomHeader], error_message: str | None
) -> StoredImage:
    if error_message:
        raise InputError(f"{path} {error_message}")
    with translate_parse_errors(path, FORMAT_NAME):
        slice_shape = headers[0].fields["Columns"], headers[0].fields["Rows"]
        image_count = sum(header.frame_count for header in headers)
        # Only the product of the slice and frame counts is known before stacking.
        counts = min(image_count, MAX_AXIS_LENGTH), max(image_count // MAX_AXIS_LENGTH, 1)
        check_image_size(path, (*slice_shape, *counts))
        for header in headers:
            with translate_parse_errors(header.path, FORMAT_NAME):
                check_pixel_data(header)
        slices, calibrated_units = calibrate_counts(extract_slices(headers))
        stack = stack_slices(path, slices)
        check_image_size(path, (*stack.grid.shape, len(stack.frames)))
        dataset = headers[0].read_dataset()
        acquisition = parse_metadata(dataset).append_notes(*_collect_warnings(dataset, stack))
        if calibrated_units:
            message = f"The counts were converted to {calibrated_units} by Philips's scale factors."
            note = Note("counts_calibrated", "info", message)
            acquisition = replace(acquisition, units=calibrated_units).append_notes(note)
        if dataset.get("Modality") == "PT":
            acquisition = add_frame_timing(acquisition, path, stack.frames, dataset)
    slopes = _get_int16_slopes(stack)
    return StoredImage(stack.grid, len(stack.frames), acquisition, stack.read_voxels, slopes)


def _get_int16_slopes(stack: SliceStack) -> np.ndarray | None:
    """Return the slopes of a SPECT image stored as int16. PET is scaled to fit that type."""
    slices = stack.frames[0]
    fields = slices[0].header.fields
    is_int16 = fields.get("PixelRepresentation") == 1 and fields["BitsAllocated"] == 16
    if (
        not is_int16
        or fields.get("Modality") not in ("NM", "ST")
        or any(s.intercept for s in slices)
    ):
        return None
    return np.array([item.slope for item in slices], np.float32)


def _collect_warnings(dataset: Any, stack: SliceStack) -> list[Note]:
    notes = []
    counts = {"NumberOfSlices": stack.grid.shape[2], "NumberOfTimeSlices": len(stack.frames)}
    for keyword, count in counts.items():
        if (expected_count := dataset.get(keyword)) and expected_count > count:
            message = (
                f"The header's {keyword} is {expected_count}, but the series has {count}. Check "
                "that all of its files were copied."
            )
            notes.append(Note("image_count_mismatch", "warning", message))
    if dataset.get("LossyImageCompression") == "01":
        message = "The images have lossy compression, so their values are approximate."
        notes.append(Note("lossy_compression", "warning", message))
    return notes
