"""Plots of time-activity curves: the mask means, and one curve with its model fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.plugin.pet.display import MASK_COLOURS
from napari_lpnt.plugin.widgets.controls import create_row
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.plot import BLUE, GREEN, GREY, ORANGE, PINK, RED, ThemedPlot
from napari_lpnt.report.labels import select_activity_scale

if TYPE_CHECKING:
    from napari_lpnt.pet.model.fit import FittedCurve

# Frame mid-times in minutes, and the rest scan's values at the dose of the fitted scan.
type RestTac = tuple[np.ndarray, np.ndarray]
TIME_LABEL = "Time (min)"
_MODEL_COLOURS = {"MRTM": BLUE, "lp-ntPET": ORANGE}
_CURVE_COLOURS = (ORANGE, GREEN, PINK, RED, "#9a7fd1", GREY)


class MeanTacPlot(ThemedPlot):
    """Mean curves of the masks, or the curves of a TAC table."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock, TIME_LABEL, "", "The mean curves, as stored in the file.")
        self.tacs: dict[str, np.ndarray] = {}

    def draw(
        self,
        tacs: dict[str, np.ndarray],
        frames: Frames | None,
        units: str | None,
        challenges: Sequence[float],
    ) -> None:
        """Plot `tacs`: each is keyed by a mask role, or by "curve " and its name in a table."""
        self.tacs = tacs
        self.clear()
        scale, label = _select_scale(np.concatenate([[0], *tacs.values()]), units)
        self.set_axis_labels(TIME_LABEL if frames else "Frame", label)
        self.plotItem.getAxis("left").setScale(1 / scale)
        has_legend = len(tacs.keys() - MASK_COLOURS.keys()) <= len(_CURVE_COLOURS)
        colours = iter(_CURVE_COLOURS)
        for name, values in tacs.items():
            frame_numbers = np.arange(len(values)) + 1
            x = frames.mid if frames and len(frames) == len(values) else frame_numbers
            if name in MASK_COLOURS:
                self.add_line(x, values, MASK_COLOURS[name], name.title())
                self.add_points(x, values, MASK_COLOURS[name], size=4)
            elif has_legend:
                self.add_line(x, values, next(colours), name.removeprefix("curve "))
            else:
                self.add_line(x, values, GREY, width=1)
        if frames and tacs:
            self.add_challenge_lines(challenges)


class FitPlots(QWidget):
    """Data with the forward solutions, residuals and response. Items are reused for speed."""

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.curve: FittedCurve | None = None
        self._units: str | None = None
        self._is_scale_pending = True
        self.caption = QLabel()
        self.caption.setTextFormat(Qt.TextFormat.PlainText)
        self.caption.setMinimumWidth(1)
        self._plots = fit_plot, residual_plot, response_plot = [
            ThemedPlot(dock, TIME_LABEL, y_label, tooltip)
            for y_label, tooltip in (
                (
                    "",
                    "Point at a voxel, or click a row. Baseline is lp-ntPET with γ = 0.",
                ),
                ("Residual", "The data minus each fit, in the unit of the curve."),
                ("γh(t)/k2a", "The release relative to baseline efflux (no unit)."),
            )
        ]
        empty = (np.empty(0), np.empty(0))
        self.rest_points = fit_plot.add_points(*empty, PINK, size=4)
        self.rest_points.hide()
        self._data_points = fit_plot.add_points(*empty, GREY)
        self._model_lines = [
            (
                fit_plot.add_line(*empty, colour, name),
                residual_plot.add_line(*empty, colour, width=1),
            )
            for name, colour in _MODEL_COLOURS.items()
        ]
        self._baseline = fit_plot.add_line(*empty, GREEN, "Baseline", dashed=True)
        self._response_line = response_plot.add_line(*empty, GREEN)
        residual_plot.add_reference_line(0, vertical=False)
        self._challenge_lines = [plot.add_reference_line(0) for plot in self._plots]
        for plot in self._plots:
            plot.disableAutoRange()
            plot.getAxis("left").setWidth(46)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.caption)
        layout.addWidget(create_row(*self._plots, stretches=[5, 3, 3]), 1)

    def configure_axes(self, units: str | None, challenge: float | None) -> None:
        self._units, self._is_scale_pending = units, True
        for line in self._challenge_lines:
            line.setPos(challenge or 0)

    def draw(
        self, title: str, curve: FittedCurve, is_significant: bool | None, rest_tac: RestTac | None
    ) -> None:
        """Plot `curve`, and its release only if `is_significant`, which is None while unknown."""
        self.curve, measures = curve, curve.measures
        if self._is_scale_pending:
            # The first curve of a fit sets the unit, so that it does not change between voxels.
            self._is_scale_pending = False
            scale, label = _select_scale(curve.data, self._units)
            self._plots[0].set_axis_labels(TIME_LABEL, label)
            for plot in self._plots[:2]:
                plot.getAxis("left").setScale(1 / scale)
        has_release = bool(is_significant and np.isfinite(measures["tD"]))
        release = ", no significant release" if is_significant is False else ""
        if has_release:
            release = ", γ {gamma:.2g}/min, onset {tD:.0f} min, peak {tP:.0f} min".format(
                **measures
            )
        self.caption.setText(f"{title}:  BP {measures['BPND']:.2f}{release}")
        self._draw_rest(rest_tac)
        self._baseline.setData(curve.times, curve.baseline)
        self._baseline.setVisible(has_release)
        self._response_line.setVisible(has_release)
        self._data_points.setData(curve.times, curve.data)
        predictions = np.array([curve.mrtm, curve.full])
        for values, (fit_line, residual_line) in zip(predictions, self._model_lines, strict=True):
            fit_line.setData(curve.times, values)
            residual_line.setData(curve.times, curve.data - values)
        self._response_line.setData(curve.response_times[::2], curve.response[::2])
        # Rounded limits rarely change between voxels, which keeps the axes stable and redraws fast.
        residual_limit = _compute_axis_limit(curve.data - predictions)
        response_limit = 1.0
        if has_release:
            response_limit = np.copysign(_compute_axis_limit(curve.response), measures["gamma"])
        y_ranges = (
            (0, _compute_axis_limit(curve.data)),
            (-residual_limit, residual_limit),
            sorted((0, response_limit)),
        )
        for plot, y_range in zip(self._plots, y_ranges, strict=True):
            plot.setRange(xRange=(0, curve.response_times[-1]), yRange=y_range, padding=0.03)

    def _draw_rest(self, rest_tac: RestTac | None) -> None:
        has_rest = rest_tac is not None and bool(np.isfinite(rest_tac[1]).any())
        if has_rest != self.rest_points.isVisible():
            self.rest_points.setVisible(has_rest)
            if has_rest:
                self._plots[0].legend.addItem(self.rest_points, "Rest scan")
            else:
                self._plots[0].legend.removeItem(self.rest_points)
        if rest_tac and has_rest:
            self.rest_points.setData(*rest_tac)


def _select_scale(values: np.ndarray, units: str | None) -> tuple[float, str]:
    """Return the divisor that keeps the tick labels of `values` short, and the axis label."""
    scale, label = select_activity_scale(values[np.isfinite(values)].max(initial=0), units)
    return scale, label if units else f"Activity ({label})"


def _compute_axis_limit(values: np.ndarray) -> float:
    """Return a round number at or above the largest finite magnitude of `values`."""
    magnitude = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    candidates = 10 ** np.floor(np.log10(magnitude)) * np.array([1, 1.5, 2, 3, 4, 6, 8, 10, 15])
    return float(candidates[candidates >= magnitude][0])
