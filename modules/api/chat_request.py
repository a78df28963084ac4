"""Reads the body of an OpenAI chat request. A field that cannot be honoured is refused by name."""

import json
from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from modules.chat.chats import Setup
from modules.chat.replies import Ask

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# Fields that would change the reply, with the values that ask for nothing. So does an empty one.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": (),
    "tool_choice": ("none", "auto"),
    "functions": (),
    "function_call": ("none", "auto"),
    "logprobs": (),
    "top_logprobs": (),
    "modalities": (["text"],),
    "audio": (),
}


@dataclass(frozen=True)
class ChatRequest:
    model: str
    ask: Ask
    stream: bool
    stream_usage: bool


def parse_chat_request(data: bytes) -> ChatRequest:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _invalid(f"The body is not valid JSON: {error}") from error
    if not isinstance(body, dict):
        raise _invalid("The body must be a JSON object.")
    for name, harmless in UNSUPPORTED.items():
        if body.get(name) and body[name] not in harmless:
            raise LoadstoneError(f"{name} is not supported.", "unsupported_parameter")
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise _invalid("messages must be a list of at least one message.")
    setup = Setup(*(_optional(body, name, str) for name in ("character", "persona", "preset")))
    conversation = tuple(_message(*pair) for pair in enumerate(messages))
    return ChatRequest(
        model=_optional(body, "model", str) or "",
        ask=Ask("api", conversation, setup, _sampler_values(body)),
        stream=bool(_optional(body, "stream", bool)),
        stream_usage=bool((_optional(body, "stream_options", dict) or {}).get("include_usage")),
    )


def _sampler_values(body: dict[str, Any]) -> dict[str, Any]:
    values = dict(body)
    if isinstance(body.get("stop"), str):  # exactly that text, even if it is in quotation marks
        values["stop"] = [body["stop"]]
    if schema := _schema(_optional(body, "response_format", dict) or {"type": "text"}):
        if body.get("json_schema"):
            raise _invalid("response_format and json_schema are both set. Keep one.")
        values["json_schema"] = schema
    return values


def _schema(response_format: dict[str, Any]) -> dict[str, Any] | None:
    """llama.cpp's clients give a schema with json_object too."""
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} | {
            "type": "json_object",
            "schema": dict(schema),
        }:
            return schema or {"type": "object"}
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema"}:
            raise _invalid("response_format.json_schema.schema must be an object.")
    raise _invalid("response_format.type must be text, json_object or json_schema.")


def _message(index: int, message: Any) -> Message:
    place = f"messages[{index}]"
    if not isinstance(message, dict) or str(message.get("role")) not in ROLES:
        raise _invalid(f"{place}.role must be one of {', '.join(ROLES)}.")
    if message.get("tool_calls"):
        raise LoadstoneError(f"{place}.tool_calls is not supported.", "unsupported_parameter")
    role, content = ROLES[message["role"]], message.get("content")
    if content is None and role == "assistant":
        content = ""
    if isinstance(content, list):
        content = "\n".join(_text_of(part, place) for part in content)
    if not isinstance(content, str):
        raise _invalid(f"{place}.content must be text, or a list of text parts.")
    return Message(role, content)


def _text_of(part: Any, place: str) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
    raise LoadstoneError(f"{place}.content may hold only text parts.", "unsupported_parameter")


def _optional(body: dict[str, Any], name: str, kind: type) -> Any:
    value = body.get(name)
    if value is not None and not isinstance(value, kind):
        expected = {str: "text", bool: "true or false", dict: "an object"}[kind]
        raise _invalid(f"{name} must be {expected}.")
    return value


def _invalid(message: str) -> LoadstoneError:
    return LoadstoneError(message, "invalid_request")
