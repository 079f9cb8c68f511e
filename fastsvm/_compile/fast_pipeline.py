"""Speed-ups that rely on Numba's private parts: the disk cache, and a shorter way through it.

Only this file and the two `lean_` ones patch Numba. `jit` does without them if importing them or
`self_test` fails.
"""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite
import numba
from llvmlite import ir
from numba.core import caching, compiler, imputils, interpreter, registry, serialize, types
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typing import Signature, templates
from numba.extending import lower_builtin

from fastsvm._compile import cache
from fastsvm._compile.lean_linking import EntryLibrary, HelperLibrary
from fastsvm._compile.lean_lowering import LeanContext
from fastsvm._compile.portable import LEVEL
from fastsvm._runtime.notice import announce_compiling

#: The latest release on which the tests have passed. A later one must pass `self_test` on import.
_TESTED_NUMBA = (0, 68)
_IS_TESTED = tuple(numba.version_info[:2]) <= _TESTED_NUMBA
#: Without Numba's runtime, code counts no references. It cannot allocate either.
_OPTIONS = {"nopython": True, "no_cfunc_wrapper": True, "no_rewrites": True, "_nrt": False}
_IDLE_PASSES = {
    *("InlineClosureLikes", "InlineOverloads", "InlineInlinables", "MakeFunctionToJitFunction"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass"),
    *("WithLifting", "RewriteDynamicRaises", "NoPythonSupportedFeatureValidation"),
    *("IRProcessing", "IRLegalization"),  # say where variables live, to count references
    *("ReconstructSSA", "PreLowerStripPhis"),  # let a variable change its type
    "TranslateByteCode",  # `_Interpreter` does that
}
_TARGET = registry.cpu_target
_refreshing = threading.Lock()
_rebuild, _reduce = compiler.CompileResult._rebuild, compiler.CompileResult._reduce

if hasattr(os, "register_at_fork"):
    # A child must not inherit the compiler's lock from a thread that it does not have.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _machine() -> tuple[str, str, str]:
    """Return the triple, CPU and features that code is made for. Asking the CPU is slow."""
    return tuple(_TARGET.target_context.codegen().magic_tuple())


class _MachineCodeCache(caching.NullCache):
    """Stands in for a dispatcher's `FunctionCache`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: tuple[types.Type, ...], target: tuple[str, ...]) -> str:
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        settings = (bool(numba.config.BOUNDSCHECK), int(numba.config.OPT))
        key = repr((str(tuple(signature)), target, versions, settings))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def load_overload(self, signature: tuple[types.Type, ...], context: BaseContext) -> Any:
        triple, _, features = target = _machine()
        payload = cache.read(self._file_name(signature, target))
        if not payload and cache.accepts_portable_code and LEVEL and LEVEL.is_reached_by(features):
            payload = cache.read(self._file_name(signature, (triple, *LEVEL)))
        if not payload and "<lambda>" not in self._name:  # as are those of `self_test`
            announce_compiling()
        return payload and _rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: tuple[types.Type, ...], result: Any) -> None:
        if not result.library.has_dynamic_globals:
            name = self._file_name(signature, _machine())
            cache.write(name, serialize.dumps(_reduce(result)))


class _Typing:
    """Numba's typing context, remembering its answers, which inference asks for many times."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_TARGET.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _resolve(function, tuple(arguments), tuple(dict(keywords).items()))


@functools.cache
def _resolve(function: Any, arguments: Any, keywords: Any) -> Any:
    return _TARGET.typing_context.resolve_function_type(function, arguments, dict(keywords))


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, function: Any) -> Any:
        """Do not search for `with` blocks, which takes as long as translating."""
        needed = [step for step in peepholes if step.__name__ != "peep_hole_delete_with_exit"]
        return super().post_process(needed, function)


class _Pipeline(compiler.Compiler):
    """Skips passes that do nothing for this package's code but take time."""

    def define_pipelines(self) -> Any:
        (passes,) = super().define_pipelines()
        passes.passes = [entry for entry in passes.passes if entry[0].__name__ not in _IDLE_PASSES]
        self.state.func_ir = _Interpreter(self.state.func_id).interpret(self.state.bc)
        return [passes]

    def compile_extra(self, function: Callable[..., object]) -> Any:
        if self.state.library is None:
            self.state.library = EntryLibrary(self.state.targetctx.codegen(), function.__name__)
            self.state.library.unrolls = hasattr(function, "unrolls")
            self.state.library.enable_object_caching()
        self.state.targetctx.__class__ = LeanContext  # this compilation's own copy
        self.state.typingctx = _Typing()
        return super().compile_extra(function)


