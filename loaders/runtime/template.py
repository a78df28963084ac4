"""Renders a chat template, in the one sandbox that all of a worker's templates share."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from loaders.protocol import Message, well_formed
from loaders.sandbox import templates
from loaders.sandbox.process import shared_sandbox


class ChatTemplate:
    """Its variables must be JSON."""

    def __init__(
        self, source: str, bos_token: str = "", eos_token: str = "", **variables: object
    ) -> None:
        self._source, self.now = source, datetime.now()
        self._variables = variables | {"bos_token": bos_token, "eos_token": eos_token}

    def render(
        self, messages: Sequence[Message], *, open_reply: bool = True, **variables: Any
    ) -> str:
        """The prompt. With `open_reply` it ends where the assistant's next turn begins."""
        turns = [{"role": each.role, "content": each.content} for each in messages]
        return self.render_turns(turns, None, open_reply=open_reply, **variables)

    def render_turns(
        self,
        turns: list[dict[str, Any]],
        tools: list[dict[str, Any]] | None,
        *,
        open_reply: bool = True,
        **variables: Any,
    ) -> str:
        """The same, of messages and tools in the shape that templates read."""
        variables |= {"messages": turns, "tools": tools, "documents": None}
        variables |= {"add_generation_prompt": open_reply}
        text = templates.render(
            shared_sandbox(), self._source, self._variables | variables, self.now
        )
        return well_formed(text)
