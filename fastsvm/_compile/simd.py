"""Explicit SIMD for compiled code, over LLVM's portable vectors.

A vector is 64 bytes of float32 or float64, which LLVM splits into whatever registers the CPU has.
Vectors support `+ - * / < >`. A scalar operand is broadcast and takes the
vector's precision. Loads and stores honour `NUMBA_BOUNDSCHECK`.
"""

from __future__ import annotations

import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

#: A vector in compiled code.
Lanes: TypeAlias = Any
#: What an intrinsic returns: its signature and its code generator, or None if the types do not fit.
Typed: TypeAlias = Any

VECTOR_BYTES = 64  # a cache line, and the widest register of any CPU
_INT32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `count` lanes of `dtype`."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def aligned_empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate `count` items so that no vector straddles two cache lines."""
    padded = np.empty(count + VECTOR_BYTES // 4, dtype)
    skip = -padded.ctypes.data % VECTOR_BYTES // padded.itemsize
    return padded[skip : skip + count]


def _vector_for(holder: types.Type) -> Vector:
    """The vector type that goes with an array or another vector."""
    if isinstance(holder, Vector):
        return holder
    return Vector(holder.dtype, 8 * VECTOR_BYTES // holder.dtype.bitwidth)


def _spread(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, vector: Vector
) -> ir.Value:
    """Broadcast `value` of Numba type `kind`, unless it is a vector already."""
    if isinstance(kind, Vector):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, kind, vector.dtype)
    single = builder.insert_element(empty, lane, _INT32(0))
    return builder.shuffle_vector(single, empty, ir.VectorType(_INT32, vector.count)(None))


def _llvm(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """Call one of LLVM's lane-wise intrinsics."""
    vector = operands[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(vector, [vector] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def lanewise(emit: Callable[..., Any], *kinds: types.Type, mask: bool = False) -> Typed:
    """Type and generate an operation on operands of which at least one is a vector."""
    vector = next((kind for kind in kinds if isinstance(kind, Vector)), None)
    if vector is None:
        return None

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        pairs = zip(values, signature.args)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

    return (Vector(types.boolean, vector.count) if mask else vector)(*kinds), generate


def _define_operator(function: Any, emit: Callable[..., Any], mask: bool = False) -> None:
    def typer(left: types.Type, right: types.Type) -> Any:
        typed = lanewise(emit, left, right, mask=mask)
        return typed and typed[0].return_type

    def lower(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return lanewise(emit, *signature.args)[1](context, builder, signature, values)

    type_callable(function)(lambda context: typer)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), mask=True)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), mask=True)


def emit_fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Emit a * b + c, fused where the CPU can."""
    return _llvm(builder, "fmuladd", a, b, c)


def emit_maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Emit the larger operand, or `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def emit_minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Emit the smaller operand, or `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@intrinsic
def fma(typing: Context, a: types.Type, b: types.Type, c: types.Type) -> Typed:
    """a * b + c."""
    return lanewise(emit_fma, a, b, c)


@intrinsic
def maximum(typing: Context, a: types.Type, b: types.Type) -> Typed:
    """The larger of each pair of lanes."""
    return lanewise(emit_maximum, a, b)


@intrinsic
def minimum(typing: Context, a: types.Type, b: types.Type) -> Typed:
    """The smaller of each pair of lanes."""
    return lanewise(emit_minimum, a, b)


@intrinsic
def absolute(typing: Context, a: types.Type) -> Typed:
    """The magnitude of each lane."""
    return lanewise(lambda builder, value: _llvm(builder, "fabs", value), a)


@intrinsic
def sqrt(typing: Context, a: types.Type) -> Typed:
    """The square root of each lane."""
    return lanewise(lambda builder, value: _llvm(builder, "sqrt", value), a)


@intrinsic
def where(typing: Context, mask: types.Type, a: types.Type, b: types.Type) -> Typed:
    """Lanes of `a` where `mask` holds, and of `b` elsewhere."""
    vector = a if isinstance(a, Vector) else b

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        choices = (_spread(context, builder, *pair, vector) for pair in zip(values[1:], (a, b)))
        return builder.select(values[0], *choices)

    return vector(mask, a, b), generate


@intrinsic
def any_lane(typing: Context, mask: types.Type) -> Typed:
    """Whether a comparison holds in some lane."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        bits = builder.bitcast(values[0], ir.IntType(mask.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), generate


def _reduction(combine: Callable[..., Any]) -> Any:
    """Make an intrinsic that folds a vector in halves, so always in the same order."""

    @intrinsic
    def reduce(typing: Context, vector: types.Type) -> Typed:
        def generate(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: Sequence[ir.Value],
        ) -> ir.Value:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                picks = (ir.VectorType(_INT32, half)([*range(k, k + half)]) for k in (0, half))
                value = combine(builder, *(builder.shuffle_vector(value, value, p) for p in picks))
            return builder.extract_element(value, _INT32(0))

        return vector.dtype(vector), generate

    return reduce


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(emit_maximum)
lane_min = _reduction(emit_minimum)


@intrinsic
def lanes(typing: Context, array: types.Type) -> Typed:
    """How many items of `array` make one vector."""
    return types.int64(array), lambda *_: ir.IntType(64)(_vector_for(array).count)


@intrinsic
def splat(typing: Context, like: types.Type, value: types.Type) -> Typed:
    """`value` in every lane of a vector that goes with the array or vector `like`."""
    vector = _vector_for(like)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return _spread(context, builder, values[1], value, vector)

    return vector(like, value), generate


@intrinsic
def lane_numbers(typing: Context, like: types.Type) -> Typed:
    """The vector 0, 1, 2, ... that goes with `like`."""
    vector = _vector_for(like)
    numbers = [float(lane) for lane in range(vector.count)]
    return vector(like), lambda context, *_: context.get_value_type(vector)(numbers)


def _pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    kinds: Sequence[types.Type],
    values: Sequence[ir.Value],
    count: int,
) -> ir.Value:
    """Point at `count` items of a contiguous array; `values` starts with the array and an index."""
    assert kinds[0].layout == "C"
    array = context.make_array(kinds[0])(context, builder, values[0])
    if isinstance(kinds[1], types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), kinds[1]))
    else:
        parts = [(values[1], kinds[1])]
    index = [context.cast(builder, *part, types.intp) for part in parts]
    shape = cgutils.unpack_tuple(builder, array.shape)
    if context.enable_boundscheck:
        last = builder.add(index[-1], index[-1].type(count - 1))
        for position, size in [*zip(index, shape), (last, shape[-1])]:
            cgutils.do_boundscheck(context, builder, position, size)
    offset = index[0]
    for position, size in zip(index[1:], shape[1:]):
        offset = builder.add(builder.mul(offset, size), position)
    return builder.gep(array.data, [offset])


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
    return _load(_vector_for(array), array, index)


