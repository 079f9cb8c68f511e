"""The one way that functions are compiled.

Compiled code releases the GIL, follows IEEE arithmetic without fast-math, so that results do not
depend on how a loop was optimised, and counts no references, so it cannot allocate: callers pass
every array in.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.core import registry, types
from numba.core.compiler_lock import global_compiler_lock

from fastsvm._compile.cache import MachineCodeCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,
}


class _Dispatcher(registry.CPUDispatcher):
    seconds = 0.0

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock:
            before, started = _Dispatcher.seconds, time.perf_counter()
            result = super().compile(signature)
            _Dispatcher.seconds = before + time.perf_counter() - started
            return result

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would otherwise compile another copy for each constant argument.
        return super().get_call_template(tuple(types.unliteral(arg) for arg in args), kws)


def compile_seconds() -> float:
    """Return how long this process has spent on compiling and on loading machine code."""
    return _Dispatcher.seconds


def _compiled(function: Function, cached: bool, **options: bool) -> Function:
    dispatcher = _Dispatcher(function, locals={}, targetoptions={**_OPTIONS, **options})
    if cached:
        dispatcher._cache = MachineCodeCache(function)
    return cast(Function, dispatcher)


def jit(function: Function) -> Function:
    """Compile a function that Python calls. It should be bounded in time and return scalars."""
    return _compiled(function, cached=True)


def routine(function: Function) -> Function:
    """Compile a function that is only called by address (see `indirect`)."""
    return _compiled(function, cached=True, no_cpython_wrapper=True)


def inline(function: Function) -> Function:
    """Compile a helper that only exists inside its compiled callers."""
    return _compiled(function, cached=False, no_cpython_wrapper=True, forceinline=True)
