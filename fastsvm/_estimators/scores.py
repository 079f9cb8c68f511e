"""The `score` of classifiers and of regressors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastsvm._data.columns import check_label_columns, check_target_columns, has_columns
from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._data.targets import check_targets, check_vector, check_weights, require_labels
from fastsvm._errors import UndefinedMetricWarning, warn
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.sklearn_bases import with_sklearn_mixin
from fastsvm._estimators.sklearn_glue import Scored


def _shaped_like(
    predicted: np.ndarray, check: Callable[..., np.ndarray], y: VectorLike
) -> np.ndarray:
    table = check(y, len(predicted)) if has_columns(y) else np.empty((0, 1))
    if table.shape != predicted.shape:
        raise ValueError(
            f"y has {table.shape[1]} column(s), but the model has {predicted.shape[1]}."
        )
    return table


def labels_like(predicted: np.ndarray, y: VectorLike) -> np.ndarray:
    """Return the true labels, once they are known to be comparable with the predicted ones."""
    if predicted.ndim == 2:
        return _shaped_like(predicted, check_label_columns, y) > 0
    y = check_vector(y, len(predicted))
    require_labels(y)
    if isinstance(y[0], str) != isinstance(predicted[0], str):
        raise ValueError(f"y has labels like {y[0]!r}, but the classes are like {predicted[0]!r}.")
    return y


def accuracy(model: Fitted, X: MatrixLike, y: VectorLike, sample_weight: VectorLike) -> float:
    """Return the weighted share of the rows whose label, or all whose labels, `model` predicts."""
    predicted = model.predict(X)
    is_right = (predicted == labels_like(predicted, y)).reshape(len(predicted), -1).all(axis=1)
    return float(np.average(is_right, weights=check_weights(sample_weight, len(predicted))))


def r_squared(model: Fitted, X: MatrixLike, y: VectorLike, sample_weight: VectorLike) -> float:
    """Return the weighted share of a target's variance that `model` explains, or its mean."""
    predicted = model.predict(X)
    if predicted.ndim == 2:
        y = _shaped_like(predicted, check_target_columns, y)
    else:
        y = check_targets(y, len(predicted))
    mean = partial(np.average, axis=0, weights=check_weights(sample_weight, len(predicted)))
    if len(y) < 2:
        warn("R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning)
        return float("nan")
    residual, spread = mean((y - predicted) ** 2), mean((y - mean(y)) ** 2)
    return float(
        np.where(spread > 0, 1 - residual / np.where(spread > 0, spread, 1), residual == 0).mean()
    )


@with_sklearn_mixin("ClassifierMixin")
class Classifier(Scored):
    """The score of a classifier."""

    _estimator_type = "classifier"
    classes_: np.ndarray
    predict: Callable[[MatrixLike], np.ndarray]

    def score(self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """Return the accuracy.

        %(takes_X_y)s
        float
        """
        return accuracy(self, X, y, sample_weight)


@with_sklearn_mixin("RegressorMixin")
class Regressor(Scored):
    """The score of a regressor."""

    _estimator_type = "regressor"
    predict: Callable[[MatrixLike], np.ndarray]

    def score(self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """Return the coefficient of determination, R squared.

        %(takes_X_y)s
        float
        """
        return r_squared(self, X, y, sample_weight)
