"""Kernels that are evaluated an entry at a time: stored matrices and users' compiled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastsvm._compile.indirect import caller
from fastsvm._compile.jit import inline, routine
from fastsvm._compile.simd import gather, item, lanes, load_like, splat, store
from fastsvm._gram.layout import Samples, note_columns, whole_strips

_call_kernel = caller(types.float64)


@inline
def _place(gram: Samples, sample: int) -> int:
    """A stored matrix may be in another order than its samples; then `bounds` says where each is."""
    return item(gram.bounds, sample) if len(gram.bounds) else sample


@routine
def pack_ids(box: Any, ids: np.ndarray) -> None:
    """Note where the columns' samples are; nothing needs rearranging."""
    columns = box[0].ids
    note_columns(columns, ids)
    for c in range(whole_strips(len(ids))):
        store(columns, c, _place(box[0].samples, item(columns, c)))


@routine
def measure_stored(
    box: Any,
    query_box: Any,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    _measure: int,
    _argument: int,
) -> None:
    """Gather entries from queries that are rows of a Gram matrix."""
    columns, gram = box[0].ids, query_box[0]
    for q in range(len(ids)):
        first = _place(gram, item(ids, q)) * gram.width
        for c in range(start, stop, lanes(out)):
            places = load_like(columns, c, splat(out, 0.0))
            store(out, (q, c - start), gather(gram.values, places, 1, first))


@routine
def measure_custom(
    box: Any,
    query_box: Any,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    _measure: int,
    function: int,
) -> None:
    """Call the function at the address `function` on pairs of dense rows."""
    packing, queries = box[0], query_box[0]
    width = queries.width
    for c in range(start, stop):
        z = packing.samples.values[item(packing.ids, c) * width :][:width]
        for q in range(len(ids)):
            x = queries.values[item(ids, q) * width :][:width]
            store(out, (q, c - start), _call_kernel(function, (x, z)))
