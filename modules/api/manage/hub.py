"""What the hub has, and whether it would run here, before anything is downloaded."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import ConfigDict, Field
from starlette.responses import Response

from modules.api.bodies import Body, api_router
from modules.api.manage.answers import answer
from modules.library.address import parse_address
from modules.library.offers import Offer, list_offers
from modules.services import Services
from modules.serving.outlook import outlook_of


class Search(Body):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(min_length=1, max_length=200, examples=["SmolLM2"])


class Repository(Body):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(max_length=4096, examples=["HuggingFaceTB/SmolLM2-135M-Instruct"])
    """A hub id, `id:branch`, or the address of any of its pages."""


@dataclass(frozen=True)
class Match:
    model: str
    downloads: int


@dataclass(frozen=True)
class Matches:
    models: list[Match]


@dataclass(frozen=True)
class Choice:
    model: str
    file: str
    format: str | None
    size_bytes: int
    outlook: str
    reason: str


@dataclass(frozen=True)
class Choices:
    files: list[Choice]


def hub_router(services: Services) -> APIRouter:
    router = api_router("Downloads")

    @router.post("/hub/search", summary="Search the hub by name", response_model=Matches)
    def search_hub(body: Search) -> Response:
        """Chat models, the most downloaded first."""
        return answer(Matches([Match(*each) for each in services.own_models.hub.search(body.text)]))

    @router.post("/hub/files", summary="List what a repository offers", response_model=Choices)
    def list_hub_files(body: Repository) -> Response:
        """A download takes each one's `model` and `file`. Its `outlook` is good, tight or bad."""
        offers = list_offers(services.own_models.hub, parse_address(body.model))
        hardware = services.manager.hardware_for_next_load()

        def describe(offer: Offer) -> Choice:
            address, kind = offer.address, offer.facts.format if offer.facts else None
            outlook = outlook_of(offer, services.advisor, hardware)
            model = f"{address.repo}:{address.revision}"
            return Choice(model, address.path, kind, offer.size, *outlook)

        return answer(Choices([*map(describe, offers)]))

    return router
