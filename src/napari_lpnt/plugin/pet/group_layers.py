"""Conversion of a group results directory to layer data."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_lpnt.imaging.volume import Volume
from napari_lpnt.io.pet.group_results import GroupMap, read_group_maps, read_group_tables
from napari_lpnt.plugin.layers.conversion import build_image_layer
from napari_lpnt.plugin.layers.maps import Limits, Palette, build_map_layer
from napari_lpnt.plugin.layers.state import LayerData, LayerRole

# Kind: the quantity on the colour bar, the palette, and any fixed limits. Bottom layer first.
_STYLES: dict[str, tuple[str, Palette, Limits | None]] = {
    "n": ("Subjects", "activity", None),
    "gamma": ("Mean γ", "positive", None),
    "occupancy": ("Mean occupancy", "positive", None),
    "amplitude": ("Mean amplitude", "diverging", None),
    "probability": ("Probability of activation", "positive", (0, 1)),
    "pvalue": ("Corrected p", "p_value", None),
    "pvoxel": ("Corrected voxel p", "p_value", None),
    "difference": ("Difference", "diverging", None),
    "slope": ("Slope", "diverging", None),
    "t": ("t", "diverging", None),
    "r": ("r", "diverging", (-1, 1)),
}
# These have no layer, because the masked t or r map shows the same voxels.
_MASK_KINDS = ("significant", "clusters")


def load_group_layers(path: Path) -> list[LayerData]:
    """Read the maps of a group analysis as layers.

    Each comparison has one layer that carries its rows of the tables: its t or r map, masked to
    its significant clusters if it has any.

    Parameters
    ----------
    path : Path
        Group results directory or its JSON record.

    Returns
    -------
    list of LayerData
        Bottom layer first. Visible are the template and the first comparison with a significant
        cluster or, if there is none, the probability map with the largest sum.
    """
    group_maps, tables = read_group_maps(path), read_group_tables(path)
    maps_by_title: dict[str, dict[str, GroupMap]] = defaultdict(dict)
    for group_map in group_maps:
        maps_by_title[group_map.title][group_map.kind] = group_map
    masked_maps, tables_by_map = [], {}
    for title, maps in maps_by_title.items():
        if not {"t", "significant"} <= maps.keys():
            continue
        statistic, mask = maps.get("r", maps["t"]), maps["significant"].volume
        if mask.data.any():
            volume = Volume(np.where(mask.data > 0, statistic.volume.data, np.nan), mask.grid)
            statistic = replace(statistic, name=f"{statistic.name} in clusters", volume=volume)
            masked_maps.append(statistic)
        tables_by_map[statistic] = {
            name: [row for row in rows if row.get("comparison") == title]
            for name, rows in tables.items()
        }
    probability_maps = [group_map for group_map in group_maps if group_map.kind == "probability"]
    probability_maps.sort(key=lambda entry: -np.nansum(entry.volume.data))
    displayed_maps = (masked_maps or probability_maps)[:1]
    group_maps = [group_map for group_map in group_maps if group_map.kind not in _MASK_KINDS]
    kinds = ["template", *_STYLES]
    group_maps.sort(key=lambda entry: kinds.index(entry.kind) if entry.kind in kinds else 1)
    return [
        _build_layer(
            group_map,
            visible=group_map.kind == "template" or group_map in displayed_maps,
            tables=tables_by_map.get(group_map),
        )
        for group_map in sorted(group_maps + masked_maps, key=displayed_maps.count)
    ]


def _build_layer(group_map: GroupMap, **options: Any) -> LayerData:
    options |= {"dock": "pet", "role": LayerRole.GROUP_MAP}
    volume = Volume(group_map.volume.data.astype(np.float32, copy=False), group_map.volume.grid)
    if group_map.kind == "template":
        return build_image_layer(volume, "Template", **options)
    quantity, palette, limits = _STYLES.get(group_map.kind, (group_map.kind, "range", None))
    return build_map_layer(
        volume, group_map.name, quantity, group_map.unit, palette=palette, limits=limits, **options
    )
