"""The quality check of a measured DaT scan."""

import re
from dataclasses import replace

import numpy as np

from napari_lpnt.imaging.spaces import SIDES, STRIATAL_GRID, sample_volume
from napari_lpnt.spect.background import BRAIN_GRID
from napari_lpnt.spect.measurement import Alignment, Ratios
from napari_lpnt.spect.quality_report import (
    ACCEPTABLE_CHECK_CODES,
    QUALITY_STATUSES,
    QualityCheck,
    QualityReport,
    QualityStatus,
    check_ratio_range,
    grade_value,
)
from napari_lpnt.spect.reference_value import MAX_REFERENCE_ASYMMETRY, ReferenceValue
from napari_lpnt.spect.regions import LABELS, SbrRegions
from napari_lpnt.spect.registered_scan import RegisteredScan

# Each pair is (warning limit, failure limit). Ordinary scans stay well below the first.
_NOISE_LIMITS = (0.10, 0.17)
_EXCLUDED_FRACTION_LIMITS = (0.0, 0.7)
# Scatter carries part of a lesion's deficit beyond its margin, so a larger correction of the
# reference mean leaves a material bias.
_CORRECTION_LIMITS = (0.0, 0.1)
_REFERENCE_LEVEL_LIMITS = (0.15, 0.25)
_ASYMMETRY_LIMITS = (MAX_REFERENCE_ASYMMETRY, 0.2)
_MISFIT_LIMITS = (0.14, 0.22)
_POSITION_ERROR_LIMITS_MM = (3.0, 5.0)
_MOVEMENT_LIMITS_MM = (9.0, 12.5)
# Reconstruction blurs the S axis least, so a smaller excess is significant along it.
_AXIAL_MOVEMENT_LIMITS_MM = (7.0, np.inf)
_PERIVENTRICULAR_LOSS_LIMITS = (0.25, 0.3)
_LATERAL_OFFSET_LIMITS_MM = (4.8, 7.0)
# The fraction by which a side's SBR is below the highest that a translation gives.
_ALIGNMENT_DEFICIT_LIMITS = (0.1, 0.2)
# Below this, noise determines the position of the highest SBR.
_MIN_LOCATABLE_SBR = 0.8
_MAX_GREY_TO_WHITE = 2.5
# Below this, the striata are too faint for a check that depends on their shape.
_MIN_PEAK_SBR = 1.3

_DAT_TRACERS = re.compile(r"ioflupan|cit\b|dat\s*scan|pe2i|trodat|altropan|dopa\b|dtbz", re.I)
_OTHER_TRACERS = re.compile(
    r"hm-?pao|exametazim|ceretec|\becd\b|bicisat|neurolite|\bimp\b|iofetamin|perfusion|fdg|"
    r"deoxy-?glucose|mibg|iobenguan|iomazenil|ibzm|iolopride|raclopride|florbeta|flutemet|\bpib\b",
    re.I,
)
# The trigones and the bodies of the lateral ventricles, behind the spill-over of the caudates.
_PERIVENTRICULAR_BOX = BRAIN_GRID.get_bounding_box(np.array([(-20, -48, 16), (20, -28, 28)]))
_NOT_REGISTERED_MESSAGE = "Not checked, because the scan is not registered."


def check_quality(
    registered: RegisteredScan,
    regions: SbrRegions,
    alignment: Alignment,
    reference: ReferenceValue,
    ratios: Ratios,
) -> QualityReport:
    """Run every check.

    Parameters
    ----------
    registered : RegisteredScan
    regions : SbrRegions
    alignment : Alignment
        An accepted placement reduces a failure of the registration or the ventricles to a warning.
    reference : ReferenceValue
    ratios : Ratios

    Returns
    -------
    QualityReport
    """
    has_anatomy = has_registered_anatomy(registered, alignment)
    checks = [
        _check_reference_counts(registered, has_anatomy),
        _check_reference_symmetry(reference),
        _check_registration(registered, alignment),
        _check_tracer(registered, has_anatomy),
        _check_movement(registered, has_anatomy),
        _check_ventricles(registered, has_anatomy),
        check_ratio_range(ratios),
    ]
    if alignment in ("edited", "accepted") and not regions.is_from_scan_grid:
        checks.append(_check_manual_alignment(registered, regions, reference.mean))
    if alignment == "accepted":
        checks = list(map(_apply_acceptance, checks))
    return QualityReport(tuple(checks))


def has_registered_anatomy(registered: RegisteredScan, alignment: Alignment) -> bool:
    """Return whether the normalization is accurate enough to compare the scan with the template."""
    return alignment == "accepted" or not registered.registration_error


