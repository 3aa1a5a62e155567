"""napari reader for scans, masks and result directories, which preserves their geometry."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import napari
import numpy as np

from napari_lpnt.imaging.volume import Scan, Volume
from napari_lpnt.io.core.exceptions import AmbiguousTimeUnitError, MultipleSeriesError
from napari_lpnt.io.core.paths import IMAGE_SUFFIXES, get_image_stem
from napari_lpnt.io.images.labels import convert_to_volume
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.group_results import GROUP_RECORD_NAME
from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX
from napari_lpnt.plugin.layers.conversion import (
    build_image_layer,
    build_labels_layer,
    build_scan_layer,
)
from napari_lpnt.plugin.layers.state import LayerData, LayerState
from napari_lpnt.plugin.pet.input_loader import (
    build_scan_session,
    read_scan_for_display,
)
from napari_lpnt.plugin.pet.path_dispatch import is_results_path, load_path
from napari_lpnt.plugin.widgets.views.linked import install_current_viewer_views
from napari_lpnt.work import ignore_progress

type PathOrPaths = str | Path | list[str]
_LABEL_KEYWORDS = {"mask", "dseg", "seg", "aseg", "label", "labels", "atlas", "roi", "rois"}
_MAX_INSPECTED_FILE_COUNT = 200


def napari_get_reader(path: PathOrPaths) -> Callable[[PathOrPaths], list[LayerData]] | None:
    """Return `read_layers` if every entry of `path` is supported, otherwise None."""
    return read_layers if all(map(_is_supported, _list_paths(path))) else None


def read_layers(path: PathOrPaths) -> list[LayerData]:
    """Read the files or directories in `path` as layer data."""
    layers = [
        layer for entry in _list_paths(path) for layer in _read_with_prompts(entry, ScanOptions())
    ]
    install_current_viewer_views()
    return layers


def _list_paths(path: PathOrPaths) -> list[Path]:
    return list(map(Path, path)) if isinstance(path, list) else [Path(path)]


def _is_supported(path: Path) -> bool:
    """Return False for other formats, such as a directory of TIFFs, which have other readers."""
    if path.is_dir():
        files = islice(filter(Path.is_file, path.rglob("*")), _MAX_INSPECTED_FILE_COUNT)
        return any(map(_is_supported, files))
    if path.name.lower().endswith((*IMAGE_SUFFIXES, RECORD_SUFFIX.lower(), GROUP_RECORD_NAME)):
        return True
    from pydicom.misc import is_dicom

    return path.is_file() and is_dicom(path)


def _read_with_prompts(path: Path, options: ScanOptions) -> list[LayerData]:
    try:
        return _read_path(path, options)
    except (MultipleSeriesError, AmbiguousTimeUnitError) as error:
        if napari.current_viewer() is None:
            raise
        from napari_lpnt.plugin.widgets.opening import prompt_scan_options

        if (overrides := prompt_scan_options(None, error)) is None:
            raise
        return _read_with_prompts(path, options.replace_fields(**overrides))


def _read_path(path: Path, options: ScanOptions) -> list[LayerData]:
    if is_results_path(path):
        return load_path(path, options, ignore_progress).layers
    scan = read_scan_for_display(path, options, ignore_progress)
    if scan.frame_count > 1:
        return build_scan_session(scan, options).layers
    data, layer_options, layer_type = _build_volume_layer(scan, path)
    state = LayerState.from_options(layer_options)
    assert state
    return [(data, layer_options | replace(state, source_path=path).to_options(), layer_type)]


def _build_volume_layer(scan: Scan, path: Path) -> LayerData:
    name = get_image_stem(path)
    if labels := _detect_labels(scan, path):
        return build_labels_layer(labels, name)
    if name.endswith("_mimap"):
        return build_image_layer(Volume(scan.data[..., 0], scan.grid), name, colormap="inferno")
    return build_scan_layer(scan, name)


def _detect_labels(scan: Scan, path: Path) -> Volume | None:
    """Return `scan` as labels if it is a label image. SPECT counts are integers too."""
    volume = convert_to_volume(scan)
    is_label_image = volume.data.dtype.kind != "f" and (
        volume.label_names
        or _LABEL_KEYWORDS.intersection(re.split(r"[^a-z]+", path.name.lower()))
        or np.unique(volume.data).size <= 2
    )
    return volume if is_label_image else None
