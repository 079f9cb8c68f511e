"""Choose a subcommand, and turn errors into one line and an exit status."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from numba.core import event

from fastsvm._cli.flags import HelpShown
from fastsvm._version import __version__

_COMMANDS = {
    "demo": "train on generated data that no line separates",
    "train": "train a model, or cross-validate (as svm-train)",
    "predict": "predict with a model (as svm-predict)",
    "scale": "scale features to a range (as svm-scale)",
    "grid": "search C and gamma (as grid.py)",
}
_USAGE = "usage: fastsvm [--version] COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:9}{purpose}" for name, purpose in _COMMANDS.items()
)


class _Announcer(event.Listener):
    """Explains the wait, once, if this run turns out to need compiling."""

    def __init__(self, is_wanted: bool) -> None:
        self._is_due = is_wanted

    def on_start(self, _: object) -> None:
        if self._is_due:
            self._is_due = False
            print("First run: compiling for this CPU. Later runs start at once.", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


def _show_warning(message: object, *_: object, **__: object) -> None:
    print(f"fastsvm: warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if command in ("-h", "--help", "--version"):
        print(f"fastsvm {__version__}" if command == "--version" else _USAGE)
        return 0
    if command not in _COMMANDS:
        print(f"fastsvm: unknown command {command!r}\n" * bool(command) + _USAGE, file=sys.stderr)
        return 2
    announcer = _Announcer(command == "demo" or sys.stderr.isatty())
    try:
        with warnings.catch_warnings(), event.install_listener("numba:compile", announcer):
            warnings.showwarning = _show_warning
            importlib.import_module(f"fastsvm._cli.{command}").run(rest)
    except HelpShown:
        pass
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(f"fastsvm {command}: interrupted", file=sys.stderr)
        return 130
    except (ValueError, OSError, MemoryError, ImportError, RuntimeError) as error:
        print(f"fastsvm {command}: {error}", file=sys.stderr)
        return 1
    return 0
