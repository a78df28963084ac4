"""Compiles a JSON schema, a regex or a GBNF grammar for one model's tokens, through llguidance.

Only a request with a constraint imports this.
"""

import copy
import functools
import json
import re
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from llguidance.gbnf_to_lark import gbnf_to_lark

from loaders.errors import LoadstoneError
from loaders.hooks import Tokenizer
from loaders.runtime.sampling.candidates import Mask
from loaders.runtime.tools.schemas import as_json, closed
from loaders.sampling import CONSTRAINTS

# A string or a set of characters; a comment; a rule's name; any character.
_GBNF_PART = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^]\\])*]|#.*|[\w-]+|\.')
# An escape, or a character that needs one in llguidance's own syntax.
_GBNF_ESCAPE = re.compile(r"\\(?:x(\w{2})|u(\w{4})|U(\w{8})|.)|[\x00-\x1f&~]")
_GBNF_RENAMED = {"root": "root-rule", "start": "start-rule", ".": r"([^\n] | [\n])"}
# Places in llguidance's translation of a constraint, which the user has never seen.
_LISTING = re.compile(r"^(at )?\d+\(\d+\): |\n *\d+ \|.*", re.DOTALL)


class Grammar:
    """Follows one answer. `name` is the setting that holds `source`, unless that is our own."""

    def __init__(
        self, name: str, source: str, tokenizer: Tokenizer, *, is_lark: bool = False
    ) -> None:
        self.name = name
        self._tokenizer = _tokenizer_for(tokenizer)
        try:
            compiled = LLMatcher.grammar_from_lark(source) if is_lark else _compile(name, source)
        except Exception as error:  # the GBNF converter raises plain ones
            raise self.refusal(str(error)) from error
        limits = LLParserLimits(verbose_errors=False)
        self._matcher = LLMatcher(self._tokenizer, compiled, log_level=0, limits=limits)
        self.allowed()  # some faults show only now

    @property
    def is_met(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def is_finished(self) -> bool:
        """Nothing more may follow."""
        return self._matcher.is_stopped()

    @property
    def warnings(self) -> list[str]:
        return [f"{self.name}: {each}" for each in self._matcher.get_grammar_warnings()]

    def allowed(self) -> Mask:
        """Which tokens may come next. No control token is, unless the grammar names it."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        size = self._tokenizer.eos_token
        return np.unpackbits(bits, count=size, bitorder="little").view(np.bool_)

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def after(self, tokens: Sequence[int]) -> "Grammar | None":
        """A copy that has gone on by these tokens, if it allows them."""
        other = copy.copy(self)
        other._matcher = self._matcher.deep_copy()
        return other if other._matcher.try_consume_tokens([*tokens]) == len(tokens) else None

    def after_text(self, text: str) -> "Grammar | None":
        return self.after(self._tokenizer.greedy_tokenize(text))

    def begin_with(self, text: str) -> None:
        if not self._matcher.consume_tokens(self._tokenizer.greedy_tokenize(text)):
            raise self.refusal(f"It does not allow the reply's given beginning, {text[:60]!r}.")

    def _check(self) -> None:
        if self._matcher.is_error():
            raise self.refusal(self._matcher.get_error())

    def refusal(self, cause: str) -> LoadstoneError:
        cause = _LISTING.sub("", cause)
        cause = " ".join(re.sub("(?i)(root|start)[-_]rule", r"\1", cause).split())[:400]
        param = self.name if self.name in CONSTRAINTS else "toolbox"
        return LoadstoneError(f"{self.name} cannot be used. {cause}", "invalid_request", param)


def _compile(name: str, source: str) -> str:
    if name == "json_schema":
        narrow = _from_schema(as_json(closed(json.loads(source))))
        # It may need properties that it does not name, as with minProperties.
        return _from_schema(source) if LLMatcher.validate_grammar(narrow) else narrow
    if name == "regex":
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


@functools.lru_cache(maxsize=1)
def _tokenizer_for(tokenizer: Tokenizer) -> LLTokenizer:
    return _Vocabulary(tokenizer).compiled


class _Vocabulary:
    """What llguidance asks of a tokenizer.

    Its end token is one of our own, past the last: the real ones depend on the chat template.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, pieces = tokenizer, tokenizer.pieces
        self._lead = tokenizer.encode("\n")
        self.tokens = [*(piece or b"<empty>" for piece in pieces), b"<end>"]
        self.eos_token_id = len(pieces)
        empty = (token for token, piece in enumerate(pieces) if not piece)
        self.special_token_ids = sorted({*tokenizer.control_ids, *empty, self.eos_token_id})
        self.compiled = LLTokenizer(TokenizerWrapper(self))

    def __call__(self, data: bytes) -> list[int]:
        """The usual tokens for text that a grammar leaves no choice about, spelling it exactly."""
        text, pieces = data.decode(), self._tokenizer.pieces
        # SentencePiece puts a space before a text, so let it put that before something else.
        for prefix, skipped in (("", 0), ("\n", len(self._lead))):
            tokens = self._tokenizer.encode(prefix + text)[skipped:]
            is_exact = b"".join(pieces[token] for token in tokens) == data
            if is_exact and self._tokenizer.control_ids.isdisjoint(tokens):
                return tokens
        return self.compiled.greedy_tokenize(text)
