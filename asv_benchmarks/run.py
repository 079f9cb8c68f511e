"""Drive asv.

python asv_benchmarks/run.py history [RANGE] [--quick]   benchmark commits, build the dashboard
python asv_benchmarks/run.py compare [BASE] [--quick]    exit 1 if HEAD is slower than BASE
python asv_benchmarks/run.py smoke                       run every benchmark once, on tiny data
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
MACHINE = os.environ.get("FASTSVM_MACHINE", "local")
REGRESSION_FACTOR = (
    "1.3"  # noise passes it in one comparison of eight, so it must do so three times
)
# A fork server imports the libraries once, instead of once for each benchmark.
LAUNCH = "--launch-method=" + ("forkserver" if sys.platform == "linux" else "spawn")
RUNNING = ["--machine", MACHINE, "--show-stderr", LAUNCH]


def asv(*arguments):
    return subprocess.call([sys.executable, "-m", "asv", *arguments], cwd=HERE)


def history(commits, quick):
    """Publish whatever was measured, even if a benchmark failed."""
    chosen = ["--bench", "Quick|instructions"] if quick else []
    status = asv("run", commits or "main^!", *RUNNING, *chosen)
    status = asv("publish") or status
    print(f"To see the dashboard: python -m http.server -b 127.0.0.1 -d {HERE / '.asv' / 'html'}")
    return status


def _continuous(base, patterns, rounds):
    """Return asv's status, and the benchmarks that it found worse."""
    # Rounds alternate between the two commits, so that they share the machine's noise.
    options = ["--interleave-rounds", f"--attribute=rounds={rounds}", "--factor", REGRESSION_FACTOR]
    options += [*RUNNING, *(f"--bench={p}" for p in patterns)]
    command = [sys.executable, "-u", "-m", "asv", "continuous", base, "HEAD", *options]
    with subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE, text=True) as process:
        worse = []
        for line in process.stdout:
            print(line, end="", flush=True)
            worse += re.findall(r"^\| \+ .*\| (\S.*?) *\|$", line)
    return process.returncode, worse


def compare(base, quick):
    # A ratio is one noisy number that asv cannot test for significance, and a gap is arbitrary
    # below tol, so neither is a judge.
    judges = r"^(?!against_libsvm|instructions|.*time_ratio|.*kkt_gap)" + (
        ".*Quick" if quick else ""
    )
    status, worse = _continuous(base or "main", [judges], rounds=2)
    for rounds in 4, 6:
        if status == 1 and worse:
            print("Measuring those again, since noise seldom keeps to one place.")
            status, worse = _continuous(base or "main", [re.escape(name) for name in worse], rounds)
    return status


def smoke(*_):
    os.environ["FASTSVM_MOST_ROWS"] = "400"
    os.environ.pop("FASTSVM_DATA", None)
    return asv("run", "--python=same", "--quick", "--dry-run", *RUNNING)


def main():
    commands = {"history": history, "compare": compare, "smoke": smoke}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("commits", nargs="?", help="a git range such as main~5..main, or a base")
    parser.add_argument("--quick", action="store_true", help="the subset that takes a few minutes")
    arguments = parser.parse_args()
    if os.environ.get("FASTSVM_DATA"):
        os.environ["FASTSVM_DATA"] = os.path.abspath(os.environ["FASTSVM_DATA"])
    if arguments.command != "smoke":  # machine code then outlives asv's swapping of commits
        os.environ.setdefault("NUMBA_CACHE_DIR", str(HERE / ".asv" / "machine-code"))
    asv("machine", "--yes", "--machine", MACHINE)
    return commands[arguments.command](arguments.commits, arguments.quick)


if __name__ == "__main__":
    sys.exit(main())
