"""The lp-ntPET dock, which composes five steps over one workspace."""

from functools import partial
from typing import Any
from weakref import WeakSet

from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtCore import QTimer

from napari_lpnt.notes import MULTIPLE_CHALLENGES_CODE
from napari_lpnt.plugin.layers.state import LayerRole, get_layer_role
from napari_lpnt.plugin.pet.display import MAP_NAMES
from napari_lpnt.plugin.pet.result_layers import lock_clusters
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.pet.controller import FitController
from napari_lpnt.plugin.widgets.pet.export_step import PetExportStep
from napari_lpnt.plugin.widgets.pet.fit_step import FitStep
from napari_lpnt.plugin.widgets.pet.inspector import Inspector
from napari_lpnt.plugin.widgets.pet.plan_dialog import PlanDialog
from napari_lpnt.plugin.widgets.pet.plots import PlotTabs
from napari_lpnt.plugin.widgets.pet.regions_step import PetRegionsStep
from napari_lpnt.plugin.widgets.pet.scan_step import PetScanStep
from napari_lpnt.plugin.widgets.pet.significance_step import SignificanceStep
from napari_lpnt.report.labels import argsort_right_first

_SYNC_DELAY_MS = 50
_RESULT_ROLES = {LayerRole.CLUSTERS, *MAP_NAMES}


