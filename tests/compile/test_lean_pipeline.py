"""The shorter way through the compiler keeps Python's meaning, and leaves others' code alone."""

import itertools
import os

import numpy as np

from fastsvm._compile.jit import inline, jit
from tests.reference import run_python


@inline
def _note(parts, value):
    out, count = parts
    out[count].value = value
    return count + 1


@jit
def _list_ranges(start, stop, step, out):
    count = 0
    for k in range(stop):
        count = _note((out, count), k)
    for k in range(start, stop):
        count = _note((out, count), k)
    for k in range(start, stop, step):
        count = _note((out, count), k)
    out[-1].value = len(out)
    return count


def test_loops_and_indices_mean_what_they_do_in_python():
    out = np.zeros(40, [("other", "i4"), ("value", "i8")])
    for start, stop, step in itertools.product(range(-4, 5), range(-4, 5), (-3, -1, 1, 2, 9)):
        count = _list_ranges(start, stop, step, out)
        expected = [*range(stop), *range(start, stop), *range(start, stop, step)]
        assert out["value"][:count].tolist() == expected
    assert out["value"][-1] == 40


def test_a_first_fit_loads_little_of_numba_and_leaves_the_rest_to_others(tmp_path):
    code = """
        import gc, sys, numba, numpy as np, fastsvm
        fastsvm.SVC().fit([[0.0], [1.0]], [0, 1]).predict([[2.0]])
        print("scipy.linalg" in sys.modules, gc.isenabled())
        print(numba.njit(lambda a: np.median(a) + len({1: 2}))(np.arange(5.0)))
        gc.disable()
        fastsvm.kernels.Laplacian()([[0.0]])
        print(gc.isenabled())
    """
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, env=env) == "False True\n3.0\nFalse\n"


def test_a_first_fit_follows_the_users_own_compiled_code(tmp_path):
    code = """
        import numba, fastsvm
        print(numba.njit(lambda x: max(x, 1))(2))
        print(fastsvm.SVC().fit([[0.0], [1.0]], [0, 1]).predict([[0.9]]))
    """
    assert run_python(code, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}) == "2\n[1]\n"
