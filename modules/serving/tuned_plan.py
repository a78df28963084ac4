"""Gives a plan its tuned settings, where they stand, and says so among its reasons."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loaders.hardware import Hardware
from modules.environments.environment import Environment
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.planning.planner import Ranking
from modules.serving.kept_plans import insisting_on
from modules.serving.tunings import LAPSED, Tuning, describe_machine, describe_plan

UNTUNED = "`loadstone tune MODEL` measures which settings are fastest here."
NOT_USABLE = "Its tuned settings do not fit or do not load now, so it has the usual ones."


@dataclass(frozen=True)
class TunedPlan:
    plan: Plan
    can_be_tuned: bool
    standing: Tuning | None = None
    has_lapsed: bool = False

    @staticmethod
    def of(
        model: Model,
        plan: Plan,
        tunings: list[Tuning],
        hardware: Hardware,
        environment: Callable[[], Environment | None],
    ) -> "TunedPlan":
        is_a_worker = plan.loader.engine and not (plan.loader.server or plan.embeds)
        if plan.deterministic or not (is_a_worker and model.files):
            return TunedPlan(plan, False)
        if not (own := [each for each in tunings if each.plan == describe_plan(plan)]):
            return TunedPlan(plan, True)
        machine = describe_machine(model, hardware, environment())
        standing = next((each for each in own if each.machine == machine), None)
        return TunedPlan(plan, True, standing, not standing)

    def applied(self, options: Options, rank: Callable[[Options], Ranking]) -> Plan:
        """The user's options come first, and nothing is given up for the tuned ones."""
        plan, tuning = self.plan, self.standing
        if not tuning:
            return _with(plan, LAPSED) if self.has_lapsed else plan
        if tuning.settings.keys() <= options.keys():
            return _with(plan, tuning.reason(options))
        for tuned in rank({**tuning.settings, **options, "loader": plan.loader.id}).plans:
            if tuned.fits and not tuned.earlier_fault and insisting_on(tuned) == insisting_on(plan):
                return _with(tuned, tuning.reason(options))
        return _with(plan, NOT_USABLE)

    def hinted(self, options: Options) -> Plan:
        """A lock or a replay names its environment, and could not be changed by a tuning."""
        plan, is_untuned = self.plan, self.can_be_tuned and not (self.standing or self.has_lapsed)
        has_choices = plan.loader.tunables or (plan.placement.uses_cpu and "threads" not in options)
        is_free = plan.fits and "environment" not in options
        return _with(plan, UNTUNED) if is_untuned and has_choices and is_free else plan


def _with(plan: Plan, reason: str) -> Plan:
    return replace(plan, reasons=(*plan.reasons, reason))
