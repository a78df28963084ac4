"""One address, and the only code that talks to it. All of it runs on one event loop."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.library.remote_addresses import base_of, host_of, is_loopback
from modules.serving.http.refusals import UNREACHABLE, odd_answer, refusal, too_much

CONNECT_SECONDS = 10
SILENT_SECONDS = 900  # a long prompt on a CPU, or a long queue
LARGEST_ANSWER, LARGEST_ERROR = 256 * 2**20, 2**16
MOST_VALUES = 10_000_000  # 2,048 vectors of 4,096 numbers fit
END = None  # stands for the event that closes a stream


class Replica:
    def __init__(self, address: str, key: str) -> None:
        self._base, self.host = base_of(address), host_of(address)
        self.load, self.is_up = 0, True
        # llama-server hangs up after a stream, unannounced, so a kept connection would look dead.
        headers = {"Connection": "close", "Content-Type": "application/json"}
        self._client = httpx2.AsyncClient(
            headers=headers | ({"Authorization": f"Bearer {key}"} if key else {}),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            follow_redirects=False,
            trust_env=not is_loopback(address),
            # Reading the certificates takes long, and plain HTTP has no use for them.
            verify=urlsplit(address).scheme == "https",
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def ask(self, path: str, body: Any = None, seconds: float = SILENT_SECONDS) -> Any:
        """The JSON that it answers. Without a body, it is a GET."""
        async with self._opened(path, body, seconds) as response:
            return self._parsed(await self._whole(response) or b"{}")

    async def check(self, path: str, seconds: float) -> None:
        try:
            async with self._opened(path, None, seconds):
                self.is_up = True
        except LoadstoneError as error:  # any other refusal shows that it is there
            self.is_up = error.code != UNREACHABLE

    async def stream(self, path: str, body: Any) -> AsyncGenerator[Any, None]:
        """Each event's JSON, then `END` if it ends as it should. Some servers send one piece."""
        async with self._opened(path, body, SILENT_SECONDS) as response:
            kind = response.headers.get("content-type", "")
            if "json" in kind or "html" in kind:
                yield self._parsed(await self._whole(response))
                yield END
                return
            response.headers["content-type"] = "text/event-stream"  # some say text/plain
            size = 0
            try:
                async for event in httpx2.EventSource(response, LARGEST_ANSWER):
                    size += len(data := event.data.strip().encode())
                    self._check_size(size)
                    if event.event == "error":
                        raise refusal(self.host, 200, data[:LARGEST_ERROR])
                    if data:
                        yield END if data == b"[DONE]" else self._parsed(data)
            except httpx2.SSEError:  # with the type set, only for an event's size
                raise self._too_large() from None

    @asynccontextmanager
    async def _opened(self, path: str, body: Any, seconds: float) -> AsyncIterator[httpx2.Response]:
        data = None if body is None else well_formed(json.dumps(body, ensure_ascii=False)).encode()
        timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
        method, url = "GET" if data is None else "POST", self._url(path)
        try:
            async with self._client.stream(method, url, content=data, timeout=timeout) as response:
                if not response.is_success:
                    said = await _read(response, LARGEST_ERROR)
                    raise refusal(self.host, response.status_code, said)
                yield response
        except httpx2.HTTPError as error:
            raise LoadstoneError(f"{self.host} {_what_happened(error)}", UNREACHABLE) from None
        except (httpx2.InvalidURL, UnicodeError):
            message = f"The address at {self.host} cannot be used. Check its spelling."
            raise LoadstoneError(message, UNREACHABLE) from None

    async def _whole(self, response: httpx2.Response) -> bytes:
        data = await _read(response, LARGEST_ANSWER)
        self._check_size(len(data))
        return data

    def _check_size(self, size: int) -> None:
        if size > LARGEST_ANSWER:
            raise self._too_large()

    def _too_large(self) -> LoadstoneError:
        return too_much(self.host, f"{LARGEST_ANSWER >> 20} MiB")

    def _url(self, path: str) -> str:
        """The OpenAI routes are under the address. A server's own are beside its /v1."""
        if path.startswith("/v1/"):
            return self._base + path.removeprefix("/v1")
        return self._base.removesuffix("/v1") + path

    def _parsed(self, data: bytes) -> Any:
        if sum(map(data.count, b",[{")) > MOST_VALUES:
            raise too_much(self.host, f"{MOST_VALUES:,} values")
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            raise odd_answer(self.host) from None
        if isinstance(answer, dict) and (answer.get("error") or answer.get("object") == "error"):
            raise refusal(self.host, 200, answer)
        if not isinstance(answer, dict | list):
            raise odd_answer(self.host)
        return answer


async def _read(response: httpx2.Response, most: int) -> bytes:
    data = bytearray()
    async for block in response.aiter_bytes():
        data += block
        if len(data) > most:
            break
    return bytes(data)


def _what_happened(error: httpx2.HTTPError) -> str:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        cause = f" ({error})" if str(error) and "attempts failed" not in str(error) else ""
        return f"cannot be reached{cause}. Check the address, and that its server is running."
    if isinstance(error, httpx2.TimeoutException):
        return "has stopped answering."
    return "broke off its answer. It may have stopped."
