"""Solve many small problems in one compiled call, so that threads do not queue for the GIL.

This is the easy path only. A problem that is slow to converge, or whose rounding needs a closer
look, goes on to `Solver` from where it stands.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, store
from fastsvm._gram.interface import FLOAT32
from fastsvm._gram.layout import Evaluator, fill, pack, whole_strips
from fastsvm._solver.block import Block
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.precision import DRIFT, FLOAT32_AIM
from fastsvm._solver.problem import (
    PROMISE,
    Outcome,
    Problem,
    Settings,
    Solution,
    Work,
    continue_from,
    joined,
    make_feasible,
    survey,
)
from fastsvm._solver.smo import Search, Tile, has_room, optimise, settle
from fastsvm._solver.solver import Solver, iteration_limit

_RESULTS = [(name, "i8") for name in ("finished", "iterations", "rows")]
_RESULTS += [(name, "f8") for name in ("objective", "gap", "mass", "level_0", "level_1")]
_JOB = np.dtype(
    [(name, "i8") for name in ("start", "stop", "back", "groups", "budget", "by_margin")]
    + [(name, "f8") for name in ("scale", "sum_0", "sum_1", "unit")]
    + _RESULTS
)
_ROUNDS = 5


@inline
def _load(
    evaluator: Evaluator,
    tile: Tile,
    variables: np.ndarray,
    sizes: np.ndarray,
    loaded: int,
    eager: bool,
) -> int:
    """Start on `variables`; the tile is kept if it holds the same samples and has room. Return its row count."""
    count = len(variables)
    same = count == loaded
    for k in range(count):
        v = variables[k]
        v.size = item(sizes, v.row)
        if tile.rows.itemsize == 8:
            v.gradient, v.settled = v.target, 0.0
        same &= item(tile.ids, k) == v.row
        store(tile.ids, k, v.row)
    held = item(tile.slots, len(tile.slots) - 1)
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
def _survey_job(job: Any, variables: np.ndarray) -> None:
    """Record where the job stands."""
    job.objective = job.gap = job.mass = 0.0
    for group in range(job.groups):
        state = survey(variables, group)
        gap = state.highest - state.lowest
        job.gap, job.mass = gap if gap > job.gap else job.gap, job.mass + state.mass
        job.objective += state.objective
        job.level_0, job.level_1 = job.level_0 if group else state.level, state.level
    if job.by_margin:
        job.unit = (job.level_1 - job.level_0) / 2


@jit
def _run_jobs(
    evaluator: Evaluator,
    tile: Tile,
    jobs: np.ndarray,
    all_variables: np.ndarray,
    sizes: np.ndarray,
    search: Search,
    products: np.ndarray,
    eager: bool,
    aim: float,
) -> None:
    """Advance each job; one that would start from an unfinished job is left alone."""
    count = 0
    for k in range(len(jobs)):
        job = jobs[k]
        if job.back and not jobs[k - job.back].finished:
            continue
        variables = all_variables[job.start : job.stop]
        if job.back:
            continue_from(variables, all_variables[jobs[k - job.back].start :], job.scale)
        rows_before = _load(evaluator, tile, variables, sizes, count, eager)
        count = len(variables)
        for group in range(job.groups):
            make_feasible(variables, group, job.sum_1 if group else job.sum_0)
        for rounds in range(_ROUNDS + 1):
            settle(evaluator, tile, variables, products)
            _survey_job(job, variables)
            goal, budget = aim * job.unit, job.budget - job.iterations
            job.finished = job.gap <= goal
            if job.finished or budget <= 0 or rounds == _ROUNDS or not has_room(tile):
                break
            if job.by_margin and goal < job.gap / 100:  # the margin is still a guess
                goal = job.gap / 100
            levels = job.level_0, job.level_1
            job.iterations += optimise(
                evaluator, tile, variables, search, job.groups, levels, goal, budget
            )
        job.rows = item(tile.slots, len(tile.slots) - 1) - rows_before


def _describe(problems: Sequence[Problem], settings: Settings, out_of_time: bool) -> np.ndarray:
    jobs, start, no_results = [], 0, (0,) * len(_RESULTS)
    for variables, sums, unit, back, scale in problems:
        count = len(variables)
        budget = 0 if out_of_time else min(2 * count + 4000, iteration_limit(settings, count))
        counts = start, start + count, back, len(sums), budget, unit == 0
        jobs.append((*counts, scale, sums[0], sums[-1], unit, *no_results))
        start += count
    return np.array(jobs, _JOB)


def solve_batch(
    block: Block, problems: Sequence[Problem], settings: Settings, monitor: Monitor
) -> list[Solution]:
    """Solve problems that fit in `block`. Neighbours on the same rows share their kernel tile."""
    source, jobs = block.source, _describe(problems, settings, monitor.out_of_time())
    everything = joined(problem.variables for problem in problems)
    aim, drift = (FLOAT32_AIM, 1.0) if source.dtype == FLOAT32 else (1.0, DRIFT)
    scratch = block.search, block.products, not source.serves_single_rows
    _run_jobs(
        block.columns.evaluator,
        block.tile,
        jobs,
        everything,
        source.sizes,
        *scratch,
        aim * settings.tol,
    )
    noise = 1e-15 * float(np.abs(everything["target"]).max())
    solver, solutions = Solver(source, settings, monitor), list[Solution]()
    for problem, job in zip(problems, jobs.tolist()):
        (
            start,
            stop,
            _,
            groups,
            *_,
            unit,
            _,
            iterations,
            rows,
            objective,
            gap,
            mass,
            level_0,
            level_1,
        ) = job
        work = Work(iterations, rows * (stop - start), max(0, 2 * iterations - rows), rows)
        variables, doubt = everything[start:stop], drift * source.rounding * mass
        if problem.back and not jobs[len(solutions) - problem.back]["finished"]:
            solution = solver.solve_after(problem, solutions)
        elif (
            math.isfinite(objective)
            and unit > 0
            and gap + 2 * doubt + noise <= PROMISE * settings.tol * unit
        ):
            levels = (level_0, level_1)[:groups]
            solution = Solution(
                variables, levels, objective, gap / unit, doubt, Outcome.CONVERGED, work
            )
        else:
            solution = solver.solve(problem._replace(variables=variables), work)
        solutions.append(solution)
    return solutions
