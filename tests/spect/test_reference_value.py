import numpy as np
import pytest
from dat_scans import (
    build_ellipsoid_mask,
    get_standard_points,
    measure_image,
    measure_patient,
    simulate_patient,
)
from scipy import ndimage

from napari_lpnt.imaging.anatomy import get_region_points
from napari_lpnt.imaging.spaces import sample_volume


def add_lesion(centre, semi_axes, loss):
    mask = ndimage.gaussian_filter(
        build_ellipsoid_mask(centre, semi_axes).astype(float), 1.1, axes=(0, 1, 2)
    )
    return simulate_patient().data * (1 - loss * mask)


def test_reference_mean_without_lesion_is_plain_mean():
    measured = measure_patient()
    points = measured.registered.normalization.to_scan(get_region_points("occipital"))
    expected = sample_volume(measured.registered.image, points).mean(dtype=float)
    assert measured.measurement.reference_mean == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("reference", "centre", "semi_axes", "loss", "status"),
    [
        ("occipital", (-14, -80, 5), (11, 18, 16), 0.9, "fail"),
        ("occipital", (0, -82, 10), (14, 14, 14), 0.9, "fail"),
        ("occipital", (-14, -80, 5), (9, 12, 12), 0.9, "warn"),
        ("occipital", (22, -80, 10), (12, 12, 12), -2.0, "fail"),
        ("cerebellum", (30, -64, -41), (16, 16, 14), 0.9, "fail"),
        ("whole-brain", (42, -40, 28), (26, 45, 30), 0.9, "fail"),
    ],
)
def test_reference_mean_with_lesion_is_lesion_free_mean(reference, centre, semi_axes, loss, status):
    expected = measure_image(simulate_patient().data, reference)
    actual = measure_image(add_lesion(centre, semi_axes, loss), reference)
    assert expected.quality.status == "pass"
    assert actual.quality.get_check("reference_symmetry").status == status
    assert actual.reference_mean == pytest.approx(expected.reference_mean, rel=0.035)
    assert actual.southampton.left == pytest.approx(expected.southampton.left, abs=0.4)


def test_reference_mean_with_mild_one_sided_loss_uses_other_side():
    x, y, _ = np.moveaxis(get_standard_points()[..., None, :], -1, 0)
    actual = measure_image(simulate_patient().data * np.where((x < 0) & (y < -55), 0.8, 1))
    expected = measure_patient().measurement.reference_mean
    assert actual.reference_mean == pytest.approx(expected, rel=0.04)


def test_reference_mean_with_opposite_deviations_uses_both_sides():
    x, y, _ = np.moveaxis(get_standard_points()[..., None, :], -1, 0)
    actual = measure_image(simulate_patient().data * (1 + 0.1 * np.sign(x) * (y < -55)))
    assert abs(actual.quality.get_check("reference_symmetry").value) > 0.12
    expected = measure_patient().measurement.reference_mean
    assert actual.reference_mean == pytest.approx(expected, rel=0.02)


def test_reference_with_bilateral_lesion_fails_but_cerebellum_passes():
    data = add_lesion((0, -82, 14), (45, 26, 26), 0.7)
    assert measure_image(data).quality.get_check("reference_symmetry").status == "fail"
    assert not measure_image(data, "cerebellum").quality.is_failed
