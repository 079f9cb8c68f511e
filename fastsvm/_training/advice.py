"""Say why a fit fell short of `tol`, and what to do about it."""

from __future__ import annotations

import numpy as np

from fastsvm._data.columns import label_totals
from fastsvm._data.matrix import Samples, is_table
from fastsvm._data.statistics import column_ranges
from fastsvm._errors import ConvergenceWarning
from fastsvm._model.pairs import class_pairs
from fastsvm._model.probability import FOLDS
from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.formulations import NuClassification
from fastsvm._training.builder import Fit
from fastsvm._training.spec import FitSpec, TrainingSet

#: A C from here up is beyond the range that searches usually find useful on scaled features.
_LARGE_C = 1e4
#: A column dwarfs the others if it is this many times the size of the median column. The others
#: then hardly count in a distance.
DWARFS = 100.0


def scaling_advice(X: Samples) -> str | None:
    """Advise scaling if one column dwarfs the others or all are large, or else return None."""
    if not is_table(X):
        return None
    columns, least, greatest = column_ranges(X)
    sizes = np.maximum(np.abs(least), np.abs(greatest))
    if not sizes.any():
        return None
    worst = int(sizes.argmax())
    others = np.delete(sizes, worst)
    usual = np.median(others[others > 0]) if others.any() else sizes[worst]
    found = f"Column {columns[worst]} reaches {sizes[worst]:.3g}"
    if sizes[worst] > DWARFS * usual:
        found += f", which dwarfs the others ({usual:.3g})"
    elif sizes[worst] <= DWARFS:
        return None
    return f"{found}: scale the features, for example with StandardScaler."


def shortfall(
    name: str,
    X: Samples,
    outcome: Outcome,
    gap: float,
    *,
    tol: float,
    max_iter: int,
    max_time: float | None,
    C: float,
    margin_nu: float | None = None,
    measure: str = "KKT gap",
) -> str:
    """Return the text of a ConvergenceWarning. `X` is None if it does not hold features."""
    reason = {
        Outcome.ROUNDING: "float64 cannot resolve the problem any further",
        Outcome.NO_MARGIN: "two classes have no margin, so their model is the larger of them",
        Outcome.STALLED: "the solver was no longer making useful progress",
        Outcome.MAX_ITER: f"it reached max_iter={max_iter}",
        Outcome.MAX_TIME: f"it reached max_time={max_time}",
    }[outcome]
    cures = [scaling_advice(X) if X is not None else None]
    if _LARGE_C <= C < np.inf:
        cures.append(f"C={C:g} is very large: try a smaller C, with scaled features.")
    if outcome >= Outcome.MAX_ITER:
        cures.append(f"Raise {outcome.name.lower()} to go further.")
    elif margin_nu is not None and (gap > 1e-7 or outcome == Outcome.NO_MARGIN):
        cures.append(f"The margin vanishes at nu={margin_nu:g}: the classes overlap, so raise nu.")
    elif gap < 1e-7 or not any(cures):
        cures.append("Use a larger tol, a smaller C, or a scale that keeps the values moderate.")
    stop = f"{name} stopped" + f" with a {measure} of {gap:.3g}," * bool(gap < np.inf)
    return f"{stop} short of tol={tol:g}, because {reason}. {' '.join(filter(None, cures))}"


def _require_attainable(spec: FitSpec, gap: float) -> None:
    """Raise if a fit with C=inf got stuck at a gap so large that its dual must be unbounded.

    A classifier's gap begins at 2, so the test for it is whether the gap has even halved.
    """
    if not gap < (1.0 if spec.task == "classifier" else 1e3 * spec.settings.tol):
        what = "separated" if spec.task == "classifier" else "fitted within the tube"
        raise ValueError(
            f"The data cannot be {what} with this kernel (it is not separable, at least in "
            "float64), so the hard margin C=inf has no solution. Use a finite C."
        )


def troubles(spec: FitSpec, data: TrainingSet, fit: Fit) -> list[tuple[str, type[Warning]]]:
    """Return the warnings that a fit deserves, or raise if its model is no use at all."""
    model, formulation = fit.model, spec.formulation
    found: list[tuple[str, type[Warning]]] = []
    if model.sigmoids is not None:
        if data.has_labels:
            smaller = label_totals(data.y, data.weights > 0).min(axis=1)
            smaller[smaller == 0] = np.inf  # a constant label needs no calibration
        else:
            sizes = np.bincount(data.y[data.weights > 0])
            smaller = sizes[class_pairs(len(sizes))].min(axis=1)
        if (smaller[model.sigmoids[:, 0] >= 0] < 2 * FOLDS).any():
            found.append(
                ("Some classes have too few rows to calibrate probabilities.", UserWarning)
            )
    if np.inf == formulation.C and fit.outcome in (Outcome.ROUNDING, Outcome.STALLED):
        _require_attainable(spec, fit.gap)
    if not (np.isfinite(model.dual_coef).all() and np.isfinite(model.intercept).all()):
        raise ValueError("The solution overflows float64. Scale the data, or lower C.")
    if fit.outcome != Outcome.CONVERGED:
        message = shortfall(
            spec.name,
            None if data.kernel.is_pairwise else data.X,
            fit.outcome,
            fit.gap,
            tol=spec.settings.tol,
            max_iter=spec.settings.max_iter,
            max_time=spec.max_time,
            C=formulation.C,
            margin_nu=formulation.nu if isinstance(formulation, NuClassification) else None,
        )
        if fit.subsample:
            rows, factor = fit.subsample
            message += f" The model is that of a random {rows} of the {data.given_shape[0]} rows"
            message += "." if factor == 1 else f", as if all had C={factor * formulation.C:.3g}."
        found.append((message, ConvergenceWarning))
    elif fit.fold_outcome >= Outcome.STALLED:
        limit = fit.fold_outcome.name.lower()
        cause = "stalled" if fit.fold_outcome == Outcome.STALLED else f"was cut short by {limit}"
        message = f"{spec.name} met tol, but a fold for its probabilities {cause}, so they are off."
        found.append((message, ConvergenceWarning))
    return found
