"""ECAT 7 images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import ecat
from nibabel.fileholders import FileHolder

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid, build_centred_affine
from napari_lpnt.imaging.isotopes import get_decay_constant
from napari_lpnt.io.core.size_limits import (
    build_truncation_error,
    check_image_size,
    translate_parse_errors,
)
from napari_lpnt.io.images.series import StoredImage, allocate_frames
from napari_lpnt.io.metadata.acquisition import Acquisition, identify_isotope, normalize_unit
from napari_lpnt.io.metadata.time_units import SECONDS_PER_DAY
from napari_lpnt.notes import Note
from napari_lpnt.work import Progress

_FORMAT_NAME = "an ECAT 7 image"
_BLOCK_BYTES = 512
_IMAGE_FILE_TYPES = (2, 6, 7, 10)
_BYTES_BY_DATA_TYPE = {1: 1, 5: 4, 6: 2, 7: 4}
_HEAD_FIRST_SUPINE = 3
_UNKNOWN_ORIENTATION = 8
_DECAY_CORRECTED_FLAG = 512
_MIN_DELAY_S, _MAX_DELAY_S = -3600, 6 * 3600


def inspect_ecat(path: Path) -> StoredImage:
    """Parse the headers of an ECAT 7 file, and check that it contains every frame.

    Parameters
    ----------
    path : Path
        Reconstructed image (.v).

    Returns
    -------
    StoredImage
        Its values include the frame scale factors and the calibration factor.
    """
    with translate_parse_errors(path, _FORMAT_NAME), path.open("rb") as stream:
        image = _load_image(path, stream)
        header, matrix_list = image.header, image.get_mlist()
        # nibabel sorts the frame data by frame number, but not the subheaders.
        stored_indices = [index for index, _ in ecat.get_frame_order(matrix_list).values()]
        frame_count = len(stored_indices)
        subheaders = np.array(image.get_subheaders().subheaders)[stored_indices]
        check_image_size(path, image.shape)
        for subheader, block in zip(subheaders, matrix_list[stored_indices, 1], strict=True):
            frame_bytes = _BYTES_BY_DATA_TYPE[subheader["data_type"]] * np.prod(image.shape[:3])
            if path.stat().st_size < int(block) * _BLOCK_BYTES + frame_bytes:
                raise build_truncation_error(path)
        grid = _build_grid(path, image)
        acquisition = _parse_acquisition(path, header, subheaders)
    if frame_count < header["num_frames"]:
        message = (
            f"The header's num_frames is {header['num_frames']}, but the file lists {frame_count} "
            "frames, all of which were read."
        )
        acquisition = acquisition.append_notes(Note("image_count_mismatch", "warning", message))

    def read_frames(progress: Progress) -> np.ndarray:
        data = allocate_frames(grid, frame_count)
        scales = subheaders["scale_factor"] * (header["ecat_calibration_factor"].item() or 1)
        with translate_parse_errors(path, _FORMAT_NAME), path.open("rb") as stream:
            reader = _load_image(path, stream).get_subheaders()
            for frame_index, stored_index in enumerate(stored_indices):
                progress(frame_index / frame_count, "Reading frames")
                data[..., frame_index] = reader.raw_data_from_fileobj(stored_index)
                data[..., frame_index] *= scales[frame_index]
        return data

    return StoredImage(grid, frame_count, acquisition, read_frames)


def _load_image(path: Path, stream: Any) -> Any:
    if stream.read(7) != b"MATRIX7":
        raise InputError(f"{path} is damaged, or is not {_FORMAT_NAME}. ECAT 6 is not supported.")
    stream.seek(0)
    header = ecat.EcatHeader.from_fileobj(stream)
    if header["file_type"] not in _IMAGE_FILE_TYPES or header["num_gates"] > 1:
        raise InputError(f"{path} contains sinograms or gates. Provide the reconstructed image.")
    # The matrix list is a linked list, and nibabel does not terminate if it has a cycle.
    block, visited_blocks = 2, set()
    while block not in visited_blocks:
        visited_blocks.add(block)
        stream.seek((block - 1) * _BLOCK_BYTES + 4)
        block = int(np.frombuffer(stream.read(4), f"{header.endianness}i4")[0])
        if block <= 2:
            stream.seek(0)
            holder = FileHolder(fileobj=stream)
            return ecat.EcatImage.from_file_map({"header": holder, "image": holder})
    raise InputError(f"{path} is damaged: its matrix list has a cycle. Copy it again.")


def _build_grid(path: Path, image: Any) -> Grid:
    """Trust nibabel's RAS affine only for head first, supine: converters disagree otherwise."""
    shape, voxel_size = image.shape[:3], np.diag(image.affine)[:3]
    if not (np.isfinite(image.affine).all() and voxel_size.min() > 0):
        raise InputError(f"{path} does not specify a valid voxel size. Export it again.")
    patient_orientation = image.header["patient_orientation"]
    if patient_orientation == _HEAD_FIRST_SUPINE:
        return Grid(shape, image.affine)
    # Arrays that nibabel does not flip usually run anterior to posterior and superior to inferior.
    axes = np.diag(-voxel_size if patient_orientation >= _UNKNOWN_ORIENTATION else voxel_size)
    return Grid(shape, build_centred_affine(shape, axes), "unknown", sform_code=0)


