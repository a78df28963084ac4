"""Text to a model's tokens, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import ConfigDict, Field

from modules.api.bodies import Body, Items, api_router
from modules.api.queue import Place, Queue
from modules.library.inspection import Model
from modules.services import Services


class _ForModel(Body):
    model_config = ConfigDict(extra="forbid")

    model: str = ""
    """A library name loads that model. Any other name goes to the loaded one."""


class Text(_ForModel):
    text: str


class Tokens(_ForModel):
    tokens: Items[Annotated[int, Field(ge=0, lt=2**31)]]


@dataclass(frozen=True)
class Tokenised:
    model: str
    tokens: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class Detokenised:
    model: str
    text: str


def tokens_router(services: Services, queue: Queue) -> APIRouter:
    router, manager = api_router("Tokens"), services.manager

    @router.post("/tokenise", summary="Turn text into tokens")
    async def tokenise(body: Text, place: Annotated[Place, Depends(queue.place)]) -> Tokenised:
        """As the text would stand in a prompt, but with no start token and no template."""

        def work(model: Model | None, is_abandoned: Callable[[], bool]) -> Tokenised:
            with manager.using(model, is_abandoned) as loaded:
                tokens = loaded.backend.tokenise(body.text)
                return Tokenised(loaded.model.name, tokens, len(tokens))

        return await place.run(body.model, work)

    @router.post("/detokenise", summary="Turn tokens into text")
    async def detokenise(
        body: Tokens, place: Annotated[Place, Depends(queue.place)]
    ) -> Detokenised:
        def work(model: Model | None, is_abandoned: Callable[[], bool]) -> Detokenised:
            with manager.using(model, is_abandoned) as loaded:
                return Detokenised(loaded.model.name, loaded.backend.spell(body.tokens))

        return await place.run(body.model, work)

    return router
