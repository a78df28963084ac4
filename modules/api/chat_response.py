"""Sends a reply's events as an OpenAI chat completion, whole or streamed."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Done, Event
from modules.api.chat_request import ChatRequest
from modules.api.errors import error_body, error_response
from modules.chat.reply import Reply

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]


class ChatResponse(Response):
    """The reply is cancelled as soon as the client leaves, streamed or not."""

    def __init__(self, request: ChatRequest, reply: Reply) -> None:
        super().__init__()
        self._request, self._events = request, reply
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": reply.loaded.model.name,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._cancel_on_disconnect(receive))
        events = aiter(self._events)
        try:
            await anext(events)  # accepted, or refused while there is still a status to give
            if self._request.stream:
                await self._stream(events, send)
            else:
                await JSONResponse(await self._whole(events))(scope, receive, send)
        except LoadstoneError as error:
            await error_response(error)(scope, receive, send)
        finally:
            watcher.cancel()
            self._events.cancel()

    async def _cancel_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._events.cancel()

    async def _whole(self, events: AsyncIterator[Event]) -> dict[str, Any]:
        *deltas, done = [event async for event in events]
        assert isinstance(done, Done)
        text = "".join(delta.text for delta in deltas if isinstance(delta, Delta))
        reasoning = "".join(delta.reasoning for delta in deltas if isinstance(delta, Delta))
        message = {"role": "assistant", "content": text, **_fields(Delta(reasoning=reasoning))}
        choice = {"index": 0, "message": message, "finish_reason": done.finish_reason}
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(done),
        }

    async def _stream(self, events: AsyncIterator[Event], send: Send) -> None:
        async def write(data: str, more: bool = True) -> None:
            body = f"data: {data}\n\n".encode()
            await send({"type": "http.response.body", "body": body, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(self._chunk({"role": "assistant", "content": ""}))
        try:
            async for event in events:
                if isinstance(event, Delta):
                    await write(self._chunk(_fields(event)))
                elif isinstance(event, Done):
                    await write(self._chunk({}, event.finish_reason))
                    if self._request.stream_usage:
                        await write(self._chunk(None, usage=_usage(event)))
        except LoadstoneError as error:
            await write(json.dumps(error_body(error)))
        await write("[DONE]", more=False)

    def _chunk(self, delta: dict[str, str] | None, finish: str | None = None, **extra: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return json.dumps(
            {**self._head, "object": "chat.completion.chunk", "choices": choices, **extra}
        )


def _fields(delta: Delta) -> dict[str, str]:
    fields = {"content": delta.text, "reasoning_content": delta.reasoning}
    return {name: text for name, text in fields.items() if text}


def _usage(done: Done) -> dict[str, Any]:
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.completion_tokens,
        "total_tokens": done.prompt_tokens + done.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": done.cached_tokens},
    }
