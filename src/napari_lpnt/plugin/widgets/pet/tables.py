"""Columns, headings and cell formats of the cluster and region tables."""

import math
from collections.abc import Sequence

from napari_lpnt.report.labels import argsort_right_first

_INTERVAL = "with its 95% interval, from a refit of the mean curve"
# Heading and tooltip by column name.
_COLUMNS = {
    "cluster": ("#", "Clusters are numbered from the strongest."),
    "region": ("Region", "The region, or the one that contains most of the cluster."),
    "contrast": ("Contrast", "The events that are compared."),
    "side": ("Side", "The patient's side."),
    "voxels": ("Voxels", "Size in voxels."),
    "volume_ml": ("mL", "Volume in millilitres."),
    "p_corrected": ("Corr. p", "The probability of a cluster as strong anywhere in a null scan."),
    "pvalue": (
        "Uncorr. p",
        "Corrected for the number of events, but not of regions.",
    ),
    "significant": ("Significant", "Under the selected test, not corrected for the regions."),
    "occupancy": ("Occupancy %", f"Peak occupancy in %, {_INTERVAL}."),
    "gamma": ("γ (1/min)", f"Magnitude of the release per minute, {_INTERVAL}."),
    "tD": ("Onset (min)", f"Minutes after injection, {_INTERVAL}."),
    "tP": ("Peak (min)", f"Minutes after injection, {_INTERVAL}."),
    "occupancy_difference": ("Δ occupancy %", "In percentage points, with its 95% interval."),
    "gamma_difference": ("Δγ (1/min)", "Per minute, with its 95% interval."),
    "BPND": ("BPND", "Binding potential at baseline (no unit)."),
    "BPND_mrtm": ("MRTM BPND", "Binding potential from MRTM (no unit)."),
    "BPND_rest": ("Rest BPND", "From MRTM, in the rest scan."),
    "BPND_task": ("Task BPND", "From MRTM, which has no term for a release, in this scan."),
    "delta_BPND": ("ΔBPND", "Rest minus task. One pair of scans gives no test of it."),
    "delta_BPND_percent": ("ΔBPND %", "In percent of the rest scan's BPND."),
    "end_min": ("Until (min)", "The end of the frames that were fitted."),
    "peak": ("Peak (mm)", "The strongest voxel: x, y, z in the scan's RAS millimetres."),
    "mni": ("MNI (mm)", "The strongest voxel in MNI millimetres."),
    "t_star": ("t* (min)", "The fit starts this many minutes after injection."),
    "note": ("Note", "Why a region could not be fitted or tested."),
}
# Empty in a row that is not significant, where they would describe noise.
_MAGNITUDE_COLUMNS = frozenset({"occupancy", "gamma", "tD", "tP"})
_DECIMAL_COUNTS = {
    **dict.fromkeys(("BPND", "BPND_mrtm", "BPND_rest", "BPND_task", "delta_BPND"), 2),
    "delta_BPND_percent": 1,
}
CLUSTER_SUMMARY_COLUMNS = ("cluster", "side", "voxels", "p_corrected", "occupancy")
REGION_SUMMARY_COLUMNS = ("region", "pvalue", "BPND", "occupancy")


def format_result_table(
    table: dict[str, list], column_names: Sequence[str] = tuple(_COLUMNS)
) -> tuple[dict[str, str], Sequence[list[object]]]:
    """Convert a result table to the arguments of `TableView.set_rows`.

    Parameters
    ----------
    table : dict of str to list
        Cluster or region table, by column.
    column_names : sequence of str
        Columns to display if `table` has them. Coordinates and intervals share one cell.

    Returns
    -------
    tooltips : dict of str to str
        Tooltip by heading.
    rows : sequence of list
        Cell values, formatted on access. Regions are in the order of `argsort_right_first`.
    """
    available_names = [name for name in column_names if name in table or f"{name}_x" in table]
    return dict(_COLUMNS[name] for name in available_names), _LazyRows(table, available_names)


class _LazyRows(Sequence):
    """Formats a row only when the view requests it."""

    def __init__(self, table: dict[str, list], column_names: list[str]) -> None:
        self._table, self._column_names = table, column_names
        is_regional = "region" in table and "cluster" not in table
        self._order = argsort_right_first(table["region"]) if is_regional else range(len(self))

    def __len__(self) -> int:
        return len(next(iter(self._table.values()), ()))

    def __getitem__(self, row_index: int) -> list[object]:  # type: ignore[override]
        return [self._format_cell(name, self._order[row_index]) for name in self._column_names]

    def _format_cell(self, name: str, row_index: int) -> object:
        table = self._table
        if f"{name}_x" in table:
            point = [table[f"{name}_{axis}"][row_index] for axis in "xyz"]
            return ", ".join(map(str, map(round, point))) if math.isfinite(point[0]) else None
        if (
            name in _MAGNITUDE_COLUMNS
            and "significant" in table
            and not table["significant"][row_index]
        ):
            return None
        value = table[name][row_index]
        if f"{name}_low" in table and math.isfinite(low := table[f"{name}_low"][row_index]):
            high, spec = table[f"{name}_high"][row_index], ".2g" if "gamma" in name else "z.0f"
            return f"{value:{spec}} ({low:{spec}} to {high:{spec}})"
        if name in _DECIMAL_COUNTS and math.isfinite(value):
            return f"{value:z.{_DECIMAL_COUNTS[name]}f}"
        return {True: "yes", False: "no"}[value] if isinstance(value, bool) else value
