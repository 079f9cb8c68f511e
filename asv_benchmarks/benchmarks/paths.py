"""The paths that a user pays for, each small enough to run under Valgrind in a few seconds.

A path prepares its input and returns the action to measure. It uses the public API alone, so that
any commit can run it. An action that fits one kernel machine returns it.
"""

import io

import numpy as np

import fastsvm

from .workloads import Shape, counts, generate, terrain

PATHS = {}
#: Those whose work should spread over threads. They take `n_jobs`.
THREADED = []


def _fit(name, shape, estimator, threaded=False, **parameters):
    def prepare(n_jobs=1):
        X, y, *_ = generate(shape)
        model = getattr(fastsvm, estimator)(n_jobs=n_jobs, **parameters)
        return lambda: model.fit(X, y)

    PATHS[name] = prepare
    THREADED.extend([name] * threaded)


def _path(prepare):
    PATHS[prepare.__name__.replace("_", "-")] = prepare
    return prepare


_TEXT = Shape(4000, 5000, 2, 2.0, 30)
_fit("fit-dense", Shape(9000, 16, 2, 4.0), "SVC", threaded=True, C=10, gamma=1)
_fit("fit-wide", Shape(1500, 200, 2, 2.0), "SVC", C=10, gamma=1)
_fit("fit-wide-rounds", Shape(2600, 100, 2, 2.0), "SVC", C=10, gamma=1)
_fit("fit-large-c", Shape(1500, 4, 0, 2.0), "SVR", C=300, gamma=1)
_fit("fit-small-cache", Shape(4500, 12, 2, 8.0), "SVC", C=30, gamma=1, cache_size=8)
_fit("fit-sparse", _TEXT._replace(rows=2500), "SVC", C=10, gamma=1)
_fit("fit-classes", Shape(1500, 16, 20, 6.0), "SVC", threaded=True, C=10, gamma=1)
_fit("fit-regression", Shape(2500, 8, 0, 4.0), "SVR", gamma=1)
_fit("fit-nu", Shape(2500, 16, 2, 4.0), "NuSVC", nu=0.2, gamma=1)
_fit("fit-one-class", Shape(5000, 16, 2, 2.0), "OneClassSVM", nu=0.1, gamma=1)
_fit("fit-probabilities", Shape(1200, 16, 3, 4.0), "SVC", probability=True, random_state=0)
_fit("linear-svc", Shape(10_000, 30, 2, 2.0), "LinearSVC", random_state=0)
_fit("linear-svc-sparse", _TEXT, "LinearSVC", random_state=0)
_fit("linear-svr", Shape(4000, 20, 0, 2.0), "LinearSVR", random_state=0)
_fit("primal-svc", Shape(2000, 20, 2, 2.0), "PrimalSVC", random_state=0)
_fit("fit-linear-kernel", Shape(9000, 16, 2, 4.0), "SVC", kernel="linear", C=100)
_fit("fit-linear-embeddings", Shape(2000, 100, 2, 2.0), "SVC", kernel="linear")
_fit("linear-svc-hinge", Shape(8000, 30, 2, 2.0), "LinearSVC", loss="hinge", random_state=0)
_fit("fit-tiny-classes", Shape(400, 16, 80, 4.0), "SVC", gamma=1)
_fit("fit-wide-classes", Shape(1000, 64, 30, 2.0), "SVC", gamma=1, cache_size=2)
_fit("fit-python-kernel", Shape(500, 8, 3, 2.0), "SVC", kernel=lambda A, B: (1 + A @ B.T) ** 2)
_fit("linear-svc-l1", _TEXT, "LinearSVC", penalty="l1", random_state=0)
_fit("linear-svc-tall", Shape(9000, 2500, 2, 2.0, 30), "LinearSVC", C=10, random_state=0)
_fit("linear-svr-tiny", Shape(200, 2, 0, 2.0), "LinearSVR", C=0.1, random_state=0)
_fit("linear-svc-tiny", Shape(160, 4, 8, 2.0), "LinearSVC", random_state=0)


def _repeated(action, times):
    def repeat():
        for _ in range(times):
            action()

    return repeat


def _fitted(n_jobs=1):
    X, y, *_ = generate(Shape(1500, 16, 3, 6.0))
    return fastsvm.SVC(gamma=1, n_jobs=n_jobs).fit(X, y), X


@_path
def fit_tiny():
    X, y, *_ = generate(Shape(160, 4, 3, 2.0))
    return _repeated(lambda: fastsvm.SVC(n_jobs=1).fit(X, y), 10)


