"""Physical checks and repairs of a table of regional curves."""

from dataclasses import dataclass, replace

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.notes import Note
from napari_lpnt.pet.model.design_builder import compute_decay_correction
from napari_lpnt.pet.preprocessing.activity_steps import compute_step_corrections
from napari_lpnt.pet.preprocessing.decay_state import check_double_correction
from napari_lpnt.pet.preprocessing.injection_time import check_injection_time
from napari_lpnt.pet.preprocessing.reference_ratios import check_table_ratios
from napari_lpnt.pet.settings import Settings


@dataclass(frozen=True, eq=False)
class CheckedTable:
    """Output of `check_table`.

    Attributes
    ----------
    curves : TacTable
        With steps repaired, and NaN for the curves in `rejected`.
    rejected : dict of str to str
        Reason not to fit a curve, by its name.
    notes : tuple of Note
        The repairs.
    """

    curves: TacTable
    rejected: dict[str, str]
    notes: tuple[Note, ...]


def check_table(curves: TacTable, reference: str, settings: Settings) -> CheckedTable:
    """Repair the steps that all curves share, and check their timing and ratios to `reference`."""
    frames, reference_row = curves.frames, curves.get_index(reference)
    tacs = curves.values * compute_decay_correction(curves, frames)
    tacs[:, np.isin(np.arange(len(frames)) + 1, settings.exclude_frames)] = np.nan
    check_reference_values(curves, reference_row)
    targets = {name: tacs[row] for row, name in enumerate(curves.names) if row != reference_row}
    if not targets:
        return CheckedTable(curves, {}, ())
    rejected = check_table_ratios(frames, targets, tacs[reference_row])
    is_rejected = np.isin(curves.names, list(rejected))
    is_target = ~is_rejected & (np.arange(len(tacs)) != reference_row)
    target_median = np.ma.median(np.ma.masked_invalid(tacs[is_target]), axis=0).filled(np.nan)
    factors, notes = compute_step_corrections(
        frames, np.array([tacs[reference_row], target_median]), curves.isotope, curves.run_starts
    )
    if not curves.decay_corrected:
        check_double_correction(frames, tacs[reference_row] * factors)
    check_injection_time(frames, target_median * factors, tacs[reference_row] * factors)
    values = np.where(is_rejected[:, None], np.nan, curves.values * factors)
    return CheckedTable(replace(curves, values=values), rejected, notes)


def check_reference_values(curves: TacTable, row: int) -> None:
    """Raise InputError if curve `row`, the reference, has no finite value."""
    if not np.isfinite(curves.values[row]).any():
        raise InputError(
            f"The reference column '{curves.names[row]}' has no values. Choose another column."
        )
