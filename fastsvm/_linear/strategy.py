"""The one place that chooses how a binary linear problem is solved."""

from __future__ import annotations

from typing import NamedTuple

from fastsvm._gram.costs import MOST_HESSIAN_FEATURES
from fastsvm._linear.design import Design
from fastsvm._linear.directions import Newton
from fastsvm._linear.dual import descend_dual
from fastsvm._linear.lasso import descend_lasso
from fastsvm._linear.loss import Loss
from fastsvm._linear.primal import descend_primal
from fastsvm._linear.progress import Progress

_TALL = 3  # with so many rows for each feature, Newton's method wins even with many features
_DUAL_PASSES = 30  # after so many passes over the data, Newton's method finishes sooner
_MOST_COMPILED_PRODUCTS = (
    200_000  # for one Hessian; beyond this, blocked products repay their calls
)


class LinearStrategy(NamedTuple):
    """How a problem is solved. In one that a test forces, None leaves a switch to `choose`."""

    #: Whether coordinate descent on the dual comes first, and for how many passes at most.
    starts_in_dual: bool | None = None
    dual_passes: int | None = None
    #: Whether Newton's method runs as one compiled call, which spares a small problem its Python.
    compiled_newton: bool | None = None
    #: Whether the penalty is the L1 norm, which has a coordinate descent of its own.
    is_lasso: bool = False

    def in_words(self) -> str:
        """Describe it for `verbose`."""
        if self.is_lasso:
            return "Fitting by coordinate descent on the features."
        if self.starts_in_dual:
            return "Fitting by coordinate descent on the rows, then by Newton's method if need be."
        return "Fitting by Newton's method."


def choose(
    design: Design, loss: Loss, dual: bool | str, is_lasso: bool, forced: LinearStrategy | None
) -> LinearStrategy:
    """Return the strategy for a problem, given the user's `dual`."""
    rows, size = design.count, design.size
    has_many_features = size > min(rows, max(MOST_HESSIAN_FEATURES, rows // _TALL))
    is_newton_slow = has_many_features or size > MOST_HESSIAN_FEATURES
    starts_in_dual = bool((has_many_features or not loss.is_smooth) if dual == "auto" else dual)
    dual_passes = _DUAL_PASSES * (10 if is_newton_slow else 1)
    compiled_newton = (rows + size) * size**2 <= _MOST_COMPILED_PRODUCTS
    chosen = LinearStrategy(starts_in_dual, dual_passes, compiled_newton, is_lasso)
    if forced is None:
        return chosen
    switches = (own if given is None else given for own, given in zip(chosen[:-1], forced))
    return LinearStrategy._make([*switches, is_lasso])


def minimise(
    strategy: LinearStrategy,
    design: Design,
    loss: Loss,
    progress: Progress,
    seed: int,
) -> None:
    """Solve a problem, and leave the solution in `progress`."""
    progress.note(strategy.in_words)
    if strategy.is_lasso:
        descend_lasso(design, loss, progress, seed)
        return
    progress.finish_exactly_if_tiny(design.count * design.size)
    coef = None
    if strategy.starts_in_dual:
        passes, sweeps = strategy.dual_passes or 0, progress.remaining * 2 // 3
        coef = descend_dual(design, loss, progress, seed, passes, sweeps)
    if coef is None or progress.outcome is None:
        newton = Newton(design, bool(strategy.compiled_newton))
        descend_primal(design, loss, progress, newton, coef)
