"""NIfTI, Analyze and FreeSurfer MGH images."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.io.core.paths import get_sibling_path
from napari_lpnt.io.core.size_limits import (
    build_truncation_error,
    check_image_size,
    translate_parse_errors,
)
from napari_lpnt.io.images.series import StoredImage, allocate_frames
from napari_lpnt.io.images.transforms import compute_transform_offset
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.bids_sidecar import write_sidecar
from napari_lpnt.io.metadata.bids_sources import is_mni152_space
from napari_lpnt.notes import Note
from napari_lpnt.work import Progress

_FORMAT_NAME = "a NIfTI, Analyze or MGH image"
_SIMULATED_DESCRIPTION = b"simulated"
_MAX_DEFLATE_RATIO = 1032
# A chunk stays in the CPU cache between reading and conversion.
_CHUNK_SIZE = 1 << 17
_MM_BY_UNIT_CODE = {1: 1000, 3: 0.001}
# Matrices, displacements, colours and FSL warps. ITK uses the plain vector code for frames too.
_VECTOR_INTENT_CODES = {1004, 1005, 1006, 2003, 2004, *range(2006, 2010)}
_NIFTI_XFORM_TEMPLATE_OTHER = 5


def list_volume_files(path: Path) -> list[Path]:
    """Return `path`, or the existing header, data and SPM .mat files if it is one of a pair."""
    if not path.name.lower().removesuffix(".gz").endswith((".hdr", ".img")):
        return [path]
    suffixes = (".hdr", ".hdr.gz", ".img", ".img.gz", ".mat")
    files = [
        get_sibling_path(path, case) for suffix in suffixes for case in (suffix, suffix.upper())
    ]
    return list({file.name.lower(): file for file in reversed(files) if file.exists()}.values())


def check_not_interfile(path: Path) -> None:
    """Raise `InputError` if `path`, or the .hdr file of its pair, is an Interfile header."""
    for file in list_volume_files(path):
        with file.open("rb") as stream:
            if re.match(rb"\s*!?\s*interfile", stream.read(64), re.IGNORECASE):
                raise InputError(
                    f"{file} is an Interfile header, which is not supported. Export the image as "
                    "DICOM or NIfTI."
                )


def inspect_volume_file(path: Path, acquisition: Acquisition) -> StoredImage:
    """Parse and validate the header of a 3D or 4D scalar image.

    Parameters
    ----------
    path : Path
        NIfTI, Analyze or MGH file.
    acquisition : Acquisition
        Metadata from the sidecars.

    Returns
    -------
    StoredImage
        Has `acquisition` with the notes about the header appended.
    """
    notes: list[Note] = []
    check_not_interfile(path)
    with translate_parse_errors(path, _FORMAT_NAME), _disable_nibabel_logging():
        image: Any = nib.load(path)
        proxy = image.dataobj
        sizes = [*map(int, proxy.shape), 1, 1, 1]
        frame_count, *extra_sizes = [size for size in sizes[3:] if size != 1] or [1]
        # NIfTI reserves the fifth axis for the components of a vector.
        is_vector = (sizes[3] == 1 and frame_count in (2, 3)) or (
            frame_count > 1
            and image.header.get("intent_code", np.int16(0)).item() in _VECTOR_INTENT_CODES
        )
        if is_vector or extra_sizes or proxy.dtype.kind not in "iuf":
            raise InputError(
                f"{path} contains vectors, colours or complex numbers. Provide a 3D or 4D image "
                "with one real value per voxel."
            )
        shape = (sizes[0], sizes[1], sizes[2])
        check_image_size(path, (*shape, frame_count))
        data_path = Path(image.file_map["image"].filename)
        max_bytes = data_path.stat().st_size * (_MAX_DEFLATE_RATIO if _is_gzipped(data_path) else 1)
        if max_bytes < proxy.offset + math.prod(sizes) * proxy.dtype.itemsize:
            raise build_truncation_error(data_path)
        grid = _build_grid(path, image, shape, notes)
    is_dynamic_nifti = frame_count > 1 and isinstance(image, nib.Nifti1Pair)
    if is_dynamic_nifti and get_sibling_path(path, ".mat").is_file():
        message = (
            "The SPM .mat file may contain a realignment, which was not applied. A fit estimates "
            "the motion from the frames instead."
        )
        notes.append(Note("spm_transform_ignored", "warning", message))
    if "descrip" in image.header and image.header["descrip"].item() == _SIMULATED_DESCRIPTION:
        acquisition = replace(acquisition, simulated=True)
    read_voxels = partial(_read_voxels, data_path, proxy, grid, frame_count)
    is_int16 = proxy.dtype.kind == "i" and proxy.dtype.itemsize == 2 and proxy.inter == 0
    int16_slopes = np.array([proxy.slope], np.float32) if is_int16 else None
    acquisition = acquisition.append_notes(*notes)
    return StoredImage(grid, frame_count, acquisition, read_voxels, int16_slopes)


@contextmanager
def _disable_nibabel_logging() -> Iterator[None]:
    logger = logging.getLogger("nibabel.global")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _build_grid(path: Path, image: Any, shape: tuple[int, int, int], notes: list[Note]) -> Grid:
    if isinstance(image, nib.Nifti1Pair):
        grid = _build_nifti_grid(image.header, shape, notes)
        # Tools write the MNI152 code for any template, so the BIDS space entity takes precedence.
        space = re.search(r"(?:^|_)(?:space|tpl)-([A-Za-z0-9]+)", path.name)
        if grid.has_mni_code and space and not is_mni152_space(space[1]):
            grid = replace(grid, sform_code=_NIFTI_XFORM_TEMPLATE_OTHER)
    elif isinstance(image, nib.MGHImage) or _has_spm_transform(path):
        grid = Grid(shape, image.affine, sform_code=2)
    else:
        grid = Grid(shape, image.affine, "unknown", sform_code=0)
    if not np.isfinite(grid.affine).all() or grid.voxel_ml < 1e-15:
        raise InputError(
            f"{path} has a damaged header: its voxel size is invalid. Export it again."
        )
    return grid


def _build_nifti_grid(header: Any, shape: tuple[int, int, int], notes: list[Note]) -> Grid:
    affine = header.get_best_affine()
    qform, qform_code = header.get_qform(coded=True)
    sform_code = int(header["sform_code"])
    # Headers that declare metres or microns often contain millimetres, so convert only if the
    # resulting voxel size is plausible.
    scale = _MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1)
    if scale != 1 and 0.05 < scale * np.linalg.norm(affine[:3, 0]) < 50:
        to_mm = np.diag([scale, scale, scale, 1])
        affine, qform = to_mm @ affine, None if qform is None else to_mm @ qform
    grid = Grid(shape, affine, "file", sform_code, qform_code, qform)
    if qform is not None and np.linalg.det(qform) * np.linalg.det(affine) < 0:
        message = "The header's qform and sform are mirror images of each other."
        notes.append(Note("qform_sform_mirrored", "warning", message))
        return replace(grid, geometry="unknown")
    if offset_mm := compute_transform_offset(grid):
        message = (
            f"The header's qform and sform differ by up to {offset_mm:.1f} mm. The sform is used, "
            "except to align a mask that has the qform."
        )
        notes.append(Note("qform_sform_mismatch", "info", message))
    return grid if sform_code or qform_code else replace(grid, geometry="unknown")


def _has_spm_transform(path: Path) -> bool:
    """Check for the variable `mat`. The handedness of SPM99's `M` is not stored in the file."""
    if not (mat_path := get_sibling_path(path, ".mat")).is_file():
        return False
    from scipy.io import whosmat

    return any(name == "mat" for name, _, _ in whosmat(mat_path))


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def _open_stream(path: Path, mode: str) -> Any:
    if not _is_gzipped(path):
        return path.open(mode)
    return igzip.IGzipFile(path, mode, compresslevel=1, mtime=0)


