"""Selection of the loader for a path, shared by the napari reader and the dock."""

from collections.abc import Sequence
from pathlib import Path

from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.batch_manifest import BATCH_MANIFEST_NAME
from napari_lpnt.io.pet.group_results import is_group_results
from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX
from napari_lpnt.io.pet.tacs import CURVE_SUFFIXES
from napari_lpnt.plugin.pet.group_layers import load_group_layers
from napari_lpnt.plugin.pet.input_loader import (
    LoadedData,
    build_scan_session,
    load_tac_session,
    read_scan_for_display,
)
from napari_lpnt.work import Progress


def is_results_path(path: Path) -> bool:
    """Return whether `path` holds the results of a scan, a batch or a group, or is a record."""
    has_scan_record = path.name.endswith(RECORD_SUFFIX) or any(path.glob(f"*{RECORD_SUFFIX}"))
    return has_scan_record or (path / BATCH_MANIFEST_NAME).is_file() or is_group_results(path)


def load_path(
    path: Path, options: ScanOptions, progress: Progress, search_directories: Sequence[Path] = ()
) -> LoadedData:
    """Load a dynamic scan, a TAC table, or the results of a scan, a batch or a group.

    Parameters
    ----------
    path : Path
        File or directory.
    options : ScanOptions
    progress : Progress
    search_directories : sequence of Path
        Searched recursively for the inputs of results.

    Returns
    -------
    LoadedData
    """
    if is_group_results(path):
        return LoadedData(None, load_group_layers(path))
    if is_results_path(path):
        # Deferred because it imports numba.
        from napari_lpnt.plugin.pet.results_loader import load_results

        return load_results(path, options, progress, search_directories)
    if path.suffix.lower() in CURVE_SUFFIXES:
        return LoadedData(load_tac_session(path, options.replace_fields(orientation=None)), [])
    return build_scan_session(read_scan_for_display(path, options, progress), options)
