"""Kernel objects, and the algebra that builds new kernels from them.

Positive scaling, adding a non-negative constant, sums, products, whole powers and `exp` all keep a
kernel positive definite. Whatever is built runs on the same machine code as the built-in kernels.

Examples
--------
>>> from fastsvm import kernels as K
>>> k = 0.5 * K.RBF(2.0) + K.Linear() ** 2
>>> k([[0.0, 1.0]], [[0.0, 1.0]])
array([[1.5]])
"""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastsvm._data.checks import all_finite, check_matrix
from fastsvm._data.matrix import MatrixLike
from fastsvm._gram import layout
from fastsvm._gram.binding import bind
from fastsvm._gram.blocks import gram_block
from fastsvm._gram.constants import Constants, constants_of
from fastsvm._gram.custom import function_address
from fastsvm._gram.formula import LINEAR, OF_COUNTS, Formula, Step, measures
from fastsvm._gram.kernel_matrix import FLOAT64
from fastsvm._gram.symmetry import checked_gram
from fastsvm._parameters import FINITE, NON_NEGATIVE, Parameterised, Rule, clone, integer, real
from fastsvm._runtime.cores import thread_count

__all__ = [
    "RBF",
    "ChiSquared",
    "Compiled",
    "Exponential",
    "Laplacian",
    "Linear",
    "MinMax",
    "Polynomial",
    "Sigmoid",
    "Tanimoto",
    "exp",
    "spectrum",
]

_NOT_DEFINITE = "the result would not be positive definite in general"
_MOST_SPECTRUM_ROWS = 20_000  # 3 GB for the matrix, and minutes to decompose it


