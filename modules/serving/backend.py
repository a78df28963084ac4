"""All that the app knows of a loaded model."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Protocol

from loaders.errors import LoadstoneError
from loaders.protocol import Capabilities, Embed, Event, Failure, Final, Generate, Render, Rendered


class Events:
    """One request's events, for one reader: a thread or a coroutine.

    Iteration ends after the final event. A `Failure` is raised instead of being yielded.
    """

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.cancel = cancel
        self.ended: Future[None] = Future()  # from then on, reading never waits
        self._queue: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._wake: Callable[[], object] = lambda: None

    def put(self, event: Event) -> None:
        self._queue.put(event)
        if isinstance(event, Final):
            with suppress(InvalidStateError):  # a cancellation can cross the end
                self.ended.set_result(None)
        with suppress(RuntimeError):  # the reader's event loop has closed
            self._wake()

    def __iter__(self) -> Iterator[Event]:
        event = None
        while not isinstance(event, Final):
            yield (event := _checked(self._queue.get()))

    async def __aiter__(self) -> AsyncIterator[Event]:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        event = None
        while not isinstance(event, Final):
            while self._queue.empty():
                await arrived.wait()
                arrived.clear()
            yield (event := _checked(self._queue.get()))


def _checked(event: Event) -> Event:
    if isinstance(event, Failure):
        raise LoadstoneError(event.message, event.code, event.param)
    return event


class Backend(Protocol):
    capabilities: Capabilities

    @property
    def busy(self) -> bool:
        """Whether any request is unfinished."""

    @property
    def own_ram(self) -> int:
        """The bytes that closing it would free."""

    def generate(self, request: Generate) -> Events:
        """Starts a reply. The result's `cancel` stops it."""

    def render(self, request: Render) -> Rendered:
        """The prompt that a request makes, and its count of tokens."""

    def count_tokens(self, texts: Sequence[str]) -> tuple[int, ...]:
        """For each text, as it would stand in a message."""

    def tokenise(self, text: str) -> tuple[int, ...]:
        """As it would stand in a prompt, but with no BOS."""

    def spell(self, tokens: Sequence[int]) -> str:
        """The text of those tokens."""

    def embed(self, request: Embed) -> Events:
        """Ends in `Embedded`."""

    def use_threads(self, count: int) -> None:
        """From its next token on."""

    def close(self) -> None:
        """Frees the model. Unfinished requests fail."""
