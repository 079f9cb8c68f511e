"""Calls by address, which keep the solver's machine code independent of the kernel's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastsvm._compile.jit import jit

_BOX_WORDS = 128


@functools.cache
def address_of(function: Any, *argument_types: Any) -> int:
    """Compile `function` for these types and return the address of its machine code."""
    if argument_types not in function.overloads:
        function.compile(argument_types)
    result = function.overloads[argument_types]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def caller(result_type: Any) -> Any:
    """Make an intrinsic `call(address, arguments)` for functions that return `result_type`.

    The tuple of arguments must have the types given to `address_of`, except that the address of a
    `Box` stands in for a pointer to its value.
    """

    @intrinsic
    def call(typing: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention, argument_types = context.call_conv, tuple(arguments)
            function_type = convention.get_function_type(result_type, argument_types)
            function = builder.inttoptr(values[0], ir.PointerType(function_type))
            unpacked = [builder.extract_value(values[1], k) for k in range(len(argument_types))]
            status, result = convention.call_function(
                builder, function, result_type, argument_types, unpacked
            )
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        return result_type(types.int64, arguments), generate

    return call


call = caller(types.none)


@intrinsic
def _write(typing: Any, memory: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= 8 * _BOX_WORDS
        data = context.make_array(memory)(context, builder, values[0]).data
        builder.store(values[1], builder.bitcast(data, ir.PointerType(values[1].type)))
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(memory, value), generate


@jit
def _fill_box(memory: np.ndarray, value: Any) -> int:
    return _write(memory, value)


class Box:
    """A named tuple of arrays in native form, at an address that is valid while the box lives."""

    __slots__ = ("_memory", "address", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._memory = np.empty(_BOX_WORDS, np.int64)
        self.address = _fill_box(self._memory, value)
