"""A level is a set of variables whose gradients are kept current while the others rest.

The problem is the top level, and shrinking makes smaller ones below it. A small level is one block.
A large one cuts a block from its worst violators, optimises that, and applies the moves.
"""

from __future__ import annotations

import math

import numpy as np

from fastsvm._compile.simd import aligned_empty
from fastsvm._gram.interface import Source
from fastsvm._gram.layout import whole_strips
from fastsvm._runtime.threads import run_tasks, threads_for, touch_pages
from fastsvm._solver import update
from fastsvm._solver.block import Block, block_sizes, whole_limit
from fastsvm._solver.cache import REQUEST, Held, RowCache, look_up
from fastsvm._solver.problem import Work
from fastsvm._solver.selection import Violators
from fastsvm._solver.state import Survey, are_free, survey
from fastsvm._solver.stepper import Stepper

# A block is optimised until its gap is this share of the level's. Where most variables lie
# outside it, they would undo finer work.
_BLOCK_GAP_SHARE, _LARGE_LEVEL_GAP_SHARE, _LARGE_LEVEL = 0.1, 0.3, 8192
_WHOLE_GAP_SHARE = 1e-4  # float32 steering drifts, so even a whole level settles this often
_COPY_FROM_COST = 2.0  # nanoseconds an entry, from which picking out cached ones is faster
_READ_COST = 0.2
_TASK_NANOSECONDS = 1e7


class Level:
    """Variables, and the state of each group after the last `settle`."""

    def __init__(self, block: Block, variables: np.ndarray, groups: int, work: Work) -> None:
        self.source, self._block = block.source, block
        self.variables, self.groups, self.work = variables, groups, work
        self.surveys: list[Survey] = []

    @property
    def gap(self) -> float:
        """The KKT gap."""
        return max(state.highest - state.lowest for state in self.surveys)

    @property
    def objective(self) -> float:
        """The dual objective, if this is the top level."""
        return sum(state.objective for state in self.surveys)

    @property
    def free(self) -> int:
        """How many variables lie between their bounds."""
        return sum(state.free for state in self.surveys)

    @property
    def doubt(self) -> float:
        """The likely largest error that rounded kernel values put in a gradient."""
        return self.source.rounding * sum(state.mass for state in self.surveys)

    def resurvey(self) -> None:
        """Refresh `surveys` from the gradients."""
        self.surveys = [survey(self.variables, group) for group in range(self.groups)]
        if not math.isfinite(self.objective):
            raise ValueError("The kernel gives NaN, or its sums overflow float64. Scale the data.")

    def settle(self, candidates: np.ndarray) -> None:
        """Apply the moves of the variables at `candidates` to all gradients."""
        raise NotImplementedError

    def improve(self, stepper: Stepper, violators: Violators, goal: float) -> None:
        """Make one bounded round of progress towards a gap of `goal`."""
        raise NotImplementedError

    def is_worth_shrinking(self, remaining: int) -> bool:
        """Whether going on with `remaining` variables repays the change."""
        raise NotImplementedError

    def shrunk(self, places: np.ndarray) -> Level:
        """Return a level with a copy of the variables at `places`."""
        raise NotImplementedError


