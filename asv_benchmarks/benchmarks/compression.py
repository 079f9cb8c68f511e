"""`compress`: its scores and times, and how much faster its models predict.

`FASTSVM_DATA=FOLDER python -m benchmarks.compression [NAME ...]`, in asv_benchmarks, prints the
table.
"""

import sys
import time

import numpy as np

import fastsvm

from . import common, workloads
from .timing import best_time

VECTORS = {
    "a9a": 50,
    "cadata": 300,
    "beijing-30k": 1000,
    "ijcnn1": 100,
    "fashion-tops": 100,
    "fashion": 200,
    "letter": 400,
}
#: This one takes minutes, and is run only by name.
LARGE = {"beijing-full": 2000}
#: Predictions are timed on this many rows, which repeat the test rows.
_BATCH = 100_000


class Compression(common.Benchmark):
    params, param_names = [workloads.GENERATED + n for n in ("cadata", "letter")], ["workload"]
    repeat = (1, 3, 5.0)

    def setup(self, name):
        compress = common.needs("compress")
        self.data = workloads.load(name, most_rows=common.QUICK_ROWS)
        self.model = common.warmed(workloads.build(name, fastsvm), self.data)
        self.small = compress(self.model, self.data.X, min(100, len(self.model.support_) - 1))

    def time_compress(self, _):
        fastsvm.compress(self.model, self.data.X, int(self.small.n_support_.sum()))

    @common.tracked("One less the fidelity of 100 vectors", "error")
    def track_infidelity(self, _):
        return 1 - self.small.fidelity_


def _row(name, count):
    X, y, X_test, y_test = workloads.load(name)
    model = workloads.build(name, fastsvm).fit(X[:9000], y[:9000])
    fastsvm.compress(model, X[:300], 30).predict(X_test)  # compiles
    fit, _ = best_time(lambda: model.fit(X, y), 1)
    started = time.perf_counter()
    small = fastsvm.compress(model, X, count)
    seconds = time.perf_counter() - started
    batch = X_test[np.arange(_BATCH) % len(y_test)]
    slow, quick = (best_time(lambda m=m: m.predict(batch), 0.5)[0] for m in (model, small))
    scores = (f"{m.n_support_.sum()} | {m.score(X_test, y_test):.4f}" for m in (model, small))
    times = f"{seconds:.1f} | {fit:.2g} | {slow / quick:.1f}x"
    return f"| {name} | {' | '.join(scores)} | {small.fidelity_:.4f} | {times} |"


if __name__ == "__main__":
    print("| Workload | Vectors | Score | Vectors | Score | Fidelity | Time | Fit | Prediction |")
    print("|---" * 9 + "|")
    for name in sys.argv[1:] or VECTORS:
        print(_row(name, (VECTORS | LARGE)[name]), flush=True)
