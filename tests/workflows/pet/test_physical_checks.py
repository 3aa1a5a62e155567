import json
from dataclasses import replace

import numpy as np
import pytest
from pet_cases import BOLUS, FRAMES, QUICK, REFERENCE, TARGET, build_tac_table, simulate_block_scan

from napari_lpnt import InputError, ScanOptions, fit_curves, fit_scan
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.pet.tacs import open_curves
from napari_lpnt.pet.preprocessing.table_checks import check_table
from napari_lpnt.workflows.pet.inputs import infer_decay_correction
from napari_lpnt.workflows.pet.masks import MaskFile

DECAY = 2 ** (-FRAMES.mid / 20.364)
SCAN = simulate_block_scan(release=None, noise=0.03)
PUTAMEN = SCAN.data[TARGET].mean(axis=0)
REFERENCE_TABLE = TacTable(("cerebellum",), BOLUS.simulate_reference()[None], FRAMES)
DISTORTIONS = {
    "counts_divided_by_duration": FRAMES.duration * 60,
    "run_decay_rescaled": np.where(FRAMES.start >= 52, 2 ** (-52 / 20.364), 1),
}


def scale_scan(factors, **fields):
    return replace(SCAN, data=(SCAN.data * factors).astype(np.float32), **fields)


def assert_null_kinetics(table):
    assert table["R1"][0] == pytest.approx(1, abs=0.05)
    assert table["BPND_mrtm"][0] == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize("code", DISTORTIONS)
@pytest.mark.parametrize("reference_kind", ["mask", "table", "distorted table"])
def test_fit_scan_repairs_step_without_header(code, reference_kind):
    reference = {
        "mask": REFERENCE,
        "table": REFERENCE_TABLE,
        "distorted table": replace(
            REFERENCE_TABLE, values=REFERENCE_TABLE.values * DISTORTIONS[code]
        ),
    }[reference_kind]
    result = fit_scan(scale_scan(DISTORTIONS[code]), TARGET, reference, QUICK)
    assert code in [note.code for note in result.analysis.notes]
    assert_null_kinetics(result.regions)


@pytest.mark.parametrize("code", DISTORTIONS)
def test_fit_curves_repairs_step_without_header(code):
    table = build_tac_table(putamen=PUTAMEN)
    result = fit_curves(
        replace(table, values=table.values * DISTORTIONS[code]), "cerebellum", QUICK
    )
    assert code in [note.code for note in result.notes]
    assert_null_kinetics(result.table)


@pytest.mark.parametrize("is_scan_corrected", [True, False])
@pytest.mark.parametrize("is_table_corrected", [True, False])
def test_fit_scan_infers_decay_state_of_reference_table(is_scan_corrected, is_table_corrected):
    scan = scale_scan(1 if is_scan_corrected else DECAY, decay_corrected=is_scan_corrected)
    values = REFERENCE_TABLE.values * (1 if is_table_corrected else DECAY)
    result = fit_scan(scan, TARGET, replace(REFERENCE_TABLE, values=values), QUICK)
    assert_null_kinetics(result.regions)


def test_fit_scan_uncorrected_f18_with_unstated_reference_table_raises():
    scan = scale_scan(2 ** (-FRAMES.mid / 109.77), isotope="F18", decay_corrected=False)
    with pytest.raises(InputError, match="ImageDecayCorrected"):
        fit_scan(scan, TARGET, REFERENCE_TABLE, QUICK)


@pytest.mark.parametrize("scale", [1e-3, 1 / 37, 37, 1e3])
def test_fit_scan_reference_table_in_unstated_unit_raises(scale):
    with pytest.raises(InputError, match="same units"):
        fit_scan(scale_scan(scale), TARGET, REFERENCE_TABLE, QUICK)


def test_fit_scan_empty_reference_column_raises_with_its_name():
    reference = replace(REFERENCE_TABLE, values=REFERENCE_TABLE.values * np.nan)
    with pytest.raises(InputError, match="'cerebellum' has no values"):
        fit_scan(SCAN, TARGET, reference, QUICK)


def test_fit_curves_swapped_reference_raises():
    table = build_tac_table(putamen=PUTAMEN, caudate=BOLUS.simulate_srtm(bp=2.3))
    for reference in ("putamen", "caudate"):
        with pytest.raises(InputError, match=r"'cerebellum'.*swapped"):
            fit_curves(table, reference, QUICK)


