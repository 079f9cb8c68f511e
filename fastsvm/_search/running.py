"""Where a search's tasks run: on this machine's threads, on an executor, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import partial
from typing import Any, Protocol

from fastsvm._estimators.base import Fitted
from fastsvm._parameters import Parameters, sklearn_settings
from fastsvm._runtime.threads import abandoning_when
from fastsvm._search.study import Portion, Study, Trial
from fastsvm._search.tasks import Task, cut_into_tasks, run_alone, run_on_threads

Report = Callable[[list[Trial]], None]


class Run(Protocol):
    def __call__(
        self,
        estimators: Sequence[Fitted],
        changes: Sequence[Parameters],
        report: Report,
        portion: Portion | None = None,
        seconds: float = math.inf,
    ) -> None:
        """Try the estimators on a `portion` of the study, and report trials as they end.

        `changes` has what sets each estimator apart. Any trial that has not ended within `seconds`
        is given up.
        """


def _run_here(
    study: Study,
    estimators: Sequence[Fitted],
    changes: Sequence[Parameters],
    report: Report,
    portion: Portion | None = None,
    seconds: float = math.inf,
) -> None:
    deadline, study = time.perf_counter() + seconds, study.cut_to(portion)
    tasks = cut_into_tasks(study, len(study.splits), estimators, changes)
    with abandoning_when(lambda: time.perf_counter() > deadline):
        run_on_threads(study, tasks, report)


def _run_task(
    task: Task, study: Study | str, portion: Portion | None, settings: Parameters
) -> list[Trial]:
    """Run a task on an executor, whose thread needs the caller's `settings` of scikit-learn."""
    if isinstance(study, str):
        from distributed import get_worker

        return _run_task(task, vars(get_worker().plugins[study])["study"], portion, settings)
    if settings and study.raw is not None:
        import sklearn

        with sklearn.config_context(**settings):
            return _run_task(task, study, portion, {})
    return run_alone(study.cut_to(portion), task)


def _run_there(
    executor: futures.Executor,
    study: Study,
    sent: Study | str,
    estimators: Sequence[Fitted],
    changes: Sequence[Parameters],
    report: Report,
    portion: Portion | None = None,
    seconds: float = math.inf,
) -> None:
    splits, settings = len(portion.splits if portion else study.splits), sklearn_settings()
    tasks = cut_into_tasks(study, splits, estimators, changes)
    pending = [executor.submit(_run_task, task, sent, portion, settings) for task in tasks]
    ending = futures.as_completed(pending, None if seconds == math.inf else max(seconds, 0))
    try:
        while True:
            try:
                future = next(ending)
            except (StopIteration, futures.TimeoutError):
                return
            report(future.result())
    finally:
        for future in pending:
            future.cancel()


@contextlib.contextmanager
def _held_by_workers(client: Any, study: Study) -> Iterator[str]:
    """Send a study once to each of a Dask client's workers, and yield the name that it has there.

    It travels as a plugin, which Dask also gives to any worker that joins or restarts. Scattered
    data would be lost with the last worker that held it.
    """
    from distributed import WorkerPlugin

    plugin, name = WorkerPlugin(), f"fastsvm-study-{uuid.uuid4()}"
    vars(plugin)["study"] = study
    try:
        client.register_plugin(plugin, name=name)
        yield name
    finally:
        # A worker that has died meanwhile cannot be told, and has nothing to forget.
        with contextlib.suppress(OSError, ValueError):
            client.unregister_worker_plugin(name)


@contextlib.contextmanager
def running(study: Study, executor: futures.Executor | None) -> Iterator[Run]:
    """Yield the function that runs candidates on a study."""
    if executor is None:
        yield partial(_run_here, study)
    elif type(executor).__module__.startswith("distributed."):
        with _held_by_workers(vars(executor)["_client"], study) as name:
            yield partial(_run_there, executor, study, name)
    else:
        yield partial(_run_there, executor, study, study)
