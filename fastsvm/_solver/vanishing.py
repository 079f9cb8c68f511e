"""Recognise a nu-SVC whose optimum is w = 0, because its classes overlap too much for its nu.

SMO approaches such an optimum without reaching it, and what is left of w is noise. With a linear
kernel, the case can be proved early, by finding a move of the free variables that cancels w and
keeps them within their boxes.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline
from fastsvm._data.algebra import product
from fastsvm._data.dense_algebra import Cholesky, outer_products
from fastsvm._data.matrix import Samples, as_dense

#: With s the largest norm of a row, |w| / (s sum(|b|)) measures the distance between the classes'
#: reduced convex hulls. Below this value, the margin is zero or too small for float32 to resolve,
#: and the proof is worth a try.
_SUSPECT_DISTANCE = 1e-3
#: With more features than this, solving for the move takes longer than the rest of the descent.
_MOST_FEATURES = 500
#: The move uses this many variables for each feature, which is enough to cancel w. It takes those
#: that are furthest from their bounds.
_FREE_FOR_EACH_FEATURE = 8
#: A model that is only noise can, by luck, make this share fewer errors than a constant prediction.
_LEAST_SKILL = 0.25
#: A component of w counts as cancelled if it is below this share of the total size of its terms,
#: since rounding alone leaves that much.
_CANCELLED = 1e-14
#: The ridge of the normal equations, as a share of their largest entry. It is just above their
#: rounding error, and so a few refinements are enough.
_RIDGE, _REFINEMENTS = 1e-14, 4


@inline
def may_vanish(objective: float, total: float, largest_norm: float) -> bool:
    """Whether w is very small. The objective is -|w|^2 / 2, and each group's sum is `total`."""
    scale = _SUSPECT_DISTANCE * 2 * total * largest_norm
    return -2 * objective <= scale * scale


def can_cancel_weights(features: Samples, variables: np.ndarray) -> bool:
    """Whether some feasible coefficients have w = 0, as far as a least-squares move shows."""
    width = features.shape[1]
    room = np.minimum(
        variables["coef"] - variables["lower"], variables["upper"] - variables["coef"]
    )
    if width > _MOST_FEATURES or np.count_nonzero(room) < width + 2:
        return False
    support = variables.take(np.flatnonzero(variables["coef"]))
    vectors = features[support["row"]]
    w = product(vectors, support["coef"].copy()[:, None], transposed=True)[:, 0]
    free = np.argsort(-room, kind="stable")[: _FREE_FOR_EACH_FEATURE * (width + 2)]
    rows = as_dense(features[variables["row"][free]])
    # Each feature is put on a scale of 1, so that a small one must be cancelled as well as a large.
    scales = np.abs(rows).max(axis=0)
    scales[scales == 0] = 1
    marks = variables["group"][free] == np.arange(2)[:, None]
    equations = np.vstack([rows.T / scales[:, None], marks]) * room[free]
    wanted = np.append(-w / scales, [0.0, 0.0])
    shares, residual = _shortest_solution(equations, wanted)
    return bool(
        np.abs(shares).max() <= 1 and residual <= _CANCELLED * np.abs(support["coef"]).sum()
    )


def _shortest_solution(equations: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the x of least norm for which `equations @ x` is `wanted`, and its largest residual.

    The normal equations lose digits, and a ridge lets equations repeat. Solving again for what is
    still missing makes up for both.
    """
    gram = outer_products(equations.T)
    gram.flat[:: len(gram) + 1] += _RIDGE * gram.diagonal().max()
    factor, x, missing = Cholesky(gram), np.zeros(equations.shape[1]), wanted
    for _ in range(_REFINEMENTS):
        x += product(equations, factor.solve(missing)[:, None], transposed=True)[:, 0]
        missing = wanted - product(equations, x[:, None])[:, 0]
    return x, float(np.abs(missing).max())


def is_no_better_than_constant(variables: np.ndarray, bias: float) -> bool:
    """Whether the model's weighted training error is about that of always predicting one class."""
    positive, negative = variables["upper"], -variables["lower"]
    wrong = np.where(bias >= variables["gradient"], negative, positive).sum()
    return bool(wrong > (1 - _LEAST_SKILL) * min(positive.sum(), negative.sum()))
