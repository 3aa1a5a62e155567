"""Synchronizes the plots and tables below the canvas with the session and the cursor."""

import operator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QTimer

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.pet.model.library_builder import build_libraries
from napari_lpnt.pet.settings import LIVE_SETTINGS
from napari_lpnt.plugin.layers.canvas import move_to_point, move_to_region
from napari_lpnt.plugin.layers.conversion import find_voxel_index
from napari_lpnt.plugin.pet.session import MASK_ROLES, PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.pet.curve_plots import RestTac
from napari_lpnt.plugin.widgets.pet.plots import PlotTabs
from napari_lpnt.plugin.widgets.pet.tables import format_result_table
from napari_lpnt.workflows.pet.inputs import FitInputs

if TYPE_CHECKING:
    from napari_lpnt.pet.analysis.voxelwise import Analysis
    from napari_lpnt.pet.model.fit import FittedCurve
    from napari_lpnt.workflows.pet.pipeline import FitResult, ThresholdedFit

_DEBOUNCE_MS = 250
_MAX_PLOTTED_TAC_COUNT = 60


@dataclass(frozen=True)
class _SelectedCurve:
    """The mean curve that is plotted while the cursor is outside the target."""

    title: str
    curve: FittedCurve
    row_index: int
    is_cluster: bool
    rest_tac: RestTac | None


