"""`explain`."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

import numpy as np

from fastsvm import kernels
from fastsvm._data.algebra import product
from fastsvm._data.checks import densified
from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import Matrix, MatrixLike, as_dense, with_more_columns
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.columns import column_count
from fastsvm._estimators.features import feature_names
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, open_rows, task_of
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._estimators.wrappers import Unwrapped, unwrap
from fastsvm._inspection.shapley import product_kernel_values
from fastsvm._model.pairs import class_pairs
from fastsvm._model.predictor import predictor_of
from fastsvm._runtime.cores import thread_count

#: A result of this many values takes 2 GB.
_MOST_VALUES = 2**28


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """What `explain` returns, unless shap has been imported."""

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[str]
    output_names: list[str] | None


def _output_names(machine: Fitted, count: int) -> list[str] | None:
    if count == 1:
        return None
    if column_count(machine):
        noun = "target" if task_of(machine) == "regressor" else "label"
        return [f"{noun} {k}" for k in range(count)]
    labels = machine.classes_.tolist()
    if not isinstance(machine, (KernelMachine, PrimalSVC)):
        return [str(label) for label in labels]
    return [f"{labels[a]} vs {labels[b]}" for a, b in class_pairs(len(labels))]


def _linear_values(planes: np.ndarray, X: Matrix, background: Matrix) -> np.ndarray:
    """Return w_j (x_j - the background's mean of feature j), for each column w of `planes`."""
    shares = np.full((len(background), 1), 1 / len(background))
    return (as_dense(X) - product(background, shares, transposed=True).T)[:, :, None] * planes


def _values_and_base(
    machine: Fitted, X: Matrix, background: Matrix
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values by row, feature and output, and the mean output on the background."""
    is_kernel_machine = isinstance(machine, KernelMachine)
    outputs = (
        len(model_of(machine).intercept) if is_kernel_machine else np.prod(machine.coef_.shape[:-1])
    )
    if len(X) * X.shape[1] * int(outputs) > _MOST_VALUES:
        raise ValueError(
            f"{len(X)} rows of {X.shape[1]} features and {int(outputs)} outputs make more than "
            f"{_MOST_VALUES} Shapley values. Explain fewer rows at a time."
        )
    if not is_kernel_machine:
        planes = np.atleast_2d(densified(machine.coef_)).T
        base = product(background, planes).mean(axis=0) + machine.intercept_
        return _linear_values(planes, X, background), base
    model = model_of(machine)
    if model.n_features < X.shape[1]:
        model = model.aligned_with(Unchecked(X))[0]
    base = predictor_of(model).apply(Unchecked(background), lambda values: values, machine.n_jobs)
    if model.kernel.is_linear:
        return _linear_values(model.hyperplanes, X, background), base.mean(axis=0)
    values = product_kernel_values(model, X, background, thread_count(machine.n_jobs))
    return values, base.mean(axis=0)


def _in_units_of_y(whole: Unwrapped, values: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Scale the values as the wrappers scale the prediction, and return the new base values."""
    outputs, size = values.sum(axis=1) + base, 1 + np.abs(values).max(axis=(0, 1))
    start, end = whole.predictions(np.array([base, base + size]))
    slopes = (end - start) / size
    probes = np.vstack([outputs, base + size / 2])
    misses = np.abs(whole.predictions(probes) - (start + slopes * (probes - base)))
    if not (misses <= 1e-9 * (np.abs(start) + np.abs(end))).all():
        raise ValueError(
            "This model's transformed target is not linear, so its prediction has no exact Shapley "
            "values. Explain its regressor_, in the transformed units."
        )
    values *= slopes
    return start


def _checked(whole: Unwrapped, X: MatrixLike) -> Matrix:
    rows = open_rows(whole.machine, whole.features(X))
    checked = rows.run(0, rows.shape[0])
    return _widened(checked, whole.machine.n_features_in_)


def _widened(X: Matrix, width: int) -> Matrix:
    """The model of a LIBSVM file takes rows of any width."""
    return with_more_columns(X, width) if X.shape[1] < width else X


def _names_and_data(whole: Unwrapped, X: MatrixLike, rows: Matrix) -> tuple[list[str], np.ndarray]:
    """Name the machine's features. If the steps only rescale each one, show the caller's values."""
    numbered = [f"x{j}" for j in range(rows.shape[1])]
    given, names = feature_names(X), whole.feature_names(feature_names(X))
    if names is None or len(names) != len(numbered):
        return numbered, np.array(as_dense(rows))
    if whole.wrappers and list(names) == (numbered if given is None else list(given)):
        data = np.array(densified(X))
        if data.dtype.kind in "biuf" and data.shape == rows.shape:
            return list(names), data.astype(np.float64)
    return list(names), np.array(as_dense(rows))


def explain(model: Fitted, X: MatrixLike, background: MatrixLike) -> Any:
    """Return the exact interventional Shapley values of a decision function, or of a prediction.

    A feature's value is what it adds to the output, on average over all the orders in which a
    row's features could replace those of a background row.

    Parameters
    ----------
    model : fitted estimator
        A linear machine, or a kernel machine with an RBF, Laplacian or linear kernel. It may be
        inside a pipeline, a scaled target or a search. The features are then those that it gets.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to explain.
    background : array-like or sparse matrix of shape (n_background, n_features)
        Typical rows. Fifty are usually enough, and the time grows with their number.

    Returns
    -------
    result
        It is a `shap.Explanation` if shap has been imported. In any case it has these attributes.

        values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
            The outputs are the pairs of classes, or `LinearSVC`'s classes, or the
            columns of y. A pair's value is positive for the class that is named first.
        base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The mean output on the background. With a row's values, it sums to that row's output.
        data : ndarray of shape (n_samples, n_features)
        feature_names : list of str
        output_names : list of str, or None if there is one output
    """
    whole = unwrap(model, "explain", needs_kernel=False)
    if isinstance(whole.machine, KernelMachine):
        kernel = model_of(whole.machine).kernel.parameter
        if type(kernel) not in (kernels.RBF, kernels.Laplacian, kernels.Linear):
            raise ValueError(f"explain takes an RBF, Laplacian or linear kernel, not {kernel!r}.")
    rows, others = _checked(whole, X), _checked(whole, background)
    rows, others = _widened(rows, others.shape[1]), _widened(others, rows.shape[1])
    values, base = _values_and_base(whole.machine, rows, others)
    if whole.transforms_target:
        base = _in_units_of_y(whole, values, base)
    names, data = _names_and_data(whole, X, rows)
    outputs, base = _output_names(whole.machine, len(base)), np.tile(base, (len(rows), 1))
    if outputs is None:
        values, base = values[:, :, 0], base[:, 0]
    kind = getattr(sys.modules.get("shap"), "Explanation", Explanation)
    return kind(
        values=values, base_values=base, data=data, feature_names=names, output_names=outputs
    )
