"""Responsiveness of one dock in a real 1366 x 768 window. Run by `everything.py`.

A stall is the longest interval between two ticks of a 2 ms timer on the GUI thread. Its baseline is
the stall of `add_image` in a window without the plugin that has as many layers. For an action in
an empty window, that is the first `add_image`, which also compiles shaders.
"""

import json
import subprocess
import sys
import time
from functools import partial
from unittest.mock import patch

import napari
import nibabel as nib
import numpy as np
from measure import get_peak_memory_mb, print_result
from napari.settings import get_settings
from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_lpnt.plugin.layers.conversion import to_viewer
from napari_lpnt.plugin.layers.state import LayerRole

MAX_LAYER_COUNT = 16


def wait_until(condition):
    loop, timer = QEventLoop(), QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start()
    loop.exec()


def measure_stall(start_action, is_done):
    """Return the duration of an action and its longest stall, in seconds."""
    ticks = [time.perf_counter()]
    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    start_action()
    wait_until(lambda: len(ticks) > 10 and is_done())
    timer.stop()
    ticks.append(time.perf_counter())
    return ticks[-1] - ticks[0], np.diff(ticks).max()


def measure_action(dock, baseline_stalls_s, name, start_action):
    was_empty = not dock.viewer.layers
    duration_s, stall_s = measure_stall(start_action, lambda: dock.is_idle)
    index = max(len(dock.viewer.layers) - 1, 2)
    # The median omits the baseline's garbage collections.
    baseline_s = (
        baseline_stalls_s[0] if was_empty else np.median(baseline_stalls_s[index - 1 :][:3])
    )
    label = f"  {name}: {duration_s:.1f} s; longest stall, over add_image's"
    print_result(label, f"{1000 * stall_s:.0f} ms, {stall_s / baseline_s:.2f} x", "at most 1.2 x")
    assert not dock.status.is_error, dock.status.get_message()


def measure_redraw(name, set_value, values, is_displayed):
    """Time each change to the end of its repaint, and to the end of those that follow it."""
    durations_ms = []
    for value in values:
        start = time.perf_counter()
        set_value(value)
        if not is_displayed():
            wait_until(is_displayed)
        ends = []
        for _ in range(3):
            QApplication.processEvents()
            ends.append(time.perf_counter())
        durations_ms.append(1000 * (np.array(ends) - start))
    redraw_ms, _, idle_ms = np.median(durations_ms, axis=0)
    label = f"  {name}: median to redraw (to idle)"
    print_result(label, f"{redraw_ms:.0f} ({idle_ms:.0f}) ms", "at most 50")


def build_click_action(button, path):
    """Return a function that clicks `button` and answers any file dialog with `path`."""

    def click_button():
        with (
            patch.object(QFileDialog, "getOpenFileName", lambda *_: (path, "")),
            patch.object(QFileDialog, "getSaveFileName", lambda *_: (path, "")),
            patch.object(QFileDialog, "getExistingDirectory", lambda *_: path),
        ):
            button.click()

    return click_button


def benchmark_live_controls(dock):
    step, session = dock.significance_step, dock.workspace.session

    def is_thresholded():
        return session.thresholded_fit.has_same_thresholds(session.settings)

    p_effs = step.p_eff_spin.value() + 0.1 * np.arange(1, 16)
    measure_redraw("p_eff", step.p_eff_spin.setValue, p_effs, is_thresholded)
    measure_redraw("Cluster size", step.size_slider.setValue, range(5, 80, 5), is_thresholded)
    step.p_eff_combo.set_value("scan")
    step.p_eff_combo.activated.emit(0)
    step.auto_checkbox.click()
    wait_until(lambda: dock.is_idle)

    grid, set_position = session.scan.grid, partial(setattr, dock.viewer.cursor, "position")
    voxels = np.random.default_rng(0).permutation(np.argwhere(session.masks["target"]))[:30]
    positions = [(0, *to_viewer(grid.to_world(voxel), grid)) for voxel in voxels]
    measure_redraw("Hover", set_position, positions, lambda: True)


