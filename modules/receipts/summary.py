"""A receipt in words, for the page and the terminal."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from loaders.sampling import Sampling
from modules.receipts.receipt import Making, Receipt

_SAID_IN_WORDS = {"ctx_size", "cache_type", "threads", "repack", "gpu_layers", "deterministic"}
_SAID_IN_WORDS |= {"lora"}  # on the adapter's line


@dataclass(frozen=True)
class Line:
    label: str
    text: str
    more: tuple[str, ...] = ()  # what few readers want
    more_is: str = ""  # a name for that, if it is long enough to fold away


def summarise(receipt: Receipt) -> list[Line]:
    making = receipt.making
    model, loader, hardware = making["model"], making["loader"], making["hardware"]
    about_model = {k: v for k, v in model.items() if k not in ("name", "stamp", "size", "sha256")}
    hashed = [] if model.get("served_as") else [_hash(model)]
    adapter = making.get("adapter")
    packages = [f"{name} {version}" for name, version in loader["packages"].items()]
    extensions = making["extensions"].items()
    usage = (
        f"{receipt.prompt_tokens:,} in the prompt ({receipt.cached_tokens:,} cached), "
        f"{receipt.completion_tokens:,} in the reply"
    )
    hashes = {"template": making.get("template"), "prompt": receipt.prompt_sha256}
    return [
        Line("Model", model["name"], (*hashed, *_pairs(about_model)), "Hash and origin"),
        *(
            [Line("Adapter", making["plan"].get("lora", ""), (_hash(adapter),), "Hash")]
            if adapter
            else []
        ),
        Line(
            "Loader",
            loader["id"] + (f", in {loader['environment']}" if loader.get("environment") else ""),
            (*_pairs({"build": loader.get("build")}), *packages),
            f"{len(packages)} packages",
        ),
        Line("Plan", _plan(making["plan"], is_remote=not hashed)),
        _sampling(making),
        Line("Seed", str(receipt.seed)),
        Line("Tokens", usage, _pairs(hashes | {"reply": receipt.reply_sha256}), "Hashes"),
        Line(
            "Extensions",
            ", ".join(making["extensions"]) or "None",
            tuple(f"{name}: {_text(about | {'defaults': None})}" for name, about in extensions),
            "Versions",
        ),
        Line(
            "Machine",
            _text(hardware.get("gpus") or [hardware.get("cpu"), hardware.get("os")]),
            (*_pairs(hardware), f"Loadstone {', '.join(_pairs(making['loadstone']))}"),
            "In full",
        ),
        Line(
            "Made", f"{when(receipt)} ({receipt.source})" + ", and imported" * receipt.is_imported
        ),
    ]


def when(receipt: Receipt) -> str:
    return f"{datetime.fromtimestamp(receipt.time):%Y-%m-%d %H:%M}"


def _hash(files: dict[str, Any]) -> str:
    return f"SHA-256 {files.get('sha256') or 'not known yet'}"


def _plan(plan: dict[str, Any], *, is_remote: bool) -> str:
    context = f"{plan.get('ctx_size')} tokens"
    if is_remote:
        return f"{context}, on its own server"
    threads, layers = plan.get("threads"), plan.get("gpu_layers")
    parts = [
        "Deterministic" if plan.get("deterministic") else "",
        f"{context} in {plan.get('cache_type')}",
        f"GPU layers {_text(layers)}" if layers else "on the CPU",
        f"{threads} thread{'s' * (threads != 1)}",
        f"{plan['repack']} repack" if plan.get("repack") else "",
        *_pairs({name: value for name, value in plan.items() if name not in _SAID_IN_WORDS}),
    ]
    return ", ".join(filter(None, parts))


def _sampling(making: Making) -> Line:
    """Those that are set come first."""
    theirs = (each.get("defaults", {}) for each in making["extensions"].values())
    defaults = {name: value for each in theirs for name, value in each.items()}
    neutral = json.loads(json.dumps(vars(Sampling()))) | defaults
    values, preset = defaults | making["sampling"], making.get("preset")
    chosen = {name: value for name, value in values.items() if value != neutral.get(name)}
    rest = tuple(f"{k} {json.dumps(v)}" for k, v in values.items() if k not in chosen)
    said = ", ".join(f"{k} {json.dumps(v, ensure_ascii=False)}" for k, v in chosen.items())
    text = f"{preset}: " * bool(preset) + (said or "nothing is set")
    return Line("Sampling", text, rest, f"{len(rest)} left unset")


def _pairs(values: dict[str, Any]) -> tuple[str, ...]:
    return tuple(f"{k} {_text(v)}" for k, v in values.items() if v not in (None, "", [], {}))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(_pairs(value))
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
