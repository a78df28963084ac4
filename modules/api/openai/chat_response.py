"""Words replies as an OpenAI chat completion, whole or streamed."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from loaders.protocol import Delta, Done, Event, Odds, ToolCall
from modules.api.openai.chat_request import ChatRequest
from modules.api.openai.common import Chunks, bytes_of, head, logprob_of, usage
from modules.api.running import Running


class _Choice:
    """Words one reply's events as the choices of a stream's chunks, and sums them up."""

    def __init__(self, index: int, request: ChatRequest) -> None:
        self._index, self._request = index, request
        self._text, self._reasoning, self._finish = "", "", ""
        self._calls: list[ToolCall] = []
        self._odds: list[Odds] = []  # of the content
        self._unplaced: list[Odds] = []  # until it shows what their tokens are part of
        self._ahead = b""  # what the content's tokens spell beyond its text so far

    def opening(self) -> dict[str, Any]:
        return self._step({"role": "assistant", "content": ""}) | {"finish_reason": None}

    def add(self, event: Event) -> dict[str, Any] | None:
        match event:
            case Odds():
                self._unplaced.append(event)
            case Delta(text, reasoning):
                odds = self._odds_of(text)
                self._text, self._reasoning = self._text + text, self._reasoning + reasoning
                return self._step(_stated(content=text, reasoning_content=reasoning), odds)
            case ToolCall():
                self._unplaced.clear()
                self._calls.append(event)
                return self._step(self._worded_calls([event], index=len(self._calls) - 1))
            case Done(reason):
                is_legacy = reason == "tool_calls" and self._request.functions
                self._finish = "function_call" if is_legacy else reason
                return self._step({})
        return None

    def whole(self) -> dict[str, Any]:
        message = {
            "role": "assistant",
            "content": self._text or (None if self._calls else ""),
            "refusal": None,
            **_stated(reasoning_content=self._reasoning),
            **(self._worded_calls(self._calls) if self._calls else {}),
        }
        logprobs = _logprobs(self._odds) if self._request.logprobs else None
        about = {"logprobs": logprobs, "finish_reason": self._finish}
        return {"index": self._index, "message": message, **about}

    def _step(self, delta: dict[str, Any], odds: Sequence[Odds] = ()) -> dict[str, Any]:
        about = {
            "logprobs": _logprobs(odds) if odds else None,
            "finish_reason": self._finish or None,
        }
        return {"index": self._index, "delta": delta, **about}

    def _odds_of(self, text: str) -> list[Odds]:
        """Those of reasoning, of markers and of what ends the reply belong to no content."""
        if not (shown := text.encode()):
            self._unplaced.clear()
            return []
        waiting, odds = self._unplaced, []
        while not self._text and shown in b"".join(map(bytes_of, waiting[1:])):
            del waiting[0]
        while waiting and shown not in self._ahead:
            odds.append(waiting.pop(0))
            self._ahead += bytes_of(odds[-1])
        self._ahead = self._ahead.partition(shown)[2]
        self._odds += odds
        return odds

    def _worded_calls(self, calls: Sequence[ToolCall], **place: int) -> dict[str, Any]:
        if self._request.functions:
            return {"function_call": _function(calls[0])}
        worded = [
            {"id": c.id, "type": "function", "function": _function(c), **place} for c in calls
        ]
        return {"tool_calls": worded}


async def whole_chat(running: Running, request: ChatRequest) -> dict[str, Any]:
    choices = [_Choice(index, request) for index in range(request.n)]
    async for index, event in running:
        choices[index].add(event)
    return {
        **head(running, "chatcmpl-", "chat.completion"),
        "choices": [choice.whole() for choice in choices],
        "usage": usage(running, request.n),
        **running.tail(),
    }


async def chat_chunks(running: Running, request: ChatRequest) -> AsyncIterator[str]:
    chunks = Chunks(running, head(running, "chatcmpl-", "chat.completion.chunk"), request)
    choices = [_Choice(index, request) for index in range(request.n)]
    unopened = iter(choices)
    async for index, event in running:
        if step := choices[index].add(event):
            # In order, as OpenAI's client needs. No sooner: benchmarks time the first token by it.
            for choice in unopened:
                yield chunks.of(choice.opening())
            yield chunks.of(step)


def _stated(**texts: str) -> dict[str, str]:
    return {name: text for name, text in texts.items() if text}


def _function(call: ToolCall) -> dict[str, str]:
    return {"name": call.name, "arguments": call.arguments}


def _logprobs(odds: Sequence[Odds]) -> dict[str, Any]:
    content = [{**_token(each), "top_logprobs": [*map(_token, each.rivals)]} for each in odds]
    return {"content": content, "refusal": None}


def _token(odds: Odds) -> dict[str, Any]:
    data = bytes_of(odds)
    text = data.decode(errors="backslashreplace")
    return {"token": text, "logprob": logprob_of(odds), "bytes": list(data)}
