"""Write and read lp-ntPET results, named after the draft BIDS extension for PET derivatives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.core.paths import get_output_stem
from napari_lpnt.io.core.redaction import remove_directories
from napari_lpnt.io.core.versioned_json import (
    compute_checksum,
    read_record,
    write_json,
    write_record,
)
from napari_lpnt.io.images.labels import write_label_names
from napari_lpnt.io.images.nifti import write_nifti
from napari_lpnt.io.pet.analysis_state import read_analysis_state, write_analysis_state
from napari_lpnt.io.pet.input_files import InputFile
from napari_lpnt.io.pet.settings_file import (
    CURVE_RESULTS_FORMAT,
    FORMAT_VERSIONS,
    RECORD_SUFFIX,
    SCAN_RESULTS_FORMAT,
    encode_settings,
    find_record_file,
    read_settings,
)
from napari_lpnt.io.pet.tacs import write_curves
from napari_lpnt.io.pet.time_course_files import write_movie, write_time_courses
from napari_lpnt.io.tables.table import write_table
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.delta_bp import build_delta_bp_table
from napari_lpnt.pet.analysis.region_table import build_contrast_table
from napari_lpnt.pet.analysis.regional import RegionFit, RegionFits, get_region_masks
from napari_lpnt.pet.analysis.results import Results
from napari_lpnt.pet.analysis.thresholding import (
    MAGNITUDE_MAPS,
    MAPS,
    SHARED_MAPS,
    compute_map_values,
)
from napari_lpnt.pet.analysis.time_courses import list_region_time_courses, list_time_courses
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.settings import Settings
from napari_lpnt.work import run_threaded

MODEL_ENTITY = "_model-lpntPET"
_STATE_SUFFIX = f"{MODEL_ENTITY}_state.npz"
_MAX_CLUSTER_CURVE_COUNT = 10
_EVENT_KEYS = (
    *("bases", "p_eff", "min_cluster", "min_cluster_mass", "clusters", "significant_voxels"),
    "verdict",
)


@dataclass(frozen=True, eq=False)
class StoredResults:
    """Results that were read from a directory.

    Attributes
    ----------
    analysis : Analysis
    settings : Settings
        The settings of `analysis`, with the metric and thresholds that were in use at export.
    sources : dict of InputFile
        Input files by role.
    stem : str
        Prefix of the file names.
    """

    analysis: Analysis
    settings: Settings
    sources: dict[str, InputFile]
    stem: str


def get_result_stem(input_path: Path | None) -> str:
    """Return the prefix of the names of the result files for a scan or table."""
    if input_path is None:
        return "scan"
    return get_output_stem(input_path).removesuffix("_pet").removesuffix("_tacs")


def write_results(
    directory: Path, stem: str, results: Results, sources: dict[str, InputFile], threads: int | None
) -> None:
    """Write the maps, masks, tables, state and record of a scan.

    Parameters
    ----------
    directory : Path
        An existing staging directory. The files are not written atomically.
    stem : str
        Prefix of the file names.
    results : Results
    sources : dict of InputFile
        Input files by role: "scan", "target" and "reference".
    threads : int or None
        Number of threads that compress the images.
    """
    analysis = results.analysis
    settings, grid, prefix = results.settings, analysis.grid, stem + MODEL_ENTITY

    maps = _collect_maps(prefix, results)
    for name, (_, sidecar) in maps.items():
        write_json(directory / f"{name}.json", sidecar | {"Simulated": analysis.simulated})

    volumes = {f"{stem}_desc-target_mask": analysis.target}
    if isinstance(analysis.reference, np.ndarray):
        volumes[f"{stem}_desc-reference_mask"] = analysis.reference
    if analysis.regions and analysis.regions.is_valid_on(grid):
        labels = analysis.regions.labels
        volumes[f"{stem}_desc-regions_dseg"] = labels.data
        write_label_names(directory / f"{stem}_desc-regions_dseg.nii.gz", labels.label_names)

    state_path = directory / (stem + _STATE_SUFFIX)
    state_fields: dict[str, str] = {}

    def write_state() -> None:
        write_analysis_state(state_path, redact_analysis(analysis, sources))
        state_fields["state_sha256"] = compute_checksum([state_path])

    def write_image(name: str) -> None:
        data = volumes[name] if name in volumes else analysis.to_volume(maps[name][0]).data
        write_nifti(directory / f"{name}.nii.gz", data, grid, analysis.simulated)

    tasks: list[Callable[[], None]] = [
        write_state,
        partial(_write_tables, directory, stem, results),
        partial(write_movie, directory, prefix, results),
        *(partial(write_image, name) for name in (*maps, *volumes)),
    ]
    run_threaded(lambda write: write(), tasks, threads)
    summary = summarize_results(results)
    summary["notes"] = [note.message for note in _redact_notes(results.notes, sources)]
    _write_results_record(
        directory / (stem + RECORD_SUFFIX),
        SCAN_RESULTS_FORMAT,
        settings,
        sources,
        {"summary": summary, **state_fields},
    )


def _write_tables(directory: Path, stem: str, results: Results) -> None:
    analysis, prefix = results.analysis, stem + MODEL_ENTITY
    for view in results.events:
        write_label_names(
            directory / f"{_get_event_prefix(prefix, view)}_desc-clusters_dseg.nii.gz",
            {number: f"cluster {number}" for number in view.clusters["cluster"]},
        )
    write_table(directory / f"{prefix}_clusters.tsv", results.clusters)
    write_table(directory / f"{prefix}_kinpar.tsv", results.regions)
    if results.contrasts:
        write_table(directory / f"{prefix}_contrast.tsv", results.contrasts)
    if results.delta_bp:
        write_table(directory / f"{prefix}_deltabp.tsv", results.delta_bp)
    write_time_courses(directory, prefix, list_time_courses(results), analysis.frames)
    write_curves(directory / f"{stem}_tacs.tsv", _collect_mean_curves(results))
    if analysis.motion.is_measured:
        motion_table = {
            "frame_start": analysis.frames.start * 60,
            "displacement_mm": analysis.motion.displacement_mm,
        }
        write_table(directory / f"{stem}_motion.tsv", motion_table)


def _get_event_prefix(prefix: str, view: Results) -> str:
    design = view.analysis.design
    return f"{prefix}_event-{design.event_index + 1}" if design.event_count > 1 else prefix


def _collect_maps(prefix: str, results: Results) -> dict[str, tuple[np.ndarray, dict[str, Any]]]:
    """Return the per-voxel values and the sidecar of each map, by file name."""
    settings, maps = results.settings, {}
    test_smoothing = _encode_smoothing(
        settings, results.threshold_result.cluster_threshold.is_pooled
    )
    for view in results.events:
        result, event_prefix = view.threshold_result, _get_event_prefix(prefix, view)
        is_significant = result.labels > 0
        for name, values in compute_map_values(view.analysis, result).items():
            description, units = MAPS[name]
            smoothing = _encode_smoothing(settings, name == "pvalue")
            sidecar = {"Description": description, "Units": units, **smoothing}
            map_prefix = prefix if name in SHARED_MAPS else event_prefix
            maps[f"{map_prefix}_meas-{name}_mimap"] = values, sidecar
            if name in MAGNITUDE_MAPS:
                maps[f"{event_prefix}_desc-masked_meas-{name}_mimap"] = (
                    np.where(is_significant, values, np.nan),
                    sidecar | {"Description": f"{description}. NaN outside significant clusters"},
                )
        sidecar = {"Description": result.summary, **test_smoothing}
        maps[f"{event_prefix}_desc-significant_mask"] = is_significant, sidecar
        maps[f"{event_prefix}_desc-clusters_dseg"] = result.labels, sidecar
    sidecar = {"Description": results.summary, **test_smoothing}
    return maps | {f"{prefix}_desc-significant_mask": (results.significant_rows, sidecar)}


def write_curve_results(
    directory: Path,
    table: dict[str, list],
    reference: str,
    settings: Settings,
    sources: dict[str, InputFile],
    notes: tuple[Note, ...],
    region_fits: RegionFits,
    frames: Frames,
) -> None:
    """Write the tables and the record of a fit of curves to a staging `directory`."""
    stem = get_result_stem(sources["curves"].path if "curves" in sources else None)
    write_table(directory / f"{stem}{MODEL_ENTITY}_kinpar.tsv", table)
    if contrasts := build_contrast_table(region_fits, settings):
        write_table(directory / f"{stem}{MODEL_ENTITY}_contrast.tsv", contrasts)
    if delta_bp := build_delta_bp_table(region_fits):
        write_table(directory / f"{stem}{MODEL_ENTITY}_deltabp.tsv", delta_bp)
    courses = list_region_time_courses(region_fits, table)
    write_time_courses(directory, stem + MODEL_ENTITY, courses, frames)
    _write_results_record(
        directory / (stem + RECORD_SUFFIX),
        CURVE_RESULTS_FORMAT,
        settings,
        sources,
        {"reference": reference, "notes": [n.message for n in _redact_notes(notes, sources)]},
    )


def summarize_results(results: Results) -> dict[str, Any]:
    """Return the "summary" object of the results record, which `lpnt fit --json` also prints."""
    summary = _summarize_event(results) | {"notes": [note.message for note in results.notes]}
    if results.event_results:
        summary["events"] = [
            {"event": number, "challenge": view.analysis.design.challenge}
            | {key: value for key, value in _summarize_event(view).items() if key in _EVENT_KEYS}
            for number, view in enumerate(results.events, 1)
        ]
    return summary


def _summarize_event(results: Results) -> dict[str, Any]:
    """Summarize one event, or all of them with their totals and the first one's thresholds."""
    analysis, result = results.analysis, results.threshold_result
    return {
        "voxels": len(analysis.voxel_tacs),
        "unfitted_voxels": analysis.unfitted_voxel_count,
        "frames": analysis.design.fitted_frame_count,
        "bases": sum(len(view.analysis.design.library) for view in results.events),
        "t_star": analysis.design.t_star,
        "testable": result.lack_of_fit_message is None,
        "p_eff": result.p_eff,
        "min_cluster": result.min_cluster,
        "min_cluster_mass": result.cluster_threshold.min_mass,
        "null_voxel_rate": result.voxel_rate,
        "null_scan_rate": result.scan_rate,
        "clusters": len(results.clusters["cluster"]),
        "significant_voxels": int(np.count_nonzero(results.significant_rows)),
        "motion": analysis.motion.status,
        "rest_scan": analysis.rest is not None,
        "sides_known": analysis.grid.has_known_orientation,
        "simulated": analysis.simulated,
        "verdict": results.summary,
    }


