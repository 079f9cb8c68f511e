"""The clock and the progress line, shared by all threads of one fit, and the ways a fit ends."""

from __future__ import annotations

import contextlib
import enum
import gc
import math
import os
import sys
import threading
import time
from collections.abc import Iterator

from fastsvm._runtime.threads import abandoning_when, checkpoint

_GRACE_SECONDS = 0.4  # in which a stopped solver may bring its gradient up to date
#: The time left is forecast only once this share of the work is done. Less says too little.
_TELLING_SHARE = 0.04


class Outcome(enum.IntEnum):
    """Why a solve ended, from best to worst."""

    CONVERGED = 0
    ROUNDING = 1  # float64 cannot resolve `tol` here
    NO_MARGIN = 2  # the optimum of a nu-SVC is w = 0
    STALLED = 3
    MAX_ITER = 4
    MAX_TIME = 5
    # The last two hand a problem on, and so never reach the user.
    NEEDS_FLOAT64 = 6
    UNFINISHED = 7


class _CompileClock:
    """The time during which some thread was compiling or loading machine code."""

    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), 0
        self._collects, self.seconds = False, 0.0

    def reset(self) -> None:
        """Forget the threads at work, which a forked child does not have."""
        if self._running and self._collects:
            gc.enable()
        self._lock, self._running = threading.Lock(), 0

    @property
    def is_running(self) -> bool:
        """Whether some time has yet to be counted."""
        return self._running > 0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Count the block. The compiler makes millions of objects, so garbage collection waits."""
        with self._lock:
            self._running += 1
            if self._running == 1:
                self._started, self._collects = time.perf_counter(), gc.isenabled()
                gc.disable()
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if self._running == 0:
                    self.seconds += time.perf_counter() - self._started
                    if self._collects:
                        gc.enable()


compile_clock = _CompileClock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=compile_clock.reset)


def compile_seconds() -> float:
    """Return how long this process has spent on compiling and on loading machine code."""
    return compile_clock.seconds


class ProgressLine:
    """One updating line on stderr, or an occasional plain one when that is not a terminal."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled and sys.stderr is not None
        self._terminal = self._enabled and sys.stderr.isatty()
        self._interval = 0.1 if self._terminal else 2.0
        self._due, self._width = time.perf_counter() + self._interval, 0
        self._lock = threading.Lock()

    def is_due(self, last: bool = False) -> bool:
        """Whether it is time to show something."""
        return self._enabled and (last or time.perf_counter() >= self._due)

    def show(self, text: str, last: bool = False) -> None:
        """Show `text`; the last one stays on the screen."""
        if not self._enabled:
            return
        with self._lock:
            self._due = time.perf_counter() + self._interval
            line = f"\r{text:<{self._width}}" if self._terminal else text
            self._width = len(text)
            end = "" if self._terminal and not last else "\n"
            print(line, end=end, file=sys.stderr, flush=True)


class Monitor:
    """What solvers consult between their bounded steps. `tol` is the user's own."""

    _notes: tuple[str, ...] = ()
    _effort = _effort_done = _since = 0.0

    def __init__(
        self,
        max_time: float | None = None,
        verbose: bool = False,
        tol: float = 0.0,
        measure: str = "KKT gap",
    ) -> None:
        self._started = time.perf_counter() - compile_seconds()
        self._max_time = math.inf if max_time is None else max_time
        self.is_timed = self._max_time < math.inf
        self.is_verbose, self._line = verbose, ProgressLine(verbose)
        self._lock = threading.Lock()
        self._done = self._total = 0
        #: For each thread, the effort of its task, its largest gap, and its last gap.
        self._tasks: dict[int, list[float]] = {}
        self._tol, self._measure = tol, measure

    @property
    def seconds(self) -> float:
        """The time since the fit began, less any spent on compiling."""
        return max(0.0, time.perf_counter() - compile_seconds() - self._started)

    @property
    def seconds_left(self) -> float:
        """The time until `max_time`."""
        return self._max_time - self.seconds

    def out_of_time(self, uses_grace: bool = False) -> bool:
        """Whether `max_time` has passed, or also half of the grace that follows it.

        Raises if the fit has been interrupted.
        """
        checkpoint()
        return self.seconds >= self._max_time + uses_grace * _GRACE_SECONDS / 2

    def abandoning_when_overdue(self) -> contextlib.AbstractContextManager[None]:
        """Leave a block that has not come to an orderly end soon after `max_time`."""
        return self.abandoning_after(1.05 * self._max_time + _GRACE_SECONDS)

    def abandoning_after(self, limit: float) -> contextlib.AbstractContextManager[None]:
        """Leave a block once the fit has taken `limit` seconds."""
        if limit == math.inf:
            return contextlib.nullcontext()
        return abandoning_when(lambda: self.seconds > limit and not compile_clock.is_running)

    def expect(self, problems: int, effort: float = 0.0) -> None:
        """Begin to count this many problems. `effort` is their total work, in any unit."""
        self._done, self._total = 0, problems
        self._effort, self._effort_done, self._since = effort or problems, 0.0, self.seconds
        self._tasks.clear()

    def begin(self, effort: float) -> None:
        """Hear that this thread begins a task."""
        if self.is_verbose:
            self._tasks[threading.get_ident()] = [effort, 0.0, math.inf]

    def finish(self, problems: int = 1) -> None:
        """Count the solved problems of this thread's task."""
        with self._lock:
            self._done += problems
            self._effort_done += self._tasks.pop(threading.get_ident(), [problems])[0]

    def report(self, gap: float, support: int | None = None, last: bool = False) -> None:
        """Show where a solver stands, if it is time."""
        if self.is_verbose and gap < math.inf and (task := self._tasks.get(threading.get_ident())):
            task[1:] = max(task[1], gap), gap
        if self._line.is_due(last):
            text = (
                f"solved {self._done}/{self._total}, {self._measure} {gap:.2g} (tol {self._tol:g})"
            )
            text += "" if support is None else f", {support} support vectors"
            self._line.show(f"{text}, {self.seconds:.1f} s{'' if last else self._forecast()}", last)

    def say(self, text: str) -> None:
        """Show a line that stays."""
        self._line.show(text, last=True)

    def note(self, text: str) -> None:
        """Show a line about the method, the first time that it applies."""
        if self.is_verbose and text not in self._notes:
            self._notes += (text,)
            self.say(text)

    def _forecast(self) -> str:
        """Assume that time follows effort, and that each gap falls geometrically."""
        done = self._effort_done
        for effort, largest, gap in list(self._tasks.values()):
            if 0 < self._tol < largest and gap < largest:
                fallen = math.log(largest / max(gap, self._tol))
                done += effort * fallen / math.log(largest / self._tol)
        share, left = min(done / max(self._effort, 1e-300), 1.0), max(self.seconds_left, 0)
        if share >= _TELLING_SHARE:
            left = min(left, (self.seconds - self._since) * (1 / share - 1))
        return f", roughly {left:.0f} s left" if left < math.inf else ""
