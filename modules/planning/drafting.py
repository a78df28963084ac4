"""Whether a small model can speed up a large one, and where there is room for it. Pure."""

from dataclasses import dataclass, replace
from pathlib import Path

from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import Setup
from loaders.protocol import Load
from modules.planning.placement import USABLE_SHARE, DeviceUse, Placement, place
from modules.planning.plan import Plan

# Of the bytes that the large one reads for a token. A small model reads its own more slowly.
LARGEST_SHARE = 1 / 5
EXPERTS_READ = 1 / 8  # for a token, as is usual; the facts do not say
MOST_PADDING = 512  # tokens
SPARE_RAM_SHARE = 1 / 2  # the rest is left to saved caches and other programs
# The other settings are about the machine, so a draft shares them.
ABOUT_THE_MODEL = ("lora", "quantise", "repack_type", "cpu_experts")


@dataclass(frozen=True)
class DraftPlan:
    setup: Setup
    placement: Placement

    def load_request(self, plan: Plan, path: Path) -> Load:
        """`plan` is the large model's. The worker sees all of its GPUs."""
        (device,), seen = self.placement.devices, [use.gpu for use in plan.placement.gpus]
        gpu_layers = (0,) * seen.index(device.gpu) + (device.layers,) if device.gpu else ()
        return replace(
            plan.load_request(path),
            ctx_size=self.setup.ctx_size,
            cache_type=self.setup.cache_type,
            cpu_layers=self.placement.ram.layers,
            gpu_layers=gpu_layers,
            settings=dict(self.setup.settings),
            codec=None,
            speculates=False,
        )


def takes_draft(model: ModelFacts, plan: Plan) -> bool:
    """A draft is a GGUF file, so the model must run as one too."""
    return plan.speculates and (model.format == "gguf" or bool(plan.repack)) and can_rewind(model)


def can_rewind(model: ModelFacts) -> bool:
    return not any(layer.state or layer.window for layer in model.shape.layers)


def may_be_related(model: ModelFacts, draft: ModelFacts) -> bool:
    ours, theirs = draft.shape.vocabulary, model.shape.vocabulary
    return bool(ours) and abs(ours - theirs) <= MOST_PADDING and not draft.embeds


def cost_share(model: ModelFacts, plan: Plan, draft: ModelFacts, **settings: str) -> float:
    """What a token of the draft's costs, of one of the model's. `settings` are the draft's."""
    setup = _setup(plan, draft, on_gpu=False)
    small = _bytes_read(draft, plan, replace(setup, settings={**setup.settings, **settings}))
    return small / max(1, _bytes_read(model, plan, replace(setup, settings=plan.settings)))


def plan_draft(
    model: ModelFacts, plan: Plan, draft: ModelFacts, hardware: Hardware
) -> DraftPlan | str:
    """Or why there is none. It goes whole on one of the devices that the model computes on."""
    if not can_rewind(draft):
        return "Its cache cannot take back a wrong guess."
    if (share := cost_share(model, plan, draft)) > LARGEST_SHARE:
        return (
            f"A token of its own costs {share:.0%} of one of this model's, "
            f"and above {LARGEST_SHARE:.0%} guessing seldom pays."
        )
    main = plan.placement
    for device in sorted(main.devices, key=lambda use: (not use.gpu, -_spare(use))):
        setup, gpus = _setup(plan, draft, bool(device.gpu)), [device.gpu] if device.gpu else []
        placement = place(plan.loader.footprint(draft, setup), hardware, gpus, 0, 0)
        if placement.ram.total <= _spare(main.ram) and all(
            use.total <= _spare(device) for use in placement.gpus
        ):
            return DraftPlan(setup, placement)
    return "Too little memory is left for it. A shorter context would leave more."


def _setup(plan: Plan, draft: ModelFacts, on_gpu: bool) -> Setup:
    settings = {k: v for k, v in plan.settings.items() if k not in ABOUT_THE_MODEL}
    return Setup(
        min(plan.ctx_size, draft.trained_context or plan.ctx_size), "f16", on_gpu, settings
    )


def _bytes_read(model: ModelFacts, plan: Plan, setup: Setup) -> float:
    weights = plan.loader.footprint(model, setup).weights
    return (weights.output or weights.embedding) + weights.dense + EXPERTS_READ * weights.experts


def _spare(use: DeviceUse) -> float:
    return (USABLE_SHARE * use.free - use.total) * (1 if use.gpu else SPARE_RAM_SHARE)
