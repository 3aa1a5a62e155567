import numpy as np
import pytest
from pet_cases import QUICK

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.spaces import SpatialNormalization
from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.pet.motion.correction import measure_motion
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions, build_region_labels
from napari_lpnt.pet.preprocessing.mask_alignment import check_mask_alignment
from napari_lpnt.simulate.brain import simulate_brain_scan
from napari_lpnt.workflows.pet.scan import fit_scan


@pytest.fixture(scope="module")
def brain():
    return simulate_brain_scan(False, voxel_mm=10 / 3)


@pytest.mark.parametrize(("axis", "direction"), [(0, "left"), (1, "posterior"), (2, "inferior")])
def test_fit_scan_displaced_striatum_raises_with_offset(brain, axis, direction):
    with pytest.raises(InputError, match=f"moved 10 mm {direction}"):
        fit_scan(brain.scan, np.roll(brain.target, 3, axis), brain.reference, QUICK)


def test_check_mask_alignment_accepts_each_region_in_position(brain):
    scan, normalization = brain.scan, SpatialNormalization()
    regions = AtlasRegions(build_region_labels(scan.grid, normalization, True), normalization)
    motion = measure_motion(scan, "off")
    for name in ("striatum", "putamen", "caudate", "accumbens", "pallidum", "cerebellum"):
        assert check_mask_alignment(scan, motion, regions.get_mask(name)) == ()
    assert check_mask_alignment(scan, motion, np.isin(regions.labels.data, (7, 8))) == ()


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("name", "side"), [("caudate", None), ("putamen", "left")])
def test_check_mask_alignment_displaced_nucleus_raises_unless_allowed(brain, name, side, axis):
    scan, normalization = brain.scan, SpatialNormalization()
    regions = AtlasRegions(build_region_labels(scan.grid, normalization), normalization)
    motion, mask = measure_motion(scan, "off"), np.roll(regions.get_mask(name, side), 3, axis)
    with pytest.raises(InputError, match="--allow-displaced-mask"):
        check_mask_alignment(scan, motion, mask)
    notes = check_mask_alignment(scan, motion, mask, allow_displaced_mask=True)
    assert [note.code for note in notes] == ["target_mask_displaced"]


@pytest.mark.parametrize("axis", range(3))
def test_check_mask_alignment_striatum_displaced_by_two_voxels_raises(brain, axis):
    motion, mask = measure_motion(brain.scan, "off"), np.roll(brain.target, 2, axis)
    with pytest.raises(InputError, match="moved 7 mm"):
        check_mask_alignment(brain.scan, motion, mask)


@pytest.mark.parametrize(
    ("name", "expected_count"), [("ctx-lh-insula", 0), ("Left-Putamen", 1), ("label 1", 1)]
)
def test_check_mask_alignment_region_beside_putamen_warns_unless_named(brain, name, expected_count):
    scan, grid = brain.scan, brain.scan.grid
    x, y, z = grid.to_world(np.argwhere(np.ones(grid.shape))).T.reshape(3, *grid.shape)
    mask = (abs(x + 39) < 4) & ((y / 20) ** 2 + ((z - 2) / 11) ** 2 < 1)
    labels = Volume(mask.astype(np.int32), grid, label_names={1: name})
    notes = check_mask_alignment(scan, measure_motion(scan, "off"), mask, labels=labels)
    assert len(notes) == expected_count


def test_check_mask_alignment_thin_slices_give_same_offset(brain):
    data, target = (np.repeat(each, 4, 2) for each in (brain.scan.data[..., -3:], brain.target))
    grid = brain.scan.grid.build_subgrid(target.shape, (0, 0, -3 / 8), np.array([1, 1, 0.25]))
    scan = Scan(data, grid, brain.scan.frames[-3:])
    motion = measure_motion(scan, "off")
    assert check_mask_alignment(scan, motion, target) == ()
    with pytest.raises(InputError, match="moved 10 mm inferior"):
        check_mask_alignment(scan, motion, np.roll(target, 12, 2))
