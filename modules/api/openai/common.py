"""What OpenAI's chat completions and plain completions have in common."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from loaders.protocol import Done, Odds
from modules.api.bodies import Body
from modules.api.errors import unsupported
from modules.api.extras import ReplyBody
from modules.api.running import Running, sse

MOST_CHOICES = 128
MOST_RIVALS = 20
LEAST_LOGPROB = -9999.0  # JSON has no infinity, and this is OpenAI's stand-in
ENDING = "data: [DONE]\n\n"
_LENGTHS = ("max_tokens", "max_completion_tokens", "max_new_tokens")


class StreamOptions(Body):
    include_usage: bool = False
    """End the stream with a chunk that has `usage`, and no choices."""
    include_obfuscation: bool = False
    """Refused if true."""


class OpenAIBody(ReplyBody):
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    """How many replies to write. Their seeds derive from the request's."""
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None
    """A label, which is not kept."""

    @property
    def length(self) -> Any:
        """The longest reply, under whichever name it was given."""
        values = self.sampler_values()
        return next((values[name] for name in _LENGTHS if name in values), None)

    @property
    def only_reads(self) -> bool:
        return type(self.length) is int and self.length == 0

    def values(self) -> dict[str, Any]:
        """For `Ask.values`, where OpenAI's meaning of a sampler is wider than ours."""
        if self.stream_options.include_obfuscation:
            raise unsupported("stream_options.include_obfuscation")
        values = self.sampler_values()
        if isinstance(stop := values.get("stop"), str):  # exactly that, even in quotation marks
            values["stop"] = [stop]
        if isinstance(seed := values.get("seed"), int) and -(2**63) <= seed < -1:
            values["seed"] = seed + 2**64
        return {k: v for k, v in values.items() if not (self.only_reads and k in _LENGTHS)}


class Chunks:
    """Writes a stream's events, each with one choice."""

    def __init__(self, running: Running, opening: dict[str, Any], request: OpenAIBody) -> None:
        self._running, self._request = running, request
        self._with_usage = request.stream_options.include_usage
        self._opening = {**opening, "usage": None} if self._with_usage else opening

    def of(self, choice: dict[str, Any]) -> str:
        """The one that ends the last reply brings the warnings, and any usage follows it."""
        running, chunk = self._running, {**self._opening, "choices": [choice]}
        if len(running.finished) < len(running.replies):
            return sse(chunk)
        counts = {**chunk, "choices": [], "usage": usage(running, self._request.n)}
        return sse(chunk | running.tail()) + (sse(counts) if self._with_usage else "")


def head(running: Running, id_prefix: str, kind: str) -> dict[str, Any]:
    return {**running.head(id_prefix), "object": kind, "created": running.created}


def usage(running: Running, per_prompt: int) -> dict[str, Any]:
    """A prompt counts once, however many replies it has."""
    replies = [running.finished[number] for number in range(len(running.replies))]
    prompts = replies[::per_prompt]
    read, written = _sum(prompts, "prompt_tokens"), _sum(replies, "completion_tokens")
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": _sum(prompts, "cached_tokens")},
        "completion_tokens_details": {"reasoning_tokens": _sum(replies, "reasoning_tokens")},
    }


def bytes_of(odds: Odds) -> bytes:
    return odds.spelling.encode("latin-1")


def logprob_of(odds: Odds) -> float | None:
    return None if odds.logprob is None else max(odds.logprob, LEAST_LOGPROB)


def _sum(replies: Iterable[Done], count: str) -> int:
    return sum(getattr(done, count) for done in replies)