def _apply_acceptance(check: QualityCheck) -> QualityCheck:
    if check.status == "pass" or check.code not in ACCEPTABLE_CHECK_CODES:
        return check
    return replace(check, status="warn", message=f"{check.message} The user accepted the regions.")


def _select_worst(*findings: tuple[QualityStatus, str, float]) -> tuple[QualityStatus, str, float]:
    return max(findings, key=lambda finding: QUALITY_STATUSES.index(finding[0]))


def _check_reference_counts(registered: RegisteredScan, has_anatomy: bool) -> QualityCheck:
    name = ("reference_counts", "Reference counts")
    if not has_anatomy:
        return QualityCheck(*name, "pass", _NOT_REGISTERED_MESSAGE)
    noise = registered.background_model.noise
    if np.isnan(noise):
        return QualityCheck(*name, "fail", "Too little of the brain has counts in this image.")
    status = grade_value(noise, *_NOISE_LIMITS)
    message = f"Noise in the non-specific uptake is {noise:.0%}"
    if status != "pass":
        message += f" (limit {_NOISE_LIMITS[0]:.0%}): there are too few counts, or artefacts"
    return QualityCheck(*name, status, f"{message}.", noise)


def _check_reference_symmetry(reference: ReferenceValue) -> QualityCheck:
    asymmetry, level = abs(reference.asymmetry), reference.relative_level
    findings: list[tuple[QualityStatus, str, float]] = []
    if fraction := reference.excluded_fraction:
        change = reference.mean / reference.uncorrected_mean - 1
        message = (
            f"{fraction:.0%} of the reference region is in or near a lesion and was excluded, "
            f"which changes its mean by {change:+.0%}."
        )
        findings.append((grade_value(fraction, *_EXCLUDED_FRACTION_LIMITS), message, fraction))
        findings.append((grade_value(abs(change), *_CORRECTION_LIMITS), message, change))
    elif np.isnan(asymmetry):
        findings.append(("pass", "The reference region is on one side only.", asymmetry))
    else:
        message = f"The sides of the reference region differ by {asymmetry:.0%}."
        findings.append((grade_value(asymmetry, *_ASYMMETRY_LIMITS), message, asymmetry))
    message = f"The reference region has {level:.0%} of the uptake that the brain predicts."
    findings.append((grade_value(abs(level - 1), *_REFERENCE_LEVEL_LIMITS), message, level))
    status, message, value = _select_worst(*findings)
    if status != "pass":
        message += " Compare with another reference region."
    return QualityCheck("reference_symmetry", "Reference symmetry", status, message, value)


def _check_registration(registered: RegisteredScan, alignment: Alignment) -> QualityCheck:
    name = ("registration", "Registration")
    if error := registered.registration_error:
        if alignment == "labels":
            message = f"Measured with the supplied labels, without registration. {error}"
            return QualityCheck(*name, "warn", message)
        remedy = " Place the regions by hand and accept them." * (alignment == "unaccepted")
        return QualityCheck(*name, "fail", error + remedy)
    model, error_mm = registered.background_model, registered.striatal_blur.position_error_mm
    misfit = float(np.sqrt(np.maximum(model.misfit**2 - model.noise**2, 0)))
    findings = [
        (
            "pass" if registered.is_phantom else grade_value(misfit, *_MISFIT_LIMITS),
            f"The brain differs from the template by {misfit:.0%}.",
            misfit,
        ),
        (
            grade_value(error_mm, *_POSITION_ERROR_LIMITS_MM),
            f"A striatum is {error_mm:.1f} mm from the position that registration gives.",
            error_mm,
        ),
    ]
    status, message, value = _select_worst(*findings)
    if status != "pass" and alignment != "accepted":
        message += " Check the regions, adjust them if necessary, and accept them."
    return QualityCheck(*name, status, message, value)


def _check_manual_alignment(
    registered: RegisteredScan, regions: SbrRegions, reference_mean: float
) -> QualityCheck:
    """Compare each side's SBR with the highest that a translation of its regions gives."""
    image = registered.normalization.resample_to_standard(registered.image, STRIATAL_GRID)
    sbr, points = (
        np.nan_to_num(image.data / reference_mean - 1),
        STRIATAL_GRID.get_world_coordinates(),
    )
    labels = sample_volume(regions.volume, points)
    findings: list[tuple[QualityStatus, str, float]] = [
        ("pass", "No other position of the regions gives much higher ratios.", np.nan)
    ]
    for side, sign in zip(SIDES, (-1, 1), strict=True):
        mask = np.isin(labels, [label for key, label in LABELS.items() if side in key])
        side_sbr = np.where(sign * points[..., 0] > 0, sbr, 0)
        # The correlation is circular, which is harmless: there is one striatum in `side_sbr`.
        spectrum = np.fft.rfftn(side_sbr) * np.fft.rfftn(mask).conj()
        shifted_sbrs = np.fft.irfftn(spectrum, mask.shape, range(3)) / (int(mask.sum()) or 1)
        current, highest = shifted_sbrs[0, 0, 0], shifted_sbrs.max()
        if highest >= _MIN_LOCATABLE_SBR:
            deficit = float(1 - current / highest)
            message = (
                f"The {side} regions miss part of the striatum: their SBR is {deficit:.0%} lower "
                "than at the best position. Move them onto it."
            )
            findings.append((grade_value(deficit, *_ALIGNMENT_DEFICIT_LIMITS), message, deficit))
    return QualityCheck("manual_placement", "Manual placement", *_select_worst(*findings))


