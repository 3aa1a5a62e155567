import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from anatomy_cases import (
    load_t1_template,
    move_volume,
    simulate_carfentanil_scan,
    simulate_raclopride_scan,
)
from pet_cases import QUICK, REFERENCE, TARGET, simulate_block_scan

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.anatomy import compute_region_fraction
from napari_lpnt.imaging.spaces import HEAD_GRID, build_affine
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.io.images.loader import open_scan
from napari_lpnt.io.images.nifti import write_nifti, write_scan
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.scan_results import read_results
from napari_lpnt.pet.analysis.regional import get_region_masks
from napari_lpnt.workflows.pet.inputs import FitInputs
from napari_lpnt.workflows.pet.masks import MaskFile, parse_mask_source, resolve_masks
from napari_lpnt.workflows.pet.scan import fit_scan

QUICK_OPTIONS = ("--challenge", 40, "--replicates", 99, "--motion", "off", "--no-report")


def resolve_automatic_masks(scan, target="auto", reference="auto", **options):
    inputs = FitInputs(scan, ScanOptions(**options), QUICK)
    return resolve_masks(inputs, target, reference, locate="mni")[0]


def list_label_names(inputs, mask):
    labels = inputs.regions.labels
    names = (labels.label_names[value] for value in np.unique(labels.data[mask]))
    return {name.removeprefix("left ").removeprefix("right ") for name in names}


