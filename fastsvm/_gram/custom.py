"""Compile a user's kernel function so that `entrywise.measure_custom` can call it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import types

from fastsvm._compile.addresses import address_of
from fastsvm._compile.jit import compiling

_ROW = types.Array(types.float64, 1, "C", readonly=True)


@functools.cache
def function_address(function: Callable[..., object]) -> int:
    """Return the address of `function` as float64(row, row); it stays valid for good."""
    with compiling():
        return address_of(_compiled(function), _ROW, _ROW)


def _compiled(function: Callable[..., object]) -> Any:
    try:
        plain = getattr(function, "py_func", None)
        options = dict(function.targetoptions) if plain else {"fastmath": {"reassoc", "contract"}}  # type: ignore[attr-defined]
        options.update(
            nopython=True, nogil=True, parallel=False, error_model="numpy", boundscheck=None
        )
        return numba.jit(types.float64(_ROW, _ROW), **options)(plain or function)
    except Exception as error:
        name = getattr(function, "__name__", repr(function))
        raise TypeError(
            f"Numba cannot compile {name} as a kernel. It must take two read-only 1-D float64 "
            "arrays and return a number, in nopython mode. A function k(A, B) on blocks of rows "
            f"needs no compiling: pass that as kernel= instead.\nNumba said: {error}"
        ) from None
