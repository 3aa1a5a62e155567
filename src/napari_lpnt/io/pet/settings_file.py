"""Read and write settings files and frame weights. A results record is also a settings file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from napari_lpnt.errors import InputError
from napari_lpnt.io.core.text_files import read_json
from napari_lpnt.io.core.versioned_json import check_record, write_record
from napari_lpnt.io.output_guard import OutputGuard, ResultKind
from napari_lpnt.io.tables.table import read_table
from napari_lpnt.pet.settings import Settings

SETTINGS_FORMAT = "settings"
SCAN_RESULTS_FORMAT = "PET results"
CURVE_RESULTS_FORMAT = "curve results"
# Version 2 of both results formats identifies inputs by name and checksum, and not by path.
FORMAT_VERSIONS = {SETTINGS_FORMAT: 2, SCAN_RESULTS_FORMAT: 2, CURVE_RESULTS_FORMAT: 2}
RECORD_SUFFIX = "_model-lpntPET_settings.json"

# {stored key: field of Settings}. The keys are part of all three formats.
SETTINGS_SCHEMA = {
    key: key
    for key in (
        *("challenge", "response", "onsets", "rises", "latest_peak", "alphas", "decays"),
        *("weights", "sign", "t_star", "exclude_frames", "smooth_reference", "k2_reference"),
        *("hypr_fwhm", "motion", "metric", "p_eff", "min_cluster", "connectivity", "rate"),
        *("durations", "event_names", "response_curves", "contrast"),
        *("voxel_rate", "allow_displaced_mask"),
        *("pool_fwhm", "replicates", "seed", "ideal_r1", "ideal_k2", "ideal_bp", "ideal_kbol"),
    )
}


def encode_settings(settings: Settings) -> dict[str, Any]:
    """Return the values of `settings` by stored key."""
    return {key: getattr(settings, field) for key, field in SETTINGS_SCHEMA.items()}


def decode_settings(values: dict[str, Any]) -> Settings:
    """Return the settings with the given `values` by stored key."""
    return Settings(**{SETTINGS_SCHEMA[key]: value for key, value in values.items()})


def find_record_file(path: Path) -> Path:
    """Return `path` if it is not a directory, or else the only results record in it."""
    if not path.is_dir():
        return path
    record_paths = sorted(path.glob(f"*{RECORD_SUFFIX}"))
    if not record_paths:
        raise InputError(f"{path} contains no lp-ntPET results: no file ends in {RECORD_SUFFIX}.")
    if len(record_paths) > 1:
        names = ", ".join(record_path.name for record_path in record_paths)
        raise InputError(f"{path} contains several results. Choose one of: {names}.")
    return record_paths[0]


def read_settings(path: Path | str) -> Settings:
    """Read the settings of an analysis.

    Parameters
    ----------
    path : Path or str
        A settings file, a results record or its directory, or a plain JSON object of settings.

    Returns
    -------
    Settings

    Raises
    ------
    InputError
        If the file is damaged or of a newer version, or a setting is unknown or invalid.
    """
    path = find_record_file(Path(path))
    record = read_json(path)
    if "format" in record:
        check_record(record, path, FORMAT_VERSIONS)
    values = record.get("settings") if "format" in record else record.get("settings", record)
    if not isinstance(values, dict):
        raise InputError(f"{path} is damaged: its 'settings' key is missing or not an object.")
    if unknown := sorted(values.keys() - SETTINGS_SCHEMA.keys()):
        raise InputError(f"{path}: there is no setting named '{unknown[0]}'. Check its spelling.")
    try:
        return decode_settings(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write_settings(
    path: Path, settings: Settings, overwrite: bool = False, input_paths: Iterable[Path] = ()
) -> None:
    """Write a settings file atomically. It never replaces `input_paths` or their sidecars."""
    record = {"settings": encode_settings(settings)}
    with OutputGuard(ResultKind.SETTINGS, input_paths, overwrite).write_file(path) as staging_path:
        write_record(staging_path, SETTINGS_FORMAT, FORMAT_VERSIONS[SETTINGS_FORMAT], record)


def read_weights(path: Path) -> tuple[float, ...]:
    """Read a weight for each frame from a table's only column, or its column named "weight"."""
    names = ("weight", "weights")
    table = read_table(path, expected_columns=names)
    only_column = table.columns[0] if len(table.columns) == 1 else None
    return tuple(table.parse_floats(only_column or table.require_column(*names)).tolist())