class Inspector:
    """Redraws each page of `plots` when the objects that it displays are replaced."""

    def __init__(self, dock: Dock, workspace: PetWorkspace, plots: PlotTabs) -> None:
        self._dock, self._workspace, self._plots = dock, workspace, plots
        self._dependencies: dict[str, tuple[object, ...]] = {}
        self._library_settings: dict[str, Any] = {}
        self._selection: _SelectedCurve | None = None
        self._hovered_voxel: tuple[int, int, int] | None = None
        # Debounced so that replotting does not delay the clusters layer during a slider drag.
        self._selection_timer = QTimer(dock, singleShot=True, interval=_DEBOUNCE_MS)
        dock.connect_signal(self._selection_timer.timeout, self._update_selection)
        dock.connect_event(dock.viewer.cursor.events.position, self._on_cursor_moved)

    def on_session_changed(self) -> None:
        self._dependencies, self._selection = {}, None
        self._plots.hide_tabs()

    def _has_changed(self, key: str, *dependencies: object) -> bool:
        """Record `dependencies` under `key`, and return whether any differs by identity."""
        previous, self._dependencies[key] = self._dependencies.get(key), dependencies
        return previous is None or any(map(operator.is_not, previous, dependencies, strict=True))

    def refresh(self, session: PetSession) -> None:
        inputs, jobs = session.get_fit_inputs(), self._dock.jobs
        dependencies = (inputs.data, inputs.target, inputs.reference, inputs.settings.challenge)
        # A running job is not cancelled, so that the curves update during a long brush stroke.
        can_start = not (session.missing_scan_message or jobs.is_running("means"))
        if can_start and self._has_changed("means", *dependencies):
            jobs.start_job(
                lambda _: _compute_mean_tacs(inputs), self._draw_mean_tacs, key="means", quiet=True
            )
        if self._plots.is_tab_visible("Library") and self._has_library_changed(session):
            with suppress(InputError):
                self._draw_library(session)
        if session.fit_result and session.thresholded_fit:
            fit, thresholded = session.get_displayed_fit()
            if is_new_fit := self._has_changed("fit", session.fit_result, session.event_index):
                self._selection = None
                self._update_comparisons(session.fit_result)
            if self._has_changed("tables", thresholded):
                self._update_tables(fit, thresholded)
            if is_new_fit:
                self._draw_fit(fit, thresholded)

    def _has_library_changed(self, session: PetSession) -> bool:
        values = session.settings.model_dump(exclude=set(LIVE_SETTINGS))
        previous, self._library_settings = self._library_settings, values
        return self._has_changed("library", session.data.frames) or values != previous

    def _draw_mean_tacs(self, tacs: dict[str, np.ndarray]) -> None:
        session, plots = self._workspace.active_session, self._plots
        if tacs:
            is_first_plot = not plots.is_tab_visible("Curves") and not session.fit_result
            page = plots.activate_tab("Curves") if is_first_plot else plots.get_page("Curves")
            page.draw(tacs, session.data.frames, session.data.units, session.settings.challenges)
        else:
            plots.hide_tabs("Curves")
        self.refresh(session)

    def show_library(self) -> None:
        self._draw_library(self._workspace.active_session)
        self._plots.activate_tab("Library")

    def _draw_library(self, session: PetSession) -> None:
        if (frames := session.data.frames) is None:
            raise InputError("Type or open the frame times first, under Timing.")
        settings = session.settings
        excluded_indices = np.array(settings.exclude_frames, int) - 1
        frame_indices = np.setdiff1d(np.arange(len(frames)), excluded_indices)
        usable_frames = frames[frame_indices] if frame_indices.size else frames
        libraries = build_libraries(settings, usable_frames)
        self._plots.get_page("Library").draw(libraries, frames, settings.challenges)

    def _draw_fit(self, fit: FitResult, thresholded: ThresholdedFit) -> None:
        self._plots.hide_tabs("Motion", "Ideal", "Fit", "Occupancy")
        challenges, analysis = thresholded.settings.challenges, fit.analysis
        if analysis and analysis.motion.is_measured:
            self._plots.get_page("Motion").draw(analysis.motion, analysis.frames, challenges)
        if fit.design is None:
            return
        self._plots.activate_tab("Fit").configure_axes(fit.inputs.data.units, fit.design.challenge)
        if analysis and thresholded.cluster_table["cluster"]:
            self.show_cluster(0)
        else:
            is_fitted = [hasattr(region, "curve") for region in fit.region_fits]
            self._select_region(is_fitted.index(True) if any(is_fitted) else 0)

    def _update_comparisons(self, fit: FitResult) -> None:
        from napari_lpnt.pet.analysis.delta_bp import build_delta_bp_table

        tables = {"Contrast": fit.contrast_table, "ΔBP": build_delta_bp_table(fit.region_fits)}
        for name, table in tables.items():
            if table:
                self._plots.get_page(name).set_rows(*format_result_table(table))
            else:
                self._plots.hide_tabs(name)

    def _update_tables(self, fit: FitResult, thresholded: ThresholdedFit) -> None:
        tables = {"Clusters": thresholded.cluster_table, "Regions": thresholded.region_table}
        for name, table in tables.items():
            if table:
                self._plots.get_page(name).set_rows(*format_result_table(table))
        if self._has_changed("thresholds", thresholded.threshold_result) and fit.analysis:
            self._plots.hide_tabs("Detection")
            self._selection_timer.start()
        elif self._selection_timer.isActive():
            self._selection_timer.stop()
            self._update_selection()
        elif self._selection:
            self._draw_selection()

    def _update_selection(self) -> None:
        """Replot after a threshold change, which may have altered or removed a cluster."""
        session = self._workspace.session
        if not (session and session.thresholded_fit and self._selection):
            return
        if not self._selection.is_cluster:
            self._draw_selection()
        elif session.get_voxel_result()[1].cluster_count:
            self._select_cluster(0)
        else:
            self._select_region(0)

    def show_cluster(self, row_index: int, activate_tab: bool = True) -> None:
        """Move all views to the peak of the cluster at `row_index`, and plot its mean curve."""
        session = self._workspace.active_session
        table, grid = session.get_displayed_fit()[1].cluster_table, session.scan.grid
        peak_index = np.array([table[f"peak_{axis}"][row_index] for axis in "ijk"])
        move_to_point(self._dock.viewer, grid.to_world(peak_index), grid)
        self._select_cluster(row_index)
        if activate_tab:
            self._plots.activate_tab("Fit")

    def show_region(self, row_index: int) -> None:
        """Move all views to the region at `row_index`, and plot its fit if it has one."""
        from napari_lpnt.pet.analysis.regional import get_region_masks

        fit, _ = self._workspace.active_session.get_displayed_fit()
        if analysis := fit.analysis:
            is_member = get_region_masks(analysis)[fit.region_fits[row_index].name]
            move_to_region(self._dock.viewer, analysis.to_volume(is_member).data, analysis.grid)
        if self._select_region(row_index):
            self._plots.activate_tab("Fit")

    def _select_cluster(self, row_index: int) -> None:
        analysis, result = self._workspace.active_session.get_voxel_result()
        title = f"Cluster {row_index + 1}, mean curve"
        rows = result.labels == row_index + 1
        curve, rest_tac = analysis.fit_mean_curve(rows), _compute_rest_tac(analysis, rows)
        self._select_curve(
            _SelectedCurve(title, curve, row_index, is_cluster=True, rest_tac=rest_tac)
        )

    def _select_region(self, row_index: int) -> bool:
        """Select the region's curve, and return whether the region was fitted."""
        fit, _ = self._workspace.active_session.get_displayed_fit()
        region: Any = fit.region_fits[row_index]
        if is_fitted := hasattr(region, "curve"):
            title = f"Mean of {region.name}" if fit.analysis else region.name
            rest_tac = region.rest and (region.rest.times, region.rest.values)
            self._select_curve(
                _SelectedCurve(title, region.curve, row_index, is_cluster=False, rest_tac=rest_tac)
            )
        else:
            self._dock.status.show_message(f"{region.name}: {region.reason}")
        return is_fitted

    def _select_curve(self, selection: _SelectedCurve) -> None:
        self._selection_timer.stop()
        self._selection, self._hovered_voxel = selection, None
        self._draw_selection()

    def _draw_selection(self) -> None:
        """Plot the fit of the selected curve and, once it has its interval, its occupancy."""
        from napari_lpnt.pet.analysis.time_courses import TimeCourse

        self._draw_curve()
        session, selection = self._workspace.active_session, self._selection
        fit, thresholded = session.get_displayed_fit()
        if selection is None or not thresholded.has_intervals:
            return
        index = selection.row_index
        if selection.is_cluster:
            posterior = next(iter(thresholded.cluster_posteriors[index:]), None)
        else:
            posterior = getattr(fit.region_fits[index], "posterior", None)
        is_significant = bool(_is_significant(selection, thresholded))
        event = session.event_index + 1
        course = TimeCourse(selection.title, event, is_significant, selection.curve, posterior)
        self._plots.get_page("Occupancy").draw(course, thresholded.settings.challenges)

    def _on_cursor_moved(self) -> None:
        session, viewer = self._workspace.session, self._dock.viewer
        analysis = session and session.fit_result and session.fit_result.analysis
        if not analysis or self._selection is None or viewer.dims.ndisplay != 2:
            return
        voxel = find_voxel_index(viewer.cursor.position, analysis.grid)
        voxel = voxel if voxel and analysis.fitted_mask[voxel] else None
        if voxel != self._hovered_voxel:
            self._hovered_voxel = voxel
            self._draw_curve()

    def _draw_curve(self) -> None:
        """Plot the fitted voxel under the cursor, or else the selected mean curve."""
        fit, thresholded = self._workspace.active_session.get_displayed_fit()
        page, voxel, selection = self._plots.get_page("Fit"), self._hovered_voxel, self._selection
        assert selection
        if voxel and fit.analysis and (curve := fit.analysis.fit_voxel_curve(voxel)):
            assert thresholded.labels
            title = f"Voxel {', '.join(map(str, voxel))}"
            rest_tac = None
            if fit.analysis.rest:
                rows = (fit.analysis.voxel_mask.indices == voxel).all(axis=1)
                rest_tac = _compute_rest_tac(fit.analysis, rows)
            page.draw(title, curve, bool(thresholded.labels.data[voxel]), rest_tac)
        else:
            is_significant = _is_significant(selection, thresholded)
            page.draw(selection.title, selection.curve, is_significant, selection.rest_tac)


