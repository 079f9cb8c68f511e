"""Loads and stores of vectors and items, for compiled code. All honour `NUMBA_BOUNDSCHECK`."""

from __future__ import annotations

import functools
import platform
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from fastsvm._compile.simd import INT32, VECTOR_BYTES, Typed, Vector, vector_for

#: The size of a huge page of memory. NumPy asks Linux for those, but gets them only for the parts
#: of an array that cover one entirely.
_HUGE_PAGE = 2**21


def aligned_empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate `count` items so that no vector straddles two cache lines.

    A large array lies wholly within huge pages, since touching its ends one small page at a time
    can be a third of a small fit. The spare room is never touched, and so takes no memory.
    """
    itemsize = np.dtype(dtype).itemsize
    boundary = _HUGE_PAGE if count * itemsize >= _HUGE_PAGE else VECTOR_BYTES
    step = boundary // itemsize
    padded = np.empty((-(-count // step) + 1) * step, dtype)
    skip = -padded.ctypes.data % boundary // itemsize
    return padded[skip : skip + count]


def _pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    kinds: Sequence[types.Type],
    values: Sequence[ir.Value],
    count: int,
) -> ir.Value:
    """Emit a pointer to `count` consecutive items of a contiguous array.

    `values` starts with the array and an index, and `kinds` with their Numba types. An index that
    is not a tuple is an index into the flattened array.
    """
    assert kinds[0].layout == "C"
    array = context.data_model_manager[kinds[0]]
    if isinstance(kinds[1], types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), kinds[1]))
    else:
        parts = [(values[1], kinds[1])]
    index = [context.cast(builder, *part, types.intp) for part in parts]
    shape = cgutils.unpack_tuple(builder, array.get(builder, values[0], "shape"))
    if context.enable_boundscheck:
        last = builder.add(index[-1], index[-1].type(count - 1))
        sizes = shape if len(index) > 1 else [array.get(builder, values[0], "nitems")]
        for position, size in [*zip(index, sizes), (last, sizes[-1])]:
            cgutils.do_boundscheck(context, builder, position, size)
    offset = index[0]
    for position, size in zip(index[1:], shape[1:]):
        offset = builder.add(builder.mul(offset, size), position)
    return builder.gep(array.get(builder, values[0], "data"), [offset])


def _load(vector: Vector, *kinds: types.Type) -> Typed:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _pointer(context, builder, kinds, values, vector.count)
        pointer = builder.bitcast(pointer, ir.PointerType(context.get_value_type(vector)))
        return builder.load(pointer, align=1)

    return vector(*kinds), generate


@intrinsic
def load(typing: Context, array: types.Type, index: types.Type) -> Typed:
    """The vector that starts at `array[index]`; the index may be a tuple."""
    return _load(vector_for(array), array, index)


@intrinsic
def load_like(typing: Context, array: types.Type, index: types.Type, like: types.Type) -> Typed:
    """As `load`, with as many lanes as the vector `like`."""
    return _load(Vector(array.dtype, like.count), array, index, like)


@intrinsic
def load_two(typing: Context, array: types.Type, index: types.Type) -> Typed:
    """Load two consecutive vectors as one value.

    In a long chain of dependent operations, the CPU can work on one while it waits for the other.
    """
    return _load(Vector(array.dtype, 2 * vector_for(array).count), array, index)


@functools.cache
def _has_avx512() -> bool:
    """Whether the code being compiled may use AVX-512. It decides speed only, never a result."""
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    return platform.machine() in ("x86_64", "AMD64") and get_host_cpu_features()["avx512f"]


def _zeros(array: types.Type, vectors: int) -> Typed:
    vector = Vector(array.dtype, vectors * vector_for(array).count)
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def zeros_abreast(typing: Context, array: types.Type) -> Typed:
    """Return a zero accumulator that fills two registers with AVX2 or AVX-512.

    Callers use four of these, and eight independent sums are enough to keep the CPU busy. With
    AVX-512 a vector is one register, so the result is two vectors side by side (*abreast*). On
    other CPUs it is one vector.
    """
    return _zeros(array, 2 if _has_avx512() else 1)


@intrinsic
def four_zeros(typing: Context, array: types.Type) -> Typed:
    """Four vectors of zeros side by side, as one value."""
    return _zeros(array, 4)


@intrinsic
def load_abreast(
    typing: Context, array: types.Type, index: types.Type, apart: types.Type, like: types.Type
) -> Typed:
    """Load vectors that start `apart` items apart, joined into one value as long as `like`."""
    signature, load_one = _load(vector_for(array), array, types.int64)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, __: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        source, at, step = values[:3]
        parts = []
        for _ in range(like.count // signature.return_type.count):
            parts.append(load_one(context, builder, signature, (source, at)))
            at = builder.add(at, step)
        while len(parts) > 1:
            count = 2 * parts[0].type.count
            both = ir.VectorType(INT32, count)([*range(count)])
            parts = [builder.shuffle_vector(*two, both) for two in zip(parts[::2], parts[1::2])]
        return parts[0]

    return like(array, types.int64, types.int64, like), generate


@intrinsic
def gather(
    typing: Context, array: types.Type, rows: types.Type, width: types.Type, column: types.Type
) -> Typed:
    """The vector of `array[row * width + column]`, for a vector of integer `rows`."""
    vector = Vector(array.dtype, rows.count)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(INT32, range(vector.count)):
            start = builder.mul(builder.extract_element(values[1], lane), values[2])
            place = values[0], builder.add(start, values[3])
            pointer = _pointer(context, builder, (array, types.int64), place, 1)
            result = builder.insert_element(result, builder.load(pointer), lane)
        return result

    return vector(array, rows, types.int64, types.int64), generate


def _transposed(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Transpose a square of vectors by shuffles.

    Each round swaps one bit of an item's row number with the same bit of its lane number.
    """
    count = len(vectors)
    for bit in (count >> shift for shift in range(1, count.bit_length())):
        lower = [count + lane - bit if lane & bit else lane for lane in range(count)]
        picks = [ir.VectorType(INT32, count)([k + side for k in lower]) for side in (0, bit)]
        vectors = [
            builder.shuffle_vector(vectors[row & ~bit], vectors[row | bit], picks[row & bit > 0])
            for row in range(count)
        ]
    return vectors


