from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from cohorts import make_cohort, make_sample

from napari_lpnt.errors import InputError
from napari_lpnt.spect.assessor import assess_scan
from napari_lpnt.spect.follow_up import Visit, compute_follow_up
from napari_lpnt.spect.quality_report import QualityCheck, QualityReport
from napari_lpnt.spect.training import train_model

BASELINE = np.array([2.5, 2.6, 1.5, 2.0])
FAILED = QualityReport((QualityCheck("movement", "Movement", "fail", "Moved."),))


def make_visit(years, scale, **changes):
    sample = replace(make_sample(60 + years, scale * BASELINE), **changes)
    return Visit(sample, 60 + years, date(2020 + years, 3, 1))


def test_compute_follow_up_sorts_by_date_and_excludes_failed_scans():
    visits = [
        make_visit(4, 0.6),
        make_visit(0, 1),
        make_visit(1, 2, quality=FAILED),
        make_visit(2, 0.8),
    ]
    result = compute_follow_up(visits)
    assert result.years == pytest.approx([0, 1, 2, 4], abs=0.01)
    assert result.changes["putamen_left"].percent_per_year == pytest.approx(-10, abs=0.02)
    assert result.changes["putamen_left"].per_year == pytest.approx(-0.15, abs=0.001)
    assert [note.code for note in result.notes] == ["visit_excluded"]


def test_compute_age_plot_with_follow_up_includes_every_visit():
    model = train_model(make_cohort())
    visits = [make_visit(0, 1), make_visit(25, 0.5)]
    visits = [replace(v, assessment=assess_scan(model, v.measurement, v.age)) for v in visits]
    result = compute_follow_up(visits)
    plot = visits[0].assessment.compute_age_plot("putamen_left", result)
    assert plot.visit_values == pytest.approx([1.5, 0.75]) and plot.ages[1] >= 85
    assert -1.5 < result.changes["putamen_left"].expected_percent_per_year < 0


def test_compute_follow_up_without_dates_uses_specified_ages():
    second = replace(make_visit(2, 0.9), date=None, is_age_specified=True)
    result = compute_follow_up([second, make_visit(0, 1)])
    assert result.changes["caudate_left"].percent_per_year == pytest.approx(-5)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (make_visit(0, 0.9), "under a month"),
        (make_visit(2, 0.9, quality=FAILED), "pass the quality check"),
        (make_visit(2, 0.9, resolution_mm=16), "resolution"),
        (make_visit(2, 0.9, fingerprint="first"), "twice"),
        (Visit(make_sample(62, BASELINE, protocol="B"), 62), "not on one scale"),
        (Visit(make_sample(62, BASELINE, reference="cerebellum"), 62), "reference"),
        (Visit(make_sample(62, BASELINE), None), "no date and no age"),
        (replace(make_visit(2, 0.9), date=None), "whole years"),
        (replace(make_visit(2, 0.9), age=75), "contradict"),
    ],
)
def test_compute_follow_up_rejects_incomparable_visits(second, message):
    with pytest.raises(InputError, match=message):
        compute_follow_up([make_visit(0, 1, resolution_mm=12, fingerprint="first"), second])
