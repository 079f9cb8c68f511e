"""Turn whatever the caller passed as X into a `Matrix`, or say what is wrong with it and where."""

from __future__ import annotations

import sys

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item
from fastsvm._data.matrix import Compact, Csr, Matrix, MatrixLike, plain, runs, stored_values


def is_sparse(X: MatrixLike) -> bool:
    """Whether `X` is one of SciPy's sparse types, which it cannot be unless SciPy is loaded."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(X)


@jit
def _has_non_finite(values: np.ndarray) -> bool:
    found = False
    for k in range(len(values)):
        found |= not abs(item(values, k)) < np.inf
    return found


def densified(values: MatrixLike) -> MatrixLike:
    """Return SciPy's sparse types as arrays, and anything else as it is."""
    return values.toarray() if is_sparse(values) else values


def all_finite(array: np.ndarray) -> bool:
    """Whether a C-ordered float64 array has neither NaN nor infinity."""
    values = array.ravel()
    values.setflags(write=False)
    return not _has_non_finite(values)


def column_name(table: MatrixLike, column: int) -> str:
    """Return "column 3", followed by its name if the table is a frame that has one."""
    kind = type(table)
    names = (
        table.column_names
        if hasattr(kind, "column_names")
        else getattr(kind, "columns", None) and table.columns
    )
    name = None if names is None else list(names)[column]
    return f"column {column}" + (f" ({name!r})" if isinstance(name, str) else "")


def _non_finite_error(name: str, value: float, place: str) -> ValueError:
    what = "NaN" if np.isnan(value) else "infinity"
    return ValueError(f"Input {name} contains {what} at {place}. Remove or impute such values.")


def _first_marked(X: Matrix, marks: np.ndarray, start: int, given: MatrixLike) -> tuple[float, str]:
    """Return the first stored value that is marked, and its place in the caller's `given` X."""
    k = int(marks.argmax())
    row, column = (X.entry_rows()[k], X.indices[k]) if isinstance(X, Csr) else divmod(k, X.shape[1])
    return stored_values(X)[k], f"row {start + row}, {column_name(given, column)}"


def require_non_negative(X: Matrix | Compact, start: int = 0, given: MatrixLike = None) -> None:
    """Refuse a negative value, in rows that begin at `start` of the caller's `given` X."""
    rows = X.array if isinstance(X, Compact) else X
    values = rows.data if isinstance(rows, Csr) else rows
    if values.min(initial=0) < 0:
        value, place = _first_marked(rows, values < 0, start, given)
        raise ValueError(
            f"Negative values in data: X has {value:g} at {place}. The min-max and chi-squared "
            "kernels need counts or histograms, so do not centre the features."
        )


def as_numbers(values: MatrixLike, name: str) -> np.ndarray:
    """Convert to C-ordered float64, copying only if need be."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if values.dtype.kind in "mM" and np.isnat(values).any():
        raise ValueError(f"Input {name} contains NaT (a missing value). Remove or impute it.")
    try:
        return plain(values, np.float64)
    except ValueError as error:
        raise ValueError(f"{name} must be numeric: {error}") from None
    except TypeError as error:
        if "NAType" in str(error) or "NaTType" in str(error):
            raise ValueError(f"Input {name} contains NaN (a missing value).") from None
        raise TypeError(f"{name} must be numeric: {error}") from None


def finite_vector(values: np.ndarray, name: str) -> np.ndarray:
    """Convert to float64, and refuse NaN and infinity."""
    values = as_numbers(values, name)
    if not all_finite(values):
        row = int(np.argmin(np.isfinite(values)))
        raise _non_finite_error(name, values[row], f"row {row}")
    return values


def _require_within(indices: np.ndarray, size: int, what: str) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        wrong = indices.min() if indices.min() < 0 else indices.max()
        raise ValueError(f"Sparse X has {what} index {wrong}, out of range for {size} {what}s.")


def _checked_csr(X: MatrixLike) -> MatrixLike:
    """Convert to SciPy's CSR, once it is known that SciPy's own loops will stay in bounds."""
    if X.format == "coo":
        _require_within(X.row, X.shape[0], "row")
        _require_within(X.col, X.shape[1], "column")
        # SciPy would add repeated entries in their own type, which can overflow.
        return type(X)((as_numbers(X.data, "X"), (X.row, X.col)), shape=X.shape).tocsr()
    if X.format not in ("csr", "csc", "bsr"):
        return X.tocsr()
    shape = np.floor_divide(X.shape, getattr(X, "blocksize", 1))
    lines, size = shape[::-1] if X.format == "csc" else shape
    pointers = X.indptr
    is_sound = (
        len(pointers) == lines + 1 and pointers[0] == 0 and (pointers[1:] >= pointers[:-1]).all()
    )
    if not is_sound or pointers[-1] > min(len(X.indices), len(X.data)):
        raise ValueError("Sparse X is malformed: its indptr does not match its shape and entries.")
    _require_within(X.indices[: pointers[-1]], size, "row" if X.format == "csc" else "column")
    return X.tocsr()


def _canonical(X: MatrixLike, start: int, stop: int) -> Csr:
    """Take rows of a SciPy CSR matrix, with sorted indices and repeated ones added up."""
    entries = slice(X.indptr[start], X.indptr[stop])
    indptr = (X.indptr[start : stop + 1] - X.indptr[start]).astype(np.int64)
    indices = plain(X.indices[entries], np.int64)
    rows = Csr(as_numbers(X.data[entries], "X"), indices, indptr, (stop - start, int(X.shape[1])))
    if rows.is_canonical():
        return rows
    return Csr.from_entries(rows.entry_rows(), indices, rows.data, rows.shape)


def _unconverted(X: MatrixLike) -> Csr | Compact | None:
    """Wrap X if it needs only widening, which can then wait until its rows are taken."""
    if type(X) is np.ndarray:
        return (
            Compact(X)
            if X.dtype.kind in "biu" or (X.dtype.kind == "f" and X.itemsize < 8)
            else None
        )
    if not (np.can_cast(X.data.dtype, np.float64) and np.can_cast(X.indices.dtype, np.int64)):
        return None
    count, shape = X.indptr[-1], (int(X.shape[0]), int(X.shape[1]))
    rows = Csr(X.data[:count], X.indices[:count], plain(X.indptr, np.int64), shape)
    return rows if rows.is_canonical() else None


def require_unmasked(values: MatrixLike, name: str) -> None:
    """Refuse masked values, in an array or in a list's items, which a conversion would expose."""
    masked = sys.modules.get("numpy.ma")
    parts = values if isinstance(values, (list, tuple)) else [values]
    if masked and any(isinstance(p, masked.MaskedArray) and masked.is_masked(p) for p in parts):
        raise ValueError(f"Input {name} has masked values. Remove or impute them.")


