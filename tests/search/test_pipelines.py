"""Whatever GridSearchCV searches over, with its results."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    KernelCenterer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import fastsvm
from fastsvm import SVC, GridSearch, LinearSVC, plot
from tests.reference import blobs, run_python, values

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, y = blobs(120, 5, 2, sep=0.8)
X, WEIGHTS = X * [1, 30, 0.1, 5, 1] + 3, np.random.RandomState(0).uniform(0.2, 3, 120)
GRID = {"select__k": [2, 5], "svc__C": [5, 0.3], "svc__gamma": ["scale", 0.05]}


def pipeline(last=None):
    steps = [("scale", StandardScaler()), ("select", SelectKBest(k=3))]
    return Pipeline([*steps, ("svc", last or SVC(tol=1e-9))])


def mean_value(model, X, y=None):
    """A score that any leak between folds would move."""
    return float(np.mean(values(model, X)))


def assert_same(model, grid, X, y, fit=None, theirs=None, atol=1e-5, **options):
    ours = GridSearch(model, grid, **options).fit(X, y, **fit or {})
    wanted = selection.GridSearchCV(model, grid, **options).fit(X, y, **theirs or fit or {})
    assert list(ours.cv_results_) == list(wanted.cv_results_)
    for key, column in wanted.cv_results_.items():
        if ("_test_" in key or "_train_" in key) and "rank" not in key:
            np.testing.assert_allclose(ours.cv_results_[key], column, atol=atol, err_msg=key)
    for name in "best_index_", "best_score_", "best_estimator_":
        assert hasattr(ours, name) == hasattr(wanted, name)
    return ours, wanted


@pytest.mark.parametrize("scoring", [None, "roc_auc", "average_precision", mean_value])
def test_a_grid_over_any_step(scoring):
    grid = GRID | {"scale": [StandardScaler(), MinMaxScaler()]}
    has_ties = isinstance(scoring, str)  # in the ranks of the training rows on the margin
    ours, theirs = assert_same(
        pipeline(), grid, X, y, scoring=scoring, return_train_score=not has_ties
    )
    assert ours.best_index_ == theirs.best_index_
    assert pickle.loads(pickle.dumps(ours)).score(X, y) == pytest.approx(theirs.score(X, y))
    assert (ours.n_features_in_, ours.classes_.tolist()) == (5, [0, 1])


def test_earlier_steps_are_fitted_once_for_each_setting_and_fold():
    seen = []

    class Noting(TransformerMixin, BaseEstimator):
        def __init__(self, note=0):
            self.note = note

        def fit(self, X, y):
            seen.append((self.note, len(X)))
            return self

        def transform(self, X):
            return X

    grid = {"noting__note": [1, 2], "svc__C": [1, 2, 3], "svc__gamma": [0.1, 1]}
    GridSearch(make_pipeline(Noting(), SVC()), grid, cv=3, refit=False).fit(X, y)
    assert sorted(seen) == [(1, 80)] * 3 + [(2, 80)] * 3


@pytest.mark.parametrize("scoring", [None, mean_value])
def test_frames_text_and_encoders(scoring):
    frame = pd.DataFrame(
        {"size": X[:, 0], "kind": np.array(list("abcd"))[(X[:, 1] % 4).astype(int)]}
    )
    options = {"scoring": scoring, "return_train_score": True}
    for encoder in OneHotEncoder(sparse_output=False), TargetEncoder(target_type="binary"):
        if isinstance(encoder, TargetEncoder):
            old = "shuffle" in encoder.get_params() and encoder.shuffle is True
            encoder.set_params(**{"shuffle": False} if old else {"cv": selection.KFold(3)})
        columns = make_column_transformer((encoder, ["kind"]), remainder="passthrough")
        with sklearn.config_context(transform_output="pandas"):
            model = make_pipeline(columns, SVC(tol=1e-9))
            assert_same(model, {"svc__C": [1, 9]}, frame, pd.Series(y), **options)
    texts = [" ".join(f"w{int(3 * v) % 9}" for v in row) for row in X]
    grid = {"tfidfvectorizer__use_idf": [True, False], "svc__C": [1, 9]}
    assert_same(make_pipeline(TfidfVectorizer(), SVC(tol=1e-9)), grid, texts, y, **options)


def test_other_last_steps_and_shapes_of_pipeline():
    lasts = [
        SVC(tol=1e-9),
        LinearSVC(tol=1e-12),
        LogisticRegression(),
        SVC(kernel=lambda A, B: A @ B.T, tol=1e-9),
    ]
    assert_same(pipeline(), {"svc": lasts, "svc__C": [0.1, 1]}, X, y, scoring=mean_value)
    assert_same(make_pipeline(SVC(tol=1e-9)), {"svc__C": [1, 3]}, X, y)
    assert_same(make_pipeline(MinMaxScaler(), pipeline()), {"pipeline__svc__C": [1, 3]}, X, y)
    centred = make_pipeline(KernelCenterer(), SVC(kernel="precomputed", tol=1e-9))
    assert_same(centred, {"svc__C": [0.001, 0.01]}, X @ X.T, y, scoring=mean_value)
    regressor = make_pipeline("passthrough", StandardScaler(), fastsvm.SVR(tol=1e-9))
    assert_same(regressor, {"svr__C": [1, 3], "svr__epsilon": [0.1, 0.5]}, X, X[:, 0])


def test_a_step_that_fails_loses_no_other_candidate():
    with pytest.warns(RuntimeWarning, match="2 of 4 candidates failed"):
        search = GridSearch(pipeline(), {"select__k": [-1, 2], "svc__C": [1, 2]}).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(tol=1e-12),
        LinearSVC(tol=1e-12, dual=True),
        LinearSVC(tol=1e-11, loss="hinge"),
        LinearSVC(tol=1e-11, penalty="l1"),
        fastsvm.LinearSVR(tol=1e-11),
        fastsvm.PrimalSVC(tol=1e-2),
    ],
    ids=repr,
)
def test_linear_machines(model):
    X, y = blobs(150, 4, 3, sep=1)
    assert_same(model, {"C": [1, 0.03, 0.2]}, X, y, scoring=mean_value, atol=1e-3, cv=3)


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}])
def test_linear_machines_start_warm_along_c(options):
    def steps(model, X, y):
        return model.n_iter_

    (X, y), grid, model = blobs(2000, 30, sep=0.8), {"C": [1, 1.1]}, LinearSVC(tol=1e-8, **options)
    cold, warm = GridSearch(model, grid, scoring=steps).fit(X, y).cv_results_["mean_test_score"]
    assert warm < cold


@pytest.mark.parametrize("model", [SVC(tol=1e-9, gamma=0.01), pipeline()], ids=["bare", "pipeline"])
@pytest.mark.parametrize("refit", ["f1", False, lambda results: 1])
def test_several_metrics(model, refit):
    grid = {"svc__C" if isinstance(model, Pipeline) else "C": [0.1, 1, 10]}
    for scoring in (
        ["roc_auc", "f1"],
        {"f1": "f1", "mine": mean_value},
        lambda *given: {"f1": get_scorer("f1")(*given), "mine": mean_value(*given)},
    ):
        ours, theirs = assert_same(
            model, grid, X, y, scoring=scoring, refit=refit, return_train_score=True
        )
        if refit:
            assert ours.best_params_ == theirs.best_params_
        if refit == "f1":
            assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    assert plot.search(ours).images


def test_several_metrics_that_cannot_decide():
    for options, cause in [
        ({"scoring": ["f1", "accuracy"]}, "refit must be one of"),
        ({"scoring": ["f1", "f1"], "refit": "f1"}, "distinct names"),
        ({"scoring": {}}, "at least one metric"),
        ({"refit": lambda results: 7}, "place below 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            GridSearch(SVC(), {"C": [1]}, **options).fit(X, y)
    with pytest.raises(TypeError, match="an estimator that holds one"):
        GridSearch(pipeline(LogisticRegression()), {"svc__C": [1]}).fit(X, y)


def test_a_metric_that_fails_loses_no_other():
    search = GridSearch(SVC(), {"C": [1]}, scoring=["f1", "accuracy"], refit="accuracy")
    with pytest.warns(RuntimeWarning, match="f1 needs two classes"):
        results = search.fit(*blobs(60, 2, 3)).cv_results_
    assert np.isnan(results["mean_test_f1"][0]) and results["mean_test_accuracy"][0] > 0.5


@pytest.mark.parametrize("wrap", [lambda last: last, pipeline], ids=["bare", "pipeline"])
@pytest.mark.parametrize("base", [SVC, LinearSVC])
def test_a_subclass_is_not_bypassed(base, wrap):
    class OwnFit(base):
        def fit(self, X, y):
            return super().fit(X, 1 - y)

    class OwnPredict(base):
        def predict(self, X):
            return 1 - super().predict(np.asarray(X) + 0.0)

    for kind in OwnFit, OwnPredict:
        grid = {"svc__C" if wrap is pipeline else "C": [1, 10]}
        assert assert_same(wrap(kind(tol=1e-9)), grid, X / X.std(axis=0), y)[0].best_score_ < 0.4


def test_weights_without_routing():
    to_steps = {"svc__sample_weight": WEIGHTS, "scale__sample_weight": WEIGHTS[::-1]}
    assert_same(pipeline(), GRID, X, y, to_steps, scoring=mean_value)
    ours = GridSearch(pipeline(), GRID).fit(X, y, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        model = pipeline(SVC(tol=1e-9).set_fit_request(sample_weight=True))
        model[0].set_fit_request(sample_weight=False)
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        theirs = selection.GridSearchCV(model, GRID, scoring=scorer).fit(
            X, y, sample_weight=WEIGHTS
        )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize("is_score_weighted", [True, False])
def test_metadata_routing(is_score_weighted):
    with sklearn.config_context(enable_metadata_routing=True):
        svc = SVC(tol=1e-9).set_fit_request(sample_weight="trust")
        svc.set_score_request(sample_weight="trust" if is_score_weighted else False)
        model, given = pipeline(svc), {"trust": WEIGHTS, "groups": np.arange(120) % 7}
        model[0].set_fit_request(sample_weight="trust")
        options = {"cv": selection.GroupKFold(3)}
        # Before 1.10, `Pipeline.score` itself fails under routing, so a scorer takes its place.
        is_pipeline_score_broken = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 10)
        if is_pipeline_score_broken:
            request = "trust" if is_score_weighted else False
            options["scoring"] = make_scorer(accuracy_score).set_score_request(
                sample_weight=request
            )
        assert_same(model, GRID, X, y, given, **options)
        assert_same(svc, {"C": [1, 9]}, X, y, given, cv=selection.GroupKFold(3))
        ours, theirs = (
            make_pipeline(MinMaxScaler(), kind(svc, {"C": [0.3, 9]})).fit(X, y, trust=WEIGHTS)
            for kind in (GridSearch, selection.GridSearchCV)
        )
        assert ours[-1].best_score_ == pytest.approx(theirs[-1].best_score_)
        if not is_pipeline_score_broken:
            assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
        plain = make_pipeline(MinMaxScaler(), GridSearch(SVC(), {"C": [1]}))
        assert plain.fit(X, y).score(X, y) > 0.6
        with pytest.raises(TypeError, match="typo"):
            GridSearch(svc, {"C": [1]}).fit(X, y, typo=WEIGHTS)
        for kind in GridSearch, selection.GridSearchCV:
            for unrequested in SVC(), SVC().set_fit_request(sample_weight=False):
                with pytest.raises(ValueError, match="not explicitly set as requested"):
                    kind(unrequested, {"C": [1]}).fit(X, y, sample_weight=WEIGHTS)


def test_the_edge_of_the_grid_is_reported(capsys):
    X, y = blobs(300, 2, sep=2)
    search = GridSearch(
        pipeline().set_params(select__k=2), {"svc__C": [1e-4, 1e-3, 1]}, verbose=True
    )
    assert search.fit(X[:250], y[:250] * (X[:250, 0] > 1)).advice_ == [
        "The best svc__C, 1, is the largest that was tried: add larger ones."
    ]
    assert search.advice_[0] in capsys.readouterr().err
    assert GridSearch(SVC(), {"gamma": [1e-6, 0.5, 1e4]}).fit(X, y * (X[:, 0] > 1)).advice_ == []


def test_a_pipeline_on_a_dask_cluster(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "script.py").write_text("""
import numpy as np, sklearn
from dask.distributed import Client
from tests.search.test_pipelines import GRID, GridSearch, X, pipeline, y

if __name__ == "__main__":
    options = {"scoring": ["f1", "roc_auc"], "refit": "f1", "return_train_score": True}
    local = GridSearch(pipeline(), GRID, **options).fit(X, y).cv_results_
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        remote = GridSearch(pipeline(), GRID, executor=client.get_executor(), **options).fit(X, y)
    print(all(np.array_equal(remote.cv_results_[k], local[k]) for k in local if "_test_" in k))
""")
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert run_python(code, str(tmp_path / "script.py")) == "True\n"


@pytest.mark.parametrize("kind", [Pipeline, type("Own", (Pipeline,), {})])
def test_a_step_that_works_in_place_spoils_no_later_candidate(kind):
    model = kind([("scale", StandardScaler(copy=False)), ("svc", SVC(tol=1e-9))])
    for scoring in None, "matthews_corrcoef", mean_value:
        assert_same(model, {"svc__C": [0.1, 1, 10]}, X, y, scoring=scoring, refit=False)
