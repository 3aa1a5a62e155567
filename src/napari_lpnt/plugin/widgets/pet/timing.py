"""Editor for the frame times, injection time, isotope and decay correction."""

import numpy as np
from magicgui.widgets import Table
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QHeaderView, QLineEdit, QTableWidget

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.isotopes import HALF_LIFE_MIN
from napari_lpnt.io.metadata.acquisition import Acquisition
from napari_lpnt.io.metadata.frame_timing import open_timing
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.plugin.pet.session import PetSession
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import (
    CollapsibleSection,
    UnitSpinBox,
    ValueComboBox,
    create_button,
    create_row,
)
from napari_lpnt.plugin.widgets.dialogs import prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.opening import open_with_prompts

_TIMING_FILTER = "Timing (*.json *.sif *.acqtimes *.tsv *.csv *.xlsx *.txt);;All files (*)"


class TimingPanel(CollapsibleSection):
    """Timing controls, which expand automatically while required metadata is missing."""

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self.schedule_edit = QLineEdit()
        self.schedule_edit.setPlaceholderText("10x60, 27x180")
        self.schedule_edit.setToolTip("Type the frames as count x seconds, from the injection on.")
        self.file_button = create_button("File…", "Read the frame times from a sidecar or a table.")
        self.isotope_combo = ValueComboBox(
            {"Isotope?": None} | {name: name for name in HALF_LIFE_MIN},
            "The isotope. Its half-life sets the frame weights.",
        )
        self.decay_combo = ValueComboBox(
            {"Decay-corrected?": None, "Decay-corrected": True, "Not corrected": False},
            "Whether the values are corrected for decay. If they are not, the fit corrects them.",
        )
        self.injection_spin = UnitSpinBox(
            -600,
            600,
            "When the tracer was injected, in minutes after the first frame starts.\n"
            "Negative if the scan began later. Changing it shifts every frame.",
            unit="min",
            decimals=2,
            step=0.25,
        )
        self.table = Table(tooltip="Seconds after injection. Edit a cell, or paste two columns.")
        self.table.native.setFixedHeight(130)
        self.table.native.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.table.native.verticalHeader().setDefaultSectionSize(20)
        self.table.native.setStyleSheet("QHeaderView::section { padding: 1px 4px; }")
        super().__init__(
            "Timing",
            "The frame table, injection time, isotope and decay correction.",
            create_row("Frames", self.schedule_edit, self.file_button, stretches=[3]),
            create_row(self.isotope_combo, self.decay_combo),
            create_row("Injection after scan start", self.injection_spin),
            self.table.native,
        )
        self._dock, self._workspace = dock, workspace
        self._displayed_timing: tuple[PetSession, Frames | None] | None = None
        self._is_incomplete = False
        dock.connect_signal(self.schedule_edit.editingFinished, self._apply_schedule)
        dock.connect_signal(self.file_button.clicked, self._load_timing_file)
        dock.connect_signal(
            self.isotope_combo.activated,
            lambda: self._set_metadata(isotope=self.isotope_combo.get_value()),
        )
        dock.connect_signal(
            self.decay_combo.activated,
            lambda: self._set_metadata(decay_corrected=self.decay_combo.get_value()),
        )
        dock.connect_signal(self.injection_spin.valueChanged, self._apply_injection_time)
        dock.connect_signal(self.table.native.itemChanged, self._apply_table)

    def refresh(self, session: PetSession) -> None:
        data = session.data
        self.isotope_combo.set_value(data.isotope)
        self.decay_combo.set_value(data.decay_corrected)
        self.injection_spin.setEnabled(data.frames is not None)
        if self._displayed_timing != (session, data.frames):
            self._displayed_timing, session.timing_error = (session, data.frames), None
            self._show_frames(data.frames, session.frame_count)
        is_incomplete = session.get_timing_prerequisite() is not None
        if is_incomplete != self._is_incomplete:
            self._is_incomplete = is_incomplete
            if is_incomplete:
                self.expand()
            elif not self.table.native.hasFocus():
                self.collapse()

    def _show_frames(self, frames: Frames | None, frame_count: int) -> None:
        cells = [["", ""]] * frame_count
        if frames is not None:
            times_s = np.column_stack([frames.start, frames.end]) * 60
            cells = [[f"{time_s:.9g}" for time_s in row] for row in times_s.round(6)]
        self.schedule_edit.clear()
        with QSignalBlocker(self.table.native):
            self.table.value = {
                "data": cells,
                "index": list(range(1, frame_count + 1)),
                "columns": ["Start (s)", "End (s)"],
            }
        self.injection_spin.set_number_silently(0 if frames is None else -frames.start[0])

    def _set_metadata(self, **fields: object) -> None:
        session = self._workspace.active_session
        session.options = session.options.replace_fields(**fields)
        self._workspace.update_acquisition(**fields)

    def _set_frames(self, frames: Frames) -> None:
        session = self._workspace.active_session
        if len(frames) != session.frame_count:
            raise InputError(
                f"The timing has {len(frames)} frames, but {session.name} has "
                f"{session.frame_count}. Enter the timing of this scan."
            )
        session.options = session.options.replace_fields(
            timing=frames, ignore_timing=False, injection_offset=None
        )
        self._dock.status.show_message("")
        self._workspace.update_acquisition(frames=frames)

    def _apply_schedule(self) -> None:
        if self.schedule_edit.text().strip():
            self._set_frames(Frames.from_schedule(self.schedule_edit.text()))

    def _apply_injection_time(self) -> None:
        if (frames := self._workspace.active_session.data.frames) is not None:
            self._set_frames(frames.shift_times(-self.injection_spin.value() - frames.start[0]))

    def _apply_table(self) -> None:
        """Apply the edited table. An invalid table keeps its contents and blocks the fit."""
        session, table = self._workspace.active_session, self.table.native
        times_s = np.array([_parse_row(table, index) for index in range(session.frame_count)])
        try:
            self._set_frames(Frames(*times_s.T / 60))
        except InputError as error:
            session.timing_error = str(error)
            self._workspace.changed.emit()

    def _load_timing_file(self) -> None:
        session = self._workspace.active_session
        if path := prompt_open_path(self, "Open the frame times", _TIMING_FILTER):
            session.imported_paths.add(path)

            def apply_acquisition(acquisition: Acquisition) -> None:
                self._set_frames(acquisition.require_frames(path))
                for field in ("isotope", "decay_corrected"):
                    if getattr(session.data, field) is None:
                        self._set_metadata(**{field: getattr(acquisition, field)})
                self._dock.status.show_message(" ".join(note.message for note in acquisition.notes))

            open_with_prompts(
                self._dock,
                lambda options, _: open_timing(path, options.time_unit),
                apply_acquisition,
                ScanOptions(),
            )


def _parse_row(table: QTableWidget, row_index: int) -> list[float]:
    """Return a row's start and end in seconds, or NaN, which `Frames` reports by frame number."""
    cells = (table.item(row_index, column_index) for column_index in (0, 1))
    try:
        return [float(cell.text() if cell else "") for cell in cells]
    except ValueError:
        return [np.nan, np.nan]
