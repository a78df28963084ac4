"""Asks the drivers which GPUs there are, and how much of their memory is free."""

import os
from pathlib import Path

import pynvml

from loaders.hardware import Gpu
from loaders.memory import MIB
from modules.planning.system_files import named_numbers, number_in, read_text

AMD_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def find_nvidia_gpus(shared_mib: tuple[int, int]) -> tuple[tuple[Gpu, ...], float]:
    """Also returns the newest CUDA that the driver runs. `shared_mib` is RAM, total and free."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return (), 0.0
    try:
        gpus = [_nvidia_gpu(index, shared_mib) for index in range(pynvml.nvmlDeviceGetCount())]
        major, minor = divmod(pynvml.nvmlSystemGetCudaDriverVersion() // 10, 100)
        return _visible(gpus, "CUDA_VISIBLE_DEVICES"), float(f"{major}.{minor}")
    except pynvml.NVMLError:
        return (), 0.0
    finally:
        pynvml.nvmlShutdown()


def _nvidia_gpu(index: int, shared_mib: tuple[int, int]) -> Gpu | None:
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        arch = "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(card))
        name, uuid = pynvml.nvmlDeviceGetName(card), pynvml.nvmlDeviceGetUUID(card)
    except pynvml.NVMLError:  # a card that is lost, or not ours, hides no other
        return None
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(card)
    except pynvml.NVMLError:  # it has no memory of its own
        return Gpu("nvidia", name, arch, *shared_mib, uuid, index)
    return Gpu("nvidia", name, arch, memory.total // MIB, memory.free // MIB, uuid, index)


def find_amd_gpus(system: Path) -> tuple[Gpu, ...]:
    """The ROCm driver lists CPUs and GPUs alike; a GPU has a version such as 90010 for gfx90a."""
    gpus: list[Gpu | None] = []
    nodes = system.glob("class/kfd/kfd/topology/nodes/*/properties")
    for file in sorted(nodes, key=lambda file: number_in(file.parent.name)):
        properties = named_numbers(read_text(file))
        if version := properties.get("gfx_target_version"):
            arch = f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"
            card = system / f"class/drm/renderD{properties.get('drm_render_minor')}/device"
            total, used = (
                number_in(read_text(card / f"mem_info_vram_{n}")) for n in ("total", "used")
            )
            name = read_text(card / "product_name").strip() or f"AMD {arch}"
            free = max(total - used, 0)
            gpus.append(Gpu("amd", name, arch, total // MIB, free // MIB, str(len(gpus))))
    for variable in AMD_VARIABLES:  # the second counts among those that the first leaves
        gpus = list(_visible(gpus, variable))
    return tuple(filter(None, gpus))


def vendors_on_the_bus(system: Path) -> set[str]:
    """The makers of the display cards on the bus, whether or not a driver serves them."""
    makers = {"0x10de": "nvidia", "0x1002": "amd"}
    cards = (
        each
        for each in system.glob("bus/pci/devices/*")
        if read_text(each / "class").startswith("0x03")
    )
    return {makers[id_] for card in cards if (id_ := read_text(card / "vendor").strip()) in makers}


def _visible(gpus: list[Gpu | None], variable: str) -> tuple[Gpu, ...]:
    """Drivers take indices or the start of an id, and stop at the first that names nothing."""
    if variable not in os.environ:
        return tuple(filter(None, gpus))
    chosen: list[Gpu] = []
    for word in map(str.strip, os.environ[variable].split(",")):
        named = (
            gpu
            for index, gpu in enumerate(gpus)
            if gpu and (word == str(index) or (word.startswith("GPU-") and gpu.id.startswith(word)))
        )
        if not (gpu := next(named, None)):
            break
        chosen.append(gpu)
    return tuple(chosen)


def variables_showing(gpus: tuple[Gpu, ...]) -> dict[str, str]:
    """The environment in which a process sees only these GPUs, in this order."""
    ids = ",".join(gpu.id for gpu in gpus) or "-1"
    if gpus and gpus[0].vendor == "amd":
        inner = ",".join(map(str, range(len(gpus))))
        return {
            "ROCR_VISIBLE_DEVICES": ids,
            "HIP_VISIBLE_DEVICES": inner,
            "CUDA_VISIBLE_DEVICES": inner,
        }
    return {"CUDA_VISIBLE_DEVICES": ids, "HIP_VISIBLE_DEVICES": "-1"}
