"""The one way that functions are compiled.

Compiled code releases the GIL, follows IEEE arithmetic without fast-math, so that results do not
depend on how a loop was optimised, and counts no references, so it cannot allocate: callers pass
every array in.
"""

from __future__ import annotations

import functools
import gc
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.core import compiler, registry, types, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing import templates
from numba.extending import lower_builtin

from fastsvm._compile.cache import MachineCodeCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,
}
_IDLE_PASSES = {"InlineClosureLikes", "InlineOverloads", "InlineInlinables", "WithLifting"}
_TARGET = registry.cpu_target


def _plain(argument_types: Any) -> tuple[Any, ...]:
    """Forget constants, for each of which Numba would compile another copy."""
    return tuple(types.unliteral(kind) for kind in argument_types)


class _Typing:
    """Numba's typing context, remembering its answers, which inference asks for many times."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_TARGET.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _resolve(function, tuple(arguments), tuple(dict(keywords).items()))


@functools.cache
def _resolve(function: Any, arguments: Any, keywords: Any) -> Any:
    return _TARGET.typing_context.resolve_function_type(function, arguments, dict(keywords))


class _Pipeline(compiler.Compiler):
    """Skips passes that do nothing for this package's code but take time."""

    def define_pipelines(self) -> Any:
        (passes,) = super().define_pipelines()
        passes.passes = [entry for entry in passes.passes if entry[0].__name__ not in _IDLE_PASSES]
        return [passes]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if self.state.library is None:
            self.state.library = self.state.targetctx.codegen().create_library(function.__name__)
            self.state.library.enable_object_caching()
        self.state.library._optimize_functions = lambda module: None  # the module's passes do that
        self.state.typingctx = _Typing()
        return super().compile_extra(function)


class _Dispatcher(registry.CPUDispatcher):
    seconds = 0.0
    as_helper: Any = None  # what compiled callers see instead

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock:
            before, started, collects = _Dispatcher.seconds, time.perf_counter(), gc.isenabled()
            gc.disable()  # the compiler makes millions of objects, and hardly any garbage
            try:
                return super().compile(signature)
            finally:
                _Dispatcher.seconds = before + time.perf_counter() - started
                if collects:
                    gc.enable()

    @property
    def _numba_type_(self) -> Any:
        return self.as_helper or super()._numba_type_


def compile_seconds() -> float:
    """Return how long this process has spent on compiling and on loading machine code."""
    return _Dispatcher.seconds


def _cached(function: Function, **options: bool) -> Function:
    options = {**_OPTIONS, **options}
    dispatcher = _Dispatcher(function, locals={}, targetoptions=options, pipeline_class=_Pipeline)
    dispatcher._cache = MachineCodeCache(function)
    return cast(Function, dispatcher)


def jit(function: Function) -> Function:
    """Compile a function that Python calls. It should be bounded in time and return scalars."""
    return _cached(function)


def routine(function: Function) -> Function:
    """Compile a function that is only called by address (see `indirect`)."""
    return _cached(function, no_cpython_wrapper=True)


@functools.cache
def _translate(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Lower a helper to LLVM, but leave optimising and machine code to its callers."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    flags = compiler.Flags()
    _TARGET.options.parse_as_flags(flags, options)
    flags.no_compile = True
    library = _TARGET.target_context.codegen().create_library(function.__name__)
    library._optimize_final_module = lambda: None
    library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    contexts = _TARGET.typing_context, _TARGET.target_context
    task: tuple[Any, ...] = function, argument_types, None, flags, {}, library
    return compiler.compile_extra(*contexts, *task, pipeline_class=_Pipeline)


def _helper_type(function: Callable[..., Any]) -> Any:
    """Teach Numba to call `function` as a helper, and return the type that it then has."""

    class Call(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, args: Any, kws: Any) -> Any:
            result = _translate(function, _plain(args)).signature
            return typing.signature(result.return_type, *result.args)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = _translate(function, signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    templates.infer_global(function, kind := types.Function(Call))
    return kind


def inline(function: Function) -> Function:
    """Let compiled code use a helper. To Python it remains a plain function."""
    _helper_type(function)
    return function


def shared(function: Function) -> Function:
    """Compile a function that both Python and compiled code call, by position.

    It is lowered once for both, and gets machine code of its own only when Python first calls it.
    """

    def entry(*arguments: Any) -> Any:
        return function(*arguments)

    for name in "__module__", "__name__", "__qualname__":
        setattr(entry, name, getattr(function, name))
    dispatcher = cast(Any, _cached(entry))
    dispatcher.as_helper = _helper_type(function)
    return cast(Function, dispatcher)
