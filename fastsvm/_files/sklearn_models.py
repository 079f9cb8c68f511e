"""`from_sklearn` and `to_sklearn`. No other file knows the private attributes of sklearn.svm.

Those may change in any release, so every converted model is checked against its source.
"""

from __future__ import annotations

import copy
import dataclasses
import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastsvm._data.checks import check_matrix, densified
from fastsvm._data.given import as_argument, form_for
from fastsvm._data.matrix import Csr, MatrixLike
from fastsvm._estimators.base import Estimator, Fitted, checked_state, stats_without_kernel
from fastsvm._estimators.columns import column_count
from fastsvm._estimators.kernel_machine import KernelMachine, model_of, spec_of, with_model
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.schema import State
from fastsvm._files.conversion import ESTIMATORS
from fastsvm._files.libsvm import KERNEL_NAMES
from fastsvm._files.sklearn_wrappers import from_wrapper, holds_columns, to_wrapper
from fastsvm._model.kernel_model import NO_HASHES, KernelModel, Training
from fastsvm._model.model_kernels import NAMED_KERNELS, ModelKernel, model_kernel
from fastsvm._model.reordering import reordered
from fastsvm._parameters import defaults

_OURS = {kind.__name__: kind for kind in (*ESTIMATORS.values(), LinearSVC, LinearSVR)}
#: The fitted attributes that the two libraries hold alike.
_COMMON = (
    *("n_features_in_", "feature_names_in_", "classes_", "class_weight_"),
    *("n_iter_", "fit_status_", "shape_fit_"),
)
_CHECKED_ROWS = 8  # enough to show any mistake in a layout or a sign
_AGREEMENT = 1e-6  # of the largest value or intercept; such a mistake is of the order of 1


def from_sklearn(fitted: Any) -> Any:
    """Convert a fitted model of `sklearn.svm` without fitting again.

    Parameters
    ----------
    fitted : SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC or LinearSVR, or a Pipeline with some
        It is not changed. A OneVsRestClassifier that was fitted on a 0/1 matrix, or a
        MultiOutputRegressor, becomes one estimator of several columns.

    Returns
    -------
    The fastsvm estimator of the same name, or a copy of the pipeline with those.
    """
    from sklearn import svm

    theirs = tuple(getattr(svm, name) for name in _OURS)

    def convert(step: Any) -> Fitted:
        if not holds_columns(step):
            return _import_model(step)
        return from_wrapper(step, lambda m: m if isinstance(m, Estimator) else _import_model(m))

    def is_convertible(step: Any) -> bool:
        is_wrapper = holds_columns(step) and isinstance(step.estimator, (*theirs, Estimator))
        return is_wrapper or isinstance(step, theirs)

    return _converted(fitted, is_convertible, convert, "sklearn.svm")


def to_sklearn(fitted: Any) -> Any:
    """Convert a fitted model to scikit-learn's, for the exporters that take those.

    Parameters
    ----------
    fitted : SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC or LinearSVR, or a Pipeline with some
        It is not changed. Its kernel must be one that scikit-learn has, or a Python function.
        A model of several columns becomes a OneVsRestClassifier or a MultiOutputRegressor.

    Returns
    -------
    The `sklearn.svm` estimator of the same name, or a copy of the pipeline with those.
    """

    def convert(step: Fitted) -> Any:
        return to_wrapper(step, _export_model) if column_count(step) else _export_model(step)

    return _converted(fitted, lambda step: isinstance(step, Estimator), convert, "fastsvm")


def _converted(
    fitted: Any, is_convertible: Callable[[Any], bool], convert: Callable[[Any], Any], source: str
) -> Any:
    from sklearn.pipeline import Pipeline

    converted = []

    def each(step: Any) -> Any:
        if isinstance(step, Pipeline):
            twin = copy.copy(step)
            twin.steps = [(name, each(inner)) for name, inner in step.steps]
            return twin
        if is_convertible(step):
            converted.append(step)
            return convert(step)
        inner = step.get_params().values() if hasattr(step, "get_params") else ()
        if any(isinstance(part, Estimator) for part in inner) and source == "fastsvm":
            raise TypeError(f"The fastsvm model inside {type(step).__name__} cannot be converted.")
        return copy.deepcopy(step)

    twin = each(fitted) if isinstance(fitted, Pipeline) or is_convertible(fitted) else None
    if not converted:
        hint = " Pass its best_estimator_." * hasattr(fitted, "best_estimator_")
        found = type(fitted).__name__ + " that has none as a step" * isinstance(fitted, Pipeline)
        raise TypeError(f"Expected a model of {source} or a Pipeline with one, not {found}.{hint}")
    return twin