def _load_few_registries() -> None:
    """Load what this package's code needs of Numba. The rest takes long, and imports SciPy."""
    from numba.cpython import iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401
    from numba.np import arrayobj, npyimpl  # noqa: F401

    rtsys.initialize(context := _TARGET.target_context)
    # Intrinsics go to whichever registry was installed first, perhaps for the user's own code.
    for implementations in [*context._registries, mathimpl.registry, npyimpl.registry]:
        context.install_registry(implementations)
    context.install_registry(imputils.builtin_registry)


def _refresh() -> None:
    """Stand in for the target's `refresh`, which 200 templates call again as it installs them."""
    if not _refreshing.locked():
        with _refreshing:
            _load_few_registries()
            _TARGET.typing_context.refresh()


class _Dispatcher(registry.CPUDispatcher):
    as_helper: Any = None  # what compiled callers see instead

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        if _IS_TESTED:
            _TARGET.target_context.refresh = _refresh
        try:
            return super().compile(signature)
        finally:
            vars(_TARGET.target_context).pop("refresh", None)

    @property
    def _numba_type_(self) -> Any:
        return self.as_helper or super()._numba_type_


class _Helper(NamedTuple):
    signature: Signature
    descriptor: Any
    library: HelperLibrary


class Compiler:
    """Has the methods of `jit.PlainCompiler`, and compiles with the same options."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options | _OPTIONS
        self._translate = functools.cache(self._lower)
        self._shared: set[Callable[..., object]] = set()

    def entry(self, function: Callable[..., object], from_python: bool = True) -> Any:
        options = self._options | {"no_cpython_wrapper": not from_python}
        dispatcher = _Dispatcher(
            function, locals={}, targetoptions=options, pipeline_class=_Pipeline
        )
        dispatcher._cache = _MachineCodeCache(function)
        return dispatcher

    def helper(self, function: Callable[..., object]) -> Any:
        """Teach Numba to call `function` as a helper, and return the type that it then has."""
        translate = self._translate

        class Call(templates.AbstractTemplate):
            key = staticmethod(function)

            def generic(self, args: Any, kws: Any) -> Any:
                # Numba would compile another copy for each constant argument.
                return translate(function, tuple(map(types.unliteral, args))).signature

        @lower_builtin(function, types.VarArg(types.Any))
        def lower(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            values: Sequence[ir.Value],
        ) -> Any:
            _, descriptor, library = translate(function, signature.args)
            context.add_linking_libs([library])
            passed = Signature(signature.return_type, descriptor.argtypes, None)
            return context.call_internal(builder, descriptor, passed, values)

        templates.infer_global(function, kind := types.Function(Call))
        return kind

    def shared(self, function: Callable[..., object]) -> Any:
        """Lower `function` once for both kinds of caller."""

        def entry(*arguments: Any) -> Any:
            return function(*arguments)

        for name in "__module__", "__name__", "__qualname__":
            setattr(entry, name, getattr(function, name))
        dispatcher = self.entry(entry)
        dispatcher.as_helper = self.helper(function)
        self._shared.add(function)
        return dispatcher

    def _lower(self, function: Callable[..., object], argument_types: tuple[Any, ...]) -> _Helper:
        """Lower a helper to LLVM, but leave optimising and machine code to its callers."""
        flags = compiler.Flags()
        options = self._options | {"no_cpython_wrapper": True, "forceinline": True}
        _TARGET.options.parse_as_flags(flags, options)
        flags.no_compile = True
        library = HelperLibrary(_TARGET.target_context.codegen(), function.__name__)
        library.is_shared = function in self._shared
        result = compiler.compile_extra(
            _TARGET.typing_context,
            _TARGET.target_context,
            function,
            argument_types,
            return_type=None,
            flags=flags,
            locals={},
            library=library,
            pipeline_class=_Pipeline,
        )
        result.fndesc.typemap = result.fndesc.calltypes = None  # they hold all of Numba's IR
        return _Helper(result.signature, result.fndesc, library)

    def self_test(self) -> None:
        """Raise unless every speed-up works. A release of Numba that has been tested is trusted."""
        double = self.shared(lambda x: 2 * x)
        if _IS_TESTED:
            return
        quadruple = self.entry(lambda x: double(double(x)))
        if (double(1), quadruple(1)) != (2, 4):
            raise ArithmeticError("compiled code gave a wrong result")
        (result,) = quadruple.overloads.values()
        stored = pickle.loads(serialize.dumps(_reduce(result)))
        if _rebuild(result.target_context, *stored).entry_point(2) != 8:
            raise ArithmeticError("stored code gave a wrong result")
