"""Exact Shapley values of a kernel that is a product over the features, as RBF and Laplacian are.

For a row x, a background row z and a support vector s, let u_j = k_j(x_j, s_j) and v_j = k_j(z_j,
s_j). The game that takes a coalition's features from x and the others from z gives feature j

    (u_j - v_j) times the integral from 0 to 1 of the product over l != j of (t u_l + (1 - t) v_l),

which is Owen's multilinear extension (1972). The values of a model are the mean of that over z,
summed over s with the coefficients. Gauss-Legendre quadrature does the integral. Each product that
lacks one factor comes from running products of both sides, so nothing is divided by a tiny factor.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from fastsvm import kernels
from fastsvm._compile.elementary import LOG2_E, exp2
from fastsvm._compile.jit import inline, jit
from fastsvm._compile.memory import aligned_empty, item, load, store
from fastsvm._compile.simd import Lanes, absolute, fma, splat
from fastsvm._data.algebra import product
from fastsvm._data.matrix import Csr, Matrix, dense_columns
from fastsvm._gram import costs
from fastsvm._model.kernel_model import KernelModel
from fastsvm._runtime.threads import checkpoint, run_tasks

#: No value errs by more than this, or for a model with small coefficients by this share of them.
_ERROR, _RELATIVE_ERROR = 1e-7, 1e-9
#: So many support vectors are worked on at once, in the lanes of a SIMD vector.
_LANES = 8
#: Up to this many rows share the factors of up to this many background rows. Their pairs and their
#: results have at most this many values.
_MOST_ROWS, _MOST_BACKGROUND, _MOST_VALUES = 16, 64, 2**20
#: The support vectors are cut into this many parts, whatever the threads.
_PARTS = 16
#: The nanoseconds for one feature, node and support vector.
_TERM_COST = 0.3


class _Games(NamedTuple):
    """Some rows and background rows, on the features that any of them has."""

    rows: np.ndarray
    background: np.ndarray
    #: For each background row and row, the features in which they differ and then the others.
    order: np.ndarray
    differing: np.ndarray
    node_counts: np.ndarray
    #: For each number of nodes, the nodes and their weights.
    rules: np.ndarray
    #: A factor is 2 to the power of this times the squared or the absolute difference.
    scale: float
    is_squared: bool


class _Scratch(NamedTuple):
    """Arrays whose last axis is the lanes."""

    u: np.ndarray
    v: np.ndarray
    before: np.ndarray
    after: np.ndarray
    totals: np.ndarray


@inline
def _factors(
    games: _Games, row: np.ndarray, vectors: np.ndarray, first: int, out: np.ndarray
) -> None:
    for j in range(len(row)):
        difference = load(vectors, (j, first)) - item(row, j)
        distance = difference * difference if games.is_squared else absolute(difference)
        store(out, (j, 0), exp2(distance * games.scale))


@inline
def _play(games: _Games, z: int, x: int, common: Lanes, scratch: _Scratch) -> None:
    """Add the values of one row against one background row to its totals."""
    order, differing, count = games.order[z, x], games.differing[z, x], games.node_counts[z, x]
    nodes, weights = games.rules[count, 0], games.rules[count, 1]
    u, v, before, after, totals = (
        scratch.u[x],
        scratch.v,
        scratch.before,
        scratch.after,
        scratch.totals[x],
    )
    for k in range(differing, len(order)):
        common = common * load(v, (item(order, k), 0))
    for q in range(count):
        store(before, (0, q, 0), splat(v, item(weights, q)))
        store(after, (q, 0), common)
    for k in range(differing - 1):
        theirs = load(v, (item(order, k), 0))
        change = load(u, (item(order, k), 0)) - theirs
        for q in range(count):
            store(
                before, (k + 1, q, 0), load(before, (k, q, 0)) * fma(change, item(nodes, q), theirs)
            )
    for k in range(differing - 1, -1, -1):
        j, integral = item(order, k), splat(v, 0.0)
        theirs = load(v, (j, 0))
        change = load(u, (j, 0)) - theirs
        for q in range(count):
            later = load(after, (q, 0))
            integral = fma(load(before, (k, q, 0)), later, integral)
            store(after, (q, 0), later * fma(change, item(nodes, q), theirs))
        store(totals, (j, 0), fma(change, integral, load(totals, (j, 0))))


@jit
def _play_all(
    games: _Games, vectors: np.ndarray, common: np.ndarray, scratch: _Scratch, out: np.ndarray
) -> None:
    """Set out[row, feature, vector] to the sum of the values over the background rows.

    `vectors` has a column for each. `common` is each one's factor from the features left out.
    """
    for first in range(0, len(common), _LANES):
        for x in range(len(games.rows)):
            _factors(games, games.rows[x], vectors, first, scratch.u[x])
            for j in range(len(vectors)):
                store(scratch.totals, (x, j, 0), splat(out, 0.0))
        for z in range(len(games.background)):
            _factors(games, games.background[z], vectors, first, scratch.v)
            for x in range(len(games.rows)):
                _play(games, z, x, load(common, first), scratch)
        for x in range(len(games.rows)):
            for j in range(len(vectors)):
                store(out, (x, j, first), load(scratch.totals, (x, j, 0)))


@functools.cache
def _rule(count: int) -> np.ndarray:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.array([nodes + 1, weights]) / 2


def _node_counts(differing: np.ndarray, changes: np.ndarray, error: float) -> np.ndarray:
    """Return how many nodes keep each integral within `error`, by the least of three bounds.

    With n factors the integrand has a degree below n, so n / 2 nodes are exact. Its Chebyshev
    coefficients fall as the chances of a random walk of n steps do, which gives the second bound.
    The third is Gauss's own error term, given that the sum of |u_j - v_j| is at most `changes`.
    """
    by_walk = np.sqrt(differing * math.log(4 / error) / 2)
    counts = np.maximum(np.ceil(np.minimum(differing / 2, by_walk)), 1).astype(np.int64)
    logs = np.log(changes / 4 + 1e-300)
    for count in range(int(counts.max()) - 1, 0, -1):
        is_enough = 2 * count * logs - math.lgamma(2 * count + 1) <= math.log(error / 2)
        counts[is_enough & (counts > count)] = count
    return counts


def _features_of(X: Matrix) -> np.ndarray:
    return np.unique(X.indices) if isinstance(X, Csr) else np.flatnonzero(X.any(axis=0))


class _Explainer:
    """The Shapley values of one model."""

    def __init__(self, model: KernelModel, threads: int) -> None:
        self._model, self._threads, kernel = model, threads, model.kernel.parameter
        self._gamma, self._is_squared = float(kernel.gamma), isinstance(kernel, kernels.RBF)
        self._pairs = np.empty((len(model.support), len(model.dual_coef)), np.int32)
        sizes = np.zeros(len(model.intercept))
        for members, pairs in model.coefficients_by_class():
            self._pairs[members] = pairs
            sizes[pairs] += np.abs(model.dual_coef[:, members]).sum(axis=1)
        self._error = min(_RELATIVE_ERROR, _ERROR / (sizes.max() + 1e-300))

    def _games(self, rows: np.ndarray, background: np.ndarray) -> _Games:
        with np.errstate(over="ignore"):
            distances = np.abs(background[:, None] - rows)
            steepest = math.sqrt(2 * self._gamma / math.e) if self._is_squared else self._gamma
            changes = np.minimum(steepest * distances, 1.0).sum(axis=2)
        differing = np.count_nonzero(distances, axis=2).astype(np.int64)
        counts = _node_counts(differing, changes, self._error)
        rules = np.zeros((counts.max() + 1, 2, counts.max()))
        for count in np.unique(counts).tolist():
            rules[count, :, :count] = _rule(count)
        order = np.argsort(distances == 0, axis=2, kind="stable").astype(np.int32)
        scale = max(-self._gamma * LOG2_E, -1e308)
        return _Games(rows, background, order, differing, counts, rules, scale, self._is_squared)

    def _block(self, run: slice, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some vectors' columns, factors from the other features, and coefficients."""
        model = self._model
        vectors, count = model.vectors[run], len(self._pairs[run])
        width = -(-count // _LANES) * _LANES
        columns, common = np.zeros((len(features), width)), np.zeros(width)
        columns[:, :count] = dense_columns(vectors, features).T
        with np.errstate(over="ignore"):
            if isinstance(vectors, Csr):
                terms = np.abs(vectors.data * ~np.isin(vectors.indices, features))
                rest = np.bincount(vectors.entry_rows(), terms ** (1 + self._is_squared), count)
            else:
                rest = (np.abs(np.delete(vectors, features, axis=1)) ** (1 + self._is_squared)).sum(
                    axis=1
                )
            common[:count] = np.exp(-self._gamma * rest)
        coef = np.zeros((width, len(model.intercept)))
        np.put_along_axis(coef[:count], self._pairs[run], model.dual_coef[:, run].T, axis=1)
        return columns, common, coef

    def _sum_part(self, games: _Games, features: np.ndarray, start: int, stop: int) -> np.ndarray:
        rows, width, nodes = len(games.rows), len(features), games.rules.shape[2]
        shapes = (
            (rows, width),
            (width,),
            (games.differing.max() + 1, nodes),
            (nodes,),
            (rows, width),
        )
        scratch = _Scratch(
            *(aligned_empty(math.prod(s) * _LANES, float).reshape(*s, _LANES) for s in shapes)
        )
        cost = _TERM_COST * (games.differing * games.node_counts + width).sum()
        most = min(
            costs.LONGEST_TASK / cost, _MOST_VALUES / max(rows * width, len(self._model.intercept))
        )
        length, total = (
            _LANES * (1 + int(most) // _LANES),
            np.zeros((rows * width, len(self._model.intercept))),
        )
        for first in range(start, stop, length):
            checkpoint()
            columns, common, coef = self._block(slice(first, min(first + length, stop)), features)
            by_vector = np.empty((rows, width, len(common)))
            _play_all(games, columns, common, scratch, by_vector)
            total += product(by_vector.reshape(rows * width, -1), coef)
        return total.reshape(rows, width, -1)

    def add_values(self, rows: Matrix, background: Matrix, out: np.ndarray) -> None:
        """Add the sums over the background rows to out[row, feature, output]."""
        features, count = np.union1d(_features_of(rows), _features_of(background)), len(self._pairs)
        if not (len(features) and count):
            return
        games = self._games(dense_columns(rows, features), dense_columns(background, features))
        parts = max(1, min(_PARTS, 16 * _MOST_VALUES // (len(rows) * len(features) * out.shape[2])))
        length, sums = _LANES * -(-count // (parts * _LANES)), dict[int, np.ndarray]()

        def work(start: int) -> None:
            sums[start] = self._sum_part(games, features, start, min(start + length, count))

        run_tasks(work, range(0, count, length), self._threads)
        out[:, features] += sum(sums[start] for start in sorted(sums))


def product_kernel_values(
    model: KernelModel, X: Matrix, background: Matrix, threads: int
) -> np.ndarray:
    """Return the values of an RBF or Laplacian model, by row, feature and output."""
    explainer, out = _Explainer(model, threads), np.zeros((*X.shape, len(model.intercept)))
    for top in range(0, len(background), _MOST_BACKGROUND):
        part = background[top : top + _MOST_BACKGROUND]
        width = max(len(_features_of(part)), len(_features_of(X[:_MOST_ROWS])), 1)
        length = max(1, min(_MOST_ROWS, _MOST_VALUES // (width * max(len(part), out.shape[2]))))
        for start in range(0, len(X), length):
            explainer.add_values(X[start : start + length], part, out[start : start + length])
    out /= len(background)
    return out
