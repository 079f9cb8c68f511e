"""Figures that machine noise cannot move."""

import fastsvm

from . import common, workloads


def figures(name, most_rows=None):
    data = workloads.load(name, most_rows=most_rows)
    model = workloads.build(name, fastsvm, n_jobs=1).fit(data.X, data.y)
    stats = model.fit_stats_
    return {
        "iterations": stats.iterations,
        "kernel_evaluations": stats.kernel_evaluations,
        "miss_rate": stats.cache_misses / (stats.cache_hits + stats.cache_misses),
        "kkt_gap": common.kkt_gap(model, data.X, data.y),
        "error": workloads.held_out_error(name, model.predict(data.X_test), data.y_test),
    }


class _Counts(common.Benchmark):
    param_names = ["workload"]

    @common.tracked("Iterations", "count")
    def track_iterations(self, found, name):
        return found[name]["iterations"]

    @common.tracked("Kernel evaluations", "count")
    def track_kernel_evaluations(self, found, name):
        return found[name]["kernel_evaluations"]

    @common.tracked("Cache miss rate", "share")
    def track_miss_rate(self, found, name):
        return found[name]["miss_rate"]

    @common.tracked("KKT gap, recomputed", "gap")
    def track_kkt_gap(self, found, name):
        return found[name]["kkt_gap"]

    @common.tracked("Test error", "error")
    def track_error(self, found, name):
        return found[name]["error"]


class Full(_Counts):
    params = workloads.all_names()

    def setup_cache(self):
        return {name: figures(name) for name in self.params}


class Quick(_Counts):
    params = common.QUICK_NAMES

    def setup_cache(self):
        return {name: figures(name, common.QUICK_ROWS) for name in self.params}
