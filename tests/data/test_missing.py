"""Missing and continuous labels, missing features, and frames, in every estimator."""

import decimal
import fractions
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import svm

import fastsvm
from tests.reference import blobs, dense

X, y = blobs()
WORDS = ["cat", "dog"] * 20
CLASSIFIERS = ["SVC", "NuSVC", "LinearSVC", "PrimalSVC"]
REGRESSORS = ["SVR", "NuSVR", "LinearSVR"]
MISSING = {
    "nan in a list of text": [*WORDS[1:], float("nan")],
    "float32 nan in a tuple of text": (*WORDS[1:], np.float32("nan")),
    "None": [*WORDS[1:], None],
    "NA": pd.array([*WORDS[1:], pd.NA], "string"),
    "NA among integers": pd.array([*y[1:], pd.NA], "Int64"),
    "a category": pd.Categorical([*WORDS[1:], None]),
    "NaT": np.array([*y[1:], "NaT"], "timedelta64[D]"),
    "pandas's NaT": [*WORDS[1:], pd.NaT],
    "a decimal": [*map(decimal.Decimal, y[1:].tolist()), decimal.Decimal("NaN")],
    "nan": np.r_[y[1:], np.nan],
    "a mask": np.ma.masked_array(y, np.arange(40) == 39),
}
CONTINUOUS = {
    "float": y + 0.5,
    "float32 objects": np.array(list(np.float32(y + 0.5)), object),
    "ints and a float": np.array([*y[1:].tolist(), 0.5], object),
    "decimals": [decimal.Decimal(k) / 2 for k in y.tolist()],
    "fractions": [fractions.Fraction(k, 2) for k in y.tolist()],
}


@pytest.mark.parametrize("kind", [*MISSING, *CONTINUOUS])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_neither_fits_nor_scores_such_labels(name, kind):
    labels, model = (MISSING | CONTINUOUS)[kind], getattr(fastsvm, name)()
    message = "NaN|masked" if kind in MISSING else "continuous"
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels)
    with pytest.raises(ValueError, match=message):
        model.fit(X, WORDS if isinstance(labels[0], str) else y).score(X, labels)


@pytest.mark.parametrize("scoring", [None, "f1", "roc_auc"])
def test_nor_does_a_search(scoring):
    search = fastsvm.GridSearch(fastsvm.SVC(), {"C": [1]}, scoring=scoring).fit(X, y)
    for labels in MISSING["nan"], CONTINUOUS["float"]:
        with pytest.raises(ValueError, match=r"NaN|continuous"):
            search.score(X, labels)


def test_text_that_only_looks_missing_and_whole_numbers_are_classes():
    assert fastsvm.SVC().fit(X, ["nan", "None"] * 20).classes_.tolist() == ["None", "nan"]
    assert fastsvm.SVC().fit(X, list(map(decimal.Decimal, y.tolist()))).classes_.tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["NA among integers", "NaT", "a decimal", "a mask"])
@pytest.mark.parametrize("name", REGRESSORS)
def test_missing_targets_weights_and_features(name, kind):
    model, gappy = getattr(fastsvm, name)(), MISSING[kind]
    table = [[value] for value in gappy] if kind == "a decimal" else gappy.reshape(-1, 1)
    for arguments in (X, gappy), (X, y, gappy), (table, y):
        with pytest.raises(ValueError, match=r"NaN|NaT|masked"):
            model.fit(*arguments)


def test_a_list_of_masked_rows():
    with pytest.raises(ValueError, match="masked"):
        fastsvm.SVC().fit(list(np.ma.masked_greater(X, 2)), y)


@pytest.mark.parametrize("name", REGRESSORS)
def test_r_squared_of_one_row_is_nan(name):
    with pytest.warns(UserWarning, match="less than two samples"):
        assert np.isnan(getattr(fastsvm, name)().fit(X, y).score(X[:1], y[:1]))


@pytest.mark.parametrize(
    "awkward", ["column_names", "columns", "iloc", "to_scipy", "sparse", "shape"]
)
def test_no_column_name_escapes_the_check(awkward):
    frame = pd.DataFrame(X, columns=[awkward, "b"])
    model = fastsvm.SVC().fit(frame, y)
    assert model.feature_names_in_.tolist() == [awkward, "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", awkward]])
    scorer = {"scoring": lambda model, rows, labels: list(rows) == [awkward, "b"]}
    assert fastsvm.GridSearch(fastsvm.SVC(), {"C": [1]}, **scorer).fit(frame, y).best_score_ == 1


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
@pytest.mark.parametrize("dense_columns", [0, 1])
def test_a_sparse_frame_stays_sparse(name, dense_columns):
    frame, labels = pd.get_dummies(np.arange(2000), sparse=True), np.arange(2000) % 2
    for k in range(dense_columns):
        frame[2000 + k] = labels * 0.5
    model = getattr(fastsvm, name)(random_state=0).fit(frame, labels)
    tracemalloc.start()
    found = model.decision_function(frame)
    assert tracemalloc.get_traced_memory()[1] < 2000**2 * 8 / 2
    tracemalloc.stop()
    rows = scipy.sparse.csr_array(frame.to_numpy(float))
    np.testing.assert_array_equal(found, model.fit(rows, labels).decision_function(rows))


def test_a_sparse_frame_whose_gaps_are_missing_values_is_refused():
    frame = pd.DataFrame(np.where(X > 0, X, np.nan)).astype(pd.SparseDtype(float, np.nan))
    with pytest.raises(ValueError, match="NaN"):
        fastsvm.SVC().fit(frame, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
def test_a_linear_model_set_by_hand_predicts(classes, form, tmp_path):
    X, y = blobs(k=classes)
    theirs, ours = svm.LinearSVC().fit(X, y + 5), fastsvm.LinearSVC()
    for name in "coef_", "intercept_", "classes_":
        setattr(ours, name, form(getattr(theirs, name)))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    with pytest.raises(ValueError, match="features"):
        ours.predict(X[:, :1])
    with pytest.raises(ValueError, match="cannot be saved"):
        fastsvm.save(ours, tmp_path / "model")


def test_gamma_is_the_number_that_was_used():
    assert fastsvm.SVC().fit(X, y).gamma_ == pytest.approx(1 / (2 * X.var()))
    assert fastsvm.SVR(gamma="auto").fit(X, y).set_params(gamma=9).gamma_ == 0.5
    assert not hasattr(fastsvm.SVC(), "gamma_")
    assert not hasattr(fastsvm.SVC(kernel="linear").fit(X, y), "gamma_")


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 50}])
def test_l1_min_c_is_where_the_first_weight_appears(layout, classes, options):
    X, y = blobs(41, k=classes)
    least = fastsvm.l1_min_c(layout(X), y, **options)
    assert least == pytest.approx(svm.l1_min_c(X, y, **options))
    assert fastsvm.l1_min_c(X, y, loss="log") == pytest.approx(svm.l1_min_c(X, y, loss="log"))
    for factor in 0.99, 1.2:
        model = fastsvm.LinearSVC("l1", C=factor * least, **options).fit(X, y)
        assert (dense(model.coef_).any() or np.any(model.intercept_)) == (factor > 1)
    with pytest.raises(ValueError, match="Ill-posed"):
        fastsvm.l1_min_c(0 * X, y, fit_intercept=False)
