"""The body of a request to /v1/messages, and what it asks of a model."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from loaders.protocol import Tool, Toolbox
from modules.api.anthropic import parts
from modules.api.anthropic.conversation import read_conversation
from modules.api.bodies import MOST_MESSAGES, MOST_TOOLS, Items
from modules.api.errors import invalid, unsupported
from modules.api.extras import ReplyBody
from modules.chat.ask import Ask

# They need Anthropic's own servers.
UNSUPPORTED = """
    billing_policy compaction container diagnostics fallback_credit_token fallbacks inference_geo
    mcp_servers resumption server_timeout_minutes thread
""".split()
WORDS = {
    "stop": "stop_sequences",
    "json_schema": "output_config.format",
    "toolbox": "tools",
    "prefill": "a last turn of the assistant's",
    "thought": "a last turn of the assistant's",
}


class CountBody(ReplyBody):
    messages: Items[parts.Turn] = Field(min_length=1, max_length=MOST_MESSAGES)
    """If the last is the assistant's, the reply goes on from it."""
    system: Items[parts.TextBlock] | str = ""
    tools: Items[parts.OwnTool] = Field(default_factory=list, max_length=MOST_TOOLS)
    tool_choice: parts.ToolChoice = parts.ToolChoice(type="auto")
    thinking: parts.KnownThinking = parts.Thinking(type="disabled")
    output_config: parts.OutputConfig = parts.OutputConfig()
    output_format: parts.JsonFormat | None = None
    """The older name of output_config.format."""
    stop_sequences: Items[str] | None = None
    """End the reply before any of these."""
    context_management: parts.ContextManagement | None = None
    cache_control: dict[str, Any] | None = None
    """Prompts are reused with or without it. With it, the usage says how much was."""
    metadata: dict[str, Any] | None = None
    """It has no effect."""
    service_tier: Literal["auto", "standard_only"] = "auto"
    speed: Literal["standard"] = "standard"

    def ask(self) -> Ask:
        talk = read_conversation(self.system, self.messages)
        return Ask(
            "api",
            talk.messages,
            self.setup((self.output_config.effort or "on") if self.thinks else "off"),
            self._values(),
            prefill=talk.prefill,
            thought=talk.thought,
            toolbox=self._toolbox(),
            reasoning_limit=self.thinking.budget_tokens,
            words=WORDS,
        )

    @property
    def thinks(self) -> bool:
        return self.thinking.type != "disabled"

    @property
    def asks_for_caching(self) -> bool:
        system = [] if isinstance(self.system, str) else self.system
        marked: list[parts.Cacheable] = [*system, *self.tools, *self._blocks()]
        return bool(self.cache_control or any(part.cache_control for part in marked))

    def _values(self) -> dict[str, Any]:
        values = self.sampler_values()
        if refused := [name for name in UNSUPPORTED if values.get(name)]:
            raise unsupported(refused[0])
        own: dict[str, Any] = {}
        if self.stop_sequences is not None:
            own["stop"] = self.stop_sequences
        if wanted := self.output_config.format or self.output_format:
            own["json_schema"] = wanted.schema_ or {"type": "object"}
        if twice := [name for name in own if values.get(name)]:
            raise invalid(WORDS[twice[0]], f"and {twice[0]} are both set. Keep one.")
        return values | own

    def _toolbox(self) -> Toolbox | None:
        choice = self.tool_choice
        if (choice.type == "tool") != bool(choice.name):
            raise invalid("tool_choice.name", "goes with the type tool, and with no other.")
        if not self.tools and choice.type in ("auto", "none"):
            return None
        named = {b.tool_name for b in self._blocks() if isinstance(b, parts.ToolReference)}
        named.add(choice.name)
        return Toolbox(
            tuple(_tool(t) for t in self.tools if not t.defer_loading or t.name in named),
            choice.type if choice.type in ("auto", "none") else "required",
            only=(choice.name,) if choice.name else (),
            parallel=not (choice.name or choice.disable_parallel_tool_use),
        )

    def _blocks(self) -> Iterator[parts.Cacheable]:
        """With those inside tools' results."""
        for turn in self.messages:
            for block in turn.blocks:
                yield block
                if isinstance(block, parts.ToolResultBlock) and isinstance(block.content, list):
                    yield from block.content


class MessagesBody(CountBody):
    max_tokens: Annotated[int, Field(ge=0)]
    """The longest reply, with its reasoning. With 0, the prompt is only read into the cache."""

    def ask(self) -> Ask:
        return replace(super().ask(), only_reads=not self.max_tokens)

    def sampler_values(self) -> dict[str, Any]:
        return super().sampler_values() | {"max_tokens": self.max_tokens or None}


def _tool(tool: parts.CustomTool) -> Tool:
    examples = [f"Example input: {json.dumps(e, ensure_ascii=False)}" for e in tool.input_examples]
    description = "\n".join(filter(None, [tool.description, *examples]))
    return Tool(tool.name, description, json.dumps(tool.input_schema), tool.strict)
