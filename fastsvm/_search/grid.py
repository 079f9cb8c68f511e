"""`GridSearch`."""

from __future__ import annotations

import time
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._data.targets import check_labels, check_vector, check_weights, require_labels
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import Fitted, available_if
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, task_of
from fastsvm._model.model_kernels import model_kernel
from fastsvm._parameters import BOOLEAN, NONE, Parameterised, Parameters, Rule, clone
from fastsvm._runtime.monitor import ProgressLine
from fastsvm._search import tasks
from fastsvm._search.folds import make_splits
from fastsvm._search.results import list_candidates, pass_on_troubles, tabulate
from fastsvm._search.scoring import OWN_SCORERS, resolve_scorer
from fastsvm._search.study import Study, Trial
from fastsvm._training.spec import require_square_if_pairwise


def _best_lacks(method: str) -> Any:
    def reason(search: GridSearch) -> str | None:
        if not search.refit:
            return "when refit=False"
        estimator = getattr(search, "best_estimator_", search.estimator)
        return None if hasattr(estimator, method) else "for this estimator"

    return reason


def _from_best(method: str) -> Any:
    def call(self: GridSearch, X: MatrixLike) -> np.ndarray:
        return getattr(self._best(), method)(X)

    call.__name__, call.__doc__ = method, f"Return `{method}` of the best estimator for X."
    return available_if(_best_lacks(method))(call)


_EXECUTOR = NONE | Rule(
    lambda value: isinstance(value, Executor),
    "a concurrent.futures.Executor, such as a Dask client's get_executor()",
)


def _checked_truth(
    kind: str, scorer: Any, y: VectorLike, weights: VectorLike, count: int
) -> tuple[Any, Any]:
    """Return y and the weights. Only a user's scorer of a one-class machine can do without y."""
    if y is None and kind == "outlier_detector" and scorer in OWN_SCORERS:
        raise ValueError("This scoring needs y: 1 for each inlier and -1 for each outlier.")
    y = None if y is None and kind == "outlier_detector" else check_vector(y, count)
    if y is not None and kind != "regressor" and scorer in OWN_SCORERS:
        require_labels(y)
    return y, None if weights is None else check_weights(weights, count)


