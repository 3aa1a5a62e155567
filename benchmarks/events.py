"""Detection, false positives, contrasts and cost with two events, in simulated scans.

Releases of 35% peak occupancy start at 30 and 60 min, in 216 of 2,000 voxels with 6% noise. The
curves are ODE solutions, and the responses are off the library's grid.
"""

import argparse
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
from measure import measure_min_time, print_result

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.model.fit import compute_release_efflux
from napari_lpnt.pet.settings import Settings
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise
from napari_lpnt.simulate.response import compute_response
from napari_lpnt.workflows.pet.scan import fit_scan
from napari_lpnt.workflows.pet.tacs import fit_curves

EXPERIMENT = Experiment()
FRAMES, CHALLENGES = EXPERIMENT.frames, (30, 60)
REFERENCE = TacTable(("reference",), EXPERIMENT.simulate_reference()[None], FRAMES, "C11", True)
SETTINGS = Settings(challenge=CHALLENGES, motion="off")


def simulate_curve(occupancies, rise_min=8.0):
    gammas = compute_release_efflux(0.42, 0.105, np.array(occupancies, float))
    onsets = np.add(CHALLENGES, 0.5)[:, None]
    efflux = gammas @ compute_response(EXPERIMENT.times, onsets, onsets + rise_min, 1.2)
    return EXPERIMENT.simulate_srtm(release=SimpleNamespace(evaluate=lambda times: efflux))


def simulate_scan(active_curve, seed, fwhm=0.0, shape=(20, 10, 10)):
    """Return a scan of 2 mm voxels whose noise has `fwhm` in voxels, and its active mask."""
    active = np.zeros(shape, bool)
    active[2:8, 2:8, 2:8] = True
    data = np.where(active[..., None], active_curve, EXPERIMENT.simulate_srtm())
    data = add_noise(data, FRAMES, 0.06, np.random.default_rng(seed), fwhm)
    grid = Grid(shape, np.diag([2.0, 2, 2, 1]))
    return Scan(data.astype(np.float32), grid, FRAMES, "C11", True), active


def measure_detection(scan_count):
    settings = SETTINGS.changed(replicates=199)
    for fwhm in (0.0, 2.0):
        print(f"Noise with a FWHM of {2 * fwhm:g} mm, {scan_count} scans a row")
        for occupancies, rise_min in (
            *(((35, 35), 8), ((35, 35), 14), ((35, 0), 8), ((35, 0), 14), ((0, 35), 8)),
            ((0, 0), 8),
        ):
            curve, fractions, has_cluster = simulate_curve(occupancies, rise_min), [], []
            for seed in range(scan_count):
                scan, active = simulate_scan(curve, seed, fwhm)
                analysis = analyse_voxels(
                    scan, np.ones_like(active), REFERENCE, settings, threads=1
                )
                masks = np.array([threshold_analysis(view).labels > 0 for view in analysis.events])
                fractions.append(masks[:, active.ravel()].mean(axis=1))
                has_cluster.append(masks.any(axis=1))
            print_result(
                f"  {occupancies}%, rise {rise_min} min: voxels found for each event",
                "{:.0%} {:.0%}".format(*np.mean(fractions, axis=0)),
                "scans with a cluster: {} and {}".format(*np.sum(has_cluster, axis=0)),
            )


def measure_regions(curve_count):
    settings = SETTINGS.changed(contrast="2-1")
    print(f"Regional curves with 1% noise, {curve_count} a row")
    for occupancies in ((0, 0), (35, 0), (0, 35), (35, 35)):
        curves = np.tile(simulate_curve(occupancies), (curve_count, 1))
        curves = add_noise(curves, FRAMES, 0.01, np.random.default_rng(0))
        names = ("reference", *map(str, range(curve_count)))
        table = TacTable(names, np.vstack([REFERENCE.values, curves]), FRAMES, "C11", True)
        results = fit_curves(table, "reference", settings, threads=1)
        rates = np.reshape(results.table["significant"], (2, -1)).mean(axis=1)
        contrasts, difference = results.contrasts, occupancies[1] - occupancies[0]
        low, high = (np.array(contrasts[f"occupancy_difference_{end}"]) for end in ("low", "high"))
        print_result(
            f"  {occupancies}%: significant for each event",
            "{:.0%} {:.0%}".format(*rates),
            f"contrast significant: {np.mean(contrasts['significant']):.0%}; its interval "
            f"covers {difference}: {np.mean((low <= difference) & (difference <= high)):.0%}",
        )


def measure_cost():
    for shape in ((20, 16, 10), (80, 40, 10)):
        scan, active = simulate_scan(simulate_curve((35, 35)), 0, shape=shape)
        for challenge in (30, CHALLENGES, (20, 35, 50, 65)):

            def run_fit(scan=scan, active=active, challenge=challenge):
                settings = SETTINGS.changed(challenge=challenge)
                fit_scan(scan, np.ones_like(active), REFERENCE, settings, threads=1)

            tracemalloc.start()
            run_fit()
            peak_mb = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            seconds = measure_min_time(run_fit, 1, time.process_time)
            name = f"{active.size} voxels, challenge {challenge}: CPU time, peak allocation"
            print_result(name, f"{seconds:.2f} s {peak_mb:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=20)
    parser.add_argument("--curves", type=int, default=100)
    arguments = parser.parse_args()
    measure_detection(arguments.scans)
    measure_regions(arguments.curves)
    measure_cost()
