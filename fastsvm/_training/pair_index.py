"""Which rows each pair of classes has.

Without classes there is one pair with all the rows, or one such pair for each column of y.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._model.pairs import class_pairs, dual_line
from fastsvm._training.spec import TrainingSet


class PairRun(NamedTuple):
    """The rows of some pairs, one pair after another. Each pair's positive class comes first."""

    pairs: np.ndarray
    #: The rows of the k-th pair lie from `ends[k]` to `ends[k + 1]`.
    ends: np.ndarray
    rows: np.ndarray
    #: Each row's label in its pair (+1 or -1), or its target if there are no classes.
    y: np.ndarray
    #: Each row's place in `PairIndex.rows`, plus the length of that array if its label is -1. This
    #: is empty unless there are more than two classes.
    places: np.ndarray
    #: The place of each row's coefficient in the flattened matrix of dual coefficients.
    in_dual: np.ndarray


class PairIndex:
    """The rows at which `used` is not zero, sorted by class."""

    def __init__(self, data: TrainingSet, used: np.ndarray) -> None:
        self._y, self._classes = data.y, len(data.classes)
        self.rows = used.nonzero()[0]
        self.sizes = self.row_counts = np.array([len(self.rows)])
        #: Each pair's classes.
        self.sides = np.zeros((1, 1), np.int64)
        if self._classes:
            codes = data.y[self.rows]
            self.rows = self.rows[codes.argsort(kind="stable")]
            self.sizes = np.bincount(codes, minlength=self._classes)
            self.sides = class_pairs(self._classes)
            self.row_counts = self.sizes[self.sides[:, 0]] + self.sizes[self.sides[:, 1]]
        #: Whether the pairs are the columns of y. A run then has only one of them.
        self.are_columns = data.columns > 0
        if self.are_columns:
            self.sides = np.zeros((data.columns, 1), np.int64)
            self.row_counts = self.sizes.repeat(data.columns)
        #: The pairs that must be solved. A label that is constant needs no solving.
        self.posed = np.arange(len(self.sides))
        if data.has_labels:
            self.posed = np.flatnonzero(data.label_totals().all(axis=1))
        #: Where each class begins in `rows`.
        self.starts = self.sizes.cumsum() - self.sizes

    def run(self, pairs: np.ndarray) -> PairRun:
        """List the rows of some pairs."""
        if not self._classes:
            rows, ends = self.rows, np.array([0, len(self.rows)])
            if not self.are_columns:
                return PairRun(pairs, ends, rows, self._y[rows], rows[:0], rows)
            (column,) = pairs
            y, in_dual = self._y[:, column][rows] * 1.0, rows + column * len(self._y)
            return PairRun(pairs, ends, rows, y, rows[:0], in_dual)
        sides = self.sides[pairs]
        sizes, lines = self.sizes[sides].ravel(), dual_line(sides, sides[:, ::-1]).ravel()
        ends = np.zeros(len(sizes) + 1, np.int64)
        sizes.cumsum(out=ends[1:])
        firsts = self.starts[sides]
        firsts[:, 1] += len(self.rows)
        places = (firsts.ravel() - ends[:-1]).repeat(sizes) + np.arange(ends[-1])
        rows, y = self.rows.take(places, mode="wrap"), np.where(places < len(self.rows), 1.0, -1.0)
        in_dual = rows + (lines * len(self._y)).repeat(sizes)
        if self._classes == 2:  # the places serve only to copy variables between many pairs
            places = places[:0].copy()
        return PairRun(pairs, ends[::2].copy(), rows, y, places, in_dual)
