"""Layer data for a measured DaT scan. Independent of Qt, so a worker thread can build them."""

from collections.abc import Collection
from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap

from napari_lpnt.imaging.resample import resample_volume
from napari_lpnt.imaging.spaces import MNI_1MM, build_standard_grid
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.plugin.layers.conversion import (
    build_labels_layer,
    build_layer_options,
    build_scan_color_bar,
    to_viewer,
)
from napari_lpnt.plugin.layers.maps import build_map_layer, build_outline_layer
from napari_lpnt.plugin.layers.state import LayerData, LayerRole
from napari_lpnt.plugin.spect.session import LAYER_NAMES, ScanEvaluation, ScanInputs
from napari_lpnt.report.spect_style import (
    LABEL_COLORS,
    SEVERITY_COLORS,
    compute_sbr_limits,
    compute_striatal_peak,
    get_label_scores,
)
from napari_lpnt.report.spect_table import DISPLAY_SIDES, Cell, build_ratio_rows, get_severity
from napari_lpnt.spect.maps import Z_LIMIT, compute_striatal_slab, compute_symmetric_limit
from napari_lpnt.spect.measured import MeasuredScan
from napari_lpnt.spect.regions import SbrRegions
from napari_lpnt.spect.registered_scan import RegisteredScan

# MNI point, in mm, in the right putamen. Its axial and coronal planes also cross the caudate.
STRIATAL_POINT_MM = np.array([24.0, 8, 2])
_STRIATAL_GRID = build_standard_grid(1, 60, (-56, 58), (-40, 52))
# MNI (x, y), in mm, of the caption of each right-sided region, outside the striatum.
_CAPTION_POSITIONS_MM = {
    "caudate": (24, 44),
    "anterior_putamen": (56, 18),
    "posterior_putamen": (56, -22),
}
_SCORE_POSITION_MM = (0, 68)
_OUTLINE_Z_LIMITS = (-3.0, 3.0)
# Keeps the striata darker than the light outlines that the user is placing on them.
_PROVISIONAL_LIMIT_FACTOR = 1.5


def build_review_layers(registered: RegisteredScan, regions: SbrRegions) -> list[LayerData]:
    """Build the counts, scaled to the striatal maximum as for visual reading, and the regions."""
    return [_build_counts_layer(registered), _build_regions_layer(regions)]


def build_result_layers(
    inputs: ScanInputs, evaluation: ScanEvaluation, roles: Collection[LayerRole]
) -> dict[LayerRole, LayerData]:
    """Build the layers of a registered scan, in MNI space.

    Parameters
    ----------
    inputs : ScanInputs
        Scan to display, with its regions.
    evaluation : ScanEvaluation
        Its ratios and assessment, if any.
    roles : collection of LayerRole
        Requested layers.

    Returns
    -------
    dict of LayerRole to LayerData
        The requested layers for which data exist.
    """
    layers = {}
    if measured := evaluation.displayed_scan:
        layers = _build_map_layers(measured, evaluation.other_visits, roles)
        layers |= _build_annotation_layers(measured, roles)
    if (role := LayerRole.REGISTERED_SCAN) in roles:
        # Grey under the maps, which have colours of their own.
        layers[role] = _build_counts_layer(inputs.registered, colormap="gray")
    if (role := LayerRole.REGIONS) in roles:
        layers[role] = _build_regions_layer(inputs.regions)
    return layers


def _build_map_layers(
    measured: MeasuredScan, other_visits: Collection[MeasuredScan], roles: Collection[LayerRole]
) -> dict[LayerRole, LayerData]:
    maps = measured.compute_maps()
    sbr_style = {"palette": "activity", "limits": compute_sbr_limits([measured, *other_visits])}
    layers: dict[LayerRole, LayerData] = {}
    if (role := LayerRole.SBR) in roles:
        layers[role] = _build_layer(maps["SBR"], role, "SBR", **sbr_style)
    if (role := LayerRole.SLAB) in roles:
        layers[role] = _build_layer(compute_striatal_slab(maps["SBR"]), role, "SBR", **sbr_style)
    # Red indicates disease: a low z-score, or a positive contribution.
    if (role := LayerRole.Z_MAP) in roles and "z" in maps:
        limits = -Z_LIMIT, Z_LIMIT
        layers[role] = _build_layer(
            maps["z"], role, "Voxel z", palette="diverging_reversed", limits=limits
        )
    if (role := LayerRole.CONTRIBUTION) in roles and (volume := maps.get("contribution")):
        limit = compute_symmetric_limit(volume)
        layers[role] = _build_layer(
            volume, role, "Contribution", palette="diverging", limits=(-limit, limit)
        )
    return layers


