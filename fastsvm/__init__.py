"""Fast support vector machines in pure Python, compiled by Numba."""

from fastsvm import kernels, plot
from fastsvm._diagnosis import diagnose
from fastsvm._errors import ConvergenceWarning, NotFittedError
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._estimators.regressors import SVR, NuSVR
from fastsvm._version import __version__

__all__ = [
    "SVC",
    "SVR",
    "ConvergenceWarning",
    "LinearSVC",
    "LinearSVR",
    "NotFittedError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PrimalSVC",
    "__version__",
    "diagnose",
    "kernels",
    "plot",
]
