"""Summaries of a `Matrix`, whichever its layout, without large temporaries."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import Compact, Csr, Matrix, as_dense, runs, stored_values

_NOISE = 8 * float(np.finfo(np.float64).eps)  # a spread below this share of the mean is rounding


def mean_and_variance(X: Matrix | Compact) -> tuple[float, float]:
    """Return those of all of X's values. A variance that is only rounding noise becomes zero."""
    size, parts, total = X.shape[0] * X.shape[1], runs(X), 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for run in parts:
            total += float(stored_values(X[run]).sum())
        mean = total / size
        squares = (size - len(X.data)) * mean * mean if isinstance(X, Csr) else 0.0
        for run in parts:
            deviations = stored_values(X[run]) - mean
            deviations *= deviations
            squares += float(deviations.sum())
    result = squares / size
    return mean, 0.0 if result**0.5 <= _NOISE * abs(mean) < np.inf else result


def middle_of(X: Matrix | Compact) -> np.ndarray:
    """Return the mean of a few hundred rows, about which rounding loses least."""
    return as_dense(X[np.arange(0, len(X), len(X) // 256 + 1)]).mean(axis=0)


def total_variance(X: Matrix | Compact, is_centred: bool = True) -> float:
    """Return the mean squared distance of some evenly spaced rows from their mean, or from zero."""
    rows = X[np.arange(0, len(X), len(X) // 128 + 1)]
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(rows, Csr):
            return float(np.square(rows - is_centred * rows.mean(axis=0)).sum()) / len(rows)
        places, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)[1:]
        means = is_centred * np.bincount(places, rows.data) / len(rows)
        of_zeros = ((len(rows) - counts) * means * means).sum()
        return float(np.square(rows.data - means[places]).sum() + of_zeros) / len(rows)


def largest_in_rows(X: Matrix) -> np.ndarray:
    """Return the largest magnitude in each row."""
    if not isinstance(X, Csr):
        return np.maximum(X.max(axis=1), -X.min(axis=1))
    largest, is_filled = np.zeros(len(X)), X.indptr[1:] > X.indptr[:-1]
    largest[is_filled] = np.maximum.reduceat(np.abs(X.data), X.indptr[:-1][is_filled])
    return largest


def column_ranges(X: Matrix | Compact) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns that are stored, with the least and the greatest value of each."""
    if not isinstance(X, Csr):
        array = X.array if isinstance(X, Compact) else X
        least, greatest = np.array([array.min(axis=0), array.max(axis=0)], np.float64)
        return np.arange(X.shape[1]), least, greatest
    columns, places, counts = np.unique(X.indices, return_inverse=True, return_counts=True)
    least = np.where(counts < len(X), 0.0, np.inf)
    greatest = -least
    np.minimum.at(least, places, X.data)
    np.maximum.at(greatest, places, X.data)
    return columns, least, greatest


def distant_origin(X: Matrix | Compact) -> Csr | None:
    """Return a row to subtract from X if some columns lie far from zero for their spread."""
    spaced = X[np.arange(0, len(X), len(X) // 64 + 1)]
    columns, least, greatest = column_ranges(spaced)
    least, greatest = least / 2, greatest / 2
    middle, reach = least + greatest, greatest - least
    sizes = np.abs(middle) / 8
    if sizes.max(initial=0) < reach.max(initial=0) or not (distant := sizes > reach).any():
        return None
    return Csr(middle[distant], columns[distant], np.array([0, distant.sum()]), (1, X.shape[1]))
