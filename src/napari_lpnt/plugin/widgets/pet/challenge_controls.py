"""Controls for the events of a scan: typed challenge times, an events file, or a supplied h(t)."""

import re
from pathlib import Path

from qtpy.QtWidgets import QLineEdit

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.metadata.events import Event, read_events
from napari_lpnt.pet.analysis.events import format_event
from napari_lpnt.pet.settings import SETTING_INFO, Settings
from napari_lpnt.plugin.pet.session import EVENT_DEFAULTS, PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import create_menu_button
from napari_lpnt.plugin.widgets.dialogs import TABLE_FILTER, prompt_choice, prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.workflows.pet.events import apply_events, apply_events_file, apply_response_file


class ChallengeControls:
    """The `edit` of the challenge times, and the `menu` of their other sources."""

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._displayed_text = ""
        self.edit = QLineEdit()
        self.edit.setToolTip(SETTING_INFO["challenge"].description)
        self.edit.setPlaceholderText("e.g. 40")
        self.edit.setMinimumWidth(50)
        entries = {
            "From the scan's events.tsv": (
                "Use the onsets and durations in the BIDS events file of this scan.",
                dock.create_slot(self._use_scan_events),
            ),
            "From an events file…": (
                "A table with onset, duration and trial_type, in seconds from the first frame.",
                dock.create_slot(self._open_events_file),
            ),
            "Response h(t) from a file…": (
                "A table of time and h, which replaces the library of responses.",
                dock.create_slot(self._open_response_file),
            ),
            "Use only the typed times": (
                "Discard the durations, the names, the contrast and any supplied response.",
                dock.create_slot(lambda: workspace.update_settings(**EVENT_DEFAULTS)),
            ),
        }
        self.menu = create_menu_button("Events", "Task blocks, or a known response.", entries)

    def set_values(self, settings: Settings) -> None:
        self._displayed_text = ", ".join(f"{time_min:.5g}" for time_min in settings.challenges)
        self.edit.setText(self._displayed_text)

    def update_menu(self, session: PetSession) -> None:
        """Hide the entries that do not apply to `session`."""
        scan_events_action, *_, reset_action = self.menu.menu().actions()
        scan_events_action.setVisible(session.is_image)
        reset_action.setVisible(any(getattr(session.settings, name) for name in EVENT_DEFAULTS))

    def get_edits(self) -> dict[str, object]:
        """Return the edited `challenge`, or nothing, which keeps the unrounded setting."""
        if (text := self.edit.text().strip()) == self._displayed_text:
            return {}
        times = re.sub(r"\s*min(ute)?s?\b", "", text, flags=re.IGNORECASE)
        return {"challenge": times} if times else {"challenge": None, **EVENT_DEFAULTS}

    def _get_frames(self) -> Frames:
        if (frames := self._workspace.active_session.data.frames) is None:
            raise InputError("Type or open the frame times first, under Timing.")
        return frames

    def _set_settings(self, settings: Settings) -> None:
        self._workspace.active_session.settings = settings
        self._dock.status.show_message("")
        self._workspace.changed.emit()

    def _use_scan_events(self) -> None:
        session, frames = self._workspace.active_session, self._get_frames()
        paths: list[Path] = []
        if session.is_image and session.scan.source:
            paths = [session.scan.source, *session.scan.later_run_sources]
        # The timing of a joined scan does not apply to a single run.
        options = session.options.replace_fields(timing=None) if paths[1:] else session.options

        def read_scan_events(_: object) -> list[Event]:
            events = [e for path in paths for e in inspect_scan(path, options).acquisition.events]
            return sorted(events, key=lambda event: event.onset_min)

        def apply_scan_events(events: list[Event]) -> None:
            if not events:
                raise InputError(f"{session.name} has no events.tsv with an event other than rest.")
            if (trial_types := self._prompt_trial_types(events)) is not None:
                self._set_settings(apply_events(session.settings, events, frames, trial_types))

        self._dock.jobs.start_job(read_scan_events, apply_scan_events, "Opening", key="events")

    def _open_events_file(self) -> None:
        settings, frames = self._workspace.active_session.settings, self._get_frames()
        if path := prompt_open_path(self.menu, "Open the events", TABLE_FILTER):
            self._workspace.active_session.imported_paths.add(path)
            trial_types = self._prompt_trial_types(list(read_events(path, float(frames.start[0]))))
            if trial_types is not None:
                self._set_settings(apply_events_file(settings, path, frames, trial_types))

    def _prompt_trial_types(self, events: list[Event]) -> list[str] | None:
        """Return the selected trial type, no type for all of them, or None if cancelled."""
        names = list(dict.fromkeys(event.trial_type for event in events if event.trial_type))
        if len(names) < 2:
            return []
        question = "Which events are to be fitted?"
        index = prompt_choice(self.menu, "Events", question, ["All trial types", *names])
        return None if index is None else [names[index - 1]] if index else []

    def _open_response_file(self) -> None:
        if path := prompt_open_path(self.menu, "Open the response h(t)", TABLE_FILTER):
            session = self._workspace.active_session
            session.imported_paths.add(path)
            self._set_settings(apply_response_file(session.settings, path))


def describe_events(settings: Settings) -> str:
    """Return what the challenge times alone do not show: durations, names and a supplied h(t)."""
    descriptions = []
    if settings.challenges and (settings.durations or settings.event_names):
        labels = (format_event(settings, index) for index in range(settings.event_count))
        descriptions.append(f"{'; '.join(labels)}.")
    if settings.response_curves:
        descriptions.append("A supplied h(t) replaces the library.")
    return " ".join(descriptions)
