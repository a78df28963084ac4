"""All that the app knows of a loaded model."""

import asyncio
import queue
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Protocol

from loaders.errors import LoadstoneError
from loaders.protocol import (
    Capabilities,
    Delta,
    Embed,
    Event,
    Failure,
    Final,
    Generate,
    Render,
    Rendered,
)

# Waking the event loop costs more than sending a token, and takes a core from the model. So a
# fast model's tokens are read a few at a time.
REST_SECONDS = 0.04


class Events:
    """One request's events, for one reader: a thread or a coroutine.

    Iteration ends after the final event. A `Failure` is raised instead of being yielded.
    """

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.cancel = cancel
        self.ended: Future[None] = Future()  # from then on, reading never waits
        self._queue: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._wake: Callable[[], object] = lambda: None
        self._is_resting = False

    def put(self, event: Event) -> None:
        self._queue.put(event)
        if isinstance(event, Final):
            with suppress(InvalidStateError):  # a cancellation can cross the end
                self.ended.set_result(None)
        if isinstance(event, Final) or not self._is_resting:
            with suppress(RuntimeError):  # the reader's event loop has closed
                self._wake()

    def __iter__(self) -> Iterator[Event]:
        event = None
        while not isinstance(event, Final):
            yield (event := _checked(self._queue.get()))

    async def __aiter__(self) -> AsyncIterator[Event]:
        """After text, it rests a moment. The first text and the end are never kept waiting."""
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        event = None
        while not isinstance(event, Final):
            if isinstance(event, Delta) and self._queue.empty():
                self._is_resting, alarm = True, loop.call_later(REST_SECONDS, arrived.set)
                await arrived.wait()
                arrived.clear()
                alarm.cancel()
                self._is_resting = False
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
