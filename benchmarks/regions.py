"""Accuracy and speed of atlas regions on simulated scans based on a real mean raclopride image.

python benchmarks/regions.py [--scans N] [--speed]
"""

import argparse
import time

import numpy as np
from measure import print_result
from raclopride import build_noisy_scan, read_anatomy_image, simulate_noiseless_frames

from napari_lpnt.imaging.grid import Grid, build_centred_affine
from napari_lpnt.imaging.spaces import SIDES, build_affine
from napari_lpnt.pet.motion.correction import compute_corrected_mean, measure_motion
from napari_lpnt.pet.motion.tac_resampling import extract_corrected_tacs
from napari_lpnt.pet.preprocessing.atlas_regions import find_atlas_regions

ALLEN_LABELS = {"caudate": (1, 2), "putamen": (3, 4), "accumbens": (7, 8)}
# The grid of an ECAT HR+ scan.
SHAPE = (128, 128, 63)
SCANNER_GRID = Grid(SHAPE, build_centred_affine(SHAPE, np.diag([-2.06, 2.06, 2.425])))
CENTRED_POSE = build_affine(translation_mm=(0, 18, -5))


def compute_centroids(masks, grid):
    return np.array([grid.to_world(np.argwhere(mask)).mean(axis=0) for mask in masks])


def locate_nuclei(scan, pose):
    """Return the centroid of each nucleus on each side, in the coordinates before `pose`."""
    regions, inverse_pose = find_atlas_regions(scan.compute_mean_image()), np.linalg.inv(pose)
    masks = [regions.get_mask(name, side) for name in ALLEN_LABELS for side in SIDES]
    return compute_centroids(masks, scan.grid) @ inverse_pose[:3, :3].T + inverse_pose[:3, 3]


def measure_accuracy(scan_count):
    allen, grid = read_anatomy_image("allen_regions_1mm.nii.gz")
    labels = np.ravel(list(ALLEN_LABELS.values()))
    allen_centroids = compute_centroids([allen == label for label in labels], grid)
    unposed_centroids = locate_nuclei(build_noisy_scan(simulate_noiseless_frames(), 0), np.eye(4))
    centroids = []
    for seed in range(1, scan_count + 1):
        rng = np.random.default_rng([3, seed])
        pose = build_affine(rng.uniform(-15, 15, 3), rng.uniform(-12, 12, 3)) @ CENTRED_POSE
        data = simulate_noiseless_frames(pose=pose, grid=SCANNER_GRID)
        centroids.append(locate_nuclei(build_noisy_scan(data, seed, grid=SCANNER_GRID), pose))
    for name, expected, limit_mm in (
        ("the unposed scan's", unposed_centroids, 1.5),
        ("Allen's", allen_centroids, 3),
    ):
        errors_mm = np.linalg.norm(np.array(centroids) - expected, axis=2)
        print_result(f"Centres of six nuclei from {name}, mean", f"{errors_mm.mean():.2f} mm")
        print_result("  worst", f"{errors_mm.max():.2f} mm", f"at most {limit_mm}")


def measure_speed():
    first, second = build_affine((1, 0, 1), (1, 1, 0)), build_affine((3, 1, 0), (0, 3, 4))
    for name, movements in (("still", []), ("moving", [(25, first), (41, second)])):
        data = simulate_noiseless_frames(movements, pose=CENTRED_POSE, grid=SCANNER_GRID)
        scan = build_noisy_scan(data, 0, grid=SCANNER_GRID)
        start = time.process_time()
        motion = measure_motion(scan, challenge=40, threads=1)
        regions = find_atlas_regions(compute_corrected_mean(scan, motion))
        for mask in (regions.target, regions.reference):
            extract_corrected_tacs(scan, motion, mask, threads=1)
        elapsed_s = time.process_time() - start
        description = f"Motion and regions, 128×128×63×37, {name}, one core"
        print_result(description, f"{elapsed_s:.1f} s", "about 30")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=12)
    parser.add_argument("--speed", action="store_true", help="Measure only the speed.")
    arguments = parser.parse_args()
    measure_speed()
    if not arguments.speed:
        measure_accuracy(arguments.scans)
