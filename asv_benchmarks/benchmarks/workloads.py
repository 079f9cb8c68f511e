"""The workloads, defined once: real data where a folder holds it, and seeded stand-ins always."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

GENERATED = "generated-"
#: A smoke run sets this low, to exercise every benchmark without measuring anything.
MOST_ROWS = int(os.environ.get("FASTSVM_MOST_ROWS", 2**62))


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


class Shape(NamedTuple):
    """What a generated stand-in copies from the real data; `filled` is non-zeros a row."""

    rows: int
    features: int
    classes: int  # 0 for regression
    spread: float  # gamma times the squared distance between two typical rows
    filled: int = 0


class Workload(NamedTuple):
    estimator: str
    parameters: dict[str, Any]
    files: tuple[str, ...]
    shape: Shape
    prepare: Callable[[Split], Split] = lambda split: split
    #: Whether scikit-learn and LIBSVM need many minutes, so that only the faster peers are raced.
    is_slow_for_peers: bool = False


def _dense(split: Split) -> Split:
    return split._replace(X=split.X.toarray(), X_test=split.X_test.toarray())


def _to_unit_range(split: Split) -> Split:
    X, y, X_test, y_test = _dense(split)
    least, span = X.min(axis=0), np.ptp(X, axis=0)
    return Split(2 * (X - least) / span - 1, y, 2 * (X_test - least) / span - 1, y_test)


def _first_35000(split: Split) -> Split:
    X, y = split.X.toarray(), split.y
    return Split(X[:35000], y[:35000], X[35000:], y[35000:])


def _housing(split: Split) -> Split:
    X, y = split.X.toarray(), split.y / 1e5
    X, test = (X - X.mean(axis=0)) / X.std(axis=0), np.arange(len(y)) % 5 == 0
    return Split(X[~test], y[~test], X[test], y[test])


def _pixels(split: Split) -> Split:
    return split._replace(X=split.X / 255, X_test=split.X_test / 255)


def _relabelled(label: Callable[[np.ndarray], np.ndarray], prepare=lambda split: split):
    return lambda split: prepare(split)._replace(
        y=label(split.y) * 1, y_test=label(split.y_test) * 1
    )


def _as_float64(split: Split) -> Split:
    return split._replace(X=split.X.astype(float), X_test=split.X_test.astype(float))


def _sampled(X: np.ndarray, y: np.ndarray, rows: int) -> Split:
    order = np.random.default_rng(0).permutation(len(y))
    train, test = order[:rows], order[rows : rows + 15_000]
    return Split(X[train], y[train], X[test], y[test])


def _covtype(rows: int, spread: float):
    def prepare(split: Split) -> Split:
        X = split.X.astype(float)
        return _sampled((X - X.min(axis=0)) / np.ptp(X, axis=0), (split.y == 2) * 1, rows)

    return ("covtype.npz",), Shape(rows, 54, 2, spread), prepare


def _beijing(rows: int):
    def prepare(split: Split) -> Split:
        X, y = split.X.astype(float), split.y.astype(float)
        return _sampled((X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std(), rows)

    return ("beijing-o3.npz",), Shape(rows, 16, 0, 3.2), prepare


def _noisy(rows: int, features: int):
    def make(_: None) -> Split:
        random = np.random.default_rng(0)
        X = random.normal(size=(rows + 2000, features))
        y = (X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.7 * random.normal(size=len(X)) > 0) * 1
        return Split(X[:rows], y[:rows], X[rows:], y[rows:])

    return (), Shape(rows, features, 2, 2.0), make


def _pair(name: str) -> tuple[str, str]:
    return f"{name}.bz2", f"{name}.t.bz2"


_IJCNN1 = ("ijcnn1.bz2",), Shape(35000, 22, 2, 4.0), _first_35000
_REUTERS = "reuters-example1.train.dat.bz2", "reuters-example1.test.dat.bz2"
_POLY = {"kernel": "poly", "degree": 3, "gamma": 0.5, "coef0": 1, "C": 10}

ELEVEN = {
    "svmguide1": Workload(
        "SVC", {"C": 2, "gamma": 2}, _pair("svmguide1"), Shape(3089, 4, 2, 2.0), _to_unit_range
    ),
    "ijcnn1": Workload("SVC", {"C": 32, "gamma": 2}, *_IJCNN1),
    "a9a": Workload("SVC", {"C": 1, "gamma": 0.05}, _pair("a9a"), Shape(32561, 123, 2, 0.8, 14)),
    "letter": Workload(
        "SVC", {"C": 16, "gamma": 4}, _pair("letter.scale"), Shape(15000, 16, 26, 6.0), _dense
    ),
    "fashion": Workload(
        "SVC",
        {"C": 10, "gamma": 0.01},
        ("fashion-mnist-10k.npz",),
        Shape(10000, 784, 10, 1.4),
        _pixels,
    ),
    "reuters": Workload("SVC", {"C": 10, "gamma": 1}, _REUTERS, Shape(2000, 9947, 2, 2.0, 45)),
    "sector": Workload(
        "SVC",
        {"kernel": "linear", "C": 10},
        ("sector.scale.bz2", "sector.t.scale.bz2"),
        Shape(6412, 55197, 105, 2.0, 160),
    ),
    "covtype-poly": Workload("SVC", _POLY, _pair("covtype.5000"), Shape(4858, 54, 2, 2.0), _dense),
    "cadata": Workload(
        "SVR",
        {"C": 10, "gamma": 0.5, "epsilon": 0.1},
        ("cadata.bz2",),
        Shape(16512, 8, 0, 6.0),
        _housing,
    ),
    "ijcnn1-nu": Workload("NuSVC", {"nu": 0.1, "gamma": 2}, *_IJCNN1),
    "w7a-oneclass": Workload(
        "OneClassSVM", {"nu": 0.1, "gamma": 0.05}, _pair("w7a"), Shape(24692, 300, 2, 1.0, 12)
    ),
}

_BANKING = ("banking77-minilm.npz",)
_LINEAR = {"kernel": "linear", "C": 10}
_TUBE = {"gamma": 0.1, "epsilon": 0.1}

HARDER = {
    "banking": Workload(
        "SVC", {"C": 10, "gamma": 1}, _BANKING, Shape(10003, 384, 77, 1.5), _as_float64
    ),
    "banking-halves": Workload(
        "SVC",
        {"C": 10, "gamma": 1},
        _BANKING,
        Shape(10003, 384, 2, 1.5),
        _relabelled(lambda y: y % 2, _as_float64),
    ),
    "fashion-tops": ELEVEN["fashion"]._replace(
        shape=Shape(10000, 784, 2, 1.4), prepare=_relabelled(lambda y: np.isin(y, (2, 6)), _pixels)
    ),
    "ijcnn1-linear": Workload("SVC", _LINEAR, *_IJCNN1),
    "a9a-linear": ELEVEN["a9a"]._replace(parameters=_LINEAR | {"C": 1}, is_slow_for_peers=True),
    "cadata-linear": ELEVEN["cadata"]._replace(
        parameters=_LINEAR | {"epsilon": 0.1}, is_slow_for_peers=True
    ),
    "covtype-large-c": Workload("SVC", {"C": 2048, "gamma": 0.5}, *_covtype(10_000, 2.0)),
    "beijing-30k": Workload("SVR", _TUBE | {"C": 10}, *_beijing(30_000), True),
    "covtype-30k": Workload("SVC", {"C": 32, "gamma": 32}, *_covtype(30_000, 20.0), True),
}
#: No peer finishes these in useful time, so they are run only by name.
LARGE = {
    "covtype-full": Workload("SVC", {"C": 32, "gamma": 32}, *_covtype(464_810, 20.0)),
    "covtype-wide": Workload("SVC", {"C": 10, "gamma": 0.5}, *_covtype(100_000, 2.0)),
    "beijing-full": Workload("SVR", _TUBE | {"C": 1}, *_beijing(360_000)),
    "noisy-c1e4": Workload("SVC", {"C": 1e4, "gamma": 0.2}, *_noisy(10_000, 5)),
    "noisy-c1e6": Workload("SVC", {"C": 1e6, "gamma": 0.33}, *_noisy(5000, 3)),
    "ijcnn1-linear-c1000": Workload("SVC", _LINEAR | {"C": 1000}, *_IJCNN1),
}
WORKLOADS = ELEVEN | HARDER


def _first(rows: int, prepare=lambda split: split):
    def take(split: Split) -> Split:
        X, y, X_test, y_test = prepare(split)
        return Split(X[:rows], y[:rows], X_test, y_test)

    return take


def _standardised(split: Split) -> Split:
    X, y, X_test, y_test = _dense(split)
    mean, spread = X.mean(axis=0), X.std(axis=0) + (np.ptp(X, axis=0) == 0)
    return Split((X - mean) / spread, y, (X_test - mean) / spread, y_test)


def _voxels(_: None) -> Split:
    X, y = np.random.default_rng(0).normal(size=(160, 33)), np.arange(160) % 2
    X[:, 0] += y
    return Split(X, y, X, y)


def _drawn(rows: int, prepare):
    return lambda split: _sampled(*prepare(split)[:2], rows)


_A9A_3K = _pair("a9a"), Shape(3000, 123, 2, 0.8), _first(3000, _dense)
#: The fits of milliseconds that most users make.
EVERYDAY = {
    "voxels": Workload("SVC", _LINEAR | {"C": 1}, (), Shape(160, 33, 2, 66.0), _voxels),
    "svmguide3": Workload(
        "SVC", {"C": 32, "gamma": 0.01}, _pair("svmguide3"), Shape(1243, 22, 2, 0.4), _standardised
    ),
    "yeast-linear": Workload(
        "SVC",
        _LINEAR | {"C": 1},
        ("yeast.npz",),
        Shape(1500, 103, 2, 2.0),
        _relabelled(lambda y: y[:, 0], _as_float64),
    ),
    "a9a-3k": Workload("SVC", {"C": 10, "gamma": 0.03}, *_A9A_3K),
    "a9a-3k-linear": Workload("SVC", _LINEAR | {"C": 0.3}, *_A9A_3K),
    "banking-3k-linear": Workload(
        "SVC",
        _LINEAR,
        _BANKING,
        Shape(3000, 384, 2, 1.5),
        _drawn(3000, HARDER["banking-halves"].prepare),
    ),
    "cadata-5k-nu": Workload(
        "NuSVR",
        {"C": 1, "gamma": 0.125, "nu": 0.3},
        ("cadata.bz2",),
        Shape(5000, 8, 0, 2.0),
        _drawn(5000, _housing),
    ),
    "covtype-5k": ELEVEN["covtype-poly"]._replace(parameters={"C": 10, "gamma": 0.2}),
}


def _swept(seed: int) -> Workload:
    """Draw a problem of everyday size, with a linear or RBF kernel and some wrong labels."""
    random = np.random.RandomState(seed)
    rows, features = int(100 * 80 ** random.rand()), int(5 * 200 ** random.rand())
    shape, flipped = Shape(rows, features, 2, 2.0), random.choice([0, 0.03, 0.1, 0.2])

    def make(_: None) -> Split:
        split = generate(shape, seed=seed)
        is_flipped = np.random.RandomState(seed).rand(len(split.y)) < flipped
        return split._replace(y=np.where(is_flipped, 1 - split.y, split.y))

    kernel = {"kernel": "linear"} if seed % 2 else {"gamma": 1}
    return Workload("SVC", kernel | {"C": float(random.choice([1, 10]))}, (), shape, make)


#: Problems from all over the everyday region, on which the choices between methods are tuned.
SWEEP = {f"sweep-{seed}": _swept(seed) for seed in range(40)}


def _dense_rows(random: np.random.RandomState, shape: Shape, count: int) -> tuple[Any, np.ndarray]:
    """Noisy clusters in a few hidden dimensions, three to a class."""
    hidden, clusters = min(shape.features, 12), 3 * max(shape.classes, 2)
    centres = random.randn(clusters, hidden) * (2.0 if hidden < 12 else 1.1)
    mixing = np.linalg.qr(random.randn(shape.features, hidden))[0].T
    cluster = random.randint(clusters, size=count)
    points = centres[cluster] + random.randn(count, hidden)
    X = points @ mixing + random.randn(count, shape.features) / shape.features**0.5
    if shape.classes:
        return X - X.mean(axis=0), cluster % shape.classes * 1.0
    return X - X.mean(axis=0), np.sin(points[:, 0]) + points[:, 1] / 4 + 0.3 * random.randn(count)


def _sparse_rows(random: np.random.RandomState, shape: Shape, count: int) -> tuple[Any, np.ndarray]:
    """Words by Zipf's law, a fifth of them drawn from a ranking of the row's own class."""
    y = random.randint(shape.classes, size=count)
    ranks = (shape.features ** random.rand(count, shape.filled)).astype(int) - 1
    own = random.rand(count, shape.filled) < 0.2
    words = np.where(own, (ranks + (y[:, None] + 1) * 37) % shape.features, ranks)
    entries = np.ones(words.size), (np.repeat(np.arange(count), shape.filled), words.ravel())
    X = scipy.sparse.csr_matrix(entries, shape=(count, shape.features))
    X.data[:] = 1
    return X, y * 1.0


def generate(shape: Shape, gamma: float = 1.0, seed: int = 0) -> Split:
    """Make training rows of this shape, and a quarter as many test rows."""
    shape = shape._replace(rows=min(shape.rows, MOST_ROWS))
    make = _sparse_rows if shape.filled else _dense_rows
    X, y = make(np.random.RandomState(seed), shape, shape.rows + shape.rows // 4)
    pairs = min(100, len(y) // 2)
    differences = X[:pairs] - X[pairs : 2 * pairs]
    squares = differences.multiply(differences) if shape.filled else differences**2
    X = X * (shape.spread / gamma / (squares.sum() / pairs)) ** 0.5
    return Split(X[: shape.rows], y[: shape.rows], X[shape.rows :], y[shape.rows :])


def terrain(rows: int, kinds: int = 16) -> Split:
    """A stand-in for the large covtype workloads, whose kernel is local at gamma=32.

    Three measurements and a one-hot kind decide the class, with some noise.
    """
    rows, random = min(rows, MOST_ROWS), np.random.RandomState(0)
    place, kind = random.rand(rows + rows // 4, 3), random.randint(kinds, size=rows + rows // 4)
    y = (np.sin(6 * place + kind[:, None]).sum(axis=1) + 0.2 * random.randn(len(kind)) > 0) * 1
    X = np.c_[1.4 * place, np.eye(kinds)[kind]]
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def counts(rows: int) -> Split:
    """A stand-in for molecular fingerprints: small counts of about 50 of 1,024 features."""
    rows = min(rows, MOST_ROWS)
    X, y = _sparse_rows(
        random := np.random.RandomState(0), Shape(rows, 1024, 2, 2.0, 70), rows + rows // 4
    )
    X.data = random.geometric(0.7, len(X.data))
    X = X.toarray().astype(np.uint8)
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def data_folder() -> Path | None:
    """The folder that FASTSVM_DATA names."""
    return Path(os.environ["FASTSVM_DATA"]) if os.environ.get("FASTSVM_DATA") else None


def real_names(folder: Path | None) -> list[str]:
    """The workloads whose files are in `folder`."""
    return [
        name
        for name, workload in (WORKLOADS | EVERYDAY).items()
        if folder is not None and all((folder / file).exists() for file in workload.files)
    ]


def all_names() -> list[str]:
    """Every stand-in, then the real workloads that FASTSVM_DATA holds."""
    return [GENERATED + name for name in WORKLOADS | EVERYDAY] + real_names(data_folder())


def describe(name: str) -> Workload:
    return (WORKLOADS | LARGE | EVERYDAY | SWEEP)[name.removeprefix(GENERATED)]


@functools.lru_cache(maxsize=1)
def load(name: str, folder: Path | None = None, most_rows: int | None = None) -> Split:
    """Read or generate a workload's data; `most_rows` makes a stand-in smaller."""
    workload = describe(name)
    if name.startswith(GENERATED):
        shape = workload.shape._replace(rows=min(workload.shape.rows, most_rows or 2**62))
        return generate(shape, workload.parameters.get("gamma", 1.0))
    paths = [str((folder or data_folder()) / file) for file in workload.files]
    if not paths:
        return workload.prepare(None)
    if paths[0].endswith(".npz"):
        with np.load(paths[0]) as arrays:
            return workload.prepare(Split(*map(arrays.get, Split._fields)))
    from sklearn.datasets import load_svmlight_files

    parts = load_svmlight_files(paths)
    for X in parts[::2]:  # scikit-learn's SVMs take no other index type
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return workload.prepare(Split(*(parts * 2)[:4]))


def build(name: str, library: Any, **overrides: Any) -> Any:
    """Make a workload's estimator from a module with scikit-learn's class names."""
    workload = describe(name)
    return getattr(library, workload.estimator)(**{**workload.parameters, **overrides})


def held_out_error(name: str, predicted: np.ndarray, y: np.ndarray) -> float:
    """The share of wrong labels, the root mean square error, or the share of outliers."""
    estimator = describe(name).estimator
    if estimator == "OneClassSVM":
        return float(np.mean(predicted < 0))
    return float(
        np.mean((predicted - y) ** 2) ** 0.5 if "SVR" in estimator else np.mean(predicted != y)
    )
