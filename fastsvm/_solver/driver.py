"""The decomposition method, which solves a problem of any size to `tol` or says why it cannot.

It optimises one working set of variables after another. SMO is said to crawl when it takes too many
iterations to halve the gap. The solve then goes on with float64 rows and a `Refiner`.
"""

from __future__ import annotations

import numpy as np

from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._solver import smo
from fastsvm._solver.active_set import ActiveSet
from fastsvm._solver.certificate import Certificate
from fastsvm._solver.descent import Descent
from fastsvm._solver.feasibility import continue_from
from fastsvm._solver.hooks import Refiner, Rescue
from fastsvm._solver.jobs import problem_of, record
from fastsvm._solver.kkt import Violators
from fastsvm._solver.method import Method
from fastsvm._solver.problem import Problem, Settings, Solution, Work
from fastsvm._solver.rules import interim_goal

_BEYOND_FLOAT32 = Outcome.NEEDS_FLOAT64, Outcome.ROUNDING, Outcome.STALLED


class Solver:
    """Solves problems on one kernel matrix in turn.

    Successive problems on the same rows share their cache of kernel rows.
    """

    def __init__(self, method: Method, settings: Settings, monitor: Monitor) -> None:
        self._method, self._settings, self._monitor = method, settings, monitor
        self._earlier: list[ActiveSet] = []

    def solve_job(self, jobs: np.ndarray, k: int, variables: np.ndarray) -> None:
        """Solve job k in place. Any job that it starts from must have been solved."""
        job = jobs[k]
        problem, work = problem_of(job, variables)
        if job["starts_from"] and not job["has_begun"]:
            earlier, scale = jobs[k - job["starts_from"]], float(job["scale"])
            continue_from(problem.variables, variables[earlier["start"] :], scale)
            problem = problem._replace(omission=scale * float(earlier["omission"]))
        record(job, self.solve(problem, work))

    def take_rows_of(self, other: Solver) -> None:
        """Take over another solver's cached kernel rows, but nothing that could change a result."""
        earlier, other._earlier = other._earlier, []
        if earlier and earlier[0].matrix is self._method.matrix and earlier[0].forget_history():
            self._earlier = earlier

    def forget_rows(self) -> None:
        """Free the cache and the variables that were kept for the next problem."""
        self._earlier.clear()

    def solve(self, problem: Problem, work: Work) -> Solution:
        """Solve `problem` in place, adding to the `work` that has been spent on it."""
        solution, is_crawling = self._attempt(problem, work, is_crawling=False)
        if self._method.matrix.dtype == FLOAT32 and solution.outcome in _BEYOND_FLOAT32:
            self.forget_rows()
            self._method = self._method.in_float64()
            solution, _ = self._attempt(problem, work, is_crawling)
        return solution

    def _attempt(self, problem: Problem, work: Work, is_crawling: bool) -> tuple[Solution, bool]:
        """Solve at the present precision. Also return whether SMO has been found to crawl."""
        method = self._method
        descent = Descent(problem, work, method, self._settings, self._monitor, self._earlier)
        for start in method.starts:
            start(descent)
        stopping = descent.stopping
        stopping.is_crawling = is_crawling
        rescues = [new_rescue(descent) for new_rescue in method.rescues]
        pending_rows = len(descent.make_feasible())
        for rescue in rescues:
            if rescue.is_due_at_start(pending_rows):
                rescue.run()
        descent.catch_up()
        certificate = Certificate(problem, descent.all_set, self._settings)
        refiner = method.refiner(descent) if method.refiner else None
        outcome = _decompose(descent, certificate, rescues, refiner)
        return certificate.solution(stopping.final_outcome(outcome)), stopping.is_crawling


def _decompose(
    descent: Descent, certificate: Certificate, rescues: list[Rescue], refiner: Refiner | None
) -> Outcome:
    """Optimise one working set after another, until the solve has an outcome."""
    active = all_set = descent.all_set
    stopping = descent.stopping
    while True:
        # 1. Test optimality, which only the gap over all the variables can show.
        if active is all_set:
            goal = certificate.goal()
            if all_set.gap <= goal:
                if (outcome := certificate.verdict()) is not None:
                    return outcome
                stopping.forget_progress()
                continue
            all_set.goal = goal if descent.problem.unit else interim_goal(goal, all_set.gap)
        # 2. Stop, or let another method help. Both need all the variables, so unshrink first.
        outcome = stopping.verdict(active)
        rescue = next((each for each in rescues if each.is_due()), None)
        if active is not all_set and (outcome or rescue or active.is_due_to_unshrink()):
            active = active.unshrink()
            continue
        if outcome is not None:
            return outcome
        if rescue is not None and rescue.run():
            descent.catch_up()
            continue
        descent.monitor.report(active.gap, all_set.support)
        # 3. Shrink to the variables that could be half of a violating pair. SMO often crawls
        # because variables that were shrunk away undo its work, so a refiner must see them all.
        violators = Violators(active.variables, active.states)
        is_refined = stopping.is_crawling and active.is_one_working_set
        may_shrink = descent.settings.shrinking and not is_refined
        if may_shrink and active.is_worth_shrinking(violators.count):
            places = violators.all()
            del violators  # its lists are as long as the active set
            active = active.shrink(places)
            continue
        # 4. Select a working set, optimise it, and update the gradient.
        chosen, goal = active.select_working_set(violators)
        del violators
        active.accept_working_set(chosen, _optimise(descent, active, chosen, goal, refiner))


def _optimise(
    descent: Descent, active: ActiveSet, chosen: np.ndarray, goal: float, refiner: Refiner | None
) -> int:
    """Move a working set towards a gap of `goal`, in bounded time. Return the iterations."""
    stopping, before = descent.stopping, descent.work.iterations
    free = min(len(chosen), active.free)
    budget = min(4 * len(chosen) + 1000, stopping.iterations_left)
    plain = smo.plain_iterations(len(chosen), free) - before if descent.method.conjugate else budget
    iterations = active.working_set.optimise(chosen, active.biases, goal, budget, plain)
    stopping.count(iterations)
    if refiner is not None:
        stopping.is_crawling |= stopping.iterations_since_halving > refiner.patience(free)
        if stopping.is_crawling and iterations == budget and descent.matrix.dtype == FLOAT64:
            refiner.refine(active, chosen, goal)
    return descent.work.iterations - before
