import numpy as np
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC
from fastsvm import kernels as K
from fastsvm._data.checks import check_matrix
from fastsvm._gram import interface
from fastsvm._gram.interface import FLOAT32, FLOAT64
from fastsvm._gram.source import bind
from fastsvm._solver import level, newton, precision, smo
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import VARIABLE, Outcome, Problem, Settings
from fastsvm._solver.solver import Solver
from fastsvm._solver.state import survey
from tests.reference import (
    MACHINES,
    blobs,
    data_for,
    kkt_gap,
    machine,
    plain_kernel,
    solve_qp,
    values,
)


@pytest.fixture
def levels(monkeypatch):
    """Records the kind, size and precision of every level that is made."""
    made, original = [], level.Level.__init__

    def record(self, block, variables, *rest):
        made.append((type(self).__name__, len(variables), block.source.dtype))
        original(self, block, variables, *rest)

    monkeypatch.setattr(level.Level, "__init__", record)
    return made


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_the_general_problem_against_scipy(seed, groups):
    random = np.random.RandomState(seed)
    X, variables = random.randn(14, 3), np.zeros(20, VARIABLE)
    variables["row"] = rows = np.arange(20) % 14  # six rows have two variables
    variables["group"], variables["target"] = np.arange(20) % groups, random.randn(20)
    variables["gradient"] = variables["target"]
    variables["lower"], variables["upper"] = -random.rand(20) * (rows % 3 > 0), 2 * random.rand(20)
    sums, gram = (0.7, -0.4)[:groups], plain_kernel("rbf", 0.5)(X[rows], X[rows])
    limits = (variables[name] for name in ("target", "lower", "upper", "group"))
    wanted = solve_qp(gram, *limits, np.array(sums))
    solver = Solver(bind(K.RBF(0.5)._formula(), X, FLOAT64), Settings(tol=1e-9), Monitor())
    solution = solver.solve(Problem(variables, sums))
    assert solution.outcome == Outcome.CONVERGED
    np.testing.assert_allclose(solution.variables["coef"], wanted, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_svc_against_scipy(seed):
    X, y = blobs(30, seed=seed)
    signs, model = 2.0 * y - 1, SVC(C=3, gamma=0.5, tol=1e-9).fit(X, y)
    box = np.minimum(3 * signs, 0), np.maximum(3 * signs, 0)
    wanted = solve_qp(plain_kernel("rbf", 0.5)(X, X), signs, *box, np.zeros(30), np.zeros(1))
    found = np.zeros(30)
    found[model.support_] = model.dual_coef_[0]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_with_no_free_vector_the_intercept_is_the_middle_of_its_interval():
    X, y = np.array([[0.0], [1.0], [4.0], [7.0]]), [0, 0, 1, 1]
    model = SVC(kernel="linear", C=0.001).fit(X, y)
    assert model.coef_[0, 0] == pytest.approx(0.01)
    assert model.intercept_[0] == pytest.approx(((-1 - 0.0) + (1 - 0.07)) / 2)


@pytest.mark.parametrize("name", MACHINES)
def test_blocks_and_shrinking_are_used_and_reach_the_same_optimum(name, levels):
    X, y = data_for(name, 6000)
    shrunk = machine(name, gamma=1.0, tol=1e-4).fit(X, y)
    top = ("CachedLevel", 12000 if "SVR" in name else 6000, FLOAT32)
    assert min(size for _, size, _ in levels[levels.index(top) :]) <= top[1] / 2
    levels.clear()
    plain = machine(name, gamma=1.0, tol=1e-4, shrinking=False).fit(X, y)
    assert levels[-1] == top
    assert max(kkt_gap(shrunk, X, y), kkt_gap(plain, X, y)) <= 1.1e-4
    np.testing.assert_allclose(values(shrunk, X[:500]), values(plain, X[:500]), atol=2e-3)


@pytest.mark.parametrize(
    ("features", "layout"), [(3, np.array), (120, np.array), (60, scipy.sparse.csr_array)]
)
@pytest.mark.parametrize("classes", [2, 4])
def test_neither_threads_nor_the_cache_change_a_bit(features, layout, classes):
    X, y = blobs(5000, features, classes, sep=2 / features**0.5)
    X = layout(X * (abs(X) > 1.3) if layout is not np.array else X)
    reference = SVC(n_jobs=1, cache_size=40).fit(X, y)
    for n_jobs, cache_size in (2, 40), (5, 3), (3, 1e-6):
        model = SVC(n_jobs=n_jobs, cache_size=cache_size).fit(X, y)
        np.testing.assert_array_equal(model.decision_function(X), reference.decision_function(X))
    assert (
        model.fit_stats_.kernel_evaluations > reference.fit_stats_.kernel_evaluations or classes > 2
    )


def test_the_caches_of_all_threads_share_cache_size(monkeypatch):
    sizes, original = [], level.CachedLevel.__init__

    def record(self, block, variables, groups, work, memory, threads):
        sizes.append(memory.nbytes)
        original(self, block, variables, groups, work, memory, threads)

    monkeypatch.setattr(level.CachedLevel, "__init__", record)
    SVC(cache_size=4, n_jobs=2).fit(*blobs(8000, k=4))
    assert max(sizes) == 2 * 2**20


def test_float32_rows_are_rechecked_where_they_would_break_the_promise(levels):
    X, y = blobs(3000, 8, sep=0.4)
    model = SVC(kernel="poly", gamma=0.2, coef0=1, C=1).fit(X, y)
    assert levels[0][2] == FLOAT32
    assert kkt_gap(model, X, y) <= 1.1e-3


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("terms", [0, 1, 47])
def test_exact_gradients_add_up_over_parts_of_the_support(monkeypatch, layout, terms):
    monkeypatch.setattr(interface, "_WIDENED_VALUES", 700)
    random = np.random.RandomState(0)
    X, variables = random.randn(90, 30) * (random.rand(90, 30) < 0.2), np.zeros(90, VARIABLE)
    variables["row"] = rows = random.permutation(90)
    variables["coef"], variables["target"] = random.randn(2, 90)
    source = bind(K.RBF(0.1)._formula(), check_matrix(layout(X)), FLOAT32)
    support, chosen = variables[:terms], variables[40:52]
    gram = np.exp(-0.1 * np.square(X[rows[40:52], None] - X[rows[:terms]]).sum(axis=2))
    exact = precision._exact_gradients(source, support, chosen, 2)
    np.testing.assert_allclose(exact, chosen["target"] - gram @ support["coef"], rtol=0, atol=1e-13)


def test_tight_tolerances_use_float64(levels):
    X, y = blobs(2500)
    assert kkt_gap(SVC(tol=1e-9).fit(X, y), X, y) <= 1.1e-9
    assert {dtype for *_, dtype in levels} == {FLOAT64}


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
@pytest.mark.parametrize("rows", [60, 2500])
def test_newton_pivots_finish_unscaled_problems(name, rows, monkeypatch):
    calls, original = [], newton.pivot
    monkeypatch.setattr(newton, "pivot", lambda *arguments: calls.append(1) or original(*arguments))
    X, y = data_for(name, rows)
    X = X * [1, 1, 3000]
    assert kkt_gap(machine(name, kernel="linear").fit(X, y), X, y) <= 1.1e-3
    assert calls


@pytest.mark.parametrize("rows", [100, 4000])
@pytest.mark.parametrize("limit", [{"max_iter": 7}, {"max_iter": 0}, {"max_time": 0}])
def test_limits_leave_a_feasible_model_and_a_warning(rows, limit):
    X, y = blobs(rows)
    with pytest.warns(fastsvm.ConvergenceWarning, match=next(iter(limit))):
        model = SVC(**limit).fit(X, y)
    assert model.n_iter_[0] == model.fit_stats_.iterations == limit.get("max_iter", 0)
    assert (model.fit_status_, model.fit_stats_.converged) == (1, False)
    assert kkt_gap(model, X, y) == pytest.approx(model.fit_stats_.kkt_gap, abs=1e-4)
    assert model.predict(X).shape == (rows,)


@pytest.mark.parametrize("seed", range(25))
def test_a_warm_start_leaves_no_residue_to_pin_the_intercept(seed):
    """With equal classes and a small C every vector is at its bound, so b has a wide interval."""
    X, y = blobs(60, seed=seed)
    weights = np.random.RandomState(seed).uniform(0.01, 0.9, 60)
    warm = SVC(C=0.1, gamma=2, tol=1e-8, warm_start=True).fit(X, y, weights).fit(X, y)
    cold = SVC(C=0.1, gamma=2, tol=1e-8).fit(X, y)
    assert warm.intercept_ == pytest.approx(cold.intercept_, abs=1e-6)


def test_a_lone_free_variable_is_put_on_its_bound_only_if_it_is_rounding():
    variables = np.zeros(4, VARIABLE)
    variables["upper"], variables["lower"] = [0.1, 0.1, 0, 0], [0, 0, -0.1, -0.1]
    variables["gradient"] = [1.0, 2.0, -3.0, -4.0]
    for short, level_wanted in (1e-16, -1.0), (1e-6, 1.0):
        variables["coef"] = [0.1 - short, 0.1, -0.1, -0.1]
        assert survey(variables, 0).level == level_wanted


def test_conjugate_directions_save_iterations_at_a_large_c(monkeypatch):
    X, y = blobs(5000, 6, sep=0.6)
    conjugate = SVC(C=300, gamma=0.1).fit(X, y)
    monkeypatch.setattr(smo, "plain_iterations", lambda *_: 2**40)
    plain = SVC(C=300, gamma=0.1).fit(X, y)
    assert conjugate.n_iter_[0] < 0.7 * plain.n_iter_[0]
    assert max(kkt_gap(conjugate, X, y), kkt_gap(plain, X, y)) <= 1.1e-3


@pytest.mark.parametrize("name", MACHINES)
def test_small_problems_shrink_to_the_same_optimum(name):
    X, y = data_for(name, 1500)
    settings = {"gamma": 0.5, "tol": 1e-7} | ({"C": 20} if hasattr(machine(name), "C") else {})
    shrunk, plain = (machine(name, shrinking=s, **settings).fit(X, y) for s in (True, False))
    assert kkt_gap(shrunk, X, y) <= 1.1e-7
    np.testing.assert_allclose(values(shrunk, X), values(plain, X), atol=1e-4)
