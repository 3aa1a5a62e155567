from dataclasses import replace

import numpy as np
import pytest
from dat_scans import TRUE_NORMALIZATION, measure_patient, simulate_patient

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.spaces import STRIATAL_CENTRES, build_affine
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.spect.region_alignment import accept_alignment, estimate_alignment, transform_head
from napari_lpnt.spect.regions import get_standard_regions
from napari_lpnt.spect.registered_scan import register_scan


def test_estimate_alignment_fails_until_accepted_and_edit_revokes():
    registered = estimate_alignment(simulate_patient(), "Refused.")
    regions = get_standard_regions()
    unaccepted = measure_ratios(registered, regions)
    assert (unaccepted.alignment, unaccepted.quality.status) == ("unaccepted", "fail")

    regions = accept_alignment(registered, regions)
    accepted = measure_ratios(registered, regions)
    assert (accepted.alignment, accepted.quality.status) == ("accepted", "warn")
    assert "accepted" in accepted.quality.reasons
    assert accepted.ratios.striatum == pytest.approx(measure_patient().ratios.striatum, rel=0.05)

    assert measure_ratios(transform_head(registered, (1, 0, 0)), regions).quality.is_failed
    moved = regions.transform_part("caudate", "left", (0, 1, 0))
    assert measure_ratios(registered, moved).alignment == "unaccepted"


@pytest.mark.parametrize("kind", ["slab", "upside down", "large voxels"])
def test_estimate_alignment_after_refusal_is_upright_and_near_striata(kind):
    scan = simulate_patient()
    matrix = {"upside down": build_affine((0, 180, 0)), "large voxels": build_affine(scale=1.6)}
    matrix = matrix.get(kind, np.eye(4))
    data, grid = scan.data, Grid(scan.grid.shape, matrix @ scan.grid.affine)
    if kind == "slab":
        data, grid = data[:, :, 22:31], grid.build_subgrid((*grid.shape[:2], 9), (0, 0, 22))
    scan = replace(scan, data=data, grid=grid)
    with pytest.raises(InputError):
        register_scan(scan)
    normalization = estimate_alignment(scan).normalization
    expected = matrix[:3, :3] @ TRUE_NORMALIZATION.to_scan(STRIATAL_CENTRES).mean(axis=0)
    assert np.linalg.norm(normalization.to_scan(STRIATAL_CENTRES).mean(axis=0) - expected) < 45
    assert (normalization.affine.diagonal() > 0.4).all()


def test_estimate_alignment_of_tilted_head_keeps_fitted_pose():
    scan, matrix = simulate_patient(), build_affine((50, 0, 0))
    scan = replace(scan, grid=Grid(scan.grid.shape, matrix @ scan.grid.affine))
    with pytest.raises(InputError, match="tilted by 6"):
        register_scan(scan)
    expected = TRUE_NORMALIZATION.to_scan(STRIATAL_CENTRES) @ matrix[:3, :3].T
    actual = estimate_alignment(scan).normalization.to_scan(STRIATAL_CENTRES)
    assert actual == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("translation_mm", "expected"), [((1, 1, 1), "pass"), ((0, 0, 10), "fail")]
)
def test_accepted_placement_that_misses_striata_fails(translation_mm, expected):
    registered = replace(measure_patient().registered, registration_error="Refused.")
    registered = transform_head(registered, translation_mm)
    quality = measure_ratios(
        registered, accept_alignment(registered, get_standard_regions())
    ).quality
    assert quality.get_check("manual_placement").status == expected


def test_estimate_alignment_without_counts_raises():
    with pytest.raises(InputError, match="no counts"):
        estimate_alignment(replace(simulate_patient(), data=0 * simulate_patient().data))


def test_transform_head_pivots_on_striata_and_is_recorded():
    original = measure_patient()
    midpoint = STRIATAL_CENTRES.mean(axis=0)
    moved = transform_head(original.registered, (0, 3, 0), (10, 0, 0), 1.1)
    expected = TRUE_NORMALIZATION.affine @ [*(midpoint + np.array([0, 3, 0])), 1]
    assert moved.normalization.affine @ [*midpoint, 1] == pytest.approx(expected)
    measurement = measure_ratios(moved, original.regions)
    assert measurement.alignment == "edited"
    assert "+0, +3, +0 mm (R, A, S), rotated 10°, scaled to 110%" in measurement.notes[0].message


@pytest.mark.parametrize("scale", [0, (-1, 1, 1), np.nan])
def test_transform_head_mirroring_scale_raises(scale):
    with pytest.raises(InputError, match="scale must be positive"):
        transform_head(measure_patient().registered, scale=scale)
