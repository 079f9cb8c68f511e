"""What a task of a search is given, and what it hands back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import MatrixLike, as_dense
from fastsvm._model.model_kernels import ModelKernel
from fastsvm._search.folds import Split


class Study(NamedTuple):
    """The data, its splits, and the judge of a fitted estimator on a split's test rows."""

    X: MatrixLike
    y: np.ndarray | None
    weights: np.ndarray | None
    splits: list[Split]
    judge: Callable[[Any, Any, Any, Any], Any]  # as `scoring.Scorer`
    #: Whether the judge does nothing with its X but hand it to the estimator.
    judge_only_predicts: bool
    #: The caller's X and y where they are pandas objects that the judge should see, else None.
    frames: tuple[Any, Any] = None, None
    #: The caller's X, if some candidate has a Python kernel, which chooses its own form of it.
    given: MatrixLike = None

    def features(self, rows: np.ndarray, split: int, kernel: ModelKernel) -> Any:
        """Return some rows of X; a precomputed kernel keeps the split's training columns."""
        if kernel.is_pairwise:
            return as_dense(self.X[rows]).take(self.splits[split][0], axis=1)
        return self.X[rows]

    def truth(self, rows: np.ndarray) -> list[Any]:
        """Return y and the weights of some rows."""
        return [None if values is None else values[rows] for values in (self.y, self.weights)]

    def test_data(self, split: int, kernel: ModelKernel) -> list[Any]:
        """Return what the judge is given beside the estimator: X, y and the weights."""
        rows = self.splits[split][1]
        *data, weights = self.features(rows, split, kernel), *self.truth(rows)
        return [*(d if f is None else f.iloc[rows] for d, f in zip(data, self.frames)), weights]


@dataclasses.dataclass
class Trial:
    """One candidate on one split."""

    candidate: int
    split: int
    verdict: Any = np.nan
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    error: str | None = None
    warnings: list[tuple[str, type[Warning]]] = dataclasses.field(default_factory=list)
