"""A y of several columns gives the models of separate fits, from shared kernel rows."""

import io
import pickle
import warnings

import numpy as np
import pandas
import pytest
import scipy.sparse
from sklearn import datasets, svm
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor

import fastsvm
from fastsvm import SVC, SVR, AutoSearch, ConvergenceWarning, GridSearch
from fastsvm._estimators.columns import split_columns
from fastsvm._gram.costs import Sizes
from tests.reference import forced, kkt_gap, values

KERNEL_MACHINES = ["SVC", "NuSVC", "SVR", "NuSVR"]
ALL = [*KERNEL_MACHINES, "LinearSVC", "LinearSVR"]


def table(name, rows=150, columns=4, features=5, seed=0):
    random = np.random.RandomState(seed)
    X = random.randn(rows, features)
    Y = np.sin(X @ random.randn(features, columns) / features**0.5) + 0.2 * random.randn(
        rows, columns
    )
    return X, Y * np.geomspace(0.1, 3, columns) if "SVR" in name else (Y > 0.2) * 1


def make(name, library=fastsvm, **parameters):
    return getattr(library, name)(**({"nu": 0.4} if "Nu" in name else {}) | parameters)


def wrapped(name, model):
    return (MultiOutputRegressor if "SVR" in name else OneVsRestClassifier)(model)


@pytest.mark.parametrize("name", ALL)
def test_results_are_those_of_the_wrappers(name):
    (X, Y), weights = table(name), np.arange(150) % 3
    extra = {"class_weight": "balanced"} if "SVC" in name else {}
    joint = make(name, tol=1e-8, **extra).fit(X, Y, weights)
    apart = [make(name, tol=1e-8, **extra).fit(X, y, weights) for y in Y.T]
    np.testing.assert_allclose(values(joint, X).T, [values(m, X) for m in apart], atol=1e-3)
    joint, loop = make(name, tol=1e-8).fit(X, Y), wrapped(name, make(name, tol=1e-8)).fit(X, Y)
    np.testing.assert_allclose(joint.predict(X), loop.predict(X), atol=1e-3)
    assert joint.score(X, Y) == pytest.approx(loop.score(X, Y), abs=1e-4)
    assert joint.fit(X, Y[:, 0]).predict(X).shape == (150,)


PATHS = {
    "in place": {"stored_gram": True},
    "in tiles": {"stored_gram": False},
    "stored, by the driver": {"stored_gram": True, "batch": False},
    "through the cache": {"stored_gram": False, "sizes": Sizes(tile_bytes=2**14, large=300)},
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", KERNEL_MACHINES)
def test_every_column_is_certified_whatever_the_threads(name, path):
    X, Y = table(name, 450, 7)
    kernel = "linear" if name == "SVR" else "rbf"
    one, many = (
        forced(make(name, kernel=kernel, n_jobs=n, cache_size=size), **PATHS[path]).fit(X, Y)
        for n, size in ((1, 1), (3, 1))
    )
    assert np.array_equal(one.dual_coef_, many.dual_coef_)
    assert len(set(one.support_)) == len(one.support_) and one.dual_coef_.any(axis=0).all()
    for part, y in zip(split_columns(one), Y.T, strict=True):
        assert kkt_gap(part, X, y) <= 1.1e-3


@pytest.mark.parametrize("cache_size", [200, 20])
def test_kernel_rows_are_shared_also_if_the_gram_matrix_does_not_fit(cache_size):
    X, Y = table("SVC", 2600, 8, 100)
    model = SVC(cache_size=cache_size, n_jobs=1)
    apart = sum(model.fit(X, y).fit_stats_.kernel_evaluations for y in Y.T)
    assert model.fit(X, Y).fit_stats_.kernel_evaluations < 0.6 * apart


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC"])
def test_a_constant_label_predicts_its_constant(name):
    X, Y = table(name)
    Y[:, 1], Y[:, 2] = 0, 1
    model = make(name, **({} if "Linear" in name else {"probability": True}))
    for labels in Y, Y[:, 1:3]:
        predicted = model.fit(X, labels).predict(100 * X)
        assert (predicted[:, np.ptp(labels, axis=0) == 0] == [0, 1]).all()
    if "Linear" not in name:
        np.testing.assert_allclose(model.predict_proba(X), Y[:, 1:3], atol=1e-6)


def test_probabilities_are_those_of_separate_fits():
    X, Y = table("SVC")
    model = SVC(probability=True, random_state=0, tol=1e-8)
    apart = [model.fit(X, y).predict_proba(X)[:, 1] for y in Y.T]
    np.testing.assert_allclose(model.fit(X, Y).predict_proba(X).T, apart, atol=1e-5)


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_array, pandas.DataFrame, np.ndarray.tolist, np.bool_]
)
def test_any_form_of_labels(form):
    X, Y = table("SVC")
    assert np.array_equal(SVC().fit(X, form(Y)).dual_coef_, SVC().fit(X, Y).dual_coef_)


