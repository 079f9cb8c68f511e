import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from sklearn import model_selection as selection

import fastsvm
from fastsvm import SVC, GridSearch, plot
from fastsvm import kernels as K
from fastsvm._data.checks import Rows
from fastsvm._model.predictor import predictor_of
from fastsvm._search import evaluation
from fastsvm._search.scoring import _NAMED
from tests.reference import MACHINES, blobs, data_for, machine, plain_kernel, run_python, values

X, y = blobs(120, 3, 3, sep=1)
GRID = {"C": [10, 0.1, 1], "gamma": ["scale", 2.0]}


def mean_value(model, X, y=None):
    """A score that any leak between folds would move."""
    return float(np.mean(values(model, X)))


def assert_same_search(model, grid, X, y, fit=None, **options):
    ours = GridSearch(model, grid, **options).fit(X, y, **fit or {})
    theirs = selection.GridSearchCV(model, grid, **options).fit(X, y, **fit or {})
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in (key for key in ours.cv_results_ if "test_score" in key and "rank" not in key):
        np.testing.assert_allclose(
            ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5, err_msg=key
        )
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-5)
    return ours, theirs


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize(
    ("rows", "layout"), [(101, np.array), (101, scipy.sparse.csr_array), (2100, np.array)]
)
@pytest.mark.parametrize("name", MACHINES)
def test_scores_equal_those_of_independent_fits(name, rows, layout):
    X, y = data_for(name, rows, k=3 if rows < 1000 else 2)
    X, model = X * np.linspace(0.5, 2, rows)[:, None], machine(name, tol=1e-8)
    path = {"C": [3, 0.5], "nu": [0.37, 0.61], "epsilon": [0.05, 0.3]}
    grid = {k: v for k, v in path.items() if hasattr(model, k)} | {
        "gamma": ["scale", 0.7][rows > 1000 :]
    }
    model.set_params(**{"class_weight": "balanced"} if "SVC" in name else {})
    weights = np.random.RandomState(0).uniform(0.5, 2, rows)
    assert_same_search(
        model, grid, layout(X), y, {"sample_weight": weights}, cv=3, scoring=mean_value
    )


@pytest.mark.parametrize("scoring", [None, "average_precision", *_NAMED])
def test_named_scores(scoring):
    is_regression = scoring is not None and scoring.startswith(("r2", "neg_mean", "neg_root"))
    name = "SVR" if is_regression else "SVC"
    classes = 3 if scoring and scoring.endswith(("cro", "ted")) else 2
    model = machine(
        name,
        tol=1e-8,
        **{"probability": True, "random_state": 0} if scoring == "neg_log_loss" else {},
    )
    X, y = data_for(name, 93, k=classes)
    assert_same_search(
        model,
        {"C": [0.1, 5]},
        X * [1, 3, 3],
        y,
        {"sample_weight": np.arange(93) % 4 + 1.0},
        scoring=scoring,
    )


