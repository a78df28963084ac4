"""Refuses tools and calls that make no sense, and keeps the rest from spelling control tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Message, Tool, Toolbox, ToolCall
from loaders.runtime.tools.schemas import DECODER, Schema, as_json

Guard = Callable[..., str]  # `PromptFormat`'s


def callable_schemas(toolbox: Toolbox) -> dict[str, Schema]:
    """The schema of each tool that the reply may call."""
    schemas: dict[str, Schema] = {}
    for tool in toolbox.tools:
        if not tool.name or tool.name != tool.name.strip():
            raise _refusal(f"{tool.name!r} cannot be a tool's name.")
        if tool.name in schemas:
            raise _refusal(f"Two tools are named {tool.name}. Give each a name of its own.")
        schemas[tool.name] = _parameters(tool)
    if toolbox.choice not in ("auto", "none", "required"):
        raise _refusal(f"The tool choice must be auto, none or required, not {toolbox.choice!r}.")
    if unknown := [name for name in toolbox.only if name not in schemas]:
        raise _refusal(f"The tool choice names {unknown[0]}, which is not among the tools.")
    if toolbox.choice == "required" and not schemas:
        raise _refusal("A tool call is required, but there are no tools.")
    names = () if toolbox.choice == "none" else toolbox.only or schemas
    return {name: schemas[name] for name in names}


def guarded_tool(tool: Tool, guard: Guard) -> Tool:
    schema = _guarded(_parameters(tool) or {"type": "object", "properties": {}}, guard)
    return Tool(guard(tool.name, is_name=True), guard(tool.description), as_json(schema))


def guarded_message(message: Message, guard: Guard) -> Message:
    """Few templates show a speaker's name, so it goes before the text."""
    is_named = message.name and message.role != "tool"
    content = f"{message.name}: {message.content}" if is_named else message.content
    if not (message.calls or message.reasoning or message.call_id):
        return Message(message.role, guard(content))
    calls = tuple(_guarded_call(call, guard) for call in message.calls)
    reasoning = guard(message.reasoning)
    return replace(message, content=guard(content), name="", reasoning=reasoning, calls=calls)


def _guarded_call(call: ToolCall, guard: Guard) -> ToolCall:
    arguments = _object(call.arguments, f"The arguments of an earlier call of {call.name}")
    return ToolCall(call.id, guard(call.name, is_name=True), as_json(_guarded(arguments, guard)))


def _guarded(value: Any, guard: Guard) -> Any:
    if isinstance(value, dict):
        return {guard(key, is_name=True): _guarded(each, guard) for key, each in value.items()}
    if isinstance(value, list):
        return [_guarded(each, guard) for each in value]
    return guard(value) if isinstance(value, str) else value


def _parameters(tool: Tool) -> Schema:
    return _object(tool.parameters, f"The parameters of {tool.name}")


def _object(text: str, subject: str) -> dict[str, Any]:
    try:
        value = DECODER.decode(text.strip() or "{}")
        _guarded(value, lambda text, **_: text)  # too deep a one fails here
    except (ValueError, RecursionError) as error:
        raise _refusal(f"{subject} cannot be read as JSON: {error}.") from error
    if not isinstance(value, dict):
        raise _refusal(f"{subject} must be a JSON object.")
    return value


def _refusal(message: str) -> LoadstoneError:
    return LoadstoneError(message, "invalid_request")
