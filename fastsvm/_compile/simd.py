"""Vector arithmetic for compiled code, over LLVM's portable vectors.

A vector is 64 bytes of float32 or float64, which LLVM splits into whatever registers the CPU has.
Its items are called *lanes*. Vectors support `+ - * / < >`. A scalar operand is broadcast and takes
the vector's precision.

The body of an `@intrinsic` is ordinary Python, which runs at compile time. It receives the types of
the arguments, and returns a signature and a function that emits the LLVM code. Its docstring
describes what the call does in compiled code, where the `typing` argument is not passed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: A vector in compiled code.
Lanes: TypeAlias = Any
#: What an intrinsic returns: its signature and its code generator, or None if the types do not fit.
Typed: TypeAlias = Any

VECTOR_BYTES = 64  # a cache line, and the widest register of any CPU
INT32 = ir.IntType(32)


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


def vector_for(holder: types.Type) -> Vector:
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
    single = builder.insert_element(empty, lane, INT32(0))
    return builder.shuffle_vector(single, empty, ir.VectorType(INT32, vector.count)(None))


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
    """Make an intrinsic that reduces a vector to a scalar by repeatedly combining its halves.

    The order of the operations is fixed, so the result does not depend on the size of a register.
    """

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
                picks = (ir.VectorType(INT32, half)([*range(k, k + half)]) for k in (0, half))
                value = combine(builder, *(builder.shuffle_vector(value, value, p) for p in picks))
            return builder.extract_element(value, INT32(0))

        return vector.dtype(vector), generate

    return reduce


lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(emit_maximum)
lane_min = _reduction(emit_minimum)


@intrinsic
def lanes(typing: Context, array: types.Type) -> Typed:
    """How many items of `array` make one vector."""
    return types.int64(array), lambda *_: ir.IntType(64)(vector_for(array).count)


@intrinsic
def splat(typing: Context, like: types.Type, value: types.Type) -> Typed:
    """A vector with `value` in every lane.

    It has the type of `like` if that is a vector, or of a `load` from `like` if that is an array.
    """
    vector = vector_for(like)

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
    """The vector 0, 1, 2, ..., of the type that `splat` would give for `like`."""
    vector = vector_for(like)
    numbers = [float(lane) for lane in range(vector.count)]
    return vector(like), lambda context, *_: context.get_value_type(vector)(numbers)


@intrinsic
def upcast(typing: Context, vector: types.Type) -> Typed:
    """The same lanes in float64."""
    in_float64 = Vector(types.float64, vector.count)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.fpext(values[0], context.get_value_type(in_float64))

    return in_float64(vector), generate


@intrinsic
def cast_for(typing: Context, array: types.Type, vector: types.Type) -> Typed:
    """The same lanes, rounded to the type of `array` if that is smaller."""
    rounded = Vector(array.dtype, vector.count)

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        return builder.fptrunc(values[1], context.get_value_type(rounded))

    return rounded(array, vector), generate
