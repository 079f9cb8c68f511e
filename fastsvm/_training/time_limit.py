"""A good model within `max_time`.

A solver that is stopped early has not yet weighed its rows against each other, and predicts little
better than chance. So growing subsamples are fitted first. Their times tell whether all the rows
can be, and if not, the largest subsample that was finished is the model.
"""

from __future__ import annotations

import math

import numpy as np

from fastsvm._data.matrix import Csr
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._solver.problem import Settings
from fastsvm._training.builder import Fit, ModelBuilder
from fastsvm._training.schedule import solve_pairs
from fastsvm._training.spec import TrainingSet

_FIRST_ROWS = 1024  # milliseconds of work; a Python kernel begins with a quarter of them
_GROWTH = 3  # in rows, so about nine times in seconds: the earlier subsamples then cost little
_TRIAL_SHARE = 0.15  # of the time left, the most for a subsample that is not meant to be the last
_SAFETY = 0.8  # of the rows that the time left is predicted to allow
_USABLE_GAP = (
    0.2  # of the margin; a fit stopped this near its end predicts as the finished one does
)


class _Subsamples:
    """Nested random subsets of the rows that have weight, with every class in each.

    Heavy rows are likelier to be taken, and light ones then stand for those that were not: this is
    priority sampling (Duffield, Lund and Thorup, 2007).
    """

    def __init__(self, data: TrainingSet) -> None:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(data.weights))
        classes = data.y if len(data.classes) else np.zeros(len(data.y), np.int64)
        rows = rows[np.argsort(classes[rows], kind="stable")]
        sizes = np.bincount(classes[rows])
        ranks = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
        keys = ranks / np.repeat(sizes, sizes) / data.weights[rows]
        order = np.argsort(keys, kind="stable")
        self._data, self._rows, self._keys = data, rows[order], keys[order]

    def of(self, count: int) -> TrainingSet:
        """Return the data with weight on only `count` rows, whose mean weight is that of all."""
        rows, weights = self._rows[:count], np.zeros(len(self._data.weights))
        weights[rows] = np.maximum(self._data.weights[rows], 1 / self._keys[count])
        weights *= self._data.weights.sum() * count / len(self._rows) / weights.sum()
        return self._data._replace(weights=weights)


def _next_rows(timings: list[tuple[int, float]], seconds_left: float, total: int) -> int:
    """Return how many rows to fit next, given the rows and seconds of the subsamples so far."""
    rows, seconds = timings[-1]
    power = 2.0
    if len(timings) > 1:
        measured = math.log(seconds / timings[-2][1]) / math.log(rows / timings[-2][0])
        power = min(max(measured, 1.7), 2.4)

    def affordable(share: float) -> float:
        return rows * (share * max(seconds_left, 0.0) / seconds) ** (1 / power)

    # A long extrapolation needs a wide margin, since a failed attempt leaves only this subsample.
    # After a short one, the chance of the whole model is worth more than a somewhat larger part.
    if affordable(0.1) >= total or (affordable(2.0) >= total and 4 * rows >= total):
        return total
    trial = min(_GROWTH * rows, total // _GROWTH + 1, int(affordable(_TRIAL_SHARE)))
    return trial if trial > 1.3 * rows else min(int(_SAFETY * affordable(1.0)), total)


def solve_in_time(
    matrix: KernelMatrix,
    origin: Csr | None,
    builder: ModelBuilder,
    settings: Settings,
    monitor: Monitor,
) -> Fit:
    """Solve one model's pairs, or those of as large a subsample as the monitor's time allows."""
    data, total = builder.data, int(np.count_nonzero(builder.data.weights))
    rows = max(_FIRST_ROWS // (1 if matrix.is_compiled else 4), 2 * len(data.classes))
    if monitor.seconds_left == math.inf or builder.is_warm or total <= 4 * rows:
        solve_pairs(matrix, [builder], settings, monitor)
        return builder.finish(origin, settings.tol)
    subsamples, timings = _Subsamples(data), list[tuple[int, float]]()

    def attempt(rows: int) -> Fit:
        own, started = builder, monitor.seconds
        if rows < total:
            own = ModelBuilder(builder.formulation, subsamples.of(rows))
        solve_pairs(matrix, [own], settings, monitor)
        timings.append((rows, max(monitor.seconds - started, 1e-6)))
        return own.finish(origin, settings.tol)

    best, best_rows = attempt(rows), rows
    while (
        rows := _next_rows(timings, monitor.seconds_left, total)
    ) > 1.1 * best_rows or rows == total:
        fit = None
        with monitor.abandoning_when_overdue():
            fit = attempt(rows)
        if fit is None or (fit.outcome == Outcome.MAX_TIME and fit.gap > _USABLE_GAP):
            break
        if rows == total:
            return fit
        best, best_rows = fit, rows
    # Its gap over all the rows is unknown, since finding it would take as long again.
    return best._replace(outcome=Outcome.MAX_TIME, gap=math.inf, subsample=best_rows)
