"""The Tanimoto and min-max similarities, which are both what two rows share over what either has.

    Tanimoto:  x.z / (|x|^2 + |z|^2 - x.z)
    min-max:   sum(min(x, z)) / (|x|_1 + |z|_1 - sum(min(x, z)))

The denominator is at least half the sum of the two norms, so no digits are lost by cancellation.
"""

from __future__ import annotations

import numpy as np

from fastsvm._compile.addresses import call
from fastsvm._compile.jit import routine
from fastsvm._compile.memory import item, load, store
from fastsvm._compile.simd import lanes, where
from fastsvm._gram.layout import (
    DOT,
    MANHATTAN_DISTANCE,
    OVERLAP,
    SQUARED_DISTANCE,
    TANIMOTO,
    EncodedBox,
    PackingBox,
)


@routine
def measure_ratio(
    box: PackingBox,
    query_box: EncodedBox,
    ids: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    measure: int,
    shared_routine: int,
) -> None:
    """Fill `out` as `layout.fill` does. Two rows of zeros have a similarity of 1."""
    shared = np.int64(DOT if measure == TANIMOTO else OVERLAP)
    call(shared_routine, (box, query_box, ids, start, stop, out, shared, shared_routine))
    kind = SQUARED_DISTANCE if measure == TANIMOTO else MANHATTAN_DISTANCE
    for q in range(len(ids)):
        own = item(query_box[0].norms, (kind, item(ids, q)))
        for c in range(start, stop, lanes(out)):
            both, common = load(box[0].norms, (kind, c)) + own, load(out, (q, c - start))
            ratio = common / (both - common)
            store(out, (q, c - start), ratio if own > 0 else where(both > 0, ratio, 1.0))
