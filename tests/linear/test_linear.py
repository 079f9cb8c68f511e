import itertools
import warnings

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from sklearn import svm
from sklearn.utils.class_weight import compute_class_weight

import fastsvm
from fastsvm import SVC, ConvergenceWarning, LinearSVC, LinearSVR, PrimalSVC
from tests.optimality import objective
from tests.reference import blobs, data_for

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed")
SOLVERS = [
    {"dual": True},
    {"dual": False},
    {"loss": "hinge"},
    {"penalty": "l1"},
    {"multi_class": "crammer_singer"},
]
INTERCEPTS = [{}, {"fit_intercept": False}, {"intercept_scaling": 7.0, "C": 0.2}]


def thinned(X, sparse):
    return scipy.sparse.csr_matrix(X * (abs(X) > 1.2)) if sparse else X


def assert_no_worse(name, parameters, X, y, weights):
    ours = getattr(fastsvm, name)(random_state=0, **parameters).fit(X, y, weights)
    theirs = getattr(svm, name)(random_state=0, tol=1e-7, max_iter=20_000, **parameters).fit(
        X, y, weights
    )
    assert (ours.coef_.shape, np.shape(ours.intercept_)) == (
        theirs.coef_.shape,
        np.shape(theirs.intercept_),
    )
    mine, best = (objective(model, X, y, weights) for model in (ours, theirs))
    assert best * (1 - 2e-3) <= mine <= best * (1 + 1e-4)
    assert mine * (1 - ours.fit_stats_.kkt_gap) <= best * (1 + 1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("rows", "features", "classes"), [(120, 9, 2), (150, 9, 4), (40, 70, 3)])
