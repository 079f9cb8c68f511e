"""Cut a training set into binary problems, and gather their solutions into a model.

What is kept for each pair is arrays and plain tuples, which the garbage collector soon ignores.
Thousands of lasting objects would set off its full passes, which stop every thread.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsvm._data.matrix import Csr
from fastsvm._model.kernel_model import KernelModel, Training
from fastsvm._model.pairs import class_pairs, dual_line
from fastsvm._model.probability import FOLDS, fit_sigmoid
from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.problem import Problem, Solution, Work, joined
from fastsvm._training.spec import TrainingSet

#: How one problem was solved: a `Solution` without its variables.
_REPORT = np.dtype(
    [("iterations", "i8"), ("outcome", "i8")]
    + [(name, "f8") for name in ("gap", "objective", "first_bias", "last_bias", "margin")]
)


class Fit(NamedTuple):
    """A model, a report for each of its pairs, and what they all cost."""

    model: KernelModel
    reports: np.ndarray
    work: Work
    outcome: Outcome  # the worst of any pair, as is the gap
    gap: float
    #: The decision values at `ModelBuilder`'s `held_out` rows, if the solver had them anyway.
    held_out_values: np.ndarray | None
    fold_outcome: Outcome  # the worst of any probability fold
    #: How many rows the model was fitted on, if `max_time` did not allow all.
    subsample: int | None = None


class PairIndex:
    """The `used` rows class by class, and the sides of each pair.

    A side is a class, its y, and its line of the dual matrix. Without classes there is one pair,
    whose only side has all the rows, and 0 for y.
    """

    def __init__(self, data: TrainingSet, used: np.ndarray) -> None:
        rows, count = np.flatnonzero(used), len(data.classes)
        self.members = [rows]
        self.sides: list[tuple[tuple[int, float, int], ...]] = [((0, 0.0, 0),)]
        if count:
            ends = np.bincount(data.y[rows], minlength=count).cumsum()
            self.members = np.split(rows[np.argsort(data.y[rows], kind="stable")], ends[:-1])
            self.sides = [
                ((a, 1.0, dual_line(a, b)), (b, -1.0, dual_line(b, a)))
                for a, b in class_pairs(count)
            ]
        self.row_counts = self.totals([len(members) for members in self.members])

    def totals(self, by_class: Sequence[int]) -> list[int]:
        """Add up a figure over each pair's classes."""
        return [sum([by_class[c] for c, _, _ in sides]) for sides in self.sides]

    def rows(self, pair: int) -> np.ndarray:
        """Return a pair's rows, in the order of its variables."""
        return np.concatenate([self.members[c] for c, _, _ in self.sides[pair]])


