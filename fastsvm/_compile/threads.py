"""A thread pool for GIL-free functions that survives `fork` and Ctrl-C."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

Task = TypeVar("Task")

_MOST_THREADS = 256
_WAKING_NANOSECONDS = 1e5
_PAGE_BYTES, _HUGE_PAGE_BYTES = 2**12, 2**21
_POLL_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits
_pool: ThreadPoolExecutor
_local = threading.local()


class _Cancelled(Exception):
    """Unwinds a task whose siblings have failed or been interrupted."""


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="fastsvm")


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)
    # A child must not inherit the compiler's lock from a thread that it does not have.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: -1 is every core the process may use, -2 all but one, and None is 1."""
    if n_jobs is None or n_jobs > 0:
        return min(n_jobs or 1, _MOST_THREADS)
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        limit = os.environ.get(name, "").split(",")[0].strip()
        if limit.isdecimal() and int(limit) > 0:
            cores = min(cores, int(limit))
    return max(1, cores + 1 + n_jobs)


def threads_for(nanoseconds: float, threads: int) -> int:
    """Return how many of `threads` a job of this length repays waking."""
    return max(1, min(threads, int(nanoseconds / _WAKING_NANOSECONDS)))


def checkpoint() -> None:
    """Let a long task end early once the `run_tasks` call that it belongs to has failed."""
    if any(getattr(_local, "failures", ())):
        raise _Cancelled


def run_tasks(function: Callable[[Task], object], tasks: Sequence[Task], threads: int) -> None:
    """Call `function` on every task, on this thread and up to `threads - 1` others.

    The first exception, Ctrl-C included, stops the rest, and is raised once they have stopped.
    """
    if threads <= 1 or len(tasks) <= 1:
        for task in tasks:
            checkpoint()
            function(task)
        return
    pending = iter(list(tasks))  # a list's iterator is safe to share between threads
    failures: list[BaseException] = []
    enclosing = getattr(_local, "failures", ())

    def work() -> None:
        outer = getattr(_local, "failures", ())
        _local.failures = (*enclosing, failures)
        try:
            for task in pending:
                checkpoint()
                function(task)
        except BaseException as failure:
            failures.append(failure)
        finally:
            _local.failures = outer

    # The pool holds a job until its thread next runs, which may be long after this call. Held only
    # weakly, the work and a fit's memory behind it are let go on return.
    job, helpers = weakref.ref(work), list[Future[None]]()
    try:
        helpers.extend(_pool.submit(_help, job) for _ in range(min(threads, len(tasks)) - 1))
        work()
        _join(helpers)
    except BaseException as failure:
        failures.append(failure)
        _join(helpers)
    if failures:
        raise failures[0]


def touch_pages(memory: np.ndarray, threads: int) -> None:
    """Have the system supply fresh, flat `memory` now, a share on each thread. Its values are lost.

    Threads that fill it side by side would each wait for the same huge page to be cleared.
    """
    if threads > 1 and memory.nbytes > _HUGE_PAGE_BYTES:
        marks = memory[:: _PAGE_BYTES // memory.itemsize]
        run_tasks(lambda share: share.fill(0), np.array_split(marks, threads), threads)


def _help(job: weakref.ref[Callable[[], None]]) -> None:
    if (work := job()) is not None:
        work()


def _join(helpers: list[Future[None]]) -> None:
    for helper in helpers:
        while not (helper.cancel() or helper.done()):
            wait([helper], _POLL_SECONDS)
