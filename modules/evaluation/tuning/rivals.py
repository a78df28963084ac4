"""The other values that are tried for a model's plan, and the plans that they make."""

from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.memory import Setup
from modules.evaluation.tuning.track import Entrant
from modules.planning.cores import Cores
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.serving.advisor import Advice, Advisor
from modules.serving.kept_plans import insisting_on
from modules.serving.room import takes_cores
from modules.serving.tunings import value_of


@dataclass(frozen=True)
class Rivals:
    advisor: Advisor
    advice: Advice
    given: Options
    plan: Plan  # that the model has, untuned

    def values(self, cores: Cores) -> list[tuple[str, Any]]:
        """What the user has set is left alone."""
        plan, usual = self.plan, self._settings(self.plan)
        counts = max(1, cores.fast // 2), cores.physical, cores.logical
        threads = counts if takes_cores(plan) else ()
        return [
            (name, value)
            for name, values in {"threads": threads, **self._tunables}.items()
            for value in dict.fromkeys(values)
            if value != usual[name] and name not in self.advice.options
        ]

    def entrant(self, settings: Options) -> Entrant:
        """Raises if they would cost the plan anything."""
        advice, loader = self.advice, self.plan.loader.id
        options = {**advice.options, **insisting_on(self.plan), **settings, "speculation": "off"}
        ranking = self.advisor.rank(advice.model.facts, advice.hardware, options)
        if not ranking.plans:
            raise LoadstoneError(ranking.rejected[loader])
        if not (plan := ranking.plans[0]).fits or insisting_on(plan) != insisting_on(self.plan):
            raise LoadstoneError(plan.shortfall or "It needs more memory than is free.")
        return Entrant(settings, plan, {**self.given, **options, **self._settings(plan)})

    @property
    def _tunables(self) -> dict[str, Any]:
        plan = self.plan
        setup = Setup(plan.ctx_size, plan.cache_type, bool(plan.placement.gpus), plan.settings)
        declared = (
            plan.loader.tunables(self.advice.model.facts, setup) if plan.loader.tunables else {}
        )
        return {name: values for name, values in declared.items() if values}

    def _settings(self, plan: Plan) -> dict[str, Any]:
        return {name: value_of(name, plan) for name in ("threads", *self._tunables)}
