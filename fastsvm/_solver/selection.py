"""Which variables of a large active set make its next working set.

A working set usually has the worst violators, and the variables that were free most recently.
Keeping the free ones stops successive sets from undoing each other's work (Serafini and Zanni, "On
the working set selection in gradient projection-based decomposition techniques for support vector
machines", 2005).
"""

from __future__ import annotations

import numpy as np

from fastsvm._solver.hooks import Chooser, Updater
from fastsvm._solver.kkt import Violators, are_free
from fastsvm._solver.method import Method

#: If more than this share of a working set moves, computing all its rows together is the faster.
_MOST_MOVE = 0.6
#: A working set grows if the number of free variables is more than this many times its size.
_FREE_TO_GROW = 2


class WorstViolators:
    """The `Chooser` that is used when no other is due."""

    #: The exact share matters little: the total work is much the same over a range around it.
    kept_share = 0.75
    is_self_contained = False

    def is_due(self, selection: Selection, violators: Violators, free: int) -> bool:
        return True

    def choose(
        self, selection: Selection, variables: np.ndarray, violators: Violators, kept: np.ndarray
    ) -> np.ndarray:
        return violators.worst(selection.size - len(kept)).all(beside=kept)


class Selection:
    """Chooses one working set after another, and learns from how each has moved."""

    def __init__(self, method: Method, updater: Updater, threads: int) -> None:
        self._threads = threads
        self.method, self.updater = method, updater
        self._choosers: tuple[Chooser, ...] = *method.choosers, WorstViolators()
        #: `size` is the number of variables in the next working set. `rounds` counts the working
        #: sets so far.
        self.size, self.rounds = method.first_set, 0
        #: The share of the last working set's variables that moved. It begins at a middle value, so
        #: that no rule for few or for most applies to the first set.
        self.moved_share = 0.5
        #: What chose the last working set.
        self.chooser = self._choosers[-1]
        self._places = self._recently_free = np.empty(0, np.int64)

    def choose(
        self, variables: np.ndarray, violators: Violators, free: int
    ) -> tuple[np.ndarray, slice | np.ndarray]:
        """Return the next working set's places, and an index of those among them likely to move."""
        self.chooser = next(each for each in self._choosers if each.is_due(self, violators, free))
        kept = self._recently_free[-int(self.size * self.chooser.kept_share) :]
        self._by_age = np.concatenate([kept, self.chooser.choose(self, variables, violators, kept)])
        self._places = np.sort(self._by_age)  # so that memory is read in order
        # SMO computes a row on one thread, but a batch on all. Two threads only just make up for
        # writing more rows to memory.
        pays_ahead = self.moved_share * max(1, self._threads / 2) > _MOST_MOVE
        if self.method.rows_are_costly or pays_ahead:
            return self._places, slice(None)
        return self._places, np.searchsorted(self._places, kept)

    def learn(self, variables: np.ndarray, before: np.ndarray, free: int) -> None:
        """Note which variables moved and which are free, and enlarge the working set if it pays.

        `before` has the coefficients of the last working set from before it was optimised.
        """
        chosen = variables.take(self._places)
        self._recently_free = self._by_age[are_free(variables.take(self._by_age))]
        moved = chosen["coef"] != before
        self.moved_share = float(moved.mean())
        self.rounds += 1
        left_a_bound = moved & ((before == chosen["lower"]) | (before == chosen["upper"]))
        # Once the same variables keep moving, their rows are cached and a larger tile is cheap.
        has_settled = self.moved_share > _MOST_MOVE and left_a_bound.sum() < moved.sum() / 8
        if has_settled or free > _FREE_TO_GROW * self.size:
            self.size = min(2 * self.size, self.method.largest_set)
