"""Runs the PET pipeline stages in workers and updates the result layers.

Modules that import numba are imported on first use, after a worker has loaded them.
"""

import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from napari_lpnt.errors import InputError
from napari_lpnt.pet.settings import LIVE_SETTINGS
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.pet import display, result_layers
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.pet.plots import PlotTabs
from napari_lpnt.work import Progress
from napari_lpnt.workflows.pet.inputs import FitInputs

if TYPE_CHECKING:
    from napari_lpnt.pet.analysis.voxelwise import Analysis
    from napari_lpnt.workflows.pet.pipeline import FitResult, ThresholdedFit

_INTERVAL_DEBOUNCE_S = 0.4
_THRESHOLD_TIMEOUT_S = 0.02
_EMPTY_MAP_MESSAGE = "This map is empty: it is displayed only inside significant clusters."


class FitController:
    """Schedules the fit, thresholding, interval and diagnostic jobs of the active session."""

    fit_displayed = Signal()

    def __init__(self, dock: Dock, workspace: PetWorkspace, plots: PlotTabs) -> None:
        self._dock, self._jobs, self._workspace, self._plots = dock, dock.jobs, workspace, plots
        # Input of the last interval job, so that a failed or cancelled job is not restarted.
        self._interval_input: ThresholdedFit | None = None

    def start_fit(self) -> None:
        """Fit the active session in a worker. Raise InputError if an input is missing."""
        session = self._workspace.active_session
        if prerequisite := session.get_fit_prerequisite():
            raise InputError(prerequisite)
        task = partial(_fit_and_threshold, session.get_fit_inputs(), session.fit_result)
        self._jobs.start_job(task, self._show_fit, "Preparing the fit", key="fit")

    def _show_fit(self, outputs: tuple[FitResult, ThresholdedFit]) -> Iterator[None]:
        workspace, session = self._workspace, self._workspace.active_session
        if session not in workspace.list_sessions():
            return
        for key in ("threshold", "intervals", "diagnostic"):
            self._jobs.cancel_jobs(key)
        # Creating a page takes as long as adding a layer, so each is a step of its own.
        for name in ("Fit", "Occupancy", "Motion"):
            self._plots.create_page(name)
            yield
        session.set_fit(*outputs)
        if analysis := outputs[0].analysis:
            yield from self._rebuild_result_layers()
            workspace.disable_paint_mode()
            self._dock.status.show_message(_summarize_fit(session, analysis))
        workspace.changed.emit()
        yield
        self.fit_displayed.emit()

    def _rebuild_result_layers(self) -> Iterator[None]:
        """Update the existing maps, and add or update the clusters, one layer at a time."""
        workspace, session = self._workspace, self._workspace.active_session
        for role in display.MAP_NAMES:
            if workspace.find_layer(role) is not None:
                workspace.registry.update_layer(display.build_map_layer(session, role))
                yield
        workspace.registry.update_layer(display.build_clusters_layer(session))
        yield
        result_layers.raise_clusters(workspace)

    def select_event(self, event_index: int) -> None:
        """Display the clusters, maps and tables of the event with the zero-based `event_index`."""
        session = self._workspace.active_session
        self._jobs.cancel_jobs("diagnostic")
        session.event_index = event_index
        with self._dock.report_errors():
            if session.is_image:
                list(self._rebuild_result_layers())
            self._workspace.changed.emit()

    def update_thresholds(self, session: PetSession) -> None:
        """Rethreshold the fit if the live settings changed, otherwise add missing intervals.

        A running thresholding job is not cancelled, so the clusters update during a slider drag.
        """
        fit, thresholded, settings = session.fit_result, session.thresholded_fit, session.settings
        if not (fit and thresholded) or any(map(self._jobs.is_running, ("threshold", "fit"))):
            return
        from napari_lpnt.workflows.pet.pipeline import threshold_fit

        if not thresholded.has_same_thresholds(settings):
            self._jobs.cancel_jobs("intervals")
            self._jobs.cancel_jobs("diagnostic")
            self._jobs.start_job(
                lambda _: threshold_fit(fit, settings),
                self._show_thresholded_fit,
                key="threshold",
                quiet=True,
                on_error=self._revert_thresholds,
            )
            self._jobs.wait_for_job("threshold", _THRESHOLD_TIMEOUT_S)
        elif not thresholded.has_intervals and thresholded is not self._interval_input:
            self._interval_input = thresholded
            task = partial(_add_intervals_debounced, fit, thresholded)
            self._jobs.start_job(task, self._set_thresholded_fit, key="intervals", quiet=True)

    def on_session_changed(self) -> None:
        """Allow the interval job that the session change cancelled to be restarted."""
        if not self._jobs.is_running("intervals"):
            self._interval_input = None

    def _show_thresholded_fit(self, thresholded: ThresholdedFit) -> None:
        workspace, session = self._workspace, self._workspace.active_session
        session.thresholded_fit = thresholded
        if session.is_image:
            result_layers.apply_thresholds(workspace)
        workspace.changed.emit()

    def _set_thresholded_fit(self, thresholded: ThresholdedFit) -> None:
        self._workspace.active_session.thresholded_fit = thresholded
        self._workspace.changed.emit()

    def _revert_thresholds(self, _: BaseException) -> bool:
        """Restore the displayed thresholds, and return False so that the error is reported."""
        thresholded = self._workspace.active_session.thresholded_fit
        assert thresholded
        values = {name: getattr(thresholded.settings, name) for name in LIVE_SETTINGS}
        self._workspace.update_settings(**values)
        return False

    def add_map(self, role: LayerRole) -> None:
        """Add or update the map with `role`, a key of `display.MAP_NAMES`, and show it on top."""

        workspace, session = self._workspace, self._workspace.active_session

        def show_map(_: None) -> Iterator[None]:
            # A new layer is hidden until the next step, which compiles its shader.
            workspace.registry.update_layer(display.build_map_layer(session, role, visible=False))
            yield
            result_layers.raise_map(workspace, role)
            yield
            result_layers.hide_input_layers(workspace)
            is_empty = (
                role in display.MASKED_ROLES and not session.get_voxel_result()[1].cluster_count
            )
            self._dock.status.show_message(_EMPTY_MAP_MESSAGE if is_empty else "")
            if role == LayerRole.MOVIE:
                yield
                self._move_to_peak_frame()

        self._jobs.start_job(lambda _: None, show_map, key=f"map {role}", quiet=True)

    def _move_to_peak_frame(self) -> None:
        """Show the frame at the first cluster's peak time, or else at the library's median."""
        fit, thresholded = self._workspace.active_session.get_displayed_fit()
        analysis = fit.analysis
        assert analysis
        candidates = [*thresholded.cluster_table["tP"], np.median(analysis.design.library.peak)]
        peak_min = next(filter(np.isfinite, candidates))
        self._dock.viewer.dims.set_point(-4, np.abs(analysis.frames.mid - peak_min).argmin() + 1)

    def start_ideal_calibration(self) -> None:
        """Compute and plot the ideal calibration as a function of library size."""
        from napari_lpnt.pet.inference.ideal_calibration import calibrate_library_sizes

        session = self._workspace.active_session
        fit, _ = session.get_displayed_fit()
        if (design := fit.design) is None:
            raise InputError("No curve could be fitted, so there is no design to calibrate.")
        settings = fit.inputs.resolved_settings.select_event(session.event_index)
        settings = settings.changed(t_star=design.t_star, exclude_frames=())
        self._jobs.start_job(
            lambda progress: calibrate_library_sizes(design.frames, settings, progress=progress),
            lambda calibrations: self._plots.activate_tab("Ideal").draw(calibrations),
            "Simulating ideal data",
            key="diagnostic",
        )

    def start_power_estimation(self, voxel_count: int = 100) -> None:
        """Estimate and plot the power to detect a release in `voxel_count` voxels."""
        from napari_lpnt.pet.analysis.power import estimate_power

        analysis, result = self._workspace.active_session.get_voxel_result()
        voxel_count = min(voxel_count, len(analysis.voxel_tacs))
        self._jobs.start_job(
            lambda progress: estimate_power(analysis, result, voxel_count, progress=progress),
            lambda power_curve: self._plots.activate_tab("Detection").draw(power_curve),
            "Simulating releases in replicates",
            key="diagnostic",
        )


