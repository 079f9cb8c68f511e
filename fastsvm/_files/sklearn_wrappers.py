"""Between a model of several columns and scikit-learn's wrappers, which hold a model for each."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fastsvm._estimators.base import INPUT_ATTRIBUTES, Fitted
from fastsvm._estimators.columns import join_columns, split_columns
from fastsvm._estimators.kernel_machine import task_of
from fastsvm._estimators.wrappers import is_sklearn


def holds_columns(model: Any) -> bool:
    """Whether it is one of the two wrappers."""
    names = ("multiclass", "OneVsRestClassifier"), ("multioutput", "MultiOutputRegressor")
    return any(is_sklearn(model, *name) for name in names)


def _copy_input_attributes(source: Any, target: Any) -> None:
    for name in INPUT_ATTRIBUTES:
        if name in vars(source):
            setattr(target, name, copy.copy(vars(source)[name]))


def from_wrapper(wrapper: Any, convert: Callable[[Any], Fitted]) -> Fitted:
    """Return one estimator for a wrapper, each of whose models `convert` makes into ours."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(wrapper)
    if not getattr(wrapper, "multilabel_", True) or len(wrapper.estimators_) < 2:
        raise ValueError(
            f"Only a {type(wrapper).__name__} that was fitted on a y of several columns can be "
            "converted. Convert its estimators_ one by one."
        )
    # A constant label has a stand-in, which keeps the constant as `y_`.
    joint = join_columns(
        [
            2.0 * float(np.ravel(m.y_)[0]) - 1 if hasattr(m, "y_") else convert(m)
            for m in wrapper.estimators_
        ]
    )
    _copy_input_attributes(wrapper, joint)
    return copy.deepcopy(joint)


def _constant_classifier(label: np.ndarray, width: int) -> Any:
    """Return a true classifier that always predicts `label`.

    If its first model is not one, `OneVsRestClassifier` cuts every decision value at 0.5, not at 0.
    """
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    model.y_, model.classes_, model.n_features_in_ = label, np.arange(2), width
    # A logit of 40 is a probability of 1, to the last bit.
    model.coef_, model.intercept_ = np.zeros((1, width)), np.where(label, 40.0, -40.0)
    return model


def to_wrapper(ours: Fitted, convert: Callable[[Fitted], Any]) -> Any:
    """Return a wrapper of the models that `convert` makes of an estimator's columns."""
    from sklearn.base import clone
    from sklearn.multiclass import OneVsRestClassifier, _ConstantPredictor
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.preprocessing import LabelBinarizer

    parts = split_columns(ours)
    if task_of(ours) == "regressor":
        models = [convert(part) for part in parts]
        wrapper = MultiOutputRegressor(clone(models[0]))
    else:
        row = np.zeros((1, ours.n_features_in_))
        models = [
            _ConstantPredictor().fit(row, (part.intercept_ >= 0) * 1)
            if hasattr(part, "n_support_") and not part.n_support_.any()
            else convert(part)
            for part in parts
        ]
        fitted = [model for model in models if not isinstance(model, _ConstantPredictor)]
        wrapper = OneVsRestClassifier(clone(fitted[0] if fitted else convert(parts[0])))
        if isinstance(models[0], _ConstantPredictor):
            models[0] = _constant_classifier(models[0].y_, ours.n_features_in_)
        one_of_each = np.eye(len(parts), dtype=int)
        wrapper.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(one_of_each)
        wrapper.classes_ = wrapper.label_binarizer_.classes_
    wrapper.estimators_ = models
    _copy_input_attributes(ours, wrapper)
    return wrapper
