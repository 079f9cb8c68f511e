"""A fitted machine's training data, recognised again and cut into its binary problems."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm._data.columns import check_label_columns, check_target_columns, has_columns
from fastsvm._data.given import Unchecked
from fastsvm._data.identity import data_hashes
from fastsvm._data.matrix import MatrixLike, VectorLike, as_dense
from fastsvm._data.targets import check_labels, check_targets, check_weights
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, open_rows, task_of
from fastsvm._estimators.wrappers import Unwrapped
from fastsvm._model.kernel_model import NO_HASHES, KernelModel, Training
from fastsvm._model.pairs import class_pairs, dual_line, own_pairs, pair_numbers
from fastsvm._model.predictor import predictor_of


class Part(NamedTuple):
    """One binary problem: which decision value it is, its rows, and what they have in it."""

    column: int
    rows: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    weights: np.ndarray


def training_of(model: KernelMachine) -> Training:
    """Return what a model was trained with, or say why that is not known."""
    if model_of(model).fidelity is not None:
        raise ValueError(
            "A compressed model solves no training problem, so it cannot be diagnosed. Diagnose "
            "the original, and see the compressed one's fidelity_."
        )
    if (training := model_of(model).training) is None:
        raise ValueError("This model came from a LIBSVM file, which does not record its training.")
    return training


def _targets(
    model: KernelMachine, y: VectorLike, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return y as the solver saw it (-1 for a dropped class), and the rows' weights."""
    count, kind = len(weights), task_of(model)
    if model_of(model).columns:
        if not has_columns(y):
            raise ValueError("This is not the training data: y must have the columns given to fit.")
        check = check_target_columns if kind == "regressor" else check_label_columns
        return check(y, count), weights
    if kind != "classifier":
        return check_targets(y, count) if kind == "regressor" else np.zeros(count), weights
    labels, codes = check_labels(y, count)
    places = {label: place for place, label in enumerate(vars(model)["classes_"].tolist())}
    y = np.array([places.get(label, -1) for label in labels.tolist()])[codes]
    return y, weights * np.append(vars(model)["class_weight_"], 0.0)[y]


def _has_the_vectors(model: KernelModel, X: MatrixLike) -> bool:
    """Whether X has the support vectors in their places, but for rounding.

    A step such as PCA rounds differently in `transform` than it did in the fit.
    """
    if not model.kernel.has_vectors or len(X) <= model.support.max(initial=0):
        return False
    some = np.arange(0, len(model.support), len(model.support) // 64 + 1)
    ours, theirs = as_dense(model.vectors[some]), as_dense(X[model.support[some]])
    return bool(np.abs(ours - theirs).max(initial=0) <= 1e-9 * np.abs(ours).max(initial=0))


def training_data(
    whole: Unwrapped, X: MatrixLike, y: VectorLike, sample_weight: VectorLike
) -> tuple[MatrixLike, np.ndarray, np.ndarray]:
    """Return the machine's own checked X, y and weights."""
    model = whole.machine
    recorded, rows = training_of(model).hashes, open_rows(model, whole.features(X))
    if recorded == NO_HASHES:
        raise ValueError("This model came from scikit-learn, which does not record its training.")
    X = rows.run(0, rows.shape[0])
    y, weights = _targets(model, whole.targets(y), check_weights(sample_weight, len(X)))
    hashes = data_hashes(model_of(model).kernel.identifying(X), y, weights)
    if hashes["X"] != recorded["X"]:  # a saved model may hold the hash of a whole Gram matrix
        hashes = data_hashes(X, y, weights)
    if whole.wrappers and len(X) == model.shape_fit_[0] and _has_the_vectors(model_of(model), X):
        hashes["X"] = recorded["X"]
    if different := [name for name, value in hashes.items() if value != recorded[name]]:
        raise ValueError(
            f"This is not the training data: {' and '.join(different)} must be as given to fit, "
            "with the rows in the same order."
        )
    return X, y, weights


def chosen_outputs(model: KernelMachine, pair: VectorLike) -> list[int]:
    """Return the numbers of the pairs of classes, or of the columns, that `pair` asks for."""
    fitted = model_of(model)
    if pair is None:
        return list(range(len(fitted.intercept)))
    if fitted.columns:
        if not (isinstance(pair, (int, np.integer)) and 0 <= pair < fitted.columns):
            raise ValueError(f"pair must be the number of one of y's {fitted.columns} columns.")
        return [int(pair)]
    if task_of(model) != "classifier":
        raise ValueError("pair is only for classifiers.")
    labels, pair = vars(model)["classes_"].tolist(), list(pair)
    if len(pair) != 2 or pair[0] == pair[1] or not all(label in labels for label in pair):
        raise ValueError(
            f"Each pair of classes has its own machine: pass pair=(a, b) from {labels}."
        )
    return [int(pair_numbers(labels.index(pair[0]), labels.index(pair[1]), len(labels)))]


def part_of(model: KernelMachine, y: np.ndarray, weights: np.ndarray, column: int) -> Part:
    """Return the problem of one pair of classes, or of one column of y."""
    fitted, coef = model_of(model), np.zeros(len(y))
    if len(fitted.n_support) == 1:
        coef[fitted.support] = fitted.dual_coef[column]
        y = y[:, column] * 1.0 if fitted.columns else y
        if task_of(model) == "classifier":
            weights = weights * vars(model)["class_weight_"][column].take(y > 0)
        return Part(column, np.arange(len(y)), y, coef, weights)
    positive, negative = class_pairs(len(fitted.n_support))[column]
    vectors, values = fitted.pair_coefficients(positive, negative)
    coef[fitted.support[vectors]] = values
    rows = np.flatnonzero((y == positive) | (y == negative))
    return Part(column, rows, np.where(y[rows] == positive, 1.0, -1.0), coef[rows], weights[rows])


def values_of(model: KernelMachine, X: MatrixLike, y: np.ndarray) -> Callable[[Part], np.ndarray]:
    """Return a function that gives a part's decision values at its rows."""
    predictor, classes = predictor_of(model_of(model)), len(model_of(model).n_support)
    if classes <= 2:
        values = predictor.apply(Unchecked(X), lambda values: values, model.n_jobs)
        return lambda part: values[part.rows, part.column]
    # Each row needs only the pairs of its own class, in the order of the rows of `dual_coef`.
    values, pairs = np.zeros((len(y), classes - 1)), class_pairs(classes)
    for own in range(classes):
        rows, wanted = np.flatnonzero(y == own), own_pairs(own, classes)
        values[rows] = predictor.apply(
            Unchecked(X[rows]), partial(np.take, indices=wanted, axis=1), model.n_jobs
        )

    def of(part: Part) -> np.ndarray:
        own = y[part.rows]
        return values[part.rows, dual_line(own, pairs[part.column].sum() - own)]

    return of
