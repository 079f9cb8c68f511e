"""Shifts and products of a `Matrix`, whichever its layout."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item
from fastsvm._data.checks import densified, is_sparse
from fastsvm._data.dense_algebra import add_row, matrix_product
from fastsvm._data.matrix import Compact, Csr, Matrix, MatrixLike, as_dense, read_only

Shiftable = TypeVar("Shiftable", bound=Matrix | Compact)


def shifted(X: Shiftable, origin: Csr | None) -> Shiftable | Matrix:
    """Return X with the row `origin` subtracted from every row."""
    if origin is None:
        return X
    if not isinstance(X, Csr):
        return as_dense(X) - origin.toarray()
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
            add_row(dense, source, item(data, k), out[target], 0)


def product(X: Matrix, dense: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Return X @ dense, or X.T @ dense."""
    if not isinstance(X, Csr):
        return matrix_product(X, dense, transposed)
    assert len(dense) == X.shape[0 if transposed else 1]
    out = np.zeros((X.shape[1 if transposed else 0], dense.shape[1]))
    rows = read_only(X.data), read_only(X.indices), read_only(X.indptr)
    _sparse_product(*rows, read_only(np.ascontiguousarray(dense, np.float64)), transposed, out)
    return out


def product_with_rows(rows: MatrixLike, X: Csr) -> np.ndarray:
    """Return X @ rows.T, reading only the columns that X has. `rows` may be SciPy's."""
    columns = (rows.tocsr() if is_sparse(rows) else rows)[:, X.indices]
    own = Csr(X.data, np.arange(len(X.data)), X.indptr, (len(X), len(X.data)))
    return product(own, densified(columns).T)
