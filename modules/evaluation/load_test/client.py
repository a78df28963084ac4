"""Asks an OpenAI server one streamed question, and notes when each chunk came."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

import httpx2

from loaders.errors import LoadstoneError
from modules.evaluation.load_test.figures import Outcome
from modules.evaluation.load_test.workload import Question
from modules.serving.http.refusals import plain, without_key

TIMEOUT = httpx2.Timeout(3600, connect=30)  # a request may be last in a long queue
CHAT, TEXT = "/chat/completions", "/completions"


class _Refused(Exception):
    """The server's own words, or what was wrong with them."""


@dataclass(frozen=True)
class Endpoint:
    base: str  # such as http://host:8000/v1
    route: str
    key: str = field(default="", repr=False)

    @staticmethod
    def at(address: str, key: str) -> "Endpoint":
        """`address` is the server's, its API's, or that of either completions route."""
        try:
            url = httpx2.URL(address.strip())
        except (httpx2.InvalidURL, UnicodeError):
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.raw_host or (url.port or 0) > 65535:
            message = "--serving takes an address that starts with http:// or https://."
            raise LoadstoneError(message, "invalid_request")
        if url.userinfo or url.query:
            message = "The address may not hold a password or a query. Give a key with --api-key."
            raise LoadstoneError(message, "invalid_request")
        if not ((key := key.strip()).isascii() and key.isprintable()):
            raise LoadstoneError("The key holds a character that no key has.", "invalid_request")
        path = url.path.rstrip("/")
        route = TEXT if path.endswith(TEXT) and not path.endswith(CHAT) else CHAT
        base = url.copy_with(path=path.removesuffix(route) if path else "/v1", fragment=None)
        return Endpoint(str(base).rstrip("/"), route, key)

    def connect(self) -> httpx2.AsyncClient:
        """No connection is used twice, since some servers hang up after a stream, unannounced."""
        return httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            timeout=TIMEOUT,
            trust_env=False,  # a proxy would be measured too
        )

    async def first_model(self, http: httpx2.AsyncClient) -> str:
        try:
            await _check(response := await http.get(f"{self.base}/models"))
            return str(response.json()["data"][0]["id"])
        except (httpx2.HTTPError, _Refused) as error:
            raise LoadstoneError(
                f"{self.base} did not list its models. {self._cause(error)}"
            ) from None
        except (ValueError, LookupError, TypeError):
            raise LoadstoneError(f"{self.base} lists no model. Name one with --model.") from None

    async def ask(self, http: httpx2.AsyncClient, model: str, question: Question) -> Outcome:
        messages = [{"role": "user", "content": question.text}]
        body = {
            "model": model,
            **({"messages": messages} if self.route == CHAT else {"prompt": question.text}),
            "max_tokens": question.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        outcome, has_ended, start = Outcome(), False, time.perf_counter()
        try:
            async with http.stream("POST", self.base + self.route, json=body) as response:
                await _check(response)
                async for event in httpx2.EventSource(response):
                    if event.data.strip() == "[DONE]":
                        has_ended = True
                    elif event.data:
                        has_ended |= _note(outcome, event.data, time.perf_counter() - start)
            if not (has_ended and outcome.chunks):
                raise _Refused("The stream ended before the reply did.")
        except (httpx2.HTTPError, _Refused) as error:
            outcome.problem = self._cause(error)
        return outcome

    def _cause(self, error: Exception) -> str:
        """Fit for a terminal, and without the key, which some servers quote."""
        text = str(error)
        if isinstance(error, httpx2.HTTPError):
            text = (
                f"The connection failed ({': '.join(filter(None, [type(error).__name__, text]))})."
            )
        return plain(without_key(text, self.key))


async def _check(response: httpx2.Response) -> None:
    if response.status_code != 200:
        await response.aread()
        try:
            words = _words(response.json())
        except ValueError:
            words = response.reason_phrase
        advice = " Give its key with --api-key." * (response.status_code == 401)
        raise _Refused(f"HTTP {response.status_code}: {words}{advice}")


def _words(error: Any) -> str:
    while isinstance(error, dict) and (
        keys := [k for k in ("error", "message", "detail") if k in error]
    ):
        error = error[keys[0]]
    return str(error)


def _count(given: Any) -> int | None:
    return int(given) if given is not None and 0 <= int(given) < 2**32 else None


def _note(outcome: Outcome, data: str, seconds: float) -> bool:
    """Returns whether the event says that the reply has ended."""
    try:
        event = json.loads(data)
        if event.get("error") or event.get("object") == "error":
            raise _Refused(f"The stream failed: {_words(event)}")
        if usage := event.get("usage"):
            counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
            outcome.input_tokens, outcome.output_tokens = map(_count, counts)
        if not event.get("choices"):
            return False
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
        outcome.pieces.append(
            "".join([reasoning, delta.get("content") or choice.get("text") or ""])
        )
        outcome.chunks.append(seconds)
        return bool(choice.get("finish_reason"))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise _Refused("The stream holds an event that is not an OpenAI chunk.") from None
