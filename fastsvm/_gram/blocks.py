"""Compute Gram matrices and blocks of them, and store them in arrays.

They serve callers who ask for a Gram matrix, and fits whose problems can share one.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import item, load, load_like, store, transpose
from fastsvm._compile.simd import cast_for, lanes, splat
from fastsvm._data.matrix import Matrix
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.layout import STRIP, Evaluator, Scratch, fill, padded
from fastsvm._runtime.threads import run_tasks

#: The number of rows that one task computes. It is a multiple of every tile's height. It is also
#: small, because a task computes both triangles of its square on the diagonal.
_BAND = 96
_COUNTING = np.arange(STRIP)


@inline
def mirror_square(matrix: np.ndarray, first: int, out: np.ndarray, place: int, stride: int) -> None:
    """Transpose a small square of `matrix` into `out`.

    The square's side is the length of one SIMD vector, and its first item is `matrix.flat[first]`.
    Its column k is written from `out.flat[place + k * stride]` on.
    """
    rows = load_like(_COUNTING, 0, splat(out, 0.0))
    transpose(matrix, rows, matrix.shape[1], first, out, place, stride)


@inline
def _mirror(gram: np.ndarray, top: int, bottom: int, left: int, right: int) -> None:
    """Copy the block `gram[top:bottom, left:right]` to its mirror image across the diagonal."""
    step, stride = lanes(gram), gram.shape[1]
    squares_bottom = bottom - (bottom - top) % step
    squares_right = right - (right - left) % step
    for c in range(left, squares_right, step):
        for q in range(top, squares_bottom, step):
            mirror_square(gram, q * stride + c, gram, c * stride + q, stride)
    for c in range(left if squares_bottom < bottom else squares_right, right):
        for q in range(squares_bottom if c < squares_right else top, bottom):
            store(gram, (c, q), item(gram, (q, c)))


@jit
def _fill_band(
    evaluator: Evaluator,
    ids: np.ndarray,
    first: int,
    start: int,
    stop: int,
    mirror: bool,
    scratch: Scratch,
    gram: np.ndarray,
) -> None:
    """Write the kernel rows of the samples `ids` to `gram[first:, start:stop]`.

    With `mirror`, each entry is also written to its mirror image across the diagonal.
    """
    tile, height, span = scratch
    for left in range(start // STRIP * STRIP, stop, span):
        right = left + span if left + span < stop else stop
        for top in range(0, len(ids), height):
            rows = ids[top : top + height]
            fill(evaluator, rows, left, padded(right), tile)
            for q in range(len(rows)):
                row, copy = tile[q], gram[first + top + q][left:right]
                in_vectors = len(copy) - len(copy) % lanes(row)
                for c in range(0, in_vectors, lanes(row)):
                    store(copy, c, cast_for(copy, load(row, c)))
                for c in range(in_vectors, len(copy)):
                    store(copy, c, item(row, c))
            if mirror:
                _mirror(gram, first + top, first + top + len(rows), left, right)


def gram_block(
    matrix: KernelMatrix,
    rows: np.ndarray,
    columns: np.ndarray,
    threads: int,
    queries: Matrix | None = None,
) -> np.ndarray:
    """Return the kernel values between the samples `rows` and the samples `columns`.

    If `queries` is given, `rows` indexes it instead of the matrix's own samples.
    """
    packed = matrix.columns(columns)
    evaluator = packed.evaluator if queries is None else packed.against(queries)
    gram = np.empty((len(rows), len(columns)), matrix.dtype)

    def work(first: int) -> None:
        band, scratch = rows[first : first + _BAND], matrix.new_scratch()
        _fill_band(evaluator, band, first, 0, len(columns), False, scratch, gram)

    run_tasks(work, range(0, len(rows), _BAND), threads)
    return gram


def extend_gram(
    matrix: KernelMatrix,
    ids: np.ndarray,
    known: int,
    lefts: np.ndarray,
    gram: np.ndarray,
    threads: int,
) -> None:
    """Extend the symmetric `gram` from the samples `ids[:known]` to all of `ids`.

    Each new sample gets its entries with all the known ones. Among the new ones, `ids[known + k]`
    needs entries only from column `lefts[k]` on, so the columns before that may be left unset. The
    entries are rounded to the type of `gram`.
    """
    columns = matrix.columns(ids)

    def work(first: int) -> None:
        band, scratch = ids[first : first + _BAND], matrix.new_scratch()
        for start, stop in (0, known), (int(lefts[first - known]), first + len(band)):
            _fill_band(columns.evaluator, band, first, start, stop, True, scratch, gram)

    run_tasks(work, range(known, len(ids), _BAND)[::-1], threads)
