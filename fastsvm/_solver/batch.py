"""Solve many small problems in one compiled call, so that threads do not queue for the GIL.

This is the easy path only. A problem that is slow to converge, or whose rounding needs a closer
look, goes on to `Solver` from where it stands.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, store
from fastsvm._gram.layout import Evaluator, fill, pack, whole_strips
from fastsvm._gram.source import FLOAT32, Source
from fastsvm._solver.block import Block, curvature_floor
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.precision import DRIFT, FLOAT32_AIM
from fastsvm._solver.problem import (
    PROMISE,
    VARIABLE,
    Outcome,
    Problem,
    Settings,
    Solution,
    Work,
    make_feasible,
    survey,
)
from fastsvm._solver.smo import Tile, optimise, settle
from fastsvm._solver.solver import Solver, iteration_limit

_JOB = np.dtype(
    [(name, "i8") for name in ("start", "stop", "back", "groups", "budget", "iterations", "rows")]
    + [
        (name, "f8")
        for name in ("scale", "sum_0", "sum_1", "unit", "gap", "mass", "level_0", "level_1")
    ]
)
_BYTES = np.dtype((np.void, VARIABLE.itemsize))  # NumPy joins these much faster than records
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
    """Start on `variables`; the tile is kept if it holds the same samples. Return its row count."""
    count = len(variables)
    same = count == loaded
    for k in range(count):
        v = variables[k]
        v.gradient, v.settled, v.size = v.target, 0.0, item(sizes, v.row)
        same &= item(tile.ids, k) == v.row
        store(tile.ids, k, v.row)
    if same:
        return item(tile.slots, len(tile.slots) - 1)
    pack(evaluator, tile.ids[:count])
    if eager:
        fill(evaluator, tile.ids[:count], 0, whole_strips(count), tile.rows)
    for k in range(count):
        store(tile.slots, k, k if eager else -1)
    store(tile.slots, len(tile.slots) - 1, count if eager else 0)
    return 0


@inline
def _survey_job(job: np.record, variables: np.ndarray) -> float:
    """Record where the job stands, and return the unit of its gap."""
    job.gap = job.mass = 0.0
    for group in range(job.groups):
        state = survey(variables, group)
        job.level_0, job.level_1 = job.level_0 if group else state.level, state.level
        job.gap = (
            job.gap if job.gap > state.highest - state.lowest else state.highest - state.lowest
        )
        job.mass += state.mass
    return job.unit if job.unit else (job.level_1 - job.level_0) / 2


@jit
def _run_jobs(
    evaluator: Evaluator,
    tile: Tile,
    jobs: np.ndarray,
    all_variables: np.ndarray,
    sizes: np.ndarray,
    diagonal: np.ndarray,
    scratch: np.ndarray,
    products: np.ndarray,
    eager: bool,
    floor: float,
    aim: float,
) -> None:
    loaded = 0
    for k in range(len(jobs)):
        job = jobs[k]
        variables = all_variables[job.start : job.stop]
        rows_before, loaded = (
            _load(evaluator, tile, variables, sizes, loaded, eager),
            len(variables),
        )
        for place in range(job.start, job.stop if job.back else 0):
            all_variables[place].coef = job.scale * all_variables[place - job.back * loaded].coef
        for group in range(job.groups):
            make_feasible(variables, group, job.sum_1 if group else job.sum_0)
        for rounds in range(_ROUNDS + 1):
            settle(evaluator, tile, variables, products)
            unit = _survey_job(job, variables)
            if job.gap <= aim * unit or job.iterations >= job.budget or rounds == _ROUNDS:
                break
            goal = aim * unit if job.unit or aim * unit > job.gap / 100 else job.gap / 100
            levels, budget = (job.level_0, job.level_1), job.budget - job.iterations
            job.iterations += optimise(
                evaluator,
                tile,
                variables,
                diagonal,
                scratch,
                job.groups,
                levels,
                floor,
                goal,
                budget,
            )
        job.unit, job.rows = unit, item(tile.slots, len(tile.slots) - 1) - rows_before


def _describe(problems: Sequence[Problem], settings: Settings, out_of_time: bool) -> np.ndarray:
    jobs, start = [], 0
    for variables, sums, unit, back, scale in problems:
        count = len(variables)
        budget = 0 if out_of_time else min(8 * count + 4000, iteration_limit(settings, count))
        counts = start, start + count, back, len(sums), budget, 0, 0
        jobs.append((*counts, scale, sums[0], sums[-1], unit, 0, 0, 0, 0))
        start += count
    return np.array(jobs, _JOB)


def solve_batch(
    block: Block, problems: Sequence[Problem], settings: Settings, monitor: Monitor
) -> list[Solution]:
    """Solve problems that fit in `block`. Neighbours on the same rows share their kernel tile."""
    source: Source = block.source
    jobs = _describe(problems, settings, monitor.out_of_time())
    joined = np.concatenate([problem.variables.view(_BYTES) for problem in problems]).view(VARIABLE)
    in_float32 = source.dtype == FLOAT32
    aim = settings.tol * (FLOAT32_AIM if in_float32 else 1.0)
    scratch = block.scratch, block.products, not source.serves_single_rows, curvature_floor(source)
    _run_jobs(
        block.columns.evaluator,
        block.tile,
        jobs,
        joined,
        source.sizes,
        source.diagonal,
        *scratch,
        aim,
    )
    rounding = 2 * source.rounding * (1.0 if in_float32 else DRIFT)
    noise = 1e-15 * float(np.abs(joined["target"]).max())
    solutions = []
    for problem, job in zip(problems, jobs.tolist()):
        start, stop, _, groups, _, iterations, rows, _, _, _, unit, gap, mass, *levels = job
        work = Work(iterations, rows * (stop - start), max(0, 2 * iterations - rows), rows)
        variables = joined[start:stop]
        if unit > 0 and gap + rounding * mass + noise <= PROMISE * settings.tol * unit:
            solution = Solution(
                variables, tuple(levels[:groups]), gap / unit, Outcome.CONVERGED, work
            )
        else:
            solution = Solver(source, settings, monitor).solve(
                problem._replace(variables=variables), work
            )
        solutions.append(solution)
    return solutions
