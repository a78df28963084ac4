"""All that decides a job's answers, as plain JSON, and how two such descriptions differ."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from loaders.protocol import Progress
from loaders.sampling import Sampling
from modules.chat.replies import Ask, Replies, Settled
from modules.extensions.extension import Extension
from modules.progress import Report
from modules.serving.launcher import Loaded

Settings = dict[str, Any]

_DECISIVE = (".json", ".jinja", ".model", ".txt", ".tiktoken")
_LONGEST_SHOWN = 80


def describe_settings(
    replies: Replies, ask: Ask, settled: Settled, seed: int, report: Report, loaded: Loaded
) -> Settings:
    model, plan, cast = loaded.model, loaded.plan, settled.cast
    report(Progress("Hashing the model"))
    beside = model.path.iterdir() if model.path.is_dir() else ()
    described = (file for file in beside if file.suffix in _DECISIVE and file.name[0] != ".")
    has_cast = cast.character or cast.names_persona
    settings = {
        "model": model.name if plan.loader.at_address else _content([*model.files, *described]),
        "loader": plan.loader.id,
        "plan": {"repack": plan.repack, "ctx_size": plan.ctx_size, "cache_type": plan.cache_type}
        | {"gpu_layers": [use.layers for use in plan.placement.gpus], **plan.settings},
        "sampling": _values(settled.sampling) | {"seed": seed},
        "chat_template": ask.template and _digest(ask.template),
        "character": cast.character and f"{cast.character.name} {_digest(cast.character.data)}",
        "persona": _digest(vars(cast.persona)) if has_cast else None,
        "lorebooks": _digest(cast.lorebooks) if has_cast else None,
        "extensions": {each.name: _extension(each) for each in replies.extensions.active},
    }
    return json.loads(json.dumps(settings))  # type: ignore[no-any-return]


def changes(before: Settings, after: Settings) -> list[str]:
    """A sampler that a later version adds is off unless it is set, so it is no change."""
    neutral = dict(_leaves(json.loads(json.dumps({"sampling": _values(Sampling())}))))
    old, new = neutral | dict(_leaves(before)), neutral | dict(_leaves(after))
    return [
        f"{name} was {_shown(old.get(name))}, and is now {_shown(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def _values(sampling: Sampling) -> dict[str, Any]:
    return {
        name: value for name, value in vars(sampling).items() if name != "extra"
    } | sampling.extra


def _extension(extension: Extension) -> dict[str, str]:
    """Its settings may hold a secret."""
    code = _content(extension.manifest.folder.glob("*.py"))
    return {"code": code, "settings": _digest(dict(extension.settings))}


def _content(files: Iterable[Path]) -> str:
    digests = []
    for path in sorted(set(files)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return _digest(digests)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _leaves(section: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _shown(value: Any) -> str:
    text = "absent" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
