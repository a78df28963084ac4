"""The one folder of the library that Loadstone writes to: it downloads there, and may delete."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from loaders.errors import LoadstoneError
from loaders.pipeline import INDEX, STEP_FOLDER
from modules.files import decode_text, write_whole
from modules.library.address import Address
from modules.library.inspection import Model, gguf_shards
from modules.library.layouts import DESCRIPTIONS, WEIGHTS, is_gguf
from modules.library.sources import note_for
from modules.locks import locked
from modules.paths import inside
from modules.progress import Report

if TYPE_CHECKING:
    from modules.library.hub import Hub

SET_ASIDE = ".replaced"  # added to a file that a download replaced


class OwnModels:
    def __init__(self, data: Path) -> None:
        self.folder = data / "models"
        self._token_file = data / "hub_token"

    @property
    def hub(self) -> "Hub":
        from modules.library.hub import Hub  # the hub's client is slow to import

        token = decode_text(self._token_file.read_bytes()).strip() if self.has_token else None
        return Hub(os.environ.get("HF_ENDPOINT", "").rstrip("/") or None, token)

    @property
    def has_token(self) -> bool:
        return self._token_file.is_file()

    def set_token(self, token: str) -> None:
        """Only this user may read it. An empty one forgets it."""
        if not re.fullmatch(r"[!-~]*", token := token.strip()):
            message = "That is not a token. Copy one from your Hugging Face account's settings."
            raise LoadstoneError(message, "invalid_request")
        if token:
            write_whole(self._token_file, token.encode())
        else:
            self._token_file.unlink(missing_ok=True)

    def download(self, address: Address, report: Report, only: Sequence[str] = ()) -> Path:
        from modules.library.download import download_model

        return download_model(address, self.folder, report, self.hub, only)

    def preview(self, address: Address) -> Model:
        """The model as it would be once downloaded. Only its headers are fetched."""
        from modules.library.offers import default_offer

        offer = default_offer(self.hub, address)
        if not offer.facts:
            message = f"{address.library_path} cannot be planned for. {offer.problem}"
            raise LoadstoneError(message, "model_unsupported")
        name = offer.address.library_path
        return Model(name, self.folder / name, offer.facts)

    def discard_partial(self, address: Address) -> None:
        def give_up() -> None:
            raise LoadstoneError("Another download is writing these files.")

        with suppress(LoadstoneError, OSError):  # also, a name that cannot be a path has no files
            staging = staging_folder(self.folder, address)
            if staging.exists():
                with locked(Path(f"{staging}.lock"), give_up):
                    shutil.rmtree(staging, ignore_errors=True)

    def owns(self, path: Path) -> bool:
        """A link to a folder elsewhere does not make what is in that folder ours."""
        return path != self.folder and path.parent.resolve().is_relative_to(self.folder.resolve())

    def delete(self, path: Path) -> None:
        if not self.owns(path):
            message = f"{path} is not in {self.folder}, so Loadstone does not delete it."
            raise LoadstoneError(message, "invalid_request")
        try:
            if not path.is_dir():
                note_for(path).unlink(missing_ok=True)
            if path.is_symlink() or not path.is_dir():
                for name in gguf_shards(path.name):
                    path.with_name(name).unlink(missing_ok=True)
            else:
                _delete_folder(path)
        except OSError as error:
            raise LoadstoneError(f"{path} could not be deleted: {error.strerror}.") from error
        for parent in path.parents:
            if self.owns(parent):
                with suppress(OSError):
                    parent.rmdir()


def staging_folder(library: Path, address: Address) -> Path:
    """Hidden from the library, and on the same disk so that the final move is a rename."""
    file = gguf_shards(address.path)[0].replace("/", "--")
    return inside(library / ".partial", "+".join(filter(None, [address.folder_name, file])))


def _delete_folder(folder: Path) -> None:
    """Takes only the model's own files. Notes, GGUF files and other folders within it stay."""
    if (folder / INDEX).is_file():
        for path in folder.iterdir():
            if STEP_FOLDER.fullmatch(path.name) and path.is_dir() and not path.is_symlink():
                _delete_folder(path)
    endings = (*WEIGHTS, *DESCRIPTIONS, SET_ASIDE)
    for path in folder.iterdir():
        if path.name.endswith(endings) and not path.is_dir() and not is_gguf(path):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()
