"""The list of outlying controls, which are excluded from the limits until they are accepted."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QListWidget, QListWidgetItem, QVBoxLayout, QWidget

from napari_lpnt.plugin.widgets.controls import WrappedLabel
from napari_lpnt.plugin.widgets.spect.quality_label import set_severity_style

if TYPE_CHECKING:
    from napari_lpnt.spect.cohort import OutlierNote

_MAX_VISIBLE_ROW_COUNT = 3
_SUBJECT_ROLE = Qt.ItemDataRole.UserRole


class OutlierList(QWidget):
    """One checkbox per outlying control. Hidden while there are none.

    Attributes
    ----------
    accepted_changed : Signal(tuple of str)
        Emitted with the checked subjects.
    subject_selected : Signal(str)
    """

    accepted_changed = Signal(object)
    subject_selected = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._notes: dict[str, OutlierNote | None] = {}
        heading = WrappedLabel("Outlying controls. Tick any to keep, and train again.")
        set_severity_style(heading, "warning")
        self.list_widget = QListWidget()
        self.list_widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list_widget.itemChanged.connect(self._emit_accepted)
        self.list_widget.currentItemChanged.connect(
            lambda item, _: item and self.subject_selected.emit(item.data(_SUBJECT_ROLE))
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addWidget(heading)
        layout.addWidget(self.list_widget)

    def set_outliers(self, notes: Iterable[OutlierNote], accepted: tuple[str, ...]) -> None:
        """List the subjects of `notes`, and the `accepted` ones, for which training has no note."""
        previous_notes = {subject: self._notes.get(subject) for subject in accepted}
        self._notes = previous_notes | {note.subject: note for note in notes}
        with QSignalBlocker(self.list_widget):
            self.list_widget.clear()
            for subject, note in self._notes.items():
                item = QListWidgetItem(f"{subject}, {note.finding}" if note else subject)
                item.setToolTip(f"<qt>{escape(note.message if note else subject)}</qt>")
                item.setData(_SUBJECT_ROLE, subject)
                states = Qt.CheckState
                item.setCheckState(states.Checked if subject in accepted else states.Unchecked)
                self.list_widget.addItem(item)
        row_count = min(len(self._notes), _MAX_VISIBLE_ROW_COUNT)
        self.list_widget.setFixedHeight(row_count * max(self.list_widget.sizeHintForRow(0), 0) + 6)
        self.setVisible(bool(self._notes))

    def _emit_accepted(self) -> None:
        items = map(self.list_widget.item, range(self.list_widget.count()))
        checked = (item for item in items if item.checkState() == Qt.CheckState.Checked)
        self.accepted_changed.emit(tuple(item.data(_SUBJECT_ROLE) for item in checked))
