"""Recommends a plan from what was measured. It changes nothing: only the user's accepting does."""

from collections.abc import Sequence
from dataclasses import dataclass

from modules.evaluation.table.measure import describe_machine
from modules.evaluation.table.table import History, Row, Table
from modules.planning.plan import Plan
from modules.receipts.making import describe_load, differences
from modules.serving.advisor import Advice, Advisor
from modules.serving.kept_plans import OPEN
from modules.serving.room import answer_alike

EQUAL_QUALITY = 0.01  # above the lowest perplexity
NOISE = 0.10  # of the time; each plan is timed once
LEAST_LEAD_SECONDS = 0.1
# Every row of a table shares them, so they favour no plan.
_SHARED = ("plan.ctx_size", "plan.threads", "plan.speculation")
NEWLY_BEST = "The planner would choose it if this model were new. No measurement compares the two."


@dataclass(frozen=True)
class Recommendation:
    plan: Plan
    reason: str
    is_new: bool  # it is not the one that would be loaded


@dataclass(frozen=True)
class Recommender:
    advisor: Advisor
    history: History

    def recommend(self, advice: Advice) -> Recommendation | None:
        """From the newest table that still holds for the present plan and for some other."""
        if not advice.ranking.plans:
            return None
        present = advice.ranking.plans[0]
        for table in self.history.tables(str(advice.model.path)):
            standing = self._standing(table, advice, present)
            own = next((row for row, plan in standing if plan is present), None)
            if own and (rows := [row for row, _ in standing if _sizes(row) == _sizes(own)])[1:]:
                best, reason = choose(rows, own)
                plan = next(plan for row, plan in standing if row is best)
                return Recommendation(plan, f"Measured on {table.date}. {reason}", best is not own)
        return Recommendation(advice.displaced, NEWLY_BEST, True) if advice.displaced else None

    def _standing(self, table: Table, advice: Advice, present: Plan) -> list[tuple[Row, Plan]]:
        """The rows whose plans could be loaded now, just as they were measured."""
        if table.machine != describe_machine(advice.hardware):
            return []
        advisor, model, here, standing = self.advisor, advice.model, advice.hardware, []
        options = {name: value for name, value in advice.options.items() if name not in OPEN}
        for row in (row for row in table.rows if row.seconds and not row.disturbed):
            named = {"loader": row.loader, "cache_type": row.cache_type}
            wanted = {"ctx_size": present.ctx_size} | options | named
            for plan in advisor.rank_as_known(model, here, wanted).plans:
                plan = present if answer_alike(plan, present) else plan
                now = describe_load(model, plan, advisor.environment_of(plan), here)
                is_same = all(each.name in _SHARED for each in differences(row.making, now))
                if is_same and plan.fits and not plan.earlier_fault:
                    standing.append((row, plan))
        return standing


def choose(rows: Sequence[Row], own: Row) -> tuple[Row, str]:
    """Of those that are as fast within noise, the model's own stays, or else the first."""
    lowest = min(row.perplexity or 0 for row in rows)
    equal = [row for row in rows if (row.perplexity or 0) <= lowest * (1 + EQUAL_QUALITY)]
    fastest = min(row.seconds for row in equal)
    close = [r for r in equal if r.seconds - fastest <= max(NOISE * r.seconds, LEAST_LEAD_SECONDS)]
    best = own if own in close else close[0]
    rival = min((r for r in rows if r is not own), key=lambda r: r.seconds) if best is own else own
    verdict = f"No plan of equal quality was more than {NOISE:.0%} faster."
    if own not in equal:
        verdict = "The present plan is not of equal quality."
    return best, (
        f"It read and generated in {best.seconds:,.2f} s, with a perplexity of "
        f"{best.perplexity:,.3f}, against {rival.seconds:,.2f} s and {rival.perplexity:,.3f} for "
        f"{rival.loader} in {rival.cache_type}. {verdict} Equal quality is a perplexity within "
        f"{EQUAL_QUALITY:.0%} of the lowest."
    )


def _sizes(row: Row) -> tuple[int | None, ...]:
    return row.prompt_tokens, row.generated_tokens, row.scored_tokens, row.window
