"""Group analysis of a directory of fitted scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_lpnt.columns import rows_to_columns
from napari_lpnt.errors import InputError
from napari_lpnt.imaging.anatomy import load_tissue_maps
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.spaces import HEAD_GRID, MNI_2MM, SpatialNormalization
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.io.core.versioned_json import compute_checksum
from napari_lpnt.io.metadata.events import is_rest_condition
from napari_lpnt.io.output_guard import OutputGuard, ResultKind
from napari_lpnt.io.pet import bids_layout as bids
from napari_lpnt.io.pet.batch_manifest import ManifestEntry
from napari_lpnt.io.pet.bids_derivatives import DATASET_FILE_NAMES, write_dataset_files
from napari_lpnt.io.pet.design_table import read_design_table
from napari_lpnt.io.pet.group_results import (
    GROUP_FILE_PATTERNS,
    GROUP_RECORD_NAME,
    GroupRecord,
    list_group_files,
    write_group_results,
)
from napari_lpnt.notes import Note
from napari_lpnt.pet.group import tables
from napari_lpnt.pet.group.contrasts import DesignRow, is_within_subject_design
from napari_lpnt.pet.group.options import GroupMeasure, GroupOptions
from napari_lpnt.pet.group.results import GroupAnalysis
from napari_lpnt.pet.group.statistical_maps import analyse_group
from napari_lpnt.pet.tracers import identify_tracer
from napari_lpnt.work import Progress, ignore_progress, scale_progress
from napari_lpnt.workflows.pet.group_scans import get_record_path, list_fitted_scans, load_scans

_SEVERAL_TRACERS_MESSAGE = "The scans are of several tracers. List one tracer's scans (--design)."
_STANDARD_SPACE_NAME = "MNI152NLin2009aSym"


@dataclass(frozen=True, eq=False)
class GroupResults:
    """The results of a group analysis.

    Attributes
    ----------
    analysis : GroupAnalysis
    clusters, regions : dict of list
        The columns of group_clusters.tsv and group_regions.tsv, by name.
    """

    analysis: GroupAnalysis
    clusters: dict[str, list]
    regions: dict[str, list]


def run_group(
    source: Path | str,
    folder: Path | str,
    design: Path | str | None = None,
    *,
    covariates: Sequence[str] | str | None = None,
    correlate: Sequence[str] | str = (),
    measure: GroupMeasure = GroupOptions.measure,
    fwhm: float = GroupOptions.fwhm,
    cluster_p: float = GroupOptions.cluster_p,
    permutations: int = GroupOptions.permutations,
    seed: int = GroupOptions.seed,
    standard_space: bool = False,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> GroupResults:
    """Compute and write group maps, regional tables and permutation tests.

    Parameters
    ----------
    source : path
        The output directory of a batch, or any directory of fitted scans.
    folder : path
        The output directory.
    design : path, optional
        A table of subject, condition, group and other variables. Default: those of the batch.
    covariates : str or sequence of str, optional
        Columns of `design`. Default: all its other columns.
    correlate : str or sequence of str
        Numeric columns of `design` to correlate with `measure`.
    measure : {"amplitude", "gamma", "occupancy"}
        The map that is tested.
    fwhm : float
        Width of the Gaussian smoothing before each test, in mm.
    cluster_p : float
        Two-sided uncorrected p-value below which voxels form clusters.
    permutations, seed : int
        Maximum number of permutations, and the seed from which they are drawn.
    standard_space : bool
        Whether the scans are in MNI space already.
    overwrite : bool
    progress : Progress

    Returns
    -------
    GroupResults
    """
    options = GroupOptions(measure, fwhm, cluster_p, permutations, seed)
    source, output_directory = Path(source), Path(folder)
    design_paths = [Path(design)] if design else []
    guard = OutputGuard(ResultKind.GROUP, design_paths, overwrite)
    guard.check_directory(output_directory, GROUP_RECORD_NAME, "group_design.tsv")
    entries, notes = list_fitted_scans(source)
    rows_by_name, design_notes = _build_design(
        entries,
        design,
        [covariates] if isinstance(covariates, str) else covariates,
        [correlate] if isinstance(correlate, str) else correlate,
    )
    entries = [entry for entry in entries if entry.name in rows_by_name]
    # A subject's misfit cancels in a paired difference, so discounting it would only add noise.
    allow_misfit = not is_within_subject_design(rows_by_name.values())
    scans, scan_notes = load_scans(
        source, entries, standard_space, allow_misfit, scale_progress(progress, 0, 0.4)
    )
    tracers = sorted({scan.tracer for scan in scans.values() if scan.tracer})
    if not design and sum(identify_tracer(name) is not None for name in tracers) > 1:
        raise InputError(_SEVERAL_TRACERS_MESSAGE)
    notes += design_notes + scan_notes
    design_rows = [rows_by_name[name] for name in scans]
    if len({(row.subject, row.condition) for row in design_rows}) < len(design_rows):
        message = "Repeated scans of a subject in one condition were averaged."
        notes.append(Note("repeated_scans_averaged", "info", message))

    grid = next(iter(scans.values())).grid
    summaries = [scan.summary for scan in scans.values()]
    analysis = analyse_group(
        design_rows, summaries, grid, options, scale_progress(progress, 0.4, 0.7)
    )
    analysis = replace(analysis, notes=(*notes, *analysis.notes))
    results = GroupResults(
        analysis,
        tables.build_group_cluster_table(analysis, grid is MNI_2MM),
        tables.build_group_region_table(analysis),
    )
    record_paths = [get_record_path(source, entry) for entry in entries if entry.name in scans]
    record: GroupRecord = {
        "space": _STANDARD_SPACE_NAME if grid is MNI_2MM else "",
        "simulated": any(scan.is_simulated for scan in scans.values()),
        "tracers": tracers,
        "measure": measure,
        "misfit_discounted": allow_misfit,
        "fwhm": fwhm,
        "cluster_p": cluster_p,
        "permutations": permutations,
        "seed": seed,
        "covariates": list(design_rows[0].covariates),
        "correlates": list(design_rows[0].correlates),
        "inputs": [
            {"name": path.name, "sha256": compute_checksum([path])}
            for path in design_paths + record_paths
        ],
        "notes": [note.message for note in analysis.notes],
    }
    design_table = rows_to_columns(
        [
            {"scan": name, "subject": row.subject, "condition": row.condition, "group": row.group}
            | {**row.covariates, **row.correlates}
            for name, row in zip(scans, design_rows, strict=True)
        ]
    )
    progress(0.7, "Writing the maps and the report")
    schedules = [scan.frames for scan in scans.values()]
    _save_results(output_directory, results, design_table, record, schedules, guard)
    return results


def _build_design(
    entries: list[ManifestEntry],
    design: Path | str | None,
    covariates: Sequence[str] | None,
    correlates: Sequence[str],
) -> tuple[dict[str, DesignRow], list[Note]]:
    """Return the design rows by scan name, from the table `design` or else from `entries`."""
    if design:
        rows, notes = read_design_table(Path(design), entries, covariates, correlates)
    elif names := [*(covariates or ()), *correlates]:
        raise InputError(
            f"There is no design table to read {', '.join(names)} from. Give one, such as the "
            "dataset's participants.tsv (--design)."
        )
    else:
        notes = []
        rows = {
            entry.name: DesignRow(
                entry.subject,
                entry.condition,
                entry.group,
                is_rest=is_rest_condition(entry.condition),
            )
            for entry in entries
        }
    # A table with a row per subject selects the scans of every tracer, which would be averaged.
    tracers = {name: bids.parse_entities(name).get("trc") for name in rows}
    cells = {(row.subject, row.condition, tracers[name]) for name, row in rows.items()}
    is_averaged = len({cell[:2] for cell in cells}) < len(cells)
    if is_averaged or (not design and len(set(tracers.values())) > 1):
        raise InputError(_SEVERAL_TRACERS_MESSAGE)
    return rows, notes


def _save_results(
    output_directory: Path,
    results: GroupResults,
    design_table: dict[str, list],
    record: GroupRecord,
    schedules: list[Frames],
    guard: OutputGuard,
) -> None:
    """Write the results and the report, and delete the stale files of a previous analysis."""
    from napari_lpnt.report.pet_group import write_group_report

    analysis, template = results.analysis, None
    if record["space"]:
        tissues = load_tissue_maps()
        t1_weighted = 0.55 * tissues.grey + tissues.white + 0.1 * tissues.csf
        template = SpatialNormalization().resample_to_standard(Volume(t1_weighted, HEAD_GRID))
    columns_by_stem = {
        "group_clusters": results.clusters,
        "group_regions": results.regions,
        "group_subjects": tables.build_group_subject_table(analysis),
        "group_timecourses": tables.build_group_time_course_table(analysis),
        "group_design": design_table,
    }
    previous_files = list_group_files(output_directory)
    dataset_files = {output_directory / name for name in DATASET_FILE_NAMES} - previous_files
    with guard.write_directory(output_directory) as staging_directory:
        # The directory of a batch, or of any other dataset, keeps its own description.
        if not any(path.exists() for path in dataset_files):
            write_dataset_files(staging_directory, "lp-ntPET group results", GROUP_FILE_PATTERNS)
        report_path = staging_directory / "group.html"
        write_group_report(
            report_path, analysis, results.clusters, results.regions, template, record, schedules
        )
        write_group_results(staging_directory, analysis, template, columns_by_stem, record)
    guard.remove_files(previous_files - list_group_files(output_directory))
