"""Measure the work of each path, in figures that a busy machine cannot move.

`measure` runs this module twice: natively, which compiles and finds the peak memory, and then under
Callgrind, on the machine code that the first run stored.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

from . import callgrind

PINNED = {
    # Valgrind has no AVX-512, and emulates FMA very slowly.
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,-fma",
    "OPENBLAS_CORETYPE": "Sandybridge",
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Large arrays then start on a fresh page, whatever was freed before.
    "MALLOC_MMAP_THRESHOLD_": "65536",
    # Valgrind counts a repeated string instruction once for each byte.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.cpu.x86_rep_{name}_threshold=0x7fffffff" for name in ("stosb", "movsb")
    ),
}


def run_module(module, arguments, environment, prefix=()):
    """Run a module of the benchmarks in its own process, and return the JSON that it prints."""
    command = [*prefix, sys.executable, "-m", module, *arguments]
    options = {"cwd": Path(__file__).parent.parent, "env": os.environ | environment}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)


def measure(environment, names=()):
    """Return {path: {figure: value}} for the fastsvm that `environment` imports; by default all."""
    environment = environment | PINNED
    native = run_module("benchmarks.work", ["native", *names], environment)
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/counts"
        counted = run_module(
            "benchmarks.work", [output, *native], environment, callgrind.command(output)
        )
    return {name: counted[name] | native[name] for name in native}


def _warmed(prepare, *arguments):
    action = prepare(*arguments)
    action()
    return action


def _native_figures(action):
    tracemalloc.start()
    result = action()
    figures = {"peak bytes": tracemalloc.get_traced_memory()[1]}
    tracemalloc.stop()
    entries = getattr(getattr(result, "fit_stats_", None), "kernel_evaluations", 0)
    return figures | ({"kernel entries": entries} if entries else {})


def _leave_out_parallel_work(toggle):
    """Run on this thread what would be shared out, and have `toggle` called before and after it."""
    inside = []

    def run_tasks(function, tasks, threads, at_once=0):
        is_parallel = (at_once or threads) > 1 and len(tasks) > 1 and not inside
        if is_parallel:
            inside.append(True)
            toggle()
        for task in tasks:
            function(task)
        if is_parallel:
            toggle()
            inside.clear()

    for name, module in list(sys.modules.items()):
        if name.startswith("fastsvm.") and hasattr(module, "run_tasks"):
            module.run_tasks = run_tasks


def _counted_figures(paths, names, output):
    actions = {name: _warmed(paths.PATHS[name]) for name in names}
    threaded = {name: paths.PATHS[name](2) for name in names if name in paths.THREADED}
    _leave_out_parallel_work(lambda: None)
    for action in threaded.values():
        action()
    gc.disable()  # a collection would be charged to whichever path happened to set it off
    counter, figures = callgrind.Counter(output), {}
    for name, action in actions.items():
        figures[name] = dict(zip(("instructions", "cache misses"), counter.count(action)))
    _leave_out_parallel_work(counter.toggle)
    for name, action in threaded.items():
        figures[name]["serial instructions"] = counter.count(action)[0]
    return figures


def _main(mode, *names):
    from . import paths

    if mode != "native":
        return _counted_figures(paths, names, mode)
    figures = {}
    for name in names or paths.PATHS:
        try:
            action = _warmed(paths.PATHS[name])
        except AttributeError as error:  # an early commit lacks part of the API
            if "module 'fastsvm'" not in str(error):
                raise
        else:
            figures[name] = _native_figures(action)
    return figures


if __name__ == "__main__":
    print(json.dumps(_main(*sys.argv[1:])))
