"""The active set: the variables whose gradients are kept current, while the rest are shrunk.

Shrinking is due to Joachims, "Making large-scale SVM learning practical" (1999). Here it copies the
variables that could still be half of a violating pair into a smaller set, which can shrink in turn.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from fastsvm._gram.kernel_matrix import FLOAT32
from fastsvm._solver.gradient import CachedUpdater
from fastsvm._solver.hooks import Everywhere, Reach, Updater
from fastsvm._solver.kkt import KktState, Violators, are_free, kkt_state
from fastsvm._solver.method import Method
from fastsvm._solver.problem import Settings, Work
from fastsvm._solver.row_cache import HeldRows
from fastsvm._solver.rules import interim_goal
from fastsvm._solver.selection import Selection
from fastsvm._solver.working_set import WorkingSet

#: After this many working sets, the variables that were shrunk away are looked at again, even if
#: the shrunk set has not reached its goal.
_SHRUNK_ROUNDS = 60
#: A working set is optimised until its gap is this share of the active set's.
_GAP_SHARE = 0.1
#: The share is larger in a large active set, because the many variables outside a working set would
#: soon undo any finer work on it.
_GAP_SHARE_IF_LARGE = 0.3
#: If the working set is the entire active set, nothing outside can undo its work. The share is then
#: limited only by the drift of SMO's own copy of the gradient.
_GAP_SHARE_IF_ONE_SET = 1e-4
#: A single working set with no more variables than this is not shrunk, because SMO's passes over so
#: few cost less than copying them.
_LEAST_TO_SHRINK = 128


class ActiveSet:
    """Some variables, and the KKT state of each group after the last update of the gradient.

    If the variables fit in one working set, there is no `updater`. The working set's tile (its
    block of the kernel matrix) then serves as their cache.
    """

    #: If shrinking made this set, these are the set that its variables were copied from, and their
    #: places in that set.
    parent: ActiveSet | None = None
    _places_in_parent: np.ndarray
    _settings: Settings  # only the set of all the variables has them

    def __init__(
        self,
        method: Method,
        variables: np.ndarray,
        groups: int,
        threads: int,
        working_set: WorkingSet,
        updater: Updater | None,
        held: HeldRows | None = None,
        is_shrunk: bool = False,
    ) -> None:
        self.method, self.matrix = method, method.matrix
        self.variables, self.groups, self.work = variables, groups, Work()
        self.working_set, self.updater, self._threads = working_set, updater, threads
        self.reach: Reach = Everywhere() if updater is None else updater.reach
        self.states: list[KktState] = []
        #: The gap at which work on this set ends.
        self.goal = 0.0
        self._rounds = self._rows_counted = 0
        if updater is None:
            # A problem that the batch has handed on may need no rows at all, only its certificate.
            ahead = are_free(variables) if is_shrunk else slice(0)
            working_set.load(variables["row"], held, ahead, threads)
        else:
            self._selection = Selection(method, updater, threads)

    @classmethod
    def of_all(
        cls, method: Method, variables: np.ndarray, groups: int, settings: Settings
    ) -> ActiveSet:
        """Return the active set of all the variables of a problem.

        Its cache shares `settings.cache_bytes` with the caches of the sets that are shrunk from it.
        """
        count = len(variables)
        working_set = method.new_working_set(min(count, method.largest_set))
        if count <= method.one_set_limit:
            return cls(method, variables, groups, 1, working_set, None)
        updater = _new_updater(method, variables, settings)
        all_set = cls(method, variables, groups, settings.threads, working_set, updater)
        all_set._settings = settings
        return all_set

    @contextlib.contextmanager
    def memory_released(self) -> Iterator[None]:
        """Free the cache and the packed columns while a helper runs, and rebuild them afterwards.

        This is done only for a problem with so many variables that the helper needs the memory.
        """
        if self.updater is None or len(self.variables) < 4 * self.method.sizes.tall:
            yield
            return
        del self.updater, self._selection
        yield
        self.updater = _new_updater(self.method, self.variables, self._settings)
        self.updater.reach.omission, self.reach = self.reach.omission, self.updater.reach
        self._selection = Selection(self.method, self.updater, self._threads)

    def forget_history(self) -> bool:
        """Choose working sets from now on as a new set would, or else return False."""
        self._rounds = 0
        if type(self.updater) is CachedUpdater:
            self._selection = Selection(self.method, self.updater, self._threads)
        return self.updater is None or type(self.updater) is CachedUpdater

    @property
    def is_one_working_set(self) -> bool:
        """Whether SMO sees all these variables at once."""
        return self.updater is None

    @property
    def biases(self) -> tuple[float, ...]:
        """The bias of each group."""
        return tuple(state.bias for state in self.states)

    @property
    def support(self) -> int:
        """How many coefficients are not zero."""
        return sum(state.support for state in self.states)

    def refresh_state(self) -> None:
        """Recompute each group's KKT state, and the totals over the groups, from the gradients."""
        self.states = states = [kkt_state(self.variables, group) for group in range(self.groups)]
        self.gap = max(state.highest - state.lowest for state in states)
        self.free = sum(state.free for state in states)
        #: The dual objective, if nothing has been shrunk away.
        self.objective = sum(state.objective for state in states)
        #: The likely largest error that rounded or negligible kernel values put in a gradient.
        self.gradient_error = self.matrix.rounding * sum(state.error_scale for state in states)
        if not math.isfinite(self.objective):
            raise ValueError("The kernel gives NaN, or its sums overflow float64. Scale the data.")

    def select_working_set(self, violators: Violators) -> tuple[np.ndarray, float]:
        """Load the working set. Return its variables, and the gap to optimise them to."""
        if self.updater is None:
            self._rows_before = self.working_set.rows_computed
            return self.variables, max(self.goal, self.gap * _GAP_SHARE_IF_ONE_SET)
        self._places, ahead = self._selection.choose(self.variables, violators, self.free)
        chosen = self.variables.take(self._places)
        held = self.updater.held_rows(chosen["row"])
        self.working_set.load(chosen["row"], held, ahead, self._threads)
        is_rough = not (self.method.rows_are_costly or self._selection.chooser.is_self_contained)
        is_large = len(self.variables) >= self.method.sizes.large
        share = _GAP_SHARE_IF_LARGE if is_rough and is_large else _GAP_SHARE
        # Aiming below the goal avoids a string of rounds that each only just miss it.
        return chosen, max(self.goal / 2, self.gap * share)

    def accept_working_set(self, chosen: np.ndarray, iterations: int) -> None:
        """Take over the coefficients of the working set, and update the gradient."""
        self._rounds += 1
        computed = self.working_set.rows_computed
        if self.updater is None:
            self.work.cache_hits += max(0, 2 * iterations - (computed - self._rows_before))
            self.update_gradient(np.empty(0, np.int64))
            return
        self.work.kernel_evaluations += computed * len(chosen)
        before = self.variables["coef"][self._places]
        self.variables["coef"][self._places] = chosen["coef"]
        self._selection.learn(self.variables, before, self.free)
        self.update_gradient(self._places)

    def update_gradient(self, moved: np.ndarray) -> None:
        """Apply the pending moves, which lie among the places `moved`, to all gradients."""
        if self.updater is not None:
            self.updater.update(self.variables, moved, self.work)
        else:
            self.working_set.update_gradient(self.variables)
            computed = self.working_set.rows_computed - self._rows_counted
            self._rows_counted += computed
            self.work.kernel_evaluations += computed * len(self.variables)
            self.work.cache_misses += computed
        self.refresh_state()

    def is_worth_shrinking(self, remaining: int) -> bool:
        """Whether shrinking to `remaining` variables would save more time than it costs."""
        count, method = len(self.variables), self.method
        if self.updater is None:
            return self._rounds > 0 and count > _LEAST_TO_SHRINK and remaining <= count // 2
        if not method.rows_are_costly and remaining <= min(method.one_set_limit, 3 * count // 4):
            return True
        # Costly rows that are computed after shrinking must be computed again at full length.
        return remaining <= count // 4 and (
            count > method.sizes.large // 2 or not method.copies_cached
        )

    def shrink(self, places: np.ndarray) -> ActiveSet:
        """Return the active set of the variables at `places`."""
        variables = self.variables.take(places)
        working_set, updater, held = self.working_set, None, None
        if self.updater is None:
            working_set, held = working_set.half, working_set.held_rows(places)
        elif len(places) <= self.method.one_set_limit:
            held = self.updater.held_rows(variables["row"])
        else:
            updater = self.updater.restricted_to(variables["row"])
        shrunk = ActiveSet(
            self.method, variables, self.groups, self._threads, working_set, updater, held, True
        )
        shrunk.work = self.work
        shrunk.parent, shrunk._places_in_parent = self, places
        shrunk.goal = interim_goal(self.goal, self.gap)
        shrunk.refresh_state()
        return shrunk

    def is_due_to_unshrink(self) -> bool:
        """Whether this set has gone as far as is useful without the variables shrunk away."""
        is_lost_in_rounding = self.matrix.dtype != FLOAT32 and self.gap <= self.gradient_error
        is_solved = self.gap <= self.goal or is_lost_in_rounding
        return self._rounds >= _SHRUNK_ROUNDS or (self._rounds > 0 and is_solved)

    def unshrink(self) -> ActiveSet:
        """Hand the coefficients back, reconstruct the parent's gradient, and return the parent."""
        parent, places = self.parent, self._places_in_parent
        assert parent is not None
        parent.variables["coef"][places] = self.variables["coef"]
        vars(self).clear()  # frees this set's memory before the parent needs its own
        parent.update_gradient(places)
        parent._rounds += 1
        return parent


def _new_updater(method: Method, variables: np.ndarray, settings: Settings) -> Updater:
    rows = variables["row"]
    if (own := method.updater(rows)) is not None:
        return own
    updater = CachedUpdater.within(
        settings.cache_bytes, method.matrix, rows, settings.threads, method.copies_cached
    )
    updater.fills_cache = method.fills_cache
    return updater
