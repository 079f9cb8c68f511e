"""Sequential minimal optimisation of a block of variables whose kernel tile fits in scratch.

Each iteration moves b_i up and b_j down by (g_i - g_j) / (K_ii + K_jj - 2 K_ij), as far as their
boxes allow. i has the largest g that may rise, and j maximises the gain, (g_i - g_j)^2 over that
curvature, among those that may fall (Fan, Chen and Lin, JMLR 2005). Two groups take turns.

The search keeps its own gradient at the rows' precision, relative to the group's level. That only
steers: the true gradient is brought up to date in float64 from the moves.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import (
    absolute,
    fma,
    item,
    lane_max,
    lane_min,
    lane_numbers,
    lanes,
    load,
    load_like,
    maximum,
    minimum,
    splat,
    store,
    where,
    widen,
)
from fastsvm._gram.layout import Evaluator, fill, whole_strips


class Tile(NamedTuple):
    """A block's kernel rows, stored in the order in which they were first needed."""

    ids: np.ndarray  # the sample of each variable
    slots: np.ndarray  # where each variable's row is, or -1; the last item counts the rows
    rows: np.ndarray
    room: int  # rows beyond this many are computed but not kept


class Search(NamedTuple):
    """What the choice of pairs works with."""

    scratch: np.ndarray
    diagonal: np.ndarray  # of the source
    floor: float  # the least curvature that is believed


# The rows of a search's scratch. A barrier is 0 where a variable of its group may move that way,
# and infinite elsewhere, so that it is added to the gradient instead of branched on.
GRADIENT, DIAGONAL, RISE_BARRIER, FALL_BARRIER, SCRATCH_ROWS = 0, 1, 2, 4, 6

_SNAP = 1e-14  # a step that ends this close to a bound, in relative terms, ends on it


@inline
def tile_row(evaluator: Evaluator, tile: Tile, k: int, count: int) -> int:
    """Return the slot of variable k's row, computing it on first use."""
    slot = item(tile.slots, k)
    if slot < 0:
        slot = item(tile.slots, len(tile.slots) - 1)
        if slot < tile.room:
            store(tile.slots, k, slot)
            store(tile.slots, len(tile.slots) - 1, slot + 1)
        fill(evaluator, tile.ids[k : k + 1], 0, whole_strips(count), tile.rows[slot:])
    return slot


@inline
def has_room(tile: Tile) -> bool:
    """Whether the two rows of another iteration are sure to be kept."""
    return item(tile.slots, len(tile.slots) - 1) + 2 <= tile.room


@inline
def add_row(total: np.ndarray, factor: float, row: np.ndarray, count: int) -> None:
    """total += factor * row in float64, on the whole vectors that cover `count` items."""
    for c in range(0, count, lanes(row)):
        values = widen(load(row, c))
        store(total, c, fma(values, factor, load_like(total, c, values)))


@jit
def settle(evaluator: Evaluator, tile: Tile, variables: np.ndarray, products: np.ndarray) -> None:
    """Apply the block's pending moves to its own gradients."""
    count = len(variables)
    for k in range(whole_strips(count)):
        store(products, k, 0.0)
    for k in range(count):
        v = variables[k]
        if v.coef != v.settled:
            add_row(
                products, v.coef - v.settled, tile.rows[tile_row(evaluator, tile, k, count)], count
            )
            v.settled = v.coef
    for k in range(count):
        variables[k].gradient -= item(products, k)


@inline
def _set_barriers(scratch: np.ndarray, k: int, v: Any) -> None:
    store(scratch, (RISE_BARRIER + v.group, k), 0.0 if v.coef < v.upper else -np.inf)
    store(scratch, (FALL_BARRIER + v.group, k), 0.0 if v.coef > v.lower else np.inf)


@inline
def _prepare(variables: np.ndarray, diagonal: np.ndarray, levels: Any, scratch: np.ndarray) -> None:
    for k in range(0, whole_strips(len(variables)), lanes(scratch)):
        for row in range(SCRATCH_ROWS):
            blank = 0.0 if row < RISE_BARRIER else -np.inf if row < FALL_BARRIER else np.inf
            store(scratch, (row, k), splat(scratch, blank))
    for k in range(len(variables)):
        v = variables[k]
        store(scratch, (GRADIENT, k), v.gradient - (levels[1] if v.group else levels[0]))
        store(scratch, (DIAGONAL, k), item(diagonal, v.row))
        _set_barriers(scratch, k, v)


@inline
def _first_best(best: Any, starts: Any) -> int:
    """Return the first place that has the largest value, given where each lane's vector starts."""
    return int(lane_min(where(best < lane_max(best), np.inf, starts + lane_numbers(best))))


