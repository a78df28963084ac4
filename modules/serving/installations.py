"""What this machine has of each loader, as the planner and the user need to know it."""

import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Gpu, Hardware
from loaders.registry import LoaderSpec
from loaders.settings import listed
from modules.environments.environment import Environment, digest
from modules.environments.installs import Installs
from modules.environments.shelf import Shelf
from modules.paths import ROOT
from modules.planning.gpus import variables_showing
from modules.planning.options import find_loader
from modules.planning.planner import ONLY_PLANNED, Installation
from modules.progress import format_size

GPU_TEST_SECONDS = 120


class Installations:
    def __init__(
        self, specs: Callable[[], Sequence[LoaderSpec]], hardware: Hardware, cache: Path
    ) -> None:
        """`specs` changes as extensions are turned on and off."""
        self._specs, self._hardware, self._cache = specs, hardware, cache
        # A shelf stays when its loader goes, for the install or the load that is under way.
        self._shelves: dict[str, Shelf] = {}
        self._shelves |= self.shelves
        self.installs = Installs(self._shelves)
        self._gpu_failures: dict[tuple[Environment, str], str] = {}

    @property
    def shelves(self) -> dict[str, Shelf]:
        """Of the loaders that have an environment of their own."""
        specs = (spec for spec in self._specs() if spec.engine and not spec.engine.borrows)
        return {spec.id: self.shelf_for(spec) for spec in specs}

    def shelf(self, name: str) -> Shelf:
        spec = find_loader(self._specs(), name)
        if not spec.engine:
            raise LoadstoneError(f"There is nothing to install for {spec.id}. {self.status(spec)}")
        return self.shelf_for(spec)

    def shelf_for(self, spec: LoaderSpec) -> Shelf:
        """Its own, or the one that it borrows."""
        shelf = self._shelves.get(spec.environment)
        if not shelf or (spec.environment == spec.id and shelf.engine is not spec.engine):
            pins = Path(spec.home.folder if spec.home else ROOT, "requirements")
            self._shelves[spec.id] = shelf = Shelf(spec, self._hardware, self._cache, pins)
        return shelf

    def on(
        self, hardware: Hardware, specs: Sequence[LoaderSpec] = (), named: str = ""
    ) -> dict[str, Installation]:
        """The environment that is `named` stands for its loader, in place of the current one."""
        return {s.id: self._installation(s, hardware, named) for s in specs or self._specs()}

    def status(self, spec: LoaderSpec) -> str:
        if not spec.engine:
            return "It needs no installing." if spec.at_address else ONLY_PLANNED
        shelf = self.shelf_for(spec)
        if record := shelf.current and shelf.current.record:
            lines = [f"Installed: {record.build}.", _outdated(shelf), record.lacks]
        else:
            about = f"About {format_size(shelf.size)}." if shelf.size else ""
            lines = ["Not installed.", shelf.obstacle or about]
        if spec.home:
            lender = f", in the environment of {spec.environment}" if spec.engine.borrows else ""
            lines.append(f"From the extension {spec.home.name}{lender}.")
        elif not spec.engine.has_run_on_gpu:
            lines.append("Not yet run on a GPU.")
        if guests := [s.id for s in self._specs() if s.environment == spec.id != s.id]:
            lines.append(f"It also runs {listed(guests)}.")
        return " ".join(filter(None, lines))

    def _installation(self, spec: LoaderSpec, hardware: Hardware, named: str) -> Installation:
        if not spec.engine:
            return Installation(None if spec.at_address else ONLY_PLANNED)
        shelf = self.shelf_for(spec)
        environment = shelf.environment(named) or shelf.current
        if not environment or not (record := environment.record):
            return self._missing(spec.environment, shelf)
        failures = {g.id: self._gpu_failure(shelf, environment, g, hardware) for g in hardware.gpus}
        unusable = {gpu: failure for gpu, failure in failures.items() if failure}
        note = "" if named else _outdated(shelf)
        return Installation(unusable_gpus=unusable, note=note, lacks=record.lacks)

    def _missing(self, loader: str, shelf: Shelf) -> Installation:
        if obstacle := shelf.obstacle:
            return Installation(f"It is not installed. {obstacle}")
        if (latest := self.installs.latest(loader)) and latest.problem:
            again = f"`loadstone loaders install {loader}` or the Loaders tab tries again."
            problem = f"It could not be installed. {latest.problem} {again}"
            return Installation(problem, is_offered=not shelf.is_due)
        if shelf.is_due or self.installs.running(loader):
            cost = f", which takes about {format_size(shelf.size)} of disk" if shelf.size else ""
            return Installation(note=f"It is installed first{cost}.")
        how = f"`loadstone loaders install {loader}` or the Loaders tab installs it{shelf.about}."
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
            with suppress(OSError):  # the cache may be full, or read-only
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
