"""The figures and HTML report of a follow-up."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_lpnt.imaging.spaces import STRIATAL_GRID
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.report.page import create_figure, render_template
from napari_lpnt.report.spect_table import DISPLAY_SIDES, ROW_LABELS
from napari_lpnt.spect.follow_up import FollowUp
from napari_lpnt.spect.maps import SLAB_MM, compute_striatal_slab
from napari_lpnt.spect.verdict import format_value_name

_PLOTTED_REGIONS = ("caudate", "putamen", "southampton")
_MAX_IMAGE_COLUMNS = 4


def write_follow_up_report(
    path: Path, follow_up: FollowUp, model_description: Sequence[str]
) -> None:
    """Write the HTML report of `follow_up`, with the `DatModel.description` of any model."""
    labels = {name: format_value_name(name) for name in _list_names(follow_up, ROW_LABELS)}
    has_images = all(visit.measurement.image is not None for visit in follow_up.visits)
    html = render_template(
        "follow_up.html",
        follow_up=follow_up,
        labels={name: label[0].upper() + label[1:] for name, label in labels.items()},
        images=_plot_images(follow_up) if has_images else None,
        age_plot=_plot_against_age(follow_up),
        model_description=model_description,
        simulated=follow_up.visits[0].measurement.provenance.simulated,
    )
    path.write_text(html, encoding="utf-8")


def _list_names(follow_up: FollowUp, regions: Iterable[str]) -> list[str]:
    """Return the keys of `follow_up.changes` for `regions`, with the sides in display order."""
    suffixes = (*(f"_{side}" for side in DISPLAY_SIDES), "")
    names = (region + suffix for region in regions for suffix in suffixes)
    return [name for name in names if name in follow_up.changes]


def _plot_images(follow_up: FollowUp) -> Figure:
    """Plot the striatal slab of each visit, with one colour scale."""
    slabs = [
        compute_striatal_slab(Volume(image - 1, STRIATAL_GRID)).data[..., 0]
        for visit in follow_up.visits
        if (image := visit.scaled_measurement.image) is not None
    ]
    column_count = min(len(slabs), _MAX_IMAGE_COLUMNS)
    row_count = -(-len(slabs) // column_count)
    figure = create_figure(9, 2.9 * row_count)
    all_axes = figure.subplots(row_count, column_count, squeeze=False).ravel()
    maximum = max(1.0, *(slab.max() for slab in slabs))
    for index, (axes, slab) in enumerate(zip(all_axes, slabs, strict=False)):
        # The first array axis points right, and radiological display puts the right on the left.
        mappable = axes.imshow(
            slab[::-1].T,
            "inferno",
            origin="lower",
            vmin=-0.5,
            vmax=maximum,
            interpolation="bicubic",
        )
        axes.set_title(f"Visit {index + 1}: {follow_up.years[index]:.1f} years", fontsize="medium")
        for label, position in [("R", 0.04), ("L", 0.92)]:
            axes.text(position, 0.88, label, color="white", transform=axes.transAxes)
    for axes in all_axes:
        axes.set_axis_off()
    slab_text = "Mean of the axial slices from z = {:g} to {:g} mm".format(*SLAB_MM)
    figure.supxlabel(slab_text.replace("-", "−"), fontsize="medium")
    figure.colorbar(mappable, ax=all_axes, label="SBR", shrink=0.8)
    return figure


def _plot_against_age(follow_up: FollowUp) -> Figure:
    """Plot every visit against age, over the normal range if there is a model."""
    names = _list_names(follow_up, _PLOTTED_REGIONS)
    has_ages = np.isfinite(follow_up.ages).all()
    assessments = [visit.assessment for visit in follow_up.visits if visit.assessment]
    figure = create_figure(9, 5)
    all_axes = figure.subplots(2, -(-len(names) // 2), squeeze=False, sharex=True, sharey="col")
    for axes, name in zip(all_axes.T.ravel(), names, strict=False):
        if assessment := next((a for a in assessments if name in a.normative_scores), None):
            data = assessment.compute_age_plot(name, follow_up)
            axes.fill_between(data.ages, data.lower, data.upper, color="0.9", label="Normal range")
            axes.plot(data.ages, data.expected, color="0.5", linewidth=1)
            axes.plot(data.control_ages, data.control_values, ".", color="0.55", markersize=4)
        times = follow_up.ages if has_ages else follow_up.years
        axes.plot(times, follow_up.get_values(name), "o-", color="#c2620a", label="Visits")
        label = format_value_name(name)
        axes.set_title(label[0].upper() + label[1:], fontsize="medium")
        axes.update_datalim([(times[0], 0)])
    figure.supxlabel("Age (years)" if has_ages else "Years since the first scan", fontsize="medium")
    figure.supylabel("SBR", fontsize="medium")
    all_axes[0, 0].legend(frameon=False, fontsize="small", loc="lower left")
    return figure
