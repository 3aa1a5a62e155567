"""Voxel-wise lp-ntPET analysis of one scan, from masks to calibrated statistics."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable, Volume
from napari_lpnt.imaging.voxel_mask import VoxelMask
from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE
from napari_lpnt.pet.analysis.event_separation import (
    screen_events,
)
from napari_lpnt.pet.analysis.rest_extraction import RestScan, extract_rest_tacs
from napari_lpnt.pet.analysis.screening import build_screened_design
from napari_lpnt.pet.analysis.voxelwise import Analysis, EventFit, build_voxel_mask, denoise_tacs
from napari_lpnt.pet.inference.null_distribution import (
    calibrate_null,
    compute_rejection_count,
)
from napari_lpnt.pet.model.design_builder import select_event_design
from napari_lpnt.pet.model.fit import (
    fit_events,
)
from napari_lpnt.pet.model.library_builder import check_onset_coverage
from napari_lpnt.pet.motion.correction import Motion, compute_corrected_mean, measure_motion
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions
from napari_lpnt.pet.preprocessing.tac_extraction import (
    estimate_midline,
    extract_tacs,
    validate_inputs,
)
from napari_lpnt.pet.settings import Settings
from napari_lpnt.work import Progress, ignore_progress, scale_progress


def analyse_voxels(
    scan: Scan,
    target: np.ndarray,
    reference: np.ndarray | TacTable,
    settings: Settings,
    *,
    motion: Motion | None = None,
    petprep_displacement_mm: np.ndarray | None = None,
    regions: AtlasRegions | None = None,
    rest: RestScan | None = None,
    always_calibrate: bool = False,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> Analysis:
    """Fit lp-ntPET in every target voxel, and calibrate the release test.

    Parameters
    ----------
    scan : Scan
    target : bool ndarray with the shape of the grid
    reference : bool ndarray with the shape of the grid, or TacTable with one curve
    settings : Settings
    motion : Motion, optional
        Measured here if omitted.
    petprep_displacement_mm : ndarray of shape (frame_count,), optional
        Displacement that PETPrep already corrected. Ignored if `motion` is passed.
    regions : AtlasRegions, optional
        Provides region names and MNI coordinates.
    rest : RestScan, optional
    always_calibrate : bool
        Calibrate even if `settings` fix both thresholds, so that they can change without a refit.
    threads : int or None
    progress : callable

    Returns
    -------
    Analysis
    """
    inputs = validate_inputs(scan, target, reference, settings)
    if motion is None:
        motion = measure_motion(
            scan,
            settings.motion,
            striatum=inputs.target,
            challenge=settings.first_challenge,
            petprep_displacement_mm=petprep_displacement_mm,
            threads=threads,
            progress=scale_progress(progress, 0, 0.2),
        )
    tacs = extract_tacs(inputs, motion, settings, threads, regions.labels if regions else None)
    design, artifact_notes = build_screened_design(
        inputs.frames,
        tacs.target_mean,
        tacs.reference_mean,
        scan.isotope,
        settings,
        scan.run_starts,
    )
    voxel_tacs, fitted_mask = (
        _select_columns(tacs.voxel_tacs, design.frame_indices),
        tacs.valid_mask,
    )

    should_calibrate = (
        always_calibrate or settings.p_eff == "scan" or settings.min_cluster == "auto"
    )
    fit_progress = scale_progress(progress, 0.2, 0.22 if should_calibrate else 1)
    # Removing a voxel changes the denoised curves of its neighbours, so the fit is repeated.
    while True:
        voxel_mask = build_voxel_mask(fitted_mask, scan.grid, settings)
        denoised_tacs = denoise_tacs(voxel_tacs, voxel_mask, design, settings)
        fit, *later_fits = fit_events(design, denoised_tacs, threads, fit_progress)
        is_fitted = np.isfinite(fit.statistic)
        if is_fitted.all():
            break
        if not is_fitted.any():
            raise InputError(
                "No target voxel can be fitted: their curves are multiples of the reference curve."
            )
        voxel_tacs, fitted_mask[fitted_mask] = voxel_tacs[is_fitted], is_fitted

    rest_tacs = None
    if rest:
        fit_progress(1, "Registering the rest scan")
        arguments = design, voxel_tacs, fitted_mask, settings, threads
        rest_tacs = extract_rest_tacs(rest, inputs, motion, *arguments)
    designs = [select_event_design(design, settings, i) for i in range(design.event_count)]
    analysis = Analysis(
        settings=settings,
        grid=scan.grid,
        frames=inputs.frames,
        isotope=scan.isotope,
        units=scan.units,
        simulated=scan.simulated,
        target=inputs.target,
        reference=inputs.reference,
        fitted_mask=fitted_mask,
        midline_mm=estimate_midline(scan, motion),
        voxel_tacs=voxel_tacs,
        design=design,
        fit=fit,
        motion=motion,
        regions=regions,
        calibration=None,
        notes=(
            *(note for note in scan.notes if note.code != MULTIPLE_CHALLENGES_CODE),
            *motion.notes,
            *(regions.notes if regions else ()),
            *tacs.notes,
            *artifact_notes,
            *(rest_tacs.notes if rest_tacs else ()),
            *(note for d in designs for note in check_onset_coverage(d.library, d.challenge)),
        ),
        later_events=tuple(map(EventFit, designs[1:], later_fits, strict=True)),
        tracer=scan.tracer,
        rest=replace(rest_tacs, notes=()) if rest_tacs else None,
    )
    if not should_calibrate:
        return analysis
    gradients = _compute_gradients(compute_corrected_mean(scan, motion), voxel_mask)
    return calibrate_analysis(
        replace(analysis, gradients=gradients), threads, scale_progress(progress, 0.22, 1)
    )


def calibrate_analysis(
    analysis: Analysis, threads: int | None = None, progress: Progress = ignore_progress
) -> Analysis:
    """Return a copy of `analysis` with each event's release test and its null distribution."""
    settings, count = analysis.settings, len(analysis.events)
    compute_rejection_count(settings.rate / settings.event_count, settings.replicates)
    if count > 1:
        scans = [view.scan_model for view in analysis.events]
        with threadpool_limits(1, "blas"):
            screen = screen_events(analysis.voxel_tacs, scans, analysis.compute_score_field)
        analysis = replace(analysis, event_screen=screen)
    views = []
    for index, view in enumerate(analysis.events):
        with threadpool_limits(1, "blas"):
            calibration = calibrate_null(
                view.score_field,
                view.design,
                view.mean_tac,
                view.voxel_mask,
                settings,
                threads,
                scale_progress(progress, index / count, (index + 1) / count),
            )
        views.append(_replace_keeping_caches(view, calibration=calibration))
    later_events = tuple(EventFit(view.design, view.fit, view.calibration) for view in views[1:])
    calibrated = _replace_keeping_caches(views[0], later_events=later_events)
    vars(calibrated)["_later_views"] = tuple(views[1:])
    return calibrated


