"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, ICML 2008).

Each step makes one row's b the best for the others' w = X'b, at the cost of that row's non-zeros.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, unrolled
from fastsvm._compile.memory import item, prefetch, store
from fastsvm._linear.design import Design, Table, add, dot, prefetch_row
from fastsvm._linear.loss import Loss, best_coefficient, inner, total_loss
from fastsvm._linear.progress import Progress
from fastsvm._linear.shuffle import shuffle, swap


@inline
def _violation(loss: Loss, row: int, coef: float, slope: float) -> float:
    """Return the dual's steepest rise along a feasible move of one row's b."""
    up = slope - (loss.epsilon if coef >= 0 else -loss.epsilon)
    down = -slope - (loss.epsilon if coef <= 0 else -loss.epsilon)
    up = up if coef < item(loss.upper, row) else -np.inf
    down = down if coef > item(loss.lower, row) else -np.inf
    return up if up > down else down


@unrolled
def _sweep(
    table: Table,
    loss: Loss,
    squared_norms: np.ndarray,
    active: np.ndarray,
    rest_from: float,
    random: np.ndarray,
    coef: np.ndarray,
    w: np.ndarray,
) -> tuple[int, float, float]:
    """Step through the active rows in random order; return how many stay, and two measures.

    Those are the largest violation and the rows' share of the duality gap, as they were visited. A
    row whose score is further than `rest_from` from moving it goes to the end of `active`.
    """
    shuffle(active, random)
    count, k, worst, gap = len(active), 0, 0.0, 0.0
    while k < count:
        row = item(active, k)
        if k + 8 < count:
            prefetch_row(table, item(active, k + 3))
            prefetch(table.indptr, item(active, k + 8))
            for array in coef, squared_norms, loss.target, loss.softness, loss.lower, loss.upper:
                prefetch(array, item(active, k + 8))
        old, softness, norm = item(coef, row), item(loss.softness, row), item(squared_norms, row)
        residual = item(loss.target, row) - dot(table, row, w)
        violation = _violation(loss, row, old, residual - softness * old)
        if violation < -rest_from:
            count -= 1
            swap(active, k, count)
            continue
        if violation > 0:
            new = best_coefficient(loss, row, residual + norm * old, norm + softness)
            add(table, row, new - old, w)
            store(coef, row, new)
            worst = violation if violation > worst else worst
            gap += violation * abs(best_coefficient(loss, row, residual, softness) - old)
        k += 1
    return count, worst, gap / 2


def descend_dual(
    design: Design, loss: Loss, progress: Progress, seed: int, passes: float, sweeps: int
) -> np.ndarray:
    """Sweep until `progress` says to stop, for at most `sweeps` and the work of `passes` full ones.

    Returns b.
    """
    coef, w, random = np.zeros(design.count), np.zeros(design.size), np.array([seed])
    if progress.coef is not None:
        w = design.combine(coef := progress.coef.clip(loss.lower, loss.upper))
    progress.coef = coef
    active = np.flatnonzero(loss.lower < loss.upper)
    count, worst, visits, checked_gap = len(active), np.inf, 0, np.inf
    progress.offer(0 * w, total_loss(loss, np.zeros(design.count)), 0.0)
    is_spent = False
    while progress.outcome is None and not is_spent:
        visits += count + len(active) // 50
        rows = design.table, loss, design.squared_norms, active[:count]
        count, worst, gap = _sweep(*rows, worst, random, coef, w)
        progress.iterations += 1
        is_spent = visits >= passes * len(active) or progress.iterations >= sweeps
        # The true gap needs every row, so it waits until the active ones promise a good fall.
        is_due = gap <= max(checked_gap / 100, progress.tol * progress.primal / 2)
        if is_due or is_spent or progress.outcome is not None:
            scores, half_norm = design.scores(w), inner(w, w) / 2
            progress.offer(w, half_norm + total_loss(loss, scores), loss.dual(coef) - half_norm)
            checked_gap, (active, count) = gap, _wake(active, loss, coef, scores, worst)
    return coef


def _wake(
    rows: np.ndarray, loss: Loss, coef: np.ndarray, scores: np.ndarray, reach: float
) -> tuple[np.ndarray, int]:
    """Put first, and count, the rows that scores wrong by `reach` could move."""
    slope = loss.target - scores - loss.softness * coef
    up = (coef < loss.upper) & (slope - np.where(coef >= 0, 1, -1) * loss.epsilon > -reach)
    down = (coef > loss.lower) & (-slope - np.where(coef <= 0, 1, -1) * loss.epsilon > -reach)
    awake = (up | down)[rows]
    return np.concatenate([rows[awake], rows[~awake]]), int(awake.sum())
