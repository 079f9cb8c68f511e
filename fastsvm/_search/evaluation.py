"""Fit and score candidates that differ only in C, nu or epsilon, on every split.

A split is a weighting of all the rows in which the test rows have none. So all these fits are
problems on the same rows and kernel: they share its rows, and each starts from its neighbour.
Whatever depends on the data, such as gamma="scale", is planned from a split's training rows alone.

A split whose other rows are far larger than its training rows is fitted on a copy of those, because
the solver's precision follows the largest row that it is given.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm._data.matrix import MatrixLike, value_count
from fastsvm._estimators.kernel_machine import DecisionValues, KernelMachine, adopt, spec_of
from fastsvm._model.model_kernels import ModelKernel, model_kernel
from fastsvm._runtime.monitor import Monitor
from fastsvm._search.study import Fitting, Scoring, Share, Study, Trial
from fastsvm._solver.problem import Settings
from fastsvm._training.advice import troubles
from fastsvm._training.builder import Fit, ModelBuilder
from fastsvm._training.fit import bind_kernel, require_feasible
from fastsvm._training.schedule import solve_pairs
from fastsvm._training.spec import FitSpec, TrainingSet, training_set
from fastsvm._training.time_limit import solve_in_time

_MOST_VARIABLES = 2**20  # in the problems that are alive at once: 64 MB
#: How many times the largest training row, or target, another may be while the rows are shared.
#: A polynomial kernel raises the first ratio to a high power, whereas a target enters only once.
_LARGEST_ROW, _LARGEST_TARGET = 2.0, 1e3


class _Job(NamedTuple):
    """A trial that is ready to be fitted, on its split's training rows."""

    trial: Trial
    estimator: KernelMachine
    spec: FitSpec
    data: TrainingSet
    rows: np.ndarray  # the number in the study of each row of `data`
    is_apart: bool  # whether the study's other rows must stay out of its kernel matrix


def _is_apart(study: Study, data: TrainingSet, rows: np.ndarray, magnitudes: np.ndarray) -> bool:
    if data.kernel.takes_all_rows or magnitudes.max() > _LARGEST_ROW * magnitudes[rows].max():
        return True
    if len(data.classes) or not data.y.any():
        return False
    return not np.abs(np.asarray(study.y, float)).max() <= _LARGEST_TARGET * np.abs(data.y).max()


def _jobs(
    study: Study, estimators: dict[int, KernelMachine], trials: list[Trial], kernel: ModelKernel
) -> Iterator[_Job]:
    """Prepare trials that are in the order of their splits; one that cannot be gets its error."""
    specs, magnitudes = dict[int, FitSpec](), kernel.magnitudes(study.X)
    for split, own in itertools.groupby(trials, lambda trial: trial.split):
        train, data = study.splits[split][0], None
        for trial in own:
            estimator = estimators[trial.candidate]
            try:
                spec = specs[trial.candidate] = specs.get(trial.candidate) or spec_of(estimator)
                if data is None:
                    X = study.features(train, split, spec.kernel)
                    data = training_set(spec, X, *study.truth(train))
                    rows = train if data.given_rows is None else train[data.given_rows]
                    is_apart = _is_apart(study, data, rows, magnitudes)
                require_feasible(spec, data)
            except (ValueError, TypeError) as error:
                study.fail(trial, error)
            else:
                yield _Job(trial, estimator, spec, data, rows, is_apart)


def _must_run_alone(study: Study, job: _Job) -> bool:
    """Whether a fit would end otherwise in company.

    A limit on work would cut a warm start off somewhere else, and the copies of a repeated row
    could not lie in different folds of a calibration.
    """
    if job.spec.settings.max_iter >= 0 or job.spec.max_time is not None:
        return True
    return job.spec.probability and bool(np.bincount(study.splits[job.trial.split][0]).max() > 1)


def _can_share(study: Study, first: _Job, second: _Job) -> bool:
    if (first.is_apart or second.is_apart) and first.data is not second.data:
        return False
    are_alike = first.data.kernel == second.data.kernel and np.array_equal(
        first.data.classes, second.data.classes
    )
    return are_alike and not (_must_run_alone(study, first) or _must_run_alone(study, second))


