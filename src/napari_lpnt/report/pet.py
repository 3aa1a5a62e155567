"""The HTML report of one PET scan."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from napari_lpnt.columns import columns_to_rows
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.pet.analysis.events import format_event
from napari_lpnt.pet.analysis.movie import build_movie
from napari_lpnt.pet.analysis.regional import RegionFit
from napari_lpnt.pet.analysis.results import Results
from napari_lpnt.pet.analysis.time_courses import (
    TimeCourse,
    list_cluster_time_courses,
    list_region_time_courses,
)
from napari_lpnt.report import pet_figures
from napari_lpnt.report.labels import sort_names_right_first
from napari_lpnt.report.page import MATPLOTLIB_LOCK, render_template, save_figures
from napari_lpnt.report.pet_figures import MAX_SERIES_COUNT
from napari_lpnt.report.pet_maps import Underlay, plot_regions, write_movie_animation
from napari_lpnt.report.pet_methods import REFERENCES, describe_scan_methods, format_settings
from napari_lpnt.report.pet_rest import plot_rest_overlay

_MAX_CURVE_CLUSTER_COUNT = 2
_MAX_LABEL_LENGTH = 30


def write_scan_report(path: Path, results: Results, mean_image: Volume | None, title: str) -> None:
    """Write the report, and its figures as PNG, SVG and GIF in the sibling directory figures/.

    Parameters
    ----------
    path : Path
        The HTML file.
    results : Results
    mean_image : Volume or None
        Background of the slices. If None, the BPND map is used.
    title : str
        Heading of the page, and prefix of the figures' file names.
    """
    analysis, settings, prefix = results.analysis, results.settings, f"{title}_desc-"
    underlay = Underlay(results, mean_image)
    with MATPLOTLIB_LOCK:
        figure_paths = save_figures(path.parent, prefix, _plot_figures(results, underlay))
    if movie := build_movie(results):
        figure_paths["movie"] = figure_paths["regions"].with_name(f"{prefix}movie.gif")
        write_movie_animation(figure_paths["movie"], results, movie, underlay)
    events = [
        {
            "name": format_event(settings, index) if len(results.events) > 1 else "",
            "result": view.threshold_result,
            "clusters": columns_to_rows(view.clusters),
            "regions": _list_region_rows(view.regions),
        }
        for index, view in enumerate(results.events)
    ]
    html = render_template(
        "pet_scan.html",
        title=title,
        simulated=analysis.simulated,
        analysis=analysis,
        events=events,
        contrasts=_list_region_rows(results.contrasts),
        delta_bp=_list_region_rows(results.delta_bp),
        notes=results.notes,
        settings=format_settings(settings),
        methods=describe_scan_methods(results),
        references=REFERENCES,
        figures=figure_paths,
    )
    path.write_text(html, encoding="utf-8")


def _list_region_rows(table: dict[str, list]) -> list[dict[str, Any]]:
    """Return the rows of a table with a "region" column, with the sides in the slices' order."""
    rows = {row["region"]: row for row in columns_to_rows(table)}
    return [rows[name] for name in sort_names_right_first(rows)]


def _plot_figures(results: Results, underlay: Underlay) -> dict[str, Figure]:
    """Return the figures that have something to show, by name."""
    analysis, views = results.analysis, results.events
    regions = list_region_time_courses(results.region_fits, results.regions)
    clusters = [
        course
        for view in views
        for course in list_cluster_time_courses(
            view.analysis,
            view.threshold_result,
            view.cluster_posteriors,
            max(MAX_SERIES_COUNT // len(views), 1),
        )
    ]

    def format_label(course: TimeCourse) -> str:
        name = "whole target" if course.name == "target" else course.name
        name = name if len(name) <= _MAX_LABEL_LENGTH else f"{name[: _MAX_LABEL_LENGTH - 1]}…"
        return f"{name}, event {course.event}" if len(views) > 1 else name

    # Every event's first cluster comes before any second one.
    clusters.sort(key=lambda course: course.name)
    targets = [course for course in regions if course.name == "target"]
    curves = {"Whole target: not significant": targets[0]} if targets else {}
    if target := next((course for course in targets if course.is_significant), None):
        curves = {format_label(target).capitalize(): target}
    for course in clusters[:_MAX_CURVE_CLUSTER_COUNT]:
        curves[format_label(course).capitalize()] = course

    p_values = dict(zip(regions, _list_fitted_p_values(results), strict=True))
    significant_regions = sorted(
        (course for course in regions if course.is_significant),
        key=lambda course: (p_values[course], -course.curve.statistic),
    )
    groups = {
        title: {format_label(course): course for course in courses[:MAX_SERIES_COUNT]}
        for title, courses in (
            ("Significant clusters", clusters),
            ("Significant regions (uncorrected)", significant_regions),
        )
        if courses
    }

    figures = {"regions": plot_regions(results, underlay)}
    if curves:
        figures["curves"] = pet_figures.plot_curves(results, curves)
    if groups:
        figures["timecourses"] = pet_figures.plot_time_courses(results, groups)
    if overlay := plot_rest_overlay(results.region_fits, results.settings, analysis.units):
        figures["rest"] = overlay
    motion = analysis.motion
    has_movement = motion.status in ("measured", "corrected") or len(motion.excluded_frames)
    if has_movement or motion.petprep_displacement_mm is not None:
        figures["motion"] = pet_figures.plot_motion(motion, analysis.frames, results.settings)
    if analysis.calibration:
        figures["calibration"] = pet_figures.plot_calibration(results)
    return figures


def _list_fitted_p_values(results: Results) -> list[float]:
    return [fit.p_value for fit in results.region_fits if isinstance(fit, RegionFit)]
