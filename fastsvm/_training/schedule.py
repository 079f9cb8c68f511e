"""Share the pairs of some models between threads, within one `cache_size`."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence

import numpy as np

from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.matrices import StoredCopy
from fastsvm._gram.narrow import narrowed
from fastsvm._gram.whole import gram_block
from fastsvm._runtime.monitor import Monitor
from fastsvm._runtime.threads import run_tasks
from fastsvm._solver.active_set import LARGE
from fastsvm._solver.batch import Batch
from fastsvm._solver.driver import Solver
from fastsvm._solver.problem import Settings
from fastsvm._solver.working_set import batch_limit
from fastsvm._training.builder import ModelBuilder, PairIndex

_STORE_FROM_COST = 1.5  # nanoseconds an entry, from which a stored Gram matrix is faster
_STORE_FROM_REUSE = 1.4  # times over that the pairs cover the matrix; they need only part of it
_BATCH_NANOSECONDS = 4e6  # long enough to hide a task's Python, short enough to balance threads


def _stored_if_worthwhile(
    matrix: KernelMatrix, groups: np.ndarray, reuse: float, settings: Settings
) -> tuple[KernelMatrix, Settings]:
    """Compute the whole Gram matrix once, if it fits the cache and would be needed `reuse` times.

    Samples with the same number in `groups` are used together, so they are stored together.
    """
    needed = len(matrix.X) ** 2 * matrix.dtype.itemsize
    repays = reuse > _STORE_FROM_REUSE and matrix.cost > _STORE_FROM_COST and matrix.is_compiled
    if not repays or needed > min(settings.cache_bytes, settings.most_stored):
        return matrix, settings
    ids = np.argsort(groups, kind="stable")
    stored = StoredCopy(matrix, ids, gram_block(matrix, ids, ids, settings.threads))
    return stored, settings._replace(cache_bytes=settings.cache_bytes - needed)


def _plan_tasks(sizes: Sequence[int], limit: int, cost: float, problems: int) -> list[list[int]]:
    """Group the pairs of up to `limit` variables into batches; larger ones go alone, and first."""
    large = sorted((k for k, size in enumerate(sizes) if size > limit), key=lambda k: -sizes[k])
    tasks, batch, nanoseconds = [[k] for k in large], [], 0.0
    for k, size in enumerate(sizes):
        if size <= limit:
            batch.append(k)
            nanoseconds += size * (size * cost / 4 + 200 * problems)
            if nanoseconds > _BATCH_NANOSECONDS:
                tasks.append(batch)
                batch, nanoseconds = [], 0.0
    return [*tasks, batch] if batch else tasks


def solve_pairs(
    matrix: KernelMatrix, builders: Sequence[ModelBuilder], settings: Settings, monitor: Monitor
) -> None:
    """Solve every builder's problems. Those of one pair are solved in turn, and share kernel rows.

    Threads take whole tasks when there are enough of them, and slices of a problem's rows if not.
    """
    data = builders[0].data
    index = PairIndex(data, np.max([builder.data.weights for builder in builders], axis=0))
    rows = index.row_counts
    if max(rows) * builders[0].formulation.variables_per_row >= LARGE:
        matrix = narrowed(matrix, max(rows))
    reuse = sum(count * count for count in rows) / len(data.y) ** 2 * min(len(builders), 2)
    matrix, settings = _stored_if_worthwhile(
        matrix, data.y * (len(data.classes) > 2), reuse, settings
    )

    firsts = [0, *itertools.accumulate(builder.problem_count for builder in builders)]
    starts = []
    for k, builder in enumerate(builders):
        builder.begin(index)
        scale = builder.formulation.growth_from(builders[k - builder.starts_from].formulation)
        starts.append((firsts[k] - firsts[k - builder.starts_from], scale))

    per_row = builders[0].formulation.variables_per_row
    sizes = [per_row * count for count in rows]
    entries = index.totals([per_row * matrix.index_entries(members) for members in index.members])
    limit = batch_limit(matrix) if matrix.is_compiled else 0
    small = [k for k, size in enumerate(sizes) if size <= limit]
    capacity, postings = (max([figure[k] for k in small], default=0) for figure in (sizes, entries))
    tasks = _plan_tasks(sizes, limit, matrix.cost, firsts[-1])
    by_task = matrix.is_compiled and (
        len(small) == len(sizes) or len(tasks) >= 2 * settings.threads
    )
    workers = min(settings.threads, len(tasks)) if by_task else 1
    if workers > 1:
        settings = settings._replace(threads=1, cache_bytes=settings.cache_bytes // workers)
    batches: dict[int, Batch] = {}  # each thread's own

    def solve(pairs: list[int]) -> None:
        is_small, thread = sizes[pairs[0]] <= limit, threading.get_ident()
        if is_small and thread not in batches:
            batches[thread] = Batch(matrix, capacity, postings, settings)
        problems = [
            problem
            for pair in pairs
            for builder, start in zip(builders, starts)
            for problem in builder.problems(pair, *start)
        ]
        solutions = Solver(matrix, settings, monitor).solve_all(
            problems, batches[thread] if is_small else None
        )
        monitor.finish(len(solutions))
        monitor.report(solutions[-1].gap)
        first = 0
        for pair, builder in itertools.product(pairs, builders):
            builder.accept(pair, solutions[first : first + builder.problem_count])
            first += builder.problem_count

    monitor.expect(len(sizes) * firsts[-1])
    run_tasks(solve, tasks, workers)
