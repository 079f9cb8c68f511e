"""Dot products and distances between sparse rows and packed columns.

Features are renumbered, and the new numbers are called *codes*. The `width` *frequent* features
come first. They are packed in dense panels, so each non-zero of a query is applied to a vector of
columns at once. The *rare* features go in an inverted index. Row r has its frequent entries from
bounds[2r] to bounds[2r + 1], and its rare ones from there to bounds[2r + 2].

Of both kinds, only the features that the query has are visited. Distances then follow from

    |x - z|^2 = |x|^2 + |z|^2 - 2 x.z
    |x - z|_1 = |x|_1 + |z|_1 - sum(|x| + |z| - |x - z|)
    sum((x - z)^2 / (x + z)) = |x|_1 + |z|_1 - 4 sum(x z / (x + z))
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit, routine
from fastsvm._compile.memory import four_zeros, item, load, load_abreast, store
from fastsvm._compile.simd import Lanes, absolute, any_lane, fma, lanes, minimum, splat
from fastsvm._data.matrix import Csr, read_only, runs
from fastsvm._gram.layout import (
    CHI_SQUARED,
    DOT,
    MANHATTAN_DISTANCE,
    OVERLAP,
    SQUARED_DISTANCE,
    Encoded,
    EncodedBox,
    Packing,
    PackingBox,
    Postings,
    note_columns,
    padded,
)

#: A distance below this share of the sum of the two norms has lost too many digits by cancellation,
#: so it is recomputed feature by feature.
CANCELLATION = 2.0**-8
#: A feature is frequent if more than this share of the rows have it. It is then faster in panels
#: than in the inverted index.
_FREQUENT_SHARE = 1 / 14
#: The panels may hold this many values for each non-zero of X, which keeps their memory in
#: proportion to the input's.
_MOST_PANEL_VALUES_PER_ENTRY = 6


class Vocabulary:
    """The renumbering of one matrix's features.

    New rows may have features that the matrix lacks. All of those share the last code.
    """

    def __init__(self, X: Csr) -> None:
        # A table with a slot for every feature is faster. But if there are far more features than
        # non-zeros it takes too much memory, and only the features that occur get a slot.
        self._present = np.unique(X.indices) if X.shape[1] > 4 * len(X.data) + 2**17 else None
        size = X.shape[1] if self._present is None else len(self._present) + 1
        counts = np.bincount(self._table_rows(X), minlength=size)
        frequent = np.flatnonzero(counts > _FREQUENT_SHARE * len(X))
        room = max(_MOST_PANEL_VALUES_PER_ENTRY * len(X.data), 2**22) // padded(len(X) + 1)
        frequent = np.sort(frequent[np.argsort(-counts[frequent], kind="stable")[:room]])
        counts[frequent] = 0
        rare = np.flatnonzero(counts)
        self.width, self.size = len(frequent), len(frequent) + len(rare) + 1
        self._codes = np.full(size, self.size - 1, np.int32)
        self._codes[np.concatenate([frequent, rare])] = np.arange(self.size - 1)
        #: The mean number of rare features that two rows share.
        self.overlap = float(np.square(counts[rare] / max(len(X), 1)).sum())

    def _table_rows(self, X: Csr) -> np.ndarray:
        if self._present is None:
            return X.indices
        found = np.searchsorted(self._present, X.indices)
        return np.where(np.append(self._present, -1)[found] == X.indices, found, len(self._present))

    def encode(self, X: Csr, dtype: np.dtype) -> Encoded:
        """Return the rows of `X` renumbered, at working precision."""
        values, codes = np.empty(len(X.data), dtype), np.empty(len(X.data), np.int32)
        bounds, norms = np.zeros(2 * len(X) + 1, np.int64), np.empty((2, len(X)), dtype)
        out = Encoded(values, self.width, norms, codes, bounds)
        for run in runs(X):
            part = X[run]
            rows = read_only(part.data), read_only(self._table_rows(part)), read_only(part.indptr)
            _encode(rows, self._codes, out, run.start)
        return Encoded(read_only(values), self.width, norms, read_only(codes), read_only(bounds))


@jit
def _encode(rows: tuple[np.ndarray, ...], table: np.ndarray, out: Encoded, first: int) -> None:
    """Write the CSR arrays `rows` to `out`, from row `first` on. Earlier rows must be there."""
    data, features, indptr = rows
    for row in range(first, first + len(indptr) - 1):
        start, stop = indptr[row - first], indptr[row - first + 1]
        frequent = rare = out.bounds[2 * row]
        for k in range(start, stop):
            rare += item(table, item(features, k)) < out.width
        out.bounds[2 * row + 1], out.bounds[2 * row + 2] = rare, frequent + stop - start
        squares = magnitudes = 0.0
        for k in range(start, stop):
            code, value = item(table, item(features, k)), item(data, k)
            at = frequent if code < out.width else rare
            frequent += code < out.width
            rare += code >= out.width
            store(out.codes, at, code)
            store(out.values, at, value)
            squares += value * value
            magnitudes += abs(value)
        out.norms[SQUARED_DISTANCE, row], out.norms[MANHATTAN_DISTANCE, row] = squares, magnitudes


@inline
def _index_rare_features(samples: Encoded, ids: np.ndarray, postings: Postings) -> None:
    """Build the inverted index by a counting sort. Each feature's list is in column order."""
    starts, bounds = postings.starts, samples.bounds
    for code in range(len(starts)):
        store(starts, code, 0)
    for row in ids:
        for k in range(item(bounds, 2 * row + 1), item(bounds, 2 * row + 2)):
            code = item(samples.codes, k)
            store(starts, code, item(starts, code) + 1)
    for code in range(1, len(starts)):
        store(starts, code, item(starts, code) + item(starts, code - 1))
    for column in range(len(ids) - 1, -1, -1):
        row = item(ids, column)
        for k in range(item(bounds, 2 * row + 1), item(bounds, 2 * row + 2)):
            code = item(samples.codes, k)
            at = item(starts, code) - 1
            store(starts, code, at)
            store(postings.positions, at, column)
            store(postings.values, at, item(samples.values, k))


