"""How well a loaded model predicts a text. docs/reference/measuring.md states the method."""

import hashlib
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Odds, Progress, well_formed
from loaders.sampling import Sampling
from modules.files import decode_text, read_at_most
from modules.progress import Report
from modules.serving.backend import Backend
from modules.serving.loaded import Loaded

WINDOW = 512  # tokens, with the BOS
LARGEST_TEXT = 32 * 2**20
ONLY_READ = Sampling(max_tokens=0)


@dataclass(frozen=True)
class Text:
    name: str
    content: str

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()

    @classmethod
    def default(cls) -> "Text":
        data = Path(__file__).with_name("default_text.txt").read_bytes()
        return cls.of("Loadstone's own text", data)

    @classmethod
    def at(cls, path: Path) -> "Text":
        return cls.of(path.name, read_at_most(path, LARGEST_TEXT))

    @classmethod
    def of(cls, name: str, data: bytes) -> "Text":
        """However it was saved, the same words give the same tokens."""
        content = well_formed(decode_text(data)).replace("\r", "\n").lstrip("\ufeff").strip()
        if not content or "\0" in content or content.startswith("%PDF-"):
            fault = "is not plain text. Save it as .txt" if content else "is empty"
            raise LoadstoneError(f"{name} {fault}.", "invalid_request")
        return cls(well_formed(name), unicodedata.normalize("NFC", content))


@dataclass(frozen=True)
class Perplexity:
    value: float
    tokens: int  # that were scored
    window: int


def perplexity(loaded: Loaded, text: Text, report: Report, window: int = WINDOW) -> Perplexity:
    window = min(window, loaded.backend.capabilities.context)
    total, count = 0.0, 0
    for odds in score(loaded, text, report, window=window):
        total, count = total + (odds.logprob or 0.0), count + 1
    if not -total / count < 700:  # or it is no number
        raise LoadstoneError(f"The model finds {text.name} impossible.", "bad_logits")
    return Perplexity(math.exp(-total / count), count, window)


def score(
    loaded: Loaded, text: Text, report: Report, rivals: int = 0, window: int = WINDOW
) -> Iterator[Odds]:
    """The odds of each token but a window's first."""
    report(Progress("Scoring the text", 0.0))
    parts = windows(loaded.backend, text, window)
    for done, (tokens, first) in enumerate(parts):
        for place, odds in enumerate(_read(loaded.backend, tokens, rivals)):
            if place >= first:
                report(Progress("Scoring the text", (done + place / len(tokens)) / len(parts)))
                yield odds


def windows(backend: Backend, text: Text, window: int) -> list[tuple[tuple[int, ...], int]]:
    """The tokens of each, and the first place that is scored. They do not overlap."""
    tokens, start = backend.tokenise(text.content), opening(backend)
    if len(tokens) < 2:
        raise LoadstoneError(f"{text.name} is too short to score.", "invalid_request")
    size = min(window, backend.capabilities.context) - len(start)
    firsts = range(0, len(tokens) - 1, size)
    return [((*start, *tokens[first : first + size]), len(start) + 1) for first in firsts]


def opening(backend: Backend) -> tuple[int, ...]:
    """The BOS, if this model's texts begin with one."""
    request = Generate((), ONLY_READ, text="A", odds=0, prompt_odds=True)
    read = [each.token for each in backend.generate(request) if isinstance(each, Odds)]
    return tuple(token for token in read[: -len(backend.tokenise("A"))] if token >= 0)


def _read(backend: Backend, tokens: Sequence[int], rivals: int) -> Iterator[Odds]:
    request = Generate((), ONLY_READ, tokens=tuple(tokens), odds=rivals, prompt_odds=True)
    return (each for each in backend.generate(request) if isinstance(each, Odds) and each.in_prompt)
