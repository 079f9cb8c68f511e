"""The common scores by name, so that a search needs no scikit-learn. Greater is better."""

from __future__ import annotations

import importlib.util
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastsvm._data.columns import check_columns
from fastsvm._data.given import Given, as_argument
from fastsvm._data.matrix import Csr, MatrixLike, VectorLike
from fastsvm._data.targets import check_weights, require_labels
from fastsvm._errors import warn
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.scores import accuracy, labels_like, r_squared
from fastsvm._estimators.wrappers import last_step
from fastsvm._parameters import Parameters
from fastsvm._search.metadata import Routed
from fastsvm._search.study import fresh_for, metadata_of_rows, take_rows

#: Takes a fitted estimator, X, y, and weights or None.
Scorer = Callable[[Any, Any, Any, Any], float]


def _own_score(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    return model.score(X, y) if weights is None else model.score(X, y, sample_weight=weights)


def _error(
    power: float, root: float, model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    errors = np.abs(model.predict(X) * 1.0 - y) ** power
    return -np.mean(np.average(errors, axis=0, weights=weights) ** root)


def _by_class(
    measure: str, average: str, model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    """Precision, recall or F1 of the class 1, or averaged over the classes."""
    predicted = model.predict(X)
    truth, weights = labels_like(predicted, y), check_weights(weights, len(y))
    if predicted.ndim == 2:
        labels, sides = np.arange(truth.shape[1]), (truth, predicted, truth * predicted)
        actual, claimed, right = (np.einsum("i,ij->j", weights, side) for side in sides)
    else:
        labels, codes = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
        truth, guess = codes.reshape(2, -1)
        actual, claimed = (np.bincount(side, weights, len(labels)) for side in (truth, guess))
        right = np.bincount(truth, weights * (truth == guess), len(labels))
    out_of = {"precision": claimed, "recall": actual, "f1": (claimed + actual) / 2}[measure]
    scores = right / np.where(out_of > 0, out_of, 1)
    if average == "binary":
        if (
            predicted.ndim == 2
            or len(labels) > 2
            or (len(labels) == 2 and 1 not in labels.tolist())
        ):
            raise ValueError(f"{measure} needs two classes, one of them 1. Try '{measure}_macro'.")
        return scores[labels == 1].sum()
    shares = {"macro": None, "weighted": actual, "micro": out_of, "present": actual > 0}[average]
    return np.average(scores, weights=shares) if shares is None or shares.any() else 0.0


def _roc_auc(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    """The chance that a positive row outranks a negative one; a tie counts half."""
    values = model.decision_function(X)
    if y.ndim == 2:
        return float(np.mean([_area(*own, weights) for own in zip(values.T, y.T > 0, strict=True)]))
    return _area(values, y == getattr(model, "classes_", np.unique(y))[-1], weights)


def _area(values: np.ndarray, is_positive: np.ndarray, weights: VectorLike) -> float:
    if values.ndim != 1 or is_positive.all() or not is_positive.any():
        raise ValueError(
            "roc_auc needs exactly two classes, in the model and in each test fold. For more "
            "classes, try 'balanced_accuracy', or 'roc_auc_ovr' with probability=True."
        )
    ranks, weights = np.unique(values, return_inverse=True)[1], check_weights(weights, len(values))
    positive, negative = (
        np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)
    )
    return (positive * (negative.cumsum() - negative / 2)).sum() / positive.sum() / negative.sum()


def _log_likelihood(model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike) -> float:
    if y.ndim == 2:  # the mean over the labels
        chances = np.abs(1 - y - model.predict_proba(X))
        return np.average(
            np.log(np.maximum(chances, np.finfo(float).eps)).mean(axis=1), weights=weights
        )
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
    "r2": r_squared,
    "neg_mean_absolute_error": partial(_error, 1, 1),
    "neg_mean_squared_error": partial(_error, 2, 1),
    "neg_root_mean_squared_error": partial(_error, 2, 0.5),
}
_OWN_SCORERS = (_own_score, *_NAMED.values())


def _takes_weights(scorer: Any, estimator: Fitted) -> bool:
    if scorer in _NAMED.values():
        return True
    function = last_step(estimator).score if scorer is _own_score else scorer.args[0]
    if hasattr(function, "_accept_sample_weight"):  # it asks the metric behind the scorer
        return bool(function._accept_sample_weight())
    return "sample_weight" in inspect.signature(function).parameters


def _users_score(
    function: Callable[..., float], model: Fitted, X: MatrixLike, y: VectorLike, weights: VectorLike
) -> float:
    """Call a scorer in scikit-learn's manner."""
    X = as_argument(X) if isinstance(X, (Csr, Given)) else X
    if weights is not None:
        return function(model, X, y, sample_weight=weights)
    return function(model, X, y)


def _resolve_scorer(scoring: Any, estimator: Fitted, kind: str) -> Scorer:
    """Return the scorer for None, a name or a callable."""
    if callable(scoring):
        return partial(_users_score, scoring)
    if scoring is None:
        if not hasattr(estimator, "score"):
            raise ValueError(f"{type(estimator).__name__} has no score of its own: pass scoring=.")
        return _own_score
    if isinstance(scoring, str):
        is_regressor = kind == "regressor"
        if is_regressor and scoring in _FOR_CLASSES:
            raise ValueError(f"scoring={scoring!r} is for classes, not for a regressor. Try 'r2'.")
        if scoring in _NAMED and (scoring != "r2" or is_regressor):
            return _NAMED[scoring]
        if importlib.util.find_spec("sklearn"):
            from sklearn.metrics import get_scorer, get_scorer_names

            if scoring in get_scorer_names():
                return partial(_users_score, get_scorer(scoring))
    raise ValueError(
        f"scoring must be a callable or the name of a score, not {scoring!r}. The names are "
        f"{sorted(_NAMED)}, and those of sklearn.metrics.get_scorer_names()."
    )


def _named_scorers(scoring: Any, estimator: Fitted, kind: str) -> dict[str, Scorer]:
    """Return each metric's scorer. A lone one has the name ""."""
    if isinstance(scoring, (list, tuple, set)):
        names = list(scoring)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(f"Several metrics must be distinct names, or a dict, not {scoring!r}.")
        scoring = {name: name for name in names}
    if not isinstance(scoring, Mapping):
        return {"": _resolve_scorer(scoring, estimator, kind)}
    if not scoring or not all(isinstance(name, str) and name for name in scoring):
        raise ValueError(f"scoring must name at least one metric, by strings, not {scoring!r}.")
    return {name: _resolve_scorer(each, estimator, kind) for name, each in scoring.items()}


class Judge:
    """Scores a model on some rows. Its verdict is each metric's value, or the text of its error."""

    def __init__(
        self,
        scoring: Any,
        estimator: Fitted,
        kind: str,
        y: VectorLike,
        count: int,
        routed: Routed,
        raises: bool = False,
    ) -> None:
        self._raises = raises
        self.scorers = _named_scorers(scoring, estimator, kind)
        self._routed, self._count = routed._replace(fit={}, split={}), count
        # A scorer that has been through a pickle is no longer the same object, so its name is kept.
        self._own = {name for name, scorer in self.scorers.items() if scorer in _OWN_SCORERS}
        are_own = [name in self._own for name in self.scorers]
        #: Whether it does nothing with its X but hand it to the model.
        self.only_predicts = all(are_own) and routed.scorer is None
        if y is None and kind == "outlier_detector" and any(are_own):
            raise ValueError("This scoring needs y: 1 for each inlier and -1 for each outlier.")
        self.y = None if y is None and kind == "outlier_detector" else check_columns(y, count)
        if self.y is not None and kind != "regressor" and any(are_own):
            require_labels(self.y.ravel())
        self._series = y if hasattr(type(y), "iloc") and not self.only_predicts else None
        weights = routed.score.get("sample_weight")
        self._weights = None if weights is None else check_weights(weights, count)
        self._weighted = set()
        if weights is not None and routed.scorer is None:
            self._weighted = self._scorers_that_take_weights(estimator)
        #: The caller's X, if that is a frame which the model or the scorer should see.
        self.frame: MatrixLike = None

    def _scorers_that_take_weights(self, estimator: Fitted) -> set[str]:
        """Return their names, and warn of the others in the words of GridSearchCV."""
        names = {name for name, each in self.scorers.items() if _takes_weights(each, estimator)}
        for name, scorer in self.scorers.items():
            if name not in names:
                label = name or (scorer.args[0] if isinstance(scorer, partial) else "method score")
                warn(
                    f"The scoring {label} does not support sample_weight, which may lead to "
                    "statistically incorrect results when fitting with sample_weight."
                )
        return names

    def balanced_accuracy(self, model: Fitted, X: MatrixLike, rows: np.ndarray) -> float:
        """Return the mean of the classes' recalls on some rows, whatever the metrics are."""
        assert self.y is not None
        X = X if self.frame is None else self.frame.iloc[rows]
        return float(_NAMED["balanced_accuracy"](model, fresh_for(model, X), self.y[rows], None))

    def __call__(self, model: Fitted, X: MatrixLike, rows: np.ndarray) -> Parameters:
        X = X if self.frame is None else self.frame.iloc[rows]
        y, weights = (None if v is None else v[rows] for v in (self.y, self._weights))
        given_y = y if self._series is None else take_rows(self._series, rows)
        if self._routed.scorer is not None:
            metadata = metadata_of_rows(self._routed.score, rows, self._count)
            return _by_name(
                _users_score(
                    partial(self._routed.scorer, **metadata),
                    model,
                    fresh_for(model, X),
                    given_y,
                    None,
                )
            )
        verdict: Parameters = {}
        for name, scorer in self.scorers.items():
            try:
                truth = y if name in self._own else given_y
                own_weights = weights if name in self._weighted else None
                value = scorer(model, fresh_for(model, X), truth, own_weights)
                verdict |= {name: float(value)} if name else _by_name(value)
            except Exception as error:  # the other metrics still count
                if not name or self._raises:
                    raise
                verdict[name] = f"{name}: {error}"
        return verdict


def _by_name(value: Any) -> Parameters:
    """A lone scorer may return several metrics."""
    named = value if isinstance(value, Mapping) else {"": value}
    return {
        name: each if isinstance(each, str) and name else float(each)
        for name, each in named.items()
    }
