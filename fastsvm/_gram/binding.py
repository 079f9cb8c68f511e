"""The choice of a matrix for a kernel and its data: the layout, and the precision."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import Csr, Matrix, Narrow, as_csr, as_dense
from fastsvm._gram import layout
from fastsvm._gram.formula import Formula, measures
from fastsvm._gram.grid import bind_on_grid
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64, KernelMatrix
from fastsvm._gram.matrices import CustomMatrix, DenseMatrix, SparseMatrix, squares
from fastsvm._gram.sparse import CANCELLATION

_DENSE_FROM_SHARE = 0.3  # of non-zeros, in sparse input
_SPARSE_UP_TO_SHARE, _SPARSE_FROM_WIDTH, _SPARSE_FROM_SIZE = 0.25, 24, 2**16  # for dense input
_MOST_CUSTOM_VALUES = 2**27  # a gigabyte of float64, made dense from sparse rows
_FLOAT32_FROM_ROWS = 400  # below this, making the copy costs more than it saves
_FLOAT32_FROM_TOL = 5e-5  # below this, the check in float64 would nearly always fail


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
        norms = squares(first) + squares(second)
        cancels = squares(first - second) < 8 * CANCELLATION * norms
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
    on_grid = bind_on_grid(formula, X) if dtype == FLOAT32 else None
    return on_grid or DenseMatrix(formula, X, dtype)


def bind_for_fit(
    formula: Formula, X: Matrix | Narrow, tol: float, largest_box: float
) -> KernelMatrix:
    """Bind in float32 if the problem is large enough to gain, and `tol` allows the rounding."""
    if len(X) >= _FLOAT32_FROM_ROWS and tol >= _FLOAT32_FROM_TOL and largest_box < np.inf:
        matrix = bind_in_float32(formula, X)
        is_tame = matrix.rounding * matrix.largest_norm * largest_box < 10 * tol
        return matrix if is_tame else matrix.exact
    return bind(formula, X, FLOAT64)
