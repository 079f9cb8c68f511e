"""A kernel bound to dense, sparse or stored data at one precision."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from fastsvm._compile.memory import aligned_empty
from fastsvm._data.matrix import Compact, Csr, Matrix, as_csr, as_dense, read_only, runs
from fastsvm._data.statistics import middle_of
from fastsvm._gram import costs, layout
from fastsvm._gram.dense import measure_dense, pack_dense, round_rows, roundings_in_sum
from fastsvm._gram.error_bound import ROUNDOFF, Rounding
from fastsvm._gram.formula import (
    LINEAR,
    SHIFT_INVARIANT,
    Formula,
    amplification,
    is_radial,
    measures,
)
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64, KernelMatrix
from fastsvm._gram.layout import (
    Encoded,
    Postings,
)
from fastsvm._gram.sparse import CANCELLATION, Vocabulary, measure_sparse, pack_sparse
from fastsvm._gram.symmetry import checked_gram
from fastsvm._runtime.once import built_once

#: From this many features on, squared distances are computed from norms and dot products. With
#: fewer, subtracting the features directly costs no more.
_NORMS_FROM_WIDTH = 8
#: The largest gamma |x|^2 for which that is done. Beyond it, too many digits are lost by
#: cancellation.
_NORMS_UP_TO_EXPONENT = 16.0
#: With this many rare features in a row, the inverted index does most of an entry's work.
TEXT_FROM_RARE_FEATURES = 4
#: Float32 holds every integer up to four times this, which is as large as a squared distance gets.
_EXACT_SQUARES = 2**22
#: This factor covers float64's own error in an entry, which is far below 1% of float32's rounding.
_ROOM_FOR_FLOAT64 = 1.01
#: The working copies of X may take this much beyond twice the size of X. It is a third of the 100
#: MB that a fit may use in addition to its cache and twice its input.
_SPARE_BYTES = 2**25


def squares(X: np.ndarray) -> np.ndarray:
    """Return |x|^2 for each row."""
    with np.errstate(over="ignore"):
        return np.einsum("ij,ij->i", X, X)


def by_norms(formula: Formula, largest_square: float) -> Formula:
    """Turn squared distances into dot products where that loses few digits."""
    return tuple(
        step._replace(operation=layout.SQUARED_BY_NORMS)
        if is_radial(formula, k) and -formula[k + 1].scale * largest_square <= _NORMS_UP_TO_EXPONENT
        else step
        for k, step in enumerate(formula)
    )


def _surplus_bytes(matrix: KernelMatrix) -> int:
    """Implement `KernelMatrix.surplus_bytes` for dense and sparse matrices.

    Only sparse input has a surplus. Its frequent features are packed with their zeros, so the
    working copies can take more than twice the size of the input.
    """
    if not isinstance(X := matrix.X, Csr):
        return 0
    # The extra quarter allows for the panels of a shrunk active set.
    panels = len(X) * matrix.panel_width * matrix.dtype.itemsize * 5 // 4
    copies = panels + matrix.samples.values.nbytes + matrix.samples.codes.nbytes
    return max(0, copies - 2 * (X.data.nbytes + X.indices.nbytes) - _SPARE_BYTES)


class DenseMatrix(KernelMatrix):
    """Dense rows. In float64 they are used as they are, without a copy."""

    pack_routine = staticmethod(pack_dense)
    measure_routine: Any = staticmethod(measure_dense)

    def __init__(self, formula: Formula, X: Matrix | Compact, dtype: np.dtype) -> None:
        self.X, self.formula, self.dtype, self.panel_width = X, formula, dtype, X.shape[1]
        slowness = max(costs.SLOWNESS.get(measure, 1) for measure in measures(formula))
        self.cost = costs.dense_entry(X.shape[1], dtype, slowness)
        self.loads_an_entry = X.shape[1]
        self.tile_shape = (8, 1024) if X.shape[1] < 32 else (48, 256)
        # Centred data loses the least to rounding, and centring does not change distances.
        is_movable = dtype == FLOAT32 and measures(formula) <= SHIFT_INVARIANT
        with np.errstate(over="ignore", invalid="ignore"):
            self._origin = middle_of(X) if is_movable else np.zeros(X.shape[1])
        self._working, norms = self._rounded(X)
        if norms is not None:
            self.squared_norms = norms
        self._given_formula = formula
        if X.shape[1] >= _NORMS_FROM_WIDTH and len(X):
            self.formula = by_norms(formula, float(self.squared_norms.max()))
        norms = None
        if measures(self.formula) & layout.FROM_NORMS.keys():
            norms = self._norms(self._working, self.squared_norms)
        self._bind(layout.dense_samples(self._working, norms))
        self.reads_in_place = dtype == FLOAT64 and norms is None

    def _rounded(self, X: Matrix | Compact) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the rows at working precision, and their squared norms if those come with them."""
        if self.dtype == FLOAT64:
            return as_dense(X), None
        out = aligned_empty(X.shape[0] * X.shape[1], FLOAT32).reshape(X.shape)
        norms = np.empty(len(X))
        for run in runs(X):
            round_rows(read_only(as_dense(X[run])), self._origin, out[run], norms[run])
        return out, norms

    @property
    def features(self) -> Matrix | Compact | None:
        return self.X if self.formula == LINEAR else None

    def surplus_bytes(self) -> int:
        return _surplus_bytes(self)

    def encode(self, X: Matrix) -> Encoded:
        X, norms = self._rounded(X)
        if not self.samples.norms.size:
            return layout.dense_samples(X)
        return layout.dense_samples(X, self._norms(X, squares(X) if norms is None else norms))

    def _norms(self, X: np.ndarray, squared: np.ndarray) -> np.ndarray:
        """Return the rows of `Encoded.norms` that the formula needs."""
        with np.errstate(over="ignore"):
            if layout.MIN_MAX not in measures(self.formula):
                return squared.astype(self.dtype)[None]
            return np.array([squared, X.sum(axis=1, dtype=FLOAT64)], self.dtype)

    @built_once
    def squared_norms(self) -> np.ndarray:
        return squares(self._working)

    def _how_rounded(self, radii: np.ndarray) -> Rounding:
        width = self.panel_width
        return Rounding(radii, ROUNDOFF * radii, roundings_in_sum(width), width)

    def _amplification(self) -> float:
        products = measures(self.formula) & {layout.DOT, layout.SQUARED_BY_NORMS}
        exact_distances = self.dtype == FLOAT64 and not products
        radius = 0.0 if exact_distances else math.sqrt(self.squared_norms.max())
        return amplification(self.formula, radius, self.panel_width, by_norms=False)

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        return DenseMatrix(self._given_formula, self.X[ids], FLOAT64)


