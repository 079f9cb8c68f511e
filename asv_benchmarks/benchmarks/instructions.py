"""The gate's figures, for the dashboard. They need Valgrind on x86-64 Linux."""

import math

from . import callgrind, common, paths, work, workloads


class Paths(common.Benchmark):
    params, param_names = list(paths.PATHS), ["path"]

    def setup_cache(self):
        is_smoke_run = workloads.MOST_ROWS < 10**4
        return work.measure({}) if callgrind.is_available() and not is_smoke_run else {}

    @common.tracked("Instructions", "count")
    def track_instructions(self, found, name):
        return found.get(name, {}).get("instructions", math.nan)

    @common.tracked("Simulated cache misses", "count")
    def track_cache_misses(self, found, name):
        return found.get(name, {}).get("cache misses", math.nan)

    @common.tracked("Peak allocation", "bytes")
    def track_peak_bytes(self, found, name):
        return found.get(name, {}).get("peak bytes", math.nan)
