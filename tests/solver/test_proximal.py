"""Newton's method on the proximal problem: the same optimum, in far fewer iterations."""

import numpy as np
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC
from fastsvm import kernels as K
from fastsvm._gram.binding import bind
from fastsvm._gram.kernel_matrix import FLOAT64
from fastsvm._shortcuts.proximal.newton import ProximalNewton
from fastsvm._shortcuts.proximal.nystrom import nystrom_features
from fastsvm._solver.problem import VARIABLE, Problem
from tests.reference import MACHINES, blobs, data_for, forced, kkt_gap, machine, solve_qp


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # from older SciPy
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_alone_it_solves_the_general_problem_as_scipy_does(seed, groups):
    random = np.random.RandomState(seed)
    X, variables = random.randn(14, 3), np.zeros(20, VARIABLE)
    variables["row"] = rows = np.arange(20) % 14
    variables["group"], variables["linear_term"] = np.arange(20) % groups, random.randn(20)
    variables["lower"], variables["upper"] = -random.rand(20) * (rows % 3 > 0), 2 * random.rand(20)
    sums, gram = (0.7, -0.4)[:groups], X[rows] @ X[rows].T
    limits = (variables[name] for name in ("linear_term", "lower", "upper", "group"))
    wanted = solve_qp(gram, *limits, np.array(sums))
    method = ProximalNewton(Problem(variables, sums), len(X), lambda _: True)
    assert method.approach_optimum(X, lambda _: 1e-9, 1)
    method.set_gradients()
    np.testing.assert_allclose(variables["coef"], wanted, atol=1e-5)
    gradient = variables["linear_term"] - gram @ variables["coef"]
    np.testing.assert_allclose(variables["gradient"], gradient, atol=1e-12)


@pytest.mark.parametrize("layout", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", MACHINES)
def test_a_linear_kernel_needs_few_entries(name, layout):
    X, y = data_for(name, 9000, 30)
    X = layout((X + (name == "OneClassSVM")) * (np.random.RandomState(0).rand(*X.shape) < 0.2))
    weights = np.random.RandomState(1).randint(3, size=len(y))
    model = machine(name, kernel="linear").fit(X, y, weights)
    assert kkt_gap(model, X, y, weights) <= 1.1e-3
    assert model.fit_stats_.kernel_evaluations < 0.5 * len(y) * len(model.support_)


def test_iterations_do_not_grow_with_c_or_the_scale():
    X, y = blobs(6000, 5, sep=0.5)
    for C, scale in (1, 1), (1e4, 1), (100, [1, 300, 1, 0.01, 50]):
        model = SVC(kernel="linear", C=C).fit(X * scale, y)
        assert model.n_iter_[0] < 30_000
        assert kkt_gap(model, X * scale, y) <= 1.1e-3


def test_a_huge_c_starts_from_approximate_features():
    X, y = blobs(2500, 2, sep=0.7)
    started = SVC(C=1e6, gamma=0.5).fit(X, y)
    plain = forced(SVC(C=1e6, gamma=0.5), on_approximate_features=False).fit(X, y)
    assert kkt_gap(started, X, y) <= 1.1e-3
    assert started.n_iter_[0] < 0.5 * plain.n_iter_[0]
    assert np.mean(started.predict(X) == plain.predict(X)) >= 0.995


def test_a_limit_that_falls_within_it_leaves_a_feasible_model():
    X, y = blobs(9000, 5, sep=0.5)
    limit = int(SVC(kernel="linear", C=100).fit(X, y).n_iter_[0]) - 5
    with pytest.warns(fastsvm.ConvergenceWarning, match="max_iter"):
        model = SVC(kernel="linear", C=100, max_iter=limit).fit(X, y)
    assert model.n_iter_[0] == limit
    assert kkt_gap(model, X, y) == pytest.approx(model.fit_stats_.kkt_gap, rel=0.01)


def test_nystrom_features_reproduce_the_kernel_or_are_refused():
    X, ids = np.random.RandomState(0).rand(600, 2), np.arange(600)

    def features(kernel):
        return nystrom_features(bind(kernel._formula(), X, FLOAT64), ids, ids[:200], 1e-8, 2)

    Z = features(K.RBF(2.0))
    assert Z.shape[1] < 192
    np.testing.assert_allclose(Z @ Z.T, K.RBF(2.0)(X), atol=1e-5)
    assert features(K.RBF(1e4)) is None and features(K.Sigmoid(3.0, -1.0)) is None
