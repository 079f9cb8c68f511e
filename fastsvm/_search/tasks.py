"""Cut a search into tasks that keep their reuse, and run them on threads.

The user's own code, such as a pipeline's steps and a scorer, need not be safe on threads. So a
local search goes in waves. The calling thread prepares the fittings of a wave, threads run our
solver on them, and the calling thread then scores them in order. What a wave holds does not depend
on the number of threads, so neither does the order in which the user's code runs.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import spec_of
from fastsvm._parameters import Parameters
from fastsvm._runtime.threads import run_tasks
from fastsvm._search.candidates import Candidates, paths, shares_kernel_work
from fastsvm._search.evaluation import path_fitting
from fastsvm._search.pipelines import can_be_staged, staged_fittings, stages_of
from fastsvm._search.separate_fits import separate_fittings
from fastsvm._search.study import Fitting, Scoring, Study, Trial
from fastsvm._solver.problem import Settings
from fastsvm._training.strategy import PART_BYTES

_WAVE_VALUES = 2**23  # 64 MB; a problem that fills a wave alone keeps all threads busy by itself


class Task(NamedTuple):
    """What goes to an executor as one piece. `machines` are the last steps that it fits."""

    fittings: Callable[[Study], Iterator[Fitting]]
    machines: list[Fitted]


def _on_every_split(path: Candidates, study: Study) -> Iterator[Fitting]:
    yield path_fitting(study, path)


def cut_into_tasks(
    study: Study, split_count: int, estimators: Sequence[Fitted], changes: Sequence[Parameters]
) -> list[Task]:
    """A bare kernel machine's task has every split of a path. Any other has one split."""
    by_number, splits, tasks = dict(enumerate(changes)), range(split_count), []
    metadata = study.raw.metadata if study.raw else {}
    pipelines = {k: each for k, each in enumerate(estimators) if can_be_staged(each, metadata)}
    for stages in stages_of(pipelines, by_number, metadata):
        machines = [machine for path in stages.paths for machine in path.values()]
        tasks += [Task(partial(staged_fittings, stages, split), machines) for split in splits]
    for path in paths({k: e for k, e in enumerate(estimators) if k not in pipelines}, by_number):
        if study.X is not None:
            tasks.append(Task(partial(_on_every_split, path), list(path.values())))
        else:
            tasks += [
                Task(partial(separate_fittings, path, k), list(path.values())) for k in splits
            ]
    return tasks


def _stored_bytes(rows: int, settings: Settings) -> int:
    """The room that a task may use for a Gram matrix, or for parts of one that does not fit."""
    gram_bytes = 4 * rows * rows
    return (
        gram_bytes
        if gram_bytes <= settings.cache_bytes
        else min(PART_BYTES, settings.cache_bytes // 4)
    )


def _share(rows: int, workers: int, settings: Settings) -> Settings:
    """Share the cache. What may be stored must not depend on the workers."""
    return settings._replace(
        cache_bytes=settings.cache_bytes // workers,
        most_stored=_stored_bytes(rows, settings),
    )


def _most_workers(rows: int, tasks: Sequence[Task]) -> tuple[int, int]:
    """Return the threads, and as many workers as that while each has room for what it may store."""
    limits, threads = [], []
    for machine in {id(each): each for task in tasks for each in task.machines}.values():
        try:
            spec = spec_of(machine) if shares_kernel_work(machine) else None
        except ValueError:
            continue
        if spec is not None:
            with_room = spec.settings.cache_bytes // (_stored_bytes(rows, spec.settings) or 1) or 1
            limits.append(1 if spec.kernel.holds_gil else min(spec.settings.threads, with_room))
            threads.append(spec.settings.threads)
    return min(threads, default=1), min(limits, default=1)


def _waves(fittings: Iterable[Fitting]) -> Iterator[list[Fitting]]:
    wave, values = [], 0
    for fitting in fittings:
        wave.append(fitting)
        values += fitting.values
        if values >= _WAVE_VALUES:
            yield wave
            wave, values = [], 0
    if wave:
        yield wave


def _run_wave(
    wave: list[Fitting],
    rows: int,
    threads: int,
    most_workers: int,
    report: Callable[[list[Trial]], None],
) -> None:
    workers, lock = min(most_workers, len(wave)), threading.Lock()
    postponed: dict[int, Scoring] = {}

    def work(k: int) -> None:
        score = wave[k].run(partial(_share, rows, workers))
        if wave[k].scores_anywhere:
            trials = score()
            with lock:
                report(trials)
        else:
            postponed[k] = score

    run_tasks(work, range(len(wave)), threads, workers)
    for k in sorted(postponed):
        report(postponed.pop(k)())
    wave.clear()  # frees its rows before the next wave is prepared


def _row_count(study: Study) -> int:
    return len(study.X) if study.X is not None else max(len(a) + len(b) for a, b in study.splits)


def run_alone(study: Study, task: Task) -> list[Trial]:
    """Run one task, with the estimator's whole cache."""
    share = partial(_share, _row_count(study), 1)
    return [trial for fitting in task.fittings(study) for trial in fitting.run(share)()]


def run_on_threads(
    study: Study, tasks: Sequence[Task], report: Callable[[list[Trial]], None]
) -> None:
    """Run every task, and report trials as they end."""
    rows = _row_count(study)
    threads, workers = _most_workers(rows, tasks)
    for wave in _waves(fitting for task in tasks for fitting in task.fittings(study)):
        _run_wave(wave, rows, threads, workers, report)
