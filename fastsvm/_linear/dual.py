"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, ICML 2008).

Each step makes one row's b the best for the others' w = X'b, at the cost of that row's non-zeros.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit, unrolled
from fastsvm._compile.memory import item, prefetch, store
from fastsvm._linear.design import Design, Table, add, dot, prefetch_row
from fastsvm._linear.loss import Loss, best_coefficient, inner, total_loss
from fastsvm._linear.progress import Progress
from fastsvm._linear.shuffle import shuffle, swap

#: The values of X that a sweep passes in about the time that Newton's method spends in Python. So
#: many are always worth trying, and make one compiled call. A visit costs as much as some more.
_CHEAP_VALUES, _VISIT_VALUES = 500_000, 25
_EXACT_VIOLATION, _EXACT_GAP = 1e-12, 1e-13  # relative; what sums in float64 leave of zero
#: A row is left out of later sweeps once it is further from moving than this share of the worst
#: violation. Few rows need waking afterwards, and a share of 1 takes a quarter longer.
RESTING_SHARE = 0.1


@inline
def _violation(loss: Loss, row: int, coef: float, slope: float) -> float:
    """Return the dual's steepest rise along a feasible move of one row's b."""
    up = slope - (loss.epsilon if coef >= 0 else -loss.epsilon)
    down = -slope - (loss.epsilon if coef <= 0 else -loss.epsilon)
    up = up if coef < item(loss.upper, row) else -np.inf
    down = down if coef > item(loss.lower, row) else -np.inf
    return up if up > down else down


@inline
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


@unrolled
def _sweeps(
    problem: tuple[Table, Loss, np.ndarray],
    active: np.ndarray,
    worst: float,
    random: np.ndarray,
    coef: np.ndarray,
    w: np.ndarray,
    enough: float,
    most_sweeps: int,
) -> tuple[int, int, int, float, float]:
    """Sweep until the gap is `enough`; return the sweeps, their visits, and the last's results."""
    table, loss, squared_norms = problem
    count, sweeps, visits = len(active), 0, 0
    while True:
        sweeps, visits = sweeps + 1, visits + count
        count, worst, gap = _sweep(
            table, loss, squared_norms, active[:count], RESTING_SHARE * worst, random, coef, w
        )
        if gap <= enough or sweeps >= most_sweeps:
            return sweeps, visits, count, worst, gap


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
    progress.offer(0 * w, total_loss(loss, np.zeros(design.count)), 0.0)
    count, worst, visits, checked_gap = len(active), np.inf, 0, progress.primal
    problem, is_spent = (design.table, loss, design.squared_norms), False
    cheap_visits = _CHEAP_VALUES // (_VISIT_VALUES + len(design.table.values) // design.count)
    budget = max(passes * len(active), min(cheap_visits, sweeps * len(active) // 3))
    rounding = _EXACT_VIOLATION * np.abs(loss.target).max()
    while progress.outcome is None and not is_spent:
        # The true gap needs every row, so it waits until the active ones promise a good fall.
        enough = max(checked_gap / 100, progress.aim * progress.primal / 2)
        most = min(cheap_visits // (count + 1), sweeps - progress.iterations)
        done, visited, count, worst, gap = _sweeps(
            problem, active[:count], worst, random, coef, w, enough, most
        )
        progress.iterations += done
        visits += visited + done * (len(active) // 50)
        is_spent = visits >= budget or progress.iterations >= sweeps
        if gap <= enough or is_spent or progress.outcome is not None:
            scores, half_norm = design.scores(w), inner(w, w) / 2
            progress.offer(w, half_norm + total_loss(loss, scores), loss.dual(coef) - half_norm)
            is_exact = worst <= rounding and progress.gap <= _EXACT_GAP
            progress.has_stalled = is_exact and progress.gap <= progress.tol
            checked_gap, count = gap, _wake(active, loss, coef, scores, worst)
    return coef


@jit
def _wake(rows: np.ndarray, loss: Loss, coef: np.ndarray, scores: np.ndarray, reach: float) -> int:
    """Put first, and count, the rows that scores wrong by `reach` could move."""
    count = 0
    for k in range(len(rows)):
        row = item(rows, k)
        b, residual = item(coef, row), item(loss.target, row) - item(scores, row)
        if _violation(loss, row, b, residual - item(loss.softness, row) * b) > -reach:
            swap(rows, count, k)
            count += 1
    return count
