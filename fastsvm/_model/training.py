"""From labelled rows to models: bind the kernel, and solve all their problems on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastsvm._data.algebra import shifted
from fastsvm._data.matrix import as_dense
from fastsvm._data.statistics import distant_origin
from fastsvm._gram.interface import Source
from fastsvm._gram.python_kernel import PythonSource
from fastsvm._gram.source import StoredSource, require_symmetric
from fastsvm._model.request import Data, Request, Trained
from fastsvm._model.trainee import Parts, Trainee
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.precision import choose_source
from fastsvm._solver.problem import Problem, Settings, Solution
from fastsvm._solver.schedule import Series, solve_all, stored_if_worthwhile
from fastsvm.kernels import Kernel, Linear

_LARGEST_PRODUCT = 1e290  # of a kernel value and a coefficient, so that their sums stay finite


def _bind(kernel: Any, X: Any, requests: Sequence[Request], tol: float) -> Source:
    boxes = [request.formulation.C * float(request.weights.max()) for request in requests]
    source: Source
    if isinstance(kernel, Kernel):
        source = choose_source(kernel._formula(), X, tol, max(boxes))
    elif callable(kernel):
        source = PythonSource(kernel, X)
    else:
        source = StoredSource(as_dense(X))
        require_symmetric(source.X, "The precomputed kernel")
    size, coef = source.largest_size, max([1.0, *(box for box in boxes if box < np.inf)])
    if not size * size * coef < _LARGEST_PRODUCT:
        raise ValueError(
            "Kernel values overflow float64, or would once multiplied by C and the weights. "
            "Scale the features, or lower gamma, degree or C."
        )
    return source


class _Team:
    """Trainees whose problems on each part form one series, so that they share kernel rows."""

    def __init__(self, requests: Sequence[Request], data: Data, parts: Parts) -> None:
        self.trainees = [Trainee(request, data, parts) for request in requests]
        self._firsts = np.cumsum([0] + [trainee.length for trainee in self.trainees]).tolist()
        self.length = self._firsts[-1]
        self._starts = []
        for k, request in enumerate(requests):
            scale = request.formulation.growth_from(requests[k - request.back].formulation)
            self._starts.append((self._firsts[k] - self._firsts[k - request.back], scale))

    def problems(self, part: int) -> list[Problem]:
        pairs = zip(self.trainees, self._starts)
        return [problem for trainee, start in pairs for problem in trainee.problems(part, *start)]

    def accept(self, part: int, solutions: list[Solution]) -> None:
        for trainee, first in zip(self.trainees, self._firsts):
            trainee.accept(part, solutions[first : first + trainee.length])


def train(
    kernel: Any, data: Data, requests: Sequence[Request], settings: Settings, monitor: Monitor
) -> Iterator[Trained]:
    """Train models of one kind on one kernel, sharing its rows between them.

    All are solved at once, but each takes its copy of the support vectors only when its turn comes.
    """
    is_movable = isinstance(kernel, Linear) and requests[0].formulation.balanced
    origin = distant_origin(data.X) if is_movable else None
    source = _bind(kernel, shifted(data.X, origin), requests, settings.tol)
    parts = Parts(data, np.max([request.weights for request in requests], axis=0))
    counts = parts.totals([len(members) for members in parts.members])
    reuse = sum(count * count for count in counts) / len(data.y) ** 2 * min(len(requests), 2)
    together = data.y * (data.class_count > 2)
    source, settings = stored_if_worthwhile(source, together, reuse, settings)
    entries = parts.totals([source.index_entries(members) for members in parts.members])
    team, twins = _Team(requests, data, parts), requests[0].formulation.variables_per_row
    series = [Series(twins * n, twins * size, team.length) for n, size in zip(counts, entries)]
    solve_all(source, series, team.problems, team.accept, settings, monitor)
    return (trainee.finish(kernel, data.X, origin) for trainee in team.trainees)
