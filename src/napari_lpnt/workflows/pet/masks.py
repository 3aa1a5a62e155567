"""Resolve the target and reference of a scan from files, arrays and the automatic regions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable, Volume
from napari_lpnt.io.images.label_matching import is_whole_brain_selector
from napari_lpnt.io.images.loader import open_volume
from napari_lpnt.io.images.masks import open_labels, resample_to_grid
from napari_lpnt.io.pet.scan_results import InputFile
from napari_lpnt.io.pet.tacs import CURVE_SUFFIXES, open_curves
from napari_lpnt.notes import Note
from napari_lpnt.pet.motion.correction import compute_corrected_mean
from napari_lpnt.pet.preprocessing.atlas_regions import (
    AtlasRegions,
    build_region_labels,
    match_atlas_labels,
)
from napari_lpnt.pet.preprocessing.automatic_masks import (
    AutomaticMasks,
    check_striatal_uptake,
    select_automatic_masks,
)
from napari_lpnt.work import Progress, ignore_progress, scale_progress
from napari_lpnt.workflows.pet.inputs import FitInputs, select_reference_curve
from napari_lpnt.workflows.pet.pipeline import cache_motion, locate_regions

AUTO = "auto"


@dataclass(frozen=True)
class MaskFile:
    """A file that defines a region.

    Attributes
    ----------
    path : Path
        A mask, an atlas, a probability map or, for a reference, a table of curves. `AUTO` is the
        automatic regions.
    labels : tuple of int or str
        Atlas labels to select, or the name of a curve.
    threshold : float or None
        Minimum value to select in a probability map.
    """

    path: Path
    labels: tuple[int | str, ...] = ()
    threshold: float | None = None

    @property
    def is_auto(self) -> bool:
        """Whether `labels` select from the automatic regions, and `path` is no file."""
        return str(self.path) == AUTO


# `AUTO`, names of automatic regions, a file, or a boolean array on the grid of the scan.
type MaskSource = str | Path | MaskFile | np.ndarray
type RegionSource = Literal["register", "mni"] | AtlasRegions | None


def parse_mask_source(source: str | Path, directory: Path = Path()) -> MaskFile:
    """Interpret `source` as a path in `directory`, unless it is text that names automatic regions.

    An existing file takes precedence over the region of the same name.
    """
    path = directory / source
    if isinstance(source, str) and not path.is_file() and not set(source) & set("/\\"):
        names = tuple(name.strip() for name in source.split(","))
        if all(match_atlas_labels(name) and not name.isdecimal() for name in names):
            return MaskFile(Path(AUTO), names)
    return MaskFile(Path(AUTO) if str(source) == AUTO else path)


def resolve_masks(
    inputs: FitInputs,
    target: MaskSource,
    reference: MaskSource | TacTable,
    *,
    anatomical: Volume | Path | str | None = None,
    locate: RegionSource = None,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> tuple[FitInputs, dict[str, InputFile]]:
    """Put the target, the reference and the named regions on the grid of a scan.

    Parameters
    ----------
    inputs : FitInputs
        Of a scan. Its masks and regions are ignored.
    target, reference, anatomical, locate, threads, progress
        As in `fit_scan`.

    Returns
    -------
    inputs : FitInputs
        With `target`, `reference` and `regions`. New notes are appended to those of `data`.
    sources : dict of InputFile
        The files that were read, by role.
    """
    scan = inputs.data
    assert isinstance(scan, Scan)
    sources: dict[str, InputFile] = {}
    masks: dict[str, Any] = {"target": None, "reference": None}
    selectors: dict[str, tuple[int | str, ...]] = {}
    volumes: dict[str, Volume] = {}
    for role, source in (("target", target), ("reference", reference)):
        if isinstance(source, np.ndarray | TacTable):
            masks[role] = source
            continue
        file = source if isinstance(source, MaskFile) else parse_mask_source(source)
        if file.is_auto:
            if file.threshold is not None:
                raise InputError(
                    f"--{role}-threshold needs a probability map, but --{role} is auto."
                )
            selectors[role] = file.labels
            continue
        if role == "reference" and file.path.suffix.lower() in CURVE_SUFFIXES:
            masks[role] = _open_reference_curve(file, inputs)
        else:
            orientation = inputs.options.orientation
            volumes[role] = open_labels(file.path, file.labels, file.threshold, orientation)
        sources[role] = InputFile.from_path(file.path)
    automatic = select_automatic_masks(selectors, inputs.tracer_name, scan.isotope)
    inputs = replace(_append_notes(inputs, *automatic.notes), target=None)
    if inputs.cached_motion and not inputs.cached_motion.is_valid_for(inputs):
        inputs = replace(inputs, cached_motion=None)

    if anatomical is not None:
        if not isinstance(anatomical, Volume):
            path = Path(anatomical)
            anatomical = open_volume(path, inputs.options.orientation)
            sources["anatomical"] = InputFile.from_path(path)
        inputs, volumes = register_volumes(
            inputs, anatomical, volumes, threads=threads, progress=scale_progress(progress, 0, 0.5)
        )
    for role, volume in volumes.items():
        try:
            volumes[role] = replace(
                volume, data=resample_to_grid(volume, scan.grid), grid=scan.grid
            )
        except InputError as error:
            raise InputError(f"{sources[role].path}: {error}") from None
        masks[role] = volumes[role].data != 0

    regions = locate if isinstance(locate, AtlasRegions) else None
    if regions and regions.is_custom and not isinstance(target, np.ndarray):
        regions = _remove_custom_labels(regions)
    inputs = _set_masks(replace(inputs, regions=regions), masks)
    if selectors or isinstance(locate, str):
        region_progress = scale_progress(progress, 0.5, 1)
        inputs = _add_automatic_regions(
            inputs, automatic, locate == "mni", threads, region_progress
        )
    target_labels = target.labels if isinstance(target, MaskFile) else ()
    reference_mask = _get_reference_mask(inputs)
    if reference_mask is not None and any(map(is_whole_brain_selector, target_labels)):
        inputs = _set_masks(inputs, {"target": np.asarray(inputs.target) & ~reference_mask})
    if "target" in volumes and volumes["target"].label_names:
        inputs = add_custom_labels(inputs, volumes["target"])
    elif regions and regions.is_custom:
        inputs = add_custom_labels(inputs, regions.labels)
    return inputs, sources


def register_volumes(
    inputs: FitInputs,
    anatomical: Volume,
    volumes: dict[str, Volume],
    *,
    threads: int | None = None,
    progress: Progress = ignore_progress,
) -> tuple[FitInputs, dict[str, Volume]]:
    """Register an MRI to the scan, and resample masks or label images in its space with it.

    Parameters
    ----------
    inputs : FitInputs
        Of a scan.
    anatomical : Volume
    volumes : dict of Volume
        By role. One that has the scan's grid, and not the MRI's, is aligned already.

    Returns
    -------
    inputs : FitInputs
        With `cached_motion`, and a note on the registration.
    volumes : dict of Volume
        On the grid of the scan, in its baseline pose.
    """
    from napari_lpnt.imaging.coregistration import register_anatomical

    scan = inputs.data
    assert isinstance(scan, Scan)
    roles = [
        role
        for role, volume in volumes.items()
        if volume.grid.is_equivalent(anatomical.grid) or not volume.grid.is_equivalent(scan.grid)
    ]
    if not roles:
        message = "The anatomical image was not used, because no mask file is in its space."
        return _append_notes(inputs, Note("anatomical_unused", "warning", message)), volumes
    inputs = cache_motion(inputs, threads=threads, progress=scale_progress(progress, 0, 0.3))
    assert inputs.cached_motion
    mean_image = compute_corrected_mean(scan, inputs.cached_motion.motion)
    registration = register_anatomical(mean_image, anatomical, scale_progress(progress, 0.3, 1))
    registered = {}
    for role in roles:
        try:
            data = resample_to_grid(volumes[role], anatomical.grid)
        except InputError as error:
            raise InputError(f"The {role} is not in the space of --anatomical: {error}") from None
        volume = replace(volumes[role], data=data, grid=anatomical.grid)
        registered[role] = registration.resample_to_scan(volume, scan.grid)
    message = (
        f"The anatomical image was registered to the scan, which moved the {' and '.join(roles)} "
        f"by {registration.displacement_mm:.1f} mm and {registration.rotation_degrees:.1f}°."
    )
    inputs = _append_notes(inputs, Note("anatomical_registered", "info", message))
    return inputs, volumes | registered


def add_custom_labels(inputs: FitInputs, labels: Volume) -> FitInputs:
    """Return `inputs` with the user's named `labels`, on the grid of the scan, as its regions."""
    regions = inputs.regions or AtlasRegions(labels, None)
    present = set(np.unique(labels.data).tolist())
    if missing := [name for value, name in labels.label_names.items() if value not in present]:
        message = f"These labels contain no voxel of the scan: {', '.join(missing)}."
        inputs = _append_notes(inputs, Note("labels_outside_scan", "warning", message))
    return replace(inputs, regions=replace(regions, labels=labels, is_custom=True))


