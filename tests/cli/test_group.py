import hashlib
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pet_studies import ACTIVE, QUICK, TARGET, write_block_scan, write_block_study, write_mask

from napari_lpnt.io.pet.group_results import read_group_maps
from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX
from napari_lpnt.pet.settings import Settings
from napari_lpnt.workflows.pet.batch import run_batch
from napari_lpnt.workflows.pet.group_scans import list_fitted_scans

OPTIONS = [f"--{name}={value}" for name, value in QUICK.items()]


@pytest.fixture(scope="module")
def batch_directory(tmp_path_factory):
    """The batch results of seven subjects with a common mask, in an unspecified space."""
    directory = tmp_path_factory.mktemp("study")
    masks = {"target": TARGET, "reference": ~TARGET}
    files = {role: write_mask(directory / f"{role}.nii", mask) for role, mask in masks.items()}
    study = write_block_study(directory / "bids", 7)
    run_batch(study, directory / "out", Settings(**QUICK), report=False, **files)
    return directory / "out"


def test_group_with_simulated_release_finds_active_block(run_lpnt, batch_directory, tmp_path):
    result = run_lpnt(
        "group", batch_directory, "-o", tmp_path, "--permutations=999", "--fwhm=0", "--json"
    )
    output = json.loads(result.stdout)
    assert output["comparisons"] == ["smoke vs rest"]
    assert output["clusters"]["higher"] == ["smoke"]
    maps = {item.name: item.volume.data for item in read_group_maps(tmp_path)}
    significant = maps["smoke vs rest: significant"] > 0
    assert significant[ACTIVE].all()
    assert significant[~ACTIVE].sum() <= 2
    assert output["clusters"]["p_corrected"] == [1 / 64]
    regions = pd.read_csv(tmp_path / "group_regions.tsv", sep="\t", index_col="region")
    assert regions.significant["target"]
    assert regions.effect["target"] == pytest.approx(
        maps["smoke vs rest: difference"][TARGET].mean(), rel=1e-4
    )
    courses = pd.read_csv(tmp_path / "group_timecourses.tsv", sep="\t")
    late = courses.query("region == 'target' and minutes_after_challenge > 15")
    deviations = late.groupby("condition").deviation_percent.mean()
    assert deviations["smoke"] < -5 * abs(deviations["rest"])
    assert np.array_equal(maps["smoke: n"], 7 * TARGET)
    assert maps["smoke: probability"][ACTIVE].min() == 1
    assert np.isnan(maps["rest: gamma"][~TARGET]).all()
    subject_maps = [
        nib.load(path).get_fdata()
        for path in batch_directory.glob("*/pet/*smoke*lpntPET_meas-gamma_*.nii.gz")
    ]
    np.testing.assert_allclose(
        maps["smoke: gamma"], np.mean(subject_maps, axis=0), rtol=1e-4, atol=1e-8
    )
    assert "all 64 distinct permutations" in (tmp_path / "group.html").read_text(encoding="utf-8")
    assert "already exists" in run_lpnt("group", batch_directory, "-o", tmp_path).stderr


def test_group_with_design_and_overwrite_replaces_previous_maps(
    run_lpnt, batch_directory, tmp_path
):
    design, output_directory = tmp_path / "design.tsv", tmp_path / "group"
    rows = [
        f"sub-0{n}\tsmoke\t{'<b>$x^$' if n < 4 else '=y'}\t{20 + n**2 % 5}" for n in range(1, 8)
    ]
    design.write_text("\n".join(["subject\tcondition\tgroup\tage", *rows]))
    assert (
        run_lpnt("group", batch_directory, "-o", output_directory, "--permutations=99").exit_code
        == 0
    )
    result = run_lpnt(
        "group",
        batch_directory,
        "-o",
        output_directory,
        "--design",
        design,
        "--standard-space",
        "--overwrite",
        "--permutations=99",
    )
    assert "two groups, of 3 and 4 subjects" in result.stdout
    assert not list(output_directory.glob("desc-*"))
    assert (output_directory / "dataset_description.json").is_file()
    assert read_group_maps(output_directory)[0].kind == "template"
    html = (output_directory / "group.html").read_text(encoding="utf-8")
    assert "The covariates were age." in html
    assert "<b>" not in html
    assert "\t=y" not in (output_directory / "group_design.tsv").read_text()


