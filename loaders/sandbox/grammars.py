"""In the sandbox: translates a constraint for llguidance, which then tries to compile it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from llguidance import LLMatcher
from llguidance.gbnf_to_lark import gbnf_to_lark

from loaders.runtime.tools.schemas import as_json, closed

# A string or a set of characters; a comment; a rule's name; any character.
_GBNF_PART = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^]\\])*]|#.*|[\w-]+|\.')
# An escape, or a character that needs one in llguidance's own syntax.
_GBNF_ESCAPE = re.compile(r"\\(?:x(\w{2})|u(\w{4})|U(\w{8})|.)|[\x00-\x1f&~]")
_GBNF_RENAMED = {"root": "root-rule", "start": "start-rule", ".": r"([^\n] | [\n])"}


def run(kind: str, source: str) -> tuple[str, str]:
    """The translation, or else what is wrong. `kind` is a constraint's name, or lark."""
    try:
        translated = _translated(kind, source)
        _problem(translated)  # only to see that it ends: the worker knows the tokens, and judges
    except MemoryError:
        raise
    except Exception as error:  # the GBNF converter raises plain ones
        return "", str(error) or type(error).__name__
    return translated, ""


def _problem(grammar: str) -> str:
    """On a thread, whose stack is smaller than a worker's: what passes here is safe there."""
    with ThreadPoolExecutor(1) as small:
        return small.submit(LLMatcher.validate_grammar, grammar).result()


def _translated(kind: str, source: str) -> str:
    if kind == "lark":
        return LLMatcher.grammar_from_lark(source)
    if kind == "json_schema":
        narrow = _from_schema(as_json(closed(json.loads(source))))
        # It may need properties that it does not name, as with minProperties.
        return _from_schema(source) if _problem(narrow) else narrow
    if kind == "regex":
        return LLMatcher.grammar_from_regex(source)
    # Under a root of its own, a grammar with no recursion becomes one regex. That is exact,
    # whereas llguidance lets each part of a rule match as much as it can, and never backs up.
    rules = _GBNF_PART.sub(_gbnf_part, source.lstrip("\ufeff"))
    return LLMatcher.grammar_from_lark(gbnf_to_lark(f"{rules}\nroot ::= root-rule\n"))


def _from_schema(source: str) -> str:
    """On one line: given the freedom, a small model can write white space for ever."""
    return LLMatcher.grammar_from_json_schema(
        source, {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )


def _gbnf_part(found: re.Match[str]) -> str:
    """Spells out what llguidance's converter reads otherwise than llama.cpp does."""
    part = found[0]

    def respelt(escape: re.Match[str]) -> str:
        if len(escape[0]) == 2:
            return escape[0][1] if part[0] == '"' and escape[0][1] in "[]" else escape[0]
        code = int(escape[escape.lastindex], 16) if escape.lastindex else ord(escape[0])
        return f"\\x{code:02x}" if code < 128 else chr(code)

    if part[0] in '"[':
        return _GBNF_ESCAPE.sub(respelt, part)
    return "" if part[0] == "#" else _GBNF_RENAMED.get(part, part)
