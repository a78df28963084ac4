"""One loader's environments, and which of them is in use.

That is the one last chosen under this version's pins, else one made from them, else the one last
in use. So new pins change nothing until `upgrade`, and an older commit finds its own again.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.memory import MIB
from loaders.protocol import Progress
from loaders.registry import Build, LoaderSpec, Misfit
from modules.environments.environment import PLATFORM, Environment, Record, digest, write_json
from modules.environments.pip import Runner
from modules.environments.recipe import Recipe, read_pins, smoke_test
from modules.locks import locked, refuse_to_wait
from modules.paths import ROOT
from modules.progress import Report, format_size

_REMOVED = "removed"
_NEEDS_PYTHON = "import sys; assert sys.version_info >= (3, 10), 'it needs Python 3.10 or later'"


class Shelf:
    def __init__(
        self, spec: LoaderSpec, hardware: Hardware, cache: Path, pins: Path = ROOT / "requirements"
    ) -> None:
        assert spec.engine
        self.spec, self.engine = spec, spec.engine
        self._hardware, self._cache, self._pins = hardware, cache, pins
        self._folder = cache / "environments"
        how = f"`loadstone loaders install {spec.id} --folder FOLDER --python PYTHON` points to it."
        own = Misfit(f"{spec.needs} {how}")
        self._builds = self.engine.builds(hardware) if self.engine.builds else own

    @cached_property
    def recipes(self) -> list[Recipe]:
        """From this version's pins, best first."""
        if isinstance(self._builds, Misfit):
            return []
        name, engine = self.spec.id, self.engine
        pins = read_pins(self._pins / f"{name}.txt")
        details = engine.smoke_test, engine.packages, engine.extra, self._hardware.cpu_features
        return [Recipe(name, pins, self._cache, build, *details) for build in self._builds]

    @property
    def installed(self) -> dict[Environment, Record]:
        """Those that can run here, oldest first. A cache may be shared with other machines."""
        features = set(self._hardware.cpu_features)
        found = [
            (environment, record)
            for environment in self.on_disk
            if (record := environment.record)
            and record.platform == PLATFORM
            and features.issuperset(record.cpu_features)
        ]
        return dict(sorted(found, key=lambda pair: pair[1].time))

    @property
    def on_disk(self) -> list[Environment]:
        """Unfinished ones too, and those whose Python has gone."""
        return self._named(re.escape(self.spec.id))

    @property
    def current(self) -> Environment | None:
        choices = self._choices
        pinned = [environment.folder.name for environment in self._pinned]
        return self._first_installed([choices.get(self._version), *pinned, choices.get("last")])

    def environment(self, name: str = "") -> Environment | None:
        """The installed one of that name. With no name, the current one."""
        if not name:
            return self.current
        return next((each for each in self.installed if each.folder.name == name), None)

    @property
    def previous(self) -> Environment | None:
        """The one that the current one replaced."""
        current = self.current
        name = self._choices.get(f"before {current.folder.name}") if current else None
        return self.environment(name) if name else None

    @property
    def is_outdated(self) -> bool:
        return bool(self.recipes) and self.current not in (None, *self._pinned)

    @property
    def may_improve(self) -> bool:
        """It had to make do, with a build or without its extra packages."""
        record = self.current and self.current.record
        return bool(self.recipes and record and (record.is_fallback or record.lacks))

    @property
    def is_due(self) -> bool:
        """It is installed without being asked for, unless the user has removed it."""
        is_wanted = self.engine.installs_itself and self._choices.get("last") != _REMOVED
        return is_wanted and not self.current

    @property
    def obstacle(self) -> str | None:
        """What is known, without the network, to stand in the way of installing it."""
        if isinstance(self._builds, Misfit):
            return self._builds.reason
        try:
            if all(recipe.build.compile for recipe in self.recipes):
                self.recipes[-1].check_possible()
        except LoadstoneError as error:
            return str(error)
        return None

    @property
    def size(self) -> int:
        """About how many bytes an install, or an upgrade, would add."""
        if not self.current:
            return self._preferred()[0].size_mib * MIB if self.recipes else 0
        is_needed = self.is_outdated or self.may_improve
        return self._upgrades()[0].size_mib * MIB if is_needed else 0

    @property
    def about(self) -> str:
        """The size, as a sentence's last clause. An extension's loader need not know it."""
        return f", about {format_size(size)}" if (size := self.size) else ""

    def log_tail(self, size: int) -> str:
        """The end of the log that was written last, which may be its torch's."""
        logs = list(self._folder.glob(f"{self.spec.id}-*.log"))
        torches = (recipe.torch.environment for recipe in self.recipes if recipe.torch)
        logs += [torch.log for torch in torches if not torch.record and torch.log.exists()]
        with suppress(OSError, ValueError):  # there is none, or it has just been removed
            latest = max(logs, key=lambda log: log.stat().st_mtime)
            with latest.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - size))
                return file.read().decode(errors="replace")
        return ""

    def install(self, report: Report, *, asked: bool = True) -> list[str]:
        """Does nothing if it has an environment. Returns why any better build was not taken."""
        with self._turn(report):
            if self.current:
                return []
            environment, passed_over = self._build_first(self._preferred(), report, asked)
            self._choose(environment)
            return passed_over

    def upgrade(self, report: Report) -> list[str]:
        """To the best build of this version's pins that works. The old one stays."""
        with self._turn(report):
            before = self.current
            environment, passed_over = self._build_first(self._upgrades(), report, asked=True)
            self._choose(environment, replacing=before)
            return passed_over

    def provide(self, report: Report) -> Environment:
        """One from this version's pins. What the user has chosen stands."""
        with self._turn(report):
            ready = next((each for each in self._pinned if each.record), None)
            return ready or self._build_first(self._preferred(), report, asked=True)[0]

    def install_beside(self, recipe: Recipe, report: Report) -> Environment:
        """Whichever is current stays so. One of other pins never becomes so unasked."""
        with self._turn(report):
            before = self.current
            if recipe.environment not in self._pinned and not recipe.environment.record:
                recipe.environment.aside.touch()
            recipe.forget_failure()
            try:
                return recipe.install(report)
            finally:
                self._remove_unused_torch()
                if before and self.current != before:
                    self._choose(before)

    def adopt(self, source: Path, python: Path, report: Report) -> None:
        """Uses the user's own installation, which is never changed."""
        if self.engine.builds:
            message = f"Loadstone installs {self.spec.id} itself, so it takes no folder."
            raise LoadstoneError(message, "invalid_request")
        if not source.is_dir():
            raise LoadstoneError(f"There is no folder {source}.", "invalid_request")
        record = Record("your own", time.time(), python=str(python), source=str(source))
        environment = Environment(self._folder / f"{self.spec.id}-{digest(source, python)}")
        runner, engine = Runner(environment, report, Build(record.build), python), self.engine
        with self._turn(report):
            code = f"{_NEEDS_PYTHON}\n{engine.smoke_test}"
            record.versions.update(smoke_test(runner, self.spec.id, code, engine.packages, record))
            before = self.current
            environment.finish(record)
            self._choose(environment, replacing=before)

    def roll_back(self) -> None:
        with self._turn():
            if not (previous := self.previous):
                raise LoadstoneError(f"{self.spec.id} has no earlier environment to go back to.")
            self._choose(previous)

    def remove(self, *, keep_current: bool = False) -> None:
        """Also what an interrupted install left, and any torch that no loader then uses."""
        name = self.spec.id
        with self._turn(), ExitStack() as locks:
            if keep_current and not self.current:
                raise LoadstoneError(f"{name} has no environment in use to keep.")
            doomed = [each for each in self.on_disk if not keep_current or each != self.current]
            try:
                for environment in doomed:
                    locks.enter_context(locked(environment.lock, refuse_to_wait))
            except LoadstoneError as error:
                raise LoadstoneError(f"A model runs on {name}. Unload that first.") from error
            for environment in doomed:
                environment.delete()
                environment.log.unlink(missing_ok=True)
                environment.aside.unlink(missing_ok=True)
            if not keep_current:
                write_json(self._choices_file, {"last": _REMOVED})
            self._remove_unused_torch()
        if left := [each.folder for each in doomed if each.folder.exists()]:
            raise LoadstoneError(f"Some files in {left[0]} could not be deleted.")

    @cached_property
    def _pinned(self) -> list[Environment]:
        variants = (replace(r, is_second=second) for r in self.recipes for second in (True, False))
        return [recipe.environment for recipe in variants]

    def _first_installed(self, names: list[str | None]) -> Environment | None:
        """Failing those, the newest."""
        installed = {environment.folder.name: environment for environment in self.installed}
        newest = (name for name, each in reversed(installed.items()) if not each.aside.exists())
        return next((installed[n] for n in (*names, *newest) if n in installed), None)

    def _preferred(self) -> list[Recipe]:
        """Any torch fits a CPU, so there one that another loader has brought comes first."""
        if self._hardware.gpus:
            return self.recipes
        return sorted(self.recipes, key=lambda r: not (r.torch and r.torch.environment.record))

    def _upgrades(self) -> list[Recipe]:
        """None of them gives up the GPU, or the extra packages, that the current one has."""
        current = self.current
        if not (record := current and current.record):
            return self._preferred()
        recipes = []
        for recipe in self.recipes:
            recipe, first = replace(recipe, insists=not record.lacks), recipe.environment
            second = replace(recipe, insists=True, is_second=True)
            will_not_do = (
                first.record and first.record.lacks and (first == current or recipe.insists)
            )
            if record.is_fallback or not recipe.build.is_fallback or first == current:
                recipes.append(second if will_not_do or second.environment.record else recipe)
        return recipes

    def _build_first(
        self, recipes: list[Recipe], report: Report, asked: bool
    ) -> tuple[Environment, list[str]]:
        problems = [self._builds.reason] if isinstance(self._builds, Misfit) else []
        had_its_torch = False
        for recipe in recipes:
            if recipe.build.is_fallback and had_its_torch and not recipe.environment.record:
                break  # torch was not the trouble, so gigabytes of another would not help
            try:
                if asked:
                    recipe.forget_failure()
                environment = recipe.install(report)
            except LoadstoneError as error:
                if error.code != "install_failed":
                    raise
                problems.append(str(error))
                had_its_torch = bool(recipe.torch and recipe.torch.environment.record)
                self._remove_unused_torch()
            else:
                return environment, list(dict.fromkeys(problems))
        raise LoadstoneError(" ".join(dict.fromkeys(problems)), "install_failed")

    def _remove_unused_torch(self) -> None:
        """By the links, since an install in progress has no record yet."""
        with suppress(LoadstoneError), locked(self._folder / "torch.lock", refuse_to_wait):
            links = (each.packages / "torch.pth" for each in self._named(r"[\w.]+"))
            used = "".join(link.read_text("utf-8") for link in links if link.exists())
            for torch in self._named("torch"):
                if torch.folder.name not in used:
                    torch.delete()

    def _named(self, name: str) -> list[Environment]:
        folders = self._folder.iterdir() if self._folder.is_dir() else ()
        return [Environment(f) for f in folders if re.fullmatch(rf"{name}-[0-9a-f]{{12}}", f.name)]

    @contextmanager
    def _turn(self, report: Report | None = None) -> Iterator[None]:
        waiting = Progress(f"Waiting for another install of {self.spec.id}")
        wait = (lambda: report(waiting)) if report else refuse_to_wait
        with locked(self._folder / f"{self.spec.id}.lock", wait):
            yield

    @property
    def _version(self) -> str:
        """A choice holds for these pins, so each checkout has its own."""
        return digest([environment.folder.name for environment in self._pinned])

    @property
    def _choices_file(self) -> Path:
        return self._folder / f"{self.spec.id}.json"

    @property
    def _choices(self) -> dict[str, str]:
        try:
            choices = json.loads(self._choices_file.read_bytes())
            return {name: value for name, value in choices.items() if isinstance(value, str)}
        except (OSError, ValueError, AttributeError):
            return {}

    def _choose(self, environment: Environment, replacing: Environment | None = None) -> None:
        name = environment.folder.name
        choices = self._choices | {self._version: name, "last": name}
        if replacing and replacing != environment:
            choices[f"before {name}"] = replacing.folder.name
        write_json(self._choices_file, choices)
