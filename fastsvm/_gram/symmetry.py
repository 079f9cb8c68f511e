"""Check that a Gram matrix from the user is one, in a single pass over its memory."""

from __future__ import annotations

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item
from fastsvm._data.matrix import read_only
from fastsvm._runtime.threads import run_tasks, threads_for

_SKEW = 1e-5  # of the largest entry: a generous allowance for float32's rounding
_BAND = 256  # rows of one task, whose mirror image is read in runs as long


@jit
def _survey(gram: np.ndarray, top: int, bottom: int) -> tuple[float, float]:
    """Return some rows' largest entry from the diagonal on, or NaN, and a bound on their skew."""
    largest = skew = nothing = 0.0
    for left in range(top, len(gram), 8):  # a cache line of each row
        for i in range(top, bottom):
            widest = worst = 0.0
            for j in range(left, left + 8 if left + 8 < len(gram) else len(gram)):
                size, difference = (
                    abs(item(gram, (i, j))),
                    abs(item(gram, (i, j)) - item(gram, (j, i))),
                )
                widest = widest if size <= widest else size
                worst += difference
            largest, skew = (
                largest if widest <= largest else widest,
                skew if worst <= skew else worst,
            )
            nothing += 0.0 * worst
    return largest + nothing, skew


def largest_entry(gram: np.ndarray, what: str, threads: int = 1) -> float:
    """Return a square matrix's largest magnitude, or raise unless it is finite and symmetric."""
    found, gram = list[tuple[float, float]](), read_only(gram)

    def survey(top: int) -> None:
        found.append(_survey(gram, top, min(top + _BAND, len(gram))))

    run_tasks(survey, range(0, len(gram), _BAND), threads_for(gram.size, threads))
    largest, skew = np.max(found, axis=0)
    if not np.isfinite(largest):
        raise ValueError(f"{what} gives NaN or infinity (an overflow?). Scale the features.")
    for top in range(0, len(gram) if skew > _SKEW * largest else 0, _BAND):
        skews = np.abs(gram[top : top + _BAND, top:] - gram[top:, top : top + _BAND].T)
        if skews.max() > _SKEW * largest:
            i, j = (top + int(k) for k in np.unravel_index(skews.argmax(), skews.shape))
            raise ValueError(
                f"{what} is not symmetric: K[{i}, {j}] is {gram[i, j]:.6g}, but K[{j}, {i}] is "
                f"{gram[j, i]:.6g}. A kernel must be; consider (K + K.T) / 2."
            )
    return float(largest)
