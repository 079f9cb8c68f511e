"""`explain`, against shap's `KernelExplainer` on the same model.

`FASTSVM_DATA=FOLDER python -m benchmarks.explaining`, in asv_benchmarks, prints the table.
"""

import numpy as np

import fastsvm

from . import common, workloads
from .timing import best_time

NAMES = "covtype-5k", "cadata"


def _prepared(name, most_rows=None):
    data = workloads.load(name, most_rows=most_rows)
    background = data.X[np.random.default_rng(0).permutation(len(data.y))[:50]]
    return workloads.build(name, fastsvm).fit(data.X, data.y), data.X_test[:16], background


class Explain(common.Benchmark):
    params, param_names = [workloads.GENERATED + name for name in NAMES], ["workload"]

    def setup(self, name):
        self.explain, self.arguments = common.needs("explain"), _prepared(name, common.QUICK_ROWS)
        self.time_16_rows(name)

    def time_16_rows(self, _):
        self.explain(*self.arguments)


def _row(name):
    import shap

    model, rows, background = _prepared(name)
    fastsvm.explain(model, rows, background)  # compiles
    ours, result = best_time(lambda: fastsvm.explain(model, rows, background))
    peer = shap.KernelExplainer(getattr(model, "decision_function", model.predict), background)
    theirs, values = best_time(lambda: peer.shap_values(rows, silent=True), 4)
    error = np.abs(values - result.values).max() / np.abs(result.values).max()
    times = (f"{1e3 * seconds / len(rows):.3g}" for seconds in (ours, theirs))
    return f"| {name} | {' | '.join(times)} | {theirs / ours:.0f}x | {error:.1%} |"


if __name__ == "__main__":
    print("| Workload | ms a row | KernelExplainer | Ratio | Its largest error |")
    print("|---" * 5 + "|")
    print(*map(_row, NAMES), sep="\n")