@pytest.mark.parametrize(
    ("solver", "intercept"), list(itertools.product(SOLVERS, INTERCEPTS)), ids=str
)
def test_classifier_objectives(solver, intercept, rows, features, classes, sparse, weighted):
    X, y = blobs(rows, features, classes, sep=0.4)
    weights = np.arange(rows) % 5 / 2 if weighted else None
    class_weight = ("balanced" if classes == 3 else {0: 3.0}) if weighted else None
    assert_no_worse(
        "LinearSVC",
        solver | intercept | {"class_weight": class_weight},
        thinned(X, sparse),
        y,
        weights,
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shape", [(120, 9), (40, 70)])
@pytest.mark.parametrize("epsilon", [0, 0.3])
@pytest.mark.parametrize("intercept", INTERCEPTS, ids=str)
@pytest.mark.parametrize(("squared", "dual"), [("", True), ("squared_", True), ("squared_", False)])
def test_regressor_objectives(squared, dual, intercept, epsilon, shape, sparse, weighted):
    X, y = data_for("SVR", *shape)
    parameters = {
        "loss": f"{squared}epsilon_insensitive",
        "dual": dual,
        "epsilon": epsilon,
    } | intercept
    assert_no_worse(
        "LinearSVR",
        parameters,
        thinned(X, sparse),
        y,
        np.arange(len(y)) % 5 / 2 if weighted else None,
    )


@pytest.mark.parametrize("solver", SOLVERS[:3], ids=str)
def test_wide_sparse_data(solver):
    X = scipy.sparse.random(3000, 5000, density=0.004, format="csr", random_state=0)
    assert_no_worse("LinearSVC", solver, X, X @ np.random.RandomState(0).randn(5000) > 0.3, None)


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_unscaled_features_are_solved_or_blamed(solver):
    X, y = blobs(60)
    X = X * [1, 1e5] + [0, 5e5]
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        model = LinearSVC(random_state=0, **solver).fit(X, y)
    assert all("Column 1" in str(warning.message) for warning in heard)
    if "dual" in solver:
        rows = np.column_stack([X / [1, 1e5], np.ones(60)]) * (2 * y - 1)[:, None]

        def scaled(v):
            return ((v / [1, 1e5, 1]) ** 2).sum() / 2 + (np.maximum(1 - rows @ v, 0) ** 2).sum()

        assert not heard
        assert objective(model, X, y) == pytest.approx(
            scipy.optimize.minimize(scaled, [0, 0, 0]).fun, rel=1e-4
        )
    assert bool(heard) == (model.fit_stats_.kkt_gap > 1e-4)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_iter": 0}, {"max_time": 0}])
@pytest.mark.parametrize(
    "model",
    [*(LinearSVC(**s) for s in SOLVERS), LinearSVR(), PrimalSVC(), PrimalSVC(solver="sgd")],
    ids=repr,
)
def test_stopping_short_warns(model, limit):
    X, y = blobs(200, 5, sep=0.5)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = type(model)(**model.get_params() | limit).fit(X, y)
    assert not model.fit_stats_.converged and model.n_iter_ <= 1


@pytest.mark.parametrize(
    "model", [LinearSVC(dual=True), LinearSVC("l1"), PrimalSVC(solver="sgd")], ids=repr
)
def test_a_seed_gives_the_same_bits_on_any_threads(model):
    X, y = blobs(400, 6, 5, sep=0.2)
    found = [
        model.set_params(n_jobs=n, random_state=s).fit(X, y).coef_
        for n, s in ((1, 0), (3, 0), (3, 1))
    ]
    assert np.array_equal(found[0], found[1]) and not np.array_equal(found[0], found[2])


@pytest.mark.parametrize(
    "parameters",
    [
        {"penalty": "l1", "loss": "hinge"},
        {"penalty": "l1", "dual": True},
        {"loss": "hinge", "dual": False},
    ],
)
def test_unsupported_combinations(parameters):
    with pytest.raises(ValueError, match="Unsupported set of arguments"):
        LinearSVC(**parameters).fit(*blobs())


def test_balanced_weights_count_sample_weights_as_in_scikit_learn():
    (X, y), weights = blobs(90, k=3), np.arange(90) % 3 + 1.0
    by_class = compute_class_weight("balanced", classes=np.arange(3), y=y, sample_weight=weights)
    found = (
        LinearSVC(class_weight=w).fit(X, y, weights).coef_
        for w in ("balanced", dict(enumerate(by_class)))
    )
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("solver", "within"), [("lbfgs", 1e-4), ("sgd", 1e-2)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_primal_reaches_the_objective_of_the_linear_svc(solver, within, sparse, offset):
    X, y = blobs(1500, 12, sep=0.6)
    X, weights = thinned(X, sparse), np.arange(1500) % 3 / 2
    best = objective(SVC(kernel="linear", tol=1e-7).fit(X, y, weights), X, y, weights)
    X = scipy.sparse.hstack([X, np.full((1500, 1), offset)]).tocsr() if sparse else X + offset
    found = objective(PrimalSVC(solver=solver, random_state=0).fit(X, y, weights), X, y, weights)
    assert best * (1 - 1e-6) <= found <= best / (1 - within)


def test_all_three_find_the_same_hyperplane():
    X, y = blobs(60, sep=5)
    models = [SVC(kernel="linear"), PrimalSVC(), PrimalSVC(solver="sgd", random_state=0)]
    planes = [np.append(model.fit(X, y).coef_, model.intercept_) for model in models]
    np.testing.assert_allclose(planes[1], planes[0], rtol=0.01)
    np.testing.assert_allclose(planes[2], planes[0], rtol=0.05)


def test_many_classes_go_one_against_one():
    X, y = blobs(200, 3, 4)
    ours, wanted = PrimalSVC(tol=1e-8).fit(X, y), SVC(kernel="linear", tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.coef_, wanted.coef_, atol=1e-3)
    np.testing.assert_array_equal(ours.predict(X), wanted.predict(X))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_stream_approaches_the_fit_of_all_its_rows(classes):
    X, y = blobs(60_000, 5, classes, sep=0.8)
    model, whole = PrimalSVC(C=0.1, solver="sgd", random_state=0), PrimalSVC(C=0.1).fit(X, y)
    for batch in np.split(np.arange(60_000), [1, *range(500, 60_000, 500)]):
        model.partial_fit(X[batch], y[batch], classes=range(classes))
    assert np.mean(model.predict(X) == whole.predict(X)) > 0.98
    assert classes > 2 or objective(model, X, y) < 1.02 * objective(whole, X, y)


def test_faults_in_a_stream_leave_the_model_alone():
    X, y = blobs()
    assert not hasattr(PrimalSVC(), "partial_fit")
    with pytest.raises(ValueError, match="first call"):
        PrimalSVC(solver="sgd").partial_fit(X, y)
    model = PrimalSVC(solver="sgd").partial_fit(X, y, [0, 1])
    before = model.coef_.copy()
    for data, message in (
        ((X, y + 1), "not all among"),
        ((X[:, :1], y), "1 features"),
        ((X, y, [0, 2]), "not the same"),
    ):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*data)
    np.testing.assert_array_equal(model.coef_, before)


def test_l1_on_wide_text_converges_to_the_optimality_conditions():
    random = np.random.RandomState(0)
    X = scipy.sparse.random(1500, 4000, 0.005, "csr", random_state=random)
    y = np.sign(X @ random.randn(4000) + 0.3 * random.randn(1500))
    model = LinearSVC(penalty="l1", C=5, fit_intercept=False, tol=1e-8).fit(X, y)
    w = model.coef_[0]
    pull = X.T @ (2 * 5 * y * np.maximum(1 - y * (X @ w), 0))
    assert np.count_nonzero(w) > 500 and abs(pull).max() < 1 + 1e-5
    np.testing.assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-4)