class WholeLevel(Level):
    """A level that is one block, whose tile serves as its cache."""

    def __init__(
        self,
        block: Block,
        variables: np.ndarray,
        groups: int,
        work: Work,
        held: Held | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__(block, variables, groups, work)
        block.load(variables["row"], held, are_free(variables), threads)
        self._counted = self._rounds = 0

    def settle(self, candidates: np.ndarray | None = None) -> None:
        self._block.settle(self.variables)
        computed = self._block.rows_computed - self._counted
        self._counted += computed
        self.work.kernel_evaluations += computed * len(self.variables)
        self.work.cache_misses += computed
        self.resurvey()

    def improve(self, stepper: Stepper, violators: Violators, goal: float) -> None:
        iterations, rows = self.work.iterations, self._block.rows_computed
        goal = max(goal, self.gap * _WHOLE_GAP_SHARE)
        stepper.optimise(self._block, self.variables, self.surveys, goal)
        requests = 2 * (self.work.iterations - iterations)
        self.work.cache_hits += max(0, requests - (self._block.rows_computed - rows))
        self._rounds += 1
        self.settle()

    def is_worth_shrinking(self, remaining: int) -> bool:
        count = len(self.variables)
        return self._rounds > 0 and count > 128 and remaining <= count // 2

    def shrunk(self, places: np.ndarray) -> Level:
        common = self._block.half, self.variables.take(places), self.groups, self.work
        return WholeLevel(*common, self._block.held(places))


class CachedLevel(Level):
    """A level that is optimised a block at a time, with its kernel rows in an LRU cache.

    The levels below it use the same block, since fresh memory is slow to touch.
    """

    def __init__(
        self,
        block: Block,
        variables: np.ndarray,
        groups: int,
        work: Work,
        memory: np.ndarray,
        threads: int,
    ) -> None:
        super().__init__(block, variables, groups, work)
        source, self._memory, self._threads = block.source, memory, threads
        used = np.zeros(len(source.X), bool)
        used[variables["row"]] = True
        self._ids = np.flatnonzero(used)
        self._key_of_row = np.cumsum(used) - 1
        self._keys = self._key_of_row.take(variables["row"])
        count = len(self._ids)
        self._columns = source.columns(self._ids)
        self._cache = RowCache.over(memory, count, whole_strips(count), self._ids[:0])
        self._products = aligned_empty(whole_strips(count), np.float64)
        self._products[:], self._changes = 0, np.zeros(count)
        self._size, self._largest_size = block_sizes(source)
        self._young, self._busy = self._ids[:0], False
        self._reuses_rows = source.cost > _COPY_FROM_COST

    def settle(self, candidates: np.ndarray) -> None:
        requests = np.empty(len(candidates), REQUEST)
        moves = self.variables, self._keys, candidates, self._changes, requests
        requests = requests[: update.collect_moves(*moves)]
        for start in range(0, len(requests), self._columns.most_rows):
            self._apply(requests[start : start + self._columns.most_rows])
        update.subtract_products(self.variables, self._keys, self._products)
        self.resurvey()

    def _apply(self, requests: np.ndarray) -> None:
        missing, held = np.empty(len(requests), np.int64), len(self._cache.keys())
        misses = look_up(self._cache, requests, missing)
        touch_pages(self._cache.rows[held : requests["slot"].max() + 1].ravel(), self._threads)
        self.work.cache_misses += misses
        self.work.cache_hits += len(requests) - misses
        self.work.kernel_evaluations += misses * len(self._ids)
        evaluator, missing = self._columns.serve(missing[:misses])
        length, source = len(self._products), self.source
        nanoseconds = length * (misses * source.cost + len(requests) * _READ_COST)
        threads = threads_for(nanoseconds, self._threads)
        pieces = threads * min(4, 1 + int(nanoseconds / 1e6)) if threads > 1 else 1
        width = whole_strips(-(-length // max(pieces, int(nanoseconds / _TASK_NANOSECONDS))))

        def add_piece(start: int) -> None:
            stop, tile = min(start + width, length), source.new_tile()
            rows = evaluator, missing, requests, self._cache.rows
            update.add_requests(*rows, start, stop, tile, *source.tile_shape, self._products)

        run_tasks(add_piece, range(0, length, width), threads)

    def improve(self, stepper: Stepper, violators: Violators, goal: float) -> None:
        # Keeping the youngest free variables stops successive blocks from undoing each other.
        fresh = violators.worst(self._size - len(self._young), beside=self._young)
        by_age = np.concatenate([self._young, fresh])
        places = np.sort(by_age)  # so that memory is read in order
        chosen, before = self.variables.take(places), self.variables["coef"][places]
        ahead = slice(None) if self._busy else np.searchsorted(places, self._young)
        self._block.load(chosen["row"], self._held(self._keys[places]), ahead, self._threads)
        # Aiming below the goal avoids a string of rounds that each only just miss it.
        share = _BLOCK_GAP_SHARE if len(self.variables) < _LARGE_LEVEL else _LARGE_LEVEL_GAP_SHARE
        stepper.optimise(self._block, chosen, self.surveys, max(goal / 2, self.gap * share))
        self.work.kernel_evaluations += self._block.rows_computed * len(places)
        self.variables["coef"][places] = chosen["coef"]
        self._learn_from(by_age, np.searchsorted(places, by_age), chosen, before)
        self.settle(places)

    def _learn_from(
        self, by_age: np.ndarray, order: np.ndarray, block: np.ndarray, before: np.ndarray
    ) -> None:
        """Shape the next block by what this one's coefficients did."""
        coef, lower, upper = block["coef"], block["lower"], block["upper"]
        moved = coef != before
        self._young = by_age[are_free(block)[order]][-3 * self._size // 4 :]
        self._busy = moved.sum() > 0.6 * len(block)
        newcomers = (moved & ((before == lower) | (before == upper))).sum()
        # Once the same variables keep moving, their rows are cached and a larger tile is cheap.
        if self._busy and newcomers < moved.sum() / 8:
            self._size = min(2 * self._size, self._largest_size)

    def is_worth_shrinking(self, remaining: int) -> bool:
        count, source = len(self.variables), self.source
        if source.serves_single_rows and remaining <= min(whole_limit(source), 3 * count // 4):
            return True
        # Costly rows computed below would have to be computed again at full length.
        return remaining <= count // 4 and (count > 4096 or not self._reuses_rows)

    def shrunk(self, places: np.ndarray) -> Level:
        common = self._block, self.variables.take(places), self.groups, self.work
        if len(places) <= whole_limit(self.source):
            return WholeLevel(*common, self._held(self._keys[places]), self._threads)
        child = CachedLevel(
            *common, self._lend(len(places) * whole_strips(len(places))), self._threads
        )
        if (held := self._held(self._key_of_row[child._ids])) is not None:
            child._inherit(held)
        return child

    def _held(self, keys: np.ndarray) -> Held | None:
        return Held(self._cache.rows, self._cache.slot_of, keys) if self._reuses_rows else None

    def _lend(self, wanted: int) -> np.ndarray:
        """Return the memory that the cache has not used, giving up as much as half if need be."""
        length, held = len(self._products), self._cache.keys()
        kept = (len(self._memory) - min(wanted, len(self._memory) // 2)) // length
        if kept < len(held):
            self._cache = RowCache.over(self._memory, len(self._ids), length, held[:kept])
        return self._memory[min(kept, len(held)) * length :]

    def _inherit(self, held: Held) -> None:
        """Start the cache with the rows that the level above already has."""
        keys = held.copy_to(self._cache.rows)
        self._cache = RowCache.over(self._memory, len(self._ids), len(self._products), keys)


def top_level(
    source: Source, variables: np.ndarray, groups: int, cache_bytes: int, threads: int
) -> Level:
    """Return the level for a whole problem, whose cache and all below it fit in `cache_bytes`."""
    count = len(variables)
    if count <= whole_limit(source):
        return WholeLevel(Block(source, count), variables, groups, Work())
    block = Block(source, min(count, max(block_sizes(source))))
    items = min(cache_bytes // source.dtype.itemsize, 3 * count * whole_strips(count) // 2)
    while True:
        try:
            memory = aligned_empty(items, source.dtype)
        except MemoryError:  # cache_size is a ceiling, and may exceed what the machine will promise
            items //= 4
        else:
            return CachedLevel(block, variables, groups, Work(), memory, threads)
