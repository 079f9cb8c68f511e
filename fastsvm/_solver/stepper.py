"""Optimise one block at a time: by SMO, and by Newton pivots once SMO crawls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastsvm._gram.source import FLOAT64
from fastsvm._solver import newton, smo
from fastsvm._solver.block import Block
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Survey, Work

_CALL_FLOPS = 3e8


class Stepper:
    """Spends the iterations of one solve, up to `limit`."""

    def __init__(self, work: Work, limit: int, monitor: Monitor) -> None:
        self._work, self._limit, self._monitor = work, limit, monitor
        self._crawl = 0  # iterations since a block last reached its goal
        #: Set when only Newton pivots, which need float64 rows, can be expected to finish.
        self.needs_float64 = False

    @property
    def remaining(self) -> int:
        """How many more iterations are allowed."""
        return self._limit - self._work.iterations

    def optimise(
        self, block: Block, variables: np.ndarray, surveys: Sequence[Survey], goal: float
    ) -> None:
        """Move the block's loaded variables towards a gap of `goal`, in bounded time."""
        count, source = len(variables), block.source
        budget = min(4 * count + 1000, self.remaining)
        levels = surveys[0].level, surveys[-1].level
        search = block.search, len(surveys), levels, goal, budget
        iterations = smo.optimise(block.columns.evaluator, block.tile, variables, *search)
        self._work.iterations += iterations
        self._crawl = self._crawl + iterations if iterations == budget else 0
        # Newton takes over once SMO has cost about as much as Newton will.
        free = min(count, sum(state.free for state in surveys))
        if self._crawl > 20 * count + 20_000 + free * free:
            if source.dtype == FLOAT64:
                self._pivot(block, variables, len(surveys), np.array(levels), goal)
            else:
                self.needs_float64 = True

    def _pivot(
        self, block: Block, variables: np.ndarray, groups: int, levels: np.ndarray, goal: float
    ) -> None:
        block.settle(variables)
        count, scale = len(variables), float(np.square(variables["size"]).mean()) or 1.0
        method = block.columns.evaluator, block.tile, variables, newton.Basis.empty(count), groups
        left = 20 * count
        while left > 0 and self.remaining > 0 and not self._monitor.out_of_time():
            budget = min(1 + int(_CALL_FLOPS / count**2), left, self.remaining)
            pivots = newton.pivot(*method, levels, scale, goal, budget)
            self._work.iterations += pivots
            if pivots < budget:
                return
            left -= pivots
        self._crawl = 0
