"""A trained DaT model: a normal database and, optionally, a rule or classifier."""

import hashlib
from dataclasses import dataclass, fields

import numpy as np

from napari_lpnt.notes import Note
from napari_lpnt.spect.calibration import PhantomCalibration
from napari_lpnt.spect.cohort import CohortSample, get_scan_signatures
from napari_lpnt.spect.decision import DecisionFunction
from napari_lpnt.spect.folds import MIN_SUBJECT_COUNT
from napari_lpnt.spect.measurement import Measurement, Ratios, SouthamptonSbr
from napari_lpnt.spect.methods import RULES, Method
from napari_lpnt.spect.normals import AgeRegression
from napari_lpnt.spect.performance import (
    Performance,
    ProtocolResult,
    RateEstimate,
    detect_protocol_confounding,
    estimate_rates,
)
from napari_lpnt.spect.protocols import has_protocol_effect
from napari_lpnt.spect.published import SOUTHAMPTON, PublishedNormals
from napari_lpnt.spect.scope import ApplicabilityDomain, describe_measurement_method

# The common clinical criterion: either putamen over two standard errors below the age regression.
DEFAULT_RULE = RULES["SQ9"]
RATIO_NAMES = tuple(Ratios(1, 1, 1, 1).to_columns())
# Every value that has normal limits, and those among them that are SBRs.
VALUE_NAMES = (*RATIO_NAMES, *SouthamptonSbr().to_columns())
SBR_VALUE_NAMES = (*(field.name for field in fields(Ratios)), *SouthamptonSbr().to_columns())
# Index in `DatModel.fold_models` of the fit to all folds.
ALL_FOLDS = -1
_RECOMMENDED_CONTROL_COUNT = 20


