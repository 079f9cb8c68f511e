"""Count the instructions and the simulated cache misses of parts of a running Python process.

The process steers Valgrind's Callgrind by client requests, so all else runs uninstrumented.
"""

import ctypes
import mmap
import platform
import re
import shutil
import sys
from pathlib import Path

# Valgrind's marker on x86-64: four rotations of rdi that cancel, then `xchg rbx, rbx`.
# It finds the request in rax, so the function's argument is moved there first.
_MARKER = bytes.fromhex("4889f8 48c1c703 48c1c70d 48c1c73d 48c1c733 4887db c3")
_DUMP, _ZERO, _TOGGLE, _START = (0x43540000 + k for k in (0, 1, 2, 4))
#: A fixed machine, whose last cache is a typical core's own second level.
_CACHES = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=1048576,16,64"]


def is_available():
    return (
        sys.platform == "linux"
        and platform.machine() == "x86_64"
        and bool(shutil.which("valgrind"))
    )


def command(output):
    """Return what to put before the command of a process that has a `Counter(output)`."""
    options = ["--instr-atstart=no", "--cache-sim=yes", f"--log-file={output}.log", *_CACHES]
    return ["valgrind", "--tool=callgrind", f"--callgrind-out-file={output}", *options]


class Counter:
    def __init__(self, output):
        self._output, self._dumps = output, 0
        self._code = mmap.mmap(
            -1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        )
        self._code.write(_MARKER)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._code))
        self._call = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)
        self._request(_START)

    def _request(self, code):
        self._call((ctypes.c_uint64 * 6)(code))

    def toggle(self):
        """Stop counting, or go on."""
        self._request(_TOGGLE)

    def count(self, action):
        """Return the instructions that `action` takes, and its data's misses of the last cache."""
        self._request(_ZERO)
        action()
        self._request(_DUMP)
        self._dumps += 1
        text = Path(f"{self._output}.{self._dumps}").read_text()
        names, totals = (
            re.search(rf"(?m)^{key}: (.*)", text)[1].split() for key in ("events", "totals")
        )
        found = dict(zip(names, map(int, totals)))
        return found["Ir"], found.get("DLmr", 0) + found.get("DLmw", 0)
