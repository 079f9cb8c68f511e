"""Estimates of running time, in nanoseconds on one core, and sizes that depend on the machine.

The formulas were fitted on AVX2 cores. They only choose between methods, so an error of 50% does
little harm. No formula depends on the number of threads, or `n_jobs` would change results.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastsvm._gram.layout import CHI_SQUARED, CUSTOM


class Sizes(NamedTuple):
    """The sizes at which a fit changes method. Tests scale them down to reach every path."""

    #: The size of the largest block of the kernel matrix that SMO works on. It is about the size of
    #: a CPU's last-level cache.
    tile_bytes: int = 2**24
    #: From this many variables on, a pass over the data in search of a shortcut is worth its time.
    large: int = 8192
    #: From this many variables on, a second copy of them no longer fits beside the row cache.
    tall: int = 2**16
    #: The number of rows in a cluster, for local kernels. Smaller clusters have tighter bounding
    #: boxes, but fewer consecutive columns can then be computed at a time.
    cluster_rows: int = 128
    #: How many feature values are copied to float64 at a time when gradients are recomputed.
    upcast_values: int = 2**20

    def tile_side(self, dtype: np.dtype) -> int:
        """Return the most variables whose square block of the kernel matrix fits in a tile."""
        return math.isqrt(self.tile_bytes // dtype.itemsize)


SIZES = Sizes()

#: The cost of copying one entry from a Gram matrix in memory.
STORED_ENTRY = 0.5
#: The cost of one entry from a typical NumPy kernel, including its share of the call's overhead.
PYTHON_ENTRY = 30.0
#: The cost of reading one entry from the row cache and adding it to a gradient.
CACHED_ENTRY = 0.2
#: The cost of finding where a range of columns begins in one rare feature's inverted list.
RARE_FEATURE_SEARCH = 20.0
#: The cost of one SMO iteration on a working set of the usual size.
SMO_ITERATION = 1000
#: What the driver's loop costs on a problem of 1,000 rows, apart from computing kernel entries.
DRIVER_ROUNDS = 3e7
#: The Python of handing one small problem to the driver, and of its certificate.
DRIVER_CALL = 1e6
#: A compiled call should end within this time, because Ctrl-C has to wait for it.
LONGEST_TASK = 1e7
#: The time that one batch of small problems should take. It is long enough to hide the overhead of
#: Python, and short enough to share the work evenly among threads.
BATCH_TASK = 4e6
#: The time that one task of a prediction should take. It is long enough to be worth handing to a
#: thread, and short enough not to delay Ctrl-C.
PREDICTION_TASK = 2e7
#: The median number of proximal Newton steps over the linear benchmark workloads.
_USUAL_PROXIMAL_STEPS = 35
#: The most features for which a Hessian is built. It then takes 32 MB, and solving a system with it
#: takes a fraction of a second.
MOST_HESSIAN_FEATURES = 2000
#: From this C times a squared norm, SMO nearly always crawls on a linear kernel.
_CRAWLING_C = 1000
#: How many times longer than a dot product some measures take. One has a division for each feature,
#: and a user's function is not vectorised.
SLOWNESS = {CHI_SQUARED: 6, CUSTOM: 12}


def dense_entry(features: int, dtype: np.dtype, slowness: float = 1) -> float:
    """Return the cost of one kernel entry of dense rows, given its measure's `SLOWNESS`."""
    return (0.3 + features / 36) * dtype.itemsize / 4 * slowness


def sparse_entry(frequent: float, overlap: float, dtype: np.dtype) -> float:
    """Return the cost of one kernel entry of sparse rows.

    `frequent` is the mean number of frequent features in a row, and `overlap` is the mean number of
    rare features that two rows share. The module `sparse` explains the two kinds.
    """
    return (0.4 + frequent / 20) * dtype.itemsize / 4 + overlap


def levels_entry(pairs: int) -> float:
    """Return the cost of one kernel entry of rows that each hold `pairs` pairs of int16 levels."""
    return 0.4 + pairs / 32


def local_entry(features: int, dtype: np.dtype) -> float:
    """Return the cost of one entry of a local kernel, whose rows are grouped in clusters.

    At most about 16 features vary within a cluster, so further ones are not counted.
    """
    return dense_entry(min(features, 16), dtype)


