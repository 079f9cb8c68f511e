"""Between one estimator of several targets or labels, and an estimator for each of them."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from fastsvm._data.checks import densified
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, task_of
from fastsvm._estimators.schema import FITTED, State
from fastsvm._model.columns import joined, one_column


def column_count(estimator: Fitted) -> int:
    """Return how many columns a fitted estimator's y had, or zero if it was a vector."""
    return vars(estimator).get("_columns", 0)


def _with(estimator: Fitted, changes: State) -> Fitted:
    twin, kept = copy.copy(estimator), FITTED.keys() & vars(estimator).keys() - {"_columns"}
    twin._commit({name: vars(estimator)[name] for name in kept} | changes)
    return twin


def split_columns(estimator: Fitted) -> list[Fitted]:
    """Return an estimator of the same class for each column."""
    is_classifier, parts = task_of(estimator) == "classifier", []
    for k in range(column_count(estimator)):
        own: State = {"classes_": np.arange(2)} if is_classifier else {}
        if isinstance(estimator, KernelMachine):
            own["_model"] = one_column(model_of(estimator), k, is_classifier)
            iterations = vars(estimator)["n_iter_"][k : k + 1]
            own["n_iter_"] = iterations if is_classifier else int(iterations[0])
            if is_classifier:
                own["class_weight_"] = vars(estimator)["class_weight_"][k]
        else:
            coef = densified(estimator.coef_[k : k + 1])
            intercept = np.broadcast_to(estimator.intercept_, column_count(estimator))[k : k + 1]
            own |= {
                "coef_": np.array(coef if is_classifier else coef[0]),
                "intercept_": intercept.copy(),
            }
        parts.append(_with(estimator, own))
    return parts


def join_columns(parts: Sequence[Fitted | float]) -> Fitted:
    """Undo `split_columns`. A sign of +1 or -1 stands for a label that is constant."""
    models = [part for part in parts if not isinstance(part, float)]
    if not models or any(type(each) is not type(models[0]) for each in models):
        raise ValueError("The wrapper must hold fitted models of one class.")
    first, is_classifier = models[0], task_of(models[0]) == "classifier"
    joint: State = {"_columns": len(parts)}
    if is_classifier:
        joint["classes_"] = np.arange(len(parts))
    if not isinstance(first, KernelMachine):
        coef, intercept = np.zeros((len(parts), first.n_features_in_)), np.zeros(len(parts))
        for k, part in enumerate(parts):
            if isinstance(part, float):
                intercept[k] = part
            else:
                coef[k], intercept[k] = (
                    np.ravel(densified(part.coef_)),
                    np.ravel(part.intercept_)[0],
                )
        return _with(first, joint | {"coef_": coef, "intercept_": intercept})
    joint["_model"] = joined([p if isinstance(p, float) else model_of(p) for p in parts])
    joint["n_iter_"] = np.array([np.sum(getattr(p, "n_iter_", 0)) for p in parts], np.int32)
    if is_classifier:
        joint["class_weight_"] = np.array([getattr(p, "class_weight_", np.ones(2)) for p in parts])
    return _with(first, joint)