class GridSearch(Parameterised):
    """Cross-validated search that shares kernel rows between fits and starts each from a neighbour.

    Parameters
    ----------
    estimator : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        Its `n_jobs` and `cache_size` are shared by the whole search, or given to each task of an
        executor.
    param_grid : dict of lists, or list of such dicts
    cv : int, splitter or iterable of (train, test) row numbers, default=5
        A number gives scikit-learn's unshuffled folds, stratified for a classifier.
    scoring : str or callable, optional
        One of scikit-learn's names, or ``scoring(estimator, X, y)``. By default, `score`.
    refit : bool, default=True
        Whether to fit the best candidate on all the data, and predict with it.
    executor : concurrent.futures.Executor, optional
        Where to run the tasks, such as a Dask client's ``get_executor()``.
    verbose : bool, default=False
        Show progress and the time remaining on stderr.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, refit_time_
        As in scikit-learn's GridSearchCV. A candidate that fails scores NaN, with a warning.
    """

    __module__ = "fastsvm"

    def __init__(
        self,
        estimator: Fitted,
        param_grid: Any,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool = True,
        executor: Executor | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.refit, self.executor, self.verbose = refit, executor, verbose

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        groups: VectorLike = None,
    ) -> GridSearch:
        """Score every candidate on every split.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weights both the fits and the scores.
        groups : array-like of shape (n_samples,), optional
            For a splitter that needs them.

        Returns
        -------
        self
        """
        if not isinstance(self.estimator, KernelMachine):
            raise TypeError(
                f"GridSearch needs one of fastsvm's kernel machines, not {self.estimator!r}."
            )
        BOOLEAN.check(self, "refit", self.refit)
        _EXECUTOR.check(self, "executor", self.executor)
        candidates = list_candidates(self.param_grid)
        estimators = [
            clone(self.estimator).set_params(**clone(candidate)) for candidate in candidates
        ]
        study = self._study(estimators, X, y, sample_weight, groups)
        trials = self._run(study, tasks.cut_into_tasks(estimators, candidates), len(candidates))
        pass_on_troubles(candidates, trials)
        results = tabulate(candidates, trials)
        best = int(results["rank_test_score"].argmin())
        fitted = {"cv_results_": results, "n_splits_": len(study.splits), "best_index_": best}
        fitted |= {
            "best_params_": candidates[best],
            "best_score_": float(results["mean_test_score"][best]),
        }
        if self.refit:
            started = time.perf_counter()
            fitted["best_estimator_"] = estimators[best].fit(X, y, sample_weight)
            fitted["refit_time_"] = time.perf_counter() - started
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | fitted
        return self

    def _study(
        self,
        estimators: list[KernelMachine],
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike,
        groups: VectorLike,
    ) -> Study:
        estimator, kernels = estimators[0], [model_kernel(each.kernel) for each in estimators]
        kernel = min(kernels, key=lambda kernel: kernel.holds_gil)
        has_functions = any(kernel.holds_gil for kernel in kernels)
        rows, kind = kernel.open(X), task_of(estimator)
        count, scorer = rows.shape[0], resolve_scorer(self.scoring, estimator)
        require_square_if_pairwise(kernel, rows.shape)
        given_y, (y, weights) = y, _checked_truth(kind, scorer, y, sample_weight, count)
        codes = check_labels(y, count)[1] if kind == "classifier" else np.zeros(count, np.int64)
        splits = make_splits(self.cv, X, y, groups, codes)
        # A user's scorer, or a subclass's `predict`, must be given the real rows.
        is_own = scorer in OWN_SCORERS and type(estimator).__module__ == "fastsvm"
        X_frame = X if hasattr(type(X), "iloc") and not (is_own or kernel.is_pairwise) else None
        y_frame = given_y if hasattr(type(given_y), "iloc") and scorer not in OWN_SCORERS else None
        return Study(
            rows.run(0, count),
            y,
            weights,
            splits,
            scorer,
            is_own,
            (X_frame, y_frame),
            X if has_functions else None,
        )

    def _run(self, study: Study, work: list[tasks.Task], candidates: int) -> list[Trial]:
        line, started, trials = ProgressLine(bool(self.verbose)), time.perf_counter(), list[Trial]()
        total = candidates * len(study.splits)

        def report(finished: list[Trial]) -> None:
            trials.extend(finished)
            seconds, done = time.perf_counter() - started, len(trials)
            remaining = seconds * (total - done) / done
            line.show(
                f"{done}/{total} fits, {seconds:.1f} s, about {remaining:.0f} s remaining",
                done == total,
            )

        line.show(f"0/{total} fits")
        tasks.run(study, work, self.executor, report)
        return trials

    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            raise compatible(NotFittedError)(
                "This GridSearch has no best estimator. Call 'fit' with refit=True."
            )
        return vars(self)["best_estimator_"]

    predict = _from_best("predict")
    decision_function = _from_best("decision_function")
    predict_proba = _from_best("predict_proba")
    predict_log_proba = _from_best("predict_log_proba")
    score_samples = _from_best("score_samples")

    def score(self, X: MatrixLike, y: VectorLike = None, sample_weight: VectorLike = None) -> float:
        """Return the best estimator's score, by `scoring`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        best = self._best()
        scorer, count = (
            resolve_scorer(self.scoring, best),
            model_of(best).kernel.open(X, model_of(best).vectors).shape[0],
        )
        truth = _checked_truth(task_of(best), scorer, y, sample_weight, count)
        return float(scorer(best, X, *truth))

    @property
    def classes_(self) -> np.ndarray:
        """The best estimator's classes."""
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features seen by `fit`."""
        return self._best().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features seen by `fit`, if they had any."""
        return self._best().feature_names_in_

    def __sklearn_tags__(self) -> Any:
        return self.estimator.__sklearn_tags__()

    def __sklearn_clone__(self) -> GridSearch:
        shared = self.get_params(deep=False)  # an executor cannot be copied
        return self._configured_alike(type(self)(**shared | {"estimator": clone(self.estimator)}))

    def __getstate__(self) -> Parameters:
        return vars(self) | {"executor": None}
