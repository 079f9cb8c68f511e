"""The stopwatch of the comparisons."""

import time


def best_time(action, seconds=2.0):
    """Repeat `action` for about `seconds`; return its least time and its last result."""
    times = []
    while sum(times) < seconds:
        started = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - started)
    return min(times), result
