"""The rows of a linear problem, dense or sparse, with a constant last feature for the intercept."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit, unrolled
from fastsvm._compile.memory import item, load, prefetch, store
from fastsvm._compile.simd import fma, lane_sum, lanes, splat
from fastsvm._data.dense_algebra import add_outer_products, padded_zeros, symmetric
from fastsvm._data.matrix import Csr, Matrix, as_csr, as_dense, read_only, runs, stored_values
from fastsvm._runtime.once import built_once
from fastsvm._runtime.threads import checkpoint, run_tasks, threads_for

#: Weights are dense vectors, so their number is limited.
MOST_FEATURES = 2**28
_DENSE_FROM_SHARE = 0.4  # of non-zeros, from which whole vectors beat indexed entries
#: An array is copied to sparse rows if at most this share of its values is non-zero, and it is too
#: large for the CPU's second-level cache.
_SPARSE_UP_TO_SHARE, _SPARSE_FROM_SIZE = 0.15, 2**17
#: The time to read one value of X from memory in a pass over the rows, in nanoseconds.
_VALUE_COST = 0.2
_PART_VALUES, _MOST_PARTS = 2**18, 16  # for a thread, each of which adds a vector to sum
#: Dense rows are copied for the Hessian about this many values at a time, so that they stay in the
#: CPU's cache. But a copy has at least this many rows, since each costs a pass over the Hessian.
_GRAM_VALUES, _GRAM_ROWS = 2**16, 256


class Table(NamedTuple):
    """Rows for compiled code. With no `indices` they are dense. Feature `width` is `bias`."""

    values: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int
    bias: float


@inline
def dot(table: Table, row: int, w: np.ndarray) -> float:
    """Return x . w for a row."""
    start, stop, values = item(table.indptr, row), item(table.indptr, row + 1), table.values
    total, other = table.bias * item(w, table.width), 0.0
    if len(table.indices):
        for k in range(start, stop - 1, 2):  # two sums, so that one need not wait for the other
            total += item(values, k) * item(w, item(table.indices, k))
            other += item(values, k + 1) * item(w, item(table.indices, k + 1))
        if (stop - start) & 1:
            total += item(values, stop - 1) * item(w, item(table.indices, stop - 1))
        return total + other
    sums, in_vectors = splat(w, 0.0), (stop - start) & -lanes(w)
    for k in range(0, in_vectors, lanes(w)):
        sums = fma(load(values, start + k), load(w, k), sums)
    for k in range(in_vectors, stop - start):
        other += item(values, start + k) * item(w, k)
    return total + other + lane_sum(sums)


@inline
def add(table: Table, row: int, factor: float, w: np.ndarray) -> None:
    """w += factor x for a row."""
    start, stop, values = item(table.indptr, row), item(table.indptr, row + 1), table.values
    store(w, table.width, item(w, table.width) + factor * table.bias)
    if len(table.indices):
        for k in range(start, stop):
            feature = item(table.indices, k)
            store(w, feature, item(w, feature) + factor * item(values, k))
        return
    in_vectors = (stop - start) & -lanes(w)
    for k in range(0, in_vectors, lanes(w)):
        store(w, k, fma(load(values, start + k), factor, load(w, k)))
    for k in range(in_vectors, stop - start):
        store(w, k, item(w, k) + factor * item(values, start + k))


@inline
def prefetch_row(table: Table, row: int) -> None:
    """Ask for the start of a row that a random order will soon reach."""
    start, stop = item(table.indptr, row), item(table.indptr, row + 1)
    for k in range(start, stop if stop < start + 32 else start + 32, 8):
        prefetch(table.values, k)
        if len(table.indices):
            prefetch(table.indices, k)


@unrolled
def _scores(table: Table, w: np.ndarray, first: int, out: np.ndarray) -> None:
    for k in range(len(out)):
        store(out, k, dot(table, first + k, w))


@unrolled
def _combine(table: Table, coef: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(coef)):
        if item(coef, row) != 0:
            add(table, row, item(coef, row), out)


@unrolled
def _curve(
    table: Table, rows: np.ndarray, weights: np.ndarray, v: np.ndarray, out: np.ndarray
) -> None:
    for row in rows:
        add(table, row, item(weights, row) * dot(table, row, v), out)


@unrolled
def _squares(table: Table, weights: np.ndarray, by_row: np.ndarray, by_feature: np.ndarray) -> None:
    for row in range(len(by_row)):
        start, total, weight = item(table.indptr, row), table.bias * table.bias, item(weights, row)
        if weight != 0:
            by_feature[table.width] += weight * total
            for k in range(start, item(table.indptr, row + 1)):
                feature = item(table.indices, k) if len(table.indices) else k - start
                square = item(table.values, k) * item(table.values, k)
                store(by_feature, feature, item(by_feature, feature) + weight * square)
                total += square
        store(by_row, row, total)


@unrolled
def _sparse_gram(table: Table, rows: np.ndarray, weights: np.ndarray, upper: np.ndarray) -> None:
    for row in rows:
        stop = item(table.indptr, row + 1)
        for a in range(item(table.indptr, row), stop):
            i, scaled = item(table.indices, a), item(weights, row) * item(table.values, a)
            for b in range(a, stop):
                j = item(table.indices, b)
                store(upper, (i, j), item(upper, (i, j)) + scaled * item(table.values, b))


@jit
def _scale_rows(table: Table, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Set each row of `out` to one of `rows` times the root of its weight's size."""
    for k in range(len(rows)):
        for c in range(0, out.shape[1], lanes(out)):
            store(out, (k, c), splat(out, 0.0))
        add(table, item(rows, k), abs(item(weights, item(rows, k))) ** 0.5, out[k])


