"""A receipt in the making."""

import secrets
import time
from dataclasses import dataclass, field, replace

from loaders.protocol import Accepted, Delta, Done, Event, Generate, ToolCall, count_opening_system
from modules.receipts.making import without_text
from modules.receipts.receipt import Making, Receipt, Texts, Written, sha256


@dataclass
class Draft:
    """Follows one reply's events. `receipt` is there once it has seen `Done`."""

    source: str
    request: Generate
    making: Making
    keeps_texts: bool
    # It begins with the time, so that a million of them are added at the end of the index.
    id: str = field(default_factory=lambda: f"{int(time.time()):08x}{secrets.token_hex(6)}")
    receipt: Receipt | None = None
    _events: list[Delta | ToolCall] = field(default_factory=list)
    _accepted: Accepted = field(default_factory=lambda: Accepted(0, 0))

    def see(self, event: Event) -> None:
        match event:
            case Accepted():
                self._accepted = event
            case Delta() | ToolCall():
                self._events.append(event)
            case Done():
                self.receipt = self._finish(event)

    def _finish(self, done: Done) -> Receipt:
        deltas = [each for each in self._events if isinstance(each, Delta)]
        written = Written(
            "".join(delta.text for delta in deltas),
            "".join(delta.reasoning for delta in deltas),
            tuple((c.name, c.arguments) for c in self._events if isinstance(c, ToolCall)),
            done.tokens,
        )
        return Receipt(
            self.id,
            round(time.time(), 3),
            self.source,
            self.making if self.keeps_texts else without_text(self.making),
            done.seed,
            sha256(self._accepted.prompt),
            written.sha256,
            done.finish_reason,
            done.prompt_tokens,
            done.cached_tokens,
            done.completion_tokens,
            Texts(self._as_read(), written) if self.keeps_texts else None,
        )

    def _as_read(self) -> Generate:
        """Without the turns that were left out, or a long chat's receipts would grow with it."""
        messages = self.request.messages
        if dropped := self._accepted.dropped_messages:
            needed = [message for message in messages if not message.optional]
            opening = count_opening_system(needed)
            messages = (*needed[:opening], *needed[opening + dropped :])
        return replace(self.request, messages=messages, extensions=(), now=self._accepted.now)
