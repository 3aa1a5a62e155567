"""Registration of a DaT SPECT scan or a mean raclopride image to standard space."""

from dataclasses import dataclass, replace
from itertools import filterfalse

import numpy as np
from scipy.ndimage import center_of_mass
from threadpoolctl import threadpool_limits

from napari_lpnt.imaging.alignment import Alignment
from napari_lpnt.imaging.anatomy import get_region_points
from napari_lpnt.imaging.field_of_view import compute_coverage, mask_unmeasured_voxels
from napari_lpnt.imaging.image_pyramid import (
    NOT_BRAIN_MESSAGE,
    ImagePyramid,
    RegistrationCandidate,
    RegistrationError,
    build_centred_pose,
)
from napari_lpnt.imaging.spaces import SpatialNormalization
from napari_lpnt.imaging.template import build_head_template
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.work import Progress, ignore_progress

_SCALP_INTENSITIES = (0.6, 0.0)
_INITIAL_ROTATIONS_DEGREES = np.array([(0, 0, 0), (-25, 0, 0), (25, 0, 0)])
_VERTEX_POSE_SCALES = (0.83, 0.98)
_VERTEX_CANDIDATE_COUNT = 2
_DUPLICATE_TOLERANCE_MM = 3.0
# Relative to the brain. Above this, the edge of the brain is too weak for the head template.
_HIGH_SCALP_UPTAKE = 0.97
_MAX_ISOLATED_SCALP_UPTAKE = 0.2
_LARGE_SCALE = 1.05

# Relative residuals of the head template. An incorrect pose gives about 0.3 or more.
_UNAMBIGUOUS_RESIDUAL = 0.17
_GOOD_RESIDUAL = 0.25
_MAX_RELATIVE_RESIDUAL = 0.6
# Relative residual of the striatal template that only correctly located striata give.
_CLEAR_STRIATAL_RESIDUAL = 0.35
# One fit is better than another only if their residuals differ by this factor.
_MIN_RESIDUAL_RATIO = 1.1
# The striatal cost ranks only the head fits whose residual is within this factor of the best.
_MAX_CANDIDATE_RESIDUAL_RATIO = 1.3
_MAX_TILT_DEGREES = 55
# Nearer to 90°, the header more likely has permuted axes, which can also mirror the image.
_MAX_REVIEWABLE_TILT_DEGREES = 75
_MAX_STANDARD_SPACE_ERROR_MM = 10.0
_MIN_SCALE, _MAX_SCALE = 0.7, 1.25
_MAX_STRIATAL_OFFSET_MM = 8.0
_MIN_STRIATAL_COVERAGE = 0.98

_MISORIENTED_MESSAGE = (
    "The head appears to be upside down, back to front or on its side, so left and right cannot "
    "be determined. Export the scan again with its orientation: flipping an axis swaps the sides."
)


@dataclass(frozen=True, eq=False)
class Registration:
    """Result of `register_to_template`.

    Attributes
    ----------
    normalization : SpatialNormalization
        Mapping between standard space and the image.
    relative_residual : float
        Fraction, from 0 to 1, of the image variation that the head template does not explain.
    """

    normalization: SpatialNormalization
    relative_residual: float


def register_to_template(
    image: Volume, in_standard_space: bool = False, progress: Progress = ignore_progress
) -> Registration:
    """Estimate an affine transform of the head, then a translation of each striatum.

    Parameters
    ----------
    image : Volume
        Its grid determines laterality: the template is symmetric, so mirroring is undetectable.
    in_standard_space : bool
        If True, the affine is the identity and only the striatal offsets are estimated.
    progress : Progress
        Progress callback.

    Returns
    -------
    Registration

    Raises
    ------
    RegistrationError
        If the image is not a correctly oriented brain, or the transform is implausible.
    """
    progress(0.0, "Finding the head")
    # These small matrix products are faster on one thread, and their rounding is deterministic.
    with threadpool_limits(1):
        pyramid = ImagePyramid.from_image(image)
        if in_standard_space:
            candidate = _fit_in_standard_space(pyramid)
        else:
            candidate = _search_upright_poses(pyramid, progress)
            progress(0.7, "Checking the registration")
            _validate_orientation(pyramid, candidate)
    _validate_transform(candidate)
    _validate_striatal_coverage(image, candidate.striata.normalization)
    return Registration(candidate.striata.normalization, candidate.head.relative_residual)


