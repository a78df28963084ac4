"""The library's models that run at an address: a file each, which only this user may read.

Their folder is not among those that downloads, imports and backups write to or read.
"""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts, Served
from loaders.settings import Setting, listed
from modules.files import write_whole
from modules.library.inspection import Model
from modules.library.remote_addresses import host_of, is_loopback, parse_addresses
from modules.parsing import parse_document
from modules.paths import inside

FORMAT = "remote"
_NAME = re.compile(r"\w([\w .+@-]{0,78}\w)?")
_CONTEXT, _EMBEDS = Setting(int, "", 16, 2**24), Setting(bool, "")


@dataclass(frozen=True)
class Remote:
    addresses: tuple[str, ...]  # of its replicas
    model: str  # the server's name for it
    embeds: bool = False
    key: str = field(default="", repr=False)
    key_variable: str = ""  # of the environment, which holds the key instead
    # What its server said when it was last asked.
    owner: str = ""
    context: int | None = None

    @property
    def hosts(self) -> str:
        return listed([*map(host_of, self.addresses)])

    def secret(self) -> str:
        if not self.key_variable:
            return checked_key(self.key)
        if not (key := os.environ.get(self.key_variable, "").strip()):
            message = f"The key is in the variable {self.key_variable}, which is not set. Set it."
            raise LoadstoneError(message, "key_refused")
        return checked_key(key)


class RemoteModels:
    def __init__(self, data: Path) -> None:
        self.folder = data.resolve() / "remote"

    def paths(self) -> dict[str, Path]:
        files = sorted(self.folder.glob("*.json"))
        return {file.stem: file for file in files if _NAME.fullmatch(file.stem)}

    def owns(self, path: Path) -> bool:
        return path.parent == self.folder and path.suffix == ".json"

    def path_for(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            message = "A name takes up to 80 letters and digits, with any of . _ - + @ between."
            raise LoadstoneError(message, "invalid_request")
        return inside(self.folder, f"{name}.json")

    def find(self, name: str) -> Path:
        for known, path in self.paths().items():
            if known.casefold() == name.casefold():
                return path
        raise LoadstoneError(f"There is no remote model {name!r}.", "model_not_found")


def model_of(name: str, path: Path, remote: Remote) -> Model:
    leaves = not all(map(is_loopback, remote.addresses))
    served = Served(remote.hosts, len(remote.addresses), leaves, remote.owner)
    facts = ModelFacts(FORMAT, remote.model, remote.context, embeds=remote.embeds, served=served)
    return Model(name, path, facts)


def read_remote(path: Path) -> Remote:
    """An error never quotes the file."""
    try:
        stated = {k: v for k, v in parse_document(path.read_bytes()).items() if v is not None}
        addresses = stated["addresses"]
        return Remote(
            parse_addresses(addresses if isinstance(addresses, str) else " ".join(addresses)),
            str(stated["model"]),
            _EMBEDS.parse("embeds", stated.get("embeds", False)),
            context=_CONTEXT.parse("context", stated["context"]) if "context" in stated else None,
            **{name: str(stated.get(name, "")) for name in ("key", "key_variable", "owner")},
        )
    except FileNotFoundError:
        message = f"The remote model {path.stem} has been removed."
        raise LoadstoneError(message, "model_not_found") from None
    except (OSError, LoadstoneError, AttributeError, LookupError, TypeError):
        message = f"{path} cannot be read as a remote model. Remove it, and add it again."
        raise LoadstoneError(message, "model_damaged") from None


def write_remote(path: Path, remote: Remote) -> None:
    """`write_whole` makes a file that only its owner may read."""
    try:
        write_whole(path, json.dumps(asdict(remote), indent=2).encode())
    except OSError as error:
        raise LoadstoneError(f"{path} could not be saved: {error.strerror}.") from error


def checked_key(text: str) -> str:
    key = re.sub(r"(?i)^bearer\s+", "", text.strip().strip("\"'"))
    if not re.fullmatch(r"[!-~]*", key):
        message = "That is not a key: it holds a space or an unusual character. Copy it again."
        raise LoadstoneError(message, "invalid_request")
    return key
