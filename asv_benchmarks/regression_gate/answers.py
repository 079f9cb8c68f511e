"""For the gate: the answers on the stand-ins, and whether the hot loops are vector code."""

import json
import platform
import re
import sys

ROWS = 9000
#: Arithmetic on whole vector registers.
VECTOR_INSTRUCTION = {
    "x86_64": r"\b(v?(mul|add|max)|vfmadd\d+)p[sd]\b",
    "aarch64": r"\bf(mla|mul|add)\s+v\d+\.(4s|2d)",
}


def answers():
    from benchmarks import counts, workloads

    heavy = ("fashion", "sector")
    return {
        name: counts.figures(workloads.GENERATED + name, ROWS // 4 if name in heavy else ROWS)
        for name in workloads.ELEVEN | workloads.EVERYDAY
    }


def poor_machine_code():
    """Code that was loaded from a cache cannot be inspected, so this needs an empty one."""
    from fastsvm._gram import dense, expansion, program, sparse
    from fastsvm._solver import gradient, smo

    loops = [dense.measure_dense, sparse.measure_sparse, program.exponentiate, expansion.add_sums]
    for loop in [*loops, smo.optimise, gradient.add_requests]:
        if not loop.signatures:
            yield f"{loop.__name__} was never used"
        for signature in loop.signatures:
            if re.search(r"call .*@NRT_(incref|decref)", loop.inspect_llvm(signature)):
                yield f"{loop.__name__} counts references"
            if not re.search(VECTOR_INSTRUCTION[platform.machine()], loop.inspect_asm(signature)):
                yield f"{loop.__name__} has no vector arithmetic"


if __name__ == "__main__":
    print(json.dumps([answers(), list(poor_machine_code()) if "inspect" in sys.argv else []]))
