"""Imports and initialization, for a worker thread, that would otherwise block the GUI thread."""

import gc
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from threading import Lock
from typing import Any

_unit_registry: Any = None
_unit_registry_lock = Lock()


def import_napari_dependencies() -> None:
    """Import pandas and build a pint registry, which napari would otherwise do on the GUI thread.

    napari needs pint for its first layer. Its first Labels layer needs pandas, and vispy's dash
    patterns, which are cached.

    pint's lazy application registry is not thread-safe: while one thread initializes it, other
    threads find units undefined. This builds a separate registry for `install_unit_registry`.
    """
    global _unit_registry
    import pandas  # noqa: F401
    import pint
    from vispy.visuals.line.dash_atlas import DashAtlas

    DashAtlas()
    with _unit_registry_lock:
        if _unit_registry is None and _is_application_registry_unused():
            _unit_registry = pint.UnitRegistry(on_redefinition="raise")


def install_unit_registry() -> None:
    """Make the preloaded registry pint's application registry, unless that is already in use.

    Call this on the GUI thread only, so that no unit is created between the check and the swap.
    """
    if _unit_registry is not None and _is_application_registry_unused():
        import pint

        pint.set_application_registry(_unit_registry)


def _is_application_registry_unused() -> bool:
    import pint

    # A LazyRegistry changes its class to UnitRegistry on first use.
    return type(pint.get_application_registry().get()) is pint.LazyRegistry


def preload_modules(module_names: Iterable[str]) -> None:
    """Import napari's dependencies and `module_names`, which are relative to `napari_lpnt`."""
    import_napari_dependencies()
    for name in module_names:
        import_module(f"napari_lpnt.{name}")


@cache
def disable_gc_for_modules() -> None:
    """Exclude all existing objects from garbage collection, which takes 0.5 s to traverse them.

    Call this only while no data are open, because existing reference cycles are never freed.
    """
    gc.freeze()
