"""How many threads this process has been told that it may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def allowed_cores() -> int:
    """The least of the cores that it may run on, its container's quota, and what a parent process has asked for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # joblib and Dask give each worker its share by the first of these. It may list a count for each level of nesting.
    requests = [os.environ.get(name, "").split(",")[0] for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT")]
    requests.append(str(sys._xoptions.get("cpu_count")))
    counts = [int(each) for each in requests if each.strip().isdecimal()]
    return min(count for count in (cores, *counts, *_container_quotas()) if count > 0)


def _container_quotas() -> list[int]:
    """In cores, rounded up, from either version of Linux's control groups."""
    quotas = []
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            quotas.append(math.ceil(quota / period))
    return quotas
