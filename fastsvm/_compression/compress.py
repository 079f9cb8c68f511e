"""`compress`: check its arguments, choose its rows, and put the result in a new estimator."""

from __future__ import annotations

import copy
import dataclasses
import math

import numpy as np

from fastsvm import kernels
from fastsvm._compression.reduction import Reducer, of_hyperplanes
from fastsvm._compression.teacher import Teacher
from fastsvm._data.given import Given
from fastsvm._data.matrix import Csr, Matrix, MatrixLike, as_csr
from fastsvm._errors import warn
from fastsvm._estimators.base import Fitted, stats_without_kernel
from fastsvm._estimators.kernel_machine import model_of, open_rows, task_of, with_model
from fastsvm._estimators.rules import RULES
from fastsvm._estimators.wrappers import Unwrapped, unwrap
from fastsvm._gram.binding import is_better_sparse
from fastsvm._model.kernel_model import KernelModel
from fastsvm._parameters import NONE, Seed, integer, random_source, real
from fastsvm._runtime.cores import thread_count
from fastsvm._runtime.monitor import Monitor, ProgressLine

#: At most this many rows of X are used, and at most this many values, which take 128 MB. More rows
#: hardly improve the result.
_MOST_ROWS, _MOST_VALUES = 44_000, 2**24
#: The normal equations of this many vectors take 512 MB.
_MOST_VECTORS = 8192
_FIDELITY = real(lambda value: 0 < value <= 1, "a number above 0 and at most 1")


def _sample(
    whole: Unwrapped, X: MatrixLike, random: np.random.RandomState
) -> tuple[KernelModel, Matrix]:
    """Return the model, and as many checked rows as it will use."""
    model, most = model_of(whole.machine), _MOST_ROWS
    if not (hasattr(X, "tocsr") or isinstance(model.vectors, Csr)):
        most = min(most, _MOST_VALUES // model.n_features)
    if np.iterable(X) and len(given := Given(X)) > most:
        X = given[np.sort(random.permutation(len(given))[:most])].value
    rows = open_rows(whole.machine, whole.features(X))
    if model.libsvm is not None:
        model, rows = model.aligned_with(rows)
    checked = rows.all_rows()
    return model, (as_csr(checked) if is_better_sparse(checked) else checked)[:]


def _reduced(
    whole: Unwrapped, X: MatrixLike, n_vectors: int | None, fidelity: float, seed: Seed
) -> KernelModel | None:
    machine, random = whole.machine, random_source(seed)
    model, rows = _sample(whole, X, random)
    if model.kernel.is_linear:
        return of_hyperplanes(model) if len(model.intercept) < len(model.support) else None
    if len(model.support) <= (n_vectors or 1):
        return None
    teacher = Teacher(model, task_of(machine), rows, machine.n_jobs, random)
    line = ProgressLine(bool(machine.verbose))
    # A one-class model's intercept is what makes it say "outlier" far from all the rows.
    keeps_intercept = task_of(machine) == "outlier_detector"
    reducer = Reducer(model, teacher, keeps_intercept, thread_count(machine.n_jobs), random, line)
    if n_vectors is None:
        small = reducer.with_fidelity(fidelity)
        return small and teacher.calibrated(small)
    most = min(reducer.most_vectors, _MOST_VECTORS, len(teacher.taught))
    if not teacher.groups <= n_vectors <= most:
        raise ValueError(
            f"n_vectors must be from {teacher.groups} to {most} for this model and these "
            f"{len(rows)} rows, not {n_vectors}. Each class needs a vector, and each vector a row."
        )
    return teacher.calibrated(reducer.with_vectors(n_vectors))


def _adopt(machine: Fitted, small: KernelModel, seconds: float) -> None:
    """Put a reduced set in place of the model of `machine`, which is a copy of the original."""
    attributes = {k: v for k, v in vars(machine).items() if k in ("feature_names_in_", "_columns")}
    attributes["fit_stats_"] = stats_without_kernel(0, math.nan, True, seconds)
    attributes["n_features_in_"] = small.n_features
    attributes["shape_fit_"] = machine.shape_fit_[0], small.n_features
    with_model(machine, dataclasses.replace(small, kernel=model_of(machine).kernel), attributes)


def _why_as_it_is(original: KernelModel, best: KernelModel | None, fidelity: float) -> str:
    if best is None:
        return f"The model has only {len(original.support)} vectors, so it is returned as it is."
    return (
        f"No smaller model reached a fidelity of {fidelity:g}, so the model is returned as it is. "
        f"The best had {best.fidelity:.4g}, with {len(best.support)} of {len(original.support)} "
        "vectors. Give more rows, a lower fidelity, or n_vectors."
    )


def compress(
    model: Fitted,
    X: MatrixLike,
    n_vectors: int | None = None,
    fidelity: float = 0.99,
    random_state: Seed = 0,
) -> Fitted:
    """Return a model with far fewer vectors that gives nearly the same answers.

    Parameters
    ----------
    model : fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM
        Its kernel must be RBF, polynomial or linear. It may be inside a pipeline, a transformed
        target or a search. It is not changed.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Rows like those that the model will see. They need no labels, and at most 44,000 are used.
    n_vectors : int, optional
        By default, about the fewest that reach `fidelity`. A linear kernel gets one vector for each
        pair of classes or each target, which is exact.
    fidelity : float, default=0.99
        The least `fidelity_` that will do, unless `n_vectors` is given.
    random_state : int or RandomState, default=0

    Returns
    -------
    fitted estimator
        It has the class of `model`, or of a search's best estimator. Its `fidelity_` is measured on
        rows of X that were held out. For a regressor, that is R squared against the predictions
        of `model`. Otherwise it is the share of equal labels, unless one class loses over five
        times the overall share of its rows: a class that loses 10% limits it to 0.98. If fewer
        vectors will not do, the result is a copy of the original, and there is a warning.
    """
    (integer(1) | NONE).check(compress, "n_vectors", n_vectors)
    _FIDELITY.check(compress, "fidelity", fidelity)
    RULES["random_state"].check(compress, "random_state", random_state)
    whole, monitor = unwrap(model, "compress"), Monitor()
    original = model_of(whole.machine)
    kernel = original.kernel.parameter
    if type(kernel) not in (kernels.RBF, kernels.Polynomial, kernels.Linear):
        raise ValueError(f"compress takes an RBF, polynomial or linear kernel, not {kernel!r}.")
    machine = copy.deepcopy(whole.machine)
    small = _reduced(whole, X, n_vectors, fidelity, random_state)
    if small is not None and (n_vectors is not None or (small.fidelity or 0) >= fidelity):
        _adopt(machine, small, monitor.seconds)
    else:
        warn(_why_as_it_is(original, small, fidelity))
        machine.fidelity_ = original.fidelity or 1.0
    result = whole.around(machine)
    if result is not machine:
        result.fidelity_ = machine.fidelity_
    return result
