import os

import numba
import numpy as np
import pytest

from fastsvm._compile.elementary import exp2, tanh
from fastsvm._compile.memory import aligned_empty, load, store
from fastsvm._compile.simd import lane_max, lane_sum, lanes
from tests.reference import run_python


@numba.njit
def apply_both(x, exps, tanhs):
    for k in range(0, len(x), lanes(x)):
        store(exps, k, exp2(load(x, k)))
        store(tanhs, k, tanh(load(x, k)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_and_tanh_err_by_a_few_roundings(dtype):
    x = np.concatenate([np.linspace(-120, 120, 4096), np.geomspace(1e-20, 1, 512)]).astype(dtype)
    exps, tanhs = np.empty((2, len(x)), dtype)
    apply_both(x, exps, tanhs)
    wide, eps = x.astype(np.longdouble), np.finfo(dtype).eps
    assert np.all(abs(exps / np.exp2(wide) - 1) <= 2 * eps)
    assert np.all(abs(tanhs / np.tanh(wide) - 1) <= 4 * eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp2_and_tanh_at_the_extremes(dtype):
    x = np.resize(np.array([0, -np.inf, np.inf, np.nan, -1e30, 1e30], dtype), 16)
    exps, tanhs = np.empty((2, 16), dtype)
    apply_both(x, exps, tanhs)
    np.testing.assert_array_equal(exps[:6], [1, 0, np.inf, np.nan, 0, np.inf])
    np.testing.assert_array_equal(tanhs[:6], [0, -1, 1, np.nan, -1, 1])


def test_reductions_and_scalar_operands_keep_the_precision():
    reduce = numba.njit(lambda x: (lane_sum(load(x, 0) * 0.1), lane_max(load(x, 0) * 0.1)))
    x = np.arange(16, dtype=np.float32)
    total, largest = reduce(x)
    assert largest == np.float32(15) * np.float32(0.1)
    assert total == pytest.approx(12)


def test_allocations_are_aligned():
    assert {aligned_empty(n, t).ctypes.data % 64 for n in range(1, 50) for t in "fd"} == {0}


def test_bounds_checking_sees_vector_loads_and_stores():
    code = """
        import numba, numpy as np, pytest
        from fastsvm._compile.memory import load, store
        copy = numba.njit(lambda x, source, target: store(x, target, load(x, source)))
        copy(np.zeros(9), 1, 1)
        for source, target in (2, 0), (0, 2), (-1, 0):
            pytest.raises(IndexError, copy, np.zeros(9), source, target)
        print("caught")
    """
    assert run_python(code, env={**os.environ, "NUMBA_BOUNDSCHECK": "1"}) == "caught\n"
