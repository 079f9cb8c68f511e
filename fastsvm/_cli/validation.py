"""LIBSVM's cross-validation, and its figures for regression."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fastsvm._cli.problem import Problem
from fastsvm._data.matrix import MatrixLike
from fastsvm._errors import warn
from fastsvm._estimators.base import Fitted
from fastsvm._model.probability import stratified_folds
from fastsvm._parameters import Parameters, clone
from fastsvm._search.folds import splits_of
from fastsvm._search.running import running
from fastsvm._search.study import Study, Trial

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def _predict(model: Fitted, X: MatrixLike, *_: object) -> np.ndarray:
    if getattr(model, "probability", False):
        return model.classes_[model.predict_proba(X).argmax(axis=1)]
    return model.predict(X)


def _held_out_predictions(study: Study, trials: list[Trial]) -> np.ndarray:
    assert study.y is not None
    predicted = np.empty(len(study.y))
    for trial in trials:
        train, test = study.splits[trial.split]
        is_one_class = study.y.dtype.kind == "i" and np.ptp(study.y[train]) == 0
        if trial.error and not is_one_class:
            raise ValueError(trial.error)
        predicted[test] = study.y[train[0]] if is_one_class else trial.verdicts[0]
    for message, kind in [warning for trial in trials for warning in trial.warnings][:1]:
        warn(message, kind)
    return predicted


def cross_validate(
    problem: Problem,
    changes: Sequence[Parameters],
    folds: int,
    report: Callable[[int, np.ndarray], None],
) -> None:
    """Report each change of parameters, by number, once its held-out predictions are ready."""
    count = len(problem.y)
    if folds > count:
        warn(f"# folds ({folds}) > # data ({count}). Will use leave-one-out cross validation.")
    codes = problem.y if len(problem.labels) else np.zeros(count, np.int64)
    folds = min(folds, count)
    if folds < 2:
        raise ValueError("Cross validation needs at least two rows.")
    splits = splits_of(stratified_folds(codes, np.random.RandomState(0), folds), folds)
    study = Study(problem.X, problem.y, None, splits, _predict, judge_only_predicts=True)
    estimators = [clone(problem.estimator).set_params(**change) for change in changes]

    def finish(trials: list[Trial]) -> None:
        for candidate in dict.fromkeys(trial.candidate for trial in trials):
            own = [trial for trial in trials if trial.candidate == candidate]
            report(candidate, _held_out_predictions(study, own))

    with running(study, None) as run:
        run(estimators, changes, finish)


def regression_figures(predicted: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the mean squared error and the squared correlation."""
    a, b = predicted - predicted.mean(), y - y.mean()
    with np.errstate(all="ignore"):
        correlation = (a * b).sum() ** 2 / (a * a).sum() / (b * b).sum()
        return float(np.mean((predicted - y) ** 2)), float(correlation)
