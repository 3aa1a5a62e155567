"""State of one dynamic scan or TAC table: inputs, settings and fit."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.metadata.events import Event
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.input_files import InputFile
from napari_lpnt.notes import Note
from napari_lpnt.pet.settings import LIVE_SETTINGS, Settings
from napari_lpnt.pet.tracers import identify_tracer
from napari_lpnt.plugin.layers.state import LayerRole
from napari_lpnt.workflows.pet.events import apply_events
from napari_lpnt.workflows.pet.inputs import CachedMotion, FitInputs

if TYPE_CHECKING:
    from napari_lpnt.pet.analysis.thresholding import ThresholdResult
    from napari_lpnt.pet.analysis.voxelwise import Analysis
    from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions
    from napari_lpnt.workflows.pet.inputs import RestInput
    from napari_lpnt.workflows.pet.pipeline import FitResult, ThresholdedFit

MASK_ROLES = (LayerRole.TARGET, LayerRole.REFERENCE)
# Settings that describe the events of one scan, apart from their times.
EVENT_DEFAULTS = dict.fromkeys(("durations", "event_names", "response_curves", "contrast"))


@dataclass(frozen=True, eq=False)
class Underlay:
    """An anatomical image under a scan.

    Attributes
    ----------
    source : InputFile
    transform : ndarray of shape (4, 4) or None
        Maps the scan's world coordinates to the image's. None if they are the same.
    """

    source: InputFile
    transform: np.ndarray | None = None


@dataclass(eq=False)
class PetSession:
    """Mutable state of one scan or TAC table in the lp-ntPET dock.

    Attributes
    ----------
    name : str
        Display name.
    data : Scan or TacTable
        The data to fit. If `missing_scan_message` is set, only its grid and timing are valid.
    options : ScanOptions
        The options that reproduce `data` from its file.
    settings : Settings
        Current values of the controls, which may differ from those of `fit_result`.
    masks : dict
        Boolean target and reference masks on the scan grid by role. None if empty.
    deleted_masks : dict
        Last value of each mask whose layer was deleted.
    reference_curve : TacTable or None
        A single curve that overrides the reference mask. Required for a TAC table.
    regions, cached_motion : AtlasRegions, CachedMotion or None
        Outputs of automatic region placement, which the fit reuses.
    imported_paths : set of Path
        Files from which masks, frame times, events or a response were read.
    recorded_events : tuple of Event
        Repeated blocks of one task in the scan's events file, which are fitted by default.
    rest : RestInput or None
        A scan or table of the same person with no challenge.
    rest_task_options : ScanOptions or None
        The value of `options` when `rest` was opened, from which it inherited.
    timing_error : str or None
        Validation error of the frame table while it is being edited.
    missing_scan_message : str or None
        Reason why loaded results have no scan.
    report_path : Path or None
        The report of the last export, or of loaded results.
    exported_result : object
        The value of `get_result_key` at that time.
    incomplete_record_path : Path or None
        The record of loaded results, if one of their inputs was not found.
    notes : tuple of Note
        Warnings from loading that concern the display, and not the fit.
    underlay : Underlay or None
    fit_result, thresholded_fit : FitResult, ThresholdedFit or None
        The displayed fit and its thresholding.
    event_index : int
        The event of that fit whose clusters, maps and tables are displayed.
    inherits_settings : bool
        Whether the first activation copies the settings of the previous session.
    """

    name: str
    data: Scan | TacTable
    options: ScanOptions = field(default_factory=ScanOptions)
    settings: Settings = field(default_factory=Settings)
    masks: dict[str, np.ndarray | None] = field(default_factory=lambda: dict.fromkeys(MASK_ROLES))
    deleted_masks: dict[str, np.ndarray] = field(default_factory=dict)
    reference_curve: TacTable | None = None
    regions: AtlasRegions | None = None
    cached_motion: CachedMotion | None = None
    imported_paths: set[Path] = field(default_factory=set)
    recorded_events: tuple[Event, ...] = ()
    rest: RestInput | None = None
    rest_task_options: ScanOptions | None = None
    timing_error: str | None = None
    missing_scan_message: str | None = None
    report_path: Path | None = None
    exported_result: object = None
    incomplete_record_path: Path | None = None
    notes: tuple[Note, ...] = ()
    underlay: Underlay | None = None
    fit_result: FitResult | None = None
    thresholded_fit: ThresholdedFit | None = None
    event_index: int = 0
    inherits_settings: bool = True

    def __deepcopy__(self, _: object) -> Self:
        # napari deep-copies metadata, and a duplicated layer must refer to the same session.
        return self

    def __repr__(self) -> str:
        return f"PetSession({self.name!r})"

    @property
    def is_image(self) -> bool:
        return isinstance(self.data, Scan)

    @property
    def scan(self) -> Scan:
        assert isinstance(self.data, Scan)
        return self.data

    @property
    def frame_count(self) -> int:
        return self.data.frame_count if isinstance(self.data, Scan) else len(self.data.frames)

    def set_fit(self, fit: FitResult, thresholded: ThresholdedFit) -> None:
        """Store a new fit, and display its first event that has a finding."""
        self.fit_result, self.thresholded_fit = fit, thresholded
        self.event_index = int(np.argmax([count_findings(view) > 0 for view in thresholded.events]))

    def get_displayed_fit(self) -> tuple[FitResult, ThresholdedFit]:
        """Return the fit of the displayed event. The session must have been fitted."""
        assert self.fit_result and self.thresholded_fit
        index = self.event_index
        return self.fit_result.events[index], self.thresholded_fit.events[index]

    def get_voxel_result(self) -> tuple[Analysis, ThresholdResult]:
        """Return the voxelwise parts of `get_displayed_fit`, for a scan."""
        fit, thresholded = self.get_displayed_fit()
        assert fit.analysis and thresholded.threshold_result
        return fit.analysis, thresholded.threshold_result

    def inherit_settings(self, previous: PetSession | None) -> None:
        """Copy the settings of `previous` once, except those specific to its scan."""
        if not self.inherits_settings:
            return
        self.inherits_settings, settings = False, (previous or self).settings
        challenge = self.scan.suggested_challenge if self.is_image else None
        self.settings = (
            settings.changed(**EVENT_DEFAULTS)
            .shift_to_challenge(challenge)
            .changed(
                exclude_frames=(),
                weights=settings.weights if isinstance(settings.weights, str) else "noise",
            )
        )
        if self.recorded_events and self.data.frames:
            # The user can still type the times of events that `Settings` rejects.
            with suppress(InputError):
                self.settings = apply_events(self.settings, self.recorded_events, self.data.frames)

    def list_input_paths(self) -> list[Path]:
        """Return every file or directory that this session has read, which no output replaces."""
        sources = [*(self.rest.sources.values() if self.rest else ())]
        sources += self.fit_result.sources.values() if self.fit_result else ()
        sources += [self.underlay.source] if self.underlay else []
        paths = [self.data.source, *(self.scan.later_run_sources if self.is_image else ())]
        paths += [path for source in sources for path in source.list_paths()]
        return [*filter(None, paths), *self.imported_paths]

    def get_result_key(self) -> object:
        """Return an object whose identity changes with the fit or a threshold."""
        thresholded = self.thresholded_fit
        return thresholded and (thresholded.threshold_result or thresholded)

    def set_mask(self, role: LayerRole, mask: np.ndarray | None) -> None:
        """Store `mask` only if it differs, so that callers can detect a change by identity."""
        if not _is_equal(mask, self.masks[role]):
            self.masks[role] = mask

    def set_reference_curve(self, tacs: TacTable, index: int) -> None:
        """Use the curve at `index` of `tacs` as the reference."""
        rows = slice(index, index + 1)
        self.imported_paths.update([tacs.source] if tacs.source else [])
        self.reference_curve = replace(tacs, names=tacs.names[rows], values=tacs.values[rows])

    def get_fit_inputs(self) -> FitInputs:
        """Return an immutable snapshot that a worker can read while the session is edited."""
        return FitInputs(
            self.data,
            self.options,
            self.settings,
            self.masks[LayerRole.TARGET],
            self.reference_curve or self.masks[LayerRole.REFERENCE],
            self.regions,
            self.cached_motion,
            rest=self.rest,
        )

    def get_timing_prerequisite(self) -> str | None:
        """Return an instruction to complete the timing metadata, or None if it is complete."""
        data = self.data
        if self.timing_error:
            return self.timing_error
        if data.frames is None:
            return "Type or open the frame times, under Timing."
        if data.decay_corrected is None:
            return "State whether the values are decay-corrected, under Timing."
        if data.isotope is None and (self.settings.weights == "noise" or not data.decay_corrected):
            return "State the isotope, under Timing."
        return None

    def get_fit_prerequisite(self) -> str | None:
        """Return an instruction to supply the first missing fit input, or None."""
        if prerequisite := self.missing_scan_message or self.get_timing_prerequisite():
            return prerequisite
        if not self.is_image and self.reference_curve is None:
            return "Choose the reference curve."
        inputs = self.get_fit_inputs()
        missing_roles = [role for role in MASK_ROLES if getattr(inputs, role) is None]
        if self.is_image and missing_roles:
            return f"Find or paint the {' and the '.join(missing_roles)}."
        if self.settings.challenge is None and self.settings.onsets is None:
            return "Enter the challenge time."
        return None

    def list_changed_inputs(self) -> list[str]:
        """Return the names of the inputs that differ from those of `fit_result`."""
        if self.fit_result is None:
            return []
        fitted, current = self.fit_result.inputs, self.get_fit_inputs()
        excluded = set(LIVE_SETTINGS)
        comparisons = {
            "timing": _get_timing_key(fitted.data) == _get_timing_key(current.data),
            "target": _is_equal(fitted.target, current.target),
            "reference": _is_equal(fitted.reference, current.reference),
            "regions": _is_equal(_get_region_labels(fitted), _get_region_labels(current)),
            "tracer": identify_tracer(fitted.tracer_name) is identify_tracer(current.tracer_name),
            "rest scan": fitted.rest is current.rest,
            "settings": fitted.settings.model_dump(exclude=excluded)
            == current.settings.model_dump(exclude=excluded),
        }
        return [name for name, is_equal in comparisons.items() if not is_equal]


def count_findings(thresholded: ThresholdedFit) -> int:
    """Return the number of significant clusters or, for a table, curves of one event."""
    result = thresholded.threshold_result
    return result.cluster_count if result else sum(thresholded.region_table["significant"])


def _get_timing_key(data: Scan | TacTable) -> tuple[object, ...]:
    times_min = data.frames and np.r_[data.frames.start, data.frames.end].round(7).tolist()
    return times_min, data.isotope, data.decay_corrected


def _get_region_labels(inputs: FitInputs) -> np.ndarray | None:
    return inputs.regions.labels.data if inputs.regions else None


def _is_equal(first: np.ndarray | TacTable | None, second: np.ndarray | TacTable | None) -> bool:
    if first is second:
        return True
    if isinstance(first, TacTable) and isinstance(second, TacTable):
        return np.array_equal(first.values, second.values, equal_nan=True)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return False
