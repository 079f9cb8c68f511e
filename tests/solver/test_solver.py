import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC, SVR
from fastsvm import kernels as K
from fastsvm._data.checks import check_matrix
from fastsvm._gram.binding import bind
from fastsvm._gram.costs import SIZES
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64
from fastsvm._runtime.monitor import Monitor, Outcome
from fastsvm._shortcuts import pivots
from fastsvm._solver import certificate, driver, selection, smo
from fastsvm._solver.exact import exact_sums
from fastsvm._solver.formulations import CClassification
from fastsvm._solver.hooks import Everywhere
from fastsvm._solver.kkt import kkt_state
from fastsvm._solver.method import Method
from fastsvm._solver.problem import VARIABLE, Problem, Settings, Work
from tests.reference import (
    MACHINES,
    blobs,
    data_for,
    forced,
    kkt_gap,
    machine,
    plain_kernel,
    solve_qp,
    values,
)

#: The proximal method and pivots would hide what SMO and float32 rows do by themselves.
SMO_ALONE = {"pivots": False, "on_features": False, "on_approximate_features": False}


def core_solver(kernel, X, settings):
    """Return a solver with no shortcut."""
    method = Method(bind(kernel._formula(), X, FLOAT64), SIZES, in_float64=None)
    return driver.Solver(method, settings, Monitor())


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_the_general_problem_against_scipy(seed, groups):
    random = np.random.RandomState(seed)
    X, variables = random.randn(14, 3), np.zeros(20, VARIABLE)
    variables["row"] = rows = np.arange(20) % 14  # six rows have two variables
    variables["group"], variables["linear_term"] = np.arange(20) % groups, random.randn(20)
    variables["gradient"] = variables["linear_term"]
    variables["lower"], variables["upper"] = -random.rand(20) * (rows % 3 > 0), 2 * random.rand(20)
    sums, gram = (0.7, -0.4)[:groups], plain_kernel("rbf", 0.5)(X[rows], X[rows])
    limits = (variables[name] for name in ("linear_term", "lower", "upper", "group"))
    wanted = solve_qp(gram, *limits, np.array(sums))
    solver = core_solver(K.RBF(0.5), X, Settings(tol=1e-9))
    solution = solver.solve(Problem(variables, sums), Work())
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
def test_shrinking_reaches_the_same_optimum(name):
    X, y = data_for(name, 6000)
    shrunk, plain = (
        machine(name, gamma=1.0, tol=1e-4, shrinking=s).fit(X, y) for s in (True, False)
    )
    assert max(kkt_gap(shrunk, X, y), kkt_gap(plain, X, y)) <= 1.1e-4
    np.testing.assert_allclose(values(shrunk, X[:500]), values(plain, X[:500]), atol=2e-3)


def test_shrinking_saves_kernel_entries():
    X, y = data_for("SVR", 6000)
    settings = {"C": 10, "gamma": 1.0, "cache_size": 1}
    shrunk, plain = (machine("SVR", shrinking=s, **settings).fit(X, y) for s in (True, False))
    assert shrunk.fit_stats_.kernel_evaluations < 0.8 * plain.fit_stats_.kernel_evaluations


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
    decompose, both, arrived = driver._decompose, threading.Barrier(2), set()

    def decompose_together(*arguments):
        if threading.get_ident() not in arrived:  # so that both caches exist at once
            arrived.add(threading.get_ident())
            both.wait(120)
        return decompose(*arguments)

    monkeypatch.setattr(driver, "_decompose", decompose_together)

    def peak(cache_size):
        arrived.clear()
        tracemalloc.start()
        SVC(cache_size=cache_size, n_jobs=2).fit(X, y)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found / 2**20

    X, y = blobs(9000, k=4)
    peak(1)  # compiles
    assert 40 < peak(80) - peak(1e-6) < 100


