"""Renders a chat template in a sandbox. Standard library only."""

from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sandbox.process import Overrun, Sandbox

MAX_SOURCE = 256_000  # characters; the longest real templates have about 20,000
MAX_ADDED = 1_000_000  # characters that a template may add to what it is given


class TemplateRefusal(LoadstoneError):
    """The template fails on these messages, within its limits. It may take others."""


def render(sandbox: Sandbox, source: str, variables: Mapping[str, Any], now: datetime) -> str:
    if len(source) > MAX_SOURCE:
        raise _failure(f"it is longer than {MAX_SOURCE:,} characters")
    # Tools may be indented, and a message may be both escaped and repeated.
    given = 2 * len(str(variables.get("messages"))) + 8 * len(str(variables.get("tools")))
    try:
        outcome, text = sandbox.run(
            "loaders.sandbox.jinja", source, variables, now.isoformat(), MAX_ADDED + given
        )
    except Overrun as error:
        raise _failure(str(error)) from error
    if outcome == "refused":
        raise _failure(text, TemplateRefusal)
    if outcome == "too long":
        raise _failure(f"it adds more than {MAX_ADDED:,} characters to the chat")
    return str(text)


def check_limits(source: str) -> None:
    """For a template that a server will run, with no limits: raises if one question passes ours."""
    question = {"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True}
    with closing(Sandbox()) as sandbox, suppress(TemplateRefusal):
        render(sandbox, source, question | {"bos_token": "", "eos_token": ""}, datetime.now())


def _failure(cause: str, kind: type[LoadstoneError] = LoadstoneError) -> LoadstoneError:
    return kind(f"The chat template failed: {cause}", "invalid_template")
