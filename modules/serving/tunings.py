"""What the tuner found for a model. It is part of the plan for as long as it stands.

It stands for one plan on one machine: the hardware, the loader's build and the model's files.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from loaders.hardware import Hardware
from loaders.settings import listed
from modules.environments.environment import Environment
from modules.library.inspection import Model, fingerprint
from modules.planning.plan import Plan
from modules.storage.records import Records, as_stored

MOST_KEPT = 8
LAPSED = (
    "Its tuning has lapsed, since the machine, the loader's build or the model has changed. "
    "`loadstone tune MODEL` measures again."
)


@dataclass(frozen=True)
class Trial:
    setting: str
    value: Any
    against: Any  # the value that it had to beat
    reason: str
    has_won: bool = False
    rounds: int = 0  # none if it could not be judged
    # Tokens a second, with the value and with the one that it had to beat.
    reading: tuple[float, ...] = ()
    writing: tuple[float, ...] = ()

    @property
    def outcome(self) -> str:
        return "taken" if self.has_won else "not taken" if self.rounds else "not measured"


@dataclass(frozen=True)
class Tuning:
    model: str
    date: str
    plan: dict[str, Any]
    machine: dict[str, Any]
    method: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # those that beat the defaults
    trials: tuple[Trial, ...] = ()

    @property
    def summary(self) -> str:
        return "{loader} on {where}, with its cache in {cache_type}".format(**self.plan)

    def decides(self, name: str, plan: Plan) -> bool:
        return name in self.settings and self.settings[name] == value_of(name, plan)

    def reason(self, set_by_user: Mapping[str, Any]) -> str:
        found = [f"{k} {v}" for k, v in self.settings.items() if k not in set_by_user]
        if self.settings and not found:
            return "Your settings overrule those measured on this machine."
        what = (
            f"It is faster with {listed(found)}"
            if found
            else "Its usual settings are as fast as any"
        )
        return f"{what}, as measured on this machine on {self.date}."


def value_of(name: str, plan: Plan) -> Any:
    return plan.threads if name == "threads" else plan.settings.get(name)


def describe_plan(plan: Plan) -> dict[str, Any]:
    """The context is left out: it changes the memory, and hardly the speed."""
    ways = {name: getattr(plan, name) for name in ("where", "cache_type", "repack")}
    return {"loader": plan.loader.id, **ways}


def describe_machine(
    model: Model, hardware: Hardware, environment: Environment | None
) -> dict[str, Any]:
    names = "os", "cpu_arch", "cpu_cores", "cpu_features"
    return as_stored(
        {name: getattr(hardware, name) for name in names}
        | {"ram_gib": round(hardware.ram_mib / 1024), "gpus": [gpu.name for gpu in hardware.gpus]}
        | {"environment": environment and environment.folder.name, "files": fingerprint(model)}
    )


@dataclass(frozen=True)
class Tunings:
    records: Records

    def of(self, path: Path) -> list[Tuning]:
        """Newest first."""
        return [
            Tuning(**each | {"trials": tuple(Trial(**trial) for trial in each["trials"])})
            for each in self.records.get(_key(path)) or []
        ]

    def save(self, path: Path, tuning: Tuning) -> None:
        others = (t for t in self.of(path) if (t.plan, t.machine) != (tuning.plan, tuning.machine))
        self.records.set(_key(path), [asdict(each) for each in (tuning, *others)][:MOST_KEPT])

    def forget(self, path: Path) -> None:
        self.records.delete(_key(path))


def _key(path: Path) -> str:
    return f"tuning of {path}"
