"""Motion correction of simulated scans that are based on a real mean raclopride image.

python benchmarks/motion.py [recovery|false-clusters|still] [--scans N]
"""

import argparse

import numpy as np
from measure import print_result
from raclopride import build_noisy_scan, load_anatomy, simulate_noiseless_frames

from napari_lpnt.imaging.spaces import build_affine
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.motion.correction import measure_motion
from napari_lpnt.pet.settings import Settings
from napari_lpnt.simulate.kinetics import PAPER_FRAMES
from napari_lpnt.simulate.response import Release

CHALLENGE_MIN = 40
NOISE_SAMPLES_PER_MOVEMENT = 2


def sample_movement(rng, translation_mm, rotation_degrees=0):
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    return build_affine(axis * rotation_degrees, direction * translation_mm)


def measure_recovery_error(scan_count):
    _, grid, target, _ = load_anatomy()
    points = np.c_[grid.to_world(np.argwhere(target)), np.ones(target.sum())]
    errors_mm = []
    for seed in range(scan_count):
        rng = np.random.default_rng([1, seed])
        times_min = np.sort(rng.choice(PAPER_FRAMES.start[6:], 3, replace=False))
        transforms = [sample_movement(rng, rng.uniform(1, 6), rng.uniform(0, 4)) for _ in times_min]
        data = simulate_noiseless_frames(list(zip(times_min, transforms, strict=True)))
        scan = build_noisy_scan(data, seed)
        motion = measure_motion(scan, striatum=target, challenge=CHALLENGE_MIN)
        expected = np.array([np.eye(4), *transforms])[np.searchsorted(times_min, PAPER_FRAMES.mid)]
        # The estimates are relative to the baseline frame that measure_motion selected.
        baseline_index = np.flatnonzero(motion.displacement_mm == 0)[-1]
        vectors_mm = (motion.transforms @ expected[baseline_index] - expected) @ points.T
        errors_mm.append(np.linalg.norm(vectors_mm, axis=1).mean(axis=1)[PAPER_FRAMES.start >= 5])
    errors_mm = np.concatenate(errors_mm)
    print_result("Error at the striatum after 5 min, mean", f"{errors_mm.mean():.2f} mm")
    print_result("  worst frame", f"{errors_mm.max():.2f} mm", "at most 0.5")
    print_result("  frames over 0.5 mm", f"{(errors_mm > 0.5).sum()} of {errors_mm.size}")


def count_false_clusters(scan_count, translation_mm):
    _, _, target, reference = load_anatomy()
    positive_counts, untestable_counts = {"auto": 0, "off": 0}, {"auto": 0, "off": 0}
    for seed in range(scan_count):
        if seed % NOISE_SAMPLES_PER_MOVEMENT == 0:
            rng = np.random.default_rng([2, seed])
            intraframe_offset_min = rng.uniform(0.3, 2.7) * (seed // NOISE_SAMPLES_PER_MOVEMENT % 2)
            time_min = rng.choice([37, 40, 43]) + intraframe_offset_min
            data = simulate_noiseless_frames([(time_min, sample_movement(rng, translation_mm))])
        scan = build_noisy_scan(data, seed)
        for mode in positive_counts:
            settings = Settings(challenge=CHALLENGE_MIN, motion=mode, replicates=199, seed=seed)
            result = threshold_analysis(analyse_voxels(scan, target, reference, settings))
            positive_counts[mode] += result.cluster_count > 0
            untestable_counts[mode] += result.lack_of_fit_message is not None
    name = f"Scans with a false cluster after a {translation_mm:g} mm shift"
    print_result(name, f"{positive_counts['auto']} of {scan_count}", "at most 6 of 50")
    print_result(
        "  without correction", f"{positive_counts['off']} of {scan_count}", "at least half"
    )
    print_result("  untestable, with and without", "{auto}, {off}".format_map(untestable_counts))


def count_false_corrections(scan_count):
    target = load_anatomy()[2]
    for name, release in (("Still scans", None), ("Scans with a strong release", Release(0.15))):
        data = simulate_noiseless_frames(release=release)
        motions = [
            measure_motion(build_noisy_scan(data, seed), striatum=target, challenge=CHALLENGE_MIN)
            for seed in range(scan_count)
        ]
        count = sum(motion.is_corrected or bool(motion.excluded_frames) for motion in motions)
        print_result(f"{name} that were resampled or lost a frame", f"{count} of {scan_count}", "0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", nargs="?", choices=["recovery", "false-clusters", "still"])
    parser.add_argument("--scans", type=int)
    parser.add_argument("--shift", type=float, default=3)
    arguments = parser.parse_args()
    if arguments.benchmark in (None, "recovery"):
        measure_recovery_error(arguments.scans or 10)
    if arguments.benchmark in (None, "false-clusters"):
        count_false_clusters(arguments.scans or 50, arguments.shift)
    if arguments.benchmark in (None, "still"):
        count_false_corrections(arguments.scans or 10)
