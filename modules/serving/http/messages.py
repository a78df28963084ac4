"""Writes a conversation as OpenAI messages, for a chat template that we cannot see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaders.protocol import Message, ToolCall, count_opening_system

OPENING_TURN = "..."  # stands in for the user where a template will not let the assistant begin


def as_json(messages: Sequence[Message], *, is_strict: bool) -> list[dict[str, Any]]:
    """Some templates drop a late system message without a word, so it joins the user's turn.

    A strict one also has no system role, and wants turns that alternate, the user's first.
    """
    opening = 0 if is_strict else count_opening_system(messages)
    shaped: list[Message] = []
    follows_system = False
    for index, message in enumerate(messages):
        is_system = message.role == "system"
        if is_system and index >= opening:
            message = Message("user", message.content)
        if shaped and (is_strict or is_system or follows_system) and _joins(shaped[-1], message):
            text = f"{shaped[-1].content}\n\n{message.content}"
            shaped[-1] = replace(message, content=text)
        else:
            shaped.append(message)
        follows_system = is_system
    if is_strict and (not shaped or shaped[0].role != "user"):
        shaped.insert(0, Message("user", OPENING_TURN))
    return [_message(each) for each in shaped]


def _joins(first: Message, second: Message) -> bool:
    return first.role == second.role != "tool" and not first.calls


def _message(message: Message) -> dict[str, Any]:
    optional = {
        "name": message.name,
        "tool_calls": [_call(call) for call in message.calls],
        "tool_call_id": message.call_id,
        "reasoning_content": message.reasoning,
    }
    present = {name: value for name, value in optional.items() if value}
    return {"role": message.role, "content": message.content, **present}


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}
