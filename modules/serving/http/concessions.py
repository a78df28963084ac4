"""What a request can give up, or say another way, for a provider that refuses a standard field."""

import re
from collections.abc import Set
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Generate

LENGTH, NEWER_LENGTH = "max_tokens", "max_completion_tokens"


def refused_in(error: LoadstoneError, body: dict[str, Any], request: Generate) -> set[str]:
    """The fields that the refusal names, if the request means the same without them."""
    named = set(re.findall(r"\w+", str(error))) if error.code == "invalid_request" else set()
    refused = named & _spare(body, request)
    return refused | {LENGTH} if NEWER_LENGTH in named and _can_rename(body) else refused


def conceded(body: dict[str, Any], request: Generate, refused: Set[str]) -> dict[str, Any]:
    left_out = refused & _spare(body, request)
    names = {LENGTH: NEWER_LENGTH} if LENGTH in refused and _can_rename(body) else {}
    return {names.get(name, name): value for name, value in body.items() if name not in left_out}


def _spare(body: dict[str, Any], request: Generate) -> set[str]:
    """Those that nobody asked for. Any other is sent, so that its refusal reaches the user."""
    penalties = {name for name in ("presence_penalty", "frequency_penalty") if body.get(name) == 0}
    return penalties | {"seed"} if request.is_seed_drawn and "seed" in body else penalties


def _can_rename(body: dict[str, Any]) -> bool:
    return LENGTH in body and "messages" in body  # only a chat has the newer field
