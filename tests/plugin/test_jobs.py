import threading
import time

import pytest
from qtpy.QtWidgets import QWidget

from napari_lpnt.errors import InputError
from napari_lpnt.plugin.widgets.dock import Dock


@pytest.fixture
def dock(viewer, qtbot):
    dock = Dock(viewer, "pet")
    qtbot.addWidget(dock)
    return dock


class LongTask:
    """A task that reports progress until it is cancelled."""

    def __init__(self):
        self.stopped = threading.Event()

    def __call__(self, progress):
        try:
            for _ in range(5000):
                progress(0.5, "Halfway")
                time.sleep(0.002)
        finally:
            self.stopped.set()


def test_start_job_runs_task_on_worker_and_callback_on_gui_thread(dock, wait_until_idle):
    threads = []
    get_thread = threading.current_thread
    dock.jobs.start_job(
        lambda _: get_thread(), lambda worker: threads.extend([worker, get_thread()])
    )
    wait_until_idle(dock)
    assert threads[0] is not get_thread()
    assert threads[1] is get_thread()


def test_start_job_same_key_drops_previous_result(dock, wait_until_idle):
    results = []
    dock.jobs.start_job(lambda _: "old", results.append)
    dock.jobs.start_job(lambda _: "new", results.append)
    wait_until_idle(dock)
    assert results == ["new"]


def test_cancel_button_stops_task(dock, qtbot):
    task = LongTask()
    dock.jobs.start_job(task, pytest.fail)
    qtbot.waitSignal(dock.jobs.progress_changed, check_params_cb=lambda f, _: f == 0.5).wait()
    dock.status.cancel_button.click()
    assert task.stopped.wait(5)
    assert dock.jobs.is_empty
    assert dock.status.get_message() == "Cancelled."


def test_dock_unparented_cancels_jobs_and_disconnects_events(dock, viewer):
    parent, task, events = QWidget(), LongTask(), []
    dock.setParent(parent)
    dock.connect_event(viewer.events.theme, lambda: events.append(True))
    dock.jobs.start_job(task, pytest.fail)
    dock.setParent(None)
    viewer.theme = "light"
    assert task.stopped.wait(5)
    assert not events


@pytest.mark.parametrize(
    ("error", "expected"),
    [(InputError("The mask is empty."), "The mask is empty."), (KeyError("x"), "unexpected")],
)
def test_start_job_error_shows_message(dock, wait_until_idle, error, expected):
    def raise_error(_):
        raise error

    dock.jobs.start_job(raise_error, pytest.fail)
    wait_until_idle(dock)
    assert dock.status.is_error
    assert expected in dock.status.get_message()


def test_start_job_generator_cancelling_other_job_completes(dock, wait_until_idle):
    def show_result(_):
        dock.jobs.cancel_jobs("other")
        dock.status.show_message("Shown.")
        yield

    dock.jobs.start_job(lambda _: None, show_result)
    wait_until_idle(dock)
    assert dock.status.get_message() == "Shown."


def test_wait_for_job_delivers_only_within_timeout(dock, wait_until_idle):
    results, release = [], threading.Event()
    dock.jobs.start_job(lambda _: "quick", results.append)
    dock.jobs.wait_for_job("main", 30)
    assert results == ["quick"]
    dock.jobs.start_job(lambda _: release.wait(30), results.append)
    dock.jobs.wait_for_job("main", 0.001)
    assert results == ["quick"]
    release.set()
    wait_until_idle(dock)
    assert results == ["quick", True]
