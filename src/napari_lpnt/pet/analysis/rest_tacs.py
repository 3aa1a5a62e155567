"""The curves of a rest scan, for the same voxels or regions as those of the task scan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE, Note
from napari_lpnt.pet.analysis.rest_errors import RestScanError, label_rest_errors
from napari_lpnt.pet.analysis.screening import build_screened_design
from napari_lpnt.pet.inference.rest_scan import RestCurves
from napari_lpnt.pet.inference.scan_model import ScanModel, build_scan_model
from napari_lpnt.pet.model.design_builder import (
    MIN_FRAME_COUNT,
    build_design,
    compute_decay_correction,
    select_usable_frames,
)
from napari_lpnt.pet.model.design_matrix import RegressionDesign
from napari_lpnt.pet.preprocessing.table_checks import check_table
from napari_lpnt.pet.settings import Settings

# A region is compared only if the rest scan has this fraction of its voxels.
_MIN_REGION_COVERAGE = 0.95
# Limit of the ratio between the scans' uptake, relative to the reference, before the challenge.
_MAX_UPTAKE_RATIO = 1.5
_SHARED_SETTINGS = ("t_star", "smooth_reference", "k2_reference", "ideal_k2", "ideal_bp")


@dataclass(frozen=True, eq=False)
class RestTacs:
    """Corrected curves of a rest scan, scaled so that its reference has the task scan's area.

    Attributes
    ----------
    design : RegressionDesign
        Of the rest scan, without its damaged frames. Its library serves only the screening.
    isotope : str or None
    tacs : ndarray of shape (curve_count, len(design.frames))
        A row for each curve of the task scan; NaN where the rest scan lacks it.
    notes : tuple of Note
        Empty in an `Analysis`, which has them among its own.
    """

    design: RegressionDesign
    isotope: str | None
    tacs: np.ndarray
    notes: tuple[Note, ...] = ()

    @cached_property
    def scan_model(self) -> ScanModel:
        return build_scan_model(self.design, self.isotope)

    def build_curves(self, task_scan: ScanModel, is_used: np.ndarray) -> RestCurves:
        """Return the curves in the test's frames; NaN outside the (curve_count,) `is_used`."""
        tacs = np.where(is_used[:, None], self.scan_model.merge_frames(self.tacs), np.nan)
        return RestCurves(task_scan, self.scan_model, tacs)

    def compute_mean_tac(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the (frame_count,) mean of `rows`; NaN if the rest scan lacks too many of them."""
        tacs = self.tacs[rows]
        is_covered = np.isfinite(tacs[:, 0])
        if not len(tacs) or is_covered.mean() < _MIN_REGION_COVERAGE:
            return np.full(tacs.shape[1], np.nan)
        return tacs[is_covered].mean(axis=0, dtype=float)


def build_rest_settings(
    settings: Settings, task: RegressionDesign, frames: Frames, isotope: str | None
) -> Settings:
    """Return the settings of a rest scan with `frames`: those of the task that are not per frame.

    The screening needs a library, so there is a sham challenge, at the task's time if that fits.
    """
    is_weighted = settings.weights != "uniform" and isotope is not None
    shared = Settings(
        weights="noise" if is_weighted else "uniform",
        **{name: getattr(settings, name) for name in _SHARED_SETTINGS},
    )
    starts = frames.start[select_usable_frames(frames, np.ones(len(frames), bool), shared)]
    starts = starts[MIN_FRAME_COUNT // 2 : -3]
    challenge = min(task.challenge or task.library.onset.min(), 0.6 * frames.end[-1])
    return shared.changed(challenge=float(starts[np.abs(starts - challenge).argmin()]))


def compute_uptake_ratio(
    task: RegressionDesign, task_tac: np.ndarray, rest: RegressionDesign, rest_tac: np.ndarray
) -> float:
    """Return the rest curve's area relative to its reference, over that of the task curve.

    The areas end before the first response can start, so a release does not affect the ratio.
    """
    onset_min = min(library.onset.min() for library in task.libraries)
    end_min = min(max(onset_min, task.frames.end[2]), rest.frames.end[-1])
    task_ratio, rest_ratio = (
        _compute_area(design.frames, tac, end_min)
        / _compute_area(design.frames, design.measured_reference, end_min)
        for design, tac in ((task, task_tac), (rest, rest_tac))
    )
    return float(rest_ratio / task_ratio) if task_ratio > 0 else np.nan


def build_rest_tacs(
    curves: TacTable,
    tacs: np.ndarray,
    task: RegressionDesign,
    settings: Settings,
    notes: Iterable[Note] = (),
) -> RestTacs:
    """Screen a rest scan for damaged frames, and scale it to the task scan's dose.

    Parameters
    ----------
    curves : TacTable
        The rest scan's decay-corrected mean target and reference curves; NaN in excluded frames.
    tacs : ndarray of shape (curve_count, len(curves.frames))
    task : RegressionDesign
    settings : Settings
        Of the task scan.
    notes : iterable of Note
        About the rest scan so far. Their messages and codes get a prefix.

    Returns
    -------
    RestTacs
    """
    frames, (target, reference) = curves.frames, curves.values
    end_min = min(frames.end[-1], task.frames.end[-1])
    with label_rest_errors():
        rest_settings = build_rest_settings(settings, task, frames, curves.isotope)
        design, artifact_notes = build_screened_design(
            frames, target, reference, curves.isotope, rest_settings, curves.run_starts
        )
    scale = _compute_area(task.frames, task.measured_reference, end_min) / _compute_area(
        design.frames, design.measured_reference, end_min
    )
    design = replace(
        design,
        reference=scale * design.reference,
        measured_reference=scale * design.measured_reference,
    )
    notes = [note for note in (*notes, *artifact_notes) if note.code != MULTIPLE_CHALLENGES_CODE]
    if frames.end[-1] < 0.9 * task.frames.end[-1]:
        message = (
            f"It ends at {frames.end[-1]:.4g} min, and the task scan at "
            f"{task.frames.end[-1]:.4g} min, so it adds less to the test."
        )
        notes.append(Note("shorter", "info", message))
    labelled_notes = (
        Note(f"rest_{note.code}", note.severity, f"Rest scan: {note.message}") for note in notes
    )
    tacs = tacs[:, design.frame_indices] * tacs.dtype.type(scale)
    return RestTacs(design, curves.isotope, tacs, tuple(labelled_notes))


def check_uptake_ratios(ratios: Iterable[float]) -> None:
    """Raise InputError if the median of `compute_uptake_ratio` is beyond test–retest change."""
    finite = [ratio for ratio in ratios if np.isfinite(ratio)]
    if finite and not 1 / _MAX_UPTAKE_RATIO < (ratio := np.median(finite)) < _MAX_UPTAKE_RATIO:
        raise RestScanError(
            f"Before the challenge, the rest scan's uptake relative to the reference is "
            f"{ratio:.0%} of the task scan's; expected {1 / _MAX_UPTAKE_RATIO:.0%} to "
            f"{_MAX_UPTAKE_RATIO:.0%}. Check that it is of the same person and the same tracer, "
            "with no drug, and that both scans' times are after the injection."
        )


def select_rest_curves(
    rest: TacTable, task_curves: TacTable, reference: str, settings: Settings
) -> RestTacs:
    """Match the curves of a rest table to those of the task table, by name.

    Parameters
    ----------
    rest, task_curves : TacTable
    reference : str
        Name of the reference curve in both tables.
    settings : Settings
        Of the task table.

    Returns
    -------
    RestTacs
        A row for each of `task_curves` but the reference.
    """
    task_values = task_curves.values * compute_decay_correction(task_curves, task_curves.frames)
    reference_row = task_curves.get_index(reference)
    task = build_design(
        task_curves.frames,
        task_values[reference_row],
        task_values[reference_row],
        task_curves.isotope,
        settings,
        task_curves.run_starts,
    )
    task_tacs = {
        name: task_values[row, task.frame_indices]
        for row, name in enumerate(task_curves.names)
        if row != reference_row
    }
    with label_rest_errors():
        rest_settings = build_rest_settings(settings, task, rest.frames, rest.isotope)
        checked = check_table(rest, reference, rest_settings)
        values = checked.curves.values * compute_decay_correction(rest, rest.frames)
    notes = [*rest.notes, *checked.notes]
    tacs = np.full((len(task_tacs), len(rest.frames)), np.nan)
    for row, name in enumerate(task_tacs):
        try:
            tacs[row] = values[rest.get_index(name)]
        except InputError:
            continue
    is_matched = np.isfinite(tacs).any(axis=1)
    if not is_matched.any():
        raise RestScanError(
            f"The rest table has no usable curve with a name of the task table's: it has "
            f"{', '.join(rest.names)}. Give the regions the same names in both."
        )
    if missing := [name for name, row in zip(task_tacs, is_matched, strict=True) if not row]:
        message = f"It has no usable curve for {', '.join(missing)}, which are tested without it."
        notes.append(Note("curves_missing", "warning", message))
    # Each region is screened by itself later, so only the reference is screened here.
    reference_tac = values[rest.get_index(reference)]
    curves = replace(rest, names=("target", "reference"), values=np.array([reference_tac] * 2))
    result = build_rest_tacs(curves, tacs, task, settings, notes)
    check_uptake_ratios(
        compute_uptake_ratio(task, task_tac, result.design, rest_tac)
        for task_tac, rest_tac in zip(task_tacs.values(), result.tacs, strict=True)
    )
    return result


def _compute_area(frames: Frames, tac: np.ndarray, end_min: float) -> float:
    """Return the integral of `tac` up to `end_min`, interpolated across gaps and NaN."""
    is_finite = np.isfinite(tac)
    if not is_finite.any():
        return np.nan
    times = np.linspace(0, end_min, 2000)
    values = np.interp(times, np.r_[0, frames.mid[is_finite]], np.r_[0, tac[is_finite]])
    return float(np.trapezoid(values, times))
