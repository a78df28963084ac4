"""The parts of a request, as Anthropic's clients write them. Any other is refused by name."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from modules.api.bodies import Body, Items


class Part(Body):
    model_config = ConfigDict(extra="forbid")


class Cacheable(Part):
    cache_control: dict[str, Any] | None = None
    """Prompts are reused with or without it. With it, the usage says how much was."""


def _only(*kinds: str) -> BeforeValidator:
    def check(part: Any) -> Any:
        if isinstance(part, dict) and (kind := part.get("type")) and kind not in kinds:
            raise ValueError(f"The type {kind} is not supported here, only {', '.join(kinds)}")
        return part

    return BeforeValidator(check)


_BY_TYPE = Field(discriminator="type")


class TextBlock(Cacheable):
    type: Literal["text"]
    text: str
    citations: list[Any] = Field(default=[], max_length=0)
    """Only an empty list, which coding agents send."""


class ThinkingBlock(Cacheable):
    type: Literal["thinking"]
    thinking: str
    signature: str = ""


class RedactedBlock(Cacheable):
    """Another provider's reasoning, which no model here can read."""

    type: Literal["redacted_thinking"]
    data: str


class DirectCaller(Part):
    type: Literal["direct"]


class ToolUseBlock(Cacheable):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]
    caller: DirectCaller | None = None


class ToolReference(Cacheable):
    type: Literal["tool_reference"]
    tool_name: str


ResultBlock = Annotated[TextBlock | ToolReference, _BY_TYPE, _only("text", "tool_reference")]


class ToolResultBlock(Cacheable):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Items[ResultBlock] | str = ""
    is_error: bool = False
    status: Literal["completed", "failed"] | None = None


Block = TextBlock | ThinkingBlock | RedactedBlock | ToolUseBlock | ToolResultBlock
_KINDS = "text", "thinking", "redacted_thinking", "tool_use", "tool_result"


class Turn(Part):
    role: Literal["user", "assistant", "system"]
    content: Items[Annotated[Block, _BY_TYPE, _only(*_KINDS)]] | str

    @property
    def blocks(self) -> list[Block]:
        content = self.content
        return [TextBlock(type="text", text=content)] if isinstance(content, str) else content


class CustomTool(Cacheable):
    type: Literal["custom"] = "custom"
    name: str
    description: str = ""
    input_schema: dict[str, Any]
    input_examples: Items[dict[str, Any]] = Field(default_factory=list)
    """They are added to the description."""
    strict: bool = False
    """Hold its input to the schema, even in a call that is not forced."""
    defer_loading: bool = False
    """Offer it only once a tool_reference has named it."""
    allowed_callers: Items[Literal["direct"]] | None = None
    eager_input_streaming: bool = False
    """It has no effect: a call is sent once it is whole."""


OwnTool = Annotated[CustomTool, _only("custom")]  # Anthropic's own tools come with no schema


class ToolChoice(Part):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Part):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Annotated[int, Field(ge=1)] | None = None
    """The reasoning is ended after this many tokens."""
    display: Literal["summarized", "omitted"] = "summarized"
    """With summarized, the reasoning is sent whole."""


KnownThinking = Annotated[Thinking, _only("enabled", "adaptive", "disabled")]


class JsonFormat(Part):
    type: Literal["json_schema"]
    schema_: dict[str, Any] = Field(alias="schema")


class OutputConfig(Part):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    """How hard a model with levels of reasoning thinks."""
    format: JsonFormat | None = None


class KeepThinking(Part):
    type: Literal["clear_thinking_20251015"]
    keep: Literal["all"] | dict[Literal["type"], Literal["all"]] = "all"


class ContextManagement(Part):
    """Only the edit that removes nothing, which coding agents send."""

    edits: Items[Annotated[KeepThinking, _only("clear_thinking_20251015")]] | None = None
