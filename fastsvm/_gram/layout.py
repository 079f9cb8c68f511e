"""The data that kernel routines work on, and the calls that reach them.

The rows of a block of the Gram matrix belong to samples called *queries*, and its columns to
samples called *columns*. Columns are packed once into *panels*, and then serve many queries. A
panel holds as many samples as a SIMD vector has lanes. It stores their first feature, then their
second, and so on, so that one load fetches the same feature of all of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numba
import numpy as np
from numba.core import types

from fastsvm._compile.addresses import Box, address_of, call, layout_code, require_array
from fastsvm._compile.jit import inline, shared
from fastsvm._compile.memory import item, store
from fastsvm._data.matrix import read_only

#: Columns are computed a *strip* at a time. A strip has as many as fill four vectors of float32.
STRIP = 64

# These operations are the *measures*, which give a value for two samples. The first two are also
# the row numbers in `norms` of the squared Euclidean norm and of the Manhattan norm. OVERLAP is the
# sum of min(x, z), and CHI_SQUARED that of (x - z)^2 / (x + z).
SQUARED_DISTANCE, MANHATTAN_DISTANCE, CHI_SQUARED, DOT, OVERLAP = range(5)
SQUARED_BY_NORMS, TANIMOTO, MIN_MAX, CUSTOM = range(5, 9)
#: The measures that are computed from the norms and another measure, which this gives.
FROM_NORMS = {SQUARED_BY_NORMS: DOT, TANIMOTO: DOT, MIN_MAX: OVERLAP}
# The first four of these operations replace the top value of the stack by a function of
# `scale * value + shift`. The last two combine the top two values.
EXP, POWER, TANH, SQRT, ADD, MULTIPLY = range(9, 15)

#: One step of a kernel's program. For POWER, `argument` is the exponent. For CUSTOM it is the
#: address of the user's function, and for a measure in `FROM_NORMS` that of the other's routine.
STEP = np.dtype(
    [("operation", "i8"), ("scale", "f8"), ("shift", "f8"), ("argument", "i8"), ("routine", "i8")]
)


class Encoded(NamedTuple):
    """Rows at working precision, in the form that the routines read.

    Dense rows have `width` values each. The module `sparse` describes the form of sparse rows.
    """

    values: np.ndarray
    width: int
    norms: np.ndarray
    codes: np.ndarray
    bounds: np.ndarray


class Postings(NamedTuple):
    """An inverted index: for each rare sparse feature, the columns that have it and its values."""

    starts: np.ndarray
    positions: np.ndarray
    values: np.ndarray


class Packing(NamedTuple):
    """Some of `samples`, arranged to serve as columns, and the kernel to evaluate against them."""

    program: np.ndarray
    samples: Encoded
    ids: np.ndarray
    panels: np.ndarray
    norms: np.ndarray
    postings: Postings


#: The address of a boxed value, which compiled code reads as `box[0]`.
PackingBox: TypeAlias = Sequence[Packing]
EncodedBox: TypeAlias = Sequence[Encoded]
#: A buffer that stays in the CPU's caches, with the numbers of queries and of columns that it
#: holds.
Scratch: TypeAlias = tuple[np.ndarray, int, int]


class _Addresses(NamedTuple):
    pack_routine: int
    fill_routine: int
    packing: int
    queries: int
    #: Only its type matters, which is the precision that the routines were compiled for.
    zero: np.floating


class Evaluator(_Addresses):
    """All that compiled callers know of a kernel: two routines, and the boxes that they read."""

    boxes: tuple[Box, Box]

    @classmethod
    def of(
        cls, routines: tuple[int, int], packing: Box, queries: Box, dtype: np.dtype
    ) -> Evaluator:
        """Make an evaluator that keeps its boxes alive."""
        evaluator = cls(*routines, packing.address, queries.address, dtype.type())
        evaluator.boxes = packing, queries
        return evaluator


@inline
def padded(count: int) -> int:
    """Round a number of columns up to a multiple of `STRIP`."""
    return (count + STRIP - 1) // STRIP * STRIP


@inline
def note_columns(columns: np.ndarray, ids: np.ndarray) -> None:
    """Record each column's sample, and fill up the last strip by repeating the last sample."""
    for column in range(padded(len(ids))):
        store(columns, column, item(ids, column if column < len(ids) else len(ids) - 1))


