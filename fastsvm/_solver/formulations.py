"""Each machine's dual as a `Problem`, with w the rows' weights and W their total.

===========  =================  ======================  ===============================
Formulation  linear term        box                     sums
===========  =================  ======================  ===============================
C-SVC        y                  between 0 and y C w     0
nu-SVC       0                  between 0 and y w       +-nu W / 2, one for each sign
epsilon-SVR  z - eps, z + eps   [0, C w] and [-C w, 0]  0
nu-SVR       z, twice           as epsilon-SVR          +-C nu W / 2, one for each sign
one-class    0                  [0, w]                  nu W
===========  =================  ======================  ===============================
"""

from __future__ import annotations

import dataclasses
from typing import ClassVar

import numpy as np

from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.kkt import kkt_state
from fastsvm._solver.problem import VARIABLE, Problem, Solution


def box_variables(
    rows: np.ndarray, linear_term: np.ndarray | float, reach: np.ndarray
) -> np.ndarray:
    """Make variables that lie between zero and `reach`."""
    variables = np.zeros(len(rows), VARIABLE)
    variables["row"] = rows
    variables["linear_term"] = variables["gradient"] = linear_term
    variables["lower"] = np.minimum(reach, 0.0)
    variables["upper"] = np.maximum(reach, 0.0)
    return variables


@dataclasses.dataclass(frozen=True)
class Formulation:
    """A machine's parameters, and the way to its problem and back."""

    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.0

    #: Whether the coefficients sum to zero, which lets a linear kernel's origin move.
    balanced: ClassVar[bool] = True
    variables_per_row: ClassVar[int] = 1

    def variables(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Make the variables of `rows`; a classifier's y is +1 or -1. Weights may be zero."""
        raise NotImplementedError

    def problem(self, variables: np.ndarray) -> Problem:
        """Add the constraints on the sums."""
        return Problem(variables)

    def require_feasible(self, class_totals: np.ndarray, classes: np.ndarray) -> None:
        """Raise if no coefficients can meet the constraints, given the weight of each class."""

    def _reach(self, weights: np.ndarray) -> np.ndarray:
        return np.where(weights > 0, self.C, 0.0) * weights  # C may be infinite

    def margin(self, solution: Solution) -> float:
        """Return what the solution is divided by to give the model."""
        return 1.0

    def read(self, solution: Solution) -> tuple[np.ndarray, float]:
        """Return the model's coefficient for each row, and its intercept."""
        coef, margin = solution.variables["coef"], self.margin(solution)
        coef = coef if self.variables_per_row == 1 else coef.reshape(2, -1).sum(axis=0)
        return coef / margin, self._bias(solution) / margin

    def _bias(self, solution: Solution) -> float:
        return sum(solution.biases) / len(solution.biases)

    def fitted_values(self, solution: Solution) -> np.ndarray:
        """Return the decision function at each variable, to the accuracy of the solver's rows."""
        variables, bias = solution.variables, self._bias(solution)
        return (variables["linear_term"] - variables["gradient"] + bias) / self.margin(solution)

    def growth_from(self, earlier: Formulation) -> float:
        """Return the factor that best turns a solution for `earlier` into a start for this."""
        return self.C / earlier.C if max(self.C, earlier.C) < np.inf else 1.0

    def guess(self, problem: Problem, coef: np.ndarray) -> None:
        """Start `problem` from a model's coefficient for each row."""
        variables = problem.variables
        variables["coef"] = coef if len(coef) == len(variables) else np.tile(coef, 2)


class CClassification(Formulation):
    """C-SVC."""

    def variables(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return box_variables(rows, y, y * self._reach(weights))


class NuClassification(Formulation):
    """nu-SVC, rescaled afterwards so that the margins lie at +1 and -1."""

    def variables(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        variables = box_variables(rows, 0.0, y * weights)
        variables["group"] = y < 0
        return variables

    def problem(self, variables: np.ndarray) -> Problem:
        # A fold can be less balanced than the whole, whose nu the estimator has checked.
        positive, negative = float(variables["upper"].sum()), -float(variables["lower"].sum())
        half = min(self.nu * (positive + negative) / 2, positive, negative)
        return Problem(variables, (half, -half), unit=0.0)

    def require_feasible(self, class_totals: np.ndarray, classes: np.ndarray) -> None:
        least, most = class_totals.min(), class_totals.max()
        largest_nu = 2 * least / (least + most)
        if self.nu > largest_nu * (1 + 1e-12):
            light, heavy = classes[[class_totals.argmin(), class_totals.argmax()]].tolist()
            raise ValueError(
                f"The specified nu is infeasible: class {light!r} has weight {least:g} against "
                f"{most:g} for class {heavy!r}, so nu can be at most "
                f"{largest_nu * (1 + 1e-13):.12g}, not {self.nu:g}."
            )

    def margin(self, solution: Solution) -> float:
        margin = (solution.biases[1] - solution.biases[0]) / 2
        # Dividing by a margin that is lost in the gap would only amplify noise.
        is_noise = solution.gap > 0.1 and solution.outcome in (Outcome.ROUNDING, Outcome.STALLED)
        return 1.0 if is_noise or margin <= 0 else margin

    def guess(self, problem: Problem, coef: np.ndarray) -> None:
        total = np.abs(coef).sum()
        super().guess(problem, coef * (2 * problem.sums[0] / total if total else 0.0))


class EpsilonRegression(Formulation):
    """epsilon-SVR. The variables that push rows up come first, then those that pull them down."""

    variables_per_row = 2

    def variables(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        reach = self._reach(weights)
        linear_term = np.concatenate([y - self.epsilon, y + self.epsilon])
        return box_variables(np.tile(rows, 2), linear_term, np.concatenate([reach, -reach]))


class NuRegression(EpsilonRegression):
    """nu-SVR, whose epsilon is zero here and comes out as half the gap between the biases."""

    def problem(self, variables: np.ndarray) -> Problem:
        variables["group"][len(variables) // 2 :] = 1
        half = self.nu * float(variables["upper"].sum()) / 2
        return Problem(variables, (half, -half))


class OneClass(Formulation):
    """The one-class machine. Its values shrink with nu W, and below 1 so does the tolerance."""

    balanced = False

    def variables(self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return box_variables(rows, 0.0, weights)

    def problem(self, variables: np.ndarray) -> Problem:
        total = self.nu * float(variables["upper"].sum())
        return Problem(variables, (total,), unit=min(1.0, total))

    def _bias(self, solution: Solution) -> float:
        """Put the boundary just outside the free vectors, instead of through their middle.

        They may stand for many repeated rows, which would otherwise be outliers by chance.
        Rounding errs alike on such rows, which is the worst case for `gradient_error`.
        """
        bias = super()._bias(solution)
        if solution.outcome != Outcome.CONVERGED:
            return bias
        return max(bias, kkt_state(solution.variables, 0).highest) + 3 * solution.gradient_error
