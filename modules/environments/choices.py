"""What the user has chosen among one loader's environments, by their folders' names."""

import json
from dataclasses import dataclass
from pathlib import Path

from modules.environments.environment import write_json

_REMOVED = "removed"


@dataclass(frozen=True)
class Choices:
    file: Path
    version: str  # of the pins. A choice holds for those, so each checkout has its own.

    @property
    def chosen(self) -> str | None:
        return self._read().get(self.version)

    @property
    def last(self) -> str | None:
        """Under any pins."""
        return self._read().get("last")

    @property
    def offered(self) -> str | None:
        """An upgrade that is built, and waits for the user to switch or stay."""
        return self._read().get(self._offer)

    @property
    def is_removed(self) -> bool:
        return self.last == _REMOVED

    def before(self, name: str) -> str | None:
        """The one that it replaced."""
        return self._read().get(f"before {name}")

    def choose(self, name: str, replacing: str | None = None) -> None:
        """It settles any offer."""
        choices = self._read() | {self.version: name, "last": name}
        choices.pop(self._offer, None)
        if replacing and replacing != name:
            choices[f"before {name}"] = replacing
        write_json(self.file, choices)

    def offer(self, name: str) -> None:
        write_json(self.file, self._read() | {self._offer: name})

    def note_removal(self) -> None:
        write_json(self.file, {"last": _REMOVED})

    @property
    def _offer(self) -> str:
        return f"offered {self.version}"

    def _read(self) -> dict[str, str]:
        try:
            choices = json.loads(self.file.read_bytes())
            return {name: value for name, value in choices.items() if isinstance(value, str)}
        except (OSError, ValueError, AttributeError):
            return {}
