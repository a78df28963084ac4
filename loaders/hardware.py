"""A machine, as the loaders' specs see it, and what is known of GPUs. Standard library only."""

import re
from dataclasses import dataclass, field

VENDORS = ("nvidia", "amd", "apple", "intel")
# They report compute capability 7.5 but have no tensor cores, so only the name tells.
_NO_TENSOR_CORES = re.compile(r"GTX\s*16\d\d|MX\s*[45]50", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    vendor: str
    name: str
    arch: str  # "8.6", "gfx906", "m2"
    vram_mib: int
    free_mib: int
    id: str = ""  # what its driver's *_VISIBLE_DEVICES takes
    index: int = field(default=0, compare=False)  # among NVIDIA's, in the order of the bus

    @property
    def compute_capability(self) -> float:
        return float(self.arch) if self.vendor == "nvidia" else 0.0

    def is_nvidia_below(self, capability: float) -> bool:
        return self.vendor == "nvidia" and self.compute_capability < capability

    @property
    def has_slow_fp16(self) -> bool:
        """6.1 runs fp16 at 1/64 of its fp32 speed. The P100, at 6.0, does not."""
        if self.vendor != "nvidia":
            return False
        old = self.compute_capability < 6 or self.compute_capability == 6.1
        return old or bool(_NO_TENSOR_CORES.search(self.name))

    @property
    def has_bf16(self) -> bool:
        if self.vendor == "amd":
            return bool(re.fullmatch(r"gfx(90a|9[45].|1[1-9]..)", self.arch))
        return not self.is_nvidia_below(8.0) and self.arch != "m1"

    @property
    def is_instinct(self) -> bool:
        """AMD's cards with 64 threads to a wave, where kernels written for 32 can go wrong."""
        return self.vendor == "amd" and self.arch.startswith("gfx9")


@dataclass(frozen=True)
class Hardware:
    os: str  # linux, windows or macos
    cpu_cores: int
    ram_mib: int
    free_ram_mib: int
    cpu_arch: str = "x86_64"
    cpu_features: tuple[str, ...] = ()  # vector instructions, by Linux's names
    gpus: tuple[Gpu, ...] = ()
    cuda_version: float = 0.0  # the newest that the NVIDIA driver runs

    @property
    def gpu_vendor(self) -> str | None:
        return self.gpus[0].vendor if self.gpus else None

    @property
    def slow_fp16_gpu(self) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.has_slow_fp16), None)

    def nvidia_below(self, capability: float) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.is_nvidia_below(capability)), None)
