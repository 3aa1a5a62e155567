"""Time and peak memory of every feature, through the command line, Python and the docks (Linux).

    xvfb-run -a -s "-screen 0 1366x768x24" python benchmarks/everything.py [small] [usual] [large]

A command is timed from start to exit, and a Python call once its imports are done. Each runs in
a process of its own, on simulated inputs. `--no-docks` needs no display. With `--inputs DIR`, the
simulated inputs are kept for later runs.
"""

import argparse
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from measure import LPNT_ARGUMENTS, measure_python, print_result, run_lpnt, run_python

from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.images.nifti import write_nifti, write_scan
from napari_lpnt.io.pet.tacs import write_curves
from napari_lpnt.io.tables.table import write_table
from napari_lpnt.simulate.brain import simulate_brain_scan
from napari_lpnt.simulate.dat_cohort import sample_cohort
from napari_lpnt.simulate.dat_scan import build_camera_grid, simulate_dat_scan
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.workflows.pet.sample_data import write_pet_study
from napari_lpnt.workflows.spect.sample_data import write_spect_cohort

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cohorts import make_table_columns


@dataclass(frozen=True)
class InputSize:
    pet_voxel_mm: float
    curve_count: int
    study_subject_count: int
    spect_matrix_size: int
    cohort_scan_count: int
    cohort_row_count: int
    plan_voxel_count: int


SIZES = {
    "small": InputSize(3.5, 8, 1, 64, 14, 40, 300),
    "usual": InputSize(2, 100, 6, 128, 30, 300, 1500),
    "large": InputSize(0.93, 1000, 60, 276, 300, 3000, 15_000),
}
SEED = 77
BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
DOCK_TITLES = ("lp-ntPET", "DaT SPECT", "DaT cohort")
MASKS = "--target target.nii.gz --reference reference.nii.gz --challenge 40"
COMMANDS = {
    "sample pet": "sample pet -o sample",
    "info": "info pet.nii",
    "convert": "convert pet.nii -o converted.nii.gz",
    "fit, fixed thresholds": f"fit pet.nii {MASKS} --p-eff 7 --min-cluster 9 --motion off -o fixed",
    "fit, auto regions": "fit pet.nii --target auto --reference auto --challenge 40 -o fit",
    "fit-curves": "fit-curves curves.tsv --reference r0 --challenge 40 --isotope C11 -o curves",
    "calibrate": "calibrate --timing pet.json --challenge 40",
    "plan": "plan --timing pet.json --challenge 40 --target-voxels {size.plan_voxel_count}",
    "batch": "batch study -o batch",
    "batch, nothing to do": "batch study -o batch",
    "group": "group batch -o group",
    "sbr, one scan with its report": "sbr spect.nii.gz -o sbr",
    "sbr, an archive": "sbr cohort/scans -o archive",
    "train, normal database from scans": "train cohort/cohort.tsv -o normals.lpnt-model",
    "train, ML2 from cached scans": "train cohort/cohort.tsv --method ML2 -o ML2.lpnt-model",
    "train, ML12 from ratios": "train ratios.tsv --method ML12 -o ML12.lpnt-model",
    "score, a scan": "score spect.nii.gz --model ML2.lpnt-model --protocol {protocol!r}",
    "score, a table": "score ratios.tsv --model ML12.lpnt-model",
    "follow-up, two scans": "follow-up spect.nii.gz later.nii.gz --ages 60,62 -o follow-up",
    "phantom, from ratios": "phantom phantom.tsv -o phantom",
    "normals": "normals --method southampton --slope -0.05 --intercept 10 --sd 1.3 --uncalibrated "
    "--citation Example -o published.lpnt-model",
    "compare, one repeat": "compare ratios.tsv --methods SQ1,SQ15,ML12 --repeats 1 -o comparison",
}
CALLS = {
    "open_scan": "open_scan('pet.nii')",
    "fit_scan": "fit_scan('pet.nii', 'auto', 'auto', Settings(challenge=40))",
    "read_settings": "read_settings('fit/pet_model-lpntPET_settings.json')",
    "fit_curves": "fit_curves('curves.tsv', 'r0', Settings(challenge=40), options)",
    "run_batch, no pages": "run_batch('study', 'python-batch', Settings(), report=False)",
    "run_group": "run_group('batch', 'python-group')",
    "measure_scan": "measure_scan('spect.nii.gz')",
    "read_model": "read_model('ML2.lpnt-model')",
    "score_scan": "score_scan('spect.nii.gz', read_model('ML2.lpnt-model'), protocol={protocol!r})",
    "DatClassifier, ML12": "DatClassifier('ML12').fit(table.iloc[:, [1, 3, 4, 5, 6]], is_abnormal)",
}
TIMED_CALL = """
import pathlib, time, pandas
from napari_lpnt import *
table = pandas.read_csv("ratios.tsv", sep="\\t")
is_abnormal, options = table.diagnosis == "PD", ScanOptions(isotope="C11")
start_s, start_cpu_s = time.perf_counter(), time.process_time()
{}
durations_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
pathlib.Path("seconds").write_text("%f %f" % durations_s)
"""


