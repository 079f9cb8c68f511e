"""Fit and score candidates that differ only in C, nu or epsilon, on every split.

A split is a weighting of all the rows in which the test rows have none. So all these fits are
problems on the same rows and kernel: they share its rows, and each starts from its neighbour.
Whatever depends on the data, such as gamma="scale", is planned from a split's training rows alone.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._estimators.kernel_machine import DecisionValues, KernelMachine, adopt, spec_of
from fastsvm._model.model_kernels import model_kernel
from fastsvm._runtime.monitor import Monitor
from fastsvm._search.study import Study, Trial
from fastsvm._solver.problem import Settings
from fastsvm._training.advice import troubles
from fastsvm._training.builder import Fit, ModelBuilder
from fastsvm._training.fit import bind_kernel, require_feasible
from fastsvm._training.schedule import solve_pairs
from fastsvm._training.spec import FitSpec, TrainingSet, training_set
from fastsvm._training.time_limit import solve_in_time

_MOST_VARIABLES = 2**20  # in the problems that are alive at once: 64 MB


class _Job(NamedTuple):
    """A trial that is ready to be fitted, on its split's training rows."""

    trial: Trial
    estimator: KernelMachine
    spec: FitSpec
    data: TrainingSet


def _jobs(
    study: Study, estimators: dict[int, KernelMachine], trials: list[Trial]
) -> Iterator[_Job]:
    """Prepare trials that are in the order of their splits; one that cannot be gets its error."""
    specs: dict[int, FitSpec] = {}
    for split, own in itertools.groupby(trials, lambda trial: trial.split):
        rows, data = study.splits[split][0], None
        for trial in own:
            estimator = estimators[trial.candidate]
            try:
                spec = specs[trial.candidate] = specs.get(trial.candidate) or spec_of(estimator)
                data = data or training_set(
                    spec, study.features(rows, split, spec.kernel), *study.truth(rows)
                )
                require_feasible(spec, data)
            except (ValueError, TypeError) as error:
                trial.error = str(error)
            else:
                yield _Job(trial, estimator, spec, data)


def _must_run_alone(study: Study, job: _Job) -> bool:
    """Whether a fit would end otherwise in company.

    A limit on work would cut a warm start off somewhere else, and the copies of a repeated row
    could not lie in different folds of a calibration.
    """
    if job.spec.settings.max_iter >= 0 or job.spec.max_time is not None:
        return True
    return job.spec.probability and bool(np.bincount(study.splits[job.trial.split][0]).max() > 1)


def _can_share(study: Study, first: _Job, second: _Job) -> bool:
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
    data, rows, count = job.data, study.splits[job.trial.split][0], len(study.X)
    y[rows[data.weights > 0]] = data.y[data.weights > 0]
    restated = data._replace(X=study.X, y=y, weights=np.bincount(rows, data.weights, count))
    if data.folds is None:
        return restated
    folds = np.full(count, -1)
    folds[rows] = data.folds
    return restated._replace(
        folds=folds, sigmoid_weights=np.bincount(rows, data.sigmoid_weights, count)
    )


def _chained_builders(study: Study, jobs: list[_Job]) -> Iterator[ModelBuilder]:
    """A split's first candidate starts from its fit to the last split, and others from the last."""
    y, latest = np.zeros(len(study.X), jobs[0].data.y.dtype), dict[int, int]()
    for k, job in enumerate(jobs):
        starts_from, trial = 1, job.trial
        if k == 0 or jobs[k - 1].trial.split != trial.split:
            data = _on_all_rows(study, job, y)
            starts_from = k - latest.get(trial.candidate, max(k - 1, 0))
        is_ours = study.judge_only_predicts and type(job.estimator).__module__ == "fastsvm"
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


def _fit_and_score(study: Study, jobs: list[_Job], settings: Settings) -> None:
    started, is_alone = time.perf_counter(), len(jobs) == 1
    builders = (
        [ModelBuilder(jobs[0].spec.formulation, jobs[0].data)]
        if is_alone
        else list(_chained_builders(study, jobs))
    )
    monitor = Monitor(jobs[0].spec.max_time)
    try:
        matrix, origin = bind_kernel(builders, settings)
        if is_alone:
            fits = iter([solve_in_time(matrix, origin, builders[0], settings, monitor)])
        else:
            solve_pairs(matrix, builders, settings, monitor)
            fits = (builder.finish(origin, settings.tol) for builder in builders)
        del matrix
    except (ValueError, TypeError, ArithmeticError) as error:
        for job in jobs:  # alone, each shows whether the fault was its own
            if is_alone:
                job.trial.error = str(error)
            else:
                _fit_and_score(study, [job], settings)
        return
    seconds, efforts = time.perf_counter() - started, []
    for job, fit in zip(jobs, fits):  # only one holds its support vectors at a time
        efforts.append(1 + fit.work.iterations)
        if not is_alone:
            fit = _on_own_rows(fit, study.splits[job.trial.split][0], len(study.X))
        _score(study, job, fit, settings.threads)
    for job, effort in zip(jobs, efforts):
        job.trial.fit_seconds = seconds * effort / sum(efforts)


def _score(study: Study, job: _Job, fit: Fit, threads: int) -> None:
    trial, tested = job.trial, len(study.splits[job.trial.split][1])
    try:
        trial.warnings = troubles(job.spec, job.data, fit)
        estimator = adopt(copy.copy(job.estimator), job.data, fit, study.frame, 0.0)
    except (ValueError, TypeError) as error:
        trial.fail(error)
        return

    def inputs(place: int, rows: np.ndarray) -> MatrixLike:
        if (values := fit.held_out_values) is None:
            return study.features(rows, trial.split, job.data.kernel)
        return DecisionValues(values[tested:] if place else values[:tested])

    estimator.n_jobs = threads
    study.judge_trial(trial, estimator, inputs)


def evaluate(
    study: Study, estimators: dict[int, KernelMachine], share: Callable[[Settings], Settings]
) -> list[Trial]:
    """Run a task, whose `estimators` are numbered by candidate, on its `share` of the machine."""
    kernel = model_kernel(next(iter(estimators.values())).kernel)
    if kernel.holds_gil and study.raw is not None:  # it chooses its own form of X
        study = study._replace(X=kernel.open(study.raw.X).whole())
    trials = [Trial(k, split) for split in range(len(study.splits)) for k in estimators]
    for group in _groups(study, _jobs(study, estimators, trials)):
        _fit_and_score(study, group, share(group[0].spec.settings))
    return trials
