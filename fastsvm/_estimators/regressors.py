"""The kernel regressors."""

from __future__ import annotations

import numpy as np

from fastsvm._data.matrix import MatrixLike
from fastsvm._estimators.docs import public
from fastsvm._estimators.kernel_machine import KernelMachine
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.scores import Regressor
from fastsvm._model.streaming import only_column
from fastsvm._parameters import POSITIVE, with_constructor
from fastsvm._solver.formulations import EpsilonRegression, NuRegression


class KernelRegressor(KernelMachine, Regressor):
    """A tube around the targets."""

    _takes_columns = True

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the predicted targets.

        %(takes_X)s
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self._apply(X, only_column)


@public
@with_constructor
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
    C: float = 1.0
    epsilon: float = 0.1


@public
@with_constructor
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
    nu: float = 0.5
    C: float = 1.0
