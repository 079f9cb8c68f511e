"""The Tanimoto, min-max and chi-squared kernels."""

import io
import tracemalloc

import numpy as np
import pandas
import pytest
import scipy.sparse
from sklearn.metrics.pairwise import chi2_kernel

import fastsvm
from fastsvm import SVC, SVR, AutoSearch, GridSearch, diagnose
from fastsvm import kernels as K
from fastsvm._data.matrix import Csr
from fastsvm._gram.blocks import gram_block
from fastsvm._gram.kernel_matrix import FLOAT32
from fastsvm._gram.matrices import DenseMatrix, SparseMatrix
from tests.reference import MACHINES, kkt_gap, machine, plain_kernel, values

KERNELS = {"tanimoto": K.Tanimoto(), "minmax": K.MinMax(), "chi2": K.ChiSquared(0.05)}
every_kernel = pytest.mark.parametrize("name", KERNELS)


def counts(rows=200, features=60, filled=0.15, seed=0):
    random = np.random.RandomState(seed)
    X = random.geometric(0.6, (rows, features)) * (random.rand(rows, features) < filled)
    X[:2], X[-1] = 0, X[5]
    return X.astype(np.uint8), X @ random.randn(features) / (features * filled) ** 0.5


@every_kernel
@pytest.mark.parametrize("layout", [np.asarray, np.float32, np.int64, scipy.sparse.csr_array])
@pytest.mark.parametrize("filled", [0.03, 0.15, 0.9])
def test_values_are_those_of_the_definitions(name, layout, filled):
    A, B = counts(70, filled=filled)[0], counts(90, filled=filled, seed=1)[0]
    wanted = (
        chi2_kernel(A * 1.0, B * 1.0, gamma=0.05) if name == "chi2" else plain_kernel(name, 0)(A, B)
    )
    found = KERNELS[name](layout(A), layout(B))
    np.testing.assert_allclose(found, wanted, atol=1e-13)
    assert found[0, 1] == 1


def test_values_are_rdkits():
    DataStructs = pytest.importorskip("rdkit.DataStructs")
    X = counts(30)[0][2:]
    bits = [DataStructs.CreateFromBitString("".join(map(str, row))) for row in (X > 0) * 1]
    tallies = [DataStructs.IntSparseIntVect(X.shape[1]) for _ in X]
    for row, column in np.argwhere(X).tolist():
        tallies[row][column] = int(X[row, column])
    for found, prints in (K.Tanimoto()(X > 0), bits), (K.MinMax()(X), tallies):
        wanted = [DataStructs.BulkTanimotoSimilarity(each, prints) for each in prints]
        np.testing.assert_allclose(found, wanted, atol=1e-14)


@pytest.mark.parametrize("kind", [DenseMatrix, SparseMatrix])
def test_no_float32_entry_errs_by_more_than_its_bound(kind):
    shares = []
    for seed in range(30):
        random = np.random.RandomState(seed)
        X = counts(100, random.choice([2, 9, 70, 300]), random.choice([0.1, 1]), seed)[0] * 1.0
        if seed % 3:
            X *= random.rand(*X.shape) * 10 ** random.uniform(-3, 3, (len(X), 1) if seed % 2 else 1)
            X[20:40], X[40:60] = (
                X[60:80] * (1 + 1e-4 * random.rand(20, X.shape[1])),
                random.rand(20, 1),
            )
        gamma = 10 ** random.uniform(-1, 1) / X.sum(axis=1).mean()
        for kernel in (
            K.Tanimoto(),
            K.MinMax(),
            K.ChiSquared(gamma),
            K.MinMax() ** 3 * K.RBF(1e-9) + 1,
        ):
            matrix = kind(
                kernel._formula(), X if kind is DenseMatrix else Csr.from_dense(X), FLOAT32
            )
            errors = np.abs(gram_block(matrix, *[np.arange(len(X))] * 2, 1) - kernel(X))
            shares.append((np.maximum(errors, errors.T) / matrix.entry_errors).max())
    assert 0.1 < max(shares) <= 1


