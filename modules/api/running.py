"""The replies to one request while they are written, for a protocol to send whole or streamed."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Odds, ToolCall
from modules.api.errors import error_body, is_anthropic
from modules.chat.reply import Reply
from modules.progress import Cancelled

# For a route's `responses`.
WHOLE_OR_STREAMED: dict[int | str, dict[str, Any]] = {
    200: {"description": "The reply, whole or streamed.", "content": {"text/event-stream": {}}}
}


@dataclass(frozen=True)
class Whole:
    """One finished reply."""

    text: str
    reasoning: str
    calls: list[ToolCall]
    odds: list[Odds]
    done: Done


class Running:
    """Iterating gives each event after `Accepted`, with the number of its reply.

    A failure of any reply is raised, and so is a cancellation.
    """

    def __init__(
        self, replies: Sequence[Reply], path: str, on_done: Callable[[str, Done | None], None]
    ) -> None:
        self.replies, self._path, self._on_done = replies, path, on_done
        self.model = replies[0].loaded.model.name
        self.accepted: dict[int, Accepted] = {}
        self.finished: dict[int, Done] = {}
        self.warnings: list[str] = []  # about the request itself
        self.has_begun = False
        self._id, self.created = uuid.uuid4().hex, int(time.time())
        self._verdicts: asyncio.Queue[Exception | None] = asyncio.Queue()  # None accepts a reply
        self._arrivals: asyncio.Queue[tuple[int, Event] | Exception] = asyncio.Queue()
        self._readers: list[asyncio.Task[None]] = []

    def head(self, id_prefix: str) -> dict[str, Any]:
        """What every protocol's response opens with."""
        return {"id": id_prefix + self._id, "model": self.model}

    def tail(self) -> dict[str, Any]:
        """What every protocol's response, or the event that ends it, gains once it is known."""
        warnings = self.warnings + [w for done in self.finished.values() for w in done.warnings]
        receipts = [reply.receipt.id for reply in self.replies if reply.receipt]
        fields = {"warnings": list(dict.fromkeys(warnings)), "receipts": receipts}
        return {name: values for name, values in fields.items() if values}

    def cancel(self) -> None:
        self._fail(Cancelled("The request"))  # at once, though the model may be deep in a step
        for reply in self.replies:
            reply.cancel()

    async def wait_until_accepted(self) -> None:
        self._readers = [asyncio.create_task(self._read(n)) for n in range(len(self.replies))]
        while len(self.accepted) < len(self.replies):
            if error := await self._verdicts.get():
                raise error

    async def __aiter__(self) -> AsyncIterator[tuple[int, Event]]:
        while len(self.finished) < len(self.replies):
            if isinstance(arrival := await self._arrivals.get(), Exception):
                raise arrival
            number, event = arrival
            if isinstance(event, Done):
                self.finished[number] = event
            yield arrival

    async def whole(self) -> list[Whole]:
        events: list[list[Event]] = [[] for _ in self.replies]
        async for number, event in self:
            events[number].append(event)
        return [_joined(each, self.finished[number]) for number, each in enumerate(events)]

    def stream(self, lines: AsyncIterator[str], ending: str = "") -> Response:
        """`lines` come from `sse`. An error is the last event before `ending`."""

        async def with_errors() -> AsyncIterator[str]:
            try:
                async for line in lines:
                    yield line
            except LoadstoneError as error:
                yield sse(error_body(error, self._path), "error" * is_anthropic(self._path))
            yield ending

        return _EventStream(with_errors(), headers={"Cache-Control": "no-cache"})

    async def _read(self, number: int) -> None:
        """To the end, even when the client has left, so that every reply is counted."""
        try:
            async for event in self.replies[number]:
                if isinstance(event, Accepted):
                    self.accepted[number] = event
                    self._verdicts.put_nowait(None)
                    continue
                if isinstance(event, Done):
                    self._on_done(self.model, event)
                    if event.finish_reason == "cancelled":
                        self._fail(Cancelled("The reply"))
                        return
                self.has_begun = True
                self._arrivals.put_nowait((number, event))
        except Exception as error:
            if number in self.accepted:
                self._on_done(self.model, None)
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._verdicts.put_nowait(error)
        self._arrivals.put_nowait(error)


def sse(data: dict[str, Any], event: str = "") -> str:
    """One server-sent event."""
    return f"event: {event}\n" * bool(event) + f"data: {json.dumps(data)}\n\n"


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)  # the request's place watches for the client's leaving


def _joined(events: Sequence[Event], done: Done) -> Whole:
    deltas = [event for event in events if isinstance(event, Delta)]
    return Whole(
        text="".join(delta.text for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=[event for event in events if isinstance(event, ToolCall)],
        odds=[event for event in events if isinstance(event, Odds)],
        done=done,
    )
