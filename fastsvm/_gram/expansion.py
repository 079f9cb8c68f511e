"""Weighted sums of kernel values: what a decision function is made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import aligned_empty, item, load, load_like, store
from fastsvm._compile.simd import VECTOR_BYTES, Lanes, fma, lane_sum, lanes, splat, upcast
from fastsvm._data.matrix import Samples
from fastsvm._gram import costs
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.layout import Evaluator, Scratch, fill, padded
from fastsvm._runtime.threads import run_tasks, threads_for


@inline
def weighted_sum(
    values: np.ndarray, left: int, weights: np.ndarray, start: int, stop: int
) -> float:
    """Return the sum of `values[c - left] * weights[c]` for c from `start` to `stop`, in float64.

    `stop - start` must be a multiple of the length of a vector.
    """
    sums = upcast(splat(values, 0.0))
    for c in range(start, stop, lanes(values)):
        sums = fma(upcast(load(values, c - left)), load_like(weights, c, sums), sums)
    return lane_sum(sums)


@jit
def add_sums(
    evaluator: Evaluator,
    ids: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Add sum(weights[w, c] k(ids[q], c)) over the columns c of segment s to out[q, s, w].

    Segment s has the columns from `bounds[s]` to `bounds[s + 1]`.
    """
    tile, height, span = scratch
    total = bounds[len(bounds) - 1]
    for left in range(0, total, span):
        right = left + span if left + span < total else total
        for top in range(0, len(ids), height):
            queries = ids[top : top + height]
            fill(evaluator, queries, left, padded(right), tile)
            for s in range(len(bounds) - 1):
                start = bounds[s] if bounds[s] > left else left
                stop = bounds[s + 1] if bounds[s + 1] < right else right
                for w in range(len(weights) if start < stop else 0):
                    for q in range(len(queries)):
                        out[top + q, s, w] += weighted_sum(tile[q], left, weights[w], start, stop)


@inline
def _add_to(out: np.ndarray, query: int, segment: int, line: int, sums: Lanes) -> None:
    in_float64 = upcast(sums)
    store(
        out, (query, segment, line), load_like(out, (query, segment, line), in_float64) + in_float64
    )


@inline
def _add_segment(
    tile: np.ndarray, weights: np.ndarray, first: int, segment: int, out: np.ndarray
) -> None:
    """Add one segment's weighted sums to `out`, for four queries at a time.

    The segment's kernel values start at column `first` of the tile.
    """
    for line in range(0, weights.shape[1], lanes(weights)):
        for q in range(0, len(out), 4):
            a = b = c = d = splat(weights, 0.0)
            for k in range(len(weights)):
                w = load(weights, (k, line))
                a = fma(w, item(tile, (q, first + k)), a)
                b = fma(w, item(tile, (q + 1, first + k)), b)
                c = fma(w, item(tile, (q + 2, first + k)), c)
                d = fma(w, item(tile, (q + 3, first + k)), d)
            _add_to(out, q, segment, line, a)
            if q + 1 < len(out):
                _add_to(out, q + 1, segment, line, b)
            if q + 2 < len(out):
                _add_to(out, q + 2, segment, line, c)
            if q + 3 < len(out):
                _add_to(out, q + 3, segment, line, d)


