"""Tells the model of its tools where the template would not, or would tell only a part."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from loaders.protocol import Message, Tool, ToolCall
from loaders.runtime.tools.learning import Habits
from loaders.runtime.tools.schemas import as_json, properties
from loaders.runtime.tools.turns import definition_of

EXAMPLE = ToolCall("", "tool_name", '{"argument_name": "value"}')
_NO_PARAMETERS = '{"type": "object", "properties": {}}'
_SUFFIX = "probesuffix"
_UNSAID = ("type", "required", "additionalProperties", "title", "$schema")  # or said otherwise


def instructions(tools: Sequence[Tool], example: str) -> Message:
    listed = "\n".join(as_json(definition_of(tool)["function"]) for tool in tools)
    return Message(
        "system",
        f"You can call these tools. The parameters of each are a JSON schema.\n\n{listed}\n\n"
        f"To call a tool, write this and then wait for its result:\n\n{example}\n\n"
        "If no tool is needed, answer as usual.",
    )


def in_full(habits: Habits, tool: Tool) -> Tool:
    """With its schema in its description, if the template refuses it or leaves some of it out."""

    def shown(schema: Any) -> str:
        return habits.render([Message("user", "Hi")], replace(tool, parameters=as_json(schema)))

    schema = json.loads(tool.parameters)
    text = shown(schema)
    if "".join(tool.parameters.split()) in "".join(text.split()):
        return tool
    # Some skip a property that is named like a keyword, and so show more once it is renamed.
    is_whole = text and len(shown(_renamed(schema)).replace(_SUFFIX, "")) == len(text)
    if is_whole and all(word in text for word in _words(schema)):
        return tool
    description = f"{tool.description} Its parameters, as a JSON schema: {tool.parameters}"
    parameters = tool.parameters if text else _NO_PARAMETERS
    return replace(tool, description=description.lstrip(), parameters=parameters)


def _words(value: Any) -> Iterator[str]:
    """The names, descriptions, choices and limits in a schema."""
    if isinstance(value, list):
        for each in value:
            yield from _words(each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key == "properties" and isinstance(each, dict):
                yield from each
                yield from _words([*each.values()])
            elif key not in _UNSAID:
                yield from [key] if isinstance(each, (int, float)) else _words(each)
    elif value is not None:
        yield value if isinstance(value, str) else as_json(value)


def _renamed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    result = {key: _renamed(each) for key, each in value.items()}
    if named := properties(value):
        result["properties"] = {key + _SUFFIX: _renamed(each) for key, each in named.items()}
        if isinstance(required := value.get("required"), list):
            result["required"] = [f"{key}{_SUFFIX}" for key in required]
    return result
