"""Fitting and predicting."""

import numpy as np

import fastsvm

from . import common, workloads


class _FitAndPredict(common.Benchmark):
    def time_fit(self, *_):
        self.model.fit(self.data.X, self.data.y)

    def time_predict(self, *_):
        self.model.predict(self.data.X_test)


class Workloads(_FitAndPredict):
    params, param_names = workloads.all_names(), ["workload"]

    def setup(self, name):
        self.data = workloads.load(name)
        self.model = common.warmed(workloads.build(name, fastsvm), self.data)


class Quick(_FitAndPredict):
    params, param_names = common.QUICK_NAMES, ["workload"]
    repeat = (5, 5, 1.0)

    def setup(self, name):
        self.data = workloads.load(name, most_rows=common.QUICK_ROWS)
        self.model = common.warmed(workloads.build(name, fastsvm, n_jobs=1), self.data)


class EveryEstimator(_FitAndPredict):
    params = (
        ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "PrimalSVC"],
        ["dense", "sparse"],
    )
    param_names = ["estimator", "layout"]

    def setup(self, name, layout):
        shape = (20, 2, 2.0) if layout == "dense" else (5000, 2, 2.0, 30)
        self.data = workloads.generate(workloads.Shape(6000, *shape))
        self.model = common.warmed(common.needs(name)(), self.data)


class Probability(common.Benchmark):
    params, param_names = ([2, 10], [False, True]), ["classes", "probability"]

    def setup(self, classes, probability):
        self.data = workloads.generate(workloads.Shape(8000, 16, classes, 4.0))
        self.model = common.warmed(fastsvm.SVC(C=10, gamma=1, probability=probability), self.data)

    def time_fit(self, *_):
        self.model.fit(self.data.X, self.data.y)


class Latency(common.Benchmark):
    def setup(self):
        name = workloads.GENERATED + "svmguide1"
        data = workloads.load(name)
        self.model, self.row = common.warmed(workloads.build(name, fastsvm), data), data.X[:1]
        self.small = np.random.RandomState(0).randn(150, 4) + np.arange(150)[:, None] % 3
        self.time_fit_150_rows()
        self.time_predict_one_row()

    def time_predict_one_row(self):
        self.model.predict(self.row)

    def time_fit_150_rows(self):
        fastsvm.SVC().fit(self.small, np.arange(150) % 3)
