"""Dot products and distances between dense rows and packed columns.

As in a fast matrix product, one operand is packed into panels and a small block of sums stays in
registers (Goto and van de Geijn, Anatomy of High-Performance Matrix Multiplication, 2008).
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.addresses import call
from fastsvm._compile.jit import inline, jit, routine
from fastsvm._compile.memory import (
    four_zeros,
    gather,
    item,
    load,
    load_abreast,
    load_like,
    store,
    transpose,
    zeros_abreast,
)
from fastsvm._compile.simd import (
    Lanes,
    absolute,
    cast_for,
    fma,
    lane_sum,
    lanes,
    maximum,
    minimum,
    splat,
    upcast,
    where,
)
from fastsvm._gram.layout import (
    CHI_SQUARED,
    DOT,
    OVERLAP,
    SQUARED_DISTANCE,
    Encoded,
    EncodedBox,
    PackingBox,
    note_columns,
    padded,
)

#: Features are summed in runs of this length, and each run's sum is then added to the total. On
#: images that gives a quarter of the rounding error of one long sum, which often saves the
#: certificate from recomputing gradients in float64.
_RUN = 64


def roundings_in_sum(width: int) -> int:
    """Return the most times that a term is rounded on its way into a sum over `width` features."""
    return min(width, _RUN) + (width - 1) // _RUN


@jit
def round_rows(X: np.ndarray, origin: np.ndarray, out: np.ndarray, squares: np.ndarray) -> None:
    """Set `out` to X less `origin` in float32, and `squares` to its rows' squared norms.

    The norms are summed in float64, because the error bound counts on each being rounded only once.
    """
    in_vectors = X.shape[1] - X.shape[1] % lanes(X)
    for row in range(len(X)):
        sums, rest = splat(X, 0.0), 0.0
        for k in range(0, in_vectors, lanes(X)):
            rounded = cast_for(out, load(X, (row, k)) - load(origin, k))
            store(out, (row, k), rounded)
            sums = fma(upcast(rounded), upcast(rounded), sums)
        for k in range(in_vectors, X.shape[1]):
            store(out, (row, k), item(X, (row, k)) - item(origin, k))
            rest += np.float64(item(out, (row, k))) * item(out, (row, k))
        store(squares, row, lane_sum(sums) + rest)


@routine
def pack_dense(box: PackingBox, ids: np.ndarray) -> None:
    """Make the samples `ids` the columns, by copying them into panels as `layout` describes."""
    packing = box[0]
    samples, panels = packing.samples, packing.panels
    width, step = samples.width, lanes(panels)
    in_squares = width - width % step
    note_columns(packing.ids, ids)
    for first in range(0, padded(len(ids)), step):
        rows = load_like(packing.ids, first, splat(panels, 0.0))
        for kind in range(len(samples.norms) if samples.norms.size else 0):
            store(packing.norms, (kind, first), gather(samples.norms[kind], rows, 1, 0))
        for k in range(0, in_squares, step):
            transpose(samples.values, rows, width, k, panels, first * width + k * step, step)
        for k in range(in_squares, width):
            store(panels, first * width + k * step, gather(samples.values, rows, width, k))


@inline
def accumulate(measure: int, total: Lanes, x: float, z: Lanes) -> Lanes:
    if measure == DOT:
        return fma(z, x, total)
    if measure == OVERLAP:
        return total + minimum(z, x)
    difference = z - x
    if measure == CHI_SQUARED:
        return fma(difference, where(z + x > 0, difference / (z + x), 0.0), total)
    if measure == SQUARED_DISTANCE:
        return fma(difference, difference, total)
    return total + absolute(difference)


@inline
def store_run(out: np.ndarray, row: int, column: int, first: int, sums: Lanes) -> None:
    """Store the sums over the run of features that starts at `first`, adding any earlier runs'."""
    store(out, (row, column), sums + load_like(out, (row, column), sums) if first else sums)


@inline
def _four_queries(
    measure: int,
    queries: Encoded,
    ids: np.ndarray,
    q: int,
    panels: np.ndarray,
    panel: int,
    out: np.ndarray,
    column: int,
) -> None:
    """Measure the queries `ids[q : q + 4]` against one panel, or against two with AVX-512.

    Each vector of a panel is loaded once and used for all four queries.
    """
    values, width, step = queries.values, queries.width, lanes(panels)
    i, j = item(ids, q) * width, item(ids, q + 1) * width
    m, n = item(ids, q + 2) * width, item(ids, q + 3) * width
    for first in range(0, width or 1, _RUN):
        a = b = c = d = zeros_abreast(panels)
        for k in range(first, first + _RUN if first + _RUN < width else width):
            z = load_abreast(panels, panel + k * step, width * step, a)
            a = accumulate(measure, a, item(values, i + k), z)
            b = accumulate(measure, b, item(values, j + k), z)
            c = accumulate(measure, c, item(values, m + k), z)
            d = accumulate(measure, d, item(values, n + k), z)
        store_run(out, q, column, first, a)
        store_run(out, q + 1, column, first, b)
        store_run(out, q + 2, column, first, c)
        store_run(out, q + 3, column, first, d)


@routine
def measure_dense(
    box: PackingBox,
    query_box: EncodedBox,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    measure: int,
    _: int,
) -> None:
    """Fill `out` as `layout.fill` does, with a measure that is a sum over the features."""
    panels, queries, step = box[0].panels, query_box[0], lanes(out)
    width, in_fours = queries.width, len(ids) if len(ids) >= 4 else 0
    for c in range(start, stop, lanes(zeros_abreast(out))):
        for top in range(0, in_fours, 4):
            # Four rows cost little more than one, so the last group of four overlaps the group
            # before it rather than leave single rows over.
            q = top if top + 4 < in_fours else in_fours - 4
            _four_queries(measure, queries, ids, q, panels, c * width, out, c - start)
    for q in range(in_fours, len(ids)):
        row = item(ids, q) * width
        # A single row needs the sums of four panels at once to keep the CPU busy.
        for c in range(start, stop, 4 * step):
            for first in range(0, width or 1, _RUN):
                sums = four_zeros(out)
                for k in range(first, first + _RUN if first + _RUN < width else width):
                    z = load_abreast(panels, c * width + k * step, width * step, sums)
                    sums = accumulate(measure, sums, item(queries.values, row + k), z)
                store_run(out, q, c - start, first, sums)


@routine
def measure_by_norms(
    box: PackingBox,
    query_box: EncodedBox,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    _: int,
    dot_routine: int,
) -> None:
    """Fill `out` with squared distances, as |x - z|^2 = |x|^2 + |z|^2 - 2 x.z.

    A result that rounding has made negative becomes zero, but NaN stays NaN.
    """
    call(dot_routine, (box, query_box, ids, start, stop, out, np.int64(DOT), dot_routine))
    column_norms, query_norms = box[0].norms, query_box[0].norms
    for q in range(len(ids)):
        own = item(query_norms, (0, item(ids, q)))
        for c in range(start, stop, lanes(out)):
            both, place = load(column_norms, (0, c)) + own, (q, c - start)
            store(out, place, maximum(0.0, fma(load(out, place), -2.0, both)))
