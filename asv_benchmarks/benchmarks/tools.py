"""The search, the file reader and composed kernels, each against its yardstick in the same run.

`python -m benchmarks.tools`, in asv_benchmarks, prints the same figures.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from sklearn import datasets, model_selection, pipeline, svm
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import kernels

from . import common, workloads
from .timing import best_time

GRID = {"C": 2.0 ** np.arange(-1, 10, 2), "gamma": 2.0 ** np.arange(-5, 4, 2)}


def _real_or_generated(name, most_rows=None):
    is_real = name in workloads.real_names(workloads.data_folder())
    return workloads.load(name if is_real else workloads.GENERATED + name, most_rows=most_rows)


def search_seconds(name):
    """GridSearch; GridSearchCV around our SVC; and GridSearchCV around scikit-learn's."""
    X, y, *_ = _real_or_generated(name, most_rows=3000)
    ours = common.needs("GridSearch")(fastsvm.SVC(), GRID).fit(X, y)
    around_ours = model_selection.GridSearchCV(fastsvm.SVC(), GRID)
    theirs = model_selection.GridSearchCV(svm.SVC(), GRID, n_jobs=-1)
    model_selection.cross_val_score(svm.SVC(), np.eye(20), [0, 1] * 10, n_jobs=-1)  # starts joblib
    return [
        best_time(lambda s=search: s.fit(X, y), 12)[0] for search in (ours, around_ours, theirs)
    ]


def pipeline_seconds(name):
    """GridSearch on a scaler, a selector and our SVC; and GridSearchCV with scikit-learn's."""
    X, y, *_ = _real_or_generated(name, most_rows=3000)
    grid = {"selectkbest__k": [X.shape[1] // 2, X.shape[1]], "svc__C": GRID["C"]}
    grid["svc__gamma"] = GRID["gamma"][:4] * 4 / X.shape[1]
    ours, theirs = (
        pipeline.make_pipeline(StandardScaler(), SelectKBest(), library.SVC())
        for library in (fastsvm, svm)
    )
    searches = fastsvm.GridSearch(ours, grid), model_selection.GridSearchCV(theirs, grid, n_jobs=-1)
    model_selection.cross_val_score(svm.SVC(), np.eye(20), [0, 1] * 10, n_jobs=-1)  # starts joblib
    searches[0].fit(X, y)  # compiles
    return [best_time(lambda s=search: s.fit(X, y), 6)[0] for search in searches]


def reader_seconds():
    """Our reader and scikit-learn's, on uncompressed sector."""
    X, y, *_ = _real_or_generated("sector")
    X.data = np.array([float(f"{value:.6g}") for value in X.data])
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "sector")
        common.needs("dump_svmlight_file")(X, y, path)
        fastsvm.load_svmlight_file(path)
        return [best_time(lambda m=m: m.load_svmlight_file(path))[0] for m in (fastsvm, datasets)]


def _gaussian(x, z):
    total = 0.0
    for k in range(len(x)):
        total += (x[k] - z[k]) ** 2
    return np.exp(-2 * total)


def composed_seconds():
    """A Gram block of a sum of two kernels, and of its parts together, on ijcnn1."""
    X, parts = _real_or_generated("ijcnn1").X, [kernels.RBF(2), kernels.Polynomial()]
    times = [
        best_time(lambda k=k: k(X[:500], X[:2000]), 1)[0]
        for k in (*parts, *parts, parts[0] + parts[1])
    ]
    return times[4], times[2] + times[3]


def compiled_seconds():
    """A fit with a Compiled RBF, and with scikit-learn's built-in one, on ijcnn1."""
    X, y, *_ = _real_or_generated("ijcnn1")
    models = fastsvm.SVC(C=32, kernel=kernels.Compiled(_gaussian)).fit(X, y), svm.SVC(C=32, gamma=2)
    return [best_time(lambda m=model: m.fit(X, y))[0] for model in models]


class Search(common.Benchmark):
    params, param_names = ["covtype-poly", "svmguide1"], ["data"]

    def setup_cache(self):
        return {name: search_seconds(name) for name in self.params}

    @common.tracked("GridSearch's time over GridSearchCV's around our SVC", "ratio")
    def track_own_time_ratio(self, seconds, name):
        return seconds[name][0] / seconds[name][1]

    @common.tracked("GridSearch's time over scikit-learn's", "ratio")
    def track_time_ratio(self, seconds, name):
        return seconds[name][0] / seconds[name][2]


class Yardsticks(common.Benchmark):
    params, param_names = ["reader", "composed", "compiled"], ["what"]

    @common.tracked("Time over the yardstick's", "ratio")
    def track_time_ratio(self, what):
        ours, yardstick = globals()[f"{what}_seconds"]()
        return ours / yardstick


if __name__ == "__main__":
    for measure in reader_seconds, composed_seconds, compiled_seconds:
        print(measure.__doc__, *(f"{seconds:.3g} s" for seconds in measure()), flush=True)
    for search, name in itertools.product((search_seconds, pipeline_seconds), Search.params):
        print(search.__doc__, name, *(f"{seconds:.3g} s" for seconds in search(name)), flush=True)
