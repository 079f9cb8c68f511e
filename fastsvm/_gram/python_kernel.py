"""Kernels written in Python, which compute the rows that a solver step hands back."""

from __future__ import annotations

import numpy as np

from fastsvm._data.checks import densified
from fastsvm._data.given import KernelFunction, as_argument
from fastsvm._data.matrix import Samples
from fastsvm._gram import layout
from fastsvm._gram.kernel_matrix import Columns
from fastsvm._gram.layout import Evaluator
from fastsvm._gram.matrices import MeasuredDiagonal

_MOST_BLOCK_ENTRIES = 2**20  # 8 MB from one call, which hides its overhead


class PythonMatrix(MeasuredDiagonal):
    """A function k(A, B) that returns a Gram block. Samples can be any objects, such as strings."""

    is_compiled = False
    cost = 30.0
    serves_single_rows = False

    def __init__(self, function: KernelFunction, X: Samples) -> None:
        self.function, self.X = function, X
        self._bind(layout.dense_samples(np.empty((0, 0))))

    def reserve(self, count: int, entries: int) -> Columns:
        return _PythonColumns(self, count, entries)


class _PythonColumns(Columns):
    """Each block that the function returns is served as a small stored Gram matrix."""

    matrix: PythonMatrix

    def pack(self, ids: np.ndarray) -> None:
        super().pack(np.arange(len(ids)))
        self._count, self._argument = len(ids), as_argument(self.matrix.X[ids])
        self.most_rows = max(1, min(256, _MOST_BLOCK_ENTRIES // max(len(ids), 1)))

    def serve(self, ids: np.ndarray) -> tuple[Evaluator, np.ndarray]:
        if len(ids) == 0:
            return self.evaluator, ids
        return self.against(self.matrix.X[ids]), np.arange(len(ids))

    def against(self, X: Samples) -> Evaluator:
        block = self.matrix.function(as_argument(X), self._argument)
        block = np.ascontiguousarray(densified(block), np.float64)
        if block.shape != (len(X), self._count):
            raise ValueError(
                f"The kernel function returned shape {block.shape} for {len(X)} and {self._count} "
                f"samples. It must return their Gram block, of shape {(len(X), self._count)}."
            )
        if not np.isfinite(block).all():
            raise ValueError(
                "The kernel function returned NaN or infinity. Does X have missing values?"
            )
        return super().against(block)