@pytest.mark.parametrize(
    "cv",
    [
        selection.GroupKFold(3),
        selection.ShuffleSplit(2, train_size=50, test_size=20, random_state=0),
        [(np.arange(150) % 100, np.arange(100, 120)), (np.flatnonzero(y), np.arange(9))],
    ],
)
def test_splitters_and_index_pairs(cv):
    groups = {"groups": np.arange(120) // 7} if isinstance(cv, selection.GroupKFold) else {}
    assert_same_search(SVC(tol=1e-8), GRID, X, y, groups, cv=cv)


def test_other_kernels():
    rbf = plain_kernel("rbf", 0.5)
    for kernel, data in ("precomputed", rbf(X, X)), (rbf, X):
        assert_same_search(SVC(kernel=kernel, tol=1e-8), {"C": [1, 5]}, data, y, scoring=mean_value)
    assert_same_search(SVC(kernel=K.RBF() + 1, tol=1e-8), {"kernel__k1__gamma": [0.1, 1]}, X, y)
    assert_same_search(SVC(tol=1e-8), [{"kernel": ["linear"]}, GRID], X, y)


def test_a_search_predicts_pickles_and_plots(capsys):
    ours, theirs = assert_same_search(SVC(tol=1e-8), GRID, X, np.array(list("cab"))[y])
    np.testing.assert_array_equal(
        ours.cv_results_["rank_test_score"], theirs.cv_results_["rank_test_score"]
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert ours.best_params_ == theirs.best_params_ and not hasattr(ours, "predict_proba")
    cells = plot.search(ours, Figure().subplots()).images[0].get_array()
    np.testing.assert_array_equal(
        cells, ours.cv_results_["mean_test_score"].reshape(3, 2)[[1, 2, 0]]
    )
    assert not hasattr(GridSearch(SVC(), GRID, refit=False, verbose=True).fit(X, y), "predict")
    assert "15/30 fits" in (shown := capsys.readouterr().err) and "s remaining" in shown


def test_fits_share_rows_and_start_warm(monkeypatch):
    X, y = blobs(1200, sep=1)
    spent = []

    def note(model, X, y):
        spent.append(model.fit_stats_.kernel_evaluations)
        return 0.0

    GridSearch(SVC(gamma=1), {"C": [1, 1.5]}, scoring=note, refit=False).fit(X, y)
    alone = SVC(gamma=1).fit(X[240:], y[240:]).fit_stats_
    assert len(spent) == 10 and sum(spent) < 10 * alone.kernel_evaluations / 3


@pytest.mark.parametrize("rows", [1200, 4500])
@pytest.mark.parametrize("name", MACHINES)
def test_scores_from_the_gradients_equal_those_from_predictions(name, rows, monkeypatch):
    X, y = data_for(name, rows)
    model, seen, judge = machine(name, gamma=0.5), [], evaluation._score
    grid = {"C": [1, 8]} if hasattr(model, "C") else {"nu": [0.4, 0.6]}

    def compare(study, job, trained, threads):
        judge(study, job, trained, threads)
        test_rows = Rows(X[study.splits[job.trial.split][1]])
        seen.append(
            trained.held_out_values - predictor_of(trained.model).apply(test_rows, np.array, 1)
        )

    monkeypatch.setattr(evaluation, "_score", compare)
    scoring = "neg_mean_squared_error" if "SVC" not in name else None
    GridSearch(model, grid, cv=3, scoring=scoring, refit=False).fit(X, y)
    assert len(seen) == 6
    assert np.abs(np.concatenate(seen)).max() < model.tol


def test_a_subclass_predicts_real_rows():
    class Checked(SVC):
        def predict(self, X):
            return super().predict(X + 0.0)

    scores = (GridSearch(kind(), GRID).fit(X, y > 0).best_score_ for kind in (Checked, SVC))
    assert len(set(scores)) == 1


def test_repeated_rows_are_calibrated_as_in_a_fit_alone():
    model, cv = (
        SVC(probability=True, random_state=0, tol=1e-8),
        [(np.arange(160) % 80, np.arange(80, 120))],
    )
    assert_same_search(model, {"C": [1, 10]}, X, y, cv=cv, scoring="neg_log_loss")


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize(
    ("name", "scoring", "target"),
    [
        ("OneClassSVM", "roc_auc", y % 2 + 1),
        ("SVR", "neg_max_error", X[:, 0]),
        ("SVC", "neg_mean_squared_error", y > 0),
    ],
)
def test_scores_of_unusual_targets(name, scoring, target):
    weights = {"sample_weight": np.arange(120) % 3 + 1.0}
    assert_same_search(
        machine(name, tol=1e-8), {"gamma": [0.1, 1]}, X, target, weights, scoring=scoring
    )


@pytest.mark.filterwarnings("error")
def test_a_users_scorer_sees_the_users_frames():
    def score(model, X, y):
        return (y == model.predict(X))[X["a"] > 0].mean()

    frame, series = pandas.DataFrame(X, columns=list("abc")), pandas.Series(y)
    ours, _ = assert_same_search(SVC(tol=1e-8), GRID, frame, series, scoring=score)
    assert ours.feature_names_in_.tolist() == list("abc")


def test_an_undefined_score_is_a_failure():
    with pytest.warns(RuntimeWarning, match="split 0: the score is NaN"):
        GridSearch(SVC(), {"C": [1, 2]}, scoring=lambda m, *_: [1, np.nan][m.C - 1]).fit(X, y)


def test_failures_and_warnings_lose_no_other_candidate():
    with pytest.warns(RuntimeWarning, match=r"2 of 3 candidates failed(?s:.*)infeasible"):
        search = GridSearch(fastsvm.NuSVC(), {"nu": ["x", 0.99, 0.5]}).fit(X, y > 0)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, True, False]
    assert search.cv_results_["rank_test_score"].tolist() == [2, 2, 1]
    with pytest.warns(fastsvm.ConvergenceWarning, match="5 of 10 fits"):
        GridSearch(SVC(), {"max_iter": [-1, 1]}, refit=False).fit(X, y)
    for grid, message in (
        ({"C": [-1]}, "All the candidates"),
        ({"C": 1}, "list"),
        ({"c": [1]}, "Invalid"),
    ):
        with pytest.raises(ValueError, match=message):
            GridSearch(SVC(), grid).fit(X, y)


def test_threads_and_executors_change_no_bit():
    X, y = blobs(900, 60, sep=0.2)
    with ThreadPoolExecutor(2) as pool:
        searches = [
            GridSearch(SVC(n_jobs=n, cache_size=7), GRID, scoring=mean_value, executor=e)
            for n, e in ((1, None), (4, None), (1, pool))
        ]
        scores = [search.fit(X, y).cv_results_["mean_test_score"].tolist() for search in searches]
    assert scores[0] == scores[1] == scores[2]


def test_a_dask_cluster_gives_the_same_results_even_when_a_worker_dies(tmp_path):
    pytest.importorskip("distributed")
    code = '''
        import os, sys, dask.array, numpy as np
        from dask.distributed import Client, LocalCluster
        from fastsvm import SVC, AutoSearch, GridSearch
        from tests.reference import blobs

        X, y = blobs(300, k=3)
        marker, grid = sys.argv[1], {"C": [1, 10], "gamma": [0.1, 0.5, 2, 8]}

        def score(model, X, y):
            return model.decision_function(X).mean()

        def die_once(model, X, y):
            if model.gamma == 2 and not os.path.exists(marker):
                open(marker, "w").close()
                os._exit(1)
            return score(model, X, y)

        class Traveller:
            """A scorer that notes each process in which it arrives, as the data does with it."""

            def __init__(self):
                self.calls = 0

            def __setstate__(self, state):
                with open(marker + ".arrivals", "a") as file:
                    print(os.getpid(), file=file)

            def __call__(self, model, X, y):
                if model.C > 500 and not os.path.exists(marker + ".again"):
                    open(marker + ".again", "w").close()
                    if os.getpid() != caller:
                        os._exit(1)
                return model.score(X, y)

        caller = os.getpid()
        local = GridSearch(SVC(), grid, scoring=score).fit(X, y)
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        cluster = LocalCluster(n_workers=2, processes=True, **settings)
        with cluster, Client(cluster) as client:
            for scoring in score, die_once:
                remote = GridSearch(SVC(), grid, scoring=scoring, executor=client.get_executor())
                remote.fit(X, y)
                print(np.array_equal(*(s.cv_results_["mean_test_score"] for s in (local, remote))))
            ranges = {"C": [1, 1000]}
            there = AutoSearch(SVC(), ranges, scoring=Traveller(), executor=client.get_executor())
            searches = there.fit(X, y), AutoSearch(SVC(), ranges).fit(X, y)
            arrivals = [pid for pid in open(marker + ".arrivals") if int(pid) != caller]
            assert os.path.exists(marker + ".again") and 2 <= len(arrivals) == len(set(arrivals))
            assert np.array_equal(*(s.cv_results_["mean_test_score"] for s in searches))
            assert not any("fastsvm" in name for name in cluster.scheduler.worker_plugins)
            rows = dask.array.from_array(X, chunks=(100, -1))
            labels = rows.map_blocks(remote.best_estimator_.predict, drop_axis=1, meta=y[:0])
            print(np.array_equal(labels.compute(), local.predict(X)), os.path.exists(marker))
    '''
    assert run_python(code, tmp_path / "died") == "True\nTrue\nTrue True\n"


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "roc_auc"])
def test_a_regressor_cannot_be_scored_by_classes(scoring):
    with pytest.raises(ValueError, match="not for a regressor"):
        GridSearch(fastsvm.SVR(), GRID, scoring=scoring).fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("target", "weights", "cause"),
    [(X[:, 0], -np.ones(120), "positive"), (X[1:, 0], None, "119"), (None, None, r"\by\b")],
)
def test_named_scores_check_their_input(target, weights, cause):
    search = GridSearch(fastsvm.SVR(), {"C": [1]}, scoring="neg_mean_squared_error")
    search.fit(X, X[:, 0])
    for method in search.fit, search.score:
        with pytest.raises(ValueError, match=cause):
            method(X, target, weights)


def test_a_bad_first_kernel_loses_no_other_candidate():
    with pytest.warns(RuntimeWarning, match="1 of 2 candidates failed"):
        assert GridSearch(SVC(), {"kernel": [None, "rbf"]}).fit(X, y).best_index_ == 1


def test_only_an_executor_is_taken_as_one():
    with pytest.raises(ValueError, match="get_executor"):
        GridSearch(SVC(), GRID, executor="client").fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": "five"}, "cv must be"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": [([0, 99], [1])]}, "row numbers below 40"),
        ({"cv": [([0, 1], np.arange(0))]}, "one of test rows"),
        ({"param_grid": "C"}, "dict or a list"),
        ({"param_grid": []}, "empty"),
        ({"scoring": "best"}, "scoring must be"),
        ({"estimator": fastsvm.SVR(), "scoring": "f1"}, "not for a regressor"),
    ],
)
def test_a_search_that_cannot_run_says_why(arguments, message):
    with pytest.raises(ValueError, match=message):
        GridSearch(**{"estimator": SVC(), "param_grid": {"C": [1]}} | arguments).fit(*blobs())
