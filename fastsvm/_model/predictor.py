"""The decision values of a kernel model, and the one place that picks the route to them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.algebra import product, shifted
from fastsvm._data.checks import Rows
from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import Samples, value_count
from fastsvm._gram.binding import bind_in_float32
from fastsvm._gram.costs import SIZES, Sizes
from fastsvm._gram.expansion import Expansion
from fastsvm._gram.formula import measures
from fastsvm._gram.kernel_matrix import FLOAT64, KernelMatrix
from fastsvm._gram.layout import CUSTOM, DOT
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.pairs import join_classes, undecided
from fastsvm._model.streaming import Finish, run_lengths, stream
from fastsvm._runtime.once import built_once
from fastsvm._shortcuts.local.expansion import LocalExpansion
from fastsvm._shortcuts.local.matrix import as_local, may_be_local

#: The buffers for one run of rows hold at most this many numbers.
_RUN_VALUES = 2**19
#: Above this many kernel values, computing in float32 saves more than it costs to recompute the
#: near ties in float64.
_VOTES_FROM_ENTRIES = 500_000
#: With more pairs than this, most rows have some pair near a tie, so float32 votes do not pay.
_MOST_VOTING_PAIRS = 500
#: From this many rows of `dual_coef` on, it is faster to hold them *abreast*, so that one SIMD
#: vector has a support vector's coefficients from several rows.
_ABREAST_FROM_LINES = 6


class Routes(NamedTuple):
    """Switches by which a test or a benchmark forces a route. None leaves the choice automatic."""

    hyperplanes: bool | None = None
    local: bool | None = None
    float32_votes: bool | None = None
    weights_abreast: bool | None = None
    sizes: Sizes = SIZES


class Route(NamedTuple):
    """One way to compute the decision values of a run of rows."""

    name: str
    #: An unbound method of `Predictor`, which takes the predictor and the rows.
    values: Callable[[Any, Samples], np.ndarray]
    #: The shortest and the longest run, as `run_lengths` returns them.
    lengths: tuple[int, int]


class Predictor:
    """Builds what each route needs on its first use, and keeps it."""

    def __init__(self, model: KernelModel, forced: Routes) -> None:
        # The model refers to its predictor, so a shallow copy is held to avoid a reference cycle.
        self._model, self._forced = dataclasses.replace(model), forced

    def route(self, rows: int, signs_only: bool) -> Route:
        """Pick the route for this many rows. With `signs_only`, only the votes must be right."""
        wanted = self._forced.float32_votes
        if wanted is None:
            wanted = rows * len(self._model.support) > _VOTES_FROM_ENTRIES
        return (signs_only and wanted and self._float32_route) or self._float64_route

    @built_once
    def _float64_route(self) -> Route:
        model, forced = self._model, self._forced
        buffered = run_lengths(self._buffered_rows, self._buffered_rows)
        room = (
            4 * value_count(model.vectors) + model.dual_coef.size if model.kernel.is_linear else 0
        )
        fits = model.n_features * len(model.intercept) <= room
        if model.kernel.is_linear and (fits if forced.hyperplanes is None else forced.hyperplanes):
            return Route("hyperplanes", Predictor._by_hyperplanes, buffered)
        if not len(model.support):
            return Route("constant", Predictor._by_intercept, buffered)
        name = "all vectors" if self._local is None else "near vectors"
        lengths = run_lengths(self._expansion.task_rows, self._buffered_rows)
        return Route(name, Predictor._by_vectors, lengths)

    @built_once
    def _float32_route(self) -> Route | None:
        """The route that computes votes in float32, or None if it is unsafe or would not pay.

        It needs a kernel of distances or of ratios, because the rounding error of such a
        kernel has a bound that holds for any new row.
        """
        model, formula = self._model, self._model.kernel.formula()
        if formula is None or measures(formula) & {DOT, CUSTOM} or not len(model.support):
            return None
        if len(model.intercept) > _MOST_VOTING_PAIRS or self._local is not None:
            return None
        matrix = bind_in_float32(formula, model.vectors)
        totals = np.zeros(len(model.intercept))
        for members, pairs in model.coefficients_by_class():
            totals[pairs] += np.abs(model.dual_coef[:, members]).sum(axis=1)
        size = matrix.largest_norm
        # If the error bound is above this range, most values would have to be recomputed. If it is
        # below, the coefficients would underflow in float32.
        if matrix.dtype == FLOAT64 or not 1e-20 < 2 * matrix.rounding * size * totals.max() < 0.3:
            return None
        self._rough = self._expand(matrix)
        self._rough_error = (
            totals * (2 * matrix.rounding + self._rough.rounding * size) * size + 1e-30
        )
        lengths = run_lengths(self._rough.task_rows, self._buffered_rows)
        return Route("float32 votes", Predictor._by_votes, lengths)

    @built_once
    def _local(self) -> LocalExpansion | None:
        """An expansion that skips distant support vectors, or None.

        It is used if the kernel is local and the support vectors are many.
        """
        model, formula = self._model, self._model.kernel.formula()
        wanted, sizes, count = self._forced.local, self._forced.sizes, len(model.support)
        if wanted is False or formula is None or len(model.intercept) > 1:
            return None
        if not wanted and (count < sizes.large or not may_be_local(formula, model.vectors)):
            return None
        matrix = as_local(model.kernel.prediction_matrix(model.vectors), count, sizes, bool(wanted))
        return None if matrix is None else LocalExpansion(matrix, model.dual_coef[0])

    @built_once
    def _expansion(self) -> Expansion | LocalExpansion:
        model = self._model
        if self._local is not None:
            return self._local
        return self._expand(model.kernel.prediction_matrix(shifted(model.vectors, model.origin)))

    def _expand(self, matrix: KernelMatrix) -> Expansion:
        model, is_abreast = self._model, self._forced.weights_abreast
        if is_abreast is None:
            is_abreast = len(model.dual_coef) >= _ABREAST_FROM_LINES
        ids = np.arange(len(model.support))
        segments = model.n_support if len(model.n_support) > 2 else [len(ids)]
        return Expansion(matrix, ids, model.dual_coef, segments, is_abreast)

    @built_once
    def _buffered_rows(self) -> int:
        model = self._model
        is_dense = not model.is_sparse or model.n_features < 1000
        values = 2 * len(model.intercept) + (model.n_features if is_dense else 100)
        return max(1, _RUN_VALUES // values)

    def _joined(self, sums: np.ndarray) -> np.ndarray:
        """Turn the sums over each class's vectors into each pair's decision value."""
        intercept = self._model.intercept
        if len(intercept) == 1:
            # With a single row, `[None]` makes the shapes equal, which spares NumPy a broadcast.
            return sums[:, 0, :1] + intercept[None]
        if self._model.columns:
            return sums[:, 0, : len(intercept)] + intercept
        values = np.empty((len(sums), len(intercept)))
        join_classes(sums, np.array(intercept), values)
        return values

    def _by_hyperplanes(self, X: Samples) -> np.ndarray:
        model = self._model
        return product(shifted(X, model.origin), model.hyperplanes) + model.intercept

    def _by_intercept(self, X: Samples) -> np.ndarray:
        return np.tile(self._model.intercept, (len(X), 1))

    def _by_vectors(self, X: Samples) -> np.ndarray:
        model = self._model
        if model.origin is not None:
            X = shifted(X, model.origin)
        return self._joined(self._expansion.at_rows(model.kernel.queries(X, model.support)))

    def _by_votes(self, X: Samples) -> np.ndarray:
        """Return rough values that give the same winners as the exact ones.

        They are computed in float32, and any row that is near a tie is recomputed in float64.
        """
        values = self._joined(self._rough.at_rows(X))
        unsure = undecided(values, self._rough_error, len(self._model.n_support))
        if len(unsure):
            values[unsure] = self._by_vectors(X[unsure])
        return values

    def apply(
        self, rows: Rows | Unchecked, finish: Finish, n_jobs: int | None, signs_only: bool = False
    ) -> np.ndarray:
        """Return `finish(values)`, where the decision values have one column for each pair."""
        kernel = self._model.kernel
        if kernel.takes_all_rows:
            rows = kernel.to_predict(rows, self._model.vectors)
        _, values, lengths = self.route(rows.shape[0], signs_only)
        if kernel.holds_gil:
            n_jobs = 1
        return stream(rows, MethodType(values, self), finish, lengths, n_jobs)


def predictor_of(model: KernelModel, forced: Routes | None = None) -> Predictor:
    """Return the predictor that a model keeps. With `forced`, replace it by a new one first."""
    kept = model.__dict__
    if forced is not None or "predictor" not in kept:
        kept["predictor"] = Predictor(model, forced or Routes())
    return kept["predictor"]
