"""The PET pipeline, which the dock, the command line and the Python API all run.

Its stages are `locate_regions` (optional), `fit_inputs`, `threshold_fit` and
`add_confidence_intervals`. This module imports numba, so the dock imports it in a worker.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable, Volume
from napari_lpnt.io.pet.petprep_confounds import read_petprep_displacement
from napari_lpnt.io.pet.scan_results import InputFile
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.cluster_table import (
    build_cluster_table,
    check_cluster_onset,
    sample_cluster_effects,
)
from napari_lpnt.pet.analysis.events import concatenate_tables, join_event_summaries
from napari_lpnt.pet.analysis.region_table import build_contrast_table, build_region_table
from napari_lpnt.pet.analysis.regional import (
    RegionFit,
    RegionFits,
    UnfittedRegion,
    analyse_curves,
    analyse_regions,
)
from napari_lpnt.pet.analysis.rest_errors import RestScanError, label_rest_errors
from napari_lpnt.pet.analysis.rest_extraction import RestScan
from napari_lpnt.pet.analysis.rest_tacs import select_rest_curves
from napari_lpnt.pet.analysis.thresholding import ThresholdResult, threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.inference.confidence_intervals import ReleasePosterior
from napari_lpnt.pet.model.design_matrix import RegressionDesign
from napari_lpnt.pet.motion.correction import Motion, compute_corrected_mean, measure_motion
from napari_lpnt.pet.preprocessing.atlas_regions import LABEL_NAMES, find_atlas_regions
from napari_lpnt.pet.preprocessing.table_checks import check_table
from napari_lpnt.pet.preprocessing.tac_extraction import require_dynamic_frames
from napari_lpnt.pet.settings import LIVE_SETTINGS, Settings
from napari_lpnt.work import Progress, ignore_progress, scale_progress
from napari_lpnt.workflows.pet.inputs import (
    CachedMotion,
    FitInputs,
    check_decay_state,
    select_reference_curve,
)
from napari_lpnt.workflows.pet.runs import get_run_role


@dataclass(frozen=True, eq=False)
class FitResult:
    """Output of `fit_inputs`, before thresholding.

    Attributes
    ----------
    inputs : FitInputs
    sources : dict of InputFile
        Input files by role. A table of curves also has the role "scan".
    analysis : Analysis or None
        The voxel-wise fit. None for a table of curves.
    region_fits : RegionFits
        Event after event.
    table_notes : tuple of Note
        Repairs of a table of curves. Those of a scan are in `analysis.notes`.
    """

    inputs: FitInputs
    sources: dict[str, InputFile]
    analysis: Analysis | None
    region_fits: RegionFits
    table_notes: tuple[Note, ...] = ()

    @property
    def events(self) -> tuple[FitResult, ...]:
        """A view for each event, with its analysis and its regional fits."""
        indices = sorted({fit.event_index for fit in self.region_fits})
        if len(indices) <= 1:
            return (self,)
        return tuple(
            replace(
                self,
                analysis=self.analysis.events[index] if self.analysis else None,
                region_fits=[fit for fit in self.region_fits if fit.event_index == index],
            )
            for index in indices
        )

    @property
    def contrast_table(self) -> dict[str, list]:
        """The table of the settings' `contrast`, as columns. Empty if there is none."""
        settings = self.analysis.settings if self.analysis else self.inputs.settings
        return build_contrast_table(self.region_fits, settings)

    @property
    def design(self) -> RegressionDesign | None:
        """The design of the voxel-wise fit, or else of the first fitted region."""
        if self.analysis:
            return self.analysis.design
        return next((fit.design for fit in self.region_fits if isinstance(fit, RegionFit)), None)


@dataclass(frozen=True, eq=False)
class ThresholdedFit:
    """A fit under one choice of `metric`, `p_eff` and `min_cluster`.

    With several events, the tables and notes have them all, `threshold_result`, `labels` and
    `cluster_posteriors` are the first one's, and `events` has the fit of each.

    Attributes
    ----------
    settings : Settings
    threshold_result : ThresholdResult or None
        None for a table of curves.
    labels : Volume or None
        Cluster numbers on the grid of the scan. None for a table of curves.
    cluster_table, region_table : dict of list
        Columns by name. For a scan, `region_table` is empty until `has_intervals`.
    has_intervals : bool
        Whether the tables have their confidence intervals.
    notes : tuple of Note
        Warnings about the clusters, once `has_intervals`, or the repairs of a table of curves.
    cluster_posteriors : tuple of ReleasePosterior
        Of the first clusters, once `has_intervals`.
    event_fits : tuple of ThresholdedFit
        Empty for one event.
    """

    settings: Settings
    threshold_result: ThresholdResult | None
    labels: Volume | None
    cluster_table: dict[str, list]
    region_table: dict[str, list]
    has_intervals: bool
    notes: tuple[Note, ...] = ()
    cluster_posteriors: tuple[ReleasePosterior, ...] = ()
    event_fits: tuple[ThresholdedFit, ...] = ()

    @property
    def events(self) -> tuple[ThresholdedFit, ...]:
        """The thresholded fit of each event."""
        return self.event_fits or (self,)

    @property
    def summary(self) -> str:
        """The verdict on each event of a scan. Empty for a table of curves."""
        results = [view.threshold_result for view in self.events]
        return join_event_summaries(self.settings, [each.summary for each in results if each])

    def has_same_thresholds(self, settings: Settings) -> bool:
        """Return whether `settings` has the same values for all of `LIVE_SETTINGS`."""
        return all(
            getattr(self.settings, name) == getattr(settings, name) for name in LIVE_SETTINGS
        )


