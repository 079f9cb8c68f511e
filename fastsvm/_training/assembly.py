"""Turn a `Strategy` into the solver's `Method`, and into words for the user."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.matrices import StoredMatrix
from fastsvm._runtime.monitor import Monitor
from fastsvm._shortcuts.choosers import Neighbourhood, SpreadOut
from fastsvm._shortcuts.coordinates import start_by_coordinates
from fastsvm._shortcuts.copies import merge_copies
from fastsvm._shortcuts.local.sweeps import sweep_neighbourhoods
from fastsvm._shortcuts.local.updater import local_updater
from fastsvm._shortcuts.pivots import Pivots
from fastsvm._shortcuts.proximal.rescues import OnApproximateFeatures, OnFeatures
from fastsvm._shortcuts.subsample import start_from_subsample
from fastsvm._solver.method import Method
from fastsvm._training.strategy import Facts, Strategy, choose

#: The helper behind each switch of a strategy, in the order in which the solver tries them.
_STARTS = {
    "merge_copies": merge_copies,
    "coordinates": start_by_coordinates,
    "subsample": start_from_subsample,
    "sweeps": sweep_neighbourhoods,
}
_RESCUES = {"on_features": OnFeatures, "on_approximate_features": OnApproximateFeatures}
_CHOOSERS = {"neighbourhood_sets": Neighbourhood, "spread_sets": SpreadOut}


def _switched_on(strategy: Strategy, helpers: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(helper for switch, helper in helpers.items() if getattr(strategy, switch))


def method_of(
    strategy: Strategy, matrix: KernelMatrix, facts: Facts, forced: Strategy, monitor: Monitor
) -> Method:
    """Return the `Method` that applies a strategy to `matrix`.

    `matrix` is the strategy's own, or a stored part of it. `facts.settings` must have the threads
    and the share of the cache that the solver using this method will get.
    """

    def in_float64() -> Method:
        monitor.note("Float32 kernel values cannot meet tol here, so the fit goes on in float64.")
        exact = facts._replace(matrix=matrix.exact)
        again = choose(exact, forced._replace(local=False, stored_gram=False))
        return method_of(again, again.matrix, exact, forced, monitor)

    method = Method(
        matrix=matrix,
        sizes=strategy.sizes,
        in_float64=in_float64,
        rows_are_costly=bool(strategy.rows_are_costly),
        is_lone=len(facts.pairs.sides) == 1,
        copies_cached=bool(strategy.copies_cached),
        fills_cache=not matrix.is_compiled
        or (facts.pairs.are_columns and not strategy.stored_gram),
        conjugate=bool(strategy.conjugate),
        starts=_switched_on(strategy, _STARTS),
        rescues=_switched_on(strategy, _RESCUES),
        refiner=partial(Pivots, early=bool(strategy.early_pivots)) if strategy.pivots else None,
        choosers=tuple(chooser(monitor) for chooser in _switched_on(strategy, _CHOOSERS)),
    )
    if strategy.local:
        return method._replace(
            updater=partial(local_updater, strategy.matrix, facts.settings.threads)
        )
    return method


def _source_of_values(strategy: Strategy) -> str:
    if isinstance(strategy.matrix, StoredMatrix):
        return "read from the Gram matrix"
    if not strategy.matrix.is_compiled:
        return "computed by your function"
    rows = "dense rows"
    if strategy.sparse_rows or strategy.integer_levels:
        rows = "sparse rows" if strategy.sparse_rows else "rows of 16-bit integers"
    return f"computed in {'float32' if strategy.float32 else 'float64'} from {rows}"


def _keeping_of_values(strategy: Strategy, facts: Facts) -> str:
    if strategy.local:
        return "only between rows that lie near each other"
    if strategy.stored_rows:
        is_all = strategy.stored_rows == len(facts.pairs.rows)
        return "once, and stored" if is_all else "for a few classes at a time, and stored"
    return "as they are needed"


def in_words(strategy: Strategy, facts: Facts) -> str:
    """Describe a strategy for `verbose`. A shortcut adds a line of its own when it runs."""
    pairs, rows = len(facts.pairs.sides), len(facts.pairs.rows)
    problems = f"{rows} rows" if pairs == 1 else f"{pairs} pairs of classes, on {rows} rows"
    solver = "SMO works on a part of the rows at a time"
    if facts.variables <= strategy.batch_limit:
        solver = "SMO begins on each problem in one compiled call"
    values = f"{_source_of_values(strategy)}, {_keeping_of_values(strategy, facts)}"
    return f"Fitting {problems}. Kernel values are {values}. {solver}."
