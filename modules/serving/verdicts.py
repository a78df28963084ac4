"""What loading has shown, for a model's files, a loader's environment and a plan.

A change to any of the three is checked afresh, as is one to an extension that the plan runs.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import WorkerExtension
from loaders.registry import LoaderSpec
from modules.environments.shelf import Shelf
from modules.extensions.manifest import CODE_FILES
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
    shelf_for: Callable[[LoaderSpec], Shelf]

    def get(self, model: Model, plan: Plan) -> str | None:
        """sound, a key of FAULTS, or None."""
        found = self.records.get(self._key(model, plan)) or {}
        # A crash may come of the plan's size, which the output does not depend on.
        if found.get("verdict") == "crashed" and found["size"] != _size(plan):
            return None
        return found.get("verdict")

    def set(self, model: Model, plan: Plan, verdict: str) -> None:
        with suppress(LoadstoneError):  # a full disk does not stop a load
            self.records.set(self._key(model, plan), {"verdict": verdict, "size": _size(plan)})

    def fault(self, model: Model, plan: Plan) -> str | None:
        text = FAULTS.get(self.get(model, plan) or "")
        return text and f"{text} That was on an earlier load; naming the loader tries it again."

    def _key(self, model: Model, plan: Plan) -> str:
        current = (
            self.shelf_for(plan.loader).environment(plan.environment)
            if plan.loader.engine
            else None
        )
        environment = current and current.folder.name
        how = plan.repack and CONVERTER_VERSION, plan.cache_type, plan.settings, plan.where
        adapter = stamps(Path(plan.settings["lora"])) if "lora" in plan.settings else None
        code = [_stamp(each) for each in (plan.codec, plan.loader.home) if each]
        borrower = [plan.loader.id] if plan.loader.home else []
        key = fingerprint(model), adapter, environment, how, *code, *borrower
        return hashlib.sha256(ascii(key).encode()).hexdigest()


def _stamp(extension: WorkerExtension) -> object:
    """A new worker imports the files as they are now, whenever the app last read them."""
    files = sorted(file for each in CODE_FILES for file in Path(extension.folder).glob(each))
    return [(str(file), stamps(file)) for file in files], sorted(extension.settings.items())


def _size(plan: Plan) -> list[int]:
    return [plan.ctx_size, plan.placement.ram.layers]
