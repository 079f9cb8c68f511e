"""The compiled loop that takes small problems, one after another, as far as they go easily."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, store
from fastsvm._gram.layout import Evaluator, fill, pack, whole_strips
from fastsvm._solver.selection import SHRUNK_GAP_SHARE, violates
from fastsvm._solver.smo import Search, Tile, has_room, optimise, plain_iterations, settle
from fastsvm._solver.state import continue_from, fit_to_source, make_feasible, survey

#: What is asked of a job, which owns the variables from `start` to `stop`, as in `Problem`.
_ORDERS = [(name, "i8") for name in ("start", "stop", "back", "groups", "budget", "by_margin")]
_ORDERS += [(name, "f8") for name in ("scale", "sum_0", "sum_1", "unit")]
RESULTS = [(name, "i8") for name in ("finished", "iterations", "rows", "evaluations", "free")]
RESULTS += [(name, "f8") for name in ("objective", "gap", "mass", "level_0", "level_1")]
JOB = np.dtype(_ORDERS + RESULTS)

#: Smaller problems gain nothing from shrinking, and larger ones shrink to this share or less.
SHRINKS_FROM, SHRINKS_BY = 512, 3

_ROUNDS = 24


class Workspace(NamedTuple):
    """A block for whole problems, and a smaller one for the variables that shrinking keeps."""

    evaluator: Evaluator
    tile: Tile
    search: Search
    products: np.ndarray
    sizes: np.ndarray  # of the source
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
def _take_stock(job: Any, variables: np.ndarray, space: Workspace) -> int:
    """Record where the job stands, and list the places of the variables that shrinking keeps."""
    job.objective = job.gap = job.mass = 0.0
    kept = job.free = 0
    for group in range(job.groups):
        state = survey(variables, group)
        gap = state.highest - state.lowest
        job.gap, job.mass = gap if gap > job.gap else job.gap, job.mass + state.mass
        job.objective, job.free = job.objective + state.objective, job.free + state.free
        job.level_0, job.level_1 = job.level_0 if group else state.level, state.level
        for k in range(len(variables) if len(space.shrunk) else 0):
            rises, falls = violates(variables[k], group, state.lowest, state.highest)
            store(space.places, kept, k)
            kept += rises | falls
    if job.by_margin:
        job.unit = (job.level_1 - job.level_0) / 2
    return kept


@inline
def _improve(job: Any, variables: np.ndarray, space: Workspace, kept: int, goal: float) -> None:
    """Optimise all the variables, or copies of the `kept` ones if those are few."""
    evaluator, tile, chosen = space.evaluator, space.tile, variables
    may_shrink = len(space.shrunk) > 0 and len(variables) >= SHRINKS_FROM
    shrinks = may_shrink and kept <= len(variables) // SHRINKS_BY
    if shrinks:
        evaluator, tile, chosen = space.shrunk_evaluator, space.shrunk_tile, space.shrunk[:kept]
        for k in range(kept):
            chosen[k] = variables[item(space.places, k)]
        _load(evaluator, tile, chosen, 0, False)
    levels, budget = (job.level_0, job.level_1), job.budget - job.iterations
    # After a pause, which must be rare enough to repay its settling, fewer may be kept.
    pause = 2**21 // len(variables) + 4 * job.free
    budget = pause if may_shrink and not shrinks and pause < budget else budget
    # A margin that is still a guess says little about the gap that will be needed.
    if (shrinks or job.by_margin) and goal < SHRUNK_GAP_SHARE * job.gap:
        goal = SHRUNK_GAP_SHARE * job.gap
    plain = plain_iterations(len(variables), job.free) - job.iterations
    job.iterations += optimise(
        evaluator, tile, chosen, space.search, job.groups, levels, goal, budget, plain
    )
    for k in range(kept if shrinks else 0):
        variables[item(space.places, k)].coef = chosen[k].coef
    job.evaluations += shrinks * kept * item(tile.slots, len(tile.slots) - 1)


@jit
def run_jobs(space: Workspace, jobs: np.ndarray, all_variables: np.ndarray, aim: float) -> None:
    """Advance each job towards a gap of `aim`; one that follows an unfinished job is left alone."""
    tile, count = space.tile, 0
    for k in range(len(jobs)):
        job = jobs[k]
        variables = all_variables[job.start : job.stop]
        if job.back:
            if not jobs[k - job.back].finished:
                continue
            continue_from(variables, all_variables[jobs[k - job.back].start :], job.scale)
        rows_before = _load(space.evaluator, tile, variables, count, space.is_eager)
        count = len(variables)
        fit_to_source(variables, space.sizes, tile.rows.itemsize)
        for group in range(job.groups):
            make_feasible(variables, group, job.sum_1 if group else job.sum_0)
        for rounds in range(_ROUNDS + 1):
            settle(space.evaluator, tile, variables, space.products)
            kept = _take_stock(job, variables, space)
            job.finished = job.gap <= aim * job.unit
            is_spent = job.iterations >= job.budget or rounds == _ROUNDS or not has_room(tile)
            if job.finished or is_spent:
                break
            _improve(job, variables, space, kept, aim * job.unit)
        job.rows = item(tile.slots, len(tile.slots) - 1) - rows_before
        job.evaluations += job.rows * count
