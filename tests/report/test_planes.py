import numpy as np
import pytest
from matplotlib.figure import Figure

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.report.labels import sort_names_right_first
from napari_lpnt.report.planes import SliceView


@pytest.mark.parametrize(
    "directions", [np.diag([1, 1, 1]), np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]])]
)
def test_extract_slice_any_axis_order_is_radiological(directions):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = directions, -directions @ [2, 2, 2]
    grid, mask = Grid((5, 5, 5), affine), np.zeros((5, 5, 5), bool)
    mask[tuple(np.rint(grid.to_indices([-2, 2, 1])).astype(int))] = True
    # Rows are drawn from the bottom up, so the left anterior voxel is at the top right.
    assert np.argwhere(SliceView(grid, 2, mask).extract_slice(mask)).tolist() == [[4, 4]]
    assert np.argwhere(SliceView(grid, 0, mask).extract_slice(mask)).tolist() == [[3, 0]]


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        ("file", ["sagittal, x = −6 mm", "coronal, y = 13 mm", "axial, z = −14 mm"]),
        ("stated", ["sagittal", "coronal", "axial"]),
        ("unknown", ["", "", ""]),
    ],
)
def test_crop_and_label_states_world_coordinate(geometry, expected):
    affine = np.array([[0, -2, 0, 0], [0, 0, 3, 10], [-4, 0, 0, -6], [0, 0, 0, 1.0]])
    grid, mask = Grid((4, 5, 6), affine, geometry), np.zeros((4, 5, 6), bool)
    mask[2, 3, 1] = True
    panels = Figure().subplots(1, 3)
    for axis, axes in enumerate(panels):
        SliceView(grid, axis, mask).crop_and_label(axes, mask, 4)
    assert [axes.get_title() for axes in panels] == expected


def test_draw_map_zero_is_transparent_and_no_value_is_black():
    values = np.array([0, np.nan, 1e-6, 1]).reshape(4, 1, 1)
    view = SliceView(Grid((4, 1, 1), np.eye(4)), 2, values > 0)
    image = view.draw_map(Figure().subplots(), values, vmin=0, vmax=1)
    colors = image.to_rgba(image.get_array())[0, ::-1]
    assert colors[:, 3].tolist() == [0, 0, 1, 1]
    assert colors[2:, 0].min() > 0.7


def test_sort_names_right_first_pairs_sides_and_keeps_other_names():
    names = ["target", "left target", "right target", "ctx-lh-insula", "Pons", "ctx-rh-insula"]
    assert sort_names_right_first(names) == [names[index] for index in (0, 2, 1, 5, 3, 4)]
