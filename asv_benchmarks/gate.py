"""The regression gate that machine noise cannot trip. Exits 1 on a regression.

python asv_benchmarks/gate.py            compare with baseline.json, and inspect the hot loops
python asv_benchmarks/gate.py --renew    accept the current figures as the baseline
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

BASELINE = Path(__file__).with_name("baseline.json")
ROWS = 9000
#: Another CPU rounds differently, which sends the solver down a slightly different path.
SLACK = {"iterations": 1.15, "kernel_evaluations": 1.15, "error": 1.05}
LARGEST_GAP = 1.1e-3
#: Arithmetic on whole vector registers.
VECTOR_INSTRUCTION = {
    "x86_64": r"\b(v?(mul|add|max)|vfmadd\d+)p[sd]\b",
    "AMD64": r"\b(v?(mul|add|max)|vfmadd\d+)p[sd]\b",
    "aarch64": r"\bf(mla|mul|add)\s+v\d+\.(4s|2d)",
    "arm64": r"\bf(mla|mul|add)\.(4s|2d)",
}


def measure():
    from benchmarks import counts, workloads

    names = [workloads.GENERATED + name for name in workloads.WORKLOADS]
    heavy = ("fashion", "sector")
    return {
        name: counts.figures(name, ROWS // 4 if name.endswith(heavy) else ROWS) for name in names
    }


def regressions(found, baseline):
    for name, figures in found.items():
        if not figures["kkt_gap"] <= LARGEST_GAP:
            yield f"{name}: the KKT gap is {figures['kkt_gap']:.3g}, above {LARGEST_GAP}"
        for figure, slack in SLACK.items():
            now, before = figures[figure], baseline[name][figure]
            if now > slack * before + 0.002:  # a few test rows may sit on the boundary
                yield f"{name}: {figure} rose from {before:.6g} to {now:.6g}"


def poor_machine_code():
    from fastsvm._gram import dense, expansion, program, sparse
    from fastsvm._solver import smo, update

    loops = [dense.measure_dense, sparse.measure_sparse, program.exponentiate, expansion.add_sums]
    for loop in [*loops, smo.optimise, update.add_requests]:
        if not loop.signatures:
            yield f"{loop.__name__} was never used"
        for signature in loop.signatures:
            if re.search(r"call .*@NRT_(incref|decref)", loop.inspect_llvm(signature)):
                yield f"{loop.__name__} counts references"
            if not re.search(VECTOR_INSTRUCTION[platform.machine()], loop.inspect_asm(signature)):
                yield f"{loop.__name__} has no vector arithmetic"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--renew", action="store_true")
    renew = parser.parse_args().renew
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty  # code loaded from a cache cannot be inspected
        found = measure()
    if renew:
        kept = {
            name: {key: round(figures[key], 5) for key in SLACK} for name, figures in found.items()
        }
        BASELINE.write_text(json.dumps(kept, indent=1) + "\n")
    problems = [*regressions(found, json.loads(BASELINE.read_text())), *poor_machine_code()]
    print(*problems, f"gate: {len(found)} workloads, {len(problems)} regressions", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
