"""The oracle: a fitted model's KKT gap or objective, from its public attributes by plain NumPy."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

Gram = Callable[[Any, Any], np.ndarray]


def dense(X: Any) -> np.ndarray:
    return X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)


def plain_kernel(kernel: str, gamma: float, degree: int = 3, coef0: float = 0.0) -> Gram:
    """The named kernel. Distances are subtracted directly unless the rows are wide."""

    def squared_distances(A: Any, B: Any) -> np.ndarray:
        if A.shape[1] <= 400:
            return cdist(dense(A), dense(B), "sqeuclidean")
        a, b = (np.ravel(scipy.sparse.csr_matrix(M).power(2).sum(axis=1)) for M in (A, B))
        return np.maximum(a[:, None] + b - 2 * dense(A @ B.T), 0)

    def summed(term: Callable[..., np.ndarray], A: Any, B: Any) -> np.ndarray:
        B = dense(B) * 1.0
        return np.array([term(x, B).sum(axis=1) for x in dense(A) * 1.0])

    def ratio(shared: Callable[..., np.ndarray], either: Callable[..., np.ndarray]) -> Gram:
        def gram(A: Any, B: Any) -> np.ndarray:
            below = summed(either, A, B)
            return np.divide(summed(shared, A, B), below, out=np.ones(below.shape), where=below > 0)

        return gram

    def chi_squared(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return (x - z) ** 2 / np.where(x + z > 0, x + z, 1)

    return {
        "tanimoto": ratio(np.multiply, lambda x, z: x * x + z * z - x * z),
        "minmax": ratio(np.minimum, np.maximum),
        "chi2": lambda A, B: np.exp(-gamma * summed(chi_squared, A, B)),
        "linear": lambda A, B: dense(A @ B.T),
        "poly": lambda A, B: (gamma * dense(A @ B.T) + coef0) ** degree,
        "sigmoid": lambda A, B: np.tanh(gamma * dense(A @ B.T) + coef0),
        "rbf": lambda A, B: np.exp(-gamma * squared_distances(A, B)),
        "exponential": lambda A, B: np.exp(-gamma * np.sqrt(squared_distances(A, B))),
        "laplacian": lambda A, B: np.exp(-gamma * cdist(dense(A), dense(B), "cityblock")),
    }[kernel]


def kernel_of(model: Any, X: Any) -> Gram:
    gamma = model.gamma
    if isinstance(gamma, str):
        gamma = 1 / (X.shape[1] * (dense(X).var() if gamma == "scale" else 1) or 1)
    return plain_kernel(model.kernel, gamma, model.degree, model.coef0)


def binary_problems(model: Any, y: Any, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the rows, targets or signs, and coefficients of each of the model's problems."""
    dual = np.zeros((model.dual_coef_.shape[0], count))
    dual[:, model.support_] = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        yield np.arange(count), np.zeros(count) if y is None else np.asarray(y, float), dual[0]
        return
    members = [np.flatnonzero(np.asarray(y) == label) for label in model.classes_]
    for a, b in itertools.combinations(range(len(members)), 2):
        signs = np.repeat([1.0, -1.0], [len(members[a]), len(members[b])])
        coef = np.concatenate([dual[b - 1, members[a]], dual[a, members[b]]])
        yield (
            np.concatenate([members[a], members[b]]),
            signs * (-1 if len(members) == 2 else 1),
            coef,
        )


def groups_of(
    model: Any, y: np.ndarray, coef: np.ndarray, f: np.ndarray, w: np.ndarray
) -> list[Any]:
    """State each group as (coefficients, far ends of their boxes, gradients, required sum)."""
    kind = type(model).__name__
    if kind == "SVC":
        return [(coef, y * np.where(w > 0, model.C, 0) * w, y - f, 0.0)]
    if kind == "OneClassSVM":
        return [(coef, w, -f / min(1, model.nu * w.sum()), model.nu * w.sum())]
    if kind == "NuSVC":
        half = np.abs(coef).sum() / 2
        reach = y * w * half / (model.nu * w.sum() / 2)
        return [(coef[y == s], reach[y == s], -f[y == s], s * half) for s in (1, -1)]
    up, down, reach = np.maximum(coef, 0), np.minimum(coef, 0), np.where(w > 0, model.C, 0) * w
    spread = np.cov(y[w > 0], aweights=w[w > 0], ddof=0) ** 0.5
    unit = min(1, max(spread, 1e-6 * max(abs(y[w > 0]).max(), getattr(model, "epsilon", 0)))) or 1
    errors = (y - f) / unit
    if kind == "NuSVR":  # a row whose two variables cancel in part shows only their difference
        budget = model.C * model.nu * w.sum()
        if abs(coef.sum()) > 1e-9 * budget or np.abs(coef).sum() > budget * (1 + 1e-9):
            return [(coef, reach, f, np.inf)]
        return [(up, reach, errors, None), (down, -reach, errors, None)]
    gradient = np.concatenate([errors - model.epsilon / unit, errors + model.epsilon / unit])
    return [(np.concatenate([up, down]), np.concatenate([reach, -reach]), gradient, 0.0)]


def _group_gap(coef: np.ndarray, reach: np.ndarray, gradient: np.ndarray, total: Any) -> float:
    lower, upper = np.minimum(reach, 0), np.maximum(reach, 0)
    play = 1e-11 * np.abs(coef)  # rescaling leaves a coefficient this near its bound
    is_feasible = np.all((lower - play <= coef) & (coef <= upper + play))
    if not is_feasible or (
        total is not None and abs(coef.sum() - total) > 1e-9 * np.abs(coef).sum()
    ):
        return np.inf
    known = ~np.isnan(gradient)
    highest = gradient[known & (coef < upper - play)].max(initial=-np.inf)
    return float(highest - gradient[known & (coef > lower + play)].min(initial=np.inf))


def kkt_gap(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    kernel: Gram | None = None,
    most_rows: int | None = None,
) -> float:
    """The largest gap of any pair, in the units of `tol`; infinite if the model is infeasible.

    With `most_rows`, gradients are computed only for a random sample of that many rows.
    """
    count = X.shape[0]
    weights = np.ones(count) if sample_weight is None else np.maximum(sample_weight, 0.0)
    for label, weight in zip(getattr(model, "classes_", []), getattr(model, "class_weight_", [])):
        weights = weights * np.where(np.asarray(y) == label, weight, 1.0)
    kernel, worst = kernel or kernel_of(model, X[np.flatnonzero(weights)]), 0.0
    for rows, targets, coef in binary_problems(model, y, count):
        f, used = np.full(len(rows), np.nan), coef != 0
        support, step = X[rows[used]], 1 + 2**24 // (1 + used.sum())
        sample = np.random.RandomState(0).permutation(len(rows))[:most_rows]
        for part in np.split(sample, range(step, len(sample), step)):
            f[part] = kernel(X[rows[part]], support) @ coef[used] if used.any() else 0.0
        assert np.isfinite(f[sample]).all()
        groups = groups_of(model, targets, coef, f, weights[rows])
        worst = max(worst, *(_group_gap(*group) for group in groups))
    return worst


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
