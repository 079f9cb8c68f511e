"""Random orders whose generator belongs to the caller, so that threads cannot disturb it."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import inline, shared
from fastsvm._compile.memory import item, store

_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's 64-bit generator


@shared
def shuffle(order: np.ndarray, state: np.ndarray) -> None:
    """Permute the items, advancing the generator `state[0]`."""
    bits = item(state, 0)
    for k in range(len(order) - 1, 0, -1):
        bits = bits * _MULTIPLIER + _INCREMENT
        swap(order, k, ((bits >> 33) & 0x7FFFFFFF) * (k + 1) >> 31)
    store(state, 0, bits)


@inline
def swap(order: np.ndarray, a: int, b: int) -> None:
    """Exchange two items."""
    held = item(order, a)
    store(order, a, item(order, b))
    store(order, b, held)
