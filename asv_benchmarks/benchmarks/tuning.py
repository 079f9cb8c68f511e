"""`AutoSearch`, against the best known scores and one untuned fit by scikit-learn.

`FASTSVM_DATA=FOLDER python -m benchmarks.tuning`, in asv_benchmarks, prints the table.
"""

import numpy as np
from sklearn import svm

import fastsvm

from . import common, workloads
from .timing import best_time

#: The better of the workload's own parameters and of LIBSVM's default grid, on its test rows.
BEST_KNOWN = {
    "svmguide1": 0.9688,
    "covtype-5k": 0.8170,
    "letter": 0.9796,
    "a9a": 0.8509,
    "cadata": 0.7751,
    "banking-halves": 0.9588,
}


def tuned(name, most_rows=None):
    """Return the search's seconds and test score, and the seconds of the untuned fit."""
    data, kind = workloads.load(name, most_rows=most_rows), workloads.describe(name).estimator
    search = common.needs("AutoSearch")(getattr(fastsvm, kind)())
    common.warmed(getattr(fastsvm, kind)(), data)
    seconds, _ = best_time(lambda: search.fit(data.X, data.y), 4)
    untuned, _ = best_time(lambda: getattr(svm, kind)().fit(data.X, data.y), 1)
    return seconds, search.score(data.X_test, data.y_test), untuned


class Tuning(common.Benchmark):
    params, param_names = [workloads.GENERATED + n for n in ("covtype-5k", "cadata")], ["workload"]

    def setup_cache(self):
        return {name: tuned(name, common.QUICK_ROWS) for name in self.params}

    @common.tracked("AutoSearch's time over one untuned fit by scikit-learn", "ratio")
    def track_time_ratio(self, found, name):
        return found[name][0] / found[name][2]

    @common.tracked("One less AutoSearch's test score", "error")
    def track_error(self, found, name):
        return 1 - found[name][1]


if __name__ == "__main__":
    print(
        "| Data | Score | Best known | Seconds | One untuned scikit-learn fit |\n"
        + "|---" * 5
        + "|"
    )
    ratios = []
    for name, best in BEST_KNOWN.items():
        seconds, score, untuned = tuned(name)
        ratios += [seconds / untuned] * (workloads.describe(name).shape.rows >= 4000)
        print(f"| {name} | {score:.4f} | {best:.4f} | {seconds:.2g} | {untuned:.2g} |", flush=True)
    print(
        f"From 4,000 rows, the geometric mean of the ratios is {np.exp(np.log(ratios).mean()):.2f}"
    )
