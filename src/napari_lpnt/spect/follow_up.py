"""The change of one subject's SBRs over two or more visits."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.notes import Note
from napari_lpnt.spect.assessment import Assessment
from napari_lpnt.spect.calibration import PhantomCalibration
from napari_lpnt.spect.cohort import CohortSample, get_scan_quality, get_scan_values
from napari_lpnt.spect.measurement import Measurement
from napari_lpnt.spect.methods import SBR_NAMES
from napari_lpnt.spect.model import SBR_VALUE_NAMES
from napari_lpnt.spect.protocol_names import match_protocol
from napari_lpnt.spect.protocols import describe_sampling_difference
from napari_lpnt.spect.quality_report import QualityReport
from napari_lpnt.spect.verdict import format_value_name

_DAYS_PER_YEAR = 365.25
_MIN_INTERVAL_YEARS = 1 / 12
_RELIABLE_INTERVAL_YEARS = 1.0
# A percentage of a smaller SBR is dominated by noise.
_MIN_BASELINE_SBR = 0.1


@dataclass(frozen=True, eq=False)
class Visit:
    """One scan of a follow-up.

    Attributes
    ----------
    measurement : Measurement or CohortSample
    age : float or None
        In years.
    date : datetime.date or None
        Used only for the intervals; it is never written.
    assessment : Assessment or None
    source : Path or None
        The file of the scan.
    is_age_specified : bool
        Whether the user gave `age`. A header's is truncated to whole years.
    """

    measurement: Measurement | CohortSample
    age: float | None
    date: datetime.date | None = None
    assessment: Assessment | None = None
    source: Path | None = None
    is_age_specified: bool = False

    @property
    def quality(self) -> QualityReport:
        return self.assessment.quality if self.assessment else get_scan_quality(self.measurement)

    @property
    def scaled_measurement(self) -> Measurement | CohortSample:
        """`measurement`, after the calibration of `assessment`."""
        calibration = self.assessment.calibration if self.assessment else None
        return calibration.transform_scan(self.measurement) if calibration else self.measurement


@dataclass(frozen=True)
class AnnualChange:
    """The least-squares slope of one SBR against time.

    Attributes
    ----------
    per_year : float
    percent_per_year : float
        Relative to the fitted value at the first visit; NaN if that is near zero.
    expected_percent_per_year : float
        The decline of the model's controls with age; NaN without a model.
    """

    per_year: float
    percent_per_year: float
    expected_percent_per_year: float


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The visits of one subject, on one scale.

    Attributes
    ----------
    visits : tuple of Visit
        In time order, including those that fail the quality check.
    years : ndarray of shape (visit_count,)
        Time since the first visit.
    ages : ndarray of shape (visit_count,)
        In years; NaN if no visit has an age.
    changes : dict of str to AnnualChange
        By name in `SBR_VALUE_NAMES`.
    notes : tuple of Note
    """

    visits: tuple[Visit, ...]
    years: np.ndarray
    ages: np.ndarray
    changes: dict[str, AnnualChange]
    notes: tuple[Note, ...]

    def get_values(self, name: str) -> np.ndarray:
        """Return the value `name` of each visit, or NaN where the quality check failed."""
        return np.array(
            [
                np.nan if v.quality.is_failed else get_scan_values(v.scaled_measurement)[name]
                for v in self.visits
            ]
        )

    @property
    def summary_lines(self) -> list[str]:
        """Display text: the duration, and the annual change of each caudate and putamen."""
        lines = [f"{len(self.visits)} scans over {self.years[-1]:.1f} years."]
        for name in filter(self.changes.__contains__, SBR_NAMES):
            change, label = self.changes[name], format_value_name(name)
            rate = f"{change.percent_per_year:+.1f}%"
            if np.isnan(change.percent_per_year):
                rate = f"{change.per_year:+.2f}"
            expected = change.expected_percent_per_year
            suffix = f" (controls: {expected:+.1f}%)" if np.isfinite(expected) else ""
            lines.append(f"{label[0].upper()}{label[1:]}: {rate} a year{suffix}.")
        return lines


