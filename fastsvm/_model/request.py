"""What training is asked for, and what it hands back."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastsvm._model.kernel_model import KernelModel
from fastsvm._solver.formulations import Formulation
from fastsvm._solver.problem import Outcome, Work


class Data(NamedTuple):
    """Checked training data. `y` holds class numbers if `class_count`, and targets otherwise."""

    X: Any
    y: np.ndarray
    class_count: int


class Calibration(NamedTuple):
    """How to cross-validate for probabilities: each row's fold, and its weight in the sigmoid."""

    folds: np.ndarray
    weights: np.ndarray


class Request(NamedTuple):
    """One model to train. Rows of zero weight take no part in it."""

    formulation: Formulation
    weights: np.ndarray
    #: Start from the request this many places earlier, or else from the model `previous`.
    back: int = 0
    previous: KernelModel | None = None
    calibration: Calibration | None = None
    #: Rows of zero weight at which the decision function is wanted, if the solver has it anyway.
    held_out: np.ndarray | None = None


#: How one problem was solved: a `Solution` without its variables.
REPORT = np.dtype(
    [("iterations", "i8"), ("outcome", "i8")]
    + [(name, "f8") for name in ("gap", "objective", "first_level", "last_level", "margin")]
)


class Trained(NamedTuple):
    """A model, and how each of its pairs was solved."""

    model: KernelModel
    reports: np.ndarray
    work: Work
    held_out_values: np.ndarray | None = None

    @property
    def gap(self) -> float:
        """The largest KKT gap."""
        return float(self.reports["gap"].max())

    @property
    def outcome(self) -> Outcome:
        """The worst way in which a solve ended."""
        return Outcome(self.reports["outcome"].max())
