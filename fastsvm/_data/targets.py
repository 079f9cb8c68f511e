"""Checks of labels, regression targets and weights."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Mapping, Set
from typing import Any, TypeAlias

import numpy as np

from fastsvm._data.checks import densified, finite_vector, require_unmasked
from fastsvm._data.matrix import VectorLike
from fastsvm._errors import DataConversionWarning, warn

ClassWeight: TypeAlias = Mapping[Any, float] | str | None

_SETS_OF_LABELS = (
    "Unknown label type: a row of y holds a collection instead of one value. To turn sets of "
    "labels into a 0/1 matrix, use scikit-learn's MultiLabelBinarizer."
)


def check_vector(y: VectorLike, count: int) -> np.ndarray:
    """Return `y` as an array with one item for each of `count` rows."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    require_unmasked(y, "y")
    try:
        given, y = y, np.asarray(densified(y))
    except ValueError:  # its rows have different lengths
        raise ValueError(_SETS_OF_LABELS) from None
    if y.dtype.kind in "US" and isinstance(given, (list, tuple)):  # NumPy has made text of it all
        require_labels(np.array(given, object).ravel(), must_be_whole=False)
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(message, DataConversionWarning)
        y = y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {y.shape} instead.")
    if len(y) != count:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {count} rows, but y has {len(y)}."
        )
    return y


def check_targets(y: VectorLike, count: int) -> np.ndarray:
    """Return a regressor's targets as float64."""
    return finite_vector(check_vector(y, count), "y")


def is_missing(label: object) -> bool:
    """Whether a value is None, or any spelling of NaN."""
    try:
        return label is None or bool(label != label)
    except (TypeError, ArithmeticError):  # pandas's NA and a signalling NaN cannot be compared
        return True


def require_labels(y: np.ndarray, must_be_whole: bool = True) -> None:
    """Refuse a missing label, however it is spelled, and a number with a fraction."""
    if y.dtype.kind in "OT":
        labels = y.tolist()
        if set(map(type, labels)) <= {str, int, bool}:
            return
        if any(isinstance(label, (Set, Mapping, list, tuple, np.ndarray)) for label in labels):
            raise ValueError(_SETS_OF_LABELS)
        missing = [row for row, label in enumerate(labels) if is_missing(label)]
        is_number = [
            isinstance(label, numbers.Number) and not isinstance(label, numbers.Integral)
            for label in labels
        ]
        fractional = np.where(is_number, y.astype(object), 0)
    else:
        missing = np.flatnonzero(np.isnat(y)).tolist() if y.dtype.kind in "mM" else []
        fractional = y if y.dtype.kind in "fc" else np.empty(0)
    if missing:
        raise ValueError(
            f"Input y contains NaN: the label of row {missing[0]} is missing ({y[missing[0]]!r}). "
            "Remove the rows that have no label."
        )
    if len(fractional) and must_be_whole:
        values = finite_vector(fractional, "y")
        if len(rows := np.flatnonzero(values != np.trunc(values))):
            raise ValueError(
                f"Unknown label type: continuous (y[{rows[0]}] is {y[rows[0]]}). "
                "A classifier needs discrete classes; use a regressor for a continuous target."
            )


def check_labels(y: VectorLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's place among them."""
    y = check_vector(y, count)
    require_labels(y)
    if y.dtype.kind in "biuf":  # `unique` would hash, or sort the places, and both are slower
        ordered, is_first = np.sort(y), np.ones(count, bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        return (classes := ordered[is_first]), classes.searchsorted(y)
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in y})
        raise ValueError(
            f"Unknown label type: y mixes {kinds}. Labels must be sortable and not missing."
        ) from None
    return classes, codes


def check_weights(sample_weight: VectorLike, count: int) -> np.ndarray:
    """Return a new array with each row's weight; a negative one counts as zero."""
    if sample_weight is None:
        return np.ones(count)
    require_unmasked(sample_weight, "sample_weight")
    weights = np.asarray(sample_weight)
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X needs {(count,)}.")
    weights = np.maximum(finite_vector(weights, "sample_weight"), 0.0)
    if not weights.any():
        raise ValueError(
            "Sample weights must contain at least one non-zero number that is positive."
        )
    return weights


def _comparable(label: Any, dtype: np.dtype | None = None) -> Any:
    """Return a label as a dictionary's key. `dtype` is that of the labels it will be looked up in.

    NumPy's, pandas's and Python's forms of one date or duration do not all hash alike.
    """
    if hasattr(label, "to_numpy") and getattr(label, "tzinfo", None) is None:
        label = label.to_numpy()
    if dtype is not None and dtype.kind in "mM":
        with contextlib.suppress(ValueError, TypeError):
            converted = np.array(label, dtype)[()]
            label = converted if converted == dtype.type(label) else label
    return label.item() if isinstance(label, np.generic) else label


def class_weights(class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Resolve `class_weight` for `classes`, whose sizes "balanced" takes from `totals`."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        present = totals > 0
        return np.where(present, totals.sum() / (present.sum() * np.where(present, totals, 1)), 0.0)
    place_of = {_comparable(label): place for place, label in enumerate(classes)}
    places = {key: place_of.get(_comparable(key, classes.dtype)) for key in class_weight}
    unknown = [key for key, place in places.items() if place is None]
    if unknown and len(set(places.values()) - {None}) < len(classes):
        raise ValueError(
            f"class_weight names {unknown}, which are not among the classes {classes.tolist()}."
        )
    by_place = {place: class_weight[key] for key, place in places.items()}
    weights = np.array([by_place.get(place, 1.0) for place in range(len(classes))])
    return np.maximum(finite_vector(weights, "class_weight"), 0.0)


def weigh_classes(
    y: VectorLike, weights: np.ndarray, class_weight: ClassWeight
) -> tuple[np.ndarray, ...]:
    """Return the classes, each row's class, each row's weight with its class's, and the classes'.

    A class without weight is as if absent. Its rows keep some valid class number.
    """
    classes, codes = check_labels(y, len(weights))
    require_two_classes(len(classes))
    by_class = class_weights(class_weight, classes, np.bincount(codes, weights > 0))
    weights = weights if class_weight is None else weights * by_class[codes]
    kept = np.bincount(codes, weights) > 0
    if (count := np.count_nonzero(kept)) == len(classes):
        return classes, codes, weights, by_class
    require_two_classes(int(count), weighted=True)
    return classes[kept], np.maximum(np.cumsum(kept) - 1, 0)[codes], weights, by_class[kept]


def weighted_rows(weights: np.ndarray) -> np.ndarray | None:
    """Return the numbers of the rows that have weight, or None if all have."""
    return None if weights.all() else np.flatnonzero(weights)


def require_two_classes(count: int, weighted: bool = False) -> None:
    """Raise unless there are classes to tell apart."""
    if count < 2:
        which = " with a positive weight" if weighted else ""
        raise ValueError(
            f"The number of classes has to be greater than one; got {count} class{which}."
        )