def cache_motion(
    inputs: FitInputs, *, threads: int | None = None, progress: Progress = ignore_progress
) -> FitInputs:
    """Return the `inputs` of a scan with a valid `cached_motion`, measuring motion if needed."""
    scan, settings = inputs.data, inputs.settings
    assert isinstance(scan, Scan)
    motion = _find_cached_motion(inputs, inputs.cached_motion) or measure_motion(
        scan,
        settings.motion if scan.frames else "off",
        striatum=inputs.target,
        challenge=settings.first_challenge,
        petprep_displacement_mm=_read_scan_displacement(scan),
        threads=threads,
        progress=progress,
    )
    return replace(inputs, cached_motion=CachedMotion(motion, scan, settings, inputs.target))


def locate_regions(
    inputs: FitInputs,
    *,
    is_standard_space: bool = False,
    required_labels: Iterable[int] = LABEL_NAMES,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> FitInputs:
    """Find the atlas regions in the motion-corrected mean image of a scan.

    Parameters
    ----------
    inputs : FitInputs
        `target` is None if the automatic target is to be fitted.
    is_standard_space : bool
        Whether the scan is in MNI space already, and needs no registration.
    required_labels : iterable of int
        As in `find_atlas_regions`.

    Returns
    -------
    FitInputs
        A copy with `regions` and `cached_motion` set. The masks are unchanged.
    """
    inputs = cache_motion(inputs, threads=threads, progress=scale_progress(progress, 0, 0.4))
    cached = inputs.cached_motion
    assert cached
    mean_image = compute_corrected_mean(cached.scan, cached.motion)
    regions = find_atlas_regions(
        mean_image,
        is_standard_space,
        scale_progress(progress, 0.4, 1),
        required_labels=required_labels,
    )
    if inputs.target is None:
        # Displacement was averaged over the brightest voxels, which approximate the striatum.
        cached = replace(cached, target=regions.target)
    return replace(inputs, regions=regions, cached_motion=cached)


def fit_inputs(
    inputs: FitInputs,
    previous: FitResult | None = None,
    *,
    sources: dict[str, InputFile] | None = None,
    always_calibrate: bool = False,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> FitResult:
    """Fit the voxels and regions of a scan, or the curves of a table.

    Parameters
    ----------
    inputs : FitInputs
        Needs a `reference`, and for a scan a `target`.
    previous : FitResult, optional
        An earlier fit of the same data. Its checksum is reused, and so is its motion if valid.
    sources : dict of InputFile, optional
        Input files to record. By default, the file of `inputs.data`, if it still exists.
    always_calibrate : bool
        Generate null replicates even if the thresholds in `inputs.settings` need none.

    Returns
    -------
    FitResult
    """
    data, reference, settings = inputs.data, inputs.reference, inputs.resolved_settings
    check_decay_state(data)
    if sources is None:
        sources = _identify_sources(inputs, previous)
    if inputs.rest:
        sources = sources | inputs.rest.sources
    if isinstance(data, TacTable):
        assert isinstance(reference, TacTable)
        table = check_table(data, reference.names[0], settings)
        arguments, rest = (table.curves, reference.names[0], settings), None
        if inputs.rest:
            assert isinstance(inputs.rest.data, TacTable)
            rest = select_rest_curves(inputs.rest.data, *arguments)
        region_fits = [
            UnfittedRegion(fit.name, table.rejected[fit.name], fit.event_index)
            if fit.name in table.rejected
            else fit
            for fit in analyse_curves(*arguments, progress, threads, rest)
        ]
        notes = table.notes + (rest.notes if rest else ())
        return FitResult(inputs, sources, None, region_fits, notes)

    assert inputs.target is not None and reference is not None
    if isinstance(reference, TacTable):
        reference = select_reference_curve(reference, data)
    previous_motion = previous.inputs.cached_motion if previous else None
    start = 0.15 if inputs.rest else 0
    rest_scan = _measure_rest_scan(inputs, threads, scale_progress(progress, 0, start))
    analysis = analyse_voxels(
        data,
        inputs.target,
        reference,
        settings,
        motion=_find_cached_motion(inputs, inputs.cached_motion, previous_motion),
        petprep_displacement_mm=_read_scan_displacement(data),
        regions=inputs.regions,
        rest=rest_scan,
        always_calibrate=always_calibrate,
        threads=threads,
        progress=scale_progress(progress, start, 0.9),
    )
    region_fits = analyse_regions(analysis, scale_progress(progress, 0.9, 1))
    cached = CachedMotion(analysis.motion, data, settings, inputs.target)
    return FitResult(replace(inputs, cached_motion=cached), sources, analysis, region_fits)


def threshold_fit(fit: FitResult, settings: Settings) -> ThresholdedFit:
    """Apply the `metric`, `p_eff` and `min_cluster` of `settings` to `fit`, without a refit."""
    return _combine_events([_threshold_event(view, settings) for view in fit.events])


def _threshold_event(fit: FitResult, settings: Settings) -> ThresholdedFit:
    thresholds = {name: getattr(settings, name) for name in LIVE_SETTINGS}
    settings, analysis = fit.inputs.resolved_settings.changed(**thresholds), fit.analysis
    if analysis is None:
        region_table = build_region_table(fit.region_fits, settings)
        return ThresholdedFit(
            settings, None, None, {}, region_table, has_intervals=True, notes=fit.table_notes
        )
    result = threshold_analysis(analysis, settings)
    labels, cluster_table = analysis.to_volume(result.labels), build_cluster_table(analysis, result)
    return ThresholdedFit(settings, result, labels, cluster_table, {}, has_intervals=False)


def _combine_events(views: list[ThresholdedFit]) -> ThresholdedFit:
    if len(views) == 1:
        return views[0]
    return replace(
        views[0],
        cluster_table=concatenate_tables([view.cluster_table for view in views]),
        region_table=concatenate_tables([view.region_table for view in views]),
        notes=tuple(dict.fromkeys(note for view in views for note in view.notes)),
        event_fits=tuple(views),
    )


def add_confidence_intervals(
    fit: FitResult,
    thresholded: ThresholdedFit,
    *,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> ThresholdedFit:
    """Return `thresholded` with the intervals of its clusters, and with its region table."""
    if thresholded.has_intervals:
        return thresholded
    views: list[ThresholdedFit] = []
    count = len(thresholded.events)
    for index, (fit_view, view) in enumerate(zip(fit.events, thresholded.events, strict=True)):
        analysis, result = fit_view.analysis, view.threshold_result
        assert analysis and result
        event_progress = scale_progress(progress, index / count, (index + 1) / count)
        estimates, posteriors = sample_cluster_effects(analysis, result, threads, event_progress)
        completed = replace(
            view,
            cluster_table=build_cluster_table(analysis, result, estimates),
            region_table=build_region_table(fit_view.region_fits, view.settings),
            has_intervals=True,
            notes=check_cluster_onset(analysis, result),
            cluster_posteriors=posteriors,
        )
        views.append(completed)
    return _combine_events(views)


def _find_cached_motion(inputs: FitInputs, *candidates: CachedMotion | None) -> Motion | None:
    """Return the motion of the first candidate that is valid for `inputs`."""
    valid = (cached for cached in candidates if cached and cached.is_valid_for(inputs))
    return next((cached.motion for cached in valid), None)


def _measure_rest_scan(
    inputs: FitInputs, threads: int | None, progress: Progress
) -> RestScan | None:
    """Return the rest scan of `inputs` with its motion, which is measured once for each mode."""
    if inputs.rest is None:
        return None
    scan, cache, mode = inputs.rest.data, inputs.rest.motion_cache, inputs.settings.motion
    assert isinstance(scan, Scan)
    if isinstance(inputs.reference, TacTable) != (inputs.rest.reference is not None):
        raise RestScanError(
            "Both scans need the same kind of reference. Give a reference mask, which serves both, "
            "or a curve for each (--reference TABLE --rest-reference TABLE)."
        )
    if mode not in cache:
        with label_rest_errors():
            require_dynamic_frames(scan)
            cache[mode] = measure_motion(scan, mode, threads=threads, progress=progress)
    return RestScan(scan, cache[mode], inputs.rest.reference)


def _read_scan_displacement(scan: Scan) -> np.ndarray | None:
    return read_petprep_displacement(scan.source, scan.frame_count) if scan.source else None


def _identify_sources(inputs: FitInputs, previous: FitResult | None) -> dict[str, InputFile]:
    """Return the checksums from the first fit of the data, whose files may since have changed."""
    data = inputs.data
    paths = [data.source, *(data.later_run_sources if isinstance(data, Scan) else ())]
    sources = {}
    for index, path in enumerate(paths):
        role = get_run_role(index)
        if previous and role in previous.sources:
            sources[role] = replace(previous.sources[role], options=inputs.options)
        elif path:
            with suppress(InputError, OSError):
                sources[role] = InputFile.from_path(path, inputs.options)
    return sources
