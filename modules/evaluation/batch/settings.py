"""All that decides a job's answers, and which changes keep it from going on."""

import json
from typing import Any

from loaders.protocol import Generate
from modules.chat.ask import Settled
from modules.chat.replies import Replies
from modules.progress import Report
from modules.receipts.making import Difference, describe_request, differences
from modules.receipts.receipt import Making, sha256
from modules.serving.loaded import Loaded

# They change no more than rounding, which only a deterministic job can count on.
_SLIGHT = ("plan.threads", "plan.speculation", "hardware.", "loadstone.")


def describe_settings(replies: Replies, settled: Settled, report: Report, loaded: Loaded) -> Making:
    """What a receipt has, and what a receipt leaves to its prompt."""
    model, cast = loaded.model, settled.cast
    request = Generate((), settled.sampling, settled.template)
    template = loaded.backend.capabilities.template_sha256
    settings = replies.ledger.describe_whole(model, loaded.plan, loaded.environment, report)
    settings |= describe_request(request, template, settled.preset, replies.extensions.active)
    settings["seed"] = job_seed(settled)
    if loaded.plan.loader.at_address:  # it has no files, and its server's name for it is here
        settings["model"]["served"] = model.facts.architecture
    if card := cast.character:
        settings["character"] = f"{card.name} {_digest(card.data)}"
    if card or cast.names_persona:
        settings["persona"] = f"{cast.persona.name} {_digest(cast.persona.description)}"
        settings["lorebooks"] = _digest(cast.lorebooks)
    return settings


def job_seed(settled: Settled) -> int:
    return max(settled.sampling.seed or 0, 0)


def changes(before: Making, after: Making) -> tuple[list[Difference], list[Difference]]:
    """Those that forbid going on, and those that deserve a warning."""
    slight = () if after["plan"]["deterministic"] else _SLIGHT
    found = differences(before, after)
    tolerated = [each for each in found if each.name.startswith(slight)]
    return [each for each in found if each not in tolerated], tolerated


def _digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True))[:16]
