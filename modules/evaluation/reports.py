"""A model's plans as JSON, the same from a command and from the API."""

from typing import Any

from modules.evaluation.table.recommendation import Recommendation
from modules.library.inspection import Model
from modules.planning.planner import Ranking


def ranking_json(model: Model, ranking: Ranking, best: Recommendation | None) -> dict[str, Any]:
    facts = model.facts
    return {
        "model": {"name": model.name, "format": facts.format, "architecture": facts.architecture},
        "plans": [plan.as_json() for plan in ranking.plans],
        "rejected": [{"loader": k, "reason": v} for k, v in ranking.rejected.items()],
        "recommended": _recommendation_json(best) if best else None,
    }


def _recommendation_json(found: Recommendation) -> dict[str, Any]:
    return found.plan.as_json() | {"reason": found.reason, "is_new": found.is_new}
