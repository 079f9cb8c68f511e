"""`GridSearch`."""

from __future__ import annotations

import numbers
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.wrappers import machines_in
from fastsvm._parameters import BOOLEAN, Parameters, Rule, one_of
from fastsvm._runtime.monitor import ProgressLine
from fastsvm._search.base import Findings, Search
from fastsvm._search.candidates import draw_seeds
from fastsvm._search.folds import Split, make_splits
from fastsvm._search.metadata import Routed
from fastsvm._search.results import (
    deciding_scores,
    edge_advice,
    list_candidates,
    metric_names,
    pass_on_troubles,
    tabulate,
)
from fastsvm._search.running import running
from fastsvm._search.study import Study, Trial


class GridSearch(Search):
    """Cross-validated search that shares kernel rows between fits and starts each from a neighbour.

    Parameters
    ----------
    estimator : one of fastsvm's estimators, or any estimator that holds one
        Its `n_jobs` and `cache_size` are shared by the whole search, or given to each task of an
        executor.
    param_grid : dict of lists, or list of such dicts
    cv : int, splitter or iterable of (train, test) row numbers, default=5
        A number gives scikit-learn's unshuffled folds, stratified for a classifier.
    scoring : str, callable, or a list or dict of those, optional
        One of scikit-learn's names, or ``scoring(estimator, X, y)``. By default, `score`.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate on all the data, and predict with it. With several
        metrics, the name of the one that decides. A function gets `cv_results_`, and returns the
        best candidate's place.
    executor : concurrent.futures.Executor, optional
        Where to run the tasks, such as a Dask client's ``get_executor()``.
    verbose : bool, default=False
        Show progress, the time remaining and any advice on stderr.
    return_train_score : bool, default=False
        Whether to score the training rows too.
    n_jobs : int, optional
        The threads of the search and its refit. By default, the estimator's own `n_jobs`.
    error_score : float or "raise", default=nan
        The score of a fit that fails, which also gives a warning. "raise" passes its error on.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, refit_time_
        As in scikit-learn's GridSearchCV.
    advice_ : list of str
        Names each parameter whose best value lies on the grid's edge.
    """

    __module__ = "fastsvm"
    _argument_rules = Search._argument_rules | {
        "return_train_score": BOOLEAN,
        "n_jobs": RULES["n_jobs"],
        "error_score": Rule(lambda v: isinstance(v, numbers.Real), "a number") | one_of("raise"),
    }
    # These defaults are for the pickles that lack them.
    return_train_score = False
    n_jobs: int | None = None
    error_score: float | str = np.nan

    def __init__(
        self,
        estimator: Fitted,
        param_grid: Any,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[[Parameters], int] = True,
        executor: Executor | None = None,
        verbose: bool = False,
        return_train_score: bool = False,
        n_jobs: int | None = None,
        error_score: float | str = np.nan,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.refit, self.executor, self.verbose = refit, executor, verbose
        self.return_train_score = return_train_score
        self.n_jobs, self.error_score = n_jobs, error_score

    def _splits(
        self, X: MatrixLike, y: VectorLike, routed: Routed, codes: np.ndarray
    ) -> list[Split]:
        return make_splits(self.cv, X, y, routed.split, codes)

    def _threads_of(self, estimator: Fitted) -> Parameters:
        if self.n_jobs is None:
            return {}
        return {f"{prefix}n_jobs": self.n_jobs for prefix in machines_in(estimator)}

    def _explore(self, X: MatrixLike, y: VectorLike, routed: Routed) -> Findings:
        candidates = list_candidates(self.param_grid)
        estimators = [self._estimator_for(candidate) for candidate in candidates]
        for estimator in estimators:
            estimator.set_params(**self._threads_of(estimator))
        draw_seeds(estimators)
        raises = isinstance(self.error_score, str)
        study = self._study(estimators, X, y, routed, raises)
        study = study._replace(judges_training_rows=bool(self.return_train_score))
        trials = self._run(study, estimators, candidates)
        error_score = np.nan if raises else float(self.error_score)
        pass_on_troubles(candidates, trials, error_score)

        def refitted(place: int) -> tuple[Fitted, Parameters]:
            best = self._estimator_for(candidates[place])
            return best, self._threads_of(best)

        results = tabulate(
            candidates, trials, len(study.splits), study.judges_training_rows, error_score
        )
        return Findings(results, metric_names(trials), len(study.splits), refitted)

    def _run(
        self, study: Study, estimators: list[Fitted], changes: list[Parameters]
    ) -> list[Trial]:
        line, started, trials = ProgressLine(bool(self.verbose)), time.perf_counter(), list[Trial]()
        total = len(estimators) * len(study.splits)

        def report(finished: list[Trial]) -> None:
            trials.extend(finished)
            seconds, done = time.perf_counter() - started, len(trials)
            remaining = seconds * (total - done) / done
            line.show(
                f"{done}/{total} fits, {seconds:.1f} s, about {remaining:.0f} s remaining",
                done == total,
            )

        line.show(f"0/{total} fits")
        with running(study, self.executor) as run:
            run(estimators, changes, report)
        return trials

    def _advice(self) -> list[str]:
        results, best = vars(self)["cv_results_"], vars(self)["best_index_"]
        return edge_advice(results["params"], deciding_scores(self), best)
