"""One against one: the order of the pairs, where their coefficients lie, and their votes.

The pairs of classes are in the order (0, 1), (0, 2), ... (1, 2), ..., and a positive decision value
favours the first class of its pair. With only two classes, it favours the second.

The *dual matrix*, `dual_coef`, has a column for each support vector. Its rows are called *lines*,
to tell them from the rows of the data. A support vector of class a keeps its coefficient against
class b in line b - 1 if b > a, and in line b otherwise. These are scikit-learn's conventions.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._compile.jit import jit
from fastsvm._compile.memory import item, store

#: This many classes make two million pairs, whose bookkeeping alone takes minutes.
MOST_CLASSES = 2000
#: A dual matrix with this many coefficients takes 8 GB.
_MOST_COEFFICIENTS = 2**30
#: This zero is an array because NumPy would convert a Python float again on every call.
_ZERO = np.array(0.0)


def require_room_for_pairs(classes: int, rows: int) -> None:
    """Raise if there are too many pairs to hold, before any memory is allocated for them."""
    if classes > MOST_CLASSES or (classes - 1) * rows > _MOST_COEFFICIENTS:
        raise ValueError(
            f"Too many classes: {classes} in {rows} rows make {classes * (classes - 1) // 2} "
            f"pairs. One against one takes at most {MOST_CLASSES} classes, and "
            f"{_MOST_COEFFICIENTS} for (classes - 1) x rows. Use a regressor if y is a quantity, "
            "or else LinearSVC."
        )


def class_pairs(count: int) -> np.ndarray:
    """Return one row for each pair, which holds its positive class and its negative class."""
    if count == 2:
        return np.array([[1, 0]])
    classes = np.arange(count)
    return np.array((classes[:, None] < classes).nonzero()).T


def pair_numbers(a: Any, b: Any, count: int) -> np.ndarray:
    """Return the index of each pair (a, b) among all the pairs of `count` classes."""
    first, second = np.minimum(a, b), np.maximum(a, b)
    return first * (2 * count - first - 3) // 2 + second - 1


def own_pairs(own: int, count: int) -> np.ndarray:
    """Return the numbers of the pairs that have the class `own`, in the order of its dual lines."""
    return pair_numbers(own, np.delete(np.arange(count), own), count)


def pair_map(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """If the new class k is the old `order[k]`, return each new pair's old number and sign."""
    first, second = (order[side] for side in np.triu_indices(len(order), 1))
    return pair_numbers(first, second, len(order)), np.where(first < second, 1.0, -1.0)


def dual_line(own: Any, other: Any) -> Any:
    """Return the line of the dual matrix with class `own`'s coefficients against each `other`."""
    return other - (other > own)


@jit
def join_classes(sums: np.ndarray, intercept: np.ndarray, values: np.ndarray) -> None:
    """Set each pair's value from `sums[row, class, line of the dual matrix]`."""
    for row in range(len(sums)):
        pair = 0
        for a in range(sums.shape[1]):
            for b in range(a + 1, sums.shape[1]):
                both = item(sums, (row, a, b - 1)) + item(sums, (row, b, a))
                store(values, (row, pair), both + item(intercept, pair))
                pair += 1


@jit
def _tally(values: np.ndarray, by_votes: bool, out: np.ndarray) -> None:
    """Add up each class's votes, or without `by_votes` the decision values in its favour."""
    for row in range(len(values)):
        pair, totals = 0, out[row]
        for a in range(len(totals)):
            own = 0.0
            for b in range(a + 1, len(totals)):
                value = item(values, (row, pair))
                share = (1.0 if value > 0 else 0.0) if by_votes else value
                own += share
                store(totals, b, item(totals, b) + ((1.0 if by_votes else 0.0) - share))
                pair += 1
            totals[a] += own


def class_scores(values: np.ndarray, count: int, with_confidence: bool = True) -> np.ndarray:
    """Return each class's number of votes.

    `with_confidence` adds a term that breaks ties. It grows with the decision values in the class's
    favour, and stays between -1/3 and 1/3 so that it never outweighs a vote.
    """
    if values.shape[1] != count * (count - 1) // 2:
        raise ValueError(f"The model has {values.shape[1]} hyperplanes, but {count} classes.")
    values, votes = np.ascontiguousarray(values), np.zeros((len(values), count))
    _tally(values, True, votes)
    if not with_confidence:
        return votes
    _tally(values, False, confidence := np.zeros(votes.shape))
    return votes + confidence / (3 * (np.abs(confidence) + 1))


def undecided(values: np.ndarray, error: np.ndarray, count: int) -> np.ndarray:
    """Return the rows whose winner could change if each pair's value were wrong by its `error`."""
    rows = np.flatnonzero(~(np.abs(values) > error).all(axis=1))
    if count <= 2 or not len(rows):
        return rows
    values, (first, second) = values[rows], np.triu_indices(count, 1)
    winner = winners(values, count)[:, None]
    beats = np.where(first == winner, values > error, (second != winner) | (values < -error))
    # The winner cannot change if it beats every other class by more than the error.
    return rows[~beats.all(axis=1)]


def winners(values: np.ndarray, count: int, break_ties: bool = False) -> np.ndarray:
    """Return each row's winning class.

    A decision value of zero favours the later class of its pair. Tied votes go to the earliest
    class, unless `break_ties` lets the decision values settle them.
    """
    if count == 2:
        return (values[:, 0] >= _ZERO).astype(np.intp)
    return class_scores(values, count, break_ties).argmax(axis=1)