def estimate_initial_pose(image: Volume, progress: Progress = ignore_progress) -> Registration:
    """Estimate a plausible pose for an image that `register_to_template` refuses.

    Parameters
    ----------
    image : Volume
        With at least one positive voxel.
    progress : Progress

    Returns
    -------
    Registration
        The best fit if its transform is plausible, and otherwise an unrotated head of average size
        at the centre of the counts. It is a starting point for manual placement.
    """
    try:
        with threadpool_limits(1):
            pyramid = ImagePyramid.from_image(image)
            candidate = _search_upright_poses(pyramid, progress)
    except RegistrationError:
        weights = np.nan_to_num(image.data, posinf=0).clip(0) ** 2
        centre = image.grid.to_world(center_of_mass(weights))
        return Registration(build_centred_pose((0, 0, 0), centre), 1.0)
    normalization = candidate.striata.normalization
    is_plausible = (
        candidate.head.relative_residual <= _MAX_RELATIVE_RESIDUAL
        and (_compute_tilt(normalization) <= _MAX_TILT_DEGREES or _is_reviewable(candidate))
        and _has_plausible_scale(normalization)
    )
    if not is_plausible:
        return Registration(build_centred_pose((0, 0, 0), pyramid.centre), 1.0)
    return Registration(normalization, candidate.head.relative_residual)


def _search_upright_poses(pyramid: ImagePyramid, progress: Progress) -> RegistrationCandidate:
    candidates: list[RegistrationCandidate] = []

    def is_new(head: Alignment) -> bool:
        return all(
            _compute_distance(head.normalization, other.head.normalization)
            > _DUPLICATE_TOLERANCE_MM
            for other in candidates
        )

    def add_candidate(head: Alignment) -> None:
        if is_new(head):
            candidates.append(pyramid.fit_striata(head))

    # The outer edge may be the scalp or the brain. Fit both hypotheses and compare at the striata.
    poses = [build_centred_pose(angles, pyramid.centre) for angles in _INITIAL_ROTATIONS_DEGREES]
    for index, scalp_intensity in enumerate(_SCALP_INTENSITIES):
        progress(0.2 + 0.2 * index, "Registering the head")
        add_candidate(pyramid.fit_head(pyramid.fit_outline(scalp_intensity, poses)))
    best = _select_candidate(candidates)
    if not _needs_wider_search(best.head):
        return best

    progress(0.6, "Registering the head")
    first, candidates = best, []
    heads = _fit_from_vertex(pyramid, _INITIAL_ROTATIONS_DEGREES)[:_VERTEX_CANDIDATE_COUNT]
    # The head template drifts if the scalp uptake is high, so do not iterate it to convergence.
    for head in filter(_has_high_scalp_uptake, (*heads, first.head)):
        add_candidate(pyramid.fit_skull(head))
    if candidates and _may_be_scalp_as_brain(first.head):
        # Both explain the outline, so only the striata can decide.
        return min(_select_candidate(candidates), first, key=RegistrationCandidate.compute_cost)
    if not _has_high_scalp_uptake(first.head):
        candidates.append(first)
    for head in filterfalse(_has_high_scalp_uptake, heads):
        if is_new(head):
            add_candidate(pyramid.fit_head(head.normalization))
    best = _select_candidate(candidates)
    if _is_geometric_phantom(best):
        refitted = pyramid.fit_striata(pyramid.fit_striatal_affine(best.head))
        if refitted.striata.mean_residual * _MIN_RESIDUAL_RATIO < best.striata.mean_residual:
            return refitted
    return best


