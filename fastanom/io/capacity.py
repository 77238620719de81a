"""How much memory this process may fill."""

import os
import sys
from functools import cache
from pathlib import Path

from fastanom.threads import control_groups, read_setting


@cache
def memory_limit(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """Bytes: the machine's memory, or the tightest limit of this process's control groups."""
    limits = [
        read_setting(path).strip()
        for group in control_groups(membership)
        for path in (
            Path(root, group, "memory.max"),
            Path(root, "memory", group, "memory.limit_in_bytes"),
        )
    ]
    known = hasattr(os, "sysconf")
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else sys.maxsize
    return min([machine, *(int(limit) for limit in limits if limit.isdigit())])