class Kernel(Parameterised):
    """The base of all kernel objects. Pickles hold only the constructor's parameters."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators below
    #: The string by which an estimator's `kernel` can name it, if there is one.
    _name: ClassVar[str] = ""
    _rules: ClassVar[dict[str, Rule]] = {
        "gamma": NON_NEGATIVE,
        "coef0": FINITE,
        "degree": integer(0),
    }

    def _steps(self) -> Formula:
        raise NotImplementedError

    def _check(self) -> None:
        for name, rule in self._rules.items():
            if name in vars(self):
                rule.check(self, name, getattr(self, name))

    def _formula(self) -> Formula:
        """Return the program for the current parameters, which `set_params` may have changed."""
        self._check()
        return self._steps()

    def _takes_counts(self) -> bool:
        """Whether it is defined only for rows without negative values."""
        return bool(measures(self._formula()) & OF_COUNTS)

    def __call__(self, A: MatrixLike, B: MatrixLike = None) -> np.ndarray:
        """Return the Gram matrix.

        Parameters
        ----------
        A : array-like or sparse matrix of shape (m, n_features)
        B : array-like or sparse matrix of shape (n, n_features), default=A

        Returns
        -------
        ndarray of shape (m, n)
        """
        rows = check_matrix(A, self._takes_counts())
        columns = rows if B is None else check_matrix(B, self._takes_counts())
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"A has {rows.shape[1]} features, but B has {columns.shape[1]}.")
        matrix = bind(self._formula(), columns, FLOAT64)
        places = np.arange(len(rows)), np.arange(len(columns))
        gram = gram_block(matrix, *places, thread_count(-1), rows)
        if not all_finite(gram):
            raise ValueError(f"{self!r} gives NaN or overflows float64. Scale the features.")
        return gram

    def __add__(self, other: Kernel | float) -> Kernel:
        return Sum(clone(self), _operand(other)) if _is_operand(other) else NotImplemented

    def __radd__(self, other: float) -> Kernel:
        return Sum(_operand(other), clone(self)) if _is_operand(other) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(clone(self), _operand(other)) if _is_operand(other) else NotImplemented

    def __rmul__(self, other: float) -> Kernel:
        return Product(_operand(other), clone(self)) if _is_operand(other) else NotImplemented

    def __truediv__(self, other: float) -> Kernel:
        if isinstance(other, Kernel) or other == 0:
            raise ValueError(f"A kernel can only be divided by a positive number: {_NOT_DEFINITE}.")
        return self * (1 / other)

    def __pow__(self, exponent: int) -> Kernel:
        return Power(clone(self), exponent)

    def __neg__(self, other: object = None) -> Kernel:
        raise ValueError(f"Kernels cannot be negated or subtracted: {_NOT_DEFINITE}.")

    __sub__ = __rsub__ = __neg__

    def __rtruediv__(self, other: object) -> Kernel:
        raise ValueError(f"Nothing can be divided by a kernel: {_NOT_DEFINITE}.")

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))


def _is_operand(value: object) -> bool:
    return isinstance(value, (Kernel, numbers.Real))


def _operand(value: Kernel | float) -> Kernel:
    # Copied, so that a parameter set on one part changes no other.
    return clone(value) if isinstance(value, Kernel) else Constant(value)


class Linear(Kernel):
    """The dot product, x . z."""

    _name = "linear"

    def _steps(self) -> Formula:
        return LINEAR


class Polynomial(Kernel):
    """(gamma x . z + coef0) ** degree.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, default=1.0
    coef0 : float, default=1.0
    """

    _name = "poly"

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        self._check()

    def _steps(self) -> Formula:
        return *LINEAR, Step(layout.POWER, float(self.gamma), float(self.coef0), int(self.degree))


class Sigmoid(Kernel):
    """tanh(gamma x . z + coef0), which is not positive definite in general.

    Parameters
    ----------
    gamma : float, default=1.0
    coef0 : float, default=0.0
    """

    _name = "sigmoid"

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma, self.coef0 = gamma, coef0
        self._check()

    def _steps(self) -> Formula:
        return *LINEAR, Step(layout.TANH, float(self.gamma), float(self.coef0))


class _Decaying(Kernel):
    """exp(-gamma d(x, z)) for some distance d."""

    _distance: ClassVar[Formula]

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma
        self._check()

    def _steps(self) -> Formula:
        return *self._distance, Step(layout.EXP, -float(self.gamma))


class RBF(_Decaying):
    """The Gaussian kernel, exp(-gamma |x - z|_2 ** 2).

    Parameters
    ----------
    gamma : float, default=1.0
    """

    _name = "rbf"
    _distance = (Step(layout.SQUARED_DISTANCE),)


class Exponential(_Decaying):
    """exp(-gamma |x - z|_2).

    Parameters
    ----------
    gamma : float, default=1.0
    """

    _name = "exponential"
    _distance = Step(layout.SQUARED_DISTANCE), Step(layout.SQRT)


class Laplacian(_Decaying):
    """exp(-gamma |x - z|_1).

    Parameters
    ----------
    gamma : float, default=1.0
    """

    _name = "laplacian"
    _distance = (Step(layout.MANHATTAN_DISTANCE),)


class ChiSquared(_Decaying):
    """exp(-gamma sum((x - z) ** 2 / (x + z))), for histograms, which have no negative values.

    Parameters
    ----------
    gamma : float, default=1.0
    """

    _name = "chi2"
    _distance = (Step(layout.CHI_SQUARED),)


class Tanimoto(Kernel):
    """x . z / (x . x + z . z - x . z), for fingerprints. It is 1 between two rows of zeros."""

    _name = "tanimoto"

    def _steps(self) -> Formula:
        return (Step(layout.TANIMOTO),)


class MinMax(Kernel):
    """sum(min(x, z)) / sum(max(x, z)), for counts. It is 1 between two rows of zeros."""

    _name = "minmax"

    def _steps(self) -> Formula:
        return (Step(layout.MIN_MAX),)


class Compiled(Kernel):
    """A kernel of your own, compiled by Numba and called without the interpreter.

    Parameters
    ----------
    function : callable
        ``function(x, z) -> float`` on two read-only 1-D float64 arrays, symmetric in them. As in
        all Numba code, its indices are not checked. The globals that it reads keep the values that
        they have now, also in copies and pickles. It is compiled once in each process.
    """

    _constants: Constants

    def __init__(self, function: Callable[[np.ndarray, np.ndarray], float]) -> None:
        self.function = function
        self._steps()  # so that a function which cannot be compiled is refused now

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "function":
            self._constants = constants_of(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from version 0.1 has no constants, and takes those of the process that opens it.
        vars(self).update(state)
        if "_constants" not in state:
            self._constants = constants_of(self.function)

    def __sklearn_clone__(self) -> Compiled:
        return copy.copy(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compiled) and self._steps() == other._steps()

    __hash__ = Kernel.__hash__

    def _steps(self) -> Formula:
        return (Step(layout.CUSTOM, argument=function_address(self.function, self._constants)),)


_KERNEL = Rule(lambda value: isinstance(value, Kernel), "a kernel object")


class Constant(Kernel):
    """The part of a composition that a number stands for."""

    _rules = {
        "constant_value": real(
            lambda value: 0 <= value < math.inf, f"finite and not negative, or {_NOT_DEFINITE}"
        )
    }

    def __init__(self, constant_value: float) -> None:
        self.constant_value = constant_value
        self._check()

    def _steps(self) -> Formula:
        return *LINEAR, Step(layout.POWER, 0.0, float(self.constant_value), 1)

    def __repr__(self) -> str:
        return repr(self.constant_value)


class _Combination(Kernel):
    """Two kernels joined by an operation. A constant becomes a scale or a shift of the other."""

    _rules = {"k1": _KERNEL, "k2": _KERNEL}
    _operation: ClassVar[int]

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2
        self._check()

    def _check(self) -> None:
        super()._check()
        if self._operation == layout.MULTIPLY and Constant(0) in (self.k1, self.k2):
            raise ValueError("A kernel's factor must be positive: zero is not positive definite.")

    def _steps(self) -> Formula:
        first, second = self.k1._formula(), self.k2._formula()
        for constant, other in (self.k1, second), (self.k2, first):
            if isinstance(constant, Constant):
                value = float(constant.constant_value)
                scale, shift = (1.0, value) if self._operation == layout.ADD else (value, 0.0)
                return *other, Step(layout.POWER, scale, shift, 1)
        return *first, *second, Step(self._operation)


def _bracketed(kernel: Kernel, *looser: type) -> str:
    return f"({kernel!r})" if isinstance(kernel, looser) else repr(kernel)


class Sum(_Combination):
    """What ``k1 + k2`` returns."""

    _operation = layout.ADD

    def __repr__(self) -> str:
        return f"{self.k1!r} + {_bracketed(self.k2, Sum)}"


class Product(_Combination):
    """What ``k1 * k2`` returns."""

    _operation = layout.MULTIPLY

    def __repr__(self) -> str:
        return f"{_bracketed(self.k1, Sum)} * {_bracketed(self.k2, Sum, Product)}"


class Power(Kernel):
    """What ``kernel ** exponent`` returns."""

    _rules = {
        "kernel": _KERNEL,
        "exponent": real(
            lambda value: 0 <= value < 2**31 and value % 1 == 0,
            f"a whole number from 0 up, or {_NOT_DEFINITE}",
        ),
    }

    def __init__(self, kernel: Kernel, exponent: int) -> None:
        self.kernel, self.exponent = kernel, exponent
        self._check()

    def _steps(self) -> Formula:
        return *self.kernel._formula(), Step(layout.POWER, argument=int(self.exponent))

    def __repr__(self) -> str:
        return f"{_bracketed(self.kernel, Sum, Product, Power)} ** {self.exponent!r}"


class Exp(Kernel):
    """What ``exp(kernel)`` returns."""

    _rules = {"kernel": _KERNEL}

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._check()

    def _steps(self) -> Formula:
        return *self.kernel._formula(), Step(layout.EXP)

    def __repr__(self) -> str:
        return f"exp({self.kernel!r})"


class _BeforeGamma(Kernel):
    """The measure that another kernel multiplies by its gamma."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def _steps(self) -> Formula:
        return *self.kernel._formula()[:-1], Step(layout.POWER, argument=1)


