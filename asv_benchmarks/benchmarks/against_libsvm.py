"""fastsvm's time over LIBSVM's in the same run: 0.05 is twenty times as fast."""

import fastsvm

from . import common, libsvm_peer, timing, workloads


def _time_ratios(name, most_rows):
    data = workloads.load(name, most_rows=most_rows)
    common.warmed(workloads.build(name, fastsvm), data)

    def times(library):
        fit, model = timing.best_time(lambda: workloads.build(name, library).fit(data.X, data.y), 1)
        return fit, timing.best_time(lambda: model.predict(data.X_test), 0.5)[0]

    return [ours / theirs for ours, theirs in zip(times(fastsvm), times(libsvm_peer))]


class _Ratios(common.Benchmark):
    param_names = ["workload"]

    @common.tracked("Fit time over LIBSVM's", "ratio")
    def track_fit(self, ratios, name):
        return ratios[name][0]

    @common.tracked("Predict time over LIBSVM's", "ratio")
    def track_predict(self, ratios, name):
        return ratios[name][1]


class Full(_Ratios):
    params = [n for n in workloads.all_names() if not workloads.describe(n).is_slow_for_peers]

    def setup_cache(self):
        return {name: _time_ratios(name, None) for name in self.params}


class Quick(_Ratios):
    params = common.QUICK_NAMES

    def setup_cache(self):
        return {name: _time_ratios(name, common.QUICK_ROWS) for name in self.params}
