"""The stopwatch of the comparisons."""

import time

from .workloads import MOST_ROWS


def best_time(action, seconds=2.0):
    """Repeat `action` for about `seconds`; return its least time and its last result."""
    times = []
    while not times or (sum(times) < seconds and MOST_ROWS > 10**4):
        started = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - started)
    return min(times), result
