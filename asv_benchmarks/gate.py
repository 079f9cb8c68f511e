"""The regression gate, which counts work instead of timing it. Exits 1 if the checkout does more.

It measures the package as it stands in the checkout, and that of a commit, on this machine, and
prints a Markdown table. It needs Valgrind on x86-64 Linux. accepted.md says how to accept a trade.
"""

import argparse
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import callgrind, work

HERE = Path(__file__).resolve().parent
ACCEPTED = "asv_benchmarks/accepted.md"
#: By what share each figure may rise, and a rise too small to count. See docs/benchmarks.md.
LIMITS = {
    "instructions": (0.02, 0),
    "serial instructions": (0.02, 100_000),
    "kernel entries": (0.02, 0),
    "peak bytes": (0.02, 2**14),
    "cache misses": (0.05, 50_000),
}
#: The same for the stand-ins, whose solver takes another path after any change in rounding. A few
#: test rows may sit on the boundary.
ANSWER_LIMITS = {"iterations": (0.15, 0), "kernel_evaluations": (0.15, 0), "error": (0.05, 0.002)}
LARGEST_GAP = 1.1e-3


def git(*arguments):
    return subprocess.run(
        ["git", *arguments], cwd=HERE.parent, stdout=subprocess.PIPE, check=True
    ).stdout


def export(commit, folder):
    """Put a commit's package, or for None the checkout's, in `folder`; return what imports it."""
    if commit is None:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(HERE.parent / "fastsvm", folder / "fastsvm", ignore=ignore)
    else:
        with tarfile.open(fileobj=io.BytesIO(git("archive", commit, "fastsvm"))) as archive:
            archive.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": str(folder / "machine-code")}


def rises(before, after, limits):
    """Yield (name, figure, before, after, whether it rose beyond its limit) for each figure."""
    for name in before:
        for figure, (share, least) in limits.items():
            if figure in before[name]:
                old, new = before[name][figure], after[name].get(figure, 0)
                yield name, figure, old, new, not new <= old + share * old + least


def accepted_since(commit):
    """Return the paths that accepted.md has come to name since `commit`."""
    added = re.findall(r"(?m)^\+- (.*)", git("diff", commit, "--", ACCEPTED).decode())
    return set(re.findall(r"`([\w-]+)`", " ".join(added)))


def table(rows, accepted):
    """Show every path's instructions, and another figure only if it has moved by 1%."""
    yield "| Path | Figure | Before | After | Change | |\n|---|---|--:|--:|--:|---|"
    for name, figure, old, new, is_worse in rows:
        change = new / old - 1 if old else float(new > 0)
        if figure == "instructions" or is_worse or abs(change) >= 0.01:
            verdict = "" if not is_worse else "accepted" if name in accepted else "**worse**"
            numbers = (f"{x:,}" if isinstance(x, int) else f"{x:.4g}" for x in (old, new))
            yield f"| {name} | {figure} | {' | '.join(numbers)} | {change:+.2%} | {verdict} |"


def measure_side(commit, folder, paths):
    environment = export(commit, folder)
    answers, faults = {}, []
    if not paths:
        arguments = ["inspect"] * (commit is None)
        answers, faults = work.run_module("answers", arguments, environment | work.PINNED)
    return work.measure(environment, paths), answers, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="REF", help="default: the last accepted commit")
    parser.add_argument("--paths", nargs="+", default=[], help="measure only these")
    arguments = parser.parse_args()
    if not callgrind.is_available():
        parser.error("the gate needs valgrind on the PATH, on x86-64 Linux")
    commit = arguments.against or git("log", "-1", "--format=%h", "--", ACCEPTED).decode().strip()
    accepted = accepted_since(commit)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folders = Path(scratch, "old"), Path(scratch, "new")
        sides = pool.map(measure_side, (commit, None), folders, [arguments.paths] * 2)
        (old_work, old_answers, _), (new_work, new_answers, faults) = sides
    rows = [*rises(old_work, new_work, LIMITS), *rises(old_answers, new_answers, ANSWER_LIMITS)]
    for name, figures in new_answers.items():
        if not figures["kkt_gap"] <= LARGEST_GAP:
            faults.append(f"{name}: the KKT gap is {figures['kkt_gap']:.3g}, above {LARGEST_GAP}")
    worse = sum(is_worse and name not in accepted for name, *_, is_worse in rows) + len(faults)
    print(*table(rows, accepted), "", *(f"- {fault}" for fault in faults), sep="\n")
    print(f"Against {commit}: {len(old_work)} paths, {worse} regressions.")
    return int(worse > 0)


if __name__ == "__main__":
    sys.exit(main())
