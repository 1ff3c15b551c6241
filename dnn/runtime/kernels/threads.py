"""How many threads the kernels may use."""

import math
import os
from collections.abc import Sequence

from dnn.core.errors import DNNValueError

MAX_THREADS = 1024


def choose_thread_count(ranks: Sequence[set[int]] = ()) -> int:
    """`DNN_NUM_THREADS`; else `OMP_NUM_THREADS`; else the cores that affinity and quota allow.

    Given the `allowed_cores` of all the `ranks` on this host, it takes only its share of them.
    """
    for variable in ("DNN_NUM_THREADS", "OMP_NUM_THREADS"):
        if value := os.environ.get(variable, "").strip():
            return _parse_count(variable, value)
    cores = allowed_cores()
    rivals = max(sum(bool(cores & other) for other in ranks), 1)
    return max(math.ceil(min(len(cores), cpu_quota(), MAX_THREADS)) // rivals, 1)


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cpu_quota(root: str | os.PathLike[str] = "/") -> float:
    """The tightest limit, in cores, of this process's control groups and their ancestors."""
    limits = [math.inf]
    mount = os.path.join(root, "sys/fs/cgroup")
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        names = path.strip("/").split("/")
        for folder in ("/".join(names[:depth]) for depth in range(len(names) + 1)):
            if not controllers:
                limits.append(_ratio(_read(mount, folder, "cpu.max")))
            elif "cpu" in controllers.split(","):
                quota = _read(mount, "cpu", folder, "cpu.cfs_quota_us")
                period = _read(mount, "cpu", folder, "cpu.cfs_period_us")
                limits.append(_ratio(f"{quota} {period}"))
    return min(limits)


def _parse_count(variable: str, value: str) -> int:
    # OpenMP takes a count for each level of nesting; the first is the outermost.
    count = value.partition(",")[0].strip() if variable == "OMP_NUM_THREADS" else value
    if not count.isdecimal() or not 1 <= int(count) <= MAX_THREADS:
        raise DNNValueError(
            f"{variable} must be a whole number from 1 to {MAX_THREADS}; got {value!r}."
        )
    return int(count)


def _ratio(text: str) -> float:
    """Cores from "quota period"; a quota of "max" or -1, or a missing file, is no limit."""
    match text.split():
        case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
            return max(int(quota) / int(period), 1.0)
    return math.inf


def _read(*parts: str | os.PathLike[str]) -> str:
    try:
        with open(os.path.join(*parts), errors="replace") as file:
            return file.read()
    except OSError:
        return ""
