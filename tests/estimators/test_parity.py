"""The same models as scikit-learn's, attribute by attribute."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import svm

import fastsvm
from tests.reference import MACHINES, blobs, data_for, dense, kkt_gap, machine, plain_kernel, values

LAYOUT = [
    "support_",
    "support_vectors_",
    "n_support_",
    "dual_coef_",
    "intercept_",
    "coef_",
    "offset_",
    "n_iter_",
]
EQUAL = ["classes_", "class_weight_", "n_features_in_", "shape_fit_", "fit_status_"]
CASES = [(name, 2) for name in MACHINES] + [("SVC", 4), ("NuSVC", 3)]


def assert_same_attributes(ours, theirs, unique):
    for name in LAYOUT + EQUAL:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        if not hasattr(ours, name):
            continue
        mine, wanted = getattr(ours, name), getattr(theirs, name)
        assert scipy.sparse.issparse(mine) == scipy.sparse.issparse(wanted), name
        mine, wanted = dense(mine), dense(wanted)
        assert (mine.dtype, mine.ndim) == (wanted.dtype, wanted.ndim), name
        if name == "n_support_" and len(wanted) == 1:  # wrong on sparse data in older versions
            wanted = np.array([len(theirs.support_)], wanted.dtype)
        if name == "n_iter_":
            assert mine.shape == wanted.shape
        elif unique or name in [*EQUAL, "intercept_", "coef_", "offset_"]:
            assert mine.shape == wanted.shape, name
            np.testing.assert_allclose(mine, wanted, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(("name", "classes"), CASES)
def test_values_and_attributes(name, classes, kernel, layout, weighted):
    X, y = data_for(name, 90, 12, classes)
    X = layout(
        (X + 0.5) * (np.random.RandomState(2).rand(90, 12) < 0.25) + np.eye(12)[0] * (1 + X / 4)
    )
    weights = np.random.RandomState(3).uniform(0.5, 2, 90) if weighted else None
    parameters = {"kernel": kernel, "coef0": 0.5, "tol": 1e-7}
    if weighted and name == "SVC":
        parameters["class_weight"] = "balanced" if classes == 2 else {0: 2.0, 3: 0.5}
    ours, theirs = (machine(name, lib, **parameters).fit(X, y, weights) for lib in (fastsvm, svm))
    assert kkt_gap(ours, X, y, weights) <= 1.1e-7
    np.testing.assert_allclose(values(ours, X), values(theirs, X), atol=2e-4)
    assert_same_attributes(ours, theirs, unique=kernel == "rbf")


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR", "OneClassSVM", "NuSVC"])
def test_an_indefinite_kernel_ends_at_a_stationary_point(name, layout, weighted):
    X, y = data_for(name)
    weights = np.linspace(0.5, 2, len(y)) if weighted else None
    gamma = 0.2 if name == "NuSVC" else 2  # its margin must stay positive
    model = machine(name, kernel="sigmoid", gamma=gamma, coef0=-1, tol=1e-6).fit(
        layout(X), y, weights
    )
    assert kkt_gap(model, X, y, weights) <= 1.1e-6


@pytest.mark.parametrize(("name", "classes"), CASES)
def test_larger_problems_at_the_default_tolerance(name, classes):
    X, y = data_for(name, 4500, 6, classes)
    ours, theirs = (machine(name, library).fit(X, y) for library in (fastsvm, svm))
    assert kkt_gap(ours, X, y) <= 1.1e-3
    np.testing.assert_allclose(values(ours, X[:800]), values(theirs, X[:800]), atol=0.01)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_and_ties(break_ties):
    X, y = np.random.RandomState(0).randn(60, 2), np.arange(60) % 6
    grid = np.random.RandomState(1).randn(1500, 2)
    parameters = {"gamma": 1, "break_ties": break_ties, "tol": 1e-9}
    ours, theirs = (library.SVC(**parameters).fit(X, y) for library in (fastsvm, svm))
    votes = np.sort(np.round(theirs.decision_function(grid)))
    assert (votes[:, -1] == votes[:, -2]).sum() > 20
    np.testing.assert_array_equal(ours.predict(grid), theirs.predict(grid))
    np.testing.assert_allclose(
        ours.decision_function(grid), theirs.decision_function(grid), atol=1e-4
    )


@pytest.mark.parametrize("name", MACHINES)
def test_arguments_defaults_and_methods(name):
    ours, theirs = getattr(fastsvm, name), getattr(svm, name)
    wanted = theirs().get_params() | {"n_jobs": -1, "warm_start": False, "max_time": None}
    assert ours().get_params() == wanted | ({"probability": False} if "SVC" in name else {})
    public = {n for n, _ in inspect.getmembers(theirs) if not n.startswith("_")} - {"unused_param"}
    assert public <= set(dir(ours))


@pytest.mark.parametrize(
    "labels",
    [["b", "a", "c"], [3.0, -1.0, 7.0], [True, False], np.array(["x", "y"], object), [b"p", b"q"]],
)
def test_any_label_type(labels):
    X, codes = blobs(k=len(labels), sep=9)
    y = np.array(labels)[codes]
    predicted = fastsvm.SVC().fit(X, y).predict(X)
    assert predicted.dtype == y.dtype
    np.testing.assert_array_equal(predicted, y)


@pytest.mark.parametrize("rows", [70, 2600])
@pytest.mark.parametrize(("name", "classes"), CASES)
def test_precomputed_and_python_kernels_give_the_built_in_model(name, classes, rows):
    X, y = data_for(name, rows, k=classes)
    rbf, new = plain_kernel("rbf", 0.5), X[:30] + 0.1
    wanted = values(machine(name, gamma=0.5, tol=1e-6).fit(X, y), new)
    stored = machine(name, kernel="precomputed", tol=1e-6).fit(rbf(X, X), y)
    np.testing.assert_allclose(values(stored, rbf(new, X)), wanted, atol=1e-4)
    np.testing.assert_allclose(
        values(machine(name, kernel=rbf, tol=1e-6).fit(X, y), new), wanted, atol=1e-4
    )
    assert stored.support_vectors_.shape == (0, 0)


def test_a_python_kernel_sees_blocks_and_then_only_support_vectors():
    X, y = blobs(3000, sep=4)
    calls = []

    def kernel(A, B):
        calls.append((A, B))
        return plain_kernel("rbf", 0.5)(A, B)

    model = fastsvm.SVC(kernel=kernel).fit(X, y)
    assert sum(len(A) * len(B) for A, B in calls) < 3000**2 / 2
    calls.clear()
    model.predict(X[:50])
    assert {tuple(row) for _, B in calls for row in B} == {tuple(row) for row in X[model.support_]}


def test_a_python_kernel_on_strings_and_on_sparse_rows():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    model = fastsvm.SVC(kernel=shared_letters).fit(["aab", "abc", "xy", "xyz"], [0, 0, 1, 1])
    assert model.predict(["cab", "zzy"]).tolist() == [0, 1]
    X, y = blobs()
    sparse = fastsvm.SVC(kernel=lambda A, B: A @ B.T, tol=1e-8).fit(scipy.sparse.csr_array(X), y)
    wanted = fastsvm.SVC(kernel="linear", tol=1e-8).fit(X, y).decision_function(X)
    np.testing.assert_allclose(
        sparse.decision_function(scipy.sparse.csr_array(X)), wanted, atol=1e-6
    )


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", MACHINES)
def test_pickles_hold_no_private_class(name, layout):
    X, y = data_for(name)
    model = machine(name).fit(layout(X), y)
    before, stored = values(model, X), pickle.dumps(model)
    assert b"fastsvm._" not in stored
    np.testing.assert_array_equal(values(pickle.loads(stored), X), before)


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize(("name", "classes"), CASES)
def test_warm_start(name, classes, rows):
    X, y = data_for(name, rows, k=classes)
    model = machine(name, warm_start=True).fit(X, y)
    cold = model.fit_stats_.iterations
    assert model.fit(X, y).fit_stats_.iterations <= cold / 10
    model.set_params(**({"nu": 0.6} if hasattr(model, "nu") else {"C": 0.3}))
    assert kkt_gap(model.fit(X, y), X, y) <= 1.1e-3
    assert (
        kkt_gap(
            model.fit(X, y[::-1] if "SVR" in name else np.roll(y, 1)),
            X,
            y[::-1] if "SVR" in name else np.roll(y, 1),
        )
        <= 1.1e-3
    )
    fresh = machine(name, **model.get_params()).fit(X[1:], y[1:])
    np.testing.assert_array_equal(model.fit(X[1:], y[1:]).dual_coef_, fresh.dual_coef_)
