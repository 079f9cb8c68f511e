"""`explain` against the definition of Shapley values, summed over all sets of features."""

import importlib.util
import itertools
import math

import numpy as np
import pytest
import scipy.sparse

import fastsvm
from fastsvm import SVC, SVR, LinearSVC, LinearSVR, explain
from tests.reference import MACHINES, blobs, data_for, machine, run_python, values


def brute_force(function, X, background):
    count = X.shape[1]
    found = np.zeros(X.shape + function(X).shape[1:])
    for members in itertools.product([False, True], repeat=count):
        mixed = np.where(members, X[:, None], background).reshape(-1, count)
        worth = function(mixed).reshape(len(X), len(background), *found.shape[2:]).mean(axis=1)
        for feature, is_member in enumerate(members):
            share = 1 / (count * math.comb(count - 1, sum(members) - is_member))
            found[:, feature] += (share if is_member else -share) * worth
    return found


def assert_exact(model, X, background, layout=np.asarray):
    result = explain(model, layout(X), layout(background))
    wanted = brute_force(lambda rows: values(model, rows), X, background)
    np.testing.assert_allclose(result.values, wanted, rtol=0, atol=1e-6)
    outputs = result.values.sum(axis=1) + result.base_values
    np.testing.assert_allclose(outputs, values(model, X), rtol=0, atol=1e-6)
    return result


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
@pytest.mark.parametrize("name", MACHINES)
def test_every_machine(name, kernel):
    X, y = data_for(name, d=5)
    result = assert_exact(machine(name, kernel=kernel).fit(X, y), X[:4], X[2:9])
    assert result.feature_names == ["x0", "x1", "x2", "x3", "x4"] and result.output_names is None
    np.testing.assert_array_equal(result.data, X[:4])


@pytest.mark.parametrize("seed", range(24))
def test_any_gamma_width_and_layout(seed):
    random = np.random.RandomState(seed)
    X, y = blobs(50, random.randint(1, 10), random.randint(2, 5), seed=seed)
    X *= random.rand(*X.shape) < random.choice([0.3, 1])
    layout = [np.asarray, scipy.sparse.csr_array][seed % 2]
    parameters = {"kernel": random.choice(["rbf", "laplacian"]), "C": 10 ** random.uniform(-1, 3)}
    model = machine("SVC", gamma=10.0 ** (seed % 12 - 6), **parameters).fit(layout(X), y)
    assert_exact(model, X[:3], X[2 : random.randint(3, 12)], layout)


@pytest.mark.parametrize("gamma", [1e-3, 0.02, 0.5, 30])
def test_values_of_many_features_sum_to_the_output(gamma):
    X, y = blobs(80, 300, sep=0.2)
    model = SVC(gamma=gamma, C=100).fit(X, y)
    result = explain(model, X[:5], X[3:20])
    np.testing.assert_allclose(
        result.values.sum(axis=1) + result.base_values, model.decision_function(X[:5]), atol=1e-6
    )


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_linear_machines(layout):
    X, y = blobs(60, 4, 3)
    assert assert_exact(LinearSVC().fit(X, y), X[:3], X[3:], layout).output_names == ["0", "1", "2"]
    assert_exact(LinearSVC().fit(X, y > 0), X[:3], X[3:], layout)
    assert_exact(LinearSVR().fit(X, y), X[:3], X[3:], layout)


def test_pairs_labels_and_targets_are_named():
    X, y = blobs(60, 3, 3)
    model = machine("SVC").fit(X, np.array(["cat", "dog", "eel"])[y])
    names = assert_exact(model, X[:2], X[:9]).output_names
    assert names == ["cat vs dog", "cat vs eel", "dog vs eel"]
    for estimator, noun in (SVC, "label"), (LinearSVC, "label"), (SVR, "target"):
        result = assert_exact(estimator().fit(X, (X[:, :2] > 1) * 1), X[:2], X[:9])
        assert result.output_names == [f"{noun} 0", f"{noun} 1"]


def test_compressed_and_loaded_models(tmp_path):
    X, y = blobs(200, 3, 3)
    model = machine("SVC").fit(X, y)
    assert_exact(fastsvm.compress(model, X, 9), X[:2], X[:9])
    fastsvm.save(SVC().fit(X, y > 0), tmp_path / "model", format="libsvm")
    assert_exact(fastsvm.load(tmp_path / "model"), X[:2], X[:9])


def test_threads_change_no_bit():
    X, y = blobs(900, 12, 3, sep=0.3)
    model = SVC().fit(X, y)
    one, three = (explain(model.set_params(n_jobs=n), X[:5], X[:20]).values for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize(
    ("kernel", "name"), [("poly", "Polynomial"), ("sigmoid", "Sigmoid"), ("chi2", "ChiSquared")]
)
def test_other_kernels_are_refused_by_name(kernel, name):
    X, y = blobs()
    with pytest.raises(ValueError, match=f"not {name}"):
        explain(SVC(kernel=kernel).fit(abs(X), y), abs(X), abs(X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.zeros((0, 2)), "0 sample"), (np.ones((3, 5)), "5 features"), ([[1, np.nan]], "NaN")],
)
def test_bad_rows_are_refused(rows, message):
    X, y = blobs()
    for model, arguments in itertools.product([SVC(), LinearSVC()], [(rows, X), (X, rows)]):
        with pytest.raises(ValueError, match=message):
            explain(model.fit(X, y), *arguments)


def test_a_result_too_large_to_hold_is_refused_at_once():
    X = scipy.sparse.eye_array(400, 1_000_000, format="csr")
    with pytest.raises(ValueError, match="Explain fewer rows at a time"):
        explain(SVC().fit(X, np.arange(400) % 2), X, X)


def test_the_result_drives_the_plots_of_shap():
    if not importlib.util.find_spec("shap"):
        pytest.skip("shap is not installed")
    code = """
        import matplotlib; matplotlib.use("agg")
        import numpy as np, fastsvm, shap
        X = np.random.RandomState(0).randn(90, 4)
        result = fastsvm.explain(fastsvm.SVR().fit(X, X[:, 2]), X, X[:20])
        shap.plots.waterfall(result[0], show=False)
        shap.plots.beeswarm(result, show=False)
        shap.plots.scatter(result[:, "x2"], show=False)
        matplotlib.pyplot.figure()
        print(shap.plots.bar(result, show=False).get_yticklabels()[0].get_text())
        pairs = fastsvm.explain(fastsvm.SVC().fit(X, np.arange(90) % 3), X, X[:20])
        print(shap.plots.beeswarm(pairs[:, :, "0 vs 2"], show=False) is not None)
    """
    assert run_python(code) == "x2\nTrue\n"
