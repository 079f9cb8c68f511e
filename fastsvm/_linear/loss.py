"""The one loss behind every binary linear machine, and the certificate of optimality.

For a row with score s = x . w, the loss is the largest value over lower <= b <= upper of

    b (target - s) - epsilon |b| - softness b^2 / 2.

A hinge has target y, b between 0 and y C, and no softness; its square has no far bound and softness
1 / 2C. Regression has a box on both sides of zero. The primal is |w|^2 / 2 plus the losses. The
dual is the sum of b target - epsilon |b| - softness b^2 / 2, less |X'b|^2 / 2, and lies below it,
so their gap bounds how far w is from optimal. `tol` is that gap's share of the primal.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, shared
from fastsvm._compile.memory import item, store

_BLAS_THREADS_FROM = 2000  # values, well below where OpenBLAS or MKL shares a dot product


class Loss(NamedTuple):
    """One value of each array for each row."""

    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    softness: np.ndarray
    epsilon: float

    @classmethod
    def of(
        cls, y: np.ndarray, price: np.ndarray, squared: bool, epsilon: float | None = None
    ) -> Loss:
        """Make a hinge on y = +1 or -1, or with `epsilon` a tube; `price` is C times weight."""
        reach = np.where(price > 0, np.inf, 0.0) if squared else price
        softness = 0.5 / np.where(price > 0, price, 1.0) if squared else np.zeros(len(y))
        if epsilon is not None:
            return cls(np.where(price > 0, y, 0.0), -reach, reach, softness, float(epsilon))
        return cls(y, np.minimum(y * reach, 0.0), np.maximum(y * reach, 0.0), softness, 0.0)

    @property
    def is_smooth(self) -> bool:
        """Whether the loss has a gradient everywhere."""
        return bool(self.softness[0] > 0)

    def near(self, coef: np.ndarray, softness: float | np.ndarray) -> Loss:
        """Smooth the loss by charging softness (b - coef)^2 / 2. An optimal b stays optimal."""
        return self._replace(
            target=self.target + softness * coef, softness=self.softness + softness
        )

    def dual(self, coef: np.ndarray) -> float:
        """Return the dual, but for its -|X'b|^2 / 2."""
        return float(
            (coef * (self.target - 0.5 * self.softness * coef) - self.epsilon * np.abs(coef)).sum()
        )


@inline
def best_coefficient(loss: Loss, row: int, residual: float, softness: float) -> float:
    """Return the b that maximises b residual - epsilon |b| - softness b^2 / 2 in the row's box."""
    excess = abs(residual) - loss.epsilon
    size = excess / softness if excess > 0 else 0.0
    upper, lower = item(loss.upper, row), item(loss.lower, row)
    if residual > 0:
        return size if size < upper else upper
    return -size if -size > lower else lower


@inline
def _is_free(loss: Loss, row: int, b: float) -> bool:
    return (b != 0) & (item(loss.lower, row) < b) & (b < item(loss.upper, row))


@shared
def respond(loss: Loss, scores: np.ndarray, coef: np.ndarray, curvature: np.ndarray) -> float:
    """Return the total loss, and set each row's b, which is minus its slope, and its curvature."""
    total = 0.0
    for row in range(len(scores)):
        residual, softness = item(loss.target, row) - item(scores, row), item(loss.softness, row)
        b = best_coefficient(loss, row, residual, softness)
        total += b * (residual - 0.5 * softness * b) - loss.epsilon * abs(b)
        store(coef, row, b)
        store(curvature, row, 1 / softness if _is_free(loss, row, b) else 0.0)
    return total


def total_loss(loss: Loss, scores: np.ndarray) -> float:
    """Return the sum of the rows' losses."""
    return respond(loss, scores, np.empty(len(scores)), np.empty(len(scores)))


@shared
def step_length(
    loss: Loss, scores: np.ndarray, change: np.ndarray, slope: float, curvature: float
) -> float:
    """Minimise a smooth loss of scores + t change, plus slope t + curvature t^2 / 2, over t >= 0.

    The derivative is piecewise linear and rising, so this is Newton's method within a bracket.
    """
    low, high, t = 0.0, np.inf, 1.0
    for _ in range(60):
        first, second = slope + t * curvature, curvature
        for row in range(len(scores)):
            rate, softness = item(change, row), item(loss.softness, row)
            residual = item(loss.target, row) - item(scores, row) - t * rate
            b = best_coefficient(loss, row, residual, softness)
            first -= b * rate
            second += _is_free(loss, row, b) * rate * rate / softness
        if abs(first) <= 0.02 * t * second:
            return t - first / second if second > 0 else t
        low, high = (t, high) if first < 0 else (low, t)
        t -= first / second
        if not low < t < high:
            t = (low + high) / 2 if high < np.inf else 4 * low
    return low


def inner(a: np.ndarray, b: np.ndarray) -> float:
    """Return a . b without waking the threads of BLAS, which would compete with ours."""
    a, b = a.ravel(), b.ravel()
    return float(a.dot(b) if len(a) < _BLAS_THREADS_FROM else np.einsum("i,i->", a, b))