def compute_follow_up(visits: Sequence[Visit], is_same_protocol: bool = False) -> FollowUp:
    """Sort the visits of one subject, and fit a line to each SBR against time.

    Parameters
    ----------
    visits : sequence of Visit
        Intervals come from the dates if every visit has one, and otherwise from the ages.
    is_same_protocol : bool
        Whether the user asserts that the protocols are equal, whatever the scans indicate.

    Returns
    -------
    FollowUp

    Raises
    ------
    InputError
        If under two visits pass the quality check, the visits are not on one scale, or their
        times are missing, imprecise or equal.
    """
    passed = [visit for visit in visits if not visit.quality.is_failed]
    if len(passed) < 2:
        reasons = " ".join(visit.quality.reasons for visit in visits if visit.quality.is_failed)
        raise InputError(
            f"A follow-up needs two scans that pass the quality check; there are {len(passed)}. "
            f"{reasons}".strip()
        )
    for first, second in combinations(passed, 2):
        _validate_scale(first, second, is_same_protocol)
    times, notes = _compute_times(visits), []
    order = np.argsort(times, kind="stable")
    visits, years = [visits[index] for index in order], times[order] - times.min()
    if any(end - start < _MIN_INTERVAL_YEARS for start, end in pairwise(years)):
        raise InputError(
            "Two scans are under a month apart, so they are one visit. Keep one of them, or give "
            "the age at each scan with decimals (--ages)."
        )
    # Ages in headers are truncated to whole years, so each gives a lower bound of the first age.
    first_ages = [v.age - year for v, year in zip(visits, years, strict=True) if v.age is not None]
    if first_ages and np.ptp(first_ages) > 1.5:
        raise InputError("The ages of the scans contradict their dates. Give the ages (--ages).")
    follow_up = FollowUp(tuple(visits), years, max(first_ages, default=np.nan) + years, {}, ())
    for number, visit in enumerate(visits, 1):
        if visit.quality.is_failed:
            text = (
                f"Visit {number} fails the quality check, and is excluded. {visit.quality.reasons}"
            )
            notes.append(Note("visit_excluded", "warning", text))
    if (
        duration := np.ptp(years[[not v.quality.is_failed for v in visits]])
    ) < _RELIABLE_INTERVAL_YEARS:
        text = f"The scans span only {duration:.1f} years, so the change may be measurement error."
        notes.append(Note("short_interval", "warning", text))
    changes = {name: _fit_annual_change(follow_up, name) for name in SBR_VALUE_NAMES}
    finite_changes = {name: change for name, change in changes.items() if change}
    return replace(follow_up, changes=finite_changes, notes=tuple(notes))


def _compute_times(visits: Sequence[Visit]) -> np.ndarray:
    """Return the time of each visit in years, from an arbitrary origin."""
    if len(days := [visit.date.toordinal() for visit in visits if visit.date]) == len(visits):
        return np.array(days) / _DAYS_PER_YEAR
    ages = np.array([visit.age for visit in visits], float)
    if np.isnan(ages).any():
        raise InputError("A scan has no date and no age. Give the age at each scan (--ages).")
    if not (ages % 1).any() and not any(visit.is_age_specified for visit in visits):
        raise InputError(
            "A scan has no date, and the headers' ages are in whole years, so the interval could "
            "be wrong by a year. Give the age at each scan with decimals (--ages)."
        )
    return ages


def _validate_scale(first: Visit, second: Visit, is_same_protocol: bool) -> None:
    """Raise `InputError` unless the SBRs of two visits are comparable."""
    scans = first.measurement, second.measurement
    if scans[0].fingerprint and scans[0].fingerprint == scans[1].fingerprint:
        raise InputError("The same scan is given twice. Give one scan for each visit.")
    setups = {(s.provenance.regions, s.provenance.reference, s.provenance.simulated) for s in scans}
    if len(setups) > 1:
        raise InputError(
            "The scans differ in their regions or reference, or only some are simulated. Measure "
            "all of them in the same way."
        )
    calibrations = [visit.assessment and visit.assessment.calibration for visit in (first, second)]
    if all(isinstance(calibration, PhantomCalibration) for calibration in calibrations):
        if calibrations[0] != calibrations[1]:
            return
    elif calibrations[0] != calibrations[1]:
        raise InputError("The scans have different linear calibrations. Use the same for all.")
    protocols = [scan.provenance.protocol or "" for scan in scans]
    difference = describe_sampling_difference(
        *(np.array([scan.voxel_mm, scan.resolution_mm]) for scan in scans)
    )
    if not match_protocol(protocols[0], protocols[1:]):
        difference = f"the protocol is '{protocols[0]}' against '{protocols[1]}'"
    if difference and not is_same_protocol:
        raise InputError(
            f"The scans are not on one scale: {difference}. Reconstruct them alike, use a model "
            "with a phantom calibration of each, or confirm that they are alike (--protocol)."
        )


def _fit_annual_change(follow_up: FollowUp, name: str) -> AnnualChange | None:
    values = follow_up.get_values(name)
    if (is_finite := np.isfinite(values)).sum() < 2:
        return None
    years = follow_up.years[is_finite]
    slope, baseline = np.polyfit(years - years[0], values[is_finite], 1).tolist()
    assessment, expected_percent = follow_up.visits[is_finite.argmax()].assessment, np.nan
    if assessment and (score := assessment.normative_scores.get(name)):
        expected_percent = 100 * float(assessment.regressions[name].slope[0]) / score.expected
    percent = 100 * slope / baseline if baseline >= _MIN_BASELINE_SBR else np.nan
    return AnnualChange(slope, percent, expected_percent)
