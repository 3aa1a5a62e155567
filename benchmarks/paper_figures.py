"""Liu and Morris's Figures 5, 6 and 8, from simulations like theirs.

Writes docs/images/paper-figures.png.
"""

from pathlib import Path

import numpy as np
from blocks import STANDARD_LIBRARY
from measure import print_result

from napari_lpnt.pet.analysis.thresholding import threshold_analysis
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.inference.ideal_calibration import compute_ideal_calibration
from napari_lpnt.pet.settings import METRIC_NAMES, Settings
from napari_lpnt.report.page import create_figure
from napari_lpnt.simulate.kinetics import PAPER_FRAMES
from napari_lpnt.simulate.phantoms import simulate_paper_phantom

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "paper-figures.png"
NOISE_FRACTIONS = (0.01, 0.05, 0.1, 0.15, 0.2, 0.3)
# The paper specifies only its 240-basis library. Its ideal libraries widen in steps of 3 minutes.
WIDENING_LIBRARIES = [
    {"onsets": "38:41:3", "rises": "9", "alphas": "0.25,1,4"},
    {"onsets": "38:44:3", "rises": "6:12:3", "alphas": "0.25,1,4"},
    {"onsets": "35:44:3", "rises": "3:24:3", "alphas": "0.25,1,4"},
    STANDARD_LIBRARY,
    {"onsets": "32:53:3", "rises": "3:54:3", "alphas": "0.1,0.25,1,4"},
    {"onsets": "23:62:3", "rises": "3:63:3", "alphas": "0.1,0.25,0.5,1,4"},
]
# The phantom libraries have a constant range and a decreasing step.
REFINED_LIBRARIES = [
    {"onsets": "35:50:7.5", "rises": "3:30:13.5", "alphas": "0.5"},
    {"onsets": "35:50:5", "rises": "3:30:9", "alphas": "0.05,1"},
    {"onsets": "35:50:5", "rises": "3:30:4.5", "alphas": "0.05,0.5,1"},
    {"onsets": "35:50:3", "rises": "3:30:3", "alphas": "0.05,0.1,0.5,1"},
]
CLUSTER_SIZES = (1, 3, 6, 9, 12, 18, 24, 30)


def build_paper_settings(library, **changes):
    return Settings(challenge=40, motion="off", **library).as_in_paper().changed(**changes)


def plot_heat_map(axes, values, basis_counts, rows, label, title, digits=1):
    axes.imshow(values, origin="lower", aspect="auto", cmap="YlGnBu", vmax=1.6 * values.max())
    for (row, column), value in np.ndenumerate(values):
        axes.text(column, row, f"{value:.{digits}f}", ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(basis_counts)), basis_counts)
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Bases", ylabel=label)
    axes.set_title(title, fontsize=9)


def plot_ideal_calibration(panels):
    """Plot Figures 5 and 6, with a different seed for each noise level."""
    grid = [
        [
            compute_ideal_calibration(PAPER_FRAMES, build_paper_settings(library, seed=seed), noise)
            for library in WIDENING_LIBRARIES
        ]
        for seed, noise in enumerate(NOISE_FRACTIONS)
    ]
    scales = (
        [ideal.n_bases for ideal in grid[0]],
        [f"{100 * n:g}" for n in NOISE_FRACTIONS],
        "Noise (%)",
    )
    for axes, (metric, name) in zip(panels, METRIC_NAMES.items(), strict=False):
        rates = np.array([[100 * ideal.fpr_at_7[metric] for ideal in row] for row in grid])
        plot_heat_map(axes, rates, *scales, f"Figure 5: false positives (%), {name}, p = 7", 2)
        target = "lower" if metric == "bic" else "1.2–1.8%"
        print_result(f"288 bases, p = 7, {name}", f"{rates[:, 3].mean():.2f}%", target)
    p_eff = np.array([[ideal.p_eff["aicc"] for ideal in row] for row in grid])
    plot_heat_map(panels[3], p_eff, *scales, "Figure 6: p_eff for 5%, ΔAICc", 2)
    for basis_counts, column in zip(scales[0], p_eff.T, strict=True):
        print_result(
            f"p_eff, {basis_counts} bases (range over noise {np.ptp(column):.2f})",
            f"{column.mean():.2f}",
        )


def plot_phantom_rates(axes, kind, name):
    phantom, rates, basis_counts = simulate_paper_phantom(kind), [], []
    for library in REFINED_LIBRARIES:
        analysis = analyse_voxels(
            phantom.scan, phantom.target, phantom.reference, build_paper_settings(library)
        )
        inactive = ~phantom.active[analysis.fitted_mask]
        results = (
            threshold_analysis(analysis, build_paper_settings(library, min_cluster=n))
            for n in CLUSTER_SIZES
        )
        rates.append([100 * np.mean(result.labels[inactive] > 0) for result in results])
        basis_counts.append(len(analysis.design.library))
    title = f"Figure 8: false positives (%), {name}"
    plot_heat_map(
        axes, np.transpose(rates), basis_counts, CLUSTER_SIZES, "Smallest cluster (voxels)", title
    )
    summary = ", ".join(f"{rates[-1][CLUSTER_SIZES.index(n)]:.1f}%" for n in (1, 9, 18, 30))
    print_result(f"{name}, 240 bases, clusters of 1, 9, 18 and 30", summary)


if __name__ == "__main__":
    figure = create_figure(12, 6.5)
    panels = figure.subplots(2, 3).ravel()
    plot_ideal_calibration(panels)
    plot_phantom_rates(panels[4], "3d", "100×100 phantom")
    plot_phantom_rates(panels[5], "4d", "50×50×4 phantom")
    figure.suptitle("Simulated data")
    figure.savefig(OUTPUT_PATH, dpi=90)
