"""Ranks the ways to run a model on a machine, each with its reason. A pure function."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.hardware import Gpu, Hardware
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.settings import listed
from modules.planning.caches import Chooser, only_f16
from modules.planning.fitting import Attempt, Fitter
from modules.planning.gpu_groups import allowed_gpus, groups_of
from modules.planning.options import COMMON, Options
from modules.planning.plan import Plan, make_plan
from modules.planning.servers import alike, wants_all_gpus
from modules.progress import format_size

ONLY_PLANNED = "This version can plan for it, but not run it."
NO_EMBEDDINGS = "Loadstone does not run embedding models on it."
NOT_RUN_ON_GPU = "This loader has not yet been run on a GPU by Loadstone's tests."


@dataclass(frozen=True)
class Installation:
    """What this machine has of a loader."""

    problem: str | None = None  # why it cannot be used at all
    unusable_gpus: Mapping[str, str] = field(default_factory=dict)  # a GPU's id, and why
    is_offered: bool = False  # the only problem is that the user has not asked for it
    lacks: str = ""  # why its extra packages are missing
    note: str = ""


@dataclass(frozen=True)
class Ranking:
    plans: tuple[Plan, ...]  # best first
    rejected: dict[str, str]  # a loader's id and why, those that came closest first
    offered: Plan | None = None  # better than any of `plans`, once its loader is installed
    unrelated: frozenset[str] = frozenset()  # of the rejected, those that never read the format
    notes: tuple[str, ...] = ()  # the extensions that failed, and were left out

    @property
    def related(self) -> dict[str, str]:
        """The rejections of the loaders that read the format, if any does."""
        return {k: v for k, v in self.rejected.items() if k not in self.unrelated} or self.rejected

    @property
    def main_objection(self) -> str:
        return next((f"{loader}: {reason}" for loader, reason in self.rejected.items()), "")


def rank_plans(
    model: ModelFacts,
    hardware: Hardware,
    options: Options,
    specs: Sequence[LoaderSpec],
    installed: Mapping[str, Installation] | None = None,
    repack_budget: float = math.inf,
    choose: Chooser = only_f16,
) -> Ranking:
    """Without `installed`, it plans as if every loader were."""
    gpus = allowed_gpus(hardware, options)
    scored, rejected = [], {}
    for spec in specs:
        if options.get("loader", spec.id) == spec.id:
            if model.embeds and not spec.embedder:
                rejected[spec.id] = Misfit(NO_EMBEDDINGS, is_about_format=True)
                continue
            fitter = Fitter(
                (model.embeds and spec.embedder) or spec, model, hardware, options, choose
            )
            here = installed[spec.id] if installed else None
            try:
                result = _plan(fitter, () if spec.at_address else gpus, here, repack_budget)
            except LoadstoneError as error:  # an extension's spec has failed
                result = Misfit(str(error))
            if isinstance(result, Misfit):
                rejected[spec.id] = result
                continue
            plan, rank = result
            worth = (spec.offload_worth or 0.1) if gpus and plan.placement.uses_cpu else 1
            scored.append((-plan.placement.missing_mib, rank * worth, plan))
    if "loader" in options and not (scored or rejected):
        rejected[options["loader"]] = Misfit("The extension that it comes from is no longer on.")
    scored.sort(key=lambda entry: entry[:2], reverse=True)
    closest = sorted(rejected, key=lambda loader: rejected[loader].is_about_format)
    ranking = Ranking(
        tuple(plan for *_, plan in scored),
        {loader: rejected[loader].reason for loader in closest},
        unrelated=frozenset(loader for loader in rejected if rejected[loader].is_about_format),
    )
    return _as_installed(ranking, installed) if installed else ranking


def _as_installed(ranking: Ranking, installed: Mapping[str, Installation]) -> Ranking:
    """A loader that is one click away is no reason to settle for rounded weights."""
    plans: list[Plan] = []
    rejected, offered = {}, None
    for plan in ranking.plans:
        loader, installation = plan.loader.id, installed[plan.loader.id]
        if installation.problem:
            rejected[loader] = installation.problem
            if installation.is_offered and plan.fits and not plans:
                offered = offered or plan
        elif offered and plan.repack == "approximate" and "quantise" not in plan.settings:
            rejected[loader] = (
                f"Its repack would be approximate, and {offered.loader.id} would run the weights "
                "as they are. Name this loader to use it anyway."
            )
        else:
            plans.append(plan)
    return Ranking(tuple(plans), rejected | ranking.rejected, offered, ranking.unrelated)


def _plan(
    fitter: Fitter, gpus: tuple[Gpu, ...], installation: Installation | None, repack_budget: float
) -> tuple[Plan, int] | Misfit:
    spec, here = fitter.spec, installation or Installation(note=fitter.spec.needs)
    unusable = here.unusable_gpus
    notes = [
        f"Its build cannot use the {g.name}: {unusable[g.id]}" for g in gpus if g.id in unusable
    ]
    attempt = _best_attempt(fitter, tuple(gpu for gpu in gpus if gpu.id not in unusable), notes)
    if isinstance(attempt, Misfit):
        return attempt if attempt.is_about_format else Misfit(" ".join([*notes, attempt.reason]))
    fit = attempt.target.fit
    if fit.needs_extra and here.lacks:
        return Misfit(f"{here.lacks} `loadstone loaders upgrade {spec.id}` tries again.")
    if fit.repack_size > repack_budget:
        return Misfit(
            f"Its repack would take {format_size(fit.repack_size)}, and the budget for repacks is "
            f"{format_size(repack_budget)}. `loadstone repacks --budget GIB` changes that."
        )
    notes += filter(None, (fit.objection, here.note))
    if not spec.engine:
        notes += [] if spec.at_address else [ONLY_PLANNED]
    elif spec.home:
        notes.append(f"It comes from the extension {spec.home.name}.")
    elif attempt.target.gpus and not spec.engine.has_run_on_gpu:
        notes.append(NOT_RUN_ON_GPU)
    return make_plan(fitter, attempt, notes), fit.rank


def _best_attempt(fitter: Fitter, gpus: tuple[Gpu, ...], notes: list[str]) -> Attempt | Misfit:
    """On the GPUs if that works, else on the CPU, which is added to `notes`."""
    options = fitter.options

    def best_on(groups: list[tuple[Gpu, ...]]) -> Attempt | Misfit:
        verdicts = [(group, _assess(fitter, group)) for group in groups]
        misfits = [verdict for _, verdict in verdicts if isinstance(verdict, Misfit)]
        targets = [fitter.target(group, fit) for group, fit in verdicts if isinstance(fit, Fit)]
        return _as_placed(fitter, fitter.best(targets)) if targets else misfits[0]

    wants_gpu = options.get("gpu_layers") or "gpu_split" in options
    if not gpus:
        if wants_gpu:
            notes.append("There is no GPU for it, so the GPU settings have no effect.")
        return best_on([()])
    groups = groups_of(gpus, "gpu_split" in options)
    if fitter.spec.server and wants_all_gpus(options) and "gpu_split" not in options:
        groups = list(dict.fromkeys([alike(gpus), *groups]))
    on_gpus = best_on(groups)
    if wants_gpu or (isinstance(on_gpus, Attempt) and on_gpus.placement.fits):
        return on_gpus
    on_cpu = best_on([()])
    if isinstance(on_cpu, Misfit) or not on_cpu.placement.fits:
        return on_gpus
    cause = on_gpus.reason if isinstance(on_gpus, Misfit) else "The GPU has too little memory."
    notes.append(f"{cause} So it runs on the CPU.")
    return on_cpu


def _as_placed(fitter: Fitter, attempt: Attempt) -> Attempt | Misfit:
    """Some kernels cannot have layers on the CPU, so the spec is asked again if any went there."""
    gpus, on_cpu = attempt.target.gpus, attempt.placement.ram.layers
    if not (gpus and on_cpu) or "gpu_layers" in fitter.options:
        return attempt
    options = {**fitter.options, "gpu_layers": max(1, len(fitter.model.shape.layers) - on_cpu)}
    fit = _assess(replace(fitter, options=options), gpus)
    if isinstance(fit, Misfit):
        return Misfit(f"The GPU has room for only some of its layers. {fit.reason}")
    chosen = {name: value for name, value in attempt.setup.settings.items() if name in options}
    setup = replace(attempt.setup, settings={**fit.defaults, **chosen})
    return replace(attempt, target=replace(attempt.target, fit=fit), setup=setup)


def _assess(fitter: Fitter, gpus: tuple[Gpu, ...]) -> Fit | Misfit:
    spec, options = fitter.spec, fitter.options
    fit = spec.assess(fitter.model, replace(fitter.hardware, gpus=gpus), options)
    if isinstance(fit, Misfit):
        return fit
    if fit.objection and "loader" not in options:
        return Misfit(fit.objection)
    if options.get("deterministic") and not spec.can_be_deterministic:
        return Misfit("It cannot promise the same text for a seed. Leave deterministic unset.")
    if (named := options.get("environment")) and not named.startswith(f"{spec.environment}-"):
        return Misfit(f"The environment {named} is not one of its own.")
    if foreign := [name for name in options if name not in COMMON and name not in spec.settings]:
        return Misfit(f"It has no setting {listed(foreign, 'or')}.")
    if objection := fitter.caches(fit).objection(options.get("cache_type", "f16")):
        return Misfit(objection)
    is_partial = 0 < options.get("gpu_layers", 0) < len(fitter.model.shape.layers)
    if gpus and is_partial and not spec.offload_worth:
        return Misfit("It cannot keep some layers on the CPU.")
    return fit
