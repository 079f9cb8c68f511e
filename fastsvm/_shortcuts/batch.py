"""Solve many small problems in one compiled call, which spares Python and frees the GIL for longer.

Each problem is a *job*, and all its variables form one working set. The batch takes the same steps
as the driver, with the same tests for shrinking and optimality, but only while they go easily. It
never declares that a problem has failed: the driver continues any job that is left unfinished.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import item, store
from fastsvm._gram.costs import Sizes
from fastsvm._gram.kernel_matrix import FLOAT32, KernelMatrix
from fastsvm._gram.layout import Evaluator, fill, pack, padded
from fastsvm._gram.matrices import StoredCopy
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._runtime.once import built_once
from fastsvm._solver.feasibility import continue_from, fit_to_matrix, make_feasible
from fastsvm._solver.kkt import kkt_state, violates
from fastsvm._solver.problem import VARIABLE, Record, Settings
from fastsvm._solver.rules import (
    DRIFT,
    FLOAT32_AIM,
    PROMISE,
    interim_goal,
    is_certified,
    linear_term_noise,
)
from fastsvm._solver.smo import (
    PairSearch,
    Tile,
    has_room,
    optimise,
    plain_iterations,
    update_gradient,
)
from fastsvm._solver.stopping import iteration_limit
from fastsvm._solver.vanishing import may_vanish
from fastsvm._solver.working_set import WorkingSet

#: A problem is shrunk once at most one in this many of its variables could still move.
_SHRINKS_BY = 3

_CONVERGED, _UNFINISHED = int(Outcome.CONVERGED), int(Outcome.UNFINISHED)
#: A problem that needs more rounds of SMO and shrinking than this is left to the driver.
_ROUNDS = 24
#: The batch lowers its goal to leave room for rounding error, but not below this share of `tol`. If
#: the error needs more room, it is faster to let the driver recompute the gradients.
_LEAST_AIM = 0.05
#: A call with this many jobs may use the time limit's grace period. Its problems are so small that
#: solving them costs little more than skipping them.
_TINY_FROM_JOBS = 100
_NO_ERRORS = np.empty(0)


class Options(NamedTuple):
    """The switches of a batch. Each field has the same meaning as in `Strategy`."""

    sizes: Sizes
    rows_are_costly: bool
    batch_shrinking: bool
    conjugate: bool
    recheck_limit: int
    #: Whether every job has just the samples of a `StoredCopy`, in its order. SMO then reads that
    #: matrix in place, instead of copying its rows to a tile.
    in_place: bool
    #: Whether a call may reuse the last call's rows. The tile must have room for all, or what
    #: one job leaves in it could decide where the next runs out of room.
    keeps_tile: bool


class Batch:
    """One thread's working memory for problems of up to `capacity` variables.

    `postings` returns the room to reserve for the `Postings` of a matrix of sparse rows.
    """

    def __init__(
        self,
        matrix: KernelMatrix,
        capacity: int,
        postings: Callable[[KernelMatrix], int],
        settings: Settings,
        options: Options,
    ) -> None:
        self._matrix, self._settings, self._options = matrix, settings, options
        self._capacity, self._postings, entries = capacity, postings, postings(matrix)
        sizes, is_costly = options.sizes, options.rows_are_costly
        # Shrinking does not pay for fewer variables, since SMO passes over them quickly anyway.
        self._shrinks_from = sizes.tile_side(FLOAT32) // 16
        may_shrink = settings.shrinking and options.batch_shrinking
        room = capacity // _SHRINKS_BY if may_shrink and capacity >= self._shrinks_from else 0
        unshrunk = WorkingSet(matrix, capacity, sizes, is_costly, entries)
        tile = unshrunk.tile
        if options.in_place:
            assert isinstance(matrix, StoredCopy) and len(matrix.ids) == capacity
            tile = Tile(matrix.ids.copy(), np.arange(capacity + 1), matrix.gram, capacity + 2)
        shrunk = WorkingSet(matrix, room, sizes, is_costly, entries) if room else unshrunk
        self._space = _Workspace(
            evaluator=unshrunk.columns.evaluator,
            tile=tile,
            loaded=np.array([capacity if options.in_place else 0]),
            search=unshrunk.search,
            products=unshrunk.products,
            kernel_norms=matrix.kernel_norms,
            entry_errors=matrix.entry_errors if matrix.dtype == FLOAT32 else _NO_ERRORS,
            is_eager=unshrunk.is_eager,
            shrunk_evaluator=shrunk.columns.evaluator,
            shrunk_tile=shrunk.tile,
            shrunk=np.empty(room, VARIABLE),
            places=np.empty(capacity + 1, np.int64),
        )

    def attempt(self, jobs: np.ndarray, variables: np.ndarray, monitor: Monitor) -> list[int]:
        """Advance the jobs, and return the indices of those that the driver must finish.

        Consecutive jobs on the same samples share the kernel rows that have been computed.
        """
        if self._options.in_place:  # loading other rows would overwrite the stored matrix
            assert np.array_equal(variables["row"][: self._capacity], self._space.tile.ids)
        elif not self._options.keeps_tile:
            self._space.loaded[0] = 0
        self._run(jobs, variables, monitor)
        left = jobs["outcome"].nonzero()[0]
        if len(left) and self._options.recheck_limit:
            self._recheck(jobs, left, variables, monitor)
            left = jobs["outcome"].nonzero()[0]
        # With no time left, the driver would only add Python overhead to each unfinished job.
        if len(left) and monitor.out_of_time():
            jobs["outcome"][left] = Outcome.MAX_TIME
            jobs["gap"][left] = np.where(jobs["gap"][left] > 0, jobs["gap"][left], np.inf)
            return []
        return left.tolist()

    def _recheck(
        self, jobs: np.ndarray, left: np.ndarray, variables: np.ndarray, monitor: Monitor
    ) -> None:
        """Finish in float64 the small jobs whose gap is met, but with too loose an error bound."""
        is_small = jobs["stop"][left] - jobs["start"][left] <= self._options.recheck_limit
        places = left[is_small & jobs["is_near"][left]]
        if len(places):
            again = jobs[places]
            again["starts_from"] = 0  # each goes on from its own coefficients
            self._in_float64._space.loaded[0] *= self._options.keeps_tile
            self._in_float64._run(again, variables, monitor)
            again["starts_from"] = jobs["starts_from"][places]
            jobs[places] = again
            # The driver's error bound holds only for gradients that come wholly from its own rows.
            for job in again[again["outcome"] != _CONVERGED]:
                own = variables[job["start"] : job["stop"]]
                own["gradient"], own["applied_coef"] = own["linear_term"], 0.0

    @built_once
    def _in_float64(self) -> Batch:
        capacity = min(self._capacity, self._options.recheck_limit)
        # The rows are not computed all at once, since only the support vectors need theirs.
        options = self._options._replace(rows_are_costly=False, in_place=False)
        return Batch(self._matrix.exact, capacity, self._postings, self._settings, options)

    def _run(self, jobs: np.ndarray, variables: np.ndarray, monitor: Monitor) -> None:
        matrix, tol, limit = self._matrix, self._settings.tol, iteration_limit(self._settings, 0)
        aim, drift = (FLOAT32_AIM, 0.0) if matrix.dtype == FLOAT32 else (1.0, DRIFT)
        noise = linear_term_noise(variables)
        limit = 0 if monitor.out_of_time(uses_grace=len(jobs) >= _TINY_FROM_JOBS) else limit
        terms = _Terms(
            tol,
            aim * tol,
            drift * matrix.rounding,
            noise,
            limit,
            matrix.largest_norm,
            self._shrinks_from,
            self._options.conjugate,
        )
        _run_jobs(self._space, jobs, variables, terms)


class _Terms(NamedTuple):
    """The numbers that decide when a job is solved, and when it is left to the driver."""

    tol: float
    #: The gap at which SMO stops.
    aim: float
    #: The rounding error of a gradient is this times `KktState.error_scale`. It is zero with
    #: float32 rows, whose error is bounded by `_Workspace.entry_errors` instead.
    rounding: float
    #: The further error that a gradient has from the rounding of its linear term.
    noise: float
    most_iterations: int
    #: The largest norm of any sample in feature space.
    largest_norm: float
    #: A problem with fewer variables than this is not shrunk.
    shrinks_from: int
    conjugate: bool


class _Workspace(NamedTuple):
    """The arrays of two working sets: one for an entire problem, and one for a shrunk problem."""

    evaluator: Evaluator
    tile: Tile
    #: Its one item is the number of variables that the tile was last used for.
    loaded: np.ndarray
    search: PairSearch
    products: np.ndarray
    #: For each sample, a bound on its norm in feature space.
    kernel_norms: np.ndarray
    #: For each sample, a bound on the error of its kernel entries. It is empty with float64 rows.
    entry_errors: np.ndarray
    #: Whether all the kernel rows are computed at once, rather than as SMO needs them.
    is_eager: bool
    shrunk_evaluator: Evaluator
    shrunk_tile: Tile
    #: Room for copies of the variables that shrinking keeps. It is empty if shrinking is off.
    shrunk: np.ndarray
    #: The place of each of those variables in its problem.
    places: np.ndarray


@inline
def _load(evaluator: Evaluator, tile: Tile, variables: np.ndarray, loaded: int, eager: bool) -> int:
    """Prepare the tile for `variables`, and return how many of its kernel rows were reused.

    `loaded` is the number of variables that the tile was last used for. Its rows are reused if the
    samples are the same and there is still room for more rows.
    """
    count, held = len(variables), item(tile.slots, len(tile.slots) - 1)
    same = count == loaded
    for k in range(count):
        same &= item(tile.ids, k) == variables[k].row
        store(tile.ids, k, variables[k].row)
    if same and (tile.room > count or held < tile.room * 3 // 4):
        return held
    pack(evaluator, tile.ids[:count])
    if eager:
        fill(evaluator, tile.ids[:count], 0, padded(count), tile.rows)
    for k in range(count):
        store(tile.slots, k, k if eager else -1)
    store(tile.slots, len(tile.slots) - 1, count if eager else 0)
    return 0


@inline
def _take_stock(
    job: Record, variables: np.ndarray, space: _Workspace, terms: _Terms
) -> tuple[int, float]:
    """Record the job's gap, objective and biases, and list the variables that shrinking keeps.

    Return the length of that list, which is in `space.places`, and a bound on any gradient's error.
    """
    job.objective = job.gap = 0.0
    kept = job.free = 0
    error = terms.noise
    if len(space.entry_errors):
        for k in range(len(variables)):
            error += abs(variables[k].coef) * item(space.entry_errors, variables[k].row)
    for group in range(job.groups):
        state = kkt_state(variables, group)
        gap = state.highest - state.lowest
        job.gap = gap if gap > job.gap else job.gap
        error += state.error_scale * terms.rounding
        # The float64 rounding error counts three times here, because predictions are rounded too.
        if group == 0:
            job.ceiling = state.highest + error + 2 * state.error_scale * terms.rounding
        job.objective += state.objective
        job.free += state.free
        job.bias_0 = job.bias_0 if group else state.bias
        job.bias_1 = state.bias
        if len(space.shrunk):
            for k in range(len(variables)):
                rises, falls = violates(variables[k], group, state.lowest, state.highest)
                store(space.places, kept, k)
                kept += rises | falls
    return kept, error


@inline
def _improve(
    job: Record,
    variables: np.ndarray,
    space: _Workspace,
    terms: _Terms,
    kept: int,
    goal: float,
    budget: int,
) -> None:
    """Run SMO on all the variables, or on copies of the `kept` ones if those are few."""
    evaluator, tile, chosen = space.evaluator, space.tile, variables
    may_shrink = len(space.shrunk) > 0 and len(variables) >= terms.shrinks_from
    shrinks = may_shrink and kept <= len(variables) // _SHRINKS_BY
    if shrinks:
        evaluator, tile, chosen = space.shrunk_evaluator, space.shrunk_tile, space.shrunk[:kept]
        for k in range(kept):
            chosen[k] = variables[item(space.places, k)]
        _load(evaluator, tile, chosen, 0, False)
    biases = job.bias_0, job.bias_1
    # SMO pauses after this many iterations, in case the problem can be shrunk by then. Each pause
    # costs an update of the gradient, so it must not come too often.
    count = len(variables)
    pause = 2**21 // count
    pause = (pause if pause < 4 * count else 4 * count) + 4 * job.free
    budget = pause if may_shrink and not shrinks and pause < budget else budget
    if shrinks or job.unit == 0:
        goal = interim_goal(goal, job.gap)
    plain = budget
    if terms.conjugate:
        plain = plain_iterations(len(variables), job.free) - job.iterations
    job.iterations += optimise(
        evaluator, tile, chosen, space.search, job.groups, biases, goal, budget, plain
    )
    if shrinks:
        for k in range(kept):
            variables[item(space.places, k)].coef = chosen[k].coef
        job.kernel_evaluations += kept * item(tile.slots, len(tile.slots) - 1)


@inline
def _advance(job: Record, variables: np.ndarray, space: _Workspace, terms: _Terms) -> None:
    """Work on a loaded job until it is solved or its budget is spent, and record its outcome."""
    # An iteration on few variables costs little beside the driver's Python, so they get more.
    budget = 4 * len(variables) + (8000 if len(variables) < 500 else 4000)
    budget = budget if budget < terms.most_iterations else terms.most_iterations
    for rounds in range(_ROUNDS + 1):
        update_gradient(space.evaluator, space.tile, variables, space.products)
        kept, error = _take_stock(job, variables, space, terms)
        unit = job.unit if job.unit != 0 else (job.bias_1 - job.bias_0) / 2
        goal, room = terms.aim * unit, 0.99 * PROMISE * terms.tol * unit - 2 * error
        job.is_near = job.gap <= goal
        if _LEAST_AIM * terms.tol * unit < room < goal:
            goal = room
        is_spent = (job.iterations >= budget) | (rounds == _ROUNDS) | (not has_room(space.tile))
        # The margin of a nu-SVC may be vanishing, and only the driver handles that case.
        if job.unit == 0 and job.gap > unit:
            is_spent |= may_vanish(job.objective, job.sum_0, terms.largest_norm)
        if (job.gap <= goal) | is_spent:
            is_solved = is_certified(job.gap, error, unit, terms.tol)
            job.outcome = _CONVERGED if is_solved & (abs(job.objective) < np.inf) else _UNFINISHED
            job.gap /= unit
            return
        _improve(job, variables, space, terms, kept, goal, budget - job.iterations)


@jit
def _run_jobs(
    space: _Workspace, jobs: np.ndarray, all_variables: np.ndarray, terms: _Terms
) -> None:
    """Advance each job, but skip any that starts from a job which is still far from solved."""
    tile = space.tile
    for k in range(len(jobs)):
        job = jobs[k]
        job.outcome = _UNFINISHED
        variables = all_variables[job.start : job.stop]
        if job.starts_from:
            if not jobs[k - job.starts_from].is_near:
                continue
            continue_from(variables, all_variables[jobs[k - job.starts_from].start :], job.scale)
        job.has_begun = True
        rows_before = _load(space.evaluator, tile, variables, space.loaded[0], space.is_eager)
        count = space.loaded[0] = len(variables)
        fit_to_matrix(variables, space.kernel_norms, tile.rows.itemsize)
        for group in range(job.groups):
            make_feasible(variables, group, job.sum_1 if group else job.sum_0)
        _advance(job, variables, space, terms)
        rows = item(tile.slots, len(tile.slots) - 1) - rows_before
        job.cache_misses += rows
        job.cache_hits = (2 * job.iterations - rows) * (2 * job.iterations > rows)
        job.kernel_evaluations += rows * count
