"""Summaries and products of a `Matrix`, whichever its layout, without large temporaries."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.simd import item, store
from fastsvm._data.matrix import Csr, Matrix, read_only, stored_values

_CHUNK = 2**16


def variance(X: Matrix) -> float:
    """Return the variance of all of X's values, or zero if that is only rounding noise."""
    values, size = stored_values(X), X.shape[0] * X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum() / size
        squares = (size - len(values)) * mean * mean
        for start in range(0, len(values), _CHUNK):
            squares += np.square(values[start : start + _CHUNK] - mean).sum()
    result = float(squares / size)
    return 0.0 if result**0.5 <= 8 * np.finfo(np.float64).eps * abs(mean) < np.inf else result


def column_ranges(X: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns that are stored, with the least and the greatest value of each."""
    if not isinstance(X, Csr):
        return np.arange(X.shape[1]), X.min(axis=0), X.max(axis=0)
    columns, places, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
    least = np.where(counts < len(X), 0.0, np.inf)
    greatest = -least
    np.minimum.at(least, places, X.data)
    np.maximum.at(greatest, places, X.data)
    return columns, least, greatest


def distant_origin(X: Matrix) -> Csr | None:
    """Return a row to subtract from X if some columns lie far from zero for their spread."""
    spaced = X[np.arange(0, len(X), len(X) // 64 + 1)]
    columns, least, greatest = column_ranges(spaced)
    middle = least / 2 + greatest / 2
    distant = np.abs(middle) / 8 > greatest / 2 - least / 2
    if not distant.any() or np.abs(middle[distant]).max() / 8 < (greatest / 2 - least / 2).max():
        return None
    return Csr(middle[distant], columns[distant], np.array([0, distant.sum()]), (1, X.shape[1]))


def shifted(X: Matrix, origin: Csr | None) -> Matrix:
    """Return X with the row `origin` subtracted from every row."""
    if origin is None:
        return X
    if not isinstance(X, Csr):
        return X - origin.toarray()
    rows = np.concatenate([X.entry_rows(), np.repeat(np.arange(len(X)), len(origin.data))])
    columns = np.concatenate([X.indices, np.tile(origin.indices, len(X))])
    values = np.concatenate([X.data, np.tile(-origin.data, len(X))])
    return Csr.from_entries(rows, columns, values, X.shape)


@jit
def _sparse_product(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    dense: np.ndarray,
    transposed: bool,
    out: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            source, target = (row, item(indices, k)) if transposed else (item(indices, k), row)
            for c in range(dense.shape[1]):
                store(
                    out,
                    (target, c),
                    item(out, (target, c)) + item(data, k) * item(dense, (source, c)),
                )


def product(X: Matrix, dense: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Return X @ dense, or X.T @ dense."""
    if not isinstance(X, Csr):
        with np.errstate(over="ignore", invalid="ignore"):
            return (X.T if transposed else X) @ dense
    assert len(dense) == X.shape[0 if transposed else 1]
    out = np.zeros((X.shape[1 if transposed else 0], dense.shape[1]))
    rows = read_only(X.data), read_only(X.indices), read_only(X.indptr)
    _sparse_product(*rows, read_only(np.ascontiguousarray(dense, np.float64)), transposed, out)
    return out
