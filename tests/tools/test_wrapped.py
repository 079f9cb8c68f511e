"""The tools take a machine inside a pipeline, a scaled target and a search."""

import numpy as np
import pytest

import fastsvm
from fastsvm import SVC, SVR, AutoSearch, GridSearch, LinearSVC, compress, diagnose, explain
from tests.reference import blobs
from tests.tools.test_explain import assert_exact

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")
from sklearn.compose import TransformedTargetRegressor, make_column_transformer  # noqa: E402
from sklearn.decomposition import PCA  # noqa: E402
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import OneHotEncoder, StandardScaler  # noqa: E402

X, LABELS = blobs(300, 3)
X = X * [1, 100, 0.01] + 50
TARGET = 1000 * np.sin(X[:, 0]) + X[:, 1] + 1e4


def scaled(machine):
    return make_pipeline(StandardScaler(copy=False), machine)


def scaled_target(regressor):
    return TransformedTargetRegressor(regressor, transformer=StandardScaler())


NESTS = {
    "pipeline": (lambda: scaled(SVC()), LABELS),
    "rotation": (lambda: make_pipeline(StandardScaler(), PCA(), "passthrough", SVC()), LABELS),
    "grid": (lambda: GridSearch(scaled(SVC()), {"svc__C": [1, 2]}), LABELS),
    "their grid": (lambda: scaled(GridSearchCV(SVC(), {"C": [1, 2]})), LABELS),
    "target outside": (lambda: scaled_target(scaled(SVR())), TARGET),
    "target inside": (lambda: scaled(scaled_target(SVR())), TARGET),
    "all three": (lambda: AutoSearch(scaled(scaled_target(SVR(epsilon=0.01)))), TARGET),
}


@pytest.fixture(params=NESTS, scope="module")
def nest(request):
    make, y = NESTS[request.param]
    return make().fit(X.copy(), y), y


def test_diagnose(nest):
    model, y = nest
    found = diagnose(model, given := X.copy(), y)
    assert found.kkt_gap <= 1.1e-3
    np.testing.assert_array_equal(given, X)
    with pytest.raises(ValueError, match="not the training data"):
        diagnose(model, X + 1, y)


def test_compress(nest):
    model, y = nest
    before = model.predict(X.copy())
    small = compress(model, X, n_vectors=20)
    assert type(small) is type(getattr(model, "best_estimator_", model)) and small.fidelity_ > 0.9
    assert small.score(X.copy(), y) > model.score(X.copy(), y) - 0.05
    np.testing.assert_array_equal(model.predict(X.copy()), before)


def test_explain_sums_to_the_output_of_the_whole(nest):
    model, _ = nest
    result = explain(model, X[:5], X[5:20])
    output = getattr(model, "decision_function", model.predict)(X[:5].copy())
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, output, atol=1e-6)


def test_scaling_changes_no_features_value_or_name():
    model = scaled_target(make_pipeline(StandardScaler(), SVR())).fit(X, TARGET)
    np.testing.assert_array_equal(assert_exact(model, X[:3], X[3:9]).data, X[:3])
    assert_exact(make_pipeline(StandardScaler(), LinearSVC()).fit(X, LABELS), X[:3], X[3:9])


def test_encoded_columns_are_named():
    frame = pd.DataFrame({"size": X[:, 0], "town": np.where(X[:, 1] > 100, "Ayr", "Ely")})
    columns = make_column_transformer(
        (OneHotEncoder(), ["town"]), remainder=StandardScaler(), verbose_feature_names_out=False
    )
    model = make_pipeline(columns, SVC()).fit(frame, LABELS)
    assert explain(model, frame[:2], frame).feature_names == ["town_Ayr", "town_Ely", "size"]
    assert compress(model, frame, 8).score(frame, model.predict(frame)) > 0.97


def test_a_curved_target_has_no_exact_values():
    model = TransformedTargetRegressor(SVR(), func=np.log, inverse_func=np.exp).fit(X, TARGET)
    with pytest.raises(ValueError, match="transformed target is not linear"):
        explain(model, X[:2], X[:9])


@pytest.mark.parametrize("tool", [diagnose, compress, explain, fastsvm.plot.boundary])
def test_what_cannot_be_unwrapped_is_named(tool):
    arguments = (X, X) if tool is explain else (X,)
    with pytest.raises(TypeError, match=r"not PCA\. It may end a Pipeline"):
        tool(scaled(PCA()), *arguments)
    with pytest.raises(fastsvm.NotFittedError, match="GridSearch is not fitted"):
        tool(GridSearch(SVC(), {}), *arguments)


def test_save_points_a_pipeline_to_skops_and_a_search_to_its_best_estimator(tmp_path):
    for model, cure in (scaled(SVC()), "skops"), (GridSearch(SVC(), {}), "best_estimator_"):
        with pytest.raises(ValueError, match=cure):
            fastsvm.save(model.fit(X.copy(), LABELS), tmp_path / "model")


def test_a_tuned_threshold_is_not_taken_for_a_search():
    model = TunedThresholdClassifierCV(SVC(), cv=2).fit(X, LABELS)
    with pytest.raises(TypeError, match="Pass this one's estimator_"):
        explain(model, X, X)


def test_a_search_names_the_parameter_that_was_meant():
    with pytest.raises(ValueError, match="as in 'svc__C'"):
        GridSearch(scaled(SVC()), {"C": [1]}).fit(X, LABELS)


def test_text_cannot_be_drawn():
    frame = pd.DataFrame({"size": X[:, 0], "town": np.where(X[:, 1] > 100, "Ayr", "Ely")})
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), SVC())
    with pytest.raises(ValueError, match="only columns of numbers"):
        fastsvm.plot.boundary(model.fit(frame, LABELS), frame, LABELS)
