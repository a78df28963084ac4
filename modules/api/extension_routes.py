"""The routes that extensions add, each under /extensions/NAME."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from loaders.errors import LoadstoneError
from modules.extensions.extension import Extension, ExtensionFailed
from modules.extensions.host import Extensions


def add_extension_routes(app: FastAPI, extensions: Extensions) -> None:
    for extension in extensions.active:
        if "routes" in extension.hooks:
            router = APIRouter(dependencies=[_watch(extension, extensions)])
            try:
                extension.ask("routes", bool, router=router)
                with extension.running():
                    _include(app, router, extension.name)
            except ExtensionFailed as failure:
                extensions.note(failure)


def _include(app: FastAPI, router: APIRouter, name: str) -> None:
    if "{" in name:
        raise LoadstoneError("Its name is part of its routes' address, so it cannot have a {.")
    if router.on_startup or router.on_shutdown:  # a failure there would stop the server
        raise LoadstoneError("Its router cannot have event handlers. Do that work in the hook.")
    app.include_router(router, prefix=f"/extensions/{name}")


def _watch(extension: Extension, extensions: Extensions) -> Any:
    async def watch() -> AsyncIterator[None]:
        if not extensions.is_enabled(extension.name):
            raise LoadstoneError(f"The extension {extension.name} is off.", "unknown_route")
        try:
            with extension.running(HTTPException, RequestValidationError, LoadstoneError):
                yield
        except ExtensionFailed as failure:
            extensions.note(failure)
            raise

    return Depends(watch)
