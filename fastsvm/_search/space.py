"""The parameters that `AutoSearch` chooses, on a lattice whose origin comes from the data.

The origin has gamma at one over a typical distance, C at about one unit of the decision function
for each row, and epsilon at a tenth of the targets' spread. So no unit of X or y matters.
"""

from __future__ import annotations

import itertools
import math
import numbers
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import check_matrix, densified
from fastsvm._data.given import Given, as_argument
from fastsvm._data.matrix import MatrixLike, VectorLike, as_dense
from fastsvm._data.statistics import total_variance
from fastsvm._data.targets import check_weights, class_weights
from fastsvm._estimators.base import Fitted, own_parameters
from fastsvm._estimators.kernel_machine import KernelMachine, spec_of, task_of
from fastsvm._estimators.wrappers import machines_in
from fastsvm._parameters import Parameterised, Parameters, clone
from fastsvm._search.results import list_candidates
from fastsvm._search.study import Raw

#: The ratio between neighbouring values of each parameter. A score changes about as much with one
#: step of any of them. A larger step always gives the more flexible model.
_RATIOS = {"C": 4.0, "gamma": 2.0, "epsilon": 1 / 2.5, "nu": 1 / 1.7}
#: The steps of the first scan. Only the climb reaches a huge C, and only while that pays.
_SCANS = {"C": (0, 2, 4), "gamma": (-4, -2, 0, 2), "epsilon": (0,), "nu": (1, 3)}
#: The scan of gamma goes on up to the scale of near neighbours, but not beyond this step.
_LAST_GAMMA_SCANNED = 12
#: Scales are measured on this many rows. Only their orders of magnitude matter.
_MEASURED_ROWS = 400
#: The `tol` of a trial of a kernel machine and of a linear one. Neither changes a score noticeably.
_ROUGH_TOL, _ROUGH_LINEAR_TOL = 0.02, 1e-3


class Axis(NamedTuple):
    """One parameter's values, numbered by whole steps."""

    name: str
    origin: float
    #: The steps that the first scan tries.
    scan: tuple[int, ...]
    least: float = -math.inf
    most: float = math.inf
    #: The values, if the user has fixed them.
    given: tuple[float, ...] = ()

    @property
    def role(self) -> str:
        """The name within its estimator: "C", "gamma", "epsilon" or "nu"."""
        return self.name.split("__")[-1]

    def value(self, step: int) -> float:
        return self.given[step] if self.given else self.origin * _RATIOS[self.role] ** step


class Space(NamedTuple):
    """One combination of the user's other parameters, and the axes to search with it."""

    fixed: Parameters
    #: The estimator with those parameters and with seeds.
    estimator: Fitted
    axes: list[Axis]
    #: The parameters that make a trial quicker than the final fit.
    rough: Parameters

    def parameters(self, steps: tuple[int, ...]) -> Parameters:
        """Return the values at some steps along the axes."""
        return {axis.name: axis.value(step) for axis, step in zip(self.axes, steps)}

    def scan(self) -> list[tuple[int, ...]]:
        """List the first points to try. Axes of several estimators move together, role by role."""
        lengths = {
            axis.role: len(axis.scan) for axis in sorted(self.axes, key=lambda a: len(a.scan))
        }
        points = []
        for places in itertools.product(*map(range, lengths.values())):
            of_role = dict(zip(lengths, places))
            points.append(tuple(a.scan[min(of_role[a.role], len(a.scan) - 1)] for a in self.axes))
        return list(dict.fromkeys(points))

    def centre(self) -> tuple[int, ...]:
        """Return the point of the scan that is nearest the origin."""
        return tuple(min(axis.scan, key=abs) for axis in self.axes)

    def neighbours(self, steps: tuple[int, ...]) -> list[tuple[int, ...]]:
        """List the points one step away, and those along the ridge where C makes up for gamma."""
        units, roles = np.eye(len(steps), dtype=int), [axis.role for axis in self.axes]
        moves = list(units)
        if "C" in roles and "gamma" in roles:
            moves.append(units[roles.index("gamma")] - units[roles.index("C")])
        points = [tuple((steps + sign * move).tolist()) for move in moves for sign in (1, -1)]
        return [p for p in points if all(a.least <= s <= a.most for a, s in zip(self.axes, p))]


def _is_range(name: object, values: Any) -> bool:
    has_role = str(name).split("__")[-1] in _RATIOS
    return has_role and all(isinstance(v, numbers.Real) for v in values)


