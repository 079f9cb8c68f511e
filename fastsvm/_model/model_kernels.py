"""An estimator's `kernel` parameter as an object, with one class for each kind of kernel.

Training and prediction use only the interface of `ModelKernel`. The function `model_kernel` is the
only place that asks whether the parameter is a name, a `Kernel` or a function.
"""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import Rows, check_matrix, densified
from fastsvm._data.given import (
    KernelFunction,
    Unchecked,
    as_argument,
    form_for,
    form_like,
)
from fastsvm._data.matrix import (
    Csr,
    MatrixLike,
    Samples,
    as_csr,
    as_dense,
    dense_columns,
    is_table,
    plain,
    some_rows,
)
from fastsvm._data.statistics import distant_origin, largest_in_rows, mean_and_variance
from fastsvm._gram.binding import Holding, bind, bind_in_float32, is_better_sparse
from fastsvm._gram.formula import Formula, is_surely_definite, measures
from fastsvm._gram.kernel_matrix import FLOAT64, KernelMatrix
from fastsvm._gram.layout import CUSTOM
from fastsvm._gram.matrices import StoredMatrix
from fastsvm._gram.pairwise import is_pairwise, is_random
from fastsvm._gram.python_kernel import PythonMatrix, checked_block
from fastsvm._gram.symmetry import checked_gram
from fastsvm._parameters import clone, defaults
from fastsvm._runtime.once import built_once

#: What an estimator's `kernel` may be.
KernelLike: TypeAlias = str | KernelFunction

#: About this many rows are enough to recognise a Gram matrix, since each depends on every sample.
_TELLING_ROWS = 64

#: The class that each name stands for, and the parameters that it takes from the estimator.
NAMED_KERNELS: dict[str, tuple[type[kernels.Kernel], tuple[str, ...]]] = {
    kind._name: (kind, tuple(defaults(kind))) for kind in kernels.STORABLE.values() if kind._name
}
_NAMES_OF_COUNTS = [name for name, (kind, _) in NAMED_KERNELS.items() if kind()._takes_counts()]


@dataclasses.dataclass(frozen=True)
class ModelKernel:
    """The base class of all kinds of kernel. `parameter` is what a saved model stores."""

    parameter: Any

    #: Whether X is a Gram matrix, with a column for each training row.
    is_pairwise: ClassVar[bool] = False
    #: Whether it runs Python code, so that threads cannot share the work.
    holds_gil: ClassVar[bool] = False
    #: Whether the support vectors are rows of numbers that users may see.
    has_vectors: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    #: Whether each value depends on all the training rows, so that a model must keep them.
    takes_all_rows: ClassVar[bool] = False

    @built_once
    def takes_counts(self) -> bool:
        """Whether it is defined only for rows without negative values."""
        return False

    def open(self, X: MatrixLike, vectors: Samples = None) -> Rows | Unchecked:
        """Check and wrap the caller's X. For a prediction, `vectors` are the support vectors."""
        return Rows(X, self.takes_counts)

    def training_samples(self, X: MatrixLike) -> Samples:
        """Return the caller's X as samples, checked except for what `training_matrix` checks."""
        return self.open(X).all_rows()

    def identifying(self, X: Samples) -> Samples:
        """Return the part of the training data that is hashed, so that it can be recognised."""
        return X

    def restricted(self, X: Samples, rows: np.ndarray) -> Samples:
        """Return the training samples of a fit that has only these `rows`."""
        return some_rows(X, rows)

    def magnitudes(self, X: Samples) -> np.ndarray:
        """Return how large each training row is, in the units of the features."""
        return largest_in_rows(X) if is_table(X) else np.ones(len(X))

    def resolved(self, X: Samples) -> ModelKernel:
        """Return the kernel to train on X with. A later `set_params` cannot change that kernel."""
        return self

    def origin(self, X: Samples) -> Csr | None:
        """Return a row to subtract from X for better precision, or None.

        A kernel may give one only if the shift changes nothing in the model but its intercept.
        """
        return None

    def training_matrix(
        self, X: Samples, in_float32: bool, holding: Holding, threads: int
    ) -> KernelMatrix:
        """Return the kernel matrix of X, in float32 if that is asked for and is possible."""
        raise NotImplementedError

    def vectors(self, X: Samples, rows: np.ndarray) -> Samples:
        """Return what a model keeps of these rows."""
        return X[rows]

    def prediction_matrix(self, vectors: Samples) -> KernelMatrix:
        """Return the float64 kernel matrix of the support vectors."""
        raise NotImplementedError

    def formula(self) -> Formula | None:
        """Return the kernel's formula, or None if the kernel does not run as machine code."""
        return None

    def to_predict(self, rows: Rows | Unchecked, vectors: Samples) -> Rows | Unchecked:
        """Return new rows in a form that may be cut into runs."""
        return rows

    def queries(self, X: Samples, support: np.ndarray) -> Samples:
        """Return new rows in the form that the `prediction_matrix` takes."""
        return X

    def doubtful_gram(self, X: Samples, rows: np.ndarray) -> np.ndarray | None:
        """Return the Gram matrix of some training rows, to test if it is positive semidefinite.

        Return None if the kernel is known to be so.
        """
        raise NotImplementedError