def test_float32_rows_are_rechecked_where_they_would_break_the_promise(monkeypatch):
    X, y = blobs(1500, 8, sep=0.4)
    model = forced(SVC(kernel="poly", gamma=0.2, coef0=1, C=2, tol=1e-4), float32=True, **SMO_ALONE)
    assert kkt_gap(model.fit(X, y), X, y) <= 1.1e-4
    monkeypatch.setattr(certificate.Certificate, "_holds", lambda _: True)
    assert kkt_gap(model.fit(X, y), X, y) > 1.1e-4


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("terms", [0, 1, 47])
def test_exact_gradients_add_up_over_parts_of_the_support(layout, terms):
    random = np.random.RandomState(0)
    X, variables = random.randn(90, 30) * (random.rand(90, 30) < 0.2), np.zeros(90, VARIABLE)
    variables["row"] = rows = random.permutation(90)
    variables["coef"], variables["linear_term"] = random.randn(2, 90)
    source = bind(K.RBF(0.1)._formula(), check_matrix(layout(X)), FLOAT32)
    support, chosen = variables[:terms], variables[40:52]
    gram = np.exp(-0.1 * np.square(X[rows[40:52], None] - X[rows[:terms]]).sum(axis=2))
    method = Method(source, SIZES._replace(upcast_values=700), in_float64=None)
    sums, _ = exact_sums(method, Everywhere(), support, chosen["row"], 0.0, 2)
    np.testing.assert_allclose(sums, gram @ support["coef"], rtol=0, atol=1e-13)


def test_a_tolerance_beyond_float32_is_met():
    X, y = blobs(2500)
    assert kkt_gap(SVC(tol=1e-9).fit(X, y), X, y) <= 1.1e-9


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
@pytest.mark.parametrize("rows", [60, 2500])
def test_pivots_finish_unscaled_problems(name, rows):
    X, y = data_for(name, rows)
    X = X * [1, 1, 3000]
    model = forced(machine(name, kernel="linear"), on_features=False).fit(X, y)
    assert kkt_gap(model, X, y) <= 1.1e-3
    forced(model, **SMO_ALONE)
    with pytest.warns(fastsvm.ConvergenceWarning):  # SMO alone is nowhere near by then
        model.set_params(max_iter=2 * model.fit_stats_.iterations).fit(X, y)


def test_pivots_take_over_early_if_the_free_variables_fit_in_a_working_set():
    X, y = blobs(2000, 5, sep=0.5)
    early = SVC(C=5000).fit(X, y)
    late = forced(SVC(C=5000), early_pivots=False).fit(X, y)
    assert early.n_iter_[0] < late.n_iter_[0] / 3
    assert max(kkt_gap(early, X, y), kkt_gap(late, X, y)) <= 1.1e-3


def test_a_basis_starts_with_the_held_free_variables_that_others_do_not_explain():
    variables, root = (
        np.zeros(6, VARIABLE),
        np.random.RandomState(0).randn(5, 5)[[0, 1, 2, 3, 0, 4]],
    )
    variables["upper"], variables["coef"], variables["group"][2] = 2, [1, 2, 1, 1, 1, 1], 1
    gram, slots, basis = root @ root.T, np.array([2, 0, 3, -1, 1, 4, 5]), pivots.Basis.empty(6)
    pivots.join_free(smo.Tile(np.arange(6), slots, gram[[1, 4, 0, 2, 5]], 8), variables, basis, 0.5)
    members = basis.members[: basis.members[-1]]
    assert members.tolist() == [0, 2, 5]
    factor, groups = np.tril(basis.factor[:3, :3]), variables["group"][members]
    hessian = gram[np.ix_(members, members)] + 0.5 * (groups[:, None] == groups)
    np.testing.assert_allclose(factor @ factor.T, hessian, atol=1e-12)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_the_largest_gamma_gives_the_identity_matrix(kernel):
    X, y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2
    model = SVC(kernel=kernel, gamma=np.finfo(float).max, C=2).fit(X, y)
    assert model.decision_function(X) == pytest.approx(2 * y - 1, abs=1e-3)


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
    for short, bias in (1e-16, -1.0), (1e-6, 1.0):
        variables["coef"] = [0.1 - short, 0.1, -0.1, -0.1]
        assert kkt_state(variables, 0).bias == bias


def test_conjugate_directions_save_iterations_at_a_large_c():
    X, y = blobs(5000, 6, sep=0.6)
    conjugate, plain = (
        forced(SVC(C=300, gamma=0.1), conjugate=is_on, **SMO_ALONE).fit(X, y)
        for is_on in (True, False)
    )
    assert conjugate.n_iter_[0] < 0.7 * plain.n_iter_[0]
    assert max(kkt_gap(conjugate, X, y), kkt_gap(plain, X, y)) <= 1.1e-3