def _given_axis(name: str, values: Any) -> Axis:
    given = sorted(set(values), reverse=_RATIOS[name.split("__")[-1]] < 1)
    scan = np.linspace(0, len(given) - 1, min(len(given), 5)).round().astype(int)
    return Axis(name, 1.0, tuple(scan.tolist()), 0, len(given) - 1, tuple(given))


def variants(param_grid: Any) -> list[tuple[Parameters, list[Axis]]]:
    """Split a grid into each combination of other parameters, and the ranges that it fixes."""
    grids = {} if param_grid is None else param_grid
    list_candidates(grids, combine=False)
    found = []
    for grid in grids if isinstance(grids, (list, tuple)) else [grids]:
        axes = [_given_axis(name, grid[name]) for name in grid if _is_range(name, grid[name])]
        others = {name: grid[name] for name in grid if not _is_range(name, grid[name])}
        found += [(fixed, axes) for fixed in list_candidates(others)]
    return found


class _Seen(BaseException):
    """Carries what a `_Spy` was given out through a wrapper's `fit`."""


class _Spy(Parameterised):
    """Stands in for one of our estimators, to learn what its wrappers hand to it."""

    def __init__(self, machine: Fitted) -> None:
        self.machine = machine

    def __getattr__(self, name: str) -> Any:
        if name == "machine" or (name.startswith("__") and name != "__sklearn_tags__"):
            raise AttributeError(name)
        return getattr(self.machine, name)

    def fit(
        self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None, **_: object
    ) -> NoReturn:
        raise _Seen(X, y, sample_weight)


def _input_of(estimator: Fitted, prefix: str, machine: Fitted, training: Raw) -> tuple[Any, ...]:
    """Return the X, y and weights that a machine is fitted on, when `estimator` is."""
    spy: Fitted = _Spy(machine)
    watched = clone(estimator).set_params(**{prefix[:-2]: spy}) if prefix else spy
    try:
        watched.fit(training.X, training.y, **training.metadata)
    except _Seen as seen:
        return seen.args
    raise ValueError(f"{estimator!r} never fits its {machine!r}, so there is nothing to tune.")


def _usable(scale: float) -> float:
    """Return a scale, or 1 in place of one that constant data has made meaningless."""
    return float(scale) if 1e-290 < scale < 1e290 else 1.0


def _gamma_axis(name: str, kernel: Any, X: MatrixLike) -> Axis:
    measured = kernels.before_gamma(kernel, X)
    if isinstance(kernel, (kernels.Polynomial, kernels.Sigmoid)):
        origin = 1 / _usable(measured.diagonal().mean())
        # Without a constant term, a polynomial's gamma only does what C does.
        is_needed = kernel.coef0 != 0 or isinstance(kernel, kernels.Sigmoid)
        return Axis(name, origin, (-4, -2, 0)) if is_needed else Axis(name, origin, (0,), 0, 0)
    # Medians ignore a few far rows, and leaving out the zeros ignores copies.
    measured[measured <= 0] = np.inf
    apart, nearest = measured[measured < np.inf], measured.min(axis=1)
    if not len(apart):
        return Axis(name, 1.0, (0,))
    typical = _usable(np.median(apart) / 2)
    last = min(
        math.log2(typical / _usable(np.median(nearest[nearest < np.inf]))) + 2, _LAST_GAMMA_SCANNED
    )
    return Axis(name, 1 / typical, (*_SCANS["gamma"], *range(4, int(last) + 1, 2)))


