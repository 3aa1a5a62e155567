import re
from dataclasses import replace

import numpy as np
import pytest
from pet_studies import QUICK, TARGET, write_block_scan
from PIL import Image, ImageSequence

from napari_lpnt.io.images.loader import open_scan
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.time_courses import list_time_courses
from napari_lpnt.pet.settings import Settings
from napari_lpnt.report.labels import select_activity_scale
from napari_lpnt.report.pet import write_scan_report
from napari_lpnt.report.pet_figures import plot_curves
from napari_lpnt.report.pet_maps import Underlay, plot_regions
from napari_lpnt.report.pet_methods import describe_scan_methods
from napari_lpnt.workflows.pet.scan import fit_scan


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return open_scan(write_block_scan(tmp_path_factory.mktemp("scan") / "pet.nii", release=True))


@pytest.fixture(scope="module")
def results(scan):
    return fit_scan(scan, TARGET, ~TARGET, Settings(challenge=40, **QUICK))


def test_write_scan_report_embeds_and_saves_figures_and_escapes_text(scan, tmp_path):
    notes = (Note("test", "warning", "<script>"),)
    scan = replace(scan, notes=notes, grid=replace(scan.grid, geometry="unknown"), units="$\\x$")
    results = fit_scan(scan, TARGET, ~TARGET, Settings(challenge=40, **QUICK))
    write_scan_report(tmp_path / "page.html", results, None, "a&b")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r'src="data:image/(\w+)', html) == ["png", "gif", "png", "png", "png"]
    assert "&lt;script&gt;" in html
    assert "too small or featureless" in html
    assert "1 significant cluster" in html
    assert "With no release" not in html
    saved = {path.name.removeprefix("a&b_desc-") for path in (tmp_path / "figures").iterdir()}
    names = ("regions", "curves", "timecourses", "calibration")
    expected = {f"{name}.{extension}" for name in names for extension in ("png", "svg")}
    assert saved == {*expected, "movie.gif"}

    with Image.open(tmp_path / "figures" / "a&b_desc-movie.gif") as animation:
        colored_counts = []
        for frame in ImageSequence.Iterator(animation):
            pixels = np.array(frame.convert("RGB"))
            colored_counts.append(np.count_nonzero(pixels[..., 0] != pixels[..., 2]))
    # The first frame precedes the release, so only its colour bar is coloured.
    assert colored_counts[0] == 12 * 128 < max(colored_counts)


def test_write_scan_report_shows_no_magnitude_for_null_scan(tmp_path):
    path = write_block_scan(tmp_path / "pet.nii")
    results = fit_scan(path, TARGET, ~TARGET, Settings(challenge=40, **QUICK))
    assert not any(results.regions["significant"])
    write_scan_report(tmp_path / "page.html", results, results.mean_image, "null")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "not significant" in html
    assert "Occupancy (%)" not in html
    assert "image/gif" not in html
    figures = "".join(path.read_text("utf-8") for path in (tmp_path / "figures").glob("*.svg"))
    assert "MRTM" in figures
    assert "lp-ntPET" not in figures
    assert "ccupancy" not in figures


def test_write_scan_report_has_section_for_each_event_and_contrast(scan, tmp_path):
    results = fit_scan(scan, TARGET, ~TARGET, Settings(challenge="15,40", contrast="2-1", **QUICK))
    write_scan_report(tmp_path / "page.html", results, results.mean_image, "events")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    for phrase in (
        "Event 1 (15 min)",
        "Event 2 (40 min): 1 sig",
        "event 2 - event 1",
        "Bonferroni",
    ):
        assert phrase in html


@pytest.mark.parametrize(
    ("max_value", "units", "expected"),
    [
        (45_000, "Bq/mL", (1000, "kBq/mL")),
        (45, "kBq/mL", (1, "kBq/mL")),
        (0.004, "MBq/mL", (0.001, "10⁻³ MBq/mL")),
        (3e6, None, (1e6, "10⁶ a.u.")),
    ],
)
def test_select_activity_scale_keeps_tick_labels_short(max_value, units, expected):
    assert select_activity_scale(max_value, units) == expected


def test_plot_curves_keeps_axis_labels_inside_figure_for_becquerel_data(scan):
    scan = replace(scan, data=scan.data * 4e4 / scan.data.max(), units="Bq/mL")
    results = fit_scan(scan, TARGET, ~TARGET, Settings(challenge=40, **QUICK))
    figure = plot_curves(results, {"Target": list_time_courses(results)[0]})
    figure.draw_without_rendering()
    for axes in figure.axes:
        assert "kBq/mL" in axes.get_ylabel()
        label = axes.yaxis.label.get_window_extent()
        assert label.x0 > 0
        assert all(label.x1 < tick.get_window_extent().x0 for tick in axes.get_yticklabels())


def test_plot_regions_colors_only_significant_voxels_with_left_on_right(results):
    figure = plot_regions(results, Underlay(results, results.mean_image))
    image = figure.artists[0].get_array()
    is_colored = image[..., 0] != image[..., 2]
    montage, _ = Underlay(results, results.mean_image).build_montage(
        results.significant.data, ~TARGET
    )
    np.testing.assert_array_equal(is_colored, montage.sample_volume(results.significant.data))
    # The release has the largest x, so it is on the subject's right and the panel's left.
    axial = is_colored[:, montage.panels[0].columns]
    assert montage.panels[0].view.edge_labels == ("R", "L")
    assert np.nonzero(axial)[1].mean() < axial.shape[1] / 2


def test_write_scan_report_with_rest_scan_has_overlay_and_delta_bp(scan, tmp_path):
    rest = open_scan(write_block_scan(tmp_path / "rest.nii", seed=1))
    results = fit_scan(scan, TARGET, ~TARGET, Settings(challenge=40, **QUICK), rest=rest)
    write_scan_report(tmp_path / "page.html", results, results.mean_image, "task")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f"<td>{results.delta_bp['delta_BPND_percent'][0]:.1f}</td>" in html
    assert "A rest scan of the same person, with 37 frames" in html
    assert "Task − rest" in (tmp_path / "figures" / "task_desc-rest.svg").read_text("utf-8")


def test_describe_scan_methods_reflects_settings(scan, tmp_path):
    settings = Settings(challenge=40, seed=7, **QUICK)
    text = describe_scan_methods(fit_scan(replace(scan, tracer="RAC"), TARGET, ~TARGET, settings))
    for phrase in ("[¹¹C]raclopride", "37 frames (10 × 60 s, 27 × 180 s", "score test", "[2]"):
        assert phrase in text
    for phrase in ("144 voxels", "18 responses", "6–24 min", "39 no-release", "seed 7", "γ ≥ 0"):
        assert phrase in text

    settings = settings.as_in_paper().changed(p_eff=6.5, metric="bic", motion="off", hypr_fwhm=4)
    results = fit_scan(scan, TARGET, ~TARGET, settings)
    text = describe_scan_methods(results)
    phrases = ("unweighted", "either sign", "ΔBIC", "of 6.5", "least 9 voxels", "37 of the", "HYPR")
    for phrase in phrases:
        assert phrase in text
    assert "replicates" not in text
    write_scan_report(tmp_path / "page.html", results, scan.compute_mean_image(), "fixed")
    assert "was not measured" in (tmp_path / "page.html").read_text(encoding="utf-8")
