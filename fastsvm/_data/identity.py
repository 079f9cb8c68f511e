"""Hashes of rows, which find repeated rows and recognise a data set in any layout."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item
from fastsvm._data.matrix import (
    Compact,
    Csr,
    Matrix,
    Samples,
    is_table,
    read_only,
    run_length,
    runs,
    stored_values,
)
from fastsvm._runtime.threads import run_tasks

_NO_INDICES = read_only(np.empty(0, np.int64))
_MIX_COLUMN, _MIX_VALUE = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9  # odd, and well mixed


@jit
def _hash_rows(bits: np.ndarray, indices: np.ndarray, indptr: np.ndarray, out: np.ndarray) -> None:
    """Sum a mix of each non-zero's bits and column; with no `indices`, rows are dense."""
    for row in range(len(out)):
        total, start = 0, indptr[row]
        for k in range(start, indptr[row + 1]):
            value, column = item(bits, k), item(indices, k) if len(indices) else k - start
            mixed = ((value ^ (value >> 32)) + (column + 1) * _MIX_COLUMN) * _MIX_VALUE
            total += (mixed ^ (mixed >> 29)) * (value << 1 != 0)
        out[row] = total


def _hash_run(X: Matrix, out: np.ndarray) -> None:
    if isinstance(X, Csr):
        indices, indptr = read_only(X.indices), X.indptr
    else:
        indices, indptr = _NO_INDICES, np.arange(len(X) + 1) * X.shape[1]
    _hash_rows(read_only(stored_values(X).view(np.int64)), indices, read_only(indptr), out)


def row_hashes(X: Matrix | Compact, threads: int = 1) -> np.ndarray:
    """Return 64 bits for each row. Stored hashes are compared with these, so they cannot change."""
    hashes, parts = np.empty(len(X), np.int64), runs(X)
    run_tasks(lambda run: _hash_run(X[run], hashes[run]), parts, threads if len(parts) > 6 else 1)
    return hashes


def _are_equal(A: Matrix, B: Matrix) -> bool:
    if isinstance(A, Csr) and isinstance(B, Csr):
        parts = (A.indptr, B.indptr), (A.indices, B.indices), (A.data, B.data)
        return all(np.array_equal(*part) for part in parts)
    return np.array_equal(stored_values(A), stored_values(B))


def representatives(X: Matrix | Compact) -> np.ndarray:
    """Return for each row one that equals it, the same for all its repeats."""
    hashes = row_hashes(X)
    ordered, same = np.sort(hashes), np.arange(len(X), dtype=np.int32)
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    if len(starts) == len(X):
        return same
    order = np.argsort(hashes)
    same[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(X)))
    repeats = np.flatnonzero(same != np.arange(len(X)))
    step = run_length(X)
    for rows in np.split(repeats, range(step, len(repeats), step)):
        if not _are_equal(X[rows], X[same[rows]]):  # the hashes collided
            same[rows] = rows
    return same


def data_hashes(X: Samples, y: np.ndarray, weights: np.ndarray, threads: int = 1) -> dict[str, int]:
    """Return hashes by which training data, in this order of its rows, can be recognised."""
    vectors, hashes = np.zeros((3, len(y))), np.empty(3, np.int64)
    if is_table(X):
        vectors[0, : len(X)] = row_hashes(X, threads) >> 11  # 53 bits, which float64 holds exactly
    if y.ndim == 2:
        y = (row_hashes(Compact(y)) >> 11) * 1.0
    vectors[1], vectors[2] = y * (weights > 0), weights
    _hash_run(vectors, hashes)
    of_X, of_y, of_weights = hashes.tolist()
    return {"X": of_X ^ len(X), "y": of_y ^ len(y), "sample_weight": of_weights ^ len(y)}