@intrinsic
def transpose(
    typing: Context,
    array: types.Type,
    rows: types.Type,
    width: types.Type,
    column: types.Type,
    out: types.Type,
    place: types.Type,
    stride: types.Type,
) -> Typed:
    """For each lane k, store `gather(array, rows, width, column + k)` at `place + k * stride`."""
    (loaded, load_one), word = _load(vector_for(array), array, types.int64), types.int64
    stored, store_one = _store(out, word, loaded.return_type, past_caches=False)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> None:
        source, numbers, length, first, target, at, step = values
        vectors = []
        for lane in map(INT32, range(rows.count)):
            start = builder.add(builder.mul(builder.extract_element(numbers, lane), length), first)
            vectors.append(load_one(context, builder, loaded, (source, start)))
        for vector in _transposed(builder, vectors):
            store_one(context, builder, stored, (target, at, vector))
            at = builder.add(at, step)

    return types.none(array, rows, word, word, out, word, word), generate


@intrinsic
def item(typing: Context, array: types.Type, index: types.Type) -> Typed:
    """`array[index]` without the test for a negative index."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.load(_pointer(context, builder, signature.args, values, 1))

    return array.dtype(array, index), generate


def _store(array: types.Type, index: types.Type, value: types.Type, past_caches: bool) -> Typed:
    count = value.count if isinstance(value, Vector) else 1
    assert count == 1 or value.dtype == array.dtype

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _pointer(context, builder, signature.args, values, count)
        pointer = builder.bitcast(pointer, ir.PointerType(values[2].type))
        written = builder.store(values[2], pointer, align=VECTOR_BYTES if past_caches else 1)
        if past_caches:
            written.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))

    return types.none(array, index, value if count > 1 else array.dtype), generate


@intrinsic
def store(typing: Context, array: types.Type, index: types.Type, value: types.Type) -> Typed:
    """Write a vector, or a scalar of the array's type, at `array[index]`."""
    return _store(array, index, value, past_caches=False)


@intrinsic
def store_past_caches(
    typing: Context, array: types.Type, index: types.Type, value: types.Type
) -> Typed:
    """Write an aligned vector that will not be read soon, bypassing the CPU's caches.

    This non-temporal store saves fetching the cache line that it overwrites.
    """
    return _store(array, index, value, past_caches=True)


@intrinsic
def prefetch(typing: Context, array: types.Type, index: types.Type) -> Typed:
    """Ask for the cache line of `array[index]` ahead of its use."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pointer = _pointer(context, builder, signature.args, values, 1)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = INT32(0), INT32(2), INT32(1)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return types.none(array, index), generate