@intrinsic
def load_like(typing: Context, array: types.Type, index: types.Type, like: types.Type) -> Typed:
    """As `load`, with as many lanes as the vector `like`."""
    return _load(Vector(array.dtype, like.count), array, index, like)


@intrinsic
def load_two(typing: Context, array: types.Type, index: types.Type) -> Typed:
    """As `load`, twice as wide, so that a long chain of operations keeps the CPU busy."""
    return _load(Vector(array.dtype, 2 * _vector_for(array).count), array, index)


def _has_avx512() -> bool:
    """Whether the code being compiled may use AVX-512. It decides speed only, never a result."""
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    return platform.machine() in ("x86_64", "AMD64") and get_host_cpu_features()["avx512f"]


@intrinsic
def zeros_abreast(typing: Context, array: types.Type) -> Typed:
    """Zeros of which four fill eight registers: enough sums in flight to keep the CPU busy.

    That takes two vectors side by side with AVX-512, where a vector is one register, else one.
    """
    vector = Vector(array.dtype, _vector_for(array).count * (2 if _has_avx512() else 1))
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def load_abreast(
    typing: Context, array: types.Type, index: types.Type, apart: types.Type, like: types.Type
) -> Typed:
    """Fill a value of `zeros_abreast`'s type with vectors that start `apart` items apart."""
    signature, load_one = _load(_vector_for(array), array, types.int64)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        first = load_one(context, builder, signature, values[:2])
        if like == signature.return_type:
            return first
        second = load_one(context, builder, signature, (values[0], builder.add(*values[1:3])))
        both = ir.VectorType(_INT32, like.count)([*range(like.count)])
        return builder.shuffle_vector(first, second, both)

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
        for lane in map(_INT32, range(vector.count)):
            start = builder.mul(builder.extract_element(values[1], lane), values[2])
            place = values[0], builder.add(start, values[3])
            pointer = _pointer(context, builder, (array, types.int64), place, 1)
            result = builder.insert_element(result, builder.load(pointer), lane)
        return result

    return vector(array, rows, types.int64, types.int64), generate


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
            written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.none(array, index, value if count > 1 else array.dtype), generate


@intrinsic
def store(typing: Context, array: types.Type, index: types.Type, value: types.Type) -> Typed:
    """Write a vector, or a scalar of the array's type, at `array[index]`."""
    return _store(array, index, value, past_caches=False)


@intrinsic
def store_past_caches(
    typing: Context, array: types.Type, index: types.Type, value: types.Type
) -> Typed:
    """Write an aligned vector that will not be read soon, without first fetching what it covers."""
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
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _INT32(0), _INT32(2), _INT32(1)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return types.none(array, index), generate


@intrinsic
def widen(typing: Context, vector: types.Type) -> Typed:
    """The same lanes in float64."""
    wide = Vector(types.float64, vector.count)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.fpext(values[0], context.get_value_type(wide))

    return wide(vector), generate
