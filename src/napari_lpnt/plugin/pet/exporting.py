"""Export of the displayed fit, with the writers that the command line uses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.io.output_guard import OutputGuard, ResultKind
from napari_lpnt.io.pet.result_files import check_scan_output, list_result_files
from napari_lpnt.io.pet.scan_results import InputFile, get_result_stem
from napari_lpnt.pet.motion.correction import compute_corrected_mean
from napari_lpnt.plugin.pet.view_state import VIEW_SUFFIX, ViewState, write_view_state
from napari_lpnt.work import Progress, scale_progress
from napari_lpnt.workflows.pet.pipeline import FitResult, ThresholdedFit, add_confidence_intervals
from napari_lpnt.workflows.pet.scan import FittedScan
from napari_lpnt.workflows.pet.tacs import FittedCurves


def get_output_stem(fit: FitResult) -> str:
    """Return the common prefix of the names of the files exported for `fit`."""
    source = fit.sources.get("scan")
    return get_result_stem(source.path if source else None)


def export_fit(
    fit: FitResult,
    thresholded: ThresholdedFit,
    output_directory: Path,
    overwrite: bool,
    has_scan: bool,
    view: ViewState,
    input_paths: Sequence[Path],
    progress: Progress,
) -> None:
    """Write the maps, tables, settings and report of a fit.

    Parameters
    ----------
    fit : FitResult
    thresholded : ThresholdedFit
        Confidence intervals are added if it has none.
    output_directory : Path
    overwrite : bool
        Whether to replace existing results with the same stem.
    has_scan : bool
        False if ``fit.inputs.data`` is a placeholder without voxel values.
    view : ViewState
        Stored with the results of a scan.
    input_paths : sequence of Path
        Files that must not be replaced or deleted, besides the recorded inputs of `fit`.
    progress : Progress
    """
    data, stem = fit.inputs.data, get_output_stem(fit)
    kind = ResultKind.PET_CURVES if isinstance(data, TacTable) else ResultKind.PET_SCAN
    check_scan_output(output_directory, stem, input_paths, overwrite, kind)
    # An overwrite replaces or deletes every earlier result, and any of them can be a mask.
    guard = OutputGuard(kind, input_paths, overwrite)
    for path in list_result_files(output_directory, stem):
        if guard.is_input(path):
            guard.check_file(path)
    if isinstance(data, TacTable):
        FittedCurves.from_stages(fit, thresholded).save(output_directory, overwrite)
        return
    assert fit.analysis
    thresholded = add_confidence_intervals(
        fit, thresholded, threads=1, progress=scale_progress(progress, 0, 0.5)
    )
    mean_image = compute_corrected_mean(data, fit.analysis.motion) if has_scan else None
    progress(0.6, "Writing the maps and the report")
    if has_scan and "scan" not in fit.sources:
        # A scan without a file, such as a sample, is exported too so that the fit is reproducible.
        source = _write_input_scan(data, output_directory / f"{stem}_pet.nii.gz", overwrite)
        fit = replace(fit, sources={"scan": source})
    results = FittedScan.from_stages(fit, thresholded, mean_image)
    results.save(output_directory, overwrite, stem=stem)
    write_view_state(output_directory / (stem + VIEW_SUFFIX), view)


def _write_input_scan(scan: Scan, path: Path, overwrite: bool) -> InputFile:
    with OutputGuard(ResultKind.FILE, [scan.source], overwrite).write_file(path) as staging_path:
        write_scan(staging_path, scan)
    return InputFile.from_path(path)
