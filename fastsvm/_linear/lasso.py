"""The L1 penalty: minimise |w|_1 plus the squared hinge, a feature at a time.

With each row's label and price folded into V, and the margins m = m0 - V w, the loss is
|max(m, 0)|^2 / 2. Sweeps over the features find which weights are not zero (Yuan, Chang, Hsieh and
Lin, JMLR 2010), and Newton steps on those finish. The dual asks for |V'b| <= 1 in every feature,
which scaling b = max(m, 0) provides.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, unrolled
from fastsvm._compile.memory import item, store
from fastsvm._data.dense_algebra import Cholesky, outer_products
from fastsvm._data.matrix import Csr, as_dense
from fastsvm._linear.design import Design
from fastsvm._linear.loss import Loss, inner
from fastsvm._linear.progress import Progress
from fastsvm._linear.shuffle import shuffle
from fastsvm._runtime.threads import checkpoint

_SWEEPS = 5  # over the features in play, which repays the full check between them
_CONJUGATE_STEPS = 60  # with fewer, a large C needs several times as many iterations
_MOST_DIRECT_FEATURES = 300  # beyond this, the cubic solve costs more than conjugate gradients
_DIRECT_VALUES = 2**22  # 32 MB, for those features' columns made dense


class _Columns(NamedTuple):
    """V, feature by feature."""

    values: np.ndarray
    rows: np.ndarray
    starts: np.ndarray


@inline
def _positive(value: float) -> float:
    return 0.5 * (value + abs(value))


@inline
def _shift(V: _Columns, j: int, t: float, margins: np.ndarray) -> float:
    """Follow a change of t in weight j, and return the change in the loss."""
    change = 0.0
    for k in range(item(V.starts, j), item(V.starts, j + 1)):
        before = item(margins, item(V.rows, k))
        after = before - t * item(V.values, k)
        store(margins, item(V.rows, k), after)
        change += (_positive(after) - _positive(before)) * (_positive(after) + _positive(before))
    return change / 2


@unrolled
def _sweep(
    V: _Columns, features: np.ndarray, random: np.ndarray, w: np.ndarray, margins: np.ndarray
) -> None:
    shuffle(features, random)
    for j in features:
        slope = curvature = 0.0
        for k in range(item(V.starts, j), item(V.starts, j + 1)):
            value, margin = item(V.values, k), item(margins, item(V.rows, k))
            slope -= value * _positive(margin)
            curvature += value * value * (margin > 0)
        pull = curvature * w[j] - slope
        t = (pull - 1 if pull > 1 else pull + 1 if pull < -1 else 0.0) / (curvature + 1e-300) - w[j]
        if t != 0:
            change = _shift(V, j, t, margins)
            for _ in range(30):
                penalty = abs(w[j] + t) - abs(w[j])
                if change + penalty <= 0.01 * (slope * t + penalty) + 1e-14 * abs(t):
                    break
                t /= 2
                change += _shift(V, j, -t, margins)
            w[j] += t


@unrolled
def _gather(V: _Columns, by_row: np.ndarray, out: np.ndarray) -> None:
    """out = V' by_row."""
    for j in range(len(out)):
        total = 0.0
        for k in range(item(V.starts, j), item(V.starts, j + 1)):
            total += item(V.values, k) * item(by_row, item(V.rows, k))
        store(out, j, total)


@unrolled
def _scatter(V: _Columns, by_feature: np.ndarray, out: np.ndarray) -> None:
    """out += V by_feature."""
    for j in range(len(by_feature)):
        weight = item(by_feature, j)
        for k in range(item(V.starts, j), item(V.starts, j + 1) if weight != 0 else 0):
            store(out, item(V.rows, k), item(out, item(V.rows, k)) + weight * item(V.values, k))


@unrolled
def _restrict(
    V: _Columns, features: np.ndarray, margins: np.ndarray, out: _Columns, squares: np.ndarray
) -> None:
    """Copy some features' entries in the rows that have a loss, and add up their squares."""
    count = 0
    for place in range(len(features)):
        j, total = item(features, place), 1e-12
        for k in range(item(V.starts, j), item(V.starts, j + 1)):
            store(out.values, count, item(V.values, k))
            store(out.rows, count, item(V.rows, k))
            has_loss = item(margins, item(V.rows, k)) > 0
            count, total = count + has_loss, total + has_loss * item(V.values, k) ** 2
        store(squares, place, total)
        store(out.starts, place + 1, count)


