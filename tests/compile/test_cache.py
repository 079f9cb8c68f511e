"""The disk cache, in real processes."""

import os
import shutil

import numpy as np

from fastsvm._compile.cache import source_hash
from tests.reference import ROOT, output_of, run_python, start_python

CHECK = """
    import numpy as np
    from fastsvm._compile.cache import compile_listeners
    from fastsvm._data.checks import all_finite
    compile_listeners.append(lambda: print("compiling"))
    print(all_finite(np.ones(3)), all_finite(np.array([np.nan])))
"""
COLD, WARM = "compiling\nTrue False\n", "True False\n"


def with_cache(folder):
    return {**os.environ, "NUMBA_CACHE_DIR": str(folder)}


def test_a_second_process_loads_and_a_damaged_file_is_replaced(tmp_path):
    assert [run_python(CHECK, env=with_cache(tmp_path)) for _ in range(2)] == [COLD, WARM]
    (stored,) = tmp_path.rglob("*.bin")
    stored.write_bytes(stored.read_bytes()[:-20])
    assert [run_python(CHECK, env=with_cache(tmp_path)) for _ in range(2)] == [COLD, WARM]


def test_bounds_checking_does_not_reuse_unchecked_code(tmp_path):
    env = {**with_cache(tmp_path), "NUMBA_BOUNDSCHECK": "0"}
    run_python(CHECK, env=env)
    assert run_python(CHECK, env={**env, "NUMBA_BOUNDSCHECK": "1"}) == COLD


def copy_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastsvm", folder / "fastsvm", ignore=ignore)


def test_editing_a_callee_in_another_file_changes_the_key(tmp_path):
    package = copy_package(tmp_path)
    before = source_hash(package)
    with open(package / "_compile" / "simd.py", "a") as file:
        file.write("# edited\n")
    assert source_hash(package) != before


def test_the_package_drops_the_machine_code_of_earlier_sources(tmp_path):
    stale = copy_package(tmp_path) / "__pycache__" / "fastsvm-0123"
    stale.mkdir(parents=True)
    assert run_python(CHECK, env=with_cache(""), cwd=tmp_path) == COLD
    assert [path.name for path in stale.parent.glob("fastsvm-*")] == [
        f"fastsvm-{source_hash(tmp_path / 'fastsvm')}"
    ]


def test_a_fit_works_with_no_writable_folder(tmp_path):
    # Files stand where the folders should be, which stops even the superuser.
    blocker = copy_package(tmp_path) / "__pycache__"
    blocker.touch()
    env = {**os.environ, "XDG_CACHE_HOME": str(blocker), "NUMBA_CACHE_DIR": ""}
    code = "import fastsvm; print(fastsvm.SVC().fit([[0], [1]], [3, 4]).predict([[0.9]]))"
    assert run_python(code, env=env, cwd=tmp_path) == "[4]\n"
    assert not list(tmp_path.rglob("*.bin"))


def test_four_processes_compile_different_precisions_into_one_empty_cache(tmp_path):
    code = """
        import sys, fastsvm, numpy as np
        X = np.random.RandomState(0).randint(-9, 9, (500, 3)).astype(sys.argv[1])
        model = fastsvm.SVC(gamma=0.05, tol=float(sys.argv[2])).fit(X, X[:, 0] * X[:, 1] > 0)
        print(*model.decision_function(X[:20]).tolist())
    """
    jobs = [("float32", 1e-3), ("float64", 1e-7), ("int64", 1e-3), ("float16", 1e-7)]
    together = [start_python(code, *job, env=with_cache(tmp_path)) for job in jobs]
    cold = [output_of(process) for process in together]
    assert (
        cold[:2]
        == cold[2:]
        == [run_python(code, *job, env=with_cache(tmp_path)) for job in jobs[:2]]
    )
    assert cold[0] == run_python(code, *jobs[0])
    np.testing.assert_allclose(*(np.array(text.split(), float) for text in cold[:2]), atol=5e-3)
