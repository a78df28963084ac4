"""Report the hardware, the loaders and their versions, and what to fix."""

import argparse
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from loaders.hardware import Hardware
from loaders.registry import LoaderSpec
from modules.cli.loaders import describe, line
from modules.library.catalog import Broken
from modules.planning.gpus import vendors_on_the_bus
from modules.planning.machine_file import describe_machine
from modules.planning.planner import Installation
from modules.planning.probe import SYSTEM, probe_hardware
from modules.progress import format_size
from modules.services import Services
from modules.storage.failures import StoreError, is_read_only, nearest

LOW_DISK = 5 * 2**30


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument(
        "--json", action="store_true", help="Print JSON, which `plan --hardware` reads."
    )


def execute(arguments: argparse.Namespace, services: Services) -> None:
    hardware = probe_hardware()
    installed = services.installations.on(hardware)
    loaders = [_loader(spec, installed[spec.id], hardware, services) for spec in services.specs]
    versions = {"python": platform.python_version(), "gradio": importlib.metadata.version("gradio")}
    advice = list(_advice(hardware, installed, services))
    backup = services.database.backups and services.database.backups.newest
    if arguments.json:
        report = {"hardware": describe_machine(hardware), "versions": versions, "loaders": loaders}
        data = {"data_folder": str(services.data), "last_backup": backup and str(backup.path)}
        print(json.dumps(report | data | {"advice": advice}))
        return
    sections = {
        "Machine": list(_machine(hardware)),
        "App": [
            _spelled(versions),
            f"Data in {services.data}",
            f"Last automatic backup: {backup.when if backup else 'none yet'}",
        ],
        "Loaders": list(map(line, loaders)),
        "To fix": advice or ["Nothing."],
    }
    for title, lines in sections.items():
        print(title, *(f"  {line}".rstrip() for line in lines), sep="\n")


def _machine(hardware: Hardware) -> Iterator[str]:
    yield f"{hardware.os} on {hardware.cpu_arch}, {hardware.cpu_cores} cores"
    yield f"Vector instructions: {' '.join(hardware.cpu_features) or 'none found'}"
    yield f"RAM: {hardware.free_ram_mib:,} of {hardware.ram_mib:,} MiB free"
    for gpu in hardware.gpus:
        yield f"GPU: {gpu.name} ({gpu.arch}), {gpu.free_mib:,} of {gpu.vram_mib:,} MiB free"
    if hardware.cuda_version:
        yield f"The driver runs CUDA up to {hardware.cuda_version}"
    if not hardware.gpus:
        yield "GPU: none found"


def _loader(
    spec: LoaderSpec, installation: Installation, hardware: Hardware, services: Services
) -> dict[str, Any]:
    described = describe(spec, services.installations)
    gpus = hardware.gpus if described["installed"] else ()
    usable = [gpu.name for gpu in gpus if gpu.id not in installation.unusable_gpus]
    uses = f" It can use: {', '.join(usable)}." if usable else ""
    if instructions := _instructions(spec, services):
        uses += f" It was built for {' '.join(instructions)}."
    found = {"usable_gpus": usable, "instructions": instructions}
    return described | {"status": described["status"] + uses} | found


def _instructions(spec: LoaderSpec, services: Services) -> list[str]:
    """The vector instructions that its build uses, which may be fewer than the CPU has."""
    code = spec.engine.instructions if spec.engine else ""
    if not (code and (environment := services.installations.shelf_for(spec).current)):
        return []
    command, variables = environment.command(code), os.environ | environment.variables()
    try:
        said = subprocess.run(command, env=variables, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return said.stdout.decode(errors="replace").split()


def _advice(
    hardware: Hardware, installed: dict[str, Installation], services: Services
) -> Iterator[str]:
    for vendor in vendors_on_the_bus(SYSTEM) - {gpu.vendor for gpu in hardware.gpus}:
        driver = {"nvidia": "NVIDIA's driver", "amd": "ROCm's driver"}[vendor]
        yield f"There is an {vendor.upper()} GPU that Loadstone cannot see. Check {driver}."
    if 0 < hardware.cuda_version < 13 and any(g.compute_capability >= 10 for g in hardware.gpus):
        yield "Update NVIDIA's driver: the builds for this GPU need one that runs CUDA 13."
    yield from services.catalogue.failures
    yield from services.extensions.problems
    for loader, shelf in services.installations.shelves.items():
        again = f"`loadstone loaders upgrade {loader}` tries again."
        if shelf.is_due:
            yield f"{loader} is not installed. {shelf.obstacle or 'The next start installs it.'}"
        if lacks := installed[loader].lacks:
            yield f"{lacks} {again}"
        for gpu in hardware.gpus:
            if cause := installed[loader].unusable_gpus.get(gpu.id):
                mend = "Mend the driver or the network;"
                yield f"{loader} cannot use the {gpu.name}: {cause} {mend} {again}"
    yield from _about_data(services)


def _about_data(services: Services) -> Iterator[str]:
    if is_read_only(services.data / "any"):
        yield "The data folder is read-only. Allow writing, or choose another with --data-dir."
    if (free := shutil.disk_usage(nearest(services.data)).free) < LOW_DISK:
        yield f"The data folder's disk has only {format_size(free)} free."
    for database in services.databases:
        try:
            database.check()
        except StoreError as error:
            yield str(error)
    yield from services.gallery.problems()
    with suppress(StoreError):  # which was reported above
        yield from (each.problem for each in services.library.scan() if isinstance(each, Broken))


def _spelled(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
