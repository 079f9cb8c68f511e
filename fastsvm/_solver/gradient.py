"""The gradient update g -= K (change of b), which uses the row cache and all the threads."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import aligned_empty, item, load, load_like, store, store_past_caches
from fastsvm._compile.simd import fma, lanes, upcast
from fastsvm._gram import costs
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._gram.layout import Evaluator, Scratch, fill, padded
from fastsvm._runtime.threads import run_tasks, threads_for
from fastsvm._solver.hooks import Everywhere, Reach
from fastsvm._solver.problem import Work
from fastsvm._solver.row_cache import REQUEST, HeldRows, RowCache, look_up
from fastsvm._solver.working_set import fill_rows

#: Once this share of a problem's kernel rows has been needed, most of the others will be too.
_AHEAD_FROM_SHARE = 0.15


class CachedUpdater:
    """The usual `Updater`, which computes kernel rows and keeps them in an LRU cache.

    A kernel row has one column for each distinct sample in `rows`. A sample's key is the number of
    its column, and also names its row in the cache.

    The cache lies in the flat array `memory`. With `copies_cached`, working sets and the caches of
    shrunk sets copy entries from it instead of computing them again.
    """

    #: Whether the row of a variable at a bound is cached too, as long as that evicts no other.
    fills_cache = False

    def __init__(
        self,
        matrix: KernelMatrix,
        rows: np.ndarray,
        memory: np.ndarray,
        threads: int,
        copies_cached: bool,
    ) -> None:
        self._matrix, self._memory, self._threads = matrix, memory, threads
        self._copies_cached, self._work_ahead = copies_cached, Work()
        self.reach: Reach = Everywhere()
        used = np.zeros(len(matrix.X), bool)
        used[rows] = True
        self._ids = np.flatnonzero(used)
        self._key_of_row = np.cumsum(used, dtype=np.int32) - np.int32(1)
        #: The column of each variable.
        self.keys = self._key_of_row.take(rows)
        self._columns = matrix.columns(self._ids)
        self._products = aligned_empty(padded(len(self._ids)), np.float64)
        self._products[:] = 0
        self._changes = np.zeros(len(self._ids))
        self._start_cache(self._ids[:0])

    @classmethod
    def within(
        cls, cache_bytes: int, matrix: KernelMatrix, rows: np.ndarray, threads: int, copies: bool
    ) -> CachedUpdater:
        """Make an updater with a cache of up to `cache_bytes`, or less if memory is short."""
        # One and a half times the Gram matrix is enough for every row, and for the caches of shrunk
        # sets as well.
        items = min(cache_bytes // matrix.dtype.itemsize, 3 * len(rows) * padded(len(rows)) // 2)
        while True:
            try:
                memory = aligned_empty(items, matrix.dtype)
            except MemoryError:
                items //= 4
            else:
                return cls(matrix, rows, memory, threads, copies)

    def _start_cache(self, keys: np.ndarray) -> None:
        self._cache = RowCache.over(self._memory, len(self._ids), len(self._products), keys)

    def update(self, variables: np.ndarray, moved: np.ndarray, work: Work) -> None:
        """Apply the moves of the variables at the places `moved` to all gradients."""
        requests = np.empty(len(moved), REQUEST)
        requests = requests[: collect_moves(variables, self.keys, moved, self._changes, requests)]
        self._add_in_parts(requests, work)
        subtract_products(variables, self.keys, self._products)
        work.kernel_evaluations += self._work_ahead.kernel_evaluations
        self._work_ahead.kernel_evaluations = 0

    def _add_in_parts(self, requests: np.ndarray, work: Work) -> None:
        for start in range(0, len(requests), self._columns.most_rows):
            self._add_rows(requests[start : start + self._columns.most_rows], work)

    def _add_rows(self, requests: np.ndarray, work: Work) -> None:
        matrix, cached, length = self._matrix, self._cache.rows, len(self._products)
        missing = np.empty(len(requests), np.int64)
        misses = look_up(self._cache, requests, self.fills_cache, missing)
        work.cache_misses += misses
        work.cache_hits += len(requests) - misses
        work.kernel_evaluations += misses * len(self._ids)
        keys = self._key_of_row[missing[:misses]]
        evaluator, missing = self._columns.serve_beside(
            missing[:misses], keys, cached, self._cache.slot_of
        )
        nanoseconds = costs.gradient_update(length, misses, len(requests), matrix.cost)
        threads = threads_for(nanoseconds, self._threads)
        pieces = threads * min(4, 1 + int(nanoseconds / 1e6)) if threads > 1 else 1
        pieces = min(pieces, 1 + length // matrix.least_columns)
        width = padded(-(-length // max(pieces, int(nanoseconds / costs.LONGEST_TASK))))

        def add_piece(start: int) -> None:
            stop = min(start + width, length)
            add_requests(
                evaluator,
                missing,
                requests,
                cached,
                start,
                stop,
                matrix.new_scratch(width),
                self._products,
            )

        run_tasks(add_piece, range(0, length, width), threads)

    def kernel_row(self, row: int) -> np.ndarray:
        """Return a sample's kernel values at the columns."""
        out = np.empty((self._matrix.depth, len(self._products)), self._matrix.dtype)
        fill_rows(*self._columns.serve(np.array([row])), len(self._products), 1, out)
        return out[0]

    def held_rows(self, rows: np.ndarray) -> HeldRows | None:
        """Offer the cached entries among the samples `rows`, if they are worth copying."""
        if self._copies_cached and self.fills_cache and not self._matrix.is_compiled:
            self._cache_ahead(rows)
        return self._cached_among(rows)

    def _cached_among(self, rows: np.ndarray) -> HeldRows | None:
        if not self._copies_cached:
            return None
        return HeldRows(
            self._cache.rows, self._cache.slot_of, self._key_of_row[rows].astype(np.int64)
        )

    def _cache_ahead(self, rows: np.ndarray) -> None:
        """Cache the entire rows of some samples, if all rows fit and most will be needed anyway.

        A Python kernel is then not asked for their entries once for a tile and again for a row.
        """
        cache, keys = self._cache, np.unique(self._key_of_row[rows])
        is_cached = cache.slot_of >= 0
        if len(cache.rows) < len(is_cached) or is_cached.mean() < _AHEAD_FROM_SHARE:
            return
        requests = np.zeros(np.count_nonzero(~is_cached[keys]), REQUEST)
        requests["key"] = keys[~is_cached[keys]]
        requests["row"] = self._ids[requests["key"]]
        self._add_in_parts(requests, self._work_ahead)

    def restricted_to(self, rows: np.ndarray) -> CachedUpdater:
        """Return an updater for fewer variables, whose cache borrows memory from this one's.

        This cache evicts rows to make room, but only to free at most half of its memory.
        """
        length, keys = len(self._products), self._cache.keys()
        wanted = min(len(rows) * padded(len(rows)), len(self._memory) // 2)
        kept = min((len(self._memory) - wanted) // length, len(keys))
        if kept < len(keys):
            self._start_cache(keys[:kept])
        lent = self._memory[kept * length :]
        smaller = CachedUpdater(self._matrix, rows, lent, self._threads, self._copies_cached)
        if (held := self._cached_among(smaller._ids)) is not None:
            smaller._start_cache(held.copy_to(smaller._cache.rows, self._threads))
        return smaller


@jit
def collect_moves(
    variables: np.ndarray,
    keys: np.ndarray,
    candidates: np.ndarray,
    changes: np.ndarray,
    requests: np.ndarray,
) -> int:
    """Mark the candidates' moves as applied, and request each row whose total coefficient changed.

    Return the number of requests. `changes` is scratch space, which is zero on entry and on exit. A
    variable at a bound seldom moves again, so only the rows of free variables are worth caching.
    """
    for k in candidates:
        v, key = variables[k], item(keys, k)
        store(changes, key, item(changes, key) + (v.coef - v.applied_coef))
    count = 0
    for k in candidates:
        v, key = variables[k], item(keys, k)
        if v.coef != v.applied_coef and item(changes, key) != 0:
            request = requests[count]
            request.key, request.row, request.change = key, v.row, item(changes, key)
            request.keep = v.lower < v.coef < v.upper
            store(changes, key, 0.0)
            count += 1
        v.applied_coef = v.coef
    return count


@inline
def _term(
    requests: np.ndarray, k: int, tile: np.ndarray, cached: np.ndarray, left: int
) -> tuple[np.ndarray, float]:
    """Return the kernel row of request k, and the factor to multiply it by.

    If k is past the last request, return the first request's row with a factor of zero.
    """
    request = requests[k * (k < len(requests))]
    row = cached[request.slot][left:] if request.line < 0 else tile[request.line % len(tile)]
    return row, request.change * (k < len(requests))


@inline
def _add_four(
    requests: np.ndarray, tile: np.ndarray, cached: np.ndarray, left: int, total: np.ndarray
) -> None:
    """Add the first four requests' rows to `total`, in order, but in one pass over it."""
    a, by_a = _term(requests, 0, tile, cached, left)
    b, by_b = _term(requests, 1, tile, cached, left)
    c, by_c = _term(requests, 2, tile, cached, left)
    d, by_d = _term(requests, 3, tile, cached, left)
    for k in range(0, len(total), lanes(tile)):
        first = upcast(load(a, k))
        sums = fma(upcast(load(b, k)), by_b, fma(first, by_a, load_like(total, k, first)))
        store(total, k, fma(upcast(load(d, k)), by_d, fma(upcast(load(c, k)), by_c, sums)))


@jit
def add_requests(
    evaluator: Evaluator,
    missing: np.ndarray,
    requests: np.ndarray,
    cached: np.ndarray,
    start: int,
    stop: int,
    scratch: Scratch,
    products: np.ndarray,
) -> None:
    """Add each request's change times its kernel row to `products`, from column `start` to `stop`.

    Rows are added in the order requested, cached or not. So the result is the same to the last bit,
    whatever the size of the cache and however the threads split the columns.
    """
    tile, height, span = scratch
    for left in range(start, stop, span):
        right, first = left + span if left + span < stop else stop, 0
        for served in range(0, len(missing) + 1, height):
            rows = missing[served : served + height]
            fill(evaluator, rows, left, right, tile)
            end = first
            while end < len(requests) and requests[end].line < served + height:
                request = requests[end]
                if request.line >= 0 and request.slot >= 0:
                    for c in range(left, right, lanes(tile)):
                        store_past_caches(
                            cached, (request.slot, c), load(tile, (request.line - served, c - left))
                        )
                end += 1
            for k in range(first, end, 4):
                _add_four(requests[k:end], tile[:height], cached, left, products[left:right])
            first = end


@jit
def subtract_products(variables: np.ndarray, keys: np.ndarray, products: np.ndarray) -> None:
    """Subtract each sample's product from its variables' gradients, and reset it to zero."""
    for k in range(len(variables)):
        variables[k].gradient -= item(products, item(keys, k))
    for key in range(len(products)):
        store(products, key, 0.0)
