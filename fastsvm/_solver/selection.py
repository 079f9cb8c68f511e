"""Which variables to work on next: the active set that shrinking keeps, and the block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsvm._compile.jit import inline, jit
from fastsvm._compile.simd import store
from fastsvm._solver.state import Survey

#: Shrunk variables are looked at again when the gap has fallen this far.
SHRUNK_GAP_SHARE = 0.02


@inline
def violates(v: Any, group: int, lowest: float, highest: float) -> tuple[bool, bool]:
    """Whether v is in `group` and may rise from above `lowest`, or fall from below `highest`."""
    rises = (v.group == group) & (v.coef < v.upper) & (v.gradient >= lowest)
    return rises, (v.group == group) & (v.coef > v.lower) & (v.gradient <= highest)


@jit
def _list_violators(
    variables: np.ndarray,
    group: int,
    lowest: float,
    highest: float,
    places: np.ndarray,
    excess: np.ndarray,
) -> tuple[int, int]:
    """List and count a group's violators: in row 0 those that rise, in row 1 those that fall."""
    rising = falling = 0
    for k in range(len(variables)):
        v = variables[k]
        rises, falls = violates(v, group, lowest, highest)
        # Every variable is written, but only a violator is kept: this avoids erratic branches.
        store(places, (0, rising), k)
        store(excess, (0, rising), v.gradient - lowest)
        store(places, (1, falling), k)
        store(excess, (1, falling), highest - v.gradient)
        rising, falling = rising + rises, falling + falls
    return rising, falling


class Violators:
    """The variables that could be half of a violating pair; all others can be shrunk away.

    `slack` also admits those that would be, if their gradients were wrong by that much.
    """

    def __init__(
        self, variables: np.ndarray, surveys: Sequence[Survey], slack: float = 0.0
    ) -> None:
        self._count = len(variables)
        self._sides: list[tuple[np.ndarray, np.ndarray]] = []
        for group, state in enumerate(surveys):
            places, excess = np.empty((2, self._count), np.int64), np.empty((2, self._count))
            limits = state.lowest - slack, state.highest + slack
            counts = _list_violators(variables, group, *limits, places, excess)
            self._sides += [(places[side, :n], excess[side, :n]) for side, n in enumerate(counts)]
        #: How many there are.
        self.count = sum(len(places) for places, _ in self._sides)
        self.count -= sum(state.free for state in surveys)

    def all(self) -> np.ndarray:
        """Return their places, in order."""
        marks = np.zeros(self._count, bool)
        for places, _ in self._sides:
            marks[places] = True
        return np.flatnonzero(marks)

    def worst(self, count: int, beside: np.ndarray) -> np.ndarray:
        """Return about `count` of the worst, as many from each side, that are not in `beside`."""
        marks = np.zeros(self._count, bool)
        share = max(1, count // len(self._sides))
        for places, excess in self._sides:
            if len(places) > share:
                places = places[np.argpartition(excess, len(places) - share)[-share:]]
            marks[places] = True
        marks[beside] = False
        return np.flatnonzero(marks)
