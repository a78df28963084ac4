"""A finished comparison. docs/reference/formats.md has its JSON, which lasts for ever."""

import dataclasses
import statistics
from dataclasses import dataclass
from typing import Any

from modules.evaluation.compare.figures import Agreement, Surprise
from modules.receipts.divergence import Divergence
from modules.receipts.making import Difference
from modules.receipts.receipt import Making


@dataclass(frozen=True)
class Likely:
    token: str
    probability: float


@dataclass(frozen=True)
class Said:
    """One side's reply to one prompt."""

    text: str
    reasoning: str
    tokens: int
    finish_reason: str
    likely: tuple[Likely, ...]  # where the replies part, best first

    @property
    def length(self) -> int:
        """In characters, which mean the same to every tokenizer."""
        return len(self.text) + len(self.reasoning)


@dataclass(frozen=True)
class Exchange:
    prompt: str  # its last message
    replies: tuple[Said, Said]
    divergence: Divergence | None
    prompt_divergence: Divergence | None  # of what the templates made of it
    prompt_tokens: tuple[int, int]
    same_prompt: bool | None  # as the models read it; None if a server does not show that


@dataclass(frozen=True)
class Described:
    """One side, as it turned out."""

    model: str
    plan: str
    making: Making
    text: Surprise | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    kind: str  # identical, close, different or unknown
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    id: str
    time: float
    sides: tuple[Described, Described]
    differences: tuple[Difference, ...]  # from A to B
    prompts: str  # their name
    text: str
    text_sha256: str
    seed: int
    same_vocabulary: bool | None  # None if that is unknown
    same_text_tokens: bool | None
    agreement: Agreement | None
    exchanges: tuple[Exchange, ...]
    limits: tuple[str, ...]  # what could not be compared, and why
    verdict: Verdict = Verdict("unknown", ())

    @property
    def same_replies(self) -> int:
        return sum(not each.divergence for each in self.exchanges)

    @property
    def length_ratio(self) -> float:
        """B's reply over A's: the median, since one that runs on would swamp a mean."""
        lengths = ([max(1, said.length) for said in each.replies] for each in self.exchanges)
        return statistics.median(b / a for a, b in lengths)

    def as_json(self) -> dict[str, Any]:
        derived = {"same_replies": self.same_replies, "length_ratio": self.length_ratio}
        return dataclasses.asdict(self) | derived

    @staticmethod
    def from_json(stored: Any) -> "Comparison":
        from pydantic import TypeAdapter  # slow to import

        return TypeAdapter(Comparison).validate_python(stored)
