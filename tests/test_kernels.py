import pickle

import numba
import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from fastsvm import SVC
from fastsvm import kernels as K
from fastsvm._runtime.monitor import compile_seconds
from tests.reference import MACHINES, blobs, data_for, kkt_gap, machine, plain_kernel, values

X, y = blobs(70, 3)
COMPOSED = 0.5 * K.RBF(2.0) + (K.Linear() / 9 + 1) ** 2 * K.exp(0.1 * K.Linear()) * K.Laplacian(0.3)


def composed(A, B):
    dot = A @ B.T
    rbf = plain_kernel("rbf", 2)(A, B)
    laplacian = plain_kernel("laplacian", 0.3)(A, B)
    return 0.5 * rbf + (dot / 9 + 1) ** 2 * np.exp(0.1 * dot) * laplacian


def gaussian(x, z):
    return np.exp(-0.5 * np.sum((x - z) ** 2))


def test_algebra_on_dense_and_sparse_rows():
    np.testing.assert_allclose(COMPOSED(X, X[:9]), composed(X, X[:9]), rtol=1e-13)
    wide = np.hstack([X, np.zeros((70, 30))])
    np.testing.assert_allclose(COMPOSED(scipy.sparse.csr_array(wide)), composed(X, X), rtol=1e-12)
    assert np.array_equal((np.float64(2) * K.Linear() ** 0 + 0)(X), np.full((70, 70), 2))


@pytest.mark.parametrize(("rows", "features"), [(70, 3), (2500, 3), (9000, 3), (700, 100)])
@pytest.mark.parametrize("name", ["SVC", "NuSVR"])
def test_a_composed_kernel_keeps_the_promise(name, rows, features):
    X, y = data_for(name, rows, features)
    X = X / features**0.5
    assert kkt_gap(machine(name, kernel=COMPOSED).fit(X, y), X, y, kernel=composed) <= 1.1e-3


def test_a_new_composition_of_known_steps_compiles_nothing():
    SVC(kernel=K.RBF() * K.Polynomial()).fit(X, y).predict(X)
    before = compile_seconds()
    assert SVC(kernel=COMPOSED + K.Exponential()).fit(X, y).score(X, y) > 0.9
    assert compile_seconds() == before
    K.Compiled(lambda x, z: x[0] * z[0])
    assert compile_seconds() > before


def test_rbf_is_the_normalised_exponential_of_a_scaled_linear_kernel():
    gram = K.exp(2 * 0.3 * K.Linear())(X)
    norms = np.sqrt(gram.diagonal())
    np.testing.assert_allclose(gram / np.outer(norms, norms), K.RBF(0.3)(X), atol=1e-13)


@pytest.mark.parametrize(
    "expression",
    [
        "-2 * k",
        "k * 0",
        "k + -1",
        "k - k",
        "1 - k",
        "-k",
        "k ** 0.5",
        "k ** -1",
        "k / k",
        "1 / k",
        "k / -3",
    ],
)
def test_what_could_break_definiteness_is_refused(expression):
    with pytest.raises(ValueError, match="positive definite"):
        eval(expression, {"k": K.RBF()})


def test_parameters_nest_copy_and_pickle():
    part = K.RBF(2.0)
    model = SVC(kernel=0.5 * part + part, gamma=99)
    assert repr(model.kernel) == "0.5 * RBF(gamma=2.0) + RBF(gamma=2.0)"
    assert model.get_params()["kernel__k1__k1__constant_value"] == 0.5
    before = model.fit(X, y).decision_function(X)
    model.set_params(kernel__k2__gamma=7)
    assert part.gamma == model.kernel.k1.k2.gamma == 2
    assert clone(model).kernel == model.kernel
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), before)
    with pytest.raises(ValueError, match="'gamma' parameter of RBF"):
        model.set_params(kernel__k2__gamma=-1).fit(X, y)


def test_a_grid_search_reaches_a_kernels_parameters():
    by_object = GridSearchCV(SVC(kernel=K.RBF()), {"kernel__gamma": [0.01, 1, 100]}).fit(X, y)
    by_name = GridSearchCV(SVC(), {"gamma": [0.01, 1, 100]}).fit(X, y)
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (by_object, by_name)))


@pytest.mark.parametrize("name", MACHINES)
def test_a_compiled_function_gives_the_built_in_model(name):
    X, y = data_for(name, 1600 if name == "SVC" else 70)
    model = machine(name, kernel=K.Compiled(gaussian), tol=1e-7).fit(scipy.sparse.csr_array(X), y)
    wanted = values(machine(name, gamma=0.5, tol=1e-7).fit(X, y), X)
    np.testing.assert_allclose(values(pickle.loads(pickle.dumps(model)), X), wanted, atol=1e-5)


def test_compiled_functions_compose_and_may_be_jitted_already():
    kernel = 2 * K.Compiled(numba.njit(gaussian)) + K.Linear()
    np.testing.assert_allclose(kernel(X), (2 * K.RBF(0.5) + K.Linear())(X), atol=1e-13)


def test_faults_in_a_compiled_function():
    def fails(x, z):
        if x[0] > 1:
            raise ArithmeticError("from the kernel")
        return 1.0

    with pytest.raises(TypeError, match="Numba cannot compile <lambda>"):
        K.Compiled(lambda x, z: pickle.dumps(x))
    with pytest.raises(TypeError, match="Numba cannot compile"):
        K.Compiled(lambda x, z: x - z)
    with pytest.raises(ArithmeticError, match="from the kernel"):
        SVC(kernel=K.Compiled(fails)).fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        SVC(kernel=K.Compiled(lambda x, z: np.nan if abs(x[0] - z[0]) == 100 else x[0] * z[0])).fit(
            np.repeat([[0.0], [100.0]], 64, axis=0), np.repeat([0, 1], 64)
        )


def test_the_spectrum_rebuilds_the_gram_matrix_and_exposes_a_sigmoid():
    eigenvalues, vectors = K.spectrum(COMPOSED, X)
    assert np.all(np.diff(eigenvalues) <= 0) and eigenvalues[-1] > 0
    np.testing.assert_allclose(vectors * eigenvalues @ vectors.T, composed(X, X), atol=1e-10)
    assert K.spectrum(K.Sigmoid(2, -1), X)[0][-1] < -1


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda gram: gram.repeat(2, 1)[:, ::2]])
def test_the_spectrum_takes_a_gram_matrix_in_any_memory_order(stored):
    eigenvalues, _ = K.spectrum(lambda A, B: stored(A @ B.T), X)
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(X @ X.T)[::-1], atol=1e-10)


@pytest.mark.parametrize("part", [np.s_[:, :20], np.s_[:20, :20], np.s_[0]])
def test_the_spectrum_refuses_a_result_of_the_wrong_shape(part):
    with pytest.raises(ValueError, match=r"must return shape \(70, 70\)"):
        K.spectrum(lambda A, B: (A @ B.T)[part], X)
