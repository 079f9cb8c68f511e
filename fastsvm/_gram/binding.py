"""Bind a kernel to its data, in the layout that computes its entries fastest."""

from __future__ import annotations

import platform
from typing import NamedTuple

import numpy as np

from fastsvm._data.checks import require_non_negative
from fastsvm._data.matrix import Compact, Csr, Matrix, as_csr, as_dense, runs
from fastsvm._data.statistics import largest_in_rows
from fastsvm._gram import layout
from fastsvm._gram.formula import OF_COUNTS, RATIOS, Formula, measures
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64, KernelMatrix
from fastsvm._gram.levels import bind_on_grid
from fastsvm._gram.matrices import CustomMatrix, DenseMatrix, SparseMatrix, squares
from fastsvm._gram.sparse import CANCELLATION

#: Sparse input is faster as a dense array once this share of its values is non-zero.
_DENSE_FROM_SHARE = 0.3
#: A dense array is faster as sparse rows if at most this share of its values is non-zero, provided
#: that it has at least this many features and this many values in all.
_SPARSE_UP_TO_SHARE, _SPARSE_FROM_WIDTH, _SPARSE_FROM_SIZE = 0.25, 24, 2**16
#: Integer levels (see `levels`) are tried from this many features on. With fewer, the dot product
#: is too small a part of an entry's cost for them to help.
_LEVELS_FROM_WIDTH = 128
#: Whether the CPU has the instruction on pairs of int16 that makes integer levels fast.
_MULTIPLIES_PAIRS = platform.machine().lower() in ("x86_64", "amd64")
#: A user's compiled kernel needs dense rows. Sparse X may be made dense for it up to this many
#: values, which take a gigabyte in float64. A larger X must be at least a quarter non-zero.
_MOST_CUSTOM_VALUES = 2**27


class Holding(NamedTuple):
    """How a matrix should store its rows. A field that is None leaves that choice to `bind`."""

    sparse_rows: bool | None = None
    integer_levels: bool | None = None


ANY_HOLDING = Holding()


def is_better_sparse(X: Matrix | Compact) -> bool:
    """Whether entries are computed faster if X is stored as sparse rows.

    X must be mostly zeros. A dense array must also be large, and few pairs of its rows may be close
    together compared with their norms. The sparse code gets distances from norms, and must
    recompute such pairs slowly.
    """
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


def _has_moderate_rows(X: Matrix | Compact) -> bool:
    """Whether float32 holds each row's squared norm, of which a ratio's own size says nothing."""
    if isinstance(X, Compact) and X.array.dtype.kind != "f" and X.array.itemsize < 8:
        return True
    sizes = np.concatenate([largest_in_rows(X[run]) for run in runs(X)])
    return bool(sizes.max() < 1e12 and sizes[sizes > 0].min(initial=1) > 1e-12)


def bind_in_float32(
    formula: Formula, X: Matrix | Compact, holding: Holding = ANY_HOLDING
) -> KernelMatrix:
    """Like `bind`, but choose the precision too.

    The matrix is in float32 if the kernel's constants and values lie well within the range of that
    type, and otherwise in float64.
    """
    has_moderate_constants = all(1e-15 < abs(step.scale or 1) < 1e15 for step in formula)
    if not has_moderate_constants or (measures(formula) & RATIOS and not _has_moderate_rows(X)):
        return bind(formula, X, FLOAT64, holding)
    matrix = bind(formula, X, FLOAT32, holding)
    return matrix if 1e-4 < matrix.largest_norm < 1e4 and matrix.rounding < np.inf else matrix.exact


def bind(
    formula: Formula, X: Matrix | Compact, dtype: np.dtype, holding: Holding = ANY_HOLDING
) -> KernelMatrix:
    """Return the matrix that computes `formula` on `X` fastest, whichever layout X came in."""
    size = X.shape[0] * X.shape[1]
    if measures(formula) & OF_COUNTS:
        require_non_negative(X)
    if layout.CUSTOM in measures(formula):
        if isinstance(X, Csr) and size > max(_MOST_CUSTOM_VALUES, 4 * len(X.data)):
            raise ValueError(
                f"A Compiled kernel takes dense rows, and sparse X of shape {X.shape} is too large "
                "to make dense. Use a built-in kernel, or a Python callable on sparse blocks."
            )
        return CustomMatrix(formula, as_dense(X), FLOAT64)
    sparse_rows, integer_levels = holding
    if is_better_sparse(X) if sparse_rows is None else sparse_rows:
        return SparseMatrix(formula, as_csr(X), dtype)
    if integer_levels is None:
        integer_levels = _MULTIPLIES_PAIRS and X.shape[1] >= _LEVELS_FROM_WIDTH
    on_grid = bind_on_grid(formula, X) if integer_levels and dtype == FLOAT32 else None
    return on_grid or DenseMatrix(formula, X, dtype)