def before_gamma(kernel: Kernel, X: MatrixLike) -> np.ndarray:
    """Return the distances, or the dot products, that a kernel's gamma multiplies."""
    return _BeforeGamma(kernel)(X)


#: The classes above that a model file can hold, by their names. All but `Compiled` are plain data.
STORABLE: dict[str, type[Kernel]] = {
    name: kind
    for name, kind in list(globals().items())
    if isinstance(kind, type) and issubclass(kind, Kernel)
    if not name.startswith("_") and kind not in (Kernel, Compiled)
}


def exp(kernel: Kernel) -> Kernel:
    """Return the kernel exp(k(x, z)).

    Parameters
    ----------
    kernel : kernel object

    Returns
    -------
    kernel object
    """
    return Exp(clone(kernel))


def spectrum(kernel: Callable[[Any, Any], Any], X: MatrixLike) -> tuple[np.ndarray, np.ndarray]:
    """Decompose the Gram matrix: k(X, X) = vectors @ diag(values) @ vectors.T.

    This is the sample form of Mercer's expansion. A clearly negative eigenvalue proves that the
    kernel is not positive definite.

    Parameters
    ----------
    kernel : kernel object or callable
    X : array-like or sparse matrix of shape (n_samples, n_features)
        At most 20,000 rows, since the whole matrix is formed.

    Returns
    -------
    values : ndarray of shape (n_samples,)
        The eigenvalues, in descending order.
    vectors : ndarray of shape (n_samples, n_samples)
        The eigenvectors, as columns.
    """
    count = X.shape[0] if hasattr(X, "shape") else len(X)
    if count > _MOST_SPECTRUM_ROWS:
        raise ValueError(
            f"spectrum takes at most {_MOST_SPECTRUM_ROWS} rows, got {count}. Pass a sample."
        )
    gram = np.asarray(kernel(X, X), np.float64)
    if gram.shape != (count, count):
        raise ValueError(f"The kernel must return shape {(count, count)}, got {gram.shape}.")
    checked_gram(gram, "The kernel")
    values, vectors = np.linalg.eigh(gram)
    return values[::-1], vectors[:, ::-1]
