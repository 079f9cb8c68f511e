"""A block: few enough variables for their kernel tile to fit in scratch."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.simd import aligned_empty
from fastsvm._gram import layout
from fastsvm._gram.layout import padded
from fastsvm._gram.source import Source
from fastsvm._solver import smo
from fastsvm._solver.cache import RowCache, copy_rows

_TILE_BYTES = 2**24


def whole_limit(source: Source) -> int:
    """Return the most variables that are solved as one block."""
    return int((_TILE_BYTES / source.dtype.itemsize) ** 0.5) if source.serves_single_rows else 256


def block_size(source: Source, count: int) -> int:
    """Return the size of the blocks into which `count` variables are cut."""
    return 512 if source.serves_single_rows else 256


def curvature_floor(source: Source) -> float:
    """Return the curvature below which rounding has the last word."""
    return max(source.rounding * float(source.sizes.max()) / 4, 1e-30)


class Block:
    """Scratch for any `capacity` variables, and the kernel rows of those that are loaded."""

    def __init__(self, source: Source, capacity: int, entries: int = 0) -> None:
        self.source, self._capacity, self._entries = source, capacity, entries
        stride = padded(capacity) + 16  # rows a power of two apart would share cache sets
        height = (
            capacity * source.depth if not source.serves_single_rows else capacity + source.depth
        )
        memory = aligned_empty((height + smo.SCRATCH_ROWS) * stride, source.dtype).reshape(
            -1, stride
        )
        self.scratch, rows = memory[: smo.SCRATCH_ROWS], memory[smo.SCRATCH_ROWS :]
        self.tile = smo.Tile(np.empty(capacity, np.int64), np.empty(capacity + 1, np.int64), rows)
        self.products = np.empty(stride)
        self.columns = source.reserve(capacity, entries)
        self._copied = 0

    @property
    def rows_computed(self) -> int:
        """How many rows of the loaded variables came from the kernel."""
        return int(self.tile.slots[-1]) - self._copied

    def load(
        self, rows: np.ndarray, cache: RowCache | None = None, keys: np.ndarray | None = None
    ) -> None:
        """Start on variables with these samples, whose rows `cache` may hold under `keys`."""
        ids, slots = self.tile.ids[: len(rows)], self.tile.slots
        ids[:], slots[:-1], slots[-1], self._copied = rows, -1, 0, 0
        if cache is not None and keys is not None:
            held = cache.slot_of[keys]
            found = np.flatnonzero(held >= 0)
            self.tile.rows[: len(found), len(rows) : padded(len(rows))] = 0
            copy_rows(cache, held[found], keys, self.tile.rows)
            slots[found] = np.arange(len(found))
            slots[-1] = self._copied = len(found)
        if self._copied < len(rows):
            self._pack(ids)
            if not self.source.serves_single_rows:
                self._fill_missing(ids)

    def _pack(self, ids: np.ndarray) -> None:
        entries = self.source.index_entries(ids)
        if entries > self._entries:
            self._entries = entries + entries // 4
            self.columns = self.source.reserve(self._capacity, self._entries)
        self.columns.pack(ids)

    def _fill_missing(self, ids: np.ndarray) -> None:
        slots, first = self.tile.slots, self._copied
        missing = np.flatnonzero(slots[: len(ids)] < 0)
        layout.fill(*self.columns.serve(ids[missing]), 0, padded(len(ids)), self.tile.rows[first:])
        slots[missing], slots[-1] = np.arange(first, len(ids)), len(ids)

    def settle(self, variables: np.ndarray) -> None:
        """Apply the loaded variables' pending moves to their own gradients."""
        smo.settle(self.columns.evaluator, self.tile, variables, self.products)
