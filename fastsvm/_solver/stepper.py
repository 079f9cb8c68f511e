"""Optimise one block at a time: by SMO, and by Newton pivots once SMO crawls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastsvm._gram.interface import FLOAT64
from fastsvm._solver import newton, smo
from fastsvm._solver.block import Block, whole_limit
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Work
from fastsvm._solver.state import Survey

_CALL_FLOPS = 3e8


class Stepper:
    """Spends the iterations of one solve of `count` variables, up to `limit`."""

    def __init__(self, work: Work, count: int, limit: int, monitor: Monitor, crawls: bool) -> None:
        self._work, self._limit, self._monitor = work, limit, monitor
        self._patience = 20_000 + 50 * count
        self._in_vain = 0  # effort since the last progress, in SMO iterations
        #: Set once SMO alone cannot be expected to finish. Newton pivots need float64 rows.
        self.crawls = crawls
        #: Whether the pivots have had their chance too.
        self.is_spent = False

    @property
    def remaining(self) -> int:
        """How many more iterations are allowed."""
        return self._limit - self._work.iterations

    def note_progress(self) -> None:
        """Hear that the whole problem's gap has halved."""
        self._in_vain, self.is_spent = 0, False

    def optimise(
        self, block: Block, variables: np.ndarray, surveys: Sequence[Survey], goal: float
    ) -> None:
        """Move the block's loaded variables towards a gap of `goal`, in bounded time."""
        count, levels = len(variables), (surveys[0].level, surveys[-1].level)
        budget = min(4 * count + 1000, self.remaining)
        free = min(count, sum(state.free for state in surveys))
        plain = smo.plain_iterations(count, free) - self._work.iterations
        search = block.search, len(surveys), levels, goal, budget, plain
        iterations = smo.optimise(block.columns.evaluator, block.tile, variables, *search)
        self._work.iterations += iterations
        self._in_vain += iterations
        # Newton takes over once SMO has spent in vain about as much as Newton will cost.
        self.crawls |= self._in_vain > self._patience + free * free
        self.is_spent = self._in_vain > 6 * self._patience + 3 * whole_limit(block.source) ** 2
        if self.crawls and iterations == budget and block.source.dtype == FLOAT64:
            self._pivot(block, variables, len(surveys), np.array(levels), goal)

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
            self._in_vain += pivots * (1 + count // 10)
            if pivots < budget:
                return
            left -= pivots
