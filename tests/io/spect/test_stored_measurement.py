import json
from dataclasses import replace

import pytest
from dat_scans import TRUE_NORMALIZATION, measure_patient, simulate_patient

from napari_lpnt.errors import InputError
from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.io.spect.scan_results import write_measured_scan
from napari_lpnt.io.spect.stored_measurement import StoredMeasurement
from napari_lpnt.spect.custom_regions import import_custom_regions
from napari_lpnt.spect.measured import MeasuredScan
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.spect.region_alignment import accept_alignment, transform_head


def export_placement(directory, registered, regions):
    measurement = measure_ratios(registered, regions)
    write_measured_scan(directory, "a", MeasuredScan(registered, regions, measurement))
    return measurement, StoredMeasurement.read_file(directory / "a_sbr.json")


def test_restore_regions_reproduces_accepted_manual_placement(tmp_path):
    scan = replace(simulate_patient(), source=tmp_path / "a.nii")
    write_scan(scan.source, scan)
    registered = replace(measure_patient().registered, scan=scan, registration_error="Refused.")
    registered = transform_head(registered, (1, 0, 0), (3, 0, 0))
    regions = measure_patient().regions.transform_part("caudate", "left", (0, 2, 0), (0, 0, 5))
    expected, saved = export_placement(tmp_path, registered, accept_alignment(registered, regions))

    assert saved.find_scan() == scan.source
    registered, regions = saved.restore_regions(scan)
    actual = measure_ratios(registered, regions)
    for name in ("ratios", "southampton", "alignment", "notes", "provenance"):
        assert getattr(actual, name) == getattr(expected, name)
    initial = registered.remove_manual_transform()
    assert initial.normalization.affine == pytest.approx(TRUE_NORMALIZATION.affine)
    with pytest.raises(InputError, match="does not give the SBRs"):
        saved.restore_regions(simulate_patient(1.2, 4))
    saved.path.write_text(json.dumps(saved.record | {"mni_to_scan": [1]}))
    with pytest.raises(InputError, match="damaged"):
        StoredMeasurement.read_file(saved.path).restore_regions(scan)


def test_restore_regions_keeps_set_of_labels_on_scan_grid(tmp_path):
    registered = measure_patient().registered
    labels = TRUE_NORMALIZATION.resample_to_scan(
        measure_patient().regions.volume, registered.scan.grid
    )
    names = {1: "caudate", 2: "caudate", 3: "putamen", 4: "putamen", 7: "reference"}
    regions = import_custom_regions(replace(labels, label_names=names), registered, "occipital")
    expected, saved = export_placement(tmp_path, registered, regions)
    actual = measure_ratios(*saved.restore_regions(registered.scan))
    assert (actual.alignment, actual.provenance) == ("labels", expected.provenance)
    assert actual.ratios.striatum == pytest.approx(expected.ratios.striatum)
