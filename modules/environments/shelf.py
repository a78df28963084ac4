"""One loader's environments, and which of them is in use.

That is the one last chosen under this version's pins, else one made from them, else the one last
in use, else the newest. So new pins change nothing until `switch`, and an older commit finds its
own again.
"""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.memory import MIB
from loaders.protocol import Progress
from loaders.registry import Build, LoaderSpec
from modules.environments.builder import Builder
from modules.environments.choices import Choices
from modules.environments.environment import PLATFORM, Environment, Record, digest
from modules.environments.pip import Runner
from modules.environments.recipe import Recipe, smoke_test
from modules.locks import locked, refuse_to_wait
from modules.paths import ROOT
from modules.progress import Report, format_size

_NEEDS_PYTHON = "import sys; assert sys.version_info >= (3, 10), 'it needs Python 3.10 or later'"


class Shelf:
    def __init__(
        self, spec: LoaderSpec, hardware: Hardware, cache: Path, pins: Path = ROOT / "requirements"
    ) -> None:
        assert spec.engine
        self.spec, self.engine = spec, spec.engine
        self.builder, self._hardware = Builder(spec, hardware, cache, pins), hardware
        self._folder = self.builder.folder

    @property
    def recipes(self) -> list[Recipe]:
        return self.builder.recipes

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
        return self.builder.named(re.escape(self.spec.id))

    @property
    def current(self) -> Environment | None:
        installed = {environment.folder.name: environment for environment in self.installed}
        pinned = (environment.folder.name for environment in self.builder.pinned)
        newest = (name for name, each in reversed(installed.items()) if not each.aside.exists())
        names = self._choices.chosen, *pinned, self._choices.last, *newest
        return next((installed[name] for name in names if name in installed), None)

    def environment(self, name: str = "") -> Environment | None:
        """The installed one of that name. With no name, the current one."""
        if not name:
            return self.current
        return next((each for each in self.installed if each.folder.name == name), None)

    @property
    def previous(self) -> Environment | None:
        """The one that the current one replaced."""
        current = self.current
        name = self._choices.before(current.folder.name) if current else None
        return self.environment(name) if name else None

    @property
    def offered(self) -> Environment | None:
        """What `offer_upgrade` built, until the user switches to it or stays."""
        return self.environment(name) if (name := self._choices.offered) else None

    @property
    def is_outdated(self) -> bool:
        return bool(self.recipes) and self.current not in (None, *self.builder.pinned)

    @property
    def may_improve(self) -> bool:
        """It had to make do, with a build or without its extra packages."""
        record = self.current and self.current.record
        return bool(self.recipes and record and (record.is_fallback or record.lacks))

    @property
    def is_due(self) -> bool:
        """It is installed without being asked for, unless the user has removed it."""
        is_wanted = self.engine.installs_itself and not self._choices.is_removed
        return is_wanted and not self.current

    @property
    def obstacle(self) -> str | None:
        return self.builder.obstacle

    @property
    def size(self) -> int:
        """About how many bytes an install, or an upgrade, would add."""
        if not self.current:
            return self.builder.preferred()[0].size_mib * MIB if self.recipes else 0
        is_needed = self.is_outdated or self.may_improve
        return self.builder.upgrades(self.current)[0].size_mib * MIB if is_needed else 0

    @property
    def about(self) -> str:
        """The size, as a sentence's last clause. An extension's loader need not know it."""
        return f", about {format_size(size)}" if (size := self.size) else ""

    def install(self, report: Report, *, asked: bool = True) -> list[str]:
        """Does nothing if it has an environment. Returns why any better build was not taken."""
        with self._turn(report):
            if self.current:
                return []
            recipes = self.builder.preferred()
            environment, passed_over = self.builder.build_first(recipes, report, asked=asked)
            self._choose(environment)
            return passed_over

    def offer_upgrade(self, report: Report) -> list[str]:
        """Builds the best of this version's pins that works, beside the one that stays in use."""
        with self._turn(report):
            if before := self.current:
                self._choose(before)  # or the new one would be current as soon as it was built
            new, passed_over = self.builder.build_first(self.builder.upgrades(before), report)
            if not before:
                self._choose(new)
            elif new != before:
                self._choices.offer(new.folder.name)
            return passed_over

    def switch(self) -> None:
        """To the one on offer, if any. The old one is kept."""
        with self._turn():
            if offered := self.offered:
                self._choose(offered, replacing=self.current)

    def stay(self) -> None:
        """The one on offer is kept, so a later upgrade has nothing to build."""
        with self._turn():
            if current := self.current:
                self._choose(current)

    def install_beside(self, recipe: Recipe, report: Report) -> Environment:
        """Whichever is current stays so. One of other pins never becomes so unasked."""
        with self._turn(report):
            before = self.current
            if recipe.environment not in self.builder.pinned and not recipe.environment.record:
                recipe.environment.aside.touch()
            recipe.forget_failure()
            try:
                return recipe.install(report)
            finally:
                self.builder.remove_unused_torch()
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
                self._choices.note_removal()
            self.builder.remove_unused_torch()
        if left := [each.folder for each in doomed if each.folder.exists()]:
            raise LoadstoneError(f"Some files in {left[0]} could not be deleted.")

    @contextmanager
    def _turn(self, report: Report | None = None) -> Iterator[None]:
        waiting = Progress(f"Waiting for another install of {self.spec.id}")
        wait = (lambda: report(waiting)) if report else refuse_to_wait
        with locked(self._folder / f"{self.spec.id}.lock", wait):
            yield

    @cached_property
    def _choices(self) -> Choices:
        version = digest([environment.folder.name for environment in self.builder.pinned])
        return Choices(self._folder / f"{self.spec.id}.json", version)

    def _choose(self, environment: Environment, replacing: Environment | None = None) -> None:
        self._choices.choose(environment.folder.name, replacing.folder.name if replacing else None)
