"""Move the vectors downhill by limited-memory BFGS (Nocedal, 1980)."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from fastsvm._compression.objective import Imitation, Objective
from fastsvm._linear.loss import inner

#: The most pairs of steps and changes in the gradient that are remembered, and the most values that
#: they may have, which take 128 MB.
_MOST_PAIRS, _MOST_VALUES = 20, 2**24
#: The first step moves the vectors by this share of `reach`, on average.
_FIRST_STEP = 0.1
#: No step moves a vector by more than this share of `reach`. One that left the data would be lost.
_LONGEST_STEP = 1.0
#: A vector's step is divided by its stiffness, relative to the mean, plus this. Without it, a
#: vector that hardly counts would be thrown far.
_DAMPING = 0.1

_Pair = tuple[np.ndarray, np.ndarray, float]


def _direction(at: Imitation, pairs: deque[_Pair], reach: float) -> np.ndarray:
    direction, shares = -at.gradient, []
    for step, change, curvature in reversed(pairs):
        shares.append(inner(step, direction) / curvature)
        direction -= shares[-1] * change
    ease = 1 / (at.stiffness[:, None] / at.stiffness.mean() + _DAMPING)
    direction *= ease
    if not pairs:
        return direction * (_FIRST_STEP * reach * (len(ease) / inner(direction, direction)) ** 0.5)
    direction *= pairs[-1][2] / inner(pairs[-1][1], ease * pairs[-1][1])
    for (step, change, curvature), share in zip(pairs, reversed(shares)):
        direction += (share - inner(change, direction) / curvature) * step
    return direction


def new_memory(vectors: np.ndarray) -> deque[_Pair]:
    """Return room for the steps that these vectors will take."""
    return deque(maxlen=min(_MOST_PAIRS, max(2, _MOST_VALUES // vectors.size // 2)))


def descend(
    objective: Objective,
    vectors: np.ndarray,
    reach: float,
    evaluations: int,
    report: Callable[[int], None],
    pairs: deque[_Pair],
) -> Imitation:
    """Return the best imitation within some evaluations. `reach` is the kernel's length scale.

    `pairs` is a `new_memory`, or that of a descent of the same vectors on a similar objective.
    """
    best, direction, length = objective.at(vectors), None, 1.0
    for done in range(1, evaluations):
        report(done)
        if not 1e-290 < inner(best.gradient, best.gradient) < np.inf:
            break
        if direction is None:
            direction = _direction(best, pairs, reach)
            lengths = np.sqrt(np.square(direction).sum(axis=1, keepdims=True))
            direction /= np.maximum(lengths / (_LONGEST_STEP * reach), 1.0)
            length = 1.0
        trial = objective.at(best.vectors + length * direction)
        if not trial.loss < best.loss:
            length /= 4
            continue
        step, change = trial.vectors - best.vectors, trial.gradient - best.gradient
        if (curvature := inner(step, change)) > 0:
            pairs.append((step, change, curvature))
        best, direction = trial, None
    return best
