import numpy as np

from napari_lpnt.io.core.versioned_json import write_record
from napari_lpnt.io.images.nifti import write_nifti
from napari_lpnt.io.pet.group_results import GROUP_RECORD_NAME
from napari_lpnt.plugin.layers.conversion import get_layer_volume


def test_load_group_layers_of_version_1_shows_template_and_significant_t(driver, study, tmp_path):
    target_map = np.where(study.target, 1.0, np.nan)
    maps = {
        ("template", "template"): study.scan.compute_mean_image().data,
        ("task", "probability"): target_map * study.active * 0.75,
        ("rest", "probability"): target_map * 0,
        ("task vs rest", "t"): target_map * 2.5,
        ("task vs rest", "significant"): study.active,
    }
    entries = []
    for index, ((name, kind), data) in enumerate(maps.items()):
        write_nifti(tmp_path / f"{index}.nii", data, study.scan.grid)
        entries.append({"name": f"{name}: {kind}", "kind": kind, "file": f"{index}.nii"})
    write_record(tmp_path / GROUP_RECORD_NAME, "group results", 1, {"maps": entries})

    driver.open_scan(study.scan_path)
    driver.open_results(tmp_path)
    visible_layers = [layer for layer in driver.viewer.layers if layer.visible]
    expected_names = ["Template", "task vs rest: t in clusters"]
    assert [layer.name for layer in visible_layers] == expected_names
    assert len(driver.viewer.layers) == len(maps) + 2
    assert np.array_equal(get_layer_volume(visible_layers[-1]).data == 2.5, study.active)

    driver.select_entry(driver.dock.scan_step.session_combo, "sub-01")
    assert [layer.name for layer in driver.viewer.layers if layer.visible] == ["Summed"]
