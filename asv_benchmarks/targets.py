"""Measure what the table of compare.py leaves out: start-up, latency, threads and scale.

    FASTSVM_DATA=FOLDER python asv_benchmarks/targets.py [SECTION ...]

The `scale` section needs scikit-learn-intelex and Debian's dataset-fashion-mnist.
"""

import gzip
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from benchmarks import hot_loops, resources, workloads
from benchmarks.timing import best_time
from sklearn import datasets, svm

import fastsvm
from fastsvm._runtime.threads import run_tasks

FASHION = "/usr/share/datasets/fashion-mnist/train-{}-ubyte.gz"
PIXELS = {"C": 10, "gamma": 0.01}


def start_up():
    def seconds(script, folder):
        env = {**os.environ, "NUMBA_CACHE_DIR": folder}
        return timeit.timeit(
            lambda: subprocess.run([sys.executable, "-c", script], env=env, check=True), number=1
        )

    ours = resources.FIRST_PREDICTION
    theirs = ours.replace("fastsvm", "sklearn.svm")
    with tempfile.TemporaryDirectory() as folder:
        cold = min(seconds(ours, f"{folder}/{k}") for k in range(3))
        warm, peer = (min(seconds(s, f"{folder}/0") for _ in range(3)) for s in (ours, theirs))
    print(f"first prediction: cold {cold:.1f} s, warm {warm:.2f} s, scikit-learn {peer:.2f} s")


def latency():
    data, iris = workloads.load("svmguide1"), datasets.load_iris(return_X_y=True)
    models = [workloads.build("svmguide1", lib).fit(data.X, data.y) for lib in (fastsvm, svm)]
    for title, number, actions in (
        ("one row", 100, [partial(model.predict, data.X_test[:1]) for model in models]),
        ("fitting iris", 10, [lambda lib=lib: lib.SVC().fit(*iris) for lib in (fastsvm, svm)]),
    ):
        # The libraries take turns, since the machine's speed drifts.
        rounds = [[timeit.timeit(action, number=number) for action in actions] for _ in range(200)]
        ours, theirs = np.min(rounds, axis=0) * 1e6 / number
        print(f"{title}: {ours:.1f} us, scikit-learn {theirs:.1f} us, {theirs / ours:.1f}x")


def rates():
    for precision in "float32", "float64":
        rows = hot_loops.QuickKernelRows()
        rows.setup("784", precision)
        ours = 2e-9 * 48 * 1024 * 784 / best_time(rows.time_batch, 0.5)[0]
        square = np.ones((1500, 1500), precision)
        blas = 2e-9 * 1500**3 / best_time(lambda a=square: a @ a, 0.5)[0] / os.cpu_count()
        print(f"{precision} rows of 784 features: {ours:.0f} GFLOP/s a core, BLAS {blas:.0f}")


def _rows_on(threads):
    """Return an action that shares two lots of kernel rows, which need nothing of each other."""
    lots = hot_loops.QuickKernelRows(), hot_loops.QuickKernelRows()
    for lot in lots:
        lot.setup("784", "float32")
    return lambda: run_tasks(lambda lot: [lot.time_batch() for _ in range(100)], lots, threads)


def threads_and_shrinking():
    """The ceiling is what the machine gives work with no serial part, in the same rounds."""
    yardsticks = [_rows_on(threads) for threads in (2, 1)]
    for name in workloads.real_names(workloads.data_folder()):
        X, y, *_ = workloads.load(name)
        models = [
            workloads.build(name, fastsvm, **change)
            for change in ({}, {"n_jobs": 1}, {"shrinking": False})
        ]
        actions = [partial(model.fit, X, y) for model in models] + yardsticks
        rounds = [[best_time(action, 0.05)[0] for action in actions] for _ in range(15)]
        usual, alone, unshrunk, rows_shared, rows_alone = np.min(rounds, axis=0)
        print(
            f"{name}: threads gain {alone / usual:.2f}x (ceiling {rows_alone / rows_shared:.2f}x),",
            f"shrinking {unshrunk / usual:.2f}x",
            flush=True,
        )


def _two_classes(rows):
    random = np.random.RandomState(0)
    centres, cluster = random.randn(6, 20) * 0.9, random.randint(6, size=rows)
    return centres[cluster] + random.randn(rows, 20), cluster % 2


def _fashion_mnist(dtype=float):
    with gzip.open(FASHION.format("images-idx3")) as images:
        X = np.frombuffer(images.read(), np.uint8, offset=16).reshape(-1, 784) / dtype(255)
    with gzip.open(FASHION.format("labels-idx1")) as labels:
        return X, np.frombuffer(labels.read(), np.uint8, offset=8)


def _sparse_rows(share):
    """Float32 rows with this share of non-zeros; a class favours the even or the odd features."""
    random, y = np.random.RandomState(0), np.arange(60_000) % 2
    chances = share * (0.5 + (y[:, None] == np.arange(1000) % 2))
    X = scipy.sparse.csr_matrix(random.rand(*chances.shape) < chances, dtype=np.float32)
    X.data[:] = random.rand(X.nnz)
    return X, y


def _megabytes(X):
    arrays = (X.data, X.indices, X.indptr) if scipy.sparse.issparse(X) else (X,)
    return sum(array.nbytes for array in arrays) / 2**20


def _resident_peak(action):
    """Return by how many megabytes `action` raises the process's memory. It needs Linux."""

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    action()
    return peak() - before


def _fit_at_scale(title, load, parameters, with_peer):
    (X, y), model = load(), fastsvm.SVC(**parameters)
    model.fit(X[:500], y[:500])
    peak, allowed = _resident_peak(lambda: model.fit(X, y)), 300 + 2 * _megabytes(X)
    seconds, vectors = best_time(lambda: model.fit(X, y), 8)[0], len(model.support_)
    print(f"{title}: {seconds:.3g} s, {vectors} vectors, peak {peak:.0f} MB of {allowed:.0f}")
    if len(model.classes_) == 2:
        print(f"  KKT gap {fastsvm.diagnose(model, X, y).kkt_gap:.2g}")
    if with_peer:
        from sklearnex.svm import SVC

        seconds, peer = best_time(lambda: SVC(**parameters).fit(X, y))
        agreement = np.mean(peer.predict(X[:5000]) == model.predict(X[:5000]))
        print(f"  intelex {seconds:.3g} s, agreement {agreement:.2%}")


def _stream():
    model, many = fastsvm.SVC().fit(*_two_classes(2000)), _two_classes(2_000_000)[0]
    model.predict(many[:5000])
    print(f"2,000,000 predictions: peak {_resident_peak(lambda: model.predict(many)):.0f} MB")


def scale():
    """Each part has a fresh process, whose allocator holds no memory from the part before."""
    for part, *arguments in (
        (_fit_at_scale, "30,000 x 20", partial(_two_classes, 30_000), {"gamma": 0.025}, False),
        (_fit_at_scale, "300,000 x 20", partial(_two_classes, 300_000), {"gamma": 0.025}, True),
        (_fit_at_scale, "Fashion-MNIST", _fashion_mnist, PIXELS, True),
        (_fit_at_scale, "The same in float32", partial(_fashion_mnist, np.float32), PIXELS, False),
        *(
            (_fit_at_scale, f"Sparse, {share:.0%} filled", partial(_sparse_rows, share), {}, False)
            for share in (0.05, 0.15, 0.35)
        ),
        (_stream,),
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(part, *arguments).result()


if __name__ == "__main__":
    for section in start_up, latency, rates, threads_and_shrinking, scale:
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            section()
