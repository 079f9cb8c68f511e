"""The data that kernel routines work on, and the calls that reach them.

A block of the Gram matrix has *queries* down its side and *columns* along its top. Columns are
packed once for many queries, in panels: one vector of samples wide, feature after feature.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import types

from fastsvm._compile.indirect import address_of, call
from fastsvm._compile.jit import inline, shared
from fastsvm._compile.simd import item, store
from fastsvm._data.matrix import read_only

#: Columns are computed in whole strips: four vectors of float32.
STRIP = 64

# What is measured between two samples. The first two also number the rows of `norms`.
SQUARED_DISTANCE, MANHATTAN_DISTANCE, DOT, SQUARED_BY_NORMS, CUSTOM = range(5)
# What is then done to `scale * value + shift`, or to the top two values of the stack.
EXP, POWER, TANH, SQRT, ADD, MULTIPLY = range(5, 11)

#: One step of a kernel's program. `argument` is POWER's exponent, or a CUSTOM function's address.
STEP = np.dtype(
    [("operation", "i8"), ("scale", "f8"), ("shift", "f8"), ("argument", "i8"), ("routine", "i8")]
)


class Samples(NamedTuple):
    """Rows at working precision: `width` values each if dense, else as `sparse` describes."""

    values: np.ndarray
    width: int
    norms: np.ndarray
    codes: np.ndarray
    bounds: np.ndarray


class Postings(NamedTuple):
    """For each rare sparse feature, the columns that have it and their values."""

    starts: np.ndarray
    positions: np.ndarray
    values: np.ndarray


class Packing(NamedTuple):
    """Some of `samples`, arranged to serve as columns, and the kernel to evaluate against them."""

    program: np.ndarray
    samples: Samples
    ids: np.ndarray
    panels: np.ndarray
    norms: np.ndarray
    postings: Postings


class Evaluator(NamedTuple):
    """All that compiled callers know of a kernel: two routines, and the boxes that they read."""

    pack_routine: int
    fill_routine: int
    packing: int
    queries: int


@inline
def whole_strips(count: int) -> int:
    """Round a number of columns up to whole strips."""
    return (count + STRIP - 1) // STRIP * STRIP


@inline
def note_columns(columns: np.ndarray, ids: np.ndarray) -> None:
    """Record each column's sample. The last sample also pads the last strip."""
    for column in range(whole_strips(len(ids))):
        store(columns, column, item(ids, column if column < len(ids) else len(ids) - 1))


@shared
def pack(evaluator: Evaluator, ids: np.ndarray) -> None:
    """Make the samples `ids` the columns."""
    call(evaluator.pack_routine, (evaluator.packing, ids))


@shared
def fill(evaluator: Evaluator, ids: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Set out[q, c - start] = k(query ids[q], column c) for the whole strips from start to stop.

    A composed kernel uses further groups of len(ids) rows of `out` as its stack. An entry's bits
    depend on its two samples alone, never on what it is computed with.
    """
    call(evaluator.fill_routine, (evaluator.packing, evaluator.queries, ids, start, stop, out))


_NO_CODES = read_only(np.empty(0, np.int32))
_NO_BOUNDS = read_only(np.empty(0, np.int64))


@functools.cache
def _no_norms(dtype: np.dtype) -> np.ndarray:
    return np.zeros((2, 0), dtype)


def dense_samples(X: np.ndarray, norms: np.ndarray | None = None) -> Samples:
    """Wrap a C-ordered array without copying it."""
    values = X.reshape(-1)
    values.setflags(write=False)
    norms = _no_norms(X.dtype) if norms is None else norms
    return Samples(values, X.shape[1], norms, _NO_CODES, _NO_BOUNDS)


@functools.cache
def no_postings(dtype: np.dtype) -> Postings:
    """The postings of data that has no rare features."""
    return Postings(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype))


@functools.cache
def routine_address(function: Any, role: str, dtype: np.dtype) -> int:
    """Compile a routine for its role: "pack", "fill", "measure" (`fill` with a step), or "step"."""
    ids, out = np.empty(0, np.int64), np.empty((0, 0), dtype)
    samples = dense_samples(out)
    packing = Packing(np.empty(0, STEP), samples, ids, out.ravel(), out, no_postings(dtype))
    boxes = [types.CPointer(numba.typeof(value)) for value in (packing, samples)]
    block = [numba.typeof(ids), types.int64, types.int64, numba.typeof(out)]
    arguments = {
        "pack": [boxes[0], block[0]],
        "fill": boxes + block,
        "measure": [*boxes, *block, types.int64, types.int64],
        "step": [block[3], types.int64, types.int64, types.float64, types.float64, types.int64],
    }
    return address_of(function, *arguments[role])