@inline
def _update_and_find_i(
    scratch: np.ndarray, count: int, group: int, rows: np.ndarray, i: int, j: int, step: float
) -> tuple[int, float]:
    """Apply the last step, made on the slots i and j, and find the highest g that may rise."""
    best = splat(scratch, -np.inf)
    starts = start = splat(scratch, 0.0)
    for c in range(0, count, lanes(scratch)):
        gradient = load(scratch, (GRADIENT, c))
        if step != 0:
            gradient = fma(load(rows, (j, c)) - load(rows, (i, c)), step, gradient)
            store(scratch, (GRADIENT, c), gradient)
        gradient = gradient + load(scratch, (RISE_BARRIER + group, c))
        starts, best = where(gradient > best, start, starts), maximum(gradient, best)
        start = start + lanes(scratch)
    return _first_best(best, starts), lane_max(best)


@inline
def _find_j(
    scratch: np.ndarray, count: int, group: int, row: np.ndarray, i: int, floor: float
) -> int:
    """Find the best partner for variable i, whose row is given, or -1."""
    highest, own = item(scratch, (GRADIENT, i)), item(scratch, (DIAGONAL, i))
    best = starts = start = splat(scratch, 0.0)
    for c in range(0, count, lanes(scratch)):
        slope = highest - load(scratch, (GRADIENT, c)) - load(scratch, (FALL_BARRIER + group, c))
        curvature = fma(load(row, c), -2.0, load(scratch, (DIAGONAL, c)) + own)
        gain = slope * absolute(slope) / maximum(curvature, floor)
        starts, best = where(gain > best, start, starts), maximum(gain, best)
        start = start + lanes(scratch)
    return _first_best(best, starts) if lane_max(best) > 0 else -1


@inline
def _lowest(scratch: np.ndarray, count: int, group: int) -> float:
    """Return the lowest g that may fall."""
    lowest = splat(scratch, np.inf)
    for c in range(0, count, lanes(scratch)):
        lowest = minimum(
            load(scratch, (GRADIENT, c)) + load(scratch, (FALL_BARRIER + group, c)), lowest
        )
    return lane_min(lowest)


@inline
def room(v: Any, direction: float) -> float:
    """How far a variable can go up (positive direction) or down."""
    return v.upper - v.coef if direction > 0 else v.coef - v.lower


@inline
def move(v: Any, change: float) -> None:
    """Change a coefficient, landing exactly on the bound that it reaches."""
    if room(v, change) - abs(change) <= _SNAP * abs(change):
        v.coef = v.upper if change > 0 else v.lower
    else:
        v.coef += change


@jit
def optimise(
    evaluator: Evaluator,
    tile: Tile,
    variables: np.ndarray,
    search: Search,
    groups: int,
    levels: tuple[float, float],
    goal: float,
    budget: int,
) -> int:
    """Move settled variables until their gap is at most `goal`; return the iterations taken.

    It also returns after `budget` iterations, or when the tile is full. Call again to go on.
    """
    count, rows, scratch, floor = len(variables), tile.rows, search.scratch, search.floor
    _prepare(variables, search.diagonal, levels, scratch)
    iterations = group = finished = slot_i = slot_j = 0
    step = 0.0
    while iterations < budget and finished < groups and has_room(tile):
        group = groups - 1 - group
        i, highest = _update_and_find_i(scratch, count, group, rows, slot_i, slot_j, step)
        step, finished = 0.0, finished + 1
        if highest == -np.inf:
            continue
        slot_i = tile_row(evaluator, tile, i, count)
        j = _find_j(scratch, count, group, rows[slot_i], i, floor)
        slope = highest - item(scratch, (GRADIENT, j)) if j >= 0 else 0.0
        if j < 0 or (slope <= goal and highest - _lowest(scratch, count, group) <= goal):
            continue
        slot_j = tile_row(evaluator, tile, j, count)
        curvature = 1.0 * item(rows, (slot_i, i)) - item(rows, (slot_i, j))
        curvature += 1.0 * item(rows, (slot_j, j)) - item(rows, (slot_j, i))
        step = slope / (curvature if curvature > floor else floor)
        up, down = variables[i], variables[j]
        step = step if step < room(up, 1.0) else room(up, 1.0)
        step = step if step < room(down, -1.0) else room(down, -1.0)
        move(up, step)
        move(down, -step)
        _set_barriers(scratch, i, up)
        _set_barriers(scratch, j, down)
        iterations, finished = iterations + 1, 0
    return iterations