def _twin(source: Any, kind: type) -> Any:
    """Make a `kind` with the parameters and the plain fitted attributes that it has in common."""
    given = source.get_params(deep=False)
    twin = kind(**{name: copy.copy(given[name]) for name in given.keys() & defaults(kind)})
    for name in (*_COMMON, *("coef_", "intercept_") * ("kernel" not in given)):
        if name in vars(source):
            setattr(twin, name, copy.deepcopy(vars(source)[name]))
    return twin


def _import_model(source: Any) -> Fitted:
    from sklearn import svm
    from sklearn.utils.validation import check_is_fitted

    name = type(source).__name__
    if type(source) is not getattr(svm, name, None):
        raise TypeError(f"{name} is a subclass, whose own behaviour a conversion would lose.")
    check_is_fitted(source)
    ours = _twin(source, _OURS[name])
    iterations, has_converged = int(np.sum(source.n_iter_)), not vars(source).get("fit_status_")
    stats = stats_without_kernel(iterations, math.nan, has_converged, 0.0)
    if isinstance(ours, KernelMachine):
        if hasattr(ours, "probability"):
            ours.probability = len(vars(source)["_probA"]) > 0
        attributes = {name: vars(ours)[name] for name in _COMMON if name in vars(ours)}
        with_model(ours, _kernel_model(vars(source), ours), attributes | {"fit_stats_": stats})
    else:
        ours.fit_stats_ = stats
    _require_agreement(ours, source)
    return ours


def _kernel_model(theirs: State, ours: KernelMachine) -> KernelModel:
    kernel = model_kernel(theirs["kernel"], theirs["degree"], theirs["_gamma"], theirs["coef0"])
    support, shape = theirs["support_"].astype(np.int32), theirs["shape_fit_"]
    if kernel.holds_gil:
        samples = form_for(kernel.parameter, theirs["_BaseLibSVM__Xfit"])
        kernel = kernel.resolved(samples)
        vectors = kernel.vectors(samples, support)
    elif kernel.is_pairwise:
        vectors = np.empty((0, 0))
    else:
        stored = theirs["support_vectors_"]
        vectors = np.empty((0, shape[1]))
        if len(support):
            vectors = check_matrix(stored.copy())
        elif theirs["_sparse"]:
            vectors = Csr.from_dense(vectors)
        kernel = kernel.resolved(vectors)
    sigmoids, classes = None, len(theirs.get("classes_", ()))
    if len(theirs["_probA"]):
        sigmoids = np.column_stack([theirs["_probA"], theirs["_probB"] * _sign(classes)])
    if classes and len(theirs["_n_support"]) != classes:
        raise ValueError("A class of this model had no weight, which garbles its labels. Fit anew.")
    dual = densified(theirs["dual_coef_"]) if len(support) else np.empty((max(classes - 1, 1), 0))
    return KernelModel(
        kernel=kernel,
        support=support,
        vectors=vectors,
        n_support=np.array(theirs["_n_support"] if classes else [len(support)], np.int32),
        dual_coef=np.array(dual, np.float64, order="C"),
        intercept=np.array(theirs["intercept_"], np.float64),
        n_features=int(shape[-1]),
        sigmoids=sigmoids,
        training=Training(spec_of(ours).formulation, float(ours.tol), NO_HASHES),
    )


def _sign(classes: int) -> float:
    """With two classes, scikit-learn's private values favour the first, as LIBSVM's do."""
    return -1.0 if classes == 2 else 1.0


def _export_model(ours: Fitted) -> Any:
    from sklearn import svm

    name = type(ours).__name__
    if type(ours) is not _OURS.get(name):
        raise TypeError(f"scikit-learn has no counterpart of {name}, only of {', '.join(_OURS)}.")
    checked_state(ours)
    if isinstance(ours, KernelMachine):
        ours = _in_order_of_ties(ours)
    theirs = _twin(ours, getattr(svm, name))
    if isinstance(ours, KernelMachine):
        model = model_of(ours)
        vars(theirs).update(_kernel_parameters(model.kernel) | _kernel_attributes(model, ours))
        if hasattr(ours, "probability"):
            is_on = model.sigmoids is not None
            theirs.probability = is_on or defaults(type(theirs))["probability"]
    _require_agreement(ours, theirs)
    return theirs


