"""Fit and score candidates that differ only in C, nu or epsilon, on every split.

A split is a weighting of all the rows in which the test rows have none. So all these fits are
problems on the same rows and kernel: they share its rows, and each starts from its neighbour.
Whatever depends on the data, such as gamma="scale", is planned from a split's training rows alone.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastsvm._estimators.kernel_machine import DecisionValues, KernelMachine, Plan
from fastsvm._model.kernel_kinds import is_precomputed
from fastsvm._model.request import Calibration, Data, Request, Trained
from fastsvm._model.training import train
from fastsvm._search.study import Study, Trial
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Settings

_MOST_VARIABLES = 2**20  # in the problems that are alive at once


class _Fit(NamedTuple):
    trial: Trial
    estimator: KernelMachine
    plan: Plan


def _plan_split(
    study: Study, estimators: dict[int, KernelMachine], trials: list[Trial]
) -> Iterator[_Fit]:
    """Plan one split's trials; those that cannot be fitted get their error instead."""
    shared: Plan | None = None
    for trial in trials:
        estimator, rows = estimators[trial.candidate], study.splits[trial.split][0]
        try:
            estimator._check_parameters()
            if shared is None:
                X = study.features(rows, trial.split, estimator.kernel)
                shared = estimator._plan(X, *study.truth(rows))
                shared.attributes.update(estimator._describe_input(study.frames[0], X.shape))
            plan = estimator._formulate(shared)
        except (ValueError, TypeError) as error:
            trial.error = str(error)
        else:
            yield _Fit(trial, estimator, plan)


def _must_run_alone(study: Study, fit: _Fit) -> bool:
    """Whether a fit would end otherwise in company.

    A limit on work would cut a warm start off somewhere else, and the copies of a repeated row
    could not lie in different folds of a calibration.
    """
    if fit.estimator.max_iter >= 0 or fit.estimator.max_time is not None:
        return True
    rows = study.splits[fit.trial.split][0]
    return fit.plan.request.calibration is not None and bool(np.bincount(rows).max() > 1)


def _can_share(study: Study, first: _Fit, second: _Fit) -> bool:
    classes = (fit.plan.attributes.get("classes_", []) for fit in (first, second))
    are_alike = first.plan.kernel == second.plan.kernel and np.array_equal(*classes)
    return are_alike and not (_must_run_alone(study, first) or _must_run_alone(study, second))


def _groups(study: Study, fits: Iterable[_Fit]) -> Iterator[list[_Fit]]:
    """Gather the runs of fits that can be trained together."""
    group: list[_Fit] = []
    for fit in fits:
        variables = len(group) * len(study.X) * max(fit.plan.data.class_count - 1, 2)
        if group and not (_can_share(study, group[0], fit) and variables <= _MOST_VARIABLES):
            yield group
            group = []
        group.append(fit)
    if group:
        yield group


def _request_on_all_rows(study: Study, fit: _Fit, back: int) -> Request:
    (rows, test_rows), count = study.splits[fit.trial.split], len(study.X)
    request, calibration = fit.plan.request, fit.plan.request.calibration
    if calibration is not None:
        folds = np.full(count, -1)
        folds[rows] = calibration.folds
        calibration = Calibration(folds, np.bincount(rows, calibration.weights, count))
    held_out = test_rows if study.judge_only_predicts else None
    weights = np.bincount(rows, request.weights, count)
    return Request(request.formulation, weights, back, calibration=calibration, held_out=held_out)


def _on_all_rows(study: Study, fits: list[_Fit]) -> tuple[Data, list[Request]]:
    """Restate fits on their training rows as requests on all the rows.

    A split's first candidate starts from its fit to the last split, and each other from the last.
    """
    first = fits[0].plan.data
    y, requests, latest = np.zeros(len(study.X), first.y.dtype), [], dict[int, int]()
    for k, (trial, _, plan) in enumerate(fits):
        back = 1
        if k == 0 or fits[k - 1].trial.split != trial.split:
            used = plan.request.weights > 0
            y[study.splits[trial.split][0][used]] = plan.data.y[used]
            back = k - latest.get(trial.candidate, max(k - 1, 0))
        requests.append(_request_on_all_rows(study, fits[k], back))
        latest[trial.candidate] = k
    return Data(study.X, y, first.class_count), requests


def _on_own_rows(trained: Trained, rows: np.ndarray, count: int) -> Trained:
    """Number a model's support vectors by their places among the training rows."""
    places, model = np.zeros(count, np.int32), trained.model
    places[rows] = np.arange(len(rows))
    width = len(rows) if is_precomputed(model.kernel) else model.n_features
    model = dataclasses.replace(model, support=places[model.support], n_features=width)
    return trained._replace(model=model)


def _train(study: Study, fits: list[_Fit], settings: Settings) -> Iterator[Trained]:
    """Train all the fits now, but hand out their models one at a time."""
    plan, monitor = fits[0].plan, Monitor(fits[0].estimator.max_time)
    if len(fits) == 1:
        return train(plan.kernel, plan.data, [plan.request], settings, monitor)
    models = train(plan.kernel, *_on_all_rows(study, fits), settings, monitor)
    own_rows = (study.splits[fit.trial.split][0] for fit in fits)
    return (_on_own_rows(trained, rows, len(study.X)) for trained, rows in zip(models, own_rows))


def _fit_and_score(study: Study, fits: list[_Fit], settings: Settings) -> None:
    started = time.perf_counter()
    try:
        models = _train(study, fits, settings)
    except (ValueError, TypeError, ArithmeticError) as error:
        for fit in fits:  # alone, each shows whether the fault was its own
            if len(fits) > 1:
                _fit_and_score(study, [fit], settings)
            else:
                fit.trial.error = str(error)
        return
    seconds, efforts = time.perf_counter() - started, []
    for fit, trained in zip(fits, models):
        efforts.append(1 + trained.work.iterations)
        _score(study, fit, trained, settings.threads)
    for fit, effort in zip(fits, efforts):
        fit.trial.fit_seconds = seconds * effort / sum(efforts)


def _score(study: Study, fit: _Fit, trained: Trained, threads: int) -> None:
    (trial, template, plan), started = fit, time.perf_counter()
    rows, known = study.splits[trial.split][1], trained.held_out_values
    estimator = object.__new__(type(template))  # far quicker than a clone
    vars(estimator).update(vars(template), n_jobs=threads)
    try:
        estimator._adopt(plan, trained, 0.0, lambda *warning: trial.warnings.append(warning))
        if known is None:
            data = study.test_data(trial.split, plan.kernel)
        else:
            data = [DecisionValues(known), *study.truth(rows)]
        trial.verdict = study.judge(estimator, *data)
    except Exception as error:  # a user's scorer may raise anything
        trial.error = str(error) or repr(error)
    trial.score_seconds = time.perf_counter() - started


def evaluate(
    study: Study, estimators: dict[int, KernelMachine], share: Callable[[Settings], Settings]
) -> list[Trial]:
    """Run a task, whose `estimators` are numbered by candidate, on its `share` of the machine."""
    by_split = [[Trial(k, split) for k in estimators] for split in range(len(study.splits))]
    fits = (fit for trials in by_split for fit in _plan_split(study, estimators, trials))
    for group in _groups(study, fits):
        _fit_and_score(study, group, share(group[0].estimator._settings()))
    return [trial for trials in by_split for trial in trials]
