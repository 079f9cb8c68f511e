"""All that the solver is told about how to work. `_training/strategy.py` decides it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastsvm._gram.costs import Sizes
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._solver.hooks import Chooser, Refiner, Rescue, Updater
from fastsvm._solver.working_set import WorkingSet

#: With costly rows, at most this many variables are solved as one working set. All the rows of such
#: a set are computed at once, and in a larger one most would go unused.
_COSTLY_ONE_SET = 256
#: For the same reason, a larger problem with costly rows begins with working sets of this size.
_COSTLY_FIRST_SET = 192
#: A lone problem's threads wait for each other between working sets, so fewer and larger ones pay.
_LONE_COSTLY_FIRST_SET = 384


class Method(NamedTuple):
    """A kernel matrix, and the way to solve problems on it.

    The starts, the rescues and the refiner are helpers (see `hooks.py`). Each is given the
    `Descent` that it is to help. By default there are none.
    """

    matrix: KernelMatrix
    sizes: Sizes
    #: Returns the method to go on with if float32 rows cannot meet `tol`.
    in_float64: Callable[[], Method]
    #: Whether a kernel row costs much more when computed alone than as one of a batch. If so, all
    #: the rows of a working set are computed together.
    rows_are_costly: bool = False
    #: Whether the fit has only one pair of classes, or no classes.
    is_lone: bool = False
    #: Whether an entry costs more to compute again than to pick out of the cache.
    copies_cached: bool = False
    #: Whether the cache's spare room is filled with any rows, for later problems or for their
    #: mirror images.
    fills_cache: bool = False
    #: Whether SMO makes its steps conjugate once a problem has proved hard.
    conjugate: bool = False
    #: Returns the updater for the samples of a large problem, or None to use a `CachedUpdater`.
    updater: Callable[[np.ndarray], Updater | None] = lambda rows: None
    #: Each may change the coefficients before the first working set, in this order.
    starts: tuple[Callable[[Any], None], ...] = ()
    rescues: tuple[Callable[[Any], Rescue], ...] = ()
    refiner: Callable[[Any], Refiner] | None = None
    #: The first chooser that is due picks the working set. If none is due, the worst violators are
    #: picked.
    choosers: tuple[Chooser, ...] = ()

    @property
    def largest_set(self) -> int:
        """The most variables that a working set has."""
        return self.sizes.tile_side(self.matrix.dtype)

    @property
    def first_set(self) -> int:
        """The size of a large problem's first working set. Larger ones need fewer rounds."""
        if not self.rows_are_costly:
            return self.largest_set
        return min(_LONE_COSTLY_FIRST_SET if self.is_lone else _COSTLY_FIRST_SET, self.largest_set)

    @property
    def one_set_limit(self) -> int:
        """The most variables that are solved as one working set."""
        return one_set_limit(self.largest_set, self.rows_are_costly)

    def new_working_set(self, capacity: int) -> WorkingSet:
        """Allocate a working set for up to `capacity` variables."""
        return WorkingSet(self.matrix, capacity, self.sizes, self.rows_are_costly)


def one_set_limit(largest_set: int, rows_are_costly: bool) -> int:
    """Return the most variables that are solved as one working set."""
    return min(_COSTLY_ONE_SET, largest_set) if rows_are_costly else largest_set
