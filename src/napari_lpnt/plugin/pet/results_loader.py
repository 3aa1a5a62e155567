"""Creation of a session from exported results, with adjustable thresholds and no refit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.io.core.exceptions import MultipleSeriesError
from napari_lpnt.io.core.text_files import read_json
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.batch_manifest import BATCH_MANIFEST_NAME
from napari_lpnt.io.pet.region_table import read_region_table
from napari_lpnt.io.pet.scan_results import InputFile, read_results, read_sources
from napari_lpnt.io.pet.settings_file import RECORD_SUFFIX, read_settings
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.regional import analyse_regions
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.motion.correction import compute_corrected_mean
from napari_lpnt.plugin.layers.state import LayerData, LayerRole, LayerState
from napari_lpnt.plugin.pet import display
from napari_lpnt.plugin.pet.anatomical import load_underlay, register_underlay
from napari_lpnt.plugin.pet.input_loader import (
    LoadedData,
    MissingInputError,
    load_tac_session,
    open_session_rest,
)
from napari_lpnt.plugin.pet.session import PetSession, Underlay
from napari_lpnt.plugin.pet.view_state import VIEW_SUFFIX, ViewState, read_view_state
from napari_lpnt.work import Progress, ignore_progress, scale_progress
from napari_lpnt.workflows.pet.inputs import RestInput
from napari_lpnt.workflows.pet.pipeline import FitResult, fit_inputs, threshold_fit
from napari_lpnt.workflows.pet.rest_input import (
    REST_REFERENCE_ROLE,
    get_rest_role,
)
from napari_lpnt.workflows.pet.runs import get_run_role, open_runs
from napari_lpnt.workflows.pet.scan import REPORT_SUFFIX


@dataclass(frozen=True)
class _InputLocator:
    """Finds inputs by checksum: where they were, near the record, or in `search_directories`."""

    record_path: Path
    search_directories: Sequence[Path]

    def locate_input(self, source: InputFile) -> InputFile | None:
        return source.locate(self.search_directories, self.record_path.absolute().parents[:2])


def load_results(
    path: Path, options: ScanOptions, progress: Progress, search_directories: Sequence[Path] = ()
) -> LoadedData:
    """Load the exported results of a scan or a TAC table.

    Parameters
    ----------
    path : Path
        Results directory of a scan or a batch, or a JSON record.
    options : ScanOptions
        `options.series` names the record if the directory contains several.
    progress : Progress
    search_directories : sequence of Path
        Searched recursively for inputs that have moved.

    Returns
    -------
    LoadedData
        If the scan is missing or modified, the session can be thresholded but not refitted.

    Raises
    ------
    MissingInputError
        If the results are of a table, and it is missing or modified.
    """
    record_path = _select_record(path, options.series)
    record, locator = read_json(record_path), _InputLocator(record_path, search_directories)
    if "reference" in record:
        return LoadedData(_load_tac_results(locator, record, progress), [])
    stored = read_results(record_path)
    analysis, sources = stored.analysis, dict(stored.sources)
    session = PetSession(stored.stem, _build_placeholder_scan(analysis), inherits_settings=False)
    if _open_scan(session, sources, locator, scale_progress(progress, 0, 0.6)):
        layers = display.build_scan_layers(session)
    else:
        layers = [display.build_placeholder_layer(session, analysis)]
    if not session.missing_scan_message:
        try:
            session.rest = _open_rest(session, sources, locator)
        except MissingInputError as error:
            session.incomplete_record_path = record_path
            message = f"{error} These results used it, but another fit would not."
            session.notes += (Note("rest_missing", "warning", message),)
    session.settings, session.regions = stored.settings, analysis.regions
    session.masks[LayerRole.TARGET] = analysis.target
    if isinstance(analysis.reference, TacTable):
        session.reference_curve = analysis.reference
    else:
        session.masks[LayerRole.REFERENCE] = analysis.reference
    region_fits = analyse_regions(analysis, scale_progress(progress, 0.6, 0.8))
    fit = FitResult(session.get_fit_inputs(), sources, analysis, region_fits)
    session.set_fit(fit, threshold_fit(fit, session.settings))
    session.exported_result = session.get_result_key()
    if (report_path := record_path.with_name(stored.stem + REPORT_SUFFIX)).is_file():
        session.report_path = report_path
    layers += display.build_mask_layers(session)
    view_path = record_path.with_name(stored.stem + VIEW_SUFFIX)
    progress(0.8, "Restoring the maps")
    return LoadedData(session, _restore_view(session, layers, view_path, locator))


def _select_record(path: Path, record_name: str | None) -> Path:
    """Return the only record in `path`, or the one whose relative path is `record_name`."""
    if not path.is_dir():
        return path
    is_batch = (path / BATCH_MANIFEST_NAME).is_file()
    record_paths = sorted(path.glob(f"{'**/' * is_batch}*{RECORD_SUFFIX}"))
    if not record_paths:
        raise InputError(f"{path} has no fitted scan. Its report.html lists the failures.")
    if len(record_paths) == 1:
        return record_paths[0]
    choices = {
        record.relative_to(path).as_posix(): record.name.removesuffix(RECORD_SUFFIX)
        for record in record_paths
    }
    if record_name is None or record_name not in choices:
        raise MultipleSeriesError(path, choices)
    return path / record_name


def _open_scan(
    session: PetSession, sources: dict[str, InputFile], locator: _InputLocator, progress: Progress
) -> bool:
    """Open every run into `session`, update their paths in `sources`, and return success."""
    roles = [role for role in map(get_run_role, range(len(sources))) if role in sources]
    located = {role: source for role in roles if (source := locator.locate_input(sources[role]))}
    missing_names = [sources[role].record.name for role in roles if role not in located]
    if missing_names or not roles:
        subject = f"The scan {', '.join(missing_names)}".strip()
        session.missing_scan_message = (
            f"{subject} is missing or has changed, so it cannot be refitted."
        )
        session.incomplete_record_path = locator.record_path if roles else None
        return False
    sources |= located
    session.options = located["scan"].options
    paths = [source.path for source in located.values()]
    session.data = open_runs(paths, session.options, progress=progress)
    return True


def _open_rest(
    session: PetSession, sources: dict[str, InputFile], locator: _InputLocator
) -> RestInput | None:
    """Open the rest scan in `sources`, if any. Raise MissingInputError if it is not found."""

    def require_input(role: str) -> InputFile:
        if source := locator.locate_input(sources[role]):
            return source
        raise MissingInputError(
            f"The rest scan's {sources[role].record.name} is missing or has changed."
        )

    runs = [
        require_input(role) for role in map(get_rest_role, range(len(sources))) if role in sources
    ]
    if not runs:
        return None
    reference = require_input(REST_REFERENCE_ROLE).path if REST_REFERENCE_ROLE in sources else None
    paths = [run.path for run in runs]
    session.rest_task_options = session.options
    return open_session_rest(paths, session.data, session.options, runs[0].options, reference)


def _restore_view(
    session: PetSession, layers: list[LayerData], view_path: Path, locator: _InputLocator
) -> list[LayerData]:
    """Return `layers` with the underlay below them, and the maps and the clusters above."""
    view = ViewState()
    try:
        view = read_view_state(view_path) if view_path.is_file() else view
        if view.event_index is not None and 0 <= view.event_index < session.settings.event_count:
            session.event_index = view.event_index
        if underlay := _locate_underlay(session, view.underlay, locator):
            layers = [load_underlay(session, underlay), *layers]
            session.underlay = underlay
            for _, options, layer_type in layers[1:]:
                options |= display.OVERLAID_SCAN_STYLE if layer_type == "image" else {}
    except InputError as error:
        message = f"The display was not fully restored: {error}"
        session.notes += (Note("view_not_restored", "warning", message),)
        view.visibility[LayerRole.MEAN_IMAGE] = True
        view.visibility[LayerRole.SCAN] = bool(session.missing_scan_message)
    result_layers = []
    for role, limits in view.map_limits.items():
        # A p-value map is absent if the results were replaced by ones without a calibration.
        with suppress(InputError):
            result_layers.append(display.build_map_layer(session, role, limits))
    result_layers.append(display.build_clusters_layer(session))
    if session.missing_scan_message and not session.underlay:
        view.visibility[LayerRole.SCAN] = True
    for _, options, _ in (*layers, *result_layers):
        if (state := LayerState.from_options(options)) and state.role in view.visibility:
            options["visible"] = view.visibility[state.role]
    # napari selects the last layer, whose controls should be those of a visible one.
    return layers + sorted(result_layers, key=lambda layer: layer[1].get("visible", True))


def _locate_underlay(
    session: PetSession, stored: Underlay | None, locator: _InputLocator
) -> Underlay | None:
    """Find the `stored` underlay, or else find and register the MRI of `lpnt fit --anatomical`."""
    fit, _ = session.get_displayed_fit()
    recorded = stored.source if stored else fit.sources.get("anatomical")
    if recorded is None or (session.missing_scan_message and not stored):
        return None
    if (source := locator.locate_input(recorded)) is None:
        session.incomplete_record_path = locator.record_path
        raise InputError(f"{recorded.record.name} is missing or has changed.")
    if stored:
        return replace(stored, source=source)
    mean_image = compute_corrected_mean(session.scan, session.get_voxel_result()[0].motion)
    return register_underlay(source, mean_image, ignore_progress)


def _build_placeholder_scan(analysis: Analysis) -> Scan:
    data = np.broadcast_to(np.float32(np.nan), (*analysis.grid.shape, len(analysis.frames)))
    return Scan(data, analysis.grid, analysis.frames, analysis.isotope, True, analysis.units)


def _load_tac_results(locator: _InputLocator, record: dict, progress: Progress) -> PetSession:
    """Refit the recorded TAC table, because regional fits are fast and store no state."""
    record_path = locator.record_path
    settings, sources = read_settings(record_path), read_sources(record_path, record)
    if (recorded := sources.get("curves")) is None:
        raise InputError(f"{record_path.name} does not record the table that was fitted.")
    if (source := locator.locate_input(recorded)) is None:
        raise MissingInputError(
            f"The input table {recorded.record.name} of {record_path.name} is missing or has "
            "changed."
        )
    session = load_tac_session(source.path, source.options)
    assert isinstance(session.data, TacTable)
    session.settings, session.inherits_settings = settings, False
    session.rest = _open_rest(session, sources, locator)
    session.set_reference_curve(session.data, session.data.get_index(str(record["reference"])))
    fit = fit_inputs(session.get_fit_inputs(), progress=progress)
    thresholded = threshold_fit(fit, settings)
    if record["version"] == 1:
        # Release 0.1.0 used another test, so its table is displayed until a threshold changes.
        table = read_region_table(record_path, thresholded.region_table)
        thresholded = replace(thresholded, region_table=table)
    session.set_fit(fit, thresholded)
    session.exported_result = session.get_result_key()
    return session
