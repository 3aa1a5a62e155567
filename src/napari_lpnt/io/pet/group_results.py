"""The output directory of a group analysis: its maps, tables and record.

In version 1 of the record, "pvalue" and "significant" are corrected by the maximum t, and the maps
have no "unit". Version 2 corrects them by cluster mass, and lists the inputs and every file.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypedDict

import numpy as np

from napari_lpnt.columns import columns_to_rows
from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.io.core.atomic_write import list_staged_files
from napari_lpnt.io.core.versioned_json import read_record, write_json, write_record
from napari_lpnt.io.images.loader import open_volume
from napari_lpnt.io.images.nifti import write_nifti
from napari_lpnt.io.tables.table import read_table, write_table
from napari_lpnt.pet.group.options import MEASURE_LABELS
from napari_lpnt.pet.group.results import (
    GroupAnalysis,
    GroupContrast,
    GroupSummary,
    append_event,
)

GROUP_RECORD_NAME = "lpnt_group.json"
# The names that BIDS does not define.
GROUP_FILE_PATTERNS = ("*_stat-*", "*_anat.nii.gz", "group*", GROUP_RECORD_NAME, "figures")
_FORMAT, _VERSION = "group results", 2
_MAP_KEYS = ("name", "kind", "file")
_TEXT_COLUMNS = {"comparison", "higher", "region", "effect_size_type", "significant"}
_SUFFIXES_BY_KIND = {"significant": "mask", "clusters": "dseg"}


class GroupRecord(TypedDict):
    """The stored keys that describe the analysis. "space" is "" for the scans' native grid."""

    space: str
    simulated: bool
    tracers: list[str]
    measure: str
    misfit_discounted: bool
    fwhm: float
    cluster_p: float
    permutations: int
    seed: int
    covariates: list[str]
    correlates: list[str]
    inputs: list[dict[str, str]]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class GroupMap:
    """One stored map.

    Attributes
    ----------
    name : str
        Display name, such as "task vs rest: t".
    kind : str
        "template", or the value of the "stat" entity in the file name.
    volume : Volume
    unit : str
    """

    name: str
    kind: str
    volume: Volume
    unit: str = ""

    @property
    def title(self) -> str:
        """The name of the summary or comparison that the map belongs to."""
        return self.name.removesuffix(f": {self.kind}")


class _MapValues(NamedTuple):
    kind: str
    event: int | None
    values: np.ndarray
    description: str
    unit: str = ""


def write_group_results(
    directory: Path,
    analysis: GroupAnalysis,
    template: Volume | None,
    tables: Mapping[str, Mapping[str, list]],
    record: GroupRecord,
) -> None:
    """Write the maps with their sidecars, the tables, and the record.

    Parameters
    ----------
    directory : Path
        A staging directory. The record also lists the files that are already in it.
    analysis : GroupAnalysis
    template : Volume or None
        Anatomical underlay, if the analysis is in standard space.
    tables : mapping
        The columns of each TSV file, by file stem.
    record : GroupRecord
    """
    prefix, entries = f"space-{record['space']}_" if record["space"] else "", []
    if template:
        file_name = f"{prefix}desc-template_anat.nii.gz"
        write_nifti(directory / file_name, template.data, template.grid)
        entries.append({"name": "template", "kind": "template", "file": file_name})
    # The keys of correlations come first, so that their labels are the names of their variables.
    contrasts = sorted(analysis.contrasts, key=lambda contrast: not contrast.is_correlation)
    map_sets = [
        ((c.title, c.design), _list_contrast_maps(c, analysis.options.measure)) for c in contrasts
    ] + [((s.name, f"{s.group}\n"), _list_summary_maps(s, analysis)) for s in analysis.summaries]
    keys_by_label: dict[str, tuple[str, str]] = {}
    for key, maps in map_sets:
        title = key[0]
        label = "".join(word[:1].upper() + word[1:] for word in re.findall(r"[^\W_]+", title))
        label = label[:1].lower() + label[1:] or "unnamed"
        # Titles that differ only in case or punctuation must not map to the same file name.
        while keys_by_label.setdefault(label.casefold(), key) != key:
            label += "2"
        for kind, event, values, description, unit in maps:
            entities = f"{prefix}{f'event-{event}_' if event else ''}desc-{label}_stat-{kind}"
            stem = f"{entities}_{_SUFFIXES_BY_KIND.get(kind, 'statmap')}"
            data = analysis.to_volume(values).data
            write_nifti(directory / f"{stem}.nii.gz", data, analysis.grid, record["simulated"])
            write_json(directory / f"{stem}.json", {"Description": description, "Units": unit})
            name = f"{append_event(title, event)}: {kind}"
            entries.append({"name": name, "kind": kind, "file": f"{stem}.nii.gz", "unit": unit})
    for stem, columns in tables.items():
        write_table(directory / f"{stem}.tsv", columns)
    files = sorted(path.as_posix() for path in list_staged_files(directory))
    fields = {**record, "maps": entries, "files": files}
    write_record(directory / GROUP_RECORD_NAME, _FORMAT, _VERSION, fields)


