"""Pipelines and transformed targets: transform a split once, and then search the last step.

Such wrappers may be nested in any order. The *last step* is the estimator inside them all.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm._data.checks import check_matrix
from fastsvm._data.columns import has_columns
from fastsvm._data.matrix import MatrixLike, stacked, value_count
from fastsvm._data.targets import check_weights
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import DecisionValues
from fastsvm._estimators.wrappers import is_pipeline, transforms_target
from fastsvm._model.model_kernels import model_kernel
from fastsvm._parameters import Parameterised, Parameters, clone
from fastsvm._runtime.once import built_once
from fastsvm._search.candidates import Candidates, key_of, paths, shares_kernel_work
from fastsvm._search.evaluation import path_fitting
from fastsvm._search.metadata import by_stage, is_routing
from fastsvm._search.separate_fits import fit_separately
from fastsvm._search.study import EVERYTHING, Fitting, Raw, Scoring, Study, Trial, fresh_for


class Stages(NamedTuple):
    """Some nested wrappers, and the last steps of all the candidates that have those."""

    wrappers: list[Fitted]
    paths: list[Candidates]


def can_be_staged(estimator: Fitted, metadata: Parameters) -> bool:
    """Whether it is known to run as a plain pipeline does, or a plain transformed target."""
    if not type(estimator).__module__.startswith("sklearn."):
        return False
    if transforms_target(estimator):
        return estimator.regressor is not None and not (metadata and is_routing())
    transformed = set(getattr(estimator, "transform_input", None) or ()) if metadata else set()
    is_plain = is_pipeline(estimator) and not transformed & {*metadata, "sample_weight"}
    return is_plain and len(estimator.steps) > 1


def _layers(estimator: Fitted, metadata: Parameters) -> tuple[list[Fitted], str, Fitted]:
    """Return the wrappers from the outside in, the last step's parameter name, and that step."""
    wrappers, names = [], []
    while can_be_staged(estimator, metadata):
        wrappers.append(estimator)
        name, estimator = (
            estimator.steps[-1] if is_pipeline(estimator) else ("regressor", estimator.regressor)
        )
        names.append(name)
    return wrappers, "__".join(names), estimator


def stages_of(
    estimators: Candidates, changes: Mapping[int, Parameters], metadata: Parameters
) -> list[Stages]:
    """Put together the estimators whose `changes` agree on all but the last step."""
    groups: dict[Hashable, dict[int, Parameters]] = {}
    layers = {k: _layers(estimator, metadata) for k, estimator in estimators.items()}
    for k, (_, name, _) in layers.items():
        own = {key: v for key, v in changes[k].items() if f"{key}__".startswith(f"{name}__")}
        earlier = key_of(change for change in changes[k].items() if change[0] not in own)
        groups.setdefault((name, earlier), {})[k] = {
            key.removeprefix(f"{name}__"): value for key, value in own.items()
        }
    return [
        Stages(layers[min(group)][0], paths({k: layers[k][2] for k in group}, group))
        for group in groups.values()
    ]


def _transformed(head: Fitted, X: MatrixLike) -> MatrixLike:
    for _, step in head.steps:
        X = X if step is None or isinstance(step, str) else step.transform(X)
    return X


def _behind_steps(pipeline: Fitted, head: Fitted, last: Fitted) -> Fitted:
    whole = copy.copy(pipeline)
    whole.steps = [*head.steps, (whole.steps[-1][0], last)]
    return whole


def _behind_target(wrapper: Fitted, fitted: Fitted, last: Fitted) -> Fitted:
    whole = copy.copy(fitted)
    whole.regressor, whole.regressor_ = wrapper.regressor, last
    return whole


class _TargetRecorder(Parameterised):
    """Stands in for the regressor of a transformed target, and keeps the targets it is given."""

    def fit(self, X: MatrixLike, y: np.ndarray) -> _TargetRecorder:
        self.y = y
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        raise NotImplementedError  # scikit-learn only checks that it exists


