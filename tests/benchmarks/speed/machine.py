"""What the figures were taken on. `Probe` belongs in a process apart."""

import os
import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRIES = 8


class Probe:
    def __init__(self):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the threads are ours

    def llama_cpp(self):
        import llama_cpp

        llama_cpp.llama_backend_init()
        return llama_cpp.__version__, llama_cpp.llama_print_system_info().decode()

    def cpu_bandwidth(self, threads, size):
        """In bytes a second. The best of three ways to read, since none suits every CPU."""
        import numpy as np

        row = np.ones(2048, np.float32)
        parts = [np.ones((2, size // threads // 16384, 2048), np.float32) for _ in range(threads)]
        ways = (
            np.max,
            lambda part: np.vdot(*part),
            lambda part: np.dot(part.reshape(-1, 2048), row),
        )
        with ThreadPoolExecutor(threads) as pool:
            seconds = min(_least_seconds(lambda w=way: list(pool.map(w, parts))) for way in ways)
        return sum(part.nbytes for part in parts) / seconds

    def gpu_bandwidth(self, size):
        """Of the first GPU, or None if torch cannot use it."""
        import torch

        if not torch.accelerator.is_available():
            return None
        values = torch.ones(size // 4, device=torch.accelerator.current_accelerator())
        # Several sums to one wait, which would otherwise be a large part of the time.
        seconds = _least_seconds(lambda: sum(values.sum() for _ in range(16)).item())
        return 16 * values.nbytes / seconds


def _least_seconds(work):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(TRIES))


def describe(hardware):
    about = Path("/proc/cpuinfo")
    found = about.exists() and re.search(r"model name\s*: (.*)", about.read_text(encoding="utf-8"))
    name = found[1] if found else platform.processor() or hardware.cpu_arch
    cpu = f"{name}, {hardware.cpu_cores} cores ({' '.join(hardware.cpu_features)})"
    gpus = ", ".join(gpu.name for gpu in hardware.gpus) or "no GPU"
    return f"{cpu}, {hardware.ram_mib / 1024:.0f} GiB, {gpus}, {hardware.os}"