@dataclass(frozen=True, eq=False)
class FoldModel:
    """The parameters fitted to one training set.

    Attributes
    ----------
    decision : DecisionFunction or None
        None unless the method is an SVM.
    voxel_normals : AgeRegression or None
        Fit to the controls' voxels in the feature mask. None without images or if protocols differ.
    voxel_male_offsets : ndarray of shape (voxel_count,), or None
        With a sex term, `voxel_normals` is for women, and men's voxels differ by these values.
    """

    decision: DecisionFunction | None
    voxel_normals: AgeRegression | None
    voxel_male_offsets: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The training scans, without identifiers or outlying controls, and sorted by age.

    Attributes
    ----------
    rows : ndarray of shape (scan_count, 1 + len(VALUE_NAMES))
        Age in years, followed by `VALUE_NAMES`.
    is_abnormal : bool ndarray of shape (scan_count,)
    protocol_indices : int ndarray of shape (scan_count, 3)
        Indices into `ApplicabilityDomain.protocols` of the name in `Cohort.protocols`, the table's
        name and the header's name.
    folds : int ndarray of shape (scan_count,)
    scan_hashes, scan_hash_folds : int ndarray of shape (hash_count,)
        Sorted results of `compute_scan_hashes`, and the fold of each. They are not aligned with
        `rows`, so the holder of a training scan learns only its fold.
    sampling_mm : ndarray of shape (scan_count, 2)
        Voxel size and measured resolution; NaN if unknown.
    is_male : bool ndarray of shape (scan_count,)
        All False unless the model has a sex term.
    """

    rows: np.ndarray
    is_abnormal: np.ndarray
    protocol_indices: np.ndarray
    folds: np.ndarray
    scan_hashes: np.ndarray
    scan_hash_folds: np.ndarray
    sampling_mm: np.ndarray
    is_male: np.ndarray


def compute_scan_hashes(scan: CohortSample | Measurement, salt: str) -> list[int]:
    """Return a signed 64-bit hash of each signature of `scan`.

    The per-model `salt` prevents linking two models by their common scans.
    """
    digests = (
        hashlib.sha256(f"{salt} {key}".encode()).digest() for key in get_scan_signatures(scan)
    )
    return [int.from_bytes(digest[:8], signed=True) for digest in digests]


@dataclass(frozen=True, eq=False)
class DatModel:
    """A trained model with its cross-validation results.

    Attributes
    ----------
    method : SbrRule, SvmMethod or None
        None for a normal database, which is validated with `DEFAULT_RULE`.
    domain : ApplicabilityDomain
    control_subject_count : int
        Number of distinct subjects among the control scans.
    reported_control_count : int
        Number of control scans with `CohortSample.is_reported_normal`.
    performance : Performance
    protocol_results : tuple of ProtocolResult
    salt : str
        Salt of `training_set.scan_hashes`.
    training_set : TrainingSet
    fold_models : tuple of FoldModel
        Item `k` is fitted without fold `k`, and item `ALL_FOLDS` is fitted to all scans.
    patient_subject_count : int
        Number of distinct patients in the cross-validation.
    outlier_count : int
        Number of control scans that are excluded from the limits.
    has_sex_term : bool
    calibrations : tuple of PhantomCalibration
        Those that were applied to the training scans; either all scans had one, or none.
    published : PublishedNormals or None
        If given, it defines the limits, and there are no training scans or folds.
    """

    method: Method | None
    domain: ApplicabilityDomain
    control_subject_count: int
    reported_control_count: int
    performance: Performance
    protocol_results: tuple[ProtocolResult, ...]
    salt: str
    training_set: TrainingSet
    fold_models: tuple[FoldModel, ...]
    patient_subject_count: int = 0
    outlier_count: int = 0
    has_sex_term: bool = False
    calibrations: tuple[PhantomCalibration, ...] = ()
    published: PublishedNormals | None = None

    @classmethod
    def from_published(cls, published: PublishedNormals, reference: str = "occipital") -> DatModel:
        """Return the normal database that `published` defines, for SBRs relative to `reference`."""
        indices, mask = np.empty(0, int), np.empty(0, bool)
        rows, protocols = np.empty((0, 1 + len(VALUE_NAMES))), np.empty((0, 3), int)
        return cls(
            method=None,
            domain=ApplicabilityDomain(published.method, reference, (), False),
            control_subject_count=0,
            reported_control_count=0,
            performance=Performance(*[np.nan] * 6),
            protocol_results=(),
            salt="",
            training_set=TrainingSet(
                rows, mask, protocols, indices, indices, indices, rows[:, :2], mask
            ),
            fold_models=(FoldModel(None, None),),
            has_sex_term=published.has_sex_term,
            published=published,
        )

    @property
    def is_calibrated(self) -> bool:
        """Whether the limits are for true SBRs, so that a scan needs a phantom calibration."""
        return self.published.is_calibrated if self.published else bool(self.calibrations)

    @property
    def rate_estimates(self) -> dict[str, RateEstimate]:
        """The cross-validated rates with their intervals, as `estimate_rates` returns them."""
        return estimate_rates(
            self.protocol_results, self.control_subject_count, self.patient_subject_count
        )

    @property
    def rule_names(self) -> tuple[str, ...]:
        """Names of the rules that the training set supports."""
        if self.published:
            return ()
        has_patients = self.training_set.is_abnormal.sum() >= MIN_SUBJECT_COUNT
        return tuple(name for name in RULES if has_patients or not RULES[name].needs_patients)

    @property
    def control_scan_count(self) -> int:
        return int((~self.training_set.is_abnormal).sum())

    @property
    def fold_count(self) -> int:
        return len(self.fold_models) - 1

    def find_fold(self, scan: CohortSample | Measurement) -> int:
        """Return the fold of `scan` if it is a training scan, and otherwise `ALL_FOLDS`."""
        for scan_hash in compute_scan_hashes(scan, self.salt):
            if len(indices := np.flatnonzero(self.training_set.scan_hashes == scan_hash)):
                return int(self.training_set.scan_hash_folds[indices[0]])
        return ALL_FOLDS

    @property
    def description(self) -> tuple[str, ...]:
        """Display lines on the method, training set, cross-validation and limitations."""
        if self.published:
            return self._describe_publication(self.published)
        method, training = self.method, self.training_set
        ages, patient_count = training.rows[:, 0], training.is_abnormal.sum()
        patients = f" and patients ({patient_count})" if patient_count else ""
        lines = [
            f"{method.name}: {method.description}." if method else "Normal database.",
            f"Built from {'simulated ' if self.domain.simulated else ''}scans of controls "
            f"({self.control_scan_count}){patients}, aged {ages.min():.0f} to {ages.max():.0f}, "
            f"with ratios from {describe_measurement_method(self.domain)}.",
            self.validation_summary,
        ]
        if self.outlier_count:
            controls = "control is" if self.outlier_count == 1 else "controls are"
            lines.append(f"{self.outlier_count} outlying {controls} excluded from the limits.")
        if self.has_sex_term:
            lines.append("The limits depend on age and sex.")
        lines += [f"Calibrated by {calibration.description}." for calibration in self.calibrations]
        if self.reported_control_count:
            lines.append(
                f"{self.reported_control_count} of the controls are scans reported as normal, not "
                "known to be of healthy volunteers."
            )
        if any(self.domain.protocols):
            names = "; ".join(name or "unstated" for name in self.domain.protocols)
            lines.append(f"Protocols: {names}.")
        if has_protocol_effect(
            training.rows, training.is_abnormal, training.protocol_indices[:, 0]
        ):
            lines.append(
                "The protocols' controls differ, so each has its own limits, and there is no z map."
            )
        return (*lines, *(note.message for note in self.notes))

    def _describe_publication(self, published: PublishedNormals) -> tuple[str, ...]:
        is_southampton = published.method == SOUTHAMPTON
        method = (
            "the Southampton method" if is_southampton else describe_measurement_method(self.domain)
        )
        scale = "with" if published.is_calibrated else "without"
        formulas = "; ".join(
            f"{'' if line.region == SOUTHAMPTON else line.region.replace('_', ' ') + ' '}SBR"
            f"{f' ({line.sex})' if line.sex else ''} = {line.intercept:g} "
            f"{'−' if line.slope < 0 else '+'} {abs(line.slope):g} × age, SD {line.sd:g}"
            for line in published.lines
        )
        return (
            f"Published normal database: {published.citation}",
            f"For SBRs from {method}, {scale} phantom calibration: {formulas}.",
            self.validation_summary,
            *(note.message for note in self.notes),
        )

    @property
    def validation_summary(self) -> str:
        if self.published:
            return "Its accuracy has not been measured on scans."
        estimates = self.rate_estimates
        rates = ", ".join(f"{name} {estimate}" for name, estimate in estimates.items())
        suffix = "" if "sensitivity" in estimates else "; there were no patients"
        name = (self.method or DEFAULT_RULE).name
        return f"{name} in {self.fold_count}-fold cross-validation: {rates}{suffix}."

    @property
    def protocol_summaries(self) -> list[str]:
        """Cross-validation results by protocol; empty unless there are several."""
        return list(map(str, self.protocol_results)) if len(self.protocol_results) > 1 else []

    @property
    def notes(self) -> tuple[Note, ...]:
        """Limitations of the model, which accompany every assessment."""
        if self.published:
            text = (
                "Published limits hold only for the reconstruction, corrections and calibration "
                "of their source, which cannot be checked here."
            )
            return (Note("published_limits", "warning", text),)
        notes = detect_protocol_confounding(self.protocol_results)
        # `control_subject_count` includes the outliers, which only the cross-validation uses.
        count = min(self.control_subject_count, self.control_scan_count)
        if count < _RECOMMENDED_CONTROL_COUNT:
            text = f"The limits are estimated from only {count} controls, so they are imprecise."
            notes.append(Note("few_controls", "warning", text))
        return tuple(notes)
