"""Small jobs that between them call every compiled function, with every type that it is given."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from fastsvm import kernels
from fastsvm._compile import cache
from fastsvm._compression.compress import compress
from fastsvm._data.matrix import Csr
from fastsvm._errors import ConvergenceWarning
from fastsvm._estimators.classifiers import SVC
from fastsvm._estimators.linear import LinearSVC
from fastsvm._estimators.primal import PrimalSVC
from fastsvm._files.data import load_svmlight_file
from fastsvm._inspection.diagnosis import diagnose
from fastsvm._inspection.explanation import explain
from fastsvm._search.grid import GridSearch

_FLOAT32_TOL, _FLOAT64_TOL = 1e-3, 1e-6  # either side of where the solver's rows change type


def _classes(rows: int, features: int, classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    random, y = np.random.RandomState(0), np.arange(rows) % classes
    return random.randn(rows, features) + random.randn(classes, features)[y] / features**0.5, y


def _sparse(X: np.ndarray) -> Csr:
    return Csr.from_dense(X * (np.abs(X) > 1.7))


def _small_fits(tol: float) -> None:
    X, y = _classes(1400, 3, 7)
    model = SVC(tol=tol, probability=True, random_state=0).fit(X, y)
    for method in model.predict, model.decision_function, model.predict_proba:
        method(X)


def _large_fits(tol: float) -> None:
    X, y = _classes(2600, 100)
    model = SVC(tol=tol).fit(X, y)
    model.predict(X)
    diagnose(model, X, y)


def _kernels() -> None:
    X, y = _classes(500, 100, 4)
    composed = kernels.RBF(0.01) + kernels.Polynomial(2, 0.01) + kernels.Laplacian(0.01)
    for tol in _FLOAT32_TOL, _FLOAT64_TOL:
        SVC(kernel=composed, tol=tol).fit(_sparse(X), y).predict(X)
        SVC(kernel=composed, tol=tol).fit(X, y)
        counts = kernels.Tanimoto() + kernels.MinMax() + kernels.ChiSquared(0.01)
        for rows in np.abs(X), Csr.from_dense(X * (X > 1.7)):
            SVC(kernel=counts, tol=tol).fit(rows, y)
    SVC().fit(np.tile(X.round(), 2), y)
    SVC(kernel="precomputed").fit(composed(X), y)
    SVC(kernel=kernels.Compiled(lambda x, z: x[0] * z[0])).fit(X, y)
    SVC(kernel="linear").fit(_sparse(X), y).predict(_sparse(X))


def _hard_fits() -> None:
    X, y = _classes(100, 3)
    GridSearch(SVC(gamma=1e-4, tol=1e-9), {"C": [1e9, 1e10]}, cv=2).fit(X, y)
    SVC(C=300, gamma=1).fit(*_classes(1500, 3))
    X, y = _classes(3000, 3)
    SVC(kernel="linear", C=100).fit(X, y)
    SVC(kernel="linear", C=0.1).fit(X, y)


def _local_kernels() -> None:
    random = np.random.RandomState(0)
    X = np.c_[random.rand(12_000, 3), np.eye(16)[random.randint(16, size=12_000)]]
    for tol in _FLOAT32_TOL, _FLOAT64_TOL:
        SVC(gamma=64, tol=tol).fit(X, random.rand(len(X)) < 0.5).predict(X[:9])


def _linear_machines() -> None:
    X, y = _classes(600, 400, 3)
    for rows in X, _sparse(X), X[:, :3], _sparse(X[:, :30]):
        for model in (
            LinearSVC(),
            LinearSVC(loss="hinge"),
            LinearSVC(penalty="l1", C=10),
            LinearSVC(multi_class="crammer_singer"),
        ):
            model.set_params(max_iter=30).fit(rows, y).predict(rows)
    for solver in "lbfgs", "sgd":
        PrimalSVC(solver=solver, max_iter=3).fit(X, y).predict(X)


def _tools() -> None:
    X, y = _classes(200, 3, 3)
    compress(SVC(kernel="poly").fit(X, y), X, 6)
    explain(compress(SVC(probability=True).fit(X, y), X, 6), X[:1], X[:2])


def _files() -> None:
    load_svmlight_file(io.BytesIO(b"1 1:0.5\n-1 2:3\n"), dense=True)


#: The longest come first. Those that share functions are far apart, so as not to run together.
EXERCISES: dict[str, Callable[[], None]] = {
    "small fits in float64": partial(_small_fits, _FLOAT64_TOL),
    "linear machines": _linear_machines,
    "large fits in float32": partial(_large_fits, _FLOAT32_TOL),
    "small fits in float32": partial(_small_fits, _FLOAT32_TOL),
    "large fits in float64": partial(_large_fits, _FLOAT64_TOL),
    "other kernels": _kernels,
    "local kernels": _local_kernels,
    "fits with a huge C": _hard_fits,
    "compressing and explaining": _tools,
    "file readers": _files,
}


def run(name: str, folder: str) -> None:
    """Do one exercise, in a process of its own, and put all the code that it needs in `folder`."""
    cache.own_folder = Path(folder)
    cache.folders[:] = [cache.own_folder]
    cache.accepts_portable_code = False
    warnings.simplefilter("ignore", ConvergenceWarning)
    EXERCISES[name]()
