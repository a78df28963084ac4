"""Asks any OpenAI server in the same words. It shares the cores, so it parses only afterwards."""

import http.client
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

# Each server has samplers that are on unless it is told otherwise.
GREEDY = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}
TOP_P = GREEDY | {"temperature": 0.8, "top_p": 0.9}
TEMPLATE_TOKENS = 32  # that any two prompts may open with


class Unfair(Exception):
    """The measurement would not be of what its row says."""


@dataclass(frozen=True)
class Answer:
    text: str
    sent_at: float
    arrivals: list[float]  # of each piece of text
    ended_at: float
    prompt_tokens: int = 0
    cached_tokens: int = 0
    tokens: int = 0

    @property
    def first_token_seconds(self):
        return min(self.arrivals, default=self.ended_at) - self.sent_at

    @property
    def writing_rate(self):
        """From the first token to the last."""
        if len(self.arrivals) < 2:
            raise Unfair(f"A reply was too short to time: {self.text!r}.")
        return (self.tokens - 1) / (self.arrivals[-1] - self.arrivals[0])


def whole_rate(answers):
    """Tokens written, over the whole time of the requests."""
    seconds = max(each.ended_at for each in answers) - min(each.sent_at for each in answers)
    return sum(each.tokens for each in answers) / seconds


def ask(url, messages, tokens, sampler=GREEDY, *, may_end=False, goes_on=lambda: True):
    """The reply has exactly `tokens`, unless it `may_end`. `goes_on` is asked after each event."""
    body = sampler | {"messages": messages, "max_tokens": tokens, "ignore_eos": not may_end}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    headers, lines = {"Content-Type": "application/json"}, []
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=1800)) as connection:
        sent_at = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", json.dumps(body).encode(), headers)
        with connection.getresponse() as response:
            if response.status != 200:
                raise Unfair(f"A server refused: {response.read().decode(errors='replace')}")
            for line in response:
                if line.startswith(b"data: {"):
                    lines.append((time.perf_counter(), line))
                    if not goes_on():
                        return _parsed(sent_at, lines)
    answer = _parsed(sent_at, lines)
    if not may_end and answer.tokens != tokens:
        raise Unfair(f"A server wrote {answer.tokens} tokens, not {tokens}.")
    return answer


def ask_cold(url, messages, *others, **options):
    answer = ask(url, messages, *others, **options)
    return checked_cold(answer, answer.cached_tokens, answer.prompt_tokens)


def checked_cold(result, cached, prompt):
    if cached > min(TEMPLATE_TOKENS, math.floor(prompt * 0.75)):
        raise Unfair(f"{cached} of a cold prompt's {prompt} tokens were cached.")
    return result


def ask_together(url, prompts, tokens, sampler=GREEDY):
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(lambda each: ask_cold(url, each, tokens, sampler), prompts))


def _parsed(sent_at, lines):
    pieces, counts = [], ()
    for at, line in lines:
        event = json.loads(line.removeprefix(b"data: "))
        if "error" in event:
            raise Unfair(f"A server failed: {event['error']}")
        for delta in (choice["delta"] for choice in event["choices"]):
            if text := delta.get("content") or delta.get("reasoning_content"):
                pieces.append((at, text))
        if usage := event.get("usage"):
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            counts = usage["prompt_tokens"], cached, usage["completion_tokens"]
    text, arrivals = "".join(text for _, text in pieces), [at for at, _ in pieces]
    return Answer(text, sent_at, arrivals, lines[-1][0], *counts)
