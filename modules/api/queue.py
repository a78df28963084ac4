"""Every request that needs a model holds a place here, until it is answered or its client leaves.

All of this runs on the event loop, but for the work that `Place.run` is given.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Request

from loaders.errors import LoadstoneError
from loaders.protocol import Done
from modules.api.running import Running
from modules.chat.replies import Ask
from modules.chat.reply import Reply
from modules.library.inspection import Model
from modules.progress import Cancelled
from modules.services import Services

USUAL_LIMIT = 256

Result = TypeVar("Result")
# It gets the model that the request names, if the library has it, and whether the client has left.
Work = Callable[[Model | None, Callable[[], bool]], Result]


class Queue:
    def __init__(self, services: Services, limit: int = USUAL_LIMIT) -> None:
        self.services, self.limit = services, limit
        self.refused = 0
        self.on_done: Callable[[str, Done], None] = lambda model, done: None  # for each reply
        # Requests may wait long for a model, so they stay out of the pool that serves the page.
        self.threads = ThreadPoolExecutor(limit)
        self._places: set[Place] = set()

    @property
    def running(self) -> int:
        """The requests whose replies are being written."""
        return sum(place.is_running for place in list(self._places))

    @property
    def waiting(self) -> int:
        """Those that wait for a model, for a slot, or for their prompt to be read."""
        return sum(not place.is_running for place in list(self._places))

    async def place(self, request: Request) -> AsyncIterator["Place"]:
        """A FastAPI dependency. The place is held until the response has been sent."""
        if len(self._places) >= self.limit:
            self.refused += 1
            message = f"The queue is full, with {self.limit} requests. Try again in a moment."
            raise LoadstoneError(message, "queue_full")
        self._places.add(place := Place(self, request))
        try:
            yield place
        finally:
            self._places.remove(place)
            place.leave()

    def model_named(self, name: str) -> Model | None:
        """None stands for the loaded model. The library's folders are read only for another."""
        loaded = self.services.manager.status.loaded
        if loaded and name == loaded.model.name:
            return loaded.model
        return self.services.library.named(name) if name else None


class Place:
    def __init__(self, queue: Queue, request: Request) -> None:
        self._queue, self._path = queue, request.scope["path"]
        self._running: Running | None = None
        self._gone = asyncio.create_task(_departure(request))

    @property
    def is_running(self) -> bool:
        return bool(self._running and self._running.has_begun)

    async def run(self, model_name: str, work: Work[Result]) -> Result:
        """Does blocking work in a thread, and waits for it unless the client leaves."""
        future = asyncio.get_running_loop().run_in_executor(
            self._queue.threads, lambda: work(self._queue.model_named(model_name), self._gone.done)
        )
        await asyncio.wait([future, self._gone], return_when=asyncio.FIRST_COMPLETED)
        if future.cancel():
            raise Cancelled("The request")
        return future.result()

    async def reply(self, model_name: str, ask: Ask) -> Running:
        start = self._queue.services.replies.start
        return await self.replies(model_name, lambda *wanted: [start(ask, *wanted)])

    async def replies(self, model_name: str, start: Work[Sequence[Reply]]) -> Running:
        """Returns once all are accepted, so that a refusal still has a status to go with."""

        def start_and_watch(model: Model | None, is_abandoned: Callable[[], bool]) -> Running:
            running = Running(start(model, is_abandoned), self._path, self._queue.on_done)
            self.on_leaving(running.cancel)
            return running

        self._running = await self.run(model_name, start_and_watch)
        await self._running.wait_until_accepted()
        return self._running

    def on_leaving(self, cancel: Callable[[], None]) -> None:
        """Any thread may ask, even once the client has left."""
        self._gone.get_loop().call_soon_threadsafe(self._gone.add_done_callback, lambda _: cancel())

    def leave(self) -> None:
        self._gone.cancel()  # which stops any reply that is unfinished


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
