"""The solver's compiled steps on their own. The micro-benchmarks time these same set-ups."""

import numpy as np

from fastsvm import kernels
from fastsvm._data.checks import check_matrix
from fastsvm._gram import binding, layout
from fastsvm._solver import formulations, row_cache, smo, working_set

from . import common, workloads


class _HotLoop(common.Benchmark):
    repeat, sample_time = (10, 10, 1.0), 0.02


class QuickKernelRows(_HotLoop):
    """A batch of 48 RBF rows against 1024 columns."""

    params = ["20", "784", "sparse"], ["float32", "float64"]
    param_names = ["features", "precision"]

    def setup(self, features, precision):
        shape = (5000, 2, 2.0, 30) if features == "sparse" else (int(features), 2, 2.0)
        X = check_matrix(workloads.generate(workloads.Shape(1024, *shape)).X)
        bound = binding.bind(kernels.RBF()._formula(), X, np.dtype(precision))
        self.columns, self.ids = bound.columns(np.arange(1024) % len(X)), np.arange(48)
        self.out = np.empty((48, 1040), precision)
        self.time_batch()

    def time_batch(self, *_):
        layout.fill(self.columns.evaluator, self.ids, 0, 1024, self.out)


class QuickCache(_HotLoop):
    """Two batches of 1000 look-ups, half of them hits."""

    def setup(self):
        self.cache = row_cache.RowCache.over(np.empty(1500 * 16, "f4"), 2500, 16, np.arange(0))
        self.batches = np.zeros((2, 1000), row_cache.REQUEST)
        self.batches["keep"] = 1
        self.batches["key"] = np.random.RandomState(0).permutation(2000).reshape(2, -1)
        self.missing = np.empty(1000, np.int64)
        self.time_look_up()

    def time_look_up(self):
        for requests in self.batches:
            row_cache.look_up(self.cache, requests, False, self.missing)


class QuickSmoStep(_HotLoop):
    """2000 iterations on a working set whose rows are all at hand."""

    params, param_names = [128, 1024], ["variables"]

    def setup(self, count):
        random, rows = np.random.RandomState(0), np.arange(count)
        bound = binding.bind(kernels.RBF(0.3)._formula(), random.randn(count, 3), binding.FLOAT32)
        self.working_set = working_set.WorkingSet(bound, count)
        self.working_set.load(rows)
        y = np.sign(random.randn(count))
        self.variables = formulations.CClassification(1e5).variables(rows, y, np.ones(count))
        self.variables["gradient"] = self.variables["linear_term"]
        assert self.time_iterations() == 2000

    def time_iterations(self, *_):
        work = (
            self.working_set.columns.evaluator,
            self.working_set.tile,
            self.variables.copy(),
            self.working_set.search,
        )
        return smo.optimise(*work, 1, (0.0, 0.0), 0.0, 2000, 0)
