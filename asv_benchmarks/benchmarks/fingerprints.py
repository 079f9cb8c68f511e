"""The kernels for fingerprints and histograms, beside RBF and scikit-learn's `chi2_kernel`.

`FASTSVM_DATA=FOLDER python -m benchmarks.fingerprints`, in asv_benchmarks, prints the table.
"""

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import chi2_kernel

import fastsvm

from . import common, workloads
from .timing import best_time, peak_megabytes

PARAMETERS = {"rbf": {"gamma": 0.015}, "tanimoto": {}, "minmax": {}, "chi2": {"gamma": 0.015}}


def molecules():
    """Return the pooled molecules' counts, with a label for whether each is potent."""
    arrays = np.load(workloads.data_folder() / "moleculeace.npz")
    X, y, is_test = arrays["X"], arrays["y"] > -1.5, arrays["is_test"]
    return workloads.Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def for_kernel(data, kernel):
    """RBF and Tanimoto take bits, and the others counts."""
    if kernel in ("minmax", "chi2"):
        return data
    return data._replace(X=data.X > 0, X_test=data.X_test > 0)


class Fingerprints(common.Benchmark):
    params, param_names = list(PARAMETERS)[1:], ["kernel"]

    def setup(self, kernel):
        if not hasattr(fastsvm.kernels, "Tanimoto"):
            raise NotImplementedError
        self.data = for_kernel(workloads.counts(6000), kernel)
        self.model = common.warmed(fastsvm.SVC(kernel=kernel, **PARAMETERS[kernel]), self.data)

    def time_fit(self, _):
        self.model.fit(self.data.X, self.data.y)

    def time_predict(self, _):
        self.model.predict(self.data.X_test)


def _race_chi_squared(data):
    rows = np.random.default_rng(0).permutation(len(data.y))[:10_000]
    X, y, gamma = data.X[rows], data.y[rows], PARAMETERS["chi2"]["gamma"]
    ours = best_time(lambda: fastsvm.SVC(kernel="chi2", gamma=gamma).fit(X, y))[0]
    theirs = best_time(
        lambda: svm.SVC(kernel="precomputed").fit(chi2_kernel(X * 1.0, gamma=gamma), y)
    )[0]
    print(f"Chi-squared on 10,000 rows: {ours:.3g} s, and scikit-learn {theirs:.3g} s")


def _time(kernel, data):
    model = fastsvm.SVC(kernel=kernel, **PARAMETERS[kernel])
    model.fit(data.X[:9000], data.y[:9000]).predict(data.X_test)  # compiles
    fit = best_time(lambda: model.fit(data.X, data.y), 6)[0]
    predict, predicted = best_time(lambda: model.predict(data.X_test))
    print(
        f"| {kernel} | {fit:.3g} | {predict:.3g} | {np.mean(predicted == data.y_test):.4f} |",
        flush=True,
    )
    return model


if __name__ == "__main__":
    pooled = molecules()
    print("| Kernel | Fit, s | Predict, s | Accuracy |\n|---|---|---|---|")
    models = {kernel: _time(kernel, for_kernel(pooled, kernel)) for kernel in PARAMETERS}
    library = np.resize(pooled.X_test > 0, (10**6, pooled.X.shape[1]))
    seconds, peak = best_time(lambda: peak_megabytes(lambda: models["tanimoto"].predict(library)))
    print(f"Screening a million molecules: {seconds:.3g} s, and {peak:.0f} MB")
    _race_chi_squared(pooled)
