"""One virtual environment, named by a hash of all that goes into it.

Changed pins therefore mean a new folder, and an older commit finds its own still there. A folder
counts as installed only once its smoke test has passed.
"""

import hashlib
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from loaders.registry import Build, Compile
from modules.environments.compiler import check_can_compile, compile_wheel
from modules.environments.pip import Runner
from modules.locks import locked
from modules.progress import Report


class Environment:
    def __init__(
        self,
        pins: Path,
        cache: Path,
        builds: Sequence[Build] = (Build("default"),),
        smoke_test: str = "pass",
        cpu_features: Sequence[str] = (),
    ) -> None:
        self.name = pins.stem
        lines = (
            line.partition("#")[0].strip() for line in pins.read_text("utf-8-sig").splitlines()
        )
        self._pins = [line for line in lines if line]
        self._cache, self._builds, self._smoke_test = cache, builds, smoke_test
        self._cpu_features = cpu_features
        interpreter = sys.version_info[:2], os.path.realpath(sys.base_prefix)
        key = _digest(self._pins, interpreter, builds, cpu_features)
        self.folder = cache / "environments" / f"{self.name}-{key}"
        self.python = self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def build(self) -> str | None:
        """The name of the build that is installed, if one is."""
        return _read(self.folder / "installed.txt") if self.python.exists() else None

    def versions(self, packages: Sequence[str]) -> dict[str, str]:
        folders = [*self.folder.glob("lib/*/site-packages"), self.folder / "Lib/site-packages"]
        found = importlib.metadata.distributions(path=[str(folder) for folder in folders])
        named = {each.name.replace("_", "-"): each.version for each in found}
        return {name: named[name] for name in packages if name in named}

    def obstacle(self) -> str | None:
        """What is known, without the network, to stand in the way of compiling it."""
        try:
            if recipe := next((b.compile for b in reversed(self._builds) if b.compile), None):
                check_can_compile(recipe, self._wheel_folder(recipe))
        except LoadstoneError as error:
            return str(error)
        return None

    def install(self, report: Report) -> list[str]:
        """Installs the first build that works, and returns why any better one did not."""
        if self.build:
            return []
        problems: list[str] = []
        waiting = Progress(f"Waiting for another Loadstone to set up {self.name}")
        with locked(Path(f"{self.folder}.lock"), lambda: report(waiting)):
            for build in self._builds:
                try:
                    if not self.build:
                        self._install(
                            build, Runner(self.python, Path(f"{self.folder}.log"), report)
                        )
                    return problems
                except LoadstoneError as error:
                    if error.code != "install_failed":
                        raise
                    problems.append(str(error))
        raise LoadstoneError(" ".join(dict.fromkeys(problems)), "install_failed")

    def _install(self, build: Build, runner: Runner) -> None:
        stage, pins, options = f"Setting up {self.name}", list(self._pins), []
        if build.index:
            _check_reachable(build.index)
            options = ["--extra-index-url", build.index, "--only-binary", ":all:"]
        if recipe := build.compile:
            pins.remove(self._pin_of(recipe))
            check_can_compile(recipe, self._wheel_folder(recipe))
        self._create_or_resume(build, stage, runner)
        (self.folder / "pins.txt").write_text("\n".join(pins), encoding="utf-8")
        runner.pip(stage, "install", "--requirement", self.folder / "pins.txt", *options)
        if recipe:
            wheel = compile_wheel(recipe, self._pin_of(recipe), self._wheel_folder(recipe), runner)
            runner.pip(stage, "install", "--no-index", wheel)
        runner.run(f"Checking {self.name}", self.python, "-I", "-c", self._smoke_test)
        (self.folder / "started.txt").replace(self.folder / "installed.txt")

    def _pin_of(self, recipe: Compile) -> str:
        return next(pin for pin in self._pins if pin.startswith(f"{recipe.package}=="))

    def _wheel_folder(self, recipe: Compile) -> Path:
        return self._cache / "wheels" / _digest(self._pin_of(recipe), recipe, self._cpu_features)

    def _create_or_resume(self, build: Build, stage: str, runner: Runner) -> None:
        started = self.folder / "started.txt"
        if _read(started) == build.name and self.python.exists():
            # pip writes INSTALLER last, and would take a package cut short before that for whole.
            for package in list(self.folder.rglob("site-packages/*.dist-info")):
                if not (package / "INSTALLER").exists():
                    shutil.rmtree(package)
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        runner.run(stage, sys.executable, "-I", "-m", "venv", self.folder)
        started.write_text(build.name, encoding="utf-8")


def _check_reachable(index: str) -> None:
    """pip would spend minutes retrying an index that is not there."""
    import urllib.request  # slow to import, and needed only while installing

    try:
        urllib.request.urlopen(f"{index}/", timeout=5).close()
    except OSError as error:
        message = f"The prebuilt packages at {index} cannot be reached."
        raise LoadstoneError(message, "install_failed") from error


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8") if path.is_file() else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
