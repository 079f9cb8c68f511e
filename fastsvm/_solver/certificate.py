"""The one certificate of optimality: the KKT gap, with room for rounding, is within `tol`.

Gradients carry an estimate of their rounding error. Where it could hide a violation, those that
could decide the gap are recomputed in float64.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fastsvm._compile.jit import inline
from fastsvm._gram.expansion import Expansion
from fastsvm._gram.kernel_matrix import FLOAT32, KernelMatrix
from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.active_set import ActiveSet
from fastsvm._solver.kkt import Violators
from fastsvm._solver.problem import Problem, Settings, Solution

#: The recomputed gap may exceed `tol` by this factor.
PROMISE = 1.1
#: With float32 rows the solver aims at this share of `tol`, which leaves room for their error.
FLOAT32_AIM = 0.8
#: Float64 gradients are updated many times over, so their error may be this many times one sum's.
DRIFT = 30.0

_MOST_RECHECKS = 4  # each is followed by more descent; a gap that outlasts them is rounding
_PROBES = 48  # gradients whose true error is measured before all the suspects are recomputed
_PROBE_SAFETY = 6.0  # times the largest error among the probes, assumed for the others
_NEAR_PART = 512  # gradients that are recomputed against one copy of their near support vectors
_LEFT_OUT = 1e-3  # of `tol`: the most that all the others can add to such a gradient
_EPSILON, _EPSILON_32 = (float(np.finfo(kind).eps) for kind in (np.float64, np.float32))


@inline
def is_certified(gap: float, gradient_error: float, unit: float, tol: float) -> bool:
    """Whether the gap keeps the promise, even if both gradients that make it are wrong."""
    return (unit > 0) & ((0.0 if gap < 0 else gap) + 2 * gradient_error <= PROMISE * tol * unit)


class Certificate:
    """Judges one solve, whose active set of all variables is `whole`."""

    def __init__(self, problem: Problem, whole: ActiveSet, settings: Settings) -> None:
        self._whole, self._settings, self._fixed_unit = whole, settings, problem.unit
        self._in_float32 = whole.matrix.dtype == FLOAT32
        self._noise = _EPSILON * float(np.abs(problem.variables["linear_term"]).max())
        self._final_error = self._peak_error = 0.0
        self._rechecks = 0

    def _unit(self) -> float:
        states = self._whole.states
        return self._fixed_unit or (states[1].bias - states[0].bias) / 2

    def goal(self) -> float:
        """Return the gap to stop at: `tol`, less room for rounding, but not below the rounding."""
        self._peak_error = max(self._peak_error, self._whole.gradient_error)
        wanted = self._settings.tol * self._unit()
        error = self._whole.gradient_error + self._noise
        if self._in_float32:
            return max(FLOAT32_AIM * wanted, 1e-3 * error)
        return max(min(wanted, PROMISE * wanted - 2 * error), error)

    def _holds(self, error: float) -> bool:
        return is_certified(self._whole.gap, error, self._unit(), self._settings.tol)

    def verdict(self) -> Outcome | None:
        """Judge a gap that has reached the goal. None means that a recheck has reopened it."""
        whole = self._whole
        error = whole.gradient_error if self._in_float32 else DRIFT * self._peak_error
        if not self._holds(error):
            error = self._recheck(error)
        float64_share = _EPSILON / _EPSILON_32 if self._in_float32 else 1.0
        floor = self._noise + whole.gradient_error * float64_share
        self._final_error = max(error, DRIFT * floor)
        if self._holds(max(error, floor)):
            return Outcome.CONVERGED
        self._rechecks += 1
        is_final = whole.gap <= self.goal() or self._rechecks == _MOST_RECHECKS
        return Outcome.ROUNDING if is_final else None

    def solution(self, outcome: Outcome) -> Solution:
        """Return where the variables stand."""
        whole, unit = self._whole, self._unit()
        gap = max(whole.gap, 0.0) + (2 * whole.gradient_error if outcome == Outcome.ROUNDING else 0)
        return Solution(
            variables=whole.variables,
            biases=tuple(state.bias for state in whole.states),
            objective=whole.objective,
            gap=gap / unit if unit > 0 else math.inf,
            gradient_error=self._final_error,
            outcome=outcome,
            work=whole.work,
        )

    def _recheck(self, error: float) -> float:
        """Recompute the gradients that could decide the gap; return the error that remains.

        The estimate is cautious, so when it suspects many, a few probes first measure the errors
        that really occur. If the certificate holds with those, the rest are spared.
        """
        variables = self._whole.variables
        suspects = Violators(variables, self._whole.states, 2 * error).all()
        if len(suspects) > 2 * _PROBES:
            norms = variables["kernel_norm"][suspects]
            spaced = np.linspace(0, len(suspects) - 1, _PROBES).astype(np.int64)
            probes = np.argsort(norms, kind="stable")[spaced]
            relative = self._correct(suspects[probes]) / np.maximum(
                norms[probes], 1e-3 * norms.max() + 1e-300
            )
            error = min(error, _PROBE_SAFETY * relative.max() * norms.max())
            if self._holds(error):
                return error
            suspects = Violators(variables, self._whole.states, 2 * error).all()
        self._correct(suspects)
        return (
            0.0
            if self._whole.matrix.clusters is None
            else _LEFT_OUT * self._settings.tol * self._unit()
        )

    def _near_support(
        self, chosen: np.ndarray, support: np.ndarray
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Yield parts of `chosen`, each with the support vectors that it can feel."""
        clusters = self._whole.matrix.clusters
        if clusters is None or len(chosen) <= _NEAR_PART or not len(support):
            yield slice(None), support
            return
        negligible = _LEFT_OUT * self._settings.tol * self._unit() / np.abs(support["coef"]).sum()
        own, theirs = clusters.of_sample[chosen["row"]], clusters.of_sample[support["row"]]
        for part in np.array_split(np.argsort(own, kind="stable"), len(chosen) // _NEAR_PART):
            is_near = clusters.above(negligible, np.unique(own[part]).tolist())
            yield part, support[is_near[theirs]]

    def _correct(self, places: np.ndarray) -> np.ndarray:
        """Recompute the gradients at `places`, and return how wrong they were."""
        whole, variables = self._whole, self._whole.variables
        support = variables.take(np.flatnonzero(variables["coef"]))
        chosen = variables.take(places)
        exact = np.empty(len(places))
        for part, terms in self._near_support(chosen, support):
            exact[part] = exact_gradients(whole.matrix, terms, chosen[part], self._settings.threads)
            whole.work.kernel_evaluations += len(exact[part]) * len(terms)
        variables["gradient"][places] = exact
        whole.refresh_state()
        return np.abs(exact - chosen["gradient"])


def exact_gradients(
    matrix: KernelMatrix, support: np.ndarray, chosen: np.ndarray, threads: int
) -> np.ndarray:
    """Compute the gradients of `chosen`, with only a part of the `support` in float64 at a time."""
    length = max(matrix.widened_rows, len(chosen) // 2)
    sums = np.zeros(len(chosen))
    for terms in np.split(support, range(length, len(support), length)):
        exact, ids = matrix.exact_for(np.concatenate([terms["row"], chosen["row"]], dtype=np.int64))
        expansion = Expansion(exact, ids[: len(terms)], terms["coef"][None], [len(terms)])
        sums += expansion.at_samples(ids[len(terms) :], threads).ravel()
    return chosen["linear_term"] - sums
