import zipfile
from pathlib import Path

import pandas as pd
import pytest
from qtpy.QtCore import Qt

from napari_lpnt.plugin.layers.conversion import find_voxel_index
from napari_lpnt.plugin.layers.state import get_layer_state
from napari_lpnt.plugin.widgets.group_tables import GROUP_TABLES_TITLE


def test_group_tables_of_stored_results_follow_layers_and_move_to_peak(window, qtbot, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[2] / "stored" / "0.1.0.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "group/" in name])
    expected = pd.read_csv(tmp_path / "group" / "group_clusters.tsv", sep="\t").iloc[0]

    window.open(tmp_path / "group", plugin="napari-lpnt")
    table = window.window.dock_widgets[GROUP_TABLES_TITLE].tables["clusters"]
    qtbot.waitUntil(lambda: bool(table.get_row_texts()))
    assert table.get_row_texts()[0]["Voxels"] == str(expected.voxels)
    assert "Peak r" not in table.get_row_texts()[0]
    layer = window.layers["smoke vs rest: t in clusters"]
    state = get_layer_state(layer)
    assert state.color_bar.quantity == "t"

    layer.visible = False
    window.dims.current_step = (0, 0, 0)
    position = table.visualRect(table.model().index(0, 0)).center()
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=position)
    assert layer.visible
    point = state.grid.to_world(find_voxel_index(window.dims.point, state.grid))
    assert point == pytest.approx([expected.peak_x, expected.peak_y, expected.peak_z])

    window.layers.remove(layer)
    qtbot.waitUntil(lambda: GROUP_TABLES_TITLE not in window.window.dock_widgets)
