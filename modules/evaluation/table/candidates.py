"""The plans that a table measures: each loader's, with and without the 8-bit cache."""

from dataclasses import dataclass

from loaders.hardware import Hardware
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.serving.advisor import Advisor
from modules.serving.kept_plans import OPEN


@dataclass(frozen=True)
class Candidate:
    loader: str
    cache_type: str
    options: Options  # that load it
    problem: str  # why it cannot be measured


def candidates(advisor: Advisor, model: Model, given: Options, here: Hardware) -> list[Candidate]:
    """Given settings narrow them. A saved loader or cache type does not.

    None speculates, or its speed would depend on how much of its reply happens to repeat.
    """
    advice = advisor.advise(model, given := {**OPEN, **given, "speculation": "off"}, here)
    if not advice.ranking.plans:
        advice.loadable()  # which says why
    found = []
    for plan in (each for each in advice.ranking.plans if each.loader.engine):
        for cache_type in _cache_types(plan, given["cache_type"]):
            options = {**given, "loader": plan.loader.id, "cache_type": cache_type}
            ranking = advisor.advise(model, options, here).ranking
            problem = ranking.rejected.get(plan.loader.id) or ranking.plans[0].shortfall
            found.append(Candidate(plan.loader.id, cache_type, options, problem))
    return found


def _cache_types(plan: Plan, wanted: str | None) -> list[str]:
    eight_bit = next((name for name in ("q8", "fp8") if name in plan.cache_types), "q8")
    return [wanted] if wanted else list(dict.fromkeys(["f16", eight_bit, plan.cache_type]))