def write_inputs(size, seed=SEED):
    rng, experiment, voxel_size_mm = np.random.default_rng(seed), Experiment(), size.pet_voxel_mm
    shape = tuple(round(2 * voxels / voxel_size_mm) for voxels in (91, 109, 91))
    brain = simulate_brain_scan(seed=seed, voxel_mm=voxel_size_mm, shape=shape)
    write_scan(Path("pet.nii"), brain.scan)
    for role in ("target", "reference"):
        write_nifti(Path(f"{role}.nii.gz"), getattr(brain, role), brain.scan.grid)
    print(f"PET {shape} × 37 frames, with {brain.target.sum():,} target voxels")

    noiseless = experiment.simulate_srtm(bp=rng.uniform(0.5, 3, size.curve_count))
    values = np.vstack(
        [experiment.simulate_reference(), add_noise(noiseless, experiment.frames, 0.03, rng)]
    )
    names = tuple(f"r{row}" for row in range(len(values)))
    write_curves(Path("curves.tsv"), TacTable(names, values, experiment.frames))
    write_pet_study(Path("study"), size.study_subject_count, seed)

    write_spect_cohort(Path("cohort"), size.cohort_scan_count, seed)
    patient = sample_cohort(size.cohort_scan_count, seed)[0]
    grid = build_camera_grid(min(4.4, 500 / size.spect_matrix_size), (size.spect_matrix_size,) * 3)
    for name, age in (("spect.nii.gz", 60), ("later.nii.gz", 62)):
        scan = simulate_dat_scan(patient.head, patient.camera, rng, grid)
        write_scan(Path(name), replace(scan, age=age, protocol=patient.protocol))
    filling_ratios = np.array([3.0, 5, 8, 10])
    ratio_names = "caudate_left", "caudate_right", "putamen_left", "putamen_right"
    phantom_ratios = dict.fromkeys(ratio_names, 0.5 * (filling_ratios - 1))
    write_table(Path("phantom.tsv"), {"filling_ratio": filling_ratios, **phantom_ratios})
    write_table(Path("ratios.tsv"), make_table_columns(size.cohort_row_count, seed))


def measure_startup():
    def measure_min_seconds(run, *arguments):
        return min(run(*arguments)[0] for _ in range(7))

    baseline = measure_min_seconds(run_python, "-c", "import numpy, nibabel")
    for name, seconds in (
        ("lpnt --help", measure_min_seconds(run_lpnt, "--help")),
        ("import napari_lpnt", measure_min_seconds(run_python, "-c", "import napari_lpnt")),
    ):
        label = f"{name} ({seconds:.2f} s), over importing NumPy and nibabel"
        print_result(label, f"{seconds / baseline:.2f} x", "at most 2")


def print_usage(name, wall_s, cpu_s, peak_mb):
    print_result(name, f"{wall_s:6.2f} s, {cpu_s:6.2f} CPU s, {peak_mb:5.0f} MB")


def measure_command(command):
    return measure_python(*LPNT_ARGUMENTS, *shlex.split(command))


def measure_call(call):
    peak_mb = run_python("-c", TIMED_CALL.format(call))[1]
    return *map(float, Path("seconds").read_text().split()), peak_mb


def measure_interfaces(size, pattern):
    """Time the commands and calls whose names match `pattern`. Return the number that failed."""
    cases = [(f"lpnt {name}", measure_command, text) for name, text in COMMANDS.items()]
    cases += [(name, measure_call, text) for name, text in CALLS.items()]
    # The scan's voxel size differs from the cohort's, so scoring needs its protocol confirmed.
    protocol, failure_count = sample_cohort(size.cohort_scan_count, SEED)[0].protocol, 0
    for name, measure_case, text in cases:
        if re.search(pattern, name):
            try:
                print_usage(name, *measure_case(text.format(size=size, protocol=protocol)))
            except RuntimeError as error:
                print(error, file=sys.stderr)
                failure_count += 1
    return failure_count


def run_script(name, *arguments):
    subprocess.run([sys.executable, BENCHMARK_DIRECTORY / name, *arguments], check=True)


def prepare_inputs(input_directory, size):
    """Simulate the inputs of one size, unless `input_directory` has them from an earlier run."""
    # `write_inputs` writes this file last.
    if not (input_directory / "ratios.tsv").exists():
        shutil.rmtree(input_directory, ignore_errors=True)
        input_directory.mkdir(parents=True)
        with contextlib.chdir(input_directory):
            write_inputs(size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", choices=SIZES, help="default: all")
    parser.add_argument("--no-docks", action="store_true")
    parser.add_argument("--inputs", type=Path, metavar="DIR")
    parser.add_argument(
        "--match",
        default="",
        metavar="REGEX",
        help="time only these commands and calls; include those that write their inputs",
    )
    arguments = parser.parse_args()
    if not arguments.match:
        measure_startup()
    failure_count = 0
    for name in arguments.sizes or SIZES:
        print(f"\n{name}: {SIZES[name]}", flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            working_directory = input_directory = Path(temporary_directory, name)
            if arguments.inputs:
                input_directory = arguments.inputs / f"everything-{name}"
            prepare_inputs(input_directory, SIZES[name])
            if arguments.inputs:
                shutil.copytree(input_directory, working_directory)
            with contextlib.chdir(working_directory):
                failure_count += measure_interfaces(SIZES[name], arguments.match)
                for title in () if arguments.no_docks else DOCK_TITLES:
                    run_script("dock.py", title)
    if not arguments.no_docks:
        run_script("views.py")
    sys.exit(f"{failure_count} commands or calls failed." if failure_count else 0)


if __name__ == "__main__":
    main()
