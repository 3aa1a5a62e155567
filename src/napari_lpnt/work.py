"""Progress reporting, cancellation and thread pools for long-running computations."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

# Receives the completed fraction (0 to 1) and a stage description. May raise `CancelledError`.
type Progress = Callable[[float, str], None]


def ignore_progress(fraction: float, stage: str) -> None:
    """Discard a progress report. This is the default `progress` callback."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Map the progress of a subtask onto an interval of its parent task.

    Parameters
    ----------
    progress : Progress
        Callback of the parent task.
    start, end : float
        Completed fractions of the parent task when the subtask starts and ends.

    Returns
    -------
    Progress
        Callback for the subtask.
    """
    return lambda fraction, stage: progress(start + fraction * (end - start), stage)


def get_thread_count(threads: int | None = None) -> int:
    """Return `threads` or, if it is None or 0, the number of CPUs available to this process."""
    return threads or os.process_cpu_count() or 1


def submit_background_task[Result](
    function: Callable[..., Result], *arguments: object
) -> Future[Result]:
    """Call `function(*arguments)` in a new thread.

    Parameters
    ----------
    function : callable
        Should be I/O-bound or release the GIL.
    *arguments
        Positional arguments of `function`.

    Returns
    -------
    Future
        The pending result.
    """
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments)
    executor.shutdown(wait=False)
    return future


def map_threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Map `function` over `items` in a thread pool with a bounded buffer.

    The buffer limits memory use and the number of calls that cancellation has to wait for.

    Parameters
    ----------
    function : callable
        Called once per item.
    items : iterable
        Consumed lazily.
    threads : int, optional
        Pool size; see `get_thread_count`. With 1, `function` runs in the calling thread.

    Yields
    ------
    object
        The results, in the order of `items`.
    """
    thread_count = get_thread_count(threads)
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=thread_count)


def run_threaded[Item](
    function: Callable[[Item], object], items: Iterable[Item], threads: int | None = None
) -> None:
    """Call `function` for each of `items` in a thread pool, and discard the results.

    Unlike `map_threaded` it queues all items, so a slow call does not leave other threads idle.
    """
    thread_count = get_thread_count(threads)
    if thread_count == 1:
        for item in items:
            function(item)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(function, items))
