"""From labelled rows to a model: cut the data into problems, solve them, and gather the results."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import Csr, as_dense
from fastsvm._data.statistics import distant_origin, shifted
from fastsvm._gram.interface import Source
from fastsvm._gram.python_kernel import PythonSource
from fastsvm._gram.source import StoredSource, require_symmetric
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import class_pairs, dual_line
from fastsvm._model.probability import FOLDS, fit_sigmoid
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.precision import choose_source
from fastsvm._solver.problem import Outcome, Problem, Settings, Solution, Work, joined
from fastsvm._solver.schedule import Series, solve_all, stored_if_worthwhile
from fastsvm.kernels import Kernel, Linear

_LARGEST_PRODUCT = 1e290  # of a kernel value and a coefficient, so that their sums stay finite


class Data(NamedTuple):
    """Checked training data. `y` holds class numbers if `class_count`, and targets otherwise."""

    X: Any
    y: np.ndarray
    class_count: int


class Calibration(NamedTuple):
    """How to cross-validate for probabilities: each row's fold, and its weight in the sigmoid."""

    folds: np.ndarray
    weights: np.ndarray


class Request(NamedTuple):
    """One model to train. Rows of zero weight take no part in it."""

    formulation: Formulation
    weights: np.ndarray
    #: Start from the request this many places earlier, or else from the model `previous`.
    back: int = 0
    previous: KernelModel | None = None
    calibration: Calibration | None = None
    #: Rows of zero weight at which the decision function is wanted, if the solver has it anyway.
    held_out: np.ndarray | None = None


class Report(NamedTuple):
    """How one problem was solved: a `Solution` without its variables."""

    iterations: int
    gap: float
    outcome: Outcome
    objective: float
    levels: tuple[float, ...]
    margin: float


class Trained(NamedTuple):
    """A model, and how each of its pairs was solved."""

    model: KernelModel
    reports: list[Report]
    work: Work
    held_out_values: np.ndarray | None = None

    @property
    def gap(self) -> float:
        """The largest KKT gap."""
        return float(max(report.gap for report in self.reports))


class _Side(NamedTuple):
    """A class in a binary problem, or all the rows in the only problem."""

    members: int  # which of `_Parts.members`
    sign: float  # its y, or 0 to use the targets
    line: int  # of the dual matrix


class _Parts:
    """The rows that take part, class by class, and the sides of each problem."""

    def __init__(self, data: Data, used: np.ndarray) -> None:
        rows, self._y = np.flatnonzero(used), data.y
        self.members, self.sides = [rows], [[_Side(0, 0.0, 0)]]
        if data.class_count:
            ends = np.bincount(data.y[rows], minlength=data.class_count).cumsum()
            self.members = np.split(rows[np.argsort(data.y[rows], kind="stable")], ends[:-1])
            self.sides = [
                [_Side(a, 1.0, dual_line(a, b)), _Side(b, -1.0, dual_line(b, a))]
                for a, b in class_pairs(data.class_count)
            ]

    def totals(self, by_class: Sequence[int]) -> list[int]:
        """Add up a figure over each problem's classes."""
        return [sum([by_class[side.members] for side in sides]) for sides in self.sides]

    def rows(self, part: int) -> np.ndarray:
        """Return a problem's rows, in the order of its variables."""
        return np.concatenate([self.members[side.members] for side in self.sides[part]])

    def targets(self, members: int, sign: float) -> np.ndarray:
        rows = self.members[members]
        return np.full(len(rows), sign) if sign else self._y[rows]


