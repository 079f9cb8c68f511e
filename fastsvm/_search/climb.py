"""`AutoSearch`'s method: scan a lattice on few rows, and climb from its peaks on ever more.

Each *rung* fits some rows of some splits. A point is compared only with others on the same rung,
and so on the same rows. The best gamma grows with the rows, and may lie on a second peak, so
several distinct points go on to the next rung. No decision depends on the clock, but for stopping.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm._estimators.wrappers import machines_in
from fastsvm._parameters import Parameters, clone
from fastsvm._runtime.monitor import Monitor
from fastsvm._search.blind_scores import balanced_accuracy_of
from fastsvm._search.folds import Split
from fastsvm._search.running import Run
from fastsvm._search.space import Space
from fastsvm._search.study import Portion, Trial

#: Each rung has this many times the rows of the last, so all before the top cost little.
_GROWTH = 3.0
#: The first rung has at least this many rows, and this many for each class. With fewer, the best
#: parameters say little about those for many rows.
_FIRST_ROWS, _ROWS_A_CLASS = 500, 15
#: Above this many rows, the top rung has only this share of them. A fit of it then costs a quarter
#: of the final fit, and its best parameters are seldom a step away from those for all the rows.
_ALL_ROWS_UP_TO, _TOP_SHARE = 4500, 0.55
#: The held-out rows that judge a point on the first rung, on the later ones, and in the last race.
#: Two close error rates can be told apart on a few thousand rows.
_FIRST_TESTED, _TESTED, _LAST_TESTED = 1200, 1900, 4500
#: A model that has twice the vectors must lower the loss by this share to be preferred.
_PRICE_OF_SIZE = 0.006
#: Under a score that ignores the labels, a point whose balanced accuracy is d below the best is
#: charged this times d^2, as a share of the loss. Squaring makes the charge negligible for the
#: small differences that are only noise.
_PRICE_OF_BAD_LABELS = 2.0
#: A point is hopeless if its loss exceeds the best by this share.
_HOPELESS = 0.25
#: A point enters the last race if its loss is within this share of the best.
_TIED = 0.06
#: The most points that go on to the next rung, and the most steps of one climb.
_CARRIED, _MOST_STEPS = 3, 16
#: The most points in the last race.
_FINALISTS = 6
#: A trial of a nu-SVC gets this many iterations for each row. More mean that its margin vanishes.
_NU_ITERATIONS = 20


class Point(NamedTuple):
    """The number of a space, and the steps along its axes."""

    space: int
    steps: tuple[int, ...]


def rungs_of(splits: list[Split], classes: int, uses_all_splits: bool) -> list[Portion]:
    """Plan the rungs. The last has the rows of the one before, but more splits if it needs them."""
    order = sorted(range(len(splits)), key=lambda k: -len(splits[k][0]))
    largest, tested = len(splits[order[0]][0]), np.cumsum([len(splits[k][1]) for k in order])
    sizes = [min(largest, max(_ALL_ROWS_UP_TO, int(_TOP_SHARE * largest)))]
    while sizes[0] / _GROWTH >= max(_FIRST_ROWS, _ROWS_A_CLASS * classes):
        sizes.insert(0, int(sizes[0] / _GROWTH))
    rungs = []
    for rows in sizes:
        wanted = max(_FIRST_TESTED if rows == sizes[0] else _TESTED, rows // 3)
        used = order[: 1 + np.searchsorted(tested, wanted)]
        rungs.append(Portion(tuple(used), rows, max(wanted, 2 * _TESTED * (rows == sizes[-1]))))
    count = len(order) if uses_all_splits else 1 + np.searchsorted(tested, _LAST_TESTED)
    top = rungs[-1]
    return [*rungs, top._replace(splits=tuple(order[: max(count, len(top.splits))]))]


def _loss(score: float) -> float:
    """Return how far a score is from perfect, which is 0 for a negated error and otherwise 1."""
    return max(abs(1 - score) if score > 0 else -score, 1e-300)


class Climber:
    """Tries points, and keeps their trials. `score_of` gives a trial's deciding score."""

    def __init__(
        self, spaces: list[Space], run: Run, score_of: Callable[[Trial], float], monitor: Monitor
    ) -> None:
        self.spaces, self._run, self._score_of, self._monitor = spaces, run, score_of, monitor
        #: For each point and number of rows, its trials by split.
        self.trials: dict[tuple[Point, int], dict[int, Trial]] = {}
        #: The time that is set aside for the final fit.
        self.reserved_seconds = 0.0

    def parameters(self, point: Point) -> Parameters:
        space = self.spaces[point.space]
        return space.fixed | space.parameters(point.steps)

    def _estimator(self, point: Point, rows: int) -> object:
        space = self.spaces[point.space]
        estimator = clone(space.estimator).set_params(**space.rough | space.parameters(point.steps))
        for machine in machines_in(estimator).values():
            if hasattr(machine, "nu") and hasattr(machine, "probability") and machine.max_iter < 0:
                machine.max_iter = _NU_ITERATIONS * max(rows, 100)
        return estimator

    def _has(self, point: Point, rung: Portion) -> bool:
        return self.trials.get((point, rung.rows), {}).keys() >= set(rung.splits)

    @property
    def _seconds_left(self) -> float:
        return self._monitor.seconds_left - self.reserved_seconds

    def attempt(self, points: list[Point], rung: Portion, is_timed: bool = True) -> None:
        """Try those of the points that have not been tried on a rung, as far as time allows."""
        points = [point for point in dict.fromkeys(points) if not self._has(point, rung)]
        if not points or (is_timed and self._seconds_left <= 0):
            return
        known = [self.trials.get((point, rung.rows), {}) for point in points]
        portion = rung._replace(
            splits=tuple(k for k in rung.splits if any(k not in t for t in known))
        )
        estimators, ended = [self._estimator(point, rung.rows) for point in points], list[Trial]()
        self._run(
            estimators,
            [self.parameters(point) | {"space": point.space} for point in points],
            ended.extend,
            portion,
            self._seconds_left if is_timed else math.inf,
        )
        is_late = is_timed and self._seconds_left <= 0
        for place, point in enumerate(points):
            own = [t for t in ended if t.candidate == place and not (is_late and t.error)]
            if len(own) == len(portion.splits):
                by_split = {portion.splits[t.split]: t for t in own}
                self.trials[point, rung.rows] = known[place] | {
                    k: dataclasses.replace(by_split[k], split=k) for k in sorted(by_split)
                }

    def _mean(self, value_of: Callable[[Trial], float], point: Point, rung: Portion) -> float:
        """Return the mean of some value of a point's trials, over a rung's splits."""
        own = self.trials[point, rung.rows]
        return sum(value_of(own[k]) for k in rung.splits) / len(rung.splits)

    def score(self, point: Point, rung: Portion) -> float:
        """Return a point's mean score on a rung, or minus infinity if it has none."""
        if not self._has(point, rung):
            return -math.inf
        mean = self._mean(self._score_of, point, rung)
        return mean if math.isfinite(mean) else -math.inf

    def _size(self, point: Point, rung: Portion) -> float:
        """Return the logarithm of what a model costs, which grows with its vectors and its C."""
        axes = self.spaces[point.space].axes
        vectors = self._mean(lambda trial: trial.vectors, point, rung)
        hardness = sum(max(s, 0) for axis, s in zip(axes, point.steps) if axis.role == "C")
        # The last term stops a drift along any axis that makes no difference.
        return math.log2(1 + vectors) + hardness + sum(map(abs, point.steps)) / 20

    def ranking(self, rung: Portion) -> list[Point]:
        """Return the points that have a score on a rung, best first. Ties go to the cheaper."""
        points = [point for point, rows in self.trials if rows == rung.rows]
        scores = {p: score for p in points if (score := self.score(p, rung)) > -math.inf}
        loss = _loss(max(scores.values(), default=0.0))
        sizes = {point: self._size(point, rung) for point in scores}
        accuracies = {point: self._mean(balanced_accuracy_of, point, rung) for point in scores}
        best_accuracy = max(accuracies.values(), default=0.0)

        def price(point: Point) -> float:
            shortfall = best_accuracy - accuracies[point]
            return loss * (_PRICE_OF_SIZE * sizes[point] + _PRICE_OF_BAD_LABELS * shortfall**2)

        return sorted(scores, key=lambda p: (price(p) - scores[p], sizes[p], p))

    def _within(self, share: float, rung: Portion) -> list[Point]:
        """Return the ranked points whose loss exceeds the leader's by at most a share."""
        ranked = self.ranking(rung)
        if not ranked:
            return []
        best = self.score(ranked[0], rung)
        return [p for p in ranked if self.score(p, rung) >= best - share * _loss(best)]

    def _climb(self, start: Point, rung: Portion, hopeless: set[Point]) -> None:
        """Move to the best neighbour until there is no better one."""
        point = start
        for _ in range(_MOST_STEPS):
            around = [
                Point(point.space, s) for s in self.spaces[point.space].neighbours(point.steps)
            ]
            self.attempt([each for each in around if each not in hopeless], rung)
            best = next(each for each in self.ranking(rung) if each == point or each in around)
            if best == point:
                return
            point = best

    def _gamma_step(self, point: Point) -> int:
        axes = self.spaces[point.space].axes
        return sum(step for axis, step in zip(axes, point.steps) if axis.role == "gamma")

    def _peaks(self, rung: Portion, share: float) -> list[Point]:
        """Return each space's leader, and then its best points at ever larger gammas.

        More rows favour a larger gamma, so a peak at a smaller one would only fall further behind.
        """
        peaks: list[Point] = []
        for point in self._within(share, rung):
            rivals = [self._gamma_step(peak) for peak in peaks if peak.space == point.space]
            if all(self._gamma_step(point) >= step + 2 for step in rivals):
                peaks.append(point)
        return peaks[:_CARRIED]

    def _hopeless(self, rung: Portion) -> set[Point]:
        """Return the points that are far behind, unless they are more flexible than the leader.

        More rows favour more flexible models, so those get another chance.
        """
        hopeful = self._within(_HOPELESS, rung)
        tried = {point for point, rows in self.trials if rows == rung.rows} - set(hopeful)
        leader = hopeful[0]
        return {p for p in tried if p.space != leader.space or sum(p.steps) < sum(leader.steps)}

    def search(self, rungs: list[Portion], after_rung: Callable[[Portion], None]) -> None:
        """Scan the first rung, climb on each in turn, and race the leaders on the last."""
        points = [Point(k, steps) for k, space in enumerate(self.spaces) for steps in space.scan()]
        hopeless: set[Point] = set()
        for rung in rungs[:-1]:
            self.attempt(points, rung)
            if not self.ranking(rung):
                return
            for peak in self._peaks(rung, _TIED)[: 2 if rung.rows <= _ALL_ROWS_UP_TO else 1]:
                self._climb(peak, rung, hopeless)
            after_rung(rung)
            points, hopeless = self._peaks(rung, _HOPELESS), self._hopeless(rung)
        self.attempt(self._within(_TIED, rungs[-2])[:_FINALISTS], rungs[-1])
