"""Make a model's jobs for some pairs at a time, and gather their solutions into the model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastsvm._data.columns import constant_signs
from fastsvm._data.matrix import Csr
from fastsvm._model.columns import CERTAIN
from fastsvm._model.kernel_model import KernelModel, Training
from fastsvm._model.probability import FOLDS, HeldOutValues, fit_sigmoids
from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.jobs import JOB, WORK_FIELDS
from fastsvm._solver.problem import Work
from fastsvm._training.pair_index import PairIndex, PairRun
from fastsvm._training.spec import TrainingSet

#: Held-out rows can join a problem with zero weight, so that the solver finds their decision
#: values. If that would enlarge the problem by more than this factor, predicting them afterwards is
#: cheaper.
_MOST_GROWTH = 1.3
#: From this many classes, each row is in so many pairs that it is faster to make its variables once
#: and copy them.
_COPIES_FROM_CLASSES = 5


class Fit(NamedTuple):
    """A model, the solved job of each of its pairs, and what they all cost."""

    model: KernelModel
    jobs: np.ndarray
    work: Work
    #: The worst outcome and the largest gap of any pair.
    outcome: Outcome
    gap: float
    #: The decision values at `ModelBuilder`'s `held_out` rows, if the solver had them anyway.
    held_out_values: np.ndarray | None
    #: The worst outcome of any fold that was fitted for probabilities.
    fold_outcome: Outcome
    #: If `max_time` allowed only a subsample to be fitted, this has its number of rows and the
    #: factor by which C was in effect multiplied.
    subsample: tuple[int, float] | None = None


class ModelBuilder:
    """Makes one model's problems, and gathers their solutions.

    The problems may start from a `previous` model. In a search they start instead from the
    solutions of another builder, which stands `starts_from` places earlier in the list of builders.
    A search also asks for the decision values at the rows `held_out`, which have zero weight.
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
        targets = data.y.T if data.columns else [data.y]
        self._units = [formulation.unit(y, data.weights) for y in targets]
        #: What `tol` is measured in, or zero for each pair's margin. Of columns, it is the least.
        self.unit = min(self._units)
        #: The width of the widest box.
        self.box = formulation.C * float(data.weights.max())
        if data.has_labels:
            self.box *= float(data.class_weights.max())
        #: The number of problems for each pair of classes: the pair's own, and one for each fold.
        self.problem_count = 1 if data.folds is None else 1 + FOLDS

    def wanted_rows(self) -> np.ndarray:
        """Return an array that is positive at the rows that need variables, and zero elsewhere."""
        if self._held_out is None or len(self.data.classes) > 2:
            return self.data.weights
        wanted = self.data.weights.copy()
        wanted[self._held_out] = 1
        is_cheap = np.count_nonzero(wanted) <= _MOST_GROWTH * np.count_nonzero(self.data.weights)
        return wanted if is_cheap else self.data.weights

    def begin(self, index: PairIndex) -> None:
        """Allocate the arrays that will gather the solutions of the pairs in `index`."""
        self._index, pairs = index, len(index.sides)
        self._dual = np.zeros(
            (max(len(self.data.classes) - 1, self.data.columns, 1), len(self.data.y))
        )
        if self._previous is not None:
            dual = np.zeros((len(self._dual), self.data.given_shape[0]))
            dual[:, self._previous.support] = self._previous.dual_coef
            rows = self.data.given_rows
            self._dual = dual if rows is None else dual.take(rows, axis=1)
        self._intercept, self._sigmoids = np.zeros(pairs), np.zeros((pairs, 2))
        if self.data.has_labels:
            self._intercept = constant_signs(self.data.label_totals())
            self._sigmoids[:, 1] = CERTAIN * self._intercept
            self._dual[self._intercept != 0] = 0
        self._jobs, self._other_work = np.zeros(pairs, JOB), list[list[int]]()
        self._fold_outcomes = {Outcome.CONVERGED}
        self._held_out_values: np.ndarray | None = None
        # With many classes, the pairs copy their variables from here. There is an array for each
        # problem of a pair, which has every row's variable with the label +1 and then with -1.
        self._originals = []
        if len(index.sizes) >= _COPIES_FROM_CLASSES:
            rows, y = np.tile(index.rows, 2), np.repeat([1.0, -1.0], len(index.rows))
            self._originals = [
                self.variables_of(self.data, rows, y, k) for k in range(self.problem_count)
            ]

    def data_of(self, run: PairRun) -> TrainingSet:
        """Return the data that a run's pairs have."""
        return self.data.column(run.pairs[0]) if self.data.columns else self.data

    def variables_of(
        self, data: TrainingSet, rows: np.ndarray, y: np.ndarray, problem: int
    ) -> np.ndarray:
        """Make the variables of some rows. Each problem after the first holds out a fold."""
        weights = data.weights[rows]
        if data.folds is not None and problem:
            weights = weights * (data.folds[rows] != problem - 1)
        return self.formulation.variables(rows, y, weights)

    def variables(self, run: PairRun) -> list[np.ndarray]:
        """Return the variables of the pairs' own problems, then those of each fold."""
        if self._originals:
            return [originals.take(run.places) for originals in self._originals]
        data = self.data_of(run)
        return [self.variables_of(data, run.rows, run.y, k) for k in range(self.problem_count)]

    def pose(self, run: PairRun, jobs: np.ndarray, variables: np.ndarray) -> None:
        """Fill in the units, sums and starts of the blank jobs.

        They are indexed as `jobs[problem, pair]`.
        """
        for problem in range(self.problem_count):
            self.pose_problem(run, problem, jobs[problem], variables[problem])

    def pose_problem(
        self, run: PairRun, problem: int, jobs: np.ndarray, variables: np.ndarray
    ) -> None:
        """Fill in each pair's job for one problem. A fold starts from its pair's own solution."""
        starts = run.ends[:-1]
        jobs["unit"] = self._units[run.pairs[0]] if self.data.columns else self.unit
        self.formulation.constrain(jobs, variables, starts)
        if problem:
            jobs["starts_from"] = problem
        elif self._previous is not None:
            self.formulation.guess(jobs, variables, starts, self._dual.take(run.in_dual))

    def count_stored_rows(self, count: int) -> None:
        """Count the work of storing one triangle of the Gram matrix of `count` rows."""
        work = Work(kernel_evaluations=count * (count + 1) // 2, cache_misses=count)
        self._other_work.append(list(vars(work).values()))

    def skip(self, pairs: np.ndarray) -> None:
        """Record that there was no time for some pairs."""
        self._jobs["outcome"][pairs], self._jobs["gap"][pairs] = Outcome.MAX_TIME, np.inf

    def accept(self, run: PairRun, jobs: np.ndarray, variables: np.ndarray) -> None:
        """Gather the solutions of the jobs that `pose` filled in. Any thread may call this."""
        self.accept_solution(run, jobs[0], variables[0])
        if self.problem_count > 1:
            held_out = self.begin_folds(run, jobs[0], variables[0])
            for fold in range(FOLDS):
                held_out.add(fold, self.fitted_values(run, jobs[1 + fold], variables[1 + fold]))
            self.calibrate(run, jobs, held_out)

    def accept_solution(self, run: PairRun, own: np.ndarray, variables: np.ndarray) -> None:
        """Gather the solutions of the pairs' own jobs, but not those of their folds."""
        formulation = self.formulation
        coef, intercept = variables["coef"], formulation.biases(own, variables)
        if formulation.variables_per_row > 1:
            coef = coef.reshape(formulation.variables_per_row, -1).sum(axis=0)
        if (margins := formulation.margins(own)) is not None:
            coef = coef / margins.repeat(np.diff(run.ends))
            intercept = intercept / margins + formulation.constants(own, variables)
        self._dual.put(run.in_dual, coef)
        self._intercept[run.pairs] = intercept
        self._jobs.put(run.pairs, own)
        if self._held_out is not None and len(self._jobs) == 1:
            values = np.full(self._dual.shape[1], np.nan)
            values[run.rows] = self.fitted_values(run, own, variables)
            values = values[self._held_out, None]
            self._held_out_values = None if np.isnan(values).any() else values

    def fitted_values(self, run: PairRun, jobs: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Return the decision function at each row, to the accuracy of the solver's kernel rows."""
        sizes, own = run.ends[1:] - run.ends[:-1], variables[: len(run.rows)]
        values = own["linear_term"] - own["gradient"]
        values += self.formulation.biases(jobs, variables).repeat(sizes)
        margins = self.formulation.margins(jobs)
        if margins is None:
            return values
        constants = self.formulation.constants(jobs, variables) + np.zeros(len(sizes))
        return values / margins.repeat(sizes) + constants.repeat(sizes)

    def begin_folds(self, run: PairRun, own: np.ndarray, variables: np.ndarray) -> HeldOutValues:
        """Return a collector for the folds' decision values, given the pairs' own solved jobs."""
        data, values = self.data_of(run), self.fitted_values(run, own, variables)
        assert data.folds is not None
        folds = data.folds[run.rows]
        return HeldOutValues(values, folds, data.weights[run.rows], run.ends)

    def calibrate(self, run: PairRun, jobs: np.ndarray, held_out: HeldOutValues) -> None:
        """Fit the sigmoids to each row's value in the fold that held it out, if any did."""
        data = self.data_of(run)
        assert data.sigmoid_weights is not None
        weights = data.sigmoid_weights[run.rows] * (data.weights[run.rows] > 0)
        self._sigmoids[run.pairs] = fit_sigmoids(held_out.aligned(), run.y, weights, run.ends)
        self._fold_outcomes.add(Outcome(jobs[1:]["outcome"].max()))
        self._other_work.append([int(jobs[1:][name].sum()) for name in WORK_FIELDS])

    def finish(self, origin: Csr | None, tol: float) -> Fit:
        """Return the model, once all its pairs have been accepted."""
        data, jobs, rows = self.data, self._jobs, self._index.rows
        in_use = self._dual.any(axis=0)[rows]
        support = rows[in_use]
        given = support if data.given_rows is None else data.given_rows[support]
        vectors = data.kernel.vectors(data.X, support)
        model = KernelModel(
            kernel=data.kernel,
            support=given.astype(np.int32),
            vectors=vectors,
            n_support=np.add.reduceat(in_use, self._index.starts, dtype=np.int32),
            dual_coef=self._dual.take(support, axis=1),
            intercept=self._intercept,
            n_features=data.given_shape[-1],
            origin=origin,
            sigmoids=None if data.folds is None else self._sigmoids,
            training=Training(self.formulation, tol, data.hashes),
            shows_dense=isinstance(vectors, Csr) and not isinstance(data.X, Csr),
        )
        own_work = [int(jobs[name].sum()) for name in WORK_FIELDS]
        work = Work(*map(sum, zip(own_work, *self._other_work)))
        outcome, gap = Outcome(jobs["outcome"].max()), float(jobs["gap"].max())
        return Fit(model, jobs, work, outcome, gap, self._held_out_values, max(self._fold_outcomes))
