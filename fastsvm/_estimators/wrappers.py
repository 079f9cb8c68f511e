"""Our estimators inside scikit-learn's wrappers. None of those can exist unless it is loaded."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastsvm._data.matrix import MatrixLike, VectorLike
from fastsvm._errors import NotFittedError, compatible
from fastsvm._estimators.base import Estimator, Fitted
from fastsvm._estimators.kernel_machine import KernelMachine

_SIGNS_OF_A_SEARCH = "best_estimator_", "param_grid", "param_distributions"


def is_sklearn(estimator: object, module: str, name: str) -> bool:
    """Whether it is an instance of this class of scikit-learn's."""
    return isinstance(estimator, getattr(sys.modules.get(f"sklearn.{module}"), name, ()))


def is_pipeline(estimator: object) -> bool:
    """Whether it is a `Pipeline`."""
    return is_sklearn(estimator, "pipeline", "Pipeline")


def transforms_target(estimator: object) -> bool:
    """Whether it is a `TransformedTargetRegressor`."""
    return is_sklearn(estimator, "compose", "TransformedTargetRegressor")


def last_step(estimator: Fitted) -> Fitted:
    """Return what finally predicts."""
    return last_step(estimator.steps[-1][1]) if is_pipeline(estimator) else estimator


def machines_in(estimator: Fitted) -> dict[str, Fitted]:
    """Return our estimators at any depth, each under the prefix that its parameters have."""
    if isinstance(estimator, Estimator):
        return {"": estimator}
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return {f"{name}__": each for name, each in parameters.items() if isinstance(each, Estimator)}


class Unwrapped(NamedTuple):
    """A fitted estimator of ours, and the fitted wrappers around it from the outside in."""

    machine: Fitted
    wrappers: list[Any]

    def _steps(self) -> Iterator[Any]:
        """Yield the steps that transform X. A sampler acts only during a fit."""
        for pipeline in filter(is_pipeline, self.wrappers):
            yield from (step for _, step in pipeline.steps[:-1] if hasattr(step, "transform"))

    @property
    def transforms_target(self) -> bool:
        """Whether the machine's y differs from the caller's."""
        return any(map(transforms_target, self.wrappers))

    def features(self, X: MatrixLike) -> MatrixLike:
        """Return the machine's X for the caller's, which a step that works in place cannot harm."""
        for place, step in enumerate(self._steps()):
            X = step.transform(
                X if place else copy.copy(X) if isinstance(X, list) else copy.deepcopy(X)
            )
        return X

    def feature_names(self, names: np.ndarray | None) -> np.ndarray | None:
        """Return the names of the machine's features, if the steps can tell them."""
        for step in self._steps():
            try:
                names = step.get_feature_names_out(names)
            except (AttributeError, ValueError):
                return None
        return names

    def targets(self, y: VectorLike) -> VectorLike:
        """Return the machine's y for the caller's."""
        for wrapper in filter(transforms_target, self.wrappers) if y is not None else ():
            table = np.array(y, np.float64)
            y = np.asarray(wrapper.transformer_.transform(table.reshape(len(table), -1)))
            y = y[:, 0] if y.shape[1] == 1 else y
        return y

    def predictions(self, values: np.ndarray) -> np.ndarray:
        """Return the machine's predictions, a column for each target, in the units of y."""
        for wrapper in filter(transforms_target, reversed(self.wrappers)):
            values = np.asarray(wrapper.transformer_.inverse_transform(values.copy()))
        return values

    def around(self, machine: Fitted) -> Fitted:
        """Return copies of the wrappers around another fitted machine."""
        for wrapper in reversed(self.wrappers):
            inner = wrapper.steps[-1][1] if is_pipeline(wrapper) else wrapper.regressor_
            machine = copy.deepcopy(wrapper, {id(inner): machine})
        return machine


def unwrap(model: Any, tool: str, needs_kernel: bool = True) -> Unwrapped:
    """Find the estimator of ours that ends any nest of searches, pipelines and transformed targets.

    `tool` is the caller's name, for the errors.
    """
    wrappers = []
    while not isinstance(model, Estimator):
        is_search = any(hasattr(model, name) for name in _SIGNS_OF_A_SEARCH)
        if not (is_search or is_pipeline(model) or transforms_target(model)):
            break
        wrappers += [] if is_search else [model]
        name = "best_estimator_" if is_search else "regressor_"
        if not (is_pipeline(model) or name in vars(model)):
            cure = "Call 'fit' with refit=True." if is_search else "Call 'fit' first."
            raise compatible(NotFittedError)(f"This {type(model).__name__} is not fitted. {cure}")
        model = model.steps[-1][1] if is_pipeline(model) else vars(model)[name]
    if not isinstance(model, KernelMachine if needs_kernel else Estimator):
        raise TypeError(
            f"{tool} needs one of fastsvm's {'kernel machines' if needs_kernel else 'estimators'}, "
            f"not {type(model).__name__}. It may end a Pipeline, a TransformedTargetRegressor or a "
            "search." + " Pass this one's estimator_ instead." * hasattr(model, "estimator_")
        )
    model._require_fitted()
    return Unwrapped(model, wrappers)
