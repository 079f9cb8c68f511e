"""Float32 rows are a speed-up that has to be earned: who may try them, and the float64 check."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import Matrix, Narrow
from fastsvm._gram.expansion import Expansion
from fastsvm._gram.formula import Formula
from fastsvm._gram.interface import FLOAT64, Source
from fastsvm._gram.source import bind, bind_in_float32
from fastsvm._solver.level import Level
from fastsvm._solver.selection import Violators

#: With float32 rows the solver aims at this share of `tol`, which leaves room for their error.
FLOAT32_AIM = 0.8
#: Float64 gradients are updated many times over, so their error may be this many times `doubt`.
DRIFT = 30.0

_FLOAT32_FROM_ROWS = 400
_FLOAT32_FROM_TOL = 5e-5
_PROBES = 48
_PROBE_SAFETY = 6.0


def choose_source(formula: Formula, X: Matrix | Narrow, tol: float, largest_box: float) -> Source:
    """Bind in float32 if the problem is large enough to gain, and tame enough to allow it."""
    if len(X) >= _FLOAT32_FROM_ROWS and tol >= _FLOAT32_FROM_TOL and largest_box < np.inf:
        source = bind_in_float32(formula, X)
        is_tame = source.rounding * source.largest_size * largest_box < 10 * tol
        return source if is_tame else source.exact
    return bind(formula, X, FLOAT64)


def _exact_sums(source: Source, terms: np.ndarray, at: np.ndarray, threads: int) -> np.ndarray:
    """Return sum(coef k(row, x)) over the variables `terms`, for the row x of each of `at`."""
    exact, ids = source.exact_for(np.concatenate([terms["row"], at["row"]], dtype=np.int64))
    expansion = Expansion(exact, ids[: len(terms)], terms["coef"][None], [len(terms)])
    return expansion.at_samples(ids[len(terms) :], threads).ravel()


def _exact_gradients(
    source: Source, support: np.ndarray, chosen: np.ndarray, threads: int
) -> np.ndarray:
    """Compute the gradients of `chosen`, with only a part of the `support` in float64 at a time."""
    length = max(source.widened_rows, len(chosen) // 2)
    parts = np.split(support, range(length, len(support), length))
    return chosen["target"] - sum(_exact_sums(source, part, chosen, threads) for part in parts)


def recheck(level: Level, doubt: float, allowed: float, threads: int) -> float:
    """Recompute in float64 the gradients that could decide the gap; return the doubt that remains.

    `doubt` is cautious, so when it casts suspicion on many, a few probes first measure the errors
    that really occur. If those leave the gap within `allowed`, the rest are spared.
    """
    variables = level.variables
    support = variables.take(np.flatnonzero(variables["coef"]))

    def correct(places: np.ndarray) -> np.ndarray:
        chosen = variables.take(places)
        exact = _exact_gradients(level.source, support, chosen, threads)
        variables["gradient"][places] = exact
        level.work.kernel_evaluations += len(places) * len(support)
        return np.abs(exact - chosen["gradient"])

    suspects = Violators(variables, level.surveys, 2 * doubt).all()
    if len(suspects) > 2 * _PROBES:
        sizes = variables["size"][suspects]
        by_size = np.argsort(sizes, kind="stable")
        probes = by_size[np.linspace(0, len(suspects) - 1, _PROBES).astype(np.int64)]
        errors = correct(suspects[probes]) / np.maximum(sizes[probes], 1e-3 * sizes.max() + 1e-300)
        doubt = min(doubt, _PROBE_SAFETY * errors.max() * sizes.max())
        level.resurvey()
        if level.gap + 2 * doubt <= allowed:
            return doubt
        suspects = Violators(variables, level.surveys, 2 * doubt).all()
    correct(suspects)
    level.resurvey()
    return 0.0
