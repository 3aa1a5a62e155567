from dataclasses import replace

import numpy as np
import pytest
from dat_scans import (
    TRUE_NORMALIZATION,
    build_ellipsoid_mask,
    measure_image,
    measure_patient,
    simulate_patient,
)

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.spaces import MNI_1MM, STRIATAL_GRID, SpatialNormalization
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.spect.maps import compute_striatal_slab
from napari_lpnt.spect.measurement import Ratios
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.spect.regions import get_standard_regions
from napari_lpnt.spect.registered_scan import RegisteredScan, register_scan


def replace_patient_data(data):
    scan = replace(simulate_patient(), data=data)
    return RegisteredScan.from_normalization(scan, TRUE_NORMALIZATION)


def test_measure_ratios_matches_worked_example():
    regions = get_standard_regions()
    counts = np.array([7, 30, 40, 20, 35, 15, 25, 10], np.float32)[regions.labels]
    scan, image = Scan(counts[..., None], MNI_1MM), replace(regions.volume, data=counts)
    ratios = measure_ratios(RegisteredScan(scan, image, SpatialNormalization(), ""), regions).ratios
    assert (ratios.caudate_left, ratios.caudate_right) == pytest.approx((2, 3))
    assert (ratios.anterior_putamen_left, ratios.posterior_putamen_right) == pytest.approx((1, 1.5))
    for value, labels in [(ratios.putamen_left, [3, 5]), (ratios.striatum, [1, 2, 3, 4, 5, 6])]:
        assert value == pytest.approx(counts[np.isin(regions.labels, labels)].mean() / 10 - 1)


def test_ratios_derived_values_match_worked_example():
    ratios = Ratios(2, 3, 1, 1.5)
    assert ratios.compute_asymmetry("caudate") == 40
    assert ratios.compute_putamen_to_caudate("left") == 0.5
    assert ratios.lower_side == "left"
    assert np.isnan(Ratios(-0.1, 0, 1, 1).compute_putamen_to_caudate("left"))


def test_register_scan_ratios_match_true_normalization():
    actual = measure_ratios(register_scan(simulate_patient()), get_standard_regions())
    assert vars(actual.ratios) == pytest.approx(vars(measure_patient().ratios), rel=0.05, abs=0.05)
    assert actual.ratios.lower_side == "left"
    putamen_voxels = STRIATAL_GRID.find_nearest_voxels(np.array([[-26, 2, 0], [26, 2, 0]]))
    left, right = actual.image[putamen_voxels]
    assert right > 1.5 * left > 1.5


def test_fingerprint_depends_on_values_but_not_voxel_order():
    data = simulate_patient().data
    original, flipped, offset = map(replace_patient_data, (data, data[::-1], data + 1))
    assert original.fingerprint == flipped.fingerprint != offset.fingerprint


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_measure_ratios_rejects_only_truncated_reference(fill_value):
    scan = simulate_patient()
    is_inferior = TRUE_NORMALIZATION.to_standard(scan.grid.get_world_coordinates())[..., 2:] < -38
    truncated = replace_patient_data(np.where(is_inferior, np.float32(fill_value), scan.data))
    with pytest.raises(InputError, match="cerebellum reference region is cut off"):
        measure_ratios(truncated, get_standard_regions("cerebellum"))
    assert measure_ratios(truncated, get_standard_regions()).ratios == measure_patient().ratios


def test_measure_ratios_rejects_negative_offset():
    data = simulate_patient().data - measure_patient().measurement.reference_mean / 2
    with pytest.raises(InputError, match="below zero"):
        measure_ratios(replace_patient_data(data), get_standard_regions())


def test_register_scan_rejects_unknown_orientation_and_dynamic_scan():
    scan = simulate_patient()
    with pytest.raises(InputError, match="left and right"):
        register_scan(replace(scan, grid=Grid(scan.grid.shape, scan.grid.affine, "unknown")))
    with pytest.raises(InputError, match="2 frames"):
        register_scan(replace(scan, data=scan.data.repeat(2, axis=3)))


def test_compute_striatal_slab_averages_eight_slices():
    sbr_map = measure_patient().compute_maps()["SBR"]
    slab = compute_striatal_slab(sbr_map)
    assert np.allclose(slab.data[..., 0], sbr_map.data[..., 34:42].mean(axis=2), equal_nan=True)
    assert slab.grid.to_world([0, 0, 0])[2] == 3


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_measure_ratios_masked_ventricles_are_interpolated(fill_value):
    mask = build_ellipsoid_mask((0, 8, 10), (11, 14, 11))
    actual = measure_image(np.where(mask, fill_value, simulate_patient().data))
    assert vars(actual.ratios) == pytest.approx(vars(measure_patient().ratios), abs=0.04)
    assert "masked_voxels_interpolated" in {note.code for note in actual.notes}


def test_measure_ratios_rejects_mostly_masked_region():
    mask = build_ellipsoid_mask((12, 10, 10), (12, 18, 14))
    with pytest.raises(InputError, match=r"right caudate.* zero"):
        measure_image(np.where(mask, 0, simulate_patient().data))


def test_measure_ratios_rejects_clipped_striata_but_not_clipped_glands():
    data = simulate_patient().data
    peak = data[build_ellipsoid_mask((0, 4, 3), (45, 35, 30))].max()
    assert data.max() > 1.2 * peak
    assert measure_image(np.minimum(data, 1.05 * peak)).ratios == measure_patient().ratios
    with pytest.raises(InputError, match="clipped"):
        measure_image(np.minimum(data, 0.75 * peak))


def test_measure_ratios_few_masked_voxels_give_no_note():
    mask = build_ellipsoid_mask((0, -85, 0), (3, 3, 3))
    assert mask.any() and not measure_image(np.where(mask, 0, simulate_patient().data)).notes
