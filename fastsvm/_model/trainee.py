"""Cut a request into binary problems, and gather their solutions into a model.

What is kept for each pair is arrays and plain tuples, which the garbage collector soon ignores.
Thousands of lasting objects would set off its full passes, which stop every thread.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsvm._data.matrix import Csr
from fastsvm._model.kernel_kinds import is_precomputed
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import class_pairs, dual_line
from fastsvm._model.probability import FOLDS, fit_sigmoid
from fastsvm._model.request import REPORT, Calibration, Data, Request, Trained
from fastsvm._solver.problem import Problem, Solution, Work, joined

#: A class in a binary problem, or all the rows in the only problem: which of `Parts.members`, its
#: y or 0 to use the targets, and its line of the dual matrix.
_Side = tuple[int, float, int]


class Parts:
    """The rows that take part, class by class, and the sides of each problem."""

    def __init__(self, data: Data, used: np.ndarray) -> None:
        rows, self._y = np.flatnonzero(used), data.y
        self.members = [rows]
        self.sides: list[tuple[_Side, ...]] = [((0, 0.0, 0),)]
        if data.class_count:
            ends = np.bincount(data.y[rows], minlength=data.class_count).cumsum()
            self.members = np.split(rows[np.argsort(data.y[rows], kind="stable")], ends[:-1])
            self.sides = [
                ((a, 1.0, dual_line(a, b)), (b, -1.0, dual_line(b, a)))
                for a, b in class_pairs(data.class_count)
            ]

    def totals(self, by_class: Sequence[int]) -> list[int]:
        """Add up a figure over each problem's classes."""
        return [sum([by_class[c] for c, _, _ in sides]) for sides in self.sides]

    def rows(self, part: int) -> np.ndarray:
        """Return a problem's rows, in the order of its variables."""
        return np.concatenate([self.members[c] for c, _, _ in self.sides[part]])

    def targets(self, members: int, sign: float) -> np.ndarray:
        rows = self.members[members]
        return np.full(len(rows), sign) if sign else self._y[rows]


class Trainee:
    """Makes one request's problems, and gathers their solutions."""

    def __init__(self, request: Request, data: Data, parts: Parts) -> None:
        self.request, self._parts = request, parts
        self.length = 1 if request.calibration is None else 1 + FOLDS
        self._dual = np.zeros((max(data.class_count - 1, 1), len(data.y)))
        if request.previous is not None:
            self._dual[:, request.previous.support] = request.previous.dual_coef
        count = len(parts.sides)
        self._intercept, self._sigmoids = np.zeros(count), np.zeros((count, 2))
        self._reports, self._spent = np.zeros(count, REPORT), list[tuple[int, ...]]()
        self._held_out_values: np.ndarray | None = None
        self._made: dict[tuple[int, float, int], np.ndarray] = {}

    def _variables(self, members: int, sign: float, fold: int) -> np.ndarray:
        """Make one side's variables with a fold, or -1, held out. With many pairs they are kept."""
        variables = self._made.get((members, sign, fold))
        if variables is None:
            formulation, calibration = self.request.formulation, self.request.calibration
            rows = self._parts.members[members]
            weights = self.request.weights[rows]
            if calibration is not None and fold >= 0:
                weights = weights * (calibration.folds[rows] != fold)
            variables = formulation.variables(rows, self._parts.targets(members, sign), weights)
            if len(self._parts.members) > 4:
                self._made[members, sign, fold] = variables
        return variables

    def problems(self, part: int, back: int, scale: float) -> list[Problem]:
        """Return the problem, then those of its folds, which start from its solution."""
        formulation, sides, problems = self.request.formulation, self._parts.sides[part], []
        for fold in range(-1, self.length - 1):
            variables = joined([self._variables(c, sign, fold) for c, sign, _ in sides])
            problem = formulation.problem(variables)
            problems.append(problem._replace(back=fold + 1) if fold >= 0 else problem)
        if back:
            problems[0] = problems[0]._replace(back=back, scale=scale)
        elif self.request.previous is not None:
            guess = [self._dual[line, self._parts.members[c]] for c, _, line in sides]
            formulation.guess(problems[0], np.concatenate(guess))
        return problems

    def accept(self, part: int, solutions: list[Solution]) -> None:
        (coef, self._intercept[part]), start = self.request.formulation.read(solutions[0]), 0
        for members, _, line in self._parts.sides[part]:
            rows = self._parts.members[members]
            self._dual[line][rows], start = coef[start : start + len(rows)], start + len(rows)
        if self.request.calibration is not None:
            self._calibrate(part, solutions, self.request.calibration)
        if self.request.held_out is not None and len(self._parts.sides) == 1:
            self._held_out_values = self._values_at(self.request.held_out, solutions[0])
        main, margin = solutions[0], self.request.formulation.margin(solutions[0])
        ending = main.outcome, main.gap, main.objective, main.levels[0], main.levels[-1], margin
        self._reports[part] = main.work.iterations, *ending
        self._spent.extend([tuple(vars(solution.work).values()) for solution in solutions])

    def _values_at(self, rows: np.ndarray, solution: Solution) -> np.ndarray | None:
        """Read the only problem's decision values from its gradients, if it has all the rows."""
        own = self._parts.rows(0)
        values = np.full(self._dual.shape[1], np.nan)
        values[own] = self.request.formulation.fitted_values(solution)[: len(own)]
        return None if np.isnan(values[rows]).any() else values[rows, None]

    def _calibrate(self, part: int, solutions: list[Solution], calibration: Calibration) -> None:
        """Fit the sigmoid to each row's value in the fold that held it out, if any did."""
        sides = self._parts.sides[part]
        rows = self._parts.rows(part)
        y = np.concatenate([self._parts.targets(members, sign) for members, sign, _ in sides])
        values = np.array([self.request.formulation.fitted_values(s) for s in solutions])
        held_out = values[calibration.folds[rows] + 1, np.arange(len(rows))]
        used = calibration.weights[rows] > 0
        self._sigmoids[part] = fit_sigmoid(held_out[used], y[used], calibration.weights[rows[used]])

    def finish(self, kernel: Any, X: Any, origin: Csr | None) -> Trained:
        in_use = np.asarray(self._dual.any(axis=0))
        by_class = [members[in_use[members]] for members in self._parts.members]
        support = np.concatenate(by_class)
        model = KernelModel(
            kernel,
            support.astype(np.int32),
            np.empty((0, 0)) if is_precomputed(kernel) else X[support],
            np.array([len(members) for members in by_class], np.int32),
            self._dual.take(support, axis=1),
            self._intercept,
            X.shape[-1],
            origin,
            None if self.request.calibration is None else self._sigmoids,
        )
        total = Work(*map(sum, zip(*self._spent)))
        return Trained(model, self._reports, total, self._held_out_values)
