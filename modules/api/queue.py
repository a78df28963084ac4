"""Every request that needs a model holds a place here, until it is answered or its client leaves.

All of this runs on the event loop, but for the work that `Place.run` is given.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from fastapi import Request

from loaders.errors import LoadstoneError
from loaders.protocol import Done, Generate
from modules.api.extras import unknown_fields
from modules.api.running import Running
from modules.chat.ask import Ask
from modules.chat.reply import Reply
from modules.library.inspection import Model
from modules.progress import Cancelled, format_size
from modules.services import Services

USUAL_LIMIT = 256
COPIES_LIMIT = 256 * 2**20  # of a body times its replies, since each is sent the whole prompt
_REMEMBERED = 64

Result = TypeVar("Result")
# It gets the model that the request names, if the library has it, and whether the client has left.
Work = Callable[[Model | None, Callable[[], bool]], Result]


class Queue:
    def __init__(self, services: Services, limit: int = USUAL_LIMIT) -> None:
        self.services, self.limit = services, limit
        self.on_done: Callable[[str, Done | None], None] = lambda *_: None  # for each reply
        # Requests may wait long for a model, so they stay out of the pool that serves the page.
        self.threads = ThreadPoolExecutor(limit)
        self._places: set[Place] = set()
        self._whole_names: dict[str, str] = {}  # by what requests call them; replaced whole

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
        known = {model.name: model for model in self.loaded_models()}
        model = known.get(name) or known.get(self._whole_names.get(name, ""))
        if name and not model and (model := self.services.library.named(name)):
            self._whole_names = dict([*self._whole_names.items()][-_REMEMBERED:]) | {
                name: model.name
            }
        return model

    def loaded_models(self) -> list[Model]:
        """The user's own comes first, even while it has given way to another."""
        manager = self.services.manager
        return [each.model for each in (manager.own, *manager.statuses) if each and each.model]


class Place:
    def __init__(self, queue: Queue, request: Request) -> None:
        self._queue, self._path = queue, request.scope["path"]
        self._body_size: int = request.state.body_size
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
        either: list[asyncio.Future[Any]] = [future, self._gone]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if future.cancel():
            raise Cancelled("The request")
        return future.result()

    async def reply(self, model_name: str, ask: Ask, count: int = 1) -> Running:
        start = partial(self._queue.services.replies.start_several, ask, count)
        return await self._start(model_name, ask, count, start)

    async def complete(
        self, model_name: str, ask: Ask, prompts: Sequence[Generate], count: int
    ) -> Running:
        start = partial(self._queue.services.replies.complete_several, ask, prompts, count)
        return await self._start(model_name, ask, count, start)

    async def _start(
        self, model_name: str, ask: Ask, count: int, start: Work[Sequence[Reply]]
    ) -> Running:
        """Returns once all are accepted, so that a refusal still has a status to go with."""
        if count * self._body_size > COPIES_LIMIT:
            problem = f"{count} copies of this request are larger than {format_size(COPIES_LIMIT)}."
            raise LoadstoneError(f"{problem} Ask for fewer replies.", "request_too_large", "n")

        def start_and_watch(model: Model | None, is_abandoned: Callable[[], bool]) -> Running:
            running = Running(start(model, is_abandoned), self._path, self._queue.on_done)
            self.on_leaving(running.cancel)
            return running

        self._running = await self.run(model_name, start_and_watch)
        self._running.warnings += unknown_fields(ask.values, self._queue.services.extensions)
        try:
            await self._running.wait_until_accepted()
        except LoadstoneError as error:
            error.param = ask.words.get(error.param or "", error.param)
            raise
        return self._running

    def on_leaving(self, cancel: Callable[[], None]) -> None:
        """Any thread may ask, even once the client has left."""
        self._gone.get_loop().call_soon_threadsafe(self._gone.add_done_callback, lambda _: cancel())

    def leave(self) -> None:
        self._gone.cancel()  # which stops any reply that is unfinished


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
