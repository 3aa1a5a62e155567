"""Label images and their label names."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.io.core.paths import find_inherited_files, get_sibling_path
from napari_lpnt.io.core.text_files import read_text
from napari_lpnt.io.images.freesurfer_labels import FREESURFER_LABEL_NAMES
from napari_lpnt.io.tables.table import read_table, write_table

# A label of 3 stored as a scaled integer is read as 2.99995, or as 2.98 from 8 bits.
_ROUNDING_TOLERANCE = 0.03
_FREESURFER_KEYWORDS = ("aseg", "aparc", "wmparc", "gtmseg")


def round_to_labels(data: np.ndarray) -> np.ndarray | None:
    """Convert an array of near-integers to labels.

    Parameters
    ----------
    data : ndarray
        Voxel values.

    Returns
    -------
    ndarray of int32 or None
        None if any value is not near an integer, or if all non-zero values round to 0.
    """
    with np.errstate(invalid="ignore"):
        if np.array_equal(labels := data.astype(np.int32), data):
            return labels
        rounded = np.rint(data)
        is_integer = np.abs(data - rounded).max() <= _ROUNDING_TOLERANCE
        if not (is_integer and np.abs(rounded).max() < 2**31):
            return None
    return rounded.astype(np.int32) if rounded.any() else None


def list_label_values(labels: np.ndarray) -> list[int]:
    """Return the sorted non-zero values of the integer array `labels`."""
    values = labels.ravel("K")
    # Only the first voxel of each run of equal values needs to be sorted.
    run_values = np.r_[values[:1], values[1:][values[1:] != values[:-1]]]
    return [value for value in np.unique(run_values).tolist() if value]


def convert_to_volume(scan: Scan) -> Volume:
    """Convert a static scan to a volume.

    Parameters
    ----------
    scan : Scan
        Image with one frame. Label names are looked up from its `source`.

    Returns
    -------
    Volume
        int32 labels with their names if all values are near-integers, otherwise the scan's values.
    """
    labels = round_to_labels(scan.data[..., 0])
    if labels is None:
        return Volume(scan.data[..., 0], scan.grid)
    label_names = _read_label_names(scan.source, labels) if scan.source else {}
    return Volume(labels, scan.grid, label_names)


def find_label_table(image_path: Path) -> Path | None:
    """Return the BIDS dseg.tsv that `image_path` inherits, or the one in its directory."""
    paths = [image_path.absolute().with_name("dseg.tsv"), *find_inherited_files(image_path, ".tsv")]
    return paths[-1] if paths[-1].is_file() else None


def _read_label_names(image_path: Path, labels: np.ndarray) -> dict[int, str]:
    """Read names from the image's BIDS dseg.tsv, or otherwise from FreeSurfer's lookup table."""
    values = set(list_label_values(labels))
    if table_path := find_label_table(image_path):
        table = read_table(table_path, expected_columns=["index", "name"]).drop_summary_rows()
        value_column = table.find_column("index", "id", "value")
        name_column = table.find_column("name", "label", "region")
        if value_column and name_column:
            pairs = zip(
                table.parse_floats(value_column, allow_missing=True),
                table.get_strings(name_column),
                strict=True,
            )
            return {int(value): name for value, name in pairs if value in values and name}
    has_freesurfer_name = any(word in image_path.name.lower() for word in _FREESURFER_KEYWORDS)
    if not has_freesurfer_name and image_path.suffix.lower() not in (".mgz", ".mgh"):
        return {}
    lookup_table = FREESURFER_LABEL_NAMES | _read_freesurfer_lookup_table()
    # An MRI or a binary mask in MGZ contains 1 or unlisted values; a segmentation does not.
    if not has_freesurfer_name and (1 in values or not values <= lookup_table.keys()):
        return {}
    return {value: lookup_table[value] for value in sorted(values) if value in lookup_table}


def _read_freesurfer_lookup_table() -> dict[int, str]:
    home = os.environ.get("FREESURFER_HOME")
    if not home or not (path := Path(home, "FreeSurferColorLUT.txt")).is_file():
        return {}
    rows = [line.split() for line in read_text(path).splitlines()]
    return {int(row[0]): row[1] for row in rows if len(row) > 1 and row[0].isdecimal()}


def write_label_names(image_path: Path, label_names: Mapping[int, str]) -> None:
    """Write `label_names` as the BIDS dseg.tsv with the stem of `image_path`."""
    columns: dict[str, list] = {"index": list(label_names), "name": list(label_names.values())}
    write_table(get_sibling_path(image_path, ".tsv"), columns)