def _build_annotation_layers(
    measured: MeasuredScan, roles: Collection[LayerRole]
) -> dict[LayerRole, LayerData]:
    layers: dict[LayerRole, LayerData] = {}
    scores, assessment = get_label_scores(measured), measured.assessment
    outlined = {label: score.z for label, score in scores.items() if score.status != "normal"}
    if (role := LayerRole.Z_OUTLINES) in roles and outlined:
        layers[role] = build_outline_layer(
            Volume(resample_volume(measured.regions.volume, _STRIATAL_GRID), _STRIATAL_GRID),
            outlined,
            LAYER_NAMES[role],
            "Region z",
            palette="diverging_reversed",
            limits=_OUTLINE_Z_LIMITS,
        )
    if (role := LayerRole.VALUES) in roles:
        layers[role] = _build_text_layer(_format_region_values(measured), role)
    if (role := LayerRole.SCORE) in roles and assessment and assessment.score is not None:
        text = (
            f"{str(assessment.verdict).capitalize()}\n{assessment.classifications[0].method.name} "
            f"score {assessment.score:+.2f}, P(abnormal) {assessment.probability_text}"
        )
        caption = Cell(text, get_severity(assessment.verdict))
        layers[role] = _build_text_layer({_SCORE_POSITION_MM: caption}, role)
    return layers


def _build_layer(volume: Volume, role: LayerRole, quantity: str, **options: Any) -> LayerData:
    name = LAYER_NAMES[role]
    return build_map_layer(volume, name, quantity, role=role, interpolation2d="linear", **options)


def _build_counts_layer(registered: RegisteredScan, **options: Any) -> LayerData:
    counts, bar = registered.mni_image, build_scan_color_bar(registered.scan)
    # A provisional placement can miss the striata, which its peak would then saturate.
    peak = None if registered.registration_error else compute_striatal_peak(counts)
    upper = peak or _PROVISIONAL_LIMIT_FACTOR * float(np.nanmax(registered.scan.data))
    style = {"unit": bar.unit, "palette": "activity", "limits": (0, upper)} | options
    return _build_layer(counts, LayerRole.REGISTERED_SCAN, bar.quantity, **style)


def _build_regions_layer(regions: SbrRegions) -> LayerData:
    # A DirectLabelColormap would make napari JIT-compile for seconds on the GUI thread.
    colormap, role = CyclicLabelColormap(["transparent", *LABEL_COLORS.values()]), LayerRole.REGIONS
    return build_labels_layer(
        regions.volume, LAYER_NAMES[role], role=role, colormap=colormap, opacity=0.8
    )


def _format_region_values(measured: MeasuredScan) -> dict[tuple[int, int], Cell]:
    rows, captions = build_ratio_rows(measured), {}
    for region, (x, y) in _CAPTION_POSITIONS_MM.items():
        for side, sbr, z in zip(DISPLAY_SIDES, rows[region].scored, rows[region].z, strict=True):
            text = sbr.text if z.is_missing else f"{sbr.text}\nz {z.text}"
            captions[x if side == "right" else -x, y] = Cell(text, z.severity)
    return captions


def _build_text_layer(captions: dict[tuple[int, int], Cell], role: LayerRole) -> LayerData:
    """Build a points layer of `captions`, keyed by MNI (x, y) in the striatal plane."""
    points = np.array([(x, y, STRIATAL_POINT_MM[2]) for x, y in captions])
    options = build_layer_options(
        MNI_1MM,
        LAYER_NAMES[role],
        role=role,
        text={
            "string": [caption.text for caption in captions.values()],
            "color": [SEVERITY_COLORS[caption.severity] for caption in captions.values()],
            "size": 9,
        },
        size=1,
        face_color="transparent",
        border_color="transparent",
    )
    return to_viewer(points, MNI_1MM) - options["translate"], options, "points"