@every_kernel
@pytest.mark.parametrize("estimator", MACHINES)
@pytest.mark.parametrize(("rows", "features", "filled"), [(150, 20, 0.6), (600, 400, 0.05)])
def test_every_machine_is_certified_and_stored(name, estimator, rows, features, filled):
    X, signal = counts(rows, features, filled)
    y = signal if "SVR" in estimator else signal > np.median(signal)
    model, file = machine(estimator, kernel=name, gamma=0.05).fit(X, y), io.BytesIO()
    assert kkt_gap(model, X * 1.0, y) <= 1.1e-3
    assert diagnose(model, X, y).kkt_gap <= 1.1e-3
    assert np.array_equal(model.support_vectors_, X[model.support_])
    fastsvm.save(model, file)
    loaded = fastsvm.load(io.BytesIO(file.getvalue()))
    np.testing.assert_allclose(
        values(loaded, scipy.sparse.csr_array(X)), values(model, X), atol=1e-10
    )
    assert type(loaded.dual_coef_) is type(loaded.support_vectors_) is np.ndarray


@every_kernel
def test_votes_in_float32_and_extreme_scales_change_no_label(name):
    X, signal = counts(1200, 40, 0.5)
    model = SVC(kernel=name).fit(X, signal > 0)
    assert np.array_equal(model.predict(X), model.decision_function(X) >= 0)
    for scale in 1e-30, 1e30:
        scaled = SVC(kernel=name).fit(X * scale, signal > 0)
        np.testing.assert_allclose(
            scaled.decision_function(X * scale), model.decision_function(X), atol=5e-3
        )


@pytest.mark.parametrize("kernel", ["minmax", "chi2", K.RBF() + K.MinMax()])
def test_a_negative_value_is_blamed_on_its_column(kernel):
    X, signal = counts()
    frame = pandas.DataFrame(X * 1.0).add_prefix("bit")
    model = SVR(kernel=kernel).fit(frame, signal)
    frame.loc[3, "bit7"] = -1
    for call in lambda: model.fit(frame, signal), lambda: model.predict(frame):
        with pytest.raises(ValueError, match=r"-1 at row 3, column 7 \('bit7'\)"):
            call()
    with pytest.raises(ValueError, match="row 3, column 7"):
        SVR(kernel=kernel).fit(scipy.sparse.csr_array(frame.to_numpy()), signal)
    with pytest.warns(RuntimeWarning, match="column 7"):
        search = GridSearch(SVR(), {"kernel": [kernel, "tanimoto"]}, cv=2).fit(frame, signal)
    assert search.best_params_ == {"kernel": "tanimoto"}


@every_kernel
def test_sparse_rows_may_have_a_million_features(name):
    X, signal = counts()
    narrow = scipy.sparse.csr_array(X)
    wide = scipy.sparse.csr_array(
        (narrow.data, narrow.indices * 16_000, narrow.indptr), (len(X), 10**6)
    )
    found, wanted = (
        SVR(kernel=name, gamma=0.05, tol=1e-8).fit(r, signal).predict(r) for r in (wide, X)
    )
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_search_finds_a_gamma_for_histograms_and_so_does_the_default():
    random, y = np.random.RandomState(0), np.arange(300) % 2
    X = np.array([random.dirichlet(1 + 2 * (np.arange(50) % 2 == label)) for label in y])
    assert SVC(kernel="chi2").fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95
    assert AutoSearch(SVC(), {"kernel": list(KERNELS)}).fit(X, y).best_score_ > 0.95


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_fingerprints_are_never_held_in_float64(dtype):
    X, signal = counts(1500, 4096, 0.01)
    X, files = X.astype(dtype), (io.BytesIO(), io.BytesIO())
    model = SVR(kernel="tanimoto", cache_size=1).fit(X, signal)
    model.predict(X)
    tracemalloc.start()
    model.fit(X, signal)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size * (0.7 if dtype is not np.int64 else 1.3)
    fastsvm.save(model, files[0])
    fastsvm.save(SVR(kernel="tanimoto").fit(scipy.sparse.csr_array(X), signal), files[1])
    assert files[0].tell() < 1.1 * files[1].tell()


def test_a_python_kernel_is_asked_for_little_more_than_one_triangle():
    X, signal = counts(2700, 200)
    entries = []

    def tanimoto(A, B):
        entries.append(len(A) * len(B))
        return KERNELS["tanimoto"](A, B)

    model = SVR(kernel=tanimoto, C=10).fit(X, signal)
    assert sum(entries) < 0.65 * len(X) ** 2
    assert kkt_gap(model, X, signal, kernel=plain_kernel("tanimoto", 0)) <= 1.1e-3
