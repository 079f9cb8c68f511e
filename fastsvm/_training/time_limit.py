"""Fit as good a model as `max_time` allows.

A solver that is stopped early has not yet balanced the coefficients of its rows, and predicts
little better than chance. So growing subsamples are fitted first. Their times tell whether all the
rows can be fitted in the time left. If not, the model is that of the largest finished subsample.

A subsample carries the weight of all the rows, so that it approximates the same problem. That acts
like a larger C, and if C is large already, the few rows are overfitted and slow to solve. So the
first subsample is fitted with its weights multiplied by several scales of at most 1. A smaller
scale is kept if it predicts other rows better.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import Csr
from fastsvm._gram.expansion import Expansion
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._model.pairs import winners
from fastsvm._model.predictor import predictor_of
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._runtime.threads import checkpoint
from fastsvm._solver.problem import Settings
from fastsvm._training.builder import Fit, ModelBuilder
from fastsvm._training.schedule import solve_pairs
from fastsvm._training.strategy import Strategy
from fastsvm._training.subsamples import Subsamples

#: The first subsample has this many rows, which take milliseconds. With a Python kernel it has a
#: quarter as many.
_FIRST_ROWS = 1024
#: With many columns of y it has fewer, but at least this many.
_FEWEST_ROWS = 64
#: Each subsample has up to this many times the rows of the last. It then takes about nine times as
#: long, so the earlier subsamples cost little in comparison.
_GROWTH = 3
#: A subsample that is not meant to be the last may take at most this share of the time left.
_TRIAL_SHARE = 0.15
#: The last subsample has this share of the rows that the time left is predicted to allow.
_SAFETY = 0.8
#: A fit that is stopped with a smaller gap than this predicts as the finished one does.
_USABLE_GAP = 0.2
#: The ratio between successive scales. It can be this large because the score changes slowly with
#: C.
_SCALE_STEP = 8.0
#: Models are compared on this many rows, which is enough to tell two error rates apart if they
#: differ by one percentage point.
_VALIDATION_ROWS = 2048
#: With many classes, fewer rows are used, so that there are only about this many decision values
#: and they take only milliseconds.
_VALIDATION_VALUES = 2**22
#: The spread of the kernel's values is estimated on this many rows. Only its order of magnitude
#: matters.
_SPREAD_ROWS = 32
#: The first subsample may run this long past `max_time`, so that there is a model to return.
_EXTRA_SECONDS = 0.2


class _Attempt(NamedTuple):
    """A fit of a subsample of `rows` rows, whose weights add up to `scale` times the total."""

    fit: Fit
    rows: int
    scale: float
    seconds: float

    @property
    def is_usable(self) -> bool:
        return self.fit.outcome != Outcome.MAX_TIME or self.fit.gap <= _USABLE_GAP


class _Attempts:
    """Fits and compares subsamples of one model's rows."""

    def __init__(
        self,
        matrix: KernelMatrix,
        origin: Csr | None,
        builder: ModelBuilder,
        settings: Settings,
        forced: Strategy,
    ) -> None:
        self._matrix, self._origin, self._settings = matrix, origin, settings
        self._forced = forced
        self._formulation, self._data = builder.formulation, builder.data
        self._subsamples = Subsamples(builder.data)
        self.total = self._subsamples.total
        #: Whether a model can be judged by its errors. A one-class model has no targets to miss.
        self.has_targets = bool(builder.data.y.any())

    def fit(self, rows: int, scale: float, monitor: Monitor) -> _Attempt:
        """Fit a subsample, or all the rows."""
        builder = ModelBuilder(self._formulation, self._subsamples.of(rows, scale))
        started = monitor.seconds
        if rows < self.total:
            monitor.say(
                f"To meet max_time, a subsample of {rows} of the {self.total} rows comes next."
            )
        solve_pairs(self._matrix, [builder], self._settings, self._forced, monitor)
        fit = builder.finish(self._origin, self._settings.tol)
        return _Attempt(fit, rows, scale, max(monitor.seconds - started, 1e-6))

    def scales(self, rows: int) -> list[float]:
        """List the scales to try, from one that is surely quick to fit up to 1.

        Those below 1 are `rows / total` times an integer power of `_SCALE_STEP`. At the scale `rows
        / total`, each row has about the weight that it has in the full data.
        """
        if not self._formulation.has_price or math.isinf(self._formulation.C):
            return [1.0]
        steps = math.floor(0.5 - math.log(self._pull() + 1e-300, _SCALE_STEP))
        scale, scales = rows / self.total * _SCALE_STEP ** min(steps, 20), []
        while scale < 1 / math.sqrt(_SCALE_STEP):
            scales.append(scale)
            scale *= _SCALE_STEP
        return [*scales, 1.0]

    def _pull(self) -> float:
        """Return about how far a usual row can move the decision values, in the targets' units."""
        data, matrix = self._data, self._matrix
        rows = np.unique(np.linspace(0, len(data.y) - 1, _SPREAD_ROWS).astype(np.int64))
        shares = np.full((1, len(rows)), 1 / len(rows))
        mean_entry = Expansion(matrix, rows, shares, [len(rows)]).at_samples(rows, 1).mean()
        spread = abs(float(matrix.diagonal[rows].mean() - mean_entry))
        unit = 1.0 if len(data.classes) or data.has_labels else float(data.y.std()) or 1.0
        return self._formulation.C * float(data.weights.mean()) * spread / unit

    def error(self, fit: Fit, rows: int) -> float:
        """Return a fit's weighted error on rows that a subsample of this size lacks."""
        pairs = max(len(self._data.classes) ** 2 // 2, self._data.columns, 1)
        most = min(_VALIDATION_ROWS, 1 + _VALIDATION_VALUES // pairs)
        judged, weights = self._subsamples.for_validation(rows, most)
        return float((weights * self._errors(fit, judged)).sum())

    def _errors(self, fit: Fit, rows: np.ndarray) -> np.ndarray:
        """Return whether each of these training rows gets a wrong label, or its absolute error."""
        data, classes = self._data, len(self._data.classes)
        model = data.numbered_as_here(fit.model)
        if not classes:
            values = predictor_of(model).apply(Unchecked(data.X[rows]), lambda values: values, 1)
            values = np.where(values >= 0, 1, -1) if data.has_labels else values
            return np.abs(values - data.y[rows].reshape(values.shape)).mean(axis=1)
        labels = predictor_of(model).apply(
            Unchecked(data.X[rows]), lambda values: winners(values, classes), 1
        )
        return 1.0 * (labels != data.y[rows])


def _best_scale(
    attempts: _Attempts, rows: int, monitor: Monitor, seconds: float
) -> tuple[_Attempt, float]:
    """Fit a subsample of `rows` rows at growing scales for up to `seconds`, but at least once.

    Return the best attempt and a slowdown. The slowdown says how many times longer the fit took
    when the rows had their weights in the full data. It is infinite if no such fit was finished.
    """
    first, *others = attempts.scales(rows)
    deadline, usual = monitor.seconds + seconds, 0.99 * rows / attempts.total
    best = last = attempts.fit(rows, first, Monitor(monitor.seconds_left + _EXTRA_SECONDS))
    at_usual = best if first >= usual else None
    least_error = attempts.error(best.fit, rows) if others else 0.0
    for scale in others:
        if monitor.seconds + last.seconds > deadline or (at_usual and last is not best):
            break
        attempt = None
        with monitor.abandoning_after(deadline):
            attempt = attempts.fit(rows, scale, monitor)
        if attempt is None or not attempt.is_usable:
            break
        last = attempt
        at_usual = at_usual or (last if scale >= usual else None)
        if (error := attempts.error(last.fit, rows)) <= least_error:
            best, least_error = last, error
    return best, max(1.0, at_usual.seconds / best.seconds) if at_usual else math.inf


def _next_rows(
    done: list[_Attempt], seconds_left: float, total: int, slowdown: float
) -> int | None:
    """Return how many rows to fit next, or None to fit the user's own problem on all the rows.

    Row for row, that problem is `slowdown` times slower than the attempts that are `done`.
    """
    rows, seconds = done[-1].rows, done[-1].seconds
    power = 2.0
    if len(done) > 1:
        measured = math.log(seconds / done[-2].seconds) / math.log(rows / done[-2].rows)
        power = min(max(measured, 1.7), 2.4)

    def affordable(share: float) -> float:
        return rows * (share * max(seconds_left, 0.0) / seconds) ** (1 / power)

    # If the time for all the rows is extrapolated from few, it needs a large safety factor, since a
    # failed attempt leaves only this small subsample. If the subsample is already a good part of
    # the rows, the chance of fitting them all is worth more than a somewhat larger subsample.
    is_short = 4 * rows >= total
    if rows == total or affordable((2.0 if is_short else 0.1) / slowdown) >= total:
        return None
    trial = min(_GROWTH * rows, total // _GROWTH + 1, int(affordable(_TRIAL_SHARE)))
    return trial if trial > 1.3 * rows else min(int(_SAFETY * affordable(1.0)), total)


def _scale_for(rows: int, first: _Attempt, total: int) -> float:
    """Return the scale for a subsample of `rows` rows, given the best scale of the first one.

    If that scale gave the rows more weight than they have in the full data, the excess fades as the
    subsample grows. If it gave them less, they keep that lower weight.
    """
    raised_by = first.scale * total / first.rows
    if raised_by > 1:
        raised_by **= math.log(total / rows) / math.log(total / first.rows)
    return min(1.0, raised_by * rows / total)


def _as_stand_in(attempt: _Attempt) -> Fit:
    """Mark a subsample's fit as a stand-in for the fit of all the rows.

    Its gap is given as infinite, since finding the gap over all the rows would take as long again.
    """
    subsample = attempt.rows, attempt.scale
    return attempt.fit._replace(outcome=Outcome.MAX_TIME, gap=math.inf, subsample=subsample)


def _grow(attempts: _Attempts, rows: int, monitor: Monitor) -> Fit:
    """Fit growing subsamples, and then the user's own problem if the time allows."""
    first, slowdown = _best_scale(attempts, rows, monitor, 2 * _TRIAL_SHARE * monitor.seconds_left)
    done, total = [first], attempts.total
    while not monitor.out_of_time():
        count = _next_rows(done, monitor.seconds_left, total, slowdown)
        if count is not None and count <= 1.1 * done[-1].rows and count < total:
            break
        scale = 1.0 if count is None else _scale_for(count, first, total)
        attempt = None
        with monitor.abandoning_when_overdue():
            attempt = attempts.fit(count or total, scale, monitor)
        if attempt is None or not attempt.is_usable:
            break
        if attempt.rows == total and scale == 1:
            return attempt.fit
        done.append(attempt)
    return _as_stand_in(done[-1])


def _rescued(attempts: _Attempts, stopped: Fit, rows: int, monitor: Monitor) -> Fit:
    """Return a subsample's fit if it can be had at once and is better, or else the stopped fit."""
    found = None
    with monitor.abandoning_when_overdue():
        checkpoint()
        found, _ = _best_scale(attempts, rows, Monitor(0.0), 0.0)
    if found is None or not found.is_usable:
        return stopped
    if attempts.has_targets and attempts.error(stopped, rows) <= attempts.error(found.fit, rows):
        return stopped
    return _as_stand_in(found)


def solve_in_time(
    matrix: KernelMatrix,
    origin: Csr | None,
    builder: ModelBuilder,
    settings: Settings,
    forced: Strategy,
    monitor: Monitor,
) -> Fit:
    """Solve one model's pairs, or those of as large a subsample as the monitor's time allows."""
    data, total = builder.data, int(np.count_nonzero(builder.data.weights))
    rows = max(_FIRST_ROWS // (1 if matrix.is_compiled else 4), 2 * len(data.classes))
    if data.columns:  # each costs a fit, so the first subsample of them all must be smaller
        rows = max(_FEWEST_ROWS, int(rows / math.sqrt(data.columns)))
    is_unlimited = not monitor.is_timed or builder.is_warm
    if not is_unlimited and total > 4 * rows:
        return _grow(_Attempts(matrix, origin, builder, settings, forced), rows, monitor)
    solve_pairs(matrix, [builder], settings, forced, monitor)
    fit = builder.finish(origin, settings.tol)
    rows = min(2 * rows, total * 3 // 4)
    # A fit that has made no step was given no time at all, and gets none for a rescue either.
    is_useless = fit.outcome == Outcome.MAX_TIME and fit.gap > _USABLE_GAP and fit.work.iterations
    if is_unlimited or not is_useless or rows < 2 * max(len(data.classes), 1):
        return fit
    return _rescued(_Attempts(matrix, origin, builder, settings, forced), fit, rows, monitor)
