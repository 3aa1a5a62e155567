"""Complete the arguments of a fit with the inputs that earlier results recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.volume import TacTable
from napari_lpnt.io.core.text_files import read_json
from napari_lpnt.io.images.loader import inspect_scan
from napari_lpnt.io.input_registry import format_missing_input
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.io.pet.scan_results import InputFile, read_results, read_sources
from napari_lpnt.io.pet.settings_file import find_record_file
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.settings import Settings
from napari_lpnt.workflows.pet.events import find_challenge_conflict
from napari_lpnt.workflows.pet.masks import MaskSource
from napari_lpnt.workflows.pet.rest_input import REST_REFERENCE_ROLE, get_rest_role


@dataclass(frozen=True, eq=False)
class RerunInputs:
    """Arguments for `fit_scan`, and the `previous` analysis if it supplied a mask.

    `is_recorded_scan` is whether the settings are from results of this scan.
    """

    scan_path: Path
    target: MaskSource
    reference: MaskSource | TacTable
    options: ScanOptions
    previous: Analysis | None = None
    later_run_paths: tuple[Path, ...] = ()
    is_recorded_scan: bool = True


@dataclass(frozen=True, eq=False)
class RestArguments:
    """The `rest`, `rest_options` and `rest_reference` of `fit_scan`; no `paths` means none."""

    paths: tuple[Path, ...] = ()
    options: ScanOptions = field(default_factory=ScanOptions)
    reference_path: Path | None = None

    @property
    def input_paths(self) -> list[Path]:
        others = self.reference_path, self.options.timing
        return [*self.paths, *(path for path in others if isinstance(path, Path))]


def find_recorded_rest(
    settings_path: Path | None, role: str, path: Path, search_directories: Sequence[Path] = ()
) -> RestArguments:
    """Return the rest scan of earlier results, if their input of `role` is the file at `path`.

    The parameters are those of `find_recorded_input`.
    """
    if settings_path is None or "rest" not in read_json(find_record_file(settings_path)).get(
        "inputs", ()
    ):
        return RestArguments()
    if not find_recorded_input(settings_path, role, path, search_directories):
        return RestArguments()
    runs: list[InputFile] = []
    try:
        while run := find_recorded_input(
            settings_path, get_rest_role(len(runs)), None, search_directories
        ):
            runs.append(run)
        reference = find_recorded_input(
            settings_path, REST_REFERENCE_ROLE, None, search_directories
        )
    except InputError as error:
        raise InputError(f"{error} For the rest scan, give --rest or --no-rest.") from None
    paths = tuple(run.path for run in runs)
    return RestArguments(paths, runs[0].options, reference.path if reference else None)


def resolve_rerun_inputs(
    scan_path: Path | None,
    target: MaskSource | None,
    reference: MaskSource | None,
    option_overrides: dict[str, Any],
    settings_path: Path | None,
    search_directories: Sequence[Path] = (),
) -> RerunInputs:
    """Take the arguments that are None from earlier results of the same scan.

    Parameters
    ----------
    scan_path, target, reference
        Values given by the user, or None.
    option_overrides : dict
        Fields of `ScanOptions`, which replace the recorded ones.
    settings_path : Path or None
        A settings file, a results record or its directory.
    search_directories : sequence of Path
        Searched for recorded inputs that are not where this machine last saw them.

    Returns
    -------
    RerunInputs
    """
    source = find_recorded_input(settings_path, "scan", scan_path, search_directories)
    later_run_paths: tuple[Path, ...] = ()
    while scan_path is None and (
        run := find_recorded_input(
            settings_path, f"run-{len(later_run_paths) + 2}", None, search_directories
        )
    ):
        later_run_paths += (run.path,)
    scan_path = scan_path or (source.path if source else None)
    if scan_path is None:
        raise InputError("Give the scan to fit.")
    options = (source.options if source else ScanOptions()).replace_fields(**option_overrides)
    if target is not None and reference is not None:
        return RerunInputs(
            scan_path, target, reference, options, None, later_run_paths, source is not None
        )
    if not (source and settings_path):
        raise InputError("Give both --target and --reference, each a mask or auto.")
    previous = read_results(settings_path).analysis
    return RerunInputs(
        scan_path,
        previous.target if target is None else target,
        previous.reference if reference is None else reference,
        options,
        previous,
        later_run_paths,
    )


def check_inherited_challenge(inputs: RerunInputs, run_count: int, settings: Settings) -> None:
    """Raise InputError if the scan's files contradict the challenge of another scan's settings."""
    if inputs.is_recorded_scan or settings.challenge is None or run_count > 1:
        return
    recorded_min = inspect_scan(inputs.scan_path, inputs.options).acquisition.suggested_challenge
    if conflict := find_challenge_conflict(settings.challenge, recorded_min):
        raise InputError(f"{conflict} State which is correct (--challenge).")


def resolve_curve_rerun_inputs(
    table_path: Path,
    reference: str | None,
    option_overrides: dict[str, Any],
    settings_path: Path | None,
) -> tuple[str, ScanOptions]:
    """Return the reference name and options for `fit_curves`. See `resolve_rerun_inputs`."""
    source = find_recorded_input(settings_path, "curves", table_path)
    if reference is None and settings_path:
        reference = read_json(find_record_file(settings_path)).get("reference")
    if not isinstance(reference, str):
        raise InputError("Name the reference region's column with --reference.")
    options = source.options if source else ScanOptions()
    return reference, options.replace_fields(**option_overrides)


def find_recorded_input(
    settings_path: Path | None,
    role: str,
    path: Path | None = None,
    search_directories: Sequence[Path] = (),
) -> InputFile | None:
    """Find the input that earlier results recorded for `role`.

    Parameters
    ----------
    settings_path, search_directories
        As in `resolve_rerun_inputs`.
    role : str
    path : Path, optional
        The input that the user gave. Masks, frame times and orientation are specific to a scan,
        so the record applies only if the checksums are equal.

    Returns
    -------
    InputFile or None
        None if there is no such record, or if it does not apply to `path`.
    """
    if settings_path is None:
        return None
    record_path = find_record_file(settings_path).absolute()
    record = read_json(record_path)
    source = read_sources(record_path, record).get(role) if "inputs" in record else None
    if source is None:
        return None
    located = source.locate(search_directories, record_path.parents[:2], path)
    if located is None and path is None:
        raise InputError(f"{record_path}: {format_missing_input(source.record)} Or give the scan.")
    return located
