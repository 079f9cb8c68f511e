"""The joint multi-class machine of Crammer and Singer (2001), by dual descent a row at a time.

The primal is |W|^2 / 2 plus, for each row, price x max over classes m of (e_m + s_m - s_y), where
e_m is 1 for a wrong class and 0 for the right one. In the dual a row has one b for each class, with
sum zero, b_y <= price and every other b <= 0; it maximises sum(b_y) - |W|^2 / 2 with W = B'X.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, unrolled
from fastsvm._linear.design import Design, Table, add, dot
from fastsvm._linear.loss import inner
from fastsvm._linear.progress import Progress
from fastsvm._linear.shuffle import shuffle
from fastsvm._runtime.threads import checkpoint

#: An iteration is this many sweeps over the rows and classes that the last check left active.
_SWEEPS = 50
_SWEEP_VALUES = 2e8  # visited in one compiled call, so that Ctrl-C is soon heard


@inline
def _level(heights: np.ndarray, mass: float) -> float:
    """Return the level above which the heights hold `mass`, by dropping those below each guess."""
    level, above = -np.inf, -1
    while True:
        total, count = 0.0, 0
        for height in heights:
            total, count = total + (height if height > level else 0.0), count + (height > level)
        if count == 0 or count == above:
            return level
        level, above = max(level, (total - mass) / count), count


@unrolled
def _sweep(
    table: Table,
    y: np.ndarray,
    price: np.ndarray,
    squared_norms: np.ndarray,
    rows: np.ndarray,
    active: np.ndarray,
    coef: np.ndarray,
    W: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Make each row's b the best for the others: a projection on a simplex."""
    for row in rows:
        norm = squared_norms[row] + 1e-100
        for m in range(len(W)):
            room = price[row] * (m == y[row]) - coef[row, m]
            heights[m] = -np.inf
            if active[row, m]:
                heights[m] = dot(table, row, W[m]) + (m != y[row]) + norm * room
        level = _level(heights, norm * price[row])
        total = 0.0
        for m in range(len(W)):
            heights[m] = max(heights[m] - level, 0.0) if norm > 1e-50 else m != y[row]
            total += heights[m]
        for m in range(len(W) if total > 0 else 0):
            new = price[row] * ((m == y[row]) - heights[m] / total)
            if new != coef[row, m]:
                add(table, row, new - coef[row, m], W[m])
                coef[row, m] = new


def descend_jointly(
    design: Design, y: np.ndarray, price: np.ndarray, progress: Progress, seed: int
) -> None:
    """Improve W, which has a row for each class, until `progress` says to stop."""
    W, random = np.zeros(progress.w.shape), np.array([seed])
    coef, is_right = np.zeros((design.count, len(W))), y[:, None] == np.arange(len(W))
    while True:
        excess = np.column_stack([design.scores(w) for w in W]) + ~is_right
        worst, half_norm = excess.max(axis=1), inner(W, W) / 2
        primal = half_norm + inner(price, worst - excess[is_right])
        progress.offer(W, primal, coef[is_right].sum() - half_norm)
        if progress.outcome is not None:
            return
        in_play = coef < price[:, None] * is_right
        violation = (worst - np.where(in_play, excess, np.inf).min(axis=1)).max(initial=0.0)
        active = in_play | (excess >= worst[:, None] - violation)
        rows = np.flatnonzero((active.sum(axis=1) > 1) & (price > 0))
        values = active[rows].sum() * (1 + len(design.table.values) / design.count)
        sweeps = min(1 + 2 * progress.iterations, _SWEEPS, 1 + int(_SWEEP_VALUES / (values + 1)))
        problem = design.table, y, price, design.squared_norms
        for _ in range(sweeps):
            shuffle(rows, random)
            for part in np.array_split(rows, 1 + int(values / _SWEEP_VALUES)):
                checkpoint()
                _sweep(*problem, part, active, coef, W, np.empty(len(W)))
        progress.iterations += 1
