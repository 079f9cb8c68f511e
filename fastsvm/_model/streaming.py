"""Predict a run of rows at a time, on threads, so that memory does not grow with the input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastsvm._compile.threads import run_tasks, thread_count
from fastsvm._data.checks import Objects, Rows, all_finite

Finish = Callable[[np.ndarray], np.ndarray]


def only_column(values: np.ndarray) -> np.ndarray:
    """The `Finish` of a model that has one decision function."""
    return values[:, 0]


def stream(
    rows: Rows | Objects,
    values_of: Callable[[Any], np.ndarray],
    finish: Finish,
    run_length: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Return `finish(values_of(run))` for all the runs of `rows`, joined."""

    def compute(start: int, stop: int) -> np.ndarray:
        values = values_of(rows.run(start, stop))
        if not all_finite(values):
            row = start + int(np.argmin(np.isfinite(values).all(axis=1)))
            raise ValueError(
                f"The decision value of row {row} overflows float64. Scale the features."
            )
        return finish(values)

    count = rows.shape[0]
    if count <= run_length:
        return compute(0, count)
    first = compute(0, 1)
    out = np.empty((count, *first.shape[1:]), first.dtype)

    def work(start: int) -> None:
        out[start : start + run_length] = compute(start, start + run_length)

    run_tasks(work, range(0, count, run_length), thread_count(n_jobs))
    return out
