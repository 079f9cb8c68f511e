"""A kernel written as a short program, and the properties that can be read from that program.

A formula is a tuple of steps for a stack machine. A *measure* pushes a value for two samples, such
as their dot product. The other steps transform the top value or combine the top two. For example,
the Gaussian kernel is `Step(SQUARED_DISTANCE), Step(EXP, -gamma)`.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastsvm._gram.layout import (
    ADD,
    CHI_SQUARED,
    CUSTOM,
    DOT,
    EXP,
    MANHATTAN_DISTANCE,
    MIN_MAX,
    MULTIPLY,
    POWER,
    SQRT,
    SQUARED_BY_NORMS,
    SQUARED_DISTANCE,
    TANH,
    TANIMOTO,
)


class Step(NamedTuple):
    """One instruction of the stack machine in `program`."""

    operation: int
    scale: float = 1.0
    shift: float = 0.0
    argument: int = 0


Formula: TypeAlias = tuple[Step, ...]

LINEAR: Formula = (Step(DOT),)

#: The measures that are 1 between a sample and itself, and are kernels in their own right.
RATIOS = {TANIMOTO, MIN_MAX}
#: The measures that are defined only for rows without negative values.
OF_COUNTS = {MIN_MAX, CHI_SQUARED}
#: The measures that do not change if all the samples are shifted alike.
SHIFT_INVARIANT = {SQUARED_DISTANCE, MANHATTAN_DISTANCE, SQUARED_BY_NORMS}


def measures(formula: Formula) -> set[int]:
    """Return what the formula measures between samples."""
    return {step.operation for step in formula if step.operation <= CUSTOM}


def stack_depth(formula: Formula) -> int:
    """Return how many values the formula holds at once."""
    depth = deepest = 0
    for step in formula:
        depth += (step.operation <= CUSTOM) - (step.operation >= ADD)
        deepest = max(deepest, depth)
    return deepest


def is_radial(formula: Formula, first: int) -> bool:
    """Whether the step at `first` starts a Gaussian: a squared distance, then its exponential."""
    return formula[first].operation == SQUARED_DISTANCE and formula[first + 1].operation == EXP


def is_surely_definite(formula: Formula) -> bool:
    """Whether the formula is positive semi-definite by construction, on any data."""
    is_definite: list[bool] = []
    for k, (operation, scale, shift, _) in enumerate(formula):
        if operation <= CUSTOM:
            is_definite.append(operation == DOT or operation in RATIOS)
        elif operation >= ADD:
            is_definite.append(is_definite.pop() & is_definite.pop())
        # A decaying exponential is definite if it applies to a distance or to its square root.
        elif operation == EXP and scale <= 0:
            inner = formula[k - 2] if formula[k - 1] == Step(SQRT) else formula[k - 1]
            is_definite[-1] = inner.operation in (SQUARED_DISTANCE, MANHATTAN_DISTANCE, CHI_SQUARED)
        else:
            is_definite[-1] &= operation in (EXP, POWER) and scale >= 0 and shift >= 0
    return is_definite[0]


def on_diagonal(formula: Formula, squared_norms: np.ndarray, bound: bool = False) -> np.ndarray:
    """Return k(x, x) for each x, or with `bound` a d(x) such that k(x, z)^2 <= d(x) d(z)."""
    stack: list[Any] = []
    with np.errstate(over="ignore", invalid="ignore"):
        for operation, scale, shift, argument in formula:
            if operation <= CUSTOM:
                stack.append(squared_norms if operation == DOT else np.float64(operation in RATIOS))
            elif operation >= ADD:
                top = stack.pop()
                stack[-1] = stack[-1] + top if operation == ADD else stack[-1] * top
            else:
                value = scale * stack[-1] + (abs(shift) if bound else shift)
                function = {EXP: np.exp, TANH: np.tanh, SQRT: np.sqrt}.get(operation)
                stack[-1] = function(value) if function else value**argument
    return np.full(squared_norms.shape, stack[0])


@functools.lru_cache(16)
def at_no_distance(formula: Formula) -> float:
    """Return k(x, x) for a formula that has no plain dot product."""
    return float(on_diagonal(formula, np.zeros(1))[0])


def amplification(formula: Formula, radius: float, terms: float, by_norms: bool) -> float:
    """Estimate an entry's error, relative to the bound on its size, in units of the roundoff.

    `radius` is the largest norm of a sample that was rounded to working precision, or whose
    distances come from norms. `by_norms` says that all distances are computed from norms, and
    `terms` is the number of terms in a sum over features.
    """
    summation = 2 + math.sqrt(terms) / 4
    stack: list[float] = []
    for k, (operation, scale, _, argument) in enumerate(formula):
        previous = formula[k - 1].operation
        if operation <= CUSTOM:
            stack.append(summation * (3 if operation in RATIOS else 1))
        elif operation >= ADD:
            top = stack.pop()
            stack[-1] = stack[-1] + top if operation == MULTIPLY else max(stack[-1], top)
        elif operation == POWER:
            stack[-1] *= max(argument, 1)
        elif operation == TANH:
            stack[-1] *= max(1.0, scale * radius * radius)
        elif operation == EXP and scale > 0:
            # exp(t) multiplies the relative error of t by t, which is at most about 16 in the
            # kernels that are computed in float32.
            stack[-1] *= 16
        elif operation == EXP:
            squared = previous in (SQUARED_DISTANCE, SQUARED_BY_NORMS)
            reach = radius * (math.sqrt(-scale) if squared else -scale)
            if previous == CHI_SQUARED:  # it grows with the Manhattan norm, not with a square
                reach = math.sqrt(reach * math.sqrt(terms))
            cancels = by_norms or previous == SQUARED_BY_NORMS
            stack[-1] = 2 + reach + (summation * min(reach * reach, 64) if cancels else 0)
    return stack[0]