@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "SVR", "LinearSVR"])
@pytest.mark.parametrize("bad", [np.nan, "yes", None, np.inf])
def test_anything_else_is_blamed_on_its_column(name, bad):
    X, Y = table(name)
    frame = pandas.DataFrame(Y, columns=list("abcd")).astype(object)
    frame.loc[7, "c"] = bad
    with pytest.raises(ValueError, match=r"column 2 \('c'\) has .* in row 7"):
        make(name).fit(X, frame)


def test_other_refusals_name_their_cause():
    X, Y = table("SVC")
    with pytest.raises(ValueError, match="column 3 has 2 in row"):
        SVC().fit(X, Y * [1, 1, 1, 2])
    with pytest.raises(ValueError, match=r"column 1 of y.*infeasible"):
        fastsvm.NuSVC(nu=0.3).fit(X, np.c_[Y[:, 0], np.arange(150) < 3])
    with pytest.raises(ValueError, match="at most 100000 columns"):
        SVC().fit(X, scipy.sparse.csr_array((150, 10**8)))
    with pytest.raises(ValueError, match="4 targets or labels"):
        fastsvm.save(SVC().fit(X, Y), io.BytesIO(), "libsvm")
    with pytest.raises(ValueError, match="but the model has 4"):
        SVC().fit(X, Y).score(X, Y[:, :2])


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_a_time_limit_gives_a_subsample_of_every_column(name):
    X, Y = table(name, 60_000, 5)
    make(name).fit(X[:3000], Y[:3000])
    with pytest.warns(ConvergenceWarning, match="a random"):
        model = make(name, max_time=0.3).fit(X, Y)
    assert model.score(X[:1000], Y[:1000]) > 0.3


def test_a_warm_start_and_other_kinds_of_kernel():
    X, Y = table("SVC")
    model = SVC(warm_start=True, gamma=0.2)
    wanted = model.fit(X, Y[:, 0]).fit(X, Y).decision_function(X)
    assert model.fit(X, Y).n_iter_.sum() == 0
    kernel = fastsvm.kernels.RBF(0.2)
    for parameter, rows in ("precomputed", kernel(X)), (lambda A, B: kernel(A, B), X):
        found = SVC(kernel=parameter).fit(rows, Y).decision_function(rows)
        np.testing.assert_allclose(found, wanted, atol=5e-3)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("name", ALL)
def test_it_is_stored_and_converted_whole(name, layout):
    X, Y = table(name)
    X, Y[:, 1] = layout(X), 1
    extra = {"probability": True} if name == "SVC" else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the constant label, and of scikit-learn's probability
        model, file = make(name, **extra).fit(X, Y), io.BytesIO()
        theirs, ours = (wrapped(name, make(name, lib, **extra)).fit(X, Y) for lib in (svm, fastsvm))
        fastsvm.save(model, file)
        exported = fastsvm.to_sklearn(model)
    assert type(exported) is type(theirs)
    stored = fastsvm.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))
    pairs = [(model, twin) for twin in (*stored, exported, fastsvm.from_sklearn(exported))]
    for source, twin in *pairs, *((each, fastsvm.from_sklearn(each)) for each in (theirs, ours)):
        np.testing.assert_allclose(twin.predict(X), source.predict(X), atol=1e-9)
        if extra:
            np.testing.assert_allclose(twin.predict_proba(X), source.predict_proba(X), atol=0.01)
    fastsvm.save(fastsvm.from_sklearn(theirs), io.BytesIO())


