"""The common scores by name, so that a search needs no scikit-learn. Greater is better."""

from __future__ import annotations

import importlib.util
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastsvm._data.given import Given, as_argument
from fastsvm._data.matrix import Csr, MatrixLike, VectorLike
from fastsvm._data.targets import check_weights
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import task_of
from fastsvm._estimators.scores import accuracy, labels_like

#: Takes a fitted estimator, X, y, and weights or None.
Scorer = Callable[[Any, Any, Any, Any], float]


def _own_score(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    return model.score(X, y, weights)


def _error(
    power: float, root: float, model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    return -(np.average(np.abs(model.predict(X) * 1.0 - y) ** power, weights=weights) ** root)


def _by_class(
    measure: str, average: str, model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    """Precision, recall or F1 of the class 1, or averaged over the classes."""
    predicted = model.predict(X)
    both = np.concatenate([labels_like(predicted, y), predicted])
    labels, codes = np.unique(both, return_inverse=True)
    (truth, guess), weights = codes.reshape(2, -1), check_weights(weights, len(y))
    actual, claimed = (np.bincount(side, weights, len(labels)) for side in (truth, guess))
    right = np.bincount(truth, weights * (truth == guess), len(labels))
    out_of = {"precision": claimed, "recall": actual, "f1": (claimed + actual) / 2}[measure]
    scores = right / np.where(out_of > 0, out_of, 1)
    if average == "binary":
        if len(labels) > 2 or (len(labels) == 2 and 1 not in labels.tolist()):
            raise ValueError(f"{measure} needs two classes, one of them 1. Try '{measure}_macro'.")
        return scores[labels == 1].sum()
    shares = {"macro": None, "weighted": actual, "micro": out_of, "present": actual > 0}[average]
    return np.average(scores, weights=shares)


def _roc_auc(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    """The chance that a positive row outranks a negative one; a tie counts half."""
    values = model.decision_function(X)
    is_positive = y == getattr(model, "classes_", np.unique(y))[-1]
    if values.ndim != 1 or is_positive.all() or not is_positive.any():
        raise ValueError("roc_auc needs exactly two classes, in the model and in each test fold.")
    ranks, weights = np.unique(values, return_inverse=True)[1], check_weights(weights, len(y))
    positive, negative = (
        np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)
    )
    return (positive * (negative.cumsum() - negative / 2)).sum() / positive.sum() / negative.sum()


def _log_likelihood(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    if not np.isin(y, model.classes_).all():
        raise ValueError("neg_log_loss is undefined for a class that the training rows lack.")
    chances = (model.predict_proba(X) * (y[:, None] == model.classes_)).sum(axis=1)
    return np.average(np.log(np.maximum(chances, np.finfo(float).eps)), weights=weights)


_FOR_CLASSES: dict[str, Scorer] = {
    "accuracy": accuracy,
    "balanced_accuracy": partial(_by_class, "recall", "present"),
    "roc_auc": _roc_auc,
    "neg_log_loss": _log_likelihood,
}
_FOR_CLASSES |= {
    f"{measure}_{average}".removesuffix("_binary"): partial(_by_class, measure, average)
    for measure in ("precision", "recall", "f1")
    for average in ("binary", "macro", "micro", "weighted")
}
_NAMED: dict[str, Scorer] = _FOR_CLASSES | {
    "r2": _own_score,
    "neg_mean_absolute_error": partial(_error, 1, 1),
    "neg_mean_squared_error": partial(_error, 2, 1),
    "neg_root_mean_squared_error": partial(_error, 2, 0.5),
}
OWN_SCORERS = tuple(_NAMED.values())


def _takes_weights(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # it asks the metric behind the scorer
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def _users_score(
    function: Callable[..., float], model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    """Call a scorer in scikit-learn's manner, with the weights if it takes them."""
    X = as_argument(X) if isinstance(X, (Csr, Given)) else X
    if weights is not None and _takes_weights(function):
        return function(model, X, y, sample_weight=weights)
    return function(model, X, y)


def resolve_scorer(scoring: Any, estimator: Fitted) -> Scorer:
    """Return the scorer for None, a name or a callable."""
    if callable(scoring):
        return partial(_users_score, scoring)
    if scoring is None:
        if not hasattr(estimator, "score"):
            raise ValueError(f"{type(estimator).__name__} has no score of its own: pass scoring=.")
        return _own_score
    if isinstance(scoring, str):
        is_regressor = task_of(estimator) == "regressor"
        if is_regressor and scoring in _FOR_CLASSES:
            raise ValueError(f"scoring={scoring!r} is for classes, not for a regressor. Try 'r2'.")
        if scoring in _NAMED and (scoring != "r2" or is_regressor):
            return _NAMED[scoring]
        if importlib.util.find_spec("sklearn"):
            from sklearn.metrics import get_scorer, get_scorer_names

            if scoring in get_scorer_names():
                return partial(_users_score, get_scorer(scoring))
    raise ValueError(f"scoring must be a callable or one of {sorted(_NAMED)}, not {scoring!r}.")
