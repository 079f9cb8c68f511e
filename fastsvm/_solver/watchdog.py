"""Notice that a solve can no longer be expected to reach `tol`."""

from __future__ import annotations

import math

import numpy as np

from fastsvm._gram.interface import FLOAT32
from fastsvm._solver.level import Level, WholeLevel
from fastsvm._solver.problem import Outcome
from fastsvm._solver.stepper import Stepper

_HUGE_REACH = 1e6
_MANY_FREE, _TINY_MARGIN = 200, 1e-5


def _reach(level: Level) -> float:
    """Return about how far one variable can move a gradient: C, for a kernel of size 1."""
    box = np.mean(level.variables["upper"] - level.variables["lower"])
    return float(box * level.source.largest_size**2)


class Watchdog:
    """Follows the top level from round to round, and notices when it no longer improves."""

    def __init__(self, level: Level, stepper: Stepper) -> None:
        self._level, self._stepper = level, stepper
        self._gap, self._objective, self._idle = math.inf, -math.inf, 0
        self._last_gap = math.inf

    def has_stalled(self) -> bool:
        """Look at the level once more."""
        level = self._level
        self._idle += 1
        if level.gap < self._gap / 2:
            self._gap, self._idle = level.gap, 0
            self._stepper.note_progress()
        if level.objective > self._objective + 1e-6 * abs(level.objective):
            self._objective, self._idle = level.objective, 0
        if not self._stepper.crawls:
            return self._idle > 1000 + len(level.variables)
        if isinstance(level, WholeLevel):
            return self._idle > 4
        # Pivots on blocks may crawl as well. With a moderate C they still arrive, so only a huge
        # one is given up while its objective rises.
        return self._idle > 50 or (self._stepper.is_spent and _reach(level) >= _HUGE_REACH)

    def margin_verdict(self, margin: float, half_total: float) -> Outcome | None:
        """Say why to give up on a nu-SVC whose margin vanishes, or None.

        The mean of y f is |w|^2 / sum(|b|). It may be lost in the rows' rounding. Or much work may
        have shown only that it is tiny, with so many variables free that pivots would take minutes.
        """
        level, in_float32 = self._level, self._level.source.dtype == FLOAT32
        mean_value = abs(level.objective) / half_total
        # A square is lost long before w itself, which is worth shrinking while that comes easily.
        is_plunging, self._last_gap = level.gap < self._last_gap / 10, level.gap
        if mean_value <= (10 if in_float32 else 0.1) * level.doubt:
            return None if is_plunging and not in_float32 else Outcome.ROUNDING
        has_toiled = level.work.iterations >= 20_000 + 10 * len(level.variables)
        is_elusive = has_toiled and level.gap > margin and level.free >= _MANY_FREE
        return Outcome.STALLED if is_elusive and mean_value < _TINY_MARGIN * _reach(level) else None
