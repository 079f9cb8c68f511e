"""The one quadratic programme.

With signed coefficients b:  maximise t'b - b'Kb / 2  subject to lower <= b <= upper, with the sum
of b fixed in each of one or two groups. The gradient is g = t - Kb. A group's KKT gap is its
largest g that may rise minus its smallest g that may fall; the problem's is the largest of those.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, shared

#: Several variables may have the same `row` of K. `gradient` is that of the coefficients `settled`,
#: which lag behind `coef` until the moves are applied. `size` is the row's `Source.sizes`.
VARIABLE = np.dtype(
    [("row", "i4"), ("group", "i4")]
    + [(name, "f8") for name in ("target", "lower", "upper", "coef", "settled", "gradient", "size")]
)

_BYTES = np.dtype((np.void, VARIABLE.itemsize))

_SUM_ROUNDING = 1e-14  # of the magnitudes summed

#: The recomputed gap may exceed `tol` by this factor.
PROMISE = 1.1


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate variables; NumPy does that far faster as bytes than as records."""
    return np.concatenate([part.view(_BYTES) for part in parts]).view(VARIABLE)


class Problem(NamedTuple):
    """A programme. Each `coef` is a first guess, which the solver makes feasible.

    Float32 rows err far more than float64 sums drift, so only with them is `gradient` taken over.
    """

    variables: np.ndarray
    sums: tuple[float, ...] = (0.0,)
    #: What `tol` is measured in; zero means the margin, half the gap between two groups' levels.
    unit: float = 1.0
    #: Start instead from the solution this many problems earlier, on the same rows, times `scale`.
    back: int = 0
    scale: float = 1.0


class Settings(NamedTuple):
    """What the user asks of the solver."""

    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    cache_bytes: int = 200 * 2**20
    threads: int = 1
    #: The largest Gram matrix to store whole, in bytes, if less than the cache.
    most_stored: int = 2**62


class Outcome(enum.IntEnum):
    """Why a solve ended, from best to worst."""

    CONVERGED = 0
    ROUNDING = 1  # float64 cannot resolve `tol` here
    STALLED = 2
    MAX_ITER = 3
    MAX_TIME = 4


@dataclass
class Work:
    """Counts of what a solver did."""

    iterations: int = 0
    kernel_evaluations: int = 0
    cache_hits: int = 0
    cache_misses: int = 0


class Solution(NamedTuple):
    """The variables at the end, with each group's level: the gradient of its free variables."""

    variables: np.ndarray
    levels: tuple[float, ...]
    objective: float
    gap: float  # in the problem's unit
    doubt: float  # how wrong rounding may have left a gradient
    outcome: Outcome
    work: Work


class Survey(NamedTuple):
    """The state of one group of variables."""

    highest: float  # of the gradients that may rise
    lowest: float  # of those that may fall
    level: float
    mass: float  # times `Source.rounding`, the likely largest error that they put in a gradient
    objective: float
    free: int
    support: int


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


@shared
def survey(variables: np.ndarray, group: int) -> Survey:
    """Sum up a group of settled variables."""
    while True:
        state = _sum_up(variables, group)
        if state.free != 1 or not _drop_residue(variables, group):
            return state


@inline
def _sum_up(variables: np.ndarray, group: int) -> Survey:
    """With no free variable, the level is the middle of its feasible interval, or its finite end."""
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
    """Start at `scale` times a solution on the same rows, whose gradients spare all kernel rows."""
    for k in range(len(variables)):
        v, old = variables[k], earlier[k]
        v.coef, v.settled = scale * old.coef, scale * old.settled
        v.gradient = v.target - scale * (old.target - old.gradient)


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
