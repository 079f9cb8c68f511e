"""Whole Gram matrices, for callers who ask for one and for fits whose problems can share one."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import item, lanes, prefetch, store
from fastsvm._data.matrix import Matrix
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.layout import STRIP, Evaluator, Scratch, fill, whole_strips
from fastsvm._runtime.threads import run_tasks

_BAND = 3 * STRIP  # rows of one task: a multiple of every tile's height
_AHEAD = 8  # rows: their pieces lie too far apart for the CPU to foresee


@inline
def _mirror(tile: np.ndarray, out: np.ndarray, column: int) -> None:
    """Write the tile's columns as rows of `out`, from `column` on."""
    for c in range(len(out)):
        for q in range(0, len(tile) if c + _AHEAD < len(out) else 0, lanes(out)):
            prefetch(out, (c + _AHEAD, column + q))
        for q in range(len(tile)):
            store(out, (c, column + q), item(tile, (q, c)))


@jit
def _fill_band(
    evaluator: Evaluator,
    ids: np.ndarray,
    first: int,
    mirror: bool,
    scratch: Scratch,
    gram: np.ndarray,
) -> None:
    """Put the rows of `ids` in `gram[first:]`; with `mirror`, from the diagonal on, twice."""
    tile, height, span = scratch
    for left in range(first * mirror, gram.shape[1], span):
        right = left + span if left + span < gram.shape[1] else gram.shape[1]
        for top in range(0, len(ids), height):
            rows = ids[top : top + height]
            fill(evaluator, rows, left, whole_strips(right), tile)
            for q in range(len(rows)):
                row, copy = tile[q], gram[first + top + q][left:right]
                for c in range(len(copy)):
                    store(copy, c, item(row, c))
            if mirror:
                _mirror(tile[: len(rows)], gram[left:right], first + top)


def gram_block(
    matrix: KernelMatrix,
    rows: np.ndarray,
    columns: np.ndarray,
    threads: int,
    queries: Matrix | None = None,
) -> np.ndarray:
    """Return the kernel between some `rows` of the samples, or of `queries`, and some samples.

    If `rows` is `columns`, the samples' own block takes half the work.
    """
    packed, mirror = matrix.columns(columns), rows is columns and queries is None
    evaluator = packed.evaluator if queries is None else packed.against(queries)
    gram = np.empty((len(rows), len(columns)), matrix.dtype)

    def work(first: int) -> None:
        scratch = matrix.new_scratch()
        _fill_band(evaluator, rows[first : first + _BAND], first, mirror, scratch, gram)

    run_tasks(work, range(0, len(rows), _BAND), threads)
    return gram
