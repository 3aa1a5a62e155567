"""Sessions of the DaT SPECT dock, and synchronization of the active one's results and layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_lpnt.errors import InputError, format_error
from napari_lpnt.imaging.spaces import Side
from napari_lpnt.plugin.jobs import JobRunner, get_error_message
from napari_lpnt.plugin.layers.registry import LayerRegistry
from napari_lpnt.plugin.layers.state import LayerData, LayerRole, get_layer_scan, update_layer_state
from napari_lpnt.plugin.layers.visibility import set_visible
from napari_lpnt.plugin.spect.result_layers import ROLE_ORDER, ResultLayers
from napari_lpnt.plugin.spect.session import (
    DEFAULT_ROLES,
    LAYER_NAMES,
    ScanEvaluation,
    ScanInputs,
    ScoringOptions,
    SpectDockState,
    SpectSession,
)
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.spect.cohort import Sex
    from napari_lpnt.spect.measurement import Reference
    from napari_lpnt.spect.regions import SbrRegions
    from napari_lpnt.spect.registered_scan import RegisteredScan

_SESSION_JOB_KEYS = ("register", "regions", "measure")


class SpectWorkspace(QObject):
    """Controller of the DaT SPECT dock. All sessions share one set of result layers.

    Parameters
    ----------
    viewer : ViewerModel
        Viewer. The state of a previous dock is recovered from its layers.
    jobs : JobRunner
        Runner for registration and measurement, and the Qt parent.

    Attributes
    ----------
    layers : ResultLayers
    registration_refused : Signal(str)
        Emitted with the cause when a scan receives a provisional placement instead.
    """

    changed = Signal()
    status_changed = Signal(str)
    regions_layer_bound = Signal(object)
    registration_refused = Signal(str)

    def __init__(self, viewer: ViewerModel, jobs: JobRunner) -> None:
        super().__init__(jobs)
        self._viewer, self._jobs = viewer, jobs
        self._registry = LayerRegistry[SpectSession](viewer, "spect")
        sessions = self._registry.list_sessions()
        self._state = sessions[0].dock_state if sessions else SpectDockState()
        self.layers = ResultLayers(self._registry, self._state, self.regions_layer_bound.emit)

    @property
    def sessions(self) -> list[SpectSession]:
        return self._state.sessions

    @property
    def session(self) -> SpectSession | None:
        """The active session."""
        return self._state.active_session

    @property
    def scoring(self) -> ScoringOptions:
        """The common scoring options, with the active session's subject data."""
        return self.session.get_scoring() if self.session else self._state.scoring

    @property
    def has_follow_up(self) -> bool:
        """Whether the active scan is one of several that were declared to be of one person."""
        sessions = self._state.follow_up_sessions
        return len(sessions) > 1 and self.session in sessions

    def set_follow_up(self, sessions: Sequence[SpectSession]) -> None:
        """Declare `sessions` to be the visits of one person. Later scans are not included."""
        self._state.follow_up_sessions = tuple(sessions)
        self.update_results()

    def list_registered_sessions(self) -> list[SpectSession]:
        """Return the registered sessions, except inactive ones whose scan layer was deleted."""
        return [
            session
            for session in self.sessions
            if session.registered and (session is self.session or self._find_scan_layer(session))
        ]

    def get_inputs(self) -> list[ScanInputs]:
        """Return the inputs of the active scan, then of its other visits; empty if unregistered."""
        self.read_painted_regions()
        if not (self.session and self.session.registered):
            return []
        visits = self._state.follow_up_sessions if self.has_follow_up else ()
        return [
            ScanInputs(session.registered, session.regions, session.get_scoring())
            for session in dict.fromkeys([self.session, *visits])
            if session.registered and session.regions
        ]

    def update_scoring(self, **fields: Any) -> None:
        """Replace `fields` of the common `ScoringOptions` and update the results."""
        self._state.scoring = replace(self._state.scoring, **fields)
        self.update_results()

    def add_session(self, layer: Image) -> None:
        """Create and activate a session if `layer` displays a static scan and is not bound."""
        scan = get_layer_scan(layer)
        is_bound = any(layer is self._find_scan_layer(session) for session in self.sessions)
        if scan and scan.frame_count == 1 and not is_bound:
            sex = cast("Sex | None", scan.sex)
            session = SpectSession(scan, layer.name, self._state, age=scan.age, sex=sex)
            update_layer_state(layer, dock="spect", session=session, role=LayerRole.SCAN)
            self.sessions.append(session)
            self.activate_session(session)

    def activate_session(self, session: SpectSession | None) -> None:
        """Display `session`, and drop other sessions that have no scan layer and no edits."""
        self.read_painted_regions()
        for key in _SESSION_JOB_KEYS:
            self._jobs.cancel_jobs(key)
        state, previous = self._state, self.session
        state.active_session, state.regions_snapshot = session, None
        # A calibration applies to one camera.
        if previous and session and previous.scan.protocol != session.scan.protocol:
            state.scoring = replace(state.scoring, calibration="")
        state.sessions = [
            other
            for other in self.sessions
            if other is session or other.has_edited_regions or self._find_scan_layer(other)
        ]
        state.follow_up_sessions = tuple(s for s in state.follow_up_sessions if s in state.sessions)
        for layer in self.layers.clear_layers(ROLE_ORDER):
            if session:
                update_layer_state(layer, session=session)
        if session:
            self._update_scan_visibility(session)
        self._registry.activate_session(session)
        self.status_changed.emit("")
        self.update_results()

    def remove_session(self, session: SpectSession) -> None:
        """Remove `session` and its scan layer."""
        self.sessions.remove(session)
        if layer := self._find_scan_layer(session):
            self._viewer.layers.remove(layer)
        if session is self.session:
            self.activate_session(None)

    def start_registration(self, reference: Reference, in_mni: bool) -> None:
        """Register the active scan in the background, then measure it. Edited regions are kept.

        If the registration is refused, the scan receives a provisional placement to adjust.
        """
        session = self.session
        assert session

        def run_registration(progress: Progress) -> tuple[RegisteredScan, SbrRegions]:
            from napari_lpnt.spect.region_alignment import estimate_alignment
            from napari_lpnt.spect.regions import get_standard_regions
            from napari_lpnt.spect.registered_scan import register_scan

            try:
                registered = register_scan(session.scan, in_mni, progress)
            except InputError as error:
                registered = estimate_alignment(session.scan, format_error(error), progress)
            return registered, get_standard_regions(reference)

        def on_success(result: tuple[RegisteredScan, SbrRegions]) -> None:
            registered, regions = result
            self.read_painted_regions()
            if session.regions and session.regions.describe_edits():
                regions = session.regions
            self.reset_alignment(registered, regions)
            if registered.registration_error:
                self.registration_refused.emit(registered.registration_error)
            elif len(self.sessions) == 1:
                self.status_changed.emit("Registered. Check that the regions lie on the striata.")

        def on_error(error: BaseException) -> bool:
            self.read_painted_regions()
            session.registered = session.initial_registered = None
            session.evaluation = ScanEvaluation(error_message=get_error_message(error))
            self.activate_session(session)
            return False

        self._jobs.start_job(
            run_registration, on_success, "Registering", key="register", on_error=on_error
        )

    def reset_alignment(self, registered: RegisteredScan, regions: SbrRegions) -> None:
        """Give the active session a new initial placement, and display the default layers."""
        assert self.session
        self.session.initial_registered = registered
        for role in DEFAULT_ROLES - self.layers.enabled_roles:
            self.layers.enable_role(role)
        self.set_regions(regions, registered)
        self._update_scan_visibility(self.session)

    def set_regions(self, regions: SbrRegions, registered: RegisteredScan | None = None) -> None:
        """Replace the `regions` of the active session, and its placement if given."""
        assert self.session
        self.session.regions = regions
        self.session.registered = registered or self.session.registered
        self.layers.enable_role(LayerRole.REGIONS)
        self.update_results()

    def show_layer(self, role: LayerRole) -> None:
        """Display the result layer of `role`, instead of any other map."""
        self.layers.enable_role(role)
        self.layers.hide_other_maps(role)
        self.update_results()

    def move_to_region(self, region: str, side: Side | None) -> None:
        """Move the views to `region`, a key of `ROW_LABELS`, by default on the lower side."""
        from napari_lpnt.spect.regions import LABELS

        if not (self.session and (measured := self.session.evaluation.measured)):
            return
        side = side or measured.ratios.lower_side
        side_labels = {name: label for (name, key), label in LABELS.items() if key == side}
        labels = [label for name, label in side_labels.items() if name.endswith(region)]
        points, values = measured.regions.labeled_voxels
        if len(points := points[np.isin(values, labels or list(side_labels.values()))]):
            distances = np.linalg.norm(points - points.mean(axis=0), axis=1)
            self.layers.move_views(points[distances.argmin()])

    def read_painted_regions(self) -> bool:
        """Copy edits from the regions layer, even if deleted, and return whether there were any."""
        session = self.session
        if not (session and session.regions):
            return False
        if (labels := self.layers.read_painted_labels()) is not None:
            session.regions = session.regions.replace_labels(labels)
        return labels is not None

    def update_results(self) -> None:
        """Recompute the ratios, the assessment and the result layers in the background."""
        session, inputs, roles = self.session, self.get_inputs(), self.layers.enabled_roles
        self.changed.emit()
        if not (session and inputs):
            return

        def compute_results(_: Progress) -> tuple[ScanEvaluation, dict[LayerRole, LayerData]]:
            from napari_lpnt.plugin.spect.display import build_result_layers
            from napari_lpnt.plugin.spect.evaluation import evaluate_visits

            evaluation = evaluate_visits(inputs)
            return evaluation, build_result_layers(inputs[0], evaluation, roles)

        def on_success(result: tuple[ScanEvaluation, dict[LayerRole, LayerData]]) -> Iterator[None]:
            session.evaluation, layers = result
            self.layers.clear_layers(LAYER_NAMES.keys() - layers.keys())
            self.changed.emit()
            for role in filter(layers.__contains__, ROLE_ORDER):
                is_enabled = role in self.layers.enabled_roles
                is_new = is_enabled and self.layers.find_layer(role) is None
                if is_new:
                    # Adding a layer takes over 0.1 s, so run the event loop before and after it.
                    yield
                if session is not self.session:
                    return
                if role is LayerRole.REGIONS and self.read_painted_regions():
                    self.update_results()
                    return
                if is_enabled and self.layers.update_layer(role, layers[role]):
                    yield

        self._jobs.start_job(compute_results, on_success, key="measure", quiet=True)

    def _find_scan_layer(self, session: SpectSession) -> Any:
        return self._registry.find_layer(LayerRole.SCAN, session)

    def _update_scan_visibility(self, session: SpectSession) -> None:
        if layer := self._find_scan_layer(session):
            set_visible(layer, session.registered is None)
