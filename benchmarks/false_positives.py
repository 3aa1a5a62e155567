"""False positives of the default settings on simulated scans with no release.

The "tissue" conditions come from `tissue_phantom.py`, which shares nothing with the fit. The
"block" conditions come from the package's own simulator, and vary the library and the frames.
"""

import argparse

import numpy as np
import tissue_phantom
from blocks import BlockSimulation
from measure import print_result
from tissue_phantom import Condition

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.settings import Settings

GRID = Grid(tissue_phantom.SHAPE, np.diag([*[tissue_phantom.VOXEL_MM] * 3, 1]))
BASES_30 = {"onsets": "35:50:3", "rises": "3:27:6", "alphas": "1"}
BASES_1470 = {"onsets": "32:51.5:1.5", "rises": "2:42:2", "alphas": "0.1,0.25,0.5,1,4"}
CONDITIONS = {
    "tissue-bolus": Condition(),
    "tissue-infusion": Condition(infusion=True, reference_k3=0.01),
    "tissue-quiet": Condition(noise=0.07, reference_k3=0.012, heterogeneity=0.3),
    "tissue-quiet-infusion": Condition(infusion=True, noise=0.08, variance_exponent=1),
    "tissue-moving": Condition(
        motion_mm=0.6, variance_exponent=1, autocorrelation=0.3, reference_noise=0.04
    ),
    "tissue-few-frames": Condition(
        durations_min=(1,) * 4 + (2,) * 3 + (5,) * 16, variance_exponent=0, noise_fwhm_mm=6
    ),
    "tissue-slow": Condition(kinetic_speed=0.4, noise=0.12, noise_fwhm_mm=2),
    "block-plain": BlockSimulation("SRTM", 0.15, 1.5),
    "block-gradient": BlockSimulation("SRTM, BP 1–4", 0.15, 2, reference_noise=0.05),
    "block-few-bases": BlockSimulation("two-tissue", 0.30, 0, infusion=True, library=BASES_30),
    "block-many-bases": BlockSimulation("ntPET", 0.15, 2, infusion=True, library=BASES_1470),
    "block-many-frames": BlockSimulation("ntPET", 0.25, 3, schedule="8x15, 8x30, 84x60"),
}


def build_phantom_inputs(condition, image, reference):
    """Return the scan and the reference table of a simulated tissue phantom."""
    frames = Frames(condition.edges_min[:-1], condition.edges_min[1:])
    table = TacTable(("reference",), reference[None], frames, "C11", True)
    return Scan(image, GRID, frames, "C11", True, simulated=True), table


def analyse_phantom(condition, seed, release=None, **changes):
    """Return the default analysis of one tissue phantom, and each voxel's released fraction."""
    image, reference, released = tissue_phantom.simulate_scan(condition, seed, release)
    scan, table = build_phantom_inputs(condition, image, reference)
    settings = Settings(**{"challenge": 40, "motion": "off", "replicates": 199} | changes)
    analysis = analyse_voxels(scan, tissue_phantom.TARGET, table, settings, threads=1)
    return analysis, released[tissue_phantom.TARGET]


def run_condition(name, scan_count, first_seed):
    condition, rows = CONDITIONS[name], []
    for index in range(first_seed, first_seed + scan_count):
        seed = [list(CONDITIONS).index(name), index]
        if isinstance(condition, Condition):
            analysis, _ = analyse_phantom(condition, seed)
        else:
            analysis = condition.analyse_scan(seed)
        voxel_rate = np.mean(analysis.calibration.test.p_value <= 0.05)
        has_artifact = any(note.code in ("damaged_frame", "curve_step") for note in analysis.notes)
        rows.append((voxel_rate, threshold_analysis(analysis).cluster_count > 0, has_artifact))
    voxel_rate, scan_rate, artifact_rate = np.mean(rows, axis=0)
    label = f"{name} (an artifact is reported in {artifact_rate:.0%})"
    print_result(label, f"{voxel_rate:.1%} {scan_rate:6.1%}", "2.5–7%, at most 10%")
    return scan_rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    print("Fraction of voxels with p ≤ 0.05, and of scans with a false cluster")
    rates = [run_condition(name, options.scans, options.first_seed) for name in options.conditions]
    print_result("all scans", f"{np.mean(rates):.1%}", "at most 7%")
