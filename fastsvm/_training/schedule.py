"""Share the pairs of some models between threads, within one `cache_size`."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastsvm._gram import costs
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._runtime.monitor import Monitor
from fastsvm._runtime.threads import run_tasks
from fastsvm._shortcuts.batch import Batch, Options
from fastsvm._solver.driver import Solver
from fastsvm._solver.jobs import blank_jobs
from fastsvm._solver.problem import VARIABLE, Settings
from fastsvm._training.assembly import in_words, method_of
from fastsvm._training.builder import ModelBuilder
from fastsvm._training.pair_index import PairIndex, PairRun
from fastsvm._training.storing import stored_parts
from fastsvm._training.strategy import Facts, Strategy, choose

#: The workers may use this much beside the cache. It is half of the 100 MB that a fit is allowed.
_SPARE_BYTES = 50 * 2**20
#: Free variables are seldom more than one in this many, so a cache with that share of a problem's
#: kernel rows is enough. With less, it is better to solve fewer problems at a time.
_LEAST_CACHED_SHARE = 8


def solve_pairs(
    matrix: KernelMatrix,
    builders: Sequence[ModelBuilder],
    settings: Settings,
    forced: Strategy,
    monitor: Monitor,
) -> None:
    """Solve every builder's problems.

    The problems of one pair of classes are solved in turn, so that they can share kernel rows.
    """
    facts = _facts_of(matrix, builders, settings, monitor)
    strategy, index = choose(facts, forced), facts.pairs
    if monitor.is_verbose:
        monitor.say(in_words(strategy, facts))
    for builder in builders:
        builder.begin(index)
    problems = len(index.posed) * sum(builder.problem_count for builder in builders)
    monitor.expect(problems, _effort(index, index.posed) if monitor.is_verbose else 0.0)
    if not len(index.posed):
        return
    schedule = _Schedule(builders, facts, strategy, forced, monitor)
    if strategy.stored_gram:
        for part, pairs in stored_parts(strategy, index, settings.threads):
            schedule.solve(part, pairs)
        if strategy.is_read_in_place:  # no job then counts a row
            builders[0].count_stored_rows(strategy.stored_rows)
    else:
        schedule.solve(strategy.matrix, index.posed)


def _effort(index: PairIndex, pairs: np.ndarray) -> float:
    """Estimate the work of some pairs, as their rows times their support vectors.

    Those are in proportion to the smaller class.
    """
    return float(
        (index.row_counts[pairs] * 1.0 * index.sizes[index.sides[pairs]].min(axis=1)).sum()
    )


def _facts_of(
    matrix: KernelMatrix, builders: Sequence[ModelBuilder], settings: Settings, monitor: Monitor
) -> Facts:
    first = builders[0]
    used = functools.reduce(np.maximum, [builder.wanted_rows() for builder in builders])
    index = PairIndex(first.data, used)
    rows = max(index.row_counts.tolist())
    return Facts(
        matrix=matrix,
        pairs=index,
        settings=settings,
        rows=rows,
        variables=rows * first.formulation.variables_per_row,
        models=len(builders),
        box=first.box / (first.unit or 1.0),
        has_folds=first.problem_count > 1,
        has_sums=first.formulation.has_sums,
        is_timed=monitor.is_timed,
    )


def _plan_tasks(
    pairs: np.ndarray, sizes: np.ndarray, limit: int, cost: float, problems: int
) -> list[np.ndarray]:
    """Split the pairs into tasks for the threads.

    Pairs with up to `limit` variables are grouped into batches. Each larger pair is a task of its
    own, and those tasks come first, beginning with the largest.
    """
    if len(pairs) == 1:
        return [pairs]
    largest = max(sizes.tolist())
    all_together = len(pairs) * costs.batched_pair(largest, cost, problems)
    if largest <= limit and all_together <= costs.BATCH_TASK:
        return [pairs]
    is_small = sizes <= limit
    large = pairs[~is_small][(-sizes[~is_small]).argsort(kind="stable")]
    pairs, nanoseconds = pairs[is_small], costs.batched_pair(sizes[is_small], cost, problems)
    batches = (nanoseconds.cumsum() - nanoseconds) // costs.BATCH_TASK
    ends = [0, *((batches[1:] != batches[:-1]).nonzero()[0] + 1).tolist(), len(pairs)]
    return [*large[:, None], *(pairs[a:b] for a, b in itertools.pairwise(ends) if a < b)]


class _Schedule:
    """Runs the tasks on threads.

    As many tasks run at a time as the threads and the memory allow. Any thread that has no task of
    its own helps the others with their kernel rows.
    """

    def __init__(
        self,
        builders: Sequence[ModelBuilder],
        facts: Facts,
        strategy: Strategy,
        forced: Strategy,
        monitor: Monitor,
    ) -> None:
        self._builders, self._facts, self._monitor = builders, facts, monitor
        self._strategy, self._forced = strategy, forced
        self._per_row = builders[0].formulation.variables_per_row
        self._problems = sum(builder.problem_count for builder in builders)

    def solve(self, matrix: KernelMatrix, pairs: np.ndarray) -> None:
        """Solve some pairs. `matrix` must have all the entries that they need."""
        strategy, settings = self._strategy, self._facts.settings
        sizes, limit = self._per_row * self._facts.pairs.row_counts[pairs], strategy.batch_limit
        self._capacity = largest = max(sizes.tolist())
        if largest > limit:
            self._capacity = int(sizes.max(initial=0, where=sizes <= limit))
        tasks = _plan_tasks(pairs, sizes, limit, matrix.cost, self._problems)
        cache_bytes = strategy.cache_bytes - strategy.stored_rows**2 * matrix.dtype.itemsize
        workers = min(settings.threads, len(tasks)) if matrix.is_compiled else 1
        if workers > 1:
            workers, cache_bytes = self._share_memory(matrix, largest, workers, cache_bytes)
        self._matrix, self._settings = matrix, settings._replace(cache_bytes=cache_bytes)
        self._batches: dict[int, Batch] = {}  # each thread's own
        self._solvers: dict[int, Solver] = {}  # likewise, but only for the columns of y
        run_tasks(self._solve_task, tasks, settings.threads, workers)

    def _share_memory(
        self, matrix: KernelMatrix, variables: int, workers: int, cache_bytes: int
    ) -> tuple[int, int]:
        """Return how many of `workers` can solve problems at once, and each one's share of cache.

        Each worker has a tile, packed columns and variables. What those take beyond `_SPARE_BYTES`
        comes out of the cache.
        """
        itemsize, tile_bytes = matrix.dtype.itemsize, self._strategy.sizes.tile_bytes
        gram_bytes = variables * variables * itemsize
        own = min(gram_bytes, tile_bytes) * 5 // 4  # a shrunk set has a smaller tile of its own
        own += variables * (matrix.panel_width * itemsize + self._problems * VARIABLE.itemsize)
        least_cache = 0
        if variables > self._strategy.batch_limit:
            least_cache = min(gram_bytes // _LEAST_CACHED_SHARE, cache_bytes // 2)
        workers = min(workers, max(1, (cache_bytes + _SPARE_BYTES) // (own + least_cache)))
        excess = max(0, workers * own - _SPARE_BYTES) if workers > 1 else 0
        return workers, (cache_bytes - excess) // workers

    def _new_solver(self) -> Solver:
        """Return a solver with no history. For a column of y, it keeps the last one's cache."""
        facts = self._facts._replace(settings=self._settings)
        method = method_of(self._strategy, self._matrix, facts, self._forced, self._monitor)
        solver, thread = Solver(method, self._settings, self._monitor), threading.get_ident()
        if facts.pairs.are_columns:
            solver.take_rows_of(self._solvers.get(thread, solver))
            self._solvers[thread] = solver
        return solver

    def _own_batch(self) -> Batch:
        thread, strategy = threading.get_ident(), self._strategy
        if thread not in self._batches:
            options = Options(
                sizes=strategy.sizes,
                rows_are_costly=bool(strategy.rows_are_costly),
                batch_shrinking=bool(strategy.batch_shrinking),
                conjugate=bool(strategy.conjugate),
                recheck_limit=strategy.recheck_limit,
                keeps_tile=self._facts.pairs.are_columns
                and self._capacity <= strategy.sizes.tile_side(self._matrix.dtype),
                in_place=strategy.is_read_in_place,
            )
            postings = partial(_most_postings, self._facts.pairs, self._per_row)
            batch = Batch(self._matrix, self._capacity, postings, self._settings, options)
            self._batches[thread] = batch
        return self._batches[thread]

    def _solve_task(self, pairs: np.ndarray) -> None:
        for run in pairs[:, None] if self._facts.pairs.are_columns else [pairs]:
            self._solve_pairs(run)

    def _solve_pairs(self, pairs: np.ndarray) -> None:
        builders, index, monitor = self._builders, self._facts.pairs, self._monitor
        is_small = self._per_row * index.row_counts[pairs[0]] <= self._strategy.batch_limit
        if (
            is_small
            and monitor.is_timed
            and not builders[0].is_warm
            and monitor.out_of_time(uses_grace=True)
        ):
            for builder in builders:
                builder.skip(pairs)
            return
        if monitor.is_verbose:
            monitor.begin(_effort(index, pairs))
        run, tall = index.run(pairs), self._strategy.sizes.tall
        if len(builders) == 1 < self._problems and not is_small and len(run.rows) >= tall:
            jobs = _solve_folds_in_turn(run, builders[0], self._new_solver(), tall)
        else:
            jobs = _solve_run(run, builders, self._solve_small if is_small else self._solve_large)
        monitor.finish(jobs.size)
        monitor.report(float(jobs["gap"][-1, -1]))

    def _solve_small(self, jobs: np.ndarray, variables: np.ndarray) -> None:
        """The batch usually finishes all the jobs, and the driver takes over any others."""
        if left := self._own_batch().attempt(jobs, variables, self._monitor):
            self._solve_large(jobs, variables, left)

    def _solve_large(
        self, jobs: np.ndarray, variables: np.ndarray, left: Sequence[int] = ()
    ) -> None:
        solver = self._new_solver()
        for k in left or range(len(jobs)):
            solver.solve_job(jobs, k, variables)


