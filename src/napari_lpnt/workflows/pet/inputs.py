"""Inputs of the PET pipeline. This module does not import numba, so a GUI thread may import it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.notes import Note
from napari_lpnt.pet.preprocessing.decay_state import DEFAULT_ISOTOPE, has_uncorrected_decline
from napari_lpnt.pet.settings import Settings
from napari_lpnt.pet.tracers import apply_tracer_kinetics

if TYPE_CHECKING:
    from napari_lpnt.io.pet.input_files import InputFile
    from napari_lpnt.pet.motion.correction import Motion
    from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions

_DECAY_SUSPECT_CODE = "decay_correction_suspect"


@dataclass(frozen=True, eq=False)
class RestInput:
    """An opened rest scan.

    Attributes
    ----------
    data : Scan or TacTable
        Of the same type as the task scan's.
    sources : dict of InputFile
        Its files, by the roles "rest", "rest-run-2" and so on, and "rest-reference".
    reference : TacTable or None
        Its reference curve, if the task scan's reference is a curve and not a mask.
    motion_cache : dict of str to Motion
        By the `motion` setting, so that a refit does not measure it again.
    """

    data: Scan | TacTable
    sources: dict[str, InputFile] = field(default_factory=dict)
    reference: TacTable | None = None
    motion_cache: dict[str, Motion] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, eq=False)
class FitInputs:
    """Immutable snapshot of everything that a fit depends on.

    Attributes
    ----------
    data : Scan or TacTable
    options : ScanOptions
        The options with which `data` was opened.
    settings : Settings
    target : ndarray of bool, or None
        Mask on the grid of the scan. None for a table.
    reference : ndarray of bool, TacTable, or None
        Mask on the grid of the scan, or a single curve.
    regions : AtlasRegions or None
        Names the regions and clusters.
    cached_motion : CachedMotion or None
        An earlier measurement, which is reused if it is valid for these inputs.
    rest : RestInput or None
        A rest scan of the same person, from `open_rest`.
    """

    data: Scan | TacTable
    options: ScanOptions
    settings: Settings
    target: np.ndarray | None = None
    reference: np.ndarray | TacTable | None = None
    regions: AtlasRegions | None = None
    cached_motion: CachedMotion | None = None
    rest: RestInput | None = None

    @property
    def tracer_name(self) -> str | None:
        """The tracer that `options` name, or else the one that `data` names."""
        return self.options.tracer or self.data.tracer

    @property
    def resolved_settings(self) -> Settings:
        """`settings` with the kinetics of the tracer's preset."""
        return apply_tracer_kinetics(self.settings, self.tracer_name)


@dataclass(frozen=True, eq=False)
class CachedMotion:
    """A motion measurement, and the inputs for which it is valid."""

    motion: Motion
    scan: Scan
    settings: Settings
    target: np.ndarray | None

    def is_valid_for(self, inputs: FitInputs) -> bool:
        """Return whether the scan, target, challenge and motion mode of `inputs` are unchanged."""
        return (
            isinstance(inputs.data, Scan)
            and all(
                getattr(inputs.data, name) is getattr(self.scan, name)
                for name in ("data", "grid", "frames", "isotope", "decay_corrected")
            )
            and inputs.settings.motion == self.settings.motion
            and inputs.settings.first_challenge == self.settings.first_challenge
            and np.array_equal(np.asarray(inputs.target), np.asarray(self.target))
        )


def infer_decay_correction[T: (Scan, TacTable)](data: T, options: ScanOptions) -> T:
    """Mark `data` as decay-corrected if its file does not say, but convention does.

    Curve formats hold corrected values, and giving `options.isotope` implies that an image is
    corrected for it. Any other image is returned unchanged, so that the user is asked. So are
    values that decline as fast as the isotope decays, with a note that says so.
    """
    if data.decay_corrected is not None or not (options.isotope or isinstance(data, TacTable)):
        return data
    if has_uncorrected_decline(data):
        message = (
            f"The late values decline as fast as {data.isotope or DEFAULT_ISOTOPE} decays, so they "
            "may not be decay-corrected. State which (--decay-corrected or --not-decay-corrected)."
        )
        return replace(data, notes=(*data.notes, Note(_DECAY_SUSPECT_CODE, "warning", message)))
    note = Note(
        "decay_correction_assumed",
        "info",
        "The values are assumed to be decay-corrected. If they are not, give "
        "--not-decay-corrected.",
    )
    return replace(data, decay_corrected=True, notes=(*data.notes, note))


def check_decay_state(data: Scan | TacTable) -> None:
    """Raise InputError with the evidence if `infer_decay_correction` found `data` suspect."""
    for note in data.notes:
        if note.code == _DECAY_SUSPECT_CODE and data.decay_corrected is None:
            raise InputError(note.message)


def select_reference_curve(curves: TacTable, scan: Scan | TacTable, *names: str) -> TacTable:
    """Select one curve of a table as the reference for `scan`.

    Parameters
    ----------
    curves : TacTable
    scan : Scan or TacTable
        Supplies the isotope if `curves` does not state it.
    *names : str
        Name of the curve. Optional if `curves` has only one.

    Returns
    -------
    TacTable
        A table of one curve.
    """
    if len(names) != 1 and len(curves.names) > 1:
        raise InputError(
            f"{curves.source or 'The reference table'} has several curves. Name the reference "
            f"(--reference-labels) from: {', '.join(curves.names)}."
        )
    index = curves.get_index(names[0]) if names else 0
    return replace(
        curves,
        names=curves.names[index : index + 1],
        values=curves.values[index : index + 1],
        isotope=curves.isotope or scan.isotope,
        notes=(),
    )
