import numpy as np
import pytest

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan

GRID = Grid((17, 16, 15), np.eye(4))


def build_random_scan(order):
    values = np.random.default_rng(0).random((*GRID.shape, 5), np.float32)
    return Scan(np.asarray(values, order=order), GRID)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [1.0, np.nan, np.inf])
def test_sum_frames_counts_non_finite_values_as_zero(order, value):
    scan, weights = build_random_scan(order), np.array([0, 0.5, 0, 2, 0])
    scan.data[1, 2, 3, 1] = scan.data[3, 2, 1, 2] = value
    expected = np.nan_to_num(scan.data, posinf=0) @ weights
    np.testing.assert_allclose(scan.sum_frames(weights), expected, rtol=1e-6)
    assert not scan.sum_frames(0 * weights).any()


def test_get_tacs_in_threads_equals_boolean_indexing():
    scan = build_random_scan("F")
    mask = scan.data[..., 0] > 0.1
    np.testing.assert_array_equal(scan.get_tacs(mask, 2), scan.data[mask])
