from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pet_studies import (
    AFFINE,
    SHAPE,
    TARGET,
    write_block_scan,
    write_block_study,
    write_mask,
    write_run_files,
)

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.workflows.pet.batch_plan import plan_batch
from napari_lpnt.workflows.pet.masks import MaskFile


def plan_jobs(source, challenge=None, filters=None, **masks):
    plan = plan_batch(source, source / "out", challenge, masks, ScanOptions(), False, filters)
    return plan.job_groups


def list_names(job_groups):
    return [job.name for jobs in job_groups for job in jobs]


def test_plan_batch_with_dataset_pairs_scans_and_finds_masks_and_groups(tmp_path):
    write_block_study(tmp_path, 2)
    (tmp_path / "participants.tsv").write_text("participant_id\tgroup\nsub-01\ta\nsub-02\tb\n")
    (tmp_path / "derivatives/drawn/sub-02/pet/sub-02_label-cerebellum_mask.nii.gz").unlink()
    (task, rest), (other, _) = plan_jobs(tmp_path)
    assert (task.name, rest.name) == ("sub-01_task-smoke", "sub-01_task-rest")
    assert (task.challenge, task.challenge_source, task.group) == (40, "files", "a")
    assert rest.masks["target"].path.name == "sub-01_label-striatum_mask.nii.gz"
    assert (other.masks["reference"], other.is_aligned) == ("auto", False)


def test_plan_batch_challenge_prefers_settings_to_sidecar_and_events(tmp_path):
    write_block_scan(tmp_path / "sub-1/pet/sub-1_task-b_pet.nii", challenge=42)
    write_block_scan(tmp_path / "sub-2/pet/sub-2_task-a_pet.nii")
    (tmp_path / "task-a_events.tsv").write_text("onset\tduration\n2100\t60\n")
    assert [(job.challenge, job.challenge_source) for (job,) in plan_jobs(tmp_path)] == [
        (42, "files"),
        (35, "files"),
    ]
    (first,), (second,) = plan_jobs(tmp_path, 35)
    assert (first.challenge, second.challenge, second.notes) == (None, 35, ())
    assert "42 min" in first.challenge_error
    (first,), _ = plan_jobs(tmp_path, 41)
    assert (first.challenge, [note.code for note in first.notes]) == (41, ["challenge_mismatch"])


def test_plan_batch_scan_without_attenuation_correction_fails_unless_filtered(tmp_path):
    write_block_scan(tmp_path / "sub-1/pet/sub-1_rec-nacdyn_pet.nii")
    ((job,),) = plan_jobs(tmp_path, 40)
    assert "--filter rec=nacdyn" in job.error_message
    ((job,),) = plan_jobs(tmp_path, 40, {"rec": "nacdyn"})
    assert not job.error_message
    assert [note.code for note in job.notes] == ["attenuation_uncorrected"]


def test_plan_batch_skips_registration_for_common_mask_only(tmp_path):
    write_block_study(tmp_path, 2, ["smoke"])
    common_mask = MaskFile(write_mask(tmp_path / "striatum.nii", TARGET))
    assert all(
        job.is_aligned and not job.is_mni for (job,) in plan_jobs(tmp_path, target=common_mask)
    )
    (_,), (job,) = plan_jobs(tmp_path, target=MaskFile(tmp_path / "{sub}.nii", ("putamen",)))
    assert (job.masks["target"], job.is_aligned) == (
        MaskFile(tmp_path / "02.nii", ("putamen",)),
        False,
    )


def test_plan_batch_with_table_sanitizes_names_and_resolves_units_and_paths(tmp_path):
    for directory in "abc":
        write_block_scan(tmp_path / directory / "pet.nii")
    table = tmp_path / "scans.csv"
    table.write_text(
        "PET;Subject;Condition;Target;Target labels;Challenge [s]\n"
        "a\\pet.nii;../7;Rest;Auto;;\n"
        "b/pet.nii;../7;cue 1;b/atlas.nii;11, 12;2430,0\n"
        "c/pet.nii;;;;;\n"
        "d/pet.nii;;;;;\n"
    )
    (task, rest), (third,), (fourth,) = plan_jobs(table)
    assert (task.name, task.challenge, task.directory.as_posix()) == (
        "sub-7_task-cue1",
        40.5,
        "sub-7/pet",
    )
    assert task.masks["target"] == MaskFile(tmp_path / "b/atlas.nii", ("11", "12"))
    assert (rest.scan_path, rest.masks["target"]) == (tmp_path / "a/pet.nii", "auto")
    assert third.name != fourth.name
    assert third.error_message is None
    assert "No such file" in fourth.error_message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan,challenge\na.nii,40\na.nii,41\n", "listed twice"),
        ("scan,challenge\na.nii,soon\n", "row 2, column 'challenge'"),
        ("scan,challenge at\na.nii,40\n", "rename the column"),
        ("scan,challenge\n,40\n", "the scan is missing"),
    ],
)
def test_plan_batch_with_invalid_table_raises(tmp_path, text, message):
    (tmp_path / "scans.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        plan_jobs(tmp_path / "scans.csv")


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (["rec-nacdyn", "rec-acdyn"], "rec-acdyn"),
        (["rec-acstat", "rec-osem"], "rec-osem"),
        (["space-MNI152NLin2009cAsym_desc-preproc", "space-T1w_desc-preproc"], "space-T1w"),
        (["space-T1w_pvc-gtm_desc-preproc", "space-T1w_desc-preproc"], "space-T1w"),
    ],
)
def test_plan_batch_selects_one_version_of_a_scan(tmp_path, versions, expected):
    for version in versions:
        write_block_scan(tmp_path / f"sub-1/pet/sub-1_{version}_pet.nii")
    ((job,),) = plan_jobs(tmp_path)
    assert job.name == f"sub-1_{expected}"
    assert [note.code for note in job.notes] == ["version_selected"]


