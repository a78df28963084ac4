"""Puts calls and their results in the order and the shape that templates expect."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaders.protocol import Message, Tool, ToolCall
from loaders.runtime.tools.syntax import in_our_syntax

Turn = dict[str, Any]

NO_RESULT = "No result was given."


def paired(messages: Sequence[Message]) -> list[Message]:
    """Each call's result comes straight after it, in the calls' order, as templates assume.

    A result that answers no call becomes the user's text.
    """
    result: list[Message] = []
    taken: set[int] = set()
    for index, message in enumerate(messages):
        if index not in taken:
            result.append(_as_text(message) if message.role == "tool" else message)
        for call in message.calls:
            answer = Message("tool", NO_RESULT)
            for at in range(index + 1, len(messages)):
                if messages[at].calls:
                    break
                is_answer = messages[at].role == "tool" and messages[at].call_id in ("", call.id)
                if is_answer and at not in taken:
                    answer = messages[at]
                    taken.add(at)
                    break
            result.append(replace(answer, name=call.name, call_id=call.id))
    return result


def one_at_a_time(messages: Sequence[Message]) -> list[Message]:
    """Of paired messages, for a template that takes one call in a turn."""
    result: list[Message] = []
    for index, message in enumerate(messages):
        for number, call in enumerate(message.calls):
            asking = message if number == 0 else Message("assistant", "")
            result += [replace(asking, calls=(call,)), messages[index + 1 + number]]
        if not message.calls and message.role != "tool":
            result.append(message)
    return result


def as_plain_text(messages: Sequence[Message]) -> list[Message]:
    """Of paired messages, for a template that knows nothing of calls."""
    result: list[Message] = []
    for index, message in enumerate(messages):
        if message.calls:
            calls = "\n".join(map(in_our_syntax, message.calls))
            answers = messages[index + 1 : index + 1 + len(message.calls)]
            result += [
                Message("assistant", f"{message.content}\n\n{calls}".lstrip()),
                Message("user", "\n".join(_as_text(each).content for each in answers)),
            ]
        elif message.role != "tool":
            result.append(message)
    return result


def turn_for(message: Message, blank: str | None = "") -> Turn:
    """`blank` is the content of a turn that has only calls."""
    turn: Turn = {"role": message.role, "content": message.content}
    if message.reasoning:
        turn |= dict.fromkeys(("reasoning_content", "thinking"), message.reasoning)
    if message.calls:
        turn |= {"content": message.content or blank, "tool_calls": [*map(_call, message.calls)]}
    if message.role == "tool":
        turn |= {"name": message.name, "tool_call_id": _short(message.call_id)}
    return turn


def definition_of(tool: Tool) -> Turn:
    about = {"name": tool.name, "description": tool.description}
    return {"type": "function", "function": about | {"parameters": json.loads(tool.parameters)}}


def _call(call: ToolCall) -> Turn:
    function = {"name": call.name, "arguments": json.loads(call.arguments)}
    return {"id": _short(call.id), "type": "function", "function": function}


def _short(call_id: str) -> str:
    """Some templates take only nine letters and digits, and none minds them."""
    if re.fullmatch(r"[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _as_text(result: Message) -> Message:
    return Message("user", f"<tool_response>\n{result.content}\n</tool_response>")
