"""Check every size and index of a model from a file, since compiled code will trust them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastsvm._data.checks import densified
from fastsvm._data.matrix import Csr
from fastsvm._estimators.kernel_machine import KernelMachine
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._model.kernel_kinds import is_precomputed
from fastsvm._model.kernel_model import KernelModel
from fastsvm.kernels import Kernel, Linear


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest of the model")


def _require_array(array: Any, dtype: Any, shape: tuple[int, ...], what: str) -> None:
    _require(isinstance(array, np.ndarray) and (array.dtype, array.shape) == (dtype, shape), what)
    _require(np.isfinite(array).all(), what)


def _require_rows(rows: Any, shape: tuple[int, int], what: str) -> None:
    if isinstance(rows, Csr):
        _require(rows.checked().shape == shape, what)
    else:
        _require_array(rows, np.float64, shape, what)


def _check_kernel_model(model: KernelModel, classes: int, width: int) -> None:
    count, pairs = len(model.support), max(classes * (classes - 1) // 2, 1)
    _require_array(model.support, np.int32, (count,), "support indices")
    _require_array(model.n_support, np.int32, (max(classes, 1),), "class sizes")
    _require(
        model.n_support.min() >= 0 and model.n_support.sum(dtype=np.int64) == count, "class sizes"
    )
    _require_array(model.dual_coef, np.float64, (max(classes - 1, 1), count), "coefficients")
    _require_array(model.intercept, np.float64, (pairs,), "intercepts")
    _require(type(model.n_features) is int and model.n_features == width, "features")
    if isinstance(model.kernel, Kernel):
        _require_rows(model.vectors, (count, width), "support vectors")
    else:
        _require(is_precomputed(model.kernel), "kernel settings")
        _require(np.all((model.support >= 0) & (model.support < width)), "support indices")
    if model.origin is not None:
        _require(isinstance(model.origin, Csr) and isinstance(model.kernel, Linear), "offsets")
        _require_rows(model.origin, (1, width), "offsets")
    if model.sigmoids is not None:
        _require_array(model.sigmoids, np.float64, (pairs, 2), "sigmoids")


def _check_linear(estimator: Any, classes: int, width: int) -> None:
    by_pair = isinstance(estimator, PrimalSVC) or classes < 3
    planes = classes * (classes - 1) // 2 if by_pair else classes
    coef = densified(estimator.coef_)
    _require_array(coef, np.float64, (planes, width) if classes else (width,), "weights")
    intercept = np.asarray(estimator.intercept_)
    _require_array(intercept, np.float64, (max(planes, 1),) * intercept.ndim, "intercepts")
    walks = getattr(estimator, "_walks", None)
    for walk in walks or []:
        _require(len(walks or []) == planes and len(walk) == 3, "steps")
        for array, size in zip(walk, (width + 1, width + 1, 6)):
            _require_array(array, np.float64, (size,), "steps")


def check_estimator(estimator: Any) -> None:
    """Raise ValueError, TypeError or a LookupError unless the parts of a loaded model agree."""
    estimator._check_parameters()
    width, classes = estimator.n_features_in_, 0
    _require(type(width) is int and width > 0 and estimator.__sklearn_is_fitted__(), "features")
    if estimator._estimator_type == "classifier":
        classes = len(estimator.classes_)
        _require(estimator.classes_.shape == (classes,) and classes >= 2, "classes")
    if not isinstance(estimator, KernelMachine):
        _check_linear(estimator, classes, width)
        return
    _check_kernel_model(estimator._model, classes, width)
    if "order" in (from_libsvm := estimator._from_libsvm or {}):
        _require_array(from_libsvm["order"], np.int64, (classes,), "labels")
        _require(sorted(from_libsvm["order"]) == list(range(classes)), "labels")
