"""Reads requests' bodies as JSON, whatever type they claim to be.

A route of an `api_router` declares its body as in any FastAPI app, with a subclass of `Body`.
"""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import reduce
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.datastructures import MutableHeaders

from loaders.errors import LoadstoneError
from modules.api.errors import ErrorBody, invalid
from modules.json_bodies import parse_body

MOST_FIELDS = 1000
MOST_MESSAGES = 100_000
MOST_TOOLS = 2048

Item = TypeVar("Item")
# Or a million wrong items would make a million errors.
Items = Annotated[list[Item], Field(fail_fast=True)]


class Body(BaseModel):
    """A body, or a part of one. A field that is null counts as left out."""

    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > MOST_FIELDS:
            raise ValueError(f"It has more than {MOST_FIELDS:,} fields")
        return {name: value for name, value in data.items() if value is not None}


def api_router(tag: str) -> APIRouter:
    """`tag` is its heading on the OpenAPI page."""
    failure = {"model": ErrorBody, "description": "What went wrong, and what to try."}
    return APIRouter(tags=[tag], route_class=_JsonRoute, responses={"4XX": failure, "5XX": failure})


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            read = _ReadRequest(request, await request.body())
            try:
                return await handle(read)
            except RequestValidationError as error:
                raise _explained(error.errors(), read.value) from error

        return handle_as_json


class _ReadRequest(Request):
    def __init__(self, request: Request, data: bytes) -> None:
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self.value, self.state.body_size = parse_body(data), len(data)

    async def body(self) -> bytes:
        return b"{}"  # FastAPI asks only whether there is one

    async def json(self) -> Any:
        return self.value


def _explained(faults: Sequence[Mapping[str, Any]], body: Any) -> LoadstoneError:
    """Of a union's members, the one that got furthest is the one that was meant."""
    fault = max(faults, key=lambda fault: len(_steps(fault, body)))
    steps = _steps(fault, body)
    param = reduce(lambda a, b: f"{a}[{b}]" if isinstance(b, int) else f"{a}.{b}", steps, "")[1:]
    if fault["type"] == "missing":
        return invalid(param, "is required.")
    if fault["type"] == "extra_forbidden":
        return invalid(param, "is not a field of this request.")
    # Pydantic names our classes, which mean nothing to a client.
    is_class = fault["type"] in ("model_type", "model_attributes_type")
    problem = "Input should be an object" if is_class else fault["msg"]
    return invalid(param or "The body", f"is not valid. {problem.removeprefix('Value error, ')}.")


def _steps(fault: Mapping[str, Any], value: Any) -> list[str | int]:
    """The way to the fault, without the names that pydantic gives to a union's members."""
    source, *location = fault["loc"]
    if source != "body":
        return list(location)
    steps = []
    for number, step in enumerate(location, 1):
        is_tag = isinstance(value, dict) and value.get("type") == step and number < len(location)
        if is_tag and not isinstance(value.get(step), dict):  # a text block has a field "text" too
            continue
        if (isinstance(value, dict) and step in value) or (
            isinstance(value, list) and isinstance(step, int)
        ):
            steps.append(step)
            value = value[step]
        elif fault["type"] == "missing" and number == len(location):
            steps.append(step)
    return steps
