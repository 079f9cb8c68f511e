"""What a fit is asked for, and the checked data that it is given."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.columns import (
    check_label_columns,
    check_target_columns,
    has_columns,
    label_totals,
    label_weights,
)
from fastsvm._data.identity import data_hashes
from fastsvm._data.matrix import Samples, VectorLike
from fastsvm._data.targets import (
    ClassWeight,
    check_targets,
    check_weights,
    weigh_classes,
    weighted_rows,
)
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.model_kernels import ModelKernel
from fastsvm._model.pairs import require_room_for_pairs
from fastsvm._model.probability import stratified_folds
from fastsvm._parameters import Seed, random_source
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.problem import Settings

_MOST_ROWS = 2**30  # so that a regressor's two variables a row can be numbered in int32


class FitSpec(NamedTuple):
    """A kernel machine's checked parameters. `task` is scikit-learn's type of estimator."""

    name: str
    task: str
    formulation: Formulation
    kernel: ModelKernel
    settings: Settings
    max_time: float | None
    verbose: bool
    class_weight: ClassWeight
    probability: bool
    random_state: Seed
    #: A `Strategy` with any choices that a test or a benchmark forces.
    forced: Any


class TrainingSet(NamedTuple):
    """The checked data, with everything that depends on it but not on C, nu or epsilon.

    It leaves out the caller's rows that have no weight, so that their values can affect nothing.
    """

    X: Samples
    kernel: ModelKernel
    #: Each row's index in `classes`, or a regressor's targets, or zeros for a one-class machine.
    #: It may also have several columns: of targets, or of labels as signs of +1 and -1.
    y: np.ndarray
    #: The sample weights times the class weights. A row of zero weight takes no part in the fit.
    weights: np.ndarray
    classes: np.ndarray  # empty unless each row has one class
    #: With columns of labels, this has a row for each, and `weights` does not include it.
    class_weights: np.ndarray
    hashes: dict[str, int]
    #: The shape of the caller's X.
    given_shape: tuple[int, ...]
    #: The index of each of these rows in the caller's X, or None if no row was left out.
    given_rows: np.ndarray | None
    #: These two are set only for probabilities. They have each row's fold (-1 if it is never held
    #: out), and its weight when the sigmoid is fitted.
    folds: np.ndarray | None = None
    sigmoid_weights: np.ndarray | None = None

    @property
    def columns(self) -> int:
        """The number of columns of `y`, or zero if it is a vector."""
        return self.y.shape[1] if self.y.ndim == 2 else 0

    @property
    def has_labels(self) -> bool:
        """Whether `y` has columns of labels."""
        return self.class_weights.ndim == 2

    def column(self, k: int) -> TrainingSet:
        """Return the data of one column of `y`. A label is then a target of +1 or -1."""
        y = self.y[:, k]
        if not self.has_labels:
            return self._replace(y=y)
        weights = self.weights * self.class_weights[k].take(y > 0)
        if self.folds is None:
            return self._replace(y=y * 1.0, weights=weights)
        return self._replace(y=y * 1.0, weights=weights, folds=self.folds[:, k])

    def label_totals(self) -> np.ndarray:
        """Return for each column of labels the weight of its zeros and that of its ones."""
        return label_totals(self.y, self.weights) * self.class_weights

    def numbered_as_here(self, model: KernelModel) -> KernelModel:
        """Return the model with its `support` indexing these rows, instead of the caller's."""
        if self.given_rows is None:
            return model
        return dataclasses.replace(model, support=np.searchsorted(self.given_rows, model.support))

    def as_given(self, values: np.ndarray) -> np.ndarray:
        """Put a value for each of these rows in the caller's order, with zeros for the others."""
        if self.given_rows is None:
            return values
        spread = np.zeros((self.given_shape[0], *values.shape[1:]), values.dtype)
        spread[self.given_rows] = values
        return spread


def require_square_if_pairwise(kernel: ModelKernel, shape: tuple[int, ...]) -> None:
    """Refuse a precomputed kernel of the training rows that is not square."""
    if kernel.is_pairwise and shape[0] != shape[1]:
        raise ValueError(f"Precomputed matrix must be a square matrix, not of shape {shape}.")


def training_set(
    spec: FitSpec, X: Samples, y: VectorLike, sample_weight: VectorLike
) -> TrainingSet:
    """Check the labels and weights of a checked X, and resolve the kernel on it."""
    if len(X) > _MOST_ROWS:
        raise ValueError(f"X has {len(X)} rows; a kernel machine takes at most {_MOST_ROWS}.")
    require_square_if_pairwise(spec.kernel, X.shape)
    weights = own_weights = check_weights(sample_weight, len(X))
    classes = by_class = np.empty(0)
    if spec.task == "regressor" and has_columns(y):
        y = check_target_columns(y, len(X))
    elif spec.task == "classifier" and has_columns(y):
        y = check_label_columns(y, len(X))
        by_class = label_weights(spec.class_weight, label_totals(y, weights > 0))
    elif spec.task == "classifier":
        classes, y, weights, by_class = weigh_classes(y, own_weights, spec.class_weight)
        require_room_for_pairs(len(classes), len(y))
    else:
        y = check_targets(y, len(X)) if spec.task == "regressor" else np.zeros(len(X))
    hashes = data_hashes(spec.kernel.identifying(X), y, weights, spec.settings.threads)
    shape, rows = X.shape, weighted_rows(weights)
    kept = X if rows is None else spec.kernel.restricted(X, rows)
    kernel = spec.kernel.resolved(kept)
    if rows is None or kernel.takes_all_rows:
        rows = None
    else:
        X, y, weights, own_weights = kept, y[rows], weights[rows], own_weights[rows]
    data = TrainingSet(X, kernel, y, weights, classes, by_class, hashes, shape, rows)
    if not spec.probability:
        return data
    if data.columns:
        folds = np.array([_folds(spec, (own > 0) * 1, weights) for own in y.T]).T
    else:
        folds = _folds(spec, y, weights)
    return data._replace(folds=folds, sigmoid_weights=own_weights * (weights > 0))


def _folds(spec: FitSpec, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    used, folds = np.flatnonzero(weights), np.full(len(codes), -1, np.int8)
    folds[used] = stratified_folds(codes[used], random_source(spec.random_state))
    sizes = np.bincount(codes[used], minlength=codes.max() + 1)
    folds[sizes[codes] == 1] = -1  # a class's only row cannot be held out
    return folds
