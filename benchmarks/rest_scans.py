"""What a rest scan adds to the release test, and whether the false-positive rate holds.

Simulated rest scans have another dose, position and frame schedule. Binding changes between the
scans by 7% (SD) overall and, in tissue, by another 4% locally; delivery by 4% and 2%.
The real pairs are test-retest scans with no challenge.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import tissue_phantom as phantom
from blocks import ACTIVE, GRID, SHAPE, BlockSimulation
from measure import print_result
from real_shams import HIGH_BINDING_COUNT, SHAM_FRACTIONS, inject_release, iter_tables
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from napari_lpnt import Settings, fit_curves
from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.pet.analysis.rest_extraction import RestScan
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels, calibrate_analysis
from napari_lpnt.pet.motion.correction import measure_motion
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.simulate.response import Release

BINDING_SD, LOCAL_BINDING_SD, DELIVERY_SD, LOCAL_DELIVERY_SD = 0.07, 0.04, 0.04, 0.02
REST_DURATIONS_MIN = (0.5,) * 6 + (2,) * 6 + (5,) * 15
TISSUE_GRID = Grid(phantom.SHAPE, np.diag([phantom.VOXEL_MM] * 3 + [1]))
# (task scan, changes in the rest scan's condition, its resolution in mm)
TISSUE_CASES = {
    "tissue": (phantom.Condition(), {}, 5.0),
    "infusion": (phantom.Condition(infusion=True), {}, 5.0),
    "low-noise": (phantom.Condition(noise=0.06), {}, 5.0),
    "short": (phantom.Condition(), {"durations_min": REST_DURATIONS_MIN[:-6]}, 5.0),
    "blurred": (phantom.Condition(), {}, 6.5),
}


def build_scan(image, reference, grid, frames, dose=1.0):
    """Return a scan and its reference curve."""
    scan = Scan((dose * image).astype(np.float32), grid, frames, "C11", True)
    return scan, TacTable(("reference",), dose * reference[None], frames, "C11", True)


def build_frames(durations_min):
    edges = np.r_[0, np.cumsum(durations_min)]
    return Frames(edges[:-1], edges[1:])


def simulate_block_pair(seed, dopamine_nm):
    """Return the rest scan, the task scans without and with a release, and the two masks."""
    rng, block = np.random.default_rng(seed), BlockSimulation("ntPET", 0.2, 1.5)
    task = block.experiment
    rest = replace(task, frames=build_frames(REST_DURATIONS_MIN))
    # The block has no edges, so it has no position to change.
    curves = np.tile(task.simulate_ntpet(), (2, *SHAPE, 1))
    curves[1, ACTIVE] = task.simulate_ntpet(Release(dopamine_nm, 41, 50, 1))
    tasks = [
        build_scan(
            add_noise(each, task.frames, 0.2, np.random.default_rng([seed, 1]), 1.5),
            task.simulate_reference(),
            GRID,
            task.frames,
        )
        for each in curves
    ]
    curve = rest.simulate_ntpet(bmax=100 * np.exp(BINDING_SD * rng.normal()))
    curve *= np.exp(DELIVERY_SD * rng.normal())
    image = add_noise(np.tile(curve, (*SHAPE, 1)), rest.frames, 0.2, rng, 1.5)
    rest_scan = build_scan(image, rest.simulate_reference(), GRID, rest.frames, 0.8)
    return rest_scan, tasks, np.ones(SHAPE, bool), ACTIVE


def simulate_tissue_pair(seed, case, occupancy):
    """Return the same as `simulate_block_pair`, for heterogeneous tissue."""
    rng, (condition, changes, resolution_mm) = np.random.default_rng([seed, 2]), TISSUE_CASES[case]
    tasks = [
        build_scan(
            *phantom.simulate_scan(condition, seed, release)[:2],
            TISSUE_GRID,
            build_frames(condition.durations_min),
        )
        for release in (None, (occupancy, 41, 9, 1))
    ]
    delivery, binding = (
        np.exp(sd * rng.normal() + local_sd * phantom.sample_smooth_field(rng, 14))
        for sd, local_sd in ((DELIVERY_SD, LOCAL_DELIVERY_SD), (BINDING_SD, LOCAL_BINDING_SD))
    )
    transform, centre = np.eye(4), np.array(phantom.SHAPE) / 2
    transform[:3, :3] = Rotation.from_rotvec(rng.normal(0, 3, 3), degrees=True).as_matrix()
    transform[:3, 3] = centre - transform[:3, :3] @ centre + rng.uniform(-1.5, 1.5, 3)
    retest = phantom.Retest(int(rng.integers(1 << 30)), delivery, binding, transform, resolution_mm)
    dose = rng.choice([0.7, 1.3])
    changes = {"durations_min": REST_DURATIONS_MIN, "noise": condition.noise / dose**0.5} | changes
    condition = replace(condition, **changes)
    image, reference, _ = phantom.simulate_scan(condition, seed, retest=retest)
    rest = build_scan(image, reference, TISSUE_GRID, build_frames(condition.durations_min), dose)
    return rest, tasks, phantom.TARGET, phantom.ACTIVE


def run_pair(rest, tasks, target, active, seed):
    """Return, without and with the rest scan: a false cluster, null voxels, and voxels found."""
    settings = Settings(challenge=40, motion="off", replicates=199, seed=seed)
    rest_scan = RestScan(rest[0], measure_motion(rest[0], "off"), rest[1])
    analyses = [
        analyse_voxels(scan, target, reference, settings, rest=rest_scan, threads=1)
        for scan, reference in tasks
    ]
    alone = [calibrate_analysis(replace(analysis, rest=None), 1) for analysis in analyses]
    return [
        (
            threshold_analysis(null).labels.any(),
            np.mean(null.calibration.test.p_value <= 0.05),
            np.mean(threshold_analysis(released).labels[active[target]] > 0),
        )
        for null, released in (alone, analyses)
    ]


def print_simulated_rates(case, pair_count, occupancy, dopamine_nm, first_seed):
    results = []
    for seed in range(first_seed, first_seed + pair_count):
        pair = (
            simulate_block_pair(seed, dopamine_nm)
            if case == "block"
            else simulate_tissue_pair(seed, case, occupancy)
        )
        results.append(run_pair(*pair, seed))
    alone, paired = np.mean(results, axis=0)
    for index, name in enumerate(("null scans with a cluster", "null voxels", "release found")):
        details = (
            f"gain {paired[2] / max(alone[2], 1e-9):.2f}, target 1.5"
            if index == 2
            else "nominal 5%"
        )
        value = f"{alone[index]:.1%} {paired[index]:.1%}"
        print_result(f"{case}, {pair_count} simulated pairs: {name}", value, details)


def run_real_pair(task, rest, region_count, release_scale):
    """Return rows of (sham, found) without the rest scan, the same with it, and its use."""
    order = np.argsort(-np.nan_to_num(task.values) @ task.frames.duration)
    rows = [row for row in order if task.names[row] != "reference"][:region_count]
    rows = [task.get_index("reference"), *rows]
    task = replace(task, names=tuple(task.names[row] for row in rows), values=task.values[rows])
    results = []
    for fraction in SHAM_FRACTIONS:
        settings = Settings(challenge=round(fraction * task.frames.end[-1], 2), replicates=399)
        effect = inject_release(task, settings.challenge, 10).values - task.values
        versions = task, replace(task, values=task.values + release_scale * effect)
        fits = [
            fit_curves(version, "reference", settings, rest=each, threads=1)
            for each in (None, rest)
            for version in versions
        ]
        is_used = [
            bool(getattr(fit, "rest", None) and fit.rest.is_used) for fit in fits[2].region_fits
        ]
        results.append(np.column_stack([*(fit.table["significant"] for fit in fits), is_used]))
    return np.vstack(results)


def print_real_rates(half, region_count, release_scale):
    scans, tracers, refused_count = defaultdict(list), defaultdict(list), 0
    for tracer, subject, curves in iter_tables(half):
        # A session with a blocking drug is no retest.
        if "blocked" not in str(curves.source):
            scans[tracer, subject].append(curves)
    for (tracer, _), pair in scans.items():
        try:
            if len(pair) == 2:
                rows = [
                    run_real_pair(*each, region_count, release_scale) for each in (pair, pair[::-1])
                ]
                tracers[tracer].append(np.vstack(rows))
        except InputError:
            refused_count += 1
    tracers["all"] = [rows for subjects in tracers.values() for rows in subjects]
    for tracer, subjects in tracers.items():
        rows, totals = np.vstack(subjects), np.array([each[:, 2].mean() for each in subjects])
        rates = rows.mean(axis=0)
        resampled = np.random.default_rng(0).choice(totals, (2000, len(totals))).mean(axis=1)
        low, high = np.percentile(resampled, [2.5, 97.5])
        print_result(
            f"{tracer}, {len(subjects)} real pairs, {len(rows)} tests: shams",
            f"{rates[0]:.1%} {rates[2]:.1%}",
            f"({low:.1%}–{high:.1%}) found {rates[1]:.0%} {rates[3]:.0%}; used {rates[4]:.0%}",
        )
    print_result("real pairs that were refused", refused_count)


if __name__ == "__main__":
    cases = ("block", *TISSUE_CASES, "real")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=cases, default=cases)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--occupancy", type=float, default=0.35, help="of the release in tissue")
    parser.add_argument("--dopamine", type=float, default=100, help="peak in the block, in nM")
    parser.add_argument("--half", choices=("development", "held-out", "all"), default="all")
    parser.add_argument("--regions", type=int, default=HIGH_BINDING_COUNT)
    parser.add_argument("--scale", type=float, default=0.5, help="of the release in real curves")
    options = parser.parse_args()
    print("Each pair of values is without the rest scan, and then with it.")
    with threadpool_limits(1):
        for case in options.cases:
            if case == "real":
                print_real_rates(options.half, options.regions, options.scale)
            else:
                print_simulated_rates(
                    case, options.pairs, options.occupancy, options.dopamine, options.first_seed
                )
