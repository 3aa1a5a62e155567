"""The basis search, the fit and the calibration against NumPy's batched normal equations.

Simulated curves with 37 frames and the standard library of 288 bases. Each figure is the best of
several rounds, and a round times the baseline and the product one after the other. Set
LPNT_BASELINE_SOURCE to the src directory of another release to time two commands against it.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from blocks import STANDARD_LIBRARY, BlockSimulation
from measure import BASELINE_SOURCE, USES_CPU_CLOCK, print_result, run_baseline_lpnt, run_lpnt
from threadpoolctl import threadpool_limits

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.io.images.nifti import write_nifti, write_scan
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.model import basis_search as kernel
from napari_lpnt.pet.model.design_builder import build_design
from napari_lpnt.pet.model.fit import fit_curves
from napari_lpnt.simulate.noise import add_noise

BLOCK = BlockSimulation("SRTM", 0.15, 1.5, library=STANDARD_LIBRARY)
FRAMES = BLOCK.experiment.frames
VOXEL_COUNT = 200_000
FIXED_THRESHOLDS = {"p_eff": 6.08, "min_cluster": 9}


def search_with_numpy(design, curves):
    """Return each curve's minimum SSE, solving a 4 × 4 system for every voxel and basis."""
    min_sse = []
    for chunk in np.split(curves, len(curves) // 64):
        columns = np.empty((len(chunk), *design.responses.shape, 4))
        columns[..., :2] = design.reference_columns
        columns[..., 2] = -design.integrate(chunk)[:, None]
        columns[..., 3] = -design.integrate(chunk[:, None] * design.responses)
        columns *= design.sqrt_weights[:, None]
        values = chunk * design.sqrt_weights
        moments = columns.mT @ values[:, None, :, None]
        explained = (np.linalg.solve(columns.mT @ columns, moments) * moments).sum(axis=(2, 3))
        min_sse.append(np.vecdot(values, values) - explained.max(axis=1))
    return np.concatenate(min_sse)


def simulate_large_scan():
    """Simulate 200,000 target voxels and 5,000 reference voxels in a 91 × 109 × 91 image."""
    shape = (91, 109, 91)
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) / shape
    rank = np.linalg.norm(offsets, axis=-1).argsort(axis=None).argsort().reshape(shape)
    target, reference = rank < VOXEL_COUNT, (rank >= VOXEL_COUNT) & (rank < VOXEL_COUNT + 5000)
    data, rng = np.zeros((*shape, len(FRAMES)), np.float32, "F"), np.random.default_rng(0)
    for mask, curve in (
        (target, BLOCK.null_curve),
        (reference, BLOCK.experiment.simulate_reference()),
    ):
        data[mask] = add_noise(np.tile(curve, (mask.sum(), 1)), FRAMES, BLOCK.noise, rng)
    return Scan(data, Grid(shape, np.diag([2.0, 2, 2, 1])), FRAMES, "C11", True), target, reference


def measure_min_times(round_count, **functions):
    times = {name: [] for name in functions}
    clock = time.process_time if USES_CPU_CLOCK else time.perf_counter
    for _ in range(round_count):
        for name, function in functions.items():
            start = clock()
            function()
            times[name].append(clock() - start)
    return {name: min(durations) for name, durations in times.items()}


def benchmark_search(scan, target, reference):
    """Print the speed ratios, and return the baseline's time for all voxels in seconds."""
    curves, settings = scan.get_tacs(target).astype(float), BLOCK.build_settings(**FIXED_THRESHOLDS)
    unconstrained = settings.changed(sign="either", t_star=0)
    design = build_design(
        FRAMES, curves.mean(axis=0), BLOCK.experiment.simulate_reference(), "C11", unconstrained
    )
    subset = curves[:1280]
    np.testing.assert_allclose(
        fit_curves(design, subset).sse_full, search_with_numpy(design, subset), 1e-5
    )
    seconds = measure_min_times(
        3,
        baseline=lambda: search_with_numpy(design, subset),
        search=lambda: kernel.search_bases(curves, design.search_tables),
        fit=lambda: analyse_voxels(scan, target, reference, settings, threads=1).measures,
        serial=lambda: fit_curves(design, curves, 1),
        threaded=lambda: fit_curves(design, curves, 2),
    )
    baseline = seconds["baseline"] * VOXEL_COUNT / len(subset)
    print_result("Baseline, one core", f"{VOXEL_COUNT / baseline:,.0f} /s")
    for key, name, target_ratio in (
        ("search", "Basis search and parameters", "at least 300, toward 800"),
        ("fit", "From image and masks to maps", "at least 150"),
    ):
        rate = VOXEL_COUNT / seconds[key]
        print_result(f"{name} ({rate:,.0f} /s)", f"{baseline / seconds[key]:.0f} x", target_ratio)
    if not USES_CPU_CLOCK:
        speed_up = seconds["serial"] / seconds["threaded"]
        print_result("Two threads over one", f"{speed_up:.2f} x", "at least 1.7")
    return baseline


