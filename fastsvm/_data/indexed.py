"""Rows as LIBSVM's Python interface takes them, with each index as its column."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastsvm._data.checks import check_matrix, finite_vector
from fastsvm._data.matrix import Csr, MatrixLike, as_csr

_LARGEST_INDEX = 2**31 - 2  # so that the width fits LIBSVM's int


def _indices_and_values(row: Any, first_index: int) -> tuple[Any, Any]:
    if isinstance(row, Mapping):
        return row.keys(), row.values()
    if isinstance(row, tuple) and len(row) == 2 and all(isinstance(p, np.ndarray) for p in row):
        return row[0] + first_index, row[1]
    if isinstance(row, str) or not hasattr(row, "__len__"):
        raise TypeError(f"A row must be a dict, a list, an array or a pair of arrays, not {row!r}.")
    return range(first_index, first_index + len(row)), row


def _from_list(x: list[Any] | tuple[Any, ...], first_index: int) -> Csr:
    pairs = [_indices_and_values(row, first_index) for row in x]
    indices, values = (np.array(list(itertools.chain(*part))) for part in zip(*pairs))
    if len(indices) != len(values):
        raise ValueError("A row's indices and values differ in number.")
    if len(indices) and not (
        indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() <= _LARGEST_INDEX
    ):
        raise ValueError(f"An index must be a whole number from 0 to {_LARGEST_INDEX}.")
    rows = np.arange(len(x)).repeat([len(own) for own, _ in pairs])
    if not np.isfinite(values := np.asarray(values, float)).all():
        finite_vector(np.bincount(rows, values), "x")  # names the row
    return Csr.from_entries(rows, indices.astype(np.int64), values, (len(x), _LARGEST_INDEX))


def indexed_rows(x: MatrixLike, first_index: int) -> Csr:
    """Check dicts, lists, an array or a sparse matrix, whose first column has `first_index`.

    As in LIBSVM, only a sparse matrix counts last columns that are all zero.
    """
    if isinstance(x, (list, tuple)) and len(x):
        X, least_width = _from_list(x, first_index), 2
    else:
        given = check_matrix(x)
        least_width = given.shape[1] + first_index if isinstance(given, Csr) else 2
        X = as_csr(given)
        X = Csr(X.data, X.indices + first_index, X.indptr, X.shape)
    if first_index:  # a precomputed kernel's zeros count as values that are listed
        kept = X.data != 0
        X = Csr(X.data[kept], X.indices[kept], np.append(0, kept.cumsum())[X.indptr], X.shape)
    else:
        least_width = max(least_width, getattr(x, "shape", (0, 0))[1])
    return X.with_width(max(int(X.indices.max(initial=0)) + 1, least_width))
