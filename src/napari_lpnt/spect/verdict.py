"""The overall verdict of a scan, which combines its z-scores with the result of the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_lpnt.spect.methods import SBR_NAMES, Method, SvmMethod
from napari_lpnt.spect.normative import BORDERLINE_HALF_WIDTH, LIMIT_Z, NormativeScore
from napari_lpnt.spect.quality_report import QualityCheck, QualityStatus

type ScanCategory = Literal["normal", "borderline", "abnormal"]

# Seven asymmetries and ratios are tested, so one of them exceeds 2 SD in many healthy subjects.
_PATTERN_LIMIT_Z = 3.0
# (minimum z, minimum percent above the expected value) of an SBR that no healthy subject has.
_EXCESS_LIMITS: dict[QualityStatus, tuple[float, float]] = {"fail": (5, 100), "warn": (4, 25)}


@dataclass(frozen=True)
class Classification:
    """The result of one method. Positive `score` means abnormal; a rule's is in control SDs."""

    method: Method
    is_abnormal: bool
    score: float


def format_value_name(name: str) -> str:
    """Return a column name as display text: "left putamen SBR" for "putamen_left"."""
    if "asymmetry" in name:
        return name.removesuffix("_percent").replace("_", " ")
    region, _, side = name.rpartition("_") if "_" in name else (name, "", "whole")
    region = region.replace("_to_", "/").replace("_", " ").replace("southampton", "Southampton")
    return f"{side} {region}{'' if '/' in region else ' SBR'}"


def check_normative_range(scores: Mapping[str, NormativeScore]) -> QualityCheck | None:
    """Return a check with the code "normative_range" if an SBR far exceeds those of the controls.

    Disease only lowers an SBR, so an excess indicates a typing error, another scale, or a defect
    of the reference region.
    """
    names = [name for name in SBR_NAMES if name in scores] or filter(_is_sbr, scores)
    candidates = sorted(names, key=lambda name: -scores[name].z)
    for status, (min_z, min_percent) in _EXCESS_LIMITS.items():
        for name in candidates:
            if (score := scores[name]).z > min_z and score.percent > min_percent:
                message = (
                    f"The {format_value_name(name)}, {score.value:.2f}, is {score.percent:.0f}% "
                    f"above the expected value (z {score.z:+.1f}). Check the value, the reference "
                    "region and the protocol."
                )
                return QualityCheck(
                    "normative_range", "Range of controls", status, message, score.z
                )
    return None


def classify_overall(
    scores: Mapping[str, NormativeScore], primary: Classification | None
) -> tuple[ScanCategory, str]:
    """Combine the z-scores with the model's method, so that the headline contradicts neither.

    Parameters
    ----------
    scores : mapping of str to NormativeScore
    primary : Classification or None
        The result of the model's method; None for a normal database.

    Returns
    -------
    category : {"normal", "borderline", "abnormal"}
    headline : str
        Display text that starts with the verdict and gives its reason.
    """
    z_scores = {name: score.z for name, score in scores.items() if np.isfinite(score.z)}
    sbrs = {name: z for name, z in z_scores.items() if _is_sbr(name)}
    # Positive for a low putamen/caudate, and for an asymmetry in either direction.
    patterns = {
        name: abs(z) if "asymmetry" in name else -z
        for name, z in z_scores.items()
        if name not in sbrs
    }
    # The Southampton SBR assumes a standard striatal volume, so it is low in any small brain.
    regional_names = [name for name in sbrs if not name.startswith("southampton")]
    deciding = min(regional_names or sbrs, key=sbrs.__getitem__, default="")
    lowest = min(sbrs, key=sbrs.__getitem__, default="")
    pattern = max(patterns, key=patterns.__getitem__, default="")
    lowest_z, has_pattern = sbrs.get(lowest, 0), patterns.get(pattern, 0) > _PATTERN_LIMIT_Z
    method_name, method_score = (primary.method.name, primary.score) if primary else ("", np.nan)

    def describe_position(name: str, position: str) -> str:
        return f"the {format_value_name(name)} is {position} (z {z_scores[name]:+.1f})"

    def build_result(category: ScanCategory, reason: str) -> tuple[ScanCategory, str]:
        return category, f"{category.capitalize()}: {reason}."

    is_svm = primary and isinstance(primary.method, SvmMethod)
    has_svm_support = is_svm and method_score > BORDERLINE_HALF_WIDTH
    if deciding and sbrs[deciding] < (-LIMIT_Z if has_svm_support else scores[deciding].abnormal_z):
        reason = describe_position(deciding, "below the normal range")
        suffix = f", which {method_name} does not detect" if method_score <= 0 else ""
        return build_result("abnormal", reason + suffix)
    if has_svm_support and has_pattern:
        reason = describe_position(pattern, "outside the normal range")
        return build_result("abnormal", f"{reason}, and {method_name} is abnormal")
    if lowest and scores[lowest].status == "low":
        reason = describe_position(lowest, "below the normal range")
        return build_result("borderline", f"{reason}, but no regional SBR clearly is")
    if lowest_z < -LIMIT_Z - BORDERLINE_HALF_WIDTH:
        reason = describe_position(lowest, "low")
        return build_result("borderline", f"{reason}, but there are too few controls near this age")
    if lowest_z <= -LIMIT_Z + BORDERLINE_HALF_WIDTH:
        return build_result("borderline", describe_position(lowest, "near the lower limit"))
    if method_score >= -BORDERLINE_HALF_WIDTH:
        result = "abnormal" if method_score > BORDERLINE_HALF_WIDTH else "near its limit"
        return build_result("borderline", f"no SBR is low, but {method_name} is {result}")
    if has_pattern:
        reason = describe_position(pattern, "outside the normal range")
        return build_result("borderline", f"no SBR is low, but {reason}")
    highest = max(sbrs, key=sbrs.__getitem__, default="")
    if check_normative_range(scores):
        reason = describe_position(highest, "far above the normal range")
        return build_result("borderline", f"no SBR is low, but {reason}")
    extreme = max(z_scores, key=lambda name: abs(z_scores[name]), default="")
    if abs(z_scores.get(extreme, 0)) > LIMIT_Z:
        reason = describe_position(extreme, "outside the 95% range")
        return build_result("normal", f"no SBR is low, although {reason}")
    return build_result("normal", "every SBR is within the normal range")


def _is_sbr(name: str) -> bool:
    return "asymmetry" not in name and "_to_" not in name
