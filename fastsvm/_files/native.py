"""The native model format: a JSON header and raw arrays, under a checksum. See docs/files.md."""

from __future__ import annotations

import hashlib
import json
import math
import re
import struct
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import check_matrix, is_sparse
from fastsvm._data.matrix import Csr, as_csr
from fastsvm._estimators.schema import STATE_VERSION, State

MAGIC = b"\x89fastsvm"
_PREFIX = struct.Struct("<8sIQ")  # magic, version, bytes of header
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY_TYPE = re.compile(r"[<|][biufSUMm]\d{1,9}(\[\w+\])?", re.ASCII)
_MOST_NESTED_KERNELS = (
    128  # JSON nests five levels for each, and Python's parser allows about 1,000
)


class _Encoder:
    """Turns plain state into JSON values. Anything but a scalar or a list is {tag: content}."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._size = self._depth = 0

    def __call__(self, value: Any) -> Any:
        if isinstance(value, (np.generic, bytes)):
            return {"scalar": self._array(np.asarray(value))}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, (list, tuple)):
            items = [self(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"objects": self(value.tolist())}
        if isinstance(value, np.ndarray):
            return {"array": self._array(value)}
        if is_sparse(value):
            return {"sparse": self(vars(as_csr(check_matrix(value))))}
        if isinstance(value, np.random.RandomState):
            return {"random": self(value.get_state(legacy=True))}
        if type(value) in kernels.STORABLE.values():
            self._depth += 1
            if self._depth > _MOST_NESTED_KERNELS:
                raise ValueError(
                    f"A model file holds kernels nested at most {_MOST_NESTED_KERNELS} deep, and "
                    "a + b + c nests once for each term. Group the terms, as in (a + b) + (c + d)."
                )
            parts = self(value.get_params(deep=False))
            self._depth -= 1
            return {"kernel": [type(value).__name__, parts]}
        raise ValueError(
            f"A model file runs no code, so it cannot hold {value!r}. Python functions, Compiled "
            "kernels and objects of your own need pickle instead."
        )

    def _array(self, array: np.ndarray) -> State:
        if not _ARRAY_TYPE.fullmatch(array.dtype.newbyteorder("<").str):
            raise ValueError(f"A model file cannot hold values of type {array.dtype}. Use pickle.")
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        self.arrays.append(array)
        self._size += array.nbytes
        return {"dtype": array.dtype.str, "shape": array.shape, "offset": self._size - array.nbytes}


class _Decoder:
    """Undoes `_Encoder` on each JSON object, innermost first, within the `payload`'s memory."""

    def __init__(self, payload: memoryview) -> None:
        self._payload, self._unread = payload, len(payload)

    def __call__(self, entry: State) -> object:
        if len(entry) != 1:  # an array's layout, or the header itself
            return entry
        ((tag, content),) = entry.items()
        if tag in ("array", "scalar"):
            array = self._array(**content)
            return array if tag == "array" else array.reshape(())[()]
        kind, build = _BUILDERS[tag]
        if type(content) is not kind:
            raise ValueError(f"a {tag!r} holds a {type(content).__name__}")
        return build(content)

    def _array(self, dtype: str, shape: list[int], offset: int) -> np.ndarray:
        if (
            not _ARRAY_TYPE.fullmatch(dtype)
            or len(shape) > 32
            or any(type(n) is not int or n < 0 for n in shape)
        ):
            raise ValueError(f"an array has the type {dtype[:20]!r} and the shape {shape[:4]}")
        array = np.frombuffer(self._payload, dtype, math.prod(shape), offset)
        self._unread -= array.nbytes
        if self._unread < 0:
            raise ValueError("its arrays overlap")
        if array.dtype.kind == "U" and array.view("<u4").max(initial=0) > sys.maxunicode:
            raise ValueError("its text is not Unicode")
        return array.reshape(shape).astype(dtype[1:])


def _generator(state: tuple[Any, ...]) -> np.random.RandomState:
    """NumPy does not check the position, at which it will read its 624 words."""
    if not (0 <= state[2] <= 624 and state[1].shape == (624,) and state[1].any()):
        raise ValueError("its random state is malformed")
    random = np.random.RandomState(0)
    random.set_state(state)
    return random


def _dict(pairs: list[Any]) -> dict[object, object]:
    if any(type(pair) is not list for pair in pairs):
        raise ValueError("a 'dict' holds something other than pairs")
    return dict(pairs)


#: For each tag, the type of its decoded content, and what makes its value of that.
_BUILDERS: dict[str, tuple[type, Callable[[Any], object]]] = {
    "float": (str, float),
    "tuple": (list, tuple),
    "dict": (list, _dict),
    "objects": (list, lambda items: np.fromiter(items, object)),
    "sparse": (dict, lambda parts: Csr(**parts).checked().to_scipy()),
    "kernel": (list, lambda parts: kernels.STORABLE[parts[0]](**parts[1])),
    "random": (tuple, _generator),
}


def encode(name: str, state: State) -> bytes:
    """Return the file for an estimator's class name and state."""
    encoder = _Encoder()
    parts = {part: encoder(state[part]) for part in ("parameters", "attributes")}
    header = json.dumps({"class": name, **parts}).encode()
    arrays = (array.reshape(-1).view(np.uint8).data for array in encoder.arrays)
    body = b"".join([_PREFIX.pack(MAGIC, state["version"], len(header)), header, *arrays])
    return body + hashlib.sha256(body).digest()


def read_prefix(content: bytes) -> tuple[int, int]:
    """Return the version and the header's length from a file's first bytes."""
    if len(content) < _PREFIX.size + _DIGEST_BYTES:
        raise ValueError("it is cut short")
    _, version, header_bytes = _PREFIX.unpack_from(content)
    if not 1 <= version <= STATE_VERSION:
        raise ValueError(
            f"it has format version {version}, and this fastsvm reads up to {STATE_VERSION}. "
            "If it comes from a newer fastsvm, upgrade"
        )
    if content[_PREFIX.size] != ord("{"):
        raise ValueError("it is damaged (it has no header)")
    return version, header_bytes


def decode(content: bytes) -> tuple[str, State]:
    """Return the class name and the state in a file's content."""
    version, header_bytes = read_prefix(content)
    body = memoryview(content)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError("it is damaged or cut short (its checksum does not match)")
    payload = body[_PREFIX.size :][header_bytes:]
    header = json.loads(bytes(body[_PREFIX.size :][:header_bytes]), object_hook=_Decoder(payload))
    parts = {part: header[part] for part in ("parameters", "attributes")}
    if any(type(part) is not dict for part in parts.values()):
        raise ValueError("its parameters or attributes are not a dict")
    return header["class"], {"version": version, **parts}
