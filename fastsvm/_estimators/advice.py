"""Say why a fit fell short of `tol`, and what to do about it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._data.statistics import column_ranges
from fastsvm._solver.problem import Outcome

_LARGE_C = 1e4
_DWARFS = 100.0


def scaling_advice(X: Any) -> str | None:
    """Name the column that dwarfs the others, or the size of them all, if that is a problem."""
    if len(X.shape) != 2:
        return None
    columns, least, greatest = column_ranges(X)
    sizes = np.maximum(np.abs(least), np.abs(greatest))
    if not sizes.any():
        return None
    worst = int(sizes.argmax())
    others = np.delete(sizes, worst)
    usual = np.median(others[others > 0]) if others.any() else sizes[worst]
    found = f"Column {columns[worst]} reaches {sizes[worst]:.3g}"
    if sizes[worst] > _DWARFS * usual:
        found += f", which dwarfs the others ({usual:.3g})"
    elif sizes[worst] <= _DWARFS:
        return None
    return f"{found}: scale the features, for example with StandardScaler."


def shortfall(
    estimator: Any,
    X: Any,
    outcome: Outcome,
    gap: float,
    rule: tuple[float, int],
    measure: str = "KKT gap",
) -> str:
    """Return the text of a ConvergenceWarning.

    `rule` is tol and max_iter, and `X` is None if it does not hold features.
    """
    reason = {
        Outcome.ROUNDING: "float64 cannot resolve the problem any further",
        Outcome.STALLED: "the solver was no longer making useful progress",
        Outcome.MAX_ITER: f"it reached max_iter={rule[1]}",
        Outcome.MAX_TIME: f"it reached max_time={estimator.max_time}",
    }[outcome]
    cures = [scaling_advice(X) if X is not None else None]
    if _LARGE_C <= getattr(estimator, "C", 0) < np.inf:
        cures.append(f"C={estimator.C:g} is very large: try a smaller C, with scaled features.")
    if outcome >= Outcome.MAX_ITER:
        cures.append(f"Raise {outcome.name.lower()} to go further.")
    elif hasattr(estimator, "nu") and hasattr(estimator, "class_weight") and gap > 1e-7:
        cures.append(
            f"The margin vanishes at nu={estimator.nu:g}: the classes overlap, so raise nu."
        )
    elif gap < 1e-7 or not any(cures):
        cures.append("Use a larger tol, a smaller C, or a scale that keeps the values moderate.")
    stop = f"{type(estimator).__name__} stopped with a {measure} of {gap:.3g}"
    return f"{stop}, short of tol={rule[0]:g}, because {reason}. {' '.join(filter(None, cures))}"
