"""A head start for small problems, many to a compiled call, which frees the GIL for longer.

It takes the driver's steps on one working set, with the same tests for shrinking and optimality,
but only as far as they go easily. It never gives up on a problem: the driver takes over.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, store
from fastsvm._gram.kernel_matrix import FLOAT32, KernelMatrix
from fastsvm._gram.layout import Evaluator, fill, pack, whole_strips
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._solver.active_set import SHRUNK_GAP_SHARE
from fastsvm._solver.certificate import DRIFT, FLOAT32_AIM, is_certified
from fastsvm._solver.kkt import kkt_state, violates
from fastsvm._solver.problem import VARIABLE, Problem, Record, Settings, Solution, Work, joined
from fastsvm._solver.smo import (
    PairSearch,
    Tile,
    has_room,
    optimise,
    plain_iterations,
    update_gradient,
)
from fastsvm._solver.start import continue_from, fit_to_matrix, make_feasible
from fastsvm._solver.stopping import iteration_limit
from fastsvm._solver.working_set import WorkingSet

#: What is asked of a job, which owns the variables from `start` to `stop`, as in `Problem`.
_ORDERS = [
    (name, "i8") for name in ("start", "stop", "starts_from", "groups", "budget", "by_margin")
]
_ORDERS += [(name, "f8") for name in ("scale", "sum_0", "sum_1", "unit")]
_RESULTS = [(name, "i8") for name in ("has_begun", "finished", "free")]
_RESULTS += [(name, "i8") for name in ("iterations", "rows", "evaluations")]
_RESULTS += [(name, "f8") for name in ("objective", "gap", "error_scale", "bias_0", "bias_1")]
_JOB = np.dtype(_ORDERS + _RESULTS)
_Job = cast(Any, collections.namedtuple)("_Job", _JOB.names)  # far quicker to read than a record

#: Smaller problems gain nothing from shrinking, and larger ones shrink to this share or less.
_SHRINKS_FROM, _SHRINKS_BY = 512, 3

_ROUNDS = 24  # of SMO and shrinking, after which a problem is not an easy one


class Batch:
    """One thread's scratch for problems of up to `capacity` variables and `entries` postings."""

    def __init__(
        self, matrix: KernelMatrix, capacity: int, entries: int, settings: Settings
    ) -> None:
        self._matrix, self._settings = matrix, settings
        whole = WorkingSet(matrix, capacity, entries)
        room = capacity // _SHRINKS_BY if settings.shrinking and capacity >= _SHRINKS_FROM else 0
        shrunk = WorkingSet(matrix, room, entries) if room else whole
        self._space = _Workspace(
            evaluator=whole.columns.evaluator,
            tile=whole.tile,
            search=whole.search,
            products=whole.products,
            kernel_norms=matrix.kernel_norms,
            is_eager=not matrix.serves_single_rows,
            shrunk_evaluator=shrunk.columns.evaluator,
            shrunk_tile=shrunk.tile,
            shrunk=np.empty(room, VARIABLE),
            places=np.empty(capacity + 1, np.int64),
        )

    def attempt(self, problems: Sequence[Problem], monitor: Monitor) -> list[Solution | None]:
        """Return how far each problem came, or None if the one that it starts from is unfinished.

        Neighbours on the same rows share their tile.
        """
        jobs = self._describe(problems, monitor.out_of_time())
        variables, tol = joined(problem.variables for problem in problems), self._settings.tol
        aim, drift = (FLOAT32_AIM, 1.0) if self._matrix.dtype == FLOAT32 else (1.0, DRIFT)
        _run_jobs(self._space, jobs, variables, aim * tol)
        noise = 5e-16 * float(np.abs(variables["linear_term"]).max())
        attempts: list[Solution | None] = []
        for job in map(_Job._make, jobs.tolist()):
            error = drift * self._matrix.rounding * job.error_scale
            is_solved = math.isfinite(job.objective) and is_certified(
                job.gap, error + noise, job.unit, tol
            )
            solution = Solution(
                variables[job.start : job.stop],
                (job.bias_0, job.bias_1)[: job.groups],
                job.objective,
                job.gap / job.unit if is_solved else math.inf,
                error,
                Outcome.CONVERGED if is_solved else Outcome.STALLED,
                Work(
                    job.iterations, job.evaluations, max(0, 2 * job.iterations - job.rows), job.rows
                ),
            )
            attempts.append(solution if job.has_begun else None)
        return attempts

    def _describe(self, problems: Sequence[Problem], is_late: bool) -> np.ndarray:
        jobs, start, no_results = [], 0, (0,) * len(_RESULTS)
        for variables, sums, unit, starts_from, scale in problems:
            count = len(variables)
            budget = 0 if is_late else min(4 * count + 4000, iteration_limit(self._settings, count))
            counts = start, start + count, starts_from, len(sums), budget, unit == 0
            jobs.append((*counts, scale, sums[0], sums[-1], unit, *no_results))
            start += count
        return np.array(jobs, _JOB)


