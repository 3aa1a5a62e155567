"""On-disk cache of measurements, so that each scan of a cohort is registered once."""

import hashlib
import json
import zipfile
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np

from napari_lpnt.io.core.atomic_write import write_file_atomically
from napari_lpnt.io.core.stored_schema import decode_attributes, encode_attributes
from napari_lpnt.io.core.versioned_json import compute_checksum
from napari_lpnt.io.spect.schemas import (
    ACQUISITION_SCHEMA,
    PROVENANCE_SCHEMA,
    QUALITY_CHECK_SCHEMA,
    RATIO_SCHEMA,
    SOUTHAMPTON_SCHEMA,
)
from napari_lpnt.notes import Note
from napari_lpnt.spect.measurement import (
    REGION_SET,
    Measurement,
    Provenance,
    Ratios,
    SouthamptonSbr,
)
from napari_lpnt.spect.quality_report import QualityCheck, QualityReport

CACHE_DIRECTORY_NAME = ".lpnt-cache"
# The versions are hashed into each file name, so an entry of another version is never opened.
_VERSIONS = (4, REGION_SET, version("napari-lpnt"))
_SCALAR_SCHEMA = {
    "fingerprint": "fingerprint",
    "age": "age",
    "sex": "sex",
    "reference_mean": "reference_mean",
    **ACQUISITION_SCHEMA,
}
_NOTE_SCHEMA = {"code": "code", "severity": "severity", "message": "message"}


def get_cache_path(cache_directory: Path, source_files: Iterable[Path], *options: object) -> Path:
    """Return the cache entry for the contents of `source_files` and JSON-serializable `options`."""
    key = json.dumps([_VERSIONS, compute_checksum(source_files), options])
    return cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"


def read_cached_measurement(path: Path) -> Measurement | None:
    """Return the measurement at `path`, or None if the file is missing or corrupt."""
    try:
        with path.open("rb") as stream, np.load(stream) as archive:
            record, image = json.loads(str(archive["fields"])), archive["image"]
        checks = (decode_attributes(check, QUALITY_CHECK_SCHEMA) for check in record["checks"])
        return Measurement(
            ratios=Ratios(**decode_attributes(record["ratios"], RATIO_SCHEMA)),
            image=image,
            provenance=Provenance(**decode_attributes(record["provenance"], PROVENANCE_SCHEMA)),
            notes=tuple(Note(**decode_attributes(note, _NOTE_SCHEMA)) for note in record["notes"]),
            quality=QualityReport(tuple(QualityCheck(**check) for check in checks)),
            southampton=SouthamptonSbr(**decode_attributes(record, SOUTHAMPTON_SCHEMA)),
            **decode_attributes(record, _SCALAR_SCHEMA),
        )
    except OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile:
        return None


def write_cached_measurement(path: Path, measurement: Measurement) -> None:
    """Write `measurement` to `path` atomically, replacing any existing entry."""
    record = encode_attributes(measurement, _SCALAR_SCHEMA) | {
        "ratios": encode_attributes(measurement.ratios, RATIO_SCHEMA),
        "provenance": encode_attributes(measurement.provenance, PROVENANCE_SCHEMA),
        "notes": [encode_attributes(note, _NOTE_SCHEMA) for note in measurement.notes],
        "checks": [encode_attributes(c, QUALITY_CHECK_SCHEMA) for c in measurement.quality.checks],
        **encode_attributes(measurement.southampton, SOUTHAMPTON_SCHEMA),
    }
    with write_file_atomically(path, overwrite=True) as staging_path:
        np.savez(staging_path, fields=json.dumps(record), image=measurement.image)
