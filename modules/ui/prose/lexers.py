"""A program that colours code: a line of JSON in, a line of JSON out. It ends if it takes long."""

import faulthandler
import functools
import itertools
import json
import sys
from collections.abc import Iterable
from html import escape
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, Text
from pygments.util import ClassNotFound

MAX_SECONDS = 1.0

_SPELLINGS = {"jsonc": "json", "jsonl": "json", "yml": "yaml", "cmd": "batch", "env": "bash"}
_COLOURS = {  # the first that fits
    Comment.Preproc: "keyword",
    Comment: "comment",
    Keyword.Constant: "value",
    Keyword: "keyword",
    Operator.Word: "keyword",
    String: "string",
    Literal.Scalar: "string",
    Literal: "value",
    Name.Function: "name",
    Name.Class: "name",
    Name.Decorator: "name",
    Name.Builtin: "value",
    Name.Constant: "value",
    Name.Attribute: "value",
    Name.Variable: "value",
    Name.Tag: "tag",
    Generic.Inserted: "tag",
    Generic.Deleted: "keyword",
    Generic.Heading: "name",
    Generic.Subheading: "name",
    Generic.Prompt: "comment",
}


def colour(code: str, lexer: Any) -> tuple[str, int, str] | None:
    tokens = [(kind, text) for _, kind, text in lexer.get_tokens_unprocessed(code + "\n") if text]
    if "".join(text for _, text in tokens) != code + "\n":
        return None  # what is copied must be what was written
    tokens[-1] = tokens[-1][0], tokens[-1][1][:-1]
    ends = (n for n, (kind, text) in enumerate(tokens, 1) if kind in Text and text.endswith("\n"))
    cut = max(ends, default=0)
    return _html(tokens[:cut]), sum(len(text) for _, text in tokens[:cut]), _html(tokens[cut:])


def _html(tokens: Iterable[tuple[Any, str]]) -> str:
    parts = []
    for name, run in itertools.groupby(tokens, lambda token: _colour_of(token[0])):
        text = escape("".join(text for _, text in run))
        parts.append(f'<span class="code-{name}">{text}</span>' if name and text else text)
    return "".join(parts)


@functools.cache
def _colour_of(kind: Any) -> str | None:
    return next((name for family, name in _COLOURS.items() if kind in family), None)


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Any:
    try:
        return get_lexer_by_name(_SPELLINGS.get(language, language), startinline=True)  # for PHP
    except ClassNotFound:
        return None


def main() -> None:
    for line in sys.stdin:
        code, language = json.loads(line)
        lexer = _lexer(language)
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)  # works even inside a regex
        answer = colour(code, lexer) if lexer else None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
