"""Cut a search into tasks that keep their reuse, and run them on threads or on an executor."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from functools import partial
from typing import NamedTuple, TypeAlias

from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import spec_of
from fastsvm._parameters import Parameters, sklearn_settings
from fastsvm._runtime.threads import run_tasks
from fastsvm._search.candidates import Candidates, paths, shares_kernel_work
from fastsvm._search.evaluation import evaluate
from fastsvm._search.pipelines import Stages, can_be_staged, evaluate_stages, stages_of
from fastsvm._search.separate_fits import evaluate_separately
from fastsvm._search.study import Study, Trial
from fastsvm._solver.problem import Settings
from fastsvm._training.storing import PART_BYTES

Share: TypeAlias = Callable[[Settings], Settings]


class Task(NamedTuple):
    """`run(study, share)` returns trials. `machines` are the last steps that it fits."""

    run: Callable[[Study, Share], list[Trial]]
    machines: list[Fitted]


def _on_every_split(path: Candidates, study: Study, share: Share) -> list[Trial]:
    return evaluate(study, path, share)


def _separately(path: Candidates, split: int, study: Study, _: Share) -> list[Trial]:
    return evaluate_separately(study, split, path)


def _in_stages(stages: Stages, split: int, study: Study, share: Share) -> list[Trial]:
    return evaluate_stages(study, split, stages, share)


def cut_into_tasks(
    study: Study, estimators: Sequence[Fitted], changes: Sequence[Parameters]
) -> list[Task]:
    """A bare kernel machine's task has every split of a path. Any other has one split."""
    by_number, splits, tasks = dict(enumerate(changes)), range(len(study.splits)), []
    metadata = study.raw.metadata if study.raw else {}
    pipelines = {k: each for k, each in enumerate(estimators) if can_be_staged(each, metadata)}
    for stages in stages_of(pipelines, by_number):
        machines = [machine for path in stages.paths for machine in path.values()]
        tasks += [Task(partial(_in_stages, stages, split), machines) for split in splits]
    for path in paths({k: e for k, e in enumerate(estimators) if k not in pipelines}, by_number):
        if study.X is not None:
            tasks.append(Task(partial(_on_every_split, path), list(path.values())))
        else:
            tasks += [Task(partial(_separately, path, k), list(path.values())) for k in splits]
    return tasks


def _stored_bytes(rows: int, settings: Settings) -> int:
    """The room that a task may use for a Gram matrix, or for parts of one that does not fit."""
    whole = 4 * rows * rows
    return whole if whole <= settings.cache_bytes else min(PART_BYTES, settings.cache_bytes // 4)


def _share(rows: int, workers: int, settings: Settings) -> Settings:
    """Share the cache and the threads. What may be stored must not depend on the workers."""
    return settings._replace(
        cache_bytes=settings.cache_bytes // workers,
        threads=max(1, settings.threads // workers),
        most_stored=_stored_bytes(rows, settings),
    )


def _local_workers(rows: int, tasks: Sequence[Task]) -> int:
    """As many as there are threads and tasks, while each has room for what it may store.

    Any other estimator than a compiled kernel machine runs alone, on threads of its own.
    """
    workers = len(tasks)
    for machine in {id(each): each for task in tasks for each in task.machines}.values():
        if not shares_kernel_work(machine):
            return 1
        try:
            spec = spec_of(machine)
        except ValueError:
            continue
        with_room = spec.settings.cache_bytes // (_stored_bytes(rows, spec.settings) or 1) or 1
        workers = 1 if spec.kernel.holds_gil else min(workers, spec.settings.threads, with_room)
    return workers


def _run_task(task: Task, study: Study, share: Share, settings: Parameters) -> list[Trial]:
    """scikit-learn's `settings` belong to a thread, so they must follow a task to another."""
    if not settings or study.raw is None:
        return task.run(study, share)
    import sklearn

    with sklearn.config_context(**settings):
        return task.run(study, share)


def run(
    study: Study,
    tasks: Sequence[Task],
    executor: Executor | None,
    report: Callable[[list[Trial]], None],
) -> None:
    """Evaluate every task, and report its trials as it ends. The data travels once a task."""
    rows = len(study.X) if study.X is not None else max(len(a) + len(b) for a, b in study.splits)
    settings = sklearn_settings()
    if executor is None:
        workers, lock = _local_workers(rows, tasks), threading.Lock()

        def work(task: Task) -> None:
            trials = _run_task(task, study, partial(_share, rows, workers), settings)
            with lock:
                report(trials)

        run_tasks(work, tasks, workers)
        return
    share = partial(_share, rows, 1)
    futures = [executor.submit(_run_task, task, study, share, settings) for task in tasks]
    try:
        for future in as_completed(futures):
            report(future.result())
    finally:
        for future in futures:
            future.cancel()
