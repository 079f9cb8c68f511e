"""Signals, forks, threads and long lives, in real processes."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastsvm import SVC
from tests.reference import blobs, output_of, run_python, start_python

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")


@posix_only
@pytest.mark.parametrize(
    "endless",
    [
        "model.fit(X, y % 2)",
        "model.fit(X, y % 5)",
        "model.predict(np.broadcast_to(X[0], (10**8, 40)))",
    ],
)
def test_ctrl_c_stops_the_threads_and_keeps_the_earlier_fit(endless):
    code = f"""
        import signal, time, numpy as np, fastsvm
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, y = np.random.RandomState(0).randn(400_000, 40), np.arange(400_000)
        model = fastsvm.SVC(n_jobs=2).fit(X[:3000], y[:3000] % 2 > 0)
        before = model.decision_function(X[:9])
        try:
            print("ready", flush=True)
            {endless}
        except KeyboardInterrupt:
            used = time.process_time()
            time.sleep(0.3)
            is_idle = time.process_time() - used < 0.1
            print(is_idle, np.array_equal(before, model.decision_function(X[:9])))
    """
    process = start_python(code)
    assert process.stdout.readline() == "ready\n"
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "True True\n"


@posix_only
def test_a_forked_child_fits_on_threads():
    code = """
        import os, threading, numpy as np, fastsvm
        X = np.random.RandomState(0).randn(5000, 4)
        fit = lambda: fastsvm.SVC(n_jobs=2).fit(X, X[:, 0] * X[:, 1] > 0).dual_coef_
        first = fit()
        if os.fork() == 0:
            print(np.array_equal(fit(), first), threading.active_count() > 1, flush=True)
            os._exit(0)
        print(os.wait()[1], np.array_equal(fit(), first))
    """
    assert run_python(code) == "True True\n0 True\n"


@posix_only
@pytest.mark.parametrize("collects", [True, False])
def test_a_child_forked_while_a_thread_compiles_collects_garbage_as_before(collects):
    code = f"""
        import gc, os, threading
        from fastsvm._compile.jit import compiling
        began, forked = threading.Event(), threading.Event()
        @compiling
        def wait():
            began.set()
            forked.wait()
        gc.enable() if {collects} else gc.disable()
        threading.Thread(target=wait).start()
        began.wait()
        if os.fork() == 0:
            print(gc.isenabled(), flush=True)
            os._exit(0)
        os.wait()
        forked.set()
    """
    assert run_python(code) == f"{collects}\n"


def test_threaded_fits_survive_in_fresh_processes():
    """Threads that start together meet whatever is first built while they run."""
    code = """
        import numpy as np, fastsvm
        random = np.random.default_rng(0)
        X, y = random.normal(size=(2600, 10)), random.integers(26, size=2600)
        print({fastsvm.SVC(n_jobs=n).fit(X, y).dual_coef_.sum() for n in (2, 4, 8, 1)})
    """
    (found,) = {run_python(code) for _ in range(6)}
    assert "," not in found


@pytest.mark.parametrize(
    "late",
    [
        "atexit.register(fit)",
        "fit(); atexit.register(fit)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()",
    ],
)
def test_a_fit_works_after_the_main_thread_has_ended(late):
    code = f"""
        import atexit, threading, numpy as np, fastsvm
        def fit():
            X = np.random.RandomState(0).randn(3000, 4)
            y = (X > 0).sum(axis=1)
            alone, threaded = (fastsvm.SVC(n_jobs=n).fit(X, y).predict(X) for n in (1, 2))
            print(np.array_equal(alone, threaded))
        {late}
    """
    assert run_python(code) == "True\n" * (1 + late.startswith("fit"))


@posix_only
@pytest.mark.parametrize("is_cached", [True, False])
def test_ctrl_c_inside_the_compiler_is_raised_and_the_next_fit_works(is_cached, tmp_path):
    code = """
        import signal, sys, numpy as np, fastsvm
        from numba.core.codegen import JITCodeLibrary
        signal.signal(signal.SIGINT, signal.default_int_handler)
        armed, original = [True] * 3, JITCodeLibrary._object_getbuffer_hook.__func__
        def from_llvm(cls, module):  # LLVM calls this back for every function
            if armed and armed.pop():
                signal.raise_signal(signal.SIGINT)
            return original(cls, module)
        JITCodeLibrary._object_getbuffer_hook = classmethod(from_llvm)
        from numba.core.registry import cpu_target
        hooks = JITCodeLibrary._object_compiled_hook, JITCodeLibrary._object_getbuffer_hook
        cpu_target.target_context.codegen()._engine.set_object_cache(*hooks)
        interrupts = 0
        while True:
            try:
                print(fastsvm.SVC().fit([[0], [1]], [3, 4]).predict([[0.9]]), interrupts > 0)
                break
            except KeyboardInterrupt:
                interrupts += 1
    """
    SVC().fit([[0], [1]], [3, 4]).predict([[0.9]])
    env = os.environ if is_cached else {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    process = start_python(code, env=env)
    assert process.communicate(timeout=400) == ("[4] True\n", "")


def test_joblib_workers_on_a_cold_cache(tmp_path):
    pytest.importorskip("joblib")
    code = """
        import fastsvm, joblib, numpy as np
        X = np.random.RandomState(0).randn(60, 2)
        fit = lambda C: fastsvm.SVC(C=C).fit(X, X[:, 0] > 0).decision_function(X)
        found = joblib.Parallel(2)(joblib.delayed(fit)(C) for C in (1, 2))
        print(np.array_equal(found, [fit(1), fit(2)]))
    """
    assert run_python(code, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}) == "True\n"


def test_fits_and_predictions_in_many_threads():
    X, y = blobs(3000, k=3)
    alone = [SVC(C=C).fit(X, y) for C in (1, 2, 3, 4)]
    wanted = [model.decision_function(X) for model in alone]
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda C: SVC(C=C).fit(X, y), (1, 2, 3, 4)))
        shared = list(pool.map(models[0].decision_function, [X, *X[:200, None]]))
    np.testing.assert_array_equal([model.decision_function(X) for model in models], wanted)
    np.testing.assert_array_equal(np.vstack(shared), np.vstack([wanted[0], wanted[0][:200]]))


@posix_only
def test_a_thousand_fits_leave_no_memory_or_threads_behind():
    code = """
        import gc, resource, sys, threading, numpy as np, fastsvm
        X = np.random.RandomState(0).randn(2100, 2)
        def run(count):
            for k in range(count):
                rows = X[: 2100 if k % 20 == 0 else 90]
                y = (rows > 0).sum(axis=1) % (2 + k % 2)
                fastsvm.SVC(n_jobs=2, gamma=1 + k / 1e4).fit(rows, y).predict(rows)
            gc.collect()
            # The interpreter's cache of attribute lookups holds up to 4,096 names of its choosing.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return sys.getallocatedblocks(), peak, threading.active_count()
        # The first thousand fill the interpreter's own caches.
        (blocks, peak, _), (later_blocks, later_peak, threads) = run(1000), run(1000)
        print(later_blocks - blocks, later_peak / peak, threads)
    """
    blocks, growth, threads = map(float, run_python(code).split())
    assert blocks < 500
    assert growth < 1.1
    assert threads <= 3
