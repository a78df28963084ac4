"""Ranks the ways to run a model on a machine, each with its reason. A pure function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from loaders.protocol import LoadOptions
from loaders.registry import Fit, Hardware, LoaderSpec, Misfit, ModelFacts

DEFAULT_CONTEXT = 8192


@dataclass(frozen=True)
class Plan:
    loader: LoaderSpec
    repack: bool
    ctx_size: int
    threads: int
    gpu_layers: int
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Ranking:
    plans: tuple[Plan, ...]  # best first
    rejected: dict[str, str]  # a loader's id, and why


def rank_plans(
    model: ModelFacts,
    hardware: Hardware,
    options: LoadOptions,
    specs: Sequence[LoaderSpec],
    missing: Mapping[str, str],
) -> Ranking:
    """`missing` names the loaders that are not installed, each with the reason."""
    fits, rejected = [], {}
    for spec in candidates(specs, options.loader):
        verdict = _assess(spec, model, hardware, options)
        if isinstance(verdict, Misfit):
            rejected[spec.id] = verdict.reason
        elif spec.id in missing:
            rejected[spec.id] = missing[spec.id]
        else:
            fits.append((spec, verdict))
    fits.sort(key=lambda pair: -pair[1].rank)
    return Ranking(
        tuple(_plan(spec, fit, model, hardware, options) for spec, fit in fits), rejected
    )


def candidates(specs: Sequence[LoaderSpec], wanted: str | None) -> list[LoaderSpec]:
    chosen = [spec for spec in specs if wanted is None or spec.answers_to(wanted)]
    if not chosen:
        known = ", ".join(spec.id for spec in specs)
        raise LoadstoneError(
            f"There is no loader {wanted!r}. Choose from {known}.", "invalid_request"
        )
    return chosen


def _assess(
    spec: LoaderSpec, model: ModelFacts, hardware: Hardware, options: LoadOptions
) -> Fit | Misfit:
    if hardware.gpus and (options.gpu_layers or 0) > 0 and not spec.splits_layers:
        return Misfit("It cannot be given a number of GPU layers, other than 0 or all.")
    return spec.assess(model, hardware)


def _plan(
    spec: LoaderSpec, fit: Fit, model: ModelFacts, hardware: Hardware, options: LoadOptions
) -> Plan:
    reasons = [fit.reason]
    trained = model.trained_context
    ctx_size = options.ctx_size or min(trained or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
    if trained and ctx_size > trained:
        reasons.append(f"The model was trained on {trained} tokens, and may ramble beyond that.")
    gpu_layers = -1 if options.gpu_layers is None else options.gpu_layers
    if not hardware.gpus:
        gpu_layers = 0
        if options.gpu_layers:
            reasons.append("No GPU was found, so every layer is on the CPU.")
    if gpu_layers and not spec.has_run_on_gpu:
        reasons.append("This loader has not yet been run on a GPU by Loadstone's tests.")
    threads = options.threads or hardware.cpu_cores
    return Plan(spec, fit.repack, ctx_size, threads, gpu_layers, tuple(reasons))
