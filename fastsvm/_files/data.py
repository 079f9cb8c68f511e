"""Data files in the format of LIBSVM and SVMlight."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from fastsvm._data.checks import check_matrix
from fastsvm._data.columns import check_label_columns, has_columns, require_room_for_columns
from fastsvm._data.matrix import Csr, MatrixLike, VectorLike
from fastsvm._data.targets import check_targets, check_vector
from fastsvm._files.faults import Text
from fastsvm._files.label_lists import label_lists, label_matrix, without_lists
from fastsvm._files.rows import exactly, parse_rows, scan_piece, write_rows
from fastsvm._files.scanner import LARGEST_INDEX
from fastsvm._files.streams import PathOrFile, name_of, plain_text, read_bytes, writing
from fastsvm._parameters import BOOLEAN, NONE, integer, one_of

#: Makes the error for a row, given its cause.
Blame: TypeAlias = Callable[[int, str], ValueError]

_EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
_INTEGER = re.compile(rb"\s*[-+]?\d{1,20}(?!\S)")
_MOST_DENSE_VALUES = 2**30  # 8 GB, which one large index in a small file could ask for


def _vet_rows(start: bytes, name: str) -> None:
    """Parse the whole lines at the start of a file, or a part of a line that cannot be a row."""
    text = plain_text(start, name, is_whole=False)
    is_begun = re.match(rb"[-+.\d\s:eEqid]*(#|$)", text)  # as the first part of a long line is
    lines = text[: text.rfind(b"\n") + 1] or (b"" if is_begun else text) + b"\n"
    scan_piece(Text(name, lines), 0, len(lines), 1)


def _with_all_digits(labels: np.ndarray, text: Text, offsets: np.ndarray) -> np.ndarray:
    """Return the labels as 64-bit integers, if all are integers and float64 would round some."""
    if not np.abs(labels).max() >= _EXACT_INTEGERS:
        return labels
    words = [_INTEGER.match(text.content, offset) for offset in offsets.tolist()]
    integers = [int(word[0]) for word in words if word]
    if len(integers) < len(labels) or integers == labels.tolist():
        return labels
    for dtype in np.int64, np.uint64:
        if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
            return np.array(integers, dtype)
    return labels


def _vet_lists(start: bytes, name: str) -> None:
    """Like `_vet_rows`, for rows that begin with lists of labels."""
    text = plain_text(start, name, is_whole=False)
    _vet_rows(without_lists(text if b"\n" in text else text.rstrip(b"0123456789,.")), name)


def read_data(path: PathOrFile, multilabel: bool | int = False) -> tuple[Csr, np.ndarray, Blame]:
    """Return the rows with each index as its column, the labels, and a way to blame a row."""
    content = read_bytes(path, _vet_lists if multilabel else _vet_rows)
    text = Text(name_of(path), plain_text(content, name_of(path)))
    scanned = text._replace(content=without_lists(text.content)) if multilabel else text
    labels, X, offsets = parse_rows(scanned, may_mix=bool(multilabel))
    if not len(X):
        raise ValueError(f"{text.name}: the file has no data rows.")
    if multilabel:
        count = None if BOOLEAN.accepts(multilabel) else multilabel
        y = label_matrix(text, offsets, ~np.isnan(labels[:, 0]), count)
    else:
        y = _with_all_digits(labels[:, 0], text, offsets)
    return X, y, lambda row, cause: text.error(offsets[row], cause)


def _blame_largest_index(X: Csr, blame: Blame, limit: str) -> Exception:
    row = X.entry_rows()[X.indices.argmax()] if len(X.indices) else 0
    return blame(row, f"index {X.shape[1] - 1} is beyond the limit set by {limit}.")


def load_svmlight_file(
    path: PathOrFile,
    n_features: int | None = None,
    zero_based: bool | str = "auto",
    dense: bool = False,
    multilabel: bool | int = False,
) -> tuple[MatrixLike, np.ndarray]:
    """Read a LIBSVM or SVMlight data file: plain, gzip or bzip2.

    Parameters
    ----------
    path : path or open file
    n_features : int, optional
        By default, as many as the largest index needs. For a test file, pass the model's.
    zero_based : bool or "auto", default="auto"
        Whether indices start at 0. "auto" says so only if the file has an index 0, so pass True
        for every file of a zero-based set.
    dense : bool, default=False
        Return an array, which needs no SciPy.
    multilabel : bool or int, default=False
        Whether each row begins with a list of labels, such as ``0,3``. For a test file, pass the
        number of labels instead, since its last ones may never occur.

    Returns
    -------
    X : scipy.sparse.csr_matrix or ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
        Float64, unless that would round integer labels. All NaN if the file has no labels.
        With `multilabel`, it is a 0/1 matrix in which the label k is column k.
    """
    (BOOLEAN | integer(1)).check(load_svmlight_file, "multilabel", multilabel)
    require_room_for_columns(1, int(multilabel))
    (integer(1) | NONE).check(load_svmlight_file, "n_features", n_features)
    (BOOLEAN | one_of("auto")).check(load_svmlight_file, "zero_based", zero_based)
    X, y, blame = read_data(path, multilabel)
    has_zero = X.indices.min(initial=1) == 0
    if has_zero and not zero_based:
        raise blame(X.entry_rows()[X.indices.argmin()], "index 0 is used, but zero_based=False.")
    first = int(not (has_zero if isinstance(zero_based, str) else zero_based))
    width = max(X.shape[1] - first, 1) if n_features is None else int(n_features)
    if X.shape[1] - first > width:
        raise _blame_largest_index(X, blame, f"n_features={width}")
    if dense and len(X) * width > _MOST_DENSE_VALUES:
        limit = f"the {_MOST_DENSE_VALUES} values of dense=True"
        if n_features is None:
            raise _blame_largest_index(X, blame, limit)
        raise ValueError(f"{len(X)} rows of n_features={width} are beyond {limit}.")
    np.subtract(X.indices, first, out=X.indices)
    X = X.with_width(width)
    return X.toarray() if dense else X.to_scipy(copy=False), y


def _label_texts(y: np.ndarray) -> Iterator[str]:
    """Check the labels, and spell them. An integer keeps the digits that float64 would drop."""
    rounded = check_targets(y, len(y)).tolist()
    return (
        str(label) if type(label) is int else exactly(number)
        for label, number in zip(y.tolist(), rounded)
    )


def dump_svmlight_file(
    X: MatrixLike, y: VectorLike, path: PathOrFile, zero_based: bool = False
) -> None:
    """Write a LIBSVM data file, with every digit. A failed write leaves the old file.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_labels)
        Numbers, or a 0/1 matrix, which is written as lists of labels.
    path : path or open binary file
        A name that ends in ".gz" or ".bz2" is compressed.
    zero_based : bool, default=False
        Whether indices start at 0 instead of 1.
    """
    BOOLEAN.check(dump_svmlight_file, "zero_based", zero_based)
    X = check_matrix(X)
    if has_columns(y):
        labels = label_lists(check_label_columns(y, len(X)))
    else:
        labels = _label_texts(check_vector(y, len(X)))
    if X.shape[1] > LARGEST_INDEX:
        raise ValueError(f"X has {X.shape[1]} features, but the format allows {LARGEST_INDEX}.")
    with writing(path) as file:
        write_rows(file, labels, X, int(not zero_based))