def _select_candidate(candidates: list[RegistrationCandidate]) -> RegistrationCandidate:
    # The cost favours any uniform region, so first discard the fits that are clearly incorrect.
    if min(c.striata.relative_residual for c in candidates) < _CLEAR_STRIATAL_RESIDUAL:
        candidates = [c for c in candidates if c.striata.relative_residual < _MAX_RELATIVE_RESIDUAL]
    limit = _MAX_CANDIDATE_RESIDUAL_RATIO * min(c.head.relative_residual for c in candidates)
    candidates = [c for c in candidates if c.head.relative_residual <= limit]
    return min(candidates, key=RegistrationCandidate.compute_cost)


def _fit_from_vertex(pyramid: ImagePyramid, rotations: np.ndarray) -> list[Alignment]:
    """Return short head fits, best first. Unlike outline fits, they cannot drift to the neck."""
    poses = pyramid.build_vertex_poses(rotations, _VERTEX_POSE_SCALES)
    fits = [pyramid.fit_head_coarsely(pose) for pose in poses]
    return sorted(fits, key=lambda fit: fit.relative_residual)


def _compute_scalp_uptake(head: Alignment) -> float:
    """Return the fitted intensity of the scalp, relative to the brain."""
    grey, white, _, scalp, _ = head.intensities
    return float(scalp / max((grey + white) / 2, 1e-3))


def _has_high_scalp_uptake(head: Alignment) -> bool:
    return _compute_scalp_uptake(head) > _HIGH_SCALP_UPTAKE


def _may_be_scalp_as_brain(head: Alignment) -> bool:
    """Return whether the fitted brain is large and has nothing around it, like a whole head."""
    is_isolated = _compute_scalp_uptake(head) < _MAX_ISOLATED_SCALP_UPTAKE
    return is_isolated and bool(head.normalization.scales.max() > _LARGE_SCALE)


def _needs_wider_search(head: Alignment) -> bool:
    return (
        head.relative_residual > _GOOD_RESIDUAL
        or _has_high_scalp_uptake(head)
        or _may_be_scalp_as_brain(head)
    )


def _is_geometric_phantom(candidate: RegistrationCandidate) -> bool:
    """Return whether there are clear striata in an isolated volume that is not brain-shaped."""
    return (
        candidate.head.relative_residual > _GOOD_RESIDUAL
        and _compute_scalp_uptake(candidate.head) < _MAX_ISOLATED_SCALP_UPTAKE
        and candidate.striata.relative_residual < _MAX_RELATIVE_RESIDUAL
    )


def _is_reviewable(candidate: RegistrationCandidate) -> bool:
    """Return whether the fit is unambiguous, and tilted no further than a patient's head can be."""
    return (
        candidate.head.relative_residual < _UNAMBIGUOUS_RESIDUAL
        and candidate.striata.relative_residual < _CLEAR_STRIATAL_RESIDUAL
        and _compute_tilt(candidate.head.normalization) <= _MAX_REVIEWABLE_TILT_DEGREES
    )


def _validate_orientation(pyramid: ImagePyramid, upright: RegistrationCandidate) -> None:
    upright_residual = upright.head.relative_residual
    tilt_degrees = _compute_tilt(upright.head.normalization)
    is_tilted = tilt_degrees > _MAX_TILT_DEGREES
    if _is_reviewable(upright):
        if is_tilted:
            raise RegistrationError(
                f"The head is tilted by {tilt_degrees:.0f}° (limit {_MAX_TILT_DEGREES}°). Check "
                "the orientation in the scan's header."
            )
        return
    flips = 180 * np.eye(3)
    if _has_high_scalp_uptake(upright.head):
        flipped_fits = _fit_from_vertex(pyramid, flips)
    else:
        scalp_uptake = _compute_scalp_uptake(upright.head)
        scalp_intensity = min(_SCALP_INTENSITIES, key=lambda value: abs(value - scalp_uptake))
        poses = [build_centred_pose(flip, pyramid.centre) for flip in flips]
        outline_fits = [pyramid.fit_outline(scalp_intensity, [pose]) for pose in poses]
        flipped_fits = [pyramid.fit_head(initial, max_iterations=10) for initial in outline_fits]
    flipped = min(flipped_fits, key=lambda fit: fit.relative_residual)
    flipped_residual = flipped.relative_residual
    if min(upright_residual, flipped_residual) > _MAX_RELATIVE_RESIDUAL:
        raise RegistrationError(NOT_BRAIN_MESSAGE)
    if is_tilted or flipped_residual * _MIN_RESIDUAL_RATIO < upright_residual:
        raise RegistrationError(_MISORIENTED_MESSAGE)
    if flipped_residual >= upright_residual * _MIN_RESIDUAL_RATIO:
        return
    # A sphere or a cylinder fits equally well when flipped, so the striata break the tie.
    if _is_geometric_phantom(upright):
        flipped_fits = [pyramid.fit_striatal_affine(fit) for fit in flipped_fits]
    else:
        flipped_fits = [flipped]
    flipped_residual = min(
        pyramid.fit_striata(fit).striata.relative_residual for fit in flipped_fits
    )
    striatal_residual = upright.striata.relative_residual
    if striatal_residual > min(flipped_residual / _MIN_RESIDUAL_RATIO, _MAX_RELATIVE_RESIDUAL):
        raise RegistrationError(NOT_BRAIN_MESSAGE)


