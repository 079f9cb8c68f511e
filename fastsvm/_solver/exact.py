"""Gradients recomputed in float64 from the coefficients, without the cache."""

from __future__ import annotations

import numpy as np

from fastsvm._data.algebra import product
from fastsvm._data.matrix import Samples, run_length
from fastsvm._gram.expansion import Expansion
from fastsvm._gram.kernel_matrix import KernelMatrix
from fastsvm._solver.hooks import Reach
from fastsvm._solver.method import Method

#: With more features than this, clearing a weight vector for each run of rows costs more than
#: adding those rows to it.
_MOST_FEATURES = 2**17


def has_weight_vector(matrix: KernelMatrix) -> bool:
    """Whether the kernel is linear, so that all gradients cost only two passes over the rows."""
    return matrix.features is not None and matrix.features.shape[1] <= _MOST_FEATURES


def _is_read_in_place(features: Samples, count: int) -> bool:
    """Whether a pass over all of an array costs less than copying `count` of its rows."""
    return isinstance(features, np.ndarray) and 4 * count >= len(features)


def weight_vector(features: Samples, variables: np.ndarray) -> np.ndarray:
    """Return a linear kernel's w, as a column."""
    if _is_read_in_place(features, len(variables)):
        coef = np.bincount(variables["row"], variables["coef"], len(features))
        return product(features, coef[:, None], transposed=True)
    weights, length = np.zeros((features.shape[1], 1)), run_length(features)
    for start in range(0, len(variables), length):
        part = variables[start : start + length]
        support = np.flatnonzero(part["coef"])
        coef = part["coef"][support][:, None]
        weights += product(features[part["row"][support]], coef, transposed=True)
    return weights


def scores(features: Samples, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the products of some rows with a `weight_vector`."""
    if _is_read_in_place(features, len(rows)):
        return product(features, weights)[rows, 0]
    length = run_length(features)
    runs = (rows[start : start + length] for start in range(0, len(rows), length))
    return np.concatenate([product(features[run], weights)[:, 0] for run in runs])


def exact_sums(
    method: Method,
    reach: Reach,
    variables: np.ndarray,
    rows: np.ndarray,
    left_out: float,
    threads: int,
) -> tuple[np.ndarray, int]:
    """Return K b at some rows, and how many kernel entries that took.

    The `reach` may skip support vectors that together add at most `left_out` to a sum.
    """
    matrix = method.matrix
    if has_weight_vector(matrix):
        return scores(matrix.features, rows, weight_vector(matrix.features, variables)), 0
    support = variables.take(np.flatnonzero(variables["coef"]))
    sums, entries = np.empty(len(rows)), 0
    for part, terms in reach.parts(support, rows, left_out):
        sums[part] = _kernel_sums(method, terms, rows[part], threads)
        entries += len(rows[part]) * len(terms)
    return sums, entries


def _kernel_sums(method: Method, support: np.ndarray, rows: np.ndarray, threads: int) -> np.ndarray:
    """Sum over the support vectors, of which only a part is held in float64 at a time."""
    matrix, values = method.matrix, method.sizes.upcast_values
    length = max(matrix.upcast_rows(values), len(rows) // 2)
    sums = np.zeros(len(rows))
    for terms in np.split(support, range(length, len(support), length)):
        exact, ids = matrix.exact_for(np.concatenate([terms["row"], rows], dtype=np.int64), values)
        expansion = Expansion(exact, ids[: len(terms)], terms["coef"][None], [len(terms)])
        sums += expansion.at_samples(ids[len(terms) :], threads).ravel()
    return sums
