"""Where machine code is kept between processes.

Numba's own cache goes stale when a callee in another file changes, fails when no folder is
writable, and shares one index between signatures, which concurrent processes can corrupt. Here each
signature is one self-contained file, renamed into place, in a folder named by the package's code.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path
from types import ModuleType

import numba

from fastsvm._version import __version__

_BESIDE_PACKAGE = Path(__file__).resolve().parent.parent / "__pycache__"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

#: The places for machine code, best first. There are none until `open_for_imported_code`.
folders: list[Path] = []
#: Whether code for a common level of CPU will do, where there is none for this CPU.
accepts_portable_code = True


def _code_of(module: ModuleType) -> bytes:
    """Return a module's file, which may lie in a zip archive, or a frozen module's bytecode."""
    loader = module.__spec__ and module.__spec__.loader
    try:
        return loader.get_data(module.__file__)  # type: ignore[union-attr]
    except (OSError, AttributeError):
        # Version 2 of the format does not depend on reference counts.
        return marshal.dumps(loader.get_code(module.__name__), 2)  # type: ignore[union-attr]


def _imported_code_key() -> str:
    """Hash the version, and every imported module that uses or provides compile support."""
    digest = hashlib.sha256(__version__.encode())
    for name, module in sorted(sys.modules.copy().items()):
        if name.startswith("fastsvm."):
            code = _code_of(module)
            if b"fastsvm._compile" in code or name.startswith("fastsvm._compile."):
                digest.update(code)
    return digest.hexdigest()[:16]


def open_for_imported_code() -> None:
    """Name the folders. The package does so on import, before an upgrade can replace its files."""
    try:
        name = f"fastsvm-{_imported_code_key()}"
    except (OSError, AttributeError, ImportError):  # code that cannot be identified is not kept
        return
    user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    roots = [_BESIDE_PACKAGE, Path(user or os.path.expanduser("~/.cache"), "fastsvm")]
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR).absolute()]
    folders[:] = [root / name for root in roots if root.is_absolute()]


def read(name: str) -> bytes | None:
    """Return what was stored under `name`, or None if it is absent or damaged."""
    for folder in folders:
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                return payload
    return None


def _make_folder(folder: Path) -> None:
    """Inside the package, a new folder replaces those of earlier code. Others may be shared."""
    if not folder.is_dir() and folder.parent == _BESIDE_PACKAGE:
        for stale in set(folder.parent.glob("fastsvm-*")) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)


def write(name: str, payload: bytes) -> None:
    """Store `payload` in the first writable folder, if there is one."""
    for folder in folders:
        draft = folder / f"{uuid.uuid4().hex}.tmp"
        try:
            _make_folder(folder)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(folder / name)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()


def writable_folder() -> Path | None:
    """Return the folder that `write` would use."""
    for folder in folders:
        with contextlib.suppress(OSError):
            _make_folder(folder)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None
