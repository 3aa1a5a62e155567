"""Measurement of the striatal binding ratios of a registered DaT scan."""

import numpy as np
from nibabel import aff2axcodes

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.spaces import SIDES, STRIATAL_GRID, sample_volume
from napari_lpnt.imaging.template import is_near_striata
from napari_lpnt.notes import Note
from napari_lpnt.spect.measurement import (
    REGIONS,
    Measurement,
    Provenance,
    Ratios,
    get_feature_mask,
)
from napari_lpnt.spect.protocol_names import format_protocol
from napari_lpnt.spect.quality import check_quality, has_registered_anatomy
from napari_lpnt.spect.reference_value import estimate_reference_value
from napari_lpnt.spect.region_alignment import describe_alignment, get_alignment
from napari_lpnt.spect.regions import LABELS, REFERENCE_LABEL, SbrRegions, count_label_voxels
from napari_lpnt.spect.registered_scan import RegisteredScan
from napari_lpnt.spect.southampton import measure_southampton_sbr

_MIN_COVERAGE = 0.95
_MIN_WHOLE_BRAIN_COVERAGE = 0.7
_MAX_INTERPOLATED_FRACTION = 0.3
# A smaller missing or interpolated fraction of a region gets no note.
_MIN_NOTED_FRACTION = 0.01
# As a fraction of the reference mean.
_MAX_NEGATIVE_BACKGROUND = 0.1
# Rounding to integers makes a few voxels share the maximum, and clipping makes many.
_MIN_CLIPPED_VOXEL_COUNT, _MIN_CLIPPED_ML = 8, 0.75
_MIN_DISTINCT_VALUE_COUNT = 32


def measure_ratios(registered: RegisteredScan, regions: SbrRegions) -> Measurement:
    """Measure the binding ratios and check their quality, quickly enough for every label edit.

    Parameters
    ----------
    registered : RegisteredScan
    regions : SbrRegions

    Returns
    -------
    Measurement

    Raises
    ------
    InputError
        If a region is empty, truncated or masked, the reference mean is not positive, or the image
        is clipped or has a negative offset.
    """
    points, labels, values, is_interpolated = _sample_regions(registered, regions)
    is_finite = np.isfinite(values)
    counts = count_label_voxels(labels[is_finite])
    sums = np.bincount(labels[is_finite], values[is_finite], REFERENCE_LABEL + 1)[1:]
    total_counts = count_label_voxels(labels)
    interpolated_counts = count_label_voxels(labels[is_interpolated])
    _validate_coverage(regions, counts, interpolated_counts, total_counts)

    alignment = get_alignment(registered, regions)
    has_anatomy = has_registered_anatomy(registered, alignment)
    model = registered.background_model if has_anatomy else None
    is_reference = is_finite & (labels == REFERENCE_LABEL)
    reference = estimate_reference_value(points[is_reference], values[is_reference], model)
    _validate_counts(registered, regions, reference.mean)

    def compute_sbr(region: str, *sides: str) -> float:
        indices = _get_label_indices(region, *sides)
        count = counts[indices].sum()
        return float(sums[indices].sum() / count / reference.mean - 1) if count else np.nan

    ratios = Ratios(
        **{f"{region}_{side}": compute_sbr(region, side) for region in REGIONS for side in SIDES},
        striatum=compute_sbr("striatum", *SIDES),
    )
    scan = registered.scan
    normalization = registered.normalization.translate_striata(regions.manual_offsets_mm)
    striatal_counts = normalization.resample_to_standard(registered.image, STRIATAL_GRID).data
    image = striatal_counts / np.float32(reference.mean)
    notes = [*scan.notes, *regions.describe_edits(), *describe_alignment(registered)]
    if scan.grid.geometry == "stated":
        axis_codes = "".join(aff2axcodes(scan.grid.affine))
        text = f"Left and right are as stated ({axis_codes}); the file does not define them."
        notes.append(Note("orientation_specified", "warning", text))
    missing_fraction, interpolated_fraction = np.max(
        [total_counts - counts, interpolated_counts] / np.maximum(total_counts, 1), axis=1
    )
    if missing_fraction >= _MIN_NOTED_FRACTION:
        text = f"Up to {missing_fraction:.0%} of a region is outside the field of view, and unused."
        notes.append(Note("regions_partly_unmeasured", "warning", text))
    if interpolated_fraction >= _MIN_NOTED_FRACTION:
        text = (
            f"Up to {interpolated_fraction:.0%} of a region is in voxels that are zero or "
            "missing, such as masked ventricles. Their values were interpolated."
        )
        notes.append(Note("masked_voxels_interpolated", "warning", text))
    if np.isnan(image[get_feature_mask()]).any():
        text = (
            "The field of view ends close to the striatum. Outside it, image scores and maps "
            "assume the reference mean."
        )
        notes.append(Note("striatum_near_edge", "warning", text))
    protocol = format_protocol(scan.protocol, scan.protocol_details)
    return Measurement(
        ratios,
        np.nan_to_num(image, nan=1.0),
        Provenance(regions.region_set, regions.reference, protocol, scan.simulated),
        registered.fingerprint,
        scan.age,
        tuple(notes),
        reference.mean,
        check_quality(registered, regions, alignment, reference, ratios),
        measure_southampton_sbr(registered.image, normalization, model),
        registered.striatal_blur.fwhm_mm if has_anatomy else np.nan,
        round(float(np.cbrt(1000 * scan.grid.voxel_ml)), 3),
        alignment,
        "F" if scan.sex == "F" else "M" if scan.sex == "M" else None,
    )


