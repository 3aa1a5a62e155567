"""magicgui forms generated from `SETTING_INFO`. `Settings` validates the values."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, LineEdit
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QLabel

from napari_lpnt.pet.settings import SETTING_INFO, Settings, format_setting

_LABEL_WIDTH_PX = 145
# Settings fields of the library, model and calibration forms.
FORM_SECTIONS = (
    ("durations", "contrast", "response", "onsets", "rises", "alphas", "decays"),
    (
        *("exclude_frames", "t_star", "weights", "sign"),
        *("k2_reference", "smooth_reference", "allow_displaced_mask", "motion", "hypr_fwhm"),
    ),
    (
        *("rate", "pool_fwhm", "connectivity", "replicates", "seed"),
        *("ideal_r1", "ideal_k2", "ideal_bp", "ideal_kbol"),
    ),
)


class _WheelEventFilter(QObject):
    """Prevents scrolling of the dock from changing the combo box under the pointer."""

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Wheel:
            event.ignore()
            return True
        return False


class SettingsForm:
    """Form with one row per setting.

    Parameters
    ----------
    names : iterable of str
        Field names of `Settings`.
    on_edit : callable
        Slot called when the user finishes an edit. It must accept and ignore any arguments.
    """

    def __init__(self, names: Iterable[str], on_edit: Callable[..., object]) -> None:
        self.widgets = {name: _create_widget(name, on_edit) for name in names}
        self._displayed_values: dict[str, Any] = {}
        self._container = Container(widgets=list(self.widgets.values()))
        self._container.margins = (0, 0, 0, 0)
        self.native = self._container.native
        self.native.layout().setSpacing(2)
        for label in self.native.findChildren(QLabel):
            label.setFixedWidth(_LABEL_WIDTH_PX)

    def set_values(self, settings: Settings, hidden_names: Collection[str]) -> None:
        """Display `settings`, without the rows in `hidden_names`."""
        for name, widget in self.widgets.items():
            if widget.native.isHidden() != (name in hidden_names):
                widget.visible = name not in hidden_names
            value = getattr(settings, name)
            if name == "contrast" and value:
                value = "{}-{}".format(*value)
            widget.value = format_setting(value) if isinstance(widget, LineEdit) else value
            self._displayed_values[name] = widget.value

    def get_edits(self) -> dict[str, Any]:
        """Return the values edited since `set_values`. An empty field gives the default."""
        edits = {}
        for name, widget in self.widgets.items():
            value = widget.value
            if value != self._displayed_values[name]:
                value = value.strip() if isinstance(value, str) else value
                if name == "weights" and value[:1].isdigit():
                    value = value.replace(",", " ").split()
                edits[name] = SETTING_INFO[name].default if value == "" else value
        return edits


def list_unused_settings(settings: Settings, is_image: bool) -> set[str]:
    """Return the fields that have no effect with these events, on a scan or else a table."""
    names = {"contrast"} if settings.event_count == 1 else set()
    if settings.response_curves:
        names |= {"onsets"}
    if settings.response_curves or all(settings.event_durations):
        names |= {"response", "rises", "alphas", "decays"}
    names |= {"gamma": {"decays"}, "exponential": {"rises", "alphas"}}.get(settings.response, set())
    if not is_image:
        names |= {"allow_displaced_mask", "motion", "hypr_fwhm", "pool_fwhm", "connectivity"}
    return names


def _create_widget(name: str, on_edit: Callable[..., object]) -> Any:
    info = SETTING_INFO[name]
    options: dict[str, Any] = {"name": name, "label": info.title, "tooltip": info.description}
    widget: Any
    if isinstance(info.default, bool):
        widget = CheckBox(**options)
        widget.native.clicked.connect(on_edit)
    elif info.choices:
        choices = [(label, value) for value, label in info.choices.items()]
        widget = ComboBox(choices=choices, **options)
        widget.native.installEventFilter(_WheelEventFilter(widget.native))
        widget.native.activated.connect(on_edit)
    else:
        widget = LineEdit(**options)
        widget.native.setPlaceholderText(info.default_text)
        widget.native.editingFinished.connect(on_edit)
    return widget