def _fit_in_standard_space(pyramid: ImagePyramid) -> RegistrationCandidate:
    identity = SpatialNormalization()
    head = pyramid.fit_head(identity)
    error_mm = _compute_distance(head.normalization, identity)
    if error_mm > _MAX_STANDARD_SPACE_ERROR_MM:
        raise RegistrationError(
            f"The image is not in MNI space: the head is {error_mm:.0f} mm from the template, and "
            f"the limit is {_MAX_STANDARD_SPACE_ERROR_MM:g} mm. Enable registration."
        )
    return pyramid.fit_striata(replace(head, normalization=identity))


def _compute_distance(first: SpatialNormalization, second: SpatialNormalization) -> float:
    """Return the mean distance between two normalizations over the head template, in mm."""
    points = build_head_template().points
    return float(np.linalg.norm(first.to_scan(points) - second.to_scan(points), axis=1).mean())


def _compute_tilt(normalization: SpatialNormalization) -> float:
    """Return the largest angle between a head axis and the same world axis, in degrees."""
    axes = normalization.affine[:3, :3]
    return float(np.degrees(np.arccos((axes.diagonal() / np.linalg.norm(axes, axis=0)).min())))


def _has_plausible_scale(normalization: SpatialNormalization) -> bool:
    return bool(
        normalization.scales.min() >= _MIN_SCALE and normalization.scales.max() <= _MAX_SCALE
    )


def _validate_transform(candidate: RegistrationCandidate) -> None:
    normalization = candidate.striata.normalization
    if candidate.head.relative_residual > _MAX_RELATIVE_RESIDUAL:
        raise RegistrationError(NOT_BRAIN_MESSAGE)
    if not _has_plausible_scale(normalization):
        scales = normalization.scales
        raise RegistrationError(
            f"Registration failed: the estimated head size is {scales.min():.0%} to "
            f"{scales.max():.0%} of the template; expected {_MIN_SCALE:.0%} to {_MAX_SCALE:.0%}. "
            "Check the voxel size of the image."
        )
    offset_mm = np.linalg.norm(normalization.striatal_offsets_mm, axis=1).max()
    if offset_mm > _MAX_STRIATAL_OFFSET_MM:
        raise RegistrationError(
            f"Registration failed: the striatal offset from the head fit is {offset_mm:.0f} mm "
            f"(limit {_MAX_STRIATAL_OFFSET_MM:g} mm). Check the image for motion, artefacts and "
            "enlarged ventricles."
        )


def _validate_striatal_coverage(image: Volume, normalization: SpatialNormalization) -> None:
    points = get_region_points("striatum")
    coverage = compute_coverage(mask_unmeasured_voxels(image), normalization, points)
    if coverage < _MIN_STRIATAL_COVERAGE:
        raise RegistrationError(
            f"Part of the striatum ({1 - coverage:.0%}) lies outside the image, or in voxels that "
            "are zero or missing. Use an unmasked reconstruction of the whole brain."
        )
