"""What the five kernel machines share, and the functions by which tools work with them."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastsvm._data.checks import Rows
from fastsvm._data.given import Unchecked, is_list
from fastsvm._data.matrix import Csr, MatrixLike, VectorLike, as_dense, read_only
from fastsvm._estimators.base import Estimator, derived, fitted, own_parameters
from fastsvm._estimators.schema import FitStats, State
from fastsvm._model.kernel_model import KernelModel
from fastsvm._model.model_kernels import KernelLike, model_kernel
from fastsvm._model.predictor import predictor_of
from fastsvm._model.streaming import Finish
from fastsvm._parameters import with_constructor
from fastsvm._runtime.cores import thread_count
from fastsvm._runtime.monitor import Outcome
from fastsvm._solver.problem import Settings
from fastsvm._training.builder import Fit
from fastsvm._training.fit import fit_model
from fastsvm._training.spec import FitSpec, TrainingSet
from fastsvm._training.strategy import AUTOMATIC

Self = TypeVar("Self", bound="KernelMachine")


class DecisionValues(NamedTuple):
    """Stands in for X in a prediction whose decision values are known already."""

    values: np.ndarray


@with_constructor
class KernelMachine(Estimator):
    """The base of the kernel machines."""

    _stored = "_model", "shape_fit_", "fit_status_"
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float = 200
    max_iter: int = -1
    warm_start: bool = False
    _model: KernelModel = fitted()
    shape_fit_: tuple[int, ...] = fitted()

    def fit(self: Self, X: MatrixLike, y: VectorLike, sample_weight: VectorLike = None) -> Self:
        """Fit the model. If this fails or is interrupted, the previous fit stays whole.

        %(takes_X_y)s
        self
        """
        spec, previous = spec_of(self), None
        if self.warm_start and self.__sklearn_is_fitted__() and _can_start(self._model):
            previous = (
                self._model,
                self.shape_fit_[0],
                getattr(self, "classes_", np.empty(0)).tolist(),
            )
        data, fit, seconds = fit_model(spec, X, y, sample_weight, previous)
        return adopt(self, data, fit, X, seconds)

    def _open(self, X: MatrixLike) -> Rows | Unchecked:
        return self._model.kernel.open(X, self._model.vectors)

    def _objection_to_width(self, width: int) -> str | None:
        if self._model.libsvm is not None:  # such a file does not record the width
            return None
        if is_list(self._model.vectors):  # of sequences, whose lengths may have agreed by chance
            return None
        hint = " A precomputed kernel needs a column for each training row."
        return f"{super()._objection_to_width(width)}{hint * self._model.kernel.is_pairwise}"

    def _apply(self, X: MatrixLike, finish: Finish, signs_only: bool = False) -> np.ndarray:
        """Return `finish` of the decision values of X."""
        if type(X) is DecisionValues:
            return finish(X.values)
        rows, model = self._open_for_prediction(X), self._model
        if model.libsvm is not None:
            model, rows = model.aligned_with(rows)
        return predictor_of(model).apply(rows, finish, self.n_jobs, signs_only)

    @derived
    def gamma_(self) -> float:
        """The number that `gamma` became; only for a kernel that has one."""
        gamma = getattr(model_of(self).kernel.parameter, "gamma", None)
        if gamma is None:
            raise AttributeError("gamma_ is only available when the kernel has a gamma.")
        return float(gamma)

    @property
    def support_(self) -> np.ndarray:
        """The support vectors' rows in the training data, class by class."""
        if model_of(self).fidelity is not None:
            raise AttributeError(
                "A compressed model has no support_: its vectors are not rows of X."
            )
        return model_of(self).support.copy()

    @derived
    def fidelity_(self) -> float:
        """How well a compressed model agrees with its original, on rows that were held out."""
        if (fidelity := model_of(self).fidelity) is None:
            raise AttributeError(
                "fidelity_ is only available on a model that compress has returned."
            )
        return fidelity

    @property
    def support_vectors_(self) -> MatrixLike:
        """The support vectors; empty for a precomputed kernel or a Python function."""
        model = model_of(self)
        if not model.kernel.has_vectors:
            return np.empty((0, 0))
        return model.vectors.to_scipy() if model.is_sparse else read_only(as_dense(model.vectors))

    @property
    def n_support_(self) -> np.ndarray:
        """The number of support vectors of each class."""
        return model_of(self).n_support.copy()

    @property
    def dual_coef_(self) -> MatrixLike:
        """The support vectors' signed coefficients, with a row for each other class or target."""
        model = model_of(self)
        if model.is_sparse:  # as in scikit-learn
            return Csr.from_dense(model.dual_coef).to_scipy()
        return read_only(model.dual_coef)

    @property
    def intercept_(self) -> np.ndarray:
        """The constant in the decision function of each pair."""
        return read_only(model_of(self).plain_intercept())

    @property
    def coef_(self) -> MatrixLike:
        """The weights of the features for each pair; only for the linear kernel."""
        model = model_of(self)
        if not model.kernel.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel.")
        return model.weights()


