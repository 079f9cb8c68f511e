"""Drive a problem of any size to a solution that keeps the `tol` promise, or say why not."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastsvm._gram.interface import FLOAT32, Source
from fastsvm._solver.guess import is_mostly_bounded, start_from_sample, thinned
from fastsvm._solver.level import Level, WholeLevel, top_level
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.precision import DRIFT, FLOAT32_AIM, recheck
from fastsvm._solver.problem import PROMISE, Outcome, Problem, Settings, Solution, Work
from fastsvm._solver.selection import SHRUNK_GAP_SHARE, Violators
from fastsvm._solver.state import continue_from, fit_to_source, make_feasible
from fastsvm._solver.stepper import Stepper
from fastsvm._solver.watchdog import Watchdog

_SHRUNK_ROUNDS = 60  # after which shrunk variables are looked at again, whatever the gap
_LARGE = 8192
_SAMPLE_TOL = 0.05
_RECHECKS = 4
_EPSILON, _EPSILON_32 = (float(np.finfo(kind).eps) for kind in (np.float64, np.float32))


def iteration_limit(settings: Settings, count: int) -> int:
    """Return `max_iter`, or for -1 a limit that only a hopeless problem reaches."""
    return settings.max_iter if settings.max_iter >= 0 else 10_000_000 + 2000 * count


class Solver:
    """Solves problems in turn. Those on the same rows share its cache."""

    def __init__(self, source: Source, settings: Settings, monitor: Monitor) -> None:
        self._source, self._settings, self._monitor = source, settings, monitor
        self._top: Level | None = None
        self._doubt = self._peak_doubt = 0.0

    def solve_after(self, problem: Problem, earlier: Sequence[Solution]) -> Solution:
        """Solve a problem that may start from one of the `earlier` solutions."""
        if problem.back:
            continue_from(problem.variables, earlier[-problem.back].variables, problem.scale)
        return self.solve(problem)

    def solve(self, problem: Problem, work: Work | None = None) -> Solution:
        """Solve `problem`, in place; `work` is what has been spent on it already."""
        self._unit, self._tol, work = problem.unit, self._settings.tol, work or Work()
        self._sums = problem.sums
        self._noise = _EPSILON * float(np.abs(problem.variables["target"]).max())
        outcome = self._solve_and_check(self._start(problem, work, crawls=False))
        if self._source.dtype == FLOAT32 and outcome in (Outcome.ROUNDING, Outcome.STALLED):
            self._source, self._top = self._source.exact, None
            outcome = self._solve_and_check(self._start(problem, work, self._stepper.crawls))
        top = self._top
        assert top is not None
        unit = self._unit_now(top)
        gap = max(top.gap, 0.0) + (2 * top.doubt if outcome == Outcome.ROUNDING else 0.0)
        gap = gap / unit if unit > 0 else math.inf
        levels = tuple(state.level for state in top.surveys)
        return Solution(top.variables, levels, top.objective, gap, self._doubt, outcome, work)

    def _start(self, problem: Problem, work: Work, crawls: bool) -> Level:
        """Make `problem` the top level, feasible and with settled gradients."""
        variables, settings = problem.variables, self._settings
        is_large = len(variables) >= _LARGE
        if is_large:  # repeated samples then share one kernel row and one column
            variables["row"] = self._source.representatives.take(variables["row"])
        is_cold = not variables["coef"].any()
        sample = self._solve_sample(problem, work) if is_large and is_cold else None
        level = self._adopt(variables, len(problem.sums))
        level.work = work
        if sample is not None:
            start_from_sample(level, *sample)
        for group, total in enumerate(problem.sums):
            make_feasible(variables, group, total)
        if len(moved := np.flatnonzero(variables["coef"] != variables["settled"])):
            level.settle(moved)
        else:
            level.resurvey()
        limit = iteration_limit(settings, len(variables))
        self._stepper = Stepper(work, len(variables), limit, self._monitor, crawls)
        return level

    def _solve_sample(self, problem: Problem, work: Work) -> tuple[np.ndarray, np.ndarray] | None:
        """Roughly solve a thinned problem, and return it if it makes a good start."""
        places, sample = thinned(problem)
        budget = min(
            work.iterations + len(places), iteration_limit(self._settings, len(places)) // 2
        )
        settings = self._settings._replace(tol=max(self._tol, _SAMPLE_TOL), max_iter=budget)
        solution = Solver(self._source, settings, self._monitor).solve(sample, work)
        is_useful = any(problem.sums) or is_mostly_bounded(solution.variables)
        return (places, solution.variables["coef"]) if is_useful else None

    def _adopt(self, variables: np.ndarray, groups: int) -> Level:
        """Put the variables in the top level, which is kept if they have the same rows."""
        fit_to_source(variables, self._source.sizes, self._source.dtype.itemsize)
        self._peak_doubt = 0.0
        if self._top is not None and np.array_equal(self._top.variables["row"], variables["row"]):
            self._top.variables = variables
            return self._top
        self._top = None  # frees the old cache before the new one is taken
        room = self._settings.cache_bytes, self._settings.threads
        self._top = top_level(self._source, variables, groups, *room)
        return self._top

    def _unit_now(self, level: Level) -> float:
        return self._unit or (level.surveys[1].level - level.surveys[0].level) / 2

    def _goal(self, level: Level) -> float:
        """Return the gap to stop at: `tol`, less room for rounding, but not below the rounding."""
        wanted, doubt = self._tol * self._unit_now(level), level.doubt + self._noise
        if level.source.dtype == FLOAT32:
            return max(FLOAT32_AIM * wanted, 1e-3 * doubt)
        return max(min(wanted, PROMISE * wanted - 2 * doubt), doubt)

    def _solve_and_check(self, level: Level) -> Outcome:
        in_float32 = level.source.dtype == FLOAT32
        for _ in range(_RECHECKS):
            outcome = self._descend_from_top(level)
            if outcome != Outcome.CONVERGED:
                return outcome
            doubt = level.doubt if in_float32 else DRIFT * self._peak_doubt
            if not self._keeps_promise(level, doubt):
                allowed = PROMISE * self._tol * self._unit_now(level)
                doubt = recheck(level, doubt, allowed, self._settings.threads)
            floor = self._noise + level.doubt * (_EPSILON / _EPSILON_32 if in_float32 else 1.0)
            self._doubt = max(doubt, DRIFT * floor)
            if self._keeps_promise(level, max(doubt, floor)):
                return Outcome.CONVERGED
            if level.gap <= self._goal(level):
                break
        return Outcome.ROUNDING

    def _keeps_promise(self, level: Level, doubt: float) -> bool:
        unit = self._unit_now(level)
        return unit > 0 and max(level.gap, 0.0) + 2 * doubt <= PROMISE * self._tol * unit

    def _descend_from_top(self, level: Level) -> Outcome:
        """Improve until the gap over all variables is at the goal."""
        watchdog = Watchdog(level, self._stepper)
        while True:
            self._peak_doubt = max(self._peak_doubt, level.doubt)
            goal = self._goal(level)
            if level.gap <= goal:
                return Outcome.CONVERGED
            if (outcome := self._reason_to_stop()) is not None:
                return outcome
            margin = self._unit_now(level)
            if not self._unit and (outcome := watchdog.margin_verdict(margin, self._sums[0])):
                return outcome
            if watchdog.has_stalled():
                return Outcome.STALLED
            # A margin that is still a guess says little about the gap that will be needed.
            self._round(level, goal if self._unit else max(goal, level.gap * 1e-2))

    def _reason_to_stop(self) -> Outcome | None:
        if self._monitor.out_of_time():
            return Outcome.MAX_TIME
        if self._stepper.remaining <= 0:
            return Outcome.MAX_ITER if self._settings.max_iter >= 0 else Outcome.STALLED
        needs_float64 = self._stepper.crawls and self._source.dtype == FLOAT32
        return Outcome.STALLED if needs_float64 else None

    def _round(self, level: Level, goal: float) -> None:
        """Improve `level` directly, or through a level of the variables that still matter."""
        assert self._top is not None
        support = sum(state.support for state in self._top.surveys)
        self._monitor.report(level.gap, self._tol, support)
        violators = Violators(level.variables, level.surveys)
        # A crawl is often a tug between shrunk variables and the rest; Newton must see both.
        is_pivoting = self._stepper.crawls and isinstance(level, WholeLevel)
        may_shrink = self._settings.shrinking and not is_pivoting
        if not (may_shrink and level.is_worth_shrinking(violators.count)):
            level.improve(self._stepper, violators, goal)
            return
        places = violators.all()
        del violators  # its lists are as long as this level
        shrunk = level.shrunk(places)
        shrunk.resurvey()
        goal = max(goal, level.gap * SHRUNK_GAP_SHARE)
        for _ in range(_SHRUNK_ROUNDS):
            self._round(shrunk, goal)
            at_noise = shrunk.source.dtype != FLOAT32 and shrunk.gap <= shrunk.doubt
            if shrunk.gap <= goal or at_noise or self._reason_to_stop() is not None:
                break
        level.variables["coef"][places] = shrunk.variables["coef"]
        del shrunk  # its cache lies in memory that this level may now fill
        level.settle(places)
