"""Products and Cholesky factors of float64 arrays, in place of BLAS and LAPACK.

Those libraries start threads of their own, whatever `n_jobs` says, and their last bits depend on
how many they start. Here every sum is taken in one fixed order, on the threads that are asked for.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import aligned_empty, item, load, store
from fastsvm._compile.simd import VECTOR_BYTES, Lanes, fma, lane_sum, lanes, splat
from fastsvm._data.matrix import plain, read_only
from fastsvm._runtime.threads import checkpoint, run_tasks, threads_for

_LANES = VECTOR_BYTES // 8
#: A product is summed this many terms at a time, and for this many rows of the result at a time.
#: Those parts of its two factors then stay in the CPU's first-level cache.
_TERMS, _BAND = 64, 48
#: The time of one multiplication and addition within a product, in nanoseconds.
_TERM_COST = 0.06
#: An array of fewer values is used too briefly to repay aligning it.
_ALIGNED_FROM = 2**12
#: A Cholesky factor is finished this many rows at a time. The work within such a block does not
#: run at the speed of a product, so the block is small.
_BLOCK = 16


def _stride(columns: int) -> int:
    """Round up to whole vectors, and avoid a multiple of 512 bytes.

    Rows that lay so far apart would compete for the same sets of the CPU's cache.
    """
    stride = -(-columns // _LANES) * _LANES
    return stride if stride % 64 else stride + _LANES


def padded_zeros(rows: int, columns: int) -> np.ndarray:
    """Return zeros whose rows are whole vectors, and have room for `columns`."""
    shape = rows, _stride(columns)
    if rows * shape[1] < _ALIGNED_FROM:
        return np.zeros(shape)
    zeros = aligned_empty(rows * shape[1], np.float64).reshape(shape)
    zeros[...] = 0
    return zeros


def _padded_copy(array: np.ndarray) -> np.ndarray:
    copy = padded_zeros(*array.shape)
    copy[:, : array.shape[1]] = array
    return copy


@inline
def _add_to(out: np.ndarray, row: int, column: int, sign: float, sums: Lanes) -> None:
    store(out, (row, column), fma(sums, sign, load(out, (row, column))))


@jit
def _add_product(
    A: np.ndarray,
    strides: tuple[int, int],
    B: np.ndarray,
    rows: tuple[int, int],
    left: int,
    sign: float,
    out: np.ndarray,
) -> None:
    """Add `sign` times A B to some `rows` of `out`, from the column `left` on.

    A is flat, and has its item (i, k) at i * strides[0] + k * strides[1].
    """
    (down, across), (top, bottom) = strides, rows
    for first in range(0, len(B), _TERMS):
        last = first + _TERMS if first + _TERMS < len(B) else len(B)
        for column in range(left, out.shape[1], lanes(out)):
            for i in range(top, bottom, 4):
                # A row past the bottom is computed as a copy of row i, and is not stored.
                j, m, n = i + (i + 1 < bottom), i + 2 * (i + 2 < bottom), i + 3 * (i + 3 < bottom)
                a = b = c = d = splat(out, 0.0)
                for k in range(first, last):
                    z = load(B, (k, column))
                    a = fma(z, item(A, i * down + k * across), a)
                    b = fma(z, item(A, j * down + k * across), b)
                    c = fma(z, item(A, m * down + k * across), c)
                    d = fma(z, item(A, n * down + k * across), d)
                _add_to(out, i, column, sign, a)
                if j > i:
                    _add_to(out, j, column, sign, b)
                if m > i:
                    _add_to(out, m, column, sign, c)
                if n > i:
                    _add_to(out, n, column, sign, d)


@inline
def _dot(A: np.ndarray, row: int, vector: np.ndarray, start: int) -> float:
    """Return the product of a row of A with `vector`, over the columns from `start` on."""
    sums, rest = splat(vector, 0.0), 0.0
    tail = len(vector) - (len(vector) - start) % lanes(vector)
    for k in range(start, tail, lanes(vector)):
        sums = fma(load(A, (row, k)), load(vector, k), sums)
    for k in range(tail, len(vector)):
        rest += item(A, (row, k)) * item(vector, k)
    return lane_sum(sums) + rest


@inline
def add_row(A: np.ndarray, row: int, factor: float, total: np.ndarray, start: int) -> None:
    """Add `factor` times a row of A to `total`, over the columns from `start` on."""
    tail = len(total) - (len(total) - start) % lanes(total)
    for k in range(start, tail, lanes(total)):
        store(total, k, fma(load(A, (row, k)), factor, load(total, k)))
    for k in range(tail, len(total)):
        store(total, k, item(total, k) + factor * item(A, (row, k)))


@jit
def _times_vector(A: np.ndarray, vector: np.ndarray, transposed: bool, out: np.ndarray) -> None:
    for row in range(len(A)):
        if not transposed:
            store(out, row, _dot(A, row, vector, 0))
        elif item(vector, row) != 0:
            add_row(A, row, item(vector, row), out, 0)


def matrix_product(A: np.ndarray, B: np.ndarray, transposed: bool = False) -> np.ndarray:
    """Return A @ B, or A.T @ B. A row of the result does not depend on the other rows."""
    A = read_only(plain(A, np.float64))
    height, terms = A.shape[::-1] if transposed else A.shape
    assert len(B) == terms
    if B.shape[1] == 1:
        out = np.zeros(height)
        _times_vector(A, read_only(plain(B[:, 0], np.float64)), transposed, out)
        return out[:, None]
    strides = (1, A.shape[1]) if transposed else (A.shape[1], 1)
    B, out, columns = _padded_copy(B), padded_zeros(height, B.shape[1]), B.shape[1]
    # With few columns, little of B must stay in the cache, and a call can take many more rows.
    band = max(_BAND, 2**12 // B.shape[1] // 4 * 4)
    for top in range(0, height, band):
        _add_product(A.reshape(-1), strides, B, (top, min(top + band, height)), 0, 1.0, out)
    return np.ascontiguousarray(out[:, :columns])


def add_outer_products(rows: np.ndarray, sign: float, upper: np.ndarray, threads: int) -> None:
    """Add `sign` times rows' rows to the upper triangle of `upper`, and to a little below it.

    Both arrays must come from `padded_zeros` with the same number of columns.
    """
    flat, strides, size = read_only(rows.reshape(-1)), (1, rows.shape[1]), len(upper)

    def add_band(top: int) -> None:
        _add_product(flat, strides, rows, (top, min(top + _BAND, size)), top, sign, upper)

    nanoseconds = len(rows) * size * size * _TERM_COST / 2
    run_tasks(add_band, range(0, size, _BAND), threads_for(nanoseconds, threads))


@jit
def _mirror(upper: np.ndarray, out: np.ndarray) -> None:
    for top in range(0, len(out), _BLOCK):
        for j in range(top, len(out)):
            for i in range(top, top + _BLOCK if top + _BLOCK <= j else j + 1):
                store(out, (i, j), item(upper, (i, j)))
                store(out, (j, i), item(upper, (i, j)))


def symmetric(upper: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix that has this upper triangle, without any padding."""
    out = np.empty((len(upper), len(upper)))
    _mirror(upper, out)
    return out