@unrolled
def _transpose(
    table: Table,
    first: int,
    factors: np.ndarray,
    ends: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """Append non-zeros at their features' places in `ends`; with no `rows`, only count them."""
    for row in range(first, first + len(factors)):
        start, stop = item(table.indptr, row), item(table.indptr, row + 1)
        for k in range(start, stop + 1):
            feature, value = table.width, table.bias
            if k < stop:
                feature = item(table.indices, k) if len(table.indices) else k - start
                value = item(table.values, k)
            if value != 0:
                at = item(ends, feature)
                store(ends, feature, at + 1)
                if len(rows):
                    store(rows, at, row)
                    store(values, at, value * item(factors, row - first))


def require_room_for_weights(features: int) -> None:
    """Refuse more features than a linear machine takes, before anything of that size is made."""
    if features > MOST_FEATURES:
        raise ValueError(
            f"X has {features} features; a linear machine takes at most {MOST_FEATURES}."
        )


def _in_faster_layout(X: Matrix) -> Matrix:
    if isinstance(X, Csr):
        return as_dense(X) if len(X.data) >= _DENSE_FROM_SHARE * len(X) * X.shape[1] else X
    if X.size < _SPARSE_FROM_SIZE:
        return X
    sample = X[:: len(X) // 128 + 1]
    return as_csr(X) if np.count_nonzero(sample) < _SPARSE_UP_TO_SHARE * sample.size else X


class Design:
    """X with one more feature, which is `bias` in every row."""

    def __init__(self, X: Matrix, bias: float, threads: int = 1) -> None:
        require_room_for_weights(X.shape[1])
        X, self._threads = _in_faster_layout(X), threads
        if isinstance(X, Csr):
            indices, indptr = X.indices.astype(np.int32), X.indptr
        else:
            indices, indptr = np.empty(0, np.int32), np.arange(len(X) + 1) * X.shape[1]
        self.X, self.count, self.size = X, len(X), X.shape[1] + 1
        self.table = Table(
            read_only(stored_values(X)), indices, read_only(indptr), X.shape[1], float(bias)
        )

    def scores(self, w: np.ndarray) -> np.ndarray:
        """Return X w."""
        out = np.empty(self.count)
        threads = threads_for(len(self.table.values) * _VALUE_COST, self._threads)
        share = self.count // threads + 1

        def score_part(first: int) -> None:
            _scores(self.table, w, first, out[first : first + share])

        run_tasks(score_part, range(0, self.count, share), threads)
        return out

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """Return X' coef."""
        out = np.zeros(self.size)
        _combine(self.table, coef, out)
        return out

    def curve(self, rows: np.ndarray, weights: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return X' diag(weights) X v, where only `rows` have weight.

        The parts that threads take do not depend on their number, so neither do the bits.
        """
        values = len(self.table.values) * len(rows) // self.count
        count = min(_MOST_PARTS, values // max(_PART_VALUES, 16 * self.size) // 2 * 2) or 1
        share, out = len(rows) // count + 1, np.zeros((count, self.size))

        def add_part(k: int) -> None:
            _curve(self.table, rows[k * share :][:share], weights, v, out[k])

        run_tasks(add_part, range(count), self._threads)
        return out.sum(axis=0)

    def squares(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return |x|^2 for the rows with weight, and the diagonal of X' diag(weights) X."""
        by_row, by_feature = np.empty(self.count), np.zeros(self.size)
        _squares(self.table, weights, by_row, by_feature)
        return by_row, by_feature

    @built_once
    def squared_norms(self) -> np.ndarray:
        """|x|^2 for each row."""
        if not isinstance(self.X, Csr):
            with np.errstate(over="ignore"):
                return np.einsum("ij,ij->i", self.X, self.X) + self.table.bias * self.table.bias
        return self.squares(np.ones(self.count))[0]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Return X' diag(weights) X, in time that grows with the rows that have weight."""
        upper, rows = padded_zeros(self.size, self.size), np.flatnonzero(weights != 0)
        if isinstance(self.X, Csr):
            _sparse_gram(self.table, rows, weights, upper)
            upper[:, self.size - 1] = self.table.bias * self.combine(weights)
            return symmetric(upper)
        step = max(_GRAM_ROWS, _GRAM_VALUES // self.size)
        scaled = padded_zeros(min(step, len(rows)), self.size)
        for sign in 1.0, -1.0:
            signed = rows[sign * weights[rows] > 0]
            for start in range(0, len(signed), step):
                chunk = signed[start : start + step]
                _scale_rows(self.table, chunk, weights, scaled)
                add_outer_products(scaled[: len(chunk)], sign, upper, self._threads)
        return symmetric(upper)

    def by_feature(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values, rows and starts of the transpose, with each row times its factor."""

        def append(ends: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
            for run in runs(self.X):
                checkpoint()
                _transpose(self.table, run.start, factors[run], ends, rows, values)

        counts = np.zeros(self.size + 2, np.int64)
        append(counts[2:], np.empty(0, np.uint32), np.empty(0))
        starts = counts.cumsum()
        rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1])
        append(starts[1:], rows, values)  # which moves each start on to its end
        return values, rows, starts[:-1]
