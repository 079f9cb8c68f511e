"""Cut a search into tasks that keep their reuse, and run them on threads or on an executor."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from functools import partial
from typing import Any

from fastsvm._estimators.kernel_machine import KernelMachine, spec_of
from fastsvm._estimators.rules import RULES
from fastsvm._parameters import Parameters
from fastsvm._runtime.threads import run_tasks
from fastsvm._search.evaluation import evaluate
from fastsvm._search.study import Study, Trial
from fastsvm._solver.problem import Settings
from fastsvm._training.storing import PART_BYTES

#: Parameters that leave the kernel alone, each with the sign that orders fits from easy to hard.
_PATH = {"epsilon": -1, "nu": -1, "C": 1}

Task = dict[int, KernelMachine]


def _place_on_path(estimator: KernelMachine) -> list[float]:
    values = ((name, vars(estimator).get(name, 0)) for name in _PATH)
    return [_PATH[name] * value if RULES[name].accepts(value) else 0.0 for name, value in values]


def cut_into_tasks(
    estimators: Sequence[KernelMachine], changes: Sequence[Parameters]
) -> list[Task]:
    """Put together the candidates whose `changes` agree on everything off the path."""
    tasks: dict[Any, Task] = {}
    for k in sorted(range(len(estimators)), key=lambda k: _place_on_path(estimators[k])):
        rest = sorted((name, value) for name, value in changes[k].items() if name not in _PATH)
        key = tuple(
            (name, value if isinstance(value, (str, int, float)) else id(value))
            for name, value in rest
        )
        tasks.setdefault(key, {})[k] = estimators[k]
    # A larger gamma usually takes longer, and the longest tasks should start first.
    return sorted(tasks.values(), key=lambda task: -_numeric_gamma(next(iter(task.values()))))


def _numeric_gamma(estimator: KernelMachine) -> float:
    return float(estimator.gamma) if isinstance(estimator.gamma, (int, float)) else 0.0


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
    """As many as there are threads and tasks, while each has room for what it may store."""
    workers = len(tasks)
    for estimator in (estimator for task in tasks for estimator in task.values()):
        try:
            spec = spec_of(estimator)
        except ValueError:
            continue
        with_room = (
            spec.settings.cache_bytes // max(_stored_bytes(rows, spec.settings), 1) or workers
        )
        workers = 1 if spec.kernel.holds_gil else min(workers, spec.settings.threads, with_room)
    return workers


def run(
    study: Study,
    tasks: Sequence[Task],
    executor: Executor | None,
    report: Callable[[list[Trial]], None],
) -> None:
    """Evaluate every task, and report its trials as it ends. The data travels once a task."""
    rows = len(study.X)
    if executor is None:
        workers, lock = _local_workers(rows, tasks), threading.Lock()

        def work(task: Task) -> None:
            trials = evaluate(study, task, partial(_share, rows, workers))
            with lock:
                report(trials)

        run_tasks(work, tasks, workers)
        return
    futures = [executor.submit(evaluate, study, task, partial(_share, rows, 1)) for task in tasks]
    try:
        for future in as_completed(futures):
            report(future.result())
    finally:
        for future in futures:
            future.cancel()
