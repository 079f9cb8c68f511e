"""The weights w of the proximal Newton method, and the linear system that gives each step.

The system has one equation for each feature and one for each group. See `newton.py` for the method.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._data.dense_algebra import Cholesky
from fastsvm._data.matrix import Matrix
from fastsvm._linear.design import Design
from fastsvm._linear.loss import inner
from fastsvm._shortcuts.proximal.clipping import Iterate

#: The Hessian's diagonal is raised by this share. That keeps it invertible when its entries are so
#: large that adding the identity is lost to rounding.
_RIDGE = 1e-14
#: A group without free variables counts as having this many, so that the Hessian is not singular.
_NONE_FREE = 1e-3


class Direction(NamedTuple):
    """A Newton step: its changes in the biases and the scores, and two terms of its line search."""

    biases: np.ndarray
    scores: np.ndarray
    #: The inner product of w - Z'b with the change in w.
    slope: float
    #: The squared norm of the change in w.
    curvature: float


class FeatureSpace:
    """Holds w and the Hessian for a kernel K = Z Z'.

    It starts at w = Z'b. For each row of Z, `coef` is the sum of its variables' coefficients b.
    """

    def __init__(self, Z: Matrix, coef: np.ndarray, groups: int, threads: int) -> None:
        self._design = Design(Z, 0.0, threads)
        # This is Z'b, which w equals at the solution.
        self._pull = self._combine(coef)
        self.w = self._pull.copy()
        #: The sum of z z' over the free variables, where z is a variable's features followed by a
        #: one-hot code of its group.
        self._gram = np.zeros((Z.shape[1] + groups,) * 2)

    def _combine(self, by_row: np.ndarray) -> np.ndarray:
        return self._design.combine(by_row)[:-1]

    def _scores(self, w: np.ndarray) -> np.ndarray:
        return self._design.scores(np.append(w, 0.0))

    def scores(self, coef: np.ndarray | None = None) -> np.ndarray:
        """Return the scores Z w, or Z Z'b if the rows' coefficients b are given as `coef`."""
        return self._scores(self.w if coef is None else self._combine(coef))

    def follow(self, iterate: Iterate) -> None:
        """Update Z'b and the Hessian by the changes that `iterate` has recorded, and clear them."""
        self._pull += self._combine(iterate.coef_changes)
        iterate.coef_changes[:] = 0
        changes, width = iterate.free_changes, len(self.w)
        # With more changes than free variables, it is less work to build the sum afresh.
        if np.count_nonzero(changes) > np.count_nonzero(iterate.is_free):
            self._gram[:], changes[:] = 0, 0
            groups, rows = (iterate.variables[name][iterate.is_free] for name in ("group", "row"))
            np.add.at(changes, (groups, iterate.place_of_row[rows]), 1)
        self._gram[:width, :width] += self._design.gram(changes.sum(axis=0))[:-1, :-1]
        for line, own in enumerate(changes, width):
            self._gram[line, :width] += self._combine(own)
            self._gram[:width, line] = self._gram[line, :width]
            self._gram[line, line] += own.sum()
        changes[:] = 0

    def direction(self, missing: np.ndarray, sigma: float) -> Direction:
        """Return the Newton step. `missing` is each group's required sum minus its present one."""
        hessian, width, residual = sigma * self._gram, len(self.w), self.w - self._pull
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal[:width] = np.abs(diagonal[:width]) * (1 + _RIDGE) + 1
        diagonal[width:] = np.maximum(diagonal[width:], _NONE_FREE * sigma)
        solution = Cholesky(hessian).solve(-np.concatenate([residual, missing]))
        self._change = step = solution[:width]
        return Direction(
            solution[width:], self._scores(step), inner(residual, step), inner(step, step)
        )

    def advance(self, length: float) -> None:
        """Move w by `length` times the last direction."""
        self.w += length * self._change
