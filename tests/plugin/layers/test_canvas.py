import numpy as np
import pytest

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.plugin.layers.canvas import (
    get_crosshair_pixel,
    get_current_plane,
    get_overlay_texts,
    install_overlays,
    move_to_point,
    move_to_region,
    preload_overlays,
    show_plane,
)
from napari_lpnt.plugin.layers.conversion import build_scan_layer, find_voxel_index
from napari_lpnt.plugin.layers.state import add_layer


def show_scan(viewer, geometry="file"):
    grid = Grid((4, 5, 6), np.eye(4), geometry)
    scan = Scan(np.ones((4, 5, 6, 3), np.float32), grid, Frames.from_schedule("2x30, 180"))
    install_overlays(viewer)
    add_layer(viewer, build_scan_layer(scan))


def get_edge_labels(viewer):
    positions = ("top_center", "bottom_center", "middle_left", "middle_right")
    return "".join(get_overlay_texts(viewer).get(position, "") for position in positions)


@pytest.mark.parametrize(
    ("plane", "expected"), [("axial", "APRL"), ("coronal", "SIRL"), ("sagittal", "SIAP")]
)
def test_show_plane_is_upright_with_edge_labels(viewer, plane, expected):
    show_scan(viewer)
    show_plane(viewer, plane)
    assert (get_current_plane(viewer), get_edge_labels(viewer)) == (plane, expected)


def test_overlays_follow_camera_and_dims(viewer):
    show_scan(viewer)
    viewer.scene.camera.orientation2d = ("down", "left")
    assert get_edge_labels(viewer) == "APLR"
    viewer.dims.transpose()
    assert get_edge_labels(viewer) == "RLPA"
    viewer.dims.ndisplay = 3
    assert get_edge_labels(viewer) == ""


def test_overlays_unknown_orientation_show_question_marks(viewer):
    show_scan(viewer, "unknown")
    assert get_edge_labels(viewer) == "????"
    assert "Orientation unknown" in get_overlay_texts(viewer)["bottom_left"]


def test_overlays_foreign_image_has_no_edge_labels(viewer):
    show_scan(viewer)
    foreign = viewer.add_image(np.ones((6, 5, 4)), units="mm")
    assert get_edge_labels(viewer) == ""
    foreign.visible = False
    assert get_edge_labels(viewer) == "APRL"


def test_overlays_show_frame_time(viewer):
    show_scan(viewer)
    viewer.dims.set_point(0, 3)
    assert get_overlay_texts(viewer)["bottom_left"] == "Frame 3 of 3: 1–4 min"
    assert viewer.dims.current_step[0] == 2
    status = viewer.layers[0].get_status(viewer.dims.point, world=True)
    assert float(status["coords"].strip(" [").split()[0].rstrip(",")) == 3


def test_move_to_region_bilateral_mask_selects_voxel_inside_and_pans(viewer):
    show_scan(viewer)
    grid, mask = Grid((4, 5, 6), np.eye(4)), np.zeros((4, 5, 6), bool)
    mask[0, 3:, 4] = mask[3, 4, 4] = True
    viewer.scene.camera.zoom = 1000
    move_to_region(viewer, mask, grid)
    assert find_voxel_index(viewer.dims.point, grid) == (0, 4, 4)
    np.testing.assert_allclose(get_crosshair_pixel(viewer), np.divide(viewer.canvas.size, 2))


def test_move_to_point_slider_steps_of_other_grid_selects_requested_voxel(viewer):
    show_scan(viewer)
    viewer.add_image(np.ones((12, 12, 12)), translate=(-8.5,) * 3, units="mm", visible=False)
    grid = Grid((4, 5, 6), np.eye(4))
    for index in ((1, 2, 3), (2, 3, 4)):
        move_to_point(viewer, np.array(index), grid)
        assert find_voxel_index(viewer.dims.point, grid) == index


@pytest.mark.parametrize("step_count", [1, 100])
def test_preload_overlays_is_invisible_and_restores_side_markers(viewer, step_count):
    install_overlays(viewer)
    overlays = [viewer.canvas.overlays[name] for name in viewer.canvas.overlays if "lpnt" in name]
    steps = preload_overlays(viewer)
    for _ in zip(range(step_count), steps, strict=False):
        assert [overlay.opacity for overlay in overlays if overlay.visible] == [0]
    show_scan(viewer)
    list(steps)
    assert get_edge_labels(viewer) == "APRL"
    assert {overlay.opacity for overlay in overlays} == {1}
