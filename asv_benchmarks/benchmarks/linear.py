"""The linear machines: against LIBLINEAR and ReHLine, and as rows grow.

`python -m benchmarks.linear`, in asv_benchmarks, prints the comparison as a table.
"""

import importlib.metadata
import importlib.util
import os
import warnings

import numpy as np
import scipy.sparse

from . import common, timing, workloads
from .common import objective

NAMES = [
    name for name in workloads.all_names() if name.endswith(("a9a", "ijcnn1", "sector", "fashion"))
]


def _liblinear_time(data):
    """The same solver and tolerance that scikit-learn picks, in LIBLINEAR's current release.

    If the installed one is multi-core LIBLINEAR, it gets all the cores.
    """
    from liblinear import liblinearutil

    X, solver = scipy.sparse.csr_matrix(data.X), 1 if data.X.shape[0] < data.X.shape[1] else 2
    options = f"-q -s {solver} -B 1 -c 1 -e 0.0001"
    if solver == 2 and any(importlib.metadata.distributions(name="liblinear-multicore")):
        options += f" -m {os.cpu_count()}"
    return timing.best_time(lambda: liblinearutil.train(data.y * 1.0, X, options))[0]


def compare(name):
    from sklearn import svm

    data, kind = workloads.load(name), common.needs("LinearSVC")
    common.warmed(kind(), data)
    ours, model = timing.best_time(lambda: kind().fit(data.X, data.y))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs, peer = timing.best_time(lambda: svm.LinearSVC().fit(data.X, data.y))
    objectives = [objective(fitted, data.X, data.y) for fitted in (model, peer)]
    return ours, theirs, _liblinear_time(data), objectives[0] / objectives[1]


def compare_hinge(name):
    """Return our time with the hinge loss, ReHLine's, and our objective over its objective."""
    import rehline

    X, y, *_ = workloads.load(name)
    X, signs = X.toarray() if scipy.sparse.issparse(X) else X, np.where(y == y.max(), 1.0, -1.0)
    model = common.needs("LinearSVC")(loss="hinge", fit_intercept=False).fit(X, y)
    peer = rehline.ReHLine(U=-signs[None], V=np.ones((1, len(y))), tol=1e-3, max_iter=100_000)
    ours, theirs = (
        timing.best_time(fit)[0] for fit in (lambda: model.fit(X, y), lambda: peer.fit(X))
    )
    objectives = [
        w @ w / 2 + np.maximum(0, 1 - signs * (X @ w)).sum() for w in (model.coef_[0], peer.coef_)
    ]
    return ours, theirs, objectives[0] / objectives[1]


class AgainstLiblinear(common.Benchmark):
    params, param_names = NAMES, ["workload"]

    def setup_cache(self):
        return {name: compare(name) for name in NAMES}

    @common.tracked("LinearSVC's time over the faster of scikit-learn and LIBLINEAR", "ratio")
    def track_time_ratio(self, found, name):
        return found[name][0] / min(found[name][1:3])

    @common.tracked("LinearSVC's objective over scikit-learn's", "ratio")
    def track_objective(self, found, name):
        return found[name][3]


class SparseRows(common.Benchmark):
    params, param_names = [100_000, 300_000, 1_000_000], ["rows"]
    repeat = (1, 3, 10.0)

    def setup(self, rows):
        self.data = workloads.generate(workloads.Shape(rows, 100_000, 2, 2.0, 30))
        self.model = common.needs("LinearSVC")().fit(self.data.X[:3000], self.data.y[:3000])

    def time_fit(self, _):
        self.model.fit(self.data.X, self.data.y)

    def track_memory(self, _):
        return timing.peak_megabytes(lambda: self.time_fit(_))

    track_memory.unit = "MB"


def _print_race(peers, results):
    """Print a table of {name: (our time, each peer's time, the ratio of the objectives)}."""
    print("| Workload | fastsvm, s |", " | ".join(peers), "| Ratio | Objective ratio |")
    print("|---" * (4 + len(peers)) + "|")
    ratios = [min(found[1:-1]) / found[0] for found in results.values()]
    for (name, (*times, relative)), ratio in zip(results.items(), ratios):
        cells = [name, *(f"{time:.3g}" for time in times), f"{ratio:.1f}x", f"{relative:.6f}"]
        print("|", " | ".join(cells), "|")
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.1f}x")


if __name__ == "__main__":
    prefix = "" if workloads.data_folder() else workloads.GENERATED
    names = [prefix + name for name in ("ijcnn1", "a9a", "fashion", "sector")]
    _print_race(["scikit-learn", "LIBLINEAR"], {name: compare(name) for name in names})
    if importlib.util.find_spec("rehline"):
        names = [prefix + name for name in ("ijcnn1", "a9a", "banking-halves")]
        _print_race(["ReHLine"], {name: compare_hinge(name) for name in names})
