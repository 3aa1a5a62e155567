"""napari writers that save this plugin's layers as NIfTI on their source grid."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_lpnt.io.images.labels import write_label_names
from napari_lpnt.io.images.nifti import write_nifti, write_scan
from napari_lpnt.io.output_guard import OutputGuard, ResultKind
from napari_lpnt.plugin.layers.conversion import convert_layer_data
from napari_lpnt.plugin.layers.state import LayerData, LayerState
from napari_lpnt.plugin.pet.session import PetSession

_NIFTI_SUFFIXES = (".nii", ".nii.gz")


def write_image(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    return _write_layer(Path(path), (data, options, "image"))


def write_labels(path: str, data: Any, options: dict[str, Any]) -> list[str]:
    return _write_layer(Path(path), (data, options, "labels"))


def _write_layer(path: Path, layer_data: LayerData) -> list[str]:
    _, options, layer_type = layer_data
    volume, state = convert_layer_data(layer_data), LayerState.from_options(options)
    assert state
    scan = state.session.scan if state.session else state.scan
    # napari's dialog confirms only the name as typed, and sidecars are replaced only with it.
    overwrite = path.is_file() and path.name.lower().endswith(_NIFTI_SUFFIXES)
    if not path.name.lower().endswith(_NIFTI_SUFFIXES):
        path = path.with_name(f"{path.name}.nii.gz")
    input_paths = [scan.source if scan else None]
    if isinstance(state.session, PetSession):
        input_paths += state.session.list_input_paths()
    guard = OutputGuard(ResultKind.FILE, input_paths, overwrite)
    with guard.write_file(path) as staged_path:
        if scan is not None and np.may_share_memory(volume.data, scan.data):
            write_scan(staged_path, scan)
        else:
            data = volume.data if layer_type == "labels" else volume.data.astype(np.float32)
            write_nifti(staged_path, data, volume.grid, bool(scan and scan.simulated))
        if volume.label_names:
            write_label_names(staged_path, volume.label_names)
    return [str(path)]