def _sparse_frame(X: MatrixLike) -> Csr | None:
    """Return a pandas frame as sparse rows, if most of its columns store only their non-zeros."""
    if not hasattr(type(X), "iloc") or X.ndim != 2:
        return None
    fills = [getattr(dtype, "fill_value", None) for dtype in X.dtypes]
    is_stored = [
        isinstance(fill, (int, float, np.number, np.bool_)) and fill == 0 for fill in fills
    ]
    if 2 * sum(is_stored) <= len(is_stored):
        return None
    rows, values = [], []
    for (_, column), is_sparse_column in zip(X.items(), is_stored):
        array = column.array
        numbers = as_numbers(array.sp_values if is_sparse_column else np.asarray(array), "X")
        rows.append(array.sp_index.indices if is_sparse_column else np.flatnonzero(numbers))
        values.append(numbers if is_sparse_column else numbers[rows[-1]])
    columns = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
    return Csr.from_entries(np.concatenate(rows), columns, np.concatenate(values), X.shape)


def _as_array(X: MatrixLike) -> Matrix:
    require_unmasked(X, "X")
    if (sparse := _sparse_frame(X)) is not None:
        return sparse
    try:
        return np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X must be a table with rows of one length: {error}") from None


class Rows:
    """A caller's X, whose values are converted and checked a run of rows at a time.

    With `is_counts`, negative values are refused too.
    """

    __slots__ = ("_X", "_given", "_is_counts", "shape")
    shape: tuple[int, ...]

    def __init__(self, X: MatrixLike, is_counts: bool = False) -> None:
        self._given, self._is_counts = X, is_counts
        if type(X) is not np.ndarray and not isinstance(X, Csr):
            X = _as_array(X) if not is_sparse(X) else _checked_csr(X) if X.ndim == 2 else X
        self._X, self.shape = X, X.shape
        if len(self.shape) != 2:
            raise ValueError(
                f"Expected a 2D array for X, got one of shape {self.shape}. Reshape your data with "
                "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one sample."
            )
        if 0 in self.shape:
            what = "feature(s)" if self.shape[0] else "sample(s)"
            raise ValueError(
                f"X has 0 {what} (shape={self.shape}) while a minimum of 1 is required."
            )

    @property
    def is_sparse(self) -> bool:
        """Whether its runs are sparse rows."""
        return type(self._X) is not np.ndarray

    def run(self, start: int, stop: int) -> Matrix:
        """Return the rows from `start` up to `stop`, which may share memory with the caller's."""
        X = self._X
        if type(X) is np.ndarray:
            X = X[start:stop]
            if X.dtype != np.float64 or not (X.flags.c_contiguous and X.flags.aligned):
                X = self._converted(X)
            values = X
        else:
            X = _canonical(X, start, min(stop, self.shape[0]))
            values = X.data
        if not all_finite(values):
            value, place = _first_marked(X, ~np.isfinite(values), start, self._given)
            raise _non_finite_error("X", value, place)
        if self._is_counts:
            require_non_negative(X, start, self._given)
        return X

    def _converted(self, X: np.ndarray) -> np.ndarray:
        try:
            return as_numbers(X, "X")
        except (ValueError, TypeError):
            for column in range(X.shape[1]) if X.dtype.kind in "OUS" else ():
                try:
                    as_numbers(X[:, column], "X")
                except (ValueError, TypeError) as error:
                    cure = " Encode categories first, for example with OneHotEncoder." * (
                        "NaN" not in str(error)
                    )
                    where = f"That is in {column_name(self._given, column)}."
                    raise type(error)(f"{str(error).rstrip('.')}. {where}{cure}") from None
            raise

    def all_rows(self) -> Matrix | Compact:
        """Check all the rows and return them, without widening small types."""
        X = _unconverted(self._X)
        if X is None:
            return self.run(0, self.shape[0])
        for run in runs(X):
            self.run(run.start, run.stop)
        return X


def check_matrix(X: MatrixLike, is_counts: bool = False) -> Matrix:
    """Check and convert all of X."""
    rows = Rows(X, is_counts)
    return rows.run(0, rows.shape[0])