def _compute_rest_tac(analysis: Analysis, rows: np.ndarray) -> RestTac | None:
    rest = analysis.rest
    return (rest.design.frames.mid, rest.compute_mean_tac(rows)) if rest else None


def _is_significant(selection: _SelectedCurve, thresholded: ThresholdedFit) -> bool | None:
    """Return None for a region of a scan, until the region table follows the clusters."""
    if selection.is_cluster:
        return True
    verdicts = thresholded.region_table.get("significant")
    return verdicts[selection.row_index] if verdicts else None


def _compute_mean_tacs(inputs: FitInputs) -> dict[str, np.ndarray]:
    """Return the curves of a table, and the target and reference mean curves by role."""
    data, tacs = inputs.data, {}
    if isinstance(data, TacTable):
        reference_names = inputs.reference.names if isinstance(inputs.reference, TacTable) else ()
        curves = zip(data.names[:_MAX_PLOTTED_TAC_COUNT], data.values, strict=False)
        tacs = {f"curve {name}": values for name, values in curves if name not in reference_names}
    for role, region in zip(MASK_ROLES, (inputs.target, inputs.reference), strict=True):
        if isinstance(region, TacTable):
            tacs[role] = region.values[0]
        elif region is not None and not isinstance(data, TacTable):
            values = np.ma.masked_invalid(data.data[np.nonzero(region)], copy=False)
            tacs[role] = values.mean(axis=0).filled(np.nan)
    return tacs
