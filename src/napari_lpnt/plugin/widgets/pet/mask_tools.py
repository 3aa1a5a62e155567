"""Controls that create one mask: painting, region growing, or import from a file or layer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QLabel, QMenu, QVBoxLayout, QWidget

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import TacTable, Volume
from napari_lpnt.io.core.paths import IMAGE_SUFFIXES
from napari_lpnt.io.images.loader import open_volume
from napari_lpnt.io.images.masks import extract_labels, select_labels
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.tacs import open_curves
from napari_lpnt.plugin.layers.conversion import get_layer_volume
from napari_lpnt.plugin.layers.state import LayerRole, get_layer_grid, get_layer_state
from napari_lpnt.plugin.pet.anatomical import resample_labels
from napari_lpnt.plugin.pet.automatic_regions import REGION_NAMES
from napari_lpnt.plugin.pet.display import MASK_COLOURS
from napari_lpnt.plugin.pet.session import PetSession, Underlay
from napari_lpnt.plugin.pet.workspace import PetWorkspace
from napari_lpnt.plugin.widgets.controls import create_button, create_menu_button, create_row
from napari_lpnt.plugin.widgets.dialogs import (
    IMAGE_FILTER,
    TABLE_FILTER,
    prompt_choice,
    prompt_open_path,
)
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.plugin.widgets.opening import open_with_prompts
from napari_lpnt.plugin.widgets.pet.label_picker import prompt_labels, prompt_threshold

_BRUSH_SIZE_MM = 8
# An integer image with more distinct values is treated as an intensity map.
_MAX_LABEL_COUNT = 5000


class MaskTools(QWidget):
    """One row of controls for the mask with `role`.

    `on_grow` enables region growing for it, and `on_locate` replaces it by a named region.
    """

    def __init__(
        self,
        dock: Dock,
        workspace: PetWorkspace,
        role: LayerRole,
        on_grow: Callable[[], object],
        on_locate: Callable[[str], object],
    ) -> None:
        super().__init__()
        self._dock, self._workspace, self._role = dock, workspace, role
        self.size_label = QLabel()
        self.size_label.setMinimumWidth(1)
        self.size_label.setStyleSheet(f"border-left: 4px solid {MASK_COLOURS[role]};")
        self.paint_button = create_button(
            "Paint", f"Paint the {role} with napari's brush. Ctrl+Z undoes."
        )
        self.paint_button.setCheckable(True)
        entries = {
            "Grow from a click": ("Add the bright voxels around a click.", on_grow),
            "From a mask or atlas file…": (
                "A mask, labels of an atlas, or a probability map, on any grid.",
                dock.create_slot(self._prompt_mask_file),
            ),
            "From a layer…": ("Copy another Labels layer.", dock.create_slot(self._import_layer)),
            "Bring back the deleted layer": (
                f"Restore the {role} as it was when its layer was deleted.",
                dock.create_slot(self._restore_mask),
            ),
        }
        if role == LayerRole.REFERENCE:
            entries["Curve from a file…"] = (
                "Use a time-activity curve of this scan instead of a mask.",
                dock.create_slot(self._import_curve),
            )
        self.more_menu = create_menu_button("More", f"Other ways to make the {role}.", entries)
        menu = self.more_menu.menu()
        self._restore_action = menu.actions()[3]
        self.region_menu = QMenu("Automatic region", menu)
        for name in REGION_NAMES[role]:
            self.region_menu.addAction(name, dock.create_slot(partial(on_locate, name)))
        menu.insertMenu(menu.actions()[0], self.region_menu)
        for button in (self.paint_button, self.more_menu):
            button.setFixedWidth(58)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(create_row(self.size_label, self.paint_button, self.more_menu))
        dock.connect_signal(self.paint_button.clicked, self._toggle_paint_mode)

    def refresh(self, session: PetSession) -> None:
        mask, curve = session.masks[self._role], session.reference_curve
        if self._role == LayerRole.REFERENCE and curve is not None:
            description = f"the curve {curve.names[0]}"
        elif mask is None:
            description = "none yet"
        else:
            voxel_count = np.count_nonzero(mask)
            volume_ml = voxel_count * session.scan.grid.voxel_ml
            description = f"{voxel_count:,} voxels, {volume_ml:,.1f} mL"
        self.size_label.setText(f"{self._role.title()}: {description}")
        self.size_label.setToolTip(self.size_label.text())
        self._restore_action.setVisible(self._role in session.deleted_masks)
        layer = self._workspace.find_layer(self._role)
        is_active = layer is not None and layer is self._dock.viewer.layers.selection.active
        self.paint_button.setChecked(is_active and layer.mode == "paint")

    def _toggle_paint_mode(self) -> None:
        session, viewer = self._workspace.active_session, self._dock.viewer
        is_painting = self.paint_button.isChecked()
        is_new_layer = self._workspace.find_layer(self._role) is None
        layer = self._workspace.ensure_mask_layer(self._role)
        if is_painting:
            viewer.dims.ndisplay = 2
            viewer.layers.selection.active = layer
            layer.selected_label = 1
            if is_new_layer:
                voxel_size_mm = session.scan.grid.voxel_size.min()
                layer.brush_size = max(1, round(_BRUSH_SIZE_MM / voxel_size_mm))
            if self._role == LayerRole.REFERENCE:
                session.reference_curve = None
        layer.mode = "paint" if is_painting else "pan_zoom"
        self._workspace.changed.emit()

    def _restore_mask(self) -> None:
        mask = self._workspace.active_session.deleted_masks.pop(self._role)
        self._workspace.set_mask(self._role, mask)

    def _prompt_mask_file(self) -> None:
        if path := prompt_open_path(self, f"Open the {self._role} mask or an atlas", IMAGE_FILTER):
            self._import_file(path)

    def _import_file(self, path: Path) -> None:
        session = self._workspace.active_session
        orientation = session.options.orientation
        session.imported_paths.add(path)
        self._import_volume(lambda: open_volume(path, orientation), session.underlay)

    def _import_layer(self) -> None:
        layers, mask_layer = self._dock.viewer.layers, self._workspace.find_layer(self._role)
        candidates = [
            layer for layer in layers if isinstance(layer, Labels) and layer is not mask_layer
        ]
        if not candidates:
            raise InputError("There is no other Labels layer. Paint the mask, or open its file.")
        candidates.sort(key=lambda layer: (layer not in layers.selection, not layer.visible))
        names = [layer.name for layer in candidates]
        index = prompt_choice(self, "From a layer", f"Which layer is the {self._role}?", names)
        if index is None:
            return
        layer = candidates[index]
        self._workspace.active_session.imported_paths.update(_list_source_files(layer))
        if not get_layer_grid(layer) and layer.source.path:
            self._import_file(Path(layer.source.path))
        else:
            volume = get_layer_volume(layer, self._workspace.active_session.scan.grid)
            self._import_volume(lambda: volume, None)

    def _import_volume(self, load_volume: Callable[[], Volume], underlay: Underlay | None) -> None:
        """Import a volume that is in the space of the scan or, if it is given, of `underlay`."""
        self._dock.jobs.start_job(
            lambda _: _inspect_volume(load_volume()),
            partial(self._select_mask, underlay),
            "Opening",
            key=self._role,
        )

    def _select_mask(
        self, underlay: Underlay | None, inspection: tuple[Volume, dict[int, str] | None]
    ) -> None:
        """Prompt for a threshold or labels if the volume requires it, then set the mask."""
        volume, label_names = inspection
        labels, threshold = None, None
        if label_names is None:
            if (threshold := prompt_threshold(self, float(volume.data.max()))) is None:
                return
        elif len(label_names) > 1:
            labels = prompt_labels(self, self._role, label_names)
            if labels is None:
                return
        grid = self._workspace.active_session.scan.grid
        self._dock.jobs.start_job(
            lambda _: resample_labels(select_labels(volume, labels, threshold), grid, underlay),
            lambda resampled: self._set_labels(*resampled),
            "Resampling the mask",
            key=self._role,
        )

    def _set_labels(self, labels: Volume, is_registered: bool) -> None:
        """Set the mask. Each named label of a target becomes a region of the results."""
        from napari_lpnt.workflows.pet.masks import add_custom_labels

        session = self._workspace.active_session
        messages = [f"The {self._role} was moved with the MRI."] if is_registered else []
        if self._role == LayerRole.TARGET and labels.label_names:
            inputs = add_custom_labels(session.get_fit_inputs(), labels)
            messages += [note.message for note in inputs.data.notes[len(session.data.notes) :]]
            session.regions = inputs.regions
        elif self._role == LayerRole.TARGET and session.regions and session.regions.is_custom:
            session.regions = None
        self._workspace.set_mask(self._role, labels.data != 0)
        self._dock.status.show_message(" ".join(messages))

    def _import_curve(self) -> None:
        if path := prompt_open_path(self, "Open the reference curve", TABLE_FILTER):
            open_with_prompts(
                self._dock,
                lambda options, _: open_curves(path, options),
                self._select_curve,
                ScanOptions(),
            )

    def _select_curve(self, tacs: TacTable) -> None:
        index: int | None = 0
        if len(tacs.names) > 1:
            index = prompt_choice(self, "Reference", "Which curve is the reference?", tacs.names)
        if index is not None:
            self._workspace.active_session.set_reference_curve(tacs, index)
            self._workspace.changed.emit()


def _list_source_files(layer: Layer) -> list[Path]:
    """Return the image files from which napari opened `layer`, or the layer that it copies."""
    source = layer.source
    parent = source.parent and source.parent()
    # The layers of restored results name their directory or record, which an export may replace.
    state = get_layer_state(layer)
    path = (state and state.source_path) or source.path or ""
    paths = [Path(path)] if str(path).lower().endswith(IMAGE_SUFFIXES) else []
    return paths + (_list_source_files(parent) if parent is not None else [])


def _inspect_volume(volume: Volume) -> tuple[Volume, dict[int, str] | None]:
    """Return a finite copy of `volume` and its label names, which are None for an intensity map."""
    volume = replace(volume, data=np.nan_to_num(volume.data, posinf=0, neginf=0))
    extracted = extract_labels(volume)
    if extracted is None or len(extracted[1]) > _MAX_LABEL_COUNT:
        return volume, None
    return volume, {label: volume.label_names.get(label, "") for label in extracted[1]}
