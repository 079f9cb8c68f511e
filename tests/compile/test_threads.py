import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastsvm._compile import threads
from fastsvm._compile.threads import checkpoint, run_tasks, thread_count


def test_every_task_runs_once_on_several_threads():
    meeting, seen = threading.Barrier(3), []

    def work(task):
        if task < 3:
            meeting.wait(60)
        seen.append((task, threading.get_ident()))

    run_tasks(work, range(100), 3)
    assert sorted(task for task, _ in seen) == list(range(100))
    assert len({thread for _, thread in seen}) == 3


def test_a_failure_stops_the_other_tasks_before_it_is_raised():
    meeting, stopped = threading.Barrier(2), []

    def work(task):
        meeting.wait(60)
        if task == 0:
            raise ZeroDivisionError
        try:
            while True:
                checkpoint()
                time.sleep(0.001)
        finally:
            stopped.append(task)

    with pytest.raises(ZeroDivisionError):
        run_tasks(work, range(2), 2)
    assert stopped == [1]


def test_a_helper_that_has_yet_to_wake_keeps_nothing_alive(monkeypatch):
    class Payload:
        def __call__(self, task):
            pass

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(threads, "_pool", pool)
        wake, function, tasks = threading.Event(), Payload(), [Payload(), Payload()]
        pool.submit(wake.wait, 60)
        references = [weakref.ref(payload) for payload in (function, *tasks)]
        run_tasks(function, tasks, 2)
        del function, tasks
        alive = [reference() for reference in references]
        wake.set()
    assert alive == [None, None, None]


@pytest.mark.parametrize("limit", ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_thread_count(monkeypatch, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    assert [thread_count(n) for n in (None, 1, 3, -1, -2, -99)] == [1, 1, 3, 8, 7, 1]
    monkeypatch.setenv(limit, "2")
    assert [thread_count(n) for n in (-1, 5)] == [2, 5]
    monkeypatch.undo()  # Numba refuses a thread limit that changes under it
