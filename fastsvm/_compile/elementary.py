"""`exp` and `tanh` on vectors, which LLVM would otherwise compute a lane at a time.

With x = n log 2 + r and |r| <= log(2) / 2, exp(x) = 2^n (1 + r q(r)), where q is the Taylor series
of expm1(r) / r and 2^n is written straight into the exponent bits.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba.extending import intrinsic

from fastsvm._compile.simd import emit_fma, emit_maximum, emit_minimum, lanewise


class _Format(NamedTuple):
    bits: int
    mantissa_bits: int
    bias: int
    degree: int  # the first omitted term is below half a unit in the last place
    log2_head: float  # short enough that n times it is exact
    log2_tail: float


_FORMATS = {
    "f32": _Format(32, 23, 127, 7, 355 / 512, math.log(2) - 355 / 512),
    "f64": _Format(64, 52, 1023, 13, 0.6931471803691238, 1.9082149292705877e-10),
}
_TANH_SATURATES = 20.0


def _constant(like: Any, value: float) -> Any:
    return like.type([like.type.element(value)] * like.type.count)


def _reduce(builder: Any, x: Any) -> tuple[Any, Any, Any]:
    """Emit 2^n, r and q(r). The clamps make 2^n zero or infinite beyond the normal range."""
    form = _FORMATS[x.type.element.intrinsic_name]
    x = emit_maximum(builder, _constant(x, -form.bias * math.log(2)), x)
    x = emit_minimum(builder, _constant(x, (form.bias + 1) * math.log(2)), x)
    # Adding this rounds to a whole number, and leaves n + bias in the lowest bits.
    rounder = _constant(x, 1.5 * 2.0**form.mantissa_bits + form.bias)
    rounded = emit_fma(builder, x, _constant(x, 1 / math.log(2)), rounder)
    n = builder.fsub(rounded, rounder)
    r = emit_fma(builder, n, _constant(x, -form.log2_head), x)
    r = emit_fma(builder, n, _constant(x, -form.log2_tail), r)
    q = _constant(x, 1 / math.factorial(form.degree))
    for power in range(form.degree - 1, 0, -1):
        q = emit_fma(builder, q, r, _constant(x, 1 / math.factorial(power)))
    bits = builder.bitcast(rounded, ir.VectorType(ir.IntType(form.bits), x.type.count))
    return builder.bitcast(builder.shl(bits, _constant(bits, form.mantissa_bits)), x.type), r, q


def _emit_exp(builder: Any, x: Any) -> Any:
    scale, r, q = _reduce(builder, x)
    return builder.fmul(scale, emit_fma(builder, r, q, _constant(x, 1.0)))


def _emit_tanh(builder: Any, x: Any) -> Any:
    """tanh(x) = e / (e + 2) with e = expm1(2x), which keeps its digits near zero."""
    x = emit_minimum(builder, _constant(x, _TANH_SATURATES), x)
    scale, r, q = _reduce(builder, builder.fadd(x, x))
    e = emit_fma(builder, scale, builder.fmul(r, q), builder.fsub(scale, _constant(x, 1.0)))
    return builder.fdiv(e, builder.fadd(e, _constant(x, 2.0)))


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """The exponential of each lane."""
    return lanewise(_emit_exp, x)


@intrinsic
def tanh(typing: Any, x: Any) -> Any:
    """The hyperbolic tangent of each lane."""
    return lanewise(_emit_tanh, x)
