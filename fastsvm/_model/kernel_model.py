"""A fitted kernel machine: f(x) = sum(dual_coef * k(vectors, x)) + intercept, for each pair."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastsvm._data.algebra import product, shifted
from fastsvm._data.checks import Rows
from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import (
    Csr,
    MatrixLike,
    Samples,
    as_csr,
    read_only,
    with_more_columns,
)
from fastsvm._errors import warn
from fastsvm._model.model_kernels import ModelKernel
from fastsvm._model.pairs import dual_line, own_pairs, pair_map
from fastsvm._runtime.once import built_once
from fastsvm._solver.formulations import Formulation

#: The data hashes of a model that was converted from another library, whose data is unknown.
NO_HASHES = {"X": 0, "y": 0, "sample_weight": 0}


class Training(NamedTuple):
    """What a model was trained with, and hashes of what it was trained on."""

    formulation: Formulation
    tol: float
    hashes: dict[str, int]


class LibsvmOrigin(NamedTuple):
    """What a LIBSVM file said beyond the model."""

    #: The index that the file gives to the first column: 0 or 1.
    first_index: int
    #: The file's probability parameters for a model without classes, as in `LibsvmModel.spread`.
    spread: np.ndarray
    #: The position of each of the file's labels among the sorted classes.
    order: np.ndarray | None = None
    #: True if the user gave `first_index`, and None if it was guessed.
    is_stated: bool | None = None


def _warn_if_off_by_one(width: int, known: int, first_index: int) -> None:
    if width == known + 1 and first_index == 1:
        warn(
            f"X has {width} columns and the model's last index is {known}, so its indices may "
            "start at 0, not 1. Say which, with load(path, zero_based=True) or False."
        )
    elif width == known - 1 and first_index == 0:
        warn(
            f"The model's indices run from 0 to {width}, but X has only {width} columns, as if its "
            "own started at 1. If X does start at 0, say so with load(path, zero_based=True)."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class KernelModel:
    """The arrays of a fitted kernel machine.

    The support vectors are sorted by class. `pairs.py` describes the layout of `dual_coef`. A
    model of several targets or labels has no classes, and a row of `dual_coef` for each column.
    """

    kernel: ModelKernel
    support: np.ndarray
    vectors: Samples
    n_support: np.ndarray
    dual_coef: np.ndarray
    intercept: np.ndarray
    n_features: int
    #: This row is subtracted from a linear kernel's inputs, so that a large offset costs no
    #: precision.
    origin: Csr | None = None
    #: Platt's (A, B) for each pair.
    sigmoids: np.ndarray | None = None
    training: Training | None = None
    libsvm: LibsvmOrigin | None = None
    #: Whether users see the vectors as an array, as they gave X, although they are held sparse.
    shows_dense: bool = False
    #: It is set if the model was compressed. The vectors are then no training rows, and `support`
    #: only numbers them.
    fidelity: float | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether users see the vectors, and what is made of them, as sparse matrices."""
        return self.kernel.has_vectors and isinstance(self.vectors, Csr) and not self.shows_dense

    def vectors_at(self, rows: np.ndarray) -> Samples:
        """Return some of the vectors, in the layout that they have here."""
        return (
            self.vectors[rows]
            if self.kernel.has_vectors
            else self.kernel.vectors(self.vectors, rows)
        )

    @property
    def columns(self) -> int:
        """The number of columns that its y had, or zero if that was a vector."""
        return len(self.intercept) if len(self.n_support) == 1 < len(self.intercept) else 0

    def aligned_with(self, rows: Rows | Unchecked) -> tuple[KernelModel, Rows | Unchecked]:
        """Give the model and the rows the same number of columns, by padding one with zeros."""
        count, width = rows.shape
        if width == self.n_features:
            return self, rows
        if self.kernel.is_pairwise and width <= self.support.max(initial=0):
            raise ValueError(f"A precomputed kernel needs {self.n_features} columns, not {width}.")
        if self.kernel.is_pairwise:
            return dataclasses.replace(self, n_features=width), rows
        if self.libsvm and not self.libsvm.is_stated:
            _warn_if_off_by_one(width, self.n_features, self.libsvm.first_index)
        if width < self.n_features:
            return self, Rows(with_more_columns(rows.run(0, count), self.n_features))
        extended = self._last_extended[-1]
        if extended is None or extended.n_features != width:
            vectors = with_more_columns(self.vectors, width)
            extended = self._last_extended[-1] = dataclasses.replace(
                self, vectors=vectors, n_features=width
            )
        return extended, rows

    @built_once
    def _last_extended(self) -> list[KernelModel | None]:
        """Caches the last padded model, which a server would otherwise rebuild for every row."""
        return [None]

    @built_once
    def in_file_order(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The order of the classes in the LIBSVM file, and each pair's number and sign here.

        It is None if there was no file, or if the file's classes were already sorted.
        """
        order = self.libsvm and self.libsvm.order
        if order is None or np.array_equal(order, np.arange(len(order))):
            return None
        return order, *pair_map(order)

    @built_once
    def class_runs(self) -> list[slice]:
        """For each class, the slice of the support vectors that belong to it."""
        return [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *self.n_support]))]

    def coefficients_by_class(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each class's slice of the support vectors, and the pair of each `dual_coef` row.

        A model with fewer than three classes yields all its support vectors as one slice.
        """
        if len(self.n_support) <= 2:
            yield slice(None), np.arange(len(self.intercept))
            return
        for own, members in enumerate(self.class_runs):
            yield members, own_pairs(own, len(self.n_support))

    @built_once
    def hyperplanes(self) -> np.ndarray:
        """A linear kernel's w, as one column for each pair."""
        vectors = shifted(self.vectors, self.origin)
        planes = np.zeros((self.n_features, len(self.intercept)))
        for members, pairs in self.coefficients_by_class():
            planes[:, pairs] += product(
                vectors[members], self.dual_coef[:, members].T, transposed=True
            )
        return planes

    def weights(self) -> MatrixLike:
        """Return a linear kernel's w as one row for each pair, sparse if the vectors are."""
        if not self.is_sparse:
            return read_only(self.hyperplanes.T)
        entries = []
        for members, pairs in self.coefficients_by_class():
            lines, vectors = np.nonzero(self.dual_coef[:, members])
            vectors = vectors + (members.start or 0)
            entries.append((pairs[lines], vectors, self.dual_coef[lines, vectors]))
        rows, columns, values = map(np.concatenate, zip(*entries))
        by_pair = Csr.from_entries(rows, columns, values, (len(self.intercept), len(self.support)))
        return by_pair.to_scipy() @ as_csr(shifted(self.vectors, self.origin)).to_scipy()

    def plain_intercept(self) -> np.ndarray:
        """Return the intercept that applies to inputs from which `origin` is not subtracted."""
        if self.origin is None:
            return self.intercept
        return self.intercept - product(self.origin, self.hyperplanes)[0]

    def pair_coefficients(self, positive: int, negative: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the support vectors of two classes, and their coefficients in that pair."""
        first, second = (np.r_[self.class_runs[c]] for c in (positive, negative))
        lines = dual_line(positive, negative), dual_line(negative, positive)
        coef = np.concatenate([self.dual_coef[lines[0], first], self.dual_coef[lines[1], second]])
        return np.concatenate([first, second]), coef