def _groups(study: Study, jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
    """Gather the runs of jobs that can be trained together."""
    group: list[_Job] = []
    for job in jobs:
        variables = len(group) * len(study.X) * max(len(job.data.classes) - 1, 2)
        if group and not (_can_share(study, group[0], job) and variables <= _MOST_VARIABLES):
            yield group
            group = []
        group.append(job)
    if group:
        yield group


def _on_all_rows(study: Study, job: _Job, y: np.ndarray) -> TrainingSet:
    """Restate a split's training set on all the rows, and enter its labels in the shared `y`."""
    data, rows, count = job.data, job.rows, len(study.X)
    y[rows] = data.y
    weights = np.bincount(rows, data.weights, count)
    restated = data._replace(
        X=study.X, y=y, weights=weights, given_shape=study.X.shape, given_rows=None
    )
    if data.folds is None:
        return restated
    folds = np.full(count, -1, np.int8)
    folds[rows] = data.folds
    return restated._replace(
        folds=folds, sigmoid_weights=np.bincount(rows, data.sigmoid_weights, count)
    )


def _is_ours_to_score(study: Study, estimator: KernelMachine) -> bool:
    """Whether scoring runs none of the user's code."""
    return study.judge_only_predicts and type(estimator).__module__ == "fastsvm"


def _chained_builders(study: Study, jobs: list[_Job]) -> Iterator[ModelBuilder]:
    """A split's first candidate starts from its fit to the last split, and others from the last."""
    y, latest = np.zeros(len(study.X), jobs[0].data.y.dtype), dict[int, int]()
    for k, job in enumerate(jobs):
        starts_from, trial = 1, job.trial
        if k == 0 or jobs[k - 1].trial.split != trial.split:
            data = _on_all_rows(study, job, y)
            starts_from = k - latest.get(trial.candidate, max(k - 1, 0))
        is_ours = _is_ours_to_score(study, job.estimator)
        held_out = np.concatenate(study.judged_rows(trial.split)) if is_ours else None
        yield ModelBuilder(job.spec.formulation, data, starts_from=starts_from, held_out=held_out)
        latest[trial.candidate] = k


def _on_own_rows(fit: Fit, rows: np.ndarray, count: int) -> Fit:
    """Number a model's support vectors by their places among the training rows."""
    places, model = np.zeros(count, np.int32), fit.model
    places[rows] = np.arange(len(rows))
    width = len(rows) if model.kernel.is_pairwise else model.n_features
    return fit._replace(
        model=dataclasses.replace(model, support=places[model.support], n_features=width)
    )


def _fit(study: Study, jobs: list[_Job], settings: Settings) -> Iterator[Callable[[], None]]:
    """Fit a group, and yield what scores it."""
    started, is_shared = time.perf_counter(), len(jobs) > 1 and not jobs[0].is_apart
    if is_shared:
        builders = list(_chained_builders(study, jobs))
    else:
        builders = [
            ModelBuilder(job.spec.formulation, job.data, starts_from=min(k, 1))
            for k, job in enumerate(jobs)
        ]
    try:
        fits = _solved(builders, settings, jobs[0].spec)
    except (ValueError, TypeError, ArithmeticError) as error:
        if len(jobs) == 1:
            study.fail(jobs[0].trial, error)
        else:  # alone, each shows whether the fault was its own
            for job in jobs:
                yield from _fit(study, [job], settings)
        return
    if is_shared:
        trains = (study.splits[job.trial.split][0] for job in jobs)
        fits = (_on_own_rows(fit, train, len(study.X)) for fit, train in zip(fits, trains))
    yield partial(_score_all, study, jobs, fits, time.perf_counter() - started, settings.threads)


def _solved(builders: list[ModelBuilder], settings: Settings, spec: FitSpec) -> Iterator[Fit]:
    """Solve now, and build each model when it is asked for, so that one is held at a time."""
    monitor = Monitor(spec.max_time)
    matrix, origin = bind_kernel(builders, settings, spec.forced)
    if len(builders) == 1:
        return iter([solve_in_time(matrix, origin, builders[0], settings, spec.forced, monitor)])
    solve_pairs(matrix, builders, settings, spec.forced, monitor)
    return (builder.finish(origin, settings.tol) for builder in builders)


def _score_all(
    study: Study, jobs: list[_Job], fits: Iterator[Fit], seconds: float, threads: int
) -> None:
    """Score a group's fits, and share out the `seconds` that they took by their iterations."""
    efforts = []
    for job, fit in zip(jobs, fits):
        efforts.append(1 + fit.work.iterations)
        _score(study, job, fit, threads)
    for job, effort in zip(jobs, efforts):
        job.trial.fit_seconds = seconds * effort / sum(efforts)


def _score(study: Study, job: _Job, fit: Fit, threads: int) -> None:
    trial, tested = job.trial, len(study.splits[job.trial.split][1])
    trial.vectors = len(fit.model.support)
    try:
        trial.warnings = [] if study.is_quiet else troubles(job.spec, job.data, fit)
        estimator = adopt(copy.copy(job.estimator), job.data, fit, study.frame, 0.0)
    except (ValueError, TypeError) as error:
        study.fail(trial, error)
        return

    def inputs(place: int, rows: np.ndarray) -> MatrixLike:
        if (values := fit.held_out_values) is None:
            return study.features(rows, trial.split, job.data.kernel)
        return DecisionValues(values[tested:] if place else values[:tested])

    estimator.n_jobs = threads
    study.judge_trial(trial, estimator, inputs)


def _fit_path(study: Study, estimators: dict[int, KernelMachine], share: Share) -> Scoring:
    first = next(iter(estimators.values()))
    kernel, is_ours = model_kernel(first.kernel), _is_ours_to_score(study, first)
    if kernel.holds_gil and study.raw is not None:  # it chooses its own form of X
        study = study._replace(X=kernel.open(study.raw.X).all_rows())
    trials = [Trial(k, split) for split in range(len(study.splits)) for k in estimators]
    postponed = []
    for group in _groups(study, _jobs(study, estimators, trials, kernel)):
        for score in _fit(study, group, share(group[0].spec.settings)):
            if is_ours:
                score()
            else:
                postponed.append(score)

    def finish() -> list[Trial]:
        for score in postponed:
            score()
        return trials

    return finish


def path_fitting(study: Study, estimators: dict[int, KernelMachine]) -> Fitting:
    """Return the fitting of `estimators`, which are numbered by candidate, on every split."""
    is_ours = _is_ours_to_score(study, next(iter(estimators.values())))
    values = 0
    if not is_ours:  # until it is scored, each split keeps its rows and each fit its coefficients
        values = len(study.splits) * (value_count(study.X) + len(study.X) * len(estimators))
    return Fitting(partial(_fit_path, study, estimators), is_ours, values)