class FormulaKernel(ModelKernel):
    """A `Kernel` object, which runs as machine code."""

    has_vectors = True

    @built_once
    def takes_counts(self) -> bool:
        return self.parameter._takes_counts()

    def vectors(self, X: Samples, rows: np.ndarray) -> Samples:
        # Rows that are computed with as sparse ones are kept so too, which takes far less room.
        if isinstance(X, Csr) or CUSTOM in measures(self.parameter._formula()):
            return X[rows]
        own = some_rows(X, rows)
        return as_csr(own) if is_better_sparse(own) else as_dense(own)

    def resolved(self, X: Samples) -> ModelKernel:
        return type(self)(clone(self.parameter))

    def training_matrix(
        self, X: Samples, in_float32: bool, holding: Holding, threads: int
    ) -> KernelMatrix:
        formula = self.parameter._formula()
        if in_float32:
            return bind_in_float32(formula, X, holding)
        return bind(formula, X, FLOAT64, holding)

    def prediction_matrix(self, vectors: Samples) -> KernelMatrix:
        return bind(self.parameter._formula(), vectors, FLOAT64)

    def formula(self) -> Formula | None:
        return self.parameter._formula()

    def doubtful_gram(self, X: Samples, rows: np.ndarray) -> np.ndarray | None:
        return None if is_surely_definite(self.parameter._formula()) else self.parameter(X[rows])


class LinearKernel(FormulaKernel):
    """`Linear`, whose model is a hyperplane."""

    is_linear = True

    def origin(self, X: Samples) -> Csr | None:
        return distant_origin(X)


@dataclasses.dataclass(frozen=True)
class NamedKernel(ModelKernel):
    """A kernel given by name. It becomes a `FormulaKernel` once gamma is known from the data."""

    degree: int
    gamma: float | str
    coef0: float

    @built_once
    def takes_counts(self) -> bool:
        return self.parameter in _NAMES_OF_COUNTS

    def resolved(self, X: Samples) -> ModelKernel:
        kind, names = NAMED_KERNELS[self.parameter]
        return model_kernel(
            kind(*(self._gamma(X) if n == "gamma" else getattr(self, n) for n in names))
        )

    def _gamma(self, X: Samples) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        mean, spread = mean_and_variance(X) if self.gamma == "scale" else (0.0, 1.0)
        # This distance divides each squared difference by a sum of two values. Zeros add nothing
        # to it, so the usual such value is the mean of the squares over the mean.
        if self.parameter == "chi2" and mean > 0:
            spread /= spread / mean + mean
        spread *= X.shape[1]
        if not (spread == 0 or 1e-300 < spread < np.inf):
            raise ValueError(
                "The variance of X overflows or underflows float64. Scale the features."
            )
        return 1 / spread if spread else 1.0


class FunctionKernel(ModelKernel):
    """A Python function k(A, B) on samples of any kind, which is called on blocks of them."""

    holds_gil = True

    def open(self, X: MatrixLike, vectors: Samples = None) -> Rows | Unchecked:
        if vectors is None:
            return Unchecked(form_for(self.parameter, X))
        return Unchecked(form_like(vectors, X))

    def resolved(self, X: Samples) -> ModelKernel:
        return self if is_pairwise(self.parameter, X) else NonPairwiseKernel(self.parameter)

    def training_matrix(
        self, X: Samples, in_float32: bool, holding: Holding, threads: int
    ) -> KernelMatrix:
        return PythonMatrix(self.parameter, X)

    def prediction_matrix(self, vectors: Samples) -> KernelMatrix:
        return PythonMatrix(self.parameter, vectors)

    def doubtful_gram(self, X: Samples, rows: np.ndarray) -> np.ndarray:
        samples = as_argument(X[rows])
        return densified(self.parameter(samples, samples))