def benchmark_pet(dock, measure):
    step = dock.significance_step
    measure("Open", build_click_action(dock.scan_step.open_button, "pet.nii"))
    measure("Find regions", dock.regions_step.find_button.click)
    measure("Plot the library", dock.fit_step.library_button.click)
    measure("Fit, with intervals", dock.fit_step.fit_button.click)
    benchmark_live_controls(dock)
    measure("Add a map", lambda: step.map_requested.emit(LayerRole.OCCUPANCY))
    benchmark_live_controls(dock)
    measure("Add the movie", lambda: step.map_requested.emit(LayerRole.MOVIE))
    measure("Ideal calibration", step.calibration_requested.emit)
    measure("What could it detect", step.power_requested.emit)
    measure("Export", build_click_action(dock.export_step.export_button, "dock-pet"))
    measure("Restore", build_click_action(dock.scan_step.open_button, "dock-pet"))


def benchmark_spect(dock, measure):
    measure("Open", build_click_action(dock.scan_step.open_button, "spect.nii.gz"))
    measure("Register and measure", dock.regions_step.register_button.click)
    # The scan's voxel size can differ from the cohort's, so scoring needs its protocol confirmed.
    session = dock.workspace.session
    session.protocol = session.scan.protocol
    measure("Score", build_click_action(dock.score_step.open_button, "normals.lpnt-model"))
    assert session.evaluation.measured.assessment
    transform_panel = dock.regions_step.transform_panel
    measure("Move all regions", transform_panel.translate_buttons["A"].click)
    transform_panel.part_combo.set_value("striatum")
    measure("Move the striata", transform_panel.translate_buttons["A"].click)
    measure("Add the z map", lambda: dock.export_step.show_layer(LayerRole.Z_MAP))
    measure("Export", build_click_action(dock.export_step.export_button, "dock-spect"))


def benchmark_cohort(dock, measure):
    open_button = dock.source_step.open_button
    measure("Open a table of scans", build_click_action(open_button, "cohort/cohort.tsv"))
    measure("Review a scan", dock.review_step.next_button.click)
    measure("Open a table of ratios", build_click_action(open_button, "ratios.tsv"))
    dock.train_step.method_combo.set_value("ML12")
    measure("Train", build_click_action(dock.train_step.run_button, "dock.lpnt-model"))
    dock.compare_step.methods_edit.setText("SQ1,SQ15,ML12")
    dock.compare_step.repeats_spin.setValue(1)
    measure("Compare", build_click_action(dock.compare_step.run_button, "dock-comparison"))


BENCHMARKS = {
    "lp-ntPET": benchmark_pet,
    "DaT SPECT": benchmark_spect,
    "DaT cohort": benchmark_cohort,
}


def measure_baseline_stalls(viewer):
    """Return the stall of each successive `add_image`, and last that of the second `add_labels`."""
    frames = np.asarray(nib.load("pet.nii").dataobj).T
    actions = [partial(viewer.add_image, image) for image in (frames, *frames[1:MAX_LAYER_COUNT])]
    stalls_s = [measure_stall(action, lambda: True)[1] for action in actions]
    del viewer.layers[3:]
    add_labels = partial(viewer.add_labels, (frames[-1] > frames[-1].mean()).astype(np.uint8))
    return stalls_s + [measure_stall(add_labels, lambda: True)[1] for _ in range(2)][1:]


def open_viewer():
    get_settings(path=None)
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    QApplication.processEvents()
    return viewer


def main(title):
    if title == "napari":
        viewer = open_viewer()
        print(json.dumps(measure_baseline_stalls(viewer)))
        return viewer.close()
    command = [sys.executable, __file__, "napari"]
    stalls_s = np.median([json.loads(subprocess.check_output(command)) for _ in range(3)], axis=0)
    stalls_ms = ", ".join(f"{1000 * stalls_s[index]:.0f}" for index in (0, 4, -1))
    print_result("napari's own first add_image, and fifth layer: image, labels", f"{stalls_ms} ms")
    viewer = open_viewer()
    start = time.perf_counter()
    _, dock = viewer.window.add_plugin_dock_widget("napari-lpnt", title)
    elapsed_ms = 1000 * (time.perf_counter() - start)
    print_result(f"{title} dock, opened with its imports", f"{elapsed_ms:.0f} ms")
    QApplication.processEvents()
    measure = partial(measure_action, dock, stalls_s)
    measure("Load its libraries", lambda: None)
    BENCHMARKS[title](dock, measure)
    print_result("  Peak memory, napari included", f"{get_peak_memory_mb():.0f} MB")
    viewer.close()


if __name__ == "__main__":
    main(sys.argv[1])