def _replace_keeping_caches(analysis: Analysis, **changes: Any) -> Analysis:
    """Return a copy that keeps the cached properties, which must not depend on `changes`."""
    changed = replace(analysis, **changes)
    vars(changed).update(vars(analysis) | vars(changed))
    return changed


def _compute_gradients(mean_image: Volume, voxel_mask: VoxelMask) -> np.ndarray:
    """Return the (voxel_count, 3) central differences per mm, relative to the mask's mean."""
    image, indices = np.nan_to_num(mean_image.data, posinf=0, neginf=0), voxel_mask.indices
    gradients = np.empty(indices.shape, np.float32)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        upper = np.minimum(indices + step, np.subtract(image.shape, 1))
        lower = np.maximum(indices - step, 0)
        distances_mm = np.maximum((upper - lower)[:, axis], 1) * voxel_mask.voxel_size[axis]
        gradients[:, axis] = (image[tuple(upper.T)] - image[tuple(lower.T)]) / distances_mm
    return gradients / max(abs(image[tuple(indices.T)].mean()), 1e-30)


def _select_columns(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return ``values[:, indices]`` in C order. Slices are copied faster than indices."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    selected = np.empty((len(values), len(indices)), values.dtype)
    return np.concatenate([values[:, run[0] : run[-1] + 1] for run in runs], axis=1, out=selected)