def benchmark_curves(directory):
    """Time `lpnt fit-curves` on 1,000 curves, and with the sources in $LPNT_BASELINE_SOURCE."""
    rng = np.random.default_rng(0)
    values = add_noise(np.tile(BLOCK.null_curve, (1000, 1)), FRAMES, 0.02, rng)
    columns = np.c_[
        FRAMES.start * 60, FRAMES.end * 60, BLOCK.experiment.simulate_reference(), values.T
    ]
    header = "\t".join(["frame_start", "frame_end", "reference", *map("r{}".format, range(1000))])
    np.savetxt(directory / "tacs.tsv", columns, "%.4f", "\t", header=header, comments="")
    options = "--reference", "reference", "--challenge", 40, "--isotope", "C11", "--decay-corrected"
    command = "fit-curves", directory / "tacs.tsv", *options, "-o"
    seconds, _ = run_lpnt(*command, directory / "curves")
    print_result("lpnt fit-curves of 1,000 curves, start to exit", f"{seconds:.1f} s")
    if BASELINE_SOURCE:
        baseline, _ = run_baseline_lpnt(*command, directory / "baseline_curves")
        label = f"  speed-up over the baseline sources ({baseline:.1f} s)"
        print_result(label, f"{baseline / seconds:.1f} x", "at least 5")


def benchmark_sample(directory):
    """Time the default fit of `lpnt sample pet`, alternating with $LPNT_BASELINE_SOURCE."""
    run_lpnt("sample", "pet", "-o", directory / "sample")
    options = "--target", "auto", "--reference", "auto", "--challenge", 40, "--overwrite"
    command = "fit", directory / "sample" / "pet.nii.gz", *options, "-o"
    runners = [run_lpnt, run_baseline_lpnt] if BASELINE_SOURCE else [run_lpnt]
    rounds = [[run(*command, directory / run.__name__)[0] for run in runners] for _ in range(2)]
    seconds, *baselines = np.min(rounds, axis=0)
    print_result("lpnt fit of the sample, automatic regions, start to exit", f"{seconds:.2f} s")
    for baseline in baselines:
        label = f"  fraction of the baseline sources' time ({baseline:.2f} s)"
        print_result(label, f"{seconds / baseline:.2f}", "at most 0.5")


def benchmark_commands(directory, scan, target, reference, baseline):
    for name in ("pet.nii", "pet.nii.gz"):
        write_scan(directory / name, scan)
    for name, mask in (("target", target), ("reference", reference)):
        write_nifti(directory / f"{name}.nii.gz", mask, scan.grid)
    image_mb = scan.data.nbytes / 2**20

    def run_fit(name="pet.nii", **changes):
        (directory / "settings.json").write_text(
            json.dumps(BLOCK.build_settings(**changes).model_dump())
        )
        masks = (
            "--target",
            directory / "target.nii.gz",
            "--reference",
            directory / "reference.nii.gz",
        )
        options = "--settings", directory / "settings.json", "-o", directory / "out", "--overwrite"
        return run_lpnt("fit", directory / name, *masks, *options)

    for name in ("pet.nii", "pet.nii.gz"):
        seconds, peak = min(run_fit(name, **FIXED_THRESHOLDS) for _ in range(3))
        label = f"lpnt fit {name}, fixed thresholds, start to exit ({seconds:.2f} s)"
        print_result(label, f"{baseline / seconds:.1f} x", "at least 60")
    memory_limit = f"at most {2 * image_mb + 500:.0f}"
    print_result("  peak memory", f"{peak:.0f} MB", memory_limit)
    large_library = {"onsets": "30:54:1", "rises": "1:50:1", "alphas": "0.1,0.25,0.5,1,2,3,4,6"}
    print_result(
        "  with 10,000 bases",
        f"{run_fit(**FIXED_THRESHOLDS, **large_library)[1]:.0f} MB",
        memory_limit,
    )
    seconds, peak = run_fit(replicates=999)
    label = f"  calibrated with 999 replicates, start to exit ({seconds:.1f} s)"
    print_result(label, f"{baseline / seconds:.1f} x", "at least 5")
    label = "  its memory beyond the image"
    print_result(label, f"{peak - image_mb:.0f} MB", "under 1024")


if __name__ == "__main__":
    inputs = simulate_large_scan()
    with threadpool_limits(1):
        baseline_seconds = benchmark_search(*inputs)
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_commands(Path(temporary_directory), *inputs, baseline_seconds)
        benchmark_sample(Path(temporary_directory))
        benchmark_curves(Path(temporary_directory))
