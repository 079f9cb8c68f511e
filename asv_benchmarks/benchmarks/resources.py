"""Peak memory, and the time to a first prediction."""

import numpy as np

import fastsvm

from . import common, workloads

FIRST_PREDICTION = """
import numpy as np, fastsvm
X = np.random.RandomState(0).randn(3000, 10)
fastsvm.SVC(C=10).fit(X, X[:, 0] * X[:, 1] > 0).predict(X)
"""
EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""
SHAPES = {
    "dense": workloads.Shape(60_000, 20, 2, 3.0),
    "sparse": workloads.Shape(30_000, 1_000_000, 2, 2.0, 30),
}


class Memory(common.Benchmark):
    """Subtract `peakmem_idle`, which is Python, Numba and the data, from the others."""

    params, param_names = list(SHAPES), ["layout"]

    def setup_cache(self):
        for shape in SHAPES.values():  # compiles here, in another process
            common.warmed(fastsvm.SVC(), workloads.generate(shape._replace(rows=9000)))

    def setup(self, layout):
        self.data = workloads.generate(SHAPES[layout])
        self.model = fastsvm.SVC(gamma=1).fit(self.data.X[:500], self.data.y[:500])

    def peakmem_idle(self, _):
        self.model.predict(self.data.X[:1])

    def peakmem_fit(self, _):
        self.model.fit(self.data.X, self.data.y)

    def peakmem_predict(self, layout):
        X, count = self.data.X, min(2_000_000, workloads.MOST_ROWS)
        self.model.predict(np.broadcast_to(X[0], (count, 20)) if layout == "dense" else X)


class StartUp(common.Benchmark):
    repeat = (2, 5, 10.0)

    def setup_cache(self):
        exec(FIRST_PREDICTION, {})

    def timeraw_cold_compile(self):
        return FIRST_PREDICTION, EMPTY_CACHE

    def timeraw_warm_start_up(self):
        return FIRST_PREDICTION