def test_group_without_common_space_fails(run_lpnt, batch_directory, tmp_path):
    shutil.copytree(batch_directory / "sub-01", tmp_path / "fits")
    scan = write_block_scan(tmp_path / "sub-09_task-smoke_pet.nii")
    target = write_mask(tmp_path / "target.nii", ACTIVE)
    reference = write_mask(tmp_path / "reference.nii", ~TARGET)
    masks = ["--target", target, "--reference", reference]
    run_lpnt(
        "fit", scan, *masks, "--challenge=40", *OPTIONS, "--no-report", "-o", tmp_path / "fits"
    )
    result = run_lpnt("group", tmp_path / "fits", "-o", tmp_path / "group")
    assert result.exit_code == 1
    assert "has another grid or mask" in result.stderr


def test_group_with_correlate_writes_r_map_and_no_paths(run_lpnt, batch_directory, tmp_path):
    design, output_directory = tmp_path / "design.csv", tmp_path / "group"
    design.write_text("subject,craving\n" + "".join(f"{n},{n**2}\n" for n in range(1, 8)))
    options = ["-o", output_directory, "--correlate", "craving", "--fwhm=0"]
    assert "no design table" in run_lpnt("group", batch_directory, *options).stderr
    assert run_lpnt("group", batch_directory, *options, "--design", design).exit_code == 0
    for name in ("r_statmap", "pvalue_statmap", "significant_mask"):
        assert (output_directory / f"desc-craving_stat-{name}.nii.gz").is_file()
    subjects = pd.read_csv(output_directory / "group_subjects.tsv", sep="\t")
    values = subjects.pivot(index="subject", columns=["region", "condition"], values="amplitude")
    expected = np.corrcoef(values.target.smoke - values.target.rest, values.index**2)[0, 1]
    regions = pd.read_csv(output_directory / "group_regions.tsv", sep="\t", index_col=[0, 1])
    assert regions.effect_size["craving", "target"] == pytest.approx(expected)
    record = json.loads((output_directory / "lpnt_group.json").read_text())
    checksum = hashlib.sha256(design.read_bytes()).hexdigest()
    assert record["inputs"][0] == {"name": "design.csv", "sha256": checksum}
    for path in filter(Path.is_file, output_directory.iterdir()):
        assert tmp_path.parent.name.encode() not in path.read_bytes()

    # The exported design is an input here, so even --overwrite must not replace it.
    exported = ["--design", output_directory / "group_design.tsv", "--overwrite"]
    assert "is an input" in run_lpnt("group", batch_directory, *options, *exported).stderr


def test_list_fitted_scans_ignores_interrupted_writes(batch_directory, tmp_path):
    shutil.copytree(batch_directory / "sub-01", tmp_path / "sub-01")
    shutil.copytree(batch_directory / "sub-02" / "pet", tmp_path / "sub-01" / ".writing-abc")
    (tmp_path / f"._sub-03{RECORD_SUFFIX}").write_bytes(b"\0\5\26\7")
    entries, _ = list_fitted_scans(tmp_path)
    assert [entry.name for entry in entries] == ["sub-01_task-rest", "sub-01_task-smoke"]


def test_group_names_tracer_and_frames_and_refuses_a_mixture(run_lpnt, tmp_path):
    study, masks = write_block_study(tmp_path / "bids", 2, ("smoke",)), {}
    for role, mask in {"target": TARGET, "reference": ~TARGET}.items():
        masks[role] = write_mask(tmp_path / f"{role}.nii", mask)

    def analyse_tracers(*names):
        for path, name in zip(sorted(study.glob("sub-*/pet/*.json")), names, strict=True):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"TracerName": name}))
        output_directory = tmp_path / names[1]
        run_batch(study, output_directory, Settings(**QUICK), report=False, **masks)
        return run_lpnt("group", output_directory, "-o", output_directory / "group")

    assert analyse_tracers("[11C]raclopride", "Raclopride").exit_code == 0
    page = (tmp_path / "Raclopride" / "group" / "group.html").read_text(encoding="utf-8")
    assert "2 dynamic [¹¹C]raclopride PET scans of 37 frames (" in page
    assert "several tracers" in analyse_tracers("raclopride", "carfentanil").stderr
