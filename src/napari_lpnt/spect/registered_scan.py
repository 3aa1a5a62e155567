"""A DaT scan with its transform from standard space, and the statistics that depend on both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.field_of_view import mask_unmeasured_voxels
from napari_lpnt.imaging.registration import register_to_template
from napari_lpnt.imaging.spaces import SpatialNormalization
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.spect.background import BackgroundModel, fit_background_model
from napari_lpnt.spect.region_transforms import RegionTransform
from napari_lpnt.spect.regions import hash_arrays
from napari_lpnt.spect.resolution import StriatalBlur, estimate_striatal_blur
from napari_lpnt.work import Progress, ignore_progress


@dataclass(frozen=True, eq=False)
class RegisteredScan:
    """A static scan with its transform from standard space.

    Attributes
    ----------
    scan : Scan
    image : Volume
        The only frame of `scan`, with NaN outside the field of view.
    normalization : SpatialNormalization
    fingerprint : str
        Hash of the sorted, finite, non-zero voxel values.
    registration_error : str or None
        The reason that registration refused the scan, if `normalization` is a substitute.
    manual_transform : RegionTransform or None
        Cumulative manual transform of all regions, which `normalization` includes.
    is_phantom : bool
        Whether the user declared the scan a phantom, which has no ventricles or lesions.
    """

    scan: Scan
    image: Volume
    normalization: SpatialNormalization
    fingerprint: str
    registration_error: str | None = None
    manual_transform: RegionTransform | None = None
    is_phantom: bool = False

    @classmethod
    def from_normalization(cls, scan: Scan, normalization: SpatialNormalization) -> Self:
        """Pair `scan` with a known `normalization`, without running the registration."""
        image = mask_unmeasured_voxels(Volume(scan.data[..., 0], scan.grid))
        values = scan.data[np.isfinite(scan.data) & (scan.data != 0)]
        return cls(scan, image, normalization, hash_arrays(np.sort(values)))

    def remove_manual_transform(self) -> Self:
        """Return the placement before `manual_transform`, or `self` if there is none."""
        if not (transform := self.manual_transform):
            return self
        affine = self.normalization.affine @ np.linalg.inv(transform.affine)
        normalization = replace(self.normalization, affine=affine)
        return replace(self, normalization=normalization, manual_transform=None)

    @cached_property
    def background(self) -> float:
        """The median voxel value, which zero-mean back-projection noise does not bias."""
        return float(np.nanmedian(self.scan.data[::2, ::2, ::2]))

    @cached_property
    def mni_image(self) -> Volume:
        """The scan resampled to `MNI_2MM`."""
        image = Volume(self.scan.data[..., 0], self.scan.grid)
        return self.normalization.resample_to_standard(image)

    @cached_property
    def background_model(self) -> BackgroundModel:
        """The observed and the expected non-specific uptake of the brain."""
        return fit_background_model(self.image, self.normalization)

    @cached_property
    def striatal_blur(self) -> StriatalBlur:
        return estimate_striatal_blur(self.image, self.normalization)

    @cached_property
    def interpolated_voxels(self) -> Volume:
        """1 where `image` is interpolated across a mask of zeros or NaN, and otherwise 0."""
        is_interpolated = np.isfinite(self.image.data) & (self.image.data != self.scan.data[..., 0])
        return replace(self.image, data=is_interpolated)

    @cached_property
    def peak_points(self) -> np.ndarray:
        """The (voxel_count, 3) standard coordinates of the voxels that have the maximum value."""
        indices = np.argwhere(self.image.data == np.nanmax(self.image.data))
        return self.normalization.to_standard(self.image.grid.to_world(indices))


def validate_scan(scan: Scan) -> None:
    """Raise `InputError` unless `scan` has exactly one frame and a known orientation."""
    if scan.frame_count > 1:
        raise InputError(
            f"The image has {scan.frame_count} frames; SBRs need one reconstructed volume."
        )
    if not scan.grid.has_known_orientation:
        raise InputError(
            "The file does not define left and right, so ratios cannot be assigned to a side. "
            "Specify the directions of its array axes (--orientation, for example LAS)."
        )


def register_scan(
    scan: Scan, in_mni: bool = False, progress: Progress = ignore_progress
) -> RegisteredScan:
    """Register a scan to the template.

    Parameters
    ----------
    scan : Scan
        One frame, with a known orientation.
    in_mni : bool
        Whether `scan` is already in MNI space, which skips the whole-head registration.
    progress : Progress

    Returns
    -------
    RegisteredScan

    Raises
    ------
    RegistrationError
        If registration fails. `estimate_alignment` then gives a start for manual placement.
    """
    validate_scan(scan)
    registration = register_to_template(Volume(scan.data[..., 0], scan.grid), in_mni, progress)
    return RegisteredScan.from_normalization(scan, registration.normalization)