class NonPairwiseKernel(FunctionKernel):
    """A Python function whose values depend on which other samples are in the same call.

    It cannot be called on blocks, so it is called as scikit-learn would call it: once as k(X, X) in
    a fit, and once as k(new rows, X) in a prediction.
    """

    takes_all_rows = True

    def training_matrix(
        self, X: Samples, in_float32: bool, holding: Holding, threads: int
    ) -> KernelMatrix:
        samples = as_argument(self.vectors(X, np.empty(0)))
        gram = checked_block(self.parameter, samples, samples, (len(X), len(X)))
        is_noisy = partial(is_random, self.parameter, X)
        return StoredMatrix(*checked_gram(gram, "The kernel function", threads, is_noisy))

    def vectors(self, X: Samples, rows: np.ndarray) -> Samples:
        return X[np.arange(len(X))]

    def prediction_matrix(self, vectors: Samples) -> KernelMatrix:
        return StoredMatrix(np.empty((0, 0)))

    def to_predict(self, rows: Rows | Unchecked, vectors: Samples) -> Rows | Unchecked:
        new, shape = as_argument(rows.all_rows()), (rows.shape[0], len(vectors))
        return Rows(checked_block(self.parameter, new, as_argument(vectors), shape))

    def queries(self, X: Samples, support: np.ndarray) -> Samples:
        return dense_columns(X, support)

    def doubtful_gram(self, X: Samples, rows: np.ndarray) -> np.ndarray:
        return super().doubtful_gram(X, np.arange(len(X)))[np.ix_(rows, rows)]


class PrecomputedKernel(ModelKernel):
    """X holds the kernel values themselves."""

    is_pairwise = True

    def training_samples(self, X: MatrixLike) -> Samples:
        # A float64 array is not scanned here, since a pass over it can take longer than solving.
        # `training_matrix` checks its values.
        rows = Rows(X)
        return (
            plain(X, np.float64) if type(X) is np.ndarray and X.dtype == float else rows.all_rows()
        )

    def identifying(self, X: Samples) -> Samples:
        return X if len(X) <= _TELLING_ROWS else X[np.arange(0, len(X), len(X) // _TELLING_ROWS)]

    def restricted(self, X: Samples, rows: np.ndarray) -> Samples:
        # Checking first lets an error name the caller's own row and column.
        return self._checked(X, 1)[0][np.ix_(rows, rows)]

    def magnitudes(self, X: Samples) -> np.ndarray:
        return np.sqrt(np.abs(as_dense(X).diagonal()))

    def training_matrix(
        self, X: Samples, in_float32: bool, holding: Holding, threads: int
    ) -> KernelMatrix:
        return StoredMatrix(*self._checked(X, threads))

    def _checked(self, X: Samples, threads: int) -> tuple[np.ndarray, float]:
        gram = as_dense(X)
        try:
            return checked_gram(gram, "The precomputed kernel", threads)
        except ValueError:
            # If the cause is a NaN, this raises an error that says where it is.
            check_matrix(gram)
            raise

    def vectors(self, X: Samples, rows: np.ndarray) -> Samples:
        return np.empty((0, 0))

    def prediction_matrix(self, vectors: Samples) -> KernelMatrix:
        return StoredMatrix(vectors)

    def queries(self, X: Samples, support: np.ndarray) -> Samples:
        return dense_columns(X, support)

    def doubtful_gram(self, X: Samples, rows: np.ndarray) -> np.ndarray:
        return dense_columns(X[rows], rows)


def model_kernel(
    kernel: object, degree: int = 3, gamma: float | str = "scale", coef0: float = 0.0
) -> ModelKernel:
    """Turn an estimator's parameters, which need not have been checked, into a kernel."""
    if isinstance(kernel, kernels.Kernel):
        return (LinearKernel if isinstance(kernel, kernels.Linear) else FormulaKernel)(kernel)
    if callable(kernel):
        return FunctionKernel(kernel)
    if isinstance(kernel, str) and kernel == "precomputed":
        return PrecomputedKernel(kernel)
    return NamedKernel(kernel, degree, gamma, coef0)
