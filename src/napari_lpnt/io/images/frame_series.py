"""Series of NIfTI and Analyze files: one file, or a numbered sequence of 3D frames."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.resample import find_head_voxels, resample_frame
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.io.core.paths import get_image_stem, get_natural_sort_key, get_sibling_path
from napari_lpnt.io.core.size_limits import check_image_size
from napari_lpnt.io.images.nifti import inspect_volume_file, list_volume_files
from napari_lpnt.io.images.series import Series, StoredImage, allocate_frames
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.frame_timing import (
    SIDECAR_SUFFIXES,
    find_sidecar_files,
    read_image_sidecars,
)
from napari_lpnt.notes import Note
from napari_lpnt.work import Progress, ignore_progress, map_threaded


def build_file_series(path: Path, key: str) -> Series:
    """Return the series `key` for the NIfTI, Analyze or MGH file `path` and its sidecars."""
    sidecar_paths = find_sidecar_files(path)
    return Series(
        key,
        path,
        (*sorted(list_volume_files(path)), *sidecar_paths),
        path.name,
        lambda: inspect_volume_file(path, read_image_sidecars(path, sidecar_paths)),
    )


def group_frame_files(root: Path, paths: Iterable[Path]) -> list[Series]:
    """Group image files whose names differ only in their digits.

    Parameters
    ----------
    root : Path
        Directory that the series keys are relative to.
    paths : iterable of Path
        Image files in or below `root`.

    Returns
    -------
    list of Series
        One per name pattern. SPM's frame_01, rframe_01 and meanframe_01 are in three series.
    """
    paths_by_pattern = defaultdict(list)
    for path in sorted(paths, key=get_natural_sort_key):
        # The digits of BIDS entities identify scans, not frames.
        pattern = re.sub(r"((?:sub|ses|run)-\d+)|\d+", lambda match: match[1] or "#", path.name)
        paths_by_pattern[path.with_name(pattern).relative_to(root).as_posix()].append(path)
    return [
        build_file_series(frame_paths[0], frame_paths[0].relative_to(root).as_posix())
        if len(frame_paths) == 1
        else _build_frame_series(pattern, root, frame_paths)
        for pattern, frame_paths in paths_by_pattern.items()
    ]


def _build_frame_series(key: str, root: Path, paths: list[Path]) -> Series:
    directory = paths[0].parent
    sidecar_paths = find_sidecar_files(directory)
    for suffix in SIDECAR_SUFFIXES:
        matches = [path for path in directory.glob(f"*{suffix}") if not path.name.startswith(".")]
        if len(matches) == 1 and get_sibling_path(directory, suffix) not in sidecar_paths:
            sidecar_paths += matches
    files = (*(file for path in paths for file in sorted(list_volume_files(path))), *sidecar_paths)
    label = f"{len(paths)} frames, {paths[0].name} to {paths[-1].name}"
    return Series(key, root, files, label, partial(_inspect_frame_series, paths, sidecar_paths))


def _inspect_frame_series(paths: list[Path], sidecar_paths: list[Path]) -> StoredImage:
    directory = paths[0].parent
    acquisition = read_image_sidecars(directory, sidecar_paths)
    images = [inspect_volume_file(path, Acquisition()) for path in paths]
    grid = images[0].grid
    check_image_size(directory, (*grid.shape, len(paths)))
    for path, image in zip(paths, images, strict=True):
        is_compatible = image.grid.shape == grid.shape and image.grid.geometry == grid.geometry
        if image.frame_count > 1 or not is_compatible:
            raise InputError(
                f"{directory} is not a series of 3D frames: {path.name} has several frames, or a "
                f"different grid from {paths[0].name}. Open one file, or move the others elsewhere."
            )
    notes = []
    file_numbers = [list(map(float, re.findall(r"\d+", get_image_stem(path)))) for path in paths]
    increments = np.diff(file_numbers, axis=0).max(axis=1)
    if np.median(increments) == 1 and increments.max() > 1:
        message = (
            f"The file numbering has a gap after {paths[increments.argmax()].name}. Check that no "
            "frame is missing."
        )
        notes.append(Note("frame_number_gap", "warning", message))
    moved_indices = [i for i, image in enumerate(images) if not image.grid.is_equivalent(grid)]
    if moved_indices:
        message = (
            "The frames' affines differ, as after realignment without reslicing, so the frames "
            "were resampled to the grid of the first."
        )
        notes.append(Note("frames_resampled", "info", message))

    def read_frames(progress: Progress) -> np.ndarray:
        data = allocate_frames(grid, len(images))
        for index, image in enumerate(images):
            progress(index / (len(images) + len(moved_indices)), "Reading frames")
            data[..., index] = image.read(ignore_progress)[..., 0]
        if not moved_indices:
            return data
        is_head = find_head_voxels(np.nansum(data, axis=3))

        def store_frame(index: int) -> None:
            frame = Volume(data[..., index], images[index].grid)
            data[..., index] = resample_frame(frame, grid, is_head)

        for count, _ in enumerate(map_threaded(store_frame, moved_indices), len(images) + 1):
            progress(count / (len(images) + len(moved_indices)), "Resampling frames")
        return data

    acquisition = acquisition.append_notes(*notes, *images[0].acquisition.notes)
    return StoredImage(grid, len(paths), acquisition, read_frames)
