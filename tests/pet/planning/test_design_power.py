import numpy as np
import pytest

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.spaces import MNI_2MM, SpatialNormalization
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.planning.design_power import apply_preset_target, compute_plan
from napari_lpnt.pet.planning.options import BOLUS, PlanOptions
from napari_lpnt.pet.planning.scan_simulation import ScanDesign
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions, build_region_labels
from napari_lpnt.pet.preprocessing.automatic_masks import select_automatic_masks
from napari_lpnt.pet.tracers import TRACERS

QUICK = {
    "timing": "10x60,27x180",
    "challenge": 40,
    "occupancy": 20,
    "voxels": 40,
    "target_voxels": 300,
    "voxel_size": 3,
    "scans": 4,
}
FRAMES = Frames.from_schedule(QUICK["timing"])


def compute_quick_plan(**fields):
    options = PlanOptions(**QUICK | fields)
    return compute_plan(options, {text: Frames.from_schedule(text) for text in options.timing})


def test_simulated_scan_has_requested_noise_level_and_occupancy():
    design = ScanDesign(PlanOptions(**QUICK), FRAMES, BOLUS, 40, noise_level=0.02)
    analysis = design.analyse_simulated_scan(0, occupancy=30, voxel_count=300)
    level = analysis.voxel_tacs.std(axis=0).mean() / analysis.voxel_tacs.mean()
    assert level == pytest.approx(0.02, rel=0.1)
    assert analysis.fit_mean_curve().measures["occupancy"] == pytest.approx(30, abs=3)


def test_compute_plan_with_halved_frames_raises_noise_by_root_two_at_same_power():
    plan = compute_quick_plan(timing=["45x120", "90x60"], occupancy=12, scans=6)
    long_frames, short_frames = plan.rows
    assert long_frames["design_noise"] == 15
    assert short_frames["design_noise"] == pytest.approx(15 * np.sqrt(2), rel=0.01)
    assert 0.1 < long_frames["power"] < 0.9
    assert short_frames["power"] == pytest.approx(long_frames["power"], abs=0.2)


def test_infusion_administers_same_total_dose_as_bolus():
    bolus, infusion = (ScanDesign(PlanOptions(**QUICK), FRAMES, k, 40, 0.1) for k in (BOLUS, 91))
    # Over a scan of 91 min, a Kbol of 91 min leaves half of the dose for the bolus.
    first_frames = [design.simulate_target_curve()[0] / design.dose for design in (bolus, infusion)]
    assert first_frames[1] / first_frames[0] == pytest.approx(0.5, rel=0.01)


def test_compute_plan_power_rises_from_false_positive_rate_to_one():
    null, weak, strong = compute_quick_plan(occupancy=(0, 12, 50)).power
    assert null <= 0.06 < weak < 0.95 < strong


@pytest.mark.parametrize(("voxel_count", "occupancy"), [(40, 14), (300, 4)])
def test_compute_plan_agrees_with_fits_of_simulated_releases(voxel_count, occupancy):
    plan = compute_quick_plan(voxels=voxel_count, occupancy=occupancy, scans=6)
    (design,) = plan.designs.values()
    signal_mask = design.select_sphere(voxel_count)[design.select_sphere(300)]
    analyses = (design.analyse_simulated_scan(i, occupancy, voxel_count) for i in range(10, 30))
    rate = np.mean([threshold_analysis(each).labels[signal_mask].any() for each in analyses])
    assert plan.power == pytest.approx(rate, abs=0.25)


@pytest.mark.parametrize(("group_design", "too_few"), [("paired", 5), ("two-sample", 3)])
def test_compute_plan_group_power_needs_release_and_enough_subjects(group_design, too_few):
    plan = compute_quick_plan(occupancy=(0, 15), subjects=(too_few, 16), group_design=group_design)
    power = {(row["occupancy"], row["subjects"]): row["power"] for row in plan.rows}
    assert power[15, too_few] == 0
    assert power[0, 16] <= 0.1
    assert power[15, 16] > 0.9
    assert [note.code for note in plan.notes] == ["significance_unattainable"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"challenge": "40,95"}, "outside the scan"),
        ({"challenge": 89}, "too few frames after"),
        ({"timing": "6x900"}, "too few frames"),
        ({"timing": "37x180min"}, "unit of its times"),
        ({"delay": 60}, "begins at 100 min"),
        ({"noise": "1:100:1", "occupancy": "1:50:1"}, "5000 designs"),
        ({"timing": "1800x3", "target_voxels": 100_000}, "over the limit"),
        ({"rate": 5}, "rate"),
    ],
)
def test_compute_plan_with_impossible_design_raises(fields, message):
    with pytest.raises(InputError, match=message):
        compute_quick_plan(**fields)


def test_apply_preset_target_matches_size_of_automatic_target_unless_given():
    normalization, fields = SpatialNormalization(), {"timing": QUICK["timing"], "challenge": 40}
    regions = AtlasRegions(build_region_labels(MNI_2MM, normalization, True), normalization)
    for tracer in TRACERS:
        automatic = select_automatic_masks({"target": (), "reference": ()}, tracer.name)
        expected = automatic.build_masks(regions)["target"].sum()
        options = apply_preset_target(PlanOptions(tracer=tracer.name, **fields))
        assert options.target_voxels == pytest.approx(expected, rel=0.3)
    options = PlanOptions(tracer="carfentanil", target_voxels=2500, **fields)
    assert apply_preset_target(options) == options


@pytest.mark.parametrize("target_voxel_count", [300, 3000])
def test_analyse_simulated_scan_reference_has_volume_of_cerebellum(target_voxel_count):
    labels = build_region_labels(MNI_2MM, SpatialNormalization())
    expected_ml = AtlasRegions(labels, None).get_mask("cerebellum").sum() * MNI_2MM.voxel_ml
    options = PlanOptions(**QUICK | {"target_voxels": target_voxel_count})
    analysis = ScanDesign(options, FRAMES, BOLUS, 40, 0.1).analyse_simulated_scan(0)
    assert analysis.reference.sum() * analysis.grid.voxel_ml == pytest.approx(expected_ml, rel=0.25)