class MeasuredDiagonal(KernelMatrix):
    """For kernels known only by their values: the diagonal is evaluated, a strip at a time."""

    @built_once
    def diagonal(self) -> np.ndarray:
        diagonal = np.empty(len(self.X))
        columns = self.reserve(layout.STRIP, 0)
        block = np.empty((layout.STRIP * self.depth, layout.STRIP))
        for start in range(0, len(diagonal), layout.STRIP):
            ids = np.arange(start, min(start + layout.STRIP, len(diagonal)))
            columns.pack(ids)
            layout.fill(*columns.serve(ids), 0, layout.STRIP, block)
            square = block[: len(ids), : len(ids)]
            checked_gram(square, "The kernel function")
            diagonal[ids] = square.diagonal()
        return diagonal

    @built_once
    def kernel_norms(self) -> np.ndarray:
        return np.sqrt(np.abs(self.diagonal))

    def _amplification(self) -> float:
        return 2.0


class CustomMatrix(MeasuredDiagonal, DenseMatrix):
    """Dense rows under a kernel that includes a user's compiled function."""


class SparseMatrix(KernelMatrix):
    """Sparse rows with any number of features."""

    pack_routine = staticmethod(pack_sparse)
    measure_routine = staticmethod(measure_sparse)

    def __init__(
        self, formula: Formula, X: Csr, dtype: np.dtype, vocabulary: Vocabulary | None = None
    ) -> None:
        self.X, self.formula, self.dtype = X, formula, dtype
        self._vocabulary = vocabulary or Vocabulary(X)
        self.panel_width = self._vocabulary.width
        self._bind(self.encode(X))
        bounds = self.samples.bounds
        self._rare_counts = bounds[2::2] - bounds[1::2]
        rare = self._rare_counts.sum() / max(len(X), 1)
        frequent = len(X.data) / max(len(X), 1) - rare
        self.cost = costs.sparse_entry(frequent, self._vocabulary.overlap, dtype)
        self.rare_features = float(rare)
        self.least_columns = max(layout.STRIP, int(rare * costs.RARE_FEATURE_SEARCH / self.cost))
        self.tile_shape = (96, 8192) if rare >= TEXT_FROM_RARE_FEATURES else (32, 1024)

    @property
    def features(self) -> Matrix | Compact | None:
        return self.X if self.formula == LINEAR else None

    def surplus_bytes(self) -> int:
        return _surplus_bytes(self)

    def encode(self, X: Matrix) -> Encoded:
        return self._vocabulary.encode(as_csr(X), self.dtype)

    def postings(self, columns: int, entries: int) -> Postings:
        starts = np.empty(self._vocabulary.size + 1, np.int64)
        return Postings(starts, np.empty(entries, np.int32), np.empty(entries, self.dtype))

    def index_entries(self, ids: np.ndarray) -> int:
        return int(self._rare_counts[ids].sum())

    def index_entries_by_run(self, ids: np.ndarray, starts: np.ndarray) -> list[int]:
        return np.add.reduceat(self._rare_counts[ids], starts).tolist()

    @built_once
    def squared_norms(self) -> np.ndarray:
        return self.samples.norms[layout.SQUARED_DISTANCE].astype(FLOAT64)

    def _how_rounded(self, radii: np.ndarray) -> Rounding:
        # The norms are computed before the values are rounded, so the rounding of the values counts
        # as further error in each product.
        nonzeros = np.diff(self.X.indptr)
        if self._has_exact_sums():
            return Rounding(radii, 0.0, 0, nonzeros, CANCELLATION)
        return Rounding(radii, ROUNDOFF * radii, nonzeros + 3, nonzeros, CANCELLATION)

    def _has_exact_sums(self) -> bool:
        """Whether the rows hold integers so small that float32 rounds no sum of their products."""
        if not self.squared_norms.max() < _EXACT_SQUARES:
            return False
        parts = (self.X[run].data for run in runs(self.X))
        return all(np.array_equal(values, np.rint(values)) for values in parts)

    def _amplification(self) -> float:
        radius = math.sqrt(self.squared_norms.max())
        if self.dtype == FLOAT64 and layout.DOT not in measures(self.formula):
            # In float64 the samples are not rounded. Digits are lost only where distances come from
            # norms, and `sparse.CANCELLATION` limits that loss.
            return min(amplification(self.formula, radius, 1, by_norms=True), 64.0)
        return amplification(self.formula, radius, len(self.X.data) / len(self.X), by_norms=True)

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        return SparseMatrix(self.formula, self.X[ids], FLOAT64, self._vocabulary)


