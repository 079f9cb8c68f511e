"""Our estimators inside scikit-learn's wrappers. None of those can exist unless it is loaded."""

from __future__ import annotations

import sys

from fastsvm._estimators.base import Estimator, Fitted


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