def _read_voxels(
    path: Path, proxy: Any, grid: Grid, frame_count: int, progress: Progress
) -> np.ndarray:
    """Convert to float32 in chunks, so that no full copy in the stored dtype is allocated."""
    data = allocate_frames(grid, frame_count)
    values = data.reshape(-1, order="F")
    buffer = np.empty(_CHUNK_SIZE, proxy.dtype)
    with translate_parse_errors(path, _FORMAT_NAME), _open_stream(path, "rb") as stream:
        stream.seek(proxy.offset)
        for chunk_index, offset in enumerate(range(0, values.size, _CHUNK_SIZE)):
            if chunk_index % 32 == 0:
                progress(offset / values.size, "Reading the image")
            chunk = values[offset : offset + _CHUNK_SIZE]
            destination = chunk if buffer.dtype == chunk.dtype else buffer[: chunk.size]
            if stream.readinto(destination.view(np.uint8)) != destination.nbytes:
                raise build_truncation_error(path)
            if destination is not chunk:
                chunk[:] = destination
            if proxy.slope != 1:
                chunk *= np.float32(proxy.slope)
            if proxy.inter != 0:
                chunk += np.float32(proxy.inter)
        # gzip verifies its checksum only at the end of the stream.
        while stream.read(_CHUNK_SIZE):
            pass
    return data


