"""Restoring the registration and the regions of a DaT scan from its exported results."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.resample import resample_volume
from napari_lpnt.imaging.spaces import MNI_1MM, STRIATAL_CENTRES, SpatialNormalization
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.io.core.versioned_json import read_record
from napari_lpnt.io.images.loader import open_volume
from napari_lpnt.io.input_registry import InputRecord, find_inputs
from napari_lpnt.io.spect.scan_references import CHECKSUM_COLUMN
from napari_lpnt.io.spect.scan_results import RECORD_FORMAT, RECORD_SUFFIX, RECORD_VERSION
from napari_lpnt.io.spect.schemas import REQUIRED_RATIO_SCHEMA
from napari_lpnt.spect.exported_regions import RESTORED_NOTE
from napari_lpnt.spect.measurement import REGION_SET
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.spect.region_alignment import accept_alignment
from napari_lpnt.spect.region_transforms import RegionTransform
from napari_lpnt.spect.regions import SbrRegions, count_label_voxels, get_standard_regions
from napari_lpnt.spect.registered_scan import RegisteredScan, validate_scan

_SBR_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class StoredMeasurement:
    """The contents, `record`, of the `*_sbr.json` at `path`."""

    path: Path
    record: dict[str, Any]

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read the record at `path`, or raise `InputError` if it is not a DaT measurement."""
        return cls(path, read_record(path, RECORD_FORMAT, RECORD_VERSION))

    def find_scan(self) -> Path | None:
        """Return the path of the measured scan, or None if it has moved or is not recorded."""
        if not (sha256 := self.record.get(CHECKSUM_COLUMN)):
            return None
        scan_record = InputRecord(str(self.record.get("scan")), str(sha256))
        return find_inputs([scan_record], nearby_directories=[self.path.parent])[0]

    def restore_regions(self, scan: Scan) -> tuple[RegisteredScan, SbrRegions]:
        """Place the exported regions on `scan`, with their manual edits and their acceptance.

        Raises
        ------
        InputError
            If the record is damaged, or the result does not reproduce its SBRs.
        """
        validate_scan(scan)
        try:
            registered = self._restore_registration(scan)
            regions = self._restore_labels(registered)
            expected = np.array(
                [self.record["ratios"][key] for key in REQUIRED_RATIO_SCHEMA], float
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged ({error!r}).") from error
        if self.record.get("placement") == "accepted":
            regions = accept_alignment(registered, regions)
        ratios = measure_ratios(registered, regions).ratios
        actual = [getattr(ratios, name) for name in REQUIRED_RATIO_SCHEMA.values()]
        if not np.allclose(actual, expected, rtol=0, atol=_SBR_TOLERANCE):
            raise InputError(
                f"This scan does not give the SBRs in {self.path.name}. Open the scan that was "
                f"measured ({self.record.get('scan') or 'not recorded'}), and then the results."
            )
        return registered, regions

    def _restore_registration(self, scan: Scan) -> RegisteredScan:
        record = self.record
        normalization = SpatialNormalization(
            np.reshape(record["mni_to_scan"], (4, 4)).astype(float),
            np.reshape(record["striatal_shifts_mm"], (2, 3)).astype(float),
        )
        affine = record.get("manual_transforms", {}).get("head")
        return replace(
            RegisteredScan.from_normalization(scan, normalization),
            registration_error=record.get("registration_error"),
            manual_transform=affine and RegionTransform(STRIATAL_CENTRES.mean(0), np.array(affine)),
            is_phantom=bool(record.get("phantom")),
        )

    def _restore_labels(self, registered: RegisteredScan) -> SbrRegions:
        record, stem = self.record, self.path.name.removesuffix(RECORD_SUFFIX)
        label_image = open_volume(self.path.with_name(f"{stem}_space-MNI_dseg.nii.gz"))
        labels = resample_volume(label_image, MNI_1MM).astype(np.uint8)
        regions = standard = get_standard_regions(record["reference"])
        if record["regions"] != REGION_SET:
            voxel_counts = count_label_voxels(labels[labels > 0])
            regions = SbrRegions(labels, standard.reference, record["regions"], voxel_counts)
        transforms = {}
        for name, affine in record.get("manual_transforms", {}).items():
            if name != "head":
                part, _, side = name.partition("_")
                centroid = standard.get_points((part, side or None)).mean(axis=0)
                transforms[part, side or None] = RegionTransform(centroid, np.array(affine))
        regions = replace(
            regions,
            labels=labels,
            transforms=transforms,
            is_repainted=bool(record.get("repainted")),
            is_from_scan_grid=bool(record.get("labels_on_scan_grid")),
        )
        if record.get("placement") == "labels" and record["regions"] != REGION_SET:
            native = registered.normalization.resample_to_scan(regions.volume, registered.scan.grid)
            regions = replace(regions, native_labels=native)
        if not regions.is_edited and not np.array_equal(labels, standard.labels):
            regions = replace(regions, notes=(RESTORED_NOTE,))
        return regions
