"""Extraction of a rest scan's curves at the task scan's voxels, with one interpolation."""

from dataclasses import dataclass

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.rest_errors import RestScanError, label_rest_errors
from napari_lpnt.pet.analysis.rest_tacs import (
    RestTacs,
    build_rest_tacs,
    check_uptake_ratios,
    compute_uptake_ratio,
)
from napari_lpnt.pet.model.design_builder import compute_decay_correction
from napari_lpnt.pet.model.design_matrix import RegressionDesign
from napari_lpnt.pet.motion.correction import Motion
from napari_lpnt.pet.motion.rigid_search import MIN_MATCH_CORRELATION, RigidMatch
from napari_lpnt.pet.motion.scan_registration import register_scans
from napari_lpnt.pet.motion.tac_resampling import extract_registered_tacs
from napari_lpnt.pet.preprocessing.activity_steps import compute_step_corrections
from napari_lpnt.pet.preprocessing.decay_state import check_double_correction
from napari_lpnt.pet.preprocessing.injection_time import check_injection_time
from napari_lpnt.pet.preprocessing.tac_extraction import (
    ValidatedInputs,
    compute_valid_mean,
    find_empty_frames,
    harmonize_reference,
    require_dynamic_frames,
)
from napari_lpnt.pet.settings import Settings

_MIN_COVERAGE = 0.3
_MIN_EXPECTED_CORRELATION = 0.9


@dataclass(frozen=True, eq=False)
class RestScan:
    """A rest scan with its `motion`, and its `reference` curve if the task scan has no mask."""

    scan: Scan
    motion: Motion
    reference: TacTable | None = None


def extract_rest_tacs(
    rest: RestScan,
    task: ValidatedInputs,
    task_motion: Motion,
    task_design: RegressionDesign,
    task_tacs: np.ndarray,
    fitted_mask: np.ndarray,
    settings: Settings,
    threads: int | None = None,
) -> RestTacs:
    """Register a rest scan to the task scan, and extract its curves in the task scan's masks.

    Parameters
    ----------
    rest : RestScan
    task : ValidatedInputs
    task_motion : Motion
    task_design : RegressionDesign
    task_tacs : ndarray of shape (voxel_count, len(task_design.frames))
    fitted_mask : bool ndarray with the shape of the task scan's grid
        The voxels of `task_tacs`.
    settings : Settings
        Of the task scan.
    threads : int or None

    Returns
    -------
    RestTacs
        A voxel outside the rest scan's field of view has a row of NaN.

    Raises
    ------
    InputError
        If the scans do not match, or the rest scan lacks most of a mask.
    """
    scan, motion = rest.scan, rest.motion
    with label_rest_errors():
        frames = require_dynamic_frames(scan)
        match = register_scans(task.scan, task_motion, scan, motion)
        notes = [*scan.notes, *motion.notes, *_check_registration(match, task.scan, scan)]
        factors = compute_decay_correction(scan, frames).astype(np.float32)
        affine = match.transform @ task.scan.grid.affine

        def extract_mask_tacs(mask: np.ndarray) -> np.ndarray:
            indices = np.argwhere(mask)
            return extract_registered_tacs(scan, motion, indices, affine, threads) * factors

        tacs = extract_mask_tacs(fitted_mask)
        if rest.reference:
            reference_tacs = harmonize_reference(rest.reference, scan, frames).values * factors
        else:
            assert isinstance(task.reference, np.ndarray)
            reference_tacs = extract_mask_tacs(task.reference)
        is_excluded, empty_notes = find_empty_frames(frames, tacs, reference_tacs)
        is_excluded[list(motion.excluded_frames)] = True
        is_covered, target_mean = compute_valid_mean(tacs, is_excluded, "target")
        is_reference, reference_mean = compute_valid_mean(reference_tacs, is_excluded, "reference")
        notes += [*empty_notes, *_check_coverage(is_covered, is_reference)]
        means = np.array([target_mean, reference_mean])
        steps, step_notes = compute_step_corrections(frames, means, scan.isotope, scan.run_starts)
        means *= steps
        if not scan.decay_corrected:
            check_double_correction(frames, means[1])
        check_injection_time(frames, *means)

    tacs *= steps.astype(np.float32)
    tacs[~is_covered] = np.nan
    curves = TacTable(
        ("target", "reference"), means, frames, scan.isotope, True, run_starts=scan.run_starts
    )
    result = build_rest_tacs(curves, tacs, task_design, settings, [*notes, *step_notes])
    task_mean, rest_mean = (
        each[is_covered].mean(axis=0, dtype=float) for each in (task_tacs, result.tacs)
    )
    check_uptake_ratios([compute_uptake_ratio(task_design, task_mean, result.design, rest_mean)])
    return result


def _check_registration(match: RigidMatch, task: Scan, rest: Scan) -> list[Note]:
    """Return notes on the registration, or raise InputError if it has failed."""
    if match.correlation < MIN_MATCH_CORRELATION:
        raise RestScanError(
            f"The rest scan does not match the task scan in any position (correlation "
            f"{match.correlation:.2f}, expected at least {MIN_MATCH_CORRELATION}). Check that both "
            "show the same head and the same tracer."
        )
    message = "It is in the position of the task scan."
    if match.displacement_mm:
        message = f"It was {match.displacement_mm:.1f} mm from the task scan, and was registered."
    notes = [Note("registration", "info", message)]
    if match.correlation < _MIN_EXPECTED_CORRELATION:
        message = (
            f"Its correlation with the task scan is only {match.correlation:.2f}. Check that both "
            "are of the same person."
        )
        notes.append(Note("low_correlation", "warning", message))
    if not np.allclose(np.sort(rest.grid.voxel_size), np.sort(task.grid.voxel_size), rtol=0.1):
        message = (
            "Its voxel size is not the task scan's. If the resolutions differ too, it adds less to "
            "the test, and ΔBP_ND is biased in small regions."
        )
        notes.append(Note("voxel_size_differs", "warning", message))
    return notes


def _check_coverage(is_target_covered: np.ndarray, is_reference_covered: np.ndarray) -> list[Note]:
    """Return a note for each mask that the scan covers in part; raise if it lacks most of one."""
    notes = []
    for role, is_covered, consequence in (
        ("target", is_target_covered, "They are tested without it"),
        ("reference", is_reference_covered, "Its reference curve is the mean of the others"),
    ):
        finding = (
            f"{np.count_nonzero(~is_covered)} of the {is_covered.size} {role} voxels are outside "
            "its field of view, or have no values."
        )
        if is_covered.mean() < _MIN_COVERAGE:
            raise InputError(f"{finding} Check that it shows the same part of the same head.")
        if not is_covered.all():
            notes.append(Note(f"{role}_not_covered", "warning", f"{finding} {consequence}."))
    return notes
