"""Kernel entries against plain NumPy."""

import itertools
import os

import numpy as np
import pytest
import scipy.sparse

from fastsvm import kernels as K
from fastsvm._data.checks import check_matrix
from fastsvm._gram import layout
from fastsvm._gram.binding import bind
from fastsvm._gram.blocks import extend_gram
from fastsvm._gram.kernel_matrix import FLOAT32, FLOAT64
from fastsvm._gram.matrices import DenseMatrix, SparseMatrix, StoredCopy
from fastsvm._gram.symmetry import checked_gram
from tests.reference import dense, plain_kernel, run_python

KERNELS = {
    "linear": K.Linear(),
    "poly": K.Polynomial(3, 0.2, 0.5),
    "rbf": K.RBF(0.2),
    "sigmoid": K.Sigmoid(0.2, 0.5),
    "laplacian": K.Laplacian(0.2),
    "exponential": K.Exponential(0.2),
}
every_kernel = pytest.mark.parametrize("name", KERNELS)
every_precision = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])


def whole_gram(matrix, ids, threads):
    gram = np.full((len(ids), len(ids)), np.nan, matrix.dtype)
    extend_gram(matrix, ids, 0, 0 * ids, gram, threads)
    return gram


def expected(name, A, B):
    return plain_kernel(name, 0.2, 3, 0.5)(dense(A), dense(B))


