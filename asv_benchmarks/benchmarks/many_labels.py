"""Many labels in one fit, against a loop around our own estimator.

`FASTSVM_DATA=FOLDER python -m benchmarks.many_labels`, in asv_benchmarks, prints the table.
"""

import numpy as np
import scipy.sparse
from sklearn.multiclass import OneVsRestClassifier

import fastsvm

from . import common, workloads
from .timing import best_time

PARAMETERS = {
    "bibtex": {"C": 10, "gamma": 0.01},
    "yeast": {"C": 1, "gamma": 1},
    "banking-labels": {"C": 10, "gamma": 1},
    "permutations": {"C": 10, "gamma": 1},
    "generated": {"C": 10, "gamma": 1},
}


def load(name):
    """Return the training rows, their 0/1 matrix of labels, and the test rows."""
    if name == "permutations":
        X, y, X_test, _ = workloads.load("banking-halves")
        random = np.random.default_rng(0)
        rows = random.permutation(len(y))[:600]
        return X[rows], np.array([random.permutation(y[rows]) for _ in range(1000)]).T, X_test[:600]
    if name in ("bibtex", "yeast"):
        arrays = np.load(workloads.data_folder() / f"{name}.npz")
        form = scipy.sparse.csr_matrix if name == "bibtex" else np.asarray
        return form(arrays["X"] * 1.0), arrays["y"], form(arrays["X_test"] * 1.0)
    shape = workloads.Shape(3000, 100, 30, 2.0)
    X, y, X_test, _ = (
        workloads.generate(shape) if name == "generated" else workloads.load("banking")
    )
    return X, (y[:, None] == np.unique(y)) * 1, X_test


def seconds(model, X, Y, X_test):
    fit, _ = best_time(lambda: model.fit(X, Y), 3)
    return fit, best_time(lambda: model.predict(X_test), 1)[0]


class ManyLabels(common.Benchmark):
    def setup(self):
        common.needs("AutoSearch")  # the commits that lack it take no columns of labels either
        self.X, self.Y, self.X_test = load("generated")
        self.model = fastsvm.SVC(**PARAMETERS["generated"]).fit(self.X, self.Y)
        self.time_predict()

    def time_fit(self):
        self.model.fit(self.X, self.Y)

    def time_predict(self):
        self.model.predict(self.X_test)


if __name__ == "__main__":
    print(
        "| Data | Fit, s | The loop's | Ratio | Predict, s | The loop's | Ratio |\n"
        + "|---" * 7
        + "|"
    )
    for name in list(PARAMETERS)[:-1]:
        data, model = load(name), fastsvm.SVC(**PARAMETERS[name])
        model.fit(*data[:2]).predict(data[2])  # compiles
        times = zip(seconds(model, *data), seconds(OneVsRestClassifier(model), *data))
        cells = [f"{ours:.3g} | {loop:.3g} | {loop / ours:.1f}x" for ours, loop in times]
        print("|", name, "|", " | ".join(cells), "|", flush=True)