def _can_start(model: KernelModel) -> bool:
    """Whether its coefficients belong to training rows, so that a fit can start from them."""
    return model.training is not None and model.fidelity is None


def spec_of(estimator: KernelMachine) -> FitSpec:
    """Check an estimator's parameters, and return what they ask for."""
    estimator._check_parameters()
    own = own_parameters(type(estimator))
    names = [name for name in estimator._formulation.__match_args__ if name in own]
    classifier: Any = estimator if "probability" in own else None
    settings = Settings(
        tol=float(estimator.tol),
        shrinking=bool(estimator.shrinking),
        max_iter=int(estimator.max_iter),
        cache_bytes=int(min(estimator.cache_size, 2**30) * 2**20),
        threads=thread_count(estimator.n_jobs),
    )
    return FitSpec(
        name=type(estimator).__name__,
        task=estimator._estimator_type,
        formulation=estimator._formulation(
            **{name: float(getattr(estimator, name)) for name in names}
        ),
        kernel=model_kernel(estimator.kernel, estimator.degree, estimator.gamma, estimator.coef0),
        settings=settings,
        max_time=estimator.max_time,
        verbose=bool(estimator.verbose),
        class_weight=getattr(classifier, "class_weight", None),
        probability=getattr(classifier, "probability", False) not in (False, "deprecated"),
        random_state=getattr(classifier, "random_state", None),
        forced=estimator._forced or AUTOMATIC,
    )


def task_of(estimator: Estimator) -> str:
    """Return "classifier", "regressor" or "outlier_detector"."""
    return estimator._estimator_type


def model_of(estimator: KernelMachine) -> KernelModel:
    """Return the fitted model, or raise NotFittedError."""
    estimator._require_fitted()
    return estimator._model


def open_rows(estimator: KernelMachine, X: MatrixLike) -> Rows | Unchecked:
    """Check X against what a fitted estimator was trained on."""
    return estimator._open_for_prediction(X)


def adopt(estimator: Self, data: TrainingSet, fit: Fit, X: MatrixLike, seconds: float) -> Self:
    """Make `estimator` the result of a fit. `X` is the caller's, for its feature names."""
    converged = fit.outcome == Outcome.CONVERGED
    iterations = np.minimum(fit.jobs["iterations"], 2**31 - 1).astype(np.int32)
    attributes = estimator._describe_input(X, data.given_shape) | {
        "shape_fit_": data.given_shape,
        "fit_stats_": FitStats(
            **vars(fit.work), kkt_gap=fit.gap, converged=converged, seconds=seconds
        ),
        "fit_status_": int(not converged),
        "n_iter_": iterations if len(data.classes) or data.columns else int(iterations[0]),
    }
    if len(data.classes):
        attributes |= {"classes_": data.classes, "class_weight_": data.class_weights}
    if data.has_labels:
        attributes |= {"classes_": np.arange(data.columns), "class_weight_": data.class_weights}
    if data.columns:
        attributes["_columns"] = data.columns
    return with_model(estimator, fit.model, attributes)


def with_model(estimator: Self, model: KernelModel, attributes: State) -> Self:
    """Give `estimator` a model, and the public attributes that go with it."""
    estimator._commit(attributes | {"_model": model})
    return estimator