def _list_summary_maps(summary: GroupSummary, analysis: GroupAnalysis) -> Iterator[_MapValues]:
    description = "Fraction of the n subjects in whom the voxel is in a significant cluster"
    yield _MapValues("probability", None, summary.means["active"], description)
    for name in ("gamma", "occupancy"):
        label, unit = MEASURE_LABELS[name]
        description = f"{label}, averaged. It is above zero even with no release."
        yield _MapValues(name, None, summary.means[name], description, unit)
    description = "Signed amplitude of one fixed response shape, averaged"
    for event, values in zip(analysis.events, summary.amplitudes, strict=True):
        yield _MapValues("amplitude", event, values, description, MEASURE_LABELS["amplitude"][1])
    description = "Subjects whose mask contains the voxel"
    yield _MapValues("n", None, summary.voxel_subject_counts, description)


def _list_contrast_maps(contrast: GroupContrast, measure: str) -> Iterator[_MapValues]:
    test, fit, event = contrast.test, contrast.test.fit, contrast.event
    unit = MEASURE_LABELS[measure][1]
    if contrast.is_correlation:
        description = f"Partial correlation of smoothed {measure} with {contrast.first}"
        yield _MapValues("r", event, fit.r, description)
        description = f"Change of smoothed {measure} per unit of {contrast.first}"
        yield _MapValues("slope", event, fit.effect, description, f"{unit} per unit")
    else:
        description = f"Smoothed {measure}: {contrast.first} minus {contrast.second}"
        yield _MapValues("difference", event, fit.effect, description, unit)
    yield _MapValues("t", event, fit.t, f"t statistic, {contrast.design}")
    description = "Two-sided permutation p of the voxel's cluster, corrected by the maximum mass"
    yield _MapValues("pvalue", event, test.cluster_p_value, description)
    description = "Two-sided permutation p of the voxel, corrected by the maximum t"
    yield _MapValues("pvoxel", event, test.max_t_p_value, description)
    description = "Clusters with a corrected p of at most 0.05"
    yield _MapValues("significant", event, test.significant, description)
    description = "Significant clusters, numbered as in group_clusters.tsv"
    yield _MapValues("clusters", event, test.significant_labels, description)
    description = "Compared subjects whose mask contains the voxel"
    yield _MapValues("n", event, fit.subject_counts, description)


def is_group_results(path: Path) -> bool:
    """Return whether `path` is the output directory of a group analysis, or its record."""
    return (path / GROUP_RECORD_NAME).is_file() or path.name == GROUP_RECORD_NAME


def list_group_files(directory: Path) -> set[Path]:
    """Return the files that the record in `directory` lists; none if there is no record."""
    if not is_group_results(directory):
        return set()
    record = read_record(directory / GROUP_RECORD_NAME, _FORMAT, _VERSION)
    maps = [path for _, _, path, _ in _parse_map_entries(record, directory)]
    sidecars = [directory / f"{path.name.removesuffix('.nii.gz')}.json" for path in maps]
    # Version 1 has no "files". It wrote this figure only if there were comparisons.
    names = record.get("files", [f"figures/group_desc-comparisons.{e}" for e in ("png", "svg")])
    files = [
        directory / ("figures" if path.parent.name == "figures" else "") / Path(path.name).name
        for path in (PurePosixPath(str(name)) for name in names)
    ]
    return {*maps, *sidecars, *files}


def read_group_maps(path: Path) -> list[GroupMap]:
    """Return the maps of the output directory or record at `path`, with any template first."""
    directory = path if path.is_dir() else path.parent
    record = read_record(directory / GROUP_RECORD_NAME, _FORMAT, _VERSION)
    entries = _parse_map_entries(record, directory)
    return [GroupMap(name, kind, open_volume(file), unit) for name, kind, file, unit in entries]


def read_group_tables(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of the "clusters" and "regions" tables that the results at `path` have."""
    tables: dict[str, list[dict[str, Any]]] = {}
    for name in ("clusters", "regions"):
        table_path = (path if path.is_dir() else path.parent) / f"group_{name}.tsv"
        if not table_path.is_file():
            continue
        tables[name] = []
        if len(table_path.read_bytes().strip().splitlines()) > 1:
            table = read_table(table_path, _TEXT_COLUMNS)
            columns = {
                column: table.get_strings(column)
                if column in _TEXT_COLUMNS
                else table.parse_floats(column, allow_missing=True).tolist()
                for column in table.columns
            }
            tables[name] = columns_to_rows(columns)
    return tables


def _parse_map_entries(record: dict[str, Any], directory: Path) -> list[tuple[str, str, Path, str]]:
    """Return the name, kind, path and unit of each map. Paths cannot leave `directory`."""
    try:
        entries = [
            [*(str(entry[key]) for key in _MAP_KEYS), str(entry.get("unit", ""))]
            for entry in record["maps"]
        ]
    except KeyError, TypeError:
        raise InputError(
            f"{directory / GROUP_RECORD_NAME} is damaged: 'maps' is missing or invalid."
        ) from None
    return [(name, kind, directory / Path(file).name, unit) for name, kind, file, unit in entries]
