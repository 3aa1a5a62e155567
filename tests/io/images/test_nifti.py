import gzip
import json

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from strategies import affines

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.io.core.exceptions import MultipleSeriesError
from napari_lpnt.io.images.loader import list_source_files, open_scan, open_volume
from napari_lpnt.io.images.nifti import write_nifti, write_scan

DATA = np.random.default_rng(0).normal(100, 50, (5, 6, 7, 12)).astype(np.float32)
LAS = np.diag([-2.0, 2, 3, 1])


@given(affines())
def test_write_nifti_preserves_source_transforms(tmp_path_factory, affine):
    directory = tmp_path_factory.mktemp("geometry")
    source = nib.Nifti1Image(DATA, affine, dtype=np.int16)
    source.set_qform(affine + np.outer([5, 0, 0, 0], [0, 0, 0, 1]), code=1, update_affine=False)
    source.set_sform(affine, code=4)
    source.to_filename(directory / "pet.nii.gz")
    source, scan = nib.load(directory / "pet.nii.gz"), open_scan(directory / "pet.nii.gz")
    assert_allclose(scan.data, source.get_fdata(), atol=1e-4)

    parametric_map = np.full(scan.grid.shape, np.nan)
    parametric_map[1, 2, 3] = 0.123
    write_nifti(directory / "map.nii.gz", parametric_map, scan.grid)
    exported = nib.load(directory / "map.nii.gz")
    assert_array_equal(exported.dataobj, parametric_map.astype(np.float32))
    assert_array_equal(exported.get_sform(), source.get_sform())
    assert_allclose(exported.get_qform(), source.get_qform(), atol=1e-3)
    assert (exported.header["sform_code"], exported.header["qform_code"]) == (4, 1)


@pytest.mark.parametrize(
    ("image_class", "name", "dtype"),
    [
        (nib.Nifti1Image, "a.nii", ">f4"),
        (nib.Nifti1Image, "A.NII.GZ", "f8"),
        (nib.Nifti2Image, "a.nii", "u1"),
        (nib.Nifti1Pair, "a.hdr", "i2"),
        (nib.Nifti1Pair, "a.img.gz", "i4"),
        (nib.Spm2AnalyzeImage, "a.img", "i2"),
    ],
)
def test_open_scan_every_container_and_dtype_matches_nibabel(tmp_path, image_class, name, dtype):
    header = image_class.header_class(endianness=">" if ">" in dtype else "<")
    image_class(np.resize(DATA, (40, 40, 40, 3)), LAS, header, dtype=dtype).to_filename(
        tmp_path / name
    )
    scan = open_scan(tmp_path / name)
    assert scan.data.dtype == np.float32
    assert_allclose(scan.data, nib.load(tmp_path / name).get_fdata(), atol=1e-4)
    assert_allclose(scan.grid.affine, LAS)
    assert scan.grid.has_known_orientation


def test_open_scan_squeezes_fifth_axis_and_ignores_pixdim_timing(tmp_path):
    image = nib.Nifti1Image(DATA[:, :, :, None], LAS)
    image.header["pixdim"][4:6] = 60
    image.to_filename(tmp_path / "a.nii")
    scan = open_scan(tmp_path / "a.nii")
    assert_array_equal(scan.data, DATA)
    assert scan.frames is None


def test_open_scan_converts_metres_to_millimetres(tmp_path):
    image = nib.Nifti1Image(DATA, np.diag([-0.002, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    assert_allclose(open_scan(tmp_path / "a.nii").grid.affine, LAS, atol=1e-5)


def write_without_transform(directory):
    nib.Nifti1Image(DATA, None).to_filename(directory / "a.nii")
    return directory / "a.nii"


def write_mirrored_transforms(directory):
    image = nib.Nifti1Image(DATA, LAS)
    image.header.set_qform(np.abs(LAS), code=1)
    image.to_filename(directory / "a.nii")
    return directory / "a.nii"


def write_analyze(directory):
    nib.AnalyzeImage(DATA, LAS).to_filename(directory / "a.img")
    return directory / "a.img"


def write_spm99_analyze(directory):
    savemat(directory / "a.mat", {"M": LAS})
    return write_analyze(directory)


@pytest.mark.parametrize(
    "write_image",
    [write_without_transform, write_mirrored_transforms, write_analyze, write_spm99_analyze],
)
def test_write_scan_orientation_stays_unknown_until_set(tmp_path, write_image):
    path = write_image(tmp_path)
    scan = open_scan(path)
    assert not scan.grid.has_known_orientation and scan.notes[-1].code == "unknown_orientation"
    write_scan(tmp_path / "unknown.nii", scan)
    reopened_grid = open_scan(tmp_path / "unknown.nii").grid
    assert not reopened_grid.has_known_orientation
    assert_allclose(reopened_grid.voxel_size, scan.grid.voxel_size)
    write_scan(tmp_path / "oriented.nii", open_scan(path, orientation="pir"))
    assert nib.aff2axcodes(nib.load(tmp_path / "oriented.nii").affine) == ("P", "I", "R")
    assert open_scan(tmp_path / "oriented.nii").grid.has_known_orientation


def test_write_scan_round_trips_data_and_metadata(tmp_path):
    metadata = {"isotope": "C11", "decay_corrected": False, "units": "kBq/mL", "age": 61}
    metadata |= {"suggested_challenge": 6, "protocol": "Camera A", "simulated": True}
    frames = Frames.from_schedule("12x60").shift_times(-0.5)
    write_scan(tmp_path / "a.nii.gz", Scan(DATA, Grid((5, 6, 7), LAS), frames, **metadata))
    scan = open_scan(tmp_path / "a.nii.gz")
    assert_array_equal(scan.data, DATA)
    assert_allclose([scan.frames.start, scan.frames.end], [frames.start, frames.end])
    assert {name: getattr(scan, name) for name in metadata} == metadata
    assert list_source_files(tmp_path / "a.nii.gz") == [tmp_path / "a.nii.gz", tmp_path / "a.json"]
    (tmp_path / "a.json").unlink()
    assert open_scan(tmp_path / "a.nii.gz").simulated


@pytest.mark.parametrize("max_label", [True, 255, 2035, 70000])
def test_write_nifti_stores_labels_as_integers(tmp_path, max_label):
    labels = (DATA[..., 0] > 100) * max_label
    write_nifti(tmp_path / "a.nii.gz", labels, Grid((5, 6, 7), LAS))
    stored = np.asarray(nib.load(tmp_path / "a.nii.gz").dataobj)
    assert stored.dtype.kind in "iu"
    assert_array_equal(stored, labels)


def test_open_volume_small_values_are_not_rounded(tmp_path):
    nib.Nifti1Image(DATA[..., 0] * 1e-5, LAS).to_filename(tmp_path / "a.nii")
    assert_array_equal(open_volume(tmp_path / "a.nii").data, DATA[..., 0] * 1e-5)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((30000, 30000, 30000, 1), "too large"),
        ((2000, 2000, 2000, 37), "too large"),
        ((4, 4, 4, 30000), "too large"),
        ((900, 900, 900, 10), "truncated"),
    ],
)
def test_open_scan_rejects_oversized_header(tmp_path, shape, message):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(InputError, match=message):
        open_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz"])
@pytest.mark.parametrize("byte_count", [0, 100, -2000])
def test_open_scan_truncated_file_names_file(tmp_path, name, byte_count):
    nib.save(nib.Nifti1Image(DATA, LAS), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:byte_count])
    with pytest.raises(InputError, match=f"{name} .*truncated"):
        open_scan(tmp_path / name)


