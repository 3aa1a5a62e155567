"""Step 3: the challenge time, the settings and the Fit button."""

from qtpy.QtCore import Signal

from napari_lpnt.io.pet.settings_file import read_settings
from napari_lpnt.pet.settings import PAPER_PRESET, SETTING_INFO, Settings
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import (
    CollapsibleSection,
    ValueComboBox,
    WrappedLabel,
    create_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.pet.challenge_controls import ChallengeControls, describe_events
from napari_lpnt.plugin.widgets.pet.rest_menu import RestControls
from napari_lpnt.plugin.widgets.pet.settings_form import (
    FORM_SECTIONS,
    SettingsForm,
    list_unused_settings,
)

_DEFAULT_PRESET = {name: SETTING_INFO[name].default for name in PAPER_PRESET}


class FitStep(Step):
    """Controls that edit the settings and request a fit."""

    fit_requested = Signal()
    library_requested = Signal()

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        super().__init__("3  Fit")
        self._dock, self._workspace = dock, workspace
        self._displayed_settings: Settings | None = None
        self.challenge = ChallengeControls(dock, workspace)
        self.preset_combo = ValueComboBox(
            {"Calibrated": _DEFAULT_PRESET, "The paper's": PAPER_PRESET},
            "Calibrated: noise weights, γ ≥ 0, and thresholds from the scan's own replicates.\n"
            "The paper's: Liu and Morris's analysis, which marks more null voxels.",
        )
        self.fit_button = create_button(
            "Fit", "Fit MRTM and lp-ntPET, and calibrate the test on this scan."
        )
        self.hint_label = WrappedLabel()
        self.hint_label.setStyleSheet("font-style: italic;")
        self.library_button = create_button("Plot the library", "Plot every candidate response.")
        self.load_button = create_button(
            "Load settings…", "Use the settings of a file, or of an earlier export."
        )
        on_edit = dock.create_slot(self._commit_edits)
        self.forms = [SettingsForm(names, on_edit) for names in FORM_SECTIONS]
        library_form, *other_forms = (form.native for form in self.forms)
        self.settings_section = CollapsibleSection(
            "Settings",
            "The library of responses, the model, motion and the calibration.",
            library_form,
            create_row(self.library_button, self.load_button),
            *other_forms,
        )
        self.rest = RestControls(dock, workspace)
        controls = (self.challenge.edit, self.challenge.menu, self.rest.menu)
        challenge_row = create_row("Challenge (min)", *controls, stretches=[4, 3, 4])
        fit_row = create_row(self.fit_button, self.preset_combo, stretches=[2])
        self.add_widgets(challenge_row, fit_row, self.hint_label, self.settings_section)
        self.challenge.edit.editingFinished.connect(on_edit)
        dock.connect_signal(self.preset_combo.activated, self._apply_preset)
        dock.connect_signal(
            self.fit_button.clicked, lambda: self._commit_and_emit(self.fit_requested)
        )
        dock.connect_signal(
            self.library_button.clicked, lambda: self._commit_and_emit(self.library_requested)
        )
        dock.connect_signal(self.load_button.clicked, self._load_settings)

    def _commit_edits(self) -> None:
        """Apply the pending edits. An invalid edit raises, and remains in its control."""
        edits = {name: value for form in self.forms for name, value in form.get_edits().items()}
        edits |= self.challenge.get_edits()
        if (session := self._workspace.session) and edits:
            session.settings = session.settings.changed(**edits)
            if self._dock.status.is_error:
                self._dock.status.show_message("")
            self._workspace.changed.emit()

    def _apply_preset(self) -> None:
        """Apply the preset and refit, since its thresholds are invalid for the other's fit."""
        session = self._workspace.active_session
        session.settings = session.settings.changed(
            **self.preset_combo.get_value(), voxel_rate=None
        )
        if session.list_changed_inputs() and not session.get_fit_prerequisite():
            self.fit_requested.emit()
        self._workspace.changed.emit()

    def _commit_and_emit(self, signal: Signal) -> None:
        """Commit pending edits, then emit `signal`."""
        self._commit_edits()
        signal.emit()

    def _load_settings(self) -> None:
        if path := prompt_open_path(self, "Open settings", "Settings (*.json)"):
            session, settings = self._workspace.active_session, read_settings(path)
            if settings.challenge is None:
                settings = settings.changed(challenge=session.settings.challenge)
            session.settings = settings
            self._workspace.changed.emit()
            self._dock.status.show_message(f"Loaded the settings of {path.name}.")

    def refresh(self, session: PetSession | None) -> None:
        has_data = session and not session.missing_scan_message
        self.set_prerequisite(None if has_data else "Open a scan first.")
        if session is None:
            return
        settings = session.settings
        if settings is not self._displayed_settings:
            self._displayed_settings = settings
            self.challenge.set_values(settings)
            model_names = ("weights", "sign", "t_star")
            is_paper = all(getattr(settings, name) == PAPER_PRESET[name] for name in model_names)
            self.preset_combo.set_value(PAPER_PRESET if is_paper else _DEFAULT_PRESET)
            unused_names = list_unused_settings(settings, session.is_image)
            for form in self.forms:
                form.set_values(settings, unused_names)
        self.challenge.update_menu(session)
        self.rest.refresh(session)
        prerequisite = session.get_fit_prerequisite()
        changed = " and ".join(session.list_changed_inputs())
        stale_hint = changed and f"The {changed} changed, so the result is out of date."
        rest_source = session.rest and session.rest.data.source
        rest_hint = f"Rest scan: {rest_source.name}." if rest_source else ""
        self.hint_label.setText(
            " ".join(filter(None, [describe_events(settings), rest_hint, stale_hint, prerequisite]))
        )
        self.fit_button.setText("Fit again" if changed else "Fit")
        needs_fit = bool(changed) or session.fit_result is None
        set_highlighted(self.fit_button, needs_fit and not prerequisite)
        # The "open" job may be reading this session's rest scan.
        self.fit_button.setEnabled(not any(map(self._dock.jobs.is_running, ("fit", "open"))))
