from dataclasses import fields, replace

import numpy as np
import pytest
from pet_cases import FRAMES, QUICK, REFERENCE, TARGET, simulate_block_scan

from napari_lpnt.io.pet.analysis_state import _SCHEMAS, read_analysis_state, write_analysis_state
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels


@pytest.mark.parametrize("class_name", _SCHEMAS)
def test_schema_maps_each_field_once(class_name):
    cls, attributes = _SCHEMAS[class_name]
    assert sorted(attributes.values()) == sorted(field.name for field in fields(cls))


def test_write_analysis_state_round_trips_notes_and_motion(tmp_path):
    notes = Note("timing_file_used", "info", "Times: γ.json"), Note("frame_gap", "warning", "Gap.")
    scan = replace(simulate_block_scan(), notes=notes)
    analysis = analyse_voxels(scan, TARGET, REFERENCE, QUICK.changed(p_eff=7, min_cluster=5))
    displacement_mm = np.linspace(0, 2, len(FRAMES))
    motion = replace(
        analysis.motion, excluded_frames=(np.int64(20),), petprep_displacement_mm=displacement_mm
    )
    write_analysis_state(tmp_path / "state.npz", replace(analysis, motion=motion))

    restored = read_analysis_state(tmp_path / "state.npz")
    assert restored.notes == notes
    assert restored.calibration is None
    assert restored.motion.excluded_frames == (20,)
    np.testing.assert_array_equal(restored.motion.petprep_displacement_mm, displacement_mm)
