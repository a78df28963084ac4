"""Compiles a JSON schema, a regex or a GBNF grammar for one model's tokens, through llguidance.

Only a request with a constraint imports this.
"""

import copy
import functools
import re
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from loaders.errors import LoadstoneError
from loaders.hooks import Tokenizer
from loaders.runtime.sampling.candidates import Mask
from loaders.sampling import CONSTRAINTS
from loaders.sandbox.process import Overrun, shared_sandbox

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
            compiled, problem = _translated("lark" if is_lark else name, source)
        except Overrun as error:
            raise self.refusal(f"It is too complex: {error}.") from error
        if problem:
            raise self.refusal(problem)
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


@functools.lru_cache(maxsize=32)  # a client sends the same tools or schema with every request
def _translated(kind: str, source: str) -> tuple[str, str]:
    translated, problem = shared_sandbox().run("loaders.sandbox.grammars", kind, source)
    return translated, problem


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
