"""Looks at this machine. Standard library only, since it decides what gets installed."""

import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from loaders.registry import Gpu, Hardware

_VECTOR_FEATURE = re.compile(r"avx.*|amx.*|f16c|fma|sse4_2|asimd.*|sve.*|i8mm|bf16")
_WINDOWS_FEATURES = {"avx": 39, "avx2": 40, "avx512f": 41}  # IsProcessorFeaturePresent's numbers


def probe_hardware() -> Hardware:
    machine = platform.machine().lower()
    nvidia = parse_nvidia_gpus(
        _output("nvidia-smi", "--query-gpu=name,compute_cap,memory.total", "--format=csv,nounits")
    )
    driver = re.search(r"CUDA.*Version\s*: (\d+\.\d+)", _output("nvidia-smi") if nvidia else "")
    return Hardware(
        os={"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux"),
        cpu_cores=count_cores(),
        cpu_arch={"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine),
        cpu_features=_cpu_features(),
        gpus=nvidia or find_amd_gpus(Path("/sys/class/kfd/kfd/topology/nodes")) or _apple_gpus(),
        cuda_version=float(driver[1]) if driver else 0.0,
    )


def parse_nvidia_gpus(table: str) -> tuple[Gpu, ...]:
    rows = re.findall(r"^(.+), (\d+\.\d+), (\d*).*$", table, re.MULTILINE)
    return tuple(Gpu("nvidia", name, arch, int(memory or 0)) for name, arch, memory in rows)


def find_amd_gpus(nodes: Path) -> tuple[Gpu, ...]:
    """The ROCm driver lists CPUs and GPUs alike; a GPU has a version such as 90010 for gfx90a."""
    gpus = []
    for file in sorted(nodes.glob("*/properties")):
        found = re.search(r"gfx_target_version (\d+)", _text(file))
        if found and (version := int(found[1])):
            arch = f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append(Gpu("amd", f"AMD {arch}", arch))
    return tuple(gpus)


def _apple_gpus() -> tuple[Gpu, ...]:
    if sys.platform != "darwin" or platform.machine() != "arm64":
        return ()
    chip = _output("sysctl", "-n", "machdep.cpu.brand_string").strip()
    return (Gpu("apple", chip, chip.lower().removeprefix("apple ").partition(" ")[0]),)


def count_cores(system: Path = Path("/sys")) -> int:
    """Physical cores that this process may use. More threads than that slow a model down."""
    if sys.platform == "darwin":
        return int(_output("sysctl", "-n", "hw.perflevel0.physicalcpu") or os.cpu_count() or 1)
    if sys.platform != "linux":
        return max(1, (os.cpu_count() or 2) // 2)
    cores = {
        _text(system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    quota = re.match(r"(\d+) (\d+)", _text(system / "fs/cgroup/cpu.max"))  # a container's limit
    return min(len(cores), math.ceil(int(quota[1]) / int(quota[2]))) if quota else len(cores)


def _cpu_features() -> tuple[str, ...]:
    if sys.platform == "win32":
        import ctypes

        present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return tuple(name for name, number in _WINDOWS_FEATURES.items() if present(number))
    if sys.platform == "darwin":
        words = _output("sysctl", "-n", "machdep.cpu.leaf7_features").lower().split()
    else:
        line = re.search(r"^(?:flags|Features)\s*:(.*)", _text(Path("/proc/cpuinfo")), re.MULTILINE)
        words = line[1].split() if line else []
    return tuple(sorted(filter(_VECTOR_FEATURE.fullmatch, words)))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
