import queue
import threading
import time
import weakref

import pytest

from fastsvm._runtime import threads
from fastsvm._runtime.once import built_once
from fastsvm._runtime.threads import checkpoint, run_tasks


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

    asleep = queue.SimpleQueue()
    monkeypatch.setattr(threads, "_idle", [asleep])
    function, tasks = Payload(), [Payload(), Payload()]
    references = [weakref.ref(payload) for payload in (function, *tasks)]
    run_tasks(function, tasks, 2)
    del function, tasks
    assert [reference() for reference in references] == [None, None, None]
    asleep.get_nowait()()  # it finds nothing left to do


def test_no_task_is_handed_out_twice_under_contention():
    for _ in range(20):
        seen = []
        run_tasks(seen.append, range(20_000), 4)
        assert sorted(seen) == list(range(20_000))


def test_the_caller_does_the_work_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    seen = []
    run_tasks(lambda task: seen.append((task, threading.get_ident())), range(9), 4)
    assert seen == [(task, threading.get_ident()) for task in range(9)]


def test_threads_that_ask_together_get_one_value():
    class Owner:
        @built_once
        def value(self):
            time.sleep(0.05)
            return object()

    owner, meeting, found = Owner(), threading.Barrier(4), []
    run_tasks(lambda _: (meeting.wait(60), found.append(owner.value)), range(4), 4)
    assert found == [owner.value] * 4


def test_inner_jobs_get_the_threads_that_the_outer_leaves_spare():
    meeting, lock, running, counts = threading.Barrier(5), threading.Lock(), set(), []

    def inner(_):
        with lock:
            running.add(threading.get_ident())
            counts.append(len(running))
        time.sleep(0.001)
        with lock:
            running.discard(threading.get_ident())

    def meet(task):
        # The first task takes all three spare threads, so five meet in all.
        run_tasks(lambda _: meeting.wait(60), range(1 if task else 4), 5)

    run_tasks(meet, range(2), 5)
    run_tasks(lambda _: run_tasks(inner, range(20), 4), range(6), 4, at_once=2)
    assert len(counts) == 120
    assert max(counts) <= 4