@routine
def pack_sparse(box: PackingBox, ids: np.ndarray) -> None:
    """Build the panels and the inverted index of the rows `ids`."""
    packing = box[0]
    samples, panels, step = packing.samples, packing.panels, lanes(packing.panels)
    for k in range(0, padded(len(ids)) * samples.width, step):
        store(panels, k, splat(panels, 0.0))
    note_columns(packing.ids, ids)
    for column in range(padded(len(ids))):
        row = item(packing.ids, column)
        for measure in range(2):
            store(packing.norms, (measure, column), item(samples.norms, (measure, row)))
        lane = column & (step - 1)
        first = (column - lane) * samples.width + lane
        for k in range(item(samples.bounds, 2 * row), item(samples.bounds, 2 * row + 1)):
            store(panels, first + item(samples.codes, k) * step, item(samples.values, k))
    _index_rare_features(samples, ids, packing.postings)


@inline
def _accumulate(measure: int, total: Lanes, x: float, z: Lanes) -> Lanes:
    if measure == MANHATTAN_DISTANCE:
        return total + (absolute(z) + abs(x) - absolute(z - x))
    if measure == OVERLAP:
        return total + minimum(z, x)
    if measure == CHI_SQUARED:
        return fma(z / (z + x), x, total) if x > 0 else total
    return fma(z, x, total)


@inline
def _term(measure: int, x: float, z: float) -> float:
    """Return what `_accumulate` adds, for one feature of one column."""
    if measure == MANHATTAN_DISTANCE:
        return abs(z) + abs(x) - abs(z - x)
    if measure == OVERLAP:
        return z if z < x else x
    if measure == CHI_SQUARED:
        return z / (z + x) * x if x > 0 else x
    return x * z


@inline
def _frequent_part(
    measure: int, queries: Encoded, row: int, panels: np.ndarray, panel: int
) -> Lanes:
    """Sum over a query's frequent features against four panels."""
    sums, size = four_zeros(panels), queries.width * lanes(panels)
    for k in range(item(queries.bounds, 2 * row), item(queries.bounds, 2 * row + 1)):
        z = load_abreast(panels, panel + item(queries.codes, k) * lanes(panels), size, sums)
        sums = _accumulate(measure, sums, item(queries.values, k), z)
    return sums


