"""`fastsvm compile`, and the line that explains a wait for the compiler."""

import os
import re
import subprocess
import sys

import pytest

from fastsvm._cli.main import main
from fastsvm._compile import cache, portable
from fastsvm._compile.portable import LEVEL
from tests.reference import ROOT, run_python

pytestmark = pytest.mark.skipif(not LEVEL, reason="needs a portable level")

EVERYTHING = """
    import io, itertools, pickle, warnings
    import numpy as np, pandas as pd, scipy.sparse as sp
    import fastsvm
    from fastsvm import *
    from tests.reference import blobs

    def frozen(X):
        X = X.copy()
        X.setflags(write=False)
        return X

    warnings.simplefilter("ignore")
    FORMS = [
        np.asarray, np.asfortranarray, np.float32, np.float16, np.int32, frozen, pd.DataFrame,
        lambda X: X.tolist(), lambda X: X > 0, lambda X: np.repeat(X, 2, 1)[:, ::2],
        lambda X: X.astype(">f8"), sp.csr_matrix, sp.coo_array,
        lambda X: sp.csc_array(np.float32(X)),
    ]
    KINDS = SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, PrimalSVC
    for form, (rows, width, classes) in itertools.product(FORMS, [(40, 3, 2), (450, 170, 8)]):
        X, y = blobs(rows, width, classes)
        X = form(X * (abs(X) > 2) if width > 3 else X)
        for kind in KINDS:
            model = kind(max_iter=20 if "Linear" in kind.__name__ or kind is PrimalSVC else -1)
            model.fit(X, frozen(y), frozen(np.ones(rows))).predict(X)
            save(model, file := io.BytesIO())
            load(io.BytesIO(file.getvalue())).predict(form(np.ones((1, width))))
            pickle.loads(pickle.dumps(model, 5)).predict(X)
        model = SVC(probability=True, kernel="linear", warm_start=True).fit(X, y).fit(X, y)
        model.predict_proba(X), model.coef_, diagnose(model, X, y, pair=(0, 1))
        save(model, file := io.BytesIO(), "libsvm")
        load(io.BytesIO(file.getvalue())).predict(X)
        dump_svmlight_file(X, y, file := io.BytesIO())
        load_svmlight_file(io.BytesIO(file.getvalue()))
        kernels.spectrum(kernels.Laplacian() * kernels.Sigmoid(), X), l1_min_c(X, y)
        LinearSVC(penalty="l1", max_iter=5).fit(X, y)
        PrimalSVC(solver="sgd").partial_fit(X, y, np.unique(y))
        GridSearch(SVC(), {"C": [1, 10]}, cv=2).fit(X, y)
    X, y = blobs(3000, 4, sep=0.5)
    gram = frozen(np.float32(X @ X.T))
    SVC(kernel="precomputed").fit(gram, y).predict(gram)
    compiled = kernels.Compiled(lambda x, z: x[0] * z[0])
    for kernel in "poly", "exponential", lambda A, B: A @ B.T, compiled:
        NuSVC(kernel=kernel, nu=0.8, max_iter=3000).fit(X, y).predict(X)
    for C, rows in itertools.product([1e2, 1e6], [600, 3000]):
        SVC(C=C).fit(X[:rows, :2], y[:rows])
    X, y = blobs(12_000, 3, sep=0.1)
    SVR(gamma=20, max_time=60).fit(X, y).predict(X)
    from fastsvm.svmutil import svm_predict, svm_train
    svm_predict(y[:99], X[:99], svm_train(y[:99], X[:99], "-b 1"), "-b 1")
    to_sklearn(from_sklearn(to_sklearn(SVC().fit(X[:99], y[:99]))))
    for rows in np.random.rand(600, 9), np.random.rand(600, 200) < 0.05:
        for model in SVC(probability=True), SVR(kernel="poly"), SVC(kernel="linear"), SVC(C=3):
            compress(model.fit(rows, np.arange(600) % 3), rows, 9).predict(rows)
        explain(model, rows[:2], rows[:9]), AutoSearch(SVC(), cv=2).fit(rows, rows[:, 0] > 0.5)
        for kernel in "tanimoto", "minmax", "chi2":
            SVC(kernel=kernel).fit(rows, rows[:, :9] > 0.5).predict(rows)
"""
COMPILES = """
    import numpy as np
    from numba.core import event
    from fastsvm._data.checks import all_finite
    with event.install_recorder("numba:compile") as compilations:
        all_finite(np.ones(3))
    print(bool(compilations.buffer))
"""


def stored(folder):
    return {path.name for path in folder.rglob("*.bin")}


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_after_a_portable_compile_nothing_else_is_compiled(tmp_path):
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "fastsvm", "compile", "--portable"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, umask=0o77)
    assert re.fullmatch(rf"\d+ functions, [\d.]+ MB, in {tmp_path}\S+ \(\d+ s\)\n", done.stdout)
    assert "10/10" in done.stderr and "First run" not in done.stderr
    assert all(path.stat().st_mode & 0o004 for path in tmp_path.rglob("*"))
    files = stored(tmp_path)
    for path in (ROOT / "fastsvm").rglob("*.py"):
        if path.stem == "levels" and LEVEL.name != "x86-64-v3":
            continue  # Only on x86 are rows held as integers.
        for name in re.findall(
            r"(?m)^@(?:jit|unrolled|routine)\ndef (\w+)", path.read_text("utf-8")
        ):
            assert any(f".{path.stem}.{name}-" in file for file in files), name

    run_python(EVERYTHING, env=env)
    assert stored(tmp_path) == files

    more = ",+crc32" if LEVEL.name == "x86-64-v3" else ",+crc"
    other_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": LEVEL.features + more}
    assert run_python(COMPILES, env=env | other_cpu) == "False\n"
    # No x86 CPU of the level lists no features, but Apple's ARM ones do.
    unlisted = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert run_python(COMPILES, env=env | unlisted) == f"{LEVEL.name == 'x86-64-v3'}\n"


@pytest.mark.parametrize("flags", [[], ["--portable"]])
def test_a_cache_that_cannot_be_written_is_an_error(flags, tmp_path, monkeypatch, capsys):
    (blocker := tmp_path / "file").touch()
    monkeypatch.setattr(cache, "shared_folder" if flags else "own_folder", blocker / "cache")
    assert main(["compile", *flags]) == 1
    assert f"{blocker} is not writable" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("watcher", "lines"),
    [("pass", 0), ("sys.stderr.isatty = lambda: True", 1), ("sys.modules['ipykernel'] = sys", 1)],
)
def test_a_person_is_told_once_of_the_wait(watcher, lines, tmp_path):
    code = f"""
        import io, sys, numpy as np
        from fastsvm._data import checks, identity
        sys.stderr = io.StringIO()
        {watcher}
        checks.all_finite(np.ones(3)), identity.row_hashes(np.ones((3, 1)))
        print(sys.stderr.getvalue(), end="")
    """
    cold, warm = (
        run_python(code, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}) for _ in "12"
    )
    assert (cold.count("\n"), cold.count("happens once"), warm) == (lines, lines, "")


def test_apple_silicon_reaches_the_arm_level():
    assert portable._LEVELS["arm64"].is_reached_by("")
    assert not portable._LEVELS["x86_64"].is_reached_by("")
