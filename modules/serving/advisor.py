"""Brings together what the planner needs: the machine, its loaders, and the user's settings."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from modules.environments.environment import Environment
from modules.extensions.catalogue import Catalogue
from modules.library.adapters import adapter_at
from modules.library.inspection import Model
from modules.planning.options import Options, as_commanded, parse_options, without_loader
from modules.planning.plan import Plan
from modules.planning.planner import Ranking, rank_plans
from modules.serving.installations import Installations
from modules.serving.kept_plans import OPEN, KeptPlans, wish_of
from modules.serving.repack_cache import RepackCache
from modules.serving.tuned_plan import TunedPlan
from modules.serving.tunings import Tuning, Tunings
from modules.serving.verdicts import Verdicts
from modules.storage.records import Records


@dataclass(frozen=True)
class Advice:
    model: Model
    hardware: Hardware
    options: Options  # those given, and the saved ones that apply
    saved: Options
    ranking: Ranking
    notes: tuple[str, ...] = ()  # why saved settings were set aside, or an extension left out
    wish: Options = field(default_factory=dict)  # what its plan is kept under
    displaced: Plan | None = None  # the planner's best, if the model keeps another
    tuning: Tuning | None = None  # that stands for the first plan

    def loadable(self) -> list[Plan]:
        """Raises if there is none. Naming a loader forces its plan, though it may not fit."""
        plans = [plan for plan in self.ranking.plans if plan.fits or "loader" in self.options]
        if plans:
            return plans
        if not self.ranking.plans:
            raise refusal(self.model, self.ranking.related, "model_unsupported")
        reasons = {plan.loader.id: plan.shortfall for plan in self.ranking.plans}
        advice = "Free some memory, or take a smaller model. Naming a loader tries it anyway."
        raise LoadstoneError(f"{refusal(self.model, reasons, '')}\n{advice}", "does_not_fit")

    def source_of(self, name: str, plan: Plan | None) -> str:
        if name in self.options:
            return (
                "saved for this model"
                if self.saved.get(name) == self.options[name]
                else "set by you"
            )
        if plan and self.tuning and self.tuning.decides(name, plan):
            return "measured on this machine"
        if plan and self.displaced and _value(plan, name) != _value(self.displaced, name):
            return "as it had before"
        if plan and name in plan.given_up:
            return "chosen to fit"
        if plan and name == "cache_type" and plan.cache_chosen_by:
            return f"chosen by {plan.cache_chosen_by}"
        if plan and name == "ctx_size" and plan.ctx_size == self.model.facts.trained_context:
            return "from the model"
        return "the default" if name in ("ctx_size", "cache_type") else "for this machine"


@dataclass(frozen=True)
class Advisor:
    catalogue: Catalogue
    installations: Installations
    saved_settings: Records
    verdicts: Verdicts
    repacks: RepackCache
    kept: KeptPlans

    @property
    def tunings(self) -> Tunings:
        return Tunings(self.kept.records)

    def rank(self, facts: ModelFacts, hardware: Hardware, options: Options) -> Ranking:
        specs, choose = self.catalogue.specs, self.catalogue.chooser()
        installed = self.installations.on(hardware, specs, options.get("environment", ""))
        budget = self.repacks.budget
        ranking = rank_plans(facts, hardware, options, specs, installed, budget, choose)
        return replace(ranking, notes=(*self.catalogue.failures, *choose.failures))

    def rank_elsewhere(self, facts: ModelFacts, hardware: Hardware, options: Options) -> Ranking:
        """For another machine, as if every loader were installed there."""
        choose = self.catalogue.chooser()
        ranking = rank_plans(facts, hardware, options, self.catalogue.specs, choose=choose)
        return replace(ranking, notes=(*self.catalogue.failures, *choose.failures))

    def rank_as_known(self, model: Model, hardware: Hardware, options: Options) -> Ranking:
        """With what earlier loads and the tuner have shown."""

        def rank(tuned: Options) -> Ranking:
            allowed = as_commanded(tuned, options, self.catalogue.specs)
            return self.with_verdicts(model, self.rank(model.facts, hardware, allowed))

        ranking = rank(options)
        plans = (self._known(model, hardware, p).applied(options, rank) for p in ranking.plans)
        return replace(ranking, plans=tuple(plans))

    def advise(
        self, model: Model, given: Options, hardware: Hardware, *, is_tuned: bool = True
    ) -> Advice:
        """A None in `given` leaves that setting to the planner, whatever is saved."""

        def rank(options: Options) -> Ranking:
            options = as_commanded(options, given, self.catalogue.specs)
            if is_tuned:
                return self.rank_as_known(model, hardware, options)
            return self.with_verdicts(model, self.rank(model.facts, hardware, options))

        def advice(saved: Options, *notes: str) -> Advice:
            options = {
                name: value for name, value in {**saved, **given}.items() if value is not None
            }
            if "lora" in options:
                options["lora"] = str(adapter_at(options["lora"]))
            afresh = rank(options)
            ranking = self.kept.put_first(model, options, afresh, rank)
            displaced = None if ranking is afresh else afresh.plans[0]
            about = (*notes, *ranking.notes), wish_of(options, afresh), displaced
            if not ranking.plans:
                return Advice(model, hardware, options, saved, ranking, *about)
            known = self._known(model, hardware, ranking.plans[0])
            ranking = replace(ranking, plans=(known.hinted(options), *ranking.plans[1:]))
            return Advice(model, hardware, options, saved, ranking, *about, known.standing)

        causes: list[str] = []

        def set_aside(what: str) -> list[str]:
            why = " ".join(dict.fromkeys(causes))
            return [f"The saved {what} not used. {why}"] if causes else []

        for saved, what in _ever_fewer(self.saved_settings.get(str(model.path)) or {}):
            try:
                result = advice(parse_options(saved, self.catalogue.specs), *set_aside(what))
                if result.ranking.plans or not saved.keys() - given.keys():
                    return result
                causes += [f"{k}: {v}" for k, v in _telling(result.ranking.related).items()]
            except LoadstoneError as error:
                causes.append(str(error))
        return advice({}, *set_aside("settings were"))

    def with_verdicts(self, model: Model, ranking: Ranking) -> Ranking:
        """A plan that has failed before says so, and comes after the others that fit."""
        judged = [(plan, self.verdicts.fault(model, plan)) for plan in ranking.plans]
        judged.sort(key=lambda pair: (not pair[0].fits, bool(pair[1])))
        plans = (replace(p, earlier_fault=fault or "") for p, fault in judged)
        return replace(ranking, plans=tuple(plans))

    def environment_of(self, plan: Plan) -> Environment | None:
        """None if it is not installed, or the loader needs none."""
        if not plan.loader.engine:
            return None
        return self.installations.shelf_for(plan.loader).environment(plan.environment)

    def save(self, model: Model, options: Options) -> None:
        self.saved_settings.set(
            str(model.path), {k: v for k, v in options.items() if v is not None}
        )

    def accept(self, advice: Advice, plan: Plan) -> None:
        """From now on the model loads that way, unless a load asks for another."""
        model = advice.model
        if advice.saved.keys() & OPEN.keys():
            self.save(model, {**advice.saved, **OPEN})
        self.kept.accept(model, {k: v for k, v in advice.wish.items() if k not in OPEN}, plan)

    def forget(self, path: Path) -> None:
        self.kept.forget(path)
        self.tunings.forget(path)
        self.saved_settings.delete(str(path))

    def _known(self, model: Model, hardware: Hardware, plan: Plan) -> TunedPlan:
        tunings = self.tunings.of(model.path)
        return TunedPlan.of(model, plan, tunings, hardware, lambda: self.environment_of(plan))


def refusal(model: Model, reasons: dict[str, str], code: str) -> LoadstoneError:
    lines = [f"  {loader}: {reason}" for loader, reason in _telling(reasons).items()]
    return LoadstoneError("\n".join([f"{model.name} cannot be loaded.", *lines]), code)


def _value(plan: Plan, name: str) -> object:
    return plan.loader.id if name == "loader" else getattr(plan, name, None)


def _ever_fewer(stored: Options) -> Iterator[tuple[Options, str]]:
    """With what each leaves out. A saved loader may have gone, or a cache type's extension."""
    for saved, without, without_type in (
        (stored, "", "cache type was"),
        (without_loader(stored), "loader and its settings were", "loader and cache type were"),
    ):
        if saved != stored or not without:
            yield saved, without
            if "cache_type" in saved:
                yield {k: v for k, v in saved.items() if k != "cache_type"}, without_type


def _telling(reasons: dict[str, str]) -> dict[str, str]:
    """Loaders that give the same reason share a line."""
    grouped: dict[str, list[str]] = {}
    for loader, reason in reasons.items():
        grouped.setdefault(reason, []).append(loader)
    return {", ".join(loaders): reason for reason, loaders in grouped.items()}
