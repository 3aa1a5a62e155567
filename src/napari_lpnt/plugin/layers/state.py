"""The plugin's state of a layer. No other module accesses `layer.metadata`.

Each layer records its dock, session and role. Layers can therefore be renamed, a reader can
return a complete analysis as layers, and a reopened dock recovers its sessions.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.colormaps import Colormap

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.plugin.preload import install_unit_registry

type LayerData = tuple[Any, dict[str, Any], str]
type Tables = Mapping[str, Sequence[Mapping[str, Any]]]
type DockName = Literal["pet", "spect", "cohort"]
type HiddenReason = Literal["inactive_session", "inactive_dock", "no_data"]

_METADATA_KEY = "lpnt"


class LayerRole(StrEnum):
    """Function of a layer within its dock. A PET map has the value used in its file name."""

    SCAN = auto()
    # PET
    MEAN_IMAGE = auto()
    UNDERLAY = auto()
    TARGET = auto()
    REFERENCE = auto()
    TRUTH = auto()
    CLUSTERS = auto()
    MOVIE = auto()
    GROUP_MAP = auto()
    GAMMA = auto()
    OCCUPANCY = auto()
    ONSET = "tD"
    PEAK_TIME = "tP"
    ALPHA = auto()
    BPND = "BPND"
    R1 = "R1"
    K2 = auto()
    K2A = auto()
    P_VALUE = "pvalue"
    F = "F"
    DELTA_AICC = "dAICc"
    DELTA_BIC = "dBIC"
    EDGE = auto()
    # SPECT
    REGISTERED_SCAN = auto()
    SBR = auto()
    SLAB = auto()
    Z_MAP = auto()
    CONTRIBUTION = auto()
    REGIONS = auto()
    Z_OUTLINES = auto()
    VALUES = auto()
    SCORE = auto()


LABEL_ROLES = {
    LayerRole.TARGET,
    LayerRole.REFERENCE,
    LayerRole.TRUTH,
    LayerRole.CLUSTERS,
    LayerRole.REGIONS,
    LayerRole.Z_OUTLINES,
}


class LayerSession(Protocol):
    """Owner of a scan, its settings and its results."""

    name: str

    @property
    def scan(self) -> Scan: ...


@dataclass(frozen=True, eq=False)
class ColorBar:
    """Declaration of a layer's colour bar.

    Attributes
    ----------
    quantity : str
        Name of the displayed quantity.
    unit : str
        Its unit; empty if it is dimensionless or unknown.
    outline_scale : tuple of (Colormap, (float, float)), optional
        Colormap and limits of a labels layer whose outlines encode values. An image layer
        supplies its own.
    palette : str, optional
        Palette with which the layer was built.
    """

    quantity: str
    unit: str = ""
    outline_scale: tuple[Colormap, tuple[float, float]] | None = None
    palette: str | None = None

    @property
    def title(self) -> str:
        """The quantity, followed by its unit in parentheses."""
        return f"{self.quantity} ({self.unit})" if self.unit else self.quantity


@dataclass(frozen=True, eq=False, repr=False)
class LayerState:
    """The plugin's state of one layer. Immutable, because napari's duplicates share the object.

    Attributes
    ----------
    grid : Grid
        Source grid of the layer's data.
    dock : {"pet", "spect", "cohort"} or None
        Dock that owns the layer.
    session : LayerSession or None
        Session whose data the layer displays.
    role : LayerRole or None
        Function of the layer, independent of its display name.
    scan : Scan or None
        Scan whose frames the layer displays.
    label_names : mapping of int to str
        Name of each label value.
    color_bar : ColorBar or None
        Colour bar to display while the layer is visible.
    tables : mapping of str to sequence of mapping
        Rows of the result tables that accompany the layer, by title.
    hidden_reasons : frozenset of {"inactive_session", "inactive_dock", "no_data"}
        Conditions that currently hide the layer.
    user_visible : bool
        Visibility to restore when `hidden_reasons` becomes empty.
    original_id : hashable or None
        `unique_id` of the layer bound to `role`. It differs from a duplicate's `unique_id`.
    source_path : Path or None
        File from which the reader made a 3D layer. napari's "Convert to Labels" discards
        `layer.source`.
    """

    grid: Grid
    dock: DockName | None = None
    session: LayerSession | None = None
    role: LayerRole | None = None
    scan: Scan | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    color_bar: ColorBar | None = None
    tables: Tables = field(default_factory=dict)
    hidden_reasons: frozenset[HiddenReason] = frozenset()
    user_visible: bool = True
    original_id: Hashable | None = None
    source_path: Path | None = None

    def __deepcopy__(self, _memo: object) -> Self:
        # A copy of a layer belongs to the same session.
        return self

    def to_options(self) -> dict[str, Any]:
        """Return the napari keyword argument that attaches this state to a new layer."""
        return {"metadata": {_METADATA_KEY: self}}

    @staticmethod
    def from_options(options: Mapping[str, Any]) -> LayerState | None:
        """Return the state in a layer's napari keyword arguments, if any."""
        return options.get("metadata", {}).get(_METADATA_KEY)


def add_layer(viewer: ViewerModel, layer_data: LayerData) -> Any:
    """Add `layer_data` to `viewer` and return the new layer."""
    install_unit_registry()
    data, options, layer_type = layer_data
    layer = getattr(viewer, f"add_{layer_type}")(data, **options)
    if has_value_outlines(layer):
        # napari's constructor accepts neither attribute.
        layer.contour, layer.editable = 1, False
    return layer


def has_value_outlines(layer: Layer) -> bool:
    """Return whether `layer` is a read-only labels layer whose outline colours encode values."""
    state = get_layer_state(layer)
    return bool(state and state.color_bar and state.color_bar.outline_scale)


def get_layer_state(layer: Layer) -> LayerState | None:
    """Return the state of `layer`, or None if this plugin did not create it."""
    return layer.metadata.get(_METADATA_KEY)


def update_layer_state(layer: Layer, **changes: Any) -> None:
    """Replace the `LayerState` fields named in `changes`. A new `scan` emits a metadata event."""
    layer.metadata[_METADATA_KEY] = replace(require_layer_state(layer), **changes)
    if "scan" in changes:
        layer.events.metadata()


def get_layer_grid(layer: Layer) -> Grid | None:
    """Return the source grid of `layer`, if any."""
    return state.grid if (state := get_layer_state(layer)) else None


def get_layer_scan(layer: Layer) -> Scan | None:
    """Return the scan that `layer` displays, if any."""
    return state.scan if (state := get_layer_state(layer)) else None


def get_layer_session(layer: Layer) -> Any:
    """Return the session that owns `layer`, if any."""
    return state.session if (state := get_layer_state(layer)) else None


def get_layer_role(layer: Layer) -> LayerRole | None:
    """Return the role of `layer`, if any."""
    return state.role if (state := get_layer_state(layer)) else None


def get_layer_tables(layer: Layer) -> Tables:
    """Return the result tables that accompany `layer`, by title."""
    return state.tables if (state := get_layer_state(layer)) else {}


def require_layer_state(layer: Layer) -> LayerState:
    """Return the state of a `layer` that this plugin created."""
    return layer.metadata[_METADATA_KEY]
