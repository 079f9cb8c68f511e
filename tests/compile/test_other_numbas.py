"""Without the speed-ups that rely on Numba's private parts, and without its compiler."""

import os

import pytest

from tests.reference import run_python


def test_the_public_path_alone_gives_the_same_bits(tmp_path):
    code = """
        import io, sys, numpy as np, scipy.sparse, fastsvm
        X = np.random.RandomState(0).randn(4500, 12)
        y, sparse = X[:, 0] * X[:, 1] > 0, scipy.sparse.csr_array(X * (X > 1))
        print(fastsvm.SVC().fit(X, y).decision_function(X[:5]).tolist())
        print(fastsvm.SVC(kernel="poly").fit(X[:90], y[:90]).decision_function(X[:5]).tolist())
        print(fastsvm.kernels.RBF()(sparse[:3], sparse[:50]).tolist())
        print(fastsvm.LinearSVC().fit(X, y).coef_.tolist())
        print(fastsvm.load_svmlight_file(io.BytesIO(b"1 2:0.5"), dense=True))
        print("fastsvm._compile.fast_pipeline" in sys.modules)
    """
    env = {**os.environ, "FASTSVM_PLAIN_NUMBA": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, env=env) == run_python(code).replace("True\n", "False\n")
    assert not list(tmp_path.rglob("*.bin"))


@pytest.mark.parametrize(
    ("change", "falls_back"),
    [
        ("pass", False),
        ("del compiler.CompileResult._rebuild", True),
        ("compiler.CompileResult._reduce = lambda self, new_argument: None", True),
    ],
)
def test_a_later_numba_that_changes_a_private_part(change, falls_back):
    code = f"""
        import warnings, numba, numpy as np
        from numba.core import compiler
        numba.version_info = (99, 0)
        {change}
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            import fastsvm
        has_warned = any("PLAIN_NUMBA" in str(warning.message) for warning in heard)
        print(fastsvm.kernels.Linear()([[2.0]], [[3.0]]), has_warned)
    """
    assert run_python(code) == f"[[6.]] {falls_back}\n"


def test_disabling_the_compiler_is_an_error_that_names_the_variable():
    code = """
        import io, fastsvm
        for call in (
            lambda: fastsvm.SVC().fit([[0], [1]], [0, 1]),
            lambda: fastsvm.LinearSVR().fit([[0], [1]], [0, 1]),
            lambda: fastsvm.kernels.Compiled(lambda x, z: 0.0),
            lambda: fastsvm.load_svmlight_file(io.BytesIO(b"1 2:0.5")),
        ):
            try:
                call()
            except RuntimeError as error:
                print("NUMBA_DISABLE_JIT" in str(error))
    """
    assert run_python(code, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}) == "True\n" * 4
