"""Naming of exported regions, and their recognition when they are loaded again."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.resample import resample_volume
from napari_lpnt.imaging.spaces import MNI_1MM, SIDES, sample_volume
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.notes import Note
from napari_lpnt.spect.measurement import REFERENCES, REGION_SET, Reference
from napari_lpnt.spect.regions import (
    LABELS,
    REFERENCE_LABEL,
    SbrRegions,
    count_label_voxels,
    get_standard_regions,
    has_similar_volumes,
)
from napari_lpnt.spect.registered_scan import RegisteredScan

RESTORED_NOTE = Note("regions_restored", "info", "The regions were loaded from an export.")
_REGION_SET_SUFFIX = re.compile(r" \((.+)\)$")
_MIN_AGREEMENT = 0.98
_MAX_OFFSET_MM = 16


def build_export_volume(regions: SbrRegions) -> Volume:
    """Return the labels of `regions`. Unless the set is the built-in one, the names include it."""
    suffix = "" if regions.region_set == REGION_SET else f" ({regions.region_set})"
    names = {label: name + suffix for label, name in regions.label_names.items()}
    return replace(regions.volume, label_names=names)


def restore_exported_regions(
    label_image: Volume, registered: RegisteredScan, reference: Reference
) -> SbrRegions | None:
    """Convert an export of this program to regions of the set that it was exported from.

    Parameters
    ----------
    label_image : Volume
        In MNI space or on the grid of the scan, with or without its label names.
    registered : RegisteredScan
    reference : Reference
        If the export has another reference, the standard region replaces it.

    Returns
    -------
    SbrRegions or None
        None if `label_image` is not an export.
    """
    standard, names = get_standard_regions(reference), label_image.label_names
    base_names = {label: _REGION_SET_SUFFIX.sub("", name) for label, name in names.items() if label}
    has_export_names = any(
        base_names == standard.label_names | {REFERENCE_LABEL: f"{name} reference"}
        for name in REFERENCES
    )
    if not (has_export_names or not names) or label_image.data.max() != REFERENCE_LABEL:
        return None
    is_native = label_image.grid.is_equivalent(registered.image.grid)
    indices = np.argwhere(label_image.data > 0)
    points, values = label_image.grid.to_world(indices), label_image.data[tuple(indices.T)]
    if is_native:
        points = registered.normalization.to_standard(points)
    if not count_label_voxels(values).all():
        return None
    offsets_mm = _compute_striatal_offsets(standard, points, values)
    if np.abs(offsets_mm).max() > _MAX_OFFSET_MM:
        return None
    suffix = _REGION_SET_SUFFIX.search(names.get(1, ""))
    has_reference = not names or base_names == standard.label_names

    if not suffix and not registered.registration_error:
        for candidate in (standard, _translate_striata(standard, offsets_mm)):
            if _is_export_of(candidate, label_image, registered, is_native, has_reference):
                return candidate
    if not names:
        return None
    labels = _upsample_labels(label_image, registered if is_native else None, points, values)
    voxel_counts = count_label_voxels(labels[labels > 0])
    if not suffix and not has_similar_volumes(voxel_counts[:-1], standard.base_voxel_counts[:-1]):
        return None
    regions = SbrRegions(
        labels,
        reference,
        suffix[1] if suffix else REGION_SET,
        voxel_counts if suffix else standard.base_voxel_counts,
        notes=(RESTORED_NOTE,),
        is_from_scan_grid=is_native,
    )
    return regions if has_reference else regions.replace_reference(reference)


def _compute_striatal_offsets(
    standard: SbrRegions, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the (2, 3) offsets, in whole mm, from each standard striatum to the labelled one."""
    standard_points, standard_values = standard.labeled_voxels
    offsets_mm = []
    for side in SIDES:
        labels = [label for key, label in LABELS.items() if side in key]
        centroid = points[np.isin(values, labels)].mean(axis=0)
        offsets_mm.append(centroid - standard_points[np.isin(standard_values, labels)].mean(axis=0))
    return np.round(offsets_mm)


def _translate_striata(regions: SbrRegions, offsets_mm: np.ndarray) -> SbrRegions:
    with suppress(InputError):
        for side, offset_mm in zip(SIDES, offsets_mm, strict=True):
            if offset_mm.any():
                regions = regions.transform_part("striatum", side, offset_mm)
    return regions


def _is_export_of(
    regions: SbrRegions,
    label_image: Volume,
    registered: RegisteredScan,
    is_native: bool,
    has_reference: bool,
) -> bool:
    if is_native:
        expected = registered.normalization.resample_to_scan(regions.volume, label_image.grid).data
    else:
        expected = resample_volume(regions.volume, label_image.grid)
    is_labelled = (expected > 0) | (label_image.data > 0)
    expected, actual = expected[is_labelled], label_image.data[is_labelled]
    is_striatal = (expected % REFERENCE_LABEL > 0) | (actual % REFERENCE_LABEL > 0)
    masks = (is_striatal, ~is_striatal) if has_reference else (is_striatal,)
    # A slightly different registration changes a few voxels of an export on the scan's grid.
    min_agreement = _MIN_AGREEMENT if is_native else 1
    return all(mask.any() and (expected == actual)[mask].mean() >= min_agreement for mask in masks)


def _upsample_labels(
    label_image: Volume, registered: RegisteredScan | None, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Resample labels to `MNI_1MM`, restoring the smooth outlines that a coarse grid has lost."""
    if registered is None:
        return resample_volume(label_image, MNI_1MM).astype(np.uint8)
    normalization, grid = registered.normalization, label_image.grid
    voxel_mm3 = 1000 * grid.voxel_ml / abs(np.linalg.det(normalization.affine[:3, :3]))
    labels, best_weights = np.zeros(MNI_1MM.shape, np.uint8), np.zeros(MNI_1MM.shape, np.float32)
    for label in range(1, REFERENCE_LABEL + 1):
        indices = MNI_1MM.find_voxels_in_box(points[values == label], grid.voxel_size.max())
        indicator = Volume((label_image.data == label).astype(np.float32), grid)
        weights = sample_volume(indicator, normalization.to_scan(MNI_1MM.to_world(indices)))
        # The voxels with the highest weights, as many as preserve the label's volume.
        order = np.argsort(-weights)[: round((values == label).sum() * voxel_mm3)]
        order = order[weights[order] > best_weights[tuple(indices[order].T)]]
        labels[tuple(indices[order].T)] = label
        best_weights[tuple(indices[order].T)] = weights[order]
    return labels
