"""A study's design table: subject, condition, group and covariates."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PureWindowsPath

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.io.core.paths import get_image_stem
from napari_lpnt.io.metadata.events import is_rest_condition
from napari_lpnt.io.pet.batch_manifest import ManifestEntry
from napari_lpnt.io.pet.bids_layout import parse_entities
from napari_lpnt.io.tables.number_parsing import is_number
from napari_lpnt.io.tables.table import Table, normalize_name, read_table
from napari_lpnt.notes import Note
from napari_lpnt.pet.group.contrasts import DesignRow

SCAN_COLUMNS = ("scan", "pet", "image", "path", "file", "filename")
_SUBJECT_COLUMNS = ("subject", "participant_id", "subject_id", "participant", "sub", "id")
_CONDITION_COLUMNS = ("condition", "task")
_GROUP_COLUMNS = ("group",)
_SESSION_COLUMNS = ("session", "session_id", "ses")
_FACTOR_COLUMNS = (*_SUBJECT_COLUMNS, *SCAN_COLUMNS, *_CONDITION_COLUMNS, *_GROUP_COLUMNS)
_MAX_LEVEL_COUNT = 5


def strip_entity_prefix(label: str) -> str:
    """Return `label` without surrounding whitespace and a leading "sub-" or "ses-"."""
    return re.sub(r"(?i)^(sub|ses)-", "", label.strip())


def read_factors(table: Table) -> tuple[list[str], list[str], list[str]]:
    """Return the subject, condition and group columns of `table`, with "" for missing values."""
    subjects = [strip_entity_prefix(label) for label in _read_labels(table, _SUBJECT_COLUMNS)]
    return subjects, _read_labels(table, _CONDITION_COLUMNS), _read_labels(table, _GROUP_COLUMNS)


def read_participant_groups(path: Path) -> dict[str, str]:
    """Return the group of each subject in a BIDS participants.tsv, or {} if `path` is missing."""
    if not path.is_file():
        return {}
    subjects, _, groups = read_factors(read_table(path, _SUBJECT_COLUMNS))
    return dict(zip(subjects, groups, strict=True))


def read_design_table(
    path: Path,
    scans: Sequence[ManifestEntry],
    covariate_names: Sequence[str] | None = None,
    correlate_names: Sequence[str] = (),
) -> tuple[dict[str, DesignRow], list[Note]]:
    """Read a design table and match its rows to fitted scans.

    Parameters
    ----------
    path : Path
        Each row describes one scan, or the scans of one subject that match its optional session
        and condition. A scan keeps its condition and group unless the table has that column.
    scans : sequence of ManifestEntry
    covariate_names : sequence of str, optional
        Default: every other non-empty column.
    correlate_names : sequence of str
        Numeric columns, which may have missing values. They are never covariates.

    Returns
    -------
    design_rows : dict of str to DesignRow
        By scan name, for the scans that have a row.
    notes : list of Note
        The unmatched scans and rows.
    """
    table = read_table(path, _FACTOR_COLUMNS)
    if not table.find_column(*SCAN_COLUMNS):
        table.require_column(*_SUBJECT_COLUMNS)
    subjects, conditions, groups = read_factors(table)
    files, sessions = _read_labels(table, SCAN_COLUMNS), _read_labels(table, _SESSION_COLUMNS)
    stems = [get_image_stem(Path(PureWindowsPath(file).name)) for file in files]
    scan_stems = {scan.name: get_image_stem(Path(scan.file_name or scan.name)) for scan in scans}
    file_counts = Counter(scan.file_name for scan in scans)

    def is_match(index: int, scan: ManifestEntry) -> bool:
        is_same_subject = _is_same_label(subjects[index], scan.subject)
        if files[index]:
            is_same_file = stems[index] == scan_stems[scan.name]
            is_unique_file = file_counts[scan.file_name] == 1
            return scan.name in (files[index], stems[index]) or (
                is_same_file and (is_unique_file or is_same_subject or not subjects[index])
            )
        session, condition = parse_entities(scan.name).get("ses", ""), conditions[index]
        if not is_same_subject or (
            sessions[index] and not _is_same_label(sessions[index], session)
        ):
            return False
        if not condition or any(
            _is_same_label(condition, name) for name in (scan.condition, session)
        ):
            return True
        # A new condition name renames a scan that the subject and session identify uniquely.
        is_new_name = not any(_is_same_label(condition, other.condition) for other in scans)
        scan_count = sum(_is_same_label(other.subject, scan.subject) for other in scans)
        return is_new_name and (bool(sessions[index]) or scan_count == 1)

    row_indices: dict[str, int] = {}
    for scan in scans:
        matches = [index for index in range(len(table)) if is_match(index, scan)]
        if len(matches) > 1:
            first, second = (table.rows[index].number for index in matches[:2])
            raise InputError(
                f"{path}: rows {first} and {second} both describe {scan.name}. Remove one, or "
                "distinguish them with a 'scan', 'session' or 'condition' column."
            )
        if matches:
            row_indices[scan.name] = matches[0]
    if not row_indices:
        raise InputError(
            f"{path} describes none of the fitted scans. The first scan is {scans[0].name}, with "
            f"subject '{scans[0].subject}' and condition '{scans[0].condition}'."
        )

    used_indices = sorted(set(row_indices.values()))
    factors = {_SUBJECT_COLUMNS: subjects, _GROUP_COLUMNS: groups, _CONDITION_COLUMNS: conditions}
    for names, labels in factors.items():
        if any(labels[index] for index in used_indices):
            _require_values(table, table.require_column(*names), used_indices)
    correlates = {
        name: table.parse_floats(table.require_column(name), allow_missing=True)
        for name in correlate_names
    }
    correlate_columns = {table.require_column(name) for name in correlate_names}
    covariates = _read_covariates(table, covariate_names, correlate_columns, used_indices)
    design_rows = {}
    for scan in (scan for scan in scans if scan.name in row_indices):
        index = row_indices[scan.name]
        condition = conditions[index] or scan.condition
        design_rows[scan.name] = DesignRow(
            _normalize_label(subjects[index]) if files[index] and subjects[index] else scan.subject,
            condition,
            groups[index] or scan.group,
            {name: float(values[index]) for name, values in covariates.items()},
            is_rest_condition(condition),
            {name: float(values[index]) for name, values in correlates.items()},
        )
    notes = []
    if unmatched := [scan.name for scan in scans if scan.name not in row_indices]:
        message = f"Excluded scans that have no row in the design: {', '.join(unmatched)}."
        notes.append(Note("scans_not_in_design", "warning", message))
    if unused := [str(row.number) for i, row in enumerate(table.rows) if i not in used_indices]:
        message = f"These rows of the design match no fitted scan: {', '.join(unused)}."
        notes.append(Note("design_rows_unmatched", "warning" if unmatched else "info", message))
    return design_rows, notes


@lru_cache(maxsize=4096)
def _normalize_label(label: str) -> str:
    """Return a key that is invariant to spreadsheet formatting: "1" for "sub-01", "01" and "1"."""
    label = strip_entity_prefix(label)
    # A final sign distinguishes labels such as "CS+" and "CS-".
    sign = label[-1] if label.endswith(("+", "-")) else ""
    return re.sub(r"^0+(?=\d+$)", "", normalize_name(label)) + sign


def _is_same_label(first: str, second: str) -> bool:
    return _normalize_label(first) == _normalize_label(second)


def _read_labels(table: Table, names: Sequence[str]) -> list[str]:
    return _unify_labels(table.get_optional_column(*names))


def _unify_labels(cells: list[str]) -> list[str]:
    """Replace variants in case, spacing, Unicode form or a final period by the first spelling."""
    spellings: dict[str, str] = {}
    keys = (" ".join(unicodedata.normalize("NFKC", cell).casefold().split()) for cell in cells)
    return [
        spellings.setdefault(key.rstrip("."), cell) for key, cell in zip(keys, cells, strict=True)
    ]


def _require_values(table: Table, column: str, row_indices: list[int], remedy: str = "") -> None:
    """Raise InputError if `column` is empty in any of `row_indices`."""
    cells = table.get_strings(column)
    for index in row_indices:
        if not cells[index]:
            raise table.build_cell_error(
                index, column, f"the value is missing. Fill it in{remedy}."
            )


def _read_covariates(
    table: Table, names: Sequence[str] | None, excluded_columns: set[str], row_indices: list[int]
) -> dict[str, np.ndarray]:
    """Return numeric columns unchanged, and categorical columns in treatment coding."""
    if names is None:
        factors = {table.find_column(name) for name in (*_FACTOR_COLUMNS, *_SESSION_COLUMNS)}
        columns = [c for c in table.columns if c not in factors and any(table.get_strings(c))]
    else:
        columns = [table.require_column(name) for name in names]
    covariates = {}
    for column in (column for column in columns if column not in excluded_columns):
        _require_values(table, column, row_indices, ", or name the covariates (--covariates)")
        cells = [label.casefold() for label in _unify_labels(table.get_strings(column))]
        levels = sorted({cells[index] for index in row_indices})
        if any(map(is_number, levels)):
            covariates[column] = table.parse_floats(column, allow_missing=True)
        elif len(levels) > _MAX_LEVEL_COUNT:
            raise InputError(
                f"{table.path}: the column '{column}' has {len(levels)} levels; a categorical "
                f"covariate may have at most {_MAX_LEVEL_COUNT}. Name the covariates "
                "(--covariates), or remove the column."
            )
        else:
            for level in levels[1:]:
                covariates[f"{column} = {level}"] = np.equal(cells, level).astype(float)
    return covariates
