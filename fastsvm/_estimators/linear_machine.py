"""What the linear estimators share: solving several problems on threads, and predicting."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastsvm._data.algebra import product, product_with_rows
from fastsvm._data.checks import densified, is_sparse
from fastsvm._data.matrix import Matrix, MatrixLike, stored_values
from fastsvm._errors import ConvergenceWarning, warn
from fastsvm._estimators.base import Estimator, fitted, stats_without_kernel
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.schema import State
from fastsvm._linear.progress import Progress
from fastsvm._model.streaming import Finish, run_lengths, stream
from fastsvm._parameters import (
    BOOLEAN,
    POSITIVE,
    Seed,
    integer,
    one_of,
    random_source,
    with_constructor,
)
from fastsvm._runtime.cores import thread_count
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._runtime.threads import checkpoint, run_tasks, threads_for
from fastsvm._training.advice import shortfall

_NANOSECONDS_A_VALUE = 10  # of X: about the least that a solve spends outside Python
_RUN_VALUES = 2**20  # 8 MB of buffers for one run of rows

#: For each problem of a fit, its w and its dual coefficients if a solver had those.
Starts = dict[int, tuple[np.ndarray, np.ndarray | None]]


@with_constructor
class LinearMachine(Estimator):
    """The base of the linear machines, whose whole model is `coef_` and `intercept_`."""

    _rules = RULES | {
        "C": POSITIVE,
        "dual": BOOLEAN | one_of("auto"),
        "fit_intercept": BOOLEAN,
        "intercept_scaling": POSITIVE,
        "max_iter": integer(0),
    }
    _stored = "coef_", "intercept_", "_walks"
    _starts: ClassVar[Starts | bool] = False  # see `starting_from`
    C: float = 1.0
    tol: float = 1e-4
    max_iter: int = 1000
    random_state: Seed = None
    coef_: MatrixLike = fitted()
    intercept_: MatrixLike = fitted()

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)  # which users may have set by hand

    def _stopping_rule(self) -> tuple[float, int]:
        return float(self.tol), int(self.max_iter)

    def _solve_each(
        self, X: Matrix, count: int, shape: Any, solve: Callable[[int, Progress, int], None]
    ) -> tuple[np.ndarray, State]:
        """Run `solve(k, progress, seed)` for `count` problems; return their w, and what it cost."""
        monitor = Monitor(
            self.max_time, bool(self.verbose), self._stopping_rule()[0], "duality gap"
        )
        source = np.random if self.random_state is None else random_source(self.random_state)
        seeds = source.randint(2**31 - 1, size=count).tolist()
        weights, reports = np.empty((count, *np.atleast_1d(shape))), []

        def work(k: int) -> None:
            monitor.begin(1.0)
            progress = Progress(*self._stopping_rule(), monitor, shape)
            if isinstance(starts := self._starts, dict) and k in starts:
                progress.w, progress.coef = starts[k]
            # `Progress` refuses an objective that has overflowed, and keeps the best point so far.
            with np.errstate(all="ignore"), monitor.abandoning_when_overdue():
                checkpoint()
                solve(k, progress, seeds[k])
            weights[k] = progress.w
            if isinstance(starts, dict):
                starts[k] = progress.w, progress.coef
            reports.append((progress.iterations, progress.gap, Outcome(progress.outcome or 0)))
            monitor.finish()

        monitor.expect(count)
        nanoseconds = _NANOSECONDS_A_VALUE * len(stored_values(X))
        run_tasks(work, range(count), threads_for(nanoseconds, thread_count(self.n_jobs)))
        return weights, self._sum_up(X, reports, monitor)

    def _sum_up(self, X: Matrix, reports: list[Any], monitor: Monitor) -> State:
        """Warn if some problem fell short, and return the attributes that say what they cost."""
        iterations, gaps, outcomes = zip(*reports or [(0, 0.0, Outcome.CONVERGED)])
        gap, outcome, rule = float(max(gaps)), max(outcomes), self._stopping_rule()
        monitor.report(gap, last=True)
        converged = outcome == Outcome.CONVERGED
        if not converged:
            text = shortfall(
                type(self).__name__,
                X,
                outcome,
                gap,
                tol=rule[0],
                max_iter=rule[1],
                max_time=self.max_time,
                C=self.C,
                measure="relative duality gap",
            )
            warn(text, ConvergenceWarning)
        stats = stats_without_kernel(sum(iterations), gap, converged, monitor.seconds)
        return {"n_iter_": max(iterations), "fit_stats_": stats}

    def _apply(self, X: MatrixLike, finish: Finish) -> np.ndarray:
        """Return `finish` of the decision values. Users may have replaced `coef_`."""
        rows = self._open_for_prediction(X)
        coef = self.coef_ if is_sparse(self.coef_) else np.atleast_2d(np.asarray(self.coef_, float))
        if coef.ndim != 2 or coef.shape[1] != rows.shape[1]:
            raise ValueError(
                f"coef_ has shape {np.shape(self.coef_)}, but X has {rows.shape[1]} features."
            )
        has_sparse_rows = is_sparse(X)
        filled = X.nnz // rows.shape[0] if has_sparse_rows else min(coef.shape[1], 1000)
        run = max(1, _RUN_VALUES // (coef.shape[0] + filled))
        multiply: Callable[[Any], np.ndarray] = partial(product_with_rows, coef)
        if not has_sparse_rows or X.nnz > coef.shape[1] // 4:  # most of coef_ is needed anyway
            planes = np.asarray(densified(coef).T, order="C" if has_sparse_rows else "K")
            multiply = partial(product, dense=planes)
        lengths = run_lengths(run, run)
        return stream(rows, lambda X: multiply(X) + self.intercept_, finish, lengths, self.n_jobs)


@contextlib.contextmanager
def starting_from(estimator: object, starts: Starts) -> Iterator[None]:
    """Have a fit begin at `starts`, which are from the same data, and leave its own there.

    Only `LinearSVC` and `LinearSVR` themselves can, since a subclass may change the data.
    """
    if not (type(estimator).__module__ == "fastsvm" and hasattr(estimator, "dual")):
        yield
        return
    vars(estimator)["_starts"] = starts
    try:
        yield
    finally:
        del vars(estimator)["_starts"]
