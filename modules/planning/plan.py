"""One way to run a model, with what it costs and why."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.memory import MIB
from loaders.protocol import Load, WorkerExtension
from loaders.registry import LoaderSpec
from loaders.servers import layout_of
from modules.planning import servers
from modules.planning.fitting import Attempt, Fitter
from modules.planning.placement import Placement
from modules.progress import format_size


@dataclass(frozen=True)
class Plan:
    loader: LoaderSpec
    repack: str | None
    repack_size: float  # in bytes
    ctx_size: int
    cache_type: str
    threads: int
    settings: dict[str, Any]  # the loader's own
    placement: Placement
    largest_context: int
    cache_types: tuple[str, ...]  # that it could have
    given_up: dict[str, str]  # a setting's name, and what was given up there to fit
    reasons: tuple[str, ...]
    codec: WorkerExtension | None  # that supplies the cache type, if the engine does not
    cache_chosen_by: str  # the extension that wanted it before f16
    earlier_fault: str = ""
    deterministic: bool = False
    environment: str = ""  # the name of one to run in, if not the loader's current one
    embeds: bool = False
    speculates: bool = False

    @property
    def fits(self) -> bool:
        return self.placement.fits

    @property
    def shortfall(self) -> str:
        devices = (*self.placement.gpus, self.placement.ram)
        return " ".join(
            f"It needs {device.total:,} MiB {f'on the {device.name}' if device.gpu else 'of RAM'} "
            f"and a little to spare, and {device.free:,} MiB is free."
            for device in devices
            if not device.fits
        )

    @property
    def all_reasons(self) -> list[str]:
        return [*self.reasons, *filter(None, [self.shortfall, self.earlier_fault])]

    @property
    def where(self) -> str:
        if self.loader.at_address:
            return "its own server"
        counts = Counter(device.name for device in self.placement.devices)
        here = " and ".join(f"{'the' if n == 1 else n} {name}" for name, n in counts.items())
        nodes = self.settings.get("nodes", 1)
        return f"{here} in each of {nodes} machines" if nodes > 1 else here

    @property
    def summary(self) -> str:
        if self.loader.at_address:
            return f"a {self.loader.id} server"
        cache = "an input" if self.embeds else f"in {self.cache_type}"
        return f"{self.loader.id} on {self.where}, {self.ctx_size:,} tokens {cache}"

    def load_request(self, path: Path) -> Load:
        """`path` is the model's, or its repack's."""
        assert self.loader.engine
        return Load(
            self.loader.engine.module,
            str(path),
            self.ctx_size,
            self.threads,
            self.cache_type,
            cpu_layers=self.placement.ram.layers,
            gpu_layers=tuple(use.layers for use in self.placement.gpus),
            settings=self.settings,
            codec=self.codec,
            home=self.loader.home,
            deterministic=self.deterministic,
            embeds=self.embeds,
            speculates=self.speculates,
        )

    def as_json(self) -> dict[str, Any]:
        devices = self.placement.devices
        parts = [{"weights": d.weights, "cache": d.cache, "working": d.working} for d in devices]
        return {
            "loader": self.loader.id,
            "repack": self.repack,
            "repack_mib": round(self.repack_size / MIB),
            "ctx_size": self.ctx_size,
            "cache_type": self.cache_type,
            "deterministic": self.deterministic,
            "fits": self.fits,
            "cpu_layers": self.placement.ram.layers,
            "devices": [
                {"name": d.name, "memory_mib": d.total, "free_mib": d.free, "layers": d.layers}
                | {f"{name}_mib": size for name, size in part.items()}
                for d, part in zip(devices, parts, strict=True)
            ],
            "memory_mib": {name: sum(part[name] for part in parts) for name in parts[0]},
            "ram_mib": self.placement.ram.total,
            "largest_ctx_size": self.largest_context,
            "settings": {k: v for k, v in self.settings.items() if k in self.loader.settings},
            "reasons": self.all_reasons,
        }


def make_plan(fitter: Fitter, attempt: Attempt, notes: list[str]) -> Plan:
    model, setup, placement = fitter.model, attempt.setup, attempt.placement
    given_up = _given_up(fitter, attempt)
    fit, ladder = attempt.target.fit, attempt.target.ladder
    caches = fitter.caches(fit)
    coded = caches.coded(setup.cache_type)
    chosen_by = ladder.extension if ladder.types[0] != "f16" else ""
    choice = [f"The extension {chosen_by} chose {ladder.types[0]} for the cache."] * bool(chosen_by)
    sizes = [f"The repack takes about {format_size(fit.repack_size)} of disk."] * bool(fit.repack)
    reasons = [*fit.reasons, *sizes, *choice, *given_up.values()]
    reasons += [*fitter.spec.footprint(model, setup).slowdowns, *_as_a_server(fitter, attempt)]
    reasons += notes
    if is_deterministic := fitter.options.get("deterministic", False):
        unproved = " That has been checked only on CPUs." * bool(placement.gpus)
        reasons.append(f"It is deterministic, so replies take turns.{unproved}")
    if adapter := setup.settings.get("lora"):
        reasons.append(f"It applies the LoRA adapter {adapter}.")
    if (reach := fit.stretched_context or model.trained_context) and setup.ctx_size > reach:
        reasons.append(f"The model was made for {reach} tokens, and may ramble beyond.")
    if not (model.shape.width or fitter.spec.at_address):
        reasons.append("The model's headers do not give its shape, so the cache is not counted.")
    experts = {"cpu_experts": placement.cpu_experts} if placement.cpu_experts else {}
    return Plan(
        loader=fitter.spec,
        repack=fit.repack,
        repack_size=fit.repack_size,
        ctx_size=setup.ctx_size,
        cache_type=setup.cache_type,
        threads=fitter.options.get("threads", fitter.hardware.cpu_cores),
        settings={**setup.settings, **experts},
        placement=placement,
        largest_context=fitter.largest_context(attempt),
        cache_types=caches.offered,
        given_up=given_up,
        reasons=tuple(reasons),
        codec=coded.extension if coded else None,
        cache_chosen_by=chosen_by,
        deterministic=is_deterministic,
        environment=fitter.options.get("environment", ""),
        embeds=model.embeds,
        speculates=fitter.options.get("speculation") != "off"
        and not (is_deterministic or model.embeds or fitter.spec.server or fitter.spec.at_address),
    )


def _as_a_server(fitter: Fitter, attempt: Attempt) -> list[str]:
    if not (server := fitter.spec.server):
        is_asked = fitter.options.get("throughput") and not fitter.spec.at_address
        return [servers.NOT_A_SERVER] if is_asked else []
    gpus, nodes = max(len(attempt.target.gpus), 1), fitter.options.get("nodes", 1)
    spread = servers.describe_layout(layout_of(fitter.model, gpus, nodes))
    return [*spread, *server.dialect(attempt.setup.settings).shortcomings]


def _given_up(fitter: Fitter, attempt: Attempt) -> dict[str, str]:
    setup, placement, count = attempt.setup, attempt.placement, len(fitter.model.shape.layers)
    wanted, first = fitter.wanted_context(attempt.target.fit), attempt.target.ladder.types[0]
    changes = {
        "cache_type": setup.cache_type != first and f"the cache is {setup.cache_type}, not {first}",
        "ctx_size": setup.ctx_size < wanted
        and f"the context is {setup.ctx_size} tokens, not {wanted}",
        "gpu_split": len(placement.gpus) > 1
        and not (fitter.spec.server and servers.wants_all_gpus(fitter.options))
        and f"it is spread over {len(placement.gpus)} GPUs",
        "cpu_experts": placement.cpu_experts
        and f"the experts of {placement.cpu_experts} of {count} layers are on the slower CPU",
        "gpu_layers": placement.gpus
        and placement.ram.layers
        and f"{placement.ram.layers} of {count} layers are on the CPU, which is much slower",
    }
    return {
        name: f"To save memory, {change}."
        for name, change in changes.items()
        if change and name not in fitter.options
    }
