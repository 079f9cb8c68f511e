"""A linear kernel's start by coordinate descent: the same optimum from few kernel rows."""

import numpy as np
import pytest
import scipy.sparse

from tests.reference import data_for, forced, kkt_gap, machine, values


@pytest.mark.parametrize("layout", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_it_spares_most_kernel_rows(name, layout, capsys):
    X, y = data_for(name, 1800, 20)
    X = layout((X + 3) * (np.random.RandomState(0).rand(*X.shape) < 0.25) / 6)
    weights = np.random.RandomState(1).randint(3, size=len(y)) / 2
    model = machine(name, kernel="linear", tol=1e-4, verbose=True).fit(X, y, weights)
    assert "Coordinate descent" in "".join(capsys.readouterr())
    plain = forced(machine(name, kernel="linear", tol=1e-4), coordinates=False).fit(X, y, weights)
    assert kkt_gap(model, X, y, weights) <= 1.1e-4
    np.testing.assert_allclose(values(model, X), values(plain, X), atol=0.01)
    assert model.fit_stats_.kernel_evaluations < plain.fit_stats_.kernel_evaluations / 3


def test_a_small_shared_cache_does_not_change_when_a_rescue_runs():
    X, y = data_for("SVC", 7000, 6, k=3)
    one, many = (
        machine("SVC", kernel="linear", C=30, cache_size=4, n_jobs=n).fit(X / 3, y) for n in (1, 6)
    )
    assert np.array_equal(one.dual_coef_, many.dual_coef_)
