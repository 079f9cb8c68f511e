"""Tell a person who waits for the compiler why."""

from __future__ import annotations

import sys

from fastsvm._runtime.cores import is_worker_process

#: True or False once that is settled; until then it depends on whether a person is watching.
is_due: bool | None = None


def announce_compiling() -> None:
    """Print one line on stderr, the first time, at a terminal or in a notebook."""
    global is_due
    if is_due is None:
        is_watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
        is_due = is_watched and not is_worker_process()
    if is_due:
        is_due = False
        print(
            "First run: fastsvm is compiling for this CPU. That happens once for each feature, "
            "or for all with `fastsvm compile`.",
            file=sys.stderr,
            flush=True,
        )
