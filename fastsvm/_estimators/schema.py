"""What a model stores, in pickles and native files alike: version 1 of the schema.

A state is {"version", "parameters", "attributes"} in plain values, free of the package's private
classes. A fit can set only the attributes that `FITTED` lists. Those that users have added
themselves are stored as they are. An addition that leaves every earlier state valid needs only a
fixture. For any other change, raise `STATE_VERSION` and migrate earlier states in `restored`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastsvm._data.checks import is_sparse
from fastsvm._data.given import Given
from fastsvm._data.matrix import Csr
from fastsvm._model.kernel_model import KernelModel, LibsvmOrigin, Training
from fastsvm._model.model_kernels import NonPairwiseKernel, model_kernel
from fastsvm._solver.formulations import Formulation

STATE_VERSION = 1  # released; every later version must still read it
State: TypeAlias = dict[str, Any]


class FitStats(NamedTuple):
    """What a fit cost and how close it came, over all pairs of classes."""

    iterations: int
    kernel_evaluations: int
    cache_hits: int
    cache_misses: int
    kkt_gap: float
    converged: bool
    seconds: float


class Sizes(NamedTuple):
    """What the attributes must agree on. `planes` is a linear machine's, or else the pairs."""

    features: int
    classes: int
    planes: int
    #: The number of columns of y, or zero for a vector. With columns, there are no classes.
    columns: int


def _is_array(value: object, dtype: type, *shape: int) -> bool:
    is_alike = isinstance(value, np.ndarray) and (value.dtype, value.shape) == (dtype, shape)
    return is_alike and bool(np.isfinite(value).all())  # type: ignore[call-overload]


def _are_rows(value: object, *shape: int) -> bool:
    return (
        value.checked().shape == shape
        if isinstance(value, Csr)
        else _is_array(value, np.float64, *shape)
    )


def _are_all(values: object, kind: type) -> bool:
    return isinstance(values, (list, tuple, np.ndarray)) and all(
        isinstance(v, kind) for v in values
    )


def _is_kernel_model(model: KernelModel, sizes: Sizes) -> bool:
    count, kernel = len(model.support), model.kernel
    return (
        _is_array(model.support, np.int32, count)
        and _is_array(model.n_support, np.int32, max(sizes.classes, 1))
        and model.n_support.min() >= 0
        and model.support.min(initial=0) >= 0
        and model.n_support.sum(dtype=np.int64) == count
        and _is_array(model.dual_coef, np.float64, max(sizes.classes - 1, sizes.columns, 1), count)
        and _is_array(model.intercept, np.float64, sizes.planes)
        and (type(model.n_features), model.n_features) == (int, sizes.features)
        and (
            _are_rows(model.vectors, count, sizes.features)
            if kernel.has_vectors
            else kernel.is_pairwise
            and _are_rows(model.vectors, 0, 0)
            and model.support.max(initial=0) < sizes.features
        )
        and (
            model.origin is None
            or (
                kernel.is_linear
                and isinstance(model.origin, Csr)
                and _are_rows(model.origin, 1, sizes.features)
            )
        )
        and model.shows_dense in (False, isinstance(model.vectors, Csr))
        and (model.fidelity is None or type(model.fidelity) is float)
        and (model.sigmoids is None or _is_array(model.sigmoids, np.float64, sizes.planes, 2))
        and (
            _is_libsvm_origin(model.libsvm, sizes) and not sizes.columns
            if model.libsvm
            else _is_training(model.training)
        )
    )


def _is_training(training: Training | None) -> bool:
    return (
        training is not None
        and _are_all([training.tol, *vars(training.formulation).values()], float)
        and _are_all(list(training.hashes.values()), int)
    )


def _is_libsvm_origin(origin: LibsvmOrigin, sizes: Sizes) -> bool:
    order = np.empty(0, np.int64) if origin.order is None else origin.order
    return (
        type(origin.first_index) is int
        and origin.first_index in (0, 1)
        and any(_is_array(origin.spread, np.float64, length) for length in (0, 1, 10))
        and _is_array(order, np.int64, sizes.classes)
        and any(origin.is_stated is value for value in (None, True))
        and np.array_equal(np.sort(order), np.arange(sizes.classes))
    )


def _are_walks(walks: list[list[np.ndarray]] | None, sizes: Sizes) -> bool:
    lengths = sizes.features + 1, sizes.features + 1, 6
    return walks is None or (
        len(walks) == sizes.planes
        and all(
            _is_array(array, np.float64, n)
            for walk in walks
            for array, n in zip(walk, lengths, strict=True)
        )
    )


def _is_coef(coef: np.ndarray, sizes: Sizes) -> bool:
    shape = (sizes.planes, sizes.features) if sizes.classes or sizes.columns else (sizes.features,)
    return coef.shape == shape if is_sparse(coef) else _is_array(coef, np.float64, *shape)


