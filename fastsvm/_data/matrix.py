"""The layouts of checked data: a C-ordered float64 array, canonical CSR, or a compact one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastsvm._parameters import sklearn_settings

#: What callers pass: an array, a list, a frame or a sparse matrix; and labels, targets or weights.
MatrixLike: TypeAlias = Any
VectorLike: TypeAlias = Any
#: Checked rows: a `Matrix`, a `Compact`, or whatever a Python kernel takes.
Samples: TypeAlias = Any

_RUN_VALUES = 2**17  # a megabyte of float64, which stays in the CPU's caches


@dataclass(frozen=True)
class Csr:
    """Sparse rows with float64 values and int64 indices, sorted and distinct within a row.

    It has the few operations that the package needs, so that SciPy stays optional. The X of a
    kernel fit keeps the caller's types, and like `Compact` widens its rows as they are taken.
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
        places = np.flatnonzero(X != 0)
        values = X.take(places).astype(np.float64, copy=False)
        indptr = np.searchsorted(places, np.arange(len(X) + 1) * X.shape[1])
        places -= np.repeat(np.arange(len(X)) * X.shape[1], np.diff(indptr))
        return cls(values, places, indptr, (len(X), X.shape[1]))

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
        data, indices = (
            plain(self.data[entries], np.float64),
            plain(self.indices[entries], np.int64),
        )
        return Csr(data, indices, indptr, (len(indptr) - 1, self.shape[1]))

    def with_width(self, width: int) -> Csr:
        """Return the same entries, which must fit, in a matrix of another width."""
        return Csr(self.data, self.indices, self.indptr, (len(self), width))

    def is_canonical(self) -> bool:
        """Whether the indices of every row rise."""
        in_order = np.ones(len(self.indices) + 1, bool)
        np.greater(self.indices[1:], self.indices[:-1], out=in_order[1:-1])
        in_order[self.indptr] = True
        return bool(in_order.all())

    def checked(self) -> Csr:
        """Raise unless arrays from outside are all that this class promises."""
        (rows, width), count = self.shape, len(self.data)
        layouts = [(array.dtype, array.shape) for array in (self.data, self.indices, self.indptr)]
        is_sound = (
            type(rows) is type(width) is int
            and layouts == [(np.float64, (count,)), (np.int64, (count,)), (np.int64, (rows + 1,))]
            and (self.indptr[0], self.indptr[-1]) == (0, count)
            and np.all(self.indptr[1:] >= self.indptr[:-1])
            and np.all((self.indices >= 0) & (self.indices < width) & np.isfinite(self.data))
        )
        if not (is_sound and self.is_canonical()):
            raise ValueError("its sparse rows are malformed")
        return self

    def entry_rows(self) -> np.ndarray:
        """Return the row of each stored entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def toarray(self) -> np.ndarray:
        """Return the dense equivalent."""
        dense = np.zeros(self.shape)
        dense[self.entry_rows(), self.indices] = self.data
        return dense

    def to_scipy(self, copy: bool = True) -> MatrixLike:
        """Return a SciPy matrix, or an array if scikit-learn is set to prefer those."""
        try:
            from scipy.sparse import csr_array, csr_matrix
        except ImportError:
            raise ImportError(
                "A sparse matrix needs SciPy. Install it, or ask for dense=True."
            ) from None
        kind = csr_array if sklearn_settings().get("sparse_interface") == "sparray" else csr_matrix
        return kind((self.data, self.indices, self.indptr), self.shape, copy=copy)


Matrix: TypeAlias = np.ndarray | Csr


class Compact:
    """A checked array of integers or of small floats, whose rows are upcast as they are taken.

    It spares a large fit a copy that is twice its input or more. It is no array itself, so that
    compiled code cannot be given its bytes by mistake.
    """

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape = array, array.shape

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.array[rows].astype(np.float64, "C")
        upcast = np.empty((len(rows), self.shape[1]))
        for run in runs(upcast):
            upcast[run] = self.array[rows[run]]
        return upcast

    def toarray(self) -> np.ndarray:
        """Return all the rows."""
        return self[:]


def is_table(X: Samples) -> bool:
    """Whether X is in one of these layouts, and not just whatever a Python kernel takes."""
    return isinstance(X, (np.ndarray, Csr, Compact)) and len(X.shape) == 2


def value_count(X: Samples) -> int:
    """Return how many numbers X holds. A sample that is no row of a table counts as one."""
    return len(X.data) if isinstance(X, Csr) else math.prod(X.shape)


def run_length(X: Matrix | Compact) -> int:
    """Return how many of X's rows make a small temporary."""
    return 1 + _RUN_VALUES * len(X) // max(value_count(X), 1)


def runs(X: Matrix | Compact) -> list[slice]:
    """Cut X into runs of `run_length`."""
    length = run_length(X)
    return [slice(start, start + length) for start in range(0, len(X), length)]


def some_rows(X: Samples, rows: np.ndarray) -> Samples:
    """Copy some rows, without widening a small type."""
    return Compact(X.array[rows]) if isinstance(X, Compact) else X[rows]


def as_dense(X: Matrix | Compact) -> np.ndarray:
    """Return `X` as an array."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def dense_columns(X: Matrix, columns: np.ndarray) -> np.ndarray:
    """Return some columns as an array, in memory that does not grow with X's width."""
    if not isinstance(X, Csr):
        return X.take(columns, axis=1)
    distinct, places = np.unique(columns, return_inverse=True)
    found = np.minimum(np.searchsorted(distinct, X.indices), len(distinct) - 1)
    is_wanted = distinct[found] == X.indices
    table = np.zeros((len(X), len(distinct)))
    table[X.entry_rows()[is_wanted], found[is_wanted]] = X.data[is_wanted]
    return table.take(places, axis=1)


def as_csr(X: Matrix | Compact) -> Csr:
    """Return `X` as sparse rows."""
    return X if isinstance(X, Csr) else Csr.from_dense(X.array if isinstance(X, Compact) else X)


def with_more_columns(X: Matrix, width: int) -> Matrix:
    """Add columns of zeros. An array stays one, unless they would be most of it."""
    if isinstance(X, Csr) or width > 2 * X.shape[1] + 64:
        return as_csr(X).with_width(width)
    extended = np.zeros((len(X), width))
    extended[:, : X.shape[1]] = X
    return extended


def stacked(top: Matrix, bottom: Matrix) -> Matrix:
    """Return the rows of one matrix, then those of another."""
    if top.shape[1] != bottom.shape[1]:
        raise ValueError(f"Some rows have {top.shape[1]} features, and some {bottom.shape[1]}.")
    if not isinstance(top, Csr):
        return np.concatenate([top, as_dense(bottom)])
    rest, shape = as_csr(bottom), (len(top) + len(bottom), top.shape[1])
    indptr = np.append(top.indptr, rest.indptr[1:] + len(top.data))
    return Csr(np.append(top.data, rest.data), np.append(top.indices, rest.indices), indptr, shape)


def stored_values(X: Matrix) -> np.ndarray:
    """Return the numbers that `X` holds, as a flat view."""
    return X.data if isinstance(X, Csr) else X.reshape(-1)


def plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return an array that compiled code can read, copying only if need be."""
    array = np.asarray(array, dtype, "C")
    return array if array.flags.aligned else array.copy()


def read_only(array: np.ndarray) -> np.ndarray:
    """View an array as read-only, so that the caller's flag does not select the compiled code."""
    view = array.view()
    view.setflags(write=False)
    return view
