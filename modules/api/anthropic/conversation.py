"""Turns Anthropic's turns of blocks into our messages."""

import base64
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from loaders.protocol import Message, ToolCall
from modules.api.anthropic.parts import (
    Block,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    Turn,
)
from modules.api.errors import invalid

BLOCKS_BY_ROLE = {
    "system": ("text",),
    "user": ("text", "tool_result"),
    "assistant": ("text", "thinking", "redacted_thinking", "tool_use"),
}
# Claude Code opens with this. It changes with each request, so no prompt could be reused.
BILLING_LINE = "x-anthropic-billing-header:"
SIGNATURE = "loadstone:"


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    # A last turn of the assistant's, which the reply goes on from.
    prefill: str = ""
    thought: str = ""


def read_conversation(system: str | Sequence[TextBlock], turns: Sequence[Turn]) -> Conversation:
    tools = _check(turns)
    texts = [system] if isinstance(system, str) else [block.text for block in system]
    opening = _joined([text for text in texts if not _is_billing(text)])
    messages = [Message("system", opening)] if opening else []
    for role, run in itertools.groupby(turns, key=lambda turn: turn.role):
        messages += _messages(role, [block for turn in run for block in turn.blocks], tools)
    if (last := messages[-1]).role != "assistant":
        return Conversation(tuple(messages))
    if last.calls:
        raise invalid("messages", "ends in a tool_use block. Add a user turn with its tool_result.")
    if len(messages) == 1:
        raise invalid("messages", "has only the start of a reply. Put a user turn before it.")
    return Conversation(tuple(messages[:-1]), last.content, last.reasoning)


def signature_for(unshown: str) -> str:
    """Clients send it back, so it can carry reasoning that they asked not to see."""
    return SIGNATURE + base64.b64encode(unshown.encode()).decode()


def _check(turns: Sequence[Turn]) -> dict[str, str]:
    """Returns the name of the tool in each call, by its id."""
    tools: dict[str, str] = {}
    for number, turn in enumerate(turns):
        for index, block in enumerate(turn.blocks):
            place = f"messages[{number}].content[{index}]"
            if block.type not in BLOCKS_BY_ROLE[turn.role]:
                raise invalid(place, f"is a {block.type} block, which no {turn.role} turn holds.")
            if isinstance(block, ToolUseBlock):
                tools[block.id] = block.name
            elif isinstance(block, ToolResultBlock) and block.tool_use_id not in tools:
                raise invalid(f"{place}.tool_use_id", "is not the id of an earlier tool_use block.")
    return tools


def _messages(role: str, blocks: Sequence[Block], tools: dict[str, str]) -> Iterator[Message]:
    """Templates want the results straight after their calls, so those come before any text."""
    message = Message(role, _joined([b.text for b in blocks if isinstance(b, TextBlock)]))
    results = [block for block in blocks if isinstance(block, ToolResultBlock)]
    for result in results:
        call_id = result.tool_use_id
        yield Message("tool", _result(result), name=tools[call_id], call_id=call_id)
    calls = (
        ToolCall(block.id, block.name, json.dumps(block.input))
        for block in blocks
        if isinstance(block, ToolUseBlock)
    )
    reasoning = _joined([_thought(block) for block in blocks if isinstance(block, ThinkingBlock)])
    if message.content or not results:
        yield replace(message, reasoning=reasoning, calls=tuple(calls))


def _result(block: ToolResultBlock) -> str:
    text = block.content
    if not isinstance(text, str):
        text = _joined([b.text if isinstance(b, TextBlock) else b.tool_name for b in text])
    return f"Error: {text}" if block.is_error or block.status == "failed" else text


def _thought(block: ThinkingBlock) -> str:
    if not block.thinking and block.signature.startswith(SIGNATURE):
        with suppress(ValueError):
            return base64.b64decode(block.signature.removeprefix(SIGNATURE)).decode()
    return block.thinking


def _is_billing(text: str) -> bool:
    return text.startswith(BILLING_LINE) and "\n" not in text.strip()


def _joined(texts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, texts))
