"""Whole Gram matrices, for callers who ask for one and for fits whose problems can share one."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.simd import item, store
from fastsvm._compile.threads import run_tasks
from fastsvm._data.matrix import Matrix
from fastsvm._gram.layout import STRIP, Evaluator, fill, whole_strips
from fastsvm._gram.source import Source


@jit
def _fill_band(
    evaluator: Evaluator,
    ids: np.ndarray,
    first_column: int,
    mirror: bool,
    tile: np.ndarray,
    height: int,
    span: int,
    gram: np.ndarray,
) -> None:
    """Fill the rows `ids` from `first_column` on; with `mirror`, their transposes too."""
    for left in range(first_column, gram.shape[1], span):
        right = left + span if left + span < gram.shape[1] else gram.shape[1]
        for top in range(0, len(ids), height):
            rows = ids[top : top + height]
            fill(evaluator, rows, left, whole_strips(right), tile)
            for q in range(len(rows)):
                row = item(rows, q)
                for c in range(left, right):
                    store(gram, (row, c), item(tile, (q, c - left)))
            for c in range(left, right if mirror else left):
                for q in range(len(rows)):
                    store(gram, (c, item(rows, q)), item(tile, (q, c - left)))


def whole_gram(source: Source, threads: int, queries: Matrix | None = None) -> np.ndarray:
    """Return k(queries, samples); with no queries, k(samples, samples) from half the work."""
    count = len(source.X)
    columns = source.columns(np.arange(count))
    evaluator, _alive = (columns.evaluator, None) if queries is None else columns.against(queries)
    gram = np.empty((count if queries is None else len(queries), count), source.dtype)

    def work(start: int) -> None:
        ids = np.arange(start, min(start + 3 * STRIP, len(gram)))
        first, mirror = (start, True) if queries is None else (0, False)
        _fill_band(evaluator, ids, first, mirror, source.new_tile(), *source.tile_shape, gram)

    run_tasks(work, range(0, len(gram), 3 * STRIP), threads)
    return gram