def gradient_update(columns: int, computed: int, added: int, entry: float) -> float:
    """Return the cost of adding `added` kernel rows, of `columns` entries each, to the gradient.

    Of those rows, `computed` are not in the cache and cost `entry` for each of their entries.
    """
    # However few rows are computed, all the packed columns must be read from memory once.
    return columns * ((computed + 4 * (computed > 0)) * entry + added * CACHED_ENTRY)


def prediction_row(vectors: int, entry: float, lines: int) -> float:
    """Return the cost of predicting one row from `vectors` support vectors.

    `lines` is the number of coefficients that each support vector has.
    """
    return max(vectors, 1) * (entry + 0.1 * lines)


def batched_pair(variables: Any, entry: float, problems: int) -> Any:
    """Return the cost of solving `problems` small problems on one pair of classes in a batch.

    About a quarter of the kernel rows are assumed to be needed. `variables` may be an array with
    one count for each pair.
    """
    return variables * (variables * (entry / 4) + 200 * problems) + 1000 * problems


def decomposition(variables: int, entry: float) -> float:
    """Return the usual cost of solving a large problem by the decomposition method.

    About a quarter of the kernel rows are assumed to be needed.
    """
    return variables * variables * entry / 4


def proximal_newton(variables: int, features: int, nonzeros: float, is_sparse: bool) -> float:
    """Return the cost of solving a linear kernel's problem by proximal Newton on its features.

    Each step has a fixed overhead in Python, passes over the variables, and solves a linear system
    with one unknown for each feature. All the steps together build the Hessian about three times.
    `nonzeros` is the mean number of non-zero features in a row.
    """
    if features > MOST_HESSIAN_FEATURES:
        return math.inf
    passes = variables * (8 + nonzeros * (0.8 if is_sparse else 0.3))
    step = 1e5 + passes + features**2 * (8 + features / 50)
    return _USUAL_PROXIMAL_STEPS * step + 3 * hessian(variables, nonzeros, is_sparse)


def is_proximal_newton_favoured(newton: float, usual_smo: float) -> bool:
    """Whether SMO's kernel rows alone cost half as much. Its iterations then cost the rest."""
    return newton < 2 * usual_smo


def before_proximal_newton(newton: float, usual_smo: float, effective_c: float) -> float:
    """Return how long SMO may work on a linear kernel before the proximal method takes over.

    Where SMO is expected to lose, it gets only a short try, which finishes the problems that have
    few support vectors. Elsewhere it gets twice the sum of both estimates, which run low.
    """
    will_lose = is_proximal_newton_favoured(newton, usual_smo) or effective_c >= _CRAWLING_C
    return newton / 2 if will_lose else 2 * (usual_smo + newton)


def is_coordinate_descent_favoured(effective_c: float, rows: int, variables: int) -> bool:
    """Whether coordinate descent gives a linear kernel a start that is worth its time.

    `effective_c` is C times the total variance of the features. The passes that are needed grow
    with it. Beyond the first limit a stored Gram matrix is faster, and beyond the second the
    proximal method is. A regressor, with two variables for each row, meets the second sooner.
    """
    return effective_c <= min(variables / 300, 4e4 * rows / variables**2)


def hessian(rows: int, nonzeros: float, is_sparse: bool) -> float:
    """Return the cost of summing the outer products of some rows."""
    return rows * nonzeros**2 * (0.5 if is_sparse else 0.025)


def explicit_newton_step(rows: int, features: int, nonzeros: float, is_sparse: bool) -> float:
    """Return the cost of building a linear machine's Hessian and of solving with it."""
    return hessian(rows, nonzeros, is_sparse) + features**3 * 0.03 + features**2 * 5


def conjugate_gradient_step(rows: int, nonzeros: float, is_sparse: bool) -> float:
    """Return the cost of multiplying a vector by a linear machine's Hessian without building it."""
    return rows * (10 + nonzeros * (1.5 if is_sparse else 0.5)) + 2e4


def pivots_in_iterations(variables: int, free: int, restart: float) -> float:
    """Return the cost of finishing by pivots, in iterations of SMO.

    The three terms are the overhead of Python, one factorisation of the free variables' block of
    the kernel matrix, and a restart with float64 rows. `restart` is given in nanoseconds.
    """
    return min(20_000, 2000 + 12 * variables) + free * free / 16 + restart / SMO_ITERATION


def solver_bytes(variables: int, rows: int) -> int:
    """Return the bytes that a large fit uses apart from kernel values and X, as measured.

    Each variable has a record and appears in several lists. Each row has a target, a weight, norms,
    and some bookkeeping in the row cache.
    """
    return 110 * variables + 140 * rows
