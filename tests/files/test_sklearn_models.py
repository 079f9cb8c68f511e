"""Models to and from scikit-learn, without a refit."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.svm
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import from_sklearn, kernels, to_sklearn
from fastsvm._files import sklearn_models
from tests.reference import MACHINES, blobs, data_for, machine

pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")
WAYS = pytest.mark.parametrize(
    ("source", "convert", "target"),
    [(sklearn.svm, from_sklearn, fastsvm), (fastsvm, to_sklearn, sklearn.svm)],
    ids=["from", "to"],
)
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix])


def assert_alike(model, twin, X):
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    np.testing.assert_allclose(getattr(twin, method)(X), getattr(model, method)(X), 0, 1e-8)
    if method != "predict":
        np.testing.assert_array_equal(twin.predict(X), model.predict(X))


@WAYS
@LAYOUTS
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(("name", "classes"), [*((name, 2) for name in MACHINES), ("SVC", 4)])
def test_kernel_machines(name, classes, kernel, layout, source, convert, target):
    X, y = data_for(name, k=classes)
    model = machine(name, source, kernel=kernel, gamma=0.05, coef0=0.2, degree=2).fit(
        layout(X + 1), y
    )
    twin = convert(model)
    assert type(twin) is getattr(target, name)
    assert_alike(model, twin, layout(X * 1.1 + 1))
    assert twin.n_support_.sum() == len(model.support_)
    for attribute in "support_", "intercept_", "n_iter_", "shape_fit_":
        np.testing.assert_array_equal(getattr(twin, attribute), getattr(model, attribute))
    assert_alike(model, pickle.loads(pickle.dumps(twin)), layout(X))
    assert twin.fit(layout(X[:40]), y[:40]).shape_fit_[0] == 40


@WAYS
@LAYOUTS
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "classes"), [("LinearSVC", 2), ("LinearSVC", 3), ("LinearSVR", 2)]
)
def test_linear_machines(name, classes, fit_intercept, layout, source, convert, target):
    X, y = blobs(60, 3, classes)
    model = getattr(source, name)(fit_intercept=fit_intercept, max_iter=10**5).fit(layout(X), y)
    twin = convert(model)
    assert type(twin) is getattr(target, name) and not np.shares_memory(twin.coef_, model.coef_)
    assert_alike(model, twin, layout(X))


@WAYS
@LAYOUTS
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities(classes, layout, source, convert, target):
    X, y = blobs(90, 2, classes)
    model = source.SVC(probability=True, random_state=0).fit(layout(X), np.array(list("cab"))[y])
    found, wanted = (each.predict_proba(layout(X)) for each in (convert(model), model))
    # For two classes scikit-learn only iterates towards the sigmoid, to within 0.005.
    np.testing.assert_allclose(found, wanted, 0, 1e-8 if classes > 2 else 0.005)


@WAYS
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_precomputed_and_python_kernels(name, source, convert, target):
    X, y = data_for(name, k=3)
    model = machine(name, source, kernel="precomputed").fit(X @ X.T, y)
    assert_alike(model, convert(model), X[:9] @ X.T)
    model = machine(name, source, kernel=lambda A, B: (1 + A @ B.T) ** 2).fit(X, y)
    assert_alike(model, convert(model), X[:9] + 0.1)


@WAYS
@LAYOUTS
def test_a_model_without_support_vectors(layout, source, convert, target):
    X, y = data_for("SVR")
    model = source.SVR(epsilon=100).fit(layout(X), y)
    back = from_sklearn if convert is to_sklearn else to_sklearn
    for twin in convert(model), back(convert(model)):
        np.testing.assert_allclose(twin.predict(layout(X)), model.intercept_[0])


@WAYS
def test_a_pipeline_is_copied_and_keeps_its_feature_names(source, convert, target):
    X, y = blobs(60, 3)
    frame, scaler = pd.DataFrame(X, columns=list("abc")), StandardScaler()
    steps = scaler.set_output(transform="pandas"), "passthrough", make_pipeline(source.SVC())
    pipeline = make_pipeline(*steps).fit(frame, y)
    twin = convert(pipeline)
    assert (type(twin[-1][0]), type(pipeline[-1][0])) == (target.SVC, source.SVC)
    assert twin[0] is not scaler and twin[-1][0].feature_names_in_.tolist() == list("abc")
    assert_alike(pipeline, twin, frame)
    with pytest.raises(ValueError, match="same order"):
        twin[-1].predict(frame[list("bac")])


@pytest.mark.parametrize("name", [*MACHINES, "LinearSVC", "LinearSVR"])
@LAYOUTS
def test_an_imported_model_can_be_saved(name, layout):
    (X, y), file = data_for(name.replace("Linear", "")), io.BytesIO()
    theirs = getattr(sklearn.svm, name)(max_iter=10**5).fit(layout(X), y)
    fastsvm.save(from_sklearn(theirs), file)
    assert_alike(theirs, fastsvm.load(io.BytesIO(file.getvalue())), layout(X * 1.1))


def test_the_fitted_kernel_is_exported_whatever_the_parameters_now_say():
    X, y = blobs()
    model = fastsvm.SVC(kernel=kernels.Polynomial(2, 0.3, 0.5)).fit(X, y).set_params(kernel="rbf")
    twin = to_sklearn(model)
    assert (twin.kernel, twin.degree, twin.gamma, twin.coef0) == ("poly", 2, 0.3, 0.5)
    assert_alike(model, twin, X)


def test_a_model_from_libsvm_text_is_exported():
    (X, y), file = blobs(60, 3, 3), io.BytesIO()
    fastsvm.save(model := fastsvm.SVC().fit(X, y), file, "libsvm")
    assert_alike(model, to_sklearn(fastsvm.load(io.BytesIO(file.getvalue()))), X)


def test_what_cannot_be_converted_is_named():
    X, y = blobs()
    subclass = type("Mine", (sklearn.svm.SVC,), {})().fit(X, y)
    search = GridSearchCV(sklearn.svm.SVC(), {"C": [1]}).fit(X, y)
    for convert, model, cause in [
        (to_sklearn, fastsvm.SVC(kernel="laplacian").fit(X, y), "no kernel Laplacian"),
        (to_sklearn, fastsvm.SVC(kernel=kernels.RBF() + 1).fit(X, y), "no kernel"),
        (to_sklearn, fastsvm.PrimalSVC().fit(X, y), "no counterpart of PrimalSVC"),
        (to_sklearn, make_pipeline(StandardScaler()), "Pipeline that has none"),
        (to_sklearn, make_pipeline(OneVsRestClassifier(fastsvm.SVC())), "inside OneVsRest"),
        (
            from_sklearn,
            make_pipeline(OneVsRestClassifier(sklearn.svm.SVC())).fit(X, y),
            "several columns",
        ),
        (from_sklearn, make_pipeline(StandardScaler()), "has none as a step"),
        (from_sklearn, sklearn.svm.SVC().fit(X, np.arange(40) % 3, np.arange(40) % 3), "no weight"),
        (from_sklearn, subclass, "Mine is a subclass"),
        (from_sklearn, search, "best_estimator_"),
        (from_sklearn, fastsvm.SVC(), "model of sklearn.svm"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            convert(model)
    for convert, model in (to_sklearn, fastsvm.SVC()), (from_sklearn, sklearn.svm.SVC()):
        with pytest.raises(NotFittedError):
            convert(model)
    with pytest.raises(ValueError, match="came from scikit-learn"):
        fastsvm.diagnose(from_sklearn(search.best_estimator_), X, y)


def test_a_change_in_the_private_layout_is_noticed(monkeypatch):
    monkeypatch.setattr(sklearn_models, "_sign", lambda _: 1.0)
    with pytest.raises(ValueError, match="other decision values"):
        to_sklearn(fastsvm.SVC().fit(*blobs()))
