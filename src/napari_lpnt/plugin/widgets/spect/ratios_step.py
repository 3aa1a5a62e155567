"""Step 3: the quality check, the binding ratios and their deviations from the controls."""

from html import escape
from typing import TYPE_CHECKING

from qtpy.QtCore import QModelIndex, Signal
from qtpy.QtWidgets import QHeaderView

from napari_lpnt.plugin.spect.session import SpectSession
from napari_lpnt.plugin.widgets.controls import WrappedLabel
from napari_lpnt.plugin.widgets.dock import Step
from napari_lpnt.plugin.widgets.spect.quality_label import QualityLabel
from napari_lpnt.plugin.widgets.table import TableView

if TYPE_CHECKING:
    from napari_lpnt.spect.measured import MeasuredScan

_TITLE = "3  Ratios"
_RATIO_COLUMNS = {
    "SBR": "Region mean / reference mean − 1. The putamen includes the pallidum.\n"
    "The Southampton SBR uses the total counts around each striatum, and has its own scale.",
    "R": "The patient's right, which is on the left of the image.",
    "L": "The patient's left, which is on the right of the image.",
    "Asym": "Asymmetry in %: right minus left, over their mean. Coloured by its z-score.",
}
_DEVIATION_COLUMNS = {
    "z R": "The right, in standard deviations from the controls' mean at this age.",
    "z L": "The left, in standard deviations from the controls' mean at this age.",
    "% R": "The right, in % from the controls' mean at this age.",
    "% L": "The left, in % from the controls' mean at this age.",
}
_COLUMN_SIDES = (None, "right", "left", None, "right", "left", "right", "left")
_Z_COLUMN_INDICES = (3, 4, 5)
_MAX_CELL_LENGTH = 4
_COMPACT_STYLE = "QTableView, QHeaderView { font-size: 8pt; }"
_SHORT_LABELS = {
    "anterior_putamen": "  anterior",
    "posterior_putamen": "  posterior",
    "putamen_to_caudate": "Put/caud",
    "southampton": "S'hampton",
}


class RatiosStep(Step):
    """Emits `region_selected` with the region of a clicked cell, and its side or None."""

    region_selected = Signal(str, object)

    def __init__(self) -> None:
        self.quality_label = QualityLabel()
        self.table = TableView(
            "Striatal binding ratios. Red is abnormal; amber is borderline or unusual.\n"
            "Click a cell to move the views to its region and to plot it against age."
        )
        header = self.table.horizontalHeader()
        header.setStretchLastSection(False)
        header.setMinimumSectionSize(20)
        self.table.verticalHeader().setMinimumSectionSize(1)
        self.table.verticalHeader().setDefaultSectionSize(self.table.fontMetrics().height() + 4)
        self.notes_label = WrappedLabel()
        self._regions: list[str] = []
        super().__init__(_TITLE, self.quality_label, self.table, self.notes_label)
        self.table.clicked.connect(self._emit_region_selected)
        self.table.activated.connect(self._emit_region_selected)

    def refresh_controls(self, session: SpectSession | None) -> None:
        if session and (measured := session.evaluation.displayed_scan):
            self.set_prerequisite(None)
            self._show_ratios(measured)
            return
        self.table.set_rows(_RATIO_COLUMNS, [])
        self.heading.setText(_TITLE)
        self.heading.setToolTip("")
        if session and session.evaluation.needs_acceptance:
            self.set_prerequisite(
                "Registration was refused. Check the regions in all three views, move them onto "
                "the striata if necessary, and accept the placement."
            )
        else:
            error_message = session.evaluation.error_message if session else None
            if error_message and session and session.registered:
                error_message += " Adjust, above, can move or resize the regions."
            self.set_prerequisite(error_message or "Register the scan.")

    def _show_ratios(self, measured: MeasuredScan) -> None:
        from napari_lpnt.report import spect_table
        from napari_lpnt.report.spect_style import SEVERITY_COLORS

        quality = spect_table.get_quality(measured)
        self.quality_label.show_quality(quality if quality.problems else None)
        self.heading.setText(_TITLE if quality.problems else f"{_TITLE}: quality check passed")
        findings = (f"<b>{c.label}</b> ({c.status}): {escape(c.message)}" for c in quality.checks)
        self.heading.setToolTip("<br>".join(findings))
        has_scores = bool(spect_table.get_normative_scores(measured))
        columns = _RATIO_COLUMNS | (_DEVIATION_COLUMNS if has_scores else {})
        ratio_rows = spect_table.build_ratio_rows(measured)
        self._regions = list(ratio_rows)
        rows = [
            [
                spect_table.Cell(_SHORT_LABELS.get(region, spect_table.ROW_LABELS[region])),
                *(*row.scored, row.asymmetry, *row.z, *row.percent),
            ][: len(columns)]
            for region, row in ratio_rows.items()
        ]
        self.table.set_rows(columns, [[cell.text for cell in row] for row in rows])
        self.table.set_cell_colors(
            {
                (row_index, column_index): SEVERITY_COLORS[cell.severity]
                for row_index, row in enumerate(rows)
                for column_index, cell in enumerate(row)
                if cell.severity != "none" and column_index in _Z_COLUMN_INDICES
            }
        )
        header = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        # Equal widths would elide values such as −0.03 and 10.25.
        is_wide = has_scores and any(len(c.text) > _MAX_CELL_LENGTH for r in rows for c in r[1:])
        if (style := _COMPACT_STYLE if is_wide else "") != self.table.styleSheet():
            self.table.setStyleSheet(style)
        fitted_indices = range(len(columns)) if is_wide else (0, *_Z_COLUMN_INDICES)
        header.setStretchLastSection(is_wide)
        for index in fitted_indices if has_scores else (0,):
            header.setSectionResizeMode(index, QHeaderView.ResizeMode.ResizeToContents)
        self.table.fit_height()
        overview = spect_table.format_overview(measured)
        self.notes_label.setText(" ".join([overview, *map(str, measured.measurement.notes)]))

    def _emit_region_selected(self, index: QModelIndex) -> None:
        self.region_selected.emit(self._regions[index.row()], _COLUMN_SIDES[index.column()])
