"""Words replies as an OpenAI text completion, whole or streamed."""

import codecs
from collections.abc import AsyncIterator, Sequence
from statistics import fmean
from typing import Any

from loaders.protocol import Delta, Done, Odds
from modules.api.openai.common import Chunks, bytes_of, head, logprob_of, usage
from modules.api.openai.completion_request import CompletionRequest
from modules.api.running import Running, Whole


class _Choice:
    """Words one reply, at once or in pieces. Offsets count from the start of its prompt."""

    def __init__(self, request: CompletionRequest, prompt: str) -> None:
        self._request = request
        self._unsent = prompt if request.echo else ""
        self._offset = len(prompt)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def piece(
        self, index: int, text: str, odds: Sequence[Odds], done: Done | None = None
    ) -> dict[str, Any]:
        text, self._unsent = self._unsent + text, ""
        return {
            "index": index,
            "text": text,
            "logprobs": None if self._request.logprobs is None else self._logprobs(odds),
            "finish_reason": done.finish_reason if done else None,
        }

    def _logprobs(self, odds: Sequence[Odds]) -> dict[str, Any]:
        # Counted back from the prompt's end, since its tokens may begin with a BOS that it lacks.
        echoed = b"".join(bytes_of(each) for each in odds if each.in_prompt)
        self._offset -= len(echoed.decode(errors="replace"))
        offsets = []
        for each in odds:
            offsets.append(max(0, self._offset))
            self._offset += len(self._utf8.decode(bytes_of(each)))
        return {
            "tokens": [*map(_token, odds)],
            "token_logprobs": [*map(logprob_of, odds)],
            "top_logprobs": [*map(_likeliest, odds)],
            "text_offset": offsets,
        }


async def whole_completion(running: Running, request: CompletionRequest) -> dict[str, Any]:
    replies, prompts, count = await running.whole(), _prompts(running), request.candidates
    choices: list[dict[str, Any]] = []
    for start in range(0, len(replies), count):
        candidates = replies[start : start + count]
        if count > request.n:
            candidates.sort(key=_likelihood, reverse=True)
        for reply in candidates[: request.n]:
            choice = _Choice(request, prompts[start])
            choices.append(choice.piece(len(choices), reply.text, reply.odds, reply.done))
    opening = head(running, "cmpl-", "text_completion")
    return {**opening, "choices": choices, "usage": usage(running, count), **running.tail()}


async def completion_chunks(running: Running, request: CompletionRequest) -> AsyncIterator[str]:
    chunks = Chunks(running, head(running, "cmpl-", "text_completion"), request)
    choices = [_Choice(request, prompt) for prompt in _prompts(running)]
    unsent: dict[int, list[Odds]] = {}
    async for index, event in running:
        if isinstance(event, Odds):
            unsent.setdefault(index, []).append(event)
        elif isinstance(event, Delta):
            yield chunks.of(choices[index].piece(index, event.text, unsent.pop(index, [])))
        elif isinstance(event, Done):
            yield chunks.of(choices[index].piece(index, "", unsent.pop(index, []), event))


def _prompts(running: Running) -> list[str]:
    """The text that each reply goes on from."""
    return [running.accepted[number].prompt for number in range(len(running.replies))]


def _likelihood(reply: Whole) -> float:
    return fmean([logprob_of(each) or 0.0 for each in reply.odds if not each.in_prompt] or [0.0])


def _likeliest(odds: Odds) -> dict[str, float | None] | None:
    """With the token itself, as OpenAI gives them. Of those spelt alike, the likelier counts."""
    likeliest: dict[str, float | None] = {}
    for each in (*odds.rivals, odds):
        likeliest.setdefault(_token(each), logprob_of(each))
    return None if odds.logprob is None else likeliest


def _token(odds: Odds) -> str:
    try:
        return bytes_of(odds).decode()
    except UnicodeDecodeError:  # part of a character
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in bytes_of(odds))