def write_nifti(path: Path, data: np.ndarray, grid: Grid, simulated: bool = False) -> None:
    """Write an array as NIfTI-1 with a new header.

    Parameters
    ----------
    path : Path
        Output file, .nii or .nii.gz.
    data : ndarray of shape (x, y, z) or (x, y, z, frame_count)
        Floats are stored as float32; integers and booleans in the smallest sufficient integer type.
    grid : Grid
        Its qform, sform and codes are preserved, so an unknown orientation stays unknown.
    simulated : bool
        Whether to mark the image as simulated in the header's description.
    """
    frames = np.moveaxis(data, 3, 0) if data.ndim == 4 else [data]
    write_nifti_frames(path, frames, data.shape, _select_storage_dtype(data), grid, simulated)


def write_nifti_frames(
    path: Path,
    frames: Iterable[np.ndarray],
    shape: tuple[int, ...],
    dtype: type,
    grid: Grid,
    simulated: bool = False,
) -> None:
    """Apply `write_nifti` to an image of `shape` and `dtype`, reading its 3D `frames` lazily."""
    if shape[:3] != tuple(grid.shape):
        raise ValueError(f"shape={shape} does not match grid.shape={grid.shape}.")
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_xyzt_units("mm")
    header["descrip"] = _SIMULATED_DESCRIPTION if simulated else b""
    header.set_qform(grid.affine if grid.qform is None else grid.qform, grid.qform_code)
    # An unknown orientation with a qform means that the source's transforms conflict: copy both.
    if grid.has_known_orientation or (grid.qform is not None and grid.qform_code):
        header.set_sform(grid.affine, grid.sform_code or (0 if grid.qform_code else 2))
    else:
        header.set_sform(grid.affine, 0)
        header["qform_code"] = 0
    header.set_slope_inter(1, 0)
    with _open_stream(path, "wb") as stream:
        header.write_to(stream)
        for frame in frames:
            values = np.asfortranarray(frame, header.get_data_dtype())
            stream.write(values.reshape(-1, order="F").view(np.uint8).data)


def _select_storage_dtype(data: np.ndarray) -> type:
    if data.dtype.kind == "f":
        return np.float32
    min_value, max_value = int(data.min()), int(data.max())
    return next(
        dtype
        for dtype in (np.uint8, np.int16, np.int32, np.int64)
        if np.iinfo(dtype).min <= min_value and max_value <= np.iinfo(dtype).max
    )


def write_scan(path: Path, scan: Scan, extra_fields: Mapping[str, Any] | None = None) -> None:
    """Write `scan` to the NIfTI file `path`, as 3D if it is static, and call `write_sidecar`."""
    data = scan.data if scan.frame_count > 1 else scan.data[..., 0]
    write_nifti(path, data.astype(np.float32, copy=False), scan.grid, scan.simulated)
    write_sidecar(get_sibling_path(path, ".json"), scan, extra_fields)