class _Workspace(NamedTuple):
    """A working set for whole problems, and a smaller one for what shrinking keeps."""

    evaluator: Evaluator
    tile: Tile
    search: PairSearch
    products: np.ndarray
    kernel_norms: np.ndarray  # of the matrix
    is_eager: bool  # whether rows are computed as one batch
    shrunk_evaluator: Evaluator
    shrunk_tile: Tile
    shrunk: np.ndarray  # copies of the variables; empty without shrinking
    places: np.ndarray  # of their originals


@inline
def _load(evaluator: Evaluator, tile: Tile, variables: np.ndarray, loaded: int, eager: bool) -> int:
    """Start on `variables`; return the rows kept, from a tile with the same samples and room."""
    count, held = len(variables), item(tile.slots, len(tile.slots) - 1)
    same = count == loaded
    for k in range(count):
        same &= item(tile.ids, k) == variables[k].row
        store(tile.ids, k, variables[k].row)
    if same and (tile.room > count or held < tile.room * 3 // 4):
        return held
    pack(evaluator, tile.ids[:count])
    if eager:
        fill(evaluator, tile.ids[:count], 0, whole_strips(count), tile.rows)
    for k in range(count):
        store(tile.slots, k, k if eager else -1)
    store(tile.slots, len(tile.slots) - 1, count if eager else 0)
    return 0


@inline
def _take_stock(job: Record, variables: np.ndarray, space: _Workspace) -> int:
    """Record where the job stands, and list the places of the variables that shrinking keeps."""
    job.objective = job.gap = job.error_scale = 0.0
    kept = job.free = 0
    for group in range(job.groups):
        state = kkt_state(variables, group)
        gap = state.highest - state.lowest
        job.gap = gap if gap > job.gap else job.gap
        job.error_scale += state.error_scale
        job.objective += state.objective
        job.free += state.free
        job.bias_0 = job.bias_0 if group else state.bias
        job.bias_1 = state.bias
        for k in range(len(variables) if len(space.shrunk) else 0):
            rises, falls = violates(variables[k], group, state.lowest, state.highest)
            store(space.places, kept, k)
            kept += rises | falls
    if job.by_margin:
        job.unit = (job.bias_1 - job.bias_0) / 2
    return kept


@inline
def _improve(job: Record, variables: np.ndarray, space: _Workspace, kept: int, goal: float) -> None:
    """Optimise all the variables, or copies of the `kept` ones if those are few."""
    evaluator, tile, chosen = space.evaluator, space.tile, variables
    may_shrink = len(space.shrunk) > 0 and len(variables) >= _SHRINKS_FROM
    shrinks = may_shrink and kept <= len(variables) // _SHRINKS_BY
    if shrinks:
        evaluator, tile, chosen = space.shrunk_evaluator, space.shrunk_tile, space.shrunk[:kept]
        for k in range(kept):
            chosen[k] = variables[item(space.places, k)]
        _load(evaluator, tile, chosen, 0, False)
    biases, budget = (job.bias_0, job.bias_1), job.budget - job.iterations
    # After a pause, which must be rare enough to repay the update of the gradient, fewer may be
    # kept.
    pause = 2**21 // len(variables) + 4 * job.free
    budget = pause if may_shrink and not shrinks and pause < budget else budget
    # A margin that is still a guess says little about the gap that will be needed.
    if (shrinks or job.by_margin) and goal < SHRUNK_GAP_SHARE * job.gap:
        goal = SHRUNK_GAP_SHARE * job.gap
    plain = plain_iterations(len(variables), job.free) - job.iterations
    job.iterations += optimise(
        evaluator, tile, chosen, space.search, job.groups, biases, goal, budget, plain
    )
    if shrinks:
        for k in range(kept):
            variables[item(space.places, k)].coef = chosen[k].coef
        job.evaluations += kept * item(tile.slots, len(tile.slots) - 1)


@jit
def _run_jobs(space: _Workspace, jobs: np.ndarray, all_variables: np.ndarray, aim: float) -> None:
    """Advance each job towards a gap of `aim`; one that follows an unfinished job is left alone."""
    tile, count = space.tile, 0
    for k in range(len(jobs)):
        job = jobs[k]
        variables = all_variables[job.start : job.stop]
        if job.starts_from:
            if not jobs[k - job.starts_from].finished:
                continue
            continue_from(variables, all_variables[jobs[k - job.starts_from].start :], job.scale)
        job.has_begun = True
        rows_before = _load(space.evaluator, tile, variables, count, space.is_eager)
        count = len(variables)
        fit_to_matrix(variables, space.kernel_norms, tile.rows.itemsize)
        for group in range(job.groups):
            make_feasible(variables, group, job.sum_1 if group else job.sum_0)
        for rounds in range(_ROUNDS + 1):
            update_gradient(space.evaluator, tile, variables, space.products)
            kept = _take_stock(job, variables, space)
            job.finished = job.gap <= aim * job.unit
            is_spent = job.iterations >= job.budget or rounds == _ROUNDS or not has_room(tile)
            if job.finished or is_spent:
                break
            _improve(job, variables, space, kept, aim * job.unit)
        job.rows = item(tile.slots, len(tile.slots) - 1) - rows_before
        job.evaluations += job.rows * count