class ModelBuilder:
    """Makes one model's problems, and gathers their solutions.

    It may start from a `previous` model. In a search it starts instead from the builder
    `starts_from` places before it, and wants the decision values at rows of zero weight.
    """

    def __init__(
        self,
        formulation: Formulation,
        data: TrainingSet,
        previous: KernelModel | None = None,
        starts_from: int = 0,
        held_out: np.ndarray | None = None,
    ) -> None:
        self.formulation, self.data, self.starts_from = formulation, data, starts_from
        self._previous, self._held_out = previous, held_out
        self.is_warm = previous is not None
        #: The problems of each pair: its own, then one for each fold.
        self.problem_count = 1 if data.folds is None else 1 + FOLDS

    def begin(self, index: PairIndex) -> None:
        """Allocate for the pairs of `index`."""
        self._index, pairs = index, len(index.sides)
        self._dual = np.zeros((max(len(self.data.classes) - 1, 1), len(self.data.y)))
        if self._previous is not None:
            self._dual[:, self._previous.support] = self._previous.dual_coef
        self._intercept, self._sigmoids = np.zeros(pairs), np.zeros((pairs, 2))
        self._reports, self._spent = np.zeros(pairs, _REPORT), list[tuple[int, ...]]()
        per_row = self.formulation.variables_per_row
        self._variable_counts = [per_row * rows for rows in index.row_counts]
        self._fold_outcomes = {Outcome.CONVERGED}
        self._held_out_values: np.ndarray | None = None
        # With many pairs, each class's variables are made once for each sign and fold, and copied.
        self._sides: dict[tuple[int, float, int], np.ndarray] = {}
        if len(index.members) > 4:
            rows, ends = (
                np.concatenate(index.members),
                [0, *itertools.accumulate(map(len, index.members))],
            )
            for sign, fold in itertools.product((1.0, -1.0), range(-1, self.problem_count - 1)):
                variables = self._variables(rows, sign, fold)
                for members, (start, stop) in enumerate(itertools.pairwise(ends)):
                    self._sides[members, sign, fold] = variables[start:stop]

    def _variables(self, rows: np.ndarray, sign: float, fold: int) -> np.ndarray:
        """Make the variables of some rows, with a fold, or -1, held out."""
        data, weights = self.data, self.data.weights[rows]
        if data.folds is not None and fold >= 0:
            weights = weights * (data.folds[rows] != fold)
        return self.formulation.variables(
            rows, np.full(len(rows), sign) if sign else data.y[rows], weights
        )

    def problems(self, pair: int, starts_from: int, scale: float) -> list[Problem]:
        """Return the pair's problem, then those of its folds, which start from its solution."""
        sides, problems = self._index.sides[pair], []
        count = self._variable_counts[pair]
        for fold in range(-1, self.problem_count - 1):
            variables = joined(
                [
                    self._sides[c, sign, fold]
                    if self._sides
                    else self._variables(self._index.members[c], sign, fold)
                    for c, sign, _ in sides
                ]
            )
            assert len(variables) == count, "the formulation misstates its variables_per_row"
            problem = self.formulation.problem(variables)
            problems.append(problem._replace(starts_from=fold + 1) if fold >= 0 else problem)
        if starts_from:
            problems[0] = problems[0]._replace(starts_from=starts_from, scale=scale)
        elif self._previous is not None:
            guess = [self._dual[line, self._index.members[c]] for c, _, line in sides]
            self.formulation.guess(problems[0], np.concatenate(guess))
        return problems

    def accept(self, pair: int, solutions: list[Solution]) -> None:
        """Take the solutions of `problems(pair)`, on any thread."""
        main, start = solutions[0], 0
        coef, self._intercept[pair] = self.formulation.read(main)
        for members, _, line in self._index.sides[pair]:
            rows = self._index.members[members]
            self._dual[line][rows] = coef[start : start + len(rows)]
            start += len(rows)
        if len(solutions) > 1:
            self._calibrate(pair, solutions)
            self._fold_outcomes.update([solution.outcome for solution in solutions[1:]])
        if self._held_out is not None and len(self._index.sides) == 1:
            self._held_out_values = self._values_at(self._held_out, main)
        ending = main.outcome, main.gap, main.objective, main.biases[0], main.biases[-1]
        self._reports[pair] = main.work.iterations, *ending, self.formulation.margin(main)
        self._spent.extend([tuple(vars(solution.work).values()) for solution in solutions])

    def _values_at(self, rows: np.ndarray, solution: Solution) -> np.ndarray | None:
        """Read the only problem's decision values from its gradients, if it has all the rows."""
        own = self._index.rows(0)
        values = np.full(self._dual.shape[1], np.nan)
        values[own] = self.formulation.fitted_values(solution)[: len(own)]
        return None if np.isnan(values[rows]).any() else values[rows, None]

    def _calibrate(self, pair: int, solutions: list[Solution]) -> None:
        """Fit the sigmoid to each row's value in the fold that held it out, if any did."""
        data, rows = self.data, self._index.rows(pair)
        assert data.folds is not None and data.sigmoid_weights is not None
        y = np.where(data.y[rows] == self._index.sides[pair][0][0], 1.0, -1.0)
        values = np.array([self.formulation.fitted_values(solution) for solution in solutions])
        held_out = values[data.folds[rows] + 1, np.arange(len(rows))]
        used = data.sigmoid_weights[rows] > 0
        self._sigmoids[pair] = fit_sigmoid(
            held_out[used], y[used], data.sigmoid_weights[rows[used]]
        )

    def finish(self, origin: Csr | None, tol: float) -> Fit:
        """Return the model, once all its pairs have been accepted."""
        data, in_use = self.data, np.asarray(self._dual.any(axis=0))
        by_class = [members[in_use[members]] for members in self._index.members]
        support = np.concatenate(by_class)
        model = KernelModel(
            kernel=data.kernel,
            support=support.astype(np.int32),
            vectors=data.kernel.vectors(data.X, support),
            n_support=np.array([len(members) for members in by_class], np.int32),
            dual_coef=self._dual.take(support, axis=1),
            intercept=self._intercept,
            n_features=data.X.shape[-1],
            origin=origin,
            sigmoids=None if data.folds is None else self._sigmoids,
            training=Training(self.formulation, tol, data.hashes),
        )
        reports, work = self._reports, Work(*map(sum, zip(*self._spent)))
        outcome, gap = Outcome(reports["outcome"].max()), float(reports["gap"].max())
        return Fit(
            model, reports, work, outcome, gap, self._held_out_values, max(self._fold_outcomes)
        )
