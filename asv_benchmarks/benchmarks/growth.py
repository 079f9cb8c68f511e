"""How the time of a fit grows with one thing at a time."""

import fastsvm

from . import common, workloads

BASE = workloads.Shape(rows=12_000, features=20, classes=2, spread=3.0)


class _Growth(common.Benchmark):
    """The parameter is a field of the data's shape, or else an argument of SVC."""

    shape = BASE

    def setup(self, value):
        change = {self.param_names[0]: value}
        reshapes = self.param_names[0] in BASE._fields
        self.data = workloads.generate(self.shape._replace(**change) if reshapes else self.shape)
        model = fastsvm.SVC(C=10, gamma=1, **({} if reshapes else change))
        self.model = common.warmed(model, self.data)

    def time_fit(self, _):
        self.model.fit(self.data.X, self.data.y)


class Rows(_Growth):
    params, param_names = [3000, 10_000, 30_000, 100_000], ["rows"]


class Features(_Growth):
    params, param_names = [4, 32, 256, 1024], ["features"]


class Classes(_Growth):
    params, param_names = [2, 5, 20, 80], ["classes"]


class Threads(_Growth):
    params, param_names, shape = [1, 2, 4], ["n_jobs"], BASE._replace(features=256)


class CacheSize(_Growth):
    params, param_names, shape = [1, 10, 50, 200], ["cache_size"], BASE._replace(features=256)


class NarrowKernel(common.Benchmark):
    params, param_names = [30_000, 150_000], ["rows"]
    repeat = (1, 3, 20.0)

    def setup(self, rows):
        self.data = workloads.terrain(rows)
        self.model = common.warmed(fastsvm.SVC(C=32, gamma=32), workloads.terrain(12_000))

    def time_fit(self, _):
        self.model.fit(self.data.X, self.data.y)


class Shrinking(common.Benchmark):
    params = (
        [name for name in workloads.all_names() if name.endswith(("cadata", "ijcnn1"))],
        [True, False],
    )
    param_names = ["workload", "shrinking"]

    def setup(self, name, shrinking):
        self.data = workloads.load(name)
        self.model = common.warmed(workloads.build(name, fastsvm, shrinking=shrinking), self.data)

    def time_fit(self, *_):
        self.model.fit(self.data.X, self.data.y)