@pytest.mark.parametrize("name", MACHINES)
def test_small_problems_shrink_to_the_same_optimum(name):
    X, y = data_for(name, 1500)
    settings = {"gamma": 0.5, "tol": 1e-7} | ({"C": 20} if hasattr(machine(name), "C") else {})
    shrunk, plain = (machine(name, shrinking=s, **settings).fit(X, y) for s in (True, False))
    assert kkt_gap(shrunk, X, y) <= 1.1e-7
    np.testing.assert_allclose(values(shrunk, X), values(plain, X), atol=1e-4)


def test_a_solver_that_gets_nowhere_is_stopped_long_before_the_iteration_limit(monkeypatch):
    monkeypatch.setattr(smo, "optimise", lambda *arguments: arguments[-2])  # spends its budget
    monkeypatch.setattr(pivots, "pivot", lambda *_: 0)
    with pytest.warns(fastsvm.ConvergenceWarning, match="no longer making useful progress"):
        assert SVC(shrinking=False).fit(*blobs(4500)).n_iter_[0] < 2_000_000


def test_a_subsample_starts_a_mostly_bounded_problem_well():
    X, y = blobs(20_000, 4, sep=0.5)
    started = SVC().fit(X, y).fit_stats_
    assert started.iterations < 0.9 * forced(SVC(), subsample=False).fit(X, y).fit_stats_.iterations


def test_neighbourhoods_spare_moves_where_many_variables_are_free():
    X = np.random.default_rng(0).normal(size=(7000, 7))
    y = np.sin(X).sum(axis=1) + 0.3 * np.random.default_rng(1).normal(size=len(X))
    local, alone = (SVR(C=10, gamma=0.25, n_jobs=n).fit(X, y) for n in (2, 1))
    np.testing.assert_array_equal(local.dual_coef_, alone.dual_coef_)
    assert kkt_gap(local, X, y) <= 1.1e-3
    plain = forced(SVR(C=10, gamma=0.25), neighbourhood_sets=False).fit(X, y)
    near, far = (m.fit_stats_.cache_hits + m.fit_stats_.cache_misses for m in (local, plain))
    assert near < 0.8 * far


def test_spread_working_sets_spare_rounds_where_few_variables_move(monkeypatch):
    X, y = blobs(20_000, 4, sep=0.5)
    rounds, learn = [], selection.Selection.learn

    def counted(*arguments):
        rounds[-1] += 1
        learn(*arguments)

    monkeypatch.setattr(selection.Selection, "learn", counted)
    for is_on in None, False:
        rounds.append(0)
        assert kkt_gap(forced(SVC(C=10), spread_sets=is_on).fit(X, y), X, y) <= 1.1e-3
    assert rounds[0] < 0.7 * rounds[1]


def test_problems_on_other_rows_do_not_share_a_cache():
    X, y = blobs(600)
    solver = core_solver(K.RBF(), X, Settings())
    for rows in np.arange(300), np.arange(300, 600):
        variables = CClassification().variables(rows, 2.0 * y[rows] - 1, np.ones(300))
        found = solver.solve(Problem(variables), Work()).variables
        wanted = found["linear_term"] - plain_kernel("rbf", 1)(X[rows], X[rows]) @ found["coef"]
        np.testing.assert_allclose(found["gradient"], wanted, atol=1e-10)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR"])
def test_a_small_text_problem_is_certified_without_recomputing(name):
    random = np.random.RandomState(0)
    X = scipy.sparse.random(600, 3000, 0.01, "csr", random_state=random)
    y = (X @ random.randn(3000) > 0) * 1
    one, three = (machine(name, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert kkt_gap(one, X, y) <= 1.1e-3
    stats = one.fit_stats_
    # A classifier reads one stored triangle in place. A regressor copies rows for its variables.
    wanted = stats.cache_misses * 1200 if name == "SVR" else 600 * 601 // 2
    assert stats.kernel_evaluations == wanted
    np.testing.assert_array_equal(one.dual_coef_.toarray(), three.dual_coef_.toarray())
