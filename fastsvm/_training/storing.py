"""Compute and store the Gram matrix, when several problems need its entries or it is small.

The pair of classes i and j needs the blocks (i, j), (i, i) and (j, j) of the Gram matrix. If the
entire matrix does not fit in memory, the classes are put in groups, and the blocks of two groups
are held at a time.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastsvm._compile.memory import aligned_empty
from fastsvm._compile.simd import VECTOR_BYTES
from fastsvm._gram.blocks import extend_gram
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.layout import padded
from fastsvm._gram.matrices import StoredCopy
from fastsvm._training.pair_index import PairIndex
from fastsvm._training.strategy import Strategy


def stored_parts(
    strategy: Strategy, index: PairIndex, threads: int
) -> Iterator[tuple[KernelMatrix, np.ndarray]]:
    """Yield stored parts of the Gram matrix, each with the pairs of classes that it serves.

    The parts share their memory, so each is valid only until the next is asked for.
    """
    matrix, side, count = strategy.matrix, strategy.stored_rows, len(index.rows)
    if not matrix.is_compiled:
        yield StoredCopy(matrix, index.rows, matrix.gram(index.rows)), index.posed
        return
    source = matrix.exact if strategy.is_rounded_once else matrix
    # Each row begins on a cache line, so that mirroring a square writes whole lines. An odd number
    # of lines keeps the rows from competing for the same sets of the CPU's cache.
    step = VECTOR_BYTES // matrix.dtype.itemsize
    stride = padded(side) + step
    gram = aligned_empty(side * stride, matrix.dtype).reshape(side, stride)
    gram[:, side:] = 0  # SMO may read the rows in place, a whole vector at a time
    groups = _groups(index.sizes, side if side == count else side // 2)
    of_pair, of_row = groups[index.sides], groups.repeat(index.sizes)
    keys = of_pair.min(axis=1) * len(groups) + of_pair.max(axis=1)
    class_starts = index.starts.repeat(index.sizes)
    for first in range(groups[-1] + 1):
        held = ids = index.rows[of_row == first]
        if strategy.is_read_in_place:
            ids = index.run(np.arange(1)).rows  # in the order of the problem's variables
        extend_gram(source, ids, 0, np.zeros(len(ids), np.int64), gram, threads)
        for second in range(first, groups[-1] + 1):
            if second > first:
                lefts = class_starts[of_row == second]
                ids = np.concatenate([held, index.rows[of_row == second]])
                lefts += len(held) - lefts[0]
                extend_gram(source, ids, len(held), lefts, gram, threads)
            if len(pairs := index.posed[keys[index.posed] == first * len(groups) + second]):
                yield StoredCopy(matrix, ids, gram, source is not matrix), pairs


def _groups(sizes: np.ndarray, most_rows: int) -> np.ndarray:
    """Put consecutive classes in groups of at most `most_rows` rows. Return each class's group."""
    groups, group, rows = [], 0, 0
    for size in sizes.tolist():
        group, rows = (group, rows + size) if rows + size <= most_rows else (group + 1, size)
        groups.append(group)
    return np.array(groups)
