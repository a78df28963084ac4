"""The builds of one loader that this machine could have, and the making of the best that works."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.registry import LoaderSpec, Misfit
from modules.environments.environment import Environment
from modules.environments.recipe import Recipe, read_pins
from modules.locks import locked, refuse_to_wait
from modules.progress import Report


class Builder:
    def __init__(self, spec: LoaderSpec, hardware: Hardware, cache: Path, pins: Path) -> None:
        assert spec.engine
        self._name, self._engine = spec.id, spec.engine
        self._hardware, self._cache, self._pins = hardware, cache, pins
        self.folder = cache / "environments"
        how = f"`loadstone loaders install {spec.id} --folder FOLDER --python PYTHON` points to it."
        own = Misfit(f"{spec.needs} {how}")
        self._builds = self._engine.builds(hardware) if self._engine.builds else own

    @cached_property
    def recipes(self) -> list[Recipe]:
        """From this version's pins, best first."""
        if isinstance(self._builds, Misfit):
            return []
        name, engine = self._name, self._engine
        pins = read_pins(self._pins / f"{name}.txt")
        details = engine.smoke_test, engine.packages, engine.extra, self._hardware.cpu_features
        return [Recipe(name, pins, self._cache, build, *details) for build in self._builds]

    @cached_property
    def pinned(self) -> list[Environment]:
        """All that those recipes could make."""
        variants = (replace(r, is_second=second) for r in self.recipes for second in (True, False))
        return [recipe.environment for recipe in variants]

    @property
    def obstacle(self) -> str | None:
        """What is known, without the network, to stand in the way of installing it."""
        if isinstance(self._builds, Misfit):
            return self._builds.reason
        problems = []
        for recipe in reversed(self.recipes):  # the last asks the least
            try:
                recipe.check_possible()
            except LoadstoneError as error:
                problems.append(str(error))
            else:
                return None
        return problems[0]

    def preferred(self) -> list[Recipe]:
        """Any torch fits a CPU, so there one that another loader has brought comes first."""
        if self._hardware.gpus:
            return self.recipes
        return sorted(self.recipes, key=lambda r: not (r.torch and r.torch.environment.record))

    def upgrades(self, current: Environment | None) -> list[Recipe]:
        """None of them gives up the GPU, or the extra packages, that the current one has."""
        if not (record := current and current.record):
            return self.preferred()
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

    def build_first(
        self, recipes: list[Recipe], report: Report, *, asked: bool = True
    ) -> tuple[Environment, list[str]]:
        """With why any before it was not taken."""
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
                self.remove_unused_torch()
            else:
                return environment, list(dict.fromkeys(problems))
        raise LoadstoneError(" ".join(dict.fromkeys(problems)), "install_failed")

    def log_tail(self, size: int) -> str:
        """The end of the log that was written last, which may be its torch's."""
        logs = list(self.folder.glob(f"{self._name}-*.log"))
        torches = (recipe.torch.environment for recipe in self.recipes if recipe.torch)
        logs += [torch.log for torch in torches if not torch.record and torch.log.exists()]
        with suppress(OSError, ValueError):  # there is none, or it has just been removed
            latest = max(logs, key=lambda log: log.stat().st_mtime)
            with latest.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - size))
                return file.read().decode(errors="replace")
        return ""

    def remove_unused_torch(self) -> None:
        """By the links, since an install in progress has no record yet."""
        with suppress(LoadstoneError), locked(self.folder / "torch.lock", refuse_to_wait):
            links = (each.packages / "torch.pth" for each in self.named(r"[\w.]+"))
            used = "".join(link.read_text("utf-8") for link in links if link.exists())
            for torch in self.named("torch"):
                if torch.folder.name not in used:
                    torch.delete()

    def named(self, pattern: str) -> list[Environment]:
        folders = self.folder.iterdir() if self.folder.is_dir() else ()
        whole = rf"{pattern}-[0-9a-f]{{12}}"
        return [Environment(each) for each in folders if re.fullmatch(whole, each.name)]
