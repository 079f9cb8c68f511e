"""Solve many small problems in one compiled call, so that threads do not queue for the GIL.

This is the easy path only. A problem that is slow to converge, or whose rounding needs a closer
look, goes on to `Solver` from where it stands.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from fastsvm._gram.interface import FLOAT32, Source
from fastsvm._solver.block import Block
from fastsvm._solver.jobs import JOB, RESULTS, SHRINKS_BY, SHRINKS_FROM, Workspace, run_jobs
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
    joined,
)
from fastsvm._solver.solver import Solver, iteration_limit

_Job = cast(Any, collections.namedtuple)("_Job", JOB.names)  # far quicker to read than a record
_NO_RESULTS = (0,) * len(RESULTS)


class BatchSolver:
    """One thread's scratch for problems of up to `capacity` variables and `entries` postings."""

    def __init__(
        self, source: Source, capacity: int, entries: int, settings: Settings, monitor: Monitor
    ) -> None:
        self._source, self._settings, self._monitor = source, settings, monitor
        self._whole = whole = Block(source, capacity, entries)
        room = capacity // SHRINKS_BY if settings.shrinking and capacity >= SHRINKS_FROM else 0
        self._shrunk = shrunk = Block(source, room, entries) if room else whole
        self._space = Workspace(
            whole.columns.evaluator,
            whole.tile,
            whole.search,
            whole.products,
            source.sizes,
            not source.serves_single_rows,
            shrunk.columns.evaluator,
            shrunk.tile,
            np.empty(room, VARIABLE),
            np.empty(capacity + 1, np.int64),
        )

    def solve(self, problems: Sequence[Problem]) -> list[Solution]:
        """Solve problems that fit. Neighbours on the same rows share their kernel tile."""
        jobs, everything = self._describe(problems), joined(p.variables for p in problems)
        aim, drift = (FLOAT32_AIM, 1.0) if self._source.dtype == FLOAT32 else (1.0, DRIFT)
        run_jobs(self._space, jobs, everything, aim * self._settings.tol)
        noise = 1e-15 * float(np.abs(everything["target"]).max())
        solver, solutions = Solver(self._source, self._settings, self._monitor), list[Solution]()
        for problem, job in zip(problems, map(_Job._make, jobs.tolist())):
            hits = max(0, 2 * job.iterations - job.rows)
            work = Work(job.iterations, job.evaluations, hits, job.rows)
            variables = everything[job.start : job.stop]
            doubt = drift * self._source.rounding * job.mass
            if problem.back and not jobs[len(solutions) - problem.back]["finished"]:
                solutions.append(solver.solve_after(problem, solutions))
            elif self._keeps_promise(job, 2 * doubt + noise):
                ending = (job.level_0, job.level_1)[: job.groups], job.objective, job.gap / job.unit
                solutions.append(Solution(variables, *ending, doubt, Outcome.CONVERGED, work))
            else:
                solutions.append(solver.solve(problem._replace(variables=variables), work))
        return solutions

    def _describe(self, problems: Sequence[Problem]) -> np.ndarray:
        jobs, start, is_late = [], 0, self._monitor.out_of_time()
        for variables, sums, unit, back, scale in problems:
            count = len(variables)
            budget = 0 if is_late else min(4 * count + 4000, iteration_limit(self._settings, count))
            counts = start, start + count, back, len(sums), budget, unit == 0
            jobs.append((*counts, scale, sums[0], sums[-1], unit, *_NO_RESULTS))
            start += count
        return np.array(jobs, JOB)

    def _keeps_promise(self, job: Any, error: float) -> bool:
        allowed = PROMISE * self._settings.tol * job.unit
        return math.isfinite(job.objective) and job.unit > 0 and job.gap + error <= allowed
