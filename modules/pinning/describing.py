"""Describes the parts of a setup as a lock holds them, to write one or to hold one against them."""

import json
from typing import Any

from loaders.registry import LoaderSpec
from loaders.sampling import Sampling
from modules.extensions.extension import Extension
from modules.extensions.host import Extensions
from modules.receipts.receipt import Making, sha256
from modules.serving.repack_cache import CONVERTER_VERSION

_REPLY_HOOKS = {"change_sampling", "change_input", "change_history", "change_prefill"}
_REPLY_HOOKS |= {"change_output", "contribute_prompt", "greetings"}


def describe_plan(making: Making) -> dict[str, Any]:
    """Threads change only the rounding, so a plan keeps them only if it is deterministic.

    The same holds for speculation, which a deterministic plan never has.
    """
    plan = making["plan"]
    local = {"lora", "head_address", "speculation", *(() if plan["deterministic"] else ["threads"])}
    converter = {"converter": CONVERTER_VERSION} if plan["repack"] else {}
    return {k: v for k, v in plan.items() if k not in local and v is not None} | converter


def describe_sampling(sampling: Sampling, extensions: Extensions) -> dict[str, Any]:
    """The defaults too, which a later version may change."""
    running = (each.manifest.sampler_settings for each in extensions.active)
    extra = {k: sampling.extra.get(k, v.default) for each in running for k, v in each.items()}
    values = {name: value for name, value in vars(sampling).items() if name != "extra"}
    return values | extra | {"seed": None if sampling.seed == -1 else sampling.seed}


def describe_extensions(extensions: Extensions, loader: LoaderSpec | None) -> dict[str, Any]:
    """Those that shape replies, in their order."""
    home = loader and loader.home and loader.home.name
    return {
        each.name: {
            "version": each.manifest.version,
            "code": each.code_digest,
            "settings": _changed_settings(each),
        }
        for each in extensions.active
        if each.hooks & _REPLY_HOOKS or each.manifest.has("worker.py") or each.name == home
    }


def _changed_settings(extension: Extension) -> dict[str, Any]:
    """Text may be a secret, so only its hash is shown."""
    shown = {}
    for name, setting in extension.manifest.settings.items():
        if (value := extension.settings[name]) != setting.default:
            is_text = setting.kind in (str, tuple) and not setting.choices
            shown[name] = f"sha256:{sha256(json.dumps(value))[:12]}" if is_text else value
    return shown
