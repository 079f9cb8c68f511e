"""The one place that chooses how a kernel machine is fitted.

`choose_matrix` binds the kernel to the rows, once for a fit. `choose` then turns the facts of the
problems into a `Strategy`. No choice depends on the number of threads, or on a thread's share of
the cache, since `n_jobs` must not change a result.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import Samples, value_count
from fastsvm._data.statistics import total_variance
from fastsvm._gram import costs
from fastsvm._gram.binding import Holding
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64, KernelMatrix
from fastsvm._gram.layout import STRIP
from fastsvm._gram.levels import LevelMatrix
from fastsvm._gram.matrices import TEXT_FROM_RARE_FEATURES, SparseMatrix, StoredMatrix
from fastsvm._model.model_kernels import ModelKernel
from fastsvm._shortcuts.local.matrix import LocalMatrix, as_local
from fastsvm._shortcuts.proximal.rescues import expected_nanoseconds
from fastsvm._solver.exact import has_weight_vector
from fastsvm._solver.method import one_set_limit
from fastsvm._solver.problem import Settings
from fastsvm._training.pair_index import PairIndex

#: With fewer rows than this, making a float32 copy of them costs more than it saves.
_FLOAT32_FROM_ROWS = 400
#: With a smaller `tol` than this, a float32 solution would nearly always fail the check in float64.
_FLOAT32_FROM_TOL = 5e-5
#: Float32 needs the unit of `tol` to be above this, or SMO's squared gradients could underflow.
_LEAST_FLOAT32_UNIT = 1e-10
#: Kernel rows count as costly if each entry needs this many feature values to be loaded. A row that
#: is computed alone then spends most of its time on loading them.
_COSTLY_FROM_LOADS = 96
#: If an entry takes more nanoseconds than this to compute, picking it out of the cache is faster.
_COPY_FROM_COST = 2.0
#: If an entry takes more nanoseconds than this, copying it from a stored Gram matrix is faster.
_STORE_FROM_COST = 1.5
#: Storing pays once the problems' blocks add up to this many times the Gram matrix. The factor is
#: above 1 because a problem needs only some of the entries in its block.
_STORE_FROM_REUSE = 1.4
#: With fewer pairs than this, storing for the sake of tiny pairs costs more in Python than it
#: saves.
_MANY_PAIRS = 500
#: The Gram matrix is stored in parts only if a group can hold this many of the largest class. With
#: larger classes, most kernel rows are never needed, so computing them all would be wasteful.
_CLASSES_A_GROUP = 3
#: A Python kernel's Gram matrix is stored only if no pair has more rows than this. In a larger
#: pair, computing only the rows that are needed saves more than the many calls cost.
_MOST_PYTHON_ROWS = 2500
#: The size of a stored part of a Gram matrix is at most this. With smaller parts, the blocks on the
#: diagonal are recomputed more often, and larger parts miss the CPU's caches.
PART_BYTES = 2**26
#: If a float32 entry takes fewer nanoseconds than this, the batch is worth using for problems of up
#: to twice the usual number of variables.
_CHEAP_ENTRY = 0.75
#: A class with a smaller share of the rows than this leaves most kernel rows unused.
_RARE_SHARE = 0.04
#: From this many columns of y, they need more kernel rows between them than the Gram matrix has.
_MANY_COLUMNS = 6
#: With fewer variables, the batch solves a linear kernel's problem before the driver has begun.
_COORDINATES_FROM = 1000
#: Coordinate descent may copy this many of X's values to float64, which take 16 MB.
_MOST_COPIED_VALUES = 2**21


class Strategy(NamedTuple):
    """How some problems are solved. `docs/architecture.md` explains each switch.

    A test or a benchmark can pass a strategy to force a path. A switch that is None is then left to
    `choose`, False turns it off, and True turns it on wherever it can work. A shortcut that is on
    still decides for itself when to run.
    """

    float32: bool | None = None
    sparse_rows: bool | None = None
    integer_levels: bool | None = None
    local: bool | None = None
    stored_gram: bool | None = None
    batch: bool | None = None
    batch_shrinking: bool | None = None
    batch_recheck: bool | None = None
    rows_are_costly: bool | None = None
    copies_cached: bool | None = None
    conjugate: bool | None = None
    merge_copies: bool | None = None
    coordinates: bool | None = None
    subsample: bool | None = None
    sweeps: bool | None = None
    spread_sets: bool | None = None
    neighbourhood_sets: bool | None = None
    on_features: bool | None = None
    on_approximate_features: bool | None = None
    pivots: bool | None = None
    early_pivots: bool | None = None
    sizes: costs.Sizes = costs.SIZES
    # The remaining fields follow from the switches, and cannot be forced.
    matrix: Any = None
    #: What is left of the cache, once the fit's other arrays have had their share.
    cache_bytes: int = 0
    #: How many rows of the Gram matrix are stored at a time, or zero if it is not stored.
    stored_rows: int = 0
    #: Whether the stored entries are computed in float64, and only then rounded to float32.
    is_rounded_once: bool = False
    #: Whether the batch reads the stored matrix in place, which needs each row to be one variable.
    is_read_in_place: bool = False
    #: Problems with at most this many variables go first to the batch (`_shortcuts/batch.py`).
    batch_limit: int = 0
    #: The most variables of a problem that the batch may finish in float64.
    recheck_limit: int = 0


AUTOMATIC = Strategy()
#: The names of the fields that turn a path on or off.
SWITCHES = Strategy._fields[: Strategy._fields.index("sizes")]


class Facts(NamedTuple):
    """What is known of some problems before they are solved."""

    matrix: KernelMatrix
    pairs: PairIndex
    settings: Settings
    rows: int  # the number of rows in the largest pair
    variables: int  # the number of variables in the largest pair
    models: int  # the number of models, which is more than one in a search
    box: float  # the width of the widest box, in the unit of `tol`
    has_folds: bool
    has_sums: bool  # whether the coefficients must have a sum other than zero
    is_timed: bool


def _or(forced: bool | None, rule: object) -> bool:
    return bool(rule) if forced is None else forced


def choose_matrix(
    kernel: ModelKernel, X: Samples, settings: Settings, box: float, unit: float, forced: Strategy
) -> KernelMatrix:
    """Bind a kernel to its rows: in float32 if they are many, and `tol` allows the rounding.

    `box` is the width of the largest box, and `unit` is what `tol` is measured in.
    """
    is_possible = unit > _LEAST_FLOAT32_UNIT and box < math.inf
    pays = len(X) >= _FLOAT32_FROM_ROWS and settings.tol >= _FLOAT32_FROM_TOL
    holding = Holding(forced.sparse_rows, forced.integer_levels)
    in_float32 = is_possible and _or(forced.float32, pays)
    matrix = kernel.training_matrix(X, in_float32, holding, settings.threads)
    if matrix.dtype != FLOAT32 or forced.float32:
        return matrix
    # One variable at its bound must not put far more error in a gradient than `tol` allows.
    is_tame = matrix.rounding * matrix.largest_norm * (box / unit) < 10 * settings.tol
    return matrix if is_tame else matrix.exact


def choose(facts: Facts, forced: Strategy = AUTOMATIC) -> Strategy:
    """Return the strategy for some problems, which obeys what is `forced` wherever it can."""
    matrix, sizes = facts.matrix, forced.sizes
    is_large = facts.variables >= sizes.large
    if is_large and forced.local is not False:
        matrix = as_local(matrix, facts.rows, sizes, bool(forced.local)) or matrix
    is_local, cache_bytes = type(matrix) is LocalMatrix, _cache_left(facts, matrix)
    coordinates = _starts_by_coordinates(facts, forced)
    if coordinates and facts.models == 1 == len(facts.pairs.sides) and not facts.has_folds:
        # Few kernel rows will be needed, and only the driver runs a start.
        forced = forced._replace(stored_gram=bool(forced.stored_gram), batch=bool(forced.batch))
    stored_rows = 0 if is_local else _stored_rows(facts, cache_bytes, forced)
    # The choices that follow are for the matrix that the solver will see.
    cost = costs.STORED_ENTRY if stored_rows else matrix.cost
    is_compiled = bool(stored_rows) or matrix.is_compiled
    rows_are_costly = not is_compiled or (not stored_rows and _are_rows_costly(matrix, forced))
    batch_limit = 0
    if is_compiled and forced.batch is not False:
        batch_limit = one_set_limit(sizes.tile_side(matrix.dtype), rows_are_costly)
        # Costly rows are all computed at once, so their problem must fit in one tile.
        if cost < _CHEAP_ENTRY and matrix.dtype == FLOAT32 and not rows_are_costly:
            batch_limit *= 2
    has_one_order = len(facts.pairs.sides) == 1 or facts.pairs.are_columns
    in_place = matrix.is_compiled and has_one_order and stored_rows == facts.variables
    if in_place and batch_limit and facts.pairs.are_columns:  # the batch then needs no tile
        batch_limit = facts.variables
    recheck_limit = _recheck_limit(matrix, forced) if batch_limit else 0
    proximal_cost = expected_nanoseconds(matrix.features, facts.variables)
    on_features = proximal_cost < math.inf and forced.on_features is not False
    usual_smo = costs.decomposition(facts.variables, cost)
    will_leap = on_features and costs.is_proximal_newton_favoured(proximal_cost, usual_smo)
    may_subsample = not will_leap and (facts.has_sums or not is_local)
    return Strategy(
        float32=matrix.dtype == FLOAT32,
        sparse_rows=type(matrix) is SparseMatrix,
        integer_levels=type(matrix) is LevelMatrix,
        local=is_local,
        stored_gram=stored_rows > 0,
        batch=batch_limit > 0,
        batch_shrinking=forced.batch_shrinking is not False,
        batch_recheck=recheck_limit > 0,
        rows_are_costly=rows_are_costly,
        copies_cached=not is_local and _or(forced.copies_cached, cost > _COPY_FROM_COST),
        conjugate=forced.conjugate is not False,
        merge_copies=is_large and forced.merge_copies is not False,
        coordinates=coordinates,
        subsample=is_large and _or(forced.subsample, may_subsample),
        sweeps=is_local and forced.sweeps is not False,
        spread_sets=forced.spread_sets is not False,
        neighbourhood_sets=not rows_are_costly and forced.neighbourhood_sets is not False,
        on_features=on_features,
        on_approximate_features=(
            is_compiled
            and proximal_cost == math.inf
            and forced.on_approximate_features is not False
        ),
        pivots=forced.pivots is not False,
        early_pivots=forced.early_pivots is not False,
        sizes=sizes,
        matrix=matrix,
        cache_bytes=cache_bytes,
        stored_rows=stored_rows,
        # Text has many features, so the error bound of a float32 sum over them is loose. Summing
        # in float64 costs little more. With many columns of y, it spares each its own recheck.
        is_rounded_once=matrix.rare_features >= TEXT_FROM_RARE_FEATURES or _has_many_columns(facts),
        is_read_in_place=in_place,
        batch_limit=batch_limit,
        recheck_limit=recheck_limit,
    )


def _has_many_columns(facts: Facts) -> bool:
    return facts.pairs.are_columns and len(facts.pairs.posed) >= _MANY_COLUMNS


def _starts_by_coordinates(facts: Facts, forced: Strategy) -> bool:
    """Whether coordinate descent will come near the optimum, which needs a moderate C."""
    features, variables = facts.matrix.features, facts.variables
    if features is None or not has_weight_vector(facts.matrix):
        return False
    if facts.has_sums or facts.box == math.inf:
        return False
    if forced.coordinates is not None or not _COORDINATES_FROM <= variables < forced.sizes.tall:
        return bool(forced.coordinates)
    is_copied = facts.rows < len(facts.pairs.rows) or not isinstance(features, np.ndarray)
    if is_copied and value_count(features) * facts.rows > _MOST_COPIED_VALUES * len(features):
        return False
    effective_c = facts.box * total_variance(features)
    return costs.is_coordinate_descent_favoured(effective_c, facts.rows, variables)


def _are_rows_costly(matrix: KernelMatrix, forced: Strategy) -> bool:
    return _or(forced.rows_are_costly, matrix.loads_an_entry >= _COSTLY_FROM_LOADS)


def _recheck_limit(matrix: KernelMatrix, forced: Strategy) -> int:
    """Return the most variables whose float64 rows cost less than the driver's Python would.

    The batch needs all of X in float64 for that, so X must be small.
    """
    if matrix.dtype != FLOAT32 or forced.batch_recheck is False:
        return 0
    if len(matrix.X) > matrix.upcast_rows(forced.sizes.upcast_values):
        return 0
    entry = 3 * matrix.cost  # in float64, and computed one row at a time
    return min(int((costs.DRIVER_CALL / entry) ** 0.5), forced.sizes.tile_side(FLOAT64))


def _cache_left(facts: Facts, matrix: KernelMatrix) -> int:
    """Return the bytes left for the cache once the fit's other arrays are paid for.

    Beside the cache, a fit is allowed 100 MB plus twice the size of its input. About half of that
    is for the solver's arrays, and the rest for the working copies of X. Any excess is taken from
    the cache, which always keeps a sixteenth of its size.
    """
    cache_bytes, surplus = facts.settings.cache_bytes, matrix.surplus_bytes()
    if facts.variables >= costs.SIZES.large:
        own = costs.solver_bytes(facts.variables * (1 + facts.has_folds), len(matrix.X))
        surplus += max(0, own - 50 * 2**20 - 8 * value_count(matrix.X))
    return cache_bytes - min(surplus, cache_bytes * 15 // 16)


def _stored_rows(facts: Facts, cache_bytes: int, forced: Strategy) -> int:
    """Return how many rows of the Gram matrix to store at a time, or zero to store none."""
    matrix, index = facts.matrix, facts.pairs
    if forced.stored_gram is False or isinstance(matrix, StoredMatrix):
        return 0
    count, room = len(index.rows), min(cache_bytes, facts.settings.most_stored)
    all_fit = count**2 * matrix.dtype.itemsize <= room
    # Under a time limit, a Python kernel is not stored, because a slow one could not be stopped
    # while it computes the Gram matrix.
    if not matrix.is_compiled:
        pays = (facts.rows <= _MOST_PYTHON_ROWS or index.are_columns) and not facts.is_timed
        return count if all_fit and _or(forced.stored_gram, pays) else 0
    # A text problem needs most of its kernel rows. The cheapest way to get them is to compute one
    # triangle of the symmetric Gram matrix. But a rare class draws few support vectors.
    is_text = matrix.rare_features >= TEXT_FROM_RARE_FEATURES and count >= _FLOAT32_FROM_ROWS
    has_rare_class = len(index.sizes) == 2 and index.sizes.min() < _RARE_SHARE * count
    if all_fit and is_text and not has_rare_class:
        return count
    if all_fit and _has_many_columns(facts):
        return count
    # Columns are computed in strips of `STRIP`, however few rows a pair has. Storing saves about
    # half of that work, so a tiny pair's entries count as more costly.
    padding = max(1, STRIP / 2 / facts.rows) if len(index.sides) >= _MANY_PAIRS else 1
    if not _or(forced.stored_gram, matrix.cost * padding > _STORE_FROM_COST):
        return 0
    rows = count if all_fit else math.isqrt(min(room, PART_BYTES) // matrix.dtype.itemsize)
    if rows < count and rows < 2 * _CLASSES_A_GROUP * index.sizes.max():
        return 0
    reuse = np.square(index.row_counts, dtype=float).sum() / count**2 * min(facts.models, 2)
    pays = reuse > _STORE_FROM_REUSE or _is_quicker_than_rounds(matrix, count, forced)
    return rows if _or(forced.stored_gram, pays) else 0


def _is_quicker_than_rounds(matrix: KernelMatrix, count: int, forced: Strategy) -> bool:
    """Whether a small problem is solved sooner by storing its Gram matrix.

    Without it, the driver would go through several working sets. They need fewer entries than one
    triangle of the matrix has, but each adds some overhead.
    """
    side = forced.sizes.tile_side(matrix.dtype)
    is_small = one_set_limit(side, _are_rows_costly(matrix, forced)) < count <= side
    return is_small and count * count * matrix.cost / 2 < costs.DRIVER_ROUNDS
