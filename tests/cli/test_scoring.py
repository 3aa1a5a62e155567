"""From a DICOM archive to scores and a follow-up, without an identifier in any output."""

import json

import numpy as np
import pydicom
import pytest
from cohorts import save_table
from dat_scans import simulate_patient
from dicom_files import make_nm_volume, save_datasets

import napari_lpnt
from napari_lpnt.cli.main import main

CONTROL_BINDING = (5.0, 5.6, 4.7, 5.3, 5.9, 5.1)
SECRETS = ("Quixote", "ZX44", "ACC-7", "20240305", "2024-03-05")


def save_scan(root, number, left, right, **fields):
    scan = simulate_patient(left, right)
    data = np.round(scan.data[..., 0] * 3000 / scan.data.max())
    fields = {"PatientID": f"ZX44{number}", "AccessionNumber": f"ACC-7{number}"} | fields
    fields |= {"StudyInstanceUID": f"1.2.{number}", "SeriesDescription": "Quixote OSEM 5.3.2024"}
    dataset = make_nm_volume(data, scan.grid.affine, **fields)
    return save_datasets(root / f"Quixote_ZX44{number}", [dataset]) / "0.dcm"


def assert_no_identifiers(directory, *texts):
    files = (path for path in directory.rglob("*") if path.suffix in (".tsv", ".json", ".html"))
    for text in (*texts, *(path.read_text(encoding="utf-8") for path in files)):
        assert not [secret for secret in SECRETS if secret in text]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Return a directory with an archive, its measurements, a model, and two scans of a patient."""
    root = tmp_path_factory.mktemp("study")
    for number, binding in enumerate(CONTROL_BINDING):
        save_scan(root / "archive", number, binding, binding)
    save_scan(root, 8, 2.0, 4.0)
    save_scan(root, 9, 1.6, 3.2, PatientID="ZX448", StudyDate="20260305")
    diagnoses = {"PatientID": [f"ZX44{number}" for number in range(6)], "diagnosis": ["HC"] * 6}
    join = "--join", save_table(root / "diagnoses.csv", diagnoses)
    for arguments in [
        ("sbr", root / "archive", "-o", root / "out"),
        ("train", root / "out" / "cohort.tsv", *join, "-o", root / "model"),
    ]:
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
    return root


def test_score_archive_table_writes_no_identifier(run_lpnt, study):
    output_directory = study / "out"
    result = run_lpnt(
        "score",
        output_directory / "cohort.tsv",
        "--model",
        study / "model",
        "-o",
        output_directory,
        "--json",
    )
    rows = json.loads(result.stdout)
    assert [(row["scan"], row["qc"], row["out_of_fold"]) for row in rows] == [
        ("0.dcm", "pass", True)
    ] * 6
    assert all(row["southampton_left"] > row["putamen_left"] for row in rows)
    assert_no_identifiers(
        output_directory, result.stdout, (study / "model").read_bytes().decode("latin-1")
    )


def test_score_scan_returns_verdict_and_saves_report(study):
    model = napari_lpnt.read_model(str(study / "model"))
    result = napari_lpnt.score_scan(str(study / "Quixote_ZX448" / "0.dcm"), model)
    assert result.verdict == "abnormal" and "left" in result.headline
    assert result.table["age"] == [66] and result.table["southampton_left_z"][0] < -2
    assert result.save(study / "scored").is_file() and (study / "scored" / "scores.tsv").is_file()
    assert_no_identifiers(study / "scored")


def test_score_with_dicom_report_files_it_in_the_source_study(run_lpnt, study):
    arguments = (
        "score",
        study / "Quixote_ZX448" / "0.dcm",
        "--model",
        study / "model",
        "--dicom-report",
    )
    assert "--output" in run_lpnt(*arguments).stderr
    assert run_lpnt(*arguments, "-o", study / "filed").stdout.startswith("Abnormal: ")
    assert pydicom.dcmread(study / "filed" / "0_report.dcm").StudyInstanceUID == "1.2.8"


def test_follow_up_recovers_simulated_loss(run_lpnt, study):
    scans = [study / f"Quixote_ZX44{number}" / "0.dcm" for number in (9, 8)]
    options = "--model", study / "model", "-o", study / "follow-up", "--json"
    result = json.loads(run_lpnt("follow-up", *scans, *options).stdout)
    changes = {row["ratio"]: row["percent_per_year"] for row in result["changes"]}
    assert [visit["years"] for visit in result["visits"]] == [0, 2]
    assert changes["putamen_right"] == pytest.approx(-10, abs=1.5)
    assert_no_identifiers(study / "follow-up")
    html = (study / "follow-up" / "follow_up.html").read_text(encoding="utf-8")
    assert html.index("<td>Right putamen") < html.index("<td>Left putamen")
    other_scan = study / "archive" / "Quixote_ZX440" / "0.dcm"
    assert "different PatientIDs" in run_lpnt("follow-up", scans[0], other_scan).stderr
