"""What a load test asks, and when. The same seed gives the same test."""

import itertools
import json
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.files import decode_text, read_at_most

LARGEST_FILE = 2**30  # the usual one has 640 MiB
BYTES_A_TOKEN = 4  # the server's tokenizer is not at hand
# In tokens. vLLM leaves out the conversations beyond these.
SHORTEST, LONGEST_PROMPT, LONGEST_TOGETHER = 4, 1024, 2048
WORDS = (
    "apple bell bird boat book bread bridge candle castle cat city clock cloud coat door dream "
    "field fire fish flower forest friend garden gate glass gold hill horse house island key king "
    "lake lamp letter map market moon mountain music night ocean rain river road rope salt ship "
    "snow song star stone storm street sun table tower train tree wall water wheel wind window"
).split()
_USERS, _ASSISTANTS = ("human", "user"), ("gpt", "chatgpt", "assistant", "bing", "bard")
_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class Question:
    text: str
    max_tokens: int


def synthetic(count: int, words: int, max_tokens: int, seed: int) -> list[Question]:
    """The random part comes first, so that a server's prefix cache is no help."""
    dice = random.Random(seed)
    lists = (" ".join(dice.choices(WORDS, k=words)) for _ in range(count))
    return [Question(f"{text}\n\nTell a long story about these.", max_tokens) for text in lists]


def sharegpt(path: Path, count: int, max_tokens: int | None, seed: int) -> list[Question]:
    """Conversations' first questions, each allowed the length of its recorded answer.

    Some come again if the file has too few.
    """
    text = decode_text(read_at_most(path, LARGEST_FILE))
    try:
        found = [_question(each, max_tokens) for each in _records(text)]
    except (ValueError, RecursionError) as error:
        raise LoadstoneError(f"{path} is not JSON or JSON Lines: {error}.", "bad_file") from error
    if not (questions := list(filter(None, found))):
        raise LoadstoneError(
            f'{path} has no conversation to use. Each needs "conversations": a list that opens '
            f'with {{"from": "human", "value": ...}} and then {{"from": "gpt", "value": ...}}, '
            f"each of {SHORTEST} to {LONGEST_PROMPT:,} tokens or so.",
            "bad_file",
        )
    random.Random(seed).shuffle(questions)
    return list(itertools.islice(itertools.cycle(questions), count))


def arrivals(count: int, rate: float | None, seed: int) -> list[float]:
    """Seconds from the start: a Poisson process of `rate` a second, or with none, all at once."""
    dice = random.Random(seed)
    gaps = (dice.expovariate(rate) if rate else 0.0 for _ in range(count - 1))
    return list(itertools.accumulate(gaps, initial=0.0))


def _records(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while start := _NOT_SPACE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def _question(record: Any, max_tokens: int | None) -> Question | None:
    turns = isinstance(record, dict) and (record.get("conversations") or record.get("messages"))
    spoken = [_turn(each) for each in turns] if isinstance(turns, list) else []
    for (asker, prompt), (answerer, answer) in itertools.pairwise(spoken):
        if asker in _USERS and answerer in _ASSISTANTS:
            asked, allowed = _tokens(prompt), max_tokens or _tokens(answer)
            is_too_short = asked < SHORTEST or (allowed < SHORTEST and not max_tokens)
            is_too_long = asked > LONGEST_PROMPT or asked + _tokens(answer) > LONGEST_TOGETHER
            return None if is_too_short or is_too_long else Question(well_formed(prompt), allowed)
    return None


def _turn(turn: Any) -> tuple[str, str]:
    if not isinstance(turn, dict):
        return "", ""
    speaker, text = turn.get("from") or turn.get("role"), turn.get("value") or turn.get("content")
    return str(speaker).strip().lower(), text if isinstance(text, str) else ""


def _tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_A_TOKEN)
