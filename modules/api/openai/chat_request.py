"""The body of an OpenAI chat request. A field that cannot be honoured is refused by name."""

from typing import Any, Literal

from pydantic import Field

from loaders.protocol import Toolbox
from modules.api.bodies import MOST_MESSAGES, MOST_TOOLS, Body, Items
from modules.api.errors import invalid, unsupported
from modules.api.openai.common import MOST_RIVALS, OpenAIBody
from modules.api.openai.messages import ChatMessage, conversation
from modules.api.openai.tools import (
    Choice,
    Function,
    Named,
    ToolChoice,
    ToolDefinition,
    functions_of,
    toolbox_of,
)
from modules.chat.ask import Ask

# With the values that ask for nothing.
REFUSED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "modalities": (["text"], []),
    "moderation": (),
    "prediction": (),
    "verbosity": ("medium",),
    "web_search_options": (),
}
# They say who asks, or how OpenAI's own machines should serve it, and never change a reply.
LABELS = (
    *("metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_WORDS = {"odds": "logprobs", "toolbox": "tools", "thinking": "reasoning_effort"}
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class JsonSchema(Body):
    name: str = ""
    description: str = ""
    schema_: dict[str, Any] = Field(alias="schema")
    strict: bool = True
    """The answer is held to the schema either way."""


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema_: dict[str, Any] = Field(default={}, alias="schema")
    """With json_object, as llama.cpp's clients give it."""

    def constraint(self) -> dict[str, Any]:
        if self.type != "json_schema":
            return self.schema_ or {"type": "object"}
        if not self.json_schema:
            raise invalid("response_format.json_schema", "is required.")
        return self.json_schema.schema_ or {"type": "object"}


class ChatRequest(OpenAIBody):
    messages: Items[ChatMessage] = Field(min_length=1, max_length=MOST_MESSAGES)
    logprobs: bool = False
    """Give each token of the content with its log-probability, before any sampler."""
    top_logprobs: int = Field(default=0, ge=0, le=MOST_RIVALS)
    """And this many of the likeliest tokens at its place."""
    reasoning_effort: Effort | None = None
    """The nearest choice that the model's template has is taken."""
    response_format: ResponseFormat = ResponseFormat(type="text")
    tools: Items[ToolDefinition] = Field(default=[], max_length=MOST_TOOLS)
    tool_choice: Choice = "auto"
    parallel_tool_calls: bool = True
    functions: Items[Function] = Field(default=[], max_length=MOST_TOOLS)
    """The older form of tools. A call then comes in `function_call`."""
    function_call: Literal["none", "auto"] | Named = "auto"
    store: bool = False
    """Keep the prompt and the reply in the receipt, so that it can be replayed."""

    def ask(self) -> Ask:
        values, words = self.values(), dict(_WORDS)
        for name, harmless in REFUSED.items():
            if values.pop(name, None) not in (None, *harmless):
                raise unsupported(name)
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "needs logprobs to be true.")
        if self.response_format.type != "text":
            if values.get("json_schema"):
                raise invalid("response_format", "and json_schema are both set. Keep one.")
            values["json_schema"] = self.response_format.constraint()
            words["json_schema"] = "response_format"
        return Ask(
            "api",
            conversation(self.messages),
            self.setup("off" if self.reasoning_effort == "none" else self.reasoning_effort),
            {name: value for name, value in values.items() if name not in LABELS},
            toolbox=self._toolbox(),
            odds=self.top_logprobs if self.logprobs else None,
            only_reads=self.only_reads,
            needs_thinking=True,
            words=words,
            keeps_prompt=self.store,
        )

    def _toolbox(self) -> Toolbox | None:
        if not self.functions and self.function_call in ("none", "auto"):
            functions, params = functions_of(self.tools, "tools"), ("tools", "tool_choice")
            return toolbox_of(functions, self.tool_choice, self.parallel_tool_calls, params)
        if self.tools or self.tool_choice != "auto":
            raise invalid("functions", "and function_call cannot go with tools or tool_choice.")
        call = self.function_call
        choice = call if isinstance(call, str) else ToolChoice(function=Function(name=call.name))
        return toolbox_of(self.functions, choice, False, ("functions", "function_call"))
