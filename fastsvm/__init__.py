"""Fast support vector machines in pure Python, compiled by Numba."""

from fastsvm import kernels, plot
from fastsvm._compile.cache import open_for_imported_code as _open_cache
from fastsvm._compression.compress import compress
from fastsvm._errors import ConvergenceWarning, NotFittedError
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.linear import LinearSVC, LinearSVR, l1_min_c
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._estimators.regressors import SVR, NuSVR
from fastsvm._files.data import dump_svmlight_file, load_svmlight_file
from fastsvm._files.models import load, save
from fastsvm._files.sklearn_models import from_sklearn, to_sklearn
from fastsvm._inspection.diagnosis import diagnose
from fastsvm._inspection.explanation import explain
from fastsvm._search.auto import AutoSearch
from fastsvm._search.grid import GridSearch
from fastsvm._version import __version__

_open_cache()

__all__ = [
    "SVC",
    "SVR",
    "AutoSearch",
    "ConvergenceWarning",
    "GridSearch",
    "LinearSVC",
    "LinearSVR",
    "NotFittedError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "PrimalSVC",
    "__version__",
    "compress",
    "diagnose",
    "dump_svmlight_file",
    "explain",
    "from_sklearn",
    "kernels",
    "l1_min_c",
    "load",
    "load_svmlight_file",
    "plot",
    "save",
    "to_sklearn",
]