def read_column(directory, suffix, column):
    [path] = directory.rglob(f"*_{suffix}.tsv")
    return [row[column] for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t")]


def test_fit_scan_carfentanil_finds_thalamic_release_against_occipital_cortex():
    fitted = fit_scan(simulate_carfentanil_scan(), "auto", "auto", QUICK)
    analysis, clusters = fitted.analysis, fitted.clusters
    assert analysis.grid.to_world(np.argwhere(analysis.reference))[:, 1].max() < -55
    assert 700 < analysis.target.sum() * analysis.grid.voxel_ml < 1200
    assert clusters["region"][np.argmax(clusters["voxels"])] == "left thalamus"
    assert {"left cortex", "right thalamus", "left putamen"} <= set(fitted.regions["region"])
    assert (fitted.settings.ideal_k2, analysis.settings.ideal_bp) == (0.12, 1)


@pytest.mark.parametrize(
    ("tracer", "included", "excluded"),
    [
        ("raclopride", {"accumbens"}, {"pallidum", "cortex"}),
        ("PHNO", {"accumbens", "pallidum"}, {"thalamus", "cortex"}),
        ("FLB457", {"thalamus", "cortex"}, {"accumbens", "pallidum", "cerebellar margin"}),
        ("fallypride", {"accumbens", "thalamus", "cortex"}, {"cerebellum", "cerebellar margin"}),
    ],
)
def test_resolve_masks_uses_preset_of_tracer_option(tracer, included, excluded):
    inputs = resolve_automatic_masks(simulate_raclopride_scan().scan, tracer=tracer)
    names = list_label_names(inputs, inputs.target)
    assert included <= names and names.isdisjoint(excluded)
    assert list_label_names(inputs, inputs.reference) == {"cerebellum"}


def test_resolve_masks_tracer_without_preset_needs_named_regions():
    scan = replace(simulate_raclopride_scan().scan, tracer="[11C]DASB")
    for masks in (("auto", "auto"), ("thalamus", "auto"), ("auto", "cerebellum")):
        with pytest.raises(InputError, match="DASB' has no preset"):
            resolve_automatic_masks(scan, *masks)
    inputs = resolve_automatic_masks(scan, "thalamus, midbrain", "cerebellum")
    assert list_label_names(inputs, inputs.target) == {"thalamus", "midbrain"}


def test_resolve_masks_unnamed_tracer_needs_striatal_uptake():
    inputs = resolve_automatic_masks(replace(simulate_raclopride_scan().scan, tracer=None))
    assert [note.code for note in inputs.data.notes] == ["tracer_unknown"]
    with pytest.raises(InputError, match="not confined to the striatum"):
        resolve_automatic_masks(replace(simulate_carfentanil_scan(), tracer=None))
    with pytest.raises(InputError, match="only F18"):
        scan = replace(simulate_raclopride_scan().scan, tracer=None, isotope="F18")
        resolve_automatic_masks(scan)


def test_parse_mask_source_prefers_existing_file_to_region(tmp_path):
    assert parse_mask_source("grey-matter", tmp_path) == MaskFile(Path("auto"), ("grey-matter",))
    for name in ("putamen.nii", "left/putamen", "7"):
        assert parse_mask_source(name, tmp_path) == MaskFile(tmp_path / name)
    (tmp_path / "putamen").touch()
    assert parse_mask_source("putamen", tmp_path) == MaskFile(tmp_path / "putamen")


def test_resolve_masks_whole_atlas_omits_reference(tmp_path):
    scan, path = simulate_block_scan(), tmp_path / "aparc+aseg.nii"
    write_nifti(path, np.select([TARGET, REFERENCE], [1035, 1011]), scan.grid)
    masks = MaskFile(path, ("grey matter",)), MaskFile(path, ("lateral occipital",))
    inputs, _ = resolve_masks(FitInputs(scan, ScanOptions(), QUICK), *masks)
    assert np.array_equal(inputs.target, TARGET) and np.array_equal(inputs.reference, REFERENCE)


def test_open_scan_tracer_option_supplies_isotope_and_warns_of_conflict(tmp_path):
    write_scan(tmp_path / "pet.nii", replace(simulate_block_scan(), isotope=None, tracer="DASB"))
    scan = open_scan(tmp_path / "pet.nii", tracer="fallypride")
    assert (scan.tracer, scan.isotope) == ("fallypride", "F18")
    assert "tracer_overridden" in [note.code for note in scan.notes]


@pytest.mark.parametrize("geometry", ["file", "unknown"])
def test_fit_keeps_atlas_labels_in_tables_stored_results_and_rerun(tmp_path, run_lpnt, geometry):
    scan = simulate_block_scan()
    scan = replace(scan, grid=replace(scan.grid, geometry=geometry))
    write_scan(tmp_path / "pet.nii", scan)
    atlas_path, first, second = tmp_path / "aparc+aseg.nii", tmp_path / "a", tmp_path / "b"
    is_left = TARGET & (np.indices(TARGET.shape)[0] < 6)
    write_nifti(atlas_path, np.select([is_left, TARGET, REFERENCE], [26, 2035, 8]), scan.grid)
    result = run_lpnt(
        *("fit", tmp_path / "pet.nii", "-o", first, *QUICK_OPTIONS[:-1], "--tracer", "PHNO"),
        *("--target", atlas_path, "--target-labels", "accumbens,insula"),
        *("--reference", atlas_path, "--reference-labels", "cerebellum"),
    )
    assert result.exit_code == 0, result
    assert run_lpnt("fit", "--settings", first, "-o", second, "--no-report").exit_code == 0
    for directory in (first, second):
        names = read_column(directory, "kinpar", "region")
        assert names[-2:] == ["Left-Accumbens-area", "ctx-rh-insula"]
        assert read_column(directory, "clusters", "region")[0] == "Left-Accumbens-area"
        stored = read_results(directory)
        assert get_region_masks(stored.analysis)["Left-Accumbens-area"].sum() == is_left.sum()
        assert stored.sources["scan"].options.tracer == "PHNO"
        assert stored.settings.ideal_bp == 2.5


def test_batch_with_anatomical_registers_segmentation_of_each_subject(tmp_path, run_lpnt):
    brain, pose = simulate_raclopride_scan(), build_affine((10, 0, -5), (8, -20, 25))
    subject_directory = tmp_path / "study/sub-01"
    (subject_directory / "pet").mkdir(parents=True)
    write_scan(subject_directory / "pet/sub-01_task-a_pet.nii", brain.scan)
    structures = [("putamen", "left"), ("putamen", "right"), ("cerebellum", None)]
    aseg = np.select([compute_region_fraction(*item) > 0.5 for item in structures], [12, 51, 8])
    for name, volume in {"T1w": load_t1_template(), "aseg": Volume(aseg, HEAD_GRID)}.items():
        write_nifti(tmp_path / f"01_{name}.nii", volume.data, move_volume(volume, pose).grid)
    result = run_lpnt(
        *("batch", tmp_path / "study", "-o", tmp_path / "out", *QUICK_OPTIONS),
        *("--target", tmp_path / "{sub}_aseg.nii", "--target-labels", "putamen"),
        *("--reference", tmp_path / "{sub}_aseg.nii", "--reference-labels", "cerebellum"),
        *("--anatomical", tmp_path / "{sub}_T1w.nii"),
    )
    assert result.exit_code == 0, result
    directory = tmp_path / "out/sub-01/pet"
    analysis = read_results(directory).analysis
    assert brain.target[analysis.target].mean() > 0.9
    assert brain.reference[analysis.reference].mean() > 0.9
    assert read_column(directory, "clusters", "region")[0] == "Left-Putamen"
    assert float(read_column(directory, "clusters", "mni_x")[0]) == pytest.approx(-22, abs=6)
    [record_path] = directory.glob("*_settings.json")
    assert json.loads(record_path.read_text())["inputs"]["anatomical"]["name"] == "01_T1w.nii"
