import numpy as np
import pytest
import scipy.sparse

from fastsvm import SVC, SVR, diagnose
from fastsvm._model import model_kernels
from tests.reference import MACHINES, blobs, data_for, kkt_gap, machine, plain_kernel


def planted(rows=200, half_width=0.25):
    """Only the first three rows touch the margins of the hyperplane 0.6 a + 0.8 b = 1."""
    random, y = np.random.RandomState(0), np.arange(rows) % 2
    across, along = (2 * y - 1) * (half_width + random.uniform(0.05, 2, rows)), random.randn(rows)
    across[:3], along[:3] = [-half_width, half_width, -half_width], [-1, 0, 1]
    return np.outer(across + 1, [0.6, 0.8]) + np.outer(along, [-0.8, 0.6]), y, across


@pytest.mark.parametrize(("rows", "half_width"), [(200, 0.25), (5000, 1e-3)])
def test_a_hard_margin_recovers_a_planted_one(rows, half_width):
    X, y, across = planted(rows, half_width)
    model = SVC(kernel="linear", C=np.inf, tol=1e-6).fit(X, y)
    found = diagnose(model, X, y)
    assert sorted(model.support_) == np.flatnonzero(found.role == "on_margin").tolist() == [0, 1, 2]
    np.testing.assert_allclose(model.coef_[0] * half_width, [0.6, 0.8], atol=1e-5)
    np.testing.assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_, rtol=1e-9)
    np.testing.assert_allclose(found.distance, across, atol=1e-4)
    assert found.margin_width == pytest.approx(2 * half_width, rel=1e-5)
    optimum = 0.5 / half_width**2
    assert found.dual_objective * (1 - 1e-9) <= optimum <= found.primal_objective * (1 + 1e-9)


@pytest.mark.parametrize("rows", [40, 3000, 20_000])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_inseparable_data_has_no_hard_margin(kernel, rows):
    X, y = blobs(rows, sep=0.5)
    X[1] = X[0]
    with pytest.raises(ValueError, match=r"cannot be separated.*finite C"):
        SVC(kernel=kernel, C=np.inf).fit(X, y)


def test_roles_and_objectives_by_hand():
    X = np.array([[-3.0], [-1], [1], [3], [0.5], [-0.5], [0], [0], [-0.25], [0.25]])
    y = [0, 0, 1, 1, 1, 0, 0, 1, 1, 0]
    found = diagnose(SVC(kernel="linear", C=1, tol=1e-9).fit(X, y), X, y)
    pairs = ["inside_margin", "on_boundary", "misclassified"]
    assert found.role.tolist() == [
        "outside",
        "on_margin",
        "on_margin",
        "outside",
        *np.repeat(pairs, 2),
    ]
    np.testing.assert_allclose(found.slack, [0, 0, 0, 0, 0.5, 0.5, 1, 1, 1.25, 1.25], atol=1e-8)
    assert found.primal_objective == pytest.approx(6) == found.dual_objective
    assert "margin width      2\n" in str(found) and "2 misclassified" in str(found)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", MACHINES)
def test_the_duality_gap_closes_with_tol(name, weighted):
    X, y = data_for(name, 150)
    weights, gaps = np.arange(150) % 4 * 0.7 if weighted else None, []
    for tol in 1e-1, 1e-4, 1e-8:
        model = machine(name, gamma=0.5, tol=tol).fit(X, y, weights)
        found = diagnose(model, scipy.sparse.csr_array(X), y, weights)
        assert found.kkt_gap == pytest.approx(kkt_gap(model, X, y, weights), abs=1e-11)
        assert found.duality_gap == pytest.approx(
            found.primal_objective - found.dual_objective, abs=1e-10
        )
        gaps.append(found.duality_gap)
    assert gaps[0] > gaps[1] > gaps[2] and gaps[2] < 1e-6
    coef, vectors = model.dual_coef_[0], model.support_vectors_
    assert found.margin_width == pytest.approx(
        2 / np.sqrt(coef @ plain_kernel("rbf", 0.5)(vectors, vectors) @ coef)
    )
    free = np.char.startswith(found.role, "on_")
    assert free.any() and found.slack[free].max() < 1e-6


def test_regression_roles():
    X, y = data_for("SVR")
    model = SVR(epsilon=0.2, tol=1e-8).fit(X, y)
    beyond = np.round(abs(model.predict(X) - y) - 0.2, 6)
    wanted = np.select([beyond < 0, beyond == 0], ["inside_tube", "on_tube"], "outside_tube")
    np.testing.assert_array_equal(diagnose(model, X, y).role, wanted)


