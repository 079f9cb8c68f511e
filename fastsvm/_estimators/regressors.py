"""The kernel regressors."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._estimators.docs import public
from fastsvm._estimators.kernel_machine import KernelMachine
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.scores import Regressor
from fastsvm._model.model_kernels import KernelLike
from fastsvm._model.streaming import only_column
from fastsvm._parameters import POSITIVE
from fastsvm._solver.formulations import EpsilonRegression, NuRegression


class KernelRegressor(KernelMachine, Regressor):
    """A tube around the targets."""

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the predicted targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            For a precomputed kernel, of shape (n_samples, n_training_samples).

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._apply(X, only_column)


@public
class SVR(KernelRegressor):
    """Epsilon-support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for each unit of error beyond the tube.
    epsilon : float, default=0.1
        Half the width of the tube within which errors are free.
    %(kernel_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    %(kernel_attributes)s
    """

    _formulation = EpsilonRegression

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = -1,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())


@public
class NuSVR(KernelRegressor):
    """Nu-support vector regression, which finds the width of its own tube.

    Parameters
    ----------
    nu : float, default=0.5
        An upper bound on the share of rows outside the tube, and a lower bound on that of support
        vectors.
    C : float, default=1.0
        The penalty for each unit of error beyond the tube.
    %(kernel_parameters)s
    %(running_parameters)s

    Attributes
    ----------
    %(kernel_attributes)s
    """

    _formulation = NuRegression
    _rules = {**RULES, "C": POSITIVE}

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        n_jobs: int | None = -1,
        warm_start: bool = False,
        max_time: float | None = None,
    ) -> None:
        self._store(locals())
