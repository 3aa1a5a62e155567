"""HTML report of a PET group analysis."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from napari_lpnt.columns import columns_to_rows
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.pet.group.options import MEASURE_LABELS
from napari_lpnt.pet.group.results import GroupAnalysis, GroupContrast
from napari_lpnt.report.labels import sort_names_right_first
from napari_lpnt.report.page import render_template, save_figures
from napari_lpnt.report.pet_group_maps import plot_contrast_maps, plot_probabilities
from napari_lpnt.report.pet_group_regions import (
    plot_correlation,
    plot_subjects,
    plot_time_courses,
    select_plotted_regions,
)
from napari_lpnt.report.pet_methods import REFERENCES, describe_scans


def write_group_report(
    path: Path,
    analysis: GroupAnalysis,
    clusters: Mapping[str, list],
    regions: Mapping[str, list],
    template: Volume | None,
    record: Mapping[str, Any],
    schedules: Sequence[Frames],
) -> None:
    """Write the report of a group analysis.

    Parameters
    ----------
    path : Path
        The HTML file. Its figures are also saved in the sibling directory figures/.
    analysis : GroupAnalysis
    clusters, regions : mapping of str to list
        The columns of the cluster and region tables.
    template : Volume or None
        Anatomical underlay on `analysis.grid`.
    record : mapping
        The keys of `GroupRecord`.
    schedules : sequence of Frames
        Of each scan.
    """
    plotted_regions = select_plotted_regions(analysis)
    comparisons = [contrast for contrast in analysis.contrasts if not contrast.is_correlation]
    correlations = [contrast for contrast in analysis.contrasts if contrast.is_correlation]
    plots: dict[str, Callable[[], Figure]] = {
        "probability": partial(plot_probabilities, analysis, template),
        "timecourses": partial(plot_time_courses, analysis, plotted_regions),
    }
    for name, contrasts in (("comparisons", comparisons), ("correlations", correlations)):
        if contrasts:
            plots[name] = partial(plot_contrast_maps, analysis, contrasts, template)
    for index, event in enumerate(analysis.events):
        plots[f"subjects{event or ''}"] = partial(plot_subjects, analysis, plotted_regions, index)
    for number, contrast in enumerate(correlations, 1):
        plots[f"scatter{number}"] = partial(plot_correlation, analysis, contrast, plotted_regions)
    figures: dict[str, Path] = {}
    for name, plot in plots.items():
        figures |= save_figures(path.parent, "group_desc-", {name: plot()})
    measure_name, unit = MEASURE_LABELS[analysis.options.measure]
    region_order = sort_names_right_first(analysis.regions)
    html = render_template(
        "pet_group.html",
        simulated=record["simulated"],
        analysis=analysis,
        record=record,
        measure_name=measure_name,
        unit=unit,
        comparisons=comparisons,
        correlations=correlations,
        clusters=columns_to_rows(clusters),
        regions=sorted(columns_to_rows(regions), key=lambda row: region_order.index(row["region"])),
        plotted_region_count=len(plotted_regions),
        figures=figures,
        methods=describe_group_methods(analysis, record, schedules),
        references=REFERENCES,
    )
    path.write_text(html, encoding="utf-8")


def describe_group_methods(
    analysis: GroupAnalysis, record: Mapping[str, Any], schedules: Sequence[Frames]
) -> str:
    """Return the methods paragraph for `analysis`, given the fields of its stored `record`."""
    space = "in ICBM152 space at 2 mm" if record["space"] else "on the scans' common grid"
    scans = describe_scans(record["tracers"], schedules, record["simulated"])
    statements = [
        f"Maps from lp-ntPET fits [2] of {scans} were combined {space} with napari-lpnt "
        f"{version('napari-lpnt')} [1]. A voxel outside a subject's mask was treated as missing. "
        "The probability of activation is the fraction of the remaining subjects in whom the "
        "voxel lay in a significant cluster."
    ]
    if analysis.contrasts:
        options, covariates = analysis.options, ", ".join(record["covariates"])
        measure = MEASURE_LABELS[options.measure][0]
        if options.measure == "amplitude":
            method = " and estimated with allowance for model misfit" * record["misfit_discounted"]
            measure = f"The signed amplitude of one response shape, common to all scans{method},"
        smoothing = f" smoothed within each mask by {options.fwhm:g} mm FWHM and"
        statements += [
            f"{measure} was{smoothing * bool(options.fwhm)} tested with a linear model in each "
            f"voxel: {'; '.join(map(_describe_contrast, analysis.contrasts))}.",
            f"The covariates were {covariates}." if covariates else "",
            f"Face-connected voxels with a two-sided p < {options.cluster_p:g} and the same sign "
            "formed clusters, whose p-values were corrected by the maximum cluster mass (the sum "
            "of |t| above the threshold) under Freedman–Lane permutation, with sign flips for "
            f"paired differences and for groups of unequal size (seed {options.seed}).",
            f"Unsmoothed means of {len(analysis.regions)} regions were tested with the same model "
            "and permutations, and corrected by the maximum t statistic. Intervals are 95%, and "
            "uncorrected.",
            "Each test was corrected on its own." * (len(analysis.contrasts) > 1),
        ]
    return " ".join(filter(None, statements))


def _describe_contrast(contrast: GroupContrast) -> str:
    count, is_exhaustive = len(contrast.permutations.rows), contrast.permutations.is_exhaustive
    permutations = f"all {count} distinct" if is_exhaustive else f"{count - 1}"
    return f"{contrast.name} ({contrast.design}, {permutations} permutations)"
