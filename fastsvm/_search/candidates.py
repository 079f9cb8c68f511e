"""Which candidates can share work, and in what order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import KernelMachine
from fastsvm._estimators.rules import RULES
from fastsvm._parameters import Parameters

#: Parameters that leave the kernel alone, each with the sign that orders fits from easy to hard.
_PATH = {"epsilon": -1, "nu": -1, "C": 1}

#: Estimators by their number in the grid.
Candidates: TypeAlias = dict[int, Fitted]


def shares_kernel_work(estimator: object) -> bool:
    """Whether it is a kernel machine whose `fit` is ours, and so may be done another way."""
    return isinstance(estimator, KernelMachine) and estimator.fit.__module__.startswith("fastsvm.")


def draw_seeds(estimators: Iterable[Fitted], source: Any = np.random) -> None:
    """Give a seed from `source` to each `random_state` that is None, at any depth.

    The results then depend neither on the order of the fits nor on where they run. All candidates
    get the same seeds, so that chance favours none of them.
    """
    seeds: dict[str, int] = {}
    for estimator in estimators:
        parameters = estimator.get_params()
        for name, value in parameters.items():
            if value is None and name.split("__")[-1] == "random_state":
                # Some of scikit-learn's steps refuse a seed if they are told not to shuffle.
                if parameters.get(name.removesuffix("random_state") + "shuffle") is False:
                    continue
                if name not in seeds:
                    seeds[name] = int(source.randint(2**31 - 1))
                estimator.set_params(**{name: seeds[name]})


def key_of(changes: Iterable[tuple[str, object]]) -> Hashable:
    """Return what is equal for equal settings. Objects from one list are the same objects."""
    return frozenset(
        (name, type(value), value if isinstance(value, (str, int, float)) else id(value))
        for name, value in changes
    )


def _place_on_path(estimator: Fitted) -> list[float]:
    values = ((name, getattr(estimator, name, 0)) for name in _PATH)
    return [_PATH[name] * value if RULES[name].accepts(value) else 0.0 for name, value in values]


def _numeric_gamma(path: Candidates) -> float:
    gamma = getattr(next(iter(path.values())), "gamma", None)
    return float(gamma) if isinstance(gamma, (int, float)) else 0.0


def paths(estimators: Candidates, changes: Mapping[int, Parameters]) -> list[Candidates]:
    """Put together the candidates whose `changes` agree on everything off the path."""
    found: dict[Hashable, Candidates] = {}
    for k in sorted(estimators, key=lambda k: _place_on_path(estimators[k])):
        key = key_of(change for change in changes[k].items() if change[0] not in _PATH)
        found.setdefault(key, {})[k] = estimators[k]
    # A larger gamma usually takes longer, and the longest should start first.
    return sorted(found.values(), key=lambda path: -_numeric_gamma(path))
