"""Files in and out, as plain HTTP bodies. A backup can be far too large for a page's event."""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Body, UploadFile
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from loaders.errors import LoadstoneError
from modules.chat.exporting import as_json, as_markdown, file_name
from modules.moving.outcome import Outcome, Skipped
from modules.paths import inside
from modules.services import Services
from modules.ui.panel import macros

Text = Annotated[str, Body(embed=True)]


def add_transfer_routes(router: APIRouter, services: Services) -> None:
    @router.post("/import-files")
    def import_files(files: list[UploadFile]) -> dict[str, str]:
        """Together, so that a character finds the picture beside it."""
        with tempfile.TemporaryDirectory(prefix="loadstone-") as folder:
            paths = [_keep(file, Path(folder)) for file in files]
            return _drawn(services.importer.import_paths(paths), folder)

    @router.post("/import-path")
    def import_path(path: Text) -> dict[str, str]:
        if not (path := os.path.expanduser(path.strip().strip("\"'"))):
            raise LoadstoneError("Type the path of a folder or a file first.", "invalid_request")
        if not os.path.exists(path):
            raise LoadstoneError(f"There is no folder or file {path}.", "invalid_request")
        return _drawn(services.importer.import_paths([Path(path)]), path)

    @router.post("/backup")
    def backup() -> Response:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="loadstone-"))
            services.backups.write(path := Path(folder, f"loadstone-backup-{date.today()}.zip"))
            tidy = BackgroundTask(stack.pop_all().close)
        return FileResponse(path, headers=_saved_as(path.name), background=tidy)

    @router.post("/export/{suffix}")
    def export(suffix: Literal["md", "json"], chat: Text) -> Response:
        whole = services.archive.store_of(chat).whole(services.archive.existing(chat))
        setup, gallery = whole.chat.setup, services.gallery
        character = gallery.characters().get(setup.character or "", "")
        user = gallery.personas().get(setup.persona or "", "")
        data = as_json(whole) if suffix == "json" else as_markdown(whole, character, user)
        return Response(data, headers=_saved_as(file_name(whole, f".{suffix}")))


def _keep(file: UploadFile, folder: Path) -> Path:
    name = file.filename or ""
    try:
        path = inside(folder, name.replace("/", "_"))
    except LoadstoneError:  # a name that some system forbids
        path = folder / re.sub(r"[^\w.-]", "_", f"_{name}")
    while path.exists():
        path = path.with_name(f"_{path.name}")
    with path.open("wb") as kept:
        shutil.copyfileobj(file.file, kept)
    return path


def _drawn(outcome: Outcome, folder: str) -> dict[str, str]:
    def shortened(each: Skipped) -> Skipped:
        return replace(each, path=each.path.removeprefix(os.path.join(folder, "")))

    skipped = [*map(shortened, outcome.skipped)]
    return {"html": str(macros("dialogs").outcome(outcome, skipped))}


def _saved_as(name: str) -> dict[str, str]:
    return {"X-File-Name": quote(name)}
