"""What the five kernel machines share: from parameters to a training request, and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import Objects, Rows, rows_or_objects
from fastsvm._data.identity import fingerprint
from fastsvm._data.matrix import Csr, read_only
from fastsvm._data.statistics import variance
from fastsvm._data.targets import check_weights
from fastsvm._errors import ConvergenceWarning, warn
from fastsvm._estimators.advice import shortfall
from fastsvm._estimators.base import Estimator, FitStats
from fastsvm._model.kernel_kinds import NAMED_KERNELS, is_precomputed, is_python_kernel
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.request import Data, Request, Trained
from fastsvm._model.streaming import Finish
from fastsvm._model.training import train
from fastsvm._parameters import clone
from fastsvm._runtime.cores import thread_count
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Outcome, Settings

Self = TypeVar("Self", bound="KernelMachine")
Say = Callable[[str, type[Warning]], None]

_MOST_ROWS = 2**30


class Plan(NamedTuple):
    """A fit that has been checked and is ready to train, with the attributes known so far."""

    kernel: Any
    data: Data
    request: Request
    attributes: dict[str, Any]
    hashes: Any = None


class DecisionValues(NamedTuple):
    """Stands in for X in a prediction whose decision values are known already."""

    values: np.ndarray


def open_for(kernel: Any, X: Any) -> Rows | Objects:
    """Check X as the input of `kernel`."""
    return rows_or_objects(X) if is_python_kernel(kernel) else Rows(X)


def data_hashes(X: Any, y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Return hashes by which training data can be recognised."""
    return {
        "X": fingerprint(X) if len(X.shape) == 2 else len(X),
        "y": fingerprint(y * (weights > 0)),
        "sample_weight": fingerprint(weights),
    }