def read_sources(path: Path, record: dict[str, Any]) -> dict[str, InputFile]:
    """Return the input files, by role, of the `record` that was read from `path`."""
    try:
        return {role: InputFile.from_record(entry) for role, entry in record["inputs"].items()}
    except AttributeError, KeyError, TypeError:
        raise InputError(f"{path} is damaged: its 'inputs' object cannot be read.") from None


def read_results(path: Path | str) -> StoredResults:
    """Read the results of a scan from their directory, or from the record in it."""
    path = find_record_file(Path(path))
    record = read_record(path, SCAN_RESULTS_FORMAT, FORMAT_VERSIONS[SCAN_RESULTS_FORMAT])
    stem = path.name.removesuffix(RECORD_SUFFIX)
    state_path = path.with_name(stem + _STATE_SUFFIX)
    if not state_path.is_file() or compute_checksum([state_path]) != record.get("state_sha256"):
        raise InputError(
            f"{state_path} is missing or damaged, so the analysis cannot be reopened. "
            "Copy the whole directory again, or repeat the fit."
        )
    analysis = read_analysis_state(state_path)
    return StoredResults(analysis, read_settings(path), read_sources(path, record), stem)


def _write_results_record(
    path: Path,
    format_name: str,
    settings: Settings,
    sources: dict[str, InputFile],
    fields: dict[str, Any],
) -> None:
    inputs = {role: source.to_record() for role, source in sources.items()}
    record = {"settings": encode_settings(settings), "inputs": inputs, **fields}
    write_record(path, format_name, FORMAT_VERSIONS[format_name], record)