def test_plan_batch_selects_the_version_in_the_space_of_the_masks(tmp_path):
    mni_grid = Grid(SHAPE, AFFINE @ np.diag([1.5, 1.5, 1.5, 1]))
    write_block_scan(tmp_path / "sub-1/pet/sub-1_space-T1w_pet.nii")
    write_block_scan(tmp_path / "sub-1/pet/sub-1_space-MNI152Lin_pet.nii", grid=mni_grid)
    on_grid = MaskFile(write_mask(tmp_path / "a.nii", TARGET, mni_grid))
    assert list_names(plan_jobs(tmp_path, target=on_grid)) == ["sub-1_space-MNI152Lin"]
    off_grid = MaskFile(write_mask(tmp_path / "b.nii", TARGET, Grid(SHAPE, np.eye(4))))
    ((job,),) = plan_jobs(tmp_path, target=off_grid)
    assert "--filter" in job.error_message
    ((job,),) = plan_jobs(tmp_path, filters={"space": "T1w"}, target=off_grid)
    assert (job.name, job.error_message) == ("sub-1_space-T1w", None)


def test_plan_batch_filters_by_entities(tmp_path):
    write_block_study(tmp_path, 3)
    filters = {"subject": ["sub-01", "03"], "task": "Smoke", "space": ""}
    assert list_names(plan_jobs(tmp_path, filters=filters)) == [
        "sub-01_task-smoke",
        "sub-03_task-smoke",
    ]
    with pytest.raises(InputError, match="Choose from: rest, smoke"):
        plan_jobs(tmp_path, filters={"task": "smok"})


def test_plan_batch_joins_runs_of_one_injection_only(tmp_path):
    first, second = write_run_files(tmp_path / "sub-1/pet", "sub-1_task-a")
    for run in (1, 2):
        write_block_scan(tmp_path / f"sub-2/pet/sub-2_task-a_run-{run}_pet.nii")
    job_groups = plan_jobs(tmp_path)
    assert list_names(job_groups) == ["sub-1_task-a", "sub-2_task-a_run-1", "sub-2_task-a_run-2"]
    assert job_groups[0][0].scan_paths == (first, second)


def test_plan_batch_applies_labels_of_table_to_default_mask(tmp_path):
    write_block_scan(tmp_path / "a.nii")
    table = tmp_path / "scans.csv"
    table.write_text("scan,target_labels\na.nii,putamen\n")
    atlas = MaskFile(tmp_path / "atlas.nii", ("caudate",))
    ((job,),) = plan_jobs(table, target=atlas)
    assert job.masks["target"] == replace(atlas, labels=("putamen",))
    ((job,),) = plan_jobs(table)
    assert job.masks["target"] == MaskFile(Path("auto"), ("putamen",))


def test_plan_batch_ignores_hidden_files(tmp_path):
    write_block_study(tmp_path, 1)
    expected = [job.masks for job in plan_jobs(tmp_path)[0]]
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    jobs = plan_jobs(tmp_path)[0]
    assert [job.masks for job in jobs] == expected
    assert [job.error_message for job in jobs] == [None, None]


def test_plan_batch_reads_groups_of_derivative_from_raw_dataset(tmp_path):
    derivative = tmp_path / "derivatives/petprep"
    write_block_scan(derivative / "sub-1/pet/sub-1_desc-preproc_pet.nii")
    (tmp_path / "participants.tsv").write_text("participant_id\tgroup\nsub-1\tsmoker\n")
    assert plan_jobs(derivative)[0][0].group == "smoker"


def test_plan_batch_with_table_reads_tracer_anatomical_and_region_names(tmp_path):
    for name in "ab":
        write_block_scan(tmp_path / f"{name}.nii")
    table = tmp_path / "scans.csv"
    table.write_text("pet,target,tracer,anatomical\na.nii,grey matter,CFN,\nb.nii,m.nii,,t1.nii\n")
    (first,), (second,) = plan_jobs(table, 40)
    assert first.masks["target"] == MaskFile(Path("auto"), ("grey matter",))
    assert (first.options.tracer, first.anatomical_path) == ("CFN", None)
    assert (second.options.tracer, second.anatomical_path) == (None, tmp_path / "t1.nii")
