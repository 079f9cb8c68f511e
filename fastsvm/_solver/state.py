"""Compiled passes over a problem's variables: where they stand, and where they start."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, shared
from fastsvm._compile.simd import item

_SUM_ROUNDING = 1e-14  # of the magnitudes summed


class Survey(NamedTuple):
    """The state of one group of variables."""

    highest: float  # of the gradients that may rise
    lowest: float  # of those that may fall
    level: float
    mass: float  # times `Source.rounding`, the likely largest error that they put in a gradient
    objective: float
    free: int
    support: int


def are_free(variables: np.ndarray) -> np.ndarray:
    """Mark the variables that lie between their bounds."""
    return (variables["lower"] < variables["coef"]) & (variables["coef"] < variables["upper"])


@inline
def _drop_residue(variables: np.ndarray, group: int) -> bool:
    """Put a group's only free variable on its bound, if only the sum's rounding keeps it off.

    It would otherwise pin the level to one end of an interval whose middle is wanted.
    """
    lone, total = variables[0], 0.0
    for k in range(len(variables)):
        v = variables[k]
        total += abs(v.coef)
        lone = v if v.group == group and v.lower < v.coef < v.upper else lone
    bound = lone.lower if lone.coef - lone.lower < lone.upper - lone.coef else lone.upper
    residue = abs(lone.coef - bound)
    if residue > 2 * _SUM_ROUNDING * total or residue > 1e-9 * (lone.upper - lone.lower):
        return False
    lone.coef = bound
    return True


@inline
def survey(variables: np.ndarray, group: int) -> Survey:
    """Sum up a group of settled variables."""
    return Survey(*_survey_fields(variables, group))


@shared
def _survey_fields(variables: np.ndarray, group: int) -> tuple[Any, ...]:
    while True:
        highest, lowest, level, mass, objective, free, support = _sum_up(variables, group)
        if free != 1 or not _drop_residue(variables, group):
            return highest, lowest, level, mass, objective, free, support


@inline
def _sum_up(variables: np.ndarray, group: int) -> Survey:
    """With no free variable, the level is the middle of its interval, or its finite end."""
    highest, lowest = -np.inf, np.inf
    free_sum = squares = total = objective = 0.0
    free = support = 0
    for k in range(len(variables)):
        v = variables[k]
        if v.group != group:
            continue
        rises, falls, gradient = v.coef < v.upper, v.coef > v.lower, v.gradient
        highest = gradient if rises & (gradient > highest) else highest
        lowest = gradient if falls & (gradient < lowest) else lowest
        free += rises & falls
        free_sum += gradient * (rises & falls)
        support += v.coef != 0
        squares += (v.coef * v.size) * (v.coef * v.size)
        total += abs(v.coef * v.size)
        objective += 0.5 * v.coef * (v.target + gradient)
    if free:
        level = free_sum / free
    elif highest > -np.inf:
        level = (highest + lowest) / 2 if lowest < np.inf else highest
    else:
        level = lowest if lowest < np.inf else 0.0
    # Errors mostly add up like a random walk, but near-identical rows err alike.
    mass = 3 * squares**0.5 + total / 4
    return Survey(highest, lowest, level, mass, objective, free, support)


@shared
def continue_from(variables: np.ndarray, earlier: np.ndarray, scale: float) -> None:
    """Start at `scale` times a solution on the same rows, whose gradients spare all kernel rows.

    Where few were at a bound, a wider box changes little. So the solution is taken as it is if
    that gives the better objective, unless its groups' sums have to grow.
    """
    linear = quadratic = 0.0
    for k in range(len(variables)):
        old = earlier[k]
        linear += old.coef * variables[k].target
        quadratic += old.coef * (old.target - old.gradient)
    has_one_group = variables[len(variables) - 1].group == 0
    if scale > 1 and has_one_group and 2 * linear < (1 + scale) * quadratic:
        scale = 1.0
    for k in range(len(variables)):
        v, old = variables[k], earlier[k]
        v.coef, v.settled = scale * old.coef, scale * old.settled
        v.gradient = v.target - scale * (old.target - old.gradient)


@shared
def fit_to_source(variables: np.ndarray, sizes: np.ndarray, itemsize: int) -> None:
    """Note each row's size. With float64 rows, start the gradients afresh (see `Problem`)."""
    for k in range(len(variables)):
        v = variables[k]
        v.size = item(sizes, v.row)
        if itemsize == 8:
            v.gradient, v.settled = v.target, 0.0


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
            if abs(missing) <= _SUM_ROUNDING * scale:
                return
            if v.group == group and (sweep == 1 or v.coef * missing < 0):
                limit = 0.0 if sweep == 0 else v.upper if missing > 0 else v.lower
                reaches = abs(limit - v.coef) <= abs(missing) + _SUM_ROUNDING * scale
                moved = limit if reaches else v.coef + missing
                missing -= moved - v.coef
                v.coef = moved
