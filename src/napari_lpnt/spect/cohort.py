"""Labelled DaT measurements, and their conversion to input rows for rules and classifiers."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.notes import Note
from napari_lpnt.spect.folds import MIN_SUBJECT_COUNT
from napari_lpnt.spect.measurement import (
    Measurement,
    Provenance,
    Ratios,
    SouthamptonSbr,
    get_feature_mask,
)
from napari_lpnt.spect.methods import SBR_NAMES, Method, SvmMethod
from napari_lpnt.spect.outliers import ControlOutlier, find_control_outliers
from napari_lpnt.spect.protocol_names import normalize_protocol
from napari_lpnt.spect.protocols import split_protocols
from napari_lpnt.spect.quality_report import QualityCheck, QualityReport, check_ratio_range

type Sex = Literal["F", "M"]

MAX_AGE_YEARS = 120
# A grid search stores twenty square matrices of this order, which is 3 GB at the limit.
MAX_CLASSIFIER_SCAN_COUNT = 5000
MIN_CONTROLS_PER_SEX = 5
OUTLIER_REMEDY = (
    "Correct the row or, if it is right, accept it (--accept SUBJECT, or yes in a column "
    "'outlier_accepted')."
)


@dataclass(frozen=True)
class OutlierNote(Note):
    """A note on a control that is excluded from the limits until the user accepts `subject`.

    `finding` is a short form of the reason, such as "left putamen SBR: z -5.1".
    """

    subject: str
    finding: str


@dataclass(frozen=True, eq=False)
class CohortSample:
    """One row of a cohort table.

    Attributes
    ----------
    subject, visit : str
    age : float
        In years.
    is_abnormal : bool
    ratios, provenance, fingerprint, image, notes
        As in `Measurement`. `fingerprint` is "" and `image` is None if only ratios are available.
    is_reported_normal : bool
        Whether this control is a scan reported as normal rather than a known healthy volunteer.
    header_protocol : str or None
        Protocol name in the scan's metadata, which the table may override in `provenance`.
    quality, southampton, resolution_mm, voxel_mm, sex
        As in `Measurement`.
    is_outlier_accepted : bool
        Whether the user confirmed that this control is valid, however far it is from the others.
    scan_name : str
        The file name of the scan, for messages; "" if the table has none.
    """

    subject: str
    age: float
    is_abnormal: bool
    ratios: Ratios
    provenance: Provenance
    fingerprint: str = ""
    image: np.ndarray | None = None
    is_reported_normal: bool = False
    header_protocol: str | None = None
    visit: str = ""
    notes: tuple[Note, ...] = ()
    quality: QualityReport = field(default_factory=QualityReport)
    southampton: SouthamptonSbr = field(default_factory=SouthamptonSbr)
    resolution_mm: float = np.nan
    voxel_mm: float = np.nan
    sex: Sex | None = None
    is_outlier_accepted: bool = False
    scan_name: str = ""


def get_scan_values(scan: CohortSample | Measurement) -> dict[str, float]:
    """Return every value of `scan` that can have normal limits, by table column name."""
    return scan.ratios.to_columns() | scan.southampton.to_columns()


def get_scan_quality(scan: CohortSample | Measurement) -> QualityReport:
    """Return `scan.quality` with a check of the SBRs, which a row of a table may not have had."""
    sbrs = build_ratio_row(0, scan.ratios)[1:]
    if np.isnan(sbrs).any() or any(c.code == "plausible_range" for c in scan.quality.checks):
        return scan.quality
    if not sbrs.any():
        message = "All four SBRs are exactly 0. Leave the cells of a missing measurement empty."
        check = QualityCheck("plausible_range", "Plausible range", "fail", message, 0)
        return scan.quality.replace_check(check)
    return scan.quality.replace_check(check_ratio_range(scan.ratios))


def build_ratio_row(age: float, ratios: Ratios) -> np.ndarray:
    """Return `age` in years followed by the `SBR_NAMES` values of `ratios`, of shape (5,)."""
    return np.array([age, *(getattr(ratios, name) for name in SBR_NAMES)])


def flip_lower_side_left(image: np.ndarray, ratios: Ratios) -> np.ndarray:
    """Return a view of a striatal `image`, mirrored if the right SBR is lower. Self-inverse."""
    return image[::-1] if ratios.lower_side == "right" else image


def extract_voxel_features(image: np.ndarray, ratios: Ratios) -> np.ndarray:
    """Return the voxels of `image` in the feature mask, with the lower side on the left."""
    return flip_lower_side_left(image, ratios)[get_feature_mask()]


def get_scan_signatures(scan: CohortSample | Measurement) -> list[str]:
    """Return the keys that identify a duplicate of `scan`: its fingerprint and its four SBRs.

    Model files store hashes of these strings, so their format must not change.
    """
    sbrs = " ".join(f"{getattr(scan.ratios, name):.4f}" for name in SBR_NAMES)
    return [scan.fingerprint, sbrs] if scan.fingerprint else [sbrs]


def normalize_subject_id(subject: str) -> str:
    """Return a comparison key that ignores case, and how spreadsheets format integers."""
    integer = re.fullmatch(r"(\d+)[.,]0", subject)
    return (integer[1] if integer else subject).casefold().lstrip("0")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Samples that were all measured with the same region set and reference.

    Attributes
    ----------
    samples : tuple of CohortSample
    notes : tuple of Note
        Excluded rows and assumptions. Messages may contain subject IDs.
    has_sex_term : bool
        Whether limits depend on sex, which every sample must then have.
    """

    samples: tuple[CohortSample, ...]
    notes: tuple[Note, ...] = ()
    has_sex_term: bool = False

    def __post_init__(self) -> None:
        provenances = {sample.provenance for sample in self.samples}
        region_sets = sorted({f"{item.regions}, {item.reference}" for item in provenances})
        if len(region_sets) > 1:
            raise InputError(
                f"The ratios were measured in different ways ({'; '.join(region_sets)}) and cannot "
                "be pooled. Measure all scans with the same regions and reference."
            )
        if len({item.simulated for item in provenances}) > 1:
            raise InputError("The cohort mixes simulated and real scans. Keep only one kind.")

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def is_abnormal(self) -> np.ndarray:
        return np.array([sample.is_abnormal for sample in self.samples], dtype=bool)

    @cached_property
    def ratio_rows(self) -> np.ndarray:
        """Age and `SBR_NAMES`, of shape (scan_count, 5)."""
        return np.array([build_ratio_row(sample.age, sample.ratios) for sample in self.samples])

    @property
    def ages(self) -> np.ndarray:
        return self.ratio_rows[:, 0]

    @property
    def has_images(self) -> bool:
        return all(sample.image is not None for sample in self.samples)

    def get_features(self, svm: SvmMethod) -> np.ndarray:
        """Return the features of `svm`, without age, of shape (scan_count, feature_count)."""
        return self._voxel_features if svm.needs_images else self.ratio_rows[:, 1:]

    @cached_property
    def _voxel_features(self) -> np.ndarray:
        return np.array(
            [extract_voxel_features(s.image, s.ratios) for s in self.samples if s.image is not None]
        )

    @cached_property
    def protocol_names(self) -> np.ndarray:
        """Protocol of each sample, spelled as at its first occurrence; "" if unspecified."""
        names = [sample.provenance.protocol or "" for sample in self.samples]
        spellings = {normalize_protocol(name): name for name in reversed(names)}
        return np.array([spellings[normalize_protocol(name)] for name in names])

    @cached_property
    def sampling_mm(self) -> np.ndarray:
        """Voxel size and measured resolution, of shape (scan_count, 2); NaN if unknown."""
        return np.array([(sample.voxel_mm, sample.resolution_mm) for sample in self.samples])

    @cached_property
    def protocols(self) -> np.ndarray:
        """`protocol_names`, divided where the voxel size or the resolution differs."""
        return split_protocols(self.protocol_names, self.sampling_mm, self.is_abnormal)

    @cached_property
    def is_male(self) -> np.ndarray:
        return np.array([sample.sex == "M" for sample in self.samples], dtype=bool)

    def find_outliers(self, train_mask: np.ndarray | None = None) -> list[ControlOutlier]:
        """Return the unaccepted outliers among the controls in `train_mask` (default: all)."""
        is_ignored = self.is_abnormal if train_mask is None else self.is_abnormal | ~train_mask
        outliers = find_control_outliers(self.ratio_rows, is_ignored, self.protocols)
        return [item for item in outliers if not self.samples[item.index].is_outlier_accepted]

    def select_limit_rows(self, train_mask: np.ndarray) -> np.ndarray:
        """Return a copy of `train_mask` without the outliers among its controls."""
        mask = train_mask.copy()
        mask[[outlier.index for outlier in self.find_outliers(train_mask)]] = False
        return mask

    @cached_property
    def outlier_notes(self) -> tuple[OutlierNote, ...]:
        """One note for each control that is excluded from the limits."""
        notes = []
        for outlier in self.find_outliers():
            sample = self.samples[outlier.index]
            detail = sample.scan_name or (sample.visit and f"visit {sample.visit}")
            finding = f"{outlier.feature}: z {outlier.z:+.1f}"
            text = (
                f"The control {sample.subject}{detail and f' ({detail})'} is an outlier "
                f"({finding} against the other controls), and is "
                f"excluded from the limits. {OUTLIER_REMEDY}"
            )
            notes.append(OutlierNote("control_outlier", "warning", text, sample.subject, finding))
        return tuple(notes)

    @cached_property
    def subject_groups(self) -> np.ndarray:
        """Group index of each sample. A common subject ID or scan signature merges two groups."""
        groups = np.arange(len(self))
        first_indices: dict[str, int] = {}
        for index, sample in enumerate(self.samples):
            subject_key = f"subject {normalize_subject_id(sample.subject)}"
            for key in (subject_key, *get_scan_signatures(sample)):
                if (first_index := first_indices.setdefault(key, index)) != index:
                    low, high = sorted(groups[[first_index, index]])
                    groups[groups == high] = low
        return groups

    def count_subjects(self, is_abnormal: bool) -> int:
        """Return the number of subjects whose visits all have the label `is_abnormal`."""
        mask = self.is_abnormal == is_abnormal
        return len(np.setdiff1d(self.subject_groups[mask], self.subject_groups[~mask]))

    def validate_for_method(self, method: Method | None, needs_patients: bool = False) -> None:
        """Raise `InputError` unless `method` can be cross-validated on this cohort.

        Parameters
        ----------
        method : SbrRule, SvmMethod or None
            None means a normal database.
        needs_patients : bool
            Require patients even if `method` is trained on controls only.
        """
        name = method.name if method else "A normal database"
        counts = {"controls": self.count_subjects(False), "patients": self.count_subjects(True)}
        needs_patients = needs_patients or bool(method and method.needs_patients)
        for class_name in ("controls", "patients") if needs_patients else ("controls",):
            if counts[class_name] < MIN_SUBJECT_COUNT:
                message = (
                    f"{name} needs at least {MIN_SUBJECT_COUNT} {class_name}, and the cohort has "
                    f"{counts[class_name]}. Add more, or fill in the diagnoses."
                )
                if mixed_count := len(np.unique(self.subject_groups)) - sum(counts.values()):
                    message += f" Subjects both normal and abnormal do not count: {mixed_count}."
                raise InputError(" ".join([message, *(note.message for note in self.notes[:5])]))
        for sex, mask in {"F": ~self.is_male, "M": self.is_male}.items():
            count = len(np.unique(self.subject_groups[mask & ~self.is_abnormal]))
            if self.has_sex_term and count < MIN_CONTROLS_PER_SEX:
                raise InputError(
                    f"A sex term needs at least {MIN_CONTROLS_PER_SEX} controls of each sex, and "
                    f"{count} have the sex {sex}. Fill in a 'sex' column, or omit --sex-term."
                )
        if method and method.needs_images and not self.has_images:
            raise InputError(
                f"{name} works on images, and the table has only ratios. Add a 'scan' column, or "
                "choose ML12, ML13 or a rule."
            )
        if isinstance(method, SvmMethod) and len(self) > MAX_CLASSIFIER_SCAN_COUNT:
            raise InputError(
                f"The cohort has {len(self)} scans, and classifiers accept at most "
                f"{MAX_CLASSIFIER_SCAN_COUNT}. Keep fewer visits per subject."
            )
