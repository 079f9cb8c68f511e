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
