"""The L1 penalty: minimise |w|_1 plus a smooth loss, a feature at a time.

Sweeps over the features find which weights are not zero (Yuan, Chang, Hsieh and Lin, JMLR 2010),
and Newton steps on those finish. The dual asks for |X'b| <= 1 in every feature, which scaling b
provides.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, store
from fastsvm._data.matrix import as_dense
from fastsvm._linear.design import Design
from fastsvm._linear.loss import Loss, best_coefficient, respond, total_loss
from fastsvm._linear.progress import Progress
from fastsvm._linear.shuffle import shuffle

_SWEEPS = 5  # over the features in play, which repays the full check between them
_MOST_NEWTON_FEATURES = 1000  # beyond this, the cubic solve costs more than the sweeps it saves
_NEWTON_VALUES = 2**25  # 256 MB, for those features' columns made dense


@inline
def _along(
    loss: Loss, rows: np.ndarray, x: np.ndarray, scores: np.ndarray, t: float
) -> tuple[float, float, float]:
    """Return the loss on one feature's rows after its weight changes by t, and two derivatives."""
    total = slope = curvature = 0.0
    for k in range(len(rows)):
        row, value = item(rows, k), item(x, k)
        residual = item(loss.target, row) - item(scores, row) - t * value
        softness = item(loss.softness, row)
        b = best_coefficient(loss, row, residual, softness)
        total, slope = total + 0.5 * b * residual, slope - b * value
        curvature += (b != 0) * value * value / softness
    return total, slope, curvature


@jit
def _sweep(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    loss: Loss,
    features: np.ndarray,
    random: np.ndarray,
    w: np.ndarray,
    scores: np.ndarray,
) -> None:
    shuffle(features, random)
    for j in features:
        rows, x = indices[indptr[j] : indptr[j + 1]], data[indptr[j] : indptr[j + 1]]
        before, slope, curvature = _along(loss, rows, x, scores, 0.0)
        pull = curvature * w[j] - slope
        t = (pull - 1 if pull > 1 else pull + 1 if pull < -1 else 0.0) / (curvature + 1e-300) - w[j]
        for _ in range(30 if t != 0 else 0):
            penalty = abs(w[j] + t) - abs(w[j])
            change = _along(loss, rows, x, scores, t)[0] - before + penalty
            if change <= 0.01 * (slope * t + penalty):
                w[j] += t
                for k in range(len(rows)):
                    store(scores, item(rows, k), item(scores, item(rows, k)) + t * item(x, k))
                break
            t /= 2


def _newton_step(design: Design, loss: Loss, w: np.ndarray, scores: np.ndarray) -> None:
    """Step on the non-zero weights; one that would change its sign stops at zero."""
    coef, curvature = np.empty((2, design.count))
    support, objective = np.flatnonzero(w), respond(loss, scores, coef, curvature) + np.abs(w).sum()
    if not 0 < len(support) <= min(_MOST_NEWTON_FEATURES, _NEWTON_VALUES // design.count):
        return
    columns, signs = as_dense(design.by_feature[support]), np.sign(w[support])
    hessian, gradient = (columns * curvature) @ columns.T, signs - columns @ coef
    hessian.flat[:: len(hessian) + 1] = hessian.diagonal() * (1 + 1e-10) + 1e-12
    direction = np.linalg.solve(hessian, -gradient)
    crossing = direction * signs < 0
    first_zero = (-w[support][crossing] / direction[crossing]).min(initial=1.0)
    for length in 1.0, 0.25, first_zero * (1 + 1e-12), first_zero / 4, first_zero / 32:
        moved = signs * np.maximum(signs * (w[support] + length * direction), 0)
        if total_loss(loss, trial := moved @ columns) + np.abs(moved).sum() < objective:
            w[support], scores[:] = moved, trial
            return


def descend_lasso(design: Design, loss: Loss, progress: Progress, seed: int) -> None:
    """Improve w until `progress` says to stop. An iteration is a few sweeps and a Newton step."""
    w, scores, random = np.zeros(design.size), np.zeros(design.count), np.array([seed])
    (coef, curvature), columns, idle = np.empty((2, design.count)), design.by_feature, 0
    while True:
        primal = respond(loss, scores, coef, curvature) + np.abs(w).sum()
        pull = np.abs(design.combine(coef))
        idle = 0 if primal < progress.primal * (1 - 1e-13) else idle + 1
        progress.offer(w, primal, loss.dual(coef / max(1.0, pull.max())))
        progress.has_stalled = idle > 10
        if progress.outcome is not None:
            return
        features = np.flatnonzero((w != 0) | (pull > 1))  # no other weight can leave zero now
        for _ in range(_SWEEPS):
            _sweep(columns.data, columns.indices, columns.indptr, loss, features, random, w, scores)
        if progress.iterations >= 2:
            _newton_step(design, loss, w, scores)
        progress.iterations += 1