def _in_order_of_ties(ours: Fitted) -> Fitted:
    """Make a LIBSVM file's model into one that breaks ties alike in scikit-learn.

    A tied vote goes to the class that the file lists first, so the classes take the file's order.
    """
    model = model_of(ours)
    if model.in_file_order is None:
        return ours
    order = model.in_file_order[0]
    attributes = {name: vars(ours)[name] for name in _COMMON if name in vars(ours)}
    if len(order) == 2:  # the tie is a value of exactly 0, which one last bit settles
        model = dataclasses.replace(model, intercept=np.nextafter(model.intercept, -np.inf))
    else:
        attributes |= {name: attributes[name][order] for name in ("classes_", "class_weight_")}
        model = reordered(model, order)
    return with_model(copy.copy(ours), dataclasses.replace(model, libsvm=None), attributes)


def _kernel_parameters(kernel: ModelKernel) -> State:
    """State the kernel that the model was fitted with, whatever its parameters now say."""
    if not kernel.has_vectors:
        return {"kernel": kernel.parameter, "_gamma": 0.0}
    for name in KERNEL_NAMES[:-1]:
        if type(kernel.parameter) is NAMED_KERNELS[name][0]:
            own = kernel.parameter.get_params()
            return own | {"kernel": name, "_gamma": float(own.get("gamma", 0.0))}
    raise ValueError(
        f"scikit-learn has no kernel {kernel.parameter!r}, only {', '.join(KERNEL_NAMES)} and "
        "Python functions."
    )


def _kernel_attributes(model: KernelModel, ours: Fitted) -> State:
    sign, count = _sign(len(getattr(ours, "classes_", ()))), len(model.support)
    has_sparse_vectors = model.is_sparse
    form: Callable[[np.ndarray], MatrixLike] = (
        _with_zeros_stored if has_sparse_vectors else partial(np.array, order="C")
    )
    sigmoids = np.empty((0, 2)) if model.sigmoids is None else model.sigmoids
    intercept = model.plain_intercept()
    attributes = {
        "support_": model.support.copy(),
        "support_vectors_": ours.support_vectors_.copy(),
        "dual_coef_": form(model.dual_coef),
        "intercept_": intercept.copy(),
        "_dual_coef_": form(sign * model.dual_coef),
        "_intercept_": sign * intercept,
        "_n_support": np.resize(model.n_support, max(len(model.n_support), 2)),
        "_probA": sigmoids[:, 0].copy(),
        "_probB": sign * sigmoids[:, 1],
        "_effective_probability": model.sigmoids is not None,
        "_sparse": has_sparse_vectors,
        "_num_iter": np.atleast_1d(ours.n_iter_).astype(np.int32),
    }
    if hasattr(ours, "offset_"):
        attributes["offset_"] = -intercept
    if model.kernel.holds_gil:
        attributes["_BaseLibSVM__Xfit"] = copy.deepcopy(as_argument(model.vectors))
    if model.kernel.holds_gil and not model.kernel.takes_all_rows:
        # Its support vectors stand in for the training rows.
        attributes["support_"] = np.arange(count, dtype=np.int32)
        attributes["shape_fit_"] = count, *ours.shape_fit_[1:]
    return attributes


def _with_zeros_stored(table: np.ndarray) -> MatrixLike:
    """A sparse model's LIBSVM reads the values of its coefficients as if they were dense."""
    height, width = table.shape
    indices, indptr = np.tile(np.arange(width), height), np.arange(height + 1) * width
    return Csr(table.ravel(), indices, indptr, (height, width)).to_scipy()


def _rows_to_check(ours: Fitted) -> MatrixLike:
    """Return a few support vectors, or random rows if the model has none of its own."""
    if isinstance(ours, KernelMachine):
        model = model_of(ours)
        if len(model.support) and not model.kernel.is_pairwise:
            spaced = np.linspace(0, len(model.support) - 1, _CHECKED_ROWS).astype(np.int64)
            rows = model.vectors[spaced]
            return rows.toarray() if model.shows_dense else as_argument(rows)
    return np.random.default_rng(0).random((2, ours.n_features_in_))


def _values(model: Any, rows: MatrixLike) -> np.ndarray:
    model = copy.copy(model)
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"  # which has no votes to tip
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return np.asarray(getattr(model, "decision_function", model.predict)(rows))


def _require_agreement(ours: Fitted, theirs: Any) -> None:
    import sklearn

    rows = _rows_to_check(ours)
    here, there = _values(ours, rows), _values(theirs, rows)
    if here.shape == there.shape and not np.array_equal(here, _values(ours, rows)):
        return  # the kernel is random
    scale = 1 + np.abs(here).max() + np.abs(ours.intercept_).max()
    if here.shape != there.shape or not np.abs(here - there).max() <= _AGREEMENT * scale:
        raise ValueError(
            f"This {type(ours).__name__} gives other decision values in scikit-learn "
            f"{sklearn.__version__} than in fastsvm. If its features lie far from zero, scale "
            "them. Otherwise that release may hold its models in a new way: upgrade fastsvm."
        )
