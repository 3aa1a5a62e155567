"""Selection of the training scans from which the limits for one scan are derived."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.notes import Note
from napari_lpnt.spect.cohort import CohortSample, Sex
from napari_lpnt.spect.measurement import Measurement
from napari_lpnt.spect.model import DatModel
from napari_lpnt.spect.normals import AgeRegression
from napari_lpnt.spect.normative import adjust_training_rows, fit_control_regressions
from napari_lpnt.spect.protocol_names import has_details, match_protocol
from napari_lpnt.spect.protocols import (
    compute_finite_median,
    describe_sampling_difference,
    select_compatible_protocols,
)
from napari_lpnt.spect.rules import MIN_MATCHED_COUNT


@dataclass(frozen=True, eq=False)
class _NameMatch:
    """The `groups` with a protocol name, and their median sampling; all groups if none has it."""

    groups: np.ndarray
    samplings_mm: tuple[np.ndarray, ...] = ()
    has_one_name: bool = False
    notes: tuple[Note, ...] = ()


@lru_cache(maxsize=16)
def _match_protocol_name(model: DatModel, protocol: str | None) -> _NameMatch:
    training = model.training_set
    notes: list[Note] = []
    all_groups = training.protocol_indices[:, 0]
    name_indices = match_protocol(protocol, model.domain.protocols)
    # Match the groups' names, then the table's, then the headers'. Each can map to several groups.
    masks = [mask for mask in np.isin(training.protocol_indices, name_indices).T if mask.any()]
    if not masks:
        return _NameMatch(np.unique(all_groups))
    if has_details(protocol) != has_details(model.domain.protocols[name_indices[0]]):
        text = (
            "The camera matches, but the reconstruction cannot be compared, because the "
            f"{'model' if has_details(protocol) else 'scan'} does not record it."
        )
        notes.append(Note("reconstruction_unverified", "warning", text))
    groups = np.unique(all_groups[masks[0]])
    samplings = [compute_finite_median(training.sampling_mm[all_groups == i]) for i in groups]
    has_one_name = len(np.unique(training.protocol_indices[masks[0], 1])) == 1
    return _NameMatch(groups, tuple(samplings), has_one_name, tuple(notes))


def find_protocol_groups(
    model: DatModel, scan: Measurement | CohortSample, is_asserted: bool
) -> tuple[np.ndarray, list[Note]]:
    """Find the model's protocols that match the name, voxel size and resolution of a scan.

    Parameters
    ----------
    model : DatModel
    scan : Measurement or CohortSample
    is_asserted : bool
        Whether the user gave the protocol or a calibration. A difference in voxel size or
        resolution is then a warning instead of an `InputError`.

    Returns
    -------
    groups : int ndarray
        Values of `model.training_set.protocol_indices[:, 0]`. A calibrated scan may match no
        name, and then every protocol is a candidate.
    notes : list of Note
    """
    match = _match_protocol_name(model, scan.provenance.protocol)
    groups, samplings, notes = match.groups, match.samplings_mm, list(match.notes)
    if not samplings:
        return groups, notes
    sampling = np.array([scan.voxel_mm, scan.resolution_mm])
    differences = [describe_sampling_difference(sampling, other) for other in samplings]
    is_match = np.array([not difference for difference in differences])
    if is_match.any():
        distances = np.where(is_match, np.abs(np.array(samplings) - sampling)[:, 1], np.inf)
        # Groups of one table name differ only in sampling, so the nearest of them applies.
        if match.has_one_name and not np.isnan(distances).any():
            return groups[[distances.argmin()]], notes
        return groups[is_match], notes
    text = f"The scan's protocol has the name of the model's, but {differences[0]}."
    if not is_asserted:
        raise InputError(
            f"{text} That changes the SBRs. Train on scans like this one, give a calibration "
            "(--calibration), or confirm that the protocol is the same (--protocol)."
        )
    return groups, [*notes, Note("sampling_differs", "warning", text)]


@dataclass(frozen=True, eq=False)
class ReferenceRows:
    """The training scans from which a scan's limits are derived. Cached; do not modify the arrays.

    Attributes
    ----------
    rows, is_abnormal : ndarray
        As in `TrainingSet`. With a sex term, `rows` are adjusted to the scan's sex.
    control_rows : ndarray
    regressions : dict of str to AgeRegression
    is_protocol_specific : bool
        Whether the scans of some protocols are excluded.
    """

    rows: np.ndarray
    is_abnormal: np.ndarray
    control_rows: np.ndarray
    regressions: dict[str, AgeRegression]
    is_protocol_specific: bool


@lru_cache(maxsize=64)
def fit_reference_rows(
    model: DatModel, fold: int, groups: tuple[int, ...], sex: Sex | None
) -> ReferenceRows:
    """Fit the controls outside `fold` that are compatible with each of `groups`, for `sex`."""
    training = model.training_set
    train_mask = training.folds != fold
    mask = _select_compatible_rows(model, train_mask, groups)
    rows, is_abnormal = training.rows[mask], training.is_abnormal[mask]
    if sex:
        rows = adjust_training_rows(rows, is_abnormal, training.is_male[mask], sex)
    control_rows = rows[~is_abnormal]
    regressions = fit_control_regressions(control_rows, int(model.has_sex_term))
    return ReferenceRows(rows, is_abnormal, control_rows, regressions, (mask != train_mask).any())


def _select_compatible_rows(
    model: DatModel, train_mask: np.ndarray, groups: tuple[int, ...]
) -> np.ndarray:
    """Restrict `train_mask` to the training scans that are compatible with each of `groups`.

    Raises
    ------
    InputError
        If `groups` have different limits, or under `MIN_MATCHED_COUNT` controls remain.
    """
    training = model.training_set
    data = training.rows, training.is_abnormal, training.protocol_indices[:, 0]
    is_compatible, *alternatives = (
        select_compatible_protocols(
            data[0][train_mask], data[1][train_mask], data[2][train_mask], i
        )
        for i in groups
    )
    if any((alternative != is_compatible).any() for alternative in alternatives):
        choices = ", ".join(f"'{model.domain.protocols[index] or 'unstated'}'" for index in groups)
        raise InputError(
            f"The model's controls differ between the protocols {choices}, and it is not known "
            "which applies to this scan. Specify it (--protocol), or train on one of them."
        )
    reference_mask = train_mask.copy()
    reference_mask[train_mask] = is_compatible
    if (count := (reference_mask & ~training.is_abnormal).sum()) < MIN_MATCHED_COUNT:
        raise InputError(
            f"The controls of this protocol differ from the model's others, and {count} are too "
            f"few for separate limits; expected at least {MIN_MATCHED_COUNT}. Add more and retrain."
        )
    return reference_mask
