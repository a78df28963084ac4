"""How much of the disk a cache may take."""

from dataclasses import dataclass

from loaders.settings import Setting
from modules.storage.records import Records

GIB = 2**30


@dataclass(frozen=True)
class Budget:
    preferences: Records
    name: str
    default_bytes: int
    setting: Setting  # in GiB

    @property
    def bytes(self) -> int:
        chosen = self.preferences.get(self.name)
        return chosen if isinstance(chosen, int) else self.default_bytes

    def set(self, gib: object) -> None:
        self.preferences.set(self.name, round(self.setting.parse("The budget", gib) * GIB))
