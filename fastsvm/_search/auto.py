"""`AutoSearch`: its folds, its time limit and its results. `climb` has its method."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastsvm._data.columns import check_label_columns, rarest_labels
from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._errors import FitFailedWarning, warn
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.wrappers import last_step, machines_in
from fastsvm._parameters import Parameters, Seed, clone, random_source
from fastsvm._runtime.monitor import Monitor
from fastsvm._search.base import Findings, Search, is_pairwise
from fastsvm._search.blind_scores import watching_labels
from fastsvm._search.candidates import draw_seeds
from fastsvm._search.climb import Climber, Point, rungs_of
from fastsvm._search.folds import Split, in_sampling_order, make_splits, shuffled_splits
from fastsvm._search.metadata import Routed
from fastsvm._search.results import (
    deciding_scores,
    edge_advice,
    fault_of,
    metric_names,
    score_in,
    tabulate,
)
from fastsvm._search.running import Run, running
from fastsvm._search.space import Axis, Space, space_of, variants
from fastsvm._search.study import Portion, Raw, Study, Trial

#: However late it is, the final fit gets this many seconds, in which a subsample can be fitted.
_LEAST_REFIT_SECONDS = 0.2


def _spaces(
    estimators: list[Fitted],
    choices: list[tuple[Parameters, list[Axis]]],
    raw: Raw,
    rows: np.ndarray,
) -> list[Space]:
    """Measure each estimator's space on some rows. If one of several cannot be, its trials fail."""
    spaces = []
    for estimator, (fixed, given) in zip(estimators, choices):
        try:
            spaces.append(space_of(estimator, fixed, given, raw, rows))
        except (ValueError, TypeError):
            if len(estimators) == 1:
                raise
            spaces.append(Space(fixed, estimator, [], {}))
    return spaces


def _without_probabilities(space: Space) -> Space:
    """Return the space whose trials fit no probabilities, if only a scorer could want them."""
    last = last_step(space.estimator)
    names = [f"{p}probability" for p, each in machines_in(space.estimator).items() if each is last]
    if not (names and getattr(last, "probability", False) is True):
        return space
    return space._replace(rough=space.rough | {names[0]: False})


