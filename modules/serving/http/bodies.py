"""Writes a `Generate` as the fields of a request, in one server's dialect."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message, Tool, Toolbox
from loaders.sampling import Sampling
from loaders.server_dialect import FIELDS_FOR_PEOPLE, OPENAI, Fields, ServerDialect
from modules.serving.http import messages as written
from modules.serving.http.refusals import UNSUPPORTED

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def check_honoured(request: Generate, dialect: ServerDialect) -> None:
    """A choice of thinking is not refused: one that a template lacks is passed over."""
    asked = {
        "role": request.role == "user",
        "prefill": is_begun(request),
        "template": request.template,
        "reasoning_limit": request.reasoning_limit is not None,
        "prompt_odds": request.prompt_odds,
    }
    for name in filter(asked.get, dialect.lacks):
        message = f"This model runs on {dialect.name}, which cannot {FIELDS_FOR_PEOPLE[name]}."
        raise LoadstoneError(message, UNSUPPORTED)


def is_begun(request: Generate) -> bool:
    return request.role == "assistant" and bool(request.prefill or request.thought)


def chat_fields(
    request: Generate, dialect: ServerDialect, thinking: Fields, *, is_strict: bool
) -> dict[str, Any]:
    """All that decides a chat's prompt. `thinking` holds values for its template."""
    messages = list(request.messages)
    if dialect is OPENAI:  # which has no field for it
        messages = [replace(each, reasoning="") for each in messages]
    fields: dict[str, Any] = {}
    if is_begun(request) or request.role == "user":
        messages.append(Message(request.role, request.prefill, reasoning=request.thought))
        fields |= dialect.continues or {}
    fields["messages"] = written.as_json(messages, is_strict=is_strict)
    if thinking:
        fields[dialect.template_values] = thinking
    return fields | (_tool_fields(request.toolbox) if request.toolbox else {})


def sampler_fields(request: Generate, dialect: ServerDialect) -> dict[str, Any]:
    """Neutral values too, or the server would put in defaults of its own."""
    running = {k: v for each in request.extensions for k, v in each.settings.items()}
    sampling, fields = replace(request.sampling, extra=running), dict[str, Any]()
    for name, sent in dialect.samplers.items():
        given = {sent: _value(sampling, name)} if isinstance(sent, str) else sent(sampling)
        for field, value in given.items():
            if isinstance(value, Mapping) and field in fields:
                fields[field] = {**fields[field], **value}
            elif not _is_empty(value):
                fields[field] = value
    return fields


def odds_fields(request: Generate, *, is_chat: bool) -> dict[str, Any]:
    if request.odds is None and not request.prompt_odds:
        return {}
    rivals = max(1, request.odds or 0)  # llama-server takes 0 to mean no odds at all
    if is_chat:
        return {"logprobs": True, "top_logprobs": rivals}
    return {"logprobs": rivals} | ({"echo": True} if request.prompt_odds else {})


def _value(sampling: Sampling, name: str) -> Any:
    return getattr(sampling, name, sampling.extra.get(name))


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping | Sequence) and not value)


def _tool_fields(toolbox: Toolbox) -> dict[str, Any]:
    """Not every server takes a choice by name, so the others are not offered at all."""
    tools = [tool for tool in toolbox.tools if not toolbox.only or tool.name in toolbox.only]
    if not tools:
        return {}
    return {
        "tools": [_tool(tool) for tool in tools],
        "tool_choice": toolbox.choice,
        "parallel_tool_calls": toolbox.parallel,
    }


def _tool(tool: Tool) -> dict[str, Any]:
    parameters = json.loads(tool.parameters) or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if tool.strict else {})}
