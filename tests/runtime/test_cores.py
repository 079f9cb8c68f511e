"""What `n_jobs=-1` means in containers, clusters and pools of processes."""

import math
import os
import sys

import pytest

from fastsvm._runtime import cores
from fastsvm._runtime.cores import cpu_quota, thread_count
from tests.reference import run_python

LIMITS = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
UNLIMITED = {name: value for name, value in os.environ.items() if name not in LIMITS}
CORES = """
    def count():
        from fastsvm._runtime import cores
        cores.os.sched_getaffinity, cores.cpu_quota = lambda _: range(64), lambda: 1e9
        return cores.thread_count(-1)
"""


def test_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "environ", UNLIMITED.copy())
    monkeypatch.setattr(cores, "_OPENMP_LIMIT", "")
    monkeypatch.setattr(cores, "cpu_quota", lambda: math.inf)
    assert [thread_count(n) for n in (None, 1, 3, -1, -2, -99)] == [1, 1, 3, 8, 7, 1]
    monkeypatch.setattr(cores, "cpu_quota", lambda: 2.5)
    assert [thread_count(n) for n in (-1, -2, 5)] == [3, 2, 5]
    os.environ["NUMBA_NUM_THREADS"] = "2"
    assert [thread_count(n) for n in (-1, 5)] == [2, 5]


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 0.5),
        ("0::/hidden/by/the/container", {"cpu.max": "300000 100000"}, 3),
        (
            "4:memory:/a\n3:cpu,cpuacct:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": "150000",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
            },
            1.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_quota_of_either_version_of_control_groups(membership, files, quota, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == quota
    assert cpu_quota(str(tmp_path / "no control groups")) == math.inf


@pytest.mark.parametrize("first", ["import fastsvm", "pass"])
@pytest.mark.parametrize("limit", [None, "1", "3"])
def test_a_local_dask_cluster_limits_its_workers_and_not_its_parent(first, limit):
    pytest.importorskip("distributed")
    if (first, limit) == ("pass", "1") and sys.platform != "linux":
        pytest.skip("only Linux remembers the environment that a process started with")
    code = f"""{CORES}
    {first}
    from distributed import Client
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        print(count(), client.submit(count).result())
    """
    env = UNLIMITED | ({"OMP_NUM_THREADS": limit} if limit else {})
    assert run_python(code, env=env).split() == [limit or "64", limit or "1"]


@pytest.mark.skipif(os.environ.get("JOBLIB_MULTIPROCESSING") == "0", reason="joblib has no workers")
def test_joblib_limits_its_workers():
    pytest.importorskip("joblib")
    code = f"""{CORES}
    import joblib
    with joblib.parallel_config("loky", inner_max_num_threads=3):
        print(count(), *joblib.Parallel(2)([joblib.delayed(count)()]))
    """
    assert run_python(code, env=UNLIMITED) == "64 3\n"
