"""What a replay found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from modules.receipts.divergence import Divergence, Spell, find_divergence
from modules.receipts.making import Difference
from modules.receipts.receipt import Receipt, Written


@dataclass(frozen=True)
class Verdict:
    receipt: Receipt
    written: Written  # by the replay
    divergence: Divergence | None
    changes: Sequence[Difference]
    notes: Sequence[str]

    @property
    def headline(self) -> str:
        if self.divergence:
            return f"The reply differs from {self.divergence.place} on."
        if self.receipt.was_stopped:
            return "The reply is identical, as far as it went before it was stopped."
        return "The reply is identical."

    @property
    def likely_cause(self) -> str:
        """Of a divergence that no change accounts for."""
        making, cached = self.receipt.making, self.receipt.cached_tokens
        if self.changes or not self.divergence:
            return ""
        if making["model"].get("served_as"):
            return "Nothing has changed here. Its server need not give the same text for a seed."
        if making["plan"].get("deterministic"):
            return (
                "Nothing that a receipt records has changed, and the reply was deterministic. "
                "Look for an extension that uses chance or the time, or a change of GPU driver."
            )
        how = f"{cached:,} of its prompt's tokens came from the cache"
        how = how if cached else "it may have had other replies for company, or another cache"
        return (
            "Nothing has changed. The likely cause is that the reply was not made with "
            f"--deterministic: {how}, which changes the rounding."
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.receipt.id,
            "identical": not self.divergence,
            "text": self.written.text,
            "reasoning": self.written.reasoning,
            "calls": [{"name": name, "arguments": text} for name, text in self.written.calls],
            "divergence": self.divergence and self.divergence.as_json(),
            "changes": [vars(each) for each in self.changes],
            "notes": [*self.notes, *filter(None, [self.likely_cause])],
        }


def judge(
    receipt: Receipt,
    again: Written,
    spell: Spell | None,
    changes: Sequence[Difference],
    notes: Sequence[str],
) -> Verdict:
    assert receipt.texts
    first = receipt.texts.written
    if receipt.was_stopped and _begins_with(again, first):
        again = first
    return Verdict(receipt, again, find_divergence(first, again, spell), changes, notes)


def _begins_with(longer: Written, cut: Written) -> bool:
    """A stop may fall within a character or a call, so tokens are the better witness."""
    if cut.tokens and longer.tokens[: len(cut.tokens)] == cut.tokens:
        return True
    return longer.whole.startswith(cut.whole.rstrip("\ufffd"))
