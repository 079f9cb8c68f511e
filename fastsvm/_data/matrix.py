"""The two layouts that checked data has: a C-ordered float64 array, or canonical CSR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Csr:
    """Sparse rows with float64 values and int64 indices, sorted and distinct within a row.

    It has the few operations that the package needs, so that SciPy stays optional.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> Csr:
        """Build from entries in any order; repeated ones add up."""
        order = np.lexsort((columns, rows))
        rows, columns, values = rows[order], columns[order], values[order]
        first = np.ones(len(rows), bool)
        first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
        sums = np.add.reduceat(values, np.flatnonzero(first)) if len(rows) else values
        return cls(
            sums, columns[first], np.searchsorted(rows[first], np.arange(shape[0] + 1)), shape
        )

    @classmethod
    def from_dense(cls, X: np.ndarray) -> Csr:
        """Keep the non-zeros of an array."""
        rows, columns = np.nonzero(X)
        indptr = np.searchsorted(rows, np.arange(len(X) + 1))
        return cls(X[rows, columns], np.ascontiguousarray(columns), indptr, (len(X), X.shape[1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Csr:
        """Take a run of rows, or rows by number."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            entries: Any = slice(self.indptr[start], self.indptr[stop])
            indptr = self.indptr[start : stop + 1] - self.indptr[start]
        else:
            counts = self.indptr[rows + 1] - self.indptr[rows]
            indptr = np.concatenate([[0], np.cumsum(counts)])
            entries = np.repeat(self.indptr[rows] - indptr[:-1], counts)
            entries += np.arange(indptr[-1])
        shape = len(indptr) - 1, self.shape[1]
        return Csr(self.data[entries], self.indices[entries], indptr, shape)

    def entry_rows(self) -> np.ndarray:
        """Return the row of each stored entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def toarray(self) -> np.ndarray:
        """Return the dense equivalent."""
        dense = np.zeros(self.shape)
        dense[self.entry_rows(), self.indices] = self.data
        return dense

    def to_scipy(self) -> Any:
        """Return a SciPy matrix that shares no memory with this one."""
        from scipy.sparse import csr_matrix

        return csr_matrix((self.data, self.indices, self.indptr), self.shape, copy=True)


Matrix: TypeAlias = np.ndarray | Csr


def as_dense(X: Matrix) -> np.ndarray:
    """Return `X` as an array."""
    return X.toarray() if isinstance(X, Csr) else X


def as_csr(X: Matrix) -> Csr:
    """Return `X` as sparse rows."""
    return X if isinstance(X, Csr) else Csr.from_dense(X)


def stored_values(X: Matrix) -> np.ndarray:
    """Return the numbers that `X` holds, as a flat view."""
    return X.data if isinstance(X, Csr) else X.reshape(-1)


def read_only(array: np.ndarray) -> np.ndarray:
    """View an array as read-only, so that the caller's flag does not select the compiled code."""
    view = array.view()
    view.setflags(write=False)
    return view
