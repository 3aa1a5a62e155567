from dataclasses import replace

import numpy as np
import pytest
from cohorts import make_cohort, make_sample

from napari_lpnt.spect.assessor import assess_scan
from napari_lpnt.spect.methods import METHODS
from napari_lpnt.spect.normals import fit_age_regression
from napari_lpnt.spect.normative import NormativeScore, compute_abnormal_z
from napari_lpnt.spect.quality_report import QualityCheck, QualityReport
from napari_lpnt.spect.training import train_model
from napari_lpnt.spect.verdict import Classification, classify_overall

CAUDATE_LOSS = (1.1, 1.1, 2.2, 2.2)


@pytest.fixture(scope="module")
def classifier():
    return train_model(make_cohort(), METHODS["ML12"])


@pytest.mark.parametrize(
    ("z_scores", "method", "method_score", "expected"),
    [
        ({"putamen_left": -1.6}, None, 0, "normal"),
        ({"putamen_left": -1.8}, None, 0, "borderline"),
        ({"putamen_left": -2.2}, "SQ9", 0.2, "borderline"),
        ({"putamen_left": -2.2}, "ML2", 1, "abnormal"),
        ({"putamen_left": -2.4}, "ML2", -1, "abnormal"),
        ({"posterior_putamen_right": -3}, "SQ9", -1, "abnormal"),
        ({"southampton_left": -3}, None, 0, "borderline"),
        ({"putamen_left": 0}, "ML2", 1, "borderline"),
        ({"putamen_left": 0}, "ML2", -0.1, "borderline"),
        ({"putamen_left": 0}, "ML2", -1, "normal"),
        ({"putamen_asymmetry_percent": 2.5}, None, 0, "normal"),
        ({"putamen_asymmetry_percent": 4}, None, 0, "borderline"),
        ({"putamen_to_caudate_left": -4}, "ML2", 1, "abnormal"),
    ],
)
def test_decide_verdict_agrees_with_z_scores(z_scores, method, method_score, expected):
    z_scores = {"caudate_left": 0} | z_scores
    scores = {name: NormativeScore(1, 1, z, 0) for name, z in z_scores.items()}
    primary = method and Classification(METHODS[method], method_score > 0, method_score)
    verdict, headline = classify_overall(scores, primary)
    assert verdict == expected and headline.startswith(expected.capitalize())
    assert all(f"{z:+.1f}" in headline for z in z_scores.values() if abs(z) > 2)


def test_assess_scan_with_isolated_caudate_loss_is_abnormal():
    result = assess_scan(train_model(make_cohort()), make_sample(60, CAUDATE_LOSS), 60)
    assert result.verdict == "abnormal" and "caudate" in result.summary_lines[0]
    assert not result.classifications[0].is_abnormal


def test_assess_scan_unlike_training_scans_has_no_probability(classifier):
    result = assess_scan(classifier, make_sample(60, CAUDATE_LOSS), 60)
    assert (result.verdict, result.probability) == ("abnormal", None)
    assert "unlike_training" in [note.code for note in result.notes]


def test_assess_scan_like_training_scans_has_probability(classifier):
    results = [assess_scan(classifier, s, s.age) for s in make_cohort(60, seed=1).samples]
    assert np.mean([result.probability is not None for result in results]) > 0.95


@pytest.mark.parametrize("sbrs", [(2, 2.1, 12.0, 1.3), (0, 0, 0, 0), (7.5, 7.5, 6, 6)])
def test_assess_scan_with_implausible_ratios_has_no_verdict(classifier, sbrs):
    result = assess_scan(classifier, make_sample(60, sbrs), 60)
    assert result.quality.is_failed and result.verdict is result.probability is None


def test_assess_scan_with_failed_quality_check_has_no_results(classifier):
    quality = QualityReport((QualityCheck("movement", "Movement", "fail", "Moved."),))
    scan = replace(make_sample(60, (3, 3, 2.4, 2.4), protocol="unknown"), quality=quality)
    result = assess_scan(classifier, scan, 60)
    assert result.verdict is None and result.summary_lines == [result.headline]
    assert not result.normative_scores and not result.classifications


@pytest.mark.parametrize(("control_count", "age"), [(6, 65), (12, 65), (30, 65), (30, 25)])
def test_compute_abnormal_z_holds_rate_of_healthy_subjects(control_count, age):
    rng, ages = np.random.default_rng(0), np.linspace(50, 80, control_count)
    regression = fit_age_regression(ages, rng.normal(size=(control_count, 40_000)))
    z_scores = regression.compute_z_scores(age, rng.normal(size=40_000))
    assert (z_scores < compute_abnormal_z(ages, age)).mean() == pytest.approx(0.016, abs=0.002)


def test_assess_scan_far_from_control_ages_is_borderline():
    model = train_model(make_cohort())
    verdicts = []
    for age in (65, 5):
        score = assess_scan(model, make_sample(age, (2, 2, 2, 2)), age).normative_scores
        names = ("caudate_left", "caudate_right", "putamen_left", "putamen_right")
        # The lower limit is 2 SD below the expected value, so this is z = −2.7.
        sbrs = [1.35 * score[name].lower - 0.35 * score[name].expected for name in names]
        verdicts.append(assess_scan(model, make_sample(age, sbrs), age).verdict)
    assert verdicts == ["abnormal", "borderline"]
