"""The samples of a kernel written in Python, for which X may hold anything.

The function gets rows of the caller's own X, or else of X's *plain form*: a float64 table, or a
list of samples. `form_for` chooses by trying it on a few rows.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastsvm._data.checks import Rows, densified, is_sparse
from fastsvm._data.matrix import Csr, MatrixLike, Samples, plain

KernelFunction: TypeAlias = Callable[[MatrixLike, MatrixLike], MatrixLike]

_TRIAL_ROWS = 12  # few enough to cost nothing, and split unevenly so that a transpose shows
_SAME_WITHIN = 1e-6  # of the largest value: far more than another order of summing explains


class Given:
    """A caller's X, of which rows are selected and nothing else is changed."""

    def __init__(self, X: MatrixLike, width: tuple[int, ...] = ()) -> None:
        self.value = X.tocsr() if is_sparse(X) else X
        #: Only a table of numbers has a `width`.
        self.shape = (X.shape[0] if is_sparse(X) else len(X), *width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> Given:
        X, places = self.value, np.arange(len(self))[rows] if isinstance(rows, slice) else rows
        if hasattr(type(X), "iloc"):
            taken = X.iloc[places]
        elif hasattr(type(X), "shape") or is_sparse(X) or isinstance(X, Csr):
            taken = X.take(places) if hasattr(type(X), "column_names") else X[places]
        else:
            taken = (tuple if isinstance(X, tuple) else list)(X[k] for k in places.tolist())
        return Given(taken, self.shape[1:])

    def toarray(self) -> np.ndarray:
        """Return the rows as an array."""
        return np.asarray(densified(self.value))


class Unchecked:
    """Has the methods of `Rows`, for samples whose values are the kernel function's business."""

    is_sparse = False  # as far as is known

    def __init__(self, samples: Samples) -> None:
        if len(samples) == 0:
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
        self._samples = samples
        self.shape: tuple[int, ...] = samples.shape

    def run(self, start: int, stop: int) -> Samples:
        """Return the samples from `start` up to `stop`."""
        return self._samples[start:stop]

    def all_rows(self) -> Samples:
        """Return all the samples."""
        return self._samples


def as_argument(samples: Samples) -> MatrixLike:
    """Return samples as a kernel function, or a user's scorer, is given them."""
    if isinstance(samples, (Given, Csr)):
        return samples.value if isinstance(samples, Given) else samples.to_scipy()
    return samples.tolist() if samples.ndim == 1 else samples


def is_list(samples: Samples) -> bool:
    """Whether a kernel function is given these samples as the caller's own list or tuple."""
    return isinstance(samples, Given) and isinstance(samples.value, (list, tuple))


def _as_table(X: MatrixLike) -> np.ndarray | None:
    """Return X as an array, if it is a table of numbers."""
    try:
        array = np.asarray(X)
    except ValueError:
        return None
    if array.ndim == 0:
        Rows(array)  # raises
    if array.ndim == 2 and array.dtype == object:  # as from a frame of several numeric types
        is_exact = (
            isinstance(v, (float, int, np.bool_)) and not abs(float(v)) >= 2**53 for v in array.flat
        )
        array = array.astype(np.float64) if all(is_exact) else array
    return array if array.ndim == 2 and array.dtype.kind in "biufc" else None


def _are_exact_in_float64(X: MatrixLike) -> bool:
    if (
        hasattr(type(X), "iloc") and X.ndim == 2
    ):  # as one array, its integers may be rounded already
        return all(_are_exact_in_float64(column) for _, column in X.items())
    values = np.asarray(X.tocsr().data if is_sparse(X) else X)
    if values.dtype.kind in "iu" and values.size:
        return int(values.min()) >= -(2**53) and int(values.max()) <= 2**53
    return values.dtype.kind != "c" and not np.ma.is_masked(X)


def _as_list(X: MatrixLike) -> np.ndarray:
    items = X if isinstance(X, (list, tuple)) else np.asarray(X)
    return np.fromiter(items, object, len(items))


def _plain_form(X: MatrixLike) -> Samples:
    """Return a table of numbers in float64, unless that would change them, and else a list."""
    if isinstance(X, (Given, Csr)):
        return X
    if is_sparse(X):
        is_plain = _are_exact_in_float64(X) and np.isfinite(X.tocsr().data).all()
        return Rows(X).run(0, X.shape[0]) if is_plain else Given(X, X.shape[1:])
    if (table := _as_table(X)) is None:
        return _as_list(X)
    if _are_exact_in_float64(X):
        return plain(table, np.float64)
    return Given(table if isinstance(X, (list, tuple)) else X, table.shape[1:])


def _given_form(X: MatrixLike) -> Given:
    """Return X as it is."""
    if isinstance(X, Given):
        return X
    table = X if is_sparse(X) else _as_table(X)
    return Given(X, () if table is None else table.shape[1:])


def _trial(function: KernelFunction, samples: Samples) -> np.ndarray | None:
    """Return the function's values on some of the samples, or None if it fails on them."""
    rows = np.unique(np.linspace(0, len(samples) - 1, _TRIAL_ROWS).astype(np.int64))[::-1]
    side, top = rows[: 1 + len(rows) // 3], rows[len(rows) // 4 :]
    try:
        with np.errstate(all="ignore"):
            block = function(as_argument(samples[side]), as_argument(samples[top]))
            block = np.asarray(densified(block), np.float64)
    except Exception:  # it may raise anything; in the fit itself it will again, for the user to see
        return None
    return block if block.shape == (len(side), len(top)) and np.isfinite(block).all() else None


def _is_compact(X: MatrixLike) -> bool:
    types = X.dtypes if hasattr(type(X), "iloc") and X.ndim == 2 else [getattr(X, "dtype", float)]
    return any(dtype != np.dtype(float) for dtype in types)


def form_like(vectors: Samples, X: MatrixLike) -> Samples:
    """Return new samples in the form that the function has been given its support `vectors` in."""
    if isinstance(X, (Given, Csr)) or is_sparse(X):
        return _given_form(X) if isinstance(vectors, Given) else _plain_form(X)
    if not isinstance(vectors, Given):
        return _as_list(X) if len(vectors.shape) == 1 else _plain_form(X)
    known = vectors.value
    if isinstance(known, np.ndarray) and known.dtype == object and known.ndim == 1:
        X = _as_list(X)
    elif isinstance(known, np.ndarray) and not isinstance(X, np.ndarray):
        with contextlib.suppress(ValueError):  # rows of several lengths stay a list
            X = np.asarray(X)
    return _given_form(X)


def form_for(function: KernelFunction, X: MatrixLike) -> Samples:
    """Choose X as it is, unless the function fails on that, or does as well on a plain table.

    Where the two forms differ on a table of another type than float64, the function's arithmetic
    has lost digits. A list stays a list, since its rows may be sequences of any length.
    """
    simple = _plain_form(X)
    is_table = len(simple.shape) == 2
    if isinstance(simple, Given) or simple is X or not len(simple):
        return simple
    if isinstance(X, list) and not is_table:
        return simple
    own = _given_form(X)
    by_own = _trial(function, own)
    if by_own is not None and (is_list(own) or not (is_table or hasattr(type(X), "iloc"))):
        return own
    if (by_simple := _trial(function, simple)) is None:
        if by_own is None and isinstance(X, (list, tuple)):
            return _given_form(np.asarray(X)) if is_table else simple
        return own
    if by_own is None or (is_table and _is_compact(X)):
        return simple
    agree = np.abs(by_own - by_simple).max() <= _SAME_WITHIN * np.abs(by_simple).max()
    return simple if agree or not is_table else own
