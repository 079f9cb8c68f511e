"""The one quadratic programme.

With signed coefficients b:  maximise t'b - b'Kb / 2  subject to lower <= b <= upper, with the sum
of b fixed in each of one or two groups. The gradient is g = t - Kb. A group's KKT gap is its
largest g that may rise minus its smallest g that may fall; the problem's is the largest of those.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

#: Several variables may have the same `row` of K. `gradient` is that of the coefficients `settled`,
#: which lag behind `coef` until the moves are applied. `size` is the row's `Source.sizes`.
VARIABLE = np.dtype(
    [("row", "i4"), ("group", "i4")]
    + [(name, "f8") for name in ("target", "lower", "upper", "coef", "settled", "gradient", "size")]
)

#: The recomputed gap may exceed `tol` by this factor.
PROMISE = 1.1


def joined(parts: Iterable[Any]) -> np.ndarray:
    """Concatenate contiguous variables, which is far faster as bytes than as records."""
    return np.frombuffer(bytearray().join(parts), VARIABLE)


class Problem(NamedTuple):
    """A programme. Each `coef` is a first guess, which the solver makes feasible.

    Float32 rows err far more than float64 sums drift, so only with them is `gradient` taken over.
    """

    variables: np.ndarray
    sums: tuple[float, ...] = (0.0,)
    #: What `tol` is measured in; zero means the margin, half the gap between two groups' levels.
    unit: float = 1.0
    #: Start instead from the solution this many problems earlier, on the same rows, times `scale`.
    back: int = 0
    scale: float = 1.0


class Settings(NamedTuple):
    """What the user asks of the solver."""

    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    cache_bytes: int = 200 * 2**20
    threads: int = 1
    #: The largest Gram matrix to store whole, in bytes, if less than the cache.
    most_stored: int = 2**62


class Outcome(enum.IntEnum):
    """Why a solve ended, from best to worst."""

    CONVERGED = 0
    ROUNDING = 1  # float64 cannot resolve `tol` here
    STALLED = 2
    MAX_ITER = 3
    MAX_TIME = 4


@dataclass
class Work:
    """Counts of what a solver did."""

    iterations: int = 0
    kernel_evaluations: int = 0
    cache_hits: int = 0
    cache_misses: int = 0


class Solution(NamedTuple):
    """The variables at the end, with each group's level: the gradient of its free variables."""

    variables: np.ndarray
    levels: tuple[float, ...]
    objective: float
    gap: float  # in the problem's unit
    doubt: float  # how wrong rounding may have left a gradient
    outcome: Outcome
    work: Work
