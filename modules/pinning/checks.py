"""Says how flags, extensions and plans differ from a lock's."""

import json
from collections.abc import Mapping
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from loaders.sampling import Sampling
from loaders.settings import declared, parsed
from modules.extensions.host import Extensions
from modules.pinning.describing import describe_extensions, describe_plan
from modules.pinning.lockfile import Lock
from modules.planning.options import Options
from modules.receipts.making import Difference, differences
from modules.receipts.receipt import Making
from modules.serving.holds import contradictions

# They say where things are on this machine, or what it allows. What comes of them is checked.
LOCAL = "lora environment gpu_split throughput nodes head_address trust_remote_code".split()
_FREE_UNLESS_LOCKED = ("threads", "speculation", "seed", "max_tokens")


def locked_sampling(lock: Lock, extensions: Extensions) -> Sampling:
    values = lock.making["sampling"]
    if unknown := values.keys() - declared(Sampling).keys() - extensions.sampler_settings.keys():
        message = f"It sets samplers that this Loadstone lacks: {', '.join(sorted(unknown))}."
        raise LoadstoneError(message)
    return extensions.sampling(Sampling(), values)


def contradicting_flags(
    lock: Lock, options: Options, flags: Mapping[str, Any], given: Options, extensions: Extensions
) -> list[str]:
    """`options` are the lock's load options, `given` the user's, and `flags` all the rest."""
    settings = declared(Sampling) | extensions.sampler_settings
    sampling = {name: each.default for name, each in settings.items()}
    sampling |= parsed(settings, lock.making["sampling"])
    locked = {**options, **sampling, "preset": lock.making.get("preset", "").casefold()}
    wanted = {**given, **parsed(settings, flags), "preset": (flags.get("preset") or "").casefold()}
    free = {*LOCAL, *(name for name in _FREE_UNLESS_LOCKED if locked[name] is None)}
    free |= set() if flags.get("preset") else {"preset"}
    free |= {"gpu_layers"} if given.get("gpu_layers") == -1 and options["gpu_layers"] else set()
    shown = locked | {"preset": lock.making.get("preset")}
    problems = [
        f"--{name.replace('_', '-')} contradicts the lock, {_where(shown.get(name))}."
        for name in contradictions(wanted, locked)
        if name not in free
    ]
    if given.get("lora") and "adapter" not in lock.making:
        problems.append("--lora contradicts the lock, which has no adapter.")
    if (template := flags.get("chat_template")) and template != lock.making.get("chat_template"):
        problems.append("--chat-template contradicts the lock, which has another template.")
    return problems


def extension_changes(
    lock: Lock, extensions: Extensions, loader: LoaderSpec | None
) -> tuple[list[str], list[str]]:
    """Problems, and warnings. A lock turns no extension on, since that runs its code."""
    locked, running = lock.making["extensions"], describe_extensions(extensions, loader)
    known = {each.name: each for each in extensions.all}
    problems: list[str] = []
    warnings: list[str] = []
    for name in locked | running:
        if name not in known:
            problems.append(f"It needs the extension {name}, which is not installed.")
        elif name not in locked:
            how = f"`loadstone extensions disable {name}` turns it off"
            problems.append(f"The extension {name} is on, and is not in the lock. {how}.")
        elif name not in running and not extensions.is_enabled(name):
            problems.append(f"It needs the extension {name}. Add --extensions {name}.")
        elif name not in running:
            problems.append(f"The extension {name} does not run as it did. {known[name].problem}")
        else:
            for each in differences({name: locked[name]}, {name: running[name]}):
                # A bundled one's code is Loadstone's own.
                is_ours = known[name].manifest.origin == "bundled" and each.name == f"{name}.code"
                (warnings if is_ours else problems).append(f"The extension {each}.")
    if locked.keys() == running.keys() and list(locked) != list(running):
        problems.append(f"{Difference('The order of extensions', list(locked), list(running))}.")
    return problems, warnings


def plan_changes(lock: Lock, making: Making, loader: LoaderSpec) -> list[str]:
    locked = lock.making["plan"]
    locked = locked | parsed(loader.settings, locked)
    locked.pop("speculation", None)
    if not locked["deterministic"]:
        locked.pop("threads", None)
    return [f"{each}." for each in differences({"plan": locked}, {"plan": describe_plan(making)})]


def slight_changes(lock: Lock, making: Making) -> list[str]:
    """No lock can bring these back, and they seldom change more than the rounding."""
    before, after = (
        {k: each[k] for k in ("hardware", "loadstone")} for each in (lock.making, making)
    )
    return [f"{each}." for each in differences(before, after)]


def _where(value: Any) -> str:
    is_unset = value in (None, "", (), {})
    return "which leaves it unset" if is_unset else f"which has {json.dumps(value)[:80]}"
