"""In the sandbox: Jinja, with the variables and filters that Transformers gives a template."""

import functools
import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

MAX_PRODUCT = 2**26  # items of a repeated text or list, or bits of a power


def run(source: str, variables: dict[str, Any], now: str, room: int) -> tuple[str, str]:
    clock, pieces = datetime.fromisoformat(now), []
    try:
        for piece in _compiled(source).generate(variables, strftime_now=clock.strftime):
            if (room := room - len(piece)) < 0:
                return "too long", ""
            pieces.append(piece)
    except MemoryError:
        raise
    except TemplateSyntaxError as error:
        return "refused", f"line {error.lineno}: {str(error.message)[:500]}"
    except Exception as error:  # a template is a program, and can raise anything
        return "refused", str(error)[:500] or type(error).__name__
    return "text", "".join(pieces)


@functools.lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    environment = _Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    if source.rstrip().endswith("%}"):  # blank lines that an editor left would begin the reply
        source = source.rstrip()
    return environment.from_string(source, {"raise_exception": _raise_exception})


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """The plainest ways to fill the memory, for the systems that do not limit it."""
        if _result_size(operator, left, right) > MAX_PRODUCT:
            raise MemoryError
        return super().call_binop(context, operator, left, right)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Gemma 4 reads a flag once for each pair of messages, and Jinja's checks are slow."""
        if type(obj) is Namespace and type(flag := getattr(obj, attribute, None)) is bool:
            return flag
        return super().getattr(obj, attribute)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        # Jinja would print nothing here and go on, which hides the attempt.
        raise SecurityError(f"it reaches for {attribute!r}, which is unsafe")


def _result_size(operator: str, left: Any, right: Any) -> int:
    sizes = [len(side) for side in (left, right) if isinstance(side, (str, list, tuple))]
    numbers = [side for side in (left, right) if isinstance(side, int)]
    if operator == "**" and len(numbers) == 2:
        return numbers[0].bit_length() * numbers[1]
    return sizes[0] * numbers[0] if sizes and numbers else 0


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes for HTML and sorts keys; models were trained on neither.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
