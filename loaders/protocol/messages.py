"""A conversation's messages and tools, and what both processes ask of them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: str = "{}"  # a JSON schema
    strict: bool = False  # its arguments are held to the schema, even in a call that is not forced


@dataclass(frozen=True)
class ToolCall:
    """A part of a message, and the event for one whole call."""

    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class Toolbox:
    tools: tuple[Tool, ...]
    choice: str = "auto"  # or none, or required
    only: tuple[str, ...] = ()  # the names that may be called, if not all
    parallel: bool = True  # a reply may hold several calls


@dataclass(frozen=True)
class Message:
    role: str  # system, user, assistant or tool
    content: str
    optional: bool = False  # left out before any turn is, when a chat outgrows the context
    name: str = ""  # the speaker's, or the tool's
    reasoning: str = ""  # an assistant's, for the templates that keep it between calls
    calls: tuple[ToolCall, ...] = ()  # an assistant's
    call_id: str = ""  # which call a tool answers


def well_formed(text: str) -> str:
    """JSON can carry half a surrogate pair, which no tokenizer or database takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count_opening_system(messages: Sequence[Message]) -> int:
    others = (index for index, message in enumerate(messages) if message.role != "system")
    return next(others, len(messages))


def before_results(messages: Sequence[Message], index: int) -> int:
    """The place itself, or the call's if it is among that call's results."""
    while 0 < index < len(messages) and messages[index].role == "tool":
        index -= 1
    return index


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the start that two texts, or two lists of tokens, have in common."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
