"""Descent directions for the primal, whose Hessian is diag(penalised) + X' diag(curvature) X."""

from __future__ import annotations

from collections import deque

import numpy as np

from fastsvm._data.dense_algebra import Cholesky
from fastsvm._gram import costs
from fastsvm._linear.design import Design
from fastsvm._linear.loss import inner

_MOST_CONJUGATE_STEPS = 400  # after which a new Newton step gains more than going on
_MEMORY = 30  # pairs of vectors; together they cost little beside a pass over X


class Newton:
    """Newton directions: by conjugate gradients, until the explicit Hessian would cost less.

    That Hessian is then updated with only the rows whose curvature has changed. It is indifferent
    to how the features are scaled or correlated.
    """

    def __init__(self, design: Design, is_compiled: bool = False) -> None:
        #: Whether `minimise_small` is to take these steps, in one call.
        self.is_compiled = is_compiled
        self._design = design
        self._hessian: np.ndarray | None = None
        self._curvature = np.zeros(design.count)

    def restart(self) -> None:
        """Hear that the loss has changed."""

    def __call__(self, w: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        design, rows = self._design, np.flatnonzero(curvature != 0)
        filled = len(design.table.values) / design.count + 1
        is_sparse = len(design.table.indices) > 0
        explicit_cost = costs.explicit_newton_step(len(rows), design.size, filled, is_sparse)
        step_cost = costs.conjugate_gradient_step(len(rows), filled, is_sparse)
        steps = _MOST_CONJUGATE_STEPS
        if design.size <= costs.MOST_HESSIAN_FEATURES:
            steps = int(explicit_cost / step_cost / 2)
            if self._hessian is not None or steps < 10:
                return self._explicit(gradient, curvature)
        direction, is_good = self._conjugate(gradient, curvature, rows, steps)
        if is_good or design.size > costs.MOST_HESSIAN_FEATURES:
            return direction
        return self._explicit(gradient, curvature)

    def _explicit(self, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        change = curvature - self._curvature
        if self._hessian is None or np.count_nonzero(change) >= np.count_nonzero(curvature):
            self._hessian = self._design.gram(curvature)
        else:
            self._hessian += self._design.gram(change)
        self._curvature = curvature.copy()
        hessian = self._hessian.copy()
        # The relative ridge keeps the matrix definite where rounding would swallow the identity.
        hessian.flat[:: len(hessian) + 1] = np.abs(hessian.diagonal()) * (1 + 1e-14) + 1
        return Cholesky(hessian).solve(-gradient)

    def _conjugate(
        self, gradient: np.ndarray, curvature: np.ndarray, rows: np.ndarray, steps: int
    ) -> tuple[np.ndarray, bool]:
        """Stop once a step adds little to the predicted decrease (Nash and Sofer, 1990)."""
        diagonal = 1 + self._design.squares(curvature)[1]
        scale = 1 / (diagonal * 0.01 + 0.99 * np.minimum(diagonal, np.median(diagonal) * 100))
        direction, residual = np.zeros(len(gradient)), -gradient
        search = scale * residual
        size, decrease = inner(residual, search), 0.0
        for step in range(1, steps + 1):
            curved = search + self._design.curve(rows, curvature, search)
            length = size / inner(search, curved) if size else 0.0
            direction += length * search
            residual -= length * curved
            decrease += length * size
            if step * length * size <= 0.1 * decrease:
                return direction, True
            preconditioned = scale * residual
            size, previous = inner(residual, preconditioned), size
            search = preconditioned + size / previous * search
        return direction, False


class Lbfgs:
    """Limited-memory BFGS directions (Nocedal, 1980), for rows with a free intercept.

    The first guess at the inverse Hessian is that of features made central and of unit spread.
    """

    is_compiled = False

    def __init__(self, design: Design, weights: np.ndarray) -> None:
        total = weights.sum()
        self._mean = design.combine(weights) / total
        self._mean[-1] = 0.0
        spread = design.squares(weights)[1] - total * self._mean**2
        self._scale = 1 / (1 + np.maximum(spread, 0.01 * np.median(spread)))
        self._pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def restart(self) -> None:
        """Hear that the loss has changed. Its old curvature is still the best guess."""
        self._last = None

    def _precondition(self, v: np.ndarray) -> np.ndarray:
        v = self._scale * (v - self._mean * v[-1])
        v[-1] -= inner(self._mean, v)
        return v

    def __call__(self, w: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        if self._last is not None:
            step, change = w - self._last[0], gradient - self._last[1]
            if (product := inner(step, change)) > 0:
                self._pairs.append((step, change, product))
        self._last = w.copy(), gradient
        direction, shares = -gradient, []
        for step, change, product in reversed(self._pairs):
            shares.append(inner(step, direction) / product)
            direction = direction - shares[-1] * change
        direction = self._precondition(direction)
        if self._pairs:
            _, change, product = self._pairs[-1]
            direction *= product / inner(change, self._precondition(change))
        for (step, change, product), share in zip(self._pairs, reversed(shares)):
            direction += (share - inner(change, direction) / product) * step
        return direction
