"""Input of a small type is upcast a run at a time, and gives the model of its float64 copy."""

import numpy as np
import pytest
import scipy.sparse

from fastsvm import SVC, ConvergenceWarning, diagnose
from fastsvm import kernels as K
from fastsvm._data import identity, matrix
from fastsvm._data.checks import Rows, densified
from fastsvm._data.statistics import mean_and_variance
from fastsvm._gram.costs import Sizes
from tests.reference import MACHINES, blobs, data_for, forced, kkt_gap, machine


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(matrix, "_RUN_VALUES", 500)


def assert_fits_as_float64(make, X, y):
    before, in_float64 = X.copy(), X.astype(np.float64, "C")
    sizes = Sizes(upcast_values=2**14)
    model, expected = (forced(make(), sizes=sizes).fit(rows, y) for rows in (X, in_float64))
    for name in "support_", "support_vectors_", "dual_coef_", "intercept_":
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name), strict=True)
    np.testing.assert_array_equal(X, before)
    return model


@pytest.mark.parametrize("rows", [60, 900])
@pytest.mark.parametrize("name", MACHINES)
def test_every_machine(name, rows):
    X, y = data_for(name, rows, 10)
    X = (X / 3).astype(np.float32)
    model = assert_fits_as_float64(lambda: machine(name), X, y)
    assert kkt_gap(model, X.astype(float), y) <= 1.1e-3


@pytest.mark.parametrize("dtype", ["f2", ">f4", "u1", "i2", "i4", "?"])
@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda X: X[::-1, ::2]])
def test_every_type_and_order(dtype, arrange):
    X, y = blobs(600, 12, 3, sep=0.5)
    assert_fits_as_float64(SVC, arrange(np.maximum(7 * X, 0).astype(dtype)), y)


def dot_product(a, b):
    return (a * b).sum()


@pytest.mark.parametrize(
    ("parameters", "prepare"),
    [
        ({}, lambda X: np.tile(X, (14, 1))),  # large enough to share repeated rows
        ({}, lambda X: np.tile(X * (X > 1.5), (1, 20))),  # held as sparse rows
        ({"tol": 1e-8}, np.asarray),
        ({"kernel": "linear"}, lambda X: X + 1000),  # moved to the origin
        ({"kernel": "poly", "gamma": 0.2, "coef0": 1}, np.asarray),
        ({"kernel": "precomputed"}, lambda X: X @ X.T / 8),
        ({"kernel": K.Compiled(dot_product)}, np.asarray),
        ({"kernel": lambda A, B: A @ B.T / 7}, np.asarray),
    ],
)
def test_every_source(parameters, prepare):
    X, y = blobs(600, 8, sep=0.4)
    X = (prepare(X) * 1.1).astype(np.float32)
    assert_fits_as_float64(lambda: SVC(**parameters), X, np.resize(y, len(X)))


def sparse_blobs(dtype, density=0.1):
    X, y = blobs(600, 60, 3, sep=0.5)
    kept = np.random.RandomState(0).rand(*X.shape) < density
    kept[::7] = False
    return scipy.sparse.csr_array((np.abs(7 * X) * kept).astype(dtype)), y


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i8", "?"])
@pytest.mark.parametrize("density", [0.1, 0.6])
@pytest.mark.parametrize("parameters", [{}, {"tol": 1e-7}, {"kernel": "linear", "C": 0.01}])
def test_sparse_rows_of_every_type(dtype, density, parameters):
    X, y = sparse_blobs(dtype, density)
    in_float64 = X.astype(float)
    in_float64.indices = in_float64.indices.astype(np.int64)
    model, expected = SVC(**parameters).fit(X, y), SVC(**parameters).fit(in_float64, y)
    for name in "support_", "dual_coef_", "intercept_", "support_vectors_":
        found, wanted = (densified(getattr(fitted, name)) for fitted in (model, expected))
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert kkt_gap(model, in_float64.toarray(), y) <= 1.1 * model.tol


def test_sparse_rows_are_copied_only_to_sort_them():
    X, _ = sparse_blobs("f4")
    kept = Rows(X).all_rows()
    assert np.shares_memory(kept.data, X.data)
    assert np.shares_memory(kept.indices, X.indices)
    np.testing.assert_array_equal(kept[5:300].checked().toarray(), X.toarray()[5:300])
    X.indices[:2] = X.indices[1::-1]
    np.testing.assert_array_equal(Rows(X).all_rows().checked().toarray(), X.toarray())


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_the_training_data_is_recognised_in_either_type(layout):
    X, y = blobs(500, 6)
    X = layout((X / 3).astype(np.float32))
    model = SVC().fit(X, y)
    assert diagnose(model, X.astype(float), y).kkt_gap == diagnose(model, X, y).kkt_gap <= 1.1e-3


def test_the_variance_is_summed_in_float64():
    X = (np.random.RandomState(0).randn(700, 9) + 1e4).astype(np.float32)
    assert mean_and_variance(matrix.Compact(X))[1] == pytest.approx(
        X.astype(float).var(), rel=1e-12
    )


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_missing_value_in_a_late_run_is_named(layout):
    X, y = blobs(500, 6)
    X[480, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 480, column 4"):
        SVC().fit(layout(X.astype(np.float32)), y)


def test_advice_names_the_column():
    X, y = blobs(200, 3, sep=0.2)
    X[:, 1] = np.linspace(-32768, 100, 200)
    with pytest.warns(ConvergenceWarning, match="Column 1 reaches 3.28e"):
        SVC(kernel="linear", max_iter=5).fit(X.astype(np.int16), y)


def test_rows_whose_hashes_collide_are_not_taken_for_repeats(monkeypatch):
    monkeypatch.setattr(identity, "row_hashes", lambda X: np.zeros(len(X), np.int64))
    X = np.arange(12.0).reshape(6, 2)
    np.testing.assert_array_equal(X[identity.representatives(X)], X)
