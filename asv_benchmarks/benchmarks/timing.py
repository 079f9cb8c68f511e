"""The stopwatch of the comparisons."""

import time
import tracemalloc

from .workloads import MOST_ROWS


def best_time(action, seconds=2.0):
    """Repeat `action` for about `seconds`; return its least time and its last result."""
    times = []
    while not times or (sum(times) < seconds and MOST_ROWS > 10**4):
        started = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - started)
    return min(times), result


def peak_megabytes(action):
    """The most that `action` has allocated at once. Compiled code allocates only through NumPy."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20
