"""The routes that extensions add, each under /extensions/NAME."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from loaders.errors import LoadstoneError
from loaders.plugins import FAILURES
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.host import Extensions


def add_extension_routes(app: FastAPI, extensions: Extensions) -> None:
    for extension in extensions.active:
        if "routes" in extension.hooks:
            router = APIRouter(dependencies=[_watch(extension, extensions)])
            try:
                extension.ask("routes", bool, router=router)
                app.include_router(router, prefix=f"/extensions/{extension.name}")
            except ExtensionFailed as failure:
                extensions.note(failure)


def _watch(extension: Extension, extensions: Extensions) -> Any:
    async def watch() -> AsyncIterator[None]:
        if not extensions.is_enabled(extension.name):
            raise LoadstoneError(f"The extension {extension.name} is off.", "unknown_route")
        try:
            yield
        except (HTTPException, RequestValidationError, LoadstoneError):
            raise  # it is an answer
        except FAILURES as error:
            extensions.note(failure := extension.failure(error))
            raise failure from error

    return Depends(watch)
