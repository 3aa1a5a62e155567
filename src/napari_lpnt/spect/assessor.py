"""Assess one scan with a model: verdict, z-scores, classifications, maps and warnings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.spaces import STRIATAL_GRID
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.notes import Note
from napari_lpnt.spect.assessment import Assessment
from napari_lpnt.spect.calibration import Calibration, LinearCalibration
from napari_lpnt.spect.cohort import (
    MAX_AGE_YEARS,
    CohortSample,
    Sex,
    build_ratio_row,
    extract_voxel_features,
    flip_lower_side_left,
    get_scan_quality,
    get_scan_values,
)
from napari_lpnt.spect.measurement import Measurement, SouthamptonSbr, get_feature_mask
from napari_lpnt.spect.methods import SbrRule, SvmMethod, get_method
from napari_lpnt.spect.model import ALL_FOLDS, DEFAULT_RULE, DatModel
from napari_lpnt.spect.normative import (
    LIMIT_Z,
    compute_abnormal_z,
    compute_normative_scores,
)
from napari_lpnt.spect.novelty import is_novel
from napari_lpnt.spect.published import PUBLISHED_RULE, PublishedNormals
from napari_lpnt.spect.reference_rows import find_protocol_groups, fit_reference_rows
from napari_lpnt.spect.rules import AGE_WINDOW_YEARS, MIN_MATCHED_COUNT, apply_rule
from napari_lpnt.spect.scale_check import check_scan_scale
from napari_lpnt.spect.verdict import Classification, check_normative_range, classify_overall


def assess_scan(
    model: DatModel,
    measurement: Measurement | CohortSample,
    age: float | None,
    *,
    rules: Iterable[str] = (),
    calibration: Calibration | None = None,
    protocol: str | None = None,
    sex: Sex | None = None,
) -> Assessment:
    """Score a scan with a model.

    Parameters
    ----------
    model : DatModel
    measurement : Measurement or CohortSample
    age : float or None
        In years; None raises `InputError`.
    rules : iterable of str
        Names of rules to apply in addition to the model's method. A normal database applies
        `DEFAULT_RULE` if there are none.
    calibration : LinearCalibration or PhantomCalibration, optional
        Default: the model's own phantom calibration for the scan's protocol, if it has any.
    protocol : str, optional
        Overrides the protocol of `measurement`.
    sex : {"F", "M"}, optional
        Overrides the sex of `measurement`. Used only if the model has a sex term.

    Returns
    -------
    Assessment
        Without a verdict if the scan fails the quality check.

    Raises
    ------
    InputError
        If the scan is outside the applicability domain of `model`, or a required input is missing.
    """
    scan, selected_rules = measurement, _resolve_rules(model, rules)
    if protocol is not None:
        scan = replace(scan, provenance=replace(scan.provenance, protocol=protocol))
    if age is None or not 0 <= age <= MAX_AGE_YEARS:
        problem = "which is missing" if age is None else f"and {age:g} is out of range"
        raise InputError(
            f"Normal limits depend on age, {problem}. "
            f"Give it in years, 0 to {MAX_AGE_YEARS} (--age)."
        )
    sex = cast(Sex | None, sex or scan.sex) if model.has_sex_term else None
    # A failed check explains more than the mismatch of protocol or resolution that it can cause.
    if (quality := get_scan_quality(scan)).is_failed:
        return _withhold_verdict(
            Assessment(age, sex, scan.ratios, scan.southampton, None, quality, ())
        )
    if model.has_sex_term and sex not in ("F", "M"):
        raise InputError(
            "This model's limits depend on sex, which is missing. Give F or M (--sex)."
        )
    is_asserted = protocol is not None or calibration is not None
    calibration, notes = check_scan_scale(model, scan.provenance, calibration)
    if calibration:
        scan = calibration.transform_scan(scan)
    if isinstance(calibration, LinearCalibration) and not model.published:
        # A line between two region sets or cameras does not hold for the Southampton method.
        scan = replace(scan, southampton=SouthamptonSbr())
    initial = Assessment(
        age, sex, scan.ratios, scan.southampton, calibration, quality, tuple(notes)
    )
    if model.published:
        result = _compare_with_publication(initial, model.published, scan)
    else:
        fold = max(model.find_fold(measurement), model.find_fold(scan))
        result = _compare_with_controls(initial, model, scan, fold, selected_rules, is_asserted)
        result = _apply_fold_model(result, model, scan, fold)
    if check := check_normative_range(result.normative_scores):
        quality = quality.replace_check(check)
    if quality.is_failed:
        return _withhold_verdict(replace(initial, quality=quality))
    primary = result.classifications[0] if model.method else None
    verdict, headline = classify_overall(result.normative_scores, primary)
    all_notes = (*result.notes, *_check_age_range(model, age), *model.notes)
    return replace(result, quality=quality, verdict=verdict, headline=headline, notes=all_notes)


def _withhold_verdict(assessment: Assessment) -> Assessment:
    labels = (check.label for check in assessment.quality.problems if check.status == "fail")
    headline = f"No verdict: the scan fails the quality check ({', '.join(labels).lower()})."
    return replace(assessment, headline=headline)


def _compare_with_publication(
    initial: Assessment, published: PublishedNormals, scan: Measurement | CohortSample
) -> Assessment:
    regressions = published.get_regressions(initial.sex)
    scores = compute_normative_scores(regressions, initial.age, get_scan_values(scan))
    if missing_names := [name for name in regressions if name not in scores]:
        raise InputError(f"The published limits need {', '.join(missing_names)}, which is missing.")
    score = -LIMIT_Z - min(score.z for score in scores.values())
    classifications = (Classification(PUBLISHED_RULE, score > 0, score),)
    return replace(
        initial, normative_scores=scores, regressions=regressions, classifications=classifications
    )


def _compare_with_controls(
    initial: Assessment,
    model: DatModel,
    scan: Measurement | CohortSample,
    fold: int,
    rules: list[SbrRule],
    is_asserted: bool,
) -> Assessment:
    """Add the z-scores and the results of `rules`, from the training scans outside `fold`."""
    ratio_row = build_ratio_row(initial.age, scan.ratios)
    if not np.isfinite(ratio_row).all():
        raise InputError("A score needs the ratios of the caudate and putamen on both sides.")
    groups, notes = find_protocol_groups(model, scan, is_asserted)
    reference = fit_reference_rows(model, fold, tuple(groups.tolist()), initial.sex)
    rows, is_abnormal, regressions = reference.rows, reference.is_abnormal, reference.regressions
    if fold != ALL_FOLDS:
        text = "This scan was used in training, so it is scored by a fit that excluded it."
        notes.append(Note("training_scan", "info", text))
    if reference.is_protocol_specific:
        text = (
            f"The protocols' controls differ, so the limits come from the {(~is_abnormal).sum()} "
            "scans of controls whose protocol is compatible with this scan's."
        )
        if isinstance(model.method, SvmMethod):
            text += " The classifier was trained on all protocols."
        notes.append(Note("protocol_specific_limits", "info", text))

    used_dof, classifications = int(model.has_sex_term), []
    rule_names_by_window: dict[str, list[str]] = {}
    for rule in rules:
        result = apply_rule(rule, rows[:, : len(ratio_row)], is_abnormal, ratio_row[None], used_dof)
        rule_score = float(result.scores[0])
        classifications.append(Classification(rule, rule_score > 0, rule_score))
        if result.is_window_widened[0]:
            rule_names_by_window.setdefault(f"{result.window_years[0]:.1f}", []).append(rule.name)
    for window_years, names in rule_names_by_window.items():
        text = (
            f"{', '.join(names)}: too few age-matched scans (under {MIN_MATCHED_COUNT} within "
            f"{AGE_WINDOW_YEARS:g} years), so the window was widened to {window_years} years."
        )
        notes.append(Note("age_window_widened", "warning", text))
    abnormal_z = compute_abnormal_z(reference.control_rows[:, 0], initial.age, used_dof)
    scores = compute_normative_scores(regressions, initial.age, get_scan_values(scan), abnormal_z)
    return replace(
        initial,
        normative_scores=scores,
        classifications=tuple(classifications),
        is_out_of_fold=fold != ALL_FOLDS,
        notes=(*initial.notes, *notes),
        control_rows=reference.control_rows,
        regressions=regressions,
    )


def _apply_fold_model(
    result: Assessment, model: DatModel, scan: Measurement | CohortSample, fold: int
) -> Assessment:
    """Add the z map and, for an SVM, its classification, probability and contribution map."""
    fold_model, svm, training = model.fold_models[fold], model.method, model.training_set
    if fold_model.voxel_normals and scan.image is not None:
        voxels = scan.image[get_feature_mask()]
        if result.sex == "M":
            voxels = voxels - fold_model.voxel_male_offsets
        z_scores = fold_model.voxel_normals.compute_z_scores(result.age, voxels)
        result = replace(result, z_map=_to_volume(z_scores))
    if not isinstance(svm, SvmMethod) or not (decision := fold_model.decision):
        return result
    row = ratio_row = build_ratio_row(result.age, scan.ratios)
    if svm.needs_images:
        if scan.image is None:
            raise InputError(
                f"{svm.name} works on images. Give scans rather than a table of ratios."
            )
        row = np.r_[result.age, extract_voxel_features(scan.image, scan.ratios)]
    scores = decision.score_rows(row[None])
    score = float(scores[0])
    classifications = (Classification(svm, score > 0, score), *result.classifications)
    result = replace(result, score=score, classifications=classifications)
    if svm.needs_images and svm.kernel == "linear":
        mirrored = _to_volume(decision.compute_contributions(row)[1:]).data
        contributions = flip_lower_side_left(mirrored, scan.ratios).copy()
        result = replace(result, contribution_map=Volume(contributions, STRIATAL_GRID))
    if is_novel(training.rows[training.folds != fold, 1 : len(ratio_row)], ratio_row[1:]):
        text = f"The SBRs are unlike those of all training scans, so {svm.name} has no probability."
        return replace(result, notes=(*result.notes, Note("unlike_training", "warning", text)))
    return replace(result, probability=float(decision.compute_probabilities(scores)[0]))


def _check_age_range(model: DatModel, age: float) -> list[Note]:
    if model.published:
        ranges = {"published": np.array(model.published.age_range or (0, MAX_AGE_YEARS))}
    else:
        all_ages = model.training_set.rows[:, 0]
        ranges = {"training": all_ages, "controls'": all_ages[~model.training_set.is_abnormal]}
    for name, ages in ranges.items():
        if not ages.min() <= age <= ages.max():
            text = (
                f"Age {age:.4g} is outside the {name} range, {ages.min():.4g} to "
                f"{ages.max():.4g}, so the limits are extrapolated."
            )
            return [Note("age_extrapolated", "warning", text)]
    return []


def _resolve_rules(model: DatModel, names: Iterable[str]) -> list[SbrRule]:
    """Return the model's rule, if it has one, followed by the rules in `names`."""
    requested = [get_method(name) for name in names]
    for method in requested:
        if model.published:
            raise InputError(
                f"A published database has no controls from which to apply {method.name}."
            )
        if method.name not in model.rule_names and method != model.method:
            raise InputError(
                f"This model cannot apply {method.name}. Choose from {model.rule_names[0]} to "
                f"{model.rule_names[-1]}, or train {method.name}."
            )
    methods = [model.method, *requested] if model.method else requested or [DEFAULT_RULE]
    return [method for method in dict.fromkeys(methods) if isinstance(method, SbrRule)]


def _to_volume(voxels: np.ndarray) -> Volume:
    data = np.full(STRIATAL_GRID.shape, np.nan, dtype=np.float32)
    data[get_feature_mask()] = voxels
    return Volume(data, STRIATAL_GRID)
