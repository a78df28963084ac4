"""The conversation's own routes, which only the page calls.

Gradio's queue costs too much for each token, and keeps a connection for each tab that streams.
Every answer is lines of JSON. A refusal is a line with a `problem`, as it may come mid-stream.
"""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict

from fastapi import APIRouter, Request
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.responses import Response, StreamingResponse

from loaders.protocol import Delta, well_formed
from modules.chat.attachments import MAX_BYTES
from modules.services import Services
from modules.ui.conversation.actions import Action, ask_unsent, attach, draw_prompt, perform
from modules.ui.conversation.frames import Frames, Sight
from modules.ui.conversation.receipts import draw_receipts, replay_lines
from modules.ui.failures import EXPECTED, explain

_JSON_LINES = "application/x-ndjson"


def conversation_routes(services: Services) -> APIRouter:
    router = APIRouter(prefix="/conversation")

    @router.post("/watch")
    def watch(sight: Sight) -> Response:
        return _stream(iterate_in_threadpool(iter(Frames(services, sight))))

    @router.post("/impersonate")
    def impersonate(action: Action) -> Response:
        return _stream(_turn_of_user(services, action))

    @router.post("/act")
    def act(action: Action) -> Response:
        return _answer(lambda: {"chat": perform(services, action)})

    @router.post("/ahead")
    def ahead(action: Action) -> Response:
        services.ahead.expect(action.chat, action.last, action.files)
        return _answer(dict)

    @router.post("/prompt")
    def prompt(action: Action) -> Response:
        return _answer(lambda: {"html": draw_prompt(services, action)})

    @router.post("/receipts")
    def receipts(action: Action) -> Response:
        return _answer(lambda: {"html": draw_receipts(services, action)})

    @router.post("/replay")
    def replay(action: Action) -> Response:
        return _stream(replay_lines(services, action.text))

    @router.post("/attach")
    async def take_file(request: Request, name: str, taken: int = 0) -> Response:
        data = bytearray()  # not a form, which would be spooled to the disk
        async for block in request.stream():
            data += block[: MAX_BYTES + 1 - len(data)]  # enough for the reader to refuse it
        return await run_in_threadpool(
            _answer, lambda: asdict(attach(services, name, bytes(data), taken))
        )

    return router


async def _turn_of_user(services: Services, action: Action) -> AsyncIterator[dict[str, str]]:
    """Unlike a reply it belongs to its page, and ends when that hangs up."""
    ask = await run_in_threadpool(ask_unsent, services, action.chat)
    reply = await run_in_threadpool(services.replies.impersonate, ask, well_formed(action.text))
    try:
        async for event in reply:
            if isinstance(event, Delta) and event.text:
                yield {"text": event.text}
    finally:
        reply.cancel()


def _answer(make: Callable[[], object]) -> Response:
    try:
        return Response(_line(make()), media_type=_JSON_LINES)
    except EXPECTED as error:
        return Response(_line({"problem": explain(error)}), media_type=_JSON_LINES)


def _stream(values: AsyncIterator[object]) -> Response:
    async def lines() -> AsyncIterator[str]:
        try:
            async for value in values:
                yield _line(value)
        except EXPECTED as error:
            yield _line({"problem": explain(error)})

    return StreamingResponse(lines(), media_type=_JSON_LINES)


def _line(value: object) -> str:
    return json.dumps(value) + "\n"
