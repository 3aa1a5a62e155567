"""Fit one PET scan from its files, and save the results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable, Volume
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.result_files import stage_scan_results
from napari_lpnt.io.pet.scan_results import (
    MODEL_ENTITY,
    InputFile,
    get_result_stem,
    redact_analysis,
    write_results,
)
from napari_lpnt.pet.analysis.results import Results
from napari_lpnt.pet.motion.correction import compute_corrected_mean
from napari_lpnt.pet.preprocessing.tac_extraction import require_dynamic_frames
from napari_lpnt.pet.settings import Settings
from napari_lpnt.work import (
    Progress,
    ignore_progress,
    run_threaded,
    scale_progress,
    submit_background_task,
)
from napari_lpnt.workflows.pet.events import resolve_events
from napari_lpnt.workflows.pet.inputs import (
    FitInputs,
)
from napari_lpnt.workflows.pet.masks import MaskSource, RegionSource, resolve_masks
from napari_lpnt.workflows.pet.pipeline import (
    FitResult,
    ThresholdedFit,
    add_confidence_intervals,
    fit_inputs,
    threshold_fit,
)
from napari_lpnt.workflows.pet.rest_input import open_rest
from napari_lpnt.workflows.pet.runs import ScanPaths, get_run_role, list_run_paths, open_runs

REPORT_SUFFIX = f"{MODEL_ENTITY}_report.html"


@dataclass(frozen=True, eq=False)
class FittedScan(Results):
    """The results of one scan, with what is needed to save them.

    Attributes
    ----------
    region_table : dict of list
        The value of `regions`, as the pipeline computed it.
    sources : dict of InputFile
        Input files by role: "scan", "run-2" and so on, "target", "reference", "anatomical",
        and those of `RestInput`.
    mean_image : Volume or None
        Background of the report's figures.
    """

    region_table: dict[str, list]
    sources: dict[str, InputFile]
    mean_image: Volume | None

    @classmethod
    def from_stages(
        cls, fit: FitResult, thresholded: ThresholdedFit, mean_image: Volume | None
    ) -> Self:
        """Combine the outputs of `fit_inputs` and `add_confidence_intervals` for a scan."""
        assert fit.analysis and thresholded.threshold_result and thresholded.has_intervals
        views = zip(fit.events, thresholded.event_fits, strict=False)
        return cls(
            analysis=fit.analysis,
            threshold_result=thresholded.threshold_result,
            clusters=thresholded.cluster_table,
            region_fits=fit.region_fits,
            region_table=thresholded.region_table,
            sources=fit.sources,
            mean_image=mean_image,
            cluster_posteriors=thresholded.cluster_posteriors,
            event_results=tuple(cls.from_stages(*view, mean_image) for view in views),
        )

    @cached_property
    def regions(self) -> dict[str, list]:
        """Columns by name, with a row for each region."""
        return self.region_table

    def save(
        self,
        folder: Path | str,
        overwrite: bool = False,
        *,
        stem: str | None = None,
        report: bool = True,
        threads: int | None = None,
    ) -> None:
        """Write the maps, masks, tables, settings and report atomically.

        Parameters
        ----------
        folder : Path or str
            Output directory.
        overwrite : bool
            Replace existing results with the same `stem`.
        stem : str, optional
            Prefix of the file names. By default it is derived from the name of the scan.
        report : bool
            Also write the HTML report and its figures.
        threads : int, optional
            Number of threads. By default, one for each core.
        """
        output_directory, scan_file = Path(folder), self.sources.get("scan")
        stem = stem or get_result_stem(scan_file.path if scan_file else None)
        with stage_scan_results(
            output_directory, stem, self.sources, overwrite
        ) as staging_directory:

            def write_files() -> None:
                write_results(staging_directory, stem, self, self.sources, threads)

            def write_report() -> None:
                from napari_lpnt.report.pet import write_scan_report

                views = [
                    replace(view, analysis=redact_analysis(view.analysis, self.sources))
                    for view in (self, *self.event_results)
                ]
                redacted = replace(views[0], event_results=tuple(views[1:]))
                report_path = staging_directory / (stem + REPORT_SUFFIX)
                write_scan_report(report_path, redacted, self.mean_image, stem)

            run_threaded(lambda write: write(), [write_report] * report + [write_files], threads)


def fit_scan(
    scan: Scan | ScanPaths,
    target: MaskSource,
    reference: MaskSource | TacTable,
    settings: Settings,
    options: ScanOptions | None = None,
    *,
    events: Path | str | None = None,
    trial_types: Sequence[str] | str = (),
    response_file: Path | str | None = None,
    anatomical: Volume | Path | str | None = None,
    rest: Scan | ScanPaths | None = None,
    rest_options: ScanOptions | None = None,
    rest_reference: TacTable | Path | str | None = None,
    locate: RegionSource = None,
    always_calibrate: bool = False,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> FittedScan:
    """Fit lp-ntPET in every voxel of `target`, and find the significant clusters.

    Parameters
    ----------
    scan : Scan, Path, str, or sequence of paths
        A dynamic PET scan, its path, or the paths of the runs of one injection.
    target : Path, str, MaskFile or ndarray
        A mask file, a boolean array on the grid of the scan, the name of an automatic region, or
        "auto" for the target of the tracer's preset.
    reference : Path, str, MaskFile, ndarray or TacTable
        Like `target`, or a table with the reference curve.
    settings : Settings
    options : ScanOptions, optional
        How to open the files, and the `tracer` if they do not name it.
    events : Path or str, optional
        A BIDS events file, whose onsets and durations replace the challenge times of `settings`.
    trial_types : sequence of str, optional
        The trial types to fit, or "all". Without `events`, from the scan's own events file.
    response_file : Path or str, optional
        A table of h(t), which replaces the library.
    anatomical : Path, str or Volume, optional
        A T1-weighted MRI. It is registered to the scan, and the mask files with it.
    rest : Scan, Path, str, or sequence of paths, optional
        A scan of the same person and tracer with no challenge, against which `scan` is tested.
    rest_options : ScanOptions, optional
        How to open `rest`, where that differs from `options`.
    rest_reference : Path, str or TacTable, optional
        The rest scan's reference curve. Required with `rest` if `reference` is a curve.
    locate : {"register", "mni"} or AtlasRegions, optional
        Source of the atlas regions that name the clusters when both masks are given:
        registration, the scan's own MNI coordinates, or an earlier result.
    always_calibrate : bool
        Generate null replicates even if the thresholds in `settings` need none.
    threads : int, optional
        Number of threads. By default, one for each core.
    progress : callable, optional
        Called with the completed fraction and the name of the stage.

    Returns
    -------
    FittedScan

    Raises
    ------
    InputError
        If an input cannot be read or fitted.
    """
    options, run_file_futures = options or ScanOptions(), {}
    if not isinstance(scan, Scan):
        paths = list_run_paths(scan)
        scan = open_runs(paths, options, threads=threads, progress=scale_progress(progress, 0, 0.1))
        run_file_futures = {
            get_run_role(index): submit_background_task(InputFile.from_path, path, options)
            for index, path in enumerate(paths)
        }
    try:
        require_dynamic_frames(scan)
    except InputError as error:
        raise InputError(f"{scan.source or 'The scan'}: {error}") from None

    settings = resolve_events(settings, scan, options, events, trial_types, response_file)
    rest_input = None
    if rest is not None:
        rest_input = open_rest(rest, scan, options, rest_options, rest_reference, threads=threads)
    inputs, sources = resolve_masks(
        FitInputs(scan, options, settings, rest=rest_input),
        target,
        reference,
        anatomical=anatomical,
        locate=locate,
        threads=threads,
        progress=scale_progress(progress, 0.1, 0.3),
    )
    fit = fit_inputs(
        inputs,
        sources=sources,
        always_calibrate=always_calibrate,
        threads=threads,
        progress=scale_progress(progress, 0.3, 0.88),
    )
    thresholded = add_confidence_intervals(
        fit,
        threshold_fit(fit, settings),
        threads=threads,
        progress=scale_progress(progress, 0.88, 1),
    )
    run_files = {role: future.result() for role, future in run_file_futures.items()}
    fit = replace(fit, sources=run_files | fit.sources)
    assert fit.analysis
    mean_image = compute_corrected_mean(scan, fit.analysis.motion)
    return FittedScan.from_stages(fit, thresholded, mean_image)
