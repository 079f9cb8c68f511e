"""A kernel bound to dense, sparse or stored data at one precision, and the choice among them."""

from __future__ import annotations

import copy
import math

import numpy as np

from fastsvm._data.matrix import Csr, Matrix, Narrow, as_csr, as_dense, read_only, runs
from fastsvm._data.statistics import middle_of
from fastsvm._gram import layout
from fastsvm._gram.dense import measure_dense, pack_dense
from fastsvm._gram.formula import (
    LINEAR,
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
from fastsvm._gram.symmetry import largest_entry
from fastsvm._runtime.once import built_once

_NORMS_FROM_WIDTH = 8  # below this, subtracting directly costs no more
_NORMS_UP_TO_EXPONENT = 16.0  # of gamma |x|^2, beyond which the norms cancel too many digits
_BATCHES_FROM_WIDTH = 96  # beyond this, one row at a time is bound by loading the panels
_DENSE_FROM_SHARE = 0.3  # of non-zeros, in sparse input
_SPARSE_UP_TO_SHARE, _SPARSE_FROM_WIDTH, _SPARSE_FROM_SIZE = 0.25, 24, 2**16  # for dense input
_MOST_CUSTOM_VALUES = 2**27  # a gigabyte of float64, made dense from sparse rows
_SPARE_BYTES = 2**25  # a third of what a fit may use beside its cache and twice its input
_FLOAT32_FROM_ROWS = 400  # below this, making the copy costs more than it saves
_FLOAT32_FROM_TOL = 5e-5  # below this, the check in float64 would nearly always fail


def _squares(X: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.einsum("ij,ij->i", X, X)


def _surplus_bytes(matrix: KernelMatrix) -> int:
    """Well-filled sparse rows are packed with their zeros, and so outgrow twice their own size."""
    if not isinstance(X := matrix.X, Csr):
        return 0
    panels = len(X) * matrix.panel_width * matrix.dtype.itemsize * 5 // 4  # with a shrunk set's
    copies = panels + matrix.samples.values.nbytes + matrix.samples.codes.nbytes
    return max(0, copies - 2 * (X.data.nbytes + X.indices.nbytes) - _SPARE_BYTES)


class DenseMatrix(KernelMatrix):
    """Dense rows. In float64 they are used as they are, without a copy."""

    pack_routine = staticmethod(pack_dense)
    measure_routine = staticmethod(measure_dense)

    def __init__(self, formula: Formula, X: Matrix | Narrow, dtype: np.dtype) -> None:
        self.X, self.formula, self.dtype, self.panel_width = X, formula, dtype, X.shape[1]
        custom = layout.CUSTOM in measures(formula)
        self.cost = (0.3 + X.shape[1] / 36) * dtype.itemsize / 4 * (12 if custom else 1)
        self.serves_single_rows = X.shape[1] < _BATCHES_FROM_WIDTH
        self.tile_shape = (8, 1024) if X.shape[1] < 32 else (48, 256)
        # Rounding loses least about the data's middle, and distances do not depend on the origin.
        is_movable = dtype == FLOAT32 and layout.DOT not in measures(formula)
        with np.errstate(over="ignore", invalid="ignore"):
            self._origin = middle_of(X) if is_movable else 0.0
        self._working = self._rounded(X)
        self._given_formula = formula
        if X.shape[1] >= _NORMS_FROM_WIDTH and len(X):
            self.formula = self._by_norms(formula)
        norms = None if self.formula == formula else self.squared_norms.astype(dtype)[None]
        self._bind(layout.dense_samples(self._working, norms))
        self.reads_in_place = dtype == FLOAT64 and norms is None

    def _rounded(self, X: Matrix | Narrow) -> np.ndarray:
        if self.dtype == FLOAT64:
            return as_dense(X)
        out = np.empty(X.shape, FLOAT32)
        with np.errstate(over="ignore", invalid="ignore"):
            for run in runs(X):
                np.subtract(as_dense(X[run]), self._origin, out=out[run], casting="same_kind")
        return out

    def _by_norms(self, formula: Formula) -> Formula:
        """Turn squared distances into dot products where that loses few digits."""
        largest = float(self.squared_norms.max())
        return tuple(
            step._replace(operation=layout.SQUARED_BY_NORMS)
            if is_radial(formula, k) and -formula[k + 1].scale * largest <= _NORMS_UP_TO_EXPONENT
            else step
            for k, step in enumerate(formula)
        )

    @property
    def features(self) -> Matrix | Narrow | None:
        return self.X if self.formula == LINEAR else None

    def surplus_bytes(self) -> int:
        return _surplus_bytes(self)

    def encode(self, X: Matrix) -> Encoded:
        X = self._rounded(X)
        return layout.dense_samples(X, _squares(X)[None] if self.samples.norms.size else None)

    @built_once
    def squared_norms(self) -> np.ndarray:
        return _squares(self._working).astype(FLOAT64)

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
            largest_entry(square, "The kernel function")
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
    """Sparse rows of any width."""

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
        self.cost = (0.4 + frequent / 20) * dtype.itemsize / 4 + self._vocabulary.overlap
        self.needs_most_rows = is_like_text = bool(rare >= 4)
        self.tile_shape = (96, 8192) if is_like_text else (32, 1024)

    @property
    def features(self) -> Matrix | Narrow | None:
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

    def _amplification(self) -> float:
        radius = math.sqrt(self.squared_norms.max())
        if self.dtype == FLOAT64 and layout.DOT not in measures(self.formula):
            # Unrounded samples lose digits only to the norms, and `sparse` limits that loss.
            return min(amplification(self.formula, radius, 1, by_norms=True), 64.0)
        return amplification(self.formula, radius, len(self.X.data) / len(self.X), by_norms=True)

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        return SparseMatrix(self.formula, self.X[ids], FLOAT64, self._vocabulary)


class StoredMatrix(KernelMatrix):
    """A Gram matrix in memory."""

    tile_shape = 4, 8192  # memory streams a few long runs fastest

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
    """What `original` computes, held for the samples `ids` in that order."""

    def __init__(self, original: KernelMatrix, ids: np.ndarray, gram: np.ndarray) -> None:
        super().__init__(gram)
        self.X, places = original.X, np.zeros(len(original.X), np.int64)
        places[ids] = np.arange(len(ids))
        self._bind(self.samples._replace(bounds=read_only(places)))
        if not original.is_compiled:  # its diagonal would take further calls
            original = copy.copy(original)
            original.diagonal = gram.diagonal()[places]
        self.diagonal, self.kernel_norms = original.diagonal, original.kernel_norms
        self.rounding, self._original, self._ids = original.rounding, original, ids

    @built_once
    def representatives(self) -> np.ndarray:
        """The first that is held, which the original's own choice may not be."""
        same, first_held = self._original.representatives, np.full(len(self.X), len(self.X))
        np.minimum.at(first_held, same[self._ids], self._ids)
        return np.where(first_held[same] < len(same), first_held[same], same)

    @property
    def features(self) -> Matrix | Narrow | None:
        return self._original.features

    @property
    def widened_rows(self) -> int:
        return self._original.widened_rows

    def _in_float64(self, ids: slice | np.ndarray) -> KernelMatrix:
        return self._original._in_float64(ids)


def _is_better_sparse(X: Matrix | Narrow) -> bool:
    """Whether X is mostly zeros. An array must also be large, and lose few digits to its norms."""
    if isinstance(X, Csr):
        return len(X.data) < _DENSE_FROM_SHARE * X.shape[0] * X.shape[1]
    if X.shape[0] * X.shape[1] < _SPARSE_FROM_SIZE or X.shape[1] < _SPARSE_FROM_WIDTH:
        return False
    sample = X[:: len(X) // 128 + 1]
    if np.count_nonzero(sample) > _SPARSE_UP_TO_SHARE * sample.size:
        return False
    first, second = sample[: len(sample) // 2], sample[::-1][: len(sample) // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        norms = _squares(first) + _squares(second)
        cancels = _squares(first - second) < 8 * CANCELLATION * norms
    return int(np.count_nonzero(cancels)) <= len(first) // 16


def bind_in_float32(formula: Formula, X: Matrix | Narrow) -> KernelMatrix:
    """As `bind`, in float32 if the kernel's constants and values lie well within its range."""
    if not all(1e-15 < abs(step.scale or 1) < 1e15 for step in formula):
        return bind(formula, X, FLOAT64)
    matrix = bind(formula, X, FLOAT32)
    return matrix if 1e-4 < matrix.largest_norm < 1e4 and matrix.rounding < np.inf else matrix.exact


def bind(formula: Formula, X: Matrix | Narrow, dtype: np.dtype) -> KernelMatrix:
    """Choose the matrix that computes `formula` on `X` fastest, whichever layout it came in."""
    size = X.shape[0] * X.shape[1]
    if layout.CUSTOM in measures(formula):
        if isinstance(X, Csr) and size > max(_MOST_CUSTOM_VALUES, 4 * len(X.data)):
            raise ValueError(
                f"A Compiled kernel takes dense rows, and sparse X of shape {X.shape} is too large "
                "to make dense. Use a built-in kernel, or a Python callable on sparse blocks."
            )
        return CustomMatrix(formula, as_dense(X), FLOAT64)
    if _is_better_sparse(X):
        return SparseMatrix(formula, as_csr(X), dtype)
    return DenseMatrix(formula, X, dtype)


def bind_for_fit(
    formula: Formula, X: Matrix | Narrow, tol: float, largest_box: float
) -> KernelMatrix:
    """Bind in float32 if the problem is large enough to gain, and `tol` allows the rounding."""
    if len(X) >= _FLOAT32_FROM_ROWS and tol >= _FLOAT32_FROM_TOL and largest_box < np.inf:
        matrix = bind_in_float32(formula, X)
        is_tame = matrix.rounding * matrix.largest_norm * largest_box < 10 * tol
        return matrix if is_tame else matrix.exact
    return bind(formula, X, FLOAT64)
