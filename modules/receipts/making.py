"""Describes what makes a reply, as plain JSON, and says how two descriptions differ."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loaders.hardware import Hardware
from loaders.protocol import Generate
from loaders.sampling import Sampling
from modules import VERSION
from modules.environments.environment import Environment
from modules.extensions.extension import Extension
from modules.files import code_digest
from modules.library.inspection import Model
from modules.library.sources import source_of
from modules.paths import ROOT
from modules.planning.plan import Plan
from modules.receipts.hashes import contents_of
from modules.receipts.receipt import Making, sha256
from modules.storage.records import as_stored

# They say where a thing is or what it is called, which changes no answer.
_LABELS = {"model.name", "model.path", "model.size", "plan.lora", "preset", "loader.environment"}
_LABELS |= {"model.source.repo", "model.source.commit", "model.source.path"}
_LABELS |= {"model.draft"}  # its guesses only batch tokens, as any under plan.speculation do


def describe_load(
    model: Model, plan: Plan, environment: Environment | None, hardware: Hardware
) -> Making:
    """It needs no worker, so a plan can be checked before it is loaded."""
    used = [use.gpu for use in plan.placement.gpus if use.gpu]
    record = environment.record if environment else None
    making: Making = {
        "model": {"name": model.name, "path": str(model.path), "format": model.facts.format},
        "loader": {
            "id": plan.loader.id,
            "environment": environment and environment.folder.name,
            "build": record and record.build,
            "packages": environment.versions() if environment else {},
        },
        "plan": {"repack": plan.repack, "gpu_layers": [use.layers for use in plan.placement.gpus]}
        | {name: getattr(plan, name) for name in ("ctx_size", "cache_type", "threads")}
        | {"speculation": "auto" if plan.speculates else "off"}
        | {"deterministic": plan.deterministic, **plan.settings},
        "hardware": {
            "os": hardware.os,
            "cpu": hardware.cpu_arch,
            "cpu_features": hardware.cpu_features,
            "gpus": [f"{gpu.name} ({gpu.arch})" for gpu in used],
            "cuda": hardware.cuda_version if used else None,
        },
        "loadstone": {"version": VERSION, "code": _own_code()},
    }
    if model.facts.served:
        making["model"]["served_as"] = model.facts.architecture
    else:  # it narrows the search for a model that has moved
        making["model"]["size"] = model.size
    for section, content in (contents := contents_of(model, plan)).items():
        making.setdefault(section, {})["stamp"] = content.stamp
    if source := source_of(model.path, contents["model"].files):
        making["model"]["source"] = vars(source)
    return as_stored(making)


def describe_request(
    request: Generate, own_template: str, preset: str, extensions: Sequence[Extension]
) -> Making:
    """`own_template` is the hash of the model's. The seed is left to each receipt."""
    sampling = vars(request.sampling) | request.sampling.extra
    return as_stored(
        {
            "template": sha256(request.template) if request.template else own_template,
            "preset": preset,
            "sampling": {k: v for k, v in sampling.items() if k not in ("seed", "extra")},
            "extensions": {
                # Its settings may hold a secret.
                each.name: {"version": each.manifest.version, "code": each.code_digest}
                | {"settings": sha256(ascii(sorted(each.settings.items())))[:12]}
                | {"defaults": {k: v.default for k, v in each.manifest.sampler_settings.items()}}
                for each in extensions
            },
        }
    )


def without_text(making: Making) -> Making:
    """Stop strings, schemas and phrases are a client's text too, so only their hashes stay."""

    def hidden(name: str, value: Any) -> Any:
        words = value if isinstance(value, list) else [value]
        has_text = any(isinstance(word, str) and word for word in words)
        is_ours = name == "sampler_priority"
        return f"sha256:{sha256(json.dumps(value))}" if has_text and not is_ours else value

    return making | {"sampling": {k: hidden(k, v) for k, v in making["sampling"].items()}}


@dataclass(frozen=True)
class Difference:
    name: str  # such as loader.packages.numpy
    before: Any  # None where it was absent
    after: Any

    def __str__(self) -> str:
        before, after = (
            "absent" if each is None else json.dumps(each, ensure_ascii=False)
            for each in (self.before, self.after)
        )
        return f"{self.name} was {before}, and is now {after}"


def differences(before: Making, after: Making) -> list[Difference]:
    """All that could change an answer. Files whose hashes are known are compared by those alone."""
    old, new, passed_over = dict(_leaves(before)), dict(_leaves(after)), set(_LABELS)
    for section in ("model", "adapter"):
        is_hashed = old.get(f"{section}.sha256") and new.get(f"{section}.sha256")
        passed_over.add(f"{section}.stamp" if is_hashed else f"{section}.sha256")
    # A sampler that a later version adds is off unless it is set.
    neutral = dict(_leaves(as_stored({"sampling": vars(Sampling())})))
    pairs = (
        Difference(name, old.get(name, neutral.get(name)), new.get(name, neutral.get(name)))
        for name in old | new
        if name not in passed_over
    )
    return [each for each in pairs if each.before != each.after]


def _leaves(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


@functools.cache
def _own_code() -> str:
    return code_digest(ROOT / "loaders", "**/*.py")