@jit
def add_sums_abreast(
    evaluator: Evaluator,
    ids: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """Like `add_sums`, but with the weights transposed, so that a vector runs over w.

    `weights[c, w]` has the tile's precision, and its rows are padded to a multiple of a vector.
    """
    tile, height, span = scratch
    total = bounds[len(bounds) - 1]
    for left in range(0, total, span):
        right = left + span if left + span < total else total
        for top in range(0, len(ids), height):
            fill(evaluator, ids[top : top + height], left, padded(right), tile)
            for s in range(len(bounds) - 1):
                start = bounds[s] if bounds[s] > left else left
                stop = bounds[s + 1] if bounds[s + 1] < right else right
                if start < stop:
                    _add_segment(
                        tile, weights[start:stop], start - left, s, out[top : top + height]
                    )


def _spaced(
    ids: np.ndarray, weights: np.ndarray, sizes: np.ndarray, step: int
) -> tuple[np.ndarray, ...]:
    """Pad each segment to a multiple of `step` with samples whose weights are zero.

    Return the padded ids, the padded weights and the bounds of the segments.
    """
    bounds = np.concatenate([[0], np.cumsum(-(-sizes // step) * step)])
    places = np.arange(len(ids)) + np.repeat(bounds[:-1] - (sizes.cumsum() - sizes), sizes)
    spaced_ids = np.full(bounds[-1], ids[0] if len(ids) else 0)
    spaced_weights = np.zeros((len(weights), len(spaced_ids)))
    spaced_ids[places], spaced_weights[:, places] = ids, weights
    return spaced_ids, spaced_weights, bounds


class Expansion:
    """Computes sum(weights[w, c] k(x, ids[c])) at queries x, for each row w of the weights.

    The samples `ids` are cut into consecutive segments, such as the support vectors of each class,
    and each segment is summed separately. `segments` gives their sizes. The results are indexed by
    query, segment and row of weights.

    Each kernel value is computed once for all the rows of weights, in a tile that stays in cache.
    With `weights_abreast`, a SIMD vector holds one sample's weights from several rows, which is
    faster when there are many rows. The last axis of the results is then padded with zeros.
    """

    def __init__(
        self,
        matrix: KernelMatrix,
        ids: np.ndarray,
        weights: np.ndarray,
        segments: Sequence[int] | np.ndarray,
        weights_abreast: bool = False,
    ) -> None:
        sizes, step = np.asarray(segments, np.int64), VECTOR_BYTES // matrix.dtype.itemsize
        lines = len(weights)
        #: An estimate of the largest error that summing adds, relative to the sum of the terms'
        #: magnitudes.
        self.rounding = 0.0
        if not weights_abreast:
            self._add = add_sums
            ids, self._weights, self._bounds = _spaced(ids, weights, sizes, step)
        else:
            self._add, lines = add_sums_abreast, -(-lines // step) * step
            self._weights = aligned_empty(len(ids) * lines, matrix.dtype).reshape(-1, lines)
            self._weights[:, : len(weights)], self._weights[:, len(weights) :] = weights.T, 0
            self._bounds = np.concatenate([[0], sizes.cumsum()])
            self.rounding = float(np.finfo(matrix.dtype).eps * (1 + sizes.max() ** 0.5 / 4))
        self.matrix, self.columns = matrix, matrix.columns(ids)
        self._idle: list[tuple[Any, ...]] = []
        self.shape = len(sizes), lines
        self._row_cost = row_cost = costs.prediction_row(len(ids), matrix.cost, lines)
        height = matrix.tile_shape[0]
        #: The number of queries in one task. It is enough to be worth handing to a thread, but not
        #: so many as to delay Ctrl-C.
        self.task_rows = min(
            -(-int(costs.PREDICTION_TASK / row_cost + 1) // height) * height, self.columns.most_rows
        )

    def _adder(self, evaluator: Evaluator, ids: np.ndarray) -> Callable[[np.ndarray], None]:
        """Return a function that adds the sums at the queries `ids` to the array it is given."""
        scratch = self.matrix.new_scratch()
        return partial(self._add, evaluator, ids, self._weights, self._bounds, scratch)

    def at_rows(self, X: Samples) -> np.ndarray:
        """Return the sums at new rows."""
        if len(X) == 1 and self.matrix.reads_in_place and type(X) is np.ndarray:
            return self._at_one_row(X)
        evaluator, out = self.columns.against(X), np.zeros((len(X), *self.shape))
        self._adder(evaluator, np.arange(len(X)))(out)
        return out

    def _at_one_row(self, X: np.ndarray) -> np.ndarray:
        """Return the sums at a single dense row.

        Setting up an evaluator and its buffers costs more than one row's sums, so they are kept for
        the next call. A call takes them out of `_idle` while it runs, so threads never share them.
        """
        try:
            set_up = self._idle.pop()
        except IndexError:
            row = np.empty(X.shape)
            evaluator = self.columns.against(row)
            set_up = row, self._adder(evaluator, np.arange(1)), np.zeros((1, *self.shape))
        row, add_to, zeros = set_up
        row[...], out = X, zeros.copy()
        add_to(out)
        self._idle.append(set_up)
        return out

    def at_samples(self, ids: np.ndarray, threads: int) -> np.ndarray:
        """Return the sums at the matrix's own samples `ids`."""
        out = np.zeros((len(ids), *self.shape))

        threads = threads_for(len(ids) * self._row_cost, threads if self.matrix.is_compiled else 1)
        tasks = threads * math.ceil(len(ids) / self.task_rows / threads)
        length = math.ceil(len(ids) / max(tasks, 1))

        def work(start: int) -> None:
            part = slice(start, start + length)
            self._adder(*self.columns.serve(ids[part]))(out[part])

        if self._bounds[-1] and len(ids):
            run_tasks(work, range(0, len(ids), length), threads)
        return out
