"""The disk cache of machine code.

Numba's own cache goes stale when a callee in another file changes, fails when no folder is
writable, and shares one index between signatures, which concurrent processes can corrupt. Here each
signature is one self-contained file, renamed into place, in a folder named by the sources' hash.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize

_PACKAGE = Path(__file__).resolve().parent.parent
_CHECKSUM_BYTES = hashlib.sha256().digest_size

#: Called before each compilation, so that a front end can explain the wait.
compile_listeners: list[Callable[[], None]] = []


def source_hash(package: Path) -> str:
    """Hash every module under `package` that uses or provides compile support."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        text = path.read_bytes()
        if b"fastsvm._compile" in text or path.parent.name == "_compile":
            digest.update(text)
    return digest.hexdigest()[:16]


@functools.cache
def _folders() -> list[Path]:
    """List the places for machine code, best first."""
    name = f"fastsvm-{source_hash(_PACKAGE)}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / name]
    user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    user = user or os.path.expanduser("~/.cache")
    roots = [_PACKAGE / "__pycache__", Path(user) / "fastsvm"]
    return [root / name for root in roots if root.is_absolute()]


def _make_folder(folder: Path) -> None:
    """Inside the package, a new folder replaces those of earlier sources. Others may be shared."""
    if not folder.is_dir() and folder.parent == _PACKAGE / "__pycache__":
        for stale in set(folder.parent.glob("fastsvm-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)


class MachineCodeCache(caching.NullCache):
    """Stands in for a dispatcher's `FunctionCache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, context: Any) -> str:
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        settings = (bool(numba.config.BOUNDSCHECK), int(numba.config.OPT))
        key = repr((str(tuple(signature)), context.codegen().magic_tuple(), versions, settings))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the stored compilation, or None if it is absent or damaged."""
        for folder in _folders():
            with contextlib.suppress(OSError):
                stored = (folder / self._file_name(signature, context)).read_bytes()
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        for listener in compile_listeners:
            listener()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store a compilation in the first writable folder; with none, it stays in memory."""
        if result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        name = self._file_name(signature, result.target_context)
        for folder in _folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                _make_folder(folder)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
