"""When the proximal Newton method takes over from SMO, and on which features."""

from __future__ import annotations

import math

import numpy as np

from fastsvm._data.matrix import Csr, Samples
from fastsvm._gram import costs
from fastsvm._shortcuts.proximal.newton import ProximalNewton
from fastsvm._shortcuts.proximal.nystrom import MOST_LANDMARKS, nystrom_features
from fastsvm._solver.descent import Descent

#: From this `StoppingRule.effective_c` on, it is faster to start on approximate features and finish
#: by pivots than to go on with SMO.
_LEAPING_C = 5e4
#: The approximate features may have this many values, which take 64 MB.
_MOST_FACTOR_VALUES = 2**23
#: A variable that crosses its box changes its own gradient by k(x, x) times the box's width. This
#: is the largest error that approximate features may cause in that change, in the problem's `unit`.
#: A larger error would make the start useless.
_TOLERABLE_ERROR = 100.0
#: The gap to reach on approximate features, as a share of the linear term's standard deviation. A
#: smaller one would not help, since the gap on the true kernel is far larger anyway.
_ROUGH_GAP = 0.05
#: A classifier's gap starts at 2. Below this one, most variables have found their bounds.
_NEAR_GAP = 0.25


def expected_nanoseconds(features: Samples | None, count: int) -> float:
    """Estimate the time of a proximal Newton solve for `count` variables on these features.

    Return infinity if there are no features, or too many.
    """
    if features is None:
        return math.inf
    width, is_sparse = features.shape[1], isinstance(features, Csr)
    nonzeros = len(features.data) / len(features) if is_sparse else width
    return costs.proximal_newton(count, width, nonzeros, is_sparse)


class _OneTry:
    """The base of both rescues. Each is tried at most once, and only if the boxes are finite."""

    def __init__(self, descent: Descent) -> None:
        self._descent, self._is_spent = descent, False

    def run(self) -> bool:
        descent, self._is_spent = self._descent, True
        if descent.stopping.effective_c() == math.inf:
            return False
        with descent.all_set.memory_released():
            newton = ProximalNewton(descent.problem, len(descent.matrix.X), self._may_go_on)
            has_moved = self._leap(newton)
            del newton
        if has_moved:
            descent.stopping.forget_progress()
        return has_moved

    def _may_go_on(self, gap: float) -> bool:
        self._descent.stopping.count(1)
        return self._descent.may_go_on(gap)

    def _leap(self, newton: ProximalNewton) -> bool:
        raise NotImplementedError


class OnFeatures(_OneTry):
    """The `Rescue` for a linear kernel, which it takes all the way to the optimum."""

    def __init__(self, descent: Descent) -> None:
        super().__init__(descent)
        matrix, count = descent.matrix, len(descent.problem.variables)
        cost = expected_nanoseconds(matrix.features, count)
        usual_smo, C = costs.decomposition(count, matrix.cost), descent.stopping.effective_c()
        self._first_support = np.count_nonzero(descent.problem.variables["applied_coef"])
        self._patience = costs.before_proximal_newton(cost, usual_smo, C)

    def is_due_at_start(self, pending_rows: int) -> bool:
        """Whether SMO has spent, or is about to spend, all the time that it is given."""
        return not self._is_spent and self._nanoseconds_of_smo(pending_rows) > self._patience

    def is_due(self) -> bool:
        """SMO gets twice the time once its gap is small, since it then usually ends soon."""
        is_near = self._descent.all_set.gap < _NEAR_GAP * self._descent.problem.unit
        return not self._is_spent and self._nanoseconds_of_smo(0) > self._patience * (1 + is_near)

    def _nanoseconds_of_smo(self, pending_rows: int) -> float:
        """Estimate what SMO has spent so far.

        The true count of kernel entries is not used, because it depends on the threads and on
        their shares of the cache. A support vector's row is usually computed about twice.
        """
        descent, variables = self._descent, self._descent.problem.variables
        added = abs(np.count_nonzero(variables["applied_coef"]) - self._first_support)
        entries = (2 * added + pending_rows) * len(variables)
        return entries * descent.matrix.cost + descent.work.iterations * costs.SMO_ITERATION

    def _leap(self, newton: ProximalNewton) -> bool:
        self._descent.monitor.note("Newton's method on the features takes over from SMO.")
        rows = slice(None) if newton.is_used.all() else np.flatnonzero(newton.is_used)
        features: Samples = self._descent.matrix.features
        if not newton.approach_optimum(
            features[rows], self._descent.goal, self._descent.settings.threads
        ):
            return False
        newton.set_gradients()
        return True


class OnApproximateFeatures(_OneTry):
    """The `Rescue` for any other kernel with a huge C. It gives a start, and pivots finish."""

    def is_due_at_start(self, pending_rows: int) -> bool:
        return False

    def is_due(self) -> bool:
        """Whether SMO has run long on a huge C and is still far from the optimum.

        This is judged only once, as soon as SMO has taken enough iterations.
        """
        descent, variables = self._descent, self._descent.problem.variables
        if self._is_spent or descent.work.iterations < 20_000 + 2 * len(variables):
            return False
        is_far = descent.all_set.gap > np.std(variables["linear_term"]) > 0
        self._is_spent = not (is_far and descent.stopping.effective_c() >= _LEAPING_C)
        return not self._is_spent

    def _leap(self, newton: ProximalNewton) -> bool:
        descent, problem = self._descent, self._descent.problem
        variables, ids = problem.variables, np.flatnonzero(newton.is_used)
        support = np.unique(variables["row"][variables["coef"] != 0]).astype(np.int64)
        landmarks = np.random.default_rng(0).permutation(support)
        landmarks = landmarks[: min(MOST_LANDMARKS, _MOST_FACTOR_VALUES // len(ids))]
        error = _TOLERABLE_ERROR * (problem.unit or 1.0) / problem.mean_box
        features = nystrom_features(descent.matrix, ids, landmarks, error, descent.settings.threads)
        if features is None:
            return False
        descent.monitor.note("C is huge, so Newton's method on approximate features gives a start.")
        descent.work.kernel_evaluations += features.size
        goal = _ROUGH_GAP * float(variables["linear_term"].std())
        has_moved = newton.approach_optimum(features, lambda _: goal, descent.settings.threads)
        descent.stopping.is_crawling |= has_moved
        return has_moved