#: Each attribute that a fit may set, and what it must be, since compiled code will trust it.
FITTED: dict[str, Callable[[Any, Sizes], object]] = {
    "n_features_in_": lambda value, _: type(value) is int and value > 0,
    "feature_names_in_": lambda value, sizes: (
        value.shape == (sizes.features,) and _are_all(value, str)
    ),
    "classes_": lambda value, sizes: (
        value.ndim == 1
        and len(set(value.tolist())) == len(value) == (sizes.columns or sizes.classes) > 1
    ),
    "fit_stats_": lambda value, _: all(
        isinstance(v, (int, float, np.number, np.bool_)) for v in value
    ),
    "n_iter_": lambda value, sizes: (
        isinstance(value, (int, np.integer)) or _is_array(value, np.int32, sizes.planes)
    ),
    "_columns": lambda value, _: type(value) is int and value > 1,
    # Kernel machines. The model is stored as "_model", "_trained_on" and "_from_libsvm".
    "_model": _is_kernel_model,
    "class_weight_": lambda value, sizes: _is_array(
        value, np.float64, *((sizes.columns, 2) if sizes.columns else (sizes.classes,))
    ),
    "shape_fit_": lambda value, sizes: (
        _are_all(value, int) and value[0] >= 0 and value[1:] == (sizes.features,)
    ),
    "fit_status_": lambda value, _: type(value) is int,
    # Linear machines. "_walks" is where `partial_fit` goes on from.
    "coef_": _is_coef,
    "intercept_": lambda value, sizes: _is_array(
        np.asarray(value), np.float64, *[sizes.planes] * np.ndim(value)
    ),
    "_walks": _are_walks,
    # What `set_fit_request` and its kind have been told.
    "_requests": lambda value, _: all(type(aliases) is dict for aliases in value.values()),
}
_OPTIONAL = {"feature_names_in_", "_columns", "_walks", "_requests"}
_MODEL_FIELDS = [
    "support",
    "vectors",
    "n_support",
    "dual_coef",
    "intercept",
    "n_features",
    "origin",
    "sigmoids",
]
_HASHES, _FORMULATION = ("X", "y", "sample_weight"), ("C", "nu", "epsilon")


def _stored_model(model: KernelModel) -> State:
    fields = {"kernel": model.kernel.parameter} | {
        name: getattr(model, name) for name in _MODEL_FIELDS
    }
    if isinstance(model.vectors, Given):  # only a pickle can hold a Python kernel's own samples
        fields["vectors"] = model.vectors.value, model.vectors.shape[1:]
    if model.kernel.takes_all_rows:  # `vectors` then holds all the training rows
        fields["takes_all_rows"] = True
    if model.fidelity is not None:
        fields["fidelity"] = model.fidelity
    if model.shows_dense:
        fields["shows_dense"] = True
    stored: State = {
        "_model": {k: dict(vars(v)) if isinstance(v, Csr) else v for k, v in fields.items()}
    }
    stored["_from_libsvm"] = model.libsvm and {
        k: v for k, v in model.libsvm._asdict().items() if v is not None
    }
    if (training := model.training) is not None:
        formulation = {name: getattr(training.formulation, name) for name in _FORMULATION}
        stored["_trained_on"] = training.hashes | formulation | {"tol": training.tol}
    return stored


def _restored_model(attributes: State, formulation: type[Formulation]) -> KernelModel:
    fields: State = {
        k: Csr(**v) if isinstance(v, dict) else v for k, v in attributes["_model"].items()
    }
    fields["kernel"] = model_kernel(fields["kernel"])
    if fields["kernel"].holds_gil and fields.pop("takes_all_rows", False):
        fields["kernel"] = NonPairwiseKernel(fields["kernel"].parameter)
    if fields["kernel"].holds_gil and isinstance(fields["vectors"], tuple):
        fields["vectors"] = Given(*fields["vectors"])
    libsvm, record = attributes.pop("_from_libsvm", None), attributes.pop("_trained_on", None)
    training = record and Training(
        formulation(*(record[name] for name in _FORMULATION)),
        record["tol"],
        {name: record[name] for name in _HASHES},
    )
    return KernelModel(
        **fields, training=training, libsvm=LibsvmOrigin(**libsvm) if libsvm else None
    )


def stored(parameters: State, attributes: State) -> State:
    """Return the state of an estimator with these parameters and other attributes."""
    if "fit_stats_" in attributes:
        attributes = attributes | {"fit_stats_": attributes["fit_stats_"]._asdict()}
    if "_model" in attributes:
        attributes = attributes | _stored_model(attributes["_model"])
    return {"version": STATE_VERSION, "parameters": parameters, "attributes": attributes}


def restored(state: State, formulation: type[Formulation]) -> State:
    """Undo `stored`, and return the parameters and the other attributes together."""
    if state["version"] > STATE_VERSION:
        raise ValueError(
            f"This model was stored in format {state['version']} by a newer fastsvm; this one "
            f"reads up to format {STATE_VERSION}. Upgrade fastsvm."
        )
    attributes = dict(state["attributes"])
    if "fit_stats_" in attributes:
        attributes["fit_stats_"] = FitStats(**attributes["fit_stats_"])
    if "_model" in attributes:
        attributes["_model"] = _restored_model(attributes, formulation)
    return state["parameters"] | attributes


def require_sound(attributes: State, names: set[str], is_by_pair: bool) -> None:
    """Raise unless a file's `attributes` are its class's fitted `names`, and all agree."""
    present = FITTED.keys() & attributes.keys()
    if odd := (present ^ names) - (_OPTIONAL & names):
        raise ValueError(f"it lacks, or should not have, {sorted(odd)}")
    columns = attributes.get("_columns", 0)
    classes = 0 if columns else len(attributes.get("classes_", ()))
    planes = max(classes * (classes - 1) // 2, 1) if is_by_pair or classes < 3 else classes
    sizes = Sizes(attributes["n_features_in_"], classes, columns or planes, columns)
    for name, is_sound in FITTED.items():
        if name in present and not is_sound(attributes[name], sizes):
            raise ValueError(f"its {name.strip('_')} does not fit the rest of the model")
