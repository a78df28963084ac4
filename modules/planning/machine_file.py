"""A machine as JSON: `doctor` writes it, and `plan --hardware` reads it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.hardware import VENDORS, Gpu, Hardware
from loaders.settings import Setting
from modules.files import read_at_most
from modules.parsing import parse_document

FILE_LIMIT = 2**20  # bytes
GPU_LIMIT = 64
_SIZE = Setting(int, "", 0, 2**40)
_SYSTEMS = {"darwin": "macos", "mac": "macos", "win32": "windows"}
_ARCH_FORMS = {"nvidia": (r"1?[0-9](\.[0-9])?", "8.6"), "amd": (r"gfx\w+", "gfx906")}


def describe_machine(hardware: Hardware) -> dict[str, Any]:
    gpus = [{k: v for k, v in vars(gpu).items() if k != "id"} for gpu in hardware.gpus]
    return vars(hardware) | {"gpus": gpus}


def read_machine(path: Path) -> Hardware:
    data = read_at_most(path, FILE_LIMIT)
    try:
        values = parse_document(data)
        return _hardware(_object(_object(values, "It").get("hardware", values), "hardware"))
    except LoadstoneError as error:
        raise LoadstoneError(f"{path} does not describe a machine. {error}") from error


def _hardware(values: dict[str, Any]) -> Hardware:
    system = str(values.get("os", "linux")).strip().lower()
    ram = _SIZE.parse("ram_mib", values.get("ram_mib"))
    if not isinstance(gpus := values.get("gpus", []), list) or len(gpus) > GPU_LIMIT:
        raise LoadstoneError(f"gpus must be a list of at most {GPU_LIMIT}.")
    hardware = Hardware(
        os=_choice("os", _SYSTEMS.get(system, system), ("linux", "windows", "macos")),
        cpu_cores=Setting(int, "", 1).parse("cpu_cores", values.get("cpu_cores", 4)),
        ram_mib=ram,
        free_ram_mib=_SIZE.parse("free_ram_mib", values.get("free_ram_mib", ram)),
        cpu_features=Setting(tuple, "").parse("cpu_features", values.get("cpu_features", [])),
        gpus=tuple(_gpu(index, gpu) for index, gpu in enumerate(gpus)),
    )
    # No build drives two makers' GPUs at once, and the probe prefers them in this order.
    for vendor in VENDORS:
        if same := tuple(gpu for gpu in hardware.gpus if gpu.vendor == vendor):
            return replace(hardware, gpus=same, cpu_arch="arm64" if vendor == "apple" else "x86_64")
    return hardware


def _gpu(index: int, description: Any) -> Gpu:
    place = f"gpus[{index}]"
    values = _object(description, place)
    vendor = _choice(f"{place}.vendor", values.get("vendor"), VENDORS)
    arch = str(values.get("arch", "")).strip().lower()
    form, example = _ARCH_FORMS.get(vendor, (".*", ""))
    if not re.fullmatch(form, arch):
        raise LoadstoneError(f'{place}.arch must be like "{example}", not {arch!r:.60}.')
    total = _SIZE.parse(f"{place}.vram_mib", values.get("vram_mib"))
    free = _SIZE.parse(f"{place}.free_mib", values.get("free_mib", total))
    return Gpu(
        vendor, str(values.get("name", f"{vendor} {arch}")).strip(), arch, total, free, str(index)
    )


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    return str(Setting(str, "", choices=choices).parse(name, value))


def _object(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LoadstoneError(f"{name} must be an object.")
    return {key: each for key, each in value.items() if each is not None}
