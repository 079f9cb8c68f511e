"""A fit lets go of all that it allocated, without waiting for the garbage collector."""

import gc
import tracemalloc

import pytest
import scipy.sparse

from fastsvm import SVC, SVR, GridSearch, LinearSVC
from tests.reference import blobs

X, y = blobs(2400, 60, sep=0.3)
FITS = {
    "dense": lambda: SVR().fit(X.copy(), y),
    "sparse": lambda: SVC().fit(scipy.sparse.csr_array(X * (X > 1)), y),
    "pairs on a stored Gram matrix": lambda: SVC().fit(*blobs(900, 60, 6)),
    "precomputed": lambda: SVC(kernel="precomputed").fit(X[:500] @ X[:500].T / 60, y[:500]),
    "python kernel": lambda: SVC(kernel=lambda A, B: A @ B.T / 60).fit(X[:600].copy(), y[:600]),
    "search": lambda: GridSearch(SVC(gamma=0.02), {"C": [1, 2]}, cv=2).fit(X[:700], y[:700]),
    "linear": lambda: LinearSVC().fit(X.copy(), y),
}


@pytest.mark.parametrize("name", FITS)
def test_nothing_outlives_a_dropped_model(name):
    FITS[name]()  # compiles
    gc.disable()
    tracemalloc.start()
    try:
        FITS[name]()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < 100_000
    assert peak > 500_000


def test_many_threads_stay_within_the_allowance():
    X, y = blobs(13_600, 10, 17, sep=1.5)
    model = SVC(cache_size=20, n_jobs=64, tol=0.1).fit(X[:1700], y[:1700])
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 120 * 2**20 + 2 * X.nbytes
