"""Life among scikit-learn's tools."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import svm
from sklearn.base import TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import fastsvm
from tests.reference import MACHINES, blobs, plain_kernel, run_python

EQUIVALENCE = [
    f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")
]
pytestmark = pytest.mark.filterwarnings("ignore:Skipping check")


def failed_checks(model, excused):
    results = estimator_checks.check_estimator(model, on_fail=None)
    assert sum(r["status"] == "passed" for r in results) > 40
    failed = (r for r in results if r["status"] == "failed" and r["check_name"] not in excused)
    return [(r["check_name"], r["exception"]) for r in failed]


@pytest.mark.parametrize("name", MACHINES)
def test_check_estimator(name):
    kind = getattr(fastsvm, name)
    excused = list(EQUIVALENCE)
    if name == "NuSVC":  # the default nu is infeasible on the data of these
        excused += ["check_class_weight_classifiers", "check_classifier_multioutput"]
        estimator_checks.check_classifier_multioutput(name, kind(nu=0.2))
    assert not failed_checks(kind(), excused)
    estimator_checks.check_dataframe_column_names_consistency(name, kind())
    # gamma="scale" ignores weights, and the default tol is coarser than these checks' tolerance.
    exact = kind(gamma=0.2, tol=1e-12, **({"nu": 0.3} if name == "NuSVC" else {}))
    for check in EQUIVALENCE:
        getattr(estimator_checks, check)(name, exact)


@pytest.mark.filterwarnings("ignore::fastsvm.ConvergenceWarning")  # some checks' data is unscaled
@pytest.mark.parametrize(
    "model",
    [
        fastsvm.LinearSVC(),
        fastsvm.LinearSVR(),
        fastsvm.PrimalSVC(),
        fastsvm.PrimalSVC(solver="sgd"),
    ],
    ids=repr,
)
def test_check_linear_estimator(model):
    # Random steps on repeated rows are not those on weighted rows.
    assert not failed_checks(model, EQUIVALENCE if getattr(model, "solver", "") == "sgd" else [])
    estimator_checks.check_dataframe_column_names_consistency(repr(model), model)


@pytest.mark.parametrize("model", [fastsvm.SVC(), fastsvm.SVR()], ids=repr)
def test_check_search(model):
    ours = failed_checks(fastsvm.GridSearch(model, {"C": [0.5, 1]}, cv=2), EQUIVALENCE)
    assert not ours


def test_importing_and_fitting_loads_no_optional_package():
    code = """
        import sys, fastsvm
        fastsvm.SVC().fit([[0], [1]], [0, 1]).predict([[2]])
        optional = {"sklearn", "scipy.sparse", "pandas", "matplotlib", "dask"}
        print(sorted(optional & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


@pytest.mark.parametrize(
    ("wrap", "method"),
    [
        (lambda m: make_pipeline(StandardScaler(), m), "decision_function"),
        (lambda m: CalibratedClassifierCV(m, cv=3), "predict_proba"),
        (OneVsRestClassifier, "decision_function"),
        (lambda m: RFE(m.set_params(kernel="linear"), n_features_to_select=2), "transform"),
        (
            lambda m: GridSearchCV(m, {"C": [0.01, 1], "gamma": [0.1, 5]}, n_jobs=2),
            "decision_function",
        ),
    ],
)
def test_meta_estimators_give_what_they_give_with_scikit_learn(wrap, method):
    X, y = blobs(90, 4, 3)
    ours, theirs = (wrap(library.SVC(tol=1e-7)).fit(X, y) for library in (fastsvm, svm))
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = blobs(90, k=3)
    scores = cross_val_score(fastsvm.SVC(kernel="precomputed"), plain_kernel("rbf", 0.5)(X, X), y)
    np.testing.assert_array_equal(scores, cross_val_score(svm.SVC(gamma=0.5), X, y))


def test_metadata_routing():
    (X, y), weights = blobs(90), np.linspace(0.1, 9, 90)
    with pytest.raises(RuntimeError, match="metadata routing"):
        fastsvm.SVC().set_fit_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = []
        for library in fastsvm, svm:
            model = (
                library.SVC()
                .set_fit_request(sample_weight="w")
                .set_score_request(sample_weight=False)
            )
            scores.append(cross_val_score(clone(model), X, y, params={"w": weights}))
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            cross_val_score(fastsvm.SVC(), X, y, params={"sample_weight": weights})
    np.testing.assert_array_equal(*scores)


def test_errors_and_warnings_are_also_scikit_learns():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        fastsvm.SVC().predict([[1]])
    assert isinstance(caught.value, fastsvm.NotFittedError)
    with pytest.warns(sklearn.exceptions.ConvergenceWarning) as warned:
        fastsvm.SVC(max_iter=1).fit(*blobs())
    assert warned[0].filename == __file__


def test_feature_names_follow_the_last_fit():
    X, y = blobs()
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = fastsvm.SVC().fit(frame, pd.Series(y).astype("category"))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(frame)


@pytest.mark.parametrize("name", [*MACHINES, "LinearSVC", "LinearSVR"])
def test_scikit_learns_own_defaults_are_accepted(name):
    X, y = blobs()
    parameters = getattr(svm, name)().get_params() | {"probability": "deprecated"}
    kind = getattr(fastsvm, name)
    model = kind(**{key: parameters[key] for key in getattr(svm, name)().get_params()}).fit(X, y)
    np.testing.assert_allclose(model.predict(X), kind().fit(X, y).predict(X), atol=1e-3)
    assert not hasattr(model, "predict_proba") and not len(getattr(model, "probA_", []))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="new in 1.9")
@pytest.mark.parametrize(
    ("setting", "kind"),
    [("spmatrix", scipy.sparse.csr_matrix), ("sparray", scipy.sparse.csr_array)],
)
def test_sparse_results_follow_sparse_interface(setting, kind):
    X, y = blobs()
    with sklearn.config_context(sparse_interface=setting):
        model = fastsvm.SVC(kernel="linear").fit(scipy.sparse.csr_matrix(X), y)
        found = [model.support_vectors_, model.dual_coef_, model.coef_]
        found.append(fastsvm.LinearSVC().fit(X, y).sparsify().coef_)
        found.append(fastsvm.load_svmlight_file(io.BytesIO(b"1 1:2"))[0])
    assert {type(matrix) for matrix in found} == {kind}


def test_set_output_survives_cloning():
    class Margins(TransformerMixin, fastsvm.SVC):
        def transform(self, X):
            return self.decision_function(X)[:, None]

        def get_feature_names_out(self, _=None):
            return np.array(["margin"], object)

    twin = clone(Margins().set_output(transform="pandas"))
    assert twin.fit_transform(*blobs()).columns.tolist() == ["margin"]


def test_a_subclass_may_set_parameters_on_its_class():
    class Weighted(fastsvm.SVC):
        class_weight = {0: 100}

        def __init__(self, C=1.0):
            self.C = C

    assert Weighted().fit(*blobs()).class_weight_.tolist() == [100, 1]