class _Trainee:
    """Makes one request's problems, and gathers their solutions."""

    def __init__(self, request: Request, data: Data, parts: _Parts) -> None:
        self.request, self._parts = request, parts
        self.length = 1 if request.calibration is None else 1 + FOLDS
        self._dual = np.zeros((max(data.class_count - 1, 1), len(data.y)))
        if request.previous is not None:
            self._dual[:, request.previous.support] = request.previous.dual_coef
        count = len(parts.sides)
        self._intercept, self._sigmoids = np.zeros(count), np.zeros((count, 2))
        self._reports: list[Any] = [None] * count
        self._held_out_values: np.ndarray | None = None
        self._made: dict[tuple[int, float, int], np.ndarray] = {}

    def _variables(self, members: int, sign: float, fold: int) -> np.ndarray:
        """Make one side's variables with a fold, or -1, held out. With many pairs they are kept."""
        variables = self._made.get((members, sign, fold))
        if variables is None:
            formulation, weights, _, _, calibration, _ = self.request
            rows = self._parts.members[members]
            weights = weights[rows] * (
                calibration is None or fold < 0 or calibration.folds[rows] != fold
            )
            variables = formulation.variables(rows, self._parts.targets(members, sign), weights)
            if len(self._parts.members) > 4:
                self._made[members, sign, fold] = variables
        return variables

    def problems(self, part: int, back: int, scale: float) -> list[Problem]:
        """Return the problem, then those of its folds, which start from its solution."""
        formulation, sides, problems = self.request.formulation, self._parts.sides[part], []
        for fold in range(-1, self.length - 1):
            problem = formulation.problem(
                joined([self._variables(c, sign, fold) for c, sign, _ in sides])
            )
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
        report = Report(
            main.work.iterations, main.gap, main.outcome, main.objective, main.levels, margin
        )
        self._reports[part] = report, [solution.work for solution in solutions]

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
            np.empty((0, 0)) if isinstance(kernel, str) else X[support],
            np.array([len(members) for members in by_class], np.int32),
            self._dual.take(support, axis=1),
            self._intercept,
            X.shape[-1],
            origin,
            None if self.request.calibration is None else self._sigmoids,
        )
        reports, spent = zip(*self._reports)
        works = [work for series in spent for work in series]
        total = Work(*(sum(getattr(w, f.name) for w in works) for f in dataclasses.fields(Work)))
        return Trained(model, list(reports), total, self._held_out_values)


def _bind(kernel: Any, X: Any, tol: float, largest_box: float, largest_weight: float) -> Source:
    source: Source
    if isinstance(kernel, Kernel):
        source = choose_source(kernel._formula(), X, tol, largest_box)
    elif callable(kernel):
        source = PythonSource(kernel, X)
    else:
        source = StoredSource(as_dense(X))
        require_symmetric(source.X, "The precomputed kernel")
    size = source.largest_size
    if not size * size * max(largest_weight, 1.0) < _LARGEST_PRODUCT:
        raise ValueError(
            "Kernel values overflow float64, or would once multiplied by C and the weights. "
            "Scale the features, or lower gamma, degree or C."
        )
    return source


def train(
    kernel: Any, data: Data, requests: Sequence[Request], settings: Settings, monitor: Monitor
) -> Iterator[Trained]:
    """Train models of one kind on one kernel, sharing its rows between them.

    All are solved at once, but each takes its copy of the support vectors only when its turn comes.
    """
    is_movable = isinstance(kernel, Linear) and requests[0].formulation.balanced
    origin = distant_origin(data.X) if is_movable else None
    boxes = [request.formulation.C * float(request.weights.max()) for request in requests]
    finite = max((box for box in boxes if box < np.inf), default=1.0)
    source = _bind(kernel, shifted(data.X, origin), settings.tol, max(boxes), finite)
    parts = _Parts(data, np.max([request.weights for request in requests], axis=0))
    trainees = [_Trainee(request, data, parts) for request in requests]
    firsts = np.cumsum([0] + [trainee.length for trainee in trainees]).tolist()
    counts = parts.totals([len(members) for members in parts.members])
    reuse = sum(count * count for count in counts) / len(data.y) ** 2 * min(len(requests), 2)
    source, settings = stored_if_worthwhile(
        source, data.y * (data.class_count > 2), reuse, settings
    )
    entries = parts.totals([source.index_entries(members) for members in parts.members])
    twins = requests[0].formulation.variables_per_row
    series = [
        Series(twins * count, twins * size, firsts[-1]) for count, size in zip(counts, entries)
    ]

    starts = [
        (
            firsts[k] - firsts[k - r.back],
            r.formulation.growth_from(requests[k - r.back].formulation),
        )
        for k, r in enumerate(requests)
    ]

    def build(part: int) -> list[Problem]:
        return [
            p for trainee, start in zip(trainees, starts) for p in trainee.problems(part, *start)
        ]

    def accept(part: int, solutions: list[Solution]) -> None:
        for k, trainee in enumerate(trainees):
            trainee.accept(part, solutions[firsts[k] : firsts[k + 1]])

    solve_all(source, series, build, accept, settings, monitor)
    return (trainee.finish(kernel, data.X, origin) for trainee in trainees)
