"""Manual placement of the regions on a scan, for when registration fails or is inaccurate."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.registration import estimate_initial_pose
from napari_lpnt.imaging.spaces import STRIATAL_CENTRES
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.notes import Note
from napari_lpnt.spect.measurement import Alignment
from napari_lpnt.spect.region_transforms import RegionTransform
from napari_lpnt.spect.regions import SbrRegions, hash_arrays
from napari_lpnt.spect.registered_scan import RegisteredScan, validate_scan
from napari_lpnt.work import Progress, ignore_progress

_STRIATAL_MIDPOINT = STRIATAL_CENTRES.mean(axis=0)


def estimate_alignment(
    scan: Scan, error_message: str = "", progress: Progress = ignore_progress
) -> RegisteredScan:
    """Return a starting placement for a scan that `register_scan` refuses.

    Its measurement fails the quality check until `accept_alignment` is called.

    Parameters
    ----------
    scan : Scan
        One frame, with a known orientation and at least one positive voxel.
    error_message : str
        The reason for the refusal, which the results record.
    progress : Progress

    Returns
    -------
    RegisteredScan
    """
    validate_scan(scan)
    if not (np.isfinite(scan.data) & (scan.data > 0)).any():
        raise InputError("The image has no counts. Open the reconstructed head image.")
    pose = estimate_initial_pose(Volume(scan.data[..., 0], scan.grid), progress)
    registered = RegisteredScan.from_normalization(scan, pose.normalization)
    return replace(registered, registration_error=error_message or "Registration failed.")


def transform_head(
    registered: RegisteredScan,
    translation_mm: ArrayLike = (0, 0, 0),
    rotation_degrees: ArrayLike = (0, 0, 0),
    scale: ArrayLike = 1.0,
) -> RegisteredScan:
    """Move all regions over the scan, by changing its normalization.

    Parameters
    ----------
    registered : RegisteredScan
    translation_mm, rotation_degrees : array-like of shape (3,)
        Increments along and about the R, A and S axes of standard space. The pivot is the midpoint
        of the striata.
    scale : float or array-like of shape (3,)
        Positive factor along those axes. Above 1, the regions cover more of the scan.

    Returns
    -------
    RegisteredScan
    """
    identity = RegionTransform(_STRIATAL_MIDPOINT)
    increment = identity.append_increment(
        _STRIATAL_MIDPOINT, translation_mm, rotation_degrees, scale
    ).affine
    normalization, previous = registered.normalization, registered.manual_transform or identity
    transform = replace(previous, affine=previous.affine @ increment)
    return replace(
        registered,
        normalization=replace(normalization, affine=normalization.affine @ increment),
        manual_transform=None if transform.is_identity else transform,
    )


def accept_alignment(registered: RegisteredScan, regions: SbrRegions) -> SbrRegions:
    """Return `regions` marked as accepted on `registered`. Any later edit of either revokes it."""
    return replace(regions, accepted_key=_compute_alignment_key(registered, regions))


def get_alignment(registered: RegisteredScan, regions: SbrRegions) -> Alignment:
    """Return how `regions` were positioned on the scan; see `Measurement.alignment`."""
    if regions.accepted_key and regions.accepted_key == _compute_alignment_key(registered, regions):
        return "accepted"
    is_edited = regions.is_edited or registered.manual_transform is not None
    if regions.is_from_scan_grid and not is_edited:
        return "labels"
    if registered.registration_error:
        return "unaccepted"
    return "edited" if is_edited else "automatic"


def describe_alignment(registered: RegisteredScan) -> list[Note]:
    """Return the note that records a manual transform of the head, if there is one."""
    if not (transform := registered.manual_transform):
        return []
    text = f"All regions were adjusted by hand: {transform.format_description()}."
    return [Note("head_transformed", "info", text)]


def _compute_alignment_key(registered: RegisteredScan, regions: SbrRegions) -> str:
    normalization = registered.normalization
    arrays = (*regions.labeled_voxels, normalization.affine, normalization.striatal_offsets_mm)
    return registered.fingerprint + hash_arrays(*arrays)
