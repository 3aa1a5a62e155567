"""Step 2: visual review of each registration, and labelling of the scan."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QSize
from qtpy.QtWidgets import QBoxLayout, QHeaderView

from napari_lpnt.errors import USER_ERRORS, format_error
from napari_lpnt.plugin.layers.canvas import fit_visible_layers, move_to_point, show_plane
from napari_lpnt.plugin.layers.state import LayerData, LayerRole, get_layer_grid
from napari_lpnt.plugin.layers.visibility import has_hidden_reason, set_visible
from napari_lpnt.plugin.preload import import_napari_dependencies
from napari_lpnt.plugin.spect.display import STRIATAL_POINT_MM, build_review_layers
from napari_lpnt.plugin.widgets.cohort.source import SourceStep
from napari_lpnt.plugin.widgets.controls import WrappedLabel, create_button, create_row
from napari_lpnt.plugin.widgets.dialogs import prompt_save_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.spect.quality_label import QualityLabel, set_severity_style
from napari_lpnt.plugin.widgets.table import TableView
from napari_lpnt.report.spect_style import SEVERITY_COLORS
from napari_lpnt.report.spect_table import get_severity
from napari_lpnt.spect.quality_report import QualityReport
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.io.spect.cohort_table import CohortEntry, CohortTable
    from napari_lpnt.io.spect.review_labels import ReviewLabel

# The layers and the quality check, or the cause of the failure.
type _ReviewResult = tuple[list[LayerData], QualityReport] | str
# Text and tooltip of the button of each label.
_LABEL_BUTTONS: dict[ReviewLabel, tuple[str, str]] = {
    "normal": ("Normal", "Accept the registration and label the scan normal, as a control."),
    "abnormal": ("Abnormal", "Accept the registration and label the scan abnormal."),
    "accepted": ("Accept", "Accept the registration and keep the table's diagnosis."),
    "excluded": ("Exclude", "Exclude this scan from training and comparisons."),
}
# In the order of `build_review_layers`.
_LAYER_SUFFIXES = {LayerRole.REGISTERED_SCAN: "scan", LayerRole.REGIONS: "regions"}
_COLUMNS = {
    "Subject": "The table's subject and visit.",
    "Age": "Years.",
    "Diagnosis": "From the table, or as labelled here.",
    "QC": "The quality check. A scan that fails is left out of training.",
    "Review": "Whether the registration was accepted.",
}
_MIN_TABLE_HEIGHT_PX = 86


class _StretchingTable(TableView):
    """Requests only its minimum height, so that it never makes the dock scroll."""

    def sizeHint(self) -> QSize:
        return QSize(super().sizeHint().width(), self.minimumHeight())


class ReviewStep(Step):
    """Ratios are not displayed, so that the labels are independent of the methods under test."""

    def __init__(self, dock: Dock, source: SourceStep) -> None:
        super().__init__("2  Review")
        self._dock, self._source = dock, source
        self.row_index: int | None = None
        self._is_displayed = False
        self._measurement_options: tuple[str | None, str | None] | None = None
        self._output_path: Path | None = None
        self.table = _StretchingTable("The cohort's scans. Click one to display its registration.")
        self.table.setMinimumHeight(_MIN_TABLE_HEIGHT_PX)
        self.table.horizontalHeader().setStretchLastSection(False)
        self.caption_label, self.quality_label = WrappedLabel(), QualityLabel()
        # Results of the scans displayed so far, which supersede the table's.
        self._quality_by_row: dict[int, QualityReport | None] = {}
        self.previous_button = create_button(
            "◀", "Show the previous scan.", dock.create_slot(partial(self._move_selection, -1))
        )
        self.next_button = create_button(
            "▶",
            "Show the next scan or, initially, the first unreviewed scan.",
            dock.create_slot(partial(self._move_selection, 1)),
        )
        self.label_buttons = {
            label: create_button(
                text,
                f"{tooltip}\nThe label is saved immediately.",
                dock.create_slot(partial(self._save_label, label)),
            )
            for label, (text, tooltip) in _LABEL_BUTTONS.items()
        }
        for button in (self.previous_button, self.next_button):
            button.setFixedWidth(28)
        self.add_widgets(
            self.table,
            self.caption_label,
            self.quality_label,
            create_row(self.previous_button, self.next_button, *self.label_buttons.values()),
        )
        for layout, widget in ((self.layout(), self.body), (self.body.layout(), self.table)):
            assert isinstance(layout, QBoxLayout)
            layout.setStretchFactor(widget, 1)
        self.table.row_selected.connect(self.show_scan)
        dock.connect_signal(source.opened, self._reset_review)
        dock.connect_signal(source.changed, self._refresh_table)
        dock.connect_signal(dock.jobs.busy_changed, self._update_buttons)
        dock.connect_signal(dock.jobs.result_delivered, self._update_buttons)
        dock.connect_event(dock.viewer.layers.events, self._update_buttons)
        self._reset_review()

    @property
    def _entries(self) -> tuple[CohortEntry, ...]:
        return self._source.table.entries if self._source.table else ()

    def show_scan(self, row_index: int) -> None:
        """Register the scan at `row_index` in the background and display it."""
        entry, files = self._entries[row_index], self._source.get_files()
        options = files.reference, files.orientation
        if options != self._measurement_options:
            self._quality_by_row.clear()
        self.row_index, self._measurement_options = row_index, options
        self.quality_label.setText("Registering…")
        set_severity_style(self.quality_label, "none")
        self.table.selectRow(row_index)
        # The previous scan must not remain visible under the new caption.
        self._is_displayed = False
        for layer in self._list_layers():
            set_visible(layer, False)
        title = f"{row_index + 1} of {len(self._entries)}: {entry.subject}"
        # The path distinguishes several reconstructions of one study.
        short_path = "/".join(entry.scan_path.parts[-2:]) if entry.scan_path else None
        caption_parts = [title, short_path, entry.provenance.protocol]
        self.caption_label.setText(", ".join(filter(None, caption_parts)))
        reference = files.reference or (self._source.table and self._source.table.reference)

        def build_layers(progress: Progress) -> _ReviewResult:
            from napari_lpnt.workflows.spect.measurement import measure_scan

            if entry.scan_path is None:
                return entry.scan.missing_message
            try:
                measured = measure_scan(
                    entry.scan_path,
                    reference or "occipital",
                    orientation=files.orientation,
                    progress=progress,
                )
            except USER_ERRORS as error:
                return format_error(error)
            import_napari_dependencies()
            layers = build_review_layers(measured.registered, measured.regions)
            return layers, measured.measurement.quality

        def on_success(result: _ReviewResult) -> Iterator[None]:
            if isinstance(result, str):
                self.caption_label.setText(f"{title} failed, and will be excluded. {result}")
                self._quality_by_row[row_index] = None
                self.quality_label.show_quality(None)
            else:
                layers, self._quality_by_row[row_index] = result
                yield from self._display_layers(layers, entry.subject)
                self.quality_label.show_quality(self._quality_by_row[row_index])
            self._refresh_table()

        # A progress bar would move the buttons between two clicks.
        self._dock.jobs.start_job(build_layers, on_success, key="review", quiet=True)
        self._update_buttons()

    def show_subject(self, subject: str) -> None:
        """Display the first scan of `subject`, if it has any."""
        for row_index, entry in enumerate(self._entries):
            if entry.subject == subject and entry.scan_path:
                self.show_scan(row_index)
                return

    def _display_layers(self, layers: list[LayerData], subject: str) -> Iterator[None]:
        viewer, registry = self._dock.viewer, self._dock.registry
        if len(self._list_layers()) < len(layers):
            self._remove_layers()
            for layer_data in layers:
                grid = get_layer_grid(registry.update_layer(layer_data))
                yield
            show_plane(viewer, "axial")
            if grid:
                move_to_point(viewer, STRIATAL_POINT_MM, grid)
            fit_visible_layers(viewer)
            yield
        # All scans are on the MNI grid, and replacing data is much faster than adding layers.
        for layer_data, (role, suffix) in zip(layers, _LAYER_SUFFIXES.items(), strict=True):
            layer = registry.update_layer(layer_data)
            layer.name = f"Review {subject} {suffix}"
            set_visible(layer, True)
            if role is LayerRole.REGIONS:
                layer.editable, layer.contour = False, 1
        self._is_displayed = True
        self._update_buttons()

    def _list_layers(self) -> list[Any]:
        return list(filter(None, map(self._dock.registry.find_layer, _LAYER_SUFFIXES)))

    def _remove_layers(self) -> None:
        for layer in self._list_layers():
            self._dock.viewer.layers.remove(layer)

    def _reset_review(self) -> None:
        self.row_index, self._output_path, self._is_displayed = None, None, False
        self._remove_layers()
        self._quality_by_row.clear()
        self.quality_label.show_quality(None)
        self.caption_label.setText("Press ▶ to check each registration.")
        table = self._source.table
        if table is None:
            self.set_prerequisite("Open a cohort table, or create one from an archive.")
        else:
            self.set_prerequisite(None if table.has_scans else "This table has no scans to review.")
        self._refresh_table()

    def _get_quality_status(self, row_index: int) -> str | None:
        if row_index in self._quality_by_row:
            quality = self._quality_by_row[row_index]
            return quality.status if quality else "fail"
        quality = self._entries[row_index].quality
        return quality.status if quality.checks else None

    def _refresh_table(self) -> None:
        states = {True: "accepted", False: "excluded", None: None}
        statuses = list(map(self._get_quality_status, range(len(self._entries))))
        row_counts = Counter(entry.subject for entry in self._entries)
        rows = [
            (
                f"{entry.subject}, visit {entry.visit}"
                if entry.visit and row_counts[entry.subject] > 1
                else entry.subject,
                entry.age,
                entry.diagnosis,
                status,
                states[entry.is_accepted],
            )
            for entry, status in zip(self._entries, statuses, strict=True)
        ]
        scroll_position = self.table.verticalScrollBar().value()
        self.table.set_rows(_COLUMNS, rows)
        self.table.set_cell_colors(
            {
                (row_index, list(_COLUMNS).index("QC")): SEVERITY_COLORS[get_severity(status)]
                for row_index, status in enumerate(statuses)
                if status in ("warn", "fail")
            }
        )
        self.table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.table.verticalScrollBar().setValue(scroll_position)
        if self.row_index is not None and self.row_index < len(rows):
            self.table.selectRow(self.row_index)
            files = self._source.get_files()
            if self._measurement_options != (files.reference, files.orientation):
                self.show_scan(self.row_index)
        self._update_buttons()

    def _update_buttons(self) -> None:
        """Enable the buttons. A scan can be accepted only while it is displayed."""
        index, entries, layers = self.row_index, self._entries, self._list_layers()
        has_scan = index is not None and index < len(entries) and bool(entries[index].scan_path)
        is_ready = has_scan and not any(map(self._dock.jobs.is_running, ("review", "label")))
        is_displayed = (
            self._is_displayed
            and len(layers) == len(_LAYER_SUFFIXES)
            and not any(has_hidden_reason(layer, "inactive_dock") for layer in layers)
        )
        for label, button in self.label_buttons.items():
            button.setEnabled(is_ready and (label == "excluded" or is_displayed))
        self.previous_button.setEnabled(bool(index))
        self.next_button.setEnabled(index != len(entries) - 1)

    def _move_selection(self, offset: int) -> None:
        if self.row_index is None:
            states = [entry.is_accepted for entry in self._entries]
            self.show_scan(states.index(None) if None in states else 0)
        else:
            self.show_scan(self.row_index + offset)

    def _save_label(self, label: ReviewLabel) -> None:
        from napari_lpnt.io.spect.review_labels import is_review_table, save_review_label

        index, files = self.row_index, self._source.get_files()
        if index is None or (scan_path := self._entries[index].scan_path) is None:
            return
        table_path, diagnosis = files.table_path, self._entries[index].diagnosis
        if self._output_path is None and is_review_table(table_path):
            self._output_path = table_path
        default_path = table_path.with_name(f"{table_path.stem}_reviewed.tsv").absolute()
        output_path = self._output_path or prompt_save_path(
            self, "Save the labels in a copy of the table", str(default_path), "Table (*.tsv)"
        )
        if output_path is None:
            return

        def write_label(_: Progress) -> CohortTable:
            save_review_label(table_path, output_path, index, scan_path, label, diagnosis)
            return replace(files, table_path=output_path).read_table()

        def on_success(table: CohortTable) -> None:
            self._output_path = output_path
            self._source.update_table(table)
            if self.row_index == index < len(table.entries) - 1:
                self.show_scan(index + 1)
            else:
                self._dock.status.show_message(f"The labels are saved in {output_path}.")

        self._dock.jobs.start_job(write_label, on_success, key="label", quiet=True)
        self._update_buttons()
