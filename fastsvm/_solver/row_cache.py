"""A least-recently-used cache of kernel rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import item, store
from fastsvm._gram.layout import padded
from fastsvm._runtime.threads import run_tasks, threads_for

#: The slots form a doubly linked ring, in order of last use. One extra slot, the last, holds no row
#: and stands between the newest and the oldest.
_SLOT = np.dtype([("key", "i8"), ("older", "i8"), ("newer", "i8")])

#: A request for the kernel row of the sample `row`, whose coefficient has changed by `change`.
#: `key` names that row in the cache, and `keep` says whether it is worth caching. `look_up` sets
#: `slot` to the row's place in the cache, and `line` to its place among the rows to compute. Either
#: is -1 if the row has no such place.
REQUEST = np.dtype(
    [
        ("key", "i8"),
        ("row", "i8"),
        ("change", "f8"),
        ("keep", "i8"),
        ("slot", "i8"),
        ("line", "i8"),
    ]
)


class RowCache(NamedTuple):
    """Kernel rows, one in each slot.

    The slots are filled in order, so those that are never used take no physical memory.
    """

    rows: np.ndarray
    slots: np.ndarray
    #: The slot of each key, or -1 if its row is not cached.
    slot_of: np.ndarray

    @classmethod
    def over(cls, memory: np.ndarray, key_count: int, length: int, keys: np.ndarray) -> RowCache:
        """Make a cache in the flat array `memory`, for rows that have `length` entries.

        The rows of `keys` must already lie at the start of `memory`, in that order.
        """
        capacity = min(len(memory) // length, key_count)
        held = min(len(keys), capacity)
        slots, slot_of = np.empty(capacity + 1, _SLOT), np.full(key_count, -1)
        by_age = np.concatenate([np.arange(held, capacity), np.arange(held), [capacity]])
        following = np.concatenate([by_age[1:], by_age[:1]])
        slots["newer"][by_age], slots["older"][following] = following, by_age
        slots["key"][:held], slots["key"][held:] = keys[:held], -1
        slot_of[keys[:held]] = np.arange(held)
        return cls(memory[: capacity * length].reshape(capacity, length), slots, slot_of)

    def keys(self) -> np.ndarray:
        """Return the keys held, in the order of their slots."""
        keys = self.slots["key"]
        return keys[keys >= 0]


@inline
def _make_newest(slots: np.ndarray, slot: int) -> None:
    this, ends = slots[slot], slots[len(slots) - 1]
    slots[this.older].newer, slots[this.newer].older = this.newer, this.older
    this.older, this.newer = ends.older, len(slots) - 1
    slots[ends.older].newer = slot
    ends.older = slot


@jit
def look_up(cache: RowCache, requests: np.ndarray, fills: bool, missing_rows: np.ndarray) -> int:
    """Find or assign a slot for each request. The requests must have distinct keys.

    List the samples whose rows must be computed in `missing_rows`, and return their number. No
    requested row evicts another, so there may be more requests than the cache has slots. With
    `fills`, any row may take an empty slot.
    """
    slots = cache.slots
    unclaimed, misses = len(slots) - 1, 0
    for k in range(len(requests)):
        request = requests[k]
        request.slot = item(cache.slot_of, request.key)
        request.line = -1
        if request.slot >= 0:
            _make_newest(slots, request.slot)
            unclaimed -= 1
    for k in range(len(requests)):
        request = requests[k]
        if request.slot < 0:
            store(missing_rows, misses, request.row)
            request.line = misses
            misses += 1
            has_room = fills and slots[slots[len(slots) - 1].newer].key < 0
            if (request.keep != 0 or has_room) and unclaimed > 0:
                request.slot = slots[len(slots) - 1].newer
                oldest = slots[request.slot]
                if oldest.key >= 0:
                    store(cache.slot_of, oldest.key, -1)
                oldest.key = request.key
                store(cache.slot_of, request.key, request.slot)
                _make_newest(slots, request.slot)
                unclaimed -= 1
    return misses


class HeldRows(NamedTuple):
    """An offer of kernel rows that a cache or a tile has already computed.

    `keys` are the columns in `rows` of the samples that the receiver needs. `slot_of[key]` says
    which of `rows` belongs to such a sample, or is -1 if none does.
    """

    rows: np.ndarray
    slot_of: np.ndarray
    keys: np.ndarray

    def copy_to(self, out: np.ndarray, threads: int) -> np.ndarray:
        """Copy the rows that are held to `out`, as many as fit.

        Only the columns `keys` are copied. Return the places in `keys` of the rows copied.
        """
        slots = self.slot_of[self.keys]
        found = np.flatnonzero(slots >= 0)[: len(out)]
        out[: len(found), len(self.keys) : padded(len(self.keys))] = 0
        slots, threads = slots[found], threads_for(len(found) * len(self.keys), threads)
        share = len(found) // threads + 1

        def copy(start: int) -> None:
            _copy_rows(self.rows, slots[start : start + share], self.keys, out[start:])

        run_tasks(copy, range(0, len(found), share), threads)
        return found


@jit
def _copy_rows(rows: np.ndarray, slots: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(slots)):
        row, copy = rows[item(slots, k)], out[k]
        for c in range(len(columns)):
            store(copy, c, item(row, item(columns, c)))