def _check_tracer(registered: RegisteredScan, has_anatomy: bool) -> QualityCheck:
    name, scan = ("tracer", "Tracer"), registered.scan
    tracer = (scan.tracer or "").replace("_", " ")
    if registered.is_phantom:
        return QualityCheck(*name, "pass", "Not checked in a phantom.")
    if _DAT_TRACERS.search(tracer):
        return QualityCheck(*name, "pass", f"The header names {tracer}.")
    if _OTHER_TRACERS.search(tracer):
        message = f"The header names {tracer}, which does not image dopamine terminals."
        return QualityCheck(*name, "fail", message)
    peak_sbr = registered.striatal_blur.peak_sbr
    has_striata = peak_sbr >= _MIN_PEAK_SBR
    if scan.radionuclide == "Tc99m":
        message = "The radionuclide is Tc-99m, and the header does not name TRODAT."
        message += "" if has_striata else " The striata are not visible, as in a perfusion scan."
        return QualityCheck(*name, "warn" if has_striata else "fail", message, peak_sbr)
    grey_to_white = registered.background_model.grey_to_white if has_anatomy else np.nan
    if not has_striata and grey_to_white > _MAX_GREY_TO_WHITE:
        message = (
            f"Grey matter has over {_MAX_GREY_TO_WHITE:g} times the uptake of white matter and the "
            "striata are not visible, as in a perfusion scan. Check which tracer was injected."
        )
        return QualityCheck(*name, "fail", message, grey_to_white)
    return QualityCheck(*name, "pass", "Nothing indicates another tracer.", grey_to_white)


def _check_movement(registered: RegisteredScan, has_anatomy: bool) -> QualityCheck:
    name, blur = ("movement", "Movement"), registered.striatal_blur
    if not has_anatomy:
        return QualityCheck(*name, "pass", _NOT_REGISTERED_MESSAGE)
    if not blur.peak_sbr >= _MIN_PEAK_SBR:
        return QualityCheck(*name, "pass", "Not checked, because the striata are too faint.")
    step_mm, axial_mm = blur.movement_mm, blur.axial_movement_mm
    status, direction, distance_mm = _select_worst(
        (grade_value(step_mm, *_MOVEMENT_LIMITS_MM), "a", step_mm),
        (grade_value(axial_mm, *_AXIAL_MOVEMENT_LIMITS_MM), "an axial", axial_mm),
    )
    message = f"No blur indicates a movement of over {_MOVEMENT_LIMITS_MM[0]:g} mm."
    if status != "pass":
        message = (
            f"The striata are blurred as by {direction} movement of {distance_mm:.0f} mm, which "
            "lowers the ratios. Check the projections."
        )
    return QualityCheck(*name, status, message, distance_mm)


def _check_ventricles(registered: RegisteredScan, has_anatomy: bool) -> QualityCheck:
    name = ("ventricles", "Ventricles")
    if registered.is_phantom or not has_anatomy:
        message = "Not checked in a phantom." if has_anatomy else _NOT_REGISTERED_MESSAGE
        return QualityCheck(*name, "pass", message)
    relative = registered.background_model.relative[_PERIVENTRICULAR_BOX]
    uptake = float(np.nanmean(relative)) if np.isfinite(relative).any() else np.nan
    left_mm, right_mm = registered.normalization.striatal_offsets_mm[:, 0]
    offset_mm = float(right_mm - left_mm) / 2
    status, message, value = _select_worst(
        (
            grade_value(1 - uptake, *_PERIVENTRICULAR_LOSS_LIMITS),
            f"Uptake around the lateral ventricles is {uptake:.0%} of the template's.",
            uptake,
        ),
        (
            grade_value(offset_mm, *_LATERAL_OFFSET_LIMITS_MM),
            f"Each striatum is displaced outwards by {offset_mm:.0f} mm.",
            offset_mm,
        ),
    )
    if status != "pass":
        message += " The ventricles may be enlarged: check the caudate regions"
        message += ", adjust them if necessary, and accept them." if status == "fail" else "."
    return QualityCheck(*name, status, message, value)
