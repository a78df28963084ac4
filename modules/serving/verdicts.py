"""What loading has shown, for a model's files, a loader's environment and a plan.

A change to any of the three is checked afresh.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from modules.environments.shelf import Shelf
from modules.library.adapters import stamps
from modules.library.inspection import Model, fingerprint
from modules.planning.plan import Plan
from modules.serving.repack_cache import CONVERTER_VERSION
from modules.storage.records import Records

FAULTS = {
    "random": "Its output was close to random in the self-check.",
    "broken": "Its output was not a number in the self-check.",
    "crashed": "It crashed while loading.",
}


@dataclass(frozen=True)
class Verdicts:
    records: Records
    shelves: Mapping[str, Shelf]

    def get(self, model: Model, plan: Plan) -> str | None:
        """sound, a key of FAULTS, or None."""
        found = self.records.get(self._key(model, plan)) or {}
        # A crash may come of the plan's size, which the output does not depend on.
        if found.get("verdict") == "crashed" and found["size"] != _size(plan):
            return None
        return found.get("verdict")

    def set(self, model: Model, plan: Plan, verdict: str) -> None:
        self.records.set(self._key(model, plan), {"verdict": verdict, "size": _size(plan)})

    def fault(self, model: Model, plan: Plan) -> str | None:
        text = FAULTS.get(self.get(model, plan) or "")
        return text and f"{text} That was on an earlier load; naming the loader tries it again."

    def _key(self, model: Model, plan: Plan) -> str:
        current = self.shelves[plan.loader.id].current
        environment = current and current.folder.name
        how = plan.repack and CONVERTER_VERSION, plan.cache_type, plan.settings, plan.where
        adapter = stamps(Path(plan.settings["lora"])) if "lora" in plan.settings else None
        key = fingerprint(model), adapter, environment, how
        return hashlib.sha256(ascii(key).encode()).hexdigest()


def _size(plan: Plan) -> list[int]:
    return [plan.ctx_size, plan.placement.ram.layers]
