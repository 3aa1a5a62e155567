"""Step 2: the target and reference regions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from napari.components import ViewerModel

from napari_lpnt.imaging.region_growing import grow_region
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.input_files import InputFile
from napari_lpnt.pet.tracers import TRACERS, identify_tracer, infer_isotope, is_tracer_named
from napari_lpnt.plugin.layers.canvas import move_to_region
from napari_lpnt.plugin.layers.conversion import find_voxel_index
from napari_lpnt.plugin.layers.state import LayerData, LayerRole
from napari_lpnt.plugin.pet.anatomical import load_underlay, register_underlay
from napari_lpnt.plugin.pet.automatic_regions import (
    LocatedMasks,
    locate_named_mask,
    locate_preset_masks,
)
from napari_lpnt.plugin.pet.session import MASK_ROLES, PetSession, Underlay
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import (
    UnitSpinBox,
    ValueComboBox,
    create_button,
    create_column,
    create_menu_button,
    create_row,
    set_highlighted,
)
from napari_lpnt.plugin.widgets.dialogs import IMAGE_FILTER, prompt_open_path
from napari_lpnt.plugin.widgets.dock import Dock, Step
from napari_lpnt.plugin.widgets.pet.mask_tools import MaskTools
from napari_lpnt.work import Progress, scale_progress
from napari_lpnt.workflows.pet.inputs import FitInputs

_DRAG_THRESHOLD_PX = 4


class PetRegionsStep(Step):
    """Controls that define the masks of a scan, or the reference curve of a TAC table."""

    def __init__(self, dock: Dock, workspace: PetWorkspace) -> None:
        self._dock, self._workspace = dock, workspace
        self._growing_role: LayerRole | None = None
        self.find_button = create_button(
            "Find regions",
            "Locate the tracer's target and reference by registration to an atlas.\n"
            "They are ordinary layers: check them, and edit them if necessary.",
        )
        self.tracer_combo = ValueComboBox(
            {}, "The tracer. Its preset sets the automatic regions and the typical kinetics."
        )
        entries = {
            "Register it to the scan…": (
                "A T1-weighted MRI of this head. Mask files opened afterwards move with it.",
                dock.create_slot(lambda: self._open_underlay(should_register=True)),
            ),
            "Already aligned…": (
                "An MRI whose world coordinates are those of the scan.",
                dock.create_slot(lambda: self._open_underlay(should_register=False)),
            ),
        }
        self.underlay_menu = create_menu_button("Add MRI", "Show an MRI under the scan.", entries)
        self.mask_tools = {
            role: MaskTools(
                dock,
                workspace,
                role,
                on_grow=partial(self.set_growing_role, role),
                on_locate=partial(self._find_named_region, role),
            )
            for role in MASK_ROLES
        }
        tooltip = "Keep voxels with at least this % of the clicked value."
        self.threshold_spin = UnitSpinBox(1, 100, tooltip, unit="%", decimals=0, step=5)
        self.threshold_spin.setValue(60)
        tooltip = "Keep voxels within this many mm of the click."
        self.radius_spin = UnitSpinBox(2, 200, tooltip, unit="mm", decimals=0, step=5)
        self.radius_spin.setValue(25)
        done_button = create_button(
            "Done", "Stop growing regions on a click.", partial(self.set_growing_role, None)
        )
        self._growing_row = create_row(
            "Grow", self.threshold_spin, self.radius_spin, done_button, stretches=[2, 2]
        )
        self.reference_combo = ValueComboBox({}, "The reference curve, such as the cerebellum's.")
        self._table_controls = create_row("Reference", self.reference_combo)
        self._image_controls = create_column(
            create_row(
                self.find_button, self.tracer_combo, self.underlay_menu, stretches=[4, 4, 3]
            ),
            *self.mask_tools.values(),
            self._growing_row,
        )
        super().__init__("2  Regions", self._image_controls, self._table_controls)
        self._growing_row.hide()
        dock.connect_signal(self.find_button.clicked, self._find_regions)
        dock.connect_signal(self.tracer_combo.activated, self._select_tracer)
        dock.connect_signal(self.reference_combo.activated, self._select_reference_curve)

    def refresh(self, session: PetSession | None) -> None:
        self.set_prerequisite(session.missing_scan_message if session else "Open a scan first.")
        if session is None:
            return
        self._image_controls.setVisible(session.is_image)
        self._table_controls.setVisible(not session.is_image)
        self.find_button.setEnabled(not self._dock.jobs.is_running("regions"))
        has_mask = any(mask is not None for mask in session.masks.values())
        is_oriented = session.is_image and session.scan.grid.has_known_orientation
        is_ready = is_oriented and not session.get_timing_prerequisite()
        set_highlighted(self.find_button, is_ready and not has_mask)
        if isinstance(session.data, TacTable):
            selected = session.reference_curve.names[0] if session.reference_curve else None
            choices: dict[str, str | None] = {} if selected else {"Choose…": None}
            choices |= {name: name for name in session.data.names}
            self.reference_combo.set_options(choices, selected)
        else:
            self._show_tracer(session)
            for tools in self.mask_tools.values():
                tools.refresh(session)

    def _show_tracer(self, session: PetSession) -> None:
        """List the presets, after the scan's own tracer if it has none."""
        choices: dict[str, str | None] = {}
        if identify_tracer(session.data.tracer) is None:
            choices[
                str(session.data.tracer) if is_tracer_named(session.data.tracer) else "Tracer?"
            ] = None
        choices |= {tracer.name: tracer.name for tracer in TRACERS}
        selected = identify_tracer(session.get_fit_inputs().tracer_name)
        self.tracer_combo.set_options(choices, selected and selected.name)

    def _select_tracer(self) -> None:
        session, name = self._workspace.active_session, self.tracer_combo.get_value()
        session.options = session.options.replace_fields(tracer=name)
        self._workspace.update_acquisition(isotope=session.data.isotope or infer_isotope(name))

    def _select_reference_curve(self) -> None:
        session, name = self._workspace.active_session, self.reference_combo.get_value()
        if isinstance(session.data, TacTable) and name:
            session.set_reference_curve(session.data, session.data.get_index(name))
            self._workspace.changed.emit()

    def set_growing_role(self, role: LayerRole | None) -> None:
        """Make canvas clicks grow the mask with `role`. None disables region growing."""
        callbacks = self._dock.viewer.mouse_drag_callbacks
        if self._on_mouse_press in callbacks:
            callbacks.remove(self._on_mouse_press)
        self._growing_role = role
        self._growing_row.setVisible(role is not None)
        if role:
            self._workspace.ensure_mask_layer(role)
            self._workspace.disable_paint_mode()
            callbacks.append(self._on_mouse_press)
            message = f"Click the brightest part of the {role}. Ctrl+Z undoes."
            self._dock.status.show_message(message)

    def _on_mouse_press(self, viewer: ViewerModel, event: Any) -> Iterator[None]:
        press_position = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        # napari itself handles a drag (pan) and a click in an editing mode (paint).
        is_editing = getattr(viewer.layers.selection.active, "mode", "pan_zoom") != "pan_zoom"
        is_click = np.abs(event.pos - press_position).max() < _DRAG_THRESHOLD_PX
        if is_click and viewer.dims.ndisplay == 2 and not is_editing:
            with self._dock.report_errors():
                self.grow_mask(event.position)

    def grow_mask(self, position: tuple[float, ...]) -> None:
        """Add the region grown from `position`, in viewer coordinates, to the selected mask."""
        image, role = self._workspace.get_mean_image(), self._growing_role
        if role and (seed := find_voxel_index(position, image.grid)):
            fraction, radius_mm = self.threshold_spin.value() / 100, self.radius_spin.value()
            region = grow_region(image, seed, fraction, radius_mm)
            self._workspace.set_mask(role, region, merge=True)
            self._dock.viewer.layers.selection.active = self._workspace.find_layer(role)

    def _find_regions(self) -> None:
        inputs = self._workspace.active_session.get_fit_inputs()
        self._start_region_job(partial(locate_preset_masks, inputs))

    def _find_named_region(self, role: LayerRole, region_name: str) -> None:
        inputs = self._workspace.active_session.get_fit_inputs()
        self._start_region_job(partial(locate_named_mask, inputs, role, region_name))

    def _start_region_job(self, task: Callable[[Progress], LocatedMasks]) -> None:
        self._dock.jobs.start_job(task, self._apply_regions, "Finding regions", key="regions")

    def _apply_regions(self, located: LocatedMasks) -> Iterator[None]:
        session = self._workspace.active_session
        messages = [note.message for note in located.regions.notes]
        if any(session.masks[role] is not None for role in located.masks):
            messages.append("Ctrl+Z on a mask restores the previous one.")
        session.regions, session.cached_motion = located.regions, located.cached_motion
        for role, mask in located.masks.items():
            self._workspace.set_mask(role, mask)
            yield
        move_to_region(self._dock.viewer, mask, session.scan.grid)
        self._dock.status.show_message(" ".join(messages))

    def _open_underlay(self, should_register: bool) -> None:
        session = self._workspace.active_session
        if (path := prompt_open_path(self, "Open an MRI", IMAGE_FILTER)) is None:
            return
        inputs = session.get_fit_inputs()

        def load_layer(progress: Progress) -> tuple[Underlay, LayerData, FitInputs]:
            from napari_lpnt.pet.motion.correction import compute_corrected_mean
            from napari_lpnt.workflows.pet.pipeline import cache_motion

            source = InputFile.from_path(path, ScanOptions(orientation=inputs.options.orientation))
            underlay, measured = Underlay(source), inputs
            if should_register:
                measured = cache_motion(inputs, progress=scale_progress(progress, 0, 0.3))
                assert measured.cached_motion
                mean_image = compute_corrected_mean(session.scan, measured.cached_motion.motion)
                underlay = register_underlay(source, mean_image, scale_progress(progress, 0.3, 1))
            return underlay, load_underlay(session, underlay), measured

        def show_layer(loaded: tuple[Underlay, LayerData, FitInputs]) -> None:
            underlay, layer_data, measured = loaded
            session.cached_motion = measured.cached_motion
            self._workspace.add_underlay(underlay, layer_data)
            if should_register:
                self._dock.status.show_message(
                    "Check the alignment. Mask files that you open now move with the MRI."
                )

        self._dock.jobs.start_job(load_layer, show_layer, "Opening the MRI", key="underlay")