class _Fold:
    """One split inside the wrappers, as a `study` of its training rows, then its test rows."""

    def __init__(self, outer: Study, split: int, wrappers: list[Fitted]) -> None:
        assert outer.raw is not None
        train, test = outer.splits[split]
        self._outer, self._order = outer, np.concatenate([train, test])
        self.training = outer.raw.training(train)._replace(is_pairwise=False)
        self._given = [outer.raw.features(rows, train) for rows in outer.judged_rows(split)]
        self.judged = [fresh_for(wrappers[0], X) for X in self._given]
        #: For each wrapper, a function that puts its fitted self around a fitted estimator.
        self._wraps = [self._enter(wrapper) for wrapper in wrappers]
        y = None if outer.y is None else outer.y[self._order]
        has_other_target = any(map(transforms_target, wrappers))
        if has_other_target:
            # The solver never reads the test rows' targets, so any of the right size will do.
            own = np.asarray(self.training.y, float).reshape(
                len(train), *np.shape(np.asarray(y))[1:]
            )
            y = own[np.arange(len(self._order)) % len(train)]
        self.study = outer._replace(
            y=y,
            splits=[(np.arange(len(train)), np.arange(len(train), len(self._order)))],
            judge=self._judge,
            judge_only_predicts=outer.judge_only_predicts and not has_other_target,
            frame=self.training.X,
            raw=None,
            is_pairwise=False,
        )

    def _enter(self, wrapper: Fitted) -> Callable[[Fitted], Fitted]:
        """Fit a wrapper's own parts, and pass the rows through them."""
        X, y, metadata, _ = self.training
        if transforms_target(wrapper):
            fitted = clone(wrapper).set_params(regressor=_TargetRecorder()).fit(X, y)
            self.training = self.training._replace(y=fitted.regressor_.y)
            return partial(_behind_target, wrapper, fitted)
        head, (early, late) = clone(wrapper)[:-1], by_stage(wrapper, metadata)
        self.training = Raw(head.fit_transform(X, y, **early), y, late, False)
        self.judged = [_transformed(head, rows) for rows in self.judged]
        return partial(_behind_steps, wrapper, head)

    def _judge(self, last: Fitted, X: MatrixLike, rows: np.ndarray) -> object:
        """A user's scorer sees the whole estimator, and the rows as they were given."""
        place, outer = int(rows[0] == 0), self._outer
        if not self.study.judge_only_predicts:
            for wrap in reversed(self._wraps):
                last = wrap(last)
            return outer.judge(last, self._given[place], self._order[rows])
        # A step such as a target encoder gives its training rows other values while it is fitted.
        is_known = place == 0 and type(X) is DecisionValues
        return outer.judge(last, X if is_known else self.judged[place], self._order[rows])

    def shares_kernel_work(self, last: Fitted) -> bool:
        """Whether a last step takes a table of numbers, and no metadata but weights."""
        if not (shares_kernel_work(last) and self.training.metadata.keys() <= {"sample_weight"}):
            return False
        kernel = model_kernel(last.kernel)
        return not (has_columns(self.training.y) or kernel.holds_gil or kernel.is_pairwise)

    @built_once
    def checked(self) -> Study:
        """The study, with its X and its weights."""
        train, test = self.study.splits[0]
        weights = check_weights(self.training.metadata.get("sample_weight"), len(train))
        X = stacked(check_matrix(self.training.X), check_matrix(self.judged[0]))
        return self.study._replace(X=X, weights=np.append(weights, np.zeros(len(test))))


def _failed(study: Study, candidates: Iterable[int], split: int, error: Exception) -> Fitting:
    trials = [Trial(k, split) for k in candidates]
    for trial in trials:
        study.fail(trial, error)
    return Fitting(lambda _: lambda: trials)


def _last_steps(fold: _Fold, path: Candidates) -> Fitting:
    if not fold.shares_kernel_work(next(iter(path.values()))):
        run = partial(fit_separately, fold.study, 0, path, fold.training, fold.judged)
        return Fitting(lambda _: run, values=EVERYTHING)
    fitting = path_fitting(fold.checked, path)
    return fitting._replace(values=fitting.values + value_count(fold.checked.X))


def _on_split(fitting: Fitting, split: int, seconds: float) -> Fitting:
    """Give a fold's trials their split's number, and the time of the earlier steps."""

    def renumbered(score: Scoring) -> list[Trial]:
        trials = score()
        for trial in trials:
            trial.split, trial.fit_seconds = split, trial.fit_seconds + seconds
        return trials

    return fitting._replace(run=lambda share: partial(renumbered, fitting.run(share)))


def staged_fittings(stages: Stages, split: int, study: Study) -> Iterator[Fitting]:
    """Fit the earlier steps on one split, and yield the fittings of the last steps."""
    started = time.perf_counter()
    try:
        fold = _Fold(study, split, stages.wrappers)
    except Exception as error:  # a user's step may raise anything
        yield _failed(study, (k for path in stages.paths for k in path), split, error)
        return
    seconds = time.perf_counter() - started
    for path in stages.paths:
        try:
            fitting = _last_steps(fold, path)
        except (ValueError, TypeError) as error:  # the steps' output is no table of numbers
            fitting = _failed(study, path, split, error)
        yield _on_split(fitting, split, seconds)