def outer_products(rows: np.ndarray, threads: int = 1) -> np.ndarray:
    """Return rows.T @ rows."""
    upper = padded_zeros(rows.shape[1], rows.shape[1])
    add_outer_products(_padded_copy(rows), 1.0, upper, threads)
    return symmetric(upper)


@jit
def _finish_block(U: np.ndarray, top: int, bottom: int, floors: np.ndarray) -> int:
    """Finish rows of a Cholesky factor. Return how many pivots were raised to their floors."""
    raised = 0
    for i in range(top, bottom):
        row = U[i]
        for k in range(top, i):
            add_row(U, k, -item(U, (k, i)), row, top)
        pivot = item(row, i)
        if not pivot > item(floors, i):
            pivot, raised = item(floors, i), raised + 1
        inverse = 1 / pivot**0.5
        for c in range(top, len(row), lanes(row)):
            store(row, c, load(row, c) * inverse)
        store(row, i, pivot * inverse)
    return raised


@jit
def _substitute(U: np.ndarray, x: np.ndarray, backwards: bool) -> None:
    """Replace x by the solution of U'y = x, or with `backwards` of U y = x."""
    for step in range(len(x)):
        i = len(x) - 1 - step if backwards else step
        known = _dot(U, i, x, i + 1) if backwards else 0.0
        store(x, i, (item(x, i) - known) / item(U, (i, i)))
        if not backwards:
            add_row(U, i, -item(x, i), x, i + 1)


class Cholesky:
    """The factor U of a symmetric matrix H = U'U, of which only the upper triangle is read.

    Row i of U is row i of H, less U[k, i] times each earlier row k, over the root of its *pivot*.
    Rounding can make a pivot vanish if H is nearly singular. It is then raised to the size of its
    rounding error, so that a solution is still a direction of descent.
    """

    def __init__(self, H: np.ndarray) -> None:
        self._U = U = _padded_copy(H)
        floors = np.abs(H.diagonal()) * 1e-15 + 1e-300
        flat, strides, raised = read_only(U.reshape(-1)), (1, U.shape[1]), 0
        for top in range(0, len(U), _BLOCK):
            checkpoint()
            bottom = min(top + _BLOCK, len(U))
            _add_product(flat, strides, U[:top], (top, bottom), top, -1.0, U)
            raised += _finish_block(U, top, bottom, floors)
        #: Whether H is positive definite beyond doubt.
        self.is_definite = raised == 0
        self.pivots = np.square(U.diagonal())

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Return the x for which H x equals `vector`."""
        x = self.whiten(vector)
        _substitute(self._U, x, True)
        return x

    def whiten(self, vector: np.ndarray) -> np.ndarray:
        """Return the y for which U'y equals `vector`. A short vector takes U's leading block."""
        y = np.array(vector, np.float64)
        _substitute(self._U, y, False)
        return y
