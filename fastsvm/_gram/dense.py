"""Dot products and distances between dense rows and packed columns."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.addresses import call
from fastsvm._compile.jit import inline, routine
from fastsvm._compile.memory import (
    gather,
    item,
    load,
    load_abreast,
    load_like,
    store,
    transpose,
    zeros_abreast,
)
from fastsvm._compile.simd import Lanes, absolute, fma, lanes, maximum, splat
from fastsvm._gram.layout import (
    DOT,
    SQUARED_DISTANCE,
    EncodedBox,
    PackingBox,
    note_columns,
    whole_strips,
)

#: Features that are summed before they join the total. On images that errs a quarter as much as one
#: long sum, which often spares the certificate its float64.
_RUN = 64


@routine
def pack_dense(box: PackingBox, ids: np.ndarray) -> None:
    """Copy rows into panels."""
    packing = box[0]
    samples, panels = packing.samples, packing.panels
    width, step = samples.width, lanes(panels)
    in_squares = width - width % step
    note_columns(packing.ids, ids)
    for first in range(0, whole_strips(len(ids)), step):
        rows = load_like(packing.ids, first, splat(panels, 0.0))
        if samples.norms.size:
            store(packing.norms, (0, first), gather(samples.norms[0], rows, 1, 0))
        for k in range(0, in_squares, step):
            transpose(samples.values, rows, width, k, panels, first * width + k * step, step)
        for k in range(in_squares, width):
            store(panels, first * width + k * step, gather(samples.values, rows, width, k))


@inline
def accumulate(measure: int, total: Lanes, x: float, z: Lanes) -> Lanes:
    if measure == DOT:
        return fma(z, x, total)
    difference = z - x
    if measure == SQUARED_DISTANCE:
        return fma(difference, difference, total)
    return total + absolute(difference)


@inline
def _end_of_run(first: int, width: int) -> int:
    return first + _RUN if first + _RUN < width else width


@inline
def _four_queries(
    measure: int,
    values: np.ndarray,
    rows: tuple[int, ...],
    panels: np.ndarray,
    panel: int,
    width: int,
    first: int,
) -> tuple[Lanes, ...]:
    """Measure four rows against the panels abreast, which are thus loaded once for all four."""
    a = b = c = d = zeros_abreast(panels)
    for k in range(first, _end_of_run(first, width)):
        z = load_abreast(panels, panel + k * lanes(panels), width * lanes(panels), a)
        a = accumulate(measure, a, item(values, rows[0] + k), z)
        b = accumulate(measure, b, item(values, rows[1] + k), z)
        c = accumulate(measure, c, item(values, rows[2] + k), z)
        d = accumulate(measure, d, item(values, rows[3] + k), z)
    return a, b, c, d


@inline
def _four_panels(
    measure: int,
    values: np.ndarray,
    row: int,
    panels: np.ndarray,
    panel: int,
    width: int,
    first: int,
) -> tuple[Lanes, ...]:
    """Measure one row against four panels, so that four sums are in flight."""
    a = b = c = d = splat(panels, 0.0)
    size = width * lanes(panels)
    for k in range(first, _end_of_run(first, width)):
        x, at = item(values, row + k), panel + k * lanes(panels)
        a = accumulate(measure, a, x, load(panels, at))
        b = accumulate(measure, b, x, load(panels, at + size))
        c = accumulate(measure, c, x, load(panels, at + 2 * size))
        d = accumulate(measure, d, x, load(panels, at + 3 * size))
    return a, b, c, d


@inline
def store_four(
    out: np.ndarray, row: int, column: int, down: int, along: int, sums: tuple[Lanes, ...]
) -> None:
    """Write four vectors, each `down` rows and `along` columns from the one before."""
    store(out, (row, column), sums[0])
    store(out, (row + down, column + along), sums[1])
    store(out, (row + 2 * down, column + 2 * along), sums[2])
    store(out, (row + 3 * down, column + 3 * along), sums[3])


@inline
def _plus_stored(
    out: np.ndarray, row: int, column: int, down: int, along: int, sums: tuple[Lanes, ...]
) -> tuple[Lanes, ...]:
    """Add what `store_four` would overwrite."""
    a, b, c, d = sums
    return (
        a + load_like(out, (row, column), a),
        b + load_like(out, (row + down, column + along), a),
        c + load_like(out, (row + 2 * down, column + 2 * along), a),
        d + load_like(out, (row + 3 * down, column + 3 * along), a),
    )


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
    panels, values, width, step = box[0].panels, query_box[0].values, query_box[0].width, lanes(out)
    # Four rows cost little more than one, so the last four overlap their neighbours if they must.
    in_fours = len(ids) if len(ids) >= 4 else 0
    for c in range(start, stop, lanes(zeros_abreast(out))):
        for top in range(0, in_fours, 4):
            q = top if top + 4 < in_fours else in_fours - 4
            i, j, k, m = item(ids, q), item(ids, q + 1), item(ids, q + 2), item(ids, q + 3)
            rows = i * width, j * width, k * width, m * width
            for first in range(0, width or 1, _RUN):
                down = _four_queries(measure, values, rows, panels, c * width, width, first)
                if first:
                    down = _plus_stored(out, q, c - start, 1, 0, down)
                store_four(out, q, c - start, 1, 0, down)
    for q in range(in_fours, len(ids)):
        for c in range(start, stop, 4 * step):
            for first in range(0, width or 1, _RUN):
                row = item(ids, q) * width
                along = _four_panels(measure, values, row, panels, c * width, width, first)
                if first:
                    along = _plus_stored(out, q, c - start, 0, step, along)
                store_four(out, q, c - start, 0, step, along)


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
    """|x - z|^2 = |x|^2 + |z|^2 - 2 x.z, which rounding must not make negative."""
    call(dot_routine, (box, query_box, ids, start, stop, out, np.int64(DOT), dot_routine))
    column_norms, query_norms = box[0].norms, query_box[0].norms
    for q in range(len(ids)):
        own = item(query_norms, (0, item(ids, q)))
        for c in range(start, stop, lanes(out)):
            both, place = load(column_norms, (0, c)) + own, (q, c - start)
            store(out, place, maximum(fma(load(out, place), -2.0, both), 0.0))