def _add_automatic_regions(
    inputs: FitInputs,
    automatic: AutomaticMasks,
    is_standard_space: bool,
    threads: int | None,
    progress: Progress,
) -> FitInputs:
    """Locate the automatic regions, and use them for the roles of `automatic`."""
    # Measured separately, so that the fit reuses it even if registration fails.
    inputs = cache_motion(inputs, threads=threads, progress=scale_progress(progress, 0, 0.5))
    try:
        inputs = locate_regions(
            inputs,
            is_standard_space=is_standard_space,
            required_labels=automatic.required_labels,
            progress=scale_progress(progress, 0.5, 1),
        )
    except InputError as error:
        if automatic.labels_by_role:
            raise
        message = f"The scan has no automatic regions or MNI coordinates. {error}"
        return _append_notes(inputs, Note("regions_unnamed", "warning", message))
    regions, cached = inputs.regions, inputs.cached_motion
    assert regions and regions.normalization and cached
    if automatic.is_tracer_assumed:
        mean_image = compute_corrected_mean(cached.scan, cached.motion)
        inputs = _append_notes(inputs, check_striatal_uptake(mean_image, regions.normalization))
    return _set_masks(inputs, automatic.build_masks(regions, _get_reference_mask(inputs)))


def _get_reference_mask(inputs: FitInputs) -> np.ndarray | None:
    """Return None for a curve, and for an array of the wrong shape, which the fit refuses."""
    scan, reference = inputs.data, inputs.reference
    assert isinstance(scan, Scan)
    is_mask = isinstance(reference, np.ndarray) and reference.shape == scan.grid.shape
    return np.asarray(reference) > 0 if is_mask else None


def _set_masks(inputs: FitInputs, masks: dict[str, Any]) -> FitInputs:
    """Set the masks by role, and keep a motion measurement whose baseline pose they are in."""
    inputs = replace(inputs, **masks)
    if inputs.cached_motion is None:
        return inputs
    return replace(inputs, cached_motion=replace(inputs.cached_motion, target=inputs.target))


def _remove_custom_labels(regions: AtlasRegions) -> AtlasRegions | None:
    if regions.normalization is None:
        return None
    labels = build_region_labels(regions.labels.grid, regions.normalization)
    return replace(regions, labels=labels, is_custom=False)


def _append_notes(inputs: FitInputs, *notes: Note) -> FitInputs:
    return replace(inputs, data=replace(inputs.data, notes=(*inputs.data.notes, *notes)))


def _open_reference_curve(file: MaskFile, inputs: FitInputs) -> TacTable:
    options = inputs.options
    curves = open_curves(
        file.path, time_unit=options.time_unit, injection_offset=options.injection_offset
    )
    return select_reference_curve(curves, inputs.data, *map(str, file.labels))