def _kernel_scales(machine: Fitted, X: MatrixLike) -> tuple[list[Axis], float]:
    """Return the axis of each gamma in a kernel, and the variance of the rows in feature space."""
    kernel = spec_of(machine).kernel
    samples = kernel.training_samples(X)
    rows = np.arange(0, len(samples), len(samples) // _MEASURED_ROWS + 1)
    axes = []
    if kernel.is_pairwise:
        gram = as_dense(samples[rows])[:, rows]
    elif kernel.holds_gil:
        gram = np.asarray(densified(machine.kernel(*[as_argument(samples[rows])] * 2)))
    else:
        own = clone(kernel.resolved(samples).parameter)
        prefix = "" if isinstance(machine.kernel, str) else "kernel__"
        for name, part in {"": own, **own.get_params()}.items():
            if isinstance(part, kernels.Kernel) and hasattr(part, "gamma"):
                name = f"{prefix}{name}__gamma" if name else f"{prefix}gamma"
                axes.append(_gamma_axis(name, part, samples[rows]))
                part.set_params(gamma=axes[-1].origin)
        if isinstance(own, kernels.Linear):
            return [], total_variance(samples)
        gram = own(samples[rows])
    return axes, abs(float(gram.diagonal().mean() - gram.mean()))


def _largest_nu(machine: Fitted, _: Any, y: Any, weights: Any) -> float:
    """Return the largest nu that is feasible for a classifier of these labels."""
    y, largest = np.asarray(densified(y)), 1.0
    weights = check_weights(weights, len(y))
    for labels in y[weights > 0].reshape(np.count_nonzero(weights), -1).T:
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > 1:
            factors = class_weights(machine.class_weight, classes, np.bincount(codes))
            totals = (np.bincount(codes, weights[weights > 0]) * factors)[factors > 0]
            largest = min(largest, 2 * totals.min() / (totals.min() + totals.max()))
    return largest


def _axes_of(
    machine: Fitted, X: Any, y: Any, weights: Any
) -> tuple[list[Axis], Parameters, Parameters]:
    """Return a machine's axes, what else follows from the data, and what makes a trial quick."""
    y, own = np.asarray(densified(y)), own_parameters(type(machine))
    weights, spread, fixed = check_weights(weights, len(y)), 1.0, {}
    if task_of(machine) == "regressor":
        spread = _usable(np.sqrt(y[weights > 0].astype(float).var(axis=0).mean()))
    if isinstance(machine, KernelMachine):
        axes, variance = _kernel_scales(machine, X)
        rough = {"tol": max(machine.tol, _ROUGH_TOL * max(spread, 1.0)), "warm_start": False}
    else:
        rows = check_matrix(X)
        axes, variance = [], total_variance(rows)
        rough = {"tol": max(machine.tol, _ROUGH_LINEAR_TOL)} if "dual" in own else {}
        if "intercept_scaling" in own and machine.intercept_scaling == 1:
            # The intercept is penalised like a feature, so it must be on the features' scale.
            fixed["intercept_scaling"] = math.sqrt(_usable(total_variance(rows, is_centred=False)))
    price = (1.0 if "squared" in getattr(machine, "loss", "") else spread) / _usable(variance)
    if getattr(machine, "penalty", "") == "l1":
        price = math.sqrt(price)
    if "C" in own:
        scan = _SCANS["C"] if axes else (-2, 0, 2)
        axes.insert(0, Axis("C", price / float(weights[weights > 0].mean()), scan))
    if "epsilon" in own:
        axes.append(Axis("epsilon", spread / 10, _SCANS["epsilon"]))
    if "nu" in own and task_of(machine) == "regressor":
        axes.append(Axis("nu", 0.5, (0,), least=-1))
    return axes, fixed, rough | {"verbose": False}


def space_of(
    estimator: Fitted, fixed: Parameters, given: list[Axis], raw: Raw, rows: np.ndarray
) -> Space:
    """Measure some training rows, and return the space of an estimator that has `fixed`."""
    axes, rough, derived = dict[str, Axis](), Parameters(), Parameters()
    for prefix, machine in machines_in(estimator).items():
        seen = _input_of(estimator, prefix, machine, raw.training(rows))
        own_axes, own_fixed, own_rough = _axes_of(machine, *seen)
        if "nu" in own_parameters(type(machine)) and task_of(machine) == "classifier":
            # The last fit has all the rows, whose classes can be less balanced than a sample's.
            whole = _input_of(
                estimator, prefix, machine, raw.training(np.arange(len(Given(raw.X))))
            )
            largest = min(_largest_nu(machine, *seen), _largest_nu(machine, *whole))
            own_axes.append(Axis("nu", 0.9 * largest, _SCANS["nu"], least=0))
        axes |= {prefix + axis.name: axis._replace(name=prefix + axis.name) for axis in own_axes}
        derived |= {prefix + name: value for name, value in own_fixed.items()}
        rough |= {prefix + name: value for name, value in own_rough.items()}
    derived = {name: value for name, value in derived.items() if name not in fixed}
    axes |= {axis.name: axis for axis in given}
    searched = [axis for name, axis in axes.items() if name not in fixed]
    return Space(fixed | derived, estimator.set_params(**derived), searched, rough)
