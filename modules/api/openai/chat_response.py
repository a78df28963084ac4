"""Words replies as an OpenAI chat completion, whole or streamed."""

from collections.abc import AsyncIterator
from typing import Any

from loaders.protocol import Delta, Done
from modules.api.running import Running, sse


async def whole_chat(running: Running) -> dict[str, Any]:
    (reply,) = await running.whole()
    message = {"role": "assistant", "content": reply.text, **_fields(Delta("", reply.reasoning))}
    choice = {"index": 0, "message": message, "finish_reason": reply.done.finish_reason}
    head = running.head("chatcmpl-") | {"object": "chat.completion", "created": running.created}
    return {**head, "choices": [choice], "usage": _usage(reply.done), **running.tail()}


async def chat_chunks(running: Running, with_usage: bool) -> AsyncIterator[str]:
    head = running.head("chatcmpl-")
    head |= {"object": "chat.completion.chunk", "created": running.created}

    def chunk(delta: dict[str, str], finish: str | None = None) -> str:
        return sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    async for _, event in running:
        if isinstance(event, Delta):
            yield chunk(_fields(event))
        elif isinstance(event, Done):
            yield chunk({}, event.finish_reason)
            if with_usage:
                yield sse({**head, "choices": [], "usage": _usage(event)})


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