@_path
def linear_svc_separable():
    y, model = np.arange(1000) % 20 == 0, fastsvm.LinearSVC(C=100, n_jobs=1)
    X = np.random.RandomState(0).randn(1000, 150) + 0.5 * y[:, None]
    return lambda: model.fit(X, y)


@_path
def fit_pixels():
    (X, y, *_), model = generate(Shape(1200, 400, 2, 2.0)), fastsvm.SVC(C=10, gamma=1, n_jobs=1)
    X = np.rint(X * 500) / 500
    return lambda: model.fit(X, y)


@_path
def fit_narrow(n_jobs=1):
    (X, y, *_), model = terrain(9000), fastsvm.SVC(C=32, gamma=32, n_jobs=n_jobs)
    return lambda: model.fit(X, y)


@_path
def predict_batch(n_jobs=1):
    model, X = _fitted(n_jobs)
    rows = np.tile(X, (6, 1))
    return _repeated(lambda: model.predict(rows), 1)


THREADED.append("predict-batch")


@_path
def decision_function():
    model, X = _fitted()
    return _repeated(lambda: model.decision_function(X), 2)


@_path
def predict_one_row():
    X, y, *_ = generate(Shape(1000, 4, 2, 2.0))
    model, row = fastsvm.SVC(gamma=1, n_jobs=1).fit(X, y), X[:1]
    return _repeated(lambda: model.predict(row), 200)


@_path
def fit_precomputed():
    X, y, *_ = generate(Shape(1000, 8, 2, 2.0))
    model, gram = fastsvm.SVC(kernel="precomputed", n_jobs=1), (1 + X @ X.T) ** 2
    return lambda: model.fit(gram, y)


@_path
def predict_classes():
    X, y, *_ = generate(Shape(400, 16, 80, 4.0))
    model = fastsvm.SVC(gamma=1, n_jobs=1).fit(X, y)
    return _repeated(lambda: model.predict(X[:200]), 1)


@_path
def predict_one_sparse_row():
    X, y, *_ = generate(Shape(200, 2**15, 5, 2.0, 20))
    model, row = fastsvm.LinearSVC(n_jobs=1, random_state=0).fit(X, y), X[:1]
    return _repeated(lambda: model.predict(row), 20)


@_path
def search():
    X, y, *_ = generate(Shape(500, 8, 2, 3.0))
    grid = fastsvm.GridSearch(fastsvm.SVC(n_jobs=1), {"C": [1, 4, 16], "gamma": [0.5, 2]}, cv=3)
    return lambda: grid.fit(X, y)


@_path
def many_labels():
    X, y, *_ = generate(Shape(600, 60, 12, 2.0))
    model, Y = fastsvm.SVC(gamma=1, n_jobs=1), y[:, None] == np.arange(12)
    if not hasattr(fastsvm, "AutoSearch"):  # the commits that lack it take no columns of labels
        raise AttributeError("module 'fastsvm' takes no columns of labels")
    return lambda: model.fit(X, Y).predict(X)


@_path
def fingerprints():
    if not hasattr(fastsvm.kernels, "Tanimoto"):
        raise AttributeError("module 'fastsvm' has no kernels for fingerprints")
    X, y, *_ = counts(700)
    models = [fastsvm.SVC(kernel=name, n_jobs=1) for name in ("tanimoto", "minmax", "chi2")]
    return lambda: [model.fit(X, y).predict(X) for model in models]


@_path
def auto_search():
    X, y, *_ = generate(Shape(500, 8, 2, 3.0))
    search = fastsvm.AutoSearch(fastsvm.SVC(n_jobs=1))
    return lambda: search.fit(X, y)


@_path
def compress():
    (model, X), compress = _fitted(), fastsvm.compress
    return _repeated(lambda: compress(model, X[:600], 12), 1)


@_path
def explain():
    (model, X), explain = _fitted(), fastsvm.explain
    return _repeated(lambda: explain(model, X[:4], X[4:24]), 1)


@_path
def read_data():
    (X, y, *_), file = generate(_TEXT), io.BytesIO()
    X.data = X.data.round(5)
    fastsvm.dump_svmlight_file(X, y, file)
    return lambda: fastsvm.load_svmlight_file(io.BytesIO(file.getvalue()))


def _loading(format):
    file = io.BytesIO()
    fastsvm.save(_fitted()[0], file, format)
    return _repeated(lambda: fastsvm.load(io.BytesIO(file.getvalue())), 3)


PATHS["load-model"] = lambda: _loading("fastsvm")
PATHS["load-libsvm-model"] = lambda: _loading("libsvm")