def test_open_scan_rejects_gzip_checksum_mismatch(tmp_path):
    compressed = bytearray(gzip.compress(nib.Nifti1Image(DATA, LAS).to_bytes(), compresslevel=0))
    compressed[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(compressed)
    with pytest.raises(InputError, match="damaged"):
        open_scan(tmp_path / "a.nii.gz")


def test_open_scan_incomplete_analyze_pair_names_missing_file(tmp_path):
    path = write_analyze(tmp_path)
    header = (tmp_path / "a.hdr").rename(tmp_path / "b.hdr")
    with pytest.raises(InputError, match=r"no \.hdr"):
        open_scan(path)
    with pytest.raises(FileNotFoundError, match=r"b\.img"):
        open_scan(header)


def write_frames(directory, pattern, data=DATA, affine=lambda frame: LAS):
    for frame in range(data.shape[3]):
        nib.save(nib.Nifti1Image(data[..., frame], affine(frame)), directory / (pattern % frame))


@pytest.mark.parametrize("pattern", ["pet_%d.nii", "f2024-0003-%05d.img"])
def test_open_scan_frame_directory_sorts_numerically_and_reads_timing(tmp_path, pattern):
    write_frames(tmp_path, pattern)
    timing = {"FrameTimesStart": list(range(0, 720, 60)), "FrameDuration": [60] * 12}
    (tmp_path / "pet.json").write_text(json.dumps(timing))
    (tmp_path / "rp_pet_0.txt").write_text("0 0 0 0 0 0")
    scan = open_scan(tmp_path)
    assert_array_equal(scan.data, DATA)
    assert_allclose(scan.frames.end, np.arange(1, 13))


def test_open_scan_spm_resliced_frames_are_separate_series(tmp_path):
    write_frames(tmp_path, "pet_%02d.nii")
    write_frames(tmp_path, "rpet_%02d.nii", DATA * 2)
    write_frames(tmp_path, "meanpet_%02d.nii", DATA[..., :1])
    with pytest.raises(MultipleSeriesError) as exception_info:
        open_scan(tmp_path)
    assert list(exception_info.value.choices) == ["meanpet_00.nii", "pet_#.nii", "rpet_#.nii"]
    assert_array_equal(open_scan(tmp_path, series="rpet_#.nii").data, DATA * 2)


def test_open_scan_frame_shifted_by_half_a_voxel_keeps_its_peak(tmp_path):
    def get_affine(frame):
        return LAS @ nib.affines.from_matvec(np.eye(3), [frame / 2, 0, 0])

    x, y, z = np.indices((15, 15, 15)) - 7
    frames = [np.exp(-((x + shift) ** 2 + y**2 + z**2) / 4) for shift in (0, 0.5)]
    write_frames(tmp_path, "pet_%d.nii", np.stack(frames, -1).astype(np.float32), get_affine)
    # Linear interpolation gives 0.94.
    assert_allclose(open_scan(tmp_path).data[7, 7, 7], 1, atol=0.002)


def test_open_scan_different_frame_affines_resamples_to_first(tmp_path):
    def get_affine(frame):
        return LAS @ nib.affines.from_matvec(np.eye(3), [frame, 0, 0])

    write_frames(tmp_path, "pet_%d.nii", DATA[..., :2], get_affine)
    scan = open_scan(tmp_path)
    assert_allclose(scan.data[1:, :, :, 1], DATA[:-1, :, :, 1], atol=1e-4)
    assert np.isnan(scan.data[0, :, :, 1]).all()
