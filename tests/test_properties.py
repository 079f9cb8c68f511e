"""Invariants over seeded random problems. FASTSVM_CASES sets how many."""

import itertools
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.sparse

from fastsvm import ConvergenceWarning, GridSearch, LinearSVC, LinearSVR
from fastsvm._estimators.base import forcing
from fastsvm._gram.costs import Sizes
from fastsvm._linear.strategy import LinearStrategy
from fastsvm._model.predictor import Routes, predictor_of
from fastsvm._training.strategy import SWITCHES, Strategy
from tests.reference import MACHINES, data_for, forced, kkt_gap, machine, values

CASES = int(os.environ.get("FASTSVM_CASES", 150))
KERNELS = ["linear", "poly", "rbf", "rbf", "sigmoid", "laplacian", "exponential"]


class Case(NamedTuple):
    name: str
    parameters: dict
    X: np.ndarray
    y: np.ndarray
    weights: Any
    layout: Any
    well_scaled: bool

    def fit(self, **overrides):
        """Return the model, and whether it came with a warning."""
        model = machine(self.name, **{**self.parameters, **overrides})
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always", ConvergenceWarning)
            model.fit(self.layout(self.X), self.y, self.weights)
        return model, bool(heard)


def draw_features(random, rows):
    X = random.randn(
        rows, random.choice([1, 2, 5, 17, 40, 100], p=[0.1, 0.2, 0.3, 0.2, 0.15, 0.05])
    )
    X[:, 1:] *= random.rand(rows, X.shape[1] - 1) < random.choice([1, 1, 0.1])
    if random.rand() < 0.15:
        X[rows // 2 :] = X[: rows - rows // 2]
    return X


def draw_targets(random, name, X):
    signal = np.sin(X[:, 0]) + X[:, -1] + random.choice([0, 0.3, 3]) * random.randn(len(X))
    if "SVR" in name:
        return signal
    return signal.argsort().argsort() * random.choice([2, 2, 3, 5][: len(X) // 3]) // len(X)


def draw(seed):
    random = np.random.RandomState(seed)
    name = MACHINES[seed % 5]
    rows = random.choice([4, 9, 33, 70, 200, 500, 2300], p=[0.05, 0.1, 0.25, 0.25, 0.2, 0.12, 0.03])
    X = draw_features(random, rows)
    y = draw_targets(random, name, X)
    weights = random.choice([0, 0.3, 1, 2.5], rows) if random.rand() < 0.4 and rows > 30 else None
    parameters = {
        "kernel": str(random.choice(KERNELS)),
        "gamma": 10 ** random.uniform(-1, 0.3) / X.shape[1],
        "degree": random.randint(1, 4),
        "coef0": random.choice([0, 1.0]),
        "tol": random.choice([1e-2, 1e-3, 1e-3, 1e-5]),
        "shrinking": bool(random.rand() < 0.8),
        "cache_size": 10 ** random.uniform(-3, 2.5),
    }
    if name in ("SVC", "SVR", "NuSVR"):
        parameters["C"] = 10 ** random.uniform(-2, 3)
    if name in ("NuSVC", "NuSVR", "OneClassSVM"):
        parameters["nu"] = random.uniform(0.02, 1)
    if name == "NuSVC":
        totals = np.bincount(y, weights)
        parameters["nu"] *= 2 * totals[totals > 0].min() / (totals[totals > 0].min() + totals.max())
    well_scaled = random.rand() < 0.75
    if not well_scaled:
        X = X * 10 ** random.uniform(-3, 3, X.shape[1]) + random.choice([0, 100])
    layout = scipy.sparse.csr_array if random.rand() < 0.4 else np.array
    if seed % 7 == 6 and rows < 1000:
        X, parameters["kernel"] = np.abs(X), str(random.choice(["tanimoto", "minmax", "chi2"]))
    return Case(name, parameters, X, y, weights, layout, well_scaled)


def test_the_promise_is_kept_or_a_warning_is_given(capsys):
    warned = dict.fromkeys(MACHINES, 0)
    for seed in range(CASES):
        case = draw(seed)
        model, has_warned = case.fit()
        warned[case.name] += has_warned
        assert has_warned != model.fit_stats_.converged, seed
        assert not (has_warned and case.well_scaled and case.name in ("SVC", "SVR")), seed
        # The linear kernel's dual does not depend on the origin, but the check's rounding does.
        is_movable = case.parameters["kernel"] == "linear" and case.name != "OneClassSVM"
        gap = kkt_gap(model, case.X - is_movable * case.X.mean(axis=0), case.y, case.weights)
        assert gap < np.inf, f"{seed} is infeasible"
        assert has_warned or gap <= 1.1 * model.tol, seed
        assert np.isfinite(values(model, case.layout(case.X))).all(), seed
    with capsys.disabled():
        print(f"\n{CASES} problems; ended in a warning: {warned}")


#: These sizes send a few hundred rows down the paths of tens of thousands.
MINIATURE = Sizes(tile_bytes=2**15, large=150, tall=500, cluster_rows=16, upcast_values=2**15)


def draw_tame(seed):
    """Return a tame machine, and repeated rows whose entries may be costly enough to be stored."""
    random, name = np.random.RandomState(seed), MACHINES[seed % 5]
    X, y = data_for(name, random.randint(300, 700), k=random.choice([2, 4]))
    extra = random.randn(len(X), random.choice([0, 20, 60]))
    X = np.c_[X, 0.2 * extra * (random.rand(*extra.shape) < random.choice([1, 0.1]))]
    rows = random.randint(len(X), size=len(X))
    parameters = {"gamma": 10 ** random.uniform(-1, 0), "cache_size": random.choice([0.1, 50])}
    model = machine(name, shrinking=bool(random.rand() < 0.8), **parameters)
    return forced(model, float32=True, sizes=MINIATURE), X[rows], y[rows]


def test_large_problems_in_miniature_keep_the_promise():
    for seed in range(CASES // 5):
        model, X, y = draw_tame(seed)
        assert kkt_gap(model.fit(X, y), X, y) <= 1.1 * model.tol, seed


def add_awkward_rows(random, X):
    """Move some rows far away or repeat them, and return weights that may be extreme."""
    count, width = X.shape
    if random.rand() < 0.6:  # a small cluster, so far off that float32 blurs it
        far = random.choice(count, random.randint(5, 40), replace=False)
        X[far] = X[far[0]] + (X[far] - X[far[0]]) // 8 + 2 * random.randn(len(far), width)
        X[far, 0] += np.round(10 ** random.uniform(2, 4.3))
    if random.rand() < 0.3:
        X[random.randint(count)] *= 10 ** random.randint(1, 7)
    if random.rand() < 0.4:
        copies = random.choice(count, count // random.choice([2, 10]), replace=False)
        X[copies] = X[random.choice(copies[: random.choice([1, 5])], len(copies))]
    weights = np.ones(count)
    if random.rand() < 0.4:
        weights[random.choice(count, 12)] = 10 ** random.uniform(-6, 3, 12)
    return weights


def draw_awkward(seed):
    """Return a machine and its data: a local kernel, rows of pixels, or an ordinary table."""
    random, name = np.random.RandomState(seed), MACHINES[seed % 5]
    count, kind = random.randint(400, 900), seed % 3
    if kind == 0:
        X, gamma = random.uniform(0, count**0.5 * 1.2, (count, 2)), 1.0
    elif kind == 1:
        X, gamma = random.randint(64, size=(count, 130)).astype(float), 1e-5
    else:
        X, gamma = random.randn(count, random.choice([3, 12])), 0.2
    y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + 0.4 * random.randn(count)
    weights = add_awkward_rows(random, X)
    X = X.round() if kind == 1 else X
    parameters = {"gamma": gamma, "cache_size": random.choice([0.1, 50])}
    if name in ("SVC", "SVR", "NuSVR"):
        parameters["C"] = 10 ** random.uniform(-0.5, 1.5)
    y = y if "SVR" in name else (y > 0) * 1
    if name == "NuSVC":
        totals = np.bincount(y, weights)
        parameters["nu"] = 1.6 * totals.min() / totals.sum()
    return machine(name, **parameters), X, y, weights


def keeps_promise(model, X, y, weights):
    """Whether a fit meets `tol`. Only a nu-SVC may warn instead, since its margin may vanish."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y, weights)
    if heard:
        return type(model).__name__ == "NuSVC"
    return kkt_gap(model, X, y, weights) <= 1.1 * model.tol


def test_far_clusters_outliers_copies_and_extreme_weights_keep_the_promise(capsys):
    for seed in range(CASES // 2):
        model, X, y, weights = draw_awkward(seed)
        paths = {"local": seed % 3 == 0, "integer_levels": True, "sizes": MINIATURE}
        assert keeps_promise(forced(model.set_params(verbose=True), **paths), X, y, weights), seed
    said = "".join(capsys.readouterr())
    assert "near each other" in said and "16-bit integers" in said


def draw_strategy(random):
    """Leave about half of the switches to the rules, and force the rest either way."""
    switches = {name: random.choice([None, None, True, False]) for name in SWITCHES}
    switches["pivots"] = None  # without them, a hard problem may rightly end in a warning
    # At the usual sizes these problems are small, and so go to the batch.
    return Strategy(**switches, sizes=MINIATURE if random.rand() < 0.75 else Sizes())


def draw_for_any_path(seed):
    model, X, y, weights = draw_awkward(seed)
    if seed % 4 == 3:  # the rescues need a linear kernel, or a huge C
        X, weights = np.random.RandomState(seed).randn(len(X), 2) + 0.2 * y[:, None], None
        if hasattr(model, "C"):
            model.set_params(**{"C": 1e6, "gamma": 0.1} if seed % 8 == 7 else {"C": 300})
        model.set_params(kernel="rbf" if seed % 8 == 7 else "linear")
    if type(model).__name__ == "SVC" and seed % 2 == 0:
        y = y + 2 * (np.arange(len(y)) % 4)
    return model.set_params(verbose=True), X, y, weights


#: What `verbose` says on each path that it can tell from the others.
PATHS = [
    "in float32 from dense rows",
    "in float64 from dense rows",
    "from sparse rows",
    "16-bit integers",
    "near each other",
    "once, and stored",
    "as they are needed",
    "in one compiled call",
    "goes on in float64",
    "Sweeps",
    "subsample",
    "spread over the data",
    "made of neighbours",
    "Coordinate descent",
    "on the features takes over",
    "on approximate features",
    "pivots",
]


def test_any_strategy_keeps_the_promise(capsys):
    unreached = PATHS
    for seed in range(max(CASES, 150)):
        model, X, y, weights = draw_for_any_path(seed)
        strategy = draw_strategy(np.random.RandomState(seed))
        assert keeps_promise(forcing(model, strategy), X, y, weights), (seed, strategy)
        said = "".join(capsys.readouterr())
        unreached = [path for path in unreached if path not in said]
        if seed >= CASES and not unreached:  # even a short run goes on until it has seen them all
            break
    assert not unreached


def test_any_route_keeps_the_promise_of_the_same_predictions():
    taken = set()
    for seed in range(CASES // 3):
        random, (model, X, y) = np.random.RandomState(seed), draw_tame(seed)
        model.set_params(kernel="linear" if seed % 4 == 0 else "rbf", tol=0.01)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(X, y)
        X = X + 0.1 * random.randn(*X.shape)
        predictor_of(model._model, Routes(False, False, False, False))
        wanted = values(model, X), model.predict(X)
        predictor = predictor_of(model._model, Routes(*(random.rand(4) < 0.6).tolist(), MINIATURE))
        taken.add(predictor.route(len(X), True).name)
        for found, plain in zip((values(model, X), model.predict(X)), wanted):
            np.testing.assert_allclose(found, plain, rtol=0, atol=1e-9, err_msg=str(seed))
    assert taken == {"hyperplanes", "near vectors", "all vectors", "float32 votes"}


@pytest.mark.parametrize("seed", range(12))
def test_any_linear_strategy_keeps_the_promise_of_one_optimum(seed):
    name, kind = ("SVC", LinearSVC) if seed % 2 else ("SVR", LinearSVR)
    losses = ["hinge", "squared_hinge"] if seed % 2 else ["epsilon_insensitive"] * 2
    X, y = data_for(name, [20, 300][seed % 4 // 2], [3, 12, 40][seed % 3], seed=seed)
    model = kind(loss=losses[seed // 6], tol=1e-9, max_iter=10**5, random_state=0)
    wanted = model.fit(X, y).coef_
    for switches in itertools.product([False, True], [1, 1000], [False, True]):
        found = forcing(model, LinearStrategy(*switches)).fit(X, y).coef_
        np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_searches_in_miniature_keep_the_promise():
    for seed in range(CASES // 10):
        model, X, y = draw_tame(seed)
        train, test = np.arange(len(X) - 50), np.arange(len(X) - 50, len(X))

        def gap(fitted, *_, X=X[train], y=y[train]):
            return kkt_gap(fitted, X, y)

        grid = {"C": [0.5, 2, 8]} if hasattr(model, "C") else {"nu": [0.5, 0.4, 0.3]}
        search = GridSearch(model, grid, cv=[(train, test)], scoring=gap, refit=False).fit(X, y)
        assert search.cv_results_["mean_test_score"].max() <= 1.1 * model.tol, seed


@pytest.mark.parametrize("seed", range(60))
def test_n_jobs_changes_no_bit(seed):
    case = draw(seed)
    alone, threaded = case.fit(n_jobs=1)[0], case.fit(n_jobs=3)[0]
    np.testing.assert_array_equal(values(alone, case.X), values(threaded, case.X))


@pytest.mark.parametrize("change", ["permute", "shift", "layout"])
@pytest.mark.parametrize("seed", range(1000, 1030))
def test_the_model_does_not_depend_on_presentation(seed, change):
    case = draw(seed)
    definite = change != "shift" and case.parameters["kernel"] in ("laplacian", "exponential")
    X = case.X if case.well_scaled else (case.X - case.X.mean(axis=0)) / (case.X.std(axis=0) + 1e-9)
    settings = {"tol": 1e-8, "kernel": case.parameters["kernel"] if definite else "rbf"}
    case = case._replace(X=X, parameters=case.parameters | settings, layout=np.array)
    order, shift = np.random.RandomState(0).permutation(len(X)), 1000.0 * (change == "shift")
    weights = None if case.weights is None else case.weights[order]
    other = {
        "permute": case._replace(X=X[order], y=case.y[order], weights=weights),
        "shift": case._replace(X=X + shift),
        "layout": case._replace(layout=scipy.sparse.csc_array),
    }[change]
    (first, warned), (second, _) = case.fit(), other.fit()
    assert not warned or case.name == "NuSVC"
    np.testing.assert_allclose(values(second, X + shift), values(first, X), atol=1e-4)
