"""OpenAI's messages, and ours that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from loaders.protocol import Message, ToolCall
from modules.api.bodies import Body, Items
from modules.api.errors import invalid, unsupported


class Part(Body):
    type: str
    """Only text and refusal are supported."""
    text: str | None = None
    refusal: str | None = None
    prompt_cache_breakpoint: dict[str, Any] | None = None
    """Accepted. Every prompt is cached as far as there is room."""


class FunctionCall(Body):
    name: str
    arguments: str = "{}"


class Call(Body):
    id: str = ""
    type: str = "function"
    function: FunctionCall | None = None


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Items[Part] | None = None
    name: str = ""
    refusal: str = ""
    reasoning_content: str = ""
    """An assistant's reasoning, for the templates that keep it between tool calls."""
    tool_calls: Items[Call] = Field(default=[])
    tool_call_id: str = ""
    function_call: FunctionCall | None = None
    audio: dict[str, Any] | None = None
    """Refused."""


def conversation(messages: Sequence[ChatMessage]) -> tuple[Message, ...]:
    result: list[Message] = []
    calls: dict[tuple[str, str], ToolCall] = {}  # the latest, by its id and by its name
    for number, message in enumerate(messages):
        place = f"messages[{number}]"
        if message.audio:
            raise unsupported(f"{place}.audio", "Send only text.")
        text, own_calls = _text(message, place), _calls(message, number)
        if message.role in ("tool", "function"):
            result.append(_result(message, text, calls, place))
            continue
        role = "system" if message.role == "developer" else message.role
        about = {"name": message.name, "reasoning": message.reasoning_content}
        result.append(Message(role, text, optional=False, calls=own_calls, **about))
        calls |= {(key, getattr(call, key)): call for call in own_calls for key in ("id", "name")}
    return tuple(result)


def _text(message: ChatMessage, place: str) -> str:
    if isinstance(parts := message.content, list):
        return "\n".join(_words(part, f"{place}.content[{n}]") for n, part in enumerate(parts))
    if message.content is None and message.role not in ("assistant", "function"):
        raise invalid(f"{place}.content", "is required.")
    return parts or message.refusal


def _words(part: Part, place: str) -> str:
    if part.type not in ("text", "refusal"):
        raise unsupported(f"{place}.{part.type}", "A message may hold only text parts.")
    if (words := part.text if part.type == "text" else part.refusal) is None:
        raise invalid(f"{place}.{part.type}", "is required.")
    return words


def _calls(message: ChatMessage, number: int) -> tuple[ToolCall, ...]:
    legacy = [Call(function=message.function_call)] if message.function_call else []
    calls = []
    for index, call in enumerate(message.tool_calls or legacy):
        place = f"messages[{number}].tool_calls[{index}]"
        if message.role != "assistant":
            raise invalid(f"messages[{number}].role", "must be assistant, since it makes a call.")
        if call.type != "function":
            raise unsupported(f"{place}.{call.type}", "Only functions can be called.")
        if not call.function:
            raise invalid(f"{place}.function", "is required.")
        call_id = call.id or f"call_{number}_{index}"
        calls.append(ToolCall(call_id, call.function.name, call.function.arguments.strip() or "{}"))
    return tuple(calls)


def _result(
    message: ChatMessage, text: str, calls: Mapping[tuple[str, str], ToolCall], place: str
) -> Message:
    """Some templates want the call's id and others its name. A message gives only one."""
    key, given = ("id", message.tool_call_id) if message.role == "tool" else ("name", message.name)
    if not given:
        raise invalid(f"{place}.{'tool_call_id' if key == 'id' else key}", "is required.")
    # A client that shortens a conversation may have dropped the call.
    call = calls.get((key, given)) or ToolCall(message.tool_call_id, message.name, "{}")
    return Message("tool", text, name=call.name, call_id=call.id)
