"""All that goes into one environment, and how it is installed.

The folder is named by a hash of the recipe. Other pins therefore mean another folder, and no
install ever touches an environment that is in use.
"""

import json
import os
import re
import shutil
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.memory import MIB
from loaders.protocol import Progress
from loaders.registry import Build, Compile, Extra
from modules.environments.compiler import check_can_compile, compile_wheel, forget_failure
from modules.environments.environment import Environment, Record, digest
from modules.environments.output import disk_is_full, is_about_room
from modules.environments.pip import Runner, check_reachable
from modules.files import decode_text
from modules.locks import locked
from modules.progress import Report, format_size

INTERPRETER = f"{sys.version_info[0]}.{sys.version_info[1]} {os.path.realpath(sys.base_prefix)}"
NEWEST_PYTHON_FOR_TORCH = (3, 14)  # that the pinned release has wheels for
_VERSIONS = """
import importlib.metadata, json
found = {}
for name in %r:
    try:
        found[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print("\\nversions:", json.dumps(found))
"""


@dataclass(frozen=True)
class Recipe:
    name: str
    pins: tuple[str, ...]  # complete, so pip resolves nothing
    cache: Path
    build: Build = Build("default")  # noqa: RUF009
    smoke_test: str = "pass"
    packages: tuple[str, ...] = ()  # whose versions are recorded
    extra: Extra | None = None
    cpu_features: tuple[str, ...] = ()
    insists: bool = False  # on the extra packages
    is_second: bool = False  # built beside one of the same recipe that lacks them
    # Torch alone pins its own GPU libraries. Its other needs are held to these.
    constraints: tuple[str, ...] | None = None

    @cached_property
    def environment(self) -> Environment:
        key = digest(self.pins, INTERPRETER, self.build, self._compiled_for)
        key = digest(key) if self.is_second else key
        return Environment(self.cache / "environments" / f"{self.name}-{key}")

    @cached_property
    def torch(self) -> "Recipe | None":
        if not (torch := self.build.torch):
            return None
        pinned = self._pin_of("torch")
        pin = min(pinned, f"torch=={torch.newest}", key=_release) if torch.newest else pinned
        build = Build(torch.flavour, torch.size_mib, torch.index)
        held = self.pins if pin == pinned else ()
        pin += f"+{torch.flavour}" if torch.index else ""  # or PyPI's could pass for it
        return Recipe("torch", (pin,), self.cache, build, "import torch", constraints=held)

    @property
    def size_mib(self) -> int:
        """What installing it would add to the disk."""
        if self.environment.record:
            return 0
        return self.build.size_mib + (self.torch.size_mib if self.torch else 0)

    def check_possible(self) -> None:
        """Raises what is known, without the network, to stand in the way."""
        if sys.version_info[:2] > NEWEST_PYTHON_FOR_TORCH and "torch" in map(package_of, self.pins):
            this, last = (f"{v[0]}.{v[1]}" for v in (sys.version_info, NEWEST_PYTHON_FOR_TORCH))
            raise LoadstoneError(
                f"Its torch has no build for Python {this}. Start Loadstone with Python "
                f"{last} or earlier to use it.",
                "install_failed",
            )
        if self.build.compile:
            check_can_compile(self.build.compile, self._wheel_folder(self.build.compile))

    def forget_failure(self) -> None:
        if self.build.compile:
            forget_failure(self._wheel_folder(self.build.compile))

    def install(self, report: Report) -> Environment:
        """What a failure leaves is deleted. What an interruption leaves is resumed."""
        environment = self.environment
        waiting = Progress(f"Waiting for another Loadstone to set up {self.name}")
        if not environment.record:
            with locked(environment.lock, lambda: report(waiting)):
                try:
                    if not environment.record:
                        environment.finish(self._fill(Runner(environment, report, self.build)))
                except LoadstoneError as error:
                    if error.code == "install_failed":
                        environment.delete()
                    raise
                except OSError as error:
                    if is_about_room(str(error)):
                        raise disk_is_full(f"Setting up {self.name}", self.cache) from error
                    raise
        return environment

    def _fill(self, runner: Runner) -> Record:
        build, stage = self.build, f"Setting up {self.name}"
        if build.size_mib:
            stage += f" ({build.name}, about {format_size(build.size_mib * MIB)})"
        self.check_possible()
        self._check_space()
        options = []
        if build.index:
            check_reachable(build.index)
            options = ["--extra-index-url", build.index, "--only-binary", ":all:"]
        lender = self._borrow_torch(stage, runner)
        if not lender:
            self._create_or_resume(stage, runner)
        apart = {*(self.extra.packages if self.extra else ())}
        apart |= {"torch"} if lender else set()
        apart |= {build.compile.package} if build.compile else set()
        pins = [pin for pin in self.pins if package_of(pin) not in apart]
        runner.install(stage, pins, *options, constraints=self.constraints)
        if recipe := build.compile:
            pin = self._pin_of(recipe.package)
            wheel = compile_wheel(recipe, pin, self._wheel_folder(recipe), runner)
            runner.pip(stage, "install", "--no-index", "--no-deps", wheel)
        lacks = self._add_extra(runner)
        return Record(
            build.name,
            versions=smoke_test(runner, self.name, self.smoke_test, self.packages),
            time=time.time(),
            is_fallback=build.is_fallback,
            cpu_features=list(self._compiled_for),
            torch=lender.folder.name if lender else "",
            lacks=lacks,
        )

    def _check_space(self) -> None:
        """Not when resuming, since much of it is there already."""
        recipes = filter(None, (self, self.torch))
        needed = sum(each.build.size_mib for each in recipes if not each.environment.is_started)
        if needed * MIB > (free := shutil.disk_usage(self.cache).free):
            raise LoadstoneError(
                f"Its {self.build.name} build needs about {format_size(needed * MIB)}, and "
                f"{self.cache} has {format_size(free)} free.",
                "install_failed",
            )

    def _borrow_torch(self, stage: str, runner: Runner) -> Environment | None:
        """The lock keeps a torch from being removed as unused before it is linked."""
        if not self.torch:
            return None
        waiting = Progress("Waiting for another install of torch")
        with locked(self.cache / "environments" / "torch.lock", lambda: runner.report(waiting)):
            lender = self.torch.install(runner.report)
            self._create_or_resume(stage, runner)
            link = os.path.relpath(lender.packages, self.environment.packages)
            (self.environment.packages / "torch.pth").write_text(link, encoding="utf-8")
        return lender

    def _add_extra(self, runner: Runner) -> str:
        """Returns why that failed, if it did. pip builds them all before it installs any."""
        if not self.extra:
            return ""
        pins = [pin for pin in self.pins if package_of(pin) in self.extra.packages]
        try:
            runner.install(f"Building {self.extra.packages[0]}", pins)
        except LoadstoneError as error:
            if error.code != "install_failed":
                raise
            if self.insists:
                raise LoadstoneError(f"{error} {self.extra.advice}", error.code) from error
            return f"{error} {self.extra.advice}"
        return ""

    def _create_or_resume(self, stage: str, runner: Runner) -> None:
        environment = self.environment
        if environment.is_started and environment.python.exists():
            # pip writes INSTALLER last, and would take a package cut short before that for whole.
            for package in list(environment.packages.glob("*.dist-info")):
                if not (package / "INSTALLER").exists():
                    shutil.rmtree(package)
            return
        environment.delete()
        runner.create(stage)
        (environment.folder / "started").touch()

    @property
    def _compiled_for(self) -> tuple[str, ...]:
        return self.cpu_features if self.build.compile else ()

    def _pin_of(self, package: str) -> str:
        return next(pin for pin in self.pins if package_of(pin) == package)

    def _wheel_folder(self, recipe: Compile) -> Path:
        key = digest(self._pin_of(recipe.package), recipe, self.cpu_features)
        return self.cache / "wheels" / key


def smoke_test(
    runner: Runner, name: str, code: str, packages: tuple[str, ...], record: Record | None = None
) -> dict[str, str]:
    """Returns the versions of `packages`."""
    command = runner.environment.command(f"{code}\n{_VERSIONS % (packages,)}", record)
    output = runner.run(f"Checking {name}", *command)
    return dict(json.loads(re.findall(r"^versions: (.*)", output, re.MULTILINE)[-1]))


def read_pins(path: Path) -> tuple[str, ...]:
    lines = decode_text(path.read_bytes()).splitlines()
    return tuple(filter(None, (line.partition("#")[0].strip() for line in lines)))


def package_of(pin: str) -> str:
    return re.split(r"[^\w.-]", pin)[0].lower().replace("_", "-")


def _release(pin: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", pin)[:3]]
