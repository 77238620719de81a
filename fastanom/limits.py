"""The cores and the memory that this process may use, within its container's limits."""

import math
import os
import sys
from functools import cache
from pathlib import Path

MAX_THREADS = 1024


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cpu_quota())


@cache
def cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The tightest CPU quota, in cores, of this process's control groups."""
    cores = MAX_THREADS
    for group in _control_groups(membership):
        legacy = Path(root, "cpu", group)
        for limit in (
            _read_setting(Path(root, group, "cpu.max")),
            " ".join(_read_setting(legacy / f"cpu.cfs_{name}_us") for name in ("quota", "period")),
        ):
            match limit.split():
                case [quota, period] if quota.isdigit():
                    cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def memory_limit(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The bytes of the machine's memory, or the tightest limit of the process's control groups."""
    limits = [
        _read_setting(path).strip()
        for group in _control_groups(membership)
        for path in (
            Path(root, group, "memory.max"),
            Path(root, "memory", group, "memory.limit_in_bytes"),
        )
    ]
    known = hasattr(os, "sysconf")
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else sys.maxsize
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())])


def _control_groups(membership: str = "/proc/self/cgroup") -> set[Path]:
    """This process's control groups and all above them, as paths below their mount point."""
    own = [Path(line.split(":/", 1)[-1]) for line in _read_setting(Path(membership)).splitlines()]
    return {Path(), *own, *(parent for group in own for parent in group.parents)}


def _read_setting(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