def _fit_and_threshold(
    inputs: FitInputs, previous: FitResult | None, progress: Progress
) -> tuple[FitResult, ThresholdedFit]:
    from napari_lpnt.workflows.pet.pipeline import fit_inputs, threshold_fit

    # The user can switch to p_eff="scan" without a refit, so the calibration is always needed.
    fit = fit_inputs(inputs, previous, always_calibrate=True, progress=progress)
    return fit, threshold_fit(fit, inputs.settings)


def _add_intervals_debounced(
    fit: FitResult, thresholded: ThresholdedFit, progress: Progress
) -> ThresholdedFit:
    """Delay the slow interval computation, so that a further threshold change cancels it first."""
    from napari_lpnt.workflows.pet.pipeline import add_confidence_intervals

    time.sleep(_INTERVAL_DEBOUNCE_S)
    progress(0, "Computing confidence intervals")
    return add_confidence_intervals(fit, thresholded, threads=1, progress=progress)


def _summarize_fit(session: PetSession, analysis: Analysis) -> str:
    """Format the status message, without notes that are already displayed or are routine."""
    omitted_notes = (*session.data.notes, *(session.regions.notes if session.regions else ()))
    omitted_notes += analysis.motion.notes if analysis.motion.status == "still" else ()
    omitted_codes = {note.code for note in omitted_notes}
    omitted_codes |= {
        note.code
        for note in analysis.notes
        if note.code.startswith("rest_") and note.severity == "info"
    }
    messages = []
    if analysis.unfitted_voxel_count:
        messages.append(
            f"{analysis.unfitted_voxel_count:,} voxels could not be fitted and are NaN."
        )
    messages += [note.message for note in analysis.notes if note.code not in omitted_codes]
    return " ".join(messages)
