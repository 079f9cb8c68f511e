"""What all estimators share: input checks, all-or-nothing fitting, plain state."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

from fastsvm._data.checks import Rows
from fastsvm._data.given import Unchecked
from fastsvm._data.matrix import MatrixLike
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators import schema
from fastsvm._estimators.features import check_feature_names, feature_names
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.schema import FitStats, State  # version 1 pickles look for FitStats here
from fastsvm._estimators.sklearn_glue import SklearnGlue
from fastsvm._html import card, listing
from fastsvm._parameters import Parameters, Rule, defaults, with_constructor
from fastsvm._solver.formulations import Formulation

Value = TypeVar("Value")
Self = TypeVar("Self", bound="Estimator")
#: One of the estimators, with whichever of the public methods and attributes its class has.
Fitted: TypeAlias = Any
#: What describes the training features. Not every input has them.
INPUT_ATTRIBUTES = "feature_names_in_", "n_features_in_"
#: What one fit may have and the next may lack.
_PASSING_ATTRIBUTES = {*INPUT_ATTRIBUTES, "_columns", "fidelity_"}


def stats_without_kernel(iterations: int, gap: float, converged: bool, seconds: float) -> FitStats:
    """Return the record of a fit that computed no kernel values."""
    return FitStats(iterations, 0, 0, 0, gap, converged, seconds)


def fitted() -> Any:
    """Declare an attribute that `fit` sets, and the constructor does not take."""
    return dataclasses.field(init=False)


class available_if:
    """Offer a method only while `reason(self)` has nothing against it, so `hasattr` can tell."""

    def __init__(self, reason: Callable[[Any], str | None]) -> None:
        self._reason = reason

    def __call__(self, method: Callable[..., Any]) -> Any:
        self._method, self.__doc__ = method, method.__doc__
        return self

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is not None and (reason := self._reason(instance)):
            raise AttributeError(f"{self._method.__name__} is not available {reason}.")
        return self._method.__get__(instance, owner)


class derived(Generic[Value]):
    """As `property`, but a value that is assigned to the instance takes its place."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        return self if instance is None else self._compute(instance)  # type: ignore[return-value]


def _own_parameters(kind: type) -> Parameters:
    """Return the defaults of our class that `kind` derives from.

    A subclass may give any other name, such as `nu` on an `SVC`, a meaning of its own.
    """
    return defaults(next((base for base in kind.__mro__ if base.__module__ == "fastsvm"), kind))


own_parameters: Callable[[type], Parameters] = functools.cache(_own_parameters)


@with_constructor
class Estimator(SklearnGlue):
    """The base of every estimator."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    _formulation: ClassVar[type[Formulation]] = Formulation
    #: Its attributes in the schema, beside those of every estimator and every classifier.
    _stored: ClassVar[tuple[str, ...]]
    _is_one_against_one: ClassVar[bool] = True
    _forced: ClassVar[Any] = None  # see `forcing`
    verbose: int = False
    n_jobs: int | None = -1
    max_time: float | None = None
    n_features_in_: int = fitted()
    fit_stats_: FitStats = fitted()
    #: The number of columns of y, if it had several.
    _columns: ClassVar[int | None] = None

    def _check_parameters(self) -> None:
        # Our own defaults are valid, and checking them is a twentieth of a tiny fit.
        usual = own_parameters(type(self))
        for name, value in vars(self).items():
            if name in usual and value is not usual[name] and name in self._rules:
                self._rules[name].check(self, name, value)

    def __sklearn_clone__(self: Self) -> Self:
        twin = super().__sklearn_clone__()
        return twin if self._forced is None else forcing(twin, self._forced)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise compatible(NotFittedError)(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def _open(self, X: MatrixLike) -> Rows | Unchecked:
        return Rows(X)

    def _describe_input(self, X: MatrixLike, shape: tuple[int, ...]) -> State:
        """Return the fitted attributes that describe the training features."""
        attributes: State = {"n_features_in_": shape[1]} if len(shape) == 2 else {}
        names = feature_names(X)
        return attributes if names is None else {**attributes, "feature_names_in_": names}

    def _open_for_prediction(self, X: MatrixLike) -> Rows | Unchecked:
        self._require_fitted()
        fitted = self.__dict__
        if type(X) is not np.ndarray or "feature_names_in_" in fitted:
            check_feature_names(type(self).__name__, fitted.get("feature_names_in_"), X)
        rows = self._open(X)
        width = rows.shape[1] if len(rows.shape) == 2 else 0
        differs = width != fitted.get("n_features_in_", width)
        if differs and (objection := self._objection_to_width(width)):
            raise ValueError(objection)
        return rows

    def _objection_to_width(self, width: int) -> str | None:
        """Say why X may not have a width other than the fitted one, unless it may."""
        return (
            f"X has {width} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input."
        )

    def _commit(self, attributes: State) -> None:
        """Replace the previous fit in one step, so that an interruption never leaves a mixture."""
        assert attributes.keys() <= schema.FITTED.keys(), "a fitted attribute is not in the schema"
        kept = {k: v for k, v in vars(self).items() if k not in _PASSING_ATTRIBUTES}
        self.__dict__ = kept | attributes

    def _repr_html_(self) -> str | None:
        parameters = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        names = "classes_", "n_features_in_", "feature_names_in_", "n_support_", "gamma_"
        known = {name: getattr(self, name) for name in names if hasattr(self, name)}
        attributes = {name: np.asarray(value).tolist() for name, value in known.items()}
        stats = self.fit_stats_._asdict() if "fit_stats_" in vars(self) else {}
        sections = [
            listing("Parameters", parameters),
            listing("Fitted attributes", attributes),
            listing("fit_stats_", stats),
        ]
        notes = ["The fit stopped short of tol."] * (not stats.get("converged", True))
        return card(repr(self), self.__sklearn_is_fitted__(), sections, notes)

    def __getstate__(self) -> State:
        attributes = dict(vars(self))
        names = [name for name in defaults(type(self)) if name in attributes]
        return schema.stored({name: attributes.pop(name) for name in names}, attributes)

    def __setstate__(self, state: State) -> None:
        vars(self).update(defaults(type(self)) | schema.restored(state, self._formulation))


def forcing(estimator: Self, choices: Any) -> Self:
    """Have an estimator and its clones obey a `Strategy`, or a linear machine a `LinearStrategy`.

    This is how tests and benchmarks reach a path that their data would not take by itself.
    """
    vars(estimator)["_forced"] = choices
    return estimator


def checked_state(estimator: Estimator) -> State:
    """Return the state of an estimator, which must be fitted and have valid parameters."""
    estimator._require_fitted()
    estimator._check_parameters()
    return estimator.__getstate__()


def from_untrusted_state(kind: type[Estimator], state: State) -> Estimator:
    """Make an estimator, or raise ValueError, TypeError or a LookupError if a part is unsound."""
    keys = {*state["parameters"], *state["attributes"]} - defaults(kind).keys() - {"fidelity_"}
    if shadowed := [key for key in keys if getattr(kind, key, None) not in (None, {})]:
        raise ValueError(f"it would overwrite {shadowed}")
    estimator = kind.__new__(kind)
    estimator.__setstate__(state)
    estimator._check_parameters()
    names = {*INPUT_ATTRIBUTES, "fit_stats_", "n_iter_", "_requests", *kind._stored}
    names |= {"_columns"} if kind._takes_columns else set()
    if kind._estimator_type == "classifier":
        names |= {"classes_", "class_weight_"} if "_model" in names else {"classes_"}
    schema.require_sound(vars(estimator), names, kind._is_one_against_one)
    return estimator
