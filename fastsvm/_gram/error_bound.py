"""A worst-case bound on the error of a kernel entry that is computed in float32.

The bound follows a formula step by step, as in a running error analysis (Higham, Accuracy and
Stability of Numerical Algorithms, 2002, chapter 3). Each operation errs by at most u = 2^-24 of
its result. For each sample z, the analysis keeps two numbers that hold for every other sample x:
the largest size of the value so far, and its largest error.

A decaying kernel exp(-gamma m) needs more care, because the error in the measure m grows with the
distance d between the samples while the kernel falls. That error is written as a polynomial in d,
and each of its terms is maximised together with the exponential. Since |x| <= |z| + d, the
polynomial depends on z alone, so a far sample loosens no bound but its own.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastsvm._gram import layout
from fastsvm._gram.formula import RATIOS, Formula, Step

ROUNDOFF = 2.0**-24  # the u above
#: The analysis leaves out products of two errors. They add less than 5% as long as an error is
#: below 1% of its value's size. Beyond that share, the entry is treated as having any value at all.
_SECOND_ORDER, _LARGEST_SHARE = 1.05, 0.01
#: This stands for an infinite error. Unlike infinity, it gives no NaN when multiplied by zero.
_ARBITRARY = 1e30
#: A bound on the relative error of `elementary.exp2` and `elementary.tanh`, in units of u.
_FUNCTION_ROUNDINGS = 6
#: This is added to each bound to cover values that underflow to zero in float32, even if they are
#: then scaled by 1e15.
_UNDERFLOW = 1e-20
#: The largest values of t exp(-t^2) and of t exp(-t).
_PEAK_OF_ROOT, _PEAK = math.sqrt(0.5 / math.e), 1 / math.e


class Rounding(NamedTuple):
    """The facts about a matrix's samples and sums that determine its rounding errors.

    A field that describes a sample is an array with one item for each, or one number for all.
    """

    #: Each sample's distance from the origin, in the float32 copy of X, which may be centred.
    radii: np.ndarray
    #: The farthest that rounding can have moved the sample.
    displacement: Any
    #: The most times that a term is rounded on its way into a sum over features.
    roundings: Any
    #: The most non-zero features that the sample can have.
    nonzeros: Any
    #: Sparse rows get their distances from norms, unless a distance is below this share of the sum
    #: of the two norms. It is None for dense rows.
    cancellation: float | None = None


class Bounds(NamedTuple):
    """The largest size of a value, and its largest error."""

    size: Any
    error: Any


def _dot_product(held: Rounding) -> Bounds:
    largest = held.radii.max()
    size = largest * held.radii
    from_samples = held.displacement * largest + np.max(held.displacement) * held.radii
    return Bounds(size, held.roundings * ROUNDOFF * size + from_samples)


def _gaussian_error(held: Rounding, gamma: float, is_by_norms: bool) -> Any:
    """Bound the error in exp(-gamma d^2) that comes from the error in d^2.

    The error in d^2 is at most `constant + linear * d + quadratic * d^2`.
    """
    constant = 0.0
    linear = 4 * held.displacement
    quadratic = (held.roundings + 4) * ROUNDOFF
    if is_by_norms:
        # The product x.z counts twice. The two norms are rounded once each, and again as a sum.
        of_products = (2 * held.roundings + 4) * ROUNDOFF
        constant = of_products * held.radii**2
        linear = linear + of_products * held.radii
        quadratic = 6 * ROUNDOFF
    return gamma * constant + math.sqrt(gamma) * _PEAK_OF_ROOT * linear + _PEAK * quadratic


def _exponential_error(held: Rounding, gamma: float, is_manhattan: bool) -> Any:
    """Bound the error in exp(-gamma d) that comes from the Euclidean or Manhattan distance d.

    The error in d is at most `constant + linear * d`.
    """
    constant = 2 * held.displacement
    if is_manhattan:
        constant = constant * np.sqrt(held.nonzeros)
    linear = (held.roundings + 4) * ROUNDOFF
    if held.cancellation is not None:
        linear = 2 * linear / held.cancellation
    return gamma * constant + _PEAK * linear


def _chi_squared_error(held: Rounding, gamma: float) -> Any:
    """Bound the error in exp(-gamma c) that comes from the chi-squared distance c.

    With s = |x|_1 + |z|_1, rounding the samples changes c by at most 2 u sqrt(c s), and sqrt(s) is
    at most sqrt(c) + sqrt(2 |z|_1). Sparse rows get c from s, which is at most 2 c + 4 |z|_1.
    """
    norms = np.sqrt(held.nonzeros) * held.radii  # a bound on |z|_1
    if held.cancellation is not None:
        return (held.nonzeros + 12) * ROUNDOFF * (4 * gamma * norms + 2 * _PEAK)
    return ROUNDOFF * (
        2 * np.sqrt(2 * gamma * norms) * _PEAK_OF_ROOT + (held.roundings + 9) * _PEAK
    )


def _ratio(held: Rounding) -> Bounds:
    """Return the bounds for p / (a + b - p), where a and b are norms and |p| <= (a + b) / 2.

    The denominator is at least (a + b) / 2. Relative to that, p errs by `roundings` + 2 units of u,
    and the denominator by nine more. Exact sums leave only the division.
    """
    is_exact = not np.any(held.displacement)
    return Bounds(1.0, ROUNDOFF if is_exact else (2 * held.roundings + 14) * ROUNDOFF)


def _decaying(held: Rounding, steps: Formula) -> Bounds:
    """Return the bounds for the steps from a distance to its exponential, which is at most 1."""
    measure, gamma = steps[0].operation, -steps[-1].scale
    assert gamma >= 0 and steps[-1].shift == 0
    if measure == layout.CHI_SQUARED:
        error = _chi_squared_error(held, gamma)
    elif measure == layout.MANHATTAN_DISTANCE or steps[1].operation == layout.SQRT:
        error = _exponential_error(held, gamma, measure == layout.MANHATTAN_DISTANCE)
    else:
        is_by_norms = measure == layout.SQUARED_BY_NORMS or held.cancellation is not None
        error = _gaussian_error(held, gamma, is_by_norms)
    return Bounds(1.0, error + (_FUNCTION_ROUNDINGS + 1) * ROUNDOFF)


def _transformed(value: Bounds, step: Step) -> Bounds:
    """Return the bounds for a function of `scale * value + shift`.

    They allow for `scale` and `shift` being rounded to float32 too.
    """
    size = abs(step.scale) * value.size + abs(step.shift)
    error = abs(step.scale) * value.error + 2 * ROUNDOFF * size
    if step.operation == layout.POWER:
        slope = step.argument * size ** max(step.argument - 1, 0)
        return Bounds(size**step.argument, slope * (error + ROUNDOFF * size))
    if step.operation == layout.TANH:
        size = np.minimum(size, 1.0)
        return Bounds(size, error + _FUNCTION_ROUNDINGS * ROUNDOFF * size)
    assert step.operation == layout.EXP
    size = np.exp(size)
    return Bounds(size, size * (error + _FUNCTION_ROUNDINGS * ROUNDOFF))


def _combined(first: Bounds, second: Bounds, operation: int) -> Bounds:
    if operation == layout.ADD:
        size, error = first.size + second.size, first.error + second.error
    else:
        size = first.size * second.size
        error = first.error * second.size + second.error * first.size
    return Bounds(size, error + ROUNDOFF * size)


def _follow(formula: Formula, held: Rounding) -> Bounds:
    stack: list[Bounds] = []
    place = 0
    while place < len(formula):
        step = formula[place]
        if step.operation == layout.DOT:
            stack.append(_dot_product(held))
        elif step.operation in RATIOS:
            stack.append(_ratio(held))
        elif step.operation < layout.CUSTOM:
            first = place
            while formula[place].operation != layout.EXP:
                place += 1
            stack.append(_decaying(held, formula[first : place + 1]))
        elif step.operation >= layout.ADD:
            stack.append(_combined(stack.pop(), stack.pop(), step.operation))
        else:
            stack.append(_transformed(stack.pop(), step))
        place += 1
    return stack[0]


def entry_bounds(formula: Formula, held: Rounding) -> Bounds:
    """Return for each sample z the bounds on k(x, z) that hold for every sample x."""
    with np.errstate(over="ignore", invalid="ignore"):
        size, error = _follow(formula, held)
        error = np.where(error <= _LARGEST_SHARE * size, _SECOND_ORDER * error, _ARBITRARY)
    count = len(held.radii)
    return Bounds(np.broadcast_to(size + _UNDERFLOW, count), error + np.full(count, _UNDERFLOW))