@pytest.mark.parametrize("is_sparsified", [False, True])
def test_a_few_sparse_rows_read_only_their_own_columns(is_sparsified):
    X = scipy.sparse.random(60, 5000, 0.002, "csr", random_state=0)
    model = LinearSVC().fit(X, np.arange(60) % 3)
    wanted = X @ model.coef_.T + model.intercept_
    model = model.sparsify() if is_sparsified else model
    for rows in slice(1), slice(5), slice(None):
        np.testing.assert_allclose(model.decision_function(X[rows]), wanted[rows], atol=1e-14)
    np.testing.assert_allclose(model.decision_function(X[:1] * 0)[0], model.intercept_)


@pytest.mark.parametrize("seed", range(5))
def test_a_tiny_fit_stops_once_it_is_exact(seed):
    random = np.random.RandomState(seed)
    X, y = random.randn(30, 10) / 3, random.randint(15, size=30)
    model = LinearSVR(C=0.1, random_state=0).fit(X, y)
    assert model.fit_stats_.kkt_gap < 1e-13
    assert model.n_iter_ < 300


def test_threads_share_one_tall_problem_without_changing_a_bit(monkeypatch):
    random = np.random.RandomState(0)
    X = scipy.sparse.random(9000, 2100, 0.02, "csr", random_state=random)
    y = X @ random.randn(2100) + random.randn(9000) > 0
    whole = LinearSVC(tol=1e-9).fit(X, y)
    monkeypatch.setattr("fastsvm._linear.design._PART_VALUES", 1000)
    one, three = (LinearSVC(tol=1e-9, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)
    np.testing.assert_allclose(one.coef_, whole.coef_, atol=1e-3)
    assert not np.array_equal(one.coef_, whole.coef_)  # so it was cut into parts


def test_newtons_method_does_not_crawl_on_nearly_separable_rows():
    random, y = np.random.RandomState(0), np.arange(2000) % 20 == 0
    X = random.randn(2000, 300) + 0.4 * y[:, None]
    model = LinearSVC(C=100).fit(X, y)
    assert model.n_iter_ < 80
    signs, w = 2 * y - 1, np.append(model.coef_, model.intercept_)
    coef = 200 * signs * np.maximum(0, 1 - signs * model.decision_function(X))
    gradient = w - np.append(X.T @ coef, coef.sum())
    assert gradient @ gradient / 2 <= 1e-4 * objective(model, X, y)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_the_target_of_a_row_without_weight_changes_nothing(loss):
    random, weights = np.random.RandomState(0), np.arange(200) % 2
    X, y = random.randn(200, 10), random.randn(200)
    plain, wild = (
        LinearSVR(C=10, loss=loss, random_state=0).fit(X, np.where(weights, y, other), weights)
        for other in (0, 1e13)
    )
    np.testing.assert_array_equal(wild.coef_, plain.coef_)
