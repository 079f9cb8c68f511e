"""For the inner loop of tuning: `pytest asv_benchmarks/micro`."""

import itertools

import pytest

from asv_benchmarks.benchmarks import hot_loops


@pytest.mark.parametrize(
    "case", list(itertools.product(*hot_loops.QuickKernelRows.params)), ids="-".join
)
def test_kernel_rows(benchmark, case):
    rows = hot_loops.QuickKernelRows()
    rows.setup(*case)
    benchmark(rows.time_batch)
    assert rows.out.diagonal() == pytest.approx(1, abs=1e-5)


def test_cache(benchmark):
    lookups = hot_loops.QuickCache()
    lookups.setup()
    benchmark(lookups.time_look_up)
    assert (lookups.batches["line"] >= 0).mean() == 0.5


@pytest.mark.parametrize("variables", hot_loops.QuickSmoStep.params)
def test_smo_step(benchmark, variables):
    step = hot_loops.QuickSmoStep()
    step.setup(variables)
    assert benchmark(step.time_iterations) == 2000
