"""Looks at this machine."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

from loaders.hardware import Gpu, Hardware
from loaders.memory import MIB
from modules.planning.cores import Cores, control_groups, linux_cores, other_cores
from modules.planning.gpus import find_amd_gpus, find_nvidia_gpus
from modules.planning.system_files import named_numbers, number_in, read_text

SYSTEM = Path("/sys")
APPLE_GPU_SHARE = 2 / 3  # of RAM, the least that macOS lets the GPU hold
_VECTOR_FEATURE = re.compile(r"avx.*|amx.*|f16c|fma|sse4_2|asimd.*|sve.*|i8mm|bf16")
_WINDOWS_FEATURES = {"avx": 39, "avx2": 40, "avx512f": 41}  # IsProcessorFeaturePresent's numbers


def probe_hardware() -> Hardware:
    machine, memory = platform.machine().lower(), measure_ram()
    nvidia, cuda_version = find_nvidia_gpus(memory)
    return Hardware(
        os={"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux"),
        cpu_cores=count_cores(),
        ram_mib=memory[0],
        free_ram_mib=memory[1],
        cpu_arch={"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine),
        cpu_features=_cpu_features(),
        gpus=nvidia or find_amd_gpus(SYSTEM) or _apple_gpus(*memory),
        cuda_version=cuda_version,
    )


def measure_ram(system: Path = SYSTEM) -> tuple[int, int]:
    """Total and free, in MiB, within a container's limit. Cached files count as free."""
    memory = psutil.virtual_memory()
    total, free = memory.total, memory.available
    for group in control_groups(system, "memory"):
        stated = read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")
        if limit := number_in(stated):
            stats = named_numbers(read_text(group / "memory.stat"))
            held = sum(stats.get(name, 0) for name in ("anon", "shmem", "total_rss"))
            total, free = min(total, limit), max(0, min(free, limit - held))
    return total // MIB, free // MIB


def find_cores(system: Path = SYSTEM) -> Cores:
    if sys.platform == "darwin":
        return other_cores(number_in(_output("sysctl", "-n", "hw.perflevel0.physicalcpu")))
    return linux_cores(system) if sys.platform == "linux" else other_cores()


def count_cores(system: Path = SYSTEM) -> int:
    """More threads than that usually slow a model down."""
    return find_cores(system).fast


def _apple_gpus(ram_mib: int, free_mib: int) -> tuple[Gpu, ...]:
    if sys.platform != "darwin" or platform.machine() != "arm64":
        return ()
    chip = _output("sysctl", "-n", "machdep.cpu.brand_string").strip()
    arch = chip.lower().removeprefix("apple ").partition(" ")[0]
    limit = int(ram_mib * APPLE_GPU_SHARE)
    # macOS compresses and swaps other programs to make room, so it reports less than it will give.
    return (Gpu("apple", chip, arch, limit, min(limit, max(free_mib, ram_mib // 2)), "0"),)


def _cpu_features() -> tuple[str, ...]:
    if sys.platform == "win32":
        import ctypes

        present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return tuple(name for name, number in _WINDOWS_FEATURES.items() if present(number))
    if sys.platform == "darwin":
        words = _output("sysctl", "-n", "machdep.cpu.leaf7_features").lower().split()
    else:
        line = re.search(
            r"^(?:flags|Features)\s*:(.*)", read_text(Path("/proc/cpuinfo")), re.MULTILINE
        )
        words = line[1].split() if line else []
    return tuple(sorted(filter(_VECTOR_FEATURE.fullmatch, words)))


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
