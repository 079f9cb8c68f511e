"""What `GridSearch` and `AutoSearch` share: the data's checks, the refit and the fitted search."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastsvm._data.checks import Rows
from fastsvm._data.columns import has_columns
from fastsvm._data.given import Given
from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._data.targets import check_weights
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import Estimator, Fitted, available_if, derived
from fastsvm._estimators.kernel_machine import task_of
from fastsvm._estimators.sklearn_bases import Joinable, with_sklearn_mixin
from fastsvm._estimators.wrappers import last_step, machines_in
from fastsvm._html import Section, card, listing
from fastsvm._model.model_kernels import model_kernel
from fastsvm._parameters import BOOLEAN, NONE, Parameters, Rule, clone
from fastsvm._runtime.monitor import ProgressLine
from fastsvm._search.candidates import shares_kernel_work
from fastsvm._search.folds import Split, strata
from fastsvm._search.metadata import Routed, route, stand_in
from fastsvm._search.results import leading_rows
from fastsvm._search.scoring import Judge
from fastsvm._search.study import Raw, Study
from fastsvm._training.spec import require_square_if_pairwise

Self = TypeVar("Self", bound="Search")


def _best_lacks(method: str) -> Any:
    def reason(search: Search) -> str | None:
        if not search.refit:
            return "when refit=False"
        estimator = getattr(search, "best_estimator_", search.estimator)
        if hasattr(estimator, method):
            return None
        if "proba" in method and any(
            hasattr(m, "probability") for m in machines_in(estimator).values()
        ):
            return "unless the estimator has probability=True"
        return "for this estimator"

    return reason


def _from_best(method: str) -> Any:
    def call(self: Search, X: MatrixLike) -> np.ndarray:
        return getattr(self._best(), method)(X)

    call.__name__, call.__doc__ = method, f"Return `{method}` of the best estimator for X."
    return available_if(_best_lacks(method))(call)


def is_pairwise(estimator: Fitted) -> bool:
    """Whether its X is a precomputed kernel."""
    if isinstance(estimator, Estimator):
        return model_kernel(getattr(estimator, "kernel", None)).is_pairwise
    return (
        hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().input_tags.pairwise
    )


def _count_rows(X: MatrixLike) -> int:
    return (Given(X) if np.iterable(X) and not isinstance(X, str) else Rows(X)).shape[0]


class Findings(NamedTuple):
    """What a search has found out, before it chooses and refits."""

    results: Parameters
    metrics: list[str]
    splits: int
    #: Returns the estimator for a place in `results`, and parameters that hold only for its refit.
    refitted: Callable[[int], tuple[Fitted, Parameters]]


@with_sklearn_mixin("MetaEstimatorMixin")
class Search(Joinable):
    """The base of the searches. A subclass says which candidates to try, and on which splits."""

    _argument_rules: dict[str, Rule] = {
        "refit": BOOLEAN
        | Rule(lambda v: isinstance(v, str) or callable(v), "a metric's name or a function"),
        "executor": NONE
        | Rule(
            lambda value: isinstance(value, Executor),
            "a concurrent.futures.Executor, such as a Dask client's get_executor()",
        ),
    }
    estimator: Fitted
    cv: Any
    scoring: Any
    refit: bool | str | Callable[[Parameters], int]
    executor: Executor | None
    verbose: bool

    def _explore(self, X: MatrixLike, y: VectorLike, routed: Routed) -> Findings:
        raise NotImplementedError

    def _strata(self, kind: str, y: VectorLike, count: int) -> np.ndarray:
        """Number the rows by what the folds should have equal shares of."""
        return strata(kind, y, count)

    def _splits(
        self, X: MatrixLike, y: VectorLike, routed: Routed, codes: np.ndarray
    ) -> list[Split]:
        raise NotImplementedError

    def _advice(self) -> list[str]:
        raise NotImplementedError

    def fit(
        self: Self,
        X: MatrixLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        groups: VectorLike = None,
        **metadata: object,
    ) -> Self:
        """Score the candidates by cross-validation, and fit the best on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or a pipeline's input
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Weights both the fits, or those of a pipeline's last step, and the scores.
        groups : array-like of shape (n_samples,), optional
            For a splitter that needs them.
        **metadata
            For the estimator's `fit`. With scikit-learn's metadata routing, all three go where
            they are requested.

        Returns
        -------
        self
        """
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "get_params"):
            self._kind_of([])
        for name, rule in self._argument_rules.items():
            rule.check(self, name, getattr(self, name))
        routed = route(self, "fit", metadata | {"sample_weight": sample_weight, "groups": groups})
        found = self._explore(X, y, routed)
        fitted: Parameters = {"cv_results_": found.results, "n_splits_": found.splits}
        fitted |= self._choose(found.results, found.metrics)
        if self.refit:
            started, (best, passing) = time.perf_counter(), found.refitted(fitted["best_index_"])
            own = {name: value for name, value in best.get_params().items() if name in passing}
            best.set_params(**passing).fit(X, y, **routed.fit)
            best.set_params(**own)
            fitted |= {"best_estimator_": best, "refit_time_": time.perf_counter() - started}
        self.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")} | fitted
        for line in self.advice_ if self.verbose else ():
            ProgressLine(True).show(line, last=True)
        return self

    def _estimator_for(self, candidate: Parameters) -> Fitted:
        estimator = clone(self.estimator)
        known = estimator.get_params()
        for name in candidate.keys() - known.keys():
            if nested := [key for key in known if key.endswith(f"__{name}")]:
                raise ValueError(
                    f"Invalid parameter {name!r} for this {type(estimator).__name__}. A step's "
                    f"parameter begins with the step's name, as in {nested[0]!r}."
                )
        return estimator.set_params(**clone(candidate))

    def _kind_of(self, estimators: list[Fitted]) -> str:
        """Return the task of the first estimator that holds one of ours."""
        for last in (last_step(each) for each in estimators if machines_in(each)):
            if isinstance(last, Estimator):
                return task_of(last)
            tags = last.__sklearn_tags__() if hasattr(last, "__sklearn_tags__") else None
            own = task_of(next(iter(machines_in(last).values()))) if machines_in(last) else None
            return getattr(tags, "estimator_type", None) or own or "regressor"
        raise TypeError(
            f"{type(self).__name__} needs one of fastsvm's estimators, or an estimator that holds "
            f"one, such as a Pipeline, not {self.estimator!r}."
        )

    def _deciding_metric(self, metrics: list[str]) -> str | None:
        """Return the name in `cv_results_` of the metric that decides, if one does."""
        if callable(self.refit) or (metrics != [""] and not self.refit):
            return None
        if metrics != [""] and self.refit not in metrics:
            raise ValueError(
                f"With several metrics, refit must be one of {metrics}, a function or False, "
                f"not {self.refit!r}."
            )
        return "score" if metrics == [""] else str(self.refit)

    def _choose(self, results: Parameters, metrics: list[str]) -> Parameters:
        """Return the attributes that describe the best candidate."""
        metric, candidates, chosen = self._deciding_metric(metrics), results["params"], {}
        if callable(self.refit):
            best = self.refit(results)
            if not (isinstance(best, (int, np.integer)) and 0 <= best < len(candidates)):
                raise ValueError(
                    f"refit must return a place below {len(candidates)}, not {best!r}."
                )
        elif metric is None:
            return {}
        else:
            best = int(results[f"rank_test_{metric}"].argmin())
            chosen["best_score_"] = float(results[f"mean_test_{metric}"][best])
            if np.isnan(chosen["best_score_"]):
                raise ValueError(f"No candidate has a {metric} on every split.")
        return {"best_index_": best, "best_params_": candidates[best], **chosen}

    def _study(
        self,
        estimators: list[Fitted],
        X: MatrixLike,
        y: VectorLike,
        routed: Routed,
        raises: bool = False,
    ) -> Study:
        kind, first, count = self._kind_of(estimators), estimators[0], _count_rows(X)
        raw, checked = Raw(X, y, routed.fit, is_pairwise(first)), None
        needs_raw = not (
            all(map(shares_kernel_work, estimators)) and routed.fit.keys() <= {"sample_weight"}
        )
        needs_raw |= has_columns(y)  # such a fit shares its kernel rows between its own columns
        if not needs_raw:
            kernels = [model_kernel(each.kernel) for each in estimators]
            rows = min(kernels, key=lambda kernel: (kernel.holds_gil, kernel.takes_counts)).open(X)
            checked, needs_raw = rows.run(0, count), any(kernel.holds_gil for kernel in kernels)
        if raw.is_pairwise:
            require_square_if_pairwise(model_kernel("precomputed"), Rows(X).shape)
        judge = Judge(self.scoring, first, kind, y, count, routed, raises)
        if list(judge.scorers) != [""]:
            self._deciding_metric(list(judge.scorers))  # fails now, not after the search
        # A user's scorer, or a subclass's `predict`, must be given the real rows.
        is_ours = judge.only_predicts and type(first).__module__ == "fastsvm"
        if checked is not None and hasattr(type(X), "iloc") and not (is_ours or raw.is_pairwise):
            judge.frame = X
        codes = self._strata(kind, judge.y, count)
        weights = routed.fit.get("sample_weight") if checked is not None else None
        return Study(
            X=checked,
            y=judge.y,
            weights=None if weights is None else check_weights(weights, count),
            splits=self._splits(X, judge.y, routed, codes),
            judge=judge,
            judge_only_predicts=judge.only_predicts,
            frame=judge.frame,
            raises=raises,
            is_pairwise=raw.is_pairwise,
            raw=raw if needs_raw else None,
        )

    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            raise compatible(NotFittedError)(
                f"This {type(self).__name__} has no best estimator. Call 'fit' with refit=True."
            )
        return vars(self)["best_estimator_"]

    predict = _from_best("predict")
    decision_function = _from_best("decision_function")
    predict_proba = _from_best("predict_proba")
    predict_log_proba = _from_best("predict_log_proba")
    score_samples = _from_best("score_samples")

    def score(
        self,
        X: MatrixLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        **metadata: object,
    ) -> float:
        """Return the best estimator's score, by `scoring`, or by the metric that `refit` names.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or a pipeline's input
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        **metadata
            For the scorer, with scikit-learn's metadata routing.

        Returns
        -------
        float, or a dict of them if there are several metrics and `refit` is a function
        """
        best, count = self._best(), _count_rows(X)
        routed = route(self, "score", metadata | {"sample_weight": sample_weight})
        judge = Judge(self.scoring, best, self._kind_of([best, self.estimator]), y, count, routed)
        verdict: Any = judge(best, X, np.arange(count))
        score = verdict.get("", verdict.get(self.refit, verdict))
        if isinstance(score, str):
            raise ValueError(score)
        return score

    @property
    def advice_(self) -> list[str]:
        """Names each parameter whose best value lies on the grid's edge."""
        if "cv_results_" not in vars(self):
            raise compatible(NotFittedError)(
                f"This {type(self).__name__} is not fitted yet. Call 'fit' first."
            )
        return self._advice() if "best_score_" in vars(self) else []

    def get_metadata_routing(self) -> Any:
        """Return where scikit-learn's metadata routing sends arguments, as for GridSearchCV.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
        """
        return stand_in(self).get_metadata_routing()

    def _repr_html_(self) -> str | None:
        parameters = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        if not self.__sklearn_is_fitted__():
            return card(type(self).__name__, False, [listing("Parameters", parameters, True)])
        best = {k: v for k, v in vars(self).items() if k in ("best_params_", "best_score_")}
        table = Section("Best candidates", leading_rows(self), True, has_header=True)
        sections = listing("Parameters", parameters), listing("Best", best, True), table
        return card(type(self).__name__, True, sections, self.advice_)

    def __sklearn_is_fitted__(self) -> bool:
        return "cv_results_" in vars(self)

    @property
    def classes_(self) -> np.ndarray:
        """The best estimator's classes."""
        return self._best().classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features seen by `fit`."""
        return self._best().n_features_in_

    @derived
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features seen by `fit`, if they had any."""
        return self._best().feature_names_in_

    def __sklearn_tags__(self) -> Any:
        return self.estimator.__sklearn_tags__()

    def __sklearn_clone__(self: Self) -> Self:
        shared = self.get_params(deep=False)  # an executor cannot be copied
        return self._configured_alike(type(self)(**shared | {"estimator": clone(self.estimator)}))

    def __getstate__(self) -> Parameters:
        return vars(self) | {"executor": None}

    def __setstate__(self, state: Parameters) -> None:
        vars(self).update(state)  # scikit-learn's would look for its own version in the state
