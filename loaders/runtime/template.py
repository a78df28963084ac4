"""Renders a chat template. Templates come with downloaded models, so they run in a sandbox."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from types import FrameType
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from loaders.errors import LoadstoneError
from loaders.protocol import Message

TIME_LIMIT_SECONDS = 3
ADDED_TEXT_LIMIT = 1_000_000  # characters that a template may add to the messages


class ChatTemplate:
    """A compiled template, with the variables and filters that Transformers gives one."""

    def __init__(
        self, source: str, bos_token: str = "", eos_token: str = "", **variables: object
    ) -> None:
        self._sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        self.now = datetime.now()
        self._sandbox.filters["tojson"] = _to_json
        self._sandbox.globals.update(
            variables,
            bos_token=bos_token,
            eos_token=eos_token,
            raise_exception=_raise_exception,
            strftime_now=lambda pattern: self.now.strftime(pattern),
        )
        try:
            self._template = self._sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise _failure(f"line {error.lineno}: {error.message}") from error

    def render(
        self, messages: Sequence[Message], *, open_reply: bool = True, **variables: Any
    ) -> str:
        """The prompt. With `open_reply` it ends where the assistant's next turn begins."""
        turns = [{"role": each.role, "content": each.content} for each in messages]
        return self.render_turns(turns, None, open_reply=open_reply, **variables)

    def render_turns(
        self,
        turns: list[dict[str, Any]],
        tools: list[dict[str, Any]] | None,
        *,
        open_reply: bool = True,
        **variables: Any,
    ) -> str:
        """The same, of messages and tools in the shape that templates read."""
        given = sum(len(str(value)) for turn in turns for value in turn.values())
        room = ADDED_TEXT_LIMIT + 2 * given + 8 * len(str(tools))  # tools may be indented
        self._sandbox.size_limit = room
        pieces = []
        try:
            with _time_limit():
                for piece in self._template.generate(
                    messages=turns,
                    add_generation_prompt=open_reply,
                    tools=tools,
                    documents=None,
                    **variables,
                ):
                    room -= len(piece)
                    if room < 0:
                        raise SecurityError("it writes too much text")
                    pieces.append(piece)
        except Exception as error:  # a template is a program, and can raise anything
            raise _failure(str(error) or type(error).__name__) from error
        return "".join(pieces)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**"})
    size_limit = ADDED_TEXT_LIMIT

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if _result_size(operator, left, right) > self.size_limit:
            raise SecurityError("it builds a value that is too large")
        return super().call_binop(context, operator, left, right)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        # Jinja would print nothing here and go on, which hides the attempt.
        raise SecurityError(f"it reaches for {attribute!r}, which is unsafe")


def _result_size(operator: str, left: Any, right: Any) -> int:
    """About how long the result would be, in items or bits, without computing it."""
    sizes = [len(side) for side in (left, right) if isinstance(side, (str, list, tuple))]
    numbers = [side for side in (left, right) if isinstance(side, int)]
    if operator == "**" and len(numbers) == 2:
        return numbers[0].bit_length() * numbers[1]
    if operator == "*" and sizes and numbers:
        return sizes[0] * numbers[0]
    return sum(sizes) + sum(number.bit_length() for number in numbers)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@contextmanager
def _time_limit() -> Iterator[None]:
    """Checks the clock at each line of template code: an empty loop calls nothing else of ours."""
    deadline = time.monotonic() + TIME_LIMIT_SECONDS

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename != "<template>":
            return None
        if time.monotonic() > deadline:
            raise SecurityError(f"it ran for more than {TIME_LIMIT_SECONDS} seconds")
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes for HTML and sorts keys; models were trained on neither.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _failure(cause: str) -> LoadstoneError:
    return LoadstoneError(f"The chat template failed: {cause}", "invalid_template")
