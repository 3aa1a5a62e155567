from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QDockWidget, QOpenGLWidget, QSpinBox
from scipy.spatial.transform import Rotation

from napari_lpnt.imaging.grid import build_centred_affine
from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.pet.motion import correction
from napari_lpnt.plugin.layers.canvas import show_plane
from napari_lpnt.simulate.brain import simulate_brain_scan

OBLIQUE_ROTATION = Rotation.from_euler("xyz", (14, -9, 17), degrees=True).as_matrix()
VOXEL_AXES_MM = {
    "LAS": np.diag([-3.0, 3, 4]),
    "permuted": np.array([[0, 0, 3.0], [-3, 0, 0], [0, 4, 0]]),
    "oblique": OBLIQUE_ROTATION @ np.diag([3.0, -3, 4]),
}
# Left, anterior and superior of the centre.
MARKER_POSITION_MM = np.array([-12.0, 9, 8])


@pytest.fixture
def window_driver(window, create_driver):
    _, dock = window.window.add_plugin_dock_widget("napari-lpnt", "lp-ntPET")
    return create_driver(dock)


def find_marker_position(canvas):
    """Return the centroid of the white pixels of the rendered canvas."""
    image = canvas.grabFramebuffer()
    bits = image.constBits()
    buffer = bits.asstring(image.sizeInBytes()) if hasattr(bits, "asstring") else bytes(bits)
    pixels = np.frombuffer(buffer, np.uint8).reshape(image.height(), image.width(), 4)
    y, x = np.argwhere(pixels[..., :3].min(axis=-1) > 240).mean(axis=0) / image.devicePixelRatio()
    return QPoint(round(x), round(y))


def test_paint_any_affine_exports_clicked_world_position(window, window_driver, tmp_path, qtbot):
    driver, dock, shape = window_driver, window_driver.dock, (15, 17, 13)
    canvas = dock.window().centralWidget().findChild(QOpenGLWidget)
    window.theme = "dark"
    planes = ("axial", "coronal", "sagittal")
    for (name, voxel_axes), plane in zip(VOXEL_AXES_MM.items(), planes, strict=True):
        affine = build_centred_affine(shape, voxel_axes)
        marker_index = nib.affines.apply_affine(np.linalg.inv(affine), MARKER_POSITION_MM)
        marker_index = np.rint(marker_index).astype(int)
        data = np.zeros((*shape, 2), np.float32)
        data[*marker_index] = 1
        nib.save(nib.Nifti1Image(data, affine), tmp_path / f"{name}.nii")
        driver.open_scan(tmp_path / f"{name}.nii")
        show_plane(window, plane)
        mean_layer = driver.find_layer("mean_image")
        mean_layer.contrast_limits = (0, 1)
        window.dims.set_point((1, 2, 3), mean_layer.data_to_world(np.argwhere(mean_layer.data)[0]))
        driver.click_button(dock.regions_step.mask_tools["target"].paint_button)
        driver.find_layer("target").brush_size = 1
        qtbot.wait(100)

        position, centre = find_marker_position(canvas), canvas.rect().center()
        # On screen, the patient's left is right, anterior is up or left, and superior is up.
        assert position.y() < centre.y()
        assert (position.x() > centre.x()) == (plane != "sagittal")
        QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=position)
        driver.wait_until_idle()
        driver.find_layer("target").save(str(tmp_path / f"{name}_mask.nii"), plugin="napari-lpnt")
        mask = nib.load(tmp_path / f"{name}_mask.nii")
        painted_mm = nib.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata()))
        expected_mm = nib.affines.apply_affine(affine, marker_index)
        np.testing.assert_allclose(painted_mm, [expected_mm], atol=1e-3)

    driver.select_mask_action("reference", "Grow")
    driver.find_layer("target").visible = False
    qtbot.wait(200)
    QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=find_marker_position(canvas))
    assert np.argwhere(driver.session.masks["reference"]).tolist() == [marker_index.tolist()]


def test_dock_default_workflow_fits_window_and_estimates_motion_once(
    window, window_driver, tmp_path, qtbot, monkeypatch
):
    estimate_head_poses = Mock(wraps=correction.estimate_head_poses)
    monkeypatch.setattr(correction, "estimate_head_poses", estimate_head_poses)
    sample = simulate_brain_scan(voxel_mm=4, noise=0.05)
    write_scan(tmp_path / "pet.nii", sample.scan)
    driver, dock = window_driver, window_driver.dock
    driver.open_scan(tmp_path / "pet.nii")
    driver.session.settings = driver.session.settings.changed(challenge=40, replicates=99)
    driver.click_button(dock.regions_step.find_button)
    driver.run_fit()
    assert estimate_head_poses.call_count == 1
    for theme in ("light", "dark"):
        window.theme = theme
        qtbot.wait(50)
        assert dock.window().size().width() == 1366
        assert dock.window().size().height() <= 768
        assert not dock.scroll_area.horizontalScrollBar().maximum()
        assert not dock.scroll_area.verticalScrollBar().maximum()
    first_row = dock.plots.get_page("Clusters").get_row_texts()[0]
    assert first_row["Side"] == "left"
    assert "putamen" in first_row["Region"]
    assert dock.plots.is_tab_visible("Motion")
    counter = dock.window().findChild(QSpinBox, "frame_counter")
    counter.setValue(1)
    assert (counter.text(), window.dims.current_step[0]) == ("1 of 37", 0)
    driver.export_results(tmp_path / "out")
    assert list((tmp_path / "out").glob("*_report.html"))
    assert dock.export_step.report_button.isVisible()

    region_menu = dock.regions_step.mask_tools["target"].region_menu
    next(action for action in region_menu.actions() if action.text() == "putamen").trigger()
    driver.wait_until_idle()
    assert driver.session.list_changed_inputs()[0] == "target"
    putamen = driver.session.masks["target"]
    assert sample.target[putamen].mean() > 0.8
    assert np.abs(sample.scan.grid.to_world(np.argwhere(putamen))[:, 0]).mean() > 22

    main_window = dock.window()
    driver.run_fit(wait=False)
    window.window.remove_dock_widget(dock)
    qtbot.wait(100)
    assert dock.jobs.is_empty
    titles = [widget.windowTitle() for widget in main_window.findChildren(QDockWidget)]
    assert not any("lp-ntPET" in title for title in titles)
    assert window.layers["Target"].data.any()
