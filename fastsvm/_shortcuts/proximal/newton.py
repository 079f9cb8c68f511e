"""The proximal Newton method, for problems with few features or a large C.

SMO needs more iterations as C or the scale of the features grows, and this method does not. Let K =
Z Z', where Z holds the features, and let t be the linear term. Each *round* subtracts the proximal
term |b - c|^2 / (2 sigma) from the objective, where the *centre* c is the result of the last round.
The maximiser is then

    b = clip(c + sigma (t - Z w - bias), lower, upper),

where w = Z'b and each group of b has its required sum. These two conditions are piecewise linear
equations in w and the biases. They say that the gradient of a convex function is zero, so Newton
steps with a line search solve them. Once they nearly hold, b becomes the new centre and sigma
grows.

This is the semismooth Newton augmented Lagrangian method (Yan and Li, "An efficient augmented
Lagrangian method for support vector machine", 2020).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastsvm._data.matrix import Matrix
from fastsvm._linear.loss import inner
from fastsvm._shortcuts.proximal.clipping import (
    Iterate,
    Shift,
    begin_round,
    mean_residual,
    step_length,
    take_step,
)
from fastsvm._shortcuts.proximal.feature_space import FeatureSpace
from fastsvm._solver.problem import Problem

#: A solve that needs more steps than this is being held up by rounding error, and is abandoned.
_MOST_STEPS = 600
#: Once the gap is met, up to this many steps solve the round's equations exactly. If that takes
#: more, the steps are only following rounding errors.
_MOST_LAST_STEPS = 12
#: Sigma grows by this factor in each round. A larger factor needs fewer rounds, but more steps in
#: each.
_GROWTH = 2.5
#: A round ends once a step promises a decrease of at most this share of |b - c|^2 / sigma.
_NEARLY = 0.1


class ProximalNewton:
    """One attempt at a problem. It takes another step only while `may_go_on(gap)` is true."""

    def __init__(self, problem: Problem, samples: int, may_go_on: Callable[[float], bool]) -> None:
        self._variables, self._sums = problem.variables, np.array(problem.sums)
        self._may_go_on, self._box = may_go_on, problem.mean_box
        self._biases, self._sigma, self._steps = np.zeros(len(self._sums)), 0.0, 0
        #: Marks the samples of the matrix that this problem uses. Z has rows for only those
        #: samples.
        self.is_used = np.zeros(samples, bool)
        self.is_used[self._variables["row"]] = True
        self._place_of_row = np.cumsum(self.is_used, dtype=np.int32) - np.int32(1)

    def approach_optimum(
        self, Z: Matrix, goal: Callable[[np.ndarray], float], threads: int
    ) -> bool:
        """Move the coefficients until their gap is about `goal(biases)`, and return True.

        If that fails, leave the coefficients as they were and return False.
        """
        with np.errstate(all="ignore"):
            self._space = FeatureSpace(Z, self._coef_by_row(), len(self._sums), threads)
            return self._run(self._space, goal)

    def set_gradients(self) -> None:
        """Bring the gradients up to date from the features, which must be exact."""
        variables = self._variables
        variables["applied_coef"] = variables["coef"]
        scores = self._space.scores(self._coef_by_row())[self._place_of_row[variables["row"]]]
        np.subtract(variables["linear_term"], scores, out=variables["gradient"])

    def _coef_by_row(self) -> np.ndarray:
        return np.bincount(self._place_of_row[self._variables["row"]], self._variables["coef"])

    def _run(self, space: FeatureSpace, goal: Callable[[np.ndarray], float]) -> bool:
        """Make rounds until the gap meets the goal, then set the coefficients. Return success."""
        iterate = Iterate.at(self._variables, self._place_of_row, len(self._sums))
        gap = math.inf
        while gap > goal(self._biases):
            self._begin_round(space, iterate)
            decrease, enough, last_steps = math.inf, 0.0, 0
            while decrease > enough:
                if not (self._steps < _MOST_STEPS and self._may_go_on(gap)):
                    return False
                decrease, largest, squares = self._step(space, iterate)
                gap = 2 * largest / self._sigma
                enough = _NEARLY * squares / self._sigma
                if gap <= goal(self._biases):
                    last_steps += 1
                    enough = 0.0 if last_steps < _MOST_LAST_STEPS else math.inf
        if not (math.isfinite(gap) and np.isfinite(iterate.sums).all()):
            return False
        self._set_coefficients(iterate)
        return True

    def _begin_round(self, space: FeatureSpace, iterate: Iterate) -> None:
        current = Shift(space.scores(), self._biases, 1.0)
        self._sigma *= _GROWTH
        if not self._sigma:
            self._sigma = self._box / (2 * mean_residual(iterate, current) + 1e-30)
        iterate.sums[:] = 0
        begin_round(iterate, current._replace(sigma=self._sigma))

    def _step(self, space: FeatureSpace, iterate: Iterate) -> tuple[float, float, float]:
        """Take one Newton step. Return the decrease that it promised, and `take_step`'s distances.

        The decrease is given as zero after a full step in which no variable met or left a bound,
        since the equations then hold exactly.
        """
        sigma, missing = self._sigma, self._sums - iterate.sums
        space.follow(iterate)
        direction = space.direction(missing, sigma)
        shift = Shift(direction.scores, direction.biases, sigma)
        slope = direction.slope + inner(missing, direction.biases)
        moving = np.empty(len(self._variables), np.int32)
        length = step_length(iterate, shift, sigma * slope, sigma * direction.curvature, moving)
        space.advance(length)
        self._biases += length * direction.biases
        iterate.sums[:] = 0
        largest, squares, has_changed = take_step(iterate, shift._replace(sigma=length * sigma))
        self._steps += 1
        return -slope if has_changed or length <= 1 - 1e-9 else 0.0, largest, squares

    def _set_coefficients(self, iterate: Iterate) -> None:
        """Copy the iterate's coefficients to the variables, and correct each group's sum.

        The correction is shared among the free variables, so that no other has to leave its bound.
        """
        variables = self._variables
        np.clip(iterate.unclipped, variables["lower"], variables["upper"], out=variables["coef"])
        places = np.flatnonzero(iterate.is_free)
        free = variables.take(places)
        for group, missing in enumerate(self._sums - iterate.sums):
            room = np.minimum(free["coef"] - free["lower"], free["upper"] - free["coef"])
            room *= free["group"] == group
            if abs(missing) < room.sum():
                variables["coef"][places] += room * (missing / room.sum())
