"""Write tests/stored/<version>.zip: every stored format, from small simulated inputs.

Run it once for each release, and add the version to `RELEASES` in tests/test_stored_releases.py.
"""

import contextlib
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from napari_lpnt.cli.main import app
from napari_lpnt.io.images.nifti import write_scan
from napari_lpnt.io.pet.settings_file import write_settings
from napari_lpnt.io.pet.tacs import write_curves
from napari_lpnt.io.tables.table import write_table
from napari_lpnt.pet.settings import Settings
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.pet.view_state import ViewState, write_view_state
from napari_lpnt.simulate.dat_cohort import sample_cohort
from napari_lpnt.simulate.dat_scan import build_camera_grid, simulate_dat_scan

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import event_cases
import pet_studies
from cohorts import make_table_columns

ARCHIVE_DIRECTORY = Path(__file__).resolve().parents[1] / "tests" / "stored"
FIT = "--settings settings.json --no-report"
MASKS = "--target inputs/target.nii --reference inputs/reference.nii"
COMMANDS = (
    f"batch inputs/study {MASKS} {FIT} --own-challenge -o batch",
    "group batch --permutations 99 -o group",
    f"fit inputs/events.nii --target inputs/events-target.nii {FIT} "
    "--reference inputs/events-reference.nii --challenge 30,60 --contrast 1-2 -o events",
    "fit-curves curves.tsv --reference reference --settings settings.json --challenge 30,60 "
    "-o curves",
    "sbr spect.nii.gz -o sbr",
    "train inputs/cohort.tsv --method ML13 -o ML13.lpnt-model",
    "phantom inputs/phantom.tsv -o phantom",
    "score ratios.tsv --model ML13.lpnt-model -o scores.tsv",
)
# No reader opens these files. One subject represents the batch.
OMITTED_PATTERNS = (
    *("inputs", "**/figures", "**/*.html", "**/*.png", "**/*.svg", "**/*.pdf", "**/.lpnt-cache"),
    *("batch/sub-0[2-9]", "**/*meas-release*", "sbr/**/*_mimap.*", "sbr/**/*_spect.*"),
)


def write_inputs():
    directory = Path("inputs")
    write_settings(Path("settings.json"), Settings(challenge=40, **pet_studies.QUICK))
    pet_studies.write_block_study(directory / "study", 6)
    pet_studies.write_mask(directory / "target.nii", pet_studies.TARGET)
    pet_studies.write_mask(directory / "reference.nii", ~pet_studies.TARGET)

    scan, masks = event_cases.simulate_scan()
    masks["target"][10:] = False
    write_scan(directory / "events.nii", scan)
    for role in ("target", "reference"):
        pet_studies.write_mask(directory / f"events-{role}.nii", masks[role], scan.grid)
    table = event_cases.build_table(both=event_cases.simulate_curve(30, 30))
    write_curves(Path("curves.tsv"), table)

    patient, grid = sample_cohort(2, 0)[0], build_camera_grid(4.4, (48, 56, 48))
    scan = simulate_dat_scan(patient.head, patient.camera, np.random.default_rng(0), grid)
    write_scan(Path("spect.nii.gz"), replace(scan, data=np.rint(60 * scan.data / scan.data.max())))
    write_table(directory / "cohort.tsv", make_table_columns(40))
    write_table(Path("ratios.tsv"), make_table_columns(6, seed=1))
    filling_ratios = np.array([3.0, 5, 8, 10])
    names = "caudate_left", "caudate_right", "putamen_left", "putamen_right"
    ratios = dict.fromkeys(names, 0.5 * (filling_ratios - 1))
    write_table(directory / "phantom.tsv", {"filling_ratio": filling_ratios, **ratios})


def main():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        for command in COMMANDS:
            app(shlex.split(command), standalone_mode=False)
        view = ViewState(None, {LayerRole.GAMMA: (0, 0.05)}, {LayerRole.GAMMA: True}, 1)
        write_view_state(Path("events/events_model-lpntPET_view.json"), view)
        for pattern in OMITTED_PATTERNS:
            for path in list(Path().glob(pattern)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.make_archive(str(ARCHIVE_DIRECTORY / version("napari-lpnt")), "zip")


if __name__ == "__main__":
    main()
