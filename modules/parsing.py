"""JSON and YAML as people write them, within limits that are checked before they can hurt."""

import json
import re
from collections.abc import Iterable
from typing import Any

from loaders.errors import LoadstoneError
from modules.files import decode_text

MAX_VALUES = 2_000_000
MAX_YAML_VALUES = 500_000  # with its aliases spelled out; each costs far more than in JSON
MAX_CHARACTERS = 256 * 2**20
MAX_DEPTH = 64
MAX_DIGITS = 4_000  # Python will not print a number of many more

_LAST_COMMA = re.compile(r",?\s*[]}]")
_STARTS_AS_JSON = re.compile(r'[\s[]*\{\s*"')
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|,(?=\s*+[]}])', re.DOTALL)
_NO_BREAK = "A key has a no-break space beside it. Type a plain space there."
# Slips that YAML's own message would not explain, by the start of a line.
_SLIPS = {
    r"\w+: +(\{\{|\*|[^\"'].*: )": "Put that text in quotes.",
    r" *\t": "Indent with spaces, not tabs.",
}
# Those that it reports somewhere else, or reads as something else.
_STRAYS = {
    r"\A\s*```": "Its first line opens a Markdown code block. Delete that line, and the last.",
    r"\A\s*/[/*]": "It begins with a comment, which JSON cannot have. Delete that.",
    r"(?m)^(\xa0+\w+:|\w+:\xa0)": _NO_BREAK,
}
_TOO_DEEP = f"It is nested too deeply: more than {MAX_DEPTH} levels."
_TOO_LONG = f"It holds a number that is too long: more than {MAX_DIGITS:,} digits."
_LARGEST_NUMBER = 10**MAX_DIGITS


def parse_document(data: bytes) -> Any:
    """JSON or YAML. The error does not name the file, which the caller knows."""
    text = decode_text(data)
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise _too_large(MAX_VALUES, "values")
    try:
        document = _parse_json(text)
    except RecursionError:
        raise _refusal(_TOO_DEEP) from None
    except ValueError as error:
        problem = f"It is not valid JSON: {error}."
        if _STARTS_AS_JSON.match(text):  # YAML would read {"top_p": 0,9} as two keys
            raise _refusal(problem) from error
        document = _parse_yaml(text, problem if text.lstrip().startswith(("{", "[")) else "")
    check_size(document)
    return document


def check_size(document: Any) -> None:
    """Before it is copied or printed. What `parse_document` gives has been checked."""
    values = characters = 0
    waiting = [(document, 0)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, str | bytes):
            characters += len(value)
        elif isinstance(value, int) and abs(value) >= _LARGEST_NUMBER:
            raise _refusal(_TOO_LONG)
        elif isinstance(value, dict | list | tuple | set):
            values += len(value)
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            waiting += [(part, depth + 1) for part in parts]
        if depth > MAX_DEPTH:
            raise _refusal(_TOO_DEEP)
        if values > MAX_VALUES:
            raise _too_large(MAX_VALUES, "values")
        if characters > MAX_CHARACTERS:
            raise _too_large(MAX_CHARACTERS, "characters")


def _parse_json(text: str) -> Any:
    """A comma after the last item is forgiven."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if not _LAST_COMMA.match(text, error.pos):
            raise
    return json.loads(_STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", text), strict=False)


def _parse_yaml(text: str, json_problem: str) -> Any:
    import yaml  # slow to import, and most commands need none

    for stray, problem in _STRAYS.items():
        if re.search(stray, text):
            raise _refusal(problem)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_events(yaml.parse(text, loader))
        return yaml.load(text, loader)
    except RecursionError:  # a long chain of merges
        raise _refusal(_TOO_DEEP) from None
    except (
        yaml.YAMLError,
        ValueError,
        LookupError,
        AttributeError,
        TypeError,
        ArithmeticError,
    ) as error:
        raise _refusal(json_problem or _yaml_problem(error, text)) from error


def _check_events(events: Iterable[Any]) -> None:
    """Building a deep document overflows libyaml's stack, and merges multiply what they name."""
    import yaml

    values, anchored = 0, dict[str | None, int]()
    unfinished: list[tuple[str | None, int]] = []  # each one's anchor, and the count before it
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchored[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):  # it holds itself
                raise _refusal(_TOO_DEEP)
            values += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            if len(event.value) > MAX_DIGITS and _may_be_a_number(event.value, event.tag):
                raise _refusal(_TOO_LONG)
        if len(unfinished) > MAX_DEPTH:
            raise _refusal(_TOO_DEEP)
        if values > MAX_YAML_VALUES:
            raise _too_large(MAX_YAML_VALUES, "values, with its aliases spelled out")


def _may_be_a_number(value: str, tag: str | None) -> bool:
    """YAML reads 1:2:3 in base 60, in a time that grows with the square of its length."""
    return (tag or "").endswith((":int", ":float")) or bool(
        re.fullmatch(r"[-+\d_.]+:[\d_.:]+", value)
    )


def _yaml_problem(error: Exception, text: str) -> str:
    """Not the whole error, which quotes the line: that could hold a password."""
    cause = " ".join(str(getattr(error, "problem", error)).split())[:200].removeprefix("but ")
    if "nesting depth" in cause:  # libyaml looks ahead, and may reach its own limit first
        return _TOO_DEEP
    if not (mark := getattr(error, "problem_mark", None)):
        return f"It is not valid YAML: {cause}."
    lines = text.split("\n", mark.line + 1)[max(mark.line - 1, 0) : mark.line + 1]
    advice = [each for slip, each in _SLIPS.items() if re.match(slip, "".join(lines[-1:])[:500])]
    advice += [_NO_BREAK] * any(":\xa0" in line for line in lines)
    return " ".join([f"It is not valid YAML in line {mark.line + 1}: {cause}.", *advice])


def _too_large(limit: int, of: str) -> LoadstoneError:
    return _refusal(f"It is too large: more than {limit:,} {of}.")


def _refusal(problem: str) -> LoadstoneError:
    return LoadstoneError(problem, "bad_file")