class KernelMachine(Estimator):
    """The base of the kernel machines."""

    _formulation: ClassVar[type[Formulation]]
    _model: KernelModel
    _trained_on: dict[str, Any]
    #: What a LIBSVM file said beyond the model: "first_index", "spread" and its labels' "order".
    _from_libsvm: dict[str, Any] | None = None
    kernel: Any
    gamma: float | str
    cache_size: float
    shrinking: bool
    warm_start: bool
    shape_fit_: tuple[int, ...]

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the previous fit stays whole.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For ``kernel="precomputed"``, the Gram matrix, of shape (n_samples, n_samples).
        y : array-like of shape (n_samples,)
            Labels or targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's bound. A negative weight counts as zero.

        Returns
        -------
        self
        """
        self._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Trained:
        self._check_parameters()
        monitor = Monitor(self.max_time, bool(self.verbose))
        checked = open_for(self.kernel, X).whole()
        plan = self._formulate(self._plan(checked, y, sample_weight))
        plan.attributes.update(self._describe_input(X, checked.shape))
        if self.warm_start and self._can_continue(plan):
            plan = plan._replace(request=plan.request._replace(previous=self._model))
        (trained,) = train(plan.kernel, plan.data, [plan.request], self._settings(), monitor)
        monitor.report(trained.gap, self.tol, len(trained.model.support), last=True)
        self._adopt(plan, trained, monitor.seconds, warn)
        return trained

    def _open(self, X: Any) -> Rows | Objects:
        return open_for(self._model.kernel, X)

    def _plan(self, X: Any, y: Any, sample_weight: Any) -> Plan:
        if len(X) > _MOST_ROWS:
            raise ValueError(f"X has {len(X)} rows; a kernel machine takes at most {_MOST_ROWS}.")
        self._require_square_if_precomputed(X.shape)
        kernel = self._resolve_kernel(X)
        request = Request(Formulation(), check_weights(sample_weight, len(X)))
        plan = Plan(kernel, Data(X, np.zeros(len(X)), 0), request, {"shape_fit_": X.shape})
        plan = self._with_targets(plan, y)
        return plan._replace(hashes=data_hashes(X, plan.data.y, plan.request.weights))

    def _require_square_if_precomputed(self, shape: tuple[int, ...]) -> None:
        if is_precomputed(self.kernel) and shape[0] != shape[1]:
            raise ValueError(f"Precomputed matrix must be a square matrix, not of shape {shape}.")

    def _with_targets(self, plan: Plan, y: Any) -> Plan:
        """Complete a plan with the labels or targets."""
        return plan

    def _formulate(self, plan: Plan) -> Plan:
        """Complete a plan with C, nu and epsilon, on which nothing else in it depends."""
        names = (field.name for field in dataclasses.fields(self._formulation))
        parameters = {name: float(getattr(self, name)) for name in names if hasattr(self, name)}
        request = plan.request._replace(formulation=self._formulation(**parameters))
        return plan._replace(request=request)

    def _resolve_kernel(self, X: Any) -> Any:
        if isinstance(self.kernel, kernels.Kernel):
            return clone(self.kernel)
        if callable(self.kernel) or is_precomputed(self.kernel):
            return self.kernel
        kind, names = NAMED_KERNELS[self.kernel]
        return kind(*(self._resolve_gamma(X) if n == "gamma" else getattr(self, n) for n in names))

    def _resolve_gamma(self, X: Any) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        spread = X.shape[1] * (variance(X) if self.gamma == "scale" else 1.0)
        if not (spread == 0 or 1e-300 < spread < np.inf):
            raise ValueError(
                "The variance of X overflows or underflows float64. Scale the features."
            )
        return 1 / spread if spread else 1.0

    def _can_continue(self, plan: Plan) -> bool:
        return "_trained_on" in vars(self) and self.shape_fit_[0] == len(plan.data.y)

    def _settings(self) -> Settings:
        cache_bytes = int(min(self.cache_size, 2**30) * 2**20)
        threads = thread_count(self.n_jobs)
        return Settings(
            float(self.tol), bool(self.shrinking), int(self.max_iter), cache_bytes, threads
        )

    def _adopt(self, plan: Plan, trained: Trained, seconds: float, say: Say) -> None:
        """`say` what went wrong, and then become the trained model."""
        outcome, gap, model = trained.outcome, trained.gap, trained.model
        if np.inf == plan.request.formulation.C and outcome in (Outcome.ROUNDING, Outcome.STALLED):
            self._require_attainable(gap)
        if not (np.isfinite(model.dual_coef).all() and np.isfinite(model.intercept).all()):
            raise ValueError("The solution overflows float64. Scale the data, or lower C.")
        converged = outcome == Outcome.CONVERGED
        if not converged:
            X = None if is_precomputed(plan.kernel) else plan.data.X
            say(shortfall(self, X, outcome, gap, (self.tol, self.max_iter)), ConvergenceWarning)
        stats = FitStats(
            **vars(trained.work), kkt_gap=float(gap), converged=converged, seconds=seconds
        )
        iterations = np.minimum(trained.reports["iterations"], 2**31 - 1).astype(np.int32)
        results = {
            "_model": model,
            "fit_stats_": stats,
            "_from_libsvm": None,
            "_trained_on": plan.hashes | vars(plan.request.formulation) | {"tol": float(self.tol)},
            "fit_status_": int(not converged),
            "n_iter_": iterations if plan.data.class_count else int(iterations[0]),
        }
        self._commit(plan.attributes | results)

    def _require_attainable(self, gap: float) -> None:
        """With C=inf, a gap that has not even halved means that the dual is unbounded."""
        if not gap < (1.0 if self._estimator_type == "classifier" else 1e3 * self.tol):
            what = "separated" if self._estimator_type == "classifier" else "fitted within the tube"
            raise ValueError(
                f"The data cannot be {what} with this kernel (it is not separable, at least in "
                "float64), so the hard margin C=inf has no solution. Use a finite C."
            )

    def _objection_to_width(self, width: int) -> str | None:
        if self._from_libsvm is not None:  # such a file does not record the width
            return None
        hint = " A precomputed kernel needs a column for each training row."
        return f"{super()._objection_to_width(width)}{hint * is_precomputed(self._model.kernel)}"

    def _apply(self, X: Any, finish: Finish, signs_only: bool = False) -> np.ndarray:
        """Return `finish` of the decision values of X."""
        if type(X) is DecisionValues:
            return finish(X.values)
        rows = self._open_for_prediction(X)
        model, rows = self._model.aligned_with(rows) if self._from_libsvm else (self._model, rows)
        return model.apply(rows, finish, self.n_jobs, signs_only)

    def _fitted_model(self) -> KernelModel:
        self._require_fitted()
        return self._model

    def _like_input(self, array: np.ndarray) -> Any:
        """Make an attribute sparse if the training data was, as scikit-learn does."""
        model = self._model
        is_sparse = isinstance(model.vectors, Csr) and isinstance(model.kernel, kernels.Kernel)
        return Csr.from_dense(array).to_scipy() if is_sparse else read_only(array)

    @property
    def support_(self) -> np.ndarray:
        """The support vectors' rows in the training data, class by class."""
        return self._fitted_model().support.copy()

    @property
    def support_vectors_(self) -> Any:
        """The support vectors; empty for a precomputed kernel or a Python function."""
        model = self._fitted_model()
        if not isinstance(model.kernel, kernels.Kernel):
            return np.empty((0, 0))
        vectors = model.vectors
        return vectors.to_scipy() if isinstance(vectors, Csr) else read_only(vectors)

    @property
    def n_support_(self) -> np.ndarray:
        """The number of support vectors of each class."""
        return self._fitted_model().n_support.copy()

    @property
    def dual_coef_(self) -> Any:
        """The support vectors' signed coefficients, with one row for each other class."""
        return self._like_input(self._fitted_model().dual_coef)

    @property
    def intercept_(self) -> np.ndarray:
        """The constant in the decision function of each pair."""
        return read_only(self._fitted_model().plain_intercept())

    @property
    def coef_(self) -> Any:
        """The weights of the features for each pair; only for the linear kernel."""
        model = self._fitted_model()
        if not isinstance(model.kernel, kernels.Linear):
            raise AttributeError("coef_ is only available when using a linear kernel.")
        return model.weights()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_model" in state["attributes"]:
            state["attributes"]["_model"] = self._model.to_plain()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state["attributes"]:
            self._model = KernelModel.from_plain(state["attributes"]["_model"])