def _sample_regions(registered: RegisteredScan, regions: SbrRegions) -> tuple[np.ndarray, ...]:
    """Return each sample's standard position, label and value, and whether it is interpolated."""
    image, normalization, native = registered.image, registered.normalization, regions.native_labels
    points, labels = regions.sample_voxels
    if native:
        is_absent = ~np.isin(labels, np.unique(native.data))
        points, labels = points[is_absent], labels[is_absent]
    scan_points = normalization.to_scan(points)
    values = sample_volume(image, scan_points, np.nan)
    is_interpolated = np.zeros(len(values), bool)
    if registered.interpolated_voxels.data.any():
        is_interpolated = sample_volume(registered.interpolated_voxels, scan_points)
    if not native:
        return points, labels, values, is_interpolated
    mask = native.data > 0
    return (
        np.r_[points, normalization.to_standard(image.grid.to_world(np.argwhere(mask)))],
        np.r_[labels, native.data[mask]],
        np.r_[values, image.data[mask]],
        np.r_[is_interpolated, registered.interpolated_voxels.data[mask]],
    )


def _validate_counts(
    registered: RegisteredScan, regions: SbrRegions, reference_mean: float
) -> None:
    if reference_mean <= 0:
        raise InputError(
            f"The {regions.reference} reference region has no counts (mean {reference_mean:.3g})."
        )
    if registered.background < -_MAX_NEGATIVE_BACKGROUND * reference_mean:
        raise InputError(
            f"The image background ({registered.background:.3g}) is far below zero, which would "
            "inflate every ratio. Export the image as counts, with no offset."
        )
    image = registered.image
    # Clipped salivary glands do not affect the ratios.
    peak_count = is_near_striata(registered.peak_points).sum()
    if peak_count < max(_MIN_CLIPPED_VOXEL_COUNT, _MIN_CLIPPED_ML / image.grid.voxel_ml):
        return
    # A digital phantom has uniform regions, and therefore few distinct values.
    if len(np.unique(image.data)) >= _MIN_DISTINCT_VALUE_COUNT:
        raise InputError(
            f"The counts are clipped: {peak_count * image.grid.voxel_ml:.1f} mL around the striata "
            f"has the maximum value, {np.nanmax(image.data):g}, which would lower the ratios. "
            "Export the reconstruction again, without a display window or an upper threshold."
        )


def _get_label_indices(region: str, *sides: str) -> list[int]:
    """Return `label - 1` for each label that is part of `region` on `sides`."""
    return [
        label - 1
        for (subregion, side), label in LABELS.items()
        if side in sides and (region == "striatum" or subregion.endswith(region))
    ]


def _validate_coverage(
    regions: SbrRegions,
    finite_counts: np.ndarray,
    interpolated_counts: np.ndarray,
    total_counts: np.ndarray,
) -> None:
    required = {
        f"{side} {region}": _get_label_indices(region, side)
        for region in ("caudate", "putamen")
        for side in SIDES
    } | {f"{regions.reference} reference region": [REFERENCE_LABEL - 1]}
    for name, indices in required.items():
        if not total_counts[indices].any():
            raise InputError(f"The {name} is empty. Paint it, or reset the regions.")
    coverages = {
        name: finite_counts[indices].sum() / total_counts[indices].sum()
        for name, indices in required.items()
    }
    for name in sorted(coverages, key=coverages.__getitem__):
        indices, coverage = required[name], coverages[name]
        total_count, is_reference = total_counts[indices].sum(), REFERENCE_LABEL - 1 in indices
        is_whole_brain = is_reference and regions.reference == "whole-brain"
        min_coverage = _MIN_WHOLE_BRAIN_COVERAGE if is_whole_brain else _MIN_COVERAGE
        alternative = ", or another reference" if is_reference else ""
        if coverage < min_coverage:
            raise InputError(
                f"The {name} is cut off: {coverage:.0%} of it is in the field of view and not "
                f"masked with zeros; expected at least {min_coverage:.0%}. Use an unmasked "
                f"reconstruction of the whole brain{alternative}."
            )
        if (
            fraction := interpolated_counts[indices].sum() / total_count
        ) > _MAX_INTERPOLATED_FRACTION:
            raise InputError(
                f"{fraction:.0%} of the {name} is in voxels that are zero or missing; the limit is "
                f"{_MAX_INTERPOLATED_FRACTION:.0%}. Use an unmasked reconstruction{alternative}."
            )
