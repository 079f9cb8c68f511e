"""Worker threads for GIL-free functions.

The caller always works too, and never waits for a worker that has not begun. So a job finishes
even where no thread can start or run: after `fork`, at a thread limit, or while Python exits.

A task may run tasks of its own. Those get only the threads that the outer job leaves spare, so
pairs of classes and the kernel rows within each pair share one number of threads.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

Task = TypeVar("Task")

_WAKING_NANOSECONDS = 1e5  # about what it takes to wake a thread and to wait for its end
_POLL_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits

_local = threading.local()
#: The inboxes of the workers that no job has hired. Appending and popping are atomic.
_idle: list[SimpleQueue[Callable[[], None]]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class _Cancelled(Exception):
    """Unwinds a task whose siblings have failed or been interrupted."""


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()


def _hire(count: int) -> list[SimpleQueue[Callable[[], None]]]:
    """Return the inboxes of `count` workers, or of as many as the host will start."""
    inboxes = []
    with contextlib.suppress(RuntimeError):
        for _ in range(count):
            try:
                inbox = _idle.pop()
            except IndexError:
                inbox = SimpleQueue()
                threading.Thread(target=_serve, args=(inbox,), name="fastsvm", daemon=True).start()
            inboxes.append(inbox)
    return inboxes


class _Job(Generic[Task]):
    """Tasks that several threads take, each task once."""

    def __init__(
        self, function: Callable[[Task], object], tasks: Sequence[Task], spare: list[None]
    ) -> None:
        self._spare = spare
        self._function: Callable[[Task], object] = function
        self._pending = list(reversed(tasks))
        self._lock = threading.Lock()
        self._helping = 0  # workers that have begun and not yet ended
        self._ended = SimpleQueue[None]()  # wakes the caller whenever one ends
        self.failures: list[BaseException] = []
        self._watched = (*getattr(_local, "failures", ()), self.failures)

    def work(self) -> None:
        """Run tasks until none is left or one has failed."""
        outer = getattr(_local, "failures", ()), getattr(_local, "spare", None)
        try:
            _local.failures, _local.spare = self._watched, self._spare
            while True:
                with self._lock:
                    if not self._pending:
                        return
                    task = self._pending.pop()
                checkpoint()
                self._function(task)
        except BaseException as failure:
            self.failures.append(failure)
        finally:
            _local.failures, _local.spare = outer

    def help(self) -> None:
        """As `work`, on a worker's thread."""
        with self._lock:
            self._helping += 1
        self.work()
        self._spare.append(None)
        with self._lock:
            self._helping -= 1
        self._ended.put(None)

    def finish(self) -> None:
        """Wait for the workers that have begun, and leave the others nothing to do or to hold."""
        with self._lock:
            self._pending.clear()
        while self._helping:
            with contextlib.suppress(Empty):
                self._ended.get(timeout=_POLL_SECONDS)
        self._function = id


def _take(spare: list[None], most: int) -> int:
    """Take up to `most` items from a list that other threads share, and return how many."""
    for taken in range(most):
        try:
            spare.pop()
        except IndexError:
            return taken
    return most


def run_tasks(
    function: Callable[[Task], object], tasks: Sequence[Task], threads: int, at_once: int = 0
) -> None:
    """Call `function` on every task, on this thread and up to `threads - 1` others.

    If `at_once` is given, only so many tasks run at a time, and the other threads are left spare.
    The first exception, Ctrl-C included, stops the rest, and is raised once they have stopped.
    """
    helpers = min(threads, len(tasks), at_once or threads) - 1
    # The list has an item for each thread that the outermost job may still put to work.
    outer_spare = getattr(_local, "spare", None)
    spare = [None] * (threads - 1) if outer_spare is None else outer_spare
    if helpers <= 0 or not (helpers := _take(spare, helpers)):
        for task in tasks:
            checkpoint()
            function(task)
        return
    job = _Job(function, tasks, spare)
    inboxes = _hire(helpers)
    try:
        for inbox in inboxes:
            inbox.put(job.help)
        job.work()
        if outer_spare is None:
            spare.append(None)  # this thread only waits from now on, so its core is free
        job.finish()
    except BaseException as failure:
        job.failures.append(failure)
        job.finish()
    finally:
        _idle.extend(inboxes)
    if job.failures:
        raise job.failures[0]


class _Condition:
    def __init__(self, holds: Callable[[], bool]) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds()


@contextlib.contextmanager
def abandoning_when(holds: Callable[[], bool]) -> Iterator[None]:
    """Leave the block, and stop its tasks, at the first `checkpoint` once `holds()`."""
    outer = getattr(_local, "failures", ())
    try:
        _local.failures = (*outer, _Condition(holds))
        yield
    except _Cancelled:
        if any(outer):
            raise
    finally:
        _local.failures = outer


def checkpoint() -> None:
    """Let a long task end early once the `run_tasks` call that it belongs to is given up."""
    if any(getattr(_local, "failures", ())):
        raise _Cancelled


def threads_for(nanoseconds: float, threads: int) -> int:
    """Return how many of `threads` a job of this length repays waking, if they are spare."""
    if (spare := getattr(_local, "spare", None)) is not None:
        threads = min(threads, 1 + len(spare))
    return max(1, min(threads, int(nanoseconds / _WAKING_NANOSECONDS)))
