"""What `train` and `grid` share: LIBSVM's training flags and its data."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastsvm._cli.flags import Flag, Flags, UsageError, number, switch, up_to
from fastsvm._data.matrix import Csr, Matrix
from fastsvm._errors import warn
from fastsvm._estimators.base import Fitted
from fastsvm._estimators.kernel_machine import spec_of
from fastsvm._files.conversion import ESTIMATORS
from fastsvm._files.data import Blame, read_data
from fastsvm._files.libsvm import CLASSIFIERS, KERNEL_NAMES, SVM_TYPES

_FLAG_OF = {"degree": "-d", "gamma": "-g", "coef0": "-r", "C": "-c", "nu": "-n", "epsilon": "-p"}
_FLAG_OF |= {"cache_size": "-m", "tol": "-e"}
TRAINING_FLAGS = {
    "-s": Flag(
        "type", up_to(4), 0, "0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"
    ),
    "-t": Flag(
        "kernel", up_to(4), 2, "0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed"
    ),
    "-d": Flag("degree", int, 3, "of the polynomial; default 3"),
    "-g": Flag("gamma", number, 0.0, "of the kernel; default 1 / the largest index"),
    "-r": Flag("coef0", number, 0.0, "of the polynomial and the sigmoid; default 0"),
    "-c": Flag("cost", number, 1.0, "C of C-SVC, epsilon-SVR and nu-SVR; default 1"),
    "-n": Flag("nu", number, 0.5, "of nu-SVC, one-class and nu-SVR; default 0.5"),
    "-p": Flag("epsilon", number, 0.1, "half the width of epsilon-SVR's tube; default 0.1"),
    "-m": Flag("megabytes", number, 100.0, "of kernel cache; default 100"),
    "-e": Flag("tolerance", number, 1e-3, "of the KKT gap; default 0.001"),
    "-h": Flag("0|1", up_to(1), 1, "whether to shrink; default 1"),
    "-b": Flag("0|1", up_to(1), 0, "whether to fit probabilities; default 0"),
    "-wi": Flag("weight", number, {}, "multiplies C for the class i, in C-SVC; default 1"),
    "-v": Flag("n", int, None, "cross-validate with n folds"),
    "-q": switch("quiet"),
}


class Problem(NamedTuple):
    """A training file as LIBSVM sees it. A classifier's `y` numbers the `labels`."""

    svm_type: str
    estimator: Fitted
    X: Matrix
    y: np.ndarray
    labels: np.ndarray
    #: With a precomputed kernel, the column of a data file that belongs to each training row.
    serials: np.ndarray | None


def read_labelled(path: str) -> tuple[Csr, np.ndarray, Blame]:
    """Read a data file that must have labels."""
    X, y, blame = read_data(path)
    if np.isnan(y[0]):
        raise blame(0, "the rows have no labels.")
    return X.with_width(max(X.shape[1], 2)), y, blame


def _number_classes(y: np.ndarray, blame: Blame) -> tuple[np.ndarray, np.ndarray]:
    """Order the labels as they first appear, except that +1 comes before -1."""
    if len(bad := np.flatnonzero((y % 1 != 0) | (np.abs(y) >= 2**31))):
        raise blame(
            bad[0], f"the label {y[bad[0]]:g} is not a 32-bit integer. For regression use -s 3."
        )
    labels, first, codes = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else np.argsort(first)
    return labels[order].astype(np.int64), np.argsort(order)[codes]


def _stored_gram(X: Csr, blame: Blame) -> tuple[np.ndarray, np.ndarray]:
    """Each row of a precomputed kernel starts with 0:n, and has its own value in column n."""
    if X.shape[1] > 2 * len(X.data) // len(X) + 1000:
        raise blame(0, "a precomputed kernel must list every value, as 0:row 1:value 2:value ...")
    table = X.toarray()
    serials = table[:, 0]
    if len(bad := np.flatnonzero((serials < 1) | (serials >= X.shape[1]) | (serials % 1 != 0))):
        raise blame(bad[0], f"the first feature must be 0:row_number, from 1 to {X.shape[1] - 1}.")
    return table.take(serials.astype(np.int64), axis=1), serials.astype(np.int32)


def _class_weight(weights: dict[int, float], labels: np.ndarray) -> dict[int, float]:
    for label, weight in weights.items():
        if not 0 <= weight < np.inf:
            raise UsageError(f"-w{label} must be a finite weight from 0 up, not {weight:g}.")
    for label in set(weights) - set(labels.tolist()):
        warn(f"class label {label} specified in weight is not found")
    return {code: weights.get(label, 1.0) for code, label in enumerate(labels.tolist())}


def _estimator(flags: Flags, svm_type: str) -> Any:
    estimator = ESTIMATORS[svm_type]()
    parameters = {name: flags[flag] for name, flag in _FLAG_OF.items()}
    parameters |= {"kernel": KERNEL_NAMES[flags["-t"]], "shrinking": bool(flags["-h"])}
    parameters |= {"probability": bool(flags["-b"]), "random_state": 0}
    parameters["verbose"] = getattr(sys.stderr, "isatty", bool)() and not flags["-q"]
    estimator.set_params(**{k: v for k, v in parameters.items() if k in vars(estimator)})
    spec_of(estimator)  # checks them
    return estimator


def load_problem(flags: Flags, path: str) -> Problem:
    """Check the flags, and read the training file."""
    return make_problem(flags, lambda: read_labelled(path))


def make_problem(flags: Flags, read: Callable[[], tuple[Csr, np.ndarray, Blame]]) -> Problem:
    """Check the flags, and only then read the data."""
    svm_type = SVM_TYPES[flags["-s"]]
    estimator = _estimator(flags, svm_type)
    if flags["-v"] is not None and flags["-v"] < 2:
        raise UsageError("n-fold cross validation: n must >= 2")
    X, y, blame = read()
    estimator.gamma = estimator.gamma or 1 / (X.shape[1] - 1)
    labels = np.empty(0, np.int64)
    if svm_type in CLASSIFIERS:
        labels, y = _number_classes(y, blame)
        # The estimator knows the labels only by their numbers, so its own error would not do.
        spec_of(estimator).formulation.require_feasible(np.bincount(y), labels)
    if flags["-wi"] and svm_type == "c_svc":
        estimator.class_weight = _class_weight(flags["-wi"], labels)
    elif flags["-wi"]:
        warn("-wi has no effect, as in LIBSVM, unless the type is C-SVC.")
    rows, serials = _stored_gram(X, blame) if estimator.kernel == "precomputed" else (X, None)
    return Problem(svm_type, estimator, rows, y, labels, serials)
