"""Share many problems on one source between threads, within one `cache_size`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastsvm._gram.interface import Source
from fastsvm._gram.source import StoredCopy
from fastsvm._gram.whole import whole_gram
from fastsvm._runtime.threads import run_tasks
from fastsvm._solver.batch import BatchSolver
from fastsvm._solver.block import batch_limit
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Problem, Settings, Solution
from fastsvm._solver.solver import Solver

_STORE_FROM_COST = 1.5  # nanoseconds an entry, from which a stored Gram matrix is faster
_BATCH_NANOSECONDS = 4e6


class Series(NamedTuple):
    """The size of some problems on the same rows, which are only built when their turn comes."""

    variables: int
    index_entries: int
    length: int = 1


def stored_if_worthwhile(
    source: Source, groups: np.ndarray, reuse: float, settings: Settings
) -> tuple[Source, Settings]:
    """Compute the whole Gram matrix once, if it fits the cache and would be needed `reuse` times.

    Samples with the same number in `groups` are used together, so they are stored together.
    """
    needed = len(source.X) ** 2 * source.dtype.itemsize
    repays = reuse > 1.4 and source.cost > _STORE_FROM_COST and source.is_compiled
    if not repays or needed > min(settings.cache_bytes, settings.most_stored):
        return source, settings
    ids = np.argsort(groups, kind="stable")
    stored = StoredCopy(source, ids, whole_gram(source, ids, settings.threads))
    return stored, settings._replace(cache_bytes=settings.cache_bytes - needed)


def _plan_tasks(source: Source, series: Sequence[Series], limit: int) -> list[list[int]]:
    """Group the small series into batches; large ones go alone, and first."""
    large = sorted(
        (k for k, s in enumerate(series) if s.variables > limit), key=lambda k: -series[k].variables
    )
    tasks, batch, nanoseconds = [[k] for k in large], [], 0.0
    for k, (count, _, length) in enumerate(series):
        if count <= limit:
            batch.append(k)
            nanoseconds += count * (count * source.cost / 4 + 200 * length)
            if nanoseconds > _BATCH_NANOSECONDS:
                tasks.append(batch)
                batch, nanoseconds = [], 0.0
    return [*tasks, batch] if batch else tasks


class _Solvers:
    """Solves a task's problems: small ones in scratch that each thread keeps, large ones alone."""

    def __init__(
        self, source: Source, small: Sequence[Series], settings: Settings, monitor: Monitor
    ) -> None:
        self._source, self._terms = source, (settings, monitor)
        self._capacity = max((s.variables for s in small), default=0)
        self._entries = max((s.index_entries for s in small), default=0)
        self._by_thread: dict[int, BatchSolver] = {}

    def solve_small(self, problems: Sequence[Problem]) -> list[Solution]:
        thread, room = threading.get_ident(), (self._capacity, self._entries)
        if thread not in self._by_thread:
            self._by_thread[thread] = BatchSolver(self._source, *room, *self._terms)
        return self._by_thread[thread].solve(problems)

    def solve_large(self, problems: Sequence[Problem]) -> list[Solution]:
        solver, solutions = Solver(self._source, *self._terms), list[Solution]()
        for problem in problems:
            solutions.append(solver.solve_after(problem, solutions))
        return solutions


def solve_all(
    source: Source,
    series: Sequence[Series],
    build: Callable[[int], list[Problem]],
    accept: Callable[[int, list[Solution]], None],
    settings: Settings,
    monitor: Monitor,
) -> None:
    """Solve `build(k)` for each series k, and hand its solutions to `accept`, on any thread.

    Threads take whole tasks when there are enough of them, and slices of a problem's rows if not.
    """
    in_python = not source.is_compiled
    limit = 0 if in_python else batch_limit(source)
    tasks = _plan_tasks(source, series, limit)
    small = [s for s in series if s.variables <= limit]
    by_task = not in_python and (len(small) == len(series) or len(tasks) >= 2 * settings.threads)
    workers = min(settings.threads, len(tasks)) if by_task else 1
    if workers > 1:
        settings = settings._replace(threads=1, cache_bytes=settings.cache_bytes // workers)
    solvers = _Solvers(source, small, settings, monitor)
    monitor.expect(sum(s.length for s in series))

    def run(task: list[int]) -> None:
        solve = solvers.solve_large if series[task[0]].variables > limit else solvers.solve_small
        solutions = solve([problem for k in task for problem in build(k)])
        monitor.finish(len(solutions))
        monitor.report(solutions[-1].gap, settings.tol)
        first = 0
        for k in task:
            accept(k, solutions[first : first + series[k].length])
            first += series[k].length

    run_tasks(run, tasks, workers)
