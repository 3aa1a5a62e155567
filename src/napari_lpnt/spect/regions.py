"""Label images that define the striatal and reference regions of a DaT measurement."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.anatomy import get_region_points
from napari_lpnt.imaging.spaces import MNI_1MM, SIDES, Side
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.notes import Note
from napari_lpnt.spect.measurement import REGION_SET, Reference
from napari_lpnt.spect.region_transforms import RegionTransform

# The putamen includes the pallidum, because SPECT cannot resolve the two.
_ANATOMY_NAMES = {
    "caudate": "caudate",
    "anterior_putamen": "anterior_lentiform",
    "posterior_putamen": "posterior_lentiform",
}
LABELS = {
    (subregion, side): 2 * row + column + 1
    for row, subregion in enumerate(_ANATOMY_NAMES)
    for column, side in enumerate(SIDES)
}
REFERENCE_LABEL = len(LABELS) + 1
# The units of manual placement. "striatum" is the caudate and the putamen together.
PARTS = ("striatum", "caudate", "putamen", "reference")
# A structure is the smallest unit that moves: ("caudate", "left"), or ("reference", None).
type Structure = tuple[str, Side | None]
# In the order of painting, so that the caudate has precedence where structures overlap.
_STRUCTURE_LABELS: dict[Structure, list[int]] = {
    ("reference", None): [REFERENCE_LABEL],
    **{
        (part, side): [label for key, label in LABELS.items() if part in key[0] and key[1] == side]
        for part in ("putamen", "caudate")
        for side in SIDES
    },
}

# An edit that changes a label's volume by more than this fraction defines a new region set.
_MAX_VOLUME_CHANGE = 0.2
_MAX_OFFSET_MM = {"caudate": 15, "putamen": 15, "reference": 40}
_SCALE_RANGE = (0.6, 1.5)
_MAX_OVERLAP = 0.3
# A larger reference region is sampled on a 2 mm lattice.
_MAX_REFERENCE_SAMPLE_COUNT = 200_000


@dataclass(frozen=True, eq=False)
class SbrRegions:
    """Striatal and reference labels in standard space, with their edit history.

    Attributes
    ----------
    labels : ndarray of shape MNI_1MM.shape
        Values of `LABELS` and `REFERENCE_LABEL`; 0 is the background.
    reference : {"occipital", "cerebellum", "whole-brain"}
    base_region_set : str
        Identifier of the region set before any edit.
    base_voxel_counts : ndarray of shape (REFERENCE_LABEL,)
        Voxel count of each label before any edit.
    transforms : mapping of Structure to RegionTransform
        Cumulative manual transform of each structure that has one.
    is_repainted : bool
    notes : tuple of Note
    source : SbrRegions or None
        The regions before the first transform since the last repainting. `labels` is resampled
        from them, so that interpolation errors do not accumulate.
    is_from_scan_grid : bool
        Whether the user supplied the labels on the grid of the scan.
    native_labels : Volume or None
        Those labels, until they are edited. The measurement averages their voxels directly.
    accepted_key : str or None
        Identifier of the labels and normalization that the user accepted.
    """

    labels: np.ndarray
    reference: Reference
    base_region_set: str
    base_voxel_counts: np.ndarray
    transforms: Mapping[Structure, RegionTransform] = field(default_factory=dict)
    is_repainted: bool = False
    notes: tuple[Note, ...] = ()
    source: SbrRegions | None = None
    is_from_scan_grid: bool = False
    native_labels: Volume | None = None
    accepted_key: str | None = None

    @cached_property
    def labeled_voxels(self) -> tuple[np.ndarray, np.ndarray]:
        """MNI coordinates in mm, of shape (voxel_count, 3), and the label of each voxel."""
        flat_indices = np.flatnonzero((self.labels > 0) & (self.labels <= REFERENCE_LABEL))
        indices = np.unravel_index(flat_indices, self.labels.shape)
        return MNI_1MM.to_world(np.transpose(indices)), self.labels[indices]

    @cached_property
    def sample_voxels(self) -> tuple[np.ndarray, np.ndarray]:
        """The subset of `labeled_voxels` at which the scan is sampled."""
        points, labels = self.labeled_voxels
        if (labels == REFERENCE_LABEL).sum() <= _MAX_REFERENCE_SAMPLE_COUNT:
            return points, labels
        is_sampled = (labels != REFERENCE_LABEL) | ~(points % 2).any(axis=1)
        return points[is_sampled], labels[is_sampled]

    @property
    def label_names(self) -> dict[int, str]:
        return {
            label: f"{side} {subregion.replace('_', ' ')}"
            for (subregion, side), label in LABELS.items()
        } | {REFERENCE_LABEL: f"{self.reference} reference"}

    @property
    def volume(self) -> Volume:
        return Volume(self.labels, MNI_1MM, self.label_names)

    @property
    def region_set(self) -> str:
        """Identifier that is equal for region sets whose ratios are comparable."""
        voxel_counts = count_label_voxels(self.labeled_voxels[1])
        is_minor_edit = has_similar_volumes(voxel_counts, self.base_voxel_counts)
        return self.base_region_set if is_minor_edit else "repainted by hand"

    @property
    def manual_offsets_mm(self) -> np.ndarray:
        """The (2, 3) mean RAS translation of the caudate and the putamen, left side first."""
        offsets_mm = [
            [self._get_transform((part, side)).translation_mm for side in SIDES]
            for part in ("caudate", "putamen")
        ]
        return np.mean(offsets_mm, axis=0)

    @property
    def is_edited(self) -> bool:
        return self.is_repainted or bool(self.transforms)

    def describe_edits(self) -> tuple[Note, ...]:
        """Return a note for each difference from the automatic regions."""
        descriptions = {
            name: transform.format_description() for name, transform in self.transforms.items()
        }
        for side in SIDES:
            caudate, putamen = (descriptions.get((part, side)) for part in ("caudate", "putamen"))
            if caudate and caudate == putamen:
                descriptions["striatum", side] = descriptions.pop(("caudate", side))
                del descriptions["putamen", side]
        notes = list(self.notes)
        for structure, description in descriptions.items():
            text = f"The {_format_structure(structure)} region was adjusted by hand: {description}."
            notes.append(Note("regions_translated", "info", text))
        if self.is_repainted:
            notes.append(Note("regions_repainted", "info", "The regions were repainted by hand."))
        return tuple(notes)

    def transform_part(
        self,
        part: str,
        side: Side | None,
        translation_mm: ArrayLike = (0, 0, 0),
        rotation_degrees: ArrayLike = (0, 0, 0),
        scale: ArrayLike = 1.0,
    ) -> Self:
        """Return a copy with a part scaled and rotated about its centroid, and then translated.

        Parameters
        ----------
        part : str
            One of `PARTS`.
        side : {"left", "right"} or None
            None transforms each side about its own centroid. The reference has no sides.
        translation_mm, rotation_degrees : array-like of shape (3,)
            Increments along and about the R, A and S axes.
        scale : float or array-like of shape (3,)
            Factor along the R, A and S axes.

        Raises
        ------
        InputError
            If the part would overlap another, leave the grid, or exceed its offset or scale limit.
        """
        if part not in PARTS:
            raise InputError(f"part='{part}' is invalid. Choose from: {', '.join(PARTS)}.")
        source, transforms = self.source or self, dict(self.transforms)
        part_names = ("caudate", "putamen") if part == "striatum" else (part,)
        for group_side in [None] if part == "reference" else [side] if side else SIDES:
            structures: list[Structure] = [(name, group_side) for name in part_names]
            # Use the exact positions, because the centroids of resampled labels are rounded.
            pivot = np.concatenate(
                [
                    self._get_relative_transform(s).transform_points(source.get_points(s))
                    for s in structures
                ]
            ).mean(axis=0)
            for structure in structures:
                centroid = source.get_points(structure).mean(axis=0)
                previous = transforms.get(structure) or RegionTransform(centroid)
                transform = previous.append_increment(
                    pivot, translation_mm, rotation_degrees, scale
                )
                _validate_transform(structure, transform)
                transforms[structure] = transform
        transforms = {name: value for name, value in transforms.items() if not value.is_identity}
        edited = replace(self, transforms=transforms, source=source, native_labels=None)
        return replace(edited, labels=edited._resample_source())

    def replace_labels(self, labels: np.ndarray) -> Self:
        """Return a copy with the repainted `labels`, or `self` if they are unchanged."""
        if np.array_equal(labels, self.labels):
            return self
        return replace(self, labels=labels, is_repainted=True, source=None, native_labels=None)

    def replace_reference(self, reference: Reference) -> Self:
        """Return a copy with the same striatal labels and the standard `reference` region."""
        labels = np.zeros_like(self.labels)
        points = get_region_points(reference)
        labels[MNI_1MM.find_nearest_voxels(points)] = REFERENCE_LABEL
        np.copyto(labels, self.labels, where=(self.labels > 0) & (self.labels != REFERENCE_LABEL))
        if native := self.native_labels:
            native = replace(native, data=native.data % REFERENCE_LABEL)
        return replace(
            self,
            labels=labels,
            reference=reference,
            base_voxel_counts=np.r_[self.base_voxel_counts[:-1], len(points)],
            transforms={name: t for name, t in self.transforms.items() if name[0] != "reference"},
            source=self.source and self.source.replace_reference(reference),
            native_labels=native,
        )

    def _get_transform(self, structure: Structure) -> RegionTransform:
        return self.transforms.get(structure) or RegionTransform(np.zeros(3))

    def _get_relative_transform(self, structure: Structure) -> RegionTransform:
        """Return the transform of `structure` from `source` to `self`."""
        previous = (self.source or self)._get_transform(structure)
        transform = self._get_transform(structure)
        return replace(transform, affine=transform.affine @ np.linalg.inv(previous.affine))

    def get_points(self, structure: Structure) -> np.ndarray:
        """Return the (voxel_count, 3) MNI coordinates of `structure`, which must not be empty."""
        points, labels = self.labeled_voxels
        points = points[np.isin(labels, _STRUCTURE_LABELS[structure])]
        if not len(points):
            name = _format_structure(structure)
            raise InputError(f"The {name} is empty. Paint it, or reset the regions.")
        return points

    def _resample_source(self) -> np.ndarray:
        source, labels = self.source or self, np.zeros_like(self.labels)
        for structure, structure_labels in _STRUCTURE_LABELS.items():
            points = source.get_points(structure)
            transform = self._get_relative_transform(structure)
            indices, values = transform.resample_labels(source.labels, structure_labels, points)
            covered_labels = labels[indices]
            covered_labels = covered_labels[covered_labels % REFERENCE_LABEL > 0]
            has_other_side = (covered_labels % 2 != structure_labels[0] % 2).any()
            expected_count = len(points) * np.linalg.det(transform.affine)
            lost_count = expected_count - len(values) + len(covered_labels)
            if has_other_side or lost_count > _MAX_OVERLAP * expected_count:
                raise InputError(
                    f"The regions cannot move further: the {_format_structure(structure)} would "
                    "overlap another region or leave the grid."
                )
            labels[indices] = values
        return labels


def _format_structure(structure: Structure) -> str:
    return " ".join(filter(None, reversed(structure)))


def _validate_transform(structure: Structure, transform: RegionTransform) -> None:
    name, max_offset_mm = _format_structure(structure), _MAX_OFFSET_MM[structure[0]]
    if np.abs(transform.translation_mm).max() > max_offset_mm + 1e-6:
        raise InputError(
            f"The {name} cannot move further: its maximum offset is {max_offset_mm} mm. Move all "
            "regions together instead."
        )
    low, high = _SCALE_RANGE
    if not (low <= transform.scales.min() and transform.scales.max() <= high):
        raise InputError(f"The scale of the {name} must be {low:.0%} to {high:.0%}.")


def has_similar_volumes(volumes: np.ndarray, expected_volumes: np.ndarray) -> bool:
    """Return whether each label's volume is close enough to the expected for comparable ratios."""
    return bool((np.abs(volumes - expected_volumes) <= _MAX_VOLUME_CHANGE * expected_volumes).all())


def count_label_voxels(labels: np.ndarray) -> np.ndarray:
    """Count the occurrences of each label.

    Parameters
    ----------
    labels : int ndarray of shape (voxel_count,)

    Returns
    -------
    ndarray of shape (REFERENCE_LABEL,)
        The count of label `i` is at index `i - 1`.
    """
    return np.bincount(labels, minlength=REFERENCE_LABEL + 1)[1:]


@cache
def get_standard_regions(reference: Reference = "occipital") -> SbrRegions:
    """Return the built-in regions.

    Parameters
    ----------
    reference : {"occipital", "cerebellum", "whole-brain"}

    Returns
    -------
    SbrRegions
        Cached; do not modify its arrays.
    """
    labels = np.zeros(MNI_1MM.shape, np.uint8)
    for (subregion, side), label in LABELS.items():
        points = get_region_points(_ANATOMY_NAMES[subregion], side)
        labels[MNI_1MM.find_nearest_voxels(points)] = label
    striata = SbrRegions(labels, reference, REGION_SET, count_label_voxels(labels[labels > 0]))
    return striata.replace_reference(reference)


def hash_arrays(*arrays: np.ndarray) -> str:
    """Return the hexadecimal SHA-256 digest of the concatenated C-order bytes of `arrays`."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
