"""AutoSearch finds good parameters in any units, without leaking, and the same ones every time."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import SVC, SVR, AutoSearch, GridSearch, kernels, plot
from fastsvm._cli.main import main
from fastsvm._errors import FitFailedWarning
from tests.reference import blobs, kkt_gap


def waves(rows=400, seed=0, frequency=3):
    X = np.random.RandomState(seed).uniform(-2, 2, (rows, 2))
    return X, np.sin(frequency * X[:, 0]) - X[:, 1] / 2


X, target = waves()
X_test, target_test = waves(seed=1)
y, y_test = target > 0, target_test > 0


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR"])
def test_it_beats_the_defaults_with_a_certified_model(name):
    own, test = (target, target_test) if "SVR" in name else (y, y_test)
    kind = getattr(fastsvm, name)
    search = AutoSearch(kind()).fit(X, own)
    assert search.score(X_test, test) > max(0.95, kind().fit(X, own).score(X_test, test))
    best, results = search.best_estimator_, search.cv_results_
    assert best.tol == 1e-3 and best.shape_fit_ == X.shape and kkt_gap(best, X, own) <= 1.1e-3
    assert results["params"][search.best_index_] == search.best_params_
    assert results["mean_test_score"][search.best_index_] == search.best_score_
    assert results["rank_test_score"][search.best_index_] == 1


@pytest.mark.parametrize(
    "model",
    [SVC(), SVR(), fastsvm.LinearSVC(), fastsvm.LinearSVR(), fastsvm.PrimalSVC()]
    + [SVC(kernel=k) for k in ("linear", "laplacian", kernels.RBF() * kernels.Polynomial(1))],
    ids=repr,
)
def test_units_do_not_matter(model):
    is_regressor = "SVR" in repr(model)
    own, test = (target, target_test) if is_regressor else (y, y_test)
    scores = [
        AutoSearch(model)
        .fit(a * X, b * own if is_regressor else own)
        .score(a * X_test, b * test if is_regressor else test)
        for a, b in ((1, 1), (4096, 1 / 1024), (1 / 4096, 16))
    ]
    assert np.ptp(scores) < 0.02 and min(scores) > 0.25


def test_it_moves_past_the_edge_of_its_scan():
    rows = np.random.RandomState(0).rand(600, 1)
    search = AutoSearch(SVR()).fit(rows, np.sin(9 * rows[:, 0]))
    assert search.best_params_["epsilon"] < 0.01 and search.best_score_ > 0.9999


def test_noise_never_leads_to_a_huge_c():
    search = AutoSearch(SVC()).fit(X, np.random.RandomState(0).rand(len(X)) < 0.2)
    assert search.best_params_["C"] < 30 and search.cv_results_["param_C"].max() < 1e4


def test_subsamples_grow_and_fewer_points_get_more_rows():
    rows, counts = np.unique(
        AutoSearch(SVC()).fit(*blobs(2500, 3)).cv_results_["n_resources"], return_counts=True
    )
    assert rows.tolist() == [666, 2000] and counts[1] < counts[0]


def test_a_grid_fixes_ranges_and_adds_choices():
    grid = {"C": [0.01, 0.03, 0.1], "kernel": ["linear", "rbf", "no such"]}
    with pytest.warns(FitFailedWarning, match="no such"):
        search = AutoSearch(SVC(), grid).fit(X, y)
    assert set(search.cv_results_["param_C"].compressed()) == {0.01, 0.03, 0.1}
    assert search.best_params_["kernel"] == "rbf" and "gamma" in search.best_params_
    assert "C, 0.1, is the largest" in search.advice_[0]


class Witness(SVC):
    """Its last feature numbers the rows."""

    seen = []

    def fit(self, X, y):
        self.rows = X[:, -1]
        return super().fit(X[:, :-1], y)

    def score(self, X, y):
        self.seen.append((self.rows, X[:, -1]))
        return super().score(X[:, :-1], y)


@pytest.mark.parametrize("cv", [None, GroupKFold(3), TimeSeriesSplit(3)], ids=repr)
def test_nothing_leaks_at_any_size(cv):
    rows, labels = blobs(2400)
    Witness.seen.clear()
    search = AutoSearch(Witness(), {"C": [1], "gamma": [0.5, 1]}, cv=cv, refit=False)
    is_timed = isinstance(cv, TimeSeriesSplit)
    search.fit(
        np.c_[rows, np.arange(2400)], labels, groups=None if is_timed else np.arange(2400) // 30
    )
    assert len(set(search.cv_results_["n_resources"])) == 2
    for train, test in Witness.seen:
        assert train.max() < test.min() if is_timed else not set(train // 30) & set(test // 30)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr", "f1_macro"])
def test_sorted_rows_a_rare_class_weights_and_sparse_rows(scoring):
    rows, labels = blobs(240, 3, sep=3)
    labels[:3], rows[:3] = 2, rows[:3] - 9
    order, weights = np.argsort(labels), np.where(labels == 2, 3.0, 1 + np.arange(240) % 2)
    search = AutoSearch(SVC(probability=True), scoring=scoring)
    search.fit(scipy.sparse.csr_array(rows[order]), labels[order], weights[order])
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert (
        search.predict_proba(rows).shape == (240, 3)
        and (search.predict(rows) == labels).mean() > 0.95
    )


@pytest.mark.parametrize(
    "scoring, refit",
    [("roc_auc", True), (["accuracy", "roc_auc"], "roc_auc"), ({"a": "roc_auc"}, "a")],
)
def test_a_score_of_ranks_does_not_lead_to_a_model_that_predicts_one_class(scoring, refit):
    # Two round Gaussians are ranked best by the difference of their means, which a tiny C finds.
    random = np.random.default_rng(7)
    labels = random.random(3600) < 0.15
    rows = random.normal(size=(3600, 10)) + 0.8 * labels[:, None]
    search = AutoSearch(SVC(), scoring=scoring, refit=refit).fit(rows[:600], labels[:600])
    rows, labels = rows[600:], labels[600:]
    assert search.predict(rows[labels]).mean() > 0.5
    best_area = roc_auc_score(labels, rows.sum(axis=1))
    assert roc_auc_score(labels, search.decision_function(rows)) > best_area - 0.01


@pytest.mark.parametrize("seed", [3, 12])
def test_nor_does_a_score_of_probabilities(seed):
    rows, labels = blobs(240, 3, sep=3)
    labels[:3], rows[:3] = 2, rows[:3] - 9
    order = np.lexsort((np.random.RandomState(seed).rand(240), labels))
    weights = np.where(labels == 2, 3.0, 1 + np.arange(240) % 2)
    search = AutoSearch(SVC(probability=True), scoring="neg_log_loss")
    search.fit(rows[order], labels[order], weights[order])
    assert (search.predict(rows) == labels).mean() > 0.95


def test_probabilities_are_fitted_only_for_a_scorer_that_needs_them():
    seen = set()

    def scoring(model, X, y):
        seen.add(model.probability)
        return model.score(X, y)

    search = AutoSearch(SVC(probability=True), scoring=scoring).fit(X, y)
    assert seen == {False} and len(search.best_estimator_.probA_) == 1


def test_the_result_depends_on_random_state_alone():
    def results(seed, n_jobs, executor=None):
        np.random.seed(n_jobs)
        model = SVC(probability=True, n_jobs=n_jobs)
        search = AutoSearch(model, random_state=seed, executor=executor).fit(X, y)
        return search.cv_results_["mean_test_score"].tolist(), search.predict_proba(X).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert results(0, 1) == results(0, 3) == results(0, 2, pool) != results(1, 1)


def test_max_time_gives_the_best_so_far_fitted(capsys):
    def slowly(model, X, y):
        time.sleep(0.3)
        return model.score(X, y)

    search = AutoSearch(SVC(), scoring=slowly, cv=2, max_time=0, verbose=True).fit(X, y)
    assert len(search.cv_results_["params"]) == 1 and search.best_estimator_.max_time is None
    assert search.best_estimator_.score(X, y) > 0.7
    assert "the best score is" in capsys.readouterr().err


WRAPPED = {
    "target": (
        TransformedTargetRegressor(
            make_pipeline(StandardScaler(), SVR()), transformer=StandardScaler()
        ),
        "regressor__svr__C",
        1e4 * target,
    ),
    "last": (
        make_pipeline(
            StandardScaler(), TransformedTargetRegressor(SVR(), func=np.log, inverse_func=np.exp)
        ),
        "transformedtargetregressor__regressor__C",
        np.exp(target),
    ),
    "rest": (OneVsRestClassifier(SVC()), "estimator__C", np.digitize(target, [-0.5, 0.5])),
    "labels": (OneVsRestClassifier(SVC()), "estimator__C", np.c_[y, X[:, 0] > 0] * 1),
    "targets": (MultiOutputRegressor(SVR()), "estimator__C", np.c_[target, X[:, 0]]),
    "calibrated": (CalibratedClassifierCV(SVC(), cv=2), "estimator__C", y),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_both_searches_take_what_wraps_an_svm(name):
    from sklearn.model_selection import GridSearchCV

    model, parameter, own = WRAPPED[name]
    ours, theirs = (
        kind(model, {parameter: [1, 10]}, cv=3).fit(X, own) for kind in (GridSearch, GridSearchCV)
    )
    np.testing.assert_allclose(
        *(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=3e-3
    )
    search = AutoSearch(model, cv=2).fit(X, own)
    assert parameter in search.best_params_ and search.score(X, own) > 0.95


@pytest.mark.parametrize("kernel", ["precomputed", lambda A, B: kernels.RBF(2)(A, B)])
def test_kernels_that_have_no_gamma(kernel):
    rows = kernels.RBF(2)(X) if kernel == "precomputed" else X
    search = AutoSearch(SVC(kernel=kernel)).fit(rows, y)
    assert list(search.best_params_) == ["C"] and search.best_score_ > 0.9


def test_it_nests_pickles_and_shows_itself():
    assert cross_val_score(AutoSearch(SVC()), X, y, cv=2).min() > 0.85
    search = pickle.loads(pickle.dumps(AutoSearch(SVR()).fit(X, target)))
    assert "n_resources" in search._repr_html_()
    ax = plot.search(search)
    assert (
        len(
            {"C", "gamma", "epsilon"}
            - {ax.get_xlabel(), ax.get_ylabel(), ax.get_title().split()[-1]}
        )
        == 0
    )


def test_what_it_cannot_tune_is_refused():
    with pytest.raises(TypeError, match="learns from labels"):
        AutoSearch(fastsvm.OneClassSVM()).fit(X)
    with pytest.raises(TypeError, match="holds one"):
        AutoSearch(StandardScaler()).fit(X, y)
    with pytest.raises(ValueError, match="too few"):
        AutoSearch(SVC()).fit(X, y, groups=np.zeros(len(y)))


def test_grid_search_takes_error_score_and_n_jobs():
    grid = {"nu": [0.3, 0.999]}
    with pytest.warns(FitFailedWarning, match="score -1"):
        search = GridSearch(fastsvm.NuSVC(), grid, error_score=-1, n_jobs=1).fit(X, target > 0.5)
    assert search.cv_results_["mean_test_score"][1] == -1 and search.best_estimator_.n_jobs == -1
    for model in fastsvm.NuSVC(), OneVsRestClassifier(fastsvm.NuSVC()):
        name = "nu" if hasattr(model, "nu") else "estimator__nu"
        with pytest.raises(ValueError, match=r"^The specified nu is infeasible"):
            GridSearch(model, {name: grid["nu"]}, error_score="raise").fit(X, target > 0.5)


@pytest.mark.parametrize("flags", [[], ["-s", "3", "-c", "8"]])
def test_the_command_line_prints_flags_that_train_takes(flags, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fastsvm.dump_svmlight_file(X, target if flags else y * 1, "data")
    assert not main(["grid", "-auto", "-png", "map.png", *flags, "data"])
    words, last = (line.split() for line in capsys.readouterr().out.splitlines())
    assert words[1:-1:2] == ["-c", "-g", "-p"][: 2 + bool(flags)] and words[2:-1:2] == last[:-1]
    assert (float(last[-1]) < 0.01 and last[0] == "8") if flags else float(last[-1]) > 95
    assert "rows=320" in (tmp_path / "data.out").read_text() and (tmp_path / "map.png").exists()
    assert not main(["train", *flags[:2], *words[1:-1], "-q", "data"])


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_label_is_in_every_fold(seed):
    X = np.random.RandomState(seed).randn(3000, 3)
    Y = np.column_stack([X[:, 0] > 0, X[:, 1] >= np.sort(X[:, 1])[-8]])
    assert AutoSearch(fastsvm.SVC(), scoring="roc_auc").fit(X, Y).best_score_ > 0.95


@pytest.mark.filterwarnings("ignore::fastsvm.ConvergenceWarning")
@pytest.mark.parametrize(("rare", "class_weight"), [(1, None), (8, None), (0, {0: 20})])
def test_nu_is_feasible_on_all_the_rows(rare, class_weight):
    X = np.random.RandomState(0).randn(3000, 3)
    y = np.where(np.arange(3000) < rare, 2, X[:, 0] > 0)
    search = AutoSearch(fastsvm.NuSVC(class_weight=class_weight)).fit(X, y)
    assert search.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("groups", "message"),
    [("town", "not its name"), ([1, 2], "each of the 40 rows"), (["a", None] * 20, "for row 1")],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=f"groups .*{message}"):
        AutoSearch(fastsvm.SVC()).fit(np.eye(40), np.arange(40) % 2, groups=groups)