@shared
def pack(evaluator: Evaluator, ids: np.ndarray) -> None:
    """Make the samples `ids` the columns."""
    require_array(ids, 1, 0, False)
    call(evaluator.pack_routine, (evaluator.packing, ids))


@shared
def fill(evaluator: Evaluator, ids: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Set out[q, c - start] = k(query ids[q], column c) for the columns c from start to stop.

    `start` and `stop` must be multiples of `STRIP`. A sum or a product of kernels uses further
    groups of len(ids) rows of `out` as its stack. Each entry depends, to the last bit, only on its
    two samples, and never on which other entries are computed in the same call.
    """
    require_array(ids, 1, 0, False)
    require_array(out, 2, evaluator.zero, True)
    call(
        evaluator.fill_routine,
        (evaluator.packing, evaluator.queries, ids, np.int64(start), np.int64(stop), out),
    )


_NO_CODES = read_only(np.empty(0, np.int32))
_NO_BOUNDS = read_only(np.empty(0, np.int64))


@functools.cache
def _no_norms(dtype: np.dtype) -> np.ndarray:
    return np.zeros((2, 0), dtype)


def dense_samples(X: np.ndarray, norms: np.ndarray | None = None) -> Encoded:
    """Wrap a C-ordered array without copying it."""
    values = X.reshape(-1)
    values.setflags(write=False)
    norms = _no_norms(X.dtype) if norms is None else norms
    return Encoded(values, X.shape[1], norms, _NO_CODES, _NO_BOUNDS)


@functools.cache
def no_postings(dtype: np.dtype) -> Postings:
    """The postings of data that has no rare features."""
    return Postings(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, dtype))


def _boxed_types(dtype: np.dtype) -> tuple[types.Type, types.Type]:
    """Return the types of the `Packing` and the `Encoded` that routines read at this precision."""
    ids, out = np.empty(0, np.int64), np.empty((0, 0), dtype)
    samples = dense_samples(out)
    packing = Packing(np.empty(0, STEP), samples, ids, out.ravel(), out, no_postings(dtype))
    return numba.typeof(packing), numba.typeof(samples)


@functools.cache
def _layout_codes(dtype: np.dtype) -> dict[type, int]:
    return dict(zip((Packing, Encoded), map(layout_code, _boxed_types(dtype))))


def boxed(value: Packing | Encoded, dtype: np.dtype) -> Box:
    """Box a value for the routines of this precision. Raises TypeError if they would misread it."""
    return Box(value, _layout_codes(dtype)[type(value)])


@functools.cache
def routine_address(
    function: Callable[..., None], role: str, dtype: np.dtype, measure: int = DOT
) -> int:
    """Compile a routine with the signature of its `role`, and return its address.

    The roles "pack" and "fill" implement the functions of those names. A "measure" computes one
    measure for a block, and a "step" transforms or combines values on the stack. `measure` is
    compiled in as a constant, so the code for the other measures is left out.
    """
    boxes = [types.CPointer(kind) for kind in _boxed_types(dtype)]
    block = [types.int64[::1], types.int64, types.int64, numba.from_dtype(dtype)[:, ::1]]
    arguments = {
        "pack": [boxes[0], block[0]],
        "fill": boxes + block,
        "measure": [*boxes, *block, types.literal(measure), types.int64],
        "step": [block[3], types.int64, types.int64, types.float64, types.float64, types.int64],
    }
    return address_of(function, *arguments[role])
