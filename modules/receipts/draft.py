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
        written = Written.of([*self._events, done])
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
        request = replace(self.request, extensions=(), now=self._accepted.now)
        request = replace(request, owner="", is_ahead=False)  # so that a replay is no chat's
        if not (dropped := self._accepted.dropped_messages):
            return request
        needed = [message for message in request.messages if not message.optional]
        opening, prompt = count_opening_system(needed), self._accepted.prompt
        kept = (*needed[:opening], *needed[opening + dropped :])
        # Trimmed a second time, it could lose more. Its reasoning may have given way too.
        thought = "" if prompt and request.thought.strip() not in prompt else request.thought
        return replace(request, messages=kept, thought=thought, trim=False)
