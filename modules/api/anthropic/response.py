"""A reply as Anthropic's message of blocks, whole or as its events."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

from loaders.protocol import Delta, Done, Event, ToolCall
from modules.api.anthropic.conversation import signature_for
from modules.api.anthropic.request import MessagesBody
from modules.api.running import Running, sse

PING_SECONDS = 10.0  # a long prompt can take minutes, and clients give up on a silent stream
_EMPTY = {"text": {"text": ""}, "thinking": {"thinking": "", "signature": ""}}

Json = dict[str, Any]


class Blocks:
    """Builds the message's content, and gives the stream's events for each addition."""

    def __init__(self, body: MessagesBody) -> None:
        self.content: list[Json] = []
        self._thinks, self._shows_thinking = body.thinks, body.thinking.display != "omitted"
        self._open = ""  # the type of the last block, until it is closed
        self._unshown = ""

    def add(self, event: Event) -> Iterator[Json]:
        match event:
            case Delta(text, reasoning):
                # A client that did not ask for it takes the first block for the answer.
                if reasoning and self._thinks:
                    self._unshown += "" if self._shows_thinking else reasoning
                    yield from self._extend("thinking", reasoning if self._shows_thinking else "")
                if text:
                    yield from self._extend("text", text)
            case ToolCall(call_id, name, arguments):
                yield from self._begin("tool_use", {"id": call_id, "name": name, "input": {}})
                self.content[-1]["input"] = json.loads(arguments)
                yield self._delta("input_json", "partial_json", arguments)
                yield from self._close()
            case Done():
                if not self.content:
                    yield from self._extend("text", "")
                yield from self._close()

    def _extend(self, kind: str, text: str) -> Iterator[Json]:
        if self._open != kind:
            yield from self._begin(kind, _EMPTY[kind])
        if text:
            self.content[-1][kind] += text
            yield self._delta(kind, kind, text)

    def _begin(self, kind: str, fields: Json) -> Iterator[Json]:
        yield from self._close()
        self._open = kind
        self.content.append({"type": kind, **fields})
        yield self._event("start", content_block={"type": kind, **fields})

    def _close(self) -> Iterator[Json]:
        if self._open == "thinking":
            self.content[-1]["signature"] = signature = signature_for(self._unshown)
            self._unshown = ""
            yield self._delta("signature", "signature", signature)
        if self._open:
            self._open = ""
            yield self._event("stop")

    def _delta(self, kind: str, field: str, value: str) -> Json:
        return self._event("delta", delta={"type": f"{kind}_delta", field: value})

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self.content) - 1, **fields}


async def whole_message(running: Running, body: MessagesBody) -> Json:
    blocks = Blocks(body)
    async for _, event in running:
        list(blocks.add(event))
    done = running.finished[0]
    ending = {"content": blocks.content, **_stop(done, body), "usage": _usage(done, body)}
    return _opening(running) | ending | running.tail()


async def message_events(running: Running, body: MessagesBody) -> AsyncIterator[str]:
    yield _line({"type": "message_start", "message": _opening(running)})
    blocks = Blocks(body)
    async for event in _with_pauses(running):
        for each in blocks.add(event) if event else [{"type": "ping"}]:
            yield _line(each)
    done = running.finished[0]
    ending = {"type": "message_delta", "delta": _stop(done, body), "usage": _usage(done, body)}
    yield _line(ending | running.tail())
    yield _line({"type": "message_stop"})


async def _with_pauses(running: Running) -> AsyncIterator[Event | None]:
    """None comes every so often, whether or not the events between have had anything to show."""
    events, loop = aiter(running), asyncio.get_running_loop()
    due = loop.time() + PING_SECONDS
    while not running.finished:
        arrival = asyncio.ensure_future(anext(events))
        try:
            while not arrival.done():
                await asyncio.wait([arrival], timeout=due - loop.time())
                if loop.time() >= due:
                    due = loop.time() + PING_SECONDS
                    yield None
        finally:
            arrival.cancel()
        yield arrival.result()[1]


def _line(event: Json) -> str:
    return sse(event, event["type"])


def _opening(running: Running) -> Json:
    return {
        **running.head("msg_"),
        "type": "message",
        "role": "assistant",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _counts(running.accepted[0].prompt_tokens, cached=0, written=0),
    }


def _stop(done: Done, body: MessagesBody) -> Json:
    if done.finish_reason == "length":
        is_full = done.completion_tokens < body.max_tokens
        reason = "model_context_window_exceeded" if is_full else "max_tokens"
    elif done.finish_reason == "tool_calls":
        reason = "tool_use"
    else:
        reason = "stop_sequence" if done.stopped_at else "end_turn"
    sequence = done.stopped_at if reason == "stop_sequence" else None
    return {"stop_reason": reason, "stop_sequence": sequence}


def _usage(done: Done, body: MessagesBody) -> Json:
    """A client that knows nothing of caching takes input_tokens for the whole prompt."""
    cached = done.cached_tokens if body.asks_for_caching else 0
    details = {"output_tokens_details": {"thinking_tokens": done.reasoning_tokens}}
    return _counts(done.prompt_tokens, cached, done.completion_tokens) | details


def _counts(prompt: int, cached: int, written: int) -> Json:
    return {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": written,
    }
