"""A linear model's objective, from its public attributes by plain NumPy."""

import numpy as np

from .optimality import dense


def _class_factors(model, y, weights):
    if model.class_weight == "balanced":
        totals = np.array([weights[y == label].sum() for label in model.classes_])
        return totals.mean() / totals
    return np.array([(model.class_weight or {}).get(label, 1.0) for label in model.classes_])


def _classification_loss(model, scores, y, price):
    is_own, factors = y[:, None] == model.classes_, _class_factors(model, y, price)
    if getattr(model, "multi_class", "") == "crammer_singer":
        scores = scores if scores.shape[1] > 1 else scores * [-0.5, 0.5]
        return (price * (is_own @ factors)) @ ((scores + ~is_own).max(axis=1) - scores[is_own])
    is_binary = scores.shape[1] == 1
    factors = (is_own @ factors)[:, None] if is_binary else np.where(is_own, factors, 1)
    slack = np.maximum(1 - np.where(is_own[:, is_binary:], 1, -1) * scores, 0)
    return (
        price @ (factors * slack ** (2 if getattr(model, "loss", "") == "squared_hinge" else 1))
    ).sum()


def objective(model, X, y, sample_weight=None):
    """The sum over a model's problems. An SVC or a PrimalSVC must have two classes."""
    price = model.C * (np.ones(len(y)) if sample_weight is None else sample_weight)
    w = np.atleast_2d(dense(model.coef_))
    scores = X @ w.T + model.intercept_
    w = np.append(w, model.intercept_ / getattr(model, "intercept_scaling", np.inf))
    if not hasattr(model, "classes_"):
        slack = np.maximum(abs(y - scores[:, 0]) - model.epsilon, 0)
        return w @ w / 2 + price @ slack ** (2 if "squared" in model.loss else 1)
    is_joint = getattr(model, "multi_class", "") == "crammer_singer"
    penalty = abs(w).sum() if getattr(model, "penalty", "") == "l1" and not is_joint else w @ w / 2
    halves = is_joint and len(model.classes_) == 2  # coef_ is then the difference of +-coef_ / 2
    return penalty / (1 + halves) + _classification_loss(model, scores, y, price)