class PetDock(Dock):
    """Dock widget for lp-ntPET analysis of a dynamic scan or a TAC table."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, "pet", "plugin.pet.exporting", "imaging.registration")
        self.workspace = workspace = PetWorkspace(self.registry)
        self.plots = PlotTabs(self)
        self.controller = controller = FitController(self, workspace, self.plots)
        self.inspector = Inspector(self, workspace, self.plots)
        self.scan_step = PetScanStep(self, workspace)
        self.regions_step = PetRegionsStep(self, workspace)
        self.fit_step = FitStep(self, workspace)
        self.significance_step = significance = SignificanceStep(self, workspace)
        self.export_step = PetExportStep(self, workspace)
        self._pet_steps = (
            self.scan_step,
            self.regions_step,
            self.fit_step,
            self.significance_step,
            self.export_step,
        )
        self.add_steps(*self._pet_steps)

        # Sessions and group map layers that have been processed once.
        self._processed: WeakSet[object] = WeakSet()
        # napari emits many events per edit, so they are coalesced into one synchronization.
        self._sync_timer = QTimer(self, singleShot=True, interval=_SYNC_DELAY_MS)
        self.connect_signal(self._sync_timer.timeout, self._on_sync_timeout)
        self.connect_event_handler(self.viewer.layers.events, self._on_layer_event)
        self.connect_event(self.viewer.layers.selection.events.active, self._schedule_sync)
        self.connect_event(workspace.session_changed, self._on_session_changed)
        self.connect_event(workspace.changed, self._refresh_steps)
        self.connect_event(controller.fit_displayed, self._scroll_to_result)
        self.connect_signal(self.jobs.busy_changed, self._refresh_steps)
        self.connect_signal(self.view_changed, self.plots.update_visibility)
        self.connect_signal(self.fit_step.fit_requested, self._start_fit)
        self.connect_signal(self.fit_step.library_requested, self.inspector.show_library)
        self.connect_signal(significance.calibration_requested, controller.start_ideal_calibration)
        self.connect_signal(significance.power_requested, controller.start_power_estimation)
        self.plan_dialog: PlanDialog | None = None
        self.connect_signal(self.scan_step.plan_requested, self._show_plan_dialog)
        significance.event_selected.connect(controller.select_event)
        significance.map_requested.connect(controller.add_map)
        significance.table.row_selected.connect(self._show_row)
        self.plots.page_created.connect(self._connect_page)
        self._refresh_steps()
        self._schedule_sync()

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._sync_timer.isActive()

    def _schedule_sync(self) -> None:
        if not self._sync_timer.isActive():
            self._sync_timer.start()

    def _on_layer_event(self, event: Any) -> None:
        # A redraw of the results changes nothing that `_sync_layers` reads.
        source = event.sources[0]
        if not (isinstance(source, Layer) and get_layer_role(source) in _RESULT_ROLES):
            self._schedule_sync()

    def _on_sync_timeout(self) -> None:
        # Between the steps of a job, a refresh would lengthen the pause of the layer just added.
        if self.jobs.has_pending_steps:
            self._schedule_sync()
        else:
            self._sync_layers()

    def _sync_layers(self) -> None:
        """Activate a newly added session, deactivate a removed one, and read the mask layers."""
        workspace, sessions = self.workspace, self.workspace.list_sessions()
        if workspace.is_adding_layers:
            self._schedule_sync()
            return
        new_sessions = [session for session in sessions if session not in self._processed]
        group_maps = self.registry.list_layers(LayerRole.GROUP_MAP)
        new_group_maps = [layer for layer in group_maps if layer not in self._processed]
        self._processed.update([*new_sessions, *new_group_maps])
        if any(layer.visible for layer in new_group_maps):
            workspace.show_group_maps(new_group_maps)
        elif new_sessions:
            # All sessions are new to a reopened dock, which must resume the visible one.
            workspace.activate_session(workspace.find_displayed_session(new_sessions))
        elif workspace.session not in (*sessions, None):
            workspace.activate_session(sessions[-1] if sessions else None)
        self.scan_step.reload_external_layers()
        workspace.sync_masks()
        self._refresh_steps()

    def _on_session_changed(self) -> None:
        messages = ["The other scan's fit was stopped."] if self.jobs.is_running("fit") else []
        # Opening and exporting do not depend on the active session.
        self.jobs.cancel_jobs(excluded_keys=("open", "export"))
        self.controller.on_session_changed()
        self.inspector.on_session_changed()
        self.regions_step.set_growing_role(None)
        if session := self.workspace.session:
            self._processed.add(session)
            self.plots.set_enlarged(not session.is_image)
            messages += [
                note.message
                for note in (*session.data.notes, *session.notes)
                if not (note.code == MULTIPLE_CHALLENGES_CODE and session.settings.challenges)
            ]
        self.status.show_message(" ".join(messages) if session else "")
        self.scan_step.on_session_changed(session)

    def _refresh_steps(self) -> None:
        if session := self.workspace.session:
            previous_fit = session.thresholded_fit
            self.controller.update_thresholds(session)
            if session.thresholded_fit is not previous_fit:
                # Delivering the new result has called this method again.
                return
        for step in self._pet_steps:
            step.refresh(session)
        if session:
            # napari makes a layer editable again whenever its data are replaced.
            lock_clusters(self.workspace)
            self.inspector.refresh(session)

    def _start_fit(self) -> None:
        requested_session = self.workspace.session
        self._sync_layers()
        if self.workspace.session is requested_session:
            self.regions_step.set_growing_role(None)
            self.controller.start_fit()

    def _show_plan_dialog(self) -> None:
        self.plan_dialog = self.plan_dialog or PlanDialog(self, self.workspace.session)
        self.plan_dialog.show()
        self.plan_dialog.raise_()

    def _scroll_to_result(self) -> None:
        # Expanded settings can move these steps out of the viewport.
        for step in (self.export_step, self.significance_step):
            self.scroll_area.ensureWidgetVisible(step, 0, 0)

    def _show_row(self, row_index: int) -> None:
        with self.report_errors():
            if self.workspace.active_session.is_image:
                self.inspector.show_cluster(row_index)
            else:
                self._show_region(row_index)

    def _show_region(self, row_index: int) -> None:
        fit, _ = self.workspace.active_session.get_displayed_fit()
        names = [region.name for region in fit.region_fits]
        self.inspector.show_region(argsort_right_first(names)[row_index])

    def _connect_page(self, name: str) -> None:
        page = self.plots.get_page(name)
        if name == "Clusters":
            page.row_selected.connect(partial(self.inspector.show_cluster, activate_tab=False))
        elif name == "Regions":
            page.row_selected.connect(self._show_region)
        elif name == "Detection":
            self.connect_signal(
                page.run_button.clicked,
                lambda: self.controller.start_power_estimation(round(page.size_spin.value())),
            )

    def disconnect_viewer(self) -> None:
        super().disconnect_viewer()
        self._sync_timer.stop()
        if self.plan_dialog:
            self.plan_dialog.reject()
        self.regions_step.set_growing_role(None)
        self.plots.remove_from_window()