def _pulls(V: _Columns, by_row: np.ndarray) -> np.ndarray:
    _gather(V, by_row, out := np.empty(len(V.starts) - 1))
    return out


def _scores(V: _Columns, w: np.ndarray, count: int) -> np.ndarray:
    _scatter(V, w, out := np.zeros(count))
    return out


def _objective(w: np.ndarray, margins: np.ndarray) -> float:
    losses = np.maximum(margins, 0)
    return float(np.abs(w).sum()) + inner(losses, losses) / 2


def _newton_direction(
    A: _Columns, diagonal: np.ndarray, gradient: np.ndarray, count: int, ridge: float
) -> np.ndarray:
    """Solve A'A d = -gradient, with the diagonal raised by the share `ridge`."""
    size = len(gradient)
    if size <= min(_MOST_DIRECT_FEATURES, _DIRECT_VALUES // count):
        columns = as_dense(
            Csr(A.values[: A.starts[-1]], A.rows[: A.starts[-1]], A.starts, (size, count))
        )
        hessian = outer_products(columns.T)
        hessian.flat[:: size + 1] = hessian.diagonal() * (1 + 1e-10) + 1e-12
        return Cholesky(hessian).solve(-gradient)
    direction, residual = np.zeros(size), -gradient
    search = residual / diagonal
    length = inner(residual, search)
    for _ in range(_CONJUGATE_STEPS if length > 0 else 0):
        checkpoint()
        curved = _pulls(A, _scores(A, search, count)) + ridge * diagonal * search
        step = length / inner(search, curved)
        direction += step * search
        residual -= step * curved
        length, previous = inner(residual, residual / diagonal), length
        if length <= 0:
            break
        search = residual / diagonal + length / previous * search
    return direction


def _newton_step(V: _Columns, w: np.ndarray, margins: np.ndarray, ridge: float) -> float:
    """Step on the non-zero weights, of which any that would change sign stops at zero.

    Returns the share of the step that was taken.
    """
    support, objective, count = np.flatnonzero(w), _objective(w, margins), len(margins)
    room = int((V.starts[support + 1] - V.starts[support]).sum()) + 1
    A = _Columns(np.empty(room), np.empty(room, V.rows.dtype), np.zeros(len(support) + 1, np.int64))
    _restrict(V, support, margins, A, diagonal := np.empty(len(support)))
    own, signs, change = w[support], np.sign(w[support]), np.zeros(len(w))
    direction = _newton_direction(A, diagonal, signs - _pulls(A, margins), count, ridge)
    crossing = direction * signs < 0
    first_zero = (-own[crossing] / direction[crossing]).min(initial=1.0)
    for length in 1.0, 0.5, 0.25, first_zero * (1 + 1e-12), first_zero / 4, first_zero / 32:
        change[support] = signs * np.maximum(signs * (own + length * direction), 0) - own
        if _objective(w + change, trial := margins - _scores(V, change, count)) < objective:
            w += change
            margins[:] = trial
            return length
    return 0.0


def descend_lasso(design: Design, loss: Loss, progress: Progress, seed: int) -> None:
    """Improve w until `progress` says to stop. An iteration is a few sweeps and a Newton step."""
    start = np.sqrt((loss.lower < loss.upper) / loss.softness)
    V = _Columns(*design.by_feature(start * loss.target))
    w, random, ridge, idle = progress.w.copy(), np.array([seed]), 0.01, 0
    margins = start - _scores(V, w, design.count)
    while True:
        primal, coef, before = _objective(w, margins), np.maximum(margins, 0), progress.primal
        pulls, gap = np.abs(_pulls(V, coef)), progress.gap
        coef /= max(1.0, pulls.max())
        progress.offer(w, primal, inner(coef, start - coef / 2))
        idle = 0 if primal < before * (1 - 1e-13) or progress.gap < 0.99 * gap else idle + 1
        progress.has_stalled = idle > 10
        if progress.outcome is not None:
            return
        features = np.flatnonzero((w != 0) | (pulls > 1))  # no other weight can leave zero now
        for _ in range(_SWEEPS):
            checkpoint()
            _sweep(V, features, random, w, margins)
        if progress.iterations >= 2 and w.any():
            is_whole = _newton_step(V, w, margins, ridge) == 1
            ridge = max(ridge / 3, 1e-10) if is_whole else min(ridge * 3, 1.0)
        progress.iterations += 1