def _redact_notes(notes: Iterable[Note], sources: dict[str, InputFile]) -> tuple[Note, ...]:
    """Return `notes` without directory names."""
    paths = [path for source in sources.values() for path in source.list_paths()]
    return tuple(replace(note, message=remove_directories(note.message, *paths)) for note in notes)


def redact_analysis(analysis: Analysis, sources: dict[str, InputFile]) -> Analysis:
    """Return `analysis` without the directory names in its notes and its reference table."""
    reference = analysis.reference
    if isinstance(reference, TacTable) and reference.source:
        notes = _redact_notes(reference.notes, sources)
        reference = replace(reference, source=Path(reference.source.name), notes=notes)
    return replace(analysis, reference=reference, notes=_redact_notes(analysis.notes, sources))


def _encode_smoothing(settings: Settings, is_pooled: bool) -> dict[str, Any]:
    """Return the sidecar keys that state how a map was smoothed."""
    is_pooled = is_pooled and settings.pool_fwhm > 0
    pooling = {"PoolingFWHM": settings.pool_fwhm, "PoolingFWHMUnits": "mm"} if is_pooled else {}
    return {"Pooled": is_pooled, **pooling, "HYPRFWHM": settings.hypr_fwhm}


def _collect_mean_curves(results: Results) -> TacTable:
    """Return the curves of the reference, the regions, and the clusters of greatest mass."""
    design, masks = results.analysis.design, get_region_masks(results.analysis)
    masks = {fit.name: masks[fit.name] for fit in results.region_fits if isinstance(fit, RegionFit)}
    for event, view in enumerate(results.events, 1):
        prefix = f"event {event} " if results.event_results else ""
        for number in view.clusters["cluster"][:_MAX_CLUSTER_CURVE_COUNT]:
            masks[f"{prefix}cluster {number}"] = view.threshold_result.labels == number
    curves = {"reference": design.reference}
    for name, mask in masks.items():
        curves[name] = results.analysis.compute_mean_tac(mask)
    return TacTable(
        tuple(curves),
        np.array(list(curves.values())),
        design.frames,
        isotope=results.analysis.isotope,
        decay_corrected=True,
        time_origin="injection",
        units=results.analysis.units,
    )
