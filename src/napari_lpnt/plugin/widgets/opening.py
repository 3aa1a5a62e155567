"""Reading a file in a worker, with prompts for the scan options that it leaves ambiguous."""

from collections.abc import Callable

from qtpy.QtWidgets import QWidget

from napari_lpnt.io.core.exceptions import AmbiguousTimeUnitError, MultipleSeriesError
from napari_lpnt.io.metadata.scan_options import ScanOptions
from napari_lpnt.plugin.preload import import_napari_dependencies
from napari_lpnt.plugin.widgets.dialogs import prompt_choice
from napari_lpnt.plugin.widgets.dock import Dock
from napari_lpnt.work import Progress


def prompt_scan_options(parent: QWidget | None, error: BaseException) -> dict[str, str] | None:
    """Return the `ScanOptions` fields with which the user resolves `error`, or None."""
    if isinstance(error, MultipleSeriesError):
        field, choices = "series", error.choices
        question = "This input has several series or scans. Which one is to be opened?"
    elif isinstance(error, AmbiguousTimeUnitError):
        field, choices = "time_unit", {"s": "Seconds", "min": "Minutes"}
        question = "The file does not specify the unit of its frame times. Which is it?"
    else:
        return None
    index = prompt_choice(parent, "Open", question, list(choices.values()))
    return None if index is None else {field: list(choices)[index]}


def open_with_prompts[ResultT](
    dock: Dock,
    read: Callable[[ScanOptions, Progress], ResultT],
    on_success: Callable[[ResultT], object],
    options: ScanOptions,
    stage: str = "Opening",
    on_error: Callable[[BaseException], bool] | None = None,
) -> None:
    """Run a reader as the dock's "open" job, and retry after each `prompt_scan_options`.

    Parameters
    ----------
    dock : Dock
        Dock that runs the job.
    read : callable
        Receives the scan options and a progress callback, on a worker thread.
    on_success : callable
        Receives the result of `read`, on the GUI thread.
    options : ScanOptions
        Options of the first attempt.
    stage : str
        Initial progress text.
    on_error : callable, optional
        Receives any other exception, and returns whether it was handled.
    """

    def handle_error(error: BaseException) -> bool:
        if not (overrides := prompt_scan_options(dock, error)):
            return bool(on_error and on_error(error))
        resolved_options = options.replace_fields(**overrides)
        open_with_prompts(dock, read, on_success, resolved_options, stage, on_error)
        return True

    def read_input(progress: Progress) -> ResultT:
        result = read(options, progress)
        import_napari_dependencies()
        return result

    dock.jobs.start_job(read_input, on_success, stage, key="open", on_error=handle_error)
