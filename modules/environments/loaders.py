"""Each loader's own environment, and why one is missing."""

from collections.abc import Callable, Sequence
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.registry import Hardware, LoaderSpec
from modules.environments.environment import Environment
from modules.paths import ROOT
from modules.progress import Report


class LoaderEnvironments:
    def __init__(self, specs: Sequence[LoaderSpec], hardware: Hardware, cache: Path) -> None:
        self.by_loader = {
            spec.id: Environment(
                ROOT / "requirements" / f"{spec.id}.txt",
                cache,
                spec.builds(hardware),
                spec.smoke_test,
                hardware.cpu_features,
            )
            for spec in specs
        }
        self._problems: dict[str, str] = {}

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
