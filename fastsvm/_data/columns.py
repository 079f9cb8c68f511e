"""Checks of a Y that has several columns: a regressor's targets, or a classifier's 0/1 labels."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fastsvm._data.checks import column_name, densified, require_unmasked
from fastsvm._data.matrix import VectorLike
from fastsvm._data.targets import ClassWeight, check_vector, class_weights

#: Each column costs some Python, so this many take a minute even on a few rows.
MOST_COLUMNS = 100_000
#: With this many values in Y, the coefficients take 8 GB while they are being fitted.
MOST_VALUES = 2**30


def has_columns(y: VectorLike) -> bool:
    """Whether `y` is a table of more than one column."""
    if isinstance(y, (list, tuple)):
        return len(y) > 0 and isinstance(y[0], (list, tuple, np.ndarray)) and np.size(y[0]) > 1
    if not hasattr(y, "shape") and hasattr(y, "__array__"):
        y = np.asarray(y)
    shape: Any = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def require_room_for_columns(rows: int, columns: int) -> None:
    """Refuse a Y beyond the limits, before anything of its size is made."""
    if columns > MOST_COLUMNS or rows * columns > MOST_VALUES:
        raise ValueError(
            f"y has {rows} rows of {columns} columns. A fit takes at most {MOST_COLUMNS} columns, "
            f"and {MOST_VALUES} values in all."
        )


def check_columns(y: VectorLike, count: int) -> np.ndarray:
    """Like `check_vector`, but let `y` be a table of several columns, dense or sparse."""
    if not has_columns(y):
        return check_vector(y, count)
    require_room_for_columns(*getattr(y, "shape", (0, 0)))
    require_unmasked(y, "y")
    try:
        table = np.asarray(densified(y))
        table = np.array(y, object) if table.dtype.kind in "US" else table
    except ValueError:
        raise ValueError(
            "y must be a table with rows of one length. To turn sets of labels into a 0/1 matrix, "
            "use scikit-learn's MultiLabelBinarizer."
        ) from None
    require_room_for_columns(len(table), table.shape[1])
    check_vector(table[:, 0], count)
    return table


def _refuse(y: VectorLike, table: np.ndarray, is_wrong: np.ndarray, wanted: str) -> None:
    if is_wrong.any():
        column, row = np.argwhere(is_wrong.T)[0]
        (value,) = table[row, column : column + 1].tolist()
        raise ValueError(f"In y, {column_name(y, column)} has {value!r} in row {row}. {wanted}")


def _as_numbers(y: VectorLike, count: int, wanted: str) -> np.ndarray:
    table = check_columns(y, count)
    if table.dtype.kind in "biuf":
        return table
    is_number = np.frompyfunc(lambda value: isinstance(value, (numbers.Real, np.bool_)), 1, 1)
    _refuse(y, table, ~is_number(table).astype(bool) | (table.dtype.kind != "O"), wanted)
    return table.astype(np.float64)


def check_target_columns(y: VectorLike, count: int) -> np.ndarray:
    """Return a regressor's targets in float64, with each column contiguous."""
    wanted = "Every target must be a finite number, and none may be NaN or missing."
    table = np.asarray(_as_numbers(y, count, wanted), np.float64, "F")
    _refuse(y, table, ~np.isfinite(table), wanted)
    return table


def check_label_columns(y: VectorLike, count: int) -> np.ndarray:
    """Return a 0/1 matrix as signs of +1 and -1, with each column contiguous."""
    wanted = (
        "A y of several columns must hold only 0 and 1, with a column for each label. For several "
        "classes in a column, use scikit-learn's MultiOutputClassifier."
    )
    table = _as_numbers(y, count, wanted)
    _refuse(y, table, (table != 0) & (table != 1), wanted)
    return np.asarray(table, np.int8, "F") * np.int8(2) - np.int8(1)


def label_totals(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each column the weight of its zeros and that of its ones."""
    return np.array([np.bincount(column > 0, weights, 2) for column in signs.T])


def label_weights(class_weight: ClassWeight, totals: np.ndarray) -> np.ndarray:
    """Return each column's weights for 0 and 1, whose sizes "balanced" takes from `totals`."""
    if class_weight == "balanced":
        return np.array([class_weights(class_weight, np.arange(2), own) for own in totals])
    return np.tile(class_weights(class_weight, np.arange(2), totals[0]), (len(totals), 1))


def constant_signs(totals: np.ndarray) -> np.ndarray:
    """Return +1 for a label that is always set, -1 for one that never is, and otherwise 0."""
    return (totals[:, 0] == 0) * (totals[:, 1] > 0) * 1.0 - (totals[:, 1] == 0)


def minorities(Y: np.ndarray) -> np.ndarray:
    """Mark where each column of a 0/1 matrix has its rarer value."""
    return (Y > 0) != ((Y > 0).mean(axis=0) > 0.5)


def rarest_labels(Y: np.ndarray) -> np.ndarray:
    """Number the rows of a 0/1 matrix by their rarest minority, to stratify a sample by it."""
    is_minor = minorities(Y)
    order = np.argsort(is_minor.sum(axis=0), kind="stable")
    places = np.where(is_minor.any(axis=1), is_minor[:, order].argmax(axis=1), -1)
    return np.unique(places, return_inverse=True)[1]
