"""Kernels that are Python functions.

Compiled code cannot call them. So the solver returns to Python for the kernel rows that it needs,
and compiled code then reads those rows from memory.
"""

from __future__ import annotations

import numpy as np

from fastsvm._data.checks import all_finite, densified
from fastsvm._data.given import KernelFunction, as_argument
from fastsvm._data.matrix import Samples
from fastsvm._gram import costs, layout
from fastsvm._gram.kernel_matrix import Columns
from fastsvm._gram.layout import Evaluator
from fastsvm._gram.matrices import MeasuredDiagonal
from fastsvm._gram.symmetry import checked_gram
from fastsvm._runtime.threads import checkpoint

#: The most entries that `serve` asks for in one call. They take 8 MB, which is enough to hide the
#: overhead of the call.
_MOST_BLOCK_ENTRIES = 2**20
#: The fewest rows that `PythonMatrix.gram` asks for in one call, also to hide that overhead.
_LEAST_BAND = 256
#: If a smaller share of a row's entries is known, looking them up costs more than it saves.
_LEAST_KNOWN_SHARE = 0.05


def checked_block(
    function: KernelFunction, A: object, B: object, shape: tuple[int, int]
) -> np.ndarray:
    """Return `function(A, B)` in float64, or raise unless it is finite and has this shape."""
    block = np.ascontiguousarray(densified(function(A, B)), np.float64)
    if block.shape != shape:
        raise ValueError(
            f"The kernel function returned shape {block.shape} for {shape[0]} and {shape[1]} "
            f"samples. It must return their Gram block, of shape {shape}."
        )
    if not all_finite(block):
        raise ValueError(
            "The kernel function returned NaN or infinity. Does X have missing values?"
        )
    return block


class PythonMatrix(MeasuredDiagonal):
    """A function k(A, B) that returns a Gram block. Samples can be any objects, such as strings."""

    is_compiled = False
    cost = costs.PYTHON_ENTRY

    def __init__(self, function: KernelFunction, X: Samples) -> None:
        self.function, self.X = function, X
        self._bind(layout.dense_samples(np.empty((0, 0))))

    def reserve(self, count: int, entries: int) -> Columns:
        return _PythonColumns(self, count, entries)

    def gram(self, ids: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of the samples `ids`, from a few blocks of its lower half."""
        gram, height = np.empty((len(ids), len(ids))), max(_LEAST_BAND, len(ids) // 8)
        for top in range(0, len(ids), height):
            checkpoint()
            end = min(top + height, len(ids))
            A, B = (as_argument(self.X[part]) for part in (ids[top:end], ids[:end]))
            block = gram[top:end, :end] = checked_block(self.function, A, B, (end - top, end))
            gram[top:end, top:end] = checked_gram(block[:, top:], "The kernel function")[0]
            gram[:top, top:end] = block[:, :top].T
        return gram


class _PythonColumns(Columns):
    """Each block that the function returns is served as a small stored Gram matrix."""

    matrix: PythonMatrix

    def pack(self, ids: np.ndarray) -> None:
        super().pack(np.arange(len(ids)))
        self._ids = ids.copy()
        self._count, self._argument = len(ids), as_argument(self.matrix.X[ids])
        self.most_rows = max(1, _MOST_BLOCK_ENTRIES // max(len(ids), 1))

    def serve(self, ids: np.ndarray) -> tuple[Evaluator, np.ndarray]:
        if len(ids) == 0:
            return self.evaluator, ids
        return self.against(self.matrix.X[ids]), np.arange(len(ids))

    def serve_beside(
        self, ids: np.ndarray, keys: np.ndarray, rows: np.ndarray, slot_of: np.ndarray
    ) -> tuple[Evaluator, np.ndarray]:
        is_known = slot_of >= 0
        is_known[keys] = False  # their slots have only just been assigned
        known, unknown = np.flatnonzero(is_known), np.flatnonzero(~is_known)
        if not len(ids) or len(known) < _LEAST_KNOWN_SHARE * self._count:
            return self.serve(ids)
        block, X = np.empty((self._count, len(ids))), self.matrix.X
        block[known] = rows[np.ix_(slot_of[known], keys)]
        A, B = as_argument(X[ids]), as_argument(X[self._ids[unknown]])
        block[unknown] = checked_block(self.matrix.function, A, B, (len(ids), len(unknown))).T
        return super().against(np.ascontiguousarray(block.T)), np.arange(len(ids))

    def against(self, X: Samples) -> Evaluator:
        function, shape = self.matrix.function, (len(X), self._count)
        return super().against(checked_block(function, as_argument(X), self._argument, shape))
