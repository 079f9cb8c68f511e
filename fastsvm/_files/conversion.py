"""Between estimators and the models of LIBSVM's files."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from fastsvm._data.matrix import Csr, as_csr
from fastsvm._estimators.base import Fitted, stats_without_kernel
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, with_model
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.regressors import SVR, NuSVR
from fastsvm._files.libsvm import KERNEL_TYPES, SVM_TYPES, LibsvmModel
from fastsvm._files.scanner import LARGEST_INDEX
from fastsvm._model.kernel_model import KernelModel, LibsvmOrigin
from fastsvm._model.model_kernels import NAMED_KERNELS
from fastsvm._model.reordering import reordered

ESTIMATORS: dict[str, Any] = dict(zip(SVM_TYPES, (SVC, NuSVC, OneClassSVM, SVR, NuSVR)))
_SMALL_ENOUGH_FOR_DENSE = 2**22  # values: 32 MB, whatever the file's size


def _renumbered(model: KernelModel, shift: int) -> KernelModel:
    """Add `shift` to every column number."""
    width = model.n_features + shift
    if model.kernel.is_pairwise:
        return dataclasses.replace(model, support=model.support + shift, n_features=width)
    rows = as_csr(model.vectors)
    vectors = Csr(rows.data, rows.indices + shift, rows.indptr, (len(rows), width))
    intercept = model.plain_intercept()
    return dataclasses.replace(
        model, vectors=vectors, n_features=width, intercept=intercept, origin=None
    )


def _integer_labels(classes: np.ndarray, advice: str) -> np.ndarray:
    labels = classes.tolist()
    if not all(isinstance(label, (int, float)) and -(2**31) <= label < 2**31 for label in labels):
        raise ValueError(
            f"LIBSVM's format holds only 32-bit integer labels, not {labels[:5]}. {advice}"
        )
    return np.array(labels, np.int64)


def to_libsvm(estimator: Fitted, advice: str) -> LibsvmModel:
    """Return what a model file would hold, or say why it cannot, followed by `advice`."""
    svm_type = next(
        (name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind)), None
    )
    if svm_type is None:
        raise ValueError(f"LIBSVM's format cannot hold a {type(estimator).__name__}. {advice}")
    model = model_of(estimator)
    if model.columns:
        raise ValueError(
            f"LIBSVM's format holds one target, and this model has {model.columns} targets or "
            f"labels. {advice}"
        )
    if not any(type(model.kernel.parameter) is kind for kind, _ in KERNEL_TYPES.values()):
        raise ValueError(
            f"LIBSVM's format has no kernel {model.kernel.parameter!r}, only "
            f"{', '.join(KERNEL_TYPES)}. {advice}"
        )
    if model.n_features >= LARGEST_INDEX:
        raise ValueError(f"LIBSVM's format cannot hold {model.n_features} features.")
    origin = model.libsvm or LibsvmOrigin(1, np.empty(0))
    labels = _integer_labels(getattr(estimator, "classes_", np.empty(0)), advice)
    model = _renumbered(model, origin.first_index)
    if origin.order is not None:
        model, labels = reordered(model, origin.order), labels[origin.order]
    return LibsvmModel(svm_type, model, labels, origin.spread)


def from_libsvm(stored: LibsvmModel, zero_based: bool | str) -> KernelMachine:
    """Return the estimator of a model file. Parameters that the file lacks keep their defaults."""
    svm_type, model, labels, spread = stored
    if len(labels) == 1:
        raise ValueError("The model has only one class, so it is not a classifier.")
    has_zero = not model.kernel.is_pairwise and model.vectors.indices.min(initial=1) == 0
    if has_zero and not zero_based:
        raise ValueError("The model uses index 0, but zero_based=False.")
    is_stated = not isinstance(zero_based, str)
    first = int(model.kernel.is_pairwise or not (zero_based if is_stated else has_zero))
    model, origin = (
        _renumbered(model, -first),
        LibsvmOrigin(first, spread, is_stated=is_stated or None),
    )
    estimator, attributes = ESTIMATORS[svm_type](kernel="precomputed"), dict[str, Any](n_iter_=0)
    if not model.kernel.is_pairwise:
        name = next(
            name
            for name, (kind, _) in NAMED_KERNELS.items()
            if type(model.kernel.parameter) is kind
        )
        estimator.set_params(kernel=name, **model.kernel.parameter.get_params())
        affordable = max(_SMALL_ENOUGH_FOR_DENSE, 3 * len(model.vectors.data))
        if len(model.support) * model.n_features <= affordable:
            model = dataclasses.replace(model, vectors=model.vectors.toarray())
    if len(labels):
        model = reordered(model, np.argsort(labels))
        origin = origin._replace(order=np.argsort(np.argsort(labels)))
        estimator.probability = model.sigmoids is not None
        attributes = {"classes_": np.sort(labels), "class_weight_": np.ones(len(labels))}
        attributes["n_iter_"] = np.zeros(len(model.intercept), np.int32)
    attributes |= {
        "n_features_in_": model.n_features,
        "shape_fit_": (len(model.support), model.n_features),
    }
    attributes |= {"fit_stats_": stats_without_kernel(0, math.nan, True, 0.0), "fit_status_": 0}
    return with_model(estimator, dataclasses.replace(model, libsvm=origin), attributes)