def text_like(rows, features, seed=0):
    """Some features that most rows have, many rare ones, an empty row and a repeated row."""
    random = np.random.RandomState(seed)
    X = random.randn(rows, features) * (
        random.rand(rows, features) < 1 / np.arange(1, features + 1)
    )
    X[0], X[-1] = 0, X[rows // 2]
    return scipy.sparse.csr_matrix(X)


def assert_close(found, wanted, dtype):
    np.testing.assert_allclose(
        found, wanted, rtol=0, atol=40 * np.finfo(dtype).eps * max(abs(wanted).max(), 1)
    )


@every_kernel
@every_precision
@pytest.mark.parametrize("features", [1, 7, 17, 130])
@pytest.mark.parametrize("rows", [1, 7, 17, 300])
def test_dense_entries(name, dtype, rows, features):
    X = np.random.RandomState(0).randn(rows, features) / features**0.5
    source = bind(KERNELS[name]._formula(), X, dtype)
    assert_close(whole_gram(source, np.arange(rows), 2), expected(name, X, X), dtype)
    assert_close(source.diagonal, expected(name, X, X).diagonal(), dtype)


@every_kernel
@every_precision
@pytest.mark.parametrize(("rows", "features"), [(1, 7), (7, 1), (17, 17), (300, 350)])
def test_sparse_entries(name, dtype, rows, features):
    X = text_like(rows, features)
    source = SparseMatrix(KERNELS[name]._formula(), check_matrix(X), dtype)
    assert_close(whole_gram(source, np.arange(rows), 2), expected(name, X, X), dtype)


@every_kernel
@pytest.mark.parametrize("left", [dense, scipy.sparse.csr_array])
@pytest.mark.parametrize("right", [dense, scipy.sparse.csr_array])
def test_queries_with_features_that_no_column_has(name, left, right):
    A, B = text_like(40, 200, seed=1).toarray(), text_like(70, 200).toarray()
    A[3] = B[5] + 1e-6 * (np.arange(200) == np.flatnonzero(~B.any(axis=0))[0])
    assert_close(KERNELS[name](left(A), right(B)), expected(name, A, B), FLOAT64)


def test_a_reordered_stored_copy_names_the_same_repeats():
    X = np.random.RandomState(0).randn(20, 3)[np.arange(60) % 20]
    source, ids = bind(K.RBF(0.2)._formula(), X, FLOAT64), np.random.default_rng(1).permutation(60)
    stored = StoredCopy(source, ids, whole_gram(source, ids, 1))
    np.testing.assert_array_equal(stored.representatives, np.arange(60) % 20)


def mostly_zeros(rows=1100, features=60, share=0.1):
    random = np.random.RandomState(0)
    return random.randn(rows, features) * (random.rand(rows, features) < share)


@pytest.mark.parametrize(
    ("X", "kind"),
    [
        (mostly_zeros(), SparseMatrix),
        (mostly_zeros(share=0.4), DenseMatrix),
        (mostly_zeros(rows=500), DenseMatrix),
        (mostly_zeros(rows=3400, features=20), DenseMatrix),
        (mostly_zeros() + 1000 * (np.arange(60) == 0), DenseMatrix),
    ],
    ids=["mostly zeros", "too full", "small", "narrow", "far from the origin"],
)
@every_precision
def test_an_array_is_computed_as_sparse_only_where_that_pays(X, kind, dtype):
    source = bind(KERNELS["rbf"]._formula(), X, dtype)
    assert type(source) is kind
    assert_close(whole_gram(source, np.arange(100), 1), expected("rbf", X[:100], X[:100]), dtype)


def test_sparse_width_costs_no_memory():
    narrow = text_like(50, 40)
    wide = scipy.sparse.csr_array(
        (narrow.data, narrow.indices * np.int64(2**34), narrow.indptr), (50, 2**40)
    )
    assert_close(
        K.RBF(0.2)(wide[:30], wide[20:]), expected("rbf", narrow[:30], narrow[20:]), FLOAT64
    )


@every_kernel
@every_precision
@pytest.mark.parametrize("X", [text_like(150, 90), np.random.RandomState(0).rand(150, 139) / 3])
def test_an_entry_has_the_same_bits_alone_in_a_batch_and_mirrored(name, dtype, X):
    source = bind(KERNELS[name]._formula(), check_matrix(X), dtype)
    whole, ids = whole_gram(source, np.arange(150), 1), np.random.default_rng(1).permutation(150)
    columns = source.columns(ids[:100])
    batch, alone = np.empty((2, 150 * source.depth, 128), dtype)
    layout.fill(columns.evaluator, ids, 0, 128, batch)
    for k in range(150):
        layout.fill(columns.evaluator, ids[k : k + 1], 0, 128, alone[k:])
    np.testing.assert_array_equal(batch[:150, :100], whole[np.ix_(ids, ids[:100])])
    np.testing.assert_array_equal(alone[:150, :100], batch[:150, :100])


@pytest.mark.parametrize("avx512", [False, True])
def test_dense_entries_with_the_register_blocks_of_either_kind_of_cpu(avx512, tmp_path):
    code = f"""
        import numpy as np
        from fastsvm._compile import memory
        from tests.gram.test_rows import FLOAT32, FLOAT64, test_dense_entries
        memory._has_avx512 = lambda: {avx512}
        for dtype in FLOAT32, FLOAT64:
            test_dense_entries("rbf", dtype, 301, 130)
        print("agree")
    """
    assert run_python(code, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}).strip() == "agree"


@every_precision
@pytest.mark.parametrize("size", [2, 15, 16, 17, 41, 259])
def test_no_entry_escapes_the_check_of_a_gram_matrix(dtype, size):
    X = np.random.RandomState(size).randn(size, 3)
    gram = (X @ X.T).astype(dtype)
    assert checked_gram(gram, "K")[1] == abs(gram).max()
    edges = {0, 1, size // 2, size - 2, size - 1} | {k for k in (7, 8, 15, 16, 256) if k < size}
    for i, j in itertools.product(edges, edges):
        for value, cause in (np.nan, "NaN"), (np.inf, "NaN"), (-99.0, "not symmetric"):
            spoiled = gram.copy()
            spoiled[i, j] = value
            if i == j and np.isfinite(value):
                assert checked_gram(spoiled, "K")[1] == 99
            else:
                with pytest.raises(ValueError, match=cause):
                    checked_gram(spoiled, "K")