@inline
def _first_from(positions: np.ndarray, low: int, high: int, column: int) -> int:
    """Return the first place from `low` to `high` where the sorted `positions` reach `column`."""
    while low < high and item(positions, low) < column:
        middle = (low + high) >> 1
        if item(positions, middle) < column:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _add_rare_part(
    measure: int, queries: Encoded, row: int, postings: Postings, start: int, out: np.ndarray
) -> None:
    """Add a query's rare features to `out`, which holds the columns from `start` on."""
    for k in range(item(queries.bounds, 2 * row + 1), item(queries.bounds, 2 * row + 2)):
        code, x = item(queries.codes, k), item(queries.values, k)
        end = item(postings.starts, code + 1)
        for at in range(
            _first_from(postings.positions, item(postings.starts, code), end, start), end
        ):
            c, z = item(postings.positions, at) - start, item(postings.values, at)
            if c >= len(out):
                break
            store(out, c, item(out, c) + _term(measure, x, z))


@inline
def _direct_distance(measure: int, a: Encoded, row_a: int, packing: Packing, column: int) -> float:
    """Return the distance between a query and a column, by subtracting feature by feature.

    This is slower than using norms, but loses no digits by cancellation.
    """
    b, row_b, unknown = packing.samples, item(packing.ids, column), len(packing.postings.starts) - 2
    i, end_a = item(a.bounds, 2 * row_a), item(a.bounds, 2 * row_a + 2)
    j, end_b = item(b.bounds, 2 * row_b), item(b.bounds, 2 * row_b + 2)
    total = 0.0
    while i < end_a or j < end_b:
        code_a = item(a.codes, i) if i < end_a else 2**31
        # Features that the vocabulary lacks are the only ones out of order. No column has them, so
        # they are given a code that sorts first.
        code_a = -1 if code_a == unknown else code_a
        code_b = item(b.codes, j) if j < end_b else 2**31
        x = item(a.values, i) if code_a <= code_b else 0.0
        z = item(b.values, j) if code_b <= code_a else 0.0
        if measure == CHI_SQUARED:
            total += (x - z) / (x + z) * (x - z) if x + z > 0 else 0.0
        else:
            total += abs(x - z) if measure == MANHATTAN_DISTANCE else (x - z) * (x - z)
        i += code_a <= code_b
        j += code_b <= code_a
    return total


@inline
def _to_distances(
    measure: int, queries: Encoded, row: int, packing: Packing, start: int, out: np.ndarray
) -> None:
    kind = SQUARED_DISTANCE if measure == SQUARED_DISTANCE else MANHATTAN_DISTANCE
    factor = -2.0 if measure == SQUARED_DISTANCE else -4.0 if measure == CHI_SQUARED else -1.0
    norm = item(queries.norms, (kind, row))
    for c in range(0, len(out), lanes(out)):
        both = load(packing.norms, (kind, start + c)) + norm
        distance = fma(load(out, c), factor, both)
        store(out, c, distance)
        if any_lane(distance < both * CANCELLATION):
            for k in range(c, c + lanes(out)):
                if item(out, k) < (item(packing.norms, (kind, start + k)) + norm) * CANCELLATION:
                    store(out, k, _direct_distance(measure, queries, row, packing, start + k))


@routine
def measure_sparse(
    box: PackingBox,
    query_box: EncodedBox,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    measure: int,
    _: int,
) -> None:
    """Fill `out` as `layout.fill` does, with one of the measures."""
    packing, queries = box[0], query_box[0]
    for c in range(start, stop, 4 * lanes(out)):
        for q in range(len(ids)):
            row, panel = item(ids, q), c * queries.width
            sums = _frequent_part(measure, queries, row, packing.panels, panel)
            store(out, (q, c - start), sums)
    for q in range(len(ids)):
        line = out[q][: stop - start]
        _add_rare_part(measure, queries, item(ids, q), packing.postings, start, line)
        if measure < DOT:  # the distances come first
            _to_distances(measure, queries, item(ids, q), packing, start, line)
