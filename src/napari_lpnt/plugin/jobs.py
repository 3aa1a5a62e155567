"""Background jobs with progress reporting and cancellation."""

import logging
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import QCoreApplication, QObject, QTimer, Signal

from napari_lpnt.errors import USER_ERRORS, CancelledError, format_error
from napari_lpnt.work import Progress

_POLL_INTERVAL_MS = 10
# Jobs without a progress bar are short, and the user is waiting for their redraw.
_QUIET_POLL_INTERVAL_MS = 2
_MAX_THREAD_COUNT = 8


def get_error_message(error: BaseException) -> str:
    """Return the status-line message for `error`, and log the traceback if it is unexpected."""
    if isinstance(error, USER_ERRORS):
        return format_error(error)
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return f"An unexpected error occurred ({type(error).__name__}: {error}). Please report it."


@dataclass
class _Job:
    on_success: Callable[[Any], object]
    on_error: Callable[[BaseException], bool] | None
    quiet: bool
    stage: str
    fraction: float = 0.0
    is_cancelled: bool = False
    future: Future[Any] = field(init=False)
    ui_steps: Iterator[object] | None = None

    def report_progress(self, fraction: float, stage: str) -> None:
        if self.is_cancelled:
            raise CancelledError
        self.fraction, self.stage = fraction, stage


class JobRunner(QObject):
    """Thread pool of a dock. A timer polls for results, so workers never access a Qt object."""

    progress_changed = Signal(float, str)
    busy_changed = Signal(bool)
    result_delivered = Signal()
    failed = Signal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        jobs: dict[str, _Job] = {}
        self._jobs = jobs
        self._was_busy = self._is_delivering = False
        self._pool = ThreadPoolExecutor(_MAX_THREAD_COUNT, thread_name_prefix="lpnt")
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._poll_jobs)
        self.destroyed.connect(lambda: _cancel_jobs(jobs))
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.cancel_jobs)

    @property
    def is_busy(self) -> bool:
        """Whether a job that displays progress is pending."""
        return any(not job.quiet for job in self._jobs.values())

    @property
    def is_empty(self) -> bool:
        """Whether no job is pending."""
        return not self._jobs

    @property
    def is_idle(self) -> bool:
        """Whether no job is pending or in its callback, during which napari processes events."""
        return self.is_empty and not self._is_delivering

    @property
    def has_pending_steps(self) -> bool:
        """Whether a callback has yielded to the event loop, and will continue."""
        return any(job.ui_steps is not None for job in self._jobs.values())

    def is_running(self, key: str) -> bool:
        """Return whether the job named `key` is pending."""
        return key in self._jobs

    def start_job[ResultT](
        self,
        task: Callable[[Progress], ResultT],
        on_success: Callable[[ResultT], object],
        stage: str = "Working",
        *,
        key: str = "main",
        quiet: bool = False,
        on_error: Callable[[BaseException], bool] | None = None,
    ) -> None:
        """Run a task on a worker thread and its callback on the GUI thread.

        Parameters
        ----------
        task : callable
            Receives a progress callback and returns the result.
        on_success : callable
            Receives the result. If it is a generator, the event loop runs at each `yield`.
        stage : str
            Initial progress text.
        key : str
            Name of the job. A pending job with the same key is cancelled.
        quiet : bool
            Whether to hide the progress bar.
        on_error : callable, optional
            Receives an exception and returns whether it was handled. If not, `failed` is emitted.
        """
        if previous := self._jobs.get(key):
            previous.is_cancelled = True
        job = self._jobs[key] = _Job(on_success, on_error, quiet, stage)
        job.future = self._pool.submit(task, job.report_progress)
        if quiet and not self.is_busy:
            self._timer.start(_QUIET_POLL_INTERVAL_MS)
        self._emit_status()

    def wait_for_job(self, key: str, timeout_s: float) -> None:
        """Block for at most `timeout_s`, and run the callback of the job `key` if it has ended.

        The window then repaints once, with the input that started the job and with its result.
        """
        if not self._is_delivering and wait([self._jobs[key].future], timeout_s).done:
            self._deliver_result(key)
            self._emit_status()

    def cancel_jobs(self, key: str | None = None, excluded_keys: Collection[str] = ()) -> None:
        """Cancel the job named `key`, or all jobs except `excluded_keys`. No callback runs."""
        for job_key in list(self._jobs):
            if key in (None, job_key) and job_key not in excluded_keys:
                self._jobs.pop(job_key).is_cancelled = True
        self._emit_status()

    def _poll_jobs(self) -> None:
        if key := next((key for key, job in self._jobs.items() if job.future.done()), None):
            self._deliver_result(key)
            # Restart the timer, so that the event loop has a full interval between UI steps.
            self._timer.start(_POLL_INTERVAL_MS)
        self._emit_status()

    def _deliver_result(self, key: str) -> None:
        job = self._jobs.pop(key)
        self._is_delivering = True
        try:
            if job.ui_steps is None:
                returned = job.on_success(job.future.result())
                job.ui_steps = returned if isinstance(returned, Generator) else iter(())
            if next(job.ui_steps, job) is not job:
                self._jobs.setdefault(key, job)
        except Exception as error:
            if not (job.on_error and job.on_error(error)):
                self.failed.emit(get_error_message(error))
        finally:
            self._is_delivering = False
        self.result_delivered.emit()

    def _emit_status(self) -> None:
        # The job being delivered is absent from `_jobs`, but may have more UI steps.
        if self._is_delivering:
            return
        if self.is_busy != self._was_busy:
            self._was_busy = self.is_busy
            self.busy_changed.emit(self.is_busy)
        if displayed := [job for job in self._jobs.values() if not job.quiet]:
            self.progress_changed.emit(float(displayed[-1].fraction), displayed[-1].stage)
        if self.is_empty:
            self._timer.stop()
        elif not self._timer.isActive():
            self._timer.start()


def _cancel_jobs(jobs: dict[str, _Job]) -> None:
    for job in jobs.values():
        job.is_cancelled = True
