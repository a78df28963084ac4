"""Which plans one load tries, and in what order, as it learns what does not work."""

from dataclasses import dataclass, replace

from modules.planning.plan import Plan
from modules.serving.advisor import Advice, Advisor
from modules.serving.loaded import Launch
from modules.serving.verdicts import FAULTS

MOST_TRIES = 3
SHARE_AFTER_OVERFLOW = 0.85  # of what a plan that ran out of memory was thought to need
STILL_INSTALLING = "It is still being installed. Load the model again when that is done."


@dataclass(frozen=True)
class Fallbacks:
    advisor: Advisor
    launch: Launch

    def after_failure(
        self, error: Exception, plan: Plan, others: list[Plan], advice: Advice
    ) -> list[Plan]:
        """Returns the plans that are left to try."""
        code = getattr(error, "code", None)
        if code == "model_damaged":
            raise error  # no other plan would do better
        self.launch.failures[plan.summary] = str(error)
        if code == "worker_crashed" and getattr(self.launch.backend, "faulted", False):
            self.advisor.verdicts.set(advice.model, plan, "crashed")
        if code == "codec_failed" and plan.codec:
            self.advisor.catalogue.note(plan.codec.name, str(error))
        if code == "out_of_memory" and (smaller := self._smaller(advice, plan)):
            return [*smaller, *(p for p in others if plan.placement.gpus and not p.placement.gpus)]
        return others

    def missing(self, advice: Advice) -> dict[str, str]:
        """The loaders that the user might have expected, but which are not installed."""
        offered, shelves = advice.ranking.offered, self.advisor.installations.shelves
        expected = [name for name, shelf in shelves.items() if shelf.is_due]
        expected += [offered.loader.id] if offered else []
        return {name: why for name, why in advice.ranking.rejected.items() if name in expected}

    def _without_waiting(self, plans: list[Plan]) -> list[Plan]:
        """While the best loader is being installed, one that gives the same weights stands in."""
        installations, best = self.advisor.installations, plans[0]
        installed = [p for p in plans if installations.shelf_for(p.loader).current]
        ready = [plan for plan in installed if plan.repack != "approximate"]
        is_installing = installations.installs.running(best.loader.environment)
        if ready and best not in installed and is_installing:
            self.launch.failures[best.summary] = STILL_INSTALLING
            return ready
        return plans

    def worth_trying(self, advice: Advice) -> tuple[list[Plan], list[Plan]]:
        """The plans to try, and those already known to give near-random output."""
        plans, options = self._without_waiting(advice.loadable()), advice.options
        if (
            any(plan.placement.gpus for plan in plans)
            and not {"gpu_layers", "gpu_split"} & options.keys()
        ):
            # The likeliest cause of garbage is the GPU's kernels.
            on_cpu = self.advisor.rank(
                advice.model.facts, advice.hardware, {**options, "gpu_layers": 0}
            )
            plans = [*plans[: MOST_TRIES - 1], *(plan for plan in on_cpu.plans if plan.fits)]
            plans = list({plan.summary: plan for plan in plans}.values())
        known = [(plan, self.advisor.verdicts.get(advice.model, plan)) for plan in plans]
        hopeful = [plan for plan, verdict in known if verdict not in FAULTS]
        near_random = [plan for plan, verdict in known if verdict == "random"]
        if "loader" in options or not (hopeful or near_random):
            return plans, []  # an old verdict neither overrules the user nor strands a model
        for plan in plans:
            if fault := self.advisor.verdicts.fault(advice.model, plan):
                self.launch.failures[plan.summary] = fault
        return hopeful, near_random

    def _smaller(self, advice: Advice, failed: Plan) -> list[Plan]:
        """Plans again, with less memory than the estimate that proved too low."""
        placement, hardware = failed.placement, advice.hardware
        limits = placement.mib_by_gpu
        gpus = tuple(
            replace(gpu, free_mib=int(limits[gpu.id] * SHARE_AFTER_OVERFLOW))
            if gpu.id in limits
            else gpu
            for gpu in hardware.gpus
        )
        ram = hardware.free_ram_mib if limits else int(placement.ram.total * SHARE_AFTER_OVERFLOW)
        less = replace(hardware, gpus=gpus, free_ram_mib=ram)
        return [
            p for p in self.advisor.rank(advice.model.facts, less, advice.options).plans if p.fits
        ]
