import json

from pet_studies import QUICK, TARGET, write_block_scan, write_mask

from napari_lpnt import Settings
from napari_lpnt.io.pet.settings_file import write_settings

OPTIONS = [f"--{name}={value}" for name, value in QUICK.items()]


def test_batch_with_one_invalid_scan_fits_the_others_and_fails(run_lpnt, tmp_path):
    write_block_scan(tmp_path / "good.nii", release=True)
    write_block_scan(tmp_path / "untimed.nii")
    write_mask(tmp_path / "target.nii", TARGET)
    write_mask(tmp_path / "reference.nii", ~TARGET)
    (tmp_path / "scans.csv").write_text(
        "scan,target,reference,challenge,group\n"
        "untimed.nii,target.nii,reference.nii,,a\n"
        "good.nii,target.nii,reference.nii,43,<i>\n"
    )
    output_directory = tmp_path / "out"
    result = run_lpnt(
        "batch", tmp_path / "scans.csv", "-o", output_directory, *OPTIONS, "--json",
        "--own-challenge", "--challenge=40", "--onsets=34,37,40",
    )  # fmt: skip
    assert result.exit_code == 1
    assert "1 of 2 scans failed: untimed" in result.stderr
    failed_row, fitted_row = json.loads(result.stdout)
    assert "challenge time is not known" in failed_row["message"]
    assert (fitted_row["challenge"], fitted_row["clusters"]) == (43, 1)
    assert "onsets at 37–43 min" in (output_directory / fitted_row["report"]).read_text(
        encoding="utf-8"
    )
    assert fitted_row["report"] in (output_directory / "report.html").read_text(encoding="utf-8")
    assert (
        json.loads((output_directory / "dataset_description.json").read_text())["DatasetType"]
        == "derivative"
    )


def test_settings_file_with_challenge_of_another_scan_is_refused(run_lpnt, tmp_path):
    scan_path = write_block_scan(tmp_path / "scan.nii", challenge=50)
    write_settings(tmp_path / "settings.json", Settings(challenge=40, **QUICK))
    (tmp_path / "scans.csv").write_text("scan\nscan.nii\n")
    options = (
        *("--target", write_mask(tmp_path / "target.nii", TARGET)),
        *("--reference", write_mask(tmp_path / "reference.nii", ~TARGET)),
        *("--settings", tmp_path / "settings.json", "--no-report", "--json"),
    )
    fit = ("fit", scan_path, "-o", tmp_path / "fit", *options)
    batch = ("batch", tmp_path / "scans.csv", "-o", tmp_path / "batch", *options)
    for command in (fit, batch):
        result = run_lpnt(*command)
        assert result.exit_code == 1
        assert "events give 50 min" in result.stderr
        assert run_lpnt(*command, "--challenge=40").exit_code == 0
    result = run_lpnt(*batch, "--own-challenge", "--overwrite")
    assert json.loads(result.stdout)[0]["challenge"] == 50
