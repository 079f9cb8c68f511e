"""The native model format: a JSON header and raw arrays, under a checksum. See docs/files.md."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import check_matrix, is_sparse
from fastsvm._data.matrix import Csr, as_csr
from fastsvm._estimators.schema import STATE_VERSION, State

MAGIC = b"\x89fastsvm"
_PREFIX = struct.Struct("<8sIQ")  # magic, version, bytes of header
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY_KINDS = "biufSUMm"
_KERNEL_NAMES = "Linear Polynomial Sigmoid RBF Exponential Laplacian Constant Sum Product Power Exp"
_KERNELS = {name: getattr(kernels, name) for name in _KERNEL_NAMES.split()}


class _Encoder:
    """Turns plain state into JSON values. Anything but a scalar or a list is {tag: content}."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._size = 0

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
        if type(value) in _KERNELS.values():
            return {"kernel": [type(value).__name__, self(value.get_params(deep=False))]}
        raise ValueError(
            f"A model file runs no code, so it cannot hold {value!r}. Python functions, Compiled "
            "kernels and objects of your own need pickle instead."
        )

    def _array(self, array: np.ndarray) -> State:
        if array.dtype.kind not in _ARRAY_KINDS:
            raise ValueError(f"A model file cannot hold values of type {array.dtype}. Use pickle.")
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        self.arrays.append(array)
        self._size += array.nbytes
        return {"dtype": array.dtype.str, "shape": array.shape, "offset": self._size - array.nbytes}


def _decode_array(layout: State, payload: memoryview) -> np.ndarray:
    dtype, shape = np.dtype(str(layout["dtype"])), tuple(layout["shape"])
    if dtype.kind not in _ARRAY_KINDS or min(shape, default=0) < 0:
        raise ValueError(f"an array has the type {dtype} and the shape {shape}")
    array = np.frombuffer(payload, dtype, math.prod(shape), layout["offset"])
    return array.reshape(shape).astype(dtype.newbyteorder("="))


def _decode(value: Any, payload: memoryview) -> Any:
    if isinstance(value, list):
        return [_decode(item, payload) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in ("array", "scalar"):
        array = _decode_array(content, payload)
        return array if tag == "array" else array.reshape(())[()]
    content = _decode(content, payload)
    if tag == "random":
        random = np.random.RandomState()
        random.set_state(content)
        return random
    builders: State = {
        "float": float,
        "tuple": tuple,
        "dict": dict,
        "objects": lambda items: np.fromiter(items, object),
        "sparse": lambda parts: Csr(**parts).checked().to_scipy(),
        "kernel": lambda parts: _KERNELS[parts[0]](**parts[1]),
    }
    return builders[tag](content)


def encode(name: str, state: State) -> list[Any]:
    """Return the pieces of the file for an estimator's class name and plain state."""
    encoder = _Encoder()
    parts = {part: encoder(state[part]) for part in ("parameters", "attributes")}
    header = json.dumps({"class": name, **parts}).encode()
    arrays = (array.reshape(-1).view(np.uint8) for array in encoder.arrays)
    return [_PREFIX.pack(MAGIC, state["version"], len(header)), header, *arrays]


def write_native(file: IO[bytes], pieces: list[Any]) -> None:
    """Write the pieces, and their checksum."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
        file.write(memoryview(piece))
    file.write(digest.digest())


def decode(content: bytes) -> tuple[str, State]:
    """Return the class name and the plain state in a file's content."""
    if len(content) < _PREFIX.size + _DIGEST_BYTES:
        raise ValueError("it is cut short")
    _, version, header_bytes = _PREFIX.unpack_from(content)
    if not 1 <= version <= STATE_VERSION:
        raise ValueError(
            f"it has format version {version}, and this fastsvm reads up to {STATE_VERSION}. "
            "If it comes from a newer fastsvm, upgrade"
        )
    body = memoryview(content)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError("it is damaged or cut short (its checksum does not match)")
    header = json.loads(bytes(body[_PREFIX.size :][:header_bytes]))
    payload = body[_PREFIX.size :][header_bytes:]
    parts = {part: _decode(header[part], payload) for part in ("parameters", "attributes")}
    return header["class"], {"version": version, **parts}
