"""Which variables of a large active set make its next working set.

The worst violators usually do, beside the most recently freed variables, which stop successive sets
from undoing each other. Two states call for another choice:

- Few of them move. They then share one error of the decision function, which a few moves mend. So
  most are drawn from a sample of the violators instead, which has the worst of every region.
- There are more free variables than can be kept. What is left of their error lies between close
  neighbours, which would seldom meet. So most of the set is the worst violator's neighbourhood.
"""

from __future__ import annotations

import numpy as np

from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._solver.gradient import GradientUpdater
from fastsvm._solver.kkt import Violators, are_free
from fastsvm._solver.nearby import NearbyUpdater
from fastsvm._solver.working_set import working_set_sizes

# In working sets. None is critical: the work is level for a good way on either side.
_KEPT, _KEPT_IN_NEIGHBOURHOOD = 0.75, 0.25
_ALWAYS_WORST = 0.15  # so that the gap falls, whatever the rest is chosen for
_FEW_MOVE, _MOST_MOVE = 0.2, 0.6  # above the second, a batch of all rows beats single ones
_SAMPLED, _CANDIDATES = 2, 3  # violators that a spread set, and a neighbourhood, is chosen from
_MANY_VIOLATORS = 8  # with fewer, rounds are few and cheap however little each one moves
_FREE_TO_GROW = 2  # from which a working set is too small a part of the free variables
_LEAST_FREE = 1 / 16  # of the violators; before that, the work is to bring the others to bounds


class Selection:
    """Chooses one working set after another, and learns from how each has moved."""

    def __init__(self, matrix: KernelMatrix, updater: GradientUpdater | NearbyUpdater) -> None:
        self._matrix, self._updater = matrix, updater
        self._size, self._largest_size = working_set_sizes(matrix)
        self._places = self._recently_free = np.empty(0, np.int64)
        self._moved_share, self._rounds = 0.5, 0  # at first, neither few nor most
        #: Whether the last choice is a neighbourhood.
        self.is_local = False

    def choose(
        self, variables: np.ndarray, violators: Violators, free: int
    ) -> tuple[np.ndarray, slice | np.ndarray]:
        """Return a working set's places, and those of them that will probably move."""
        size = self._size
        has_many_free = free > max(_KEPT * size, _LEAST_FREE * violators.count)
        self.is_local = has_many_free and self._matrix.serves_single_rows
        keeps = int(size * (_KEPT_IN_NEIGHBOURHOOD if self.is_local else _KEPT))
        kept = self._recently_free[-keeps:]
        room = size - len(kept)
        if self.is_local:
            fresh = self._neighbourhood(variables, violators.worst(_CANDIDATES * size), kept)
        elif self._moved_share < _FEW_MOVE and violators.count > _MANY_VIOLATORS * size:
            worst = violators.worst(int(_ALWAYS_WORST * room)).all(beside=kept)
            spread = violators.sample(_SAMPLED * room).worst(room - len(worst))
            fresh = np.sort(np.append(worst, spread.all(beside=np.append(kept, worst))))
        else:
            fresh = violators.worst(room).all(beside=kept)
        self._by_age = np.concatenate([kept, fresh])
        places = np.sort(self._by_age)  # so that memory is read in order
        if not self._matrix.serves_single_rows:  # see `LastingSet`
            self._places = _in_their_seats(places, self._places, len(variables))
            return self._places, slice(None)
        self._places, most_move = places, self._moved_share > _MOST_MOVE
        return places, slice(None) if most_move else np.searchsorted(places, kept)

    def _neighbourhood(
        self, variables: np.ndarray, violators: Violators, kept: np.ndarray
    ) -> np.ndarray:
        """Return the worst `violators`, then the others and free variables nearest to one."""
        seeds = violators.worst(2).all()
        values = self._updater.kernel_row(int(variables["row"][seeds[self._rounds % len(seeds)]]))
        worst = violators.worst(int(_ALWAYS_WORST * self._size)).all(beside=kept)
        is_open = are_free(variables)
        is_open[violators.all()] = True
        is_open[kept] = is_open[worst] = False
        places, room = np.flatnonzero(is_open), self._size - len(kept) - len(worst)
        if len(places) > room:
            own = self._matrix.diagonal[variables["row"][places]]
            distances = own - 2 * values[self._updater.keys[places]]  # squared, less a constant
            places = places[np.argpartition(distances, room)[:room]]
        return np.concatenate([worst, places])

    def learn(self, variables: np.ndarray, before: np.ndarray, free: int) -> None:
        """Hear of the variables as they are now, and of the working set's coefficients `before`."""
        chosen = variables.take(self._places)
        self._recently_free = self._by_age[are_free(variables.take(self._by_age))]
        moved = chosen["coef"] != before
        self._moved_share, self._rounds = float(moved.mean()), self._rounds + 1
        left_a_bound = moved & ((before == chosen["lower"]) | (before == chosen["upper"]))
        # Once the same variables keep moving, their rows are cached and a larger tile is cheap.
        has_settled = self._moved_share > _MOST_MOVE and left_a_bound.sum() < moved.sum() / 8
        if has_settled or free > _FREE_TO_GROW * self._size:
            self._size = min(2 * self._size, self._largest_size)


def _in_their_seats(places: np.ndarray, earlier: np.ndarray, count: int) -> np.ndarray:
    """Reorder `places`, all below `count`, so that those in `earlier` stand where they did."""
    is_unseated, seated = np.zeros(count + 1, bool), np.full(len(places), count)
    is_unseated[places], seated[: len(earlier)] = True, earlier[: len(places)]
    stays = is_unseated[seated]
    is_unseated[seated] = False
    seated[~stays] = np.flatnonzero(is_unseated)
    return seated
