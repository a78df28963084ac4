"""Finds the first point at which two replies differ, and shows it in its context."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from loaders.protocol import shared_length
from modules.receipts.receipt import Written

Spell = Callable[[Sequence[int]], str]

BEFORE, AFTER = 80, 60  # characters of context
_WORDS = re.compile(r" ?\w{1,16}|.", re.DOTALL)  # stand in for tokens where those are unknown


@dataclass(frozen=True)
class Branch:
    first: str  # the token or word that differs; empty where this reply has ended
    rest: str  # a little of what follows


@dataclass(frozen=True)
class Divergence:
    token: int | None  # how many tokens they share, if that is known
    character: int  # how many characters
    shared: str  # the end of that text
    branches: tuple[Branch, Branch]

    @property
    def place(self) -> str:
        if self.token is None:
            return f"character {self.character + 1:,}"
        return f"token {self.token + 1:,}"

    def lines(self, labels: tuple[str, str]) -> list[str]:
        """For a terminal: a line for each reply, with what differs in brackets."""
        width = max(map(len, labels)) + 1
        return [
            f"{label + ':':<{width}} {printable(self.shared)}"
            f"[[{printable(each.first) or 'the end'}]]{printable(each.rest)}"
            for label, each in zip(labels, self.branches, strict=True)
        ]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"branches": [vars(each) for each in self.branches]}


def find_divergence(one: Written, other: Written, spell: Spell | None = None) -> Divergence | None:
    """None if their texts are the same. Give `spell` only if one tokenizer made both's tokens."""
    if one.sha256 == other.sha256:
        return None
    if spell and one.tokens and other.tokens and one.tokens != other.tokens:
        shared = shared_length(one.tokens, other.tokens)
        texts = spell(one.tokens), spell(other.tokens)
        ends = [len(spell(each.tokens[: shared + 1])) for each in (one, other)]
        # A token may be part of a character.
        before = spell(one.tokens[:shared])
        start = min(shared_length(text, before) for text in texts)
        return _at(shared, start, texts, ends)
    texts = one.whole, other.whole
    words = [_WORDS.findall(text) for text in texts]
    shared = shared_length(*words)
    start = sum(map(len, words[0][:shared]))
    return _at(None, start, texts, [sum(map(len, each[: shared + 1])) for each in words])


def _at(token: int | None, start: int, texts: Sequence[str], ends: Sequence[int]) -> Divergence:
    one, other = (
        Branch(text[start:end], text[end : end + AFTER] + "…" * (len(text) > end + AFTER))
        for text, end in zip(texts, ends, strict=True)
    )
    shared = "…" * (start > BEFORE) + texts[0][max(0, start - BEFORE) : start]
    return Divergence(token, start, shared, (one, other))


def printable(text: str) -> str:
    """A model's text could hold a terminal's control codes."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
