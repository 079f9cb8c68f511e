"""Our own products and factors give NumPy's answers, and a fit never wakes the threads of BLAS."""

import ast

import numpy as np
import pytest

from fastsvm._data.dense_algebra import Cholesky, matrix_product, outer_products
from tests.reference import ROOT


@pytest.mark.parametrize("seed", range(30))
def test_products_of_any_shape(seed):
    random = np.random.RandomState(seed)
    height, terms, width = random.choice([0, 1, 2, 3, 7, 8, 9, 49, 65, 130], 3)
    A, B = random.randn(height, terms), random.randn(terms, width or 1)
    np.testing.assert_allclose(matrix_product(A, B), A @ B, atol=1e-12)
    np.testing.assert_allclose(matrix_product(A.T, B, transposed=True), A @ B, atol=1e-12)
    np.testing.assert_allclose(outer_products(A), A.T @ A, atol=1e-12)
    assert np.array_equal(matrix_product(A[1:], B), matrix_product(A, B)[1:])


def test_threads_change_no_bit():
    A = np.random.RandomState(0).randn(300, 300)
    assert np.array_equal(outer_products(A, 1), outer_products(A, 5))


@pytest.mark.parametrize("size", [1, 2, 7, 16, 17, 40, 150])
def test_cholesky_solves_as_lapack_does(size):
    random = np.random.RandomState(size)
    A, vector = random.randn(2 * size, size), random.randn(size)
    factor, lower = Cholesky(A.T @ A), np.linalg.cholesky(A.T @ A)
    assert factor.is_definite
    np.testing.assert_allclose(factor.pivots, lower.diagonal() ** 2)
    np.testing.assert_allclose(factor.solve(vector), np.linalg.solve(A.T @ A, vector), atol=1e-10)
    np.testing.assert_allclose(factor.whiten(vector), np.linalg.solve(lower, vector), atol=1e-10)


def test_a_singular_matrix_still_gives_a_direction_of_descent():
    factor, gradient = Cholesky(np.ones((3, 3))), np.array([1.0, 2.0, 4.0])
    assert not factor.is_definite
    assert 0 < factor.solve(gradient) @ gradient < np.inf


def test_only_the_tools_for_inspection_call_blas():
    callers = {
        path.name
        for path in (ROOT / "fastsvm").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.MatMult) or getattr(node, "attr", "") in ("linalg", "matmul")
    }
    assert callers == {
        "kernels.py",
        "diagnosis.py",
        "kernel_model.py",
    }  # the last is SciPy's sparse
