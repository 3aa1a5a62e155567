"""Selection of the target and reference from the automatic regions, according to the tracer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.anatomy import get_region_points
from napari_lpnt.imaging.spaces import SpatialNormalization, sample_volume
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.preprocessing.atlas_regions import (
    GREY_MATTER,
    LABEL_NAMES,
    AtlasRegions,
    match_atlas_labels,
    select_atlas_labels,
)
from napari_lpnt.pet.tracers import RACLOPRIDE, TRACER_NAMES, identify_tracer, is_tracer_named

# Mean uptake of a striatal tracer relative to the cerebellum: the least in the striatum, and the
# range in the cerebrum. The thalamus has at most this fraction of the excess of the striatum.
_MIN_STRIATAL_RATIO = 1.3
_CEREBRAL_RATIO_RANGE = (0.6, 1.25)
_MAX_THALAMIC_FRACTION = 0.55
_REMEDY = (
    f"Give a tracer that has a preset (--tracer: {TRACER_NAMES}), name the regions (as in "
    "--target striatum --reference cerebellum), or give mask files."
)


@dataclass(frozen=True)
class AutomaticMasks:
    """The automatic regions that serve as the target, the reference, or both.

    Attributes
    ----------
    labels_by_role : dict of str to list of int
        Keys of `WHOLE_BRAIN_LABEL_NAMES`, for "target" or "reference".
    is_tracer_assumed : bool
        Whether the scan names no tracer, so that `check_striatal_uptake` must confirm the labels.
    notes : tuple of Note
    """

    labels_by_role: dict[str, list[int]]
    is_tracer_assumed: bool = False
    notes: tuple[Note, ...] = ()

    @property
    def required_labels(self) -> set[int]:
        """The labels of all roles or, if there is no role, those that name the clusters."""
        return set().union(*self.labels_by_role.values()) or set(LABEL_NAMES)

    def build_masks(
        self, regions: AtlasRegions, reference: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return a boolean mask for each role, on the grid of `regions`.

        A target that extends beyond the striatum omits the automatic or the given `reference`.
        """
        data = regions.labels.data
        masks = {role: np.isin(data, labels) for role, labels in self.labels_by_role.items()}
        reference = masks.get("reference", reference)
        target_labels = set(self.labels_by_role.get("target", ()))
        if reference is not None and not target_labels <= LABEL_NAMES.keys():
            masks["target"] &= ~reference
            cerebellar_labels = select_atlas_labels(["cerebellum", "cerebellar margin"])
            is_cerebellar_reference = np.isin(data[reference], cerebellar_labels).mean() > 0.5
            if is_cerebellar_reference and target_labels == match_atlas_labels(GREY_MATTER):
                masks["target"] &= ~np.isin(data, cerebellar_labels)
        return masks


def select_automatic_masks(
    selectors_by_role: Mapping[str, Sequence[int | str]],
    tracer_name: str | None,
    isotope: str | None = None,
) -> AutomaticMasks:
    """Choose the labels of each automatic mask. This needs no image.

    Parameters
    ----------
    selectors_by_role : mapping
        For "target" or "reference", the regions that the user named, or () for the preset's.
    tracer_name : str or None
        As the file or the user states it.
    isotope : str, optional
        Of the scan. An unnamed tracer with another isotope cannot be raclopride.

    Raises
    ------
    InputError
        If a region is unknown, or if a preset is needed and the tracer has none.
    """
    tracer, needs_preset = identify_tracer(tracer_name), not all(selectors_by_role.values())
    if needs_preset and tracer is None and is_tracer_named(tracer_name):
        raise InputError(
            f"The tracer '{tracer_name}' has no preset, so auto has no regions for it. {_REMEDY}"
        )
    if needs_preset and tracer is None and isotope not in (None, RACLOPRIDE.isotope):
        raise InputError(
            f"The scan names no tracer, only {isotope}, so auto has no regions for it. {_REMEDY}"
        )
    preset = tracer or RACLOPRIDE
    defaults = {"target": preset.target_labels, "reference": preset.reference_labels}
    labels_by_role = {
        role: select_atlas_labels(selectors or defaults[role])
        for role, selectors in selectors_by_role.items()
    }
    choices = [
        f"the {role} is {' and '.join(defaults[role])}"
        for role, selectors in selectors_by_role.items()
        if not selectors
    ]
    notes: tuple[Note, ...] = ()
    if choices and preset is not RACLOPRIDE:
        notes = (Note("tracer_preset", "info", f"For {preset.name}, {'; '.join(choices)}."),)
    return AutomaticMasks(labels_by_role, needs_preset and tracer is None, notes)


def check_striatal_uptake(image: Volume, normalization: SpatialNormalization) -> Note:
    """Confirm from its mean `image` that a scan which names no tracer is of a striatal one.

    Returns
    -------
    Note
        A warning that the regions were chosen from the image.

    Raises
    ------
    InputError
        Unless the striatum is well above the cerebellum, and the thalamus and cerebrum are not.
    """

    def measure_uptake(region: str) -> float:
        values = sample_volume(image, normalization.to_scan(get_region_points(region)[::11]))
        values = values[np.isfinite(values) & (values != 0)]
        return float(values.mean()) if values.size else np.nan

    uptakes = np.array([measure_uptake(name) for name in ("striatum", "thalamus", "whole-brain")])
    striatum, thalamus, cerebrum = uptakes / measure_uptake("cerebellum")
    if not (
        striatum >= _MIN_STRIATAL_RATIO
        and thalamus - 1 <= _MAX_THALAMIC_FRACTION * (striatum - 1)
        and _CEREBRAL_RATIO_RANGE[0] <= cerebrum <= _CEREBRAL_RATIO_RANGE[1]
    ):
        raise InputError(
            "The scan names no tracer, and its uptake is not confined to the striatum: relative "
            f"to the cerebellum, the striatum is {striatum:.2f}, the thalamus {thalamus:.2f} and "
            f"the rest of the cerebrum {cerebrum:.2f}. {_REMEDY}"
        )
    return Note(
        "tracer_unknown",
        "warning",
        "The scan names no tracer. Its uptake is confined to the striatum "
        f"({striatum:.1f} times the cerebellum), so auto used the regions of raclopride. "
        "Name the tracer with --tracer, or as TracerName in the sidecar.",
    )
