"""Fit and score candidates that differ only in C, nu or epsilon, on every split.

A split is a weighting of all the rows in which the test rows have none. So all these fits are
problems on the same rows and kernel: they share its rows, and each starts from its neighbour.
Whatever depends on the data, such as gamma="scale", is planned from a split's training rows alone.
"""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import Csr
from fastsvm._estimators.kernel_machine import DecisionValues, KernelMachine, Plan
from fastsvm._model.training import Calibration, Data, Request, Trained, train
from fastsvm._parameters import clone
from fastsvm._search.folds import Split
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Settings

_MOST_VARIABLES = 2**21  # in the problems that are alive at once


class Study(NamedTuple):
    """What every task of a search needs."""

    X: Any
    y: np.ndarray | None
    weights: np.ndarray | None
    splits: list[Split]
    judge: Callable[[Any, Any, Any, Any], Any]  # as `scoring.Scorer`
    #: Whether the judge does nothing with its X but hand it to the estimator.
    judge_only_predicts: bool


@dataclasses.dataclass
class Trial:
    """One candidate on one split."""

    candidate: int
    split: int
    verdict: Any = np.nan
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    error: str | None = None
    warnings: list[tuple[str, type[Warning]]] = dataclasses.field(default_factory=list)


class _Fit(NamedTuple):
    trial: Trial
    estimator: KernelMachine
    plan: Plan


def _part(study: Study, rows: np.ndarray, train_rows: np.ndarray, kernel: Any) -> tuple[Any, ...]:
    """Return X, y and the weights of some rows; a precomputed kernel keeps the training columns."""
    X = study.X[rows]
    if isinstance(kernel, str) and kernel == "precomputed":
        X = np.ascontiguousarray((X.toarray() if isinstance(X, Csr) else X)[:, train_rows])
    return X, *(None if values is None else values[rows] for values in (study.y, study.weights))


def _plan_split(
    study: Study, candidates: dict[int, KernelMachine], split: int, trials: list[Trial]
) -> Iterator[_Fit]:
    rows = study.splits[split][0]
    data = _part(study, rows, rows, next(iter(candidates.values())).kernel)
    for candidate, template in candidates.items():
        trials.append(trial := Trial(candidate, split))
        estimator = clone(template)
        try:
            estimator._check_parameters()
            plan = estimator._plan(*data)
        except (ValueError, TypeError) as error:
            trial.error = str(error)
        else:
            plan.attributes.update(estimator._describe_input(None, data[0].shape))
            yield _Fit(trial, estimator, plan)


def _can_share(first: _Fit, second: _Fit) -> bool:
    """A limit on work would cut a warm start off somewhere else than a fit alone."""
    classes = (fit.plan.attributes.get("classes_", []) for fit in (first, second))
    is_limited = first.estimator.max_iter >= 0 or first.estimator.max_time is not None
    return not is_limited and first.plan.kernel == second.plan.kernel and np.array_equal(*classes)


def _on_all_rows(study: Study, fits: list[_Fit]) -> tuple[Data, list[Request]]:
    """Restate fits on their training rows as requests on all the rows."""
    count, first = len(study.X), fits[0].plan.data
    y, requests, latest = np.zeros(count, first.y.dtype), [], dict[int, int]()
    for k, (trial, _, plan) in enumerate(fits):
        (rows, test_rows), request = study.splits[trial.split], plan.request
        y[rows[request.weights > 0]] = plan.data.y[request.weights > 0]
        if request.calibration is not None:
            folds = np.full(count, -1)
            folds[rows] = request.calibration.folds
            request = request._replace(
                calibration=Calibration(
                    folds, np.bincount(rows, request.calibration.weights, count)
                )
            )
        # A split's first candidate starts from itself on the last split, and others from the last.
        follows = k > 0 and fits[k - 1].trial.split == trial.split
        back = 1 if follows else k - latest.get(trial.candidate, max(k - 1, 0))
        weights = np.bincount(rows, request.weights, count)
        held_out = test_rows if study.judge_only_predicts else None
        requests.append(request._replace(weights=weights, back=back, held_out=held_out))
        latest[trial.candidate] = k
    return Data(study.X, y, first.class_count), requests


def _on_own_rows(trained: Trained, rows: np.ndarray, count: int) -> Trained:
    """Number a model's support vectors by their places among the training rows."""
    places, model = np.zeros(count, np.int32), trained.model
    places[rows] = np.arange(len(rows))
    width = len(rows) if isinstance(model.kernel, str) else model.n_features
    return trained._replace(
        model=dataclasses.replace(model, support=places[model.support], n_features=width)
    )


def _train(study: Study, fits: list[_Fit], settings: Settings) -> list[Trained]:
    plan, monitor = fits[0].plan, Monitor(fits[0].estimator.max_time)
    if len(fits) == 1:
        return train(plan.kernel, plan.data, [plan.request], settings, monitor)
    models = train(plan.kernel, *_on_all_rows(study, fits), settings, monitor)
    return [
        _on_own_rows(m, study.splits[fit.trial.split][0], len(study.X))
        for m, fit in zip(models, fits)
    ]


def _fit_and_score(study: Study, fits: list[_Fit], limits: dict[str, Any]) -> None:
    started = time.perf_counter()
    try:
        models = _train(study, fits, fits[0].estimator._settings()._replace(**limits))
    except (ValueError, TypeError, ArithmeticError) as error:
        for fit in fits:  # alone, each shows whether the fault was its own
            if len(fits) > 1:
                _fit_and_score(study, [fit], limits)
            else:
                fit.trial.error = str(error)
        return
    seconds, efforts = time.perf_counter() - started, [1 + m.work.iterations for m in models]
    for fit, trained, effort in zip(fits, models, efforts):
        fit.trial.fit_seconds = seconds * effort / sum(efforts)
        _score(study, fit, trained, limits["threads"])


def _score(study: Study, fit: _Fit, trained: Trained, threads: int) -> None:
    trial, estimator, plan = fit
    train_rows, test_rows = study.splits[trial.split]
    started, estimator.n_jobs = time.perf_counter(), threads
    try:
        estimator._adopt(
            plan, trained, trial.fit_seconds, lambda *warning: trial.warnings.append(warning)
        )
        X, *truth = _part(study, test_rows, train_rows, plan.kernel)
        X = X if trained.held_out_values is None else DecisionValues(trained.held_out_values)
        trial.verdict = study.judge(estimator, X, *truth)
    except Exception as error:  # a user's scorer may raise anything
        trial.error = str(error) or repr(error)
    trial.score_seconds = time.perf_counter() - started


def evaluate(
    study: Study, candidates: dict[int, KernelMachine], limits: Callable[[Settings], dict[str, Any]]
) -> list[Trial]:
    """Run a task. `limits` says what of the estimator's cache and threads it may use."""
    trials: list[Trial] = []
    fits = itertools.chain.from_iterable(
        _plan_split(study, candidates, k, trials) for k in range(len(study.splits))
    )
    group: list[_Fit] = []
    for fit in itertools.chain(fits, [None]):
        rows = len(study.X) * max(group[0].plan.data.class_count - 1, 2) if group else 0
        if group and (
            fit is None or not _can_share(group[0], fit) or len(group) * rows > _MOST_VARIABLES
        ):
            _fit_and_score(study, group, limits(group[0].estimator._settings()))
            group = []
        group += [fit] if fit else []
    return trials
