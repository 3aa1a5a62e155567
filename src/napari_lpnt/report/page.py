"""Render self-contained HTML pages, and create and save their matplotlib figures."""

import base64
import io
import math
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from threading import RLock
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

_DPI = 150
# Text stays editable in an SVG. Glyph outlines and hinting are also slow to compute.
_SAVE_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "text.hinting": "no_hinting"}
# matplotlib's settings and text layout are not thread-safe, and a batch writes from many threads.
MATPLOTLIB_LOCK = RLock()


def create_figure(width: float, height: float) -> Figure:
    """Create a figure of the given size in inches, outside pyplot so any thread may draw it."""
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, stem: Path) -> None:
    """Write `figure` to `stem`.png and `stem`.svg."""
    with MATPLOTLIB_LOCK, rc_context(_SAVE_STYLE):
        figure.savefig(f"{stem}.png", dpi=_DPI, pil_kwargs={"compress_level": 2})
        # The first draw computed the layout. Any engine, even "none", makes savefig draw twice.
        figure.set_layout_engine(None)
        figure.savefig(f"{stem}.svg", dpi=_DPI, metadata={"Date": None})


def save_figures(directory: Path, prefix: str, figures: Mapping[str, Figure]) -> dict[str, Path]:
    """Save each figure as `directory`/figures/`prefix`<key>, and return the PNG paths by key."""
    figure_directory = directory / "figures"
    figure_directory.mkdir(exist_ok=True)
    for name, figure in figures.items():
        save_figure(figure, figure_directory / f"{prefix}{name}")
    return {name: figure_directory / f"{prefix}{name}.png" for name in figures}


def render_template(template_name: str, **context: object) -> str:
    """Render a template from `templates/`, escaping every value of `context`."""
    return _get_environment().get_template(template_name).render(context)


def format_number(value: float | None, digits: int = 2) -> str:
    """Format `value` with `digits` decimal places, or as a dash if it is None or not finite."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:z.{digits}f}".replace("-", "−")


def _embed_figure(figure: Figure | Path, description: str = "") -> Markup:
    """Return an <img> element with a figure, or a PNG or GIF file, as its data URI."""
    image, image_format = io.BytesIO(), "png"
    if isinstance(figure, Path):
        image.write(figure.read_bytes())
        image_format = figure.suffix.removeprefix(".")
    else:
        figure.savefig(image, format="png", dpi=_DPI)
    encoded = base64.b64encode(image.getvalue()).decode()
    element = Markup('<img alt="{}" src="data:image/{};base64,{}">')
    return element.format(description, image_format, encoded)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("napari_lpnt.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=_embed_figure, number=format_number)
    environment.globals["version"] = version("napari-lpnt")
    return environment
