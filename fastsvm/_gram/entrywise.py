"""Kernels that are evaluated an entry at a time: stored matrices and users' compiled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from fastsvm._compile.indirect import caller
from fastsvm._compile.jit import routine
from fastsvm._compile.simd import item, store
from fastsvm._gram.layout import whole_strips

_call_kernel = caller(types.float64)


@routine
def pack_ids(box: Any, ids: np.ndarray) -> None:
    """Note which samples the columns are; nothing needs rearranging."""
    for column in range(whole_strips(len(ids))):
        store(box[0].ids, column, item(ids, column if column < len(ids) else len(ids) - 1))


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
        first = item(ids, q) * gram.width
        for c in range(start, stop):
            store(out, (q, c - start), item(gram.values, first + item(columns, c)))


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