class AutoSearch(Search):
    """Cross-validated search that finds its own ranges for C or nu, gamma and epsilon.

    It takes their scales from the data, explores on growing subsamples, and fits the best point on
    all the rows. Among points that score alike, it takes the cheaper model.

    Parameters
    ----------
    estimator : one of fastsvm's classifiers or regressors, or any estimator that holds one
    param_grid : dict of lists, or list of such dicts, optional
        Other things to try, such as kernels. Numbers for C, nu, gamma or epsilon fix its range.
    cv : int, splitter or iterable of (train, test) row numbers, optional
        A number of folds, by default five. Those are shuffled and stratified, and keep each of
        `groups` whole. Every subsample lies within its own split.
    scoring : str, callable, or a list or dict of those, optional
        As for `GridSearch`. The metric that `refit` names steers the search, or else the first.
    refit : bool, str or callable, default=True
        As for `GridSearch`.
    max_time : float, optional
        The seconds for the search and its refit together, after which it has the best so far.
    random_state : int or RandomState, default=0
        Decides the folds, the subsamples, and each `random_state` of the estimator that is None.
    executor : concurrent.futures.Executor, optional
        Where to run the tasks, such as a Dask client's ``get_executor()``.
    verbose : bool, default=False
        Show the best point so far, and any advice, on stderr.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, n_splits_, refit_time_
        As in scikit-learn's GridSearchCV.
    cv_results_ : dict of arrays
        It has an entry for each point and each size of subsample. "n_resources" is the number of
        training rows, and a split that was not needed has the score NaN. Ranks favour the entries
        with the most rows and splits.
    advice_ : list of str
        Names each parameter whose best value lies on the edge of a range that was fixed.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import SVC, AutoSearch
    >>> X = np.random.default_rng(0).uniform(0, 1000, size=(400, 2))
    >>> AutoSearch(SVC()).fit(X, X[:, 0] % 400 < 200).best_score_ > 0.9
    True
    """

    __module__ = "fastsvm"
    _argument_rules = Search._argument_rules | {
        name: RULES[name] for name in ("max_time", "random_state")
    }

    def __init__(
        self,
        estimator: Fitted,
        param_grid: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        refit: bool | str | Callable[[Parameters], int] = True,
        max_time: float | None = None,
        random_state: Seed = 0,
        executor: Executor | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.refit, self.max_time, self.random_state = refit, max_time, random_state
        self.executor, self.verbose = executor, verbose

    @property
    def _has_own_folds(self) -> bool:
        return self.cv is None or isinstance(self.cv, (int, np.integer))

    def _steering_metric(self, metrics: list[str]) -> str:
        """Return the metric that the search follows: the one that `refit` names, or the first."""
        return str(self.refit) if self.refit in metrics else metrics[0]

    def _strata(self, kind: str, y: VectorLike, count: int) -> np.ndarray:
        if kind == "classifier" and np.ndim(y) == 2:
            return rarest_labels(check_label_columns(y, count))
        return super()._strata(kind, y, count)

    def _splits(
        self, X: MatrixLike, y: VectorLike, routed: Routed, codes: np.ndarray
    ) -> list[Split]:
        random = random_source(self.random_state)
        if self._has_own_folds:
            # Some scorers need every class in every fold.
            needs_all = self.scoring is not None
            splits = shuffled_splits(self.cv, codes, routed.split.get("groups"), needs_all, random)
        else:
            splits = make_splits(self.cv, X, y, routed.split, codes)
        return in_sampling_order(splits, codes, routed.score.get("sample_weight"), random)

    def _explore(self, X: MatrixLike, y: VectorLike, routed: Routed) -> Findings:
        monitor, choices = Monitor(self.max_time, bool(self.verbose)), variants(self.param_grid)
        estimators = [self._estimator_for(fixed) for fixed, _ in choices]
        draw_seeds(estimators, random_source(self.random_state))
        kind = self._kind_of(estimators)
        if kind == "outlier_detector":
            raise TypeError(
                "AutoSearch needs an estimator that learns from labels. For OneClassSVM, give "
                "GridSearch a grid and a scoring."
            )
        study = self._study(estimators, X, y, routed)._replace(is_quiet=True)
        if kind == "classifier":
            study = watching_labels(study, self.scoring, self._steering_metric)
        assert study.y is not None
        classes = 1 + int(self._strata(kind, study.y, len(study.y)).max())
        rungs = rungs_of(study.splits, classes, uses_all_splits=self.cv is not None)
        raw = Raw(X, y, routed.fit, is_pairwise(estimators[0]))
        spaces = _spaces(estimators, choices, raw, rungs[0].of(study.splits)[0][0])
        with running(study, self.executor) as run:
            climber = self._climber(spaces, run, rungs[0], monitor)
            climber.search(rungs, lambda rung: self._take_stock(climber, rung, study, monitor))
        return self._findings(climber, rungs, len(study.splits), monitor)

    def _climber(self, spaces: list[Space], run: Run, rung: Portion, monitor: Monitor) -> Climber:
        """Return a climber that has tried the centre of each space, however short the time is.

        Probabilities are left out of the trials, unless scoring then fails.
        """
        metric = [""]

        def score_of(trial: Trial) -> float:
            return score_in(trial, metric[0])

        climber = Climber([_without_probabilities(each) for each in spaces], run, score_of, monitor)
        centres = [Point(k, space.centre()) for k, space in enumerate(spaces)]
        climber.attempt(centres, rung, is_timed=False)
        for point in centres:
            has_failed = any(map(fault_of, climber.trials[point, rung.rows].values()))
            if has_failed and climber.spaces[point.space] is not spaces[point.space]:
                climber.spaces[point.space] = spaces[point.space]
                del climber.trials[point, rung.rows]
        climber.attempt(centres, rung, is_timed=False)
        names = metric_names([t for own in climber.trials.values() for t in own.values()]) or [""]
        self._deciding_metric(names)  # fails now, not after the search
        metric[0] = self._steering_metric(names)
        climber.reserved_seconds = (
            monitor.seconds_left / 4 if self.refit and monitor.is_timed else 0
        )
        return climber

    def _take_stock(self, climber: Climber, rung: Portion, study: Study, monitor: Monitor) -> None:
        """Show the leader, and set time aside to fit it on all the rows."""
        best = climber.ranking(rung)[0]
        values = (
            f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v!r}"
            for k, v in climber.parameters(best).items()
        )
        fits = sum(map(len, climber.trials.values()))
        monitor.say(
            f"{fits} fits, {monitor.seconds:.1f} s: on {rung.rows} rows, the best score is "
            f"{climber.score(best, rung):.4g}, with {', '.join(values)}"
        )
        if self.refit and self.max_time is not None:
            assert study.y is not None
            seconds = max(trial.fit_seconds for trial in climber.trials[best, rung.rows].values())
            # The final fit is certified to a finer tolerance, which about doubles its time.
            expected = 2 * seconds * (len(study.y) / rung.rows) ** 2
            climber.reserved_seconds = min(max(expected, self.max_time / 10), self.max_time / 2)

    def _findings(
        self, climber: Climber, rungs: list[Portion], splits: int, monitor: Monitor
    ) -> Findings:
        entries = list(climber.trials)
        ranked = [(point, rung.rows) for rung in rungs[::-1] for point in climber.ranking(rung)]
        ranks = {entry: k for k, entry in enumerate(dict.fromkeys(ranked), 1)}
        _pass_on_failures(climber, {point.space for point, _ in ranks})
        trials = [
            dataclasses.replace(trial, candidate=k)
            for k, entry in enumerate(entries)
            for trial in climber.trials[entry].values()
        ]
        results = tabulate([climber.parameters(point) for point, _ in entries], trials, splits)
        results["n_resources"] = np.array([rows for _, rows in entries])
        metrics = metric_names(trials)
        steering = self._steering_metric(metrics)
        by_entry = [ranks.get(entry, len(ranks) + 1) for entry in entries]
        results[f"rank_test_{steering or 'score'}"] = np.array(by_entry, np.int32)

        def refitted(place: int) -> tuple[Fitted, Parameters]:
            point = entries[place][0]
            space = climber.spaces[point.space]
            best = clone(space.estimator).set_params(**space.parameters(point.steps))
            seconds = max(monitor.seconds_left, _LEAST_REFIT_SECONDS)
            limits = {
                f"{prefix}max_time": min(seconds, math.inf if m.max_time is None else m.max_time)
                for prefix, m in machines_in(best).items()
            }
            return best, limits if monitor.is_timed else {}

        return Findings(results, metrics, splits, refitted)

    def _advice(self) -> list[str]:
        results, best = vars(self)["cv_results_"], vars(self)["best_index_"]
        ranges = {axis.name: axis.given for _, axes in variants(self.param_grid) for axis in axes}
        at_ends = [
            name
            for name, value in results["params"][best].items()
            if name in ranges and value in (ranges[name][0], ranges[name][-1])
        ]
        alike = np.flatnonzero(results["n_resources"] == results["n_resources"][best])
        candidates = [{n: results["params"][k].get(n) for n in at_ends} for k in alike]
        scores, place = deciding_scores(self)[alike], alike.tolist().index(best)
        return edge_advice(candidates, scores, place, ranges)


def _pass_on_failures(climber: Climber, working: set[int]) -> None:
    """Warn of each space in which every point failed, or raise if that is all of them."""
    failures: dict[int, str] = {}
    for (point, _), own in climber.trials.items():
        if point.space not in working:
            fault = next(filter(None, map(fault_of, own.values())), "the score is not finite")
            failures.setdefault(point.space, f"{climber.parameters(point)}: {fault}")
    if not working:
        raise ValueError(f"All the candidates failed. The first is {failures[0]}")
    if failures:
        warn(
            "Some candidates failed, and score NaN:\n" + "\n".join(failures.values()),
            FitFailedWarning,
        )
