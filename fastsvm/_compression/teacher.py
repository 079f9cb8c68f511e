"""The model that is imitated: what it says on the rows, and how faithful another model is to it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from fastsvm._compression.objective import Lessons
from fastsvm._data.columns import rarest_labels
from fastsvm._data.given import Unchecked
from fastsvm._data.identity import row_hashes
from fastsvm._data.matrix import Csr, Matrix, as_csr, as_dense, stacked
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import own_pairs, winners
from fastsvm._model.predictor import predictor_of
from fastsvm._model.probability import matching_sigmoids

#: Every fifth row of each predicted class is held out to measure the fidelity, and the others are
#: learnt from. If that is more than enough rows, the period grows, up to every twelfth.
_SHORTEST_PERIOD, _ENOUGH_HELD_OUT, _LONGEST_PERIOD = 5, 1200, 12
#: With fewer rows than this, those that are held out say too little about the fidelity. The same
#: goes for one class that has fewer than the second number.
_FEWEST_ROWS, _SCARCE_ROWS = 20, 10
#: A pair's decision value counts as sure from this size on. Where the imitation is even surer, the
#: row keeps this share of its weight, which holds the imitation near where it is.
_SURE, _SURER_WEIGHT = 0.7, 0.15
#: No class may lose more than this many times the share of labels that may change in all.
_CLASS_ALLOWANCE = 5


class Teacher:
    """A model's answers on some rows, which are split into those to learn from and those held out.

    `task` is scikit-learn's type of the estimator.
    """

    def __init__(
        self,
        model: KernelModel,
        task: str,
        X: Matrix,
        n_jobs: int | None,
        random: np.random.RandomState,
    ) -> None:
        self._model, self._task, self._n_jobs = model, task, n_jobs
        #: The caller's rows, and any support vectors that have been added to them.
        self.X = X
        #: The number of classes if vectors belong to classes, and otherwise 1.
        self.groups = len(model.n_support) if len(model.n_support) > 2 else 1
        self._pairs = np.array([own_pairs(own, self.groups) for own in range(self.groups)])
        self._labels, self._values = self._answers(model, X)
        if task != "regressor":
            self._add_rows_of_scarce_classes()
        # A row that was learnt must not also be held out.
        distinct = np.sort(np.unique(row_hashes(self.X), return_index=True)[1])
        if len(distinct) < _FEWEST_ROWS:
            raise ValueError(
                f"compress needs at least {_FEWEST_ROWS} different rows like those that the model "
                f"will see, and does best with thousands. X has {len(np.unique(row_hashes(X)))}."
            )
        self._held, self.taught = self._split(random.permutation(distinct))

    def _memberships(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Mark each row's class, or with several labels, mark the values 1 and then the 0."""
        if self._model.columns:
            return np.hstack([values >= 0, values < 0])
        return labels[:, None] == np.arange(max(self.groups, 2))

    def _add_rows_of_scarce_classes(self) -> None:
        """Add the support vectors of each class that X hardly has, so that it cannot be lost."""
        is_scarce = self._memberships(self._labels, self._values).sum(axis=0) < _SCARCE_ROWS
        if not is_scarce.any():
            return
        labels, values = self._answers(self._model, vectors := self._model.vectors)
        rows = np.flatnonzero(self._memberships(labels, values)[:, is_scarce].any(axis=1))
        layout = as_csr if isinstance(self.X, Csr) else as_dense
        self.X = stacked(self.X, layout(vectors[rows]))
        self._labels = np.concatenate([self._labels, labels[rows]])
        self._values = np.concatenate([self._values, values[rows]])

    def _split(self, shuffled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to hold out and the others. A class of two rows has one in each."""
        has_labels = self._model.columns and self._task != "regressor"
        strata = rarest_labels(self._values >= 0) if has_labels else self._labels
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        period = np.clip(len(order) // _ENOUGH_HELD_OUT, _SHORTEST_PERIOD, _LONGEST_PERIOD)
        is_held = ranks % period == 1
        return np.sort(order[is_held]), np.sort(order[~is_held])

    def _answers(
        self, model: KernelModel, X: Matrix, labels: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class, and its values: with many classes, those of that class's pairs.

        The pairs are those of `labels` instead, if they are given.
        """
        parts, length = [], 1 + 2**22 // len(model.intercept)
        for start in range(0, len(X), length):
            rows = Unchecked(X[start : start + length])
            values = predictor_of(model).apply(rows, lambda values: values, self._n_jobs)
            found = np.zeros(len(values), np.int64)
            if self._task != "regressor" and not model.columns:
                found = winners(values, max(self.groups, 2))
            if self.groups > 1:
                own = found if labels is None else labels[start : start + length]
                values = np.take_along_axis(values, self._pairs[own], axis=1)
            parts.append((found, values))
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def _weights(self) -> np.ndarray:
        """Favour the rows near a boundary and those of rare classes, whose labels are at stake."""
        values = self._values
        if self._task == "regressor":
            return np.ones((len(values), 1))
        # A one-class model has no margin, and a weak classifier's values never reach theirs.
        spread = float(values.std()) or 1.0
        width = spread / 3 if self._task == "outlier_detector" else min(spread, 1.0)
        weights = 1 / (1 + np.square(values / width))
        if self._model.columns:
            shares = np.where(values >= 0, (values >= 0).mean(axis=0), (values < 0).mean(axis=0))
            return (weights / np.sqrt(shares)).max(axis=1, keepdims=True)
        return weights / np.sqrt(np.bincount(self._labels)[self._labels, None] / len(values))

    def lessons(self, X: Matrix) -> list[Lessons]:
        """Return what there is to learn. `X` has all the rows, in the vectors' coordinates."""
        weights, intercept, found = self._weights(), self._model.intercept, []
        for own in range(self.groups):
            rows, outputs = self.taught, np.arange(len(intercept))
            if self.groups > 1:
                rows, outputs = rows[self._labels[rows] == own], self._pairs[own]
            if len(rows):
                values = (self._values[rows] - intercept[outputs]) / self.units[outputs]
                found.append(Lessons(X[rows], own, outputs, values, weights[rows]))
        return found

    def revised(
        self, first: Lessons, last: Lessons, errors: np.ndarray, unknowns: int
    ) -> tuple[Lessons, np.ndarray]:
        """Return the next lessons for an imitation that has `errors` on the `last`, and its losses.

        With many classes only the votes count. So a value that the model is sure of, and that the
        imitation is even surer of, is no longer pulled back. That is not done if the vectors have
        more `unknowns` than there are rows, since they could then learn such lessons by heart.
        """
        if self.groups > 1 and unknowns < len(self.taught):
            values = first.values + self._model.intercept[first.outputs]
            errors = errors + last.values - first.values
            is_surer = (np.abs(values) > _SURE) & (errors * values > 0)
            weights = np.where(is_surer, _SURER_WEIGHT, 1.0) * first.weights
            last = first._replace(values=first.values + is_surer * errors, weights=weights)
            errors = errors * ~is_surer
        return last, (first.weights * errors * errors).sum(axis=1)

    @property
    def units(self) -> np.ndarray:
        """What the lessons measure each output in, so that no target outweighs the others."""
        if self._task != "regressor":
            return np.ones(len(self._model.intercept))
        spreads = self._values.std(axis=0)
        return np.where(spreads > 0, spreads, 1.0)

    def fidelity(self, small: KernelModel) -> float:
        """Return how well `small` agrees with the model on the held-out rows."""
        labels, values = self._answers(small, self.X[self._held])
        wanted, wanted_values = self._labels[self._held], self._values[self._held]
        if self._task == "regressor":
            errors = np.square(values - wanted_values).mean(axis=0)
            rounding = 1e-24 * np.square(wanted_values).mean(axis=0)
            spreads = np.maximum(wanted_values.var(axis=0), rounding)
            return float(1 - (errors / (spreads + 1e-300)).max())
        members = self._memberships(wanted, wanted_values)
        lost = (members & ~self._memberships(labels, values)).sum(axis=0)
        by_class = lost / np.maximum(members.sum(axis=0), 1)
        return float(1 - max(lost.sum() / members.sum(), by_class.max() / _CLASS_ALLOWANCE))

    def calibrated(self, small: KernelModel) -> KernelModel:
        """Give `small` the sigmoids that best match the model's probabilities."""
        if (sigmoids := self._model.sigmoids) is None:
            return small
        values = self._answers(small, self.X, self._labels)[1]
        outputs = np.broadcast_to(np.arange(values.shape[1]), values.shape)
        if self.groups > 1:
            outputs = self._pairs[self._labels]
        matched = matching_sigmoids(values.ravel(), self._values.ravel(), outputs.ravel(), sigmoids)
        return dataclasses.replace(small, sigmoids=matched)
