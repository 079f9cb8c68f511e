"""The one way that functions are compiled, on Numba's public interface.

Compiled code releases the GIL, and follows IEEE arithmetic without fast-math, so that results do
not depend on how a loop was optimised. It must not allocate: callers pass every array in.
"""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from fastsvm._runtime.monitor import compile_clock
from fastsvm._runtime.signals import signals_held

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


class PlainCompiler:
    """Compiles in memory, so again in each process."""

    def entry(self, function: Callable[..., Any], from_python: bool = True) -> Any:
        """Return the dispatcher of a function that is called from Python or by address."""
        return numba.njit(function, **_OPTIONS)

    def helper(self, function: Callable[..., Any]) -> Any:
        """Let compiled code call a plain function."""
        return register_jitable(error_model="numpy")(function)

    shared = entry


def _choose_compiler() -> Any:
    if os.environ.get("FASTSVM_PLAIN_NUMBA") == "1" or numba.config.DISABLE_JIT:
        return PlainCompiler()
    try:
        from fastsvm._compile import fast_pipeline

        compiler = fast_pipeline.Compiler(_OPTIONS)
        with signals_held():
            compiler.self_test()
    except Exception as error:
        warnings.warn(
            f"fastsvm cannot keep machine code with Numba {numba.__version__} ({error!r}), so each "
            "process compiles again and runs slower. Upgrade fastsvm, or use an earlier Numba. "
            "FASTSVM_PLAIN_NUMBA=1 silences this.",
            stacklevel=1,
        )
        return PlainCompiler()
    return compiler


_compiler = _choose_compiler()
keeps_machine_code = not isinstance(_compiler, PlainCompiler)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Guard a use of the compiler. An exception in one of LLVM's callbacks is lost, or crashes."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "fastsvm cannot run with NUMBA_DISABLE_JIT set, since its vector instructions exist "
            "only in compiled code. Unset that variable."
        )
    with signals_held(), compile_clock.running():
        yield


def _guarded(dispatcher: Any) -> Any:
    if numba.config.DISABLE_JIT:  # Numba has handed the function back, and calling it must fail
        dispatcher = compiling()(dispatcher)
        dispatcher.compile = dispatcher
    else:
        dispatcher.compile = compiling()(dispatcher.compile)
    return dispatcher


def jit(function: Function) -> Function:
    """Compile a function that Python calls. It should be bounded in time.

    It should return scalars or a plain tuple of them: building anything else runs Python code, in
    which Numba does not expect Ctrl-C.
    """
    return cast(Function, _guarded(_compiler.entry(function)))


def unrolled(function: Function) -> Function:
    """As `jit`, for scalar loops over sparse rows, which unrolling speeds up by a twentieth.

    Other code gains nothing from it, and LLVM takes a fifth longer.
    """
    vars(function)["unrolls"] = True
    return jit(function)


def routine(function: Function) -> Function:
    """Compile a function that is only called by address (see `addresses`)."""
    return cast(Function, _guarded(_compiler.entry(function, from_python=False)))


def inline(function: Function) -> Function:
    """Let compiled code use a helper. To Python it remains a plain function."""
    _compiler.helper(function)
    return function


def shared(function: Function) -> Function:
    """Compile a function that both Python and compiled code call, by position."""
    return cast(Function, _guarded(_compiler.shared(function)))
