"""A model keeps the plan that it has until the user accepts another, since answers depend on it.

A plan is kept for each wish, which is the settings that it was loaded with, so a flag given once
does not stick. A load that cannot have it takes a stand-in, says so, and leaves it kept.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.planning.planner import Ranking
from modules.serving.tunings import LAPSED
from modules.storage.records import Records, as_stored

OPEN: Options = {"loader": None, "cache_type": None, "environment": None}  # what accepting decides
MOST_WISHES = 16
KEPT = (
    "It is the plan that this model has had, and another could change its answers. "
    "`loadstone plan MODEL` shows which is recommended now."
)

Way = dict[str, Any]  # what of a plan decides its answers, as it is stored


def wish_of(options: Options, ranking: Ranking) -> dict[str, Any]:
    """An extension that chooses the cache counts as a setting, since the user turned it on."""
    chooser = next((plan.cache_chosen_by for plan in ranking.plans), "")
    wish = {**options, "threads": None, "speculation": None, "cache_chosen_by": chooser or None}
    return as_stored({name: value for name, value in wish.items() if value is not None})


@dataclass(frozen=True)
class KeptPlans:
    records: Records

    def put_first(
        self, model: Model, options: Options, ranking: Ranking, rank: Callable[[Options], Ranking]
    ) -> Ranking:
        """With a setting added since, only the loader is kept."""
        wish = wish_of(options, ranking)
        within = [e for e in self._entries(model) if e["kept"] and _is_part(e["wish"], wish)]
        if not (entry := max(within, key=lambda each: len(each["wish"]), default=None)):
            return ranking
        kept, loader = entry["kept"], entry["kept"]["options"]["loader"]
        if not (plan := next((p for p in ranking.plans if p.loader.id == loader), None)):
            return ranking
        best = ranking.plans[0]
        possible = [plan] if plan.given_up.keys() <= best.given_up.keys() else []
        if entry["wish"] == wish and _way(plan) == kept:
            possible = [plan]
        elif entry["wish"] == wish:
            possible[:0] = rank({**options, **kept["options"]}).plans
        plan = next((each for each in possible if each.fits and not each.earlier_fault), best)
        if _way(plan) == _way(best):
            return ranking
        others = (each for each in ranking.plans if each.loader.id != loader)
        return replace(ranking, plans=(replace(plan, reasons=(KEPT, *plan.reasons)), *others))

    def note_load(
        self, model: Model, wish: Options, plan: Plan, environment: str, *, is_stand_in: bool
    ) -> list[str]:
        """Returns what the user should know of any change."""
        way, entries = _way(plan), self._entries(model)
        entry = next((each for each in entries if each["wish"] == wish), {})
        kept, last, notes = entry.get("kept"), entry.get("last"), []
        if kept and (kept["options"], kept["where"]) != (way["options"], way["where"]):
            notes.append(
                f"{_change(kept, way)} Its own plan does not fit or does not load now, and comes "
                f"back when it can. `{_flags(kept)}` insists on it, and `loadstone plan MODEL "
                "--accept` keeps the new one."
            )
        else:
            if last and last != way:
                back = f" `{_flags(last)}` goes back." * (last["options"] != way["options"])
                notes.append(_change(last, way) + back)
            elif last and entry["environment"] != environment:
                notes.append(
                    f"Its loader has changed since the last load, so its answers may differ. "
                    f"`--environment {entry['environment']}` goes back, while that is installed."
                )
            kept = None if is_stand_in and not kept else way
        new = {"wish": wish, "kept": kept, "last": way, "environment": environment}
        if LAPSED in plan.reasons:
            new["has_lapsed"] = True
            notes += [LAPSED] * ("has_lapsed" not in entry)
        if new != entry:
            with suppress(LoadstoneError):  # a full disk does not stop a load
                self._save(model, [new, *(each for each in entries if each is not entry)])
        return notes

    def accept(self, model: Model, wish: Options, plan: Plan) -> None:
        self._save(model, [{"wish": wish, "kept": _way(plan), "last": None}])

    def forget(self, path: Path) -> None:
        self.records.delete(str(path))

    def _entries(self, model: Model) -> list[dict[str, Any]]:
        """Newest first. Another model may have taken this one's place."""
        if model.facts.served or model.facts.embeds:
            return []
        found = self.records.get(str(model.path))
        return found["entries"] if found and found["model"] == _kind(model) else []

    def _save(self, model: Model, entries: list[dict[str, Any]]) -> None:
        record = {"model": _kind(model), "entries": entries[:MOST_WISHES]}
        self.records.set(str(model.path), record)


def _kind(model: Model) -> list[object]:
    return [model.facts.format, model.facts.architecture, model.facts.trained_context, model.size]


def insisting_on(plan: Plan) -> Options:
    """The options that give it, whatever the planner would choose."""
    placement = plan.placement
    options = {"loader": plan.loader.id, "cache_type": plan.cache_type, "ctx_size": plan.ctx_size}
    if not placement.gpus or placement.ram.layers:
        options["gpu_layers"] = sum(use.layers for use in placement.gpus)
    if placement.cpu_experts:
        options["cpu_experts"] = placement.cpu_experts
    return options


def _way(plan: Plan) -> Way:
    placement, options = plan.placement, insisting_on(plan)
    details = {"repack": plan.repack, **plan.settings}
    details["gpu_layers"] = [use.layers for use in placement.gpus]
    return as_stored(
        {"summary": plan.summary, "where": plan.where, "options": options, "details": details}
    )


def _change(before: Way, after: Way) -> str:
    old, new = before["details"], after["details"]
    changes = [
        f"{name} was {old.get(name)}, and is {new.get(name)}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    what = f"It had {before['summary']}, and now has {after['summary']}"
    if before["summary"] == after["summary"]:
        what = f"Its {'; its '.join(changes)}"
    return f"Its plan has changed, so its answers may differ. {what}."


def _flags(way: Way) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in way["options"].items())


def _is_part(part: Options, whole: Options) -> bool:
    """A wish for throughput is a wish for another loader."""
    is_alike = part.get("throughput") == whole.get("throughput")
    return is_alike and all(whole.get(name) == value for name, value in part.items())
