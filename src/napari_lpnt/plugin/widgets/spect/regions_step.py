"""Step 2: registration of the scan, and adjustment or manual placement of its regions."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QWidget

from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.plugin.layers.visibility import set_visible
from napari_lpnt.plugin.spect.session import SpectSession
from napari_lpnt.plugin.spect.workspace import SpectWorkspace
from napari_lpnt.plugin.widgets.controls import (
    CollapsibleSection,
    ValueComboBox,
    create_button,
    create_checkbox,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import IMAGE_FILTER, confirm_action, prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.spect.transform_panel import TransformPanel, TransformRequest
from napari_lpnt.spect.measurement import REFERENCES
from napari_lpnt.work import Progress

if TYPE_CHECKING:
    from napari_lpnt.spect.regions import SbrRegions
    from napari_lpnt.spect.registered_scan import RegisteredScan

REFERENCE_OPTIONS = {name.replace("-", " ").capitalize(): name for name in REFERENCES}


def confirm_discard_painting(parent: QWidget, workspace: SpectWorkspace) -> bool:
    """Return True if the active regions are not repainted, or the user agrees to discard them."""
    workspace.read_painted_regions()
    regions = workspace.session and workspace.session.regions
    is_repainted = regions and regions.is_repainted
    return not is_repainted or confirm_action(parent, "Discard the painted regions?")


class SpectRegionsStep(Step):
    def __init__(self, dock: Dock, workspace: SpectWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self.register_button = create_button(
            "Register and measure",
            "Register the template to the head and then to each hemisphere,\n"
            "and measure the binding ratios.",
        )
        self.reference_combo = ValueComboBox(
            REFERENCE_OPTIONS,
            "The reference region, whose mean estimates non-specific uptake.",
        )
        self.in_mni_checkbox = create_checkbox(
            "The scan is already in MNI space", "Skip the whole-head registration."
        )
        self.transform_panel = TransformPanel()
        self.accept_button = create_button(
            "Accept placement",
            "Confirm that you have checked the regions in all three planes.\n"
            "The tables and the report record it. A later edit revokes it.",
        )
        set_highlighted(self.accept_button, True)
        self.paint_button = create_button(
            "Paint",
            "Edit the regions with napari's brush, whose size is in mm. Labels, left and right:\n"
            "1, 2 caudate; 3, 4 anterior putamen; 5, 6 posterior putamen; 7 reference.",
        )
        self.load_button = create_button(
            "Load…",
            "Use a custom label image, in MNI space or on the scan's grid.\n"
            "Labels on the scan's grid need no registration.",
        )
        self.reset_button = create_button("Reset", "Restore the automatic regions and placement.")
        self.adjust_section = CollapsibleSection(
            "Adjust",
            "Move, rotate, scale, repaint or replace the regions.",
            self.transform_panel,
            create_row(self.paint_button, self.load_button, self.reset_button),
            self.in_mni_checkbox,
        )
        main_row = create_row(self.register_button, self.reference_combo, stretches=[3, 2])
        super().__init__("2  Regions", main_row, self.adjust_section, self.accept_button)

        dock.connect_signal(self.register_button.clicked, self._start_registration)
        dock.connect_signal(self.reference_combo.activated, self._on_reference_changed)
        dock.connect_signal(self.accept_button.clicked, self._accept_alignment)
        self.transform_panel.transform_requested.connect(self._transform_regions)
        workspace.registration_refused.connect(self._start_manual_alignment)
        dock.connect_signal(self.paint_button.clicked, self._enable_paint_mode)
        dock.connect_signal(self.load_button.clicked, self._load_custom_regions)
        dock.connect_signal(self.reset_button.clicked, self._reset_regions)

    def refresh_controls(self, session: SpectSession | None) -> None:
        if session is None:
            self.set_prerequisite("Open a scan.")
            return
        is_oriented = session.scan.grid.has_known_orientation
        self.set_prerequisite(None if is_oriented else "Select the directions of the array axes.")
        set_highlighted(self.register_button, session.registered is None)
        for widget in (self.transform_panel, self.paint_button, self.reset_button):
            widget.setEnabled(session.registered is not None)
        self.accept_button.setVisible(session.evaluation.is_acceptable)
        if session.regions:
            self.reference_combo.set_value(session.regions.reference)

    def select_reference(self, reference: str) -> None:
        """Select `reference` if it is one of `REFERENCES`, as if the user had."""
        if reference in REFERENCES and reference != self.reference_combo.get_value():
            self.reference_combo.set_value(reference)
            self.reference_combo.activated.emit(self.reference_combo.currentIndex())

    def _read_regions(self) -> SbrRegions:
        self._workspace.read_painted_regions()
        assert self._workspace.session and self._workspace.session.regions
        return self._workspace.session.regions

    def _start_registration(self) -> None:
        reference = self.reference_combo.get_value()
        self._workspace.start_registration(reference, self.in_mni_checkbox.isChecked())

    def _on_reference_changed(self) -> None:
        session, reference = self._workspace.session, self.reference_combo.get_value()
        if self._dock.jobs.is_running("register"):
            self._start_registration()
        if not (session and session.regions) or reference == session.regions.reference:
            return
        regions = self._read_regions()
        question = "This replaces the reference region, including any painting in it. Continue?"
        if regions.is_repainted and not confirm_action(self, question):
            self.refresh_controls(session)
        else:
            self._workspace.set_regions(regions.replace_reference(reference))

    def _start_manual_alignment(self, error_message: str) -> None:
        self._dock.status.show_error(error_message)
        self.transform_panel.part_combo.set_value(None)
        self.adjust_section.expand(animate=False)

    def _get_registered(self) -> RegisteredScan:
        assert self._workspace.session and self._workspace.session.registered
        return self._workspace.session.registered

    def _transform_regions(self, request: TransformRequest) -> None:
        from napari_lpnt.spect.region_alignment import transform_head

        with self._dock.report_errors():
            regions, registered = self._read_regions(), self._get_registered()
            increment = request.translation_mm, request.rotation_degrees, request.scale
            if request.part is None:
                registered = transform_head(registered, *increment)
            else:
                regions = regions.transform_part(request.part, request.side, *increment)
            self._workspace.set_regions(regions, registered)

    def _accept_alignment(self) -> None:
        from napari_lpnt.spect.region_alignment import accept_alignment

        self._workspace.set_regions(accept_alignment(self._get_registered(), self._read_regions()))
        self.adjust_section.collapse(animate=False)
        self._dock.status.show_message("")

    def _enable_paint_mode(self) -> None:
        if (layer := self._workspace.layers.find_layer(LayerRole.REGIONS)) is None:
            self._workspace.set_regions(self._read_regions())
            return
        set_visible(layer, True)
        layer.mode = "paint"
        self._dock.viewer.layers.selection.active = layer

    def _load_custom_regions(self) -> None:
        if not confirm_discard_painting(self, self._workspace):
            return
        if (path := prompt_open_path(self, "Open a label image", IMAGE_FILTER)) is None:
            return
        session = self._workspace.session
        assert session
        registered, reference = session.registered, self.reference_combo.get_value()
        in_mni = self.in_mni_checkbox.isChecked()

        def read_regions(progress: Progress) -> tuple[RegisteredScan, SbrRegions]:
            from napari_lpnt.io.images.loader import open_volume
            from napari_lpnt.spect.custom_regions import (
                MisplacedLabelsError,
                import_custom_regions,
                register_with_labels,
            )

            labels = open_volume(path, session.options.orientation)
            is_on_scan_grid = labels.grid.is_equivalent(session.scan.grid)
            if registered and not (registered.registration_error and is_on_scan_grid):
                try:
                    return registered, import_custom_regions(labels, registered, reference)
                except MisplacedLabelsError:
                    if not is_on_scan_grid:
                        raise
            return register_with_labels(session.scan, labels, reference, in_mni, progress)

        def on_success(result: tuple[RegisteredScan, SbrRegions]) -> None:
            session.regions_path = path
            if result[0] is registered:
                self._workspace.set_regions(result[1])
            else:
                self._workspace.reset_alignment(*result)

        self._dock.jobs.start_job(read_regions, on_success, "Reading regions", key="regions")

    def _reset_regions(self) -> None:
        from napari_lpnt.spect.regions import get_standard_regions

        if (session := self._workspace.session) and confirm_discard_painting(self, self._workspace):
            regions = get_standard_regions(self.reference_combo.get_value())
            self._workspace.set_regions(regions, session.initial_registered)
