"""Where a solve starts: from a neighbour's solution, from a subsample's, and always feasibly."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import shared
from fastsvm._compile.memory import item
from fastsvm._solver.active_set import ActiveSet
from fastsvm._solver.kkt import SUM_ROUNDING, are_free
from fastsvm._solver.problem import Problem

_THINNING = 8  # rows for each one in the subsample, which then costs about a 64th of the problem


@shared
def continue_from(variables: np.ndarray, earlier: np.ndarray, scale: float) -> None:
    """Start at `scale` times a solution on the same rows, whose gradients spare all kernel rows.

    Where few were at a bound, a wider box changes little. So the solution is taken as it is if
    that gives the better objective, unless its groups' sums have to grow.
    """
    linear = quadratic = 0.0
    for k in range(len(variables)):
        old = earlier[k]
        linear += old.coef * variables[k].linear_term
        quadratic += old.coef * (old.linear_term - old.gradient)
    has_one_group = variables[len(variables) - 1].group == 0
    if scale > 1 and has_one_group and 2 * linear < (1 + scale) * quadratic:
        scale = 1.0
    for k in range(len(variables)):
        v, old = variables[k], earlier[k]
        v.coef, v.applied_coef = scale * old.coef, scale * old.applied_coef
        v.gradient = v.linear_term - scale * (old.linear_term - old.gradient)


@shared
def fit_to_matrix(variables: np.ndarray, kernel_norms: np.ndarray, itemsize: int) -> None:
    """Note each row's kernel norm. With float64 rows, reset the gradients (see `Problem`)."""
    for k in range(len(variables)):
        v = variables[k]
        v.kernel_norm = item(kernel_norms, v.row)
        if itemsize == 8:
            v.gradient, v.applied_coef = v.linear_term, 0.0


@shared
def make_feasible(variables: np.ndarray, group: int, total: float) -> None:
    """Bring a group's coefficients into their boxes and to the sum `total`, changing few of them.

    The first sweep only moves coefficients towards zero, so that it adds no support vector.
    """
    missing, scale = total, abs(total)
    for k in range(len(variables)):
        v = variables[k]
        if v.group == group:
            near = 1e-12 * abs(v.coef)  # a start that was rescaled only just misses its bounds
            if v.coef - near < v.lower:
                v.coef = v.lower
            elif v.coef + near > v.upper:
                v.coef = v.upper
            missing -= v.coef
            scale += abs(v.coef)
    for sweep in range(2):
        for k in range(len(variables)):
            v = variables[k]
            if abs(missing) <= SUM_ROUNDING * scale:
                return
            if v.group == group and (sweep == 1 or v.coef * missing < 0):
                limit = 0.0 if sweep == 0 else v.upper if missing > 0 else v.lower
                reaches = abs(limit - v.coef) <= abs(missing) + SUM_ROUNDING * scale
                moved = limit if reaches else v.coef + missing
                missing -= moved - v.coef
                v.coef = moved


def subsampled(problem: Problem) -> tuple[np.ndarray, Problem]:
    """Return a random sample of the variables, and nearly the same problem on them.

    Each stands for `_THINNING` variables, so its box is that many times as wide.
    """
    variables = problem.variables
    places = np.flatnonzero(np.random.default_rng(0).random(len(variables)) < 1 / _THINNING)
    sample = variables.take(places)
    _reset(sample)
    for bound in "lower", "upper":
        sample[bound] *= _THINNING
    return places, Problem(sample, problem.sums, problem.unit)


def _reset(variables: np.ndarray) -> None:
    variables["coef"] = variables["applied_coef"] = 0
    variables["gradient"] = variables["linear_term"]


def is_mostly_bounded(variables: np.ndarray) -> bool:
    """Whether most support vectors are at a bound."""
    return bool(are_free(variables).sum() < np.count_nonzero(variables["coef"]) / 2)


def start_from_subsample(active: ActiveSet, places: np.ndarray, sample_coef: np.ndarray) -> None:
    """Set the coefficients from a subsample's solution, and leave the gradient to be updated.

    Working sets would find the bounded support vectors only a few at a time. Here that solution
    ranks all the variables, and the worst start at their bounds, up to its total on each side of 0.
    """
    variables = active.variables
    applied, gradient = variables["applied_coef"].copy(), variables["gradient"].copy()
    _reset(variables)
    variables["coef"][places] = sample_coef
    active.update_gradient(places)
    coef = np.zeros(len(variables))
    for group in range(active.groups):
        for sign, bound in (1.0, "upper"), (-1.0, "lower"):
            side = np.flatnonzero((variables["group"] == group) & (variables[bound] != 0))
            total = np.maximum(sign * variables["coef"][side], 0).sum()
            side = side[np.argsort(-sign * variables["gradient"][side])]
            reach = sign * variables[bound][side]
            coef[side] += sign * np.clip(total - (np.cumsum(reach) - reach), 0, reach)
    variables["coef"] = coef
    variables["applied_coef"] = applied
    variables["gradient"] = gradient
