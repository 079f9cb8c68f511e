"""Postpone signals during work that their handlers must not interrupt."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

#: Those whose Python handlers commonly raise: Ctrl-C, a request to end, and a time limit.
_RAISING: list[int] = [
    n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM")
]


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Run the Python handlers of signals that arrive within the block only once it has ended."""
    if threading.current_thread() is not threading.main_thread():  # handlers run only there
        yield
        return
    handlers = {number: signal.getsignal(number) for number in _RAISING}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(arrived):
            signal.raise_signal(number)