class StoredMatrix(KernelMatrix):
    """A Gram matrix in memory."""

    #: Memory is read fastest in a few long runs, so a tile has few rows and many columns.
    tile_shape = 4, 8192

    def __init__(self, gram: np.ndarray, largest_entry: float = 0.0) -> None:
        self.X, self.dtype, self._largest_entry = gram, gram.dtype, largest_entry
        self._bind(layout.dense_samples(gram))

    def encode(self, X: Matrix) -> Encoded:
        return layout.dense_samples(as_dense(X))

    @built_once
    def diagonal(self) -> np.ndarray:
        return self.X.diagonal().copy()

    @built_once
    def kernel_norms(self) -> np.ndarray:
        return np.full(len(self.X), math.sqrt(self._largest_entry))


class StoredCopy(StoredMatrix):
    """A stored Gram matrix of the samples `ids` of `original`, in that order.

    Callers still refer to samples by their ids in `original`. `is_rounded_once` says that the
    entries were computed in float64 and only then rounded to float32.
    """

    def __init__(
        self,
        original: KernelMatrix,
        ids: np.ndarray,
        gram: np.ndarray,
        is_rounded_once: bool = False,
    ) -> None:
        super().__init__(gram)
        self._is_rounded_once, self.gram, self.ids = is_rounded_once, gram, ids
        self.X, places = original.X, np.zeros(len(original.X), np.int64)
        places[ids] = np.arange(len(ids))
        self._bind(self.samples._replace(bounds=read_only(places)))
        # Take the diagonal from `gram`, which saves further calls of the Python kernel.
        if not original.is_compiled:
            original = copy.copy(original)
            original.diagonal = gram.diagonal()[places]
        self.diagonal, self.kernel_norms = original.diagonal, original.kernel_norms
        self.rounding, self._original = original.rounding, original

    @built_once
    def representatives(self) -> np.ndarray:
        """For each sample, the first equal sample that this copy holds.

        The original's representative may not be among the samples that are held.
        """
        same, first_held = self._original.representatives, np.full(len(self.X), len(self.X))
        np.minimum.at(first_held, same[self.ids], self.ids)
        return np.where(first_held[same] < len(same), first_held[same], same)

    @property
    def features(self) -> Matrix | Compact | None:
        return self._original.features

    @built_once
    def entry_errors(self) -> np.ndarray:
        if self._is_rounded_once:
            return self._original.entry_bounds.size * (ROUNDOFF * _ROOM_FOR_FLOAT64)
        return self._original.entry_errors

    def upcast_rows(self, values: int) -> int:
        return self._original.upcast_rows(values)

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        return self._original._in_float64(ids)
