"""What each parameter of the estimators may be."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fastsvm._model.model_kernels import NAMED_KERNELS
from fastsvm._parameters import (
    BOOLEAN,
    FINITE,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    Rule,
    integer,
    one_of,
    real,
)

RULES: dict[str, Rule] = {
    "C": real(lambda value: value > 0, "a number above 0"),
    "break_ties": BOOLEAN,
    "cache_size": real(lambda value: value > 0, "a number of megabytes above 0"),
    "class_weight": Rule(lambda v: isinstance(v, Mapping), "a dict") | one_of("balanced") | NONE,
    "coef0": FINITE,
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": integer(0),
    "epsilon": NON_NEGATIVE,
    "gamma": one_of("scale", "auto") | NON_NEGATIVE,
    "kernel": one_of(*NAMED_KERNELS, "precomputed")
    | Rule(lambda v: callable(v) and not isinstance(v, type), "a kernel object or a function"),
    "max_iter": integer(-1),
    "max_time": real(lambda value: value >= 0, "a number of seconds from 0 up") | NONE,
    "n_jobs": Rule(lambda v: isinstance(v, (int, np.integer)) and v != 0, "an int other than 0")
    | NONE,
    "nu": real(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    # scikit-learn's default for it is "deprecated", which means False.
    "probability": Rule((BOOLEAN | one_of("deprecated")).accepts, BOOLEAN.description),
    "random_state": Rule(lambda v: integer(0).accepts(v) and v < 2**32, "an int in [0, 2**32)")
    | Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState")
    | NONE,
    "shrinking": BOOLEAN,
    "tol": POSITIVE,
    "verbose": BOOLEAN | integer(0),
    "warm_start": BOOLEAN,
}
