from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pet_cases import ACTIVE, QUICK, REFERENCE, TARGET, simulate_block_scan

from napari_lpnt.errors import InputError
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.pet.analysis import voxel_fitting
from napari_lpnt.workflows.pet import pipeline
from napari_lpnt.workflows.pet.inputs import FitInputs
from napari_lpnt.workflows.pet.scan import fit_scan

FIXED_THRESHOLDS = QUICK.changed(p_eff=6, min_cluster=5)


@pytest.fixture(scope="module")
def scan():
    return simulate_block_scan()


@pytest.fixture
def motion_calls(monkeypatch):
    """The keyword arguments of each call to `measure_motion`."""
    calls, measure_motion = [], pipeline.measure_motion

    def record_call(*arguments, **keywords):
        calls.append(keywords)
        return measure_motion(*arguments, **keywords)

    for module in (pipeline, voxel_fitting):
        monkeypatch.setattr(module, "measure_motion", record_call)
    return calls


def test_stages_match_fit_scan(scan):
    inputs = FitInputs(scan, ScanOptions(), QUICK, TARGET, REFERENCE)
    fit = pipeline.fit_inputs(inputs, always_calibrate=True)
    thresholded = pipeline.threshold_fit(fit, QUICK)
    assert not thresholded.has_intervals
    assert not thresholded.has_same_thresholds(FIXED_THRESHOLDS)
    thresholded = pipeline.add_confidence_intervals(fit, thresholded)
    expected = fit_scan(scan, TARGET, REFERENCE, QUICK)
    assert expected.clusters["cluster"] == [1]
    np.testing.assert_equal(thresholded.cluster_table, expected.clusters)
    np.testing.assert_equal(thresholded.region_table, expected.regions)


def test_fit_inputs_reuses_motion_of_locate_regions(scan, motion_calls, monkeypatch):
    regions = SimpleNamespace(target=TARGET)
    monkeypatch.setattr(pipeline, "find_atlas_regions", lambda *_, **__: regions)
    located = pipeline.locate_regions(FitInputs(scan, ScanOptions(), FIXED_THRESHOLDS))
    pipeline.fit_inputs(replace(located, target=TARGET.copy(), reference=REFERENCE, regions=None))
    assert len(motion_calls) == 1


@pytest.mark.parametrize(
    ("change", "expected_call_count"),
    [
        (lambda inputs: {"settings": inputs.settings.changed(seed=3)}, 1),
        (lambda inputs: {"settings": inputs.settings.changed(challenge=41)}, 2),
        (lambda inputs: {"settings": inputs.settings.changed(motion="measure")}, 2),
        (lambda inputs: {"target": ACTIVE}, 2),
        (lambda inputs: {"data": replace(inputs.data, data=inputs.data.data * 2)}, 2),
    ],
    ids=["seed", "challenge", "motion", "target", "data"],
)
def test_refit_measures_motion_only_if_its_inputs_changed(
    scan, motion_calls, change, expected_call_count
):
    inputs = FitInputs(scan, ScanOptions(), FIXED_THRESHOLDS, TARGET, REFERENCE)
    previous = pipeline.fit_inputs(inputs)
    pipeline.fit_inputs(replace(inputs, **change(inputs)), previous)
    assert len(motion_calls) == expected_call_count


def test_fit_scan_failed_registration_adds_note_unless_mask_is_automatic(scan, motion_calls):
    results = fit_scan(scan, TARGET, REFERENCE, FIXED_THRESHOLDS, locate="register")
    assert "regions_unnamed" in [note.code for note in results.notes]
    assert len(motion_calls) == 1
    with pytest.raises(InputError):
        fit_scan(scan, TARGET, "auto", FIXED_THRESHOLDS)
