"""Fills a table, a plan at a time. It is saved after each row, so a cancelled one keeps those.

A plan is loaded twice. The first worker bears any install, repack and self-check, and scores the
text. The second is timed, so that none of those count towards its load or its memory.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, cast

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from modules.evaluation.perplexity import WINDOW, Text, perplexity
from modules.evaluation.runner import WATCH_SECONDS, Task, fresh_worker
from modules.evaluation.table.candidates import Candidate, candidates
from modules.evaluation.table.gauges import OTHER_REPLIES, Gauges
from modules.evaluation.table.table import GENERATED_TOKENS, PROMPT_TOKENS, History, Row, Table
from modules.evaluation.table.timing import time_reply
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Cancelled, Report
from modules.receipts.making import describe_load
from modules.serving.loaded import Started
from modules.serving.manager import ModelManager
from modules.serving.room import answer_alike

PATIENCE_SECONDS = 60  # for other replies to end; a busy server's never would
SCORING_SHARE = 0.3  # of a row's progress


def describe_machine(hardware: Hardware) -> dict[str, Any]:
    """What decides speed, beyond what a row's making has."""
    return {"cpu_cores": hardware.cpu_cores, "ram_gib": round(hardware.ram_mib / 1024)}


def check_measurable(model: Model) -> None:
    model.check_chats()
    if model.facts.served:
        message = (
            f"{model.name} runs on another server. `loadstone bench --serving URL` tests that."
        )
        raise LoadstoneError(message, "invalid_request")


@dataclass(frozen=True)
class Measurement:
    manager: ModelManager
    history: History
    model: Model
    options: Options
    text: Text
    is_timed: bool = True

    def run(self, task: Task) -> Table:
        model, text, hardware = self.model, self.text, self.manager.hardware_for_next_load()
        check_measurable(model)
        plans = candidates(self.manager.launcher.advisor, model, self.options, hardware)
        machine = describe_machine(hardware)
        table = Table(model.name, str(model.path), text.name, text.sha256, machine)
        for number, plan in enumerate(plans):
            row = Row(plan.loader, plan.cache_type, problem=plan.problem)
            try:
                if not row.problem:
                    self._fill(row, plan, task, _part(task.report, number, len(plans), row.label))
            except (LoadstoneError, OSError) as error:
                if isinstance(error, Cancelled):
                    raise
                row.problem = str(error)
            table.rows.append(row)
            table.is_complete = len(table.rows) == len(plans)
            self.history.save(table)
        return table

    def _fill(self, row: Row, candidate: Candidate, task: Task, report: Report) -> None:
        share = SCORING_SHARE if self.is_timed else 1
        loading = _within(report, 0, 0)
        with fresh_worker(self.manager, self.model, candidate.options, task, loading) as loaded:
            plan, hardware = loaded.plan, self.manager.launcher.probe()
            row.where, row.ctx_size, row.threads = plan.where, plan.ctx_size, plan.threads
            row.making = describe_load(self.model, plan, loaded.environment, hardware)
            row.notes += [*loaded.warnings, *plan.given_up.values()]
            row.notes += ["Its repack rounds the weights."] * (plan.repack == "approximate")
            scored = perplexity(loaded, self.text, _within(report, 0, share))
        row.perplexity = round(scored.value, 5)
        row.scored_tokens, row.window = scored.tokens, scored.window
        if self.is_timed:
            self._time(row, plan, candidate, task, _within(report, share, 1))
        if row.disturbed == OTHER_REPLIES:
            self._time(row, plan, candidate, task, _within(report, share, 1))
        row.notes += _shortened(row)

    def _time(self, row: Row, plan: Plan, candidate: Candidate, task: Task, report: Report) -> None:
        wait_for_quiet(self.manager, report)
        manager, loading = self.manager, _within(report, 0, 0)
        with Gauges(plan, manager.launcher.probe, lambda: manager.is_serving) as gauges:
            began = time.perf_counter()
            with fresh_worker(manager, self.model, candidate.options, task, loading) as loaded:
                row.load_seconds = round(time.perf_counter() - began, 3)
                if not answer_alike(loaded.plan, plan):
                    raise LoadstoneError("The free memory changed meanwhile, and its plan with it.")
                gauges.pid = cast(Started, loaded.backend).pid
                vars(row).update(vars(time_reply(loaded.backend, report)))
                row.disturbed = gauges.finish()
        row.ram_mib = gauges.ram_mib
        row.memory_mib, row.memory_kind = (
            (gauges.vram_mib, "VRAM") if plan.placement.gpus else (gauges.ram_mib, "RAM")
        )


def wait_for_quiet(manager: ModelManager, report: Report) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while manager.is_serving and time.monotonic() < deadline:
        report(Progress("Waiting for other replies to end", 0.0))
        time.sleep(WATCH_SECONDS)


def _shortened(row: Row) -> list[str]:
    done = []
    if row.seconds and (row.prompt_tokens, row.generated_tokens) != (
        PROMPT_TOKENS,
        GENERATED_TOKENS,
    ):
        done.append(f"read {row.prompt_tokens:,} and generated {row.generated_tokens}")
    if row.window != WINDOW:
        done.append(f"scored windows of {row.window}")
    return [f"Its context is {row.ctx_size:,} tokens, so it {', and '.join(done)}."] * bool(done)


def _within(report: Report, start: float, end: float) -> Report:
    return lambda step: report(replace(step, fraction=start + (end - start) * (step.fraction or 0)))


def _part(report: Report, number: int, count: int, label: str) -> Report:
    within = _within(report, number / count, (number + 1) / count)
    stage = f"Plan {number + 1} of {count} ({label})"
    return lambda step: within(replace(step, stage=stage, detail=step.stage))