@pytest.mark.parametrize(
    "scoring", [None, "f1_micro", "f1_macro", "recall_weighted", "roc_auc", "f1_samples"]
)
@pytest.mark.filterwarnings("ignore:F-score is ill-defined")
def test_the_searches_score_labels_as_scikit_learn_does(scoring):
    X, Y = table("SVC")
    ours, theirs = (
        kind(SVC(), {"C": [1, 10]}, scoring=scoring).fit(X, Y)
        for kind in (GridSearch, GridSearchCV)
    )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))


def test_auto_search_takes_columns():
    X, Y = table("SVR")
    assert AutoSearch(SVR()).fit(X, Y).score(X, Y) > SVR().fit(X, Y).score(X, Y)
    X, Y = table("SVC")
    assert AutoSearch(SVC(), scoring="f1_micro").fit(X, scipy.sparse.csr_array(Y)).best_score_ > 0.8


def test_multi_label_files_agree_with_scikit_learn():
    X, Y = table("SVC")
    X[3], Y[3], Y[4], X[5], Y[5] = 0, 1, 0, 0, 0
    ours, theirs = io.BytesIO(), io.BytesIO()
    fastsvm.dump_svmlight_file(X, Y, ours)
    rows, labels = fastsvm.load_svmlight_file(io.BytesIO(ours.getvalue()), multilabel=True)
    assert np.array_equal(rows.toarray(), X) and np.array_equal(labels, Y)
    lists = datasets.load_svmlight_file(io.BytesIO(ours.getvalue()), multilabel=True)[1]
    assert lists == [tuple(np.flatnonzero(row)) for row in Y]
    datasets.dump_svmlight_file(X[:5], Y[:5], theirs, multilabel=True)
    labels = fastsvm.load_svmlight_file(io.BytesIO(theirs.getvalue()), multilabel=6)[1]
    assert np.array_equal(labels, np.pad(Y[:5], ((0, 0), (0, 2))))


def test_lists_as_people_type_them():
    text = b"\xef\xbb\xbf# tags\r\n0, 2\t1:1\r\n\r\n 2:1\r\n1.0, 1:2 # note\r\n2"
    labels = fastsvm.load_svmlight_file(io.BytesIO(text), multilabel=True)[1]
    assert labels.tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 1]]
    for line, cause in (
        (b"-1 1:1", "whole number"),
        (b"0,1e9 1:1", "line 2"),
        (b"999999 1:1", "limit"),
    ):
        with pytest.raises(ValueError, match=cause):
            fastsvm.load_svmlight_file(io.BytesIO(b"0 1:1\n" + line), multilabel=True)
    with pytest.raises(ValueError, match="multilabel=True"):
        fastsvm.load_svmlight_file(io.BytesIO(b"0,1 1:1\n"))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "PrimalSVC"])
@pytest.mark.parametrize("collection", [set, frozenset, list, tuple, dict.fromkeys, np.array])
def test_collections_of_tags_are_refused_with_their_cure(name, collection):
    tags = [collection(list(word)) for word in ["a", "ab", "b", "abc"] * 5]
    for y in tags, np.fromiter(tags, object), tags[1:] + tags[:1]:
        with pytest.raises(ValueError, match="MultiLabelBinarizer"):
            getattr(fastsvm, name)().fit(np.eye(20), y)


@pytest.mark.parametrize("kernel", ["rbf", lambda A, B: A @ B.T])
@pytest.mark.parametrize("constant", [0, 1])
def test_a_first_label_that_is_constant_converts(kernel, constant):
    pytest.importorskip("sklearn")
    X = np.random.RandomState(0).randn(30, 2)
    model = fastsvm.SVC(kernel=kernel).fit(X, np.c_[np.full(30, constant), X > 0])
    converted = fastsvm.to_sklearn(model)
    np.testing.assert_array_equal(converted.predict(X), model.predict(X))
    if kernel == "rbf":
        np.testing.assert_array_equal(fastsvm.from_sklearn(converted).predict(X), model.predict(X))
