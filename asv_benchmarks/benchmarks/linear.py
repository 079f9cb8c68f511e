"""The linear machines: against LIBLINEAR, and as rows grow.

`python -m benchmarks.linear`, in asv_benchmarks, prints the comparison as a table.
"""

import warnings

import numpy as np
import scipy.sparse

from . import common, timing, workloads
from .common import objective

NAMES = [
    name for name in workloads.all_names() if name.endswith(("a9a", "ijcnn1", "sector", "fashion"))
]


def _liblinear_time(data):
    """The same solver and tolerance that scikit-learn picks, in LIBLINEAR's current release."""
    from liblinear import liblinearutil

    X, solver = scipy.sparse.csr_matrix(data.X), 1 if data.X.shape[0] < data.X.shape[1] else 2
    options = f"-q -s {solver} -B 1 -c 1 -e 0.0001"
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


if __name__ == "__main__":
    print("| Workload | fastsvm, s | scikit-learn | LIBLINEAR | Ratio | Objective ratio |")
    print("|---" * 6 + "|")
    ratios = []
    for name in [name for name in NAMES if not name.startswith(workloads.GENERATED)] or NAMES:
        ours, theirs, liblinear, relative = compare(name)
        ratios.append(min(theirs, liblinear) / ours)
        print(
            f"| {name} | {ours:.3g} | {theirs:.3g} | {liblinear:.3g} |",
            f"{ratios[-1]:.1f}x | {relative:.6f} |",
        )
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.1f}x")
