"""OpenAI's tools and choices among them, as a `Toolbox`."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from loaders.protocol import Tool, Toolbox
from modules.api.bodies import MOST_TOOLS, Body, Items
from modules.api.errors import invalid, unsupported


class Named(Body):
    name: str = Field(min_length=1)


class Function(Named):
    description: str = ""
    parameters: dict[str, Any] = Field(default={"type": "object", "properties": {}})
    """A JSON schema."""
    strict: bool = False
    """Hold the arguments to the schema, even in a call that is not forced."""


class ToolDefinition(Body):
    type: str = "function"
    """Only function is supported."""
    function: Function | None = None


class AllowedTools(Body):
    mode: Literal["auto", "required"]
    tools: Items[ToolDefinition] = Field(min_length=1, max_length=MOST_TOOLS)


class ToolChoice(ToolDefinition):
    type: str = "function"
    """function or allowed_tools."""
    allowed_tools: AllowedTools | None = None


Choice = Literal["none", "auto", "required"] | ToolChoice


def functions_of(tools: Sequence[ToolDefinition], param: str) -> list[Function]:
    return [_function(tool, f"{param}[{number}]") for number, tool in enumerate(tools)]


def toolbox_of(
    functions: Sequence[Function], choice: Choice, parallel: bool, params: tuple[str, str]
) -> Toolbox | None:
    """`params` are the fields that hold the functions and the choice."""
    names = [function.name for function in functions]
    if len(set(names)) < len(names):
        raise invalid(params[0], f"has more than one named {max(names, key=names.count)!r}.")
    mode, only = _chosen(choice, params[1])
    if unknown := [name for name in only if name not in names]:
        raise invalid(params[1], f"names {unknown[0]!r}, which is not in {params[0]}.")
    if not functions:
        if mode == "required":
            raise invalid(params[1], f"asks for a call, but there are no {params[0]}.")
        return None
    tools = tuple(
        Tool(each.name, each.description, json.dumps(each.parameters), each.strict)
        for each in functions
    )
    names_one = isinstance(choice, ToolChoice) and choice.type == "function"  # for one call of it
    return Toolbox(tools, mode, only, parallel and not names_one)


def _chosen(choice: Choice, param: str) -> tuple[str, tuple[str, ...]]:
    if isinstance(choice, str):
        return choice, ()
    if choice.type != "allowed_tools":
        return "required", (_function(choice, param).name,)
    if not (allowed := choice.allowed_tools):
        raise invalid(f"{param}.allowed_tools", "is required.")
    functions = functions_of(allowed.tools, f"{param}.allowed_tools.tools")
    return allowed.mode, tuple(function.name for function in functions)


def _function(tool: ToolDefinition, place: str) -> Function:
    if tool.type != "function":
        raise unsupported(f"{place}.{tool.type}", "Only functions can be tools.")
    if not tool.function:
        raise invalid(f"{place}.function", "is required.")
    return tool.function
