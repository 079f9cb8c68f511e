"""Bytes in and out of files: decompressed, in UTF-8, and written all or not at all."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

#: A path, or an open file.
PathOrFile: TypeAlias = Any
_COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2}


def name_of(source: PathOrFile) -> str:
    """Return what to call a path or an open file in a message."""
    if hasattr(source, "read"):
        return str(getattr(source, "name", "<file>"))
    return os.fsdecode(source)


def read_bytes(source: PathOrFile) -> bytes:
    """Read a path or an open file, and decompress it if its content says so."""
    if hasattr(source, "read"):
        content = source.read()
        content = content.encode() if isinstance(content, str) else content
    else:
        with open(os.fspath(source), "rb") as file:
            content = file.read()
    module: Any = gzip if content[:2] == b"\x1f\x8b" else bz2 if content[:3] == b"BZh" else None
    try:
        return module.decompress(content) if module else content
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"{name_of(source)}: the compressed file is damaged: {error}") from None


def plain_text(content: bytes, name: str) -> bytes:
    """Return text without a byte order mark, in an encoding that extends ASCII, with LF or CRLF."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            content = content.decode("utf-16").encode()
        except UnicodeError as error:
            raise ValueError(f"{name}: the UTF-16 text is damaged: {error}") from None
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        return b"\n".join(content.splitlines()) + b"\n" * content.endswith((b"\r", b"\n"))
    return content


@contextlib.contextmanager
def writing(path: PathOrFile) -> Iterator[IO[bytes]]:
    """Open a draft that replaces `path` only once it is complete. ".gz" and ".bz2" compress."""
    if hasattr(path, "write"):
        yield path
        return
    path = os.fsdecode(path)
    compressor = _COMPRESSORS.get(os.path.splitext(path)[1].lower())
    with (
        _draft(path) as file,
        compressor.open(file, "wb") if compressor else contextlib.nullcontext(file) as out,
    ):
        yield out


def is_plain_file(path: str) -> bool:
    """Whether `path` is, or would be made as, a file that can be replaced or emptied."""
    is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
    if is_device or path.endswith(os.sep):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


@contextlib.contextmanager
def _draft(path: str) -> Iterator[IO[bytes]]:
    if not is_plain_file(path):
        with open(path, "ab") as stream:  # a device or a pipe cannot be replaced; a folder fails
            yield stream
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise OSError(error.errno, error.strerror, path) from None
        raise
