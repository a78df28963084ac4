"""Counts the cores that this process may use, within its affinity and a container's quota."""

import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from modules.planning.system_files import number_in, read_text

FEWEST_FAST = 4  # with fewer performance cores, the slow ones are worth waiting for


@dataclass(frozen=True)
class Cores:
    fast: int  # the physical ones, without those built for efficiency
    physical: int
    logical: int


def linux_cores(system: Path) -> Cores:
    """A cpuset shows in the affinity."""
    folders = {cpu: system / f"devices/system/cpu/cpu{cpu}" for cpu in os.sched_getaffinity(0)}
    cores = {
        cpu: read_text(folder / "topology/thread_siblings_list") or cpu
        for cpu, folder in folders.items()
    }
    slow = _listed(read_text(system / "devices/cpu_atom/cpus")) | _little(folders)
    physical, fast = len({*cores.values()}), len({cores[cpu] for cpu in cores.keys() - slow})
    counts = fast if fast >= FEWEST_FAST else physical, physical, len(cores)
    quota = _quota(system)
    return Cores(*(min(count, quota) for count in counts))


def other_cores(fast: int = 0) -> Cores:
    logical = os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    if sys.platform == "win32":
        logical = len(psutil.Process().cpu_affinity()) or logical
    return Cores(*(min(count, logical) for count in (fast or physical, physical, logical)))


def control_groups(system: Path, controller: str) -> list[Path]:
    """This process's groups and those above them, any of which may set a limit."""
    root, own = system / "fs/cgroup", read_text(system.parent / "proc/self/cgroup")
    version_1 = rf"^\d+:(?:\w+,)*{controller}(?:,\w+)*:/(.*)"
    groups = []
    for top, line in ((root, r"^0::/(.*)"), (root / controller, version_1)):
        inner = Path(found[1] if (found := re.search(line, own, re.MULTILINE)) else "")
        groups += [top / each for each in (inner, *inner.parents)]
    return groups


def _quota(system: Path) -> int:
    """A thread for less than half a core would spend the others' time on waiting."""
    least = sys.maxsize
    for group in control_groups(system, "cpu"):
        older = f"{read_text(group / 'cpu.cfs_quota_us')} {read_text(group / 'cpu.cfs_period_us')}"
        match [*map(number_in, (read_text(group / "cpu.max") or older).split())]:
            case [quota, period] if quota and period:
                least = min(least, math.floor(quota / period + 0.5))
    return max(1, least)


def _listed(text: str) -> set[int]:
    """Such as 0-3,8."""
    spans = re.findall(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _little(folders: dict[int, Path]) -> set[int]:
    """ARM's, which have under half the capacity of the best."""
    capacities = {cpu: number_in(read_text(each / "cpu_capacity")) for cpu, each in folders.items()}
    best = max(capacities.values())
    return {cpu for cpu, capacity in capacities.items() if capacity < best / 2}
