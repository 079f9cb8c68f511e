"""Worker threads for GIL-free functions.

The caller always works too, and never waits for a worker that has not begun. So a job finishes
even where no thread can start or run: after `fork`, at a thread limit, or while Python exits.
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

    def __init__(self, function: Callable[[Task], object], tasks: Sequence[Task]) -> None:
        self._function: Callable[[Task], object] = function
        self._pending = list(reversed(tasks))
        self._lock = threading.Lock()
        self._helping = 0  # workers that have begun and not yet ended
        self._ended = SimpleQueue[None]()  # wakes the caller whenever one ends
        self.failures: list[BaseException] = []
        self._watched = (*getattr(_local, "failures", ()), self.failures)

    def work(self) -> None:
        """Run tasks until none is left or one has failed."""
        outer = getattr(_local, "failures", ())
        try:
            _local.failures = self._watched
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
            _local.failures = outer

    def help(self) -> None:
        """As `work`, on a worker's thread."""
        with self._lock:
            self._helping += 1
        self.work()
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


def run_tasks(function: Callable[[Task], object], tasks: Sequence[Task], threads: int) -> None:
    """Call `function` on every task, on this thread and up to `threads - 1` others.

    The first exception, Ctrl-C included, stops the rest, and is raised once they have stopped.
    """
    if threads <= 1 or len(tasks) <= 1:
        for task in tasks:
            checkpoint()
            function(task)
        return
    job = _Job(function, tasks)
    inboxes = _hire(min(threads, len(tasks)) - 1)
    try:
        for inbox in inboxes:
            inbox.put(job.help)
        job.work()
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
    """Return how many of `threads` a job of this length repays waking."""
    return max(1, min(threads, int(nanoseconds / _WAKING_NANOSECONDS)))
