"""What all estimators share: input checks, all-or-nothing fitting, plain state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastsvm._data.checks import Objects, Rows
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.features import check_feature_names, feature_names
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.sklearn_glue import SklearnGlue
from fastsvm._parameters import Rule, defaults

#: The version of the plain state that pickles and saved files hold.
STATE_VERSION = 1
#: What describes the training features. Not every input has them.
INPUT_ATTRIBUTES = "feature_names_in_", "n_features_in_"


class FitStats(NamedTuple):
    """What a fit cost and how close it came, over all pairs of classes."""

    iterations: int
    kernel_evaluations: int
    cache_hits: int
    cache_misses: int
    kkt_gap: float
    converged: bool
    seconds: float


def stats_without_kernel(iterations: int, gap: float, converged: bool, seconds: float) -> FitStats:
    """Return the record of a fit that computed no kernel values."""
    return FitStats(iterations, 0, 0, 0, gap, converged, seconds)


class available_if:
    """Offer a method only while `reason(self)` has nothing against it, so `hasattr` can tell."""

    def __init__(self, reason: Callable[[Any], str | None]) -> None:
        self._reason = reason

    def __call__(self, method: Callable[..., Any]) -> Any:
        self._method, self.__doc__ = method, method.__doc__
        return self

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is not None and (reason := self._reason(instance)):
            raise AttributeError(f"{self._method.__name__} is not available {reason}.")
        return self._method.__get__(instance, owner)


class Estimator(SklearnGlue):
    """The base of every estimator."""

    _rules: ClassVar[dict[str, Rule]] = RULES
    n_features_in_: int
    fit_stats_: FitStats
    n_jobs: int | None
    max_time: float | None
    max_iter: int
    tol: float
    verbose: int

    def _check_parameters(self) -> None:
        for name, value in vars(self).items():
            if name in self._rules:
                self._rules[name].check(self, name, value)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise compatible(NotFittedError)(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def _open(self, X: Any) -> Rows | Objects:
        return Rows(X)

    def _describe_input(self, X: Any, shape: tuple[int, ...]) -> dict[str, Any]:
        """Return the fitted attributes that describe the training features."""
        attributes: dict[str, Any] = {"n_features_in_": shape[1]} if len(shape) == 2 else {}
        names = feature_names(X)
        return attributes if names is None else {**attributes, "feature_names_in_": names}

    def _open_for_prediction(self, X: Any) -> Rows | Objects:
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

    def _commit(self, attributes: dict[str, Any]) -> None:
        """Replace the previous fit in one step, so that an interruption never leaves a mixture."""
        kept = {k: v for k, v in vars(self).items() if k not in INPUT_ATTRIBUTES}
        self.__dict__ = kept | attributes

    def __getstate__(self) -> dict[str, Any]:
        """Return the state as plain values, free of the package's private classes."""
        attributes = dict(vars(self))
        names = [name for name in defaults(type(self)) if name in attributes]
        parameters = {name: attributes.pop(name) for name in names}
        if "fit_stats_" in attributes:
            attributes["fit_stats_"] = self.fit_stats_._asdict()
        return {"version": STATE_VERSION, "parameters": parameters, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > STATE_VERSION:
            raise ValueError(
                f"This model was stored in format {state['version']} by a newer fastsvm; this one "
                f"reads up to format {STATE_VERSION}. Upgrade fastsvm."
            )
        vars(self).update({**defaults(type(self)), **state["parameters"], **state["attributes"]})
        if "fit_stats_" in vars(self):
            self.fit_stats_ = FitStats(**state["attributes"]["fit_stats_"])
