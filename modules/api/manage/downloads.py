"""The queue of downloads, which the page shares."""

from dataclasses import replace

from fastapi import APIRouter
from pydantic import ConfigDict, Field
from starlette.responses import Response

from loaders.errors import LoadstoneError
from modules.api.bodies import Body, api_router
from modules.api.manage.answers import Transfer, Transfers, answer
from modules.library.address import parse_address
from modules.library.downloads import Download
from modules.paths import inside
from modules.services import Services


class Wanted(Body):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(max_length=4096, examples=["HuggingFaceTB/SmolLM2-135M-Instruct"])
    """A hub id, `id:branch`, or the address of any of its pages."""
    file: str = Field("", max_length=4096, examples=[""])
    """One GGUF file or folder in it. Unset, Loadstone chooses."""


class Started(Body):
    model_config = ConfigDict(extra="forbid")

    id: str
    """As the list of downloads gives it."""


def downloads_router(services: Services) -> APIRouter:
    router, downloads = api_router("Downloads"), services.downloads

    def found(key: str) -> Download:
        for download in downloads.all():
            if download.address.key == key:
                return download
        message = f"There is no download {key[:200]!r}. GET /manage/downloads lists them."
        raise LoadstoneError(message, "download_not_found", "id")

    def describe(download: Download) -> Transfer:
        paths = services.library.paths() if download.path else {}
        names = (name for name, path in paths.items() if path == download.path)
        return Transfer.of(download, next(names, None))

    @router.get(
        "/downloads", summary="List downloads with their progress", response_model=Transfers
    )
    def list_downloads() -> Response:
        """A `state` is queued, running, paused, failed or done. When done, it names its `model`."""
        return answer(Transfers([*map(describe, downloads.all())]))

    @router.post(
        "/downloads", summary="Start or resume a download", status_code=202, response_model=Transfer
    )
    def start_download(body: Wanted) -> Response:
        address = parse_address(body.model)
        address = replace(address, path=body.file or address.path)
        inside(services.own_models.folder, address.library_path)  # refused now, not in its turn
        downloads.start(address)
        return answer(describe(found(address.key)), 202)

    @router.post("/downloads/pause", summary="Pause a download", response_model=Transfer)
    def pause_download(body: Started) -> Response:
        download = found(body.id)
        downloads.pause(download.address)
        return answer(describe(download))

    @router.post("/downloads/cancel", summary="Cancel a download", status_code=204)
    def cancel_download(body: Started) -> None:
        """Deletes what has arrived of an unfinished one. A finished one only leaves the list."""
        downloads.cancel(found(body.id).address)

    return router
