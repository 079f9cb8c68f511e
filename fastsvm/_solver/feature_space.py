"""The w of `proximal`, and Newton's equations for it: one for each feature and each group."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._data.matrix import Matrix
from fastsvm._linear.design import Design
from fastsvm._linear.loss import inner

_RIDGE = 1e-14  # of the diagonal, where rounding would swallow the identity
_NONE_FREE = 1e-3  # stands in for the free variables of a group that has none


class Direction(NamedTuple):
    """A Newton step: its change in the biases and the rows' scores, and what w adds to its cost."""

    biases: np.ndarray
    scores: np.ndarray
    slope: float  # (w - Z'b) . change of w
    curvature: float  # |change of w|^2


class FeatureSpace:
    """For K = Z Z'. `rows` and `groups` are the variables'. It starts at w = Z'b."""

    def __init__(self, Z: Matrix, rows: np.ndarray, groups: np.ndarray, coef: np.ndarray) -> None:
        self._design, self._rows, self._groups = Design(Z, 0.0), rows, groups
        self._pull = self._combine(slice(None), coef)
        self.w = self._pull.copy()
        self._gram = np.zeros((Z.shape[1] + groups.max() + 1,) * 2)
        self._is_free = np.zeros(len(rows), bool)

    def _by_row(self, places: slice | np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows[places], values, self._design.count)

    def _combine(self, places: slice | np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self._design.combine(self._by_row(places, coef))[:-1]

    def _scores(self, w: np.ndarray) -> np.ndarray:
        return self._design.scores(np.append(w, 0.0))

    def scores(self, coef: np.ndarray | None = None) -> np.ndarray:
        """Return each row's Z w, or with `coef` its Z Z'b."""
        return self._scores(self.w if coef is None else self._combine(slice(None), coef))

    def follow(self, places: slice | np.ndarray, changes: np.ndarray) -> None:
        """Hear that some coefficients have changed."""
        self._pull += self._combine(places, changes)

    def _update_gram(self, is_free: np.ndarray) -> None:
        """Keep the Gram matrix of the free variables' features and group marks up to date."""
        if np.count_nonzero(is_free != self._is_free) > np.count_nonzero(is_free):
            self._gram[:], self._is_free[:] = 0, False
        places, width = np.flatnonzero(is_free != self._is_free), len(self.w)
        signs, self._is_free = np.where(is_free[places], 1.0, -1.0), is_free.copy()
        self._gram[:width, :width] += self._design.gram(self._by_row(places, signs))[:-1, :-1]
        for line in range(width, len(self._gram)):
            own = signs * (self._groups[places] == line - width)
            self._gram[line, :width] += self._combine(places, own)
            self._gram[:width, line] = self._gram[line, :width]
            self._gram[line, line] += own.sum()

    def direction(self, is_free: np.ndarray, missing: np.ndarray, sigma: float) -> Direction:
        """Return Newton's step, given what the groups' sums are `missing`."""
        self._update_gram(is_free)
        hessian, width, residual = sigma * self._gram, len(self.w), self.w - self._pull
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal[:width] = np.abs(diagonal[:width]) * (1 + _RIDGE) + 1
        diagonal[width:] = np.maximum(diagonal[width:], _NONE_FREE * sigma)
        solution = np.linalg.solve(hessian, -np.concatenate([residual, missing]))
        self._change = step = solution[:width]
        return Direction(
            solution[width:], self._scores(step), inner(residual, step), inner(step, step)
        )

    def advance(self, length: float) -> None:
        """Go along the last direction."""
        self.w += length * self._change
