"""Predict one *run* of consecutive rows at a time, on threads, so that buffers stay small."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastsvm._data.checks import Rows, all_finite
from fastsvm._data.given import Unchecked
from fastsvm._runtime.cores import thread_count
from fastsvm._runtime.threads import run_tasks

Values = Callable[[Any], np.ndarray]
Finish = Callable[[np.ndarray], np.ndarray]

#: A run is not worth a thread if it is shorter than a usual task divided by this.
_LEAST_SHARE = 48


def run_lengths(task_rows: int, buffered_rows: int) -> tuple[int, int]:
    """Return the fewest rows that are worth a thread, and the most that one run may have.

    `task_rows` rows take the time of a usual task, and `buffered_rows` rows fill a run's buffers.
    Reading half a buffer of rows is also worth a thread, however little is computed from them.
    """
    shortest = min(task_rows // _LEAST_SHARE, buffered_rows // 2)
    return max(shortest, 1), min(task_rows, buffered_rows)


def only_column(values: np.ndarray) -> np.ndarray:
    """The `Finish` that gives the decision values as they are, but as a vector if it can."""
    return values[:, 0] if values.shape[1] == 1 else values


def set_labels(values: np.ndarray) -> np.ndarray:
    """The `Finish` that gives a 0/1 matrix of labels."""
    return (values >= 0).astype(np.int64)


def stream(
    rows: Rows | Unchecked,
    values_of: Values,
    finish: Finish,
    lengths: tuple[int, int],
    n_jobs: int | None,
) -> np.ndarray:
    """Return `finish(values_of(run))` for all the runs of `rows`, joined."""
    count, (shortest, longest) = rows.shape[0], lengths
    if count <= shortest:
        return _finished(rows, values_of, finish, 0, count)
    threads = thread_count(n_jobs) if count > 2 * shortest else 1
    if threads == 1 and count <= longest:
        return _finished(rows, values_of, finish, 0, count)
    length = max(min(longest, -(-count // (4 * threads))), shortest)
    return _joined_runs(partial(_finished, rows, values_of, finish), count, length, threads)


def _finished(
    rows: Rows | Unchecked, values_of: Values, finish: Finish, start: int, stop: int
) -> np.ndarray:
    values = values_of(rows.run(start, stop))
    if not all_finite(values):
        row = start + int(np.argmin(np.isfinite(values).all(axis=1)))
        raise ValueError(f"The decision value of row {row} overflows float64. Scale the features.")
    return finish(values)


def _joined_runs(
    compute: Callable[[int, int], np.ndarray], count: int, length: int, threads: int
) -> np.ndarray:
    """Write every run's result into one array. The first run to finish decides its dtype."""
    out, lock = list[np.ndarray](), threading.Lock()

    def work(start: int) -> None:
        part = compute(start, start + length)
        with lock:
            if not out:
                out.append(np.empty((count, *part.shape[1:]), part.dtype))
        out[0][start : start + length] = part

    run_tasks(work, range(0, count, length), threads)
    return out[0]