def test_a_pair_is_the_binary_machine_of_its_classes():
    X, codes = blobs(90, k=3)
    y, kept = np.array(list("abc"))[codes], codes != 1
    model = SVC(gamma=0.5, tol=1e-9).fit(X, y)
    found = diagnose(model, X, y, pair=("c", "a"))
    wanted = diagnose(SVC(gamma=0.5, tol=1e-9).fit(X[kept], y[kept]), X[kept], y[kept])
    assert found.primal_objective == pytest.approx(wanted.primal_objective)
    np.testing.assert_array_equal(found.role[kept], wanted.role)
    assert set(found.role[~kept]) == {"other_class"}
    for pair in ("a", "a"), ("a", "z"):
        with pytest.raises(ValueError, match="pair="):
            diagnose(model, X, y, pair=pair)


def test_without_a_pair_the_objectives_are_summed_and_each_row_has_its_worst_slack():
    X, y = blobs(90, k=3)
    model = SVC(gamma=0.5).fit(X, y)
    whole = diagnose(model, X, y)
    pairs = [diagnose(model, X, y, pair=pair) for pair in [(0, 1), (0, 2), (1, 2)]]
    assert whole.primal_objective == pytest.approx(sum(each.primal_objective for each in pairs))
    assert whole.kkt_gap == max(each.kkt_gap for each in pairs) and whole.advice == ()
    np.testing.assert_array_equal(whole.slack, np.nanmax([each.slack for each in pairs], axis=0))
    np.testing.assert_array_equal(np.flatnonzero(whole.role != "outside"), np.sort(model.support_))


@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_a_column_is_the_machine_of_that_column(estimator):
    X, _ = blobs(80, 3)
    Y = np.column_stack([X[:, :2] > 1, np.zeros(80)]) * 1 if estimator is SVC else X[:, :2]
    model = estimator(tol=1e-9).fit(X, Y)
    wanted = [diagnose(estimator(tol=1e-9).fit(X, y), X, y) for y in Y.T[:2]]
    np.testing.assert_allclose(diagnose(model, X, Y, pair=1).slack, wanted[1].slack, atol=1e-6)
    total = sum(each.dual_objective for each in wanted)
    assert diagnose(model, X, Y).dual_objective == pytest.approx(total)
    with pytest.raises(ValueError, match="number of one of y's"):
        diagnose(model, X, Y, pair=7)
    with pytest.raises(ValueError, match="not the training data"):
        diagnose(model, X, Y[:, 0])


@pytest.mark.parametrize("form", ["named", "precomputed", "function"])
@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_an_indefinite_kernel_has_no_margin(kernel, form):
    (X, y), gram = blobs(), plain_kernel(kernel, 2, coef0=-1)
    given, X = {"named": (kernel, X), "precomputed": (form, gram(X, X)), "function": (gram, X)}[
        form
    ]
    found = diagnose(SVC(kernel=given, gamma=2, coef0=-1).fit(X, y), X, y)
    figures = [found.margin_width, found.primal_objective, found.duality_gap, *found.distance]
    assert set(np.isnan(figures)) == {kernel == "sigmoid"} == {"indefinite" in str(found)}
    assert found.kkt_gap <= 1.1e-3 and np.isfinite(found.dual_objective)


def test_other_data_is_refused_but_later_parameters_are_ignored():
    X, y = blobs()
    model = SVC().fit(X, y)
    nudged = X.copy()
    nudged[np.setdiff1d(np.arange(40), model.support_)[0], 0] += 1e-9
    for data in (
        (nudged, y),
        (X[::-1], y[::-1]),
        (X[1:], y[1:]),
        (X, 1 - y),
        (X, y + 1),
        (X, y, 1 + y),
    ):
        with pytest.raises(ValueError, match="not the training data"):
            diagnose(model, *data)
    assert diagnose(model.set_params(C=50, gamma=9), X, y).kkt_gap <= 1.1e-3


@pytest.mark.parametrize("hashed_rows", [64, 300])  # saved models hold either kind of hash
def test_a_gram_matrix_is_recognised_by_any_one_sample(monkeypatch, hashed_rows):
    X, y, _ = planted(300)
    with monkeypatch.context() as patch:
        patch.setattr(model_kernels, "_TELLING_ROWS", hashed_rows)
        model = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert diagnose(model, X @ X.T, y).kkt_gap <= 1.1e-3
    X[297] += 1e-9
    with pytest.raises(ValueError, match="not the training data: X must"):
        diagnose(model, X @ X.T, y)
