"""A start for large problems whose support vectors mostly end at a bound.

Blocks find such vectors only a few at a time. A random eighth of the rows, with boxes eight times
as wide, poses nearly the same problem at a sixty-fourth of the cost. Its solution ranks all the
variables, and the worst start at their bounds, up to the same total on each side of zero.
"""

from __future__ import annotations

import numpy as np

from fastsvm._solver.level import Level
from fastsvm._solver.problem import Problem
from fastsvm._solver.state import are_free

_THINNING = 8


def thinned(problem: Problem) -> tuple[np.ndarray, Problem]:
    """Return a sample of the variables, and the problem on them."""
    variables = problem.variables
    places = np.flatnonzero(np.random.default_rng(0).random(len(variables)) < 1 / _THINNING)
    sample = variables.take(places)
    sample["coef"], sample["settled"], sample["gradient"] = 0, 0, sample["target"]
    for bound in "lower", "upper":
        sample[bound] *= _THINNING
    return places, Problem(sample, problem.sums, problem.unit)


def is_mostly_bounded(variables: np.ndarray) -> bool:
    """Whether most support vectors are at a bound."""
    return bool(are_free(variables).sum() < np.count_nonzero(variables["coef"]) / 2)


def start_from_sample(level: Level, places: np.ndarray, sample_coef: np.ndarray) -> None:
    """Set the level's coefficients from the thinned solution. They remain to be settled."""
    variables = level.variables
    settled, gradient = variables["settled"].copy(), variables["gradient"].copy()
    variables["coef"], variables["settled"], variables["gradient"] = 0, 0, variables["target"]
    variables["coef"][places] = sample_coef
    level.settle(places)
    coef = np.zeros(len(variables))
    for group in range(level.groups):
        for sign, bound in (1.0, "upper"), (-1.0, "lower"):
            side = np.flatnonzero((variables["group"] == group) & (variables[bound] != 0))
            total = np.maximum(sign * variables["coef"][side], 0).sum()
            side = side[np.argsort(-sign * variables["gradient"][side])]
            reach = sign * variables[bound][side]
            coef[side] += sign * np.clip(total - (np.cumsum(reach) - reach), 0, reach)
    variables["coef"], variables["settled"], variables["gradient"] = coef, settled, gradient