def test_fit_curves_late_start_labelled_as_zero_raises():
    table, is_scanned = build_tac_table(putamen=PUTAMEN), FRAMES.start >= 6
    frames = FRAMES[is_scanned].shift_times(-6)
    table = replace(table, values=table.values[:, is_scanned], frames=frames)
    with pytest.raises(InputError, match="already holds the full uptake"):
        fit_curves(table, "cerebellum", QUICK)


def test_fit_curves_f18_runs_with_listed_decay_times_are_rescaled(tmp_path):
    decay_time_s = np.where(FRAMES.start >= 52, 52 * 60, 0)
    values = build_tac_table(putamen=PUTAMEN).values * 2 ** (-decay_time_s / 60 / 109.77)
    header = "start [min],end [min]," + ",".join(build_tac_table(putamen=PUTAMEN).names)
    path, fields = tmp_path / "tacs.csv", {"TracerRadionuclide": "F18", "ImageDecayCorrected": True}
    rows = np.c_[FRAMES.start, FRAMES.end, values.T]
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    path.with_suffix(".json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match="ImageDecayCorrectionTime"):
        fit_curves(path, "cerebellum", QUICK)
    fields["ImageDecayCorrectionTime"] = decay_time_s.tolist()
    path.with_suffix(".json").write_text(json.dumps(fields))
    assert_null_kinetics(fit_curves(path, "cerebellum", QUICK).table)


def test_fit_curves_column_in_another_unit_is_not_fitted():
    table = build_tac_table(putamen=PUTAMEN, caudate=PUTAMEN, accumbens=PUTAMEN * 1000)
    result = fit_curves(table, "cerebellum", QUICK).table
    assert np.isnan(result["R1"]).tolist() == [False, False, True]
    assert "unit" in result["note"][2]


def test_uncorrected_values_with_only_isotope_raise_until_state_is_given():
    options, table = ScanOptions(isotope="C11"), build_tac_table(putamen=PUTAMEN)
    table = replace(table, values=table.values * DECAY, decay_corrected=None)
    with pytest.raises(InputError, match="as fast as C11 decays"):
        fit_curves(table, "cerebellum", QUICK, options)
    with pytest.raises(InputError, match="as fast as C11 decays"):
        fit_curves(replace(table, isotope=None), "cerebellum", QUICK.changed(weights="uniform"))
    scan = infer_decay_correction(scale_scan(DECAY, decay_corrected=None), options)
    with pytest.raises(InputError, match="as fast as C11 decays"):
        fit_scan(scan, TARGET, REFERENCE, QUICK)
    assert infer_decay_correction(replace(SCAN, decay_corrected=None), options).decay_corrected
    assert_null_kinetics(
        fit_curves(replace(table, decay_corrected=False), "cerebellum", QUICK).table
    )


def test_fit_scan_corrected_values_stated_as_uncorrected_raises():
    with pytest.raises(InputError, match="already corrected"):
        fit_scan(replace(SCAN, decay_corrected=False), TARGET, REFERENCE, QUICK)


def test_physical_checks_accept_real_tables_unchanged(external_data_directory):
    paths = sorted(external_data_directory.rglob("*_tacs.tsv"))
    assert len(paths) >= 59
    for path in paths:
        options = ScanOptions(isotope="F18" if "sf51" in path.parent.name else "C11", time_unit="s")
        table = infer_decay_correction(open_curves(path, options), options)
        reference = "reference" if "reference" in table.names else "Left-Cerebellum-Cortex"
        checked = check_table(table, reference, QUICK)
        assert np.array_equal(checked.curves.values, table.values, equal_nan=True), path.name


def test_fit_scan_uncorrected_scan_with_its_exported_reference_matches_mask(tmp_path):
    scan = scale_scan(DECAY, decay_corrected=False)
    expected = fit_scan(scan, TARGET, REFERENCE, QUICK)
    expected.save(tmp_path, report=False)
    actual = fit_scan(scan, TARGET, MaskFile(tmp_path / "scan_tacs.tsv", ("reference",)), QUICK)
    np.testing.assert_allclose(actual.map("R1").data, expected.map("R1").data, rtol=1e-3)