def _most_postings(index: PairIndex, per_row: int, matrix: KernelMatrix) -> int:
    """Return the most entries that a pair's inverted index of sparse rows can have."""
    return per_row * int(sum(sorted(matrix.index_entries_by_run(index.rows, index.starts))[-2:]))


def _solve_run(
    run: PairRun, builders: Sequence[ModelBuilder], solve: Callable[[np.ndarray, np.ndarray], None]
) -> np.ndarray:
    """Pose the builders' problems for some pairs, `solve` them, and hand back the solutions.

    Return the jobs, indexed as `jobs[pair, problem]`.
    """
    parts = [part for builder in builders for part in builder.variables(run)]
    ends = run.ends * builders[0].formulation.variables_per_row
    assert len(parts[0]) == ends[-1], "the formulation misstates its variables_per_row"
    flat = parts[0] if len(parts) == 1 else np.frombuffer(bytearray().join(parts), VARIABLE)
    variables = flat.reshape(len(parts), -1)
    bounds = ends[:, None] + np.arange(len(parts)) * ends[-1]
    del parts
    jobs = blank_jobs(bounds[:-1], bounds[1:])
    firsts = [0, *itertools.accumulate(builder.problem_count for builder in builders)]
    shares = [(jobs.T[a:b], variables[a:b]) for a, b in itertools.pairwise(firsts)]
    for k, (builder, share) in enumerate(zip(builders, shares)):
        builder.pose(run, *share)
        if builder.starts_from:
            own, earlier = share[0][0], k - builder.starts_from
            own["starts_from"] = firsts[k] - firsts[earlier]
            own["scale"] = builder.formulation.growth_from(builders[earlier].formulation)
    solve(jobs.reshape(-1), flat)
    for builder, share in zip(builders, shares):
        builder.accept(run, *share)
    return jobs


def _solve_folds_in_turn(
    run: PairRun, builder: ModelBuilder, solver: Solver, step: int
) -> np.ndarray:
    """Do the work of `_solve_run` for one pair with very many rows, in less memory.

    The folds are solved in turn in one array of variables, which is filled `step` rows at a time.
    """
    count, problems = len(run.rows), builder.problem_count
    variables = np.empty((2, count), VARIABLE)
    starts = np.minimum(np.arange(problems), 1) * count
    jobs, data = blank_jobs(starts, starts + count), builder.data_of(run)
    for k in range(problems):
        job, own = jobs[k : k + 1], variables[min(k, 1)]
        for start in range(0, count, step):
            part = slice(start, start + step)
            own[part] = builder.variables_of(data, run.rows[part], run.y[part], k)
        builder.pose_problem(run, k, job, own)
        solver.solve_job(jobs, k, variables.reshape(-1))
        if k == 0:
            held_out = builder.begin_folds(run, job, own)
        else:
            held_out.add(k - 1, builder.fitted_values(run, job, own))
    builder.accept_solution(run, jobs[:1], variables[0])
    del variables, own
    solver.forget_rows()
    builder.calibrate(run, jobs[:, None], held_out)
    return jobs[None]
