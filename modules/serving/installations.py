"""What this machine has of each loader, as the planner and the user need to know it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Gpu, Hardware
from loaders.registry import LoaderSpec
from modules.environments.environment import Environment, digest
from modules.environments.installs import Installs
from modules.environments.shelf import Shelf
from modules.planning.gpus import variables_showing
from modules.planning.options import find_loader
from modules.planning.planner import ONLY_PLANNED, Installation
from modules.progress import format_size

GPU_TEST_SECONDS = 120


class Installations:
    def __init__(self, specs: Sequence[LoaderSpec], hardware: Hardware, cache: Path) -> None:
        self._specs = specs
        self.shelves = {spec.id: Shelf(spec, hardware, cache) for spec in specs if spec.engine}
        self.installs = Installs(self.shelves)
        self._gpu_failures: dict[tuple[Environment, str], str] = {}

    def shelf(self, name: str) -> Shelf:
        loader = find_loader(self._specs, name).id
        if loader not in self.shelves:
            raise LoadstoneError(f"There is nothing to install for {loader}. {ONLY_PLANNED}")
        return self.shelves[loader]

    def on(self, hardware: Hardware) -> dict[str, Installation]:
        return {spec.id: self._installation(spec.id, hardware) for spec in self._specs}

    def status(self, spec: LoaderSpec) -> str:
        if not spec.engine:
            return ONLY_PLANNED
        shelf = self.shelves[spec.id]
        if record := shelf.current and shelf.current.record:
            lines = [f"Installed: {record.build}.", _outdated(shelf), record.lacks]
        else:
            lines = ["Not installed.", shelf.obstacle or f"About {format_size(shelf.size)}."]
        lines.append("" if spec.engine.has_run_on_gpu else "Not yet run on a GPU.")
        return " ".join(filter(None, lines))

    def _installation(self, loader: str, hardware: Hardware) -> Installation:
        if not (shelf := self.shelves.get(loader)):
            return Installation(ONLY_PLANNED)
        if not (environment := shelf.current) or not (record := environment.record):
            return self._missing(loader, shelf)
        failures = {g.id: self._gpu_failure(shelf, environment, g, hardware) for g in hardware.gpus}
        unusable = {gpu: failure for gpu, failure in failures.items() if failure}
        return Installation(unusable_gpus=unusable, note=_outdated(shelf), lacks=record.lacks)

    def _missing(self, loader: str, shelf: Shelf) -> Installation:
        if obstacle := shelf.obstacle:
            return Installation(f"It is not installed. {obstacle}")
        if (latest := self.installs.latest(loader)) and latest.problem:
            again = f"`loadstone loaders install {loader}` or the Loaders tab tries again."
            problem = f"It could not be installed. {latest.problem} {again}"
            return Installation(problem, is_offered=not shelf.is_due)
        size = format_size(shelf.size)
        if shelf.is_due or self.installs.running(loader):
            return Installation(note=f"It is installed first, which takes about {size} of disk.")
        how = f"`loadstone loaders install {loader}` or the Loaders tab installs it, about {size}."
        return Installation(f"It is not installed. {how}", is_offered=True)

    def _gpu_failure(
        self, shelf: Shelf, environment: Environment, gpu: Gpu, hardware: Hardware
    ) -> str | None:
        """A pass is kept on disk. A failure may be a busy card, so a restart forgets it."""
        passed = environment.folder / f"uses-gpu-{digest(gpu.id, gpu.name, hardware.cuda_version)}"
        if passed.exists():
            return None
        known = self._gpu_failures.get((environment, gpu.id))
        if failure := known or _test_gpu(environment, shelf.engine.gpu_test, gpu):
            self._gpu_failures[environment, gpu.id] = failure
        else:
            passed.touch()
        return failure


def _outdated(shelf: Shelf) -> str:
    if not shelf.is_outdated:
        return ""
    how = f"`loadstone loaders upgrade {shelf.spec.id}` moves to that"
    return f"This version has another environment for it on this machine; {how}."


def _test_gpu(environment: Environment, test: str, gpu: Gpu) -> str | None:
    try:
        result = subprocess.run(
            environment.command(test),
            env=os.environ | environment.variables() | variables_showing((gpu,)),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=GPU_TEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "its test did not finish."
    if not result.returncode:
        return None
    causes = [line for line in result.stderr.splitlines() if "Error: " in line]
    cause = causes[-1].partition("Error: ")[2] if causes else f"exit status {result.returncode}"
    return f"{cause.strip().rstrip('.')[:200]}."
