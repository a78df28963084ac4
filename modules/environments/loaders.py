"""Each loader's own environment, and why one is missing."""

from collections.abc import Callable, Sequence
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.registry import LoaderSpec
from modules.environments.environment import Environment
from modules.paths import ROOT
from modules.progress import Report


class LoaderEnvironments:
    def __init__(self, specs: Sequence[LoaderSpec], hardware: Hardware, cache: Path) -> None:
        self.by_loader = {
            spec.id: Environment(
                ROOT / "requirements" / f"{spec.id}.txt",
                cache,
                spec.engine.builds(hardware),
                spec.engine.smoke_test,
                hardware.cpu_features,
            )
            for spec in specs
            if spec.engine
        }
        self._problems: dict[str, str] = {}

    @property
    def is_new(self) -> bool:
        return not any(environment.build for environment in self.by_loader.values())

    def status(self, spec: LoaderSpec) -> str:
        if not spec.engine:
            return "This version can plan for it, but not run it."
        text = self.missing().get(spec.id) or f"Installed: {self.by_loader[spec.id].build}."
        return text if spec.engine.has_run_on_gpu else f"{text} Not yet run on a GPU."

    def install_all(self, report: Report, say: Callable[[str], None]) -> None:
        """A loader that cannot be installed is explained, and the others go on without it."""
        for loader, environment in self.by_loader.items():
            if environment.build:
                continue
            try:
                passed_over = environment.install(report)
                say(" ".join([f"Installed {loader} ({environment.build}).", *passed_over]))
            except LoadstoneError as error:
                self._problems[loader] = str(error)
                say(f"Going on without {loader}. {error}")

    def missing(self) -> dict[str, str]:
        """The loaders that cannot be used, each with the reason."""
        return {
            loader: f"It is not installed. {self._problems.get(loader, '')}".strip()
            for loader, environment in self.by_loader.items()
            if not environment.build
        }