def _parse_acquisition(path: Path, header: Any, subheaders: np.ndarray) -> Acquisition:
    def get_string(name: str) -> str:
        return header[name].item().split(b"\0")[0].decode("latin-1")

    flags = subheaders["corrections_applied"]
    is_corrected = (flags & _DECAY_CORRECTED_FLAG).all()
    # Many writers leave the flags at 0, so uncorrected data must also have decay factors of 1.
    is_uncorrected = flags.all() and (subheaders["decay_corr_fctr"] <= 1).all()
    age = header["patient_age"].item()
    acquisition = Acquisition(
        isotope=identify_isotope(get_string("isotope_name"), header["isotope_halflife"].item()),
        decay_corrected=True if is_corrected else False if is_uncorrected else None,
        decay_factors=tuple(subheaders["decay_corr_fctr"].tolist()),
        tracer=get_string("radiopharmaceutical").strip() or None,
        time_origin="injection",
        units=normalize_unit(get_string("data_units")),
        age=float(int(age)) if 1 <= age <= 120 else None,
    )
    if not subheaders["frame_duration"].any():
        return acquisition
    notes = []
    delay_s = int(header["scan_start_time"]) - int(header["dose_start_time"])
    if not header["dose_start_time"] or not _MIN_DELAY_S < delay_s < _MAX_DELAY_S:
        delay_s = 0
        acquisition = replace(acquisition, time_origin="scan_start")
        message = (
            "The header's dose time is missing or implausible, so the scan's start is taken as the "
            "injection. If that is incorrect, set the injection offset (--injection-offset)."
        )
        notes.append(Note("injection_time_assumed", "warning", message))
    start_s = subheaders["frame_start_time"] / 1000 + delay_s
    if scan_start_s := int(header["scan_start_time"]):
        start_clock_s = float(scan_start_s + start_s[0] - delay_s) % SECONDS_PER_DAY
        acquisition = replace(acquisition, start_clock_s=start_clock_s)
    # ECAT has no field for the decay reference: the first frame's factor determines it.
    if acquisition.isotope and (factor := acquisition.decay_factors[0]) > 1:
        mid_min = (start_s[0] + subheaders["frame_duration"][0] / 2000) / 60
        decay_time_min = mid_min - np.log(factor) / get_decay_constant(acquisition.isotope)
        acquisition = replace(acquisition, decay_time_min=float(decay_time_min))
    return acquisition.replace_frames(path, start_s, subheaders["frame_duration"] / 1000, *notes)
