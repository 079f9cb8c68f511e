"""Checks of labels, regression targets and weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from fastsvm._data.checks import densified, finite_vector
from fastsvm._data.matrix import VectorLike
from fastsvm._errors import DataConversionWarning, warn

ClassWeight: TypeAlias = Mapping[Any, float] | str | None


def check_vector(y: VectorLike, count: int) -> np.ndarray:
    """Return `y` as an array with one item for each of `count` rows."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = np.asarray(densified(y))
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


def check_labels(y: VectorLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's place among them."""
    y = check_vector(y, count)
    numeric = y.dtype.kind in "fc" or (y.dtype == object and all(isinstance(v, float) for v in y))
    numbers = finite_vector(y, "y") if numeric else np.empty(0)
    if (fractions := np.flatnonzero(numbers != np.trunc(numbers))).size:
        raise ValueError(
            f"Unknown label type: continuous (y[{fractions[0]}] is {y[fractions[0]]}). "
            "A classifier needs discrete classes; use a regressor for a continuous target."
        )
    if y.dtype.kind in "biuf":  # `unique` would sort the places, which is slow with few classes
        classes = np.unique(y)
        return classes, classes.searchsorted(np.asarray(y))
    try:
        classes, codes = np.unique(y, return_inverse=True)
        if (classes != classes).any():
            raise ValueError("Input y contains NaN. Remove the rows that have no label.")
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


def class_weights(class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Resolve `class_weight` for `classes`, whose sizes "balanced" takes from `totals`."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        present = totals > 0
        return np.where(present, totals.sum() / (present.sum() * np.where(present, totals, 1)), 0.0)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, which are not among the classes {labels}.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels])
    return np.maximum(finite_vector(weights, "class_weight"), 0.0)


def weigh_classes(
    y: VectorLike, weights: np.ndarray, class_weight: ClassWeight
) -> tuple[np.ndarray, ...]:
    """Return the classes, each row's class, each row's weight with its class's, and the classes'.

    A class without weight is as if absent. Its rows keep some valid class number.
    """
    classes, codes = check_labels(y, len(weights))
    require_two_classes(len(classes))
    by_class = class_weights(class_weight, classes, np.bincount(codes))
    weights = weights * by_class[codes]
    kept = np.bincount(codes, weights) > 0
    require_two_classes(int(kept.sum()), weighted=True)
    return classes[kept], np.maximum(np.cumsum(kept) - 1, 0)[codes], weights, by_class[kept]


def require_two_classes(count: int, weighted: bool = False) -> None:
    """Raise unless there are classes to tell apart."""
    if count < 2:
        which = " with a positive weight" if weighted else ""
        raise ValueError(
            f"The number of classes has to be greater than one; got {count} class{which}."
        )
